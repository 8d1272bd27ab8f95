"""The M-step's loops for full covariances.

The prior is an inverse Wishart, estimated from the model before the step. Its shape is the harmonic
mean of some siblings' covariances, which keeps a direction thin where an arithmetic mean would blur
it. Its size is each component's own.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.kernels.compiler import helper, kernel
from tfde_em.kernels.simd.vectors import address
from tfde_em.kernels.updates import RELATIVE_FLOOR, TRACE, widening

_SIBLINGS = 12  # consecutive components, which lie near each other since a split keeps its place
_JITTER = 1e-14  # on a diagonal, for each column: it outweighs rounding errors


class Shapes(NamedTuple):
    """What the prior takes from the model before the step. Only lower triangles count."""

    precisions: Floats  # (component, d, d), each of determinant 1
    log_sizes: Floats  # (component,): of the variance that this took out
    means: Floats  # (group + 1, d, d): each group of siblings' harmonic mean, then that of all


def new_shapes(k: int, d: int) -> Shapes:
    n_groups = -(-k // _SIBLINGS)
    return Shapes(np.zeros((k, d, d)), np.zeros(k), np.zeros((n_groups + 1, d, d)))


@kernel
def find_shapes(counts: Any, inverses: Any, spare: Any, shapes: Shapes) -> None:
    """Fill `shapes` from inverse Cholesky factors, each in its top left corner of `inverses`."""
    precisions, log_sizes, means = shapes
    k, d, _ = precisions.shape
    n_groups = len(means) - 1
    for c in range(k):
        log_sizes[c] = _unit_precision(inverses, c, d, address(precisions) + c * d * d)
    for group in range(n_groups + 1):
        first = group * k // n_groups if group < n_groups else 0
        stop = (group + 1) * k // n_groups if group < n_groups else k
        out = address(means) + group * d * d
        _harmonic_mean(counts, address(precisions), first, stop, d, address(spare), out)


def find_wide_shapes(counts: Floats, inverses: Floats, shapes: Shapes) -> None:
    """As `find_shapes`, in short calls to LAPACK."""
    from scipy.linalg.lapack import dtrtri

    precisions, log_sizes, means = shapes
    k, d, _ = precisions.shape
    for c, inverse in enumerate(inverses[:, :d, :d]):
        log_sizes[c] = -2 * np.log(inverse.diagonal()).mean()
        precisions[c] = inverse.T @ inverse * np.exp(log_sizes[c])
    weights = counts / (counts + d) + TRACE
    bounds = np.arange(len(means)) * k // (len(means) - 1)
    groups = [*map(slice, bounds, bounds[1:]), slice(0, k)]
    for mean, group in zip(means, groups, strict=True):
        precision = np.tensordot(weights[group] / weights[group].sum(), precisions[group], 1)
        precision[np.diag_indices(d)] *= 1 + _JITTER * d
        root = dtrtri(np.linalg.cholesky(precision), lower=True)[0]
        mean[:] = root.T @ root


@kernel
def shrink(
    moments: Any,
    floors: Any,
    strength: float,
    shapes: Shapes,
    spare: Any,
    means: Any,
    least: Any,
    covariances: Any,
) -> None:
    """Fill `means`, the `least` scales, and the lower triangles of covariances for fresh rows.

    `spare` is (d + 3, d). `shapes.means` is used up.
    """
    k, d = means.shape
    middle = address(spare) + d * d
    move = middle + d
    stretch = move + d
    total = _centre(moments, floors, address(spare), means, least, covariances)
    pseudo = 1.5 * strength * (1 + d * d / (d + 8)) * (k > 1) + TRACE
    # Siblings cannot mend a table that has hardly more rows than columns. Its diagonal can.
    few = 2 * d + 4
    scarcity = 1 / (1 + (total / few) ** 5)
    diagonal = strength * few * scarcity * _chance_share(spare, total, d)
    unseen = strength * (1 + 0.4 * d) * (1 - scarcity)  # the diagonal widens thin axes already
    wider = widening(total, strength)
    n_groups = len(shapes.means) - 1
    whole = address(shapes.means) + n_groups * d * d
    for group in range(n_groups):
        first = group * k // n_groups
        stop = (group + 1) * k // n_groups
        rows = TRACE
        voices = log_size = 0.0
        for i in range(d):
            middle[i] = 0.0
        for c in range(first, stop):
            count = moments[c, d, d]
            rows += count
            voices += _voice(count, d)
            log_size += _voice(count, d) * shapes.log_sizes[c]
            for i in range(d):
                middle[i] += count * means[c, i]
        shape = address(shapes.means) + group * d * d
        for entry in range(d * d):
            shape[entry] += d / (d + rows) * (whole[entry] - shape[entry])
        for c in range(first, stop):
            count = moments[c, d, d]
            trace = _trace(address(shapes.precisions) + c * d * d, shape, d)
            own_size = shapes.log_sizes[c] - math.log(trace / d)
            scale = pseudo * math.exp((count * own_size + log_size / voices) / (count + 1))
            # Rows lie nearer to their own mean and axes than fresh rows will.
            factor = wider + unseen / (count + 1)
            mass = count + pseudo + diagonal
            # A component of one or two rows must not give them away.
            pull = 0.5 ** (count * count) if strength > 0 or count <= TRACE else 0.0
            for i in range(d):
                move[i] = middle[i] / rows - means[c, i]
                means[c, i] += pull * move[i]
                # Gaps were filled from a covariance that was widened already.
                gaps = moments[c, i, d] / (count + TRACE)
                stretch[i] = math.sqrt(factor / (1 + gaps * (factor - 1)))
                for j in range(i + 1):
                    own = count * stretch[i] * stretch[j] * covariances[c, i, j]
                    value = own + scale * shape[i * d + j]
                    covariances[c, i, j] = value / mass + pull * (1 - pull) * move[i] * move[j]
                covariances[c, i, i] += diagonal / mass * stretch[i] ** 2 * spare[i, i] / total


@helper
def _centre(
    moments: Any, floors: Any, scatter: Any, means: Any, least: Any, covariances: Any
) -> float:
    """Fill the likeliest parameters, and the summed `scatter`. Return the number of rows."""
    k, d = means.shape
    total = TRACE
    for entry in range(d * d):
        scatter[entry] = 0.0
    for c in range(k):
        count = moments[c, d, d]
        total += count
        inverse = 1 / count if count > TRACE else 0.0
        for i in range(d):
            mean = moments[c, d, i] * inverse
            means[c, i] = mean
            least[c, i] = math.sqrt(floors[i] ** 2 + (RELATIVE_FLOOR * mean) ** 2)
            for j in range(i + 1):
                covariances[c, i, j] = moments[c, i, j] * inverse - mean * means[c, j]
                scatter[i * d + j] += count * covariances[c, i, j]
    return total


@helper
def _chance_share(scatter: Any, n_rows: float, d: int) -> float:
    """How much of the correlations' size chance alone would give, from 0 to 1."""
    chance = found = TRACE
    for i in range(d):
        for j in range(i):
            product = scatter[i, i] * scatter[j, j]
            if product > TRACE * TRACE:
                chance += 1 / n_rows
                found += scatter[i, j] ** 2 / product
    return math.sqrt(chance / found) if chance < found else 1.0


@helper
def _voice(count: float, d: int) -> float:
    """A component's weight among its siblings."""
    return count / (count + d) + TRACE


@helper
def _unit_precision(inverses: Any, c: int, d: int, out: Any) -> float:
    """Write a precision matrix of determinant 1. Return the log of the variance taken out."""
    log_size = 0.0
    for s in range(d):
        log_size -= 2 * math.log(inverses[c, s, s]) / d
    size = math.exp(log_size)
    for s in range(d):
        line = address(inverses) + (c * inverses.shape[1] + s) * inverses.shape[2]
        for i in range(s + 1):
            factor = size * line[i]
            for j in range(i + 1):
                out[i * d + j] += factor * line[j]
    return log_size


@helper
def _harmonic_mean(
    counts: Any, precisions: Any, first: int, stop: int, d: int, spare: Any, out: Any
) -> None:
    """Add the inverse of some components' mean precision to `out`."""
    for entry in range(d * d):
        spare[entry] = 0.0
    mass = 0.0
    for c in range(first, stop):
        weight = _voice(counts[c], d)
        mass += weight
        for entry in range(d * d):
            spare[entry] += weight * precisions[c * d * d + entry]
    for s in range(d):
        spare[s * d + s] *= 1 + _JITTER * d
    # Elimination turns each line into one of the inverse Cholesky factor, whose squares add up.
    for s in range(d):
        line = spare + s * d
        pivot = line[s]
        for i in range(d - 1, s, -1):
            factor = spare[i * d + s] / pivot
            for j in range(s + 1, i + 1):
                spare[i * d + j] -= factor * spare[j * d + s]
            for j in range(s):
                spare[i * d + j] -= factor * line[j]
            spare[i * d + s] = -factor
        line[s] = 1.0
        for i in range(s + 1):
            factor = mass / pivot * line[i]
            for j in range(i + 1):
                out[i * d + j] += factor * line[j]


@helper
def _trace(left: Any, right: Any, d: int) -> float:
    """Of the product of two positive definite matrices."""
    trace = 0.0
    for i in range(d):
        trace += (1 + _JITTER * d) * left[i * d + i] * right[i * d + i]
        for j in range(i):
            trace += 2 * left[i * d + j] * right[i * d + j]
    return trace

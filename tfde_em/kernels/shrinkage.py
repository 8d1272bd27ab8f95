"""The M-step's loops for full covariances.

The prior is an inverse Wishart, estimated from the model before the step. Its shape is the harmonic
mean of some siblings' covariances, which keeps a direction thin where an arithmetic mean would blur
it. Its size is each component's own.
"""

import math
from typing import Any

from tfde_em.kernels.compiler import helper, kernel
from tfde_em.kernels.simd.vectors import address
from tfde_em.kernels.updates import RELATIVE_FLOOR, TRACE

_SIBLINGS = 12  # consecutive components, which lie near each other since a split keeps its place
_JITTER = 1e-14  # on a diagonal, for each column: it outweighs rounding errors


@kernel
def centre(moments: Any, floors: Any, means: Any, least: Any, covariances: Any) -> None:
    """Fill the likeliest `means`, the `least` scales, and the lower triangles of `covariances`."""
    k, d = means.shape
    for c in range(k):
        count = moments[c, d, d]
        inverse = 1 / count if count > TRACE else 0.0
        for i in range(d):
            mean = moments[c, d, i] * inverse
            means[c, i] = mean
            least[c, i] = math.sqrt(floors[i] ** 2 + (RELATIVE_FLOOR * mean) ** 2)
            for j in range(i + 1):
                covariances[c, i, j] = moments[c, i, j] * inverse - mean * means[c, j]


@kernel
def shrink(
    counts: Any, inverses: Any, strength: float, room: Any, means: Any, covariances: Any
) -> None:
    """Turn the likeliest `means` and `covariances` into those that predict fresh rows.

    `inverses` holds the earlier model's inverse Cholesky factors, each in its top left corner.
    `room` is (components + 4, d + 1, d) zeros. Only lower triangles are read and written.
    """
    k, d = means.shape
    size = (d + 1) * d
    precisions = address(room)
    whole = precisions + k * size
    shape = whole + size
    spare = shape + size
    variances = spare + size
    total = TRACE
    for c in range(k):
        _unit_precision(inverses, c, d, precisions + c * size)
        total += counts[c]
        for i in range(d):
            variances[i] += counts[c] * covariances[c, i, i]
    _harmonic_mean(counts, precisions, 0, k, d, spare, whole)
    pseudo = strength * (1 + d * d / (d + 8)) + TRACE
    # Siblings cannot mend a table that has hardly more rows than columns. Its diagonal can.
    diagonal = pseudo / (1 + total / (4 * d)) ** 4
    n_groups = (k + _SIBLINGS - 1) // _SIBLINGS
    for group in range(n_groups):
        first = group * k // n_groups
        stop = (group + 1) * k // n_groups
        log_size = _harmonic_mean(counts, precisions, first, stop, d, spare, shape)
        rows = TRACE
        middle = shape + d * d
        for c in range(first, stop):
            rows += counts[c]
            for i in range(d):
                middle[i] += counts[c] * means[c, i]
        for entry in range(d * d):
            shape[entry] += d / (d + rows) * (whole[entry] - shape[entry])
        for c in range(first, stop):
            count = counts[c]
            precision = precisions + c * size
            own_size = precision[d * d] - math.log(_trace(precision, shape, d) / d)
            scale = math.exp((count * own_size + log_size) / (count + 1))
            # Rows lie nearer to their own mean and axes than fresh rows will.
            widened = count + strength * (1 + 0.25 * d)
            mass = count + pseudo + diagonal
            # A component of one or two rows must not give them away.
            pull = 0.5 ** (count * count) if strength > 0 or count <= TRACE else 0.0
            for i in range(d):
                spare[i] = middle[i] / rows - means[c, i]
                means[c, i] += pull * spare[i]
                for j in range(i + 1):
                    value = widened * covariances[c, i, j] + pseudo * scale * shape[i * d + j]
                    covariances[c, i, j] = value / mass + pull * (1 - pull) * spare[i] * spare[j]
                covariances[c, i, i] += diagonal / mass * variances[i] / total


@helper
def _unit_precision(inverses: Any, c: int, d: int, out: Any) -> None:
    """A precision matrix of determinant 1, then the log of the variance that was taken out."""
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
    out[d * d] = log_size


@helper
def _harmonic_mean(
    counts: Any, precisions: Any, first: int, stop: int, d: int, spare: Any, out: Any
) -> float:
    """Write the mean shape of some components, then d zeros. Return their mean log size."""
    size = (d + 1) * d
    for entry in range(size):
        spare[entry] = 0.0
        out[entry] = 0.0
    mass = 0.0
    for c in range(first, stop):
        weight = counts[c] / (counts[c] + d) + TRACE
        mass += weight
        for entry in range(d * d + 1):
            spare[entry] += weight * precisions[c * size + entry]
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
    return spare[d * d] / mass


@helper
def _trace(left: Any, right: Any, d: int) -> float:
    """Of the product of two positive definite matrices."""
    trace = 0.0
    for i in range(d):
        trace += (1 + _JITTER * d) * left[i * d + i] * right[i * d + i]
        for j in range(i):
            trace += 2 * left[i * d + j] * right[i * d + j]
    return trace

"""Full-covariance Gaussians on rows with gaps, from the missing block of the precision.

Each row has its own pattern, so here the lanes are components: `Groups` holds DOUBLES at a time.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfde_em.kernels.compiler import helper, kernel
from tfde_em.kernels.gaussians import NEGLIGIBLE
from tfde_em.kernels.lanes import load_lanes, new_scratch
from tfde_em.kernels.simd.elementary import LOG2_E, LOG2_ROOT_TAU, log2
from tfde_em.kernels.simd.shuffles import total
from tfde_em.kernels.simd.vectors import (
    DOUBLES,
    WIDE,
    address,
    aligned,
    filled,
    fma,
    fnma,
    if_less,
    if_missing,
    maximum,
    minimum,
    scalars,
    sqrt,
    vectors,
)

_BUNDLE = 4


class Groups(NamedTuple):
    columns: NDArray[np.int64]  # (d,)
    log_peaks: NDArray[np.float64]  # (group, lane)
    means: NDArray[np.float64]  # (group, d, lane)
    precisions: NDArray[np.float64]  # (group, d, d, lane)


def gap_scratch(d: int) -> tuple[Any, Any]:
    return new_scratch(2 * d * d + 3 * d + 2 + _BUNDLE * (d + 1), DOUBLES, np.float64), np.empty(
        2 * d + 2, np.int64
    )


@helper
def _sort_cells(groups: Groups, x: Any, indices: Any) -> tuple[Any, int, Any, int]:
    """The positions of a row's observed cells, their number, and the same for its gaps."""
    d, n_seen, n_gaps = len(groups.columns), 0, 0
    seen, gaps = address(indices), address(indices) + (d + 1)
    for j in range(d):
        missing = x[groups.columns[j]] != x[groups.columns[j]]
        seen[n_seen], gaps[n_gaps] = j, j
        n_gaps += missing
        n_seen += 1 - missing
    return seen, n_seen, gaps, n_gaps


@helper
def _carve(d: int, scratch: Any) -> Any:
    residuals = vectors(aligned(address(scratch)), DOUBLES)
    factor = residuals + (3 * d + 2)
    return residuals, residuals + d, residuals + 2 * d, factor, factor + d * d


@helper
def _group(groups: Groups, group: int) -> tuple[Any, Any]:
    d = len(groups.columns)
    means = vectors(address(groups.means), DOUBLES) + group * d
    return means, vectors(address(groups.precisions), DOUBLES) + group * d * d


@helper
def _dot(row: Any, values: Any, count: int) -> Any:
    """Gaps hold zeros and are not skipped: loops of one length cost no mispredicted branches."""
    even = odd = filled(row[0], 0.0)
    for j in range(0, count - 1, 2):
        even, odd = fma(row[j], values[j], even), fma(row[j + 1], values[j + 1], odd)
    return fma(row[count - 1], values[count - 1], even) + odd if count & 1 else even + odd


@helper
def _half_squares(precision: Any, residuals: Any, d: int) -> Any:
    """r' P r / 2, from two rows of the lower triangle at a time."""
    half = filled(residuals[0], 0.0)
    for i in range(d & 1, d, 2):
        upper, lower, a, b = (
            precision + i * d,
            precision + (i + 1) * d,
            residuals[i],
            residuals[i + 1],
        )
        first, second = upper[i] * a * 0.5, fma(lower[i], a, lower[i + 1] * b * 0.5)
        for j in range(i):
            first, second = fma(upper[j], residuals[j], first), fma(lower[j], residuals[j], second)
        half += fma(a, first, b * second)
    return fma(precision[0] * 0.5, residuals[0] * residuals[0], half) if d & 1 else half


@helper
def _substitute(factor: Any, q: int, count: int, values: Any) -> Any:
    """Solve in place by the first `count` rows of the factor; return the squared length."""
    squares = filled(values[0], 0.0)
    for i in range(count):
        value = values[i]
        for j in range(i):
            value = fnma(factor[i * q + j], values[j], value)
        values[i] = value * factor[i * q + i]
        squares = fma(values[i], values[i], squares)
    return squares


@helper
def _factorise(groups: Groups, group: int, x: Any, pattern: Any, memory: Any) -> Any:
    """Set the observed residuals, the Cholesky factor of the missing block (with its diagonal
    inverted), and the whitened pull of the observed cells on it. Return that pull's squared length.
    """
    _, _, gaps, q = pattern
    residuals, pulls, _, factor, _ = memory
    d = len(groups.columns)
    means, precision = _group(groups, group)
    for j in range(d):
        residual = x[groups.columns[j]] - means[j]
        residuals[j] = if_missing(residual, 0.0, residual)
    for i in range(q):
        row = precision + gaps[i] * d
        pulls[i] = _dot(row, residuals, d)
        for j in range(i):
            factor[i * q + j] = row[gaps[j]]
        pivot = row[gaps[i]] - _substitute(factor, q, i, factor + i * q)
        factor[i * q + i] = 1.0 / sqrt(maximum(pivot, row[gaps[i]] * 1e-15))
    return _substitute(factor, q, q, pulls)


@helper
def _complete(pattern: Any, memory: Any) -> None:
    """Set the gaps' expected residuals, and the lower triangle of their covariance."""
    _, _, gaps, q = pattern
    residuals, pulls, _, factor, covariance = memory
    for i in range(q - 1, -1, -1):
        value, inverse = pulls[i], factor[i * q + i]
        for j in range(i + 1, q):
            value = fma(factor[j * q + i], residuals[gaps[j]], value)
        residuals[gaps[i]] = 0.0 - value * inverse
        for j in range(q - 1, i - 1, -1):
            entry = inverse if j == i else filled(inverse, 0.0)
            for s in range(i + 1, q):
                entry = fnma(factor[s * q + i], covariance[s * q + j], entry)
            covariance[i * q + j] = covariance[j * q + i] = entry * inverse


@kernel
def gap_logs(groups: Groups, block: Any, scratch: Any, indices: Any, joint: Any) -> None:
    """Write the log2 densities of the rows with gaps into `joint`, as `gaussian_logs` does."""
    d, k = len(groups.columns), joint.shape[1]
    memory = _carve(d, scratch)
    residuals, _, result, factor, _ = memory
    for row in range(len(block)):
        x = address(block) + row * block.shape[1]
        pattern = _sort_cells(groups, x, indices)
        q = pattern[3]
        for group in range(len(groups.means) if q else 0):
            half_squares = _factorise(groups, group, x, pattern, memory) * -0.5
            half_squares += _half_squares(_group(groups, group)[1], residuals, d)
            peak = vectors(address(groups.log_peaks), DOUBLES)[group] + q * LOG2_ROOT_TAU
            for i in range(0, q, 2):
                pair = (
                    factor[i * q + i] * factor[(i + 1) * (q + 1)]
                    if i + 1 < q
                    else factor[i * q + i]
                )
                peak += log2(pair)
            result[0] = fnma(maximum(half_squares, 0.0), LOG2_E, peak)
            for lane in range(DOUBLES if (group + 1) * DOUBLES < k else k - group * DOUBLES):
                joint[row // WIDE, group * DOUBLES + lane, row % WIDE] = scalars(result)[lane]


@kernel
def gap_moments(
    groups: Groups, block: Any, weights: Any, joint: Any, scratch: Any, indices: Any, moments: Any
) -> None:
    """Add the expected moments of the rows with gaps to (group, d + 1, d + 1, lane) `moments`."""
    d, k = len(groups.columns), joint.shape[1]
    memory = _carve(d, scratch)
    residuals, _, values, _, covariance = memory
    waiting = covariance + d * d
    for group in range(len(groups.means)):
        means, out = (
            _group(groups, group)[0],
            vectors(address(moments), DOUBLES) + group * (d + 1) ** 2,
        )
        n_waiting = 0
        for row in range(len(block)):
            x = address(block) + row * block.shape[1]
            pattern = _sort_cells(groups, x, indices)
            _, _, gaps, q = pattern
            share = filled(values[0], 0.0)
            if q:
                count = DOUBLES if (group + 1) * DOUBLES < k else k - group * DOUBLES
                first = (row // WIDE * k + group * DOUBLES) * WIDE + row % WIDE
                load_lanes(address(joint) + first, WIDE, count, 0.0, values)
                share = values[0]
            if total(share) > NEGLIGIBLE * weights[row]:
                _factorise(groups, group, x, pattern, memory)
                _complete(pattern, memory)
                for i in range(q):
                    line = out + gaps[i] * (d + 1)
                    for j in range(i + 1):
                        line[gaps[j]] = fma(share, covariance[i * q + j], line[gaps[j]])
                root = sqrt(share)
                for i in range(d):
                    waiting[i * _BUNDLE + n_waiting] = (means[i] + residuals[i]) * root
                waiting[d * _BUNDLE + n_waiting] = root
                n_waiting += 1
            if n_waiting == _BUNDLE or (n_waiting and row == len(block) - 1):
                _add_products(waiting, n_waiting, d + 1, out)
                n_waiting = 0


@helper
def _add_products(rows: Any, count: int, side: int, out: Any) -> None:
    """Add the outer products of up to a bundle of rows, so that each sum is stored once for all."""
    for i in range(side):
        left = rows + i * _BUNDLE
        for spare in range(count, _BUNDLE):
            left[spare] = filled(left[0], 0.0)
        a, b, c, d = left[0], left[1], left[2], left[3]
        for j in range(i + 1):
            right = rows + j * _BUNDLE
            early = fma(a, right[0], fma(b, right[1], out[i * side + j]))
            out[i * side + j] = fma(c, right[2], fma(d, right[3], early))


@kernel
def gap_conditionals(
    groups: Groups,
    block: Any,
    logits: Any,
    cutoff: float,
    cell_of: Any,
    scratch: Any,
    indices: Any,
    table: Any,
) -> None:
    """Each component's log2 weight, mean and scale for a cell, given the other cells of its row.

    `logits` is log2 p(row, component), and `table[cell_of[row, column]]` is (3, group, lane). A
    group that lies `cutoff` below its row's best keeps its logits and a stand-in leaf.
    """
    d, n_groups = len(groups.columns), len(groups.means)
    memory = _carve(d, scratch)
    residuals, _, values, factor, covariance = memory
    for row in range(len(block)):
        x, wanted = address(block) + row * block.shape[1], False
        for j in range(d):
            wanted |= cell_of[row, groups.columns[j]] >= 0
        if not wanted:
            continue
        pattern = _sort_cells(groups, x, indices)
        seen, _, gaps, q = pattern
        own = vectors(address(logits) + row * logits.shape[1], DOUBLES)
        values[0] = own[0]
        for group in range(n_groups):
            values[0] = maximum(values[0], own[group])
        top = scalars(values)[0]
        for lane in range(DOUBLES):
            top = scalars(values)[lane] if scalars(values)[lane] > top else top
        for group in range(n_groups):
            matters = total(if_less(own[group], top - cutoff, 0.0, 1.0)) > 0
            if matters:
                _factorise(groups, group, x, pattern, memory)
                _complete(pattern, memory)
            means, precision = _group(groups, group)
            for a in range(d):
                j = gaps[a] if a < q else seen[a - q]
                cell, line = cell_of[row, groups.columns[j]], precision + j * d
                if cell < 0:
                    continue
                logit, mean, variance = own[group], means[j], filled(own[0], 1.0)
                if matters and a < q:
                    mean, variance = mean + residuals[j], covariance[a * q + a]
                elif matters:
                    for i in range(q):
                        values[i] = line[gaps[i]]
                    explained = _substitute(factor, q, q, values)
                    variance = 1.0 / maximum(line[j] - explained, line[j] * 1e-15)
                    pull = _dot(line, residuals, d)
                    mean = fnma(pull, variance, mean + residuals[j])
                    squares = minimum(pull * variance * pull, 1e306)
                    logit += (squares * LOG2_E + log2(variance)) * 0.5 + LOG2_ROOT_TAU
                out = vectors(address(table) + cell * table.shape[1], DOUBLES) + group
                out[0], out[n_groups], out[2 * n_groups] = logit, mean, sqrt(variance)

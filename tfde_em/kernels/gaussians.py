"""Full-covariance Gaussians on complete rows. float32 cannot hold a real table's covariance."""

import math
from typing import Any

import numpy as np

from tfde_em.kernels.compiler import helper, kernel
from tfde_em.kernels.lanes import load_cells
from tfde_em.kernels.simd.elementary import LOG2_E, LOG2_ROOT_TAU
from tfde_em.kernels.simd.products import add_scaled
from tfde_em.kernels.simd.shuffles import total
from tfde_em.kernels.simd.vectors import (
    DOUBLES,
    LANES,
    WIDE,
    address,
    aligned,
    filled,
    fma,
    if_missing,
    minimum,
    scalars,
    vectors,
)

TILE = 3  # rows of a whitener that one loop applies
NEGLIGIBLE = 1e-9  # a row adds nothing to a component that holds less of it than this
_HALF = 2 * LANES


@kernel
def whiten(means: Any, factors: Any, whiteners: Any, log_peaks: Any) -> None:
    """Fill the zeros of `whiteners` with the inverse factors and intercepts, and set the peaks."""
    k, d = means.shape
    for c in range(k):
        log_peaks[c] = -d * LOG2_ROOT_TAU
        first = address(whiteners) + c * whiteners.shape[1] * (d + 1)
        for i in range(d):
            line, inverse = first + i * (d + 1), 1 / factors[c, i, i]
            for s in range(i):
                earlier, factor = first + s * (d + 1), factors[c, i, s] * inverse
                for j in range(s + 1):
                    line[j] -= factor * earlier[j]
            line[i] = inverse
            for j in range(i + 1):
                line[d] -= line[j] * means[c, j]
            log_peaks[c] += math.log(inverse) * LOG2_E


@kernel
def gaussian_logs(
    columns: Any, whiteners: Any, log_peaks: Any, block: Any, scratch: Any, joint: Any
) -> bool:
    """Fill `joint` (block of rows, component, lane) with the complete rows' log2 densities.

    Return whether any row has a gap, and so still needs its entries.

    `columns` is (d, 1). `whiteners` is (component, d rounded up to tiles, d + 1): the inverse
    Cholesky factor, then the intercept.
    """
    d, k = len(columns), len(log_peaks)
    cells = vectors(aligned(address(scratch)), _HALF)
    zero = filled(cells[0], 0.0)
    gappy = False
    for row in range(0, len(block), _HALF):
        load_cells(columns, block, row, cells)
        complete = filled(zero, 1.0)
        for j in range(d):
            complete = if_missing(cells[j], 0.0, complete)
        count = _HALF if row + _HALF < len(block) else len(block) - row
        gappy |= d > 0 and total(complete) < count
        if total(complete) == 0:
            continue
        out = vectors(address(joint) + (row // WIDE * WIDE * k + row % WIDE), _HALF)
        for component in range(k):
            squares = zero
            for i in range(0, d, TILE):
                u = address(whiteners) + (component * whiteners.shape[1] + i) * (d + 1)
                v, w = u + (d + 1), u + 2 * (d + 1)
                a, b, c = filled(zero, u[d]), filled(zero, v[d]), filled(zero, w[d])
                for j in range(i + TILE if i + TILE < d else d):
                    x = cells[j]
                    a, b, c = fma(x, u[j], a), fma(x, v[j], b), fma(x, w[j], c)
                squares = fma(a, a, fma(b, b, fma(c, c, squares)))
            squares = minimum(if_missing(squares, 0.0, squares), 1e306)
            out[2 * component] = fma(squares, -0.5 * LOG2_E, log_peaks[component])
    return gappy


@kernel
def gaussian_moments(
    columns: Any, block: Any, weights: Any, joint: Any, scratch: Any, picks: Any, moments: Any
) -> None:
    """Add each complete row's [x, 1] [x, 1]' times its weight in `joint` to `moments`.

    `moments` is (component, side, side), with the side a multiple of 8; only its lower triangle is
    whole. `picks` has room for WIDE indices.
    """
    d, k, side = len(columns), len(moments), moments.shape[1]
    rows = aligned(address(scratch))
    least = rows + WIDE * side
    for row in range(0, len(block), WIDE):
        count = WIDE if row + WIDE < len(block) else len(block) - row
        for lane in range(count):
            source, x, gaps = (
                address(block) + (row + lane) * block.shape[1],
                rows + lane * side,
                False,
            )
            for j in range(d):
                x[j] = source[columns[j]]
                gaps |= x[j] != x[j]
            for j in range(d, side):
                x[j] = j == d
            least[lane] = np.inf if gaps else NEGLIGIBLE * weights[row + lane]
        for component in range(k):
            shares, n_picks = address(joint) + (row * k + component * WIDE), 0
            for lane in range(count):
                picks[n_picks] = lane
                n_picks += shares[lane] > least[lane]
            out = address(moments) + component * side * side
            for i in range(0, side if n_picks else 0, 8):
                for j in range(0, i + 8, DOUBLES):
                    _add_tile(rows, side, i, j, shares, address(picks), n_picks, out)


@helper
def _add_tile(
    rows: Any, side: int, i: int, j: int, shares: Any, picks: Any, n_picks: int, out: Any
) -> None:
    corner, step = vectors(out + (i * side + j), DOUBLES), side // DOUBLES
    low = (corner[0], corner[step], corner[2 * step], corner[3 * step])
    high = (corner[4 * step], corner[5 * step], corner[6 * step], corner[7 * step])
    for pick in range(n_picks):
        x = vectors(rows + (picks[pick] * side + j), DOUBLES)
        weighted, y = x[0] * shares[picks[pick]], scalars(x) + (i - j)
        low = add_scaled(low, weighted, (y[0], y[1], y[2], y[3]))
        high = add_scaled(high, weighted, (y[4], y[5], y[6], y[7]))
    corner[0], corner[step], corner[2 * step], corner[3 * step] = low
    corner[4 * step], corner[5 * step], corner[6 * step], corner[7 * step] = high

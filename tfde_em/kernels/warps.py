"""The asinh warp of a block's columns."""

from typing import Any

from tfde_em.kernels.compiler import helper, kernel
from tfde_em.kernels.lanes import load_lanes
from tfde_em.kernels.simd.elementary import LOG2_E, LOG_2, exp2, log2
from tfde_em.kernels.simd.vectors import (
    DOUBLES,
    LANES,
    address,
    aligned,
    filled,
    fma,
    if_less,
    if_missing,
    maximum,
    minimum,
    scalars,
    sqrt,
    vectors,
)

_WIDTH = 2 * LANES
N_SCRATCH = 3 * _WIDTH + 8


@kernel
def warp_columns(
    block: Any, columns: Any, warps: Any, scratch: Any, totals: Any, log_slopes: Any
) -> None:
    """Warp `columns` in place, and add each row's log Jacobian to `totals`.

    `warps` is (column, field), with the fields of a `Warp`. `log_slopes` is empty, or like `block`
    to receive each cell's share of the Jacobian.
    """
    n_rows, stride = block.shape
    lanes = vectors(aligned(address(scratch)), _WIDTH)
    warped, slopes, sums = scalars(lanes), scalars(lanes + 1), scalars(lanes + 2)
    for row in range(0, n_rows, _WIDTH):
        count = _WIDTH if row + _WIDTH < n_rows else n_rows - row
        lanes[2] = filled(lanes[0], 0.0)
        for index in range(len(columns)):
            first, warp = row * stride + columns[index], address(warps) + warps.shape[1] * index
            load_lanes(address(block) + first, stride, count, 0.0, lanes)
            u = (lanes[0] - warp[0]) * (1 / warp[1])
            size = minimum(maximum(u, 0.0 - u), 1e150)
            root = sqrt(fma(size, size, 1.0))
            z = log2(size + root) * LOG_2
            lanes[0] = if_missing(u, u, (if_less(u, 0.0, 0.0 - z, z) - warp[2]) * (1 / warp[3]))
            lanes[1] = if_missing(u, 0.0, log2(root * (warp[1] * warp[3])) * -LOG_2)
            lanes[2] = lanes[2] + lanes[1]
            for lane in range(count):
                address(block)[first + lane * stride] = warped[lane]
            for lane in range(count if len(log_slopes) else 0):
                address(log_slopes)[first + lane * stride] = slopes[lane]
        for lane in range(count):
            totals[row + lane] += sums[lane]


@helper
def warped_mean(warp: Any, mean: Any, scale: Any) -> Any:
    """The mean of x under a Gaussian in z, held within the warp's bounds."""
    angle = fma(mean, warp[3], warp[2])
    rising = exp2(maximum(minimum(angle * LOG2_E, 100.0), -100.0))
    growth = exp2(minimum(scale * scale * (0.5 * LOG2_E * warp[3] * warp[3]), 100.0))
    x = fma((rising - 1.0 / rising) * growth, 0.5 * warp[1], warp[0])
    return maximum(minimum(x, warp[5]), warp[4])


@kernel
def warped_means(warp: Any, gaussians: Any) -> None:
    """Replace the means in (2, multiple of DOUBLES) `gaussians` by `warped_mean`."""
    lanes, count = vectors(address(gaussians), DOUBLES), gaussians.shape[1] // DOUBLES
    for group in range(count):
        lanes[group] = warped_mean(address(warp), lanes[group], lanes[count + group])

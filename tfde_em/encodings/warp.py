"""A monotone map that tames a skewed or heavy-tailed column."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.kernels.simd.vectors import DOUBLES
from tfde_em.kernels.warps import N_SCRATCH, warp_columns, warped_means

_NO_SLOPES = np.empty((0, 0))
_MOST = 320.0  # sinh of this is about the largest standardised cell


class Warp(NamedTuple):
    """z = (asinh((x - center) / width) - shift) / spread.

    The way back is exponential, so one odd cell in a row could throw the mean of another to many
    times anything seen. Each component's mean is therefore held from `low` to `high`.
    """

    center: float
    width: float
    shift: float
    spread: float
    low: float = -1e300
    high: float = 1e300

    def forward(self, x: Floats) -> tuple[Floats, Floats]:
        """z, and the log of dz/dx."""
        z, log_slopes = warp_block({0: self}, x.reshape(-1, 1))
        return z.reshape(x.shape), log_slopes.reshape(x.shape)

    def backward(self, z: Floats) -> Floats:
        return self.center + self.width * np.sinh(
            np.clip(self.shift + self.spread * z, -_MOST, _MOST)
        )

    def means(self, gaussians: Floats) -> Floats:
        """The means of x under (2, component) means and scales of z."""
        padded = np.zeros((2, -(-gaussians.shape[1] // DOUBLES) * DOUBLES))
        padded[:, : gaussians.shape[1]] = gaussians
        warped_means(np.array(self, np.float64), padded)
        return padded[0, : gaussians.shape[1]]

    def step(self, step: float) -> float:
        """The size in z of a step in x at the centre, where it is largest."""
        return step / (self.width * self.spread)


Warps = Mapping[int, Warp]


def warp_block(warps: Warps, block: Floats, by_cell: Floats = _NO_SLOPES) -> tuple[Floats, Floats]:
    """The warped block and each row's log Jacobian, whose terms also go to `by_cell` if given."""
    warped, totals = np.array(block, np.float64, order="C"), np.zeros(len(block))
    if warps:
        columns, constants = (
            np.fromiter(warps, np.int64),
            np.array(list(warps.values()), np.float64),
        )
        warp_columns(warped, columns, constants, np.empty(N_SCRATCH), totals, by_cell)
    return warped, totals

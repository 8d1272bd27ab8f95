"""Choosing the warp of each column."""

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.data.batch import Batch
from tfde_em.distributions.lattice import LEAST_SCALE
from tfde_em.distributions.warped import Warps
from tfde_em.encodings.warp import Warp

_CENTERS = np.array([0, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 1])  # quantiles
_WIDTHS = np.array([0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 1, 2, 4])
_STEPS_A_WIDTH = 4  # a narrower warp would stretch a column's grid too unevenly for one floor
_MOST_ROWS = 2000
_MOST_JOINT = 60  # columns


class _Candidates:
    """One column's warps, of which the first is none, with the standardised cells under each."""

    def __init__(self, cells: Floats, weights: Floats, step: float) -> None:
        seen = ~np.isnan(cells)
        x, shares = cells[seen], weights[seen] / weights[seen].sum()
        centers = np.unique(np.quantile(x, _CENTERS, method="lower"))
        self.centers, self.widths = (
            grid.ravel() for grid in np.meshgrid(centers, _WIDTHS[_STEPS_A_WIDTH * step <= _WIDTHS])
        )
        u = ((np.clip(x, -1e12, 1e12) - self.centers[:, None]) / self.widths[:, None]).astype(
            np.float32
        )
        z = np.vstack([x, np.arcsinh(u)])
        self.shifts = z @ shares
        z -= self.shifts[:, None]
        self.spreads = np.sqrt(z * z @ shares) + 1e-12
        slopes = np.append(0.0, -0.5 * np.log1p(u * u) @ shares - np.log(self.widths))
        # A warp must earn its two parameters.
        self.merits = slopes - np.log(self.spreads) - np.append(0.0, np.full(len(u), 3 / len(x)))
        self.cells = np.zeros((len(z), len(cells)), np.float32)
        self.cells[:, seen] = z / self.spreads[:, None] * np.sqrt(shares)
        self.step = step

    def warp(self, index: int) -> Warp:
        center, width, shift = self.centers[index - 1], self.widths[index - 1], self.shifts[index]
        if self.step:
            # Keeps the centre on a multiple of the warped step, as the column's grid is.
            shift = np.rint(shift * width / self.step) * self.step / width
        return Warp(float(center), float(width), float(shift), float(self.spreads[index]))


def fit_warps(batch: Batch, levels: Integers, floors: Floats) -> Warps:
    """The warps under which one Gaussian is likeliest: column by column, then given the rest."""
    lows, highs = np.fmin.reduce(batch.values).tolist(), np.fmax.reduce(batch.values).tolist()
    batch, steps = batch[:_MOST_ROWS], np.where(floors != LEAST_SCALE, floors * np.sqrt(12), 0.0)
    usable = (levels == 0) & (np.fmax.reduce(batch.values) > np.fmin.reduce(batch.values))
    columns = np.flatnonzero(usable).tolist()
    warps: dict[int, Warp] = {}
    for first in range(0, len(columns), _MOST_JOINT):
        group = columns[first : first + _MOST_JOINT]
        candidates = [_Candidates(batch.values[:, j], batch.weights, steps[j]) for j in group]
        picks = _pick_jointly(candidates, sweeps=2 if len(batch) > 5 * len(group) else 0)
        warps |= {
            j: found.warp(pick)._replace(low=lows[j], high=highs[j])
            for j, found, pick in zip(group, candidates, picks, strict=True)
            if pick
        }
    return warps


def _pick_jointly(candidates: list[_Candidates], sweeps: int) -> list[int]:
    picks = [int(found.merits.argmax()) for found in candidates]
    cells = np.array(
        [found.cells[pick] for found, pick in zip(candidates, picks, strict=True)], np.float64
    )
    for _ in range(sweeps):
        for j, found in enumerate(candidates):
            cells[j] = 0.0
            gram, overlaps = cells @ cells.T + 1e-6 * np.eye(len(cells)), cells @ found.cells.T
            unexplained = 1 - (overlaps * np.linalg.solve(gram, overlaps)).sum(axis=0)
            picks[j] = int((found.merits - 0.5 * np.log(np.maximum(unexplained, 1e-6))).argmax())
            cells[j] = found.cells[picks[j]]
    return picks

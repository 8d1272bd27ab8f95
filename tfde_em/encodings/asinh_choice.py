"""Choosing the asinh curve of each skewed or heavy-tailed column."""

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.encodings.smooth_warp import Asinh

_CENTERS = np.array([0, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 1])  # quantiles
_WIDTHS = np.array([0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 1, 2, 4])  # from a log to nearly straight
_FLOORS_A_WIDTH = 4  # a narrower curve would stretch one cell of a grid over much of the line
_MOST_ROWS = 2000  # enough to choose among so few curves
_MOST_JOINT = 60  # columns


class _Candidates:
    """One column's curves, of which the first is none, with the standardised cells under each."""

    def __init__(self, cells: Floats, weights: Floats, floor: float) -> None:
        seen = ~np.isnan(cells)
        x, shares = cells[seen], weights[seen] / weights[seen].sum()
        # Rounded, so that no centre is one row's own value.
        centers = np.unique(np.quantile(x, _CENTERS, method="lower").clip(-1e12, 1e12).round(3))
        grids = np.meshgrid(centers, _WIDTHS[_FLOORS_A_WIDTH * floor <= _WIDTHS])
        self.centers, self.widths = (grid.ravel() for grid in grids)
        u = (x.clip(-1e12, 1e12) - self.centers[:, None]) / self.widths[:, None]
        u = u.astype(np.float32)
        z = np.vstack([x, np.arcsinh(u)])
        z -= (z @ shares)[:, None]
        spreads = np.sqrt(z * z @ shares) + 1e-12
        # A curve must earn its two parameters.
        slopes = -0.5 * np.log1p(u * u) @ shares - np.log(self.widths) - 3 / len(x)
        self.merits = np.append(0.0, slopes) - np.log(spreads)
        self.cells = np.zeros((len(z), len(cells)), np.float32)
        self.cells[:, seen] = z / spreads[:, None] * np.sqrt(shares)

    def curve(self, index: int) -> Asinh:
        return Asinh(self.centers[index - 1], self.widths[index - 1]) if index else Asinh()


def choose_curves(columns: dict[int, Floats], weights: Floats, floors: Floats) -> dict[int, Asinh]:
    """The curves under which one Gaussian is likeliest: column by column, then given the rest."""
    weights = weights[:_MOST_ROWS]
    heads = {j: cells[:_MOST_ROWS] for j, cells in columns.items()}
    usable = [j for j, cells in heads.items() if np.fmax.reduce(cells) > np.fmin.reduce(cells)]
    curves = {}
    for first in range(0, len(usable), _MOST_JOINT):
        group = usable[first : first + _MOST_JOINT]
        candidates = [_Candidates(heads[j], weights, floors[j]) for j in group]
        picks = _pick_jointly(candidates, sweeps=2 if len(weights) > 5 * len(group) else 0)
        for j, found, pick in zip(group, candidates, picks, strict=True):
            if pick:
                curves[j] = found.curve(pick)
    return curves


def _pick_jointly(candidates: list[_Candidates], sweeps: int) -> list[int]:
    """Curves that also straighten the relations between columns, for the full Gaussians.

    That gains about 0.1 nats on large tables.
    """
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

"""Each column's values in a few groups of rows, for tables of counts."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfde_em.arrays import Floats, Integers
from tfde_em.kernels.paths import pick_many

Codes = NDArray[np.uint8]


class Binning(NamedTuple):
    """A number's quantile bins, and a category's levels by frequency, with the rarest merged."""

    edges: dict[int, Floats]  # ascending, and ending with infinity. A bin holds its lower edge
    ranks: dict[int, Codes]  # of each level
    gap: int  # its code, which follows those of the bins

    @classmethod
    def of(cls, raw: Floats, levels: Integers, count: int) -> "Binning":
        edges, ranks = {}, {}
        for j, cells in enumerate(raw.T):
            if levels[j]:
                sizes = np.bincount(cells[cells >= 0].astype(np.int64), minlength=levels[j])
                places = np.argsort(-sizes, kind="stable").argsort()
                ranks[j] = places.clip(max=count - 1).astype(np.uint8)
            else:
                edges[j] = np.append(quantile_edges(cells, count), np.inf)
        return cls(edges, ranks, count)

    def codes(self, raw: Floats) -> Codes:
        """(column, row)."""
        columns, picks = np.ascontiguousarray(raw.T), np.empty(len(raw), np.int64)
        codes = np.empty(columns.shape, np.uint8)
        for j, edges in self.edges.items():
            pick_many(edges, columns[j], picks)
            codes[j] = np.where(np.isnan(columns[j]), self.gap, picks)
        for j, ranks in self.ranks.items():
            known = columns[j] >= 0
            codes[j] = np.where(known, ranks[np.fmax(columns[j], 0).astype(np.int64)], self.gap)
        return codes


def quantile_edges(cells: Floats, count: int) -> Floats:
    """Under `count` edges, each midway between two values, so that a common value is never cut."""
    cells = np.sort(cells[~np.isnan(cells)])
    rises = np.flatnonzero(cells[1:] > cells[:-1]) + 1
    if not len(rises):
        return np.empty(0)
    wanted = np.arange(1, count) * (len(cells) / count)
    places = np.unique(rises[((rises[1:] + rises[:-1]) / 2).searchsorted(wanted)])
    return cells[places - 1] / 2 + cells[places] / 2

"""A column's distinct values, with the weight on each and the evidence for each."""

from typing import NamedTuple

import numpy as np

from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.limits import FEW_VALUES

_LEVEL_ROWS = 200  # with fewer, a count predicts held-out rows better as an ordered number


def independent_cells(cells: Floats, subjects: Integers | None) -> Booleans:
    """The cells that count as evidence: of a subject's equal ones, only the first."""
    if subjects is None:
        return np.ones(len(cells), bool)
    order, found = np.lexsort([cells, subjects]), np.ones(len(cells), bool)
    cells, subjects = cells[order], subjects[order]
    found[order[1:]] = (cells[1:] != cells[:-1]) | (subjects[1:] != subjects[:-1])
    return found


class Tally(NamedTuple):
    values: Floats  # ascending
    weights: Floats
    rows: Floats  # how many independent rows hold each

    @classmethod
    def of(
        cls, cells: Floats, weights: Floats | None = None, rows: Floats | None = None
    ) -> "Tally":
        """Sum over equal cells, leaving out gaps. Without `rows`, each cell is one row."""
        if weights is None:
            cells = np.sort(cells)
        else:
            rows = np.ones(len(cells)) if rows is None else rows
            order = cells.argsort()
            cells, weights, rows = cells[order], weights[order], rows[order]
        cells = cells[: cells.searchsorted(np.nan)]
        rises = cells[1:] != cells[:-1]
        if weights is None and rises.all():
            ones = np.ones(len(cells))
            return cls(cells + 0.0, ones, ones)
        starts = np.flatnonzero(np.append(len(cells) > 0, rises))
        if weights is None or rows is None:
            counts = np.diff(starts, append=len(cells)).astype(np.float64)
            return cls(cells[starts] + 0.0, counts, counts)
        sums = (np.add.reduceat(each[: len(cells)], starts) for each in (weights, rows))
        return cls(cells[starts] + 0.0, *sums)

    def take(self, which: Booleans | Integers | slice) -> "Tally":
        return Tally(self.values[which], self.weights[which], self.rows[which])

    def is_few_valued(self) -> bool:
        """Whether a short list of values repeats, be there others in later rows or not."""
        return 0 < len(self.values) <= min(FEW_VALUES, self.rows.sum() / 3)

    def new_share(self) -> float:
        """Of fresh rows with a value that is not here: Good and Turing's count of lone values."""
        return float((np.sum(self.rows < 2) + 0.5) / (self.rows.sum() + 1))

    def is_short_count(self, step: float) -> bool:
        """Whether each point of a grid could be a level of its own."""
        span = float(self.values[-1]) - float(self.values[0])
        return self.rows.sum() >= _LEVEL_ROWS and span < FEW_VALUES * step

    def lone_values_are_guessable(self) -> bool:
        """Whether each value that one row holds is a count beside another, and so no secret."""
        values, lone = self.values, self.rows < 2
        nearest = np.minimum(np.diff(values, prepend=-np.inf), np.diff(values, append=np.inf))
        return bool(((values[lone] % 1 == 0) & (nearest[lone] <= 2)).all())

    def mirrored(self) -> "Tally":
        return Tally(-self.values[::-1], self.weights[::-1], self.rows[::-1])

    def position(self, share: float) -> int:
        """The first value that reaches a share of the weight, however the sums are rounded."""
        cumulative = self.weights.cumsum()
        return int(cumulative.searchsorted(share * (1 - 1e-12) * cumulative[-1]))

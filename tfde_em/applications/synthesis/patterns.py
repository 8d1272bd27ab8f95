"""Patterns that hold in only some rows, and that a smooth density would miss.

The tilt does not replace them: on tables that have any, ties gain 0.1 in realism and sizes 0.02.
"""

from dataclasses import dataclass

import numpy as np

from tfde_em import io
from tfde_em.applications.synthesis.steps import Recoding
from tfde_em.arrays import Floats
from tfde_em.data.evidence import observed, threshold
from tfde_em.relations.columns import FLAG, Columns
from tfde_em.tables import Column
from tfde_em.tables.column import NUMBER
from tfde_em.tables.dtypes import Dtype

_ROWS = 4000  # enough to show a pattern in 2% of them
_MOST_COLUMNS = 300  # the time grows with the pairs
_LEAST_TIED = 0.02  # of the rows, beyond chance
_LEAST_GAIN = 0.1  # in the share of a column's variance that the others explain


@dataclass(frozen=True, eq=False)
class Magnitude(Recoding):
    """The column is a size and a sign."""

    def describe(self, cells: Columns) -> dict[str, Column]:
        name = cells.name(self.column)
        return {f"|{name}|": NUMBER, f"{name} < 0": FLAG}

    def recode(self, own: Floats, block: Floats, cells: Columns) -> list[Floats]:
        return [np.abs(own), np.where(np.abs(own) > 0, own < 0, np.nan)]

    def compute(self, block: Floats, cells: Columns) -> Floats:
        size, negative = block[:, self.first], block[:, self.first + 1] == 1
        return cells.snap(self.column, np.where(negative, -size, size))


@dataclass(frozen=True, eq=False)
class Tie(Recoding):
    """The column may repeat one of `others`. A new category says which, from 1 on."""

    others: tuple[int, ...]

    hides = False

    @property
    def parents(self) -> tuple[int, ...]:
        return self.others

    def describe(self, cells: Columns) -> dict[str, Column]:
        levels = tuple(range(len(self.others) + 1))
        name = f"{cells.name(self.column)} = {' | '.join(map(cells.name, self.others))}"
        return {name: Column(Dtype("integer", "int64"), levels=levels)}

    def recode(self, own: Floats, block: Floats, cells: Columns) -> list[Floats]:
        equal = (block[:, self.others] == own[:, None]) & (own != 0)[:, None]
        return [np.where(np.isnan(own), np.nan, equal.any(axis=1) * (1 + equal.argmax(axis=1)))]

    def compute(self, block: Floats, cells: Columns) -> Floats:
        values = np.full(len(block), np.nan)
        for code, other in enumerate(self.others, 1):
            tied = (block[:, self.first] == code) & (block[:, other] != 0)
            values[tied] = cells.snap(self.column, block[tied, other])
        return np.where(cells.allows(self.column, values), values, np.nan)


io.register("Magnitude", Magnitude)
io.register("Tie", Tie)


def _many_valued(block: Floats, cells: Columns) -> list[int]:
    return [
        j
        for j, (column, encoding) in enumerate(zip(cells.columns, cells.encodings, strict=True))
        if not (column.levels or cells.kind(j).is_time or encoding.closed)
        and not np.isnan(block[:, j]).all()
    ][:_MOST_COLUMNS]


def find_ties(block: Floats, cells: Columns) -> list[tuple[int, int]]:
    """Pairs of columns that are often equal and not zero, the most often first."""
    columns = _many_valued(block, cells)
    values = block[:_ROWS, columns]
    values[values == 0] = np.nan
    least, found = threshold(len(columns) ** 2), []
    for j in range(len(columns)):
        counts = (values[:, j + 1 :] == values[:, [j]]).sum(axis=0)
        for k in (j + 1 + np.flatnonzero(counts > max(_LEAST_TIED * len(values), least))).tolist():
            own, other = np.sort(observed(values[:, j])), np.sort(values[:, k])
            # A tie at one value, as of a number and its square at 1, says nothing of the others.
            tied = np.unique(values[values[:, j] == values[:, k], j], return_counts=True)[1]
            count = tied.sum() - tied.max()
            pairings = (other.searchsorted(own, "right") - other.searchsorted(own)).sum()
            # Columns that are merely close are as often a step apart as equal.
            step = max(cells.encodings[columns[each]].step for each in (j, k))
            apart = np.abs(np.abs(values[:, j] - values[:, k]) - step) < step / 2
            expected = max(pairings / len(values), apart.sum() / 2)
            if count > 3 * expected + _LEAST_TIED * len(values):
                found.append((-count, columns[j], columns[k]))
    return [(j, k) for _, j, k in sorted(found)]


def find_symmetric(block: Floats, cells: Columns) -> list[int]:
    """Columns of both signs whose size depends on the others, where their value does not."""
    from scipy.special import ndtri

    def normal_scores(values: Floats) -> Floats:
        known = np.sort(observed(values))
        ranks = (known.searchsorted(values) + known.searchsorted(values, "right")) / 2
        return np.where(np.isnan(values), 0.0, ndtri((ranks + 0.5) / (len(known) + 1)))

    columns = _many_valued(block, cells)
    values = block[:_ROWS, columns]
    signed = np.minimum((values < 0).mean(axis=0), (values > 0).mean(axis=0)) > 0.25
    if not signed.any() or len(values) < 20 * len(columns) + 100 or len(columns) < 2:
        return []
    scores = np.column_stack([normal_scores(column) for column in values.T])
    scores -= scores.mean(axis=0)
    products, found = scores.T @ scores + np.eye(len(columns)), []
    for j in np.flatnonzero(signed).tolist():
        others = np.delete(np.arange(len(columns)), j)
        targets = np.column_stack([scores[:, j], normal_scores(np.abs(values[:, j]))])
        moments = (scores.T @ targets)[others]
        fitted = moments * np.linalg.solve(products[np.ix_(others, others)], moments)
        by_value, by_size = fitted.sum(axis=0) / ((targets**2).sum(axis=0) + 1)
        if by_size > by_value + _LEAST_GAIN:
            found.append(columns[j])
    return found

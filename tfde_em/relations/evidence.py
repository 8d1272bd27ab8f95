"""The rows in which relations are sought, and what the searches share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.data.evidence import observed, value_counts
from tfde_em.encodings.tally import independent_cells
from tfde_em.relations.base import Relation
from tfde_em.relations.columns import Columns

LEAST_ROWS = 20  # that keep a rule; fewer do not tell "always" from "mostly"
_MOST_CELLS = 1 << 20  # bounds the memory of a batch
_COMMON_ROWS, _COMMON_SHARE = 6, 0.004  # one wrong value, such as 999, is seldom so frequent
_FIRST_ROWS = 200  # which rule out most candidates


@dataclass(frozen=True, eq=False)
class Witnesses:
    """Shuffled rows without duplicates. A relation may fail in a share `slack` of them."""

    block: Floats
    cells: Columns
    slack: float = 0.0
    subjects: Integers | None = None
    clock: int | None = None  # of two columns that determine each other, it is the source

    @cached_property
    def evident(self) -> list[Booleans]:
        """A subject's further rows with a value are no evidence for a rule, but must keep it."""
        return [~np.isnan(own) & independent_cells(own, self.subjects) for own in self.block.T]

    @cached_property
    def counts(self) -> list[Integers]:
        """Of each column's evident values, in ascending order of value."""
        pairs = zip(self.block.T, self.evident, strict=True)
        return [value_counts(own[rows]) for own, rows in pairs]

    @cached_property
    def varied(self) -> list[int]:
        """The table's own columns that have two values or more."""
        return [j for j in range(self.cells.schema.n_columns) if len(self.counts[j]) > 1]

    @cached_property
    def numeric(self) -> list[int]:
        return [j for j in self.varied if not self.cells.columns[j].levels]

    def unbroken(
        self, candidates: Integers, n_rows: int, breaks: Callable[[slice, Integers], Booleans]
    ) -> Integers:
        """The candidates that too few rows break. `breaks` gives an array (rows, candidates).

        Most candidates fail in the first few rows, so the batches of rows start small and grow.
        """
        start, size, counts = 0, 16 if self.slack else 4, np.zeros(len(candidates))
        while start < n_rows and len(candidates):
            counts += breaks(slice(start, start + size), candidates).sum(axis=0)
            start += size
            # One wrong row may break two pairs, and a few may come early.
            kept = counts <= (2 * self.slack * min(start, n_rows) + 4 if self.slack else 0)
            candidates, counts = candidates[kept], counts[kept]
            size = min(4 * size, 4 + _MOST_CELLS // max(len(candidates), 1))
        return candidates

    def hold(self, relation: Relation) -> bool:
        """Rows of a column's commonest value may keep it by default, so the others decide."""
        first = relation.broken(self.block[:_FIRST_ROWS], self.cells)
        if first.sum() > 3 * self.slack * _FIRST_ROWS:
            return False
        broken = relation.broken(self.block, self.cells)
        if not (broken.any() and self.slack):
            return not broken.any()
        values = self.block[:, relation.columns]
        whole = ~np.isnan(values).any(axis=1) | broken
        unusual = [whole & (own != commonest(own)) for own in values.T]
        rates = [broken[rows].sum() / max(rows.sum(), 1) for rows in unusual]
        for own in values[whole].T:
            # A value that many rows hold, and that nearly always breaks it, is no error.
            _, codes, counts = np.unique(own, return_inverse=True, return_counts=True)
            common = counts >= max(_COMMON_ROWS, _COMMON_SHARE * len(own))
            if (common & (2 * np.bincount(codes, broken[whole]) > counts)).any():
                return False
        return bool(max(broken[whole].mean(), rates[0]) <= self.slack and max(rates) < 0.5)

    def surprise(self, relation: Relation) -> float:
        """Of its least varied column, were that shuffled: about minus the log of a p-value."""
        values = self.block[:, relation.columns]
        values = values[~np.isnan(values).any(axis=1) & ~relation.broken(self.block, self.cells)]
        return min(-float(np.log(shares(column)).sum()) for column in values.T)


def commonest(values: Floats) -> float:
    distinct, counts = np.unique(observed(values), return_counts=True)
    return float(distinct[counts.argmax()]) if len(counts) else np.nan


def shares(values: Floats) -> Floats:
    """For each value, the share of all the values that equal it."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[codes] / len(values)


def tabulated(keys: Floats, own: Floats, slack: float) -> tuple[Integers, Integers] | None:
    """For each key whose rows agree on `own`: one of those rows, and their number.

    Neither has gaps. None if more than `slack` of the rows disagree with their key's majority.
    """
    order = np.lexsort([own, keys])
    new_key = np.append(True, np.diff(keys[order]) != 0)
    starts = np.flatnonzero(new_key | np.append(True, np.diff(own[order]) != 0))
    counts, groups = np.diff(starts, append=len(order)), new_key.cumsum()[starts] - 1
    best = np.lexsort([-counts, groups])[np.flatnonzero(new_key[starts])]
    rows, agreed, sizes = order[starts[best]], counts[best], np.bincount(groups, counts)
    if len(own) - agreed.sum() > slack * np.sum(own != commonest(own)):
        return None
    # A key that many rows contradict has several true values.
    kept = (sizes - agreed < agreed) & (sizes - agreed <= 1 + 2 * slack * sizes)
    return rows[kept], agreed[kept]

"""Columns of 0 and 1 that together hold one category."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tfde_em import io
from tfde_em.arrays import Booleans, Floats
from tfde_em.data.evidence import threshold
from tfde_em.relations.base import Limit, Ranges, Relation, check_values
from tfde_em.relations.columns import Columns
from tfde_em.relations.evidence import LEAST_ROWS, Witnesses

_MOST_NAMED = 6  # columns, in its sentence
_MOST_CELLS = 1 << 23  # in which groups are sought. All rows must then keep them


@dataclass(frozen=True, eq=False)
class OneHot(Relation):
    """At most one of the columns is 1. The first is the commonest."""

    others: tuple[int, ...]
    complete: bool  # whether one always is. If not, a level was dropped

    def check_suits(self, cells: Columns) -> None:
        for j in self.columns:
            check_values(cells, j, np.array([0.0, 1.0]))

    @property
    def parents(self) -> tuple[int, ...]:
        return self.others

    @property
    def determines(self) -> bool:
        return False

    def broken(self, block: Floats, cells: Columns) -> Booleans:
        dummies = block[:, self.columns]
        return ((dummies == 1).sum(axis=1) > 1) | ((dummies == 0).all(axis=1) & self.complete)

    @property
    def table(self) -> Floats:
        """The possible values of `columns`, a row for each level."""
        return np.eye(len(self.columns) + (not self.complete), len(self.columns))

    def codes(self, block: Floats) -> Floats:
        """The level of each row that shows it."""
        dummies = block[:, self.columns]
        none = np.where((dummies == 0).all(axis=1), len(self.columns), np.nan)
        return np.where((dummies == 1).any(axis=1), (dummies == 1).argmax(axis=1), none)

    def limits(self, ranges: Ranges, cells: Columns) -> Iterator[Limit]:
        dummies = ranges.known[:, self.columns]
        last = ((dummies == 0).sum(axis=1) == len(self.others)) & self.complete
        values = np.where((dummies == 1).any(axis=1), 0.0, np.where(last, 1.0, np.nan))
        return ((j, values, values) for j in self.columns)

    def words(self, cells: Columns) -> str:
        names, more = [*map(cells.name, sorted(self.columns))], len(self.columns) - _MOST_NAMED
        names = [*names[:_MOST_NAMED], f"{more} more"] if more > 1 else names
        listed = f"{', '.join(names[:-1])} and {names[-1]}"
        count = "exactly" if self.complete else "at most"
        return f"{count} one of {listed} is {cells.value(self.column, 1.0)}"

    @classmethod
    def find(cls, rows: Witnesses) -> list["OneHot"]:
        """Each group grows from the commonest column left, by the commonest that excludes it."""
        block, columns = rows.block, []
        for j in rows.varied:
            others = np.sum((block[:, j] != 0) & (block[:, j] != 1) & ~np.isnan(block[:, j]))
            count = np.sum(block[:, j] == 1)
            if len(rows.cells.columns[j].levels) <= 2 and others <= rows.slack * count and count:
                columns.append(j)
        if len(columns) < 2:
            return []
        own = block[: _MOST_CELLS // len(columns), columns]
        ones, seen = (own == 1).astype(np.float32), (~np.isnan(own)).astype(np.float32)
        together, shared, counts = ones.T @ ones, ones.T @ seen, ones.sum(axis=0)
        allowed = rows.slack * (np.minimum.outer(counts, counts) + 20)
        apart = (together <= allowed) & (2 * together < np.minimum.outer(counts, counts))
        rates = counts / seen.sum(axis=0).clip(1)
        least, free, found = threshold(len(columns) ** 2), np.ones(len(columns), bool), []
        for first in np.argsort(-rates, kind="stable").tolist():
            if not free[first]:
                continue
            group, surprises, left = [first], [np.inf], free & apart[first]
            while left.any():
                k = int(np.where(left, rates, -1).argmax())
                # That none of its rows would be among those of the earlier members.
                covered = min(rates[group].sum(), 1 - rates[k])
                cost = together[k, group].sum() * np.log(len(own))
                surprises.append(-shared[k, group].mean() * np.log1p(-covered) - cost)
                group.append(k)
                left &= apart[k]
            proven = [k for k, surprise in zip(group, surprises, strict=True) if surprise > least]
            # A rare member proves little by itself, but is needed to make a group complete.
            for members, complete in (group, True), (proven, False):
                rule = OneHot(columns[first], tuple(columns[k] for k in members[1:]), complete)
                plausible = not complete or rates[group].sum() > 0.8
                if len(proven) > 1 and plausible and rows.hold(rule) and rule._is_tested(block):
                    found.append(rule)
                    free[members] = False
                    break
        return found

    def _is_tested(self, block: Floats) -> bool:
        """Among many gaps, no row may be able to show that a group lacks a member."""
        dummies = block[:, self.columns]
        whole = int(np.sum(~np.isnan(dummies).any(axis=1)))
        shares = np.nanmean(dummies == 1, axis=0) / np.mean(~np.isnan(dummies), axis=0)
        return not self.complete or whole >= LEAST_ROWS or bool(shares.sum() > 0.97)


io.register("OneHot", OneHot)

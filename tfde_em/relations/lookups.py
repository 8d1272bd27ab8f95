"""Columns that two others determine together, as a product and a city do a price."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tfde_em import io
from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.data.copies import hash_rows
from tfde_em.data.evidence import threshold
from tfde_em.encodings.tally import independent_cells
from tfde_em.relations.base import Limit, Ranges, Relation, check_values
from tfde_em.relations.columns import Columns
from tfde_em.relations.evidence import Witnesses, shares, tabulated

_MOST_KEYS = 40  # columns, with the most values. The time grows with their square
_PAIRS = 2000  # of rows, which sieve the candidates
_LONE_SHARE = 0.1  # of rows with a pair of keys of their own, whose value cannot be stored
_AMBIGUOUS = 0.01  # the share of rows whose keys may have two values, as after an airport moved
_COST = 3.0  # nats of evidence, for each row that disagrees with its keys
_ROWS_A_PAIR = 4  # on average. With fewer, the table would be one of individuals
_CROSSED = 1.5  # pairs for each value of a key. With fewer, that key all but does it alone


@dataclass(frozen=True, eq=False)
class Lookup(Relation):
    """Each row of `table` has a value of the column, and then the two `sources` that give it.

    A few pairs may have several rows, the commonest first.
    """

    sources: tuple[int, int]
    table: Floats

    def check(self) -> None:
        io.require(len(io.checked_floats(self.table, "a lookup", None, 3)), "a lookup needs a key")

    def check_suits(self, cells: Columns) -> None:
        for j, values in zip(self.columns, self.table.T, strict=True):
            check_values(cells, j, values)

    @property
    def parents(self) -> tuple[int, ...]:
        return self.sources

    def _matches(self, own: Floats, shown: list[int]) -> tuple[Integers, Integers]:
        """For each row: an entry that agrees with it in these of `columns`, and how many do."""
        keys, wanted = hash_rows(self.table[:, shown]), hash_rows(own[:, shown])
        order = keys.argsort(kind="stable")
        first, last = (keys[order].searchsorted(wanted, side) for side in ("left", "right"))
        return order.take(first, mode="clip"), last - first

    def _completed(self, own: Floats, k: int) -> Floats:
        entries, counts = self._matches(own, [each for each in range(3) if each != k])
        return np.where(counts == 1, self.table[entries, k], np.nan)

    def compute(self, block: Floats, cells: Columns) -> Floats:
        entries, counts = self._matches(block[:, self.columns], [1, 2])
        return np.where(counts > 0, self.table[entries, 0], np.nan)

    def broken(self, block: Floats, cells: Columns) -> Booleans:
        own = block[:, self.columns]
        listed, agreed = (self._matches(own, shown)[1] > 0 for shown in ([1, 2], [0, 1, 2]))
        return listed & ~agreed & ~np.isnan(own[:, 0])

    def codes(self, block: Floats) -> Floats:
        """The entry of each row that has one."""
        own = block[:, self.columns]
        (entries, counts), (exact, found) = (self._matches(own, k) for k in ([1, 2], [0, 1, 2]))
        return np.where(found > 0, exact, np.where(counts > 0, entries, np.nan))

    def rules_out(self, block: Floats, cells: Columns) -> Booleans:
        own, found = block[:, self.columns], np.zeros(len(block), bool)
        for shown in [1, 2], [0, 1], [0, 2], [0, 1, 2], [0], [1], [2]:
            found |= (self._matches(own, shown)[1] == 0) & ~np.isnan(own[:, shown]).any(axis=1)
        return found

    def limits(self, ranges: Ranges, cells: Columns) -> Iterator[Limit]:
        for k, j in enumerate(self.columns):
            values = self._completed(ranges.known[:, self.columns], k)
            yield j, values, values

    @classmethod
    def find(cls, rows: Witnesses, columns: Sequence[int]) -> list["Lookup"]:
        """Where three columns determine each other, the one with the most values is looked up."""
        counts, cells = rows.counts, rows.cells
        repeating = [j for j in columns if np.sum(counts[j] == 1) <= _LONE_SHARE * counts[j].sum()]
        repeating.sort(key=lambda j: (-len(counts[j]), bool(cells.columns[j].levels)))
        keys = sorted(repeating, key=lambda j: not cells.columns[j].levels)[:_MOST_KEYS]
        keys.sort(key=repeating.index)
        least, found = threshold(len(keys) ** 2 * len(repeating)), list[Lookup]()
        candidates = [
            each for k in range(len(keys) - 1) for each in _sieved(rows, keys[k:], repeating)
        ]
        candidates.sort(
            key=lambda c: (repeating.index(c[0]), *sorted(len(counts[j]) for j in c[1:])[::-1])
        )
        for j, *sources in candidates:
            taken = any(j in each.columns or each.column in sources for each in found)
            if not taken and (rule := _fitted(rows, j, min(sources), max(sources), least)):
                found += [rule] * rows.hold(rule)
        return found


io.register("Lookup", Lookup, Lookup.check)


def _sieved(rows: Witnesses, keys: list[int], targets: list[int]) -> Iterator[tuple[int, int, int]]:
    """Targets that agree in the pairs of rows that share the first key and one other."""
    block, first = rows.block, keys[0]
    order = np.flatnonzero(rows.evident[first])[: 2 * _PAIRS]
    order = order[block[order, first].argsort(kind="stable")]
    pairs = np.flatnonzero(np.diff(block[order, first]) == 0)[::2]
    steps = block[order[pairs]][:, targets] - block[order[pairs + 1]][:, targets]
    same, differ = (steps == 0).astype(np.float32), (np.abs(steps) > 0).astype(np.float32)
    shared = same[:, [targets.index(j) for j in keys[1:]]].T
    agreed, conflicts = shared @ same, shared @ differ
    # The conflicts that there would be, if the second key told nothing.
    expected = (agreed + conflicts) * differ.sum(axis=0) / (same + differ).sum(axis=0).clip(1)
    likely = (expected > 3) & (conflicts <= 4 * max(rows.slack, _AMBIGUOUS / 2) * (expected + 5))
    for k, target in np.argwhere(likely).tolist():
        if targets[target] != keys[1 + k]:
            yield targets[target], first, keys[1 + k]


def _fitted(rows: Witnesses, j: int, one: int, other: int, least: float) -> Lookup | None:
    own = rows.block[:, [j, one, other]]
    whole = ~np.isnan(own).any(axis=1)
    # The rows of a pooled level had keys of their own.
    pooled = (own[:, 1:] == [rows.cells.other(one), rows.cells.other(other)]).any(axis=1)
    keys = np.unique(hash_rows(own[:, 1:]), return_inverse=True)[1].astype(np.float64)
    evident = whole & independent_cells(keys, rows.subjects)
    n_rows, own, keys = evident.sum(), own[evident & ~pooled], keys[evident & ~pooled]
    if not len(own) or (table := tabulated(keys, own[:, 0], max(rows.slack, _AMBIGUOUS))) is None:
        return None
    firsts, counts = table
    least_pairs = _CROSSED * max(len(np.unique(own[firsts, k])) for k in (1, 2))
    if not least_pairs <= len(firsts) <= len(own) / _ROWS_A_PAIR:
        return None
    for k in 1, 2:  # each key must tell something that the other does not
        chances = shares(hash_rows(own[:, [0, k]]).view(np.int64)) / shares(own[:, k])
        if -(counts - 1) @ np.log(chances[firsts]) <= least + (len(own) - counts.sum()) * _COST:
            return None
    if not rows.slack:
        _, firsts, counts = np.unique(hash_rows(own), return_index=True, return_counts=True)
        entries = keys[firsts].astype(np.int64)
        if counts[np.bincount(entries)[entries] > 1].sum() > _AMBIGUOUS * n_rows:
            return None
        counts[np.isin(entries, entries[counts == 1])] = 0
    if counts[counts > 1].sum() < (1 - _LONE_SHARE) * n_rows:
        return None
    order = np.argsort(-counts, kind="stable")
    return Lookup(j, (one, other), own[firsts[order][counts[order] > 1]])

"""Columns that say in which range a number lies, as an age band does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tfde_em import io
from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.data.evidence import threshold
from tfde_em.limits import FEW_VALUES
from tfde_em.relations.base import Limit, Ranges, Relation, check_values, look_up
from tfde_em.relations.columns import Columns
from tfde_em.relations.evidence import LEAST_ROWS, Witnesses, shares, tabulated

_MOST_BANDS = 128  # enough for ages in years, beside dates of birth
_SIEVE_ROWS = 256  # that rule out most columns


@dataclass(frozen=True, eq=False)
class Band(Relation):
    """The column holds the one of `values` whose range holds `source`."""

    source: int
    cuts: Floats  # ascending: the first value of each range but the lowest
    values: Floats

    def check(self) -> None:
        io.checked_floats(self.values, "bands", len(io.checked_floats(self.cuts, "cuts", None)) + 1)

    def check_suits(self, cells: Columns) -> None:
        check_values(cells, self.column, self.values)
        io.require(not cells.columns[self.source].levels, "a category is taken for a number")

    @property
    def parents(self) -> tuple[int, ...]:
        return (self.source,)

    def compute(self, block: Floats, cells: Columns) -> Floats:
        own = block[:, self.source]
        return np.where(np.isnan(own), np.nan, self.values[self.cuts.searchsorted(own, "right")])

    def deduce(self, block: Floats, cells: Columns) -> Floats:
        """Beyond the training rows there may be further bands."""
        own, ends = block[:, self.source], cells.encodings[self.source].covered
        return np.where(own == own.clip(*ends), self.compute(block, cells), np.nan)

    def limits(self, ranges: Ranges, cells: Columns) -> Iterator[Limit]:
        yield from super().limits(ranges, cells)
        encoding, order = cells.encodings[self.source], self.values.argsort()
        lasts = self.cuts - (encoding.step or 1e-9 * encoding.scale)
        ends = np.append(np.nan, self.cuts), np.append(lasts, np.nan)
        own = ranges.known[:, self.column]
        low, high = (look_up(self.values[order], each[order], own) for each in ends)
        yield self.source, low, high

    def words(self, cells: Columns) -> str:
        return f"{cells.name(self.column)} is determined by ranges of {cells.name(self.source)}"

    @classmethod
    def find(cls, rows: Witnesses, targets: Sequence[int]) -> list["Band"]:
        block, sizes = rows.block, np.array(list(map(len, rows.counts)))
        few = [j for j in targets if sizes[j] <= min(_MOST_BANDS, rows.counts[j].sum() / 5)]
        sources = [j for j in rows.numeric if sizes[j] > FEW_VALUES]
        if not few or not sources:
            return []
        least, found, left = threshold(len(few) * len(sources)), [], np.array(few, np.int64)
        for source in sources:
            some = np.flatnonzero(rows.evident[source])[:_SIEVE_ROWS]
            own = block[np.ix_(some[block[some, source].argsort()], left)]
            steps = np.diff(own, axis=0)
            n_changes, n_pairs = np.sum(np.abs(steps) > 0, axis=0), np.sum(steps == steps, axis=0)
            likely = n_changes < sizes[left] + 2 * rows.slack * n_pairs
            for j in left[likely & (2 * sizes[left] <= sizes[source])].tolist():
                if (rule := _fitted(rows, j, source, least)) and rows.hold(rule):
                    found.append(rule)
                    left = left[left != j]
        return found


io.register("Band", Band, Band.check)


def _fitted(rows: Witnesses, j: int, source: int, least: float) -> Band | None:
    keys, own = rows.block[rows.evident[source] & ~np.isnan(rows.block[:, j])][:, [source, j]].T
    if len(own) < LEAST_ROWS or (table := tabulated(keys, own, rows.slack)) is None:
        return None
    keys, own, counts = keys[table[0]], own[table[0]], table[1]
    if rows.slack:
        kept = _in_longest_runs(own, counts)
        keys, own, counts = keys[kept], own[kept], counts[kept]
    starts = np.flatnonzero(np.diff(own, prepend=np.nan) != 0)
    if len(starts) < 2 or len(starts) > len(set(own)):
        return None
    if len(starts) == 2 and starts[1] in (1, len(own) - 1):  # one value, which `Forced` states
        return None
    # Rows of one key may agree for another reason, so each key counts once.
    if -np.log(shares(own)).sum() - len(starts) * np.log(len(own)) <= least:
        return None
    if np.add.reduceat(counts, starts).min() < 2:  # one row's value is not stored
        return None
    step = rows.cells.encodings[source].step
    cuts = [_cut(keys[k - 1], keys[k], step) for k in starts[1:].tolist()]
    return Band(j, source, rows.cells.snap(source, np.array(cuts)), own[starts])


def _in_longest_runs(own: Floats, counts: Integers) -> Booleans:
    """Of each value, the cells of its heaviest run, once single strays are passed over."""
    padded = np.pad(own, 1, mode="reflect")
    kept = (own == padded[:-2]) | (own == padded[2:]) | (counts > 1)
    runs = np.cumsum(np.diff(own[kept], prepend=np.nan) != 0) - 1
    weights, values = np.bincount(runs, counts[kept]), own[kept][np.unique(runs, True)[1]]
    best = [np.where(values == value, weights, 0).argmax() for value in np.unique(values)]
    kept[kept] = np.isin(runs, best)
    return kept


def _cut(below: float, above: float, step: float) -> float:
    """The roundest number from one band's last value to the next one's first, as people choose."""
    power = 10.0 ** np.ceil(np.log10(max(abs(below), abs(above))))
    while not below <= (cut := round((below + above) / 2 / power) * power) <= above:
        power /= 10
    return float(cut if cut > below else below + step if step else np.nextafter(below, np.inf))

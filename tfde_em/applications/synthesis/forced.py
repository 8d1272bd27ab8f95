"""Values and gaps that another column's value forces."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tfde_em import io
from tfde_em.applications.synthesis.evidence import LEAST_ROWS, shares, unbroken
from tfde_em.applications.synthesis.flagged import FlaggedTable
from tfde_em.applications.synthesis.steps import Step, look_up
from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.data.evidence import observed, threshold, value_counts
from tfde_em.encodings.column import Encoding
from tfde_em.encodings.nearest import nearest_places
from tfde_em.encodings.tally import independent_cells
from tfde_em.limits import FEW_VALUES

# A single value that forces another is easily a coincidence. So it also needs ample rows, a fair
# share of the table, or half of the rows that hold the forced value.
_AMPLE_ROWS, _FAIR_SHARE = 200, 0.05
_MOST_KEYS = 50  # the commonest values of a column, each of which is tried as such a value
_LONE_SHARE = 0.02  # of rows with a value of their own, in a column that determines another
_MOST_PARTIAL = 500  # such rules; in a one-hot table, every pair of columns has one
_MOST_WRITTEN = 4  # values, in a rule's sentence


@dataclass(frozen=True, eq=False)
class Forced(Step):
    """Where `source` holds one of `keys`, the column holds the matching one of `values`."""

    source: int
    keys: Floats  # ascending
    values: Floats
    complete: bool  # whether every value of the source forces one

    def check(self) -> None:
        io.checked_floats(self.values, "forced values", len(self.keys))
        io.require(len(io.checked_floats(self.keys, "keys", None)), "a rule needs a key")

    @property
    def parents(self) -> tuple[int, ...]:
        return (self.source,)

    def compute(self, block: Floats, cells: FlaggedTable) -> Floats:
        return look_up(self.keys, self.values, block[:, self.source], self.complete)

    def broken(self, block: Floats, cells: FlaggedTable) -> Booleans:
        forced = look_up(self.keys, self.values, block[:, self.source], complete=False)
        return np.abs(block[:, self.column] - forced) > 0

    def words(self, cells: FlaggedTable) -> str:
        values, name = np.unique(self.values), cells.name(self.column)
        if self.complete and cells.is_flag(self.column) and len(values) == 2:
            words = f"{name} is blank exactly when {self._condition(cells, 1.0)}"
            if self.source in cells.flags:
                words += f", where {cells.name(self.source)} is filled in"
            return words
        if self.complete:
            return f"{cells.phrase(self.column)} is determined by {cells.phrase(self.source)}"
        cases = [
            f"{cells.value(self.column, value)} whenever {self._condition(cells, value)}"
            for value in values[:_MOST_WRITTEN]
        ]
        return f"{name} is " + "; ".join(cases) + "; ..." * (len(values) > _MOST_WRITTEN)

    def _condition(self, cells: FlaggedTable, value: float) -> str:
        keys = self.keys[self.values == value]
        words = [cells.value(self.source, key) for key in keys[:_MOST_WRITTEN]]
        words += [f"{len(keys) - _MOST_WRITTEN} more"] * (len(keys) > _MOST_WRITTEN)
        return f"{cells.name(self.source)} is {' or '.join(words)}"


@dataclass(frozen=True, eq=False)
class Nearest(Step):
    """Keeps a column that determines another to the values for which the other is known."""

    values: Floats

    hides = False

    def check(self) -> None:
        io.require(len(io.checked_floats(self.values, "values", None)), "a column needs a value")

    def compute(self, block: Floats, cells: FlaggedTable) -> Floats:
        return self.values[nearest_places(self.values, block[:, self.column])]


io.register("Forced", Forced, Forced.check)
io.register("Nearest", Nearest, Nearest.check)


def find_forced(
    block: Floats, cells: FlaggedTable, subjects: Integers | None, clock: int | None
) -> list[Forced]:
    """Those that determine a column come first, and then the others by their evidence.

    Of two columns that determine each other, `clock` is the source.
    """
    # A subject's further rows with a value are no evidence for a rule, but they must keep it.
    evident = [~np.isnan(own) & independent_cells(own, subjects) for own in block.T]
    counts = [value_counts(own[rows]) for own, rows in zip(block.T, evident, strict=True)]

    def holds(rule: Forced) -> bool:
        return subjects is None or not rule.broken(block, cells).any()

    sizes = np.array(list(map(len, counts)))
    sources = [j for j, each in enumerate(counts) if len(each) > 1 and each.max() > 1]
    sources.sort(
        key=lambda j: (-sizes[j], j != clock, cells.is_flag(j), not cells.columns[j].levels)
    )
    n_keys = sum(min(int(np.sum(counts[j] >= LEAST_ROWS)), _MOST_KEYS) for j in sources)
    least_whole, least_part = threshold(len(sources) ** 2), threshold(n_keys * len(sources))
    free = np.zeros(len(sizes), bool)
    free[sources] = True
    commonness = np.zeros(block.shape, np.float32)
    for j in sources:
        filled = ~np.isnan(block[:, j])
        commonness[filled, j] = shares(block[filled, j])
    complete: list[Forced] = []
    partial: list[tuple[float, Forced]] = []
    for source in sources:
        if not free[source]:
            continue
        targets = np.setdiff1d(np.flatnonzero(free), [source, cells.flags.get(source, source)])
        order = np.flatnonzero(evident[source])
        order = order[block[order, source].argsort(kind="stable")]
        # A missing value that is not flagged as blank was a level that only its row held.
        blank = block[:, cells.flags[source]].sum() if source in cells.flags else 0
        n_lone = np.sum(counts[source] == 1) + np.isnan(block[:, source]).sum() - blank
        if n_lone <= _LONE_SHARE * len(order):
            for rule in filter(
                holds, _determined(block, cells, source, order, targets, least_whole)
            ):
                complete.append(rule)
                targets = targets[targets != rule.column]
                # A column that only renames the source would repeat all its rules.
                same = np.array_equal(*np.isnan(block[:, [source, rule.column]]).T)
                free[rule.column] = not same or sizes[rule.column] < sizes[source]
        groups = _groups(block[:, source], order, counts[source], cells.encodings[source])
        partial += _partly(block, source, groups, targets, commonness, least_part)
    known = {(r.column, r.source) for r in complete if len(set(r.values)) == len(r.keys)}
    kept = []
    for _, rule in sorted(partial, key=lambda pair: (-round(pair[0], 6), -pair[1].values[0])):
        if free[rule.column] and (rule.source, rule.column) not in known and holds(rule):
            kept.append(rule)
            # Between two flags, the reverse rule is the same rule.
            if sizes[rule.column] == sizes[rule.source] == 2:
                known.add((rule.column, rule.source))
    return complete + kept[:_MOST_PARTIAL]


def _groups(own: Floats, order: Integers, counts: Integers, encoding: Encoding) -> list[Integers]:
    """The rows of each level, point mass or one of few values that enough rows hold."""
    starts = counts.cumsum() - counts
    chosen = np.argsort(-counts, kind="stable")[:_MOST_KEYS]
    chosen = chosen[counts[chosen] >= LEAST_ROWS]
    if not encoding.n_levels and len(counts) > FEW_VALUES:
        values = own[order[starts[chosen]]]
        chosen = chosen[np.isin(values, encoding.values[encoding.atoms]) | (values == 0)]
    return [order[starts[k] : starts[k] + counts[k]] for k in chosen.tolist()]


def _agreeing(block: Floats, first: Integers, second: Integers, targets: Integers) -> Integers:
    """The targets in which no pair of rows differs."""

    def breaks(pairs: slice, columns: Integers) -> Booleans:
        one, other = (block[rows[pairs, None], columns] for rows in (first, second))
        return (one < other) | (one > other)

    return unbroken(targets, len(first), breaks)


def _determined(
    block: Floats,
    cells: FlaggedTable,
    source: int,
    order: Integers,
    targets: Integers,
    least: float,
) -> Iterator[Forced]:
    # The rows of the pooled level had different values, so they need not agree.
    pooled = block[order, source] == cells.other(source)
    order = order[~pooled]
    pairs = np.flatnonzero(np.diff(block[order, source]) == 0)
    pairs = np.random.default_rng(0).permutation(pairs)
    for target in _agreeing(block, order[pairs], order[pairs + 1], targets).tolist():
        rows = order[~np.isnan(block[order, target])]
        own = block[rows, target]
        keys, firsts, counts = np.unique(block[rows, source], return_index=True, return_counts=True)
        if (own != own[firsts].repeat(counts)).any():
            continue
        # Each group's first row sets its value, and each later one agrees with it.
        if -(counts - 1) @ np.log(shares(own)[firsts]) > least:
            kept = counts > 1
            whole = np.sum(~kept) <= _LONE_SHARE * len(rows) and not pooled.any()
            yield Forced(target, source, keys[kept], own[firsts][kept], bool(whole))


def _partly(
    block: Floats,
    source: int,
    groups: list[Integers],
    targets: Integers,
    commonness: np.ndarray,
    least: float,
) -> Iterator[tuple[float, Forced]]:
    """`commonness` has, for each cell, the share of its column that equals it."""
    from scipy.special import gammaln

    found: dict[int, list[tuple[float, float, float]]] = {}
    known = ~np.isnan(block[:, source])
    for rows in groups:
        # A few rows may well agree on a common value. Sparse tables are slow without this sieve.
        rarity = -np.log(commonness[rows[0], targets] + 1e-9)
        telling = targets[(len(rows) * rarity > least / 2) | (len(rows) > known.sum() / 4)]
        for target in _agreeing(block, rows[:-1], rows[1:], telling).tolist():
            own = observed(block[rows, target])
            if len(own) < LEAST_ROWS or (own != own[0]).any():
                continue
            others = block[known, target]
            sizes = np.array([np.sum(~np.isnan(others)), np.sum(others == own[0])]) + 1
            # The chance that as many rows, picked at random, would all hold this value.
            ways = gammaln(sizes) - gammaln(sizes - len(own))
            enough = len(own) >= min(_AMPLE_ROWS, _FAIR_SHARE * sizes[0], sizes[1] / 2)
            if enough and (surprise := ways[0] - ways[1]) > least:
                found.setdefault(target, []).append((block[rows[0], source], own[0], surprise))
    for target, cases in found.items():
        keys, values, surprises = np.array(sorted(cases)).T.copy()
        yield float(surprises.sum()), Forced(target, source, keys, values, False)

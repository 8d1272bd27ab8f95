"""Values and gaps that another column's value forces."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from tfde_em import io
from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.data.evidence import observed, threshold
from tfde_em.encodings.column import Encoding
from tfde_em.limits import FEW_VALUES
from tfde_em.relations.base import Limit, Ranges, Relation, check_values, look_up
from tfde_em.relations.columns import Columns
from tfde_em.relations.evidence import LEAST_ROWS, Witnesses, shares, tabulated

# A single value that forces another is easily a coincidence. So it also needs ample rows, a fair
# share of the table, or half of the rows that hold the forced value.
_AMPLE_ROWS, _FAIR_SHARE = 200, 0.05
_MOST_KEYS = 50  # the commonest values of a column, each of which is tried as such a value
_LONE_SHARE = 0.02  # of rows with a value of their own, in a column that determines another
_MOST_PARTIAL = 500  # such rules; in a one-hot table, every pair of columns has one
_MOST_WRITTEN = 4  # values, in a rule's sentence


@dataclass(frozen=True, eq=False)
class Forced(Relation):
    """Where `source` holds one of `keys`, the column holds the matching one of `values`."""

    source: int
    keys: Floats  # ascending
    values: Floats
    complete: bool  # whether every value of the source forces one

    def check(self) -> None:
        io.checked_floats(self.values, "forced values", len(self.keys))
        io.require(len(io.checked_floats(self.keys, "keys", None)), "a rule needs a key")

    def check_suits(self, cells: Columns) -> None:
        check_values(cells, self.source, self.keys)
        check_values(cells, self.column, self.values)

    @property
    def parents(self) -> tuple[int, ...]:
        return (self.source,)

    @property
    def determines(self) -> bool:
        return self.complete

    @property
    def renames(self) -> bool:
        """Whether the column also determines its source."""
        return self.complete and len(set(self.values)) == len(self.keys)

    def compute(self, block: Floats, cells: Columns) -> Floats:
        return look_up(self.keys, self.values, block[:, self.source], self.complete)

    def deduce(self, block: Floats, cells: Columns) -> Floats:
        return look_up(self.keys, self.values, block[:, self.source])

    def rules_out(self, block: Floats, cells: Columns) -> Booleans:
        unlisted = np.isnan(self.deduce(block, cells)) & ~np.isnan(block[:, self.source])
        return self.broken(block, cells) | (unlisted & self.complete)

    def limits(self, ranges: Ranges, cells: Columns) -> Iterator[Limit]:
        yield from super().limits(ranges, cells)
        values, firsts, counts = np.unique(self.values, return_index=True, return_counts=True)
        if self.complete and (counts == 1).any():
            keys = np.where(counts == 1, self.keys[firsts], np.nan)
            keys = look_up(values, keys, ranges.known[:, self.column])
            yield self.source, keys, keys

    def words(self, cells: Columns) -> str:
        values, name = np.unique(self.values), cells.name(self.column)
        if self.complete and cells.is_flag(self.column) and len(values) == 2:
            words = f"{name} is blank exactly when {self._condition(cells, 1.0)}"
            if self.source in cells.flags:
                words += f", where {cells.name(self.source)} is filled in"
            return words
        if self.complete:
            return super().words(cells)
        cases = [
            f"{cells.value(self.column, value)} whenever {self._condition(cells, value)}"
            for value in values[:_MOST_WRITTEN]
        ]
        return f"{name} is " + "; ".join(cases) + "; ..." * (len(values) > _MOST_WRITTEN)

    def _condition(self, cells: Columns, value: float) -> str:
        keys = self.keys[self.values == value]
        words = [cells.value(self.source, key) for key in keys[:_MOST_WRITTEN]]
        if (more := len(keys) - _MOST_WRITTEN) > 0:
            words.append("one other value" if more == 1 else f"one of {more} other values")
        return f"{cells.name(self.source)} is {' or '.join(words)}"

    @classmethod
    def find(
        cls,
        rows: Witnesses,
        explained: Callable[[int, int], bool],
        from_gaps: bool,
        only_complete: bool,
    ) -> list["Forced"]:
        """Those that determine a column come first, and then the others by their evidence.

        Pairs (column, source) that are `explained` are passed over, and flags are sources only
        `from_gaps`.
        """
        block, cells, counts = rows.block, rows.cells, rows.counts
        exact = replace(rows, slack=0.0)  # a rule for some values, with exceptions, is a tendency

        def holds(rule: Forced) -> bool:
            checked = rows.subjects is None and not rows.slack
            return not explained(rule.column, rule.source) and (checked or rows.hold(rule))

        sizes = np.array(list(map(len, counts)))
        sources = [j for j, each in enumerate(counts) if len(each) > 1 and each.max() > 1]
        sources.sort(
            key=lambda j: (
                -sizes[j],
                j != rows.clock,
                cells.is_flag(j),
                not cells.columns[j].levels,
            )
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
            if not free[source] or (cells.is_flag(source) and not from_gaps):
                continue
            targets = np.flatnonzero(free)
            targets = targets[(targets != source) & (targets != cells.flags.get(source, source))]
            order = np.flatnonzero(rows.evident[source])
            order = order[block[order, source].argsort(kind="stable")]
            n_lone = np.sum(counts[source] == 1)
            if source in cells.flags:  # a gap that is not blank was a level of its row alone
                n_lone += np.sum(np.isnan(block[:, source]) & (block[:, cells.flags[source]] == 0))
            if n_lone <= _LONE_SHARE * len(order):
                for rule in filter(holds, _determined(rows, source, order, targets, least_whole)):
                    complete.append(rule)
                    targets = targets[targets != rule.column]
                    # A column that only renames the source would repeat all its rules.
                    same = np.array_equal(*np.isnan(block[:, [source, rule.column]]).T)
                    free[rule.column] = not (same and rule.renames)
            if only_complete:
                continue
            groups = _groups(block[:, source], order, counts[source], cells.encodings[source])
            partial += _partly(exact, source, groups, targets, commonness, least_part)
        known = {(r.column, r.source) for r in complete if r.renames}
        kept: list[Forced] = []
        for _, rule in sorted(partial, key=lambda pair: (-round(pair[0], 6), -pair[1].values[0])):
            if free[rule.column] and (rule.source, rule.column) not in known and holds(rule):
                kept.append(rule)
                # Between two flags, the reverse rule is the same rule.
                if sizes[rule.column] == sizes[rule.source] == 2:
                    known.add((rule.column, rule.source))
        return complete + kept[:_MOST_PARTIAL]


io.register("Forced", Forced, Forced.check)


def _groups(own: Floats, order: Integers, counts: Integers, encoding: Encoding) -> list[Integers]:
    """The rows of each level, point mass or one of few values that enough rows hold."""
    starts = counts.cumsum() - counts
    chosen = np.argsort(-counts, kind="stable")[:_MOST_KEYS]
    chosen = chosen[counts[chosen] >= LEAST_ROWS]
    if not encoding.n_levels and len(counts) > FEW_VALUES:
        values = own[order[starts[chosen]]]
        chosen = chosen[np.isin(values, encoding.values[encoding.atoms]) | (values == 0)]
    return [order[starts[k] : starts[k] + counts[k]] for k in chosen.tolist()]


def agreeing(rows: Witnesses, first: Integers, second: Integers, targets: Integers) -> Integers:
    """The targets in which these pairs of rows do not differ."""

    def breaks(pairs: slice, columns: Integers) -> Booleans:
        one, other = (rows.block[each[pairs, None], columns] for each in (first, second))
        return (one < other) | (one > other)

    return rows.unbroken(targets, len(first), breaks)


def _determined(
    rows: Witnesses, source: int, order: Integers, targets: Integers, least: float
) -> Iterator[Forced]:
    block = rows.block
    # The rows of the pooled level had different values, so they need not agree.
    pooled = block[order, source] == rows.cells.other(source)
    order = order[~pooled]
    pairs = np.flatnonzero(np.diff(block[order, source]) == 0)
    pairs = np.random.default_rng(0).permutation(pairs)
    for target in agreeing(rows, order[pairs], order[pairs + 1], targets).tolist():
        keys, own = block[order[~np.isnan(block[order, target]), None], [source, target]].T
        if not len(own) or (table := tabulated(keys, own, rows.slack)) is None:
            continue
        # Each group's first row sets its value, and each later one agrees with it.
        firsts, counts = table
        if -(counts - 1) @ np.log(shares(own)[firsts]) > least:
            firsts, listed = firsts[counts > 1], counts[counts > 1].sum()
            whole = listed >= (1 - _LONE_SHARE - rows.slack) * len(own) and not pooled.any()
            yield Forced(target, source, keys[firsts], own[firsts], bool(whole))


def _partly(
    witnesses: Witnesses,
    source: int,
    groups: list[Integers],
    targets: Integers,
    commonness: np.ndarray,
    least: float,
) -> Iterator[tuple[float, Forced]]:
    """`commonness` has, for each cell, the share of its column that equals it."""
    from scipy.special import gammaln

    found: dict[int, list[tuple[float, float, float]]] = {}
    block = witnesses.block
    known = ~np.isnan(block[:, source])
    for rows in groups:
        # A few rows may well agree on a common value. Sparse tables are slow without this sieve.
        rarity = -np.log(commonness[rows[0], targets] + 1e-9)
        telling = targets[(len(rows) * rarity > least / 2) | (len(rows) > known.sum() / 4)]
        for target in agreeing(witnesses, rows[:-1], rows[1:], telling).tolist():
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

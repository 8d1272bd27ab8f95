"""Columns of which one is never above the other."""

from dataclasses import dataclass

import numpy as np

from tfde_em import io
from tfde_em.applications.synthesis.evidence import LEAST_ROWS, unbroken
from tfde_em.applications.synthesis.flagged import FlaggedTable
from tfde_em.applications.synthesis.steps import Recoding
from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.data.evidence import ranks, threshold
from tfde_em.tables import Column
from tfde_em.tables.column import NUMBER, family

_MOST_TRIED = 30  # of the columns above each one, nearest first; running totals have very many
_HEAPED = 0.2  # the share of rows on point masses, from which a ratio would blur too many
_REACH = 3  # the most that a ratio may give, in multiples of the column's largest value


@dataclass(frozen=True, eq=False)
class Order:
    """`column` is at most `upper`."""

    column: int
    upper: int

    @property
    def parents(self) -> tuple[int, ...]:
        return (self.upper,)

    def broken(self, block: Floats, cells: FlaggedTable) -> Booleans:
        return block[:, self.column] > _in_units(block, cells, self.upper, self.column)

    def words(self, cells: FlaggedTable) -> str:
        lower, upper = cells.name(self.column), cells.name(self.upper)
        if family(cells.columns[self.column].dtype).startswith("dates"):
            return f"{upper} is never before {lower}"
        return f"{lower} is never above {upper}"

    def recodings(self, block: Floats, cells: FlaggedTable, first: int) -> list[Recoding]:
        """Those that keep the order by construction, best first; none if they would do harm."""
        low, high = block[:, self.column], _in_units(block, cells, self.upper, self.column)
        both = ~np.isnan(low + high)
        low, high = low[both], high[both]
        found: list[Recoding] = []
        amounts = not cells.columns[self.column].is_time and low.min() >= 0
        if amounts and _is_smooth(cells, self.column, low[(low > 0) & (low < high)]):
            ratios = low[high > 0] / high[high > 0]
            # The density may pair the largest share with the largest whole.
            tame = ratios.max() * high.max() <= _REACH * low.max()
            # Of a ratio and a difference, the better one depends less on the size of the whole.
            # A ratio would blur stays of exactly one or two weeks.
            if tame and _dependence(ratios, high[high > 0]) <= _dependence(high - low, high):
                found.append(Ratio(self.column, first, self.upper))
        if _spread(high - low) < _spread(low):
            found.append(Difference(self.upper, first, self.column))
            found.append(Difference(self.column, first, self.upper))
        return found


@dataclass(frozen=True, eq=False)
class Difference(Recoding):
    """The column is `base` plus a difference."""

    base: int

    @property
    def parents(self) -> tuple[int, ...]:
        return (self.base,)

    def describe(self, cells: FlaggedTable) -> dict[str, Column]:
        return {f"{cells.name(self.column)} - {cells.name(self.base)}": NUMBER}

    def recode(self, own: Floats, block: Floats, cells: FlaggedTable) -> list[Floats]:
        difference = own - _in_units(block, cells, self.base, self.column)
        # Cancellation leaves noise that would hide the grid.
        powers = [cells.encodings[j].denominator for j in (self.column, self.base)]
        if min(powers) and not cells.columns[self.column].is_time:
            difference = np.rint(difference * max(powers)) / max(powers)
        return [difference]

    def compute(self, block: Floats, cells: FlaggedTable) -> Floats:
        base = _in_units(block, cells, self.base, self.column)
        return cells.snap(self.column, base + block[:, self.first])


@dataclass(frozen=True, eq=False)
class Ratio(Recoding):
    """The column is a share of `base`."""

    base: int

    @property
    def parents(self) -> tuple[int, ...]:
        return (self.base,)

    def describe(self, cells: FlaggedTable) -> dict[str, Column]:
        return {f"{cells.name(self.column)} / {cells.name(self.base)}": NUMBER}

    def recode(self, own: Floats, block: Floats, cells: FlaggedTable) -> list[Floats]:
        base = block[:, self.base]
        return [own / np.where(base > 0, base, np.nan)]

    def compute(self, block: Floats, cells: FlaggedTable) -> Floats:
        base = block[:, self.base]
        return cells.snap(self.column, np.where(base == 0, 0.0, base * block[:, self.first]))


io.register("Order", Order)
io.register("Difference", Difference)
io.register("Ratio", Ratio)


def _in_units(block: Floats, cells: FlaggedTable, j: int, other: int) -> Floats:
    """Column `j` as `other` counts. Each column of times has its own origin and tick."""
    column = cells.columns[j]
    if not column.is_time or j == other:
        return block[:, j]
    return cells.columns[other].count_ticks(column.times(block[:, j], column.dtype))


def _is_smooth(cells: FlaggedTable, j: int, values: Floats) -> bool:
    encoding = cells.encodings[j]
    if encoding.closed or not len(values) or np.median(values) < 10 * encoding.step:
        return False
    return bool(np.isin(values, encoding.values).mean() < _HEAPED)


def _spread(values: Floats) -> float:
    return float(np.abs(values - np.median(values)).mean())


def _dependence(values: Floats, others: Floats) -> float:
    """The size of a rank correlation."""
    scaled = [ranks(each) / len(each) for each in (values, others)]
    return abs(12 * float(np.cov(scaled, bias=True)[0, 1]))


def find_orders(block: Floats, cells: FlaggedTable) -> list[Order]:
    """The strongest first, without those that follow from the others."""
    families: dict[str, list[int]] = {}
    for j, column in enumerate(cells.schema.columns):
        if not column.levels and np.sum(~np.isnan(block[:, j])) >= LEAST_ROWS:
            families.setdefault(family(column.dtype), []).append(j)
    least = threshold(sum(len(members) ** 2 for members in families.values()))
    found: dict[tuple[int, int], float] = {}
    for members in families.values():
        values = np.column_stack([_in_units(block, cells, j, members[0]) for j in members])
        for (low, high), surprise in _ordered(values, least).items():
            found[members[low], members[high]] = surprise
    above: dict[int, set[int]] = {}
    for low, high in found:
        above.setdefault(low, set()).add(high)
    return [
        Order(low, high)
        for low, high in sorted(found, key=lambda pair: -found[pair])
        if not any(high in above.get(middle, ()) for middle in above[low] - cells.flags.keys())
    ]


def _ordered(values: Floats, least: float) -> dict[tuple[int, int], float]:
    lows, highs = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
    middles = np.nanmedian(values, axis=0)
    found = {}
    for j, own in enumerate(values.T):

        def breaks(rows: slice, columns: Integers, own: Floats = own) -> Booleans:
            return own[rows, None] > values[rows][:, columns]

        # Columns whose ranges do not overlap are in order whatever the pairing.
        uppers = unbroken(np.flatnonzero(lows < highs[j]), len(values), breaks)
        for k in uppers[middles[uppers].argsort(kind="stable")][:_MOST_TRIED].tolist():
            both = ~np.isnan(own + values[:, k])
            low, high = own[both], values[both, k]
            if len(low) < LEAST_ROWS or (low == high).all():
                continue
            # The share of all pairings that keep the order, from the highest lower cell down.
            left = np.arange(len(low), 0, -1)
            room = left - np.sort(high).searchsorted(np.sort(low)[::-1])
            if (surprise := float(np.log(left / room).sum())) > least:
                found[j, k] = surprise
    return found

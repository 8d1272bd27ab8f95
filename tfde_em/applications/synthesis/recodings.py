"""Columns that the density draws in another form, which keeps a relation by construction."""

from dataclasses import dataclass

import numpy as np

from tfde_em import io
from tfde_em.applications.synthesis.steps import Recoding
from tfde_em.arrays import Floats
from tfde_em.data.evidence import ranks
from tfde_em.relations.base import look_up
from tfde_em.relations.columns import Columns
from tfde_em.relations.deduction import check_formulas
from tfde_em.relations.lookups import Lookup
from tfde_em.relations.one_hot import OneHot
from tfde_em.relations.orders import Order
from tfde_em.tables import Column
from tfde_em.tables.column import NUMBER
from tfde_em.tables.dtypes import Dtype

_HEAPED = 0.2  # the share of rows on point masses, from which a ratio would blur too many
_REACH = 3  # the most that a ratio may give, in multiples of the column's largest value
_WHOLE = Dtype("integer", "int64")


@dataclass(frozen=True, eq=False)
class Difference(Recoding):
    """The column is `base` plus a difference."""

    base: int
    whole_days: bool = False  # whether the base is a time, of which only the day counts

    @property
    def parents(self) -> tuple[int, ...]:
        return (self.base,)

    def _base(self, block: Floats, cells: Columns) -> Floats:
        base = cells.converted(block[:, self.base], self.base, self.column)
        return np.floor(base) if self.whole_days else base

    def describe(self, cells: Columns) -> dict[str, Column]:
        return {f"{cells.name(self.column)} - {cells.name(self.base)}": NUMBER}

    def recode(self, own: Floats, block: Floats, cells: Columns) -> list[Floats]:
        difference = cells.ticks(self.column, own) - self._base(block, cells)
        # Cancellation leaves noise that would hide the grid.
        powers = [cells.encodings[j].denominator for j in (self.column, self.base)]
        if min(powers) and not cells.kind(self.column).is_time:
            difference = np.rint(difference * max(powers)) / max(powers)
        return [difference]

    def compute(self, block: Floats, cells: Columns) -> Floats:
        ticks = self._base(block, cells) + block[:, self.first]
        return cells.snap(self.column, cells.from_ticks(self.column, ticks))


@dataclass(frozen=True, eq=False)
class Ratio(Recoding):
    """The column is a share of `base`."""

    base: int

    @property
    def parents(self) -> tuple[int, ...]:
        return (self.base,)

    def describe(self, cells: Columns) -> dict[str, Column]:
        return {f"{cells.name(self.column)} / {cells.name(self.base)}": NUMBER}

    def recode(self, own: Floats, block: Floats, cells: Columns) -> list[Floats]:
        base = block[:, self.base]
        return [own / np.where(base > 0, base, np.nan)]

    def compute(self, block: Floats, cells: Columns) -> Floats:
        base = block[:, self.base]
        return cells.snap(self.column, np.where(base == 0, 0.0, base * block[:, self.first]))


@dataclass(frozen=True, eq=False)
class Ticks(Recoding):
    """The column's digits spell a time, which is drawn as a count of days, months or minutes."""

    def check_suits(self, cells: Columns) -> None:
        io.require(self.column in cells.digits, "a number is taken for a time")

    def describe(self, cells: Columns) -> dict[str, Column]:
        return {f"{cells.name(self.column)} as a count": Column(_WHOLE)}

    def recode(self, own: Floats, block: Floats, cells: Columns) -> list[Floats]:
        return [cells.ticks(self.column, own)]

    def compute(self, block: Floats, cells: Columns) -> Floats:
        return cells.from_ticks(self.column, np.rint(block[:, self.first]))


@dataclass(frozen=True, eq=False)
class Joint(Recoding):
    """The column is one of a `group` whose few combinations are drawn as one category."""

    group: OneHot | Lookup

    def check_suits(self, cells: Columns) -> None:
        io.require(self.column in self.group.columns, "a column is not of its group")
        check_formulas([self.group], cells)

    def describe(self, cells: Columns) -> dict[str, Column]:
        levels = tuple(range(len(self.group.table)))
        added = {f"{cells.name(self.column)} and others": Column(_WHOLE, levels=levels)}
        return added if self.column == self.group.column else {}

    def recode(self, own: Floats, block: Floats, cells: Columns) -> list[Floats]:
        return [self.group.codes(block)] * (self.column == self.group.column)

    def compute(self, block: Floats, cells: Columns) -> Floats:
        values = self.group.table[:, self.group.columns.index(self.column)]
        return look_up(np.arange(len(values), dtype=np.float64), values, block[:, self.first])


io.register("Difference", Difference)
io.register("Ratio", Ratio)
io.register("Ticks", Ticks)
io.register("Joint", Joint)


def recodings_of(order: Order, block: Floats, cells: Columns, first: int) -> list[Recoding]:
    """Those that keep the order by construction, best first; none if they would do harm."""
    j, upper = order.columns
    low, high = cells.ticks(j, block[:, j]), cells.converted(block[:, upper], upper, j)
    both = ~np.isnan(low + high)
    low, high = low[both], high[both]
    found: list[Recoding] = []
    amounts = not cells.kind(j).is_time and low.min() >= 0
    if amounts and _is_smooth(cells, j, low[(low > 0) & (low < high)]):
        ratios = low[high > 0] / high[high > 0]
        # The density may pair the largest share with the largest whole.
        tame = ratios.max() * high.max() <= _REACH * low.max()
        # Of a ratio and a difference, the better one depends less on the size of the whole.
        # A ratio would blur stays of exactly one or two weeks.
        if tame and _dependence(ratios, high[high > 0]) <= _dependence(high - low, high):
            found.append(Ratio(j, first, upper))
    if _spread(high - low) < _spread(low):
        found += [Difference(upper, first, j, order.whole_days), Difference(j, first, upper)]
    return found


def _is_smooth(cells: Columns, j: int, values: Floats) -> bool:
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

"""Columns of which one is never above the other."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tfde_em import io
from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.data.evidence import threshold
from tfde_em.relations.base import Limit, Ranges, Relation
from tfde_em.relations.columns import Columns
from tfde_em.relations.evidence import LEAST_ROWS, Witnesses
from tfde_em.tables.column import family
from tfde_em.tables.dtypes import DAY

_MOST_TRIED = 30  # of the columns above each one, nearest first; running totals have very many
_ABRUPT = 20  # rows that keep an order narrowly, for each that breaks it, or those are just a tail


@dataclass(frozen=True, eq=False)
class Order(Relation):
    """`column` is at most `upper`."""

    upper: int
    whole_days: bool = False  # whether `upper` is a day, any time of which is early enough

    def check_suits(self, cells: Columns) -> None:
        super().check_suits(cells)
        families = {family(cells.kind(j).dtype) for j in self.columns}
        io.require(len(families) == 1, "the columns of an order are of different types")

    @property
    def parents(self) -> tuple[int, ...]:
        return (self.upper,)

    @property
    def determines(self) -> bool:
        return False

    def _least(self, lower: Floats, cells: Columns) -> Floats:
        """Ticks of `upper`."""
        ticks = cells.converted(lower, self.column, self.upper)
        return np.floor(ticks) if self.whole_days else ticks

    def broken(self, block: Floats, cells: Columns) -> Booleans:
        upper = cells.ticks(self.upper, block[:, self.upper])
        return self._least(block[:, self.column], cells) > upper

    def limits(self, ranges: Ranges, cells: Columns) -> Iterator[Limit]:
        j, upper, none = self.column, self.upper, np.full(len(ranges.known), np.nan)
        least = self._least(ranges.lows[:, j], cells)
        most = cells.converted(ranges.highs[:, upper], upper, j)
        if self.whole_days:
            kind = cells.kind(j)
            most = kind.counted(kind.elapsed(most) + DAY // kind.tick - 1)
        yield upper, cells.from_ticks(upper, np.ceil(least) if cells.is_date(j) else least), none
        yield j, none, cells.from_ticks(j, np.floor(most) if cells.is_date(j) else most)

    def words(self, cells: Columns) -> str:
        lower, upper = cells.name(self.column), cells.name(self.upper)
        if cells.is_date(self.column):
            return f"{upper} is never before {'the day of ' * self.whole_days}{lower}"
        return f"{lower} is never above {upper}"

    @classmethod
    def find(cls, rows: Witnesses) -> list["Order"]:
        """The strongest first, without those that follow by way of a column with no gaps."""
        block, cells, families = rows.block, rows.cells, dict[str, list[int]]()
        for j in rows.numeric:
            goes_round = rows.slack and cells.is_time_of_day(j)  # so exceptions are no errors
            if np.sum(~np.isnan(block[:, j])) >= LEAST_ROWS and not goes_round:
                families.setdefault(family(cells.kind(j).dtype), []).append(j)
        least = threshold(sum(len(members) ** 2 for members in families.values()))
        found: dict[tuple[int, int], tuple[float, Order]] = {}
        for members in families.values():
            values = np.column_stack([cells.converted(block[:, j], j, members[0]) for j in members])
            for low, high, surprise in _ordered(rows, values, least):
                pair = members[low], members[high]
                found[pair] = surprise, Order(*pair)
            days = [j for j in members if cells.is_date(j) and cells.kind(j).tick == DAY]
            for pair in ((j, day) for day in days for j in members if cells.kind(j).tick < DAY):
                order = Order(*pair, whole_days=True)
                ends = (
                    order._least(block[:, pair[0]], cells),
                    cells.ticks(pair[1], block[:, pair[1]]),
                )
                for low, _, surprise in _ordered(rows, np.column_stack(ends), least):
                    if not low and (pair not in found or found[pair][1].broken(block, cells).any()):
                        found[pair] = surprise, order
        above: dict[int, set[int]] = {}
        for low, high in found:
            above.setdefault(low, set()).add(high)
        gappy = set(np.flatnonzero(np.isnan(block).any(axis=0)).tolist())
        return [
            order
            for _, order in sorted(found.values(), key=lambda each: -each[0])
            if not any(order.upper in above.get(j, ()) for j in above[order.column] - gappy)
        ]


io.register("Order", Order)


def _ordered(rows: Witnesses, values: Floats, least: float) -> Iterator[tuple[int, int, float]]:
    """The lower and the upper column, and the surprise."""
    lows, highs = np.fmin.reduce(values), np.fmax.reduce(values)
    middles = np.nanmedian(values, axis=0)
    for j, own in enumerate(values.T):

        def breaks(some: slice, columns: Integers, own: Floats = own) -> Booleans:
            return own[some, None] > values[some][:, columns]

        # Columns whose ranges do not overlap are in order whatever the pairing.
        uppers = rows.unbroken(np.flatnonzero(lows < highs[j]), len(values), breaks)
        for k in uppers[middles[uppers].argsort(kind="stable")][:_MOST_TRIED].tolist():
            margins = values[:, k] - own
            kept, misses = margins >= 0, -margins[margins < 0]
            if kept.sum() < LEAST_ROWS or not (margins > 0).any():
                continue
            if len(misses):
                narrow = np.sum(margins[margins > 0] <= np.median(misses))
                if len(misses) > min(rows.slack * kept.sum(), narrow / _ABRUPT):
                    continue
            # The share of all pairings that keep the order, from the highest lower cell down.
            left = np.arange(kept.sum(), 0, -1)
            room = left - np.sort(values[kept, k]).searchsorted(np.sort(own[kept])[::-1])
            surprise = float(np.log(left / room).sum()) - len(misses) * np.log(len(left))
            if surprise > least:
                yield j, k, surprise

"""Formulas that only the synthesizer has: new forms of a column, and moves of a drawn value."""

from dataclasses import dataclass

import numpy as np

from tfde_em import io
from tfde_em.arrays import Floats
from tfde_em.encodings.nearest import nearest_places
from tfde_em.relations.base import Formula, look_up
from tfde_em.relations.columns import Columns
from tfde_em.relations.date_parts import DAY, HOUR, PARTS, DatePart
from tfde_em.tables import Column

_WEEK = 7 * DAY
# The parts of a date that a density draws itself: how many make a cycle, and the length of one.
CYCLES = {
    "quarter": (4, 365.25 * DAY / 4),
    "month": (12, 365.25 * DAY / 12),
    "weekday": (7, DAY),
    "hour": (24, HOUR),
}


@dataclass(frozen=True, eq=False)
class Recoding(Formula):
    """Computes its column from new ones, from `first` on, which the density draws in its place."""

    first: int

    def describe(self, cells: Columns) -> dict[str, Column]:
        """The new columns, by name."""
        raise NotImplementedError

    def added(self, cells: Columns) -> range:
        return range(self.first, self.first + len(self.describe(cells)))

    def recode(self, own: Floats, block: Floats, cells: Columns) -> list[Floats]:
        """The new columns in training rows, whose cells in `column` are `own`."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Nearest(Formula):
    """Keeps a column that determines another to the values for which the other is known."""

    values: Floats

    hides = False

    def check(self) -> None:
        io.require(len(io.checked_floats(self.values, "values", None)), "a column needs a value")

    def compute(self, block: Floats, cells: Columns) -> Floats:
        return self.values[nearest_places(self.values, block[:, self.column])]


@dataclass(frozen=True, eq=False)
class Aligned(Formula):
    """Moves a date to the drawn month, weekday and hour.

    Were those computed from a smooth date, the rest of the row would lose its seasons and days.
    """

    parts: tuple[DatePart, ...]  # from the longest cycle down

    hides = False

    def check_suits(self, cells: Columns) -> None:
        for each in self.parts:
            io.require(each.source == self.column and each.part in CYCLES, "a part has no cycle")
            each.check_suits(cells)

    @property
    def parents(self) -> tuple[int, ...]:
        return tuple(each.column for each in self.parts)

    def compute(self, block: Floats, cells: Columns) -> Floats:
        j = self.column
        start = seconds = cells.seconds(j, block[:, j])
        for each in self.parts:
            move = _shortfall(each, block, seconds) * CYCLES[each.part][1]
            # Whole weeks keep a working day one.
            seconds = seconds + (np.rint(move / _WEEK) * _WEEK if each.is_seasonal else move)
        for each in self.parts:
            seconds = seconds + each.is_seasonal * _WEEK * np.sign(_shortfall(each, block, seconds))
        ticks = cells.linear(j, block[:, j]) + (seconds - start) * 1e9 / cells.kind(j).tick
        return cells.snap(j, cells.from_linear(j, ticks))


io.register("Nearest", Nearest, Nearest.check)
io.register("Aligned", Aligned)


def _shortfall(rule: DatePart, block: Floats, seconds: Floats) -> Floats:
    """The parts from these times to the drawn ones, the short way round. An hour keeps its day."""
    own, order, count = block[:, rule.column], rule.values.argsort(), CYCLES[rule.part][0]
    wanted = look_up(rule.values[order], rule.keys[order], own) if len(order) else own - rule.offset
    steps = np.nan_to_num(wanted - PARTS[rule.part](seconds))
    return steps if rule.part == "hour" else (steps + count // 2) % count - count // 2

"""Columns that hold the time between two dates, in whole or rounded units, as an age does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from tfde_em import io
from tfde_em.arrays import Booleans, Floats
from tfde_em.data.digits import day_of, month_of
from tfde_em.data.evidence import threshold
from tfde_em.relations.base import Relation
from tfde_em.relations.columns import Columns
from tfde_em.relations.date_parts import DAY, HOUR
from tfde_em.relations.evidence import LEAST_ROWS, Witnesses

_MOST_DATES = 20  # columns, of which each pair is tried
_YEAR = 365.2425 * DAY
# Each way to count, with its name and its unit in seconds. The first four follow the calendar.
_UNITS = {
    "birthdays": ("years", _YEAR),
    "New Years": ("calendar years", _YEAR),
    "whole months": ("months", _YEAR / 12),
    "midnights": ("calendar days", DAY),
    "365.25 days": ("years", 365.25 * DAY),
    "365 days": ("years", 365 * DAY),
    "365.2425 days": ("years", _YEAR),
    "30.4375 days": ("months", 30.4375 * DAY),
    "30 days": ("months", 30 * DAY),
    "weeks": ("weeks", 7 * DAY),
    "days": ("days", DAY),
    "hours": ("hours", HOUR),
    "minutes": ("minutes", 60),
}


@dataclass(frozen=True, eq=False)
class Age(Relation):
    """The column is the time from `start` to `end`, rounded to its grid."""

    start: int
    end: int
    unit: str
    truncated: bool  # whether it is rounded down

    def check_suits(self, cells: Columns) -> None:
        super().check_suits(cells)
        dated = all(map(cells.is_date, self.parents))
        io.require(dated and self.unit in _UNITS, "an age is not between dates")

    @property
    def parents(self) -> tuple[int, ...]:
        return self.start, self.end

    def _length(self, block: Floats, cells: Columns) -> Floats:
        start, end = (cells.seconds(j, block[:, j]) / DAY for j in self.parents)
        if self.unit == "midnights":
            return np.floor(end) - np.floor(start)
        if self.unit == "New Years":
            return month_of(end) // 12 - month_of(start) // 12
        if self.unit in ("birthdays", "whole months"):
            months = month_of(end) - month_of(start) - (day_of(end, 1) < day_of(start, 1))
            return months // 12 if self.unit == "birthdays" else months
        shift = self.truncated * cells.encodings[self.column].step * (0.5 - 1e-7)
        return (end - start) * DAY / _UNITS[self.unit][1] - shift

    def compute(self, block: Floats, cells: Columns) -> Floats:
        return cells.snap(self.column, self._length(block, cells))

    def broken(self, block: Floats, cells: Columns) -> Booleans:
        half = cells.encodings[self.column].step / 2 * (1 + 1e-9) or 1e-6
        return np.abs(block[:, self.column] - self._length(block, cells)) > half

    def rules_out(self, block: Floats, cells: Columns) -> Booleans:
        ages = self.compute(block, cells)
        impossible = ~cells.encodings[self.column].allows(ages) & ~np.isnan(ages)
        return self.broken(block, cells) | impossible

    def formula(self, cells: Columns) -> str:
        return f"the {_UNITS[self.unit][0]} from {cells.name(self.start)} to {cells.name(self.end)}"

    def words(self, cells: Columns) -> str:
        return f"{cells.name(self.column)} is {self.formula(cells)}"

    @classmethod
    def find(cls, rows: Witnesses, columns: Sequence[int]) -> list["Age"]:
        dates = list(filter(rows.cells.is_date, rows.numeric))[:_MOST_DATES]
        targets = [j for j in columns if not rows.cells.kind(j).is_time]
        least, found = threshold(len(dates) ** 2 * len(targets) * len(_UNITS)), dict[int, Age]()
        for pair in combinations(dates, 2):
            by_column: dict[int, list[Age]] = {}
            for rule in _candidates(rows, pair, targets):
                by_column.setdefault(rule.column, []).append(rule)
            for j in sorted(by_column.keys() - found.keys()):
                # The ways to count years agree in all but a few rows.
                rule = min(by_column[j], key=lambda each: each.broken(rows.block, rows.cells).sum())
                if rows.hold(rule) and rows.surprise(rule) > least:
                    found[j] = rule
        return list(found.values())


io.register("Age", Age)


def _candidates(rows: Witnesses, pair: tuple[int, int], targets: list[int]) -> Iterator[Age]:
    """Those that are within one unit in most of the first rows."""
    block = rows.block[np.flatnonzero(~np.isnan(rows.block[:, pair]).any(axis=1))[: 5 * LEAST_ROWS]]
    lengths = np.diff([rows.cells.seconds(j, block[:, j]) for j in pair], axis=0).T
    own = block[:, targets]
    enough = np.maximum(0.8 * np.sum(~np.isnan(own), axis=0), LEAST_ROWS / 2)
    for unit, (_, seconds) in _UNITS.items():
        for sign in 1, -1:
            near = np.sum(np.abs(own - sign * lengths / seconds) < 1.1, axis=0) >= enough
            for k in np.flatnonzero(near).tolist():
                start, end = pair[::sign]
                yield from (Age(targets[k], start, end, unit, down) for down in (True, False))

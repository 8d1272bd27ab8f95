"""Columns that a date determines, such as its weekday, its year or the month's name."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from tfde_em import io
from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.data.digits import day_of, month_of
from tfde_em.data.evidence import threshold
from tfde_em.relations.base import Relation, check_values, look_up
from tfde_em.relations.columns import Columns
from tfde_em.relations.evidence import LEAST_ROWS, Witnesses, commonest, shares, tabulated
from tfde_em.relations.forced import agreeing

HOUR, DAY = 3600, 86_400  # seconds


def _week(seconds: Floats) -> Floats:
    """As in ISO 8601, a week belongs to the year of its Thursday. 1970 began on one."""
    return day_of((seconds // DAY + 3) // 7 * 7, 12) // 7 + 1


PARTS: dict[str, Callable[[Floats], Floats]] = {
    "year": lambda seconds: 1970 + month_of(seconds / DAY) // 12,
    "quarter": lambda seconds: 1 + month_of(seconds / DAY) % 12 // 3,
    "month": lambda seconds: 1 + month_of(seconds / DAY) % 12,
    "weekday": lambda seconds: (seconds // DAY + 3) % 7,
    "day of the month": lambda seconds: 1 + day_of(seconds / DAY, 1),
    "day of the year": lambda seconds: 1 + day_of(seconds / DAY, 12),
    "week": _week,
    "hour": lambda seconds: seconds // HOUR % 24,
    "minute": lambda seconds: seconds // 60 % 60,
    # These are held by other columns of times, each from an origin of its own.
    "year and month": lambda seconds: month_of(seconds / DAY),
    "Monday": lambda seconds: (seconds // DAY + 3) // 7 * 7,
    "day": lambda seconds: seconds // DAY,
    "day and hour": lambda seconds: seconds // HOUR,
    "time of day": lambda seconds: seconds // 60 % (24 * 60),
}
_N_NUMBERS = 9  # of those parts
# The parts that may be named, and the periods in which such a name cannot change.
_NAMED = {
    "year": "year",
    "quarter": "year and month",
    "month": "year and month",
    "weekday": "day",
    "hour": "day and hour",
}
_OFFSETS = 0, -1, -1900, -2000  # of a number, which may count from 0 or leave the century out


@dataclass(frozen=True, eq=False)
class DatePart(Relation):
    """The column is a `part` of `source` plus `offset`, or else that part's entry in `values`."""

    source: int
    part: str
    offset: float = 0.0
    keys: Floats = field(default_factory=lambda: np.empty(0))  # ascending
    values: Floats = field(default_factory=lambda: np.empty(0))

    def check(self) -> None:
        io.require(self.part in PARTS and np.isfinite(self.offset), "a date's part is unknown")
        io.checked_floats(self.values, "values", len(io.checked_floats(self.keys, "keys", None)))

    def check_suits(self, cells: Columns) -> None:
        named = len(self.keys) or not cells.columns[self.column].levels
        timed = cells.is_date(self.source) or cells.is_time_of_day(self.source)
        io.require(named and timed, "a part is not that of a date")
        check_values(cells, self.column, self.values)

    @property
    def parents(self) -> tuple[int, ...]:
        return (self.source,)

    @property
    def severity(self) -> float:
        """A day is mended first, since its hour can always follow."""
        return 0.25 if self.part in ("hour", "minute", "time of day") else 1.0

    @property
    def is_seasonal(self) -> bool:
        return self.part in ("quarter", "month")

    def _parts(self, block: Floats, cells: Columns) -> Floats:
        return PARTS[self.part](cells.seconds(self.source, block[:, self.source]))

    def compute(self, block: Floats, cells: Columns) -> Floats:
        if len(self.keys):
            return look_up(self.keys, self.values, self._parts(block, cells))
        return cells.from_linear(self.column, self._parts(block, cells) + self.offset)

    def formula(self, cells: Columns) -> str | None:
        renames = len(set(self.values)) == len(self.keys)
        return f"the {self.part} of {cells.name(self.source)}" if renames else None

    def words(self, cells: Columns) -> str:
        verb = "is" if self.formula(cells) else "is determined by"
        return f"{cells.name(self.column)} {verb} the {self.part} of {cells.name(self.source)}"

    def is_of_another_zone(self, rows: Witnesses) -> bool:
        """Whether its exceptions are those of another time zone, and so are no errors."""
        cells, j = rows.cells, self.source
        block = rows.block[self.broken(rows.block, cells)]
        ticks, mended = cells.linear(j, block[:, j]), np.zeros(len(block), bool)
        for shift in (-DAY / 2, DAY / 2) * (cells.kind(j).tick < DAY * 10**9):
            block[:, j] = cells.from_linear(j, ticks + shift * 1e9 / cells.kind(j).tick)
            mended |= ~self.broken(block, cells)
        return bool(mended.sum() > 2 + len(block) / 2)

    @classmethod
    def find(cls, rows: Witnesses, sources: Iterable[int]) -> list["DatePart"]:
        """The sources are dates or times of day. The most finely written are tried first."""
        cells, found = rows.cells, dict[int, DatePart]()
        sources = sorted(sources, key=lambda j: cells.kind(j).tick)
        least = threshold(len(sources) * len(rows.varied) * len(PARTS))
        for place, source in enumerate(sources):
            known = np.flatnonzero(~np.isnan(rows.block[:, source]))
            seconds = cells.seconds(source, rows.block[known, source])
            known, seconds = known[~np.isnan(seconds)], seconds[~np.isnan(seconds)]
            parts = {name: part(seconds) for name, part in PARTS.items()}
            for search in (_numbered, _named) * (len(known) >= LEAST_ROWS):
                left = [j for j in rows.varied if j not in found and j not in sources[: place + 1]]
                for rule in search(rows, source, known, parts, left, least):
                    if (
                        rule.column not in found
                        and rows.hold(rule)
                        and not rule.is_of_another_zone(rows)
                    ):
                        found[rule.column] = rule
        return list(found.values())


io.register("DatePart", DatePart, DatePart.check)


def _numbered(
    rows: Witnesses,
    source: int,
    known: Integers,
    parts: dict[str, Floats],
    targets: Sequence[int],
    least: float,
) -> Iterator[DatePart]:
    cells = rows.cells
    targets = [j for j in targets if not cells.columns[j].levels]
    own = cells.numbers(rows.block[known[: 10 * LEAST_ROWS]], targets)
    for place, (name, part) in enumerate(parts.items()):
        offsets = own - part[: len(own), None]

        def breaks(pairs: slice, some: Integers, offsets: Floats = offsets) -> Booleans:
            return np.abs(offsets[1:][pairs][:, some] - offsets[:-1][pairs][:, some]) > 0

        for k in rows.unbroken(np.arange(len(targets)), len(own) - 1, breaks).tolist():
            j = targets[k]
            misses = cells.linear(j, rows.block[known, j]) - part
            offset, agreed = commonest(misses), part[misses == commonest(misses)]
            suits = cells.kind(j).is_time if place >= _N_NUMBERS else offset in _OFFSETS
            if suits and -np.log(shares(agreed)).sum() > least:
                yield DatePart(j, source, name, offset)


def _named(
    rows: Witnesses,
    source: int,
    known: Integers,
    parts: dict[str, Floats],
    targets: Sequence[int],
    least: float,
) -> Iterator[DatePart]:
    for name, period in _NAMED.items():
        order = parts[name].argsort(kind="stable")
        pairs = np.random.default_rng(0).permutation(
            np.flatnonzero(np.diff(parts[name][order]) == 0)
        )
        neighbours = known[order[pairs]], known[order[pairs + 1]]
        for j in agreeing(rows, *neighbours, np.array(targets, np.int64)).tolist():
            filled = ~np.isnan(rows.block[known, j])
            keys, own = parts[name][filled], rows.block[known[filled], j]
            if not len(own) or (table := tabulated(keys, own, rows.slack)) is None:
                continue
            firsts = table[0][table[1] > 1]
            # A month's rate of interest is also the same all month, but not in the next year.
            is_name = rows.cells.columns[j].levels and len(set(own[firsts])) == len(firsts)
            moments = (
                parts["day and hour" if name == "hour" else "day"] if is_name else parts[period]
            )
            distinct = np.unique(moments[filled], return_index=True)[1]
            repeats = np.delete(distinct, np.unique(keys[distinct], return_index=True)[1])
            if len(firsts) and -np.log(shares(own)[repeats]).sum() > least:
                yield DatePart(j, source, name, keys=keys[firsts], values=own[firsts])

"""One column's type, and the conversions between its cells and raw numbers."""

import datetime as dt
import math
from collections.abc import Hashable, Iterable
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.tables import cells, dates, text, working_hours
from tfde_em.tables.cells import Cell
from tfde_em.tables.dtypes import (
    DATES,
    DAY,
    FLOAT64,
    MONTH,
    NANOSECONDS,
    NUMBERS,
    TIMES,
    Dtype,
    number_range,
    unit_of,
)

MAX_LEVELS = 2_000
MAX_COLUMNS = 5_000
UNSEEN = -1.0
OTHER_LEVEL = "synthetic-other"  # the level of the rows whose own level is too rare to keep

# Why a column may be left out of a model, and how a message says so.
REASONS = {
    "identifier": "a name or identifier",
    "subject": "it identifies the subject",
    "free text": "free text",
    "many categories": f"over {MAX_LEVELS} categories",
    "unparsed dates": "dates that are not in ISO form",
    "rising": "it only rises or falls",
    "too rare": "no value is common enough to show under this epsilon",
    "empty": "no observed value",
    "type": "a type that cannot be modelled",
}

_FAMILIES = dict.fromkeys((*NUMBERS, "boolean"), "numbers") | {
    "date": "dates",
    "datetime": "dates",
    "duration": "durations",
    "category": "categories",
    "other": "values that cannot be modelled",
}
_PYTHON_DATES = [
    dates.microseconds(end) * NANOSECONDS["us"] for end in (dt.datetime.min, dt.datetime.max)
]
_TRUTHS = {"True": True, "true": True, "TRUE": True, "False": False, "false": False, "FALSE": False}


class Ignored(NamedTuple):
    """A column that is left out of the model. None of its values is kept."""

    position: int  # in the whole table
    name: Hashable  # or its position again, in an array
    dtype: Dtype
    reason: str  # a key of REASONS


class Column(NamedTuple):
    """A categorical column has `levels`. Any other is a number: for times, a count of ticks."""

    dtype: Dtype
    origin: int = 0  # nanoseconds
    tick: int = 1  # nanoseconds; MONTH stands for calendar months
    levels: tuple[Cell, ...] = ()
    local: bool = False  # whether ticks follow the clocks of the column's zone instead of UTC
    hours: tuple[int, ...] = ()  # the only parts of the week whose ticks are counted

    @property
    def is_time(self) -> bool:
        return self.dtype.kind in TIMES and not self.levels

    @property
    def week(self) -> int:
        return 7 * DAY // self.tick

    @property
    def mean_tick(self) -> float:
        """The nanoseconds from one count to the next, with their share of any weekends."""
        return self.tick / working_hours.share_of_week(self.hours, self.week)

    def elapsed(self, raw: Floats) -> Floats:
        """Raw values with every tick counted, also those outside `hours`."""
        return working_hours.to_ticks(self.hours, self.week, raw) if self.hours else raw

    def counted(self, ticks: Floats) -> Floats:
        """The inverse of `elapsed`."""
        return working_hours.to_counts(self.hours, self.week, ticks) if self.hours else ticks

    def with_hours(self, times: Iterable[np.ndarray]) -> "Column":
        """This column of dates, for some chunks of observed times as its clocks show them."""
        slot, slots = max(self.tick, NANOSECONDS["m"]), np.empty(0, np.int64)
        for chunk in times:
            minutes = chunk.astype("datetime64[m]").view(np.int64)
            slots = np.union1d(slots, minutes // (slot // NANOSECONDS["m"]))
            hours = np.unique(minutes // 60 % (7 * 24))
            if len(set(hours // 24)) == 7 and len(set(hours % 24)) == 24:
                return self
        edges = working_hours.find_hours(slots, DAY // slot)
        ticks = [-((self.origin - edge * slot) // self.tick) for edge in edges]
        return self._replace(
            hours=tuple(each - ticks[0] // self.week * self.week for each in ticks)
        )

    def fractional(self) -> "Column":
        """This column of numbers, once it has held one that is not whole."""
        if self.dtype.kind != "integer":
            return self
        return self._replace(dtype=Dtype("float", "float64", self.dtype.flavour))

    def dtype_for(self, raw: Floats) -> Dtype:
        """The column's own type, or float64 where that would round these values, such as means."""
        return self.fractional().dtype if (raw % 1).any() and not self.is_time else self.dtype

    def codes(self) -> dict[Cell, int]:
        """The code of each level, under every spelling that a CSV reader may give it."""
        codes = {level: code for code, level in enumerate(self.levels)}
        # Dask reads a true/false column with missing cells as text, and pandas as booleans.
        if all(isinstance(level, bool) for level in codes):
            return codes | {word: codes[truth] for word, truth in _TRUTHS.items() if truth in codes}
        if codes.keys() <= _TRUTHS.keys():
            return codes | {_TRUTHS[word]: code for word, code in codes.items()}
        return {float(x): code for x, code in codes.items() if isinstance(x, Decimal)} | codes

    def suits(self, dtype: Dtype) -> bool:
        """Whether cells of this type can be read as values of the column."""
        if self.levels:
            return dtype.kind not in (*TIMES, "other")
        if dtype.kind == "text":
            return self.dtype.kind in DATES
        return dtype == self.dtype or family(dtype) == family(self.dtype)

    def mismatch(self, label: Hashable, dtype: Dtype) -> ValueError:
        return ValueError(
            f"Column {label!r} holds {family(dtype)}, but it held {family(self.dtype)} at fit. "
            "Convert it, and write missing values as NaN or null."
            + (f" {condition_advice(label)}" if dtype.kind == "other" else "")
        )

    def check_unseen(self, label: Hashable, level: Cell) -> None:
        """Refuse a value that is not a new category but a sign of a wrongly typed column."""
        if isinstance(level, float) and math.isinf(level):
            raise infinite_cell(label)
        is_text = isinstance(level, str)
        if not any(isinstance(known, str) == is_text for known in self.levels):
            raise ValueError(
                f"Column {label!r} holds {level!r}, but its categories at fit were "
                f"{'not text' if is_text else 'text'}. Convert it."
            )

    def number(self, label: Hashable, cell: Cell) -> float:
        """One observed cell of a numeric or time column as a raw value."""
        if self.dtype.kind in DATES:
            if (period := dates.find_period(cell)) is not None:
                return self._count_clock(period[0])
            if isinstance(cell, str):
                if (moment := dates.parse_iso(cell, basic=True)) is None:
                    message = f"Column {label!r} holds dates, but {cell!r} is not an ISO date."
                    raise ValueError(message)
                cell = moment
        given = cells.describe_cell(cell, label)
        if not self.suits(given._replace(zone=self.dtype.zone)):
            text.refuse_limits(label, [cell])
            raise self.mismatch(label, given)
        if self.is_time:
            times = cells.to_times(np.fromiter([cell], object), given)
            # A datetime64 is in UTC, as `quantile` gives it.
            if not isinstance(cell, dt.datetime) or cell.tzinfo or not self.clock_zone:
                return float(self.count_ticks(times)[0])
            if not self.local and dates.is_ambiguous(cell, self.clock_zone):
                raise ValueError(
                    f"Column {label!r} is in {self.clock_zone}, whose clocks skip or repeat "
                    f"{cell}. Give that time with its offset from UTC."
                )
            return self._count_clock(times[0])
        try:
            number = float(cell)
        except OverflowError:
            number = math.inf
        if math.isinf(number):
            raise infinite_cell(label)
        return number

    def span(self, label: Hashable, cell: Cell) -> tuple[float, float]:
        """The first and last raw values that a cell stands for, as a month does for its days."""
        number = self.number(label, cell)
        if self.dtype.kind in DATES and (period := dates.find_period(cell)) is not None:
            first, last = math.ceil(number), math.ceil(self._count_clock(period[1])) - 1
            if first <= last:
                return float(first), float(last)
        elif self.dtype.storage == "float16" and abs(number) <= number_range(self.dtype)[1]:
            number = float(np.float16(number))  # the column holds 0.1 as 0.09998
        return number, number

    @property
    def clock_zone(self) -> str | None:
        """The zone in which the table shows its times. For ISO text, that is their offset."""
        offset = dates.split_offset(self.dtype.pattern)[1]
        return dates.offset_zone(offset) if offset else self.dtype.zone

    def _count_clock(self, time: np.datetime64) -> float:
        """The ticks at which the column's own clocks show a time."""
        times = np.array([time], np.promote_types(time.dtype, "datetime64[us]"))
        if self.clock_zone and not self.local:
            times = dates.to_utc(times, self.clock_zone)
        return float(self.count_ticks(times, in_utc=False)[0])

    def count_ticks(self, times: np.ndarray, in_utc: bool = True) -> Floats:
        """Dates or durations of any unit as ticks since the origin, with NaN for NaT."""
        if self.local and self.dtype.zone and in_utc:
            times = dates.to_local(times, self.dtype.zone)
        if self.tick == MONTH:
            month, shift = self._first_month()
            return dates.count_months(times + shift) - month.astype(np.int64)
        unit = unit_of(times.dtype)
        origin, rest = divmod(self.origin, unit)
        stamps = times.view(np.int64)
        # By halves: int64 could overflow, and float64 would lose nanoseconds.
        high = (stamps >> 32) - float(origin >> 32)
        low = (stamps & 0xFFFFFFFF) - (origin & 0xFFFFFFFF)
        ticks = (high * 2.0**32 + low - rest / unit) / (self.tick / unit)
        return self.counted(np.where(np.isnat(times), np.nan, ticks))

    def _first_month(self) -> tuple[np.datetime64, np.timedelta64]:
        """The month that begins at the origin or a day later, and that delay."""
        day = np.datetime64(self.origin // DAY, "D")
        month = (day + np.timedelta64(1, "D")).astype("datetime64[M]")
        return month, month - day

    def _range(self, target: Dtype) -> tuple[float, float]:
        """The raw numbers that the `target` type can hold."""
        if not self.is_time:
            return number_range(target)
        high = (2**31 - 1 if target.kind == "date" else 92 * 10**17) * unit_of(target.storage)
        low = -high
        if target.kind != "duration" and (target.pattern or target.flavour == "object"):
            margin = DAY if target.zone else 0
            low = max(low, _PYTHON_DATES[0] + margin)
            high = min(high, _PYTHON_DATES[1] - margin)
        first = -((self.origin - low) // self.tick)
        last = (high - self.origin) // self.tick
        ends = self.counted(np.array([max(first, -9.2e18), min(last, 9.2e18)], np.float64))
        return float(np.ceil(ends[0])), float(np.floor(ends[1]))

    def numbers(self, raw: Floats, target: Dtype) -> Floats:
        """Raw values as float64 numbers, rounded and clipped as far as `target` demands."""
        objects = target.flavour == "object" and not self.is_time
        fractions_fit = objects or target.kind in ("float", "decimal")
        numbers = raw if fractions_fit else np.rint(raw)
        return np.clip(numbers, *self._range(target)) + 0.0  # no negative zeros

    def times(self, raw: Floats, target: Dtype) -> np.ndarray:
        """Raw values as datetime64 in UTC, or timedelta64, with NaT for NaN."""
        gaps = np.isnan(raw)
        counts = self.elapsed(self.numbers(np.where(gaps, 0, raw), target)).astype(np.int64)
        if self.tick == MONTH:
            month, shift = self._first_month()
            times = (month + counts.astype("timedelta64[M]") - shift).astype(self.dtype.storage)
        else:
            unit = unit_of(self.dtype.storage)
            stamps = counts * (self.tick // unit) + self.origin // unit
            times = np.asarray(stamps).view(self.dtype.storage)
        if self.local and self.dtype.zone:
            times = dates.to_utc(times, self.dtype.zone)
        return np.where(gaps, np.array("NaT", target.storage), times.astype(target.storage))

    def decode(self, raw: Floats, target: Dtype) -> np.ndarray:
        """Raw values as labels, times or numbers for a column of type `target`."""
        if self.levels:
            levels = self.levels
            if target.kind == "boolean":
                levels = tuple(_TRUTHS.get(level, level) for level in levels)
            elif target.kind == "text" and self.dtype.kind == "boolean":
                levels = tuple(map(str, levels))
            storage = object if target.flavour == "object" else target.storage
            return np.fromiter(levels, object).astype(storage)[raw.astype(np.intp)]
        if self.is_time:
            times = self.times(raw, target)
            return dates.format_iso(times, target.pattern) if target.pattern else times
        numbers = self.numbers(raw, target)
        if target.is_exact:
            return cells.to_exact(numbers, target)
        fractional = target.kind != "float" and (numbers != np.rint(numbers)).any()
        return numbers if fractional else numbers.astype(target.storage)


NUMBER = Column(FLOAT64)


def family(dtype: Dtype) -> str:
    """What a type holds, in words. Types of one family can stand in for each other."""
    return _FAMILIES.get(dtype.kind, dtype.kind) + (" with a time zone" if dtype.zone else "")


def condition_advice(label: Hashable) -> str:
    return (
        "To ask given a range or a list of values, use a density's `condition`, as in "
        f"model.condition({{{label!r}: (low, high)}}), and query its result."
    )


def infinite_cell(label: Hashable) -> ValueError:
    return ValueError(f"Column {label!r} contains infinity. Use NaN for a missing cell.")


def raise_together(errors: list[Exception]) -> None:
    """One error for all the bad columns, so that one attempt shows everything to mend."""
    if len(errors) == 1:
        raise errors[0]
    if errors:
        kind = TypeError if all(isinstance(error, TypeError) for error in errors) else ValueError
        raise kind("\n- ".join([f"{len(errors)} columns cannot be read.", *map(str, errors)]))

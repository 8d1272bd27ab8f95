"""One column's type, and the conversions between its cells and raw numbers."""

import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.tables import cells, dates
from tfde_em.tables.cells import Cell
from tfde_em.tables.dtypes import (
    DAY,
    MONTH,
    NUMBERS,
    TIMES,
    Dtype,
    number_range,
    unit_of,
)

MAX_LEVELS = 2_000
MAX_COLUMNS = 5_000
UNSEEN = -1.0

# Why a column may be left out of a model, and how a message says so.
REASONS = {
    "identifier": "a name or identifier",
    "free text": "free text",
    "many categories": f"over {MAX_LEVELS} categories",
    "unparsed dates": "dates that are not in ISO form",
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
_PYTHON_DATES = -719_162 * DAY, 2_932_897 * DAY - 1  # the years 1 to 9999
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

    @property
    def is_time(self) -> bool:
        return self.dtype.kind in TIMES and not self.levels

    def fractional(self) -> "Column":
        """This column of numbers, once it has held one that is not whole."""
        dtype = self.dtype
        if dtype.kind != "float":
            dtype = dtype._replace(kind="float", storage="float64")
        return self._replace(dtype=dtype)

    def codes(self) -> dict[Cell, int]:
        """The code of each level, under every spelling that a CSV reader may give it."""
        codes = {level: code for code, level in enumerate(self.levels)}
        # Dask reads a true/false column with gaps as text, and pandas as booleans.
        if all(isinstance(level, bool) for level in codes):
            return codes | {text: codes[truth] for text, truth in _TRUTHS.items() if truth in codes}
        if codes.keys() <= _TRUTHS.keys():
            return codes | {_TRUTHS[text]: code for text, code in codes.items()}
        return codes

    def suits(self, dtype: Dtype) -> bool:
        """Whether cells of this type can be read as values of the column."""
        if self.levels:
            return dtype.kind not in (*TIMES, "other")
        if dtype.kind == "text":
            return self.dtype.kind in ("date", "datetime")
        return dtype == self.dtype or family(dtype) == family(self.dtype)

    def mismatch(self, label: Hashable, dtype: Dtype) -> ValueError:
        return ValueError(
            f"Column {label!r} holds {family(dtype)}, but it held {family(self.dtype)} at fit. "
            "Convert it, and write gaps as NaN or null."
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
        if isinstance(cell, str) and self.dtype.kind in ("date", "datetime"):
            text, cell = cell, dates.parse_iso(cell, basic=True)
            if cell is None:
                raise ValueError(f"Column {label!r} holds dates, but {text!r} is not an ISO date.")
        given = cells.describe_cell(cell, label)
        if not self.suits(given._replace(zone=self.dtype.zone)):
            raise self.mismatch(label, given)
        if self.is_time:
            times = cells.to_times(np.fromiter([cell], object), given)
            return float(self.count_ticks(times, in_utc=given.zone is not None)[0])
        try:
            number = float(cell)
        except OverflowError:
            number = math.inf
        if math.isinf(number):
            raise infinite_cell(label)
        return number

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
        return np.where(np.isnat(times), np.nan, ticks)

    def _first_month(self) -> tuple[np.datetime64, np.timedelta64]:
        """The month that begins at the origin or a day later, and that delay."""
        day = np.datetime64(self.origin // DAY, "D")
        month = (day + np.timedelta64(1, "D")).astype("datetime64[M]")
        return month, month - day

    def _range(self, target: Dtype) -> tuple[float, float]:
        """The raw numbers that the `target` type can hold."""
        if not self.is_time:
            return number_range(target.storage)
        high = (2**31 - 1 if target.kind == "date" else 92 * 10**17) * unit_of(target.storage)
        low = -high
        if target.kind != "duration" and (target.pattern or target.flavour == "object"):
            margin = DAY if target.zone else 0
            low = max(low, _PYTHON_DATES[0] + margin)
            high = min(high, _PYTHON_DATES[1] - margin)
        first = -((self.origin - low) // self.tick)
        last = (high - self.origin) // self.tick
        return max(first, -9.2e18), min(last, 9.2e18)

    def numbers(self, raw: Floats, target: Dtype) -> Floats:
        """Raw values as float64 numbers, rounded and clipped as far as `target` demands."""
        fractions_fit = target.kind == "float" or (target.flavour == "object" and not self.is_time)
        numbers = raw if fractions_fit else np.rint(raw)
        return np.clip(numbers, *self._range(target)) + 0.0  # no negative zeros

    def times(self, raw: Floats, target: Dtype) -> np.ndarray:
        """Raw values as datetime64 in UTC, or timedelta64, with NaT for NaN."""
        gaps = np.isnan(raw)
        counts = self.numbers(np.where(gaps, 0, raw), target).astype(np.int64)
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
        fractional = target.kind != "float" and (numbers != np.rint(numbers)).any()
        return numbers if fractional else numbers.astype(target.storage)


def family(dtype: Dtype) -> str:
    """What a type holds, in words. Types of one family can stand in for each other."""
    return _FAMILIES.get(dtype.kind, dtype.kind) + (" with a time zone" if dtype.zone else "")


def infinite_cell(label: Hashable) -> ValueError:
    return ValueError(f"Column {label!r} contains infinity. Use NaN for a missing cell.")


def raise_together(errors: list[Exception]) -> None:
    """One error for all the bad columns, so that one attempt shows everything to mend."""
    if len(errors) == 1:
        raise errors[0]
    if errors:
        kind = TypeError if all(isinstance(error, TypeError) for error in errors) else ValueError
        raise kind("\n- ".join([f"{len(errors)} columns cannot be read.", *map(str, errors)]))

"""One column's type, and the conversions between its cells and raw numbers."""

from typing import Any, NamedTuple

import numpy as np

from tfde_em.tables.dtypes import TIMES, Dtype, number_range, unit_of

MAX_LEVELS = 2_000
MAX_COLUMNS = 5_000


class Column(NamedTuple):
    """A categorical column has `levels`. Any other is a number: for times, a count of ticks."""

    dtype: Dtype
    origin: int = 0  # nanoseconds
    tick: int = 1  # nanoseconds
    levels: tuple[Any, ...] = ()

    @property
    def is_time(self) -> bool:
        return self.dtype.kind in TIMES and not self.levels

    def fractional(self) -> "Column":
        """This column of numbers, once it has held one that is not whole."""
        dtype = self.dtype
        if dtype.kind != "float":
            dtype = dtype._replace(kind="float", storage="float64")
        return self._replace(dtype=dtype)

    def count_ticks(self, times: np.ndarray) -> np.ndarray:
        """Dates or durations of any unit as ticks since the origin, with NaN for NaT."""
        unit = unit_of(times.dtype)
        origin, rest = divmod(self.origin, unit)
        stamps = times.view(np.int64)
        # By halves: int64 could overflow, and float64 would lose nanoseconds.
        high = (stamps >> 32) - float(origin >> 32)
        low = (stamps & 0xFFFFFFFF) - (origin & 0xFFFFFFFF)
        ticks = (high * 2.0**32 + low - rest / unit) / (self.tick / unit)
        return np.where(np.isnat(times), np.nan, ticks)

    def _range(self, target: Dtype) -> tuple[float, float]:
        """The raw numbers that the `target` type can hold."""
        if not self.is_time:
            return number_range(target.storage)
        reach = (2**31 - 1 if target.kind == "date" else 92 * 10**17) * unit_of(target.storage)
        low = max(-((reach + self.origin) // self.tick), -9.2e18)
        return low, min((reach - self.origin) // self.tick, 9.2e18)

    def numbers(self, raw: np.ndarray, target: Dtype) -> np.ndarray:
        """Raw values as float64 numbers, rounded and clipped as far as `target` demands."""
        fractions_fit = target.kind == "float" or (target.flavour == "object" and not self.is_time)
        numbers = raw if fractions_fit else np.rint(raw)
        return np.clip(numbers, *self._range(target)) + 0.0  # no negative zeros

    def decode(self, raw: np.ndarray, target: Dtype) -> np.ndarray:
        """Raw values as labels, times or numbers for a column of type `target`."""
        if self.levels:
            levels = np.fromiter(self.levels, object, len(self.levels))
            typed = target.flavour != "object"
            return levels.astype(target.storage if typed else object)[raw.astype(np.intp)]
        numbers = self.numbers(raw, target)
        if not self.is_time:
            fractional = target.kind != "float" and (numbers != np.rint(numbers)).any()
            return numbers if fractional else numbers.astype(target.storage)
        unit = unit_of(self.dtype.storage)
        gaps = np.isnan(numbers)
        stamps = np.where(gaps, 0, numbers).astype(np.int64) * (self.tick // unit)
        stamps = np.where(gaps, np.iinfo(np.int64).min, stamps + self.origin // unit)
        return stamps.view(self.dtype.storage).astype(target.storage)


def infinite_cell(label: Any) -> ValueError:
    return ValueError(f"Column {label!r} contains infinity. Use NaN for a missing cell.")


def empty_column(label: Any) -> ValueError:
    return ValueError(f"Column {label!r} has no observed value: every cell is missing. Drop it.")

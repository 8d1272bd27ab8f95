"""What a fit learns about one column, and the conversions that follow from it."""

import math
from typing import Any, NamedTuple

import numpy as np

from tfde_em.tables.dtypes import TIMES, Dtype, number_range, unit_of

MAX_LEVELS = 2_000
MAX_COLUMNS = 5_000


class Column(NamedTuple):
    """A categorical column has `levels`. Any other is a number: for times, a count of ticks."""

    dtype: Dtype
    center: float = 0.0
    scale: float = 1.0
    step: float = 0.0  # standardised
    fence: float = math.inf  # standardised
    whole: bool = False
    floor: float = -math.inf  # not standardised
    origin: int = 0  # nanoseconds
    tick: int = 1  # nanoseconds
    levels: tuple[Any, ...] = ()
    penalty: float = 0.0

    @property
    def is_time(self) -> bool:
        return self.dtype.kind in TIMES and not self.levels

    def fractional(self) -> "Column":
        """This column of numbers, once it has held one that is not whole."""
        dtype = self.dtype
        if dtype.kind != "float":
            dtype = dtype._replace(kind="float", storage="float64")
        return self._replace(dtype=dtype, whole=False, floor=-math.inf)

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

    def bounds(self, target: Dtype) -> tuple[float, float]:
        """The range of numbers that the column allows and the `target` type can hold."""
        if self.is_time:
            unit = unit_of(target.storage)
            reach = (2**31 - 1 if target.kind == "date" else 92 * 10**17) * unit
            low = max(-((reach + self.origin) // self.tick), -9.2e18)
            high = min((reach - self.origin) // self.tick, 9.2e18)
        else:
            low, high = number_range(target.storage)
        return max(low, self.floor), high

    def rounds(self, target: Dtype, means: bool) -> bool:
        fractions_fit = target.kind == "float" or (target.flavour == "object" and not self.is_time)
        return (self.whole and not means) or not fractions_fit

    def numbers(self, values: np.ndarray, target: Dtype, means: bool = False) -> np.ndarray:
        """Standardised values as float64 numbers, rounded and clipped to suit `target`."""
        with np.errstate(over="ignore"):
            numbers = values * self.scale + self.center
        if self.rounds(target, means):
            numbers = np.rint(numbers)
        return np.clip(numbers, *self.bounds(target)) + 0.0  # no negative zeros

    def decode(self, values: np.ndarray, target: Dtype, means: bool = False) -> np.ndarray:
        """Standardised values as labels, times or numbers for a column of type `target`."""
        if self.levels:
            levels = np.fromiter(self.levels, object, len(self.levels))
            typed = target.flavour != "object"
            return levels.astype(target.storage if typed else object)[values.astype(np.intp)]
        numbers = self.numbers(values, target, means)
        if not self.is_time:
            whole = self.rounds(target, means) or target.kind == "float"
            return numbers.astype(target.storage) if whole else numbers
        unit = unit_of(self.dtype.storage)
        gaps = np.isnan(numbers)
        stamps = np.where(gaps, 0, numbers).astype(np.int64) * (self.tick // unit)
        stamps = np.where(gaps, np.iinfo(np.int64).min, stamps + self.origin // unit)
        return stamps.view(self.dtype.storage).astype(target.storage)


def infinite_cell(label: Any) -> ValueError:
    return ValueError(f"Column {label!r} contains infinity. Use NaN for a missing cell.")


def empty_column(label: Any) -> ValueError:
    return ValueError(f"Column {label!r} has no observed value: every cell is missing. Drop it.")

"""Dates and times that a table holds as whole numbers, such as 20230623, 202306 or 1430."""

from typing import Literal, NamedTuple

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.data.evidence import observed
from tfde_em.tables import Column
from tfde_em.tables.dtypes import DAY, MONTH, NANOSECONDS, Dtype

Form = Literal["YYYYMMDD", "YYYYMM", "HHMM"]

MINUTES_A_DAY = 1440
_YEARS = 1600, 2200
_DATES = Dtype("datetime", "datetime64[s]")
_COLUMNS = {
    "YYYYMMDD": Column(_DATES, tick=DAY),
    "YYYYMM": Column(_DATES, tick=MONTH),
    "HHMM": Column(Dtype("duration", "timedelta64[s]"), tick=NANOSECONDS["m"]),
}


class Digits(NamedTuple):
    form: Form
    column: Column  # that would hold the same times

    @property
    def is_valid(self) -> bool:
        return self.column._replace(hours=()) == _COLUMNS[self.form]

    def ticks(self, numbers: Floats) -> Floats:
        """NaN for a number that is no time."""
        ticks = self._read(numbers)
        return self.column.counted(np.where(self._write(ticks) == numbers, ticks, np.nan))

    def numbers(self, ticks: Floats) -> Floats:
        return self._write(np.rint(self.column.elapsed(ticks)))

    def possible(self, numbers: Floats) -> Floats:
        """A time near each number. Those that are none are spread out, and not heaped at an end."""
        return self.numbers(np.rint(self.column.counted(self._read(np.rint(numbers)))))

    def _read(self, numbers: Floats) -> Floats:
        rest, last = np.divmod(numbers.clip(0, 1e8), 100)
        if self.form == "HHMM":
            return (60 * rest + np.where(last < 60, last, (last - 60) * 3 // 2)).clip(0, 24 * 60)
        years, months = np.divmod(rest, 100) if self.form == "YYYYMMDD" else (rest, last)
        months = 12 * (years - 1970) + np.where(months < 56, months.clip(1, 12), 13) - 1
        if self.form == "YYYYMM":
            return months
        return _first_day(months) + (last - 1) % (_first_day(months + 1) - _first_day(months))

    def _write(self, ticks: Floats) -> Floats:
        if self.form == "HHMM":
            return np.where(ticks == ticks.clip(0, MINUTES_A_DAY), ticks + ticks // 60 * 40, np.nan)
        months = ticks if self.form == "YYYYMM" else month_of(ticks)
        numbers = (1970 + months // 12) * 100 + months % 12 + 1
        return numbers if self.form == "YYYYMM" else 100 * numbers + ticks - _first_day(months) + 1


def _converted(counts: Floats, unit: str, into: str) -> Floats:
    whole = np.nan_to_num(np.floor(counts)).clip(-1e9, 1e9).astype(np.int64)
    found = whole.view(f"datetime64[{unit}]").astype(f"datetime64[{into}]").view(np.int64)
    return np.where(np.isnan(counts), np.nan, found)


def month_of(days: Floats) -> Floats:
    """Both count from 1970."""
    return _converted(days, "D", "M")


def _first_day(months: Floats) -> Floats:
    return _converted(months, "M", "D")


def day_of(days: Floats, n_months: int) -> Floats:
    """The days since the start of the month (1) or of the year (12)."""
    return np.floor(days) - _first_day(month_of(days) // n_months * n_months)


def find_digits(cells: Floats, least: float, slack: float) -> Digits | None:
    """If all but `slack` of the numbers are times, by a surprise of `least` or more."""
    values, counts = np.unique(observed(cells), return_counts=True)
    middle = np.median(values) if len(values) > 2 else 0
    form: Form = "HHMM" if middle < 1e4 else "YYYYMM" if middle < 1e6 else "YYYYMMDD"
    year = middle // (100 if form == "YYYYMM" else 10_000)
    if middle % 0.5 or not (middle > 100 if form == "HHMM" else _YEARS[0] < year < _YEARS[1]):
        return None
    digits = Digits(form, _COLUMNS[form])
    valid = ~np.isnan(ticks := digits.ticks(values))
    # Numbers under 60 are times whatever they mean.
    if counts[~valid].sum() > slack * counts[values >= 60].sum() or valid.sum() < 3:
        return None
    values, counts = values[valid], counts[valid]
    if form == "HHMM":
        # Small numbers, round ones and codes such as 101, 102, 201 are times only by accident.
        hours, minutes = np.divmod(values, 100)
        late = np.unique(hours[minutes >= 30])
        odd = (hours != np.bincount(hours.astype(np.int64)).argmax()) & (minutes % 50 > 0)
        proven = len(late) > 2 and -np.log(0.6) * counts[odd].clip(max=4).sum() > least
        return digits if proven else None
    if -np.log(0.12) * len(values) < least:
        return None
    days = [ticks[valid].astype(np.int64).view("datetime64[D]")]
    return Digits(form, digits.column.with_hours(days)) if form == "YYYYMMDD" else digits

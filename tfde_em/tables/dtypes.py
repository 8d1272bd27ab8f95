"""A column's type, described in the same terms for every kind of table."""

import math
from collections.abc import Hashable
from functools import cache
from typing import NamedTuple

import numpy as np

NUMBERS = ("float", "integer", "decimal")
DATES = ("date", "datetime")
TIMES = (*DATES, "duration")
LABELS = ("boolean", "text", "category")
FLAVOURS = ("", "object", "masked", "arrow", "large", "view", "enum", "date64")
EXACT = 2.0**53  # float64 holds every whole number up to here
MAX_SCALE = 324  # no float64 has a digit further from the point


def _nanoseconds(unit: str) -> int:
    return int(np.ones((), f"timedelta64[{unit}]").astype("timedelta64[ns]").astype(np.int64))


NANOSECONDS = {unit: _nanoseconds(unit) for unit in ("D", "h", "m", "s", "ms", "us", "ns")}
DAY = NANOSECONDS["D"]
MONTH = _nanoseconds("M")  # on average


class Dtype(NamedTuple):
    """Enough to build a column of the same type again."""

    kind: str  # one of NUMBERS, TIMES or LABELS, or "null", or "other" if it cannot be modelled
    storage: str = "object"  # the NumPy dtype that holds its values
    flavour: str = ""  # which of a backend's several types of this kind
    zone: str | None = None
    ordered: bool = False
    declared: tuple[Hashable, ...] = ()  # a category type's levels, used or not
    pattern: str = ""  # for dates held as ISO text, their form, such as "0000-00-00T00:00Z"
    # Numbers that NumPy lacks are stored as objects. Python's own have no name and no precision.
    name: str = ""  # such as "int128" or "decimal128"
    precision: int = 0  # a decimal type's digits
    scale: int = 0  # those after the point

    @property
    def is_exact(self) -> bool:
        """Whether its values are Decimals, or integers too long for NumPy."""
        return self.kind in NUMBERS and self.storage == "object"

    @property
    def written(self) -> "Dtype":
        """The type that a table gives this column."""
        return Dtype("text", flavour=self.flavour) if self.pattern else self


FLOAT64 = Dtype("float", "float64")
OTHER = Dtype("other")


@cache
def describe_numpy(dtype: np.dtype) -> Dtype:
    """Describe a NumPy dtype other than object."""
    if dtype.kind == "c":
        raise ValueError("Complex data not supported. Use two columns, real and imaginary.")
    if dtype.kind == "f":
        return Dtype("float", dtype.name) if dtype.itemsize < 8 else FLOAT64
    if dtype.kind in "iub":
        return Dtype("boolean" if dtype.kind == "b" else "integer", dtype.name)
    if dtype.kind in "Mm":
        unit = np.datetime_data(dtype)[0]
        if unit not in NANOSECONDS:
            unit = "D" if unit in "YMW" else "ns"
        kind = "duration" if dtype.kind == "m" else "date" if unit == "D" else "datetime"
        return Dtype(kind, np.dtype(f"{dtype.kind}8[{unit}]").name)
    return Dtype("text") if dtype.kind in "UST" else OTHER


def unit_of(storage: str | np.dtype) -> int:
    """The nanoseconds in one tick of a datetime64 or timedelta64 dtype."""
    return NANOSECONDS[np.datetime_data(storage)[0]]


@cache
def number_range(dtype: Dtype) -> tuple[float, float]:
    """The least and greatest float64 that a numeric type can hold."""
    name = dtype.name or dtype.storage
    if name == "bool":
        return 0.0, 1.0
    if dtype.precision:
        nines = float(f"{'9' * dtype.precision}e{-dtype.scale}")
        high = min(nines, math.nextafter(float(f"1e{dtype.precision - dtype.scale}"), 0))
        return -high, high
    if "int" not in name:
        high = float(np.finfo(np.float64 if name == "object" else name).max)
        return -high, high
    count = 2.0 ** int(name.partition("int")[2])
    low = 0.0 if name.startswith("u") else -count / 2
    return low, float(math.floor(math.nextafter(low + count, 0)))

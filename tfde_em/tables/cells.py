"""Cells held as Python objects."""

import datetime as dt
from collections.abc import Sequence
from decimal import Decimal
from numbers import Complex, Integral, Real
from typing import Any

import numpy as np

from tfde_em.tables.dtypes import Dtype, describe_numpy

# By name, so that pandas need not be imported.
_NULL_TYPES = {"NoneType", "NAType", "NaTType", "MaskedConstant"}

# A subclass comes before its base.
_TYPES: list[tuple[Any, Dtype]] = [
    ((str, bytes), Dtype("text", "object", "object")),
    ((bool, np.bool_), Dtype("boolean", "bool", "object")),
    ((dt.timedelta, np.timedelta64), Dtype("duration", "timedelta64[us]", "object")),
    ((dt.datetime, np.datetime64), Dtype("datetime", "datetime64[us]", "object")),
    (dt.date, Dtype("date", "datetime64[D]", "object")),
    (Integral, Dtype("integer", "int64", "object")),
    ((Real, Decimal), Dtype("float", "float64", "object")),
]


def is_missing(cell: Any) -> bool:
    return (
        type(cell).__name__ in _NULL_TYPES or (cell != cell) is True or (cell != cell) is np.True_
    )


def plain(cell: Any) -> Any:
    """A NumPy number or string as Python's own."""
    simple = isinstance(cell, np.generic) and cell.dtype.kind not in "Mm"
    return cell.item() if simple else cell


def describe_cells(cells: Sequence[Any], label: Any) -> Dtype:
    """The type of a column of objects. A mixture of numbers and text is text."""
    found = {}
    for cls in set(map(type, cells)):
        example = next((c for c in cells if type(c) is cls and not is_missing(c)), None)
        if example is not None:
            dtype = _describe_cell(example, label)
            found[dtype.kind] = dtype
    if len(found) <= 1:
        return next(iter(found.values()), Dtype("null", flavour="object"))
    if found.keys() == {"date", "datetime"}:
        return found["datetime"]
    if found.keys() <= {"text", "float", "integer", "boolean"}:
        return found.get("text") or found.get("float") or found["integer"]
    raise TypeError(f"Column {label!r} mixes {' and '.join(sorted(found))} values.")


def _describe_cell(cell: Any, label: Any) -> Dtype:
    for classes, dtype in _TYPES:
        if isinstance(cell, classes):
            return dtype._replace(zone="UTC") if getattr(cell, "tzinfo", None) else dtype
    if isinstance(cell, Complex):
        raise ValueError(f"Complex data not supported: column {label!r} holds {cell!r}.")
    raise TypeError(
        f"Column {label!r} holds a {type(cell).__name__}, but each cell of the argument must be "
        "a string, a number, a boolean, a date or a duration."
    )


def to_numbers(cells: np.ndarray) -> np.ndarray:
    try:
        return np.array([np.nan if is_missing(c) else c for c in cells.tolist()], dtype=np.float64)
    except OverflowError as error:
        raise ValueError("The table holds an integer too large for float64.") from error


def to_times(cells: Sequence[Any], dtype: Dtype) -> np.ndarray:
    """Dates or durations as NumPy's, in the finest unit among them. Zoned dates become UTC."""
    scalar = np.dtype(dtype.storage).type
    times = np.array([scalar("NaT", "D") if is_missing(c) else scalar(_naive(c)) for c in cells])
    return times.astype((describe_numpy(times.dtype) or dtype).storage)


def _naive(cell: Any) -> Any:
    if hasattr(cell, "to_numpy"):  # pandas' scalars, whose nanoseconds NumPy would drop
        return cell.to_numpy()
    return cell.astimezone(dt.UTC).replace(tzinfo=None) if getattr(cell, "tzinfo", None) else cell


def to_objects(values: np.ndarray, dtype: Dtype) -> np.ndarray:
    """Decoded values as Python objects."""
    if values.dtype.kind in "Mm" and dtype.kind != "date":
        values = values.astype(f"{values.dtype.kind}8[us]")  # finer units would become integers
    if dtype.zone is not None:
        return np.array([cell.replace(tzinfo=dt.UTC) for cell in values.tolist()], dtype=object)
    return values.astype(object)


def factorize(cells: list[Any]) -> tuple[np.ndarray, list[Any]]:
    """Each cell's position among the distinct cells, and those."""
    codes = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
    return np.fromiter(map(codes.__getitem__, cells), np.intp, len(cells)), list(codes)


def with_levels(declared: tuple[Any, ...], values: np.ndarray) -> list[Any]:
    """The declared levels, then any others among the values."""
    return list(dict.fromkeys([*declared, *values.tolist()]))


def merge_order(gaps: np.ndarray) -> np.ndarray:
    """The rows to take from a column followed by the values for its gaps."""
    return np.where(gaps, len(gaps) + np.cumsum(gaps) - 1, np.arange(len(gaps)))


def parse_date(text: str, label: Any) -> dt.datetime:
    try:
        return dt.datetime.fromisoformat(text)
    except ValueError as error:
        raise ValueError(
            f"Column {label!r} holds dates, but {text!r} is not an ISO date."
        ) from error

"""A schema as JSON-safe data. Loading trusts nothing in it."""

import datetime as dt
import math
import re
from decimal import Decimal
from typing import Any

import numpy as np

from tfde_em.tables.cells import is_missing, plain
from tfde_em.tables.column import MAX_COLUMNS, MAX_LEVELS, Column
from tfde_em.tables.dtypes import FLAVOURS, LABELS, NANOSECONDS, TIMES, Dtype, unit_of
from tfde_em.tables.sources import BACKENDS

_Parts = tuple[tuple[Column, ...], tuple[Any, ...] | None, str]

_STORAGES = {
    "float": ["float16", "float32", "float64"],
    "integer": [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)],
    "date": ["datetime64[D]"],
    "datetime": [f"datetime64[{unit}]" for unit in NANOSECONDS],
    "duration": [f"timedelta64[{unit}]" for unit in NANOSECONDS],
    "boolean": ["bool"],
    "text": ["object"],
    "category": ["object"],
}
_ZONE = re.compile(r"(?!dateutil/)[\w+\-:]+(/[\w+\-]+){0,2}")


def dump(
    columns: tuple[Column, ...], names: tuple[Any, ...] | None, backend: str
) -> dict[str, Any]:
    return {
        "backend": backend,
        "names": None if names is None else _dump_labels(names),
        "columns": [
            column._asdict()
            | {
                "dtype": column.dtype._asdict() | {"declared": _dump_labels(column.dtype.declared)},
                "levels": _dump_labels(column.levels),
            }
            for column in columns
        ],
    }


def load(data: Any) -> _Parts:
    try:
        return _load(data)
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"The saved schema is not valid: {error!r}") from error


def _require(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"bad {what}")


def _load(data: Any) -> _Parts:
    backend = data["backend"]
    _require(backend in BACKENDS, "backend")
    _require(type(data["columns"]) is list and 0 < len(data["columns"]) <= MAX_COLUMNS, "columns")
    columns = tuple(map(_load_column, data["columns"]))
    if backend == "numpy":
        _require(data["names"] is None, "names")
        return columns, None, backend
    names = _load_labels(data["names"])
    _require(len(names) == len(columns), "number of names")
    _require(backend == "pandas" or all(type(name) is str for name in names), "names")
    return columns, names, backend


def _load_dtype(data: Any) -> Dtype:
    dtype = Dtype(**data)._replace(declared=_load_labels(data["declared"]))
    _require(dtype.storage in _STORAGES[dtype.kind], "storage type")
    _require(dtype.flavour in FLAVOURS and type(dtype.ordered) is bool, "column type")
    _require(
        dtype.zone is None or (dtype.kind == "datetime" and _ZONE.fullmatch(dtype.zone)), "zone"
    )
    return dtype


def _load_column(data: Any) -> Column:
    _require(set(data) == set(Column._fields), "column fields")
    dtype, levels = _load_dtype(data["dtype"]), _load_labels(data["levels"])
    column = Column(**data)._replace(dtype=dtype, levels=levels)
    _require(type(column.origin) is int and type(column.tick) is int, "origin or tick")
    if levels or dtype.kind in LABELS:
        _require(0 < len(levels) <= MAX_LEVELS and not any(map(is_missing, levels)), "levels")
        plain_column = column == Column(dtype, levels=levels)
        _require(plain_column and dtype.kind not in TIMES, "categorical column")
        _require(not dtype.declared or set(levels) <= set(dtype.declared), "declared levels")
        _require(tuple(column.decode(np.arange(len(levels)), dtype).tolist()) == levels, "levels")
    elif column.is_time:
        unit = unit_of(dtype.storage)
        _require(column.tick in NANOSECONDS.values() and column.tick >= unit, "tick")
        _require(column.origin % unit == 0 and abs(column.origin // unit) < 2**63, "origin")
    return column


def _dump_labels(labels: tuple[Any, ...]) -> list[Any]:
    return [dump_label(plain(label)) for label in labels]


def dump_label(label: Any) -> Any:
    """A name or level as itself, or as a list that starts with a tag."""
    if isinstance(label, float) and not math.isfinite(label):
        return ["float", str(label)]
    if label is None or isinstance(label, str | int | float):
        return label
    if isinstance(label, tuple):
        return ["tuple", *_dump_labels(label)]
    if isinstance(label, bytes):
        return ["bytes", label.hex()]
    if isinstance(label, Decimal):
        return ["decimal", str(label)]
    if isinstance(label, dt.date):
        return ["datetime" if isinstance(label, dt.datetime) else "date", label.isoformat()]
    if isinstance(label, dt.timedelta):
        return ["timedelta", label // dt.timedelta(microseconds=1)]
    if type(label).__name__ == "Interval":
        return ["interval", *_dump_labels((label.left, label.right)), label.closed]
    raise TypeError(f"The name or category {label!r} cannot be saved. Convert it to text.")


def _load_labels(data: Any) -> tuple[Any, ...]:
    _require(type(data) is list, "list of labels")
    labels = tuple(map(load_label, data))
    _require(len(set(labels)) == len(labels), "repeated labels")
    return labels


def load_label(data: Any) -> Any:
    if (
        data is None
        or type(data) in (str, int, bool)
        or (type(data) is float and math.isfinite(data))
    ):
        return data
    _require(type(data) is list, "label")
    return _TAGS[data[0]](*map(load_label, data[1:]))


def _interval(left: Any, right: Any, closed: Any) -> Any:
    import pandas as pd

    if isinstance(left, dt.datetime | dt.timedelta):
        left, right = pd.Index([left])[0], pd.Index([right])[0]
    return pd.Interval(left, right, closed)


_TAGS: dict[str, Any] = {
    "float": float,
    "tuple": lambda *parts: parts,
    "bytes": bytes.fromhex,
    "decimal": Decimal,
    "date": dt.date.fromisoformat,
    "datetime": dt.datetime.fromisoformat,
    "timedelta": lambda count: dt.timedelta(microseconds=count),
    "interval": _interval,
}

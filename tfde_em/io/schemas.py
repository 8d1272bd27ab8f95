"""What a schema from a file must satisfy, beyond the types of its fields."""

import operator
import re
from collections.abc import Sequence

import numpy as np

from tfde_em.io.checks import require
from tfde_em.tables.cells import is_missing
from tfde_em.tables.column import REASONS, Column, Ignored
from tfde_em.tables.dates import common_pattern
from tfde_em.tables.dtypes import (
    DATES,
    FLAVOURS,
    LABELS,
    MAX_SCALE,
    MONTH,
    NANOSECONDS,
    TIMES,
    Dtype,
    unit_of,
)
from tfde_em.tables.schema import Schema
from tfde_em.tables.sources import BACKENDS

_STORAGES = {
    "float": ["float16", "float32", "float64"],
    "integer": [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)] + ["object"],
    "decimal": ["object"],
    "date": ["datetime64[D]"],
    "datetime": [f"datetime64[{unit}]" for unit in NANOSECONDS],
    "duration": [f"timedelta64[{unit}]" for unit in NANOSECONDS],
    "boolean": ["bool"],
    "text": ["object"],
    "category": ["object"],
    "null": ["object"],
    "other": ["object"],
}
# The types that NumPy lacks, with the most digits of each.
_NAMED = {
    "integer": {"int128": 0, "uint128": 0},
    "decimal": {"decimal32": 9, "decimal64": 18, "decimal128": 38, "decimal256": 76},
}
# A name in the zone database, and never a path: the libraries open it as a file.
_ZONE = re.compile(r"[\w+\-:]+(/[\w+\-]+){0,3}")


def _check_distinct(labels: Sequence[object], what: str) -> None:
    require(len(set(labels)) == len(labels), f"{what} must differ from each other")


def check_dtype(dtype: Dtype) -> None:
    require(dtype.storage in _STORAGES.get(dtype.kind, ()), "a column's type is unknown")
    require(dtype.flavour in FLAVOURS, "a column's flavour is unknown")
    if dtype.name:
        most = _NAMED.get(dtype.kind, {}).get(dtype.name, -1)
        valid = dtype.is_exact and min(most, 1) <= dtype.precision <= most
        require(valid, "a column's type or precision is unknown")
    else:
        require(dtype.precision == 0, "only a decimal type has a precision")
    most = MAX_SCALE if dtype.kind == "decimal" else 0
    require(abs(dtype.scale) <= most, "a column's scale is not valid")
    if dtype.zone is not None:
        require(dtype.kind == "datetime" and _ZONE.fullmatch(dtype.zone), "a zone is not valid")
    if dtype.pattern:
        is_iso = common_pattern([dtype.pattern]) == dtype.pattern
        require(is_iso and dtype.kind in ("date", "datetime"), "a date's pattern is not valid")
    _check_distinct(dtype.declared, "declared levels")


def check_column(column: Column) -> None:
    dtype, levels = column.dtype, column.levels
    require(dtype.kind not in ("null", "other"), "a column's type cannot be modelled")
    if hours := column.hours:
        daily = dtype.kind in DATES and column.tick in NANOSECONDS.values() and not len(hours) % 2
        edges = [-1, *hours, min(hours[0], column.week) + column.week] if daily else [0, 0]
        require(all(map(operator.lt, edges, edges[1:])), "a column's hours are not valid")
    if levels or dtype.kind in LABELS:
        _check_distinct(levels, "levels")
        require(levels and not any(map(is_missing, levels)), "a category lacks a level")
        timeless = dtype.kind not in TIMES and (column.origin, column.tick) == (0, 1)
        require(timeless, "a category cannot be a time")
        require(not dtype.declared or set(levels) <= set(dtype.declared), "a level is undeclared")
        decoded = column.decode(np.arange(float(len(levels))), dtype)
        require(tuple(decoded.tolist()) == levels, "a level is not of its column's type")
    elif column.is_time:
        unit = unit_of(dtype.storage)
        ticks = *NANOSECONDS.values(), MONTH
        require(column.tick in ticks and column.tick >= unit, "a tick is not valid")
        require(
            column.origin % unit == 0 and abs(column.origin // unit) < 2**63,
            "a time's origin is not of its column's type",
        )


def check_ignored(column: Ignored) -> None:
    require(column.reason in REASONS, "the reason to leave a column out is unknown")


def check_schema(schema: Schema) -> None:
    require(schema.backend in BACKENDS, "the kind of table is unknown")
    require(schema.columns, "a schema needs a column")
    require((schema.names is None) == (schema.backend == "numpy"), "only a frame has names")
    positions = [column.position for column in schema.ignored]
    _check_distinct(positions, "ignored columns")
    width = len(schema.columns) + len(positions)
    require(all(0 <= position < width for position in positions), "an ignored column is misplaced")
    if schema.names is None:
        require(all(c.name == c.position for c in schema.ignored), "only a frame has names")
    else:
        require(len(schema.names) == len(schema.columns), "each column needs one name")
        _check_distinct(schema.all_labels, "names")
        texts = all(isinstance(name, str) for name in schema.all_labels)
        require(texts or schema.backend == "pandas", f"names must be text in {schema.backend}")
    require(set(schema.subject) <= set(schema.all_labels), "the subject's column is unknown")

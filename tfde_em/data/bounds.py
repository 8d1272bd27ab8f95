"""The bounds that a user gives for some columns."""

import math
from collections.abc import Iterator, Mapping, Sized
from numbers import Real

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.tables import ByColumn, Schema

Bounds = Mapping[int, tuple[float, float]]  # by position and in raw units; an open end is infinite


def raw_bounds(schema: Schema, bounds: ByColumn) -> Bounds:
    found = {}
    for column, ends in bounds.items():
        position = schema.position(column)
        if schema.levels[position]:
            raise ValueError(f"bounds names column {column!r}, which is categorical.")
        if isinstance(ends, str | set | Mapping) or not isinstance(ends, Sized) or len(ends) != 2:
            raise ValueError(f"The bounds of column {column!r} must be (low, high), not {ends!r}.")
        first, last = bounds[column]
        low = _raw_end(schema, position, first, -math.inf)
        high = _raw_end(schema, position, last, math.inf)
        if not low < high:
            raise ValueError(f"The bounds of column {column!r} must rise, but they are {ends!r}.")
        found[position] = low, high
    return found


def _raw_end(schema: Schema, position: int, end: object, open_end: float) -> float:
    if end is None:
        return open_end
    if isinstance(end, Real) and math.isinf(end):
        return float(end)
    return schema.raw_span(position, end)[open_end > 0]


def find_outside(bounds: Bounds, raw: Floats) -> Iterator[tuple[int, int]]:
    """The first (row, column) outside each column's bounds."""
    for j, (low, high) in bounds.items():
        for row in np.flatnonzero((raw[:, j] < low) | (raw[:, j] > high))[:1].tolist():
            yield row, j


def check_bounds(schema: Schema, bounds: Bounds, raw: Floats) -> None:
    faults = [
        f"Column {schema.labels[j]!r} holds {schema.decode_column(j, raw[row : row + 1, j])[0]}, "
        "which is outside its bounds."
        for row, j in find_outside(bounds, raw)
    ]
    if faults:
        raise ValueError(" ".join(faults) + " Widen the bounds, or drop those rows.")

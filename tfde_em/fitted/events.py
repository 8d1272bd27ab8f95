"""A user's event: a mapping from columns to a value, a range, or a list of values."""

import math
from collections.abc import Hashable, Iterable, Mapping
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.encodings import support
from tfde_em.fitted.model import Model
from tfde_em.fitted.outside import screen_event
from tfde_em.tables import Schema
from tfde_em.tables.cells import is_missing


class Constraint(NamedTuple):
    """What an event asks of one column."""

    ranges: Floats  # (piece, 2): raw and closed. A value is a range with equal ends
    kind: str  # "value", "range" or "list"
    given: object


def read_event(schema: Schema, event: Mapping[Any, Any]) -> dict[int, Constraint]:
    """By position. Raises for an unknown column or level, and for a misshapen range."""
    if not hasattr(event, "items"):
        raise TypeError(
            f"An event is a mapping from columns to values, ranges or lists, not {event!r}."
        )
    found = {}
    for column, given in event.items():
        if (position := schema.position(column)) in found:
            raise ValueError(f"The event names column {column!r} twice.")
        found[position] = _constraint(schema, position, given)
    return found


def _constraint(schema: Schema, position: int, given: Any) -> Constraint:
    if isinstance(given, np.ndarray) and not given.ndim:
        given = given[()]
    several = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping)
    if not several or _is_level(schema, position, given):
        first, last = schema.raw_span(position, given)
        return Constraint(np.array([[first, last]]), "value" if first == last else "range", given)
    if isinstance(given, tuple):
        return Constraint(_range(schema, position, given), "range", given)
    spans = [schema.raw_span(position, value) for value in given]
    return Constraint(np.array(spans, np.float64).reshape(-1, 2), "list", given)


def _is_level(schema: Schema, position: int, given: object) -> bool:
    try:
        return isinstance(given, Hashable) and given in schema.codes[position]
    except TypeError:  # a tuple that holds a list
        return False


def _range(schema: Schema, position: int, given: tuple[Any, ...]) -> Floats:
    label, levels = schema.labels[position], schema.columns[position].levels
    if levels and not all(isinstance(level, Real | Decimal) for level in levels):
        raise ValueError(
            f"Column {label!r} has no category {given!r}, and its categories have no ranges. "
            "Give several categories as a list."
        )
    if len(given) != 2:
        raise ValueError(
            f"A range of column {label!r} is (low, high), not {given!r}. Give several values as "
            "a list."
        )
    low, high = _end(schema, position, given[0], -1), _end(schema, position, given[1], 1)
    if low > high:
        raise ValueError(f"The range {given!r} of column {label!r} is reversed.")
    if not levels:
        return np.array([[low, high]] if low < math.inf and high > -math.inf else []).reshape(-1, 2)
    numbers = np.array(levels, np.float64)
    return np.flatnonzero((numbers >= low) & (numbers <= high))[:, None] + np.zeros(2)


def _end(schema: Schema, position: int, end: Any, side: int) -> float:
    if end is None:
        return side * math.inf
    if isinstance(end, float | np.floating) and math.isinf(end):
        return float(end)
    if schema.levels[position]:
        if isinstance(end, Real | Decimal) and not is_missing(end):
            return float(end)
    elif not is_missing(end):
        return schema.raw_span(position, end)[side > 0]
    raise ValueError(
        f"A range of column {schema.labels[position]!r} cannot end at {end!r}. Write None for an "
        "open end."
    )


class ImpossibleEventError(ValueError):
    """A column never takes the values that an event asks of it."""


def conditioned(model: Model, event: Mapping[Any, Any]) -> Model:
    """The columns that an event leaves, given it."""
    row, sets = np.full(model.schema.n_columns, np.nan), {}
    for position, (ranges, kind, given) in read_event(model.schema, event).items():
        encoding = model.encoder.columns[position]
        left = support.possible(encoding, ranges)
        if kind == "value":
            row[position] = ranges[0, 0]
            # Between two points of a grid, a value stands for the nearer.
            allowed = len(left) or (not encoding.closed and encoding.allows(ranges[0])[0])
        else:
            column = model.schema.columns[position]
            if not encoding.step and (column.is_time or column.dtype.kind == "integer"):
                # Draws will be rounded to the column's type, and must stay in the event.
                left = np.column_stack([np.ceil(left[:, 0]), np.floor(left[:, 1])])
                left, kind = left[left[:, 0] <= left[:, 1]], "list"
            sets[position] = left
            allowed = len(left if kind == "list" else support.with_mass(encoding, left))
        if not allowed:
            raise ImpossibleEventError(
                f"Column {model.schema.labels[position]!r} is never {given!r}, so the event has "
                f"probability zero. Its values: {model.column_account(position)}."
            )
    if not (keep := np.flatnonzero(np.isnan(row)).tolist()):
        raise ValueError("condition leaves no column: every one was given a value.")
    named = [*sets, *np.flatnonzero(~np.isnan(row)).tolist()]
    usual = screen_event(model.schema, model.encoder, row, sets)
    joint, of_values = (
        model.joint.given(keep, usual) if len(keep) < len(row) else (model.joint, 0.0)
    )
    joint, of_sets = joint.within({keep.index(position): sets[position] for position in sets})
    # No row holds a value that had to be moved or hidden.
    share = math.exp(of_values + of_sets) * np.array_equal(usual, row, equal_nan=True)
    return model.part(keep, joint, model.precision and model.precision.given(named, share))

"""Encoders as plain data."""

import math
from dataclasses import asdict, fields
from typing import Any

from tfde_em.encodings.encoder import Encoder, Encoding
from tfde_em.io.checks import checked_count, require

_UNLIMITED = {"floor": -math.inf, "far_limit": math.inf}  # null in a file


def dump(encoder: Encoder) -> list[dict[str, Any]]:
    return [
        {name: None if math.isinf(value) else value for name, value in asdict(column).items()}
        for column in encoder.columns
    ]


def load(data: list[dict[str, Any]]) -> Encoder:
    return Encoder(tuple(map(_load_column, data)))


def _load_column(data: dict[str, Any]) -> Encoding:
    require(set(data) == {field.name for field in fields(Encoding)}, "an encoding lacks a field")
    for name in ("center", "scale", "step", "penalty", *_UNLIMITED):
        if data[name] is not None or name not in _UNLIMITED:
            finite = type(data[name]) in (int, float) and math.isfinite(data[name])
            require(finite, f"an encoding's {name} must be a finite number")
    column = Encoding(**data | {k: v for k, v in _UNLIMITED.items() if data[k] is None})
    require(
        column.scale > 0 and column.step >= 0 and column.far_limit > 0,
        "an encoding's scale, step and limit must be positive",
    )
    require(type(column.whole) is type(column.provisional) is bool, "a flag must be true or false")
    require(column.step > 0 or not column.whole, "a whole column needs a step")
    if checked_count(column.n_levels, "an encoding's n_levels"):
        require(
            column == Encoding(column.n_levels, penalty=column.penalty) and column.penalty < 0,
            "a categorical encoding has a negative penalty and no scaling",
        )
    return column

"""Checks of what a file holds. Each raises ValueError."""

from collections.abc import Mapping
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

from tfde_em.arrays import Floats

_SCALARS: dict[object, tuple[type, ...]] = {
    bool: (bool, np.bool_),
    int: (int, np.integer),
    float: (int, float, np.integer, np.floating),
}


def require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def check_type(value: object, hint: object, what: str) -> None:
    """Check a value, and all that it contains, against an annotation."""
    if not _conforms(value, hint):
        raise ValueError(f"{what} must be of type {hint.__name__ if type(hint) is type else hint}")


def _conforms(value: object, hint: object) -> bool:
    if type(value) is hint:
        return True
    if hint in _SCALARS:
        return isinstance(value, _SCALARS[hint]) and (hint is bool or type(value) is not bool)
    origin = get_origin(hint) or hint
    parts = get_args(hint)
    if origin is Any:
        return True
    if origin in (Union, UnionType):
        return any(_conforms(value, part) for part in parts)
    if origin is Literal:
        return isinstance(value, str | int) and value in parts
    if hasattr(origin, "__value__"):  # a type alias, as NumPy's NDArray may be
        return _conforms(value, origin.__value__[parts] if parts else origin.__value__)
    if not isinstance(origin, type) or not isinstance(value, origin):
        return False
    if not parts:
        return True
    if isinstance(value, np.ndarray):
        (scalar,) = get_args(parts[1])
        return scalar is Any or np.issubdtype(value.dtype, scalar)
    if isinstance(value, Mapping):
        return all(_conforms(k, parts[0]) and _conforms(v, parts[1]) for k, v in value.items())
    if isinstance(value, tuple) and origin is tuple and parts[-1] is not ...:
        return len(value) == len(parts) and all(map(_conforms, value, parts))
    return isinstance(value, list | tuple | set) and all(
        _conforms(item, parts[0]) for item in value
    )


def checked_floats(array: object, what: str, *shape: int | None, finite: bool = True) -> Floats:
    """`array`, if it is float64 and has this shape, in which None allows any length."""
    if not isinstance(array, np.ndarray) or array.dtype != np.float64:
        raise ValueError(f"{what} must be an array of float64")
    require(
        array.ndim == len(shape)
        and all(wanted in (None, size) for wanted, size in zip(shape, array.shape, strict=True)),
        f"the shape of {what} is {array.shape}, not {str(shape).replace('None', 'any')}",
    )
    require(not finite or np.isfinite(array).all(), f"{what} must be finite")
    return array


def check_probabilities(array: Floats, what: str, axis: int = -1) -> None:
    require(
        ((array >= 0) & (array <= 1 + 1e-9)).all() and (np.abs(array.sum(axis) - 1) < 1e-9).all(),
        f"{what} must not be negative, and must sum to 1",
    )


def checked_count(number: object, what: str, least: int = 0) -> int:
    if type(number) is not int or not least <= number < 2**63:
        raise ValueError(f"{what} must be an integer of at least {least}")
    return number

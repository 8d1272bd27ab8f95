"""Checks of what a file holds."""

from typing import Any

import numpy as np

from tfde_em.arrays import Floats


def require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def checked_floats(array: Any, what: str, *shape: int | None, finite: bool = True) -> Floats:
    """`array`, if it is float64 and has this shape, in which None allows any length."""
    require(
        isinstance(array, np.ndarray) and array.dtype == np.float64,
        f"{what} must be an array of float64",
    )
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


def checked_count(number: Any, what: str, least: int = 0) -> int:
    require(
        type(number) is int and least <= number < 2**63,
        f"{what} must be an integer of at least {least}",
    )
    return int(number)

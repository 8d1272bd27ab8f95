"""Checks of arguments, with messages that name them."""

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import TypeGuard

import numpy as np

from tfde_em.tables import Cell

Seed = int | np.random.Generator | np.random.RandomState | None


def is_word(value: object, *words: str) -> bool:
    return isinstance(value, str) and value in words


def is_sequence(value: object) -> TypeGuard[Iterable[Cell]]:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def one_of(name: str, value: object, *words: str) -> str:
    if not is_word(value, *words):
        raise ValueError(f"{name} must be {' or '.join(map(repr, words))}, not {value!r}.")
    return str(value)


def whole_number(name: str, value: object, least: int = 1, also: str = "") -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}{also}, not {value!r}.")
    return int(value)


def number(
    name: str, value: object, zero: bool = False, below: float = math.inf, also: str = ""
) -> float:
    """A positive number, or with `zero` one that is not negative."""
    found = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (0 < found < below or (zero and found == 0)):
        bounds = "of at least 0" if zero else "above 0"
        if below < math.inf:
            bounds += f" and below {below:g}"
        raise ValueError(f"{name} must be a number {bounds}{also}, not {value!r}.")
    return found


def jobs(n_jobs: object) -> int | None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be a non-zero integer or None, not {n_jobs!r}.")
    return None if n_jobs is None else int(n_jobs)


def generator(random_state: Seed) -> np.random.Generator:
    """A generator of our own. One that the user passed is drawn from once."""
    if isinstance(random_state, np.random.Generator | np.random.RandomState):
        return np.random.default_rng(int.from_bytes(random_state.bytes(16)))
    if random_state is not None:
        whole_number("random_state", random_state, 0, ", a NumPy generator or None")
    return np.random.default_rng(random_state)

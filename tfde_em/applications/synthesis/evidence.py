"""What the searches for rules share: a significance threshold, and column statistics."""

import math
from collections.abc import Callable

import numpy as np

from tfde_em.arrays import Booleans, Floats, Integers

LEAST_ROWS = 20  # that keep a rule; fewer do not tell "always" from "mostly"
_FALSE_RULES = 1e-3  # the chance that independent columns yield any rule of one kind
_MOST_CELLS = 1 << 20  # bounds the memory of a batch


def threshold(n_candidates: float) -> float:
    """The surprise (minus the log of a p-value) that a rule needs, with Bonferroni's correction."""
    return math.log(max(n_candidates, 1) / _FALSE_RULES)


def unbroken(
    candidates: Integers, n_rows: int, breaks: Callable[[slice, Integers], Booleans]
) -> Integers:
    """The candidates that no row breaks. `breaks` gives an array of shape (rows, candidates).

    Most candidates fail in the first few rows, so the batches of rows start small and grow.
    """
    start, size = 0, 4
    while start < n_rows and len(candidates):
        candidates = candidates[~breaks(slice(start, start + size), candidates).any(axis=0)]
        start += size
        size = min(4 * size, 4 + _MOST_CELLS // max(len(candidates), 1))
    return candidates


def observed(values: Floats) -> Floats:
    return values[~np.isnan(values)]


def value_counts(block: Floats) -> list[Integers]:
    """For each column, how many rows hold each of its values, in ascending order of value."""
    return [np.unique(observed(column), return_counts=True)[1] for column in block.T]


def shares(values: Floats) -> Floats:
    """For each value, the share of all the values that equal it."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[codes] / len(values)


def ranks(values: Floats) -> Integers:
    """For each value, how many are smaller."""
    return np.sort(values, axis=None).searchsorted(values)

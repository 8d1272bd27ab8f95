"""What the searches for rules share."""

from collections.abc import Callable

import numpy as np

from tfde_em.arrays import Booleans, Floats, Integers

LEAST_ROWS = 20  # that keep a rule; fewer do not tell "always" from "mostly"
_MOST_CELLS = 1 << 20  # bounds the memory of a batch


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


def shares(values: Floats) -> Floats:
    """For each value, the share of all the values that equal it."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[codes] / len(values)

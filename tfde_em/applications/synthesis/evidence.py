"""What the searches for rules share: how unlikely chance must be, and a quick way to sift."""

import math
from collections.abc import Callable

import numpy as np

from tfde_em.arrays import Booleans, Floats, Integers

_FALSE_RULES = 1e-3  # the chance that independent columns yield any rule of one kind
_MOST_CELLS = 1 << 20


def threshold(n_candidates: float) -> float:
    """In nats: the surprise that a rule must bring, when so many were tried."""
    return math.log(max(n_candidates, 1) / _FALSE_RULES)


def unbroken(
    candidates: Integers, n_rows: int, breaks: Callable[[slice, Integers], Booleans]
) -> Integers:
    """The candidates that no row breaks. `breaks` gives (row, candidate); most fall at once."""
    start, size = 0, 4
    while start < n_rows and len(candidates):
        candidates = candidates[~breaks(slice(start, start + size), candidates).any(axis=0)]
        start += size
        size = min(4 * size, 4 + _MOST_CELLS // max(len(candidates), 1))
    return candidates


def shares(cells: Floats) -> Floats:
    """For each cell, the share of the cells that equal it."""
    _, values, counts = np.unique(cells, return_inverse=True, return_counts=True)
    return counts[values] / len(cells)

"""The one way to take a fair sample of a table's rows."""

import numpy as np

from tfde_em.arrays import Integers


def sample_rows(n_rows: int, size: int, rng: np.random.Generator | None = None) -> Integers:
    """Up to `size` row numbers in ascending order; without `rng`, the same each time.

    One comes from each of `size` equal stretches, so that a sorted table is covered evenly.
    """
    if n_rows <= size:
        return np.arange(n_rows)
    edges = np.linspace(0, n_rows, size + 1).astype(np.int64)
    return (rng or np.random.default_rng(0)).integers(edges[:-1], edges[1:])

"""A table's rows in limited memory: a fair sample of them, or all of them in chunks."""

from collections.abc import Iterator

import numpy as np

from tfde_em.arrays import Integers

_SAMPLE_BYTES = 40 << 20  # a fit holds a few copies, and should stay under 300 MB
_CHUNK_CELLS = 1 << 17  # so that a chunk stays in the cache


def row_slices(n_rows: int, width: int) -> Iterator[slice]:
    size = 1 + _CHUNK_CELLS // width
    return (slice(start, start + size) for start in range(0, n_rows, size))


def sample_size(width: int) -> int:
    """The most rows of a table that a fit copies."""
    return max(2000, _SAMPLE_BYTES // (8 * (width + 2)))


def sample_rows(n_rows: int, size: int, rng: np.random.Generator | None = None) -> Integers:
    """Up to `size` row numbers, ascending, in memory that does not grow with the table.

    With `rng`, rows are chosen independently of each other. Without, the choice is the same each
    time, and has one row from each of `size` equal stretches, so it covers a sorted table evenly.
    """
    if n_rows <= size:
        return np.arange(n_rows)
    if rng is None:
        edges = np.linspace(0, n_rows, size + 1).astype(np.int64)
        return np.random.default_rng(0).integers(edges[:-1], edges[1:])
    ample = size + 6 * int(size**0.5) + 20
    rows = rng.geometric(min(ample / n_rows, 1.0), 2 * ample).cumsum() - 1
    rows = rows[rows < n_rows]
    return np.delete(rows, rng.choice(len(rows), max(len(rows) - size, 0), replace=False))

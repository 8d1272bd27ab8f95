"""Rows and weights."""

import numpy as np
from numpy.typing import ArrayLike

from tfde_em.arrays import Floats
from tfde_em.tables.sources import Table, open_table


def count_rows(X: Table) -> int:
    """The number of rows of a table, which must have two dimensions and at least one cell."""
    n_rows = open_table(X).n_rows
    check_rows(n_rows)
    return n_rows


def check_rows(n_rows: int) -> None:
    if n_rows == 0:
        raise ValueError("The table has no rows: 0 sample(s) while a minimum of 1 is required.")


def take_rows(X: Table, index: slice | ArrayLike) -> Table:
    """The rows at some positions, or under a boolean mask, as the same kind of table."""
    if not isinstance(index, slice):
        index = np.asarray(index)
        index = np.flatnonzero(index) if index.dtype == bool else index.astype(np.int64, copy=False)
    source = open_table(X)
    return source.restore(source.take(index))


def read_weights(sample_weight: ArrayLike | None, n_rows: int) -> Floats | None:
    """One valid float64 weight for each row, in a new array. A single number serves all rows."""
    check_rows(n_rows)
    if sample_weight is None:
        return None
    if isinstance(sample_weight, str):
        raise TypeError(f"sample_weight takes the weights themselves, as in X[{sample_weight!r}].")
    given = np.asarray(sample_weight)
    if given.dtype.kind not in "fiubO":
        raise TypeError(f"sample_weight must hold real numbers, not {given.dtype}.")
    if given.shape not in ((), (n_rows,)):
        raise ValueError(f"sample_weight has shape {given.shape}, but ({n_rows},) is expected.")
    weights = np.broadcast_to(given, n_rows).astype(np.float64)
    if not np.isfinite(weights).all():
        raise ValueError("sample_weight must be finite, but it contains NaN or infinity.")
    if weights.min() < 0:
        raise ValueError("sample_weight must not be negative.")
    if weights.max() == 0:
        raise ValueError("All weights are zero: sample_weight needs at least one positive number.")
    return weights

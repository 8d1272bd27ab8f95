"""Arrays, masked arrays, memory maps, nested lists and whatever NumPy can convert."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tfde_em.tables import cells
from tfde_em.tables.dtypes import Dtype, describe_numpy
from tfde_em.tables.sources.base import Patch, Rows, Source


class ArraySource(Source):
    backend = "numpy"

    def __init__(self, X: Any) -> None:
        self.mask: np.ndarray | None = None
        table = X if type(X) is np.ndarray else _as_array(X)
        if table.ndim != 2:
            raise ValueError(
                f"Expected a 2-D table, got a {table.ndim}-D {type(X).__name__}. Reshape your data "
                "with X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row."
            )
        if table is not X and hasattr(X, "_mask"):
            self.mask = np.broadcast_to(np.ma.getmask(X), table.shape)
            if table.dtype == object:
                table = np.where(self.mask, np.array(None), table)
        super().__init__(table)
        self.all_numbers = table.dtype.kind in "fiu"

    @property
    def holds_objects(self) -> bool:
        return self.table.dtype.kind == "O"

    def _describe(self) -> Iterable[tuple[Any, Dtype | None]]:
        native = self.table.dtype
        if native.kind != "O":
            return [(native, describe_numpy(native))] * self.n_columns
        return [(native, cells.describe_cells(c.tolist(), j)) for j, c in enumerate(self.table.T)]

    def numbers(self, rows: Rows, positions: list[int] | None = None) -> np.ndarray:
        block = _select(self.table, rows, positions)
        if block.dtype.kind == "O":
            return cells.to_numbers(block.ravel()).reshape(block.shape)
        block = block.astype(np.float64, copy=False)
        if self.mask is None:
            return block
        return np.where(_select(self.mask, rows, positions), np.nan, block)

    def times(self, rows: Rows, position: int) -> np.ndarray:
        column, dtype = self.table[rows, position], self.dtypes[position]
        if column.dtype.kind == "O":
            return cells.to_times(column, dtype)
        times = column.astype(dtype.storage)
        if self.mask is not None:
            times[self.mask[rows, position]] = "NaT"
        return times

    def labels(self, rows: Rows, position: int) -> tuple[np.ndarray, list[Any]]:
        column = self.table[rows, position]
        if column.dtype.kind in "fiub":
            distinct = np.unique(column)
            codes, labels = distinct.searchsorted(column), distinct.tolist()
        else:
            codes, labels = cells.factorize(column.tolist())
        if self.mask is not None:
            codes[self.mask[rows, position]] = -1
        return codes, labels

    def take(self, rows: Rows) -> Any:
        taken = self.table[rows]
        return taken if self.mask is None else np.ma.array(taken, mask=self.mask[rows].copy())

    def wrap(self, matrix: np.ndarray) -> Any:
        return matrix

    def patched(self, patches: Iterable[Patch]) -> Any:
        table = self.table.copy()
        for position, gaps, values, dtype in patches:
            if table.dtype.kind in "US" and dtype.kind == "text":
                table = table.astype(np.result_type(table, np.array(values.tolist())), copy=False)
            elif (table.dtype.kind in "fiu") != (values.dtype.kind in "fiu") or (
                table.dtype.kind in "OUS"
            ):
                table, values = table.astype(object, copy=False), cells.to_objects(values, dtype)
            table[gaps, position] = values
        return table if self.mask is None else np.ma.array(table, mask=False)

    @staticmethod
    def build(names: Sequence[Any], columns: list[np.ndarray], dtypes: list[Dtype]) -> Any:
        if any(dtype.flavour == "object" or dtype.kind == "text" for dtype in dtypes):
            columns = list(map(cells.to_objects, columns, dtypes))
        table = np.stack(columns, axis=1)
        return table.astype(np.float64, copy=False) if table.dtype.kind == "f" else table

    @classmethod
    def build_floats(cls, names: Sequence[Any], matrix: np.ndarray) -> Any:
        return matrix


def _as_array(X: Any) -> np.ndarray:
    if hasattr(X, "nnz"):
        raise TypeError("A sparse matrix is not supported. Convert it with X.toarray().")
    if hasattr(X, "collect") and not hasattr(X, "__array__"):
        raise TypeError("A lazy frame is not supported. Call its collect() first.")
    try:
        table = np.asarray(X)
    except ValueError as error:
        raise ValueError(f"X is not a table with rows of equal length: {error}") from error
    # NumPy would turn the numbers beside text into text, and booleans beside numbers into numbers.
    if isinstance(X, list | tuple) and table.ndim == 2 and table.size:
        booleans = table.dtype.kind != "b" and any(isinstance(c, bool | np.bool_) for c in X[0])
        if booleans or table.dtype.kind in "US":
            return np.array(X, dtype=object)
    return table


def _select(table: np.ndarray, rows: Rows, positions: list[int] | None) -> np.ndarray:
    if isinstance(rows, slice):
        return table[rows] if positions is None else table[rows, positions]
    if positions is not None:
        return table[rows[:, None], positions]
    # `take` is faster, but would copy the whole of a table in any other layout.
    direct = table.flags.c_contiguous and table.flags.aligned
    return table.take(rows, axis=0) if direct else table[rows]

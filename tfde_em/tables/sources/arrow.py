"""Arrow tables."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa

from tfde_em.tables import cells
from tfde_em.tables.dtypes import Dtype
from tfde_em.tables.sources import columnar
from tfde_em.tables.sources.base import Patch, Rows, Source

_STRINGS = {"large": pa.large_string(), "view": pa.string_view(), "": pa.string()}


class ArrowSource(Source):
    backend = "pyarrow"
    all_numbers = False

    def __init__(self, table: pa.Table) -> None:
        super().__init__(table)
        self.names = tuple(table.column_names)

    def _describe(self) -> Iterable[tuple[Any, Dtype | None]]:
        return [(native, describe(native)) for native in self.table.schema.types]

    def _column(self, rows: Rows, position: int) -> pa.ChunkedArray:
        column = self.table.column(position)
        if column.type == pa.string_view():  # which few of Arrow's functions accept
            if isinstance(rows, slice):
                return column[rows].cast(pa.large_string())
            column = column.cast(pa.large_string())
        return column[rows] if isinstance(rows, slice) else column.take(rows)

    def declared(self, position: int) -> tuple[Any, ...]:
        chunks = self.table.column(position).chunks
        levels = (level for chunk in chunks for level in chunk.dictionary.drop_null().to_pylist())
        return tuple(dict.fromkeys(levels))

    def numbers(self, rows: Rows, positions: list[int] | None = None) -> np.ndarray:
        chosen = range(self.n_columns) if positions is None else positions
        columns = [self._column(rows, j).to_numpy() for j in chosen]
        return np.array(columns, dtype=np.float64).T

    def times(self, rows: Rows, position: int) -> np.ndarray:
        return self._column(rows, position).to_numpy()

    def labels(self, rows: Rows, position: int) -> tuple[np.ndarray, list[Any]]:
        column = self._column(rows, position).combine_chunks().dictionary_encode()
        codes = column.indices.cast(pa.int64()).fill_null(-1)
        return codes.to_numpy(), column.dictionary.to_pylist()

    def take(self, rows: Rows) -> Any:
        columns = [self._column(rows, j) for j in range(self.n_columns)]
        return pa.table(columns, names=self.names).cast(self.table.schema)

    def wrap(self, matrix: np.ndarray) -> Any:
        return pa.table(list(matrix.T), names=self.names)

    def patched(self, patches: Iterable[Patch]) -> Any:
        table = self.table
        for position, gaps, values, dtype in patches:
            field, new = table.field(position), to_arrow(values, dtype)
            if not gaps.all():
                old = self._column(slice(None), position).combine_chunks()
                both = pa.concat_arrays([old, new.cast(old.type)])
                new = both.take(cells.merge_order(gaps)).cast(field.type)
            table = table.set_column(position, field.with_type(new.type), new)
        return table

    @staticmethod
    def build(names: Sequence[Any], columns: list[np.ndarray], dtypes: list[Dtype]) -> Any:
        return pa.table(list(map(to_arrow, columns, dtypes)), names=list(names))


@lru_cache(maxsize=256)
def describe(native: pa.DataType) -> Dtype | None:
    if pa.types.is_null(native):
        return Dtype("null")
    if pa.types.is_dictionary(native):
        return Dtype("category", ordered=native.ordered)
    for flavour, string in _STRINGS.items():
        if native == string:
            return Dtype("text", flavour=flavour)
    return columnar.describe(nw.Schema.from_arrow({"": native})[""])


def to_arrow(values: np.ndarray, dtype: Dtype) -> pa.Array:
    if dtype.kind == "category":
        levels = cells.with_levels(dtype.declared, values)
        codes = cells.factorize(levels + values.tolist())[0][len(levels) :]
        return pa.DictionaryArray.from_arrays(codes.astype(np.int32), levels, ordered=dtype.ordered)
    if dtype.kind == "text":
        return pa.array(values, _STRINGS.get(dtype.flavour, pa.string()))
    array = pa.array(values)
    return array.cast(pa.timestamp(array.type.unit, dtype.zone)) if dtype.zone else array

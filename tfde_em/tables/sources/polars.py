"""polars frames."""

from collections.abc import Hashable, Iterable, Sequence
from decimal import Decimal
from functools import cached_property, lru_cache

import numpy as np
import polars as pl

from tfde_em.arrays import Floats, Integers
from tfde_em.tables import cells
from tfde_em.tables.cells import Cell
from tfde_em.tables.dtypes import OTHER, Dtype
from tfde_em.tables.sources.base import NewColumn, Patch, RowIndex, Source

_PLAIN = {pl.Float64, pl.Float32, pl.Int64, pl.Int32, pl.Int16, pl.Int8, pl.UInt32, pl.UInt8}
# By name, since only recent releases of polars have them all.
_TYPES = {
    "Null": Dtype("null"),
    "Boolean": Dtype("boolean", "bool"),
    "String": Dtype("text"),
    "Categorical": Dtype("category"),
    "Enum": Dtype("category", flavour="enum", ordered=True),
    "Date": Dtype("date", "datetime64[D]"),
    "Int128": Dtype("integer", name="int128"),
    "UInt128": Dtype("integer", name="uint128"),
}
_NAMES = {dtype: name for name, dtype in _TYPES.items()}
_MOST_DIGITS = 38  # of a Decimal
# Below this many rows, a Python loop beats starting polars' engine.
_FEW_ROWS = 2_000
_FEW_CELLS = 2**21  # a frame of no more is converted to an array at once


class PolarsSource(Source):
    backend = "polars"

    def __init__(self, frame: pl.DataFrame) -> None:
        super().__init__(frame)
        self.names = tuple(frame.columns)
        self._natives = frame.dtypes
        types = set(map(type, self._natives))
        self.all_numbers = types <= _PLAIN
        self.all_floats = types == {pl.Float64}

    def _describe(self, position: int) -> Dtype:
        return _describe(self._natives[position])

    def declared(self, position: int) -> tuple[Hashable, ...]:
        native = self._natives[position]
        return tuple(native.categories) if isinstance(native, pl.Enum) else ()

    def numbers(self, rows: RowIndex, positions: list[int] | None = None) -> Floats:
        frame = self.table
        if positions is None and self.all_numbers and isinstance(rows, slice):
            return self._all_columns(rows)
        if positions is not None:
            frame = pl.DataFrame([frame.to_series(j) for j in positions])
        frame = frame[rows]
        if not (self.all_numbers or _PLAIN.issuperset(map(type, frame.dtypes))):
            frame = frame.cast(pl.Float64)
        return frame.to_numpy().astype(np.float64, copy=False)

    def _all_columns(self, rows: slice) -> Floats:
        # Each conversion has a cost for every column, so a small frame is converted only once.
        # Columns that lie a power of two apart evict each other from the cache as rows are read,
        # so such a frame is converted in chunks, and a chunk takes one row more than it needs.
        start, stop, step = rows.indices(self.n_rows)
        small = self.n_rows * self.n_columns <= _FEW_CELLS and self.n_rows % 64
        if small:
            return self._converted[rows]
        first = max(start - 1, 0)
        block = self.table[first : stop + (first == start)].to_numpy()
        return block[start - first : stop - first : step].astype(np.float64, copy=False)

    @cached_property
    def _converted(self) -> Floats:
        return self.table.to_numpy().astype(np.float64, copy=False)

    def times(self, rows: RowIndex, position: int) -> np.ndarray:
        return self.table.to_series(position)[rows].to_numpy()

    def labels(self, rows: RowIndex, position: int) -> tuple[Integers, list[Cell]]:
        column = self.table.to_series(position)[rows]
        if len(column) < _FEW_ROWS:
            return cells.factorize(column.to_list())
        if self.dtype(position).kind == "category":
            column = column.cast(pl.String)
        distinct = column.unique(maintain_order=True)
        codes = column.replace_strict(distinct, pl.Series(np.arange(len(distinct))))
        return codes.to_numpy(), distinct.to_list()

    def take(self, rows: RowIndex) -> pl.DataFrame:
        return self.table[rows]

    def patched(self, patches: Iterable[Patch]) -> pl.DataFrame:
        columns = self.table.get_columns()
        for position, gaps, values, dtype in patches:
            old, new = columns[position], _series(values, dtype)
            if not gaps.all():
                native = new.dtype if dtype.flavour == "enum" else old.dtype
                new = pl.concat([old.cast(native), new.cast(native)]).gather(
                    cells.merge_order(gaps)
                )
            columns[position] = new.alias(old.name)
        return pl.DataFrame(columns)

    @staticmethod
    def build(names: Sequence[Hashable], columns: list[NewColumn]) -> pl.DataFrame:
        built = []
        for name, (values, dtype, gaps) in zip(names, columns, strict=True):
            series = _series(values, dtype).alias(str(name))
            if gaps is not None:
                series = series.clear(1).append(series)[np.where(gaps, 0, 1 + np.arange(len(gaps)))]
            built.append(series)
        return pl.DataFrame(built)

    @classmethod
    def build_floats(cls, names: Sequence[Hashable], matrix: Floats) -> pl.DataFrame:
        return pl.from_numpy(matrix, schema=list(map(str, names)), orient="row")


@lru_cache(maxsize=256)
def _describe(native: pl.DataType) -> Dtype:
    if isinstance(native, pl.Decimal):
        precision = native.precision or _MOST_DIGITS
        return Dtype("decimal", name="decimal128", precision=precision, scale=native.scale)
    if isinstance(native, pl.Datetime):
        return Dtype("datetime", f"datetime64[{native.time_unit}]", zone=native.time_zone)
    if isinstance(native, pl.Duration):
        return Dtype("duration", f"timedelta64[{native.time_unit}]")
    name = native.base_type().__name__
    if native.is_numeric() and name not in _TYPES:
        return Dtype("float" if native.is_float() else "integer", name.lower())
    return _TYPES.get(name, OTHER)


def _series(values: np.ndarray, dtype: Dtype) -> pl.Series:
    if values.dtype.kind in "Mm" and dtype.kind != "date":
        fine = np.promote_types(values.dtype, f"{values.dtype.kind}8[ms]")  # its coarsest unit
        series = pl.Series(values.astype(fine))
        return series.dt.convert_time_zone(dtype.zone) if dtype.zone else series
    if values.dtype.kind != "O":
        return pl.Series(values)
    if dtype.name.endswith("int128"):
        return pl.Series(values.tolist(), dtype=getattr(pl, _NAMES[dtype]))
    if 0 <= dtype.scale <= dtype.precision <= _MOST_DIGITS and dtype.precision:
        texts = pl.Series([f"{Decimal(value):f}" for value in values], dtype=pl.String)
        return texts.cast(pl.Decimal(dtype.precision, dtype.scale))
    series = pl.Series(values.tolist(), dtype=None if len(values) else pl.String)
    if dtype.kind != "category" or series.dtype != pl.String:
        return series
    if dtype.flavour == "enum" or dtype.ordered:
        return series.cast(pl.Enum(pl.Series(cells.with_levels(dtype.declared, values))))
    return series.cast(pl.Categorical)

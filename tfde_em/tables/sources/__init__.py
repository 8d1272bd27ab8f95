"""One adapter for each kind of table. A frame library is imported only when it is needed."""

import sys
from collections.abc import Mapping

from tfde_em.tables.sources.array import ArraySource, RowSource
from tfde_em.tables.sources.base import ALL, NewColumn, RowIndex, Source, Table

__all__ = [
    "ALL",
    "BACKENDS",
    "NewColumn",
    "RowIndex",
    "RowSource",
    "Source",
    "Table",
    "is_dask",
    "open_table",
    "source_class",
]

_FRAMES = {"pandas": "DataFrame", "polars": "DataFrame", "pyarrow": "Table"}
BACKENDS = ("numpy", *_FRAMES)


def source_class(backend: str) -> type[Source]:
    if backend == "pandas":
        from tfde_em.tables.sources.pandas import PandasSource

        return PandasSource
    if backend == "polars":
        from tfde_em.tables.sources.polars import PolarsSource

        return PolarsSource
    if backend == "pyarrow":
        from tfde_em.tables.sources.arrow import ArrowSource

        return ArrowSource
    return ArraySource


def is_dask(X: Table) -> bool:
    return type(X).__module__.startswith("dask.")


def _is(X: Table, library: str, name: str) -> bool:
    return isinstance(X, getattr(sys.modules.get(library), name, ()))


def open_table(X: Table) -> Source:
    """Wrap a table without copying it, and check its shape."""
    if hasattr(type(X), "__array_interface__"):
        return ArraySource(X)
    if hasattr(type(X), "nnz"):  # some of which are dicts
        raise TypeError("A sparse matrix is not supported. Convert it with X.toarray().")
    if isinstance(X, Mapping) or _is(X, "pandas", "Series"):
        return RowSource(X)
    for backend, frame in _FRAMES.items():
        if _is(X, backend, frame):
            return source_class(backend)(X)
    if _is(X, "pyarrow", "RecordBatch"):
        source = open_table(sys.modules["pyarrow"].Table.from_batches([X]))
        source.restore = lambda table: type(X).from_arrays(
            [column.combine_chunks() for column in table.columns], schema=table.schema
        )
        return source
    if _is(X, "narwhals", "DataFrame"):
        source = open_table(X.to_native())
        source.restore = sys.modules[type(X).__module__.removesuffix(".dataframe")].from_native
        return source
    if is_dask(X):
        raise TypeError(
            "Only a density's fit, score_samples, score, bic and aic take a Dask collection. "
            "Run this on each part, with map_partitions on a frame or map_blocks on an array, "
            "or call compute() first."
        )
    if hasattr(X, "collect") and not hasattr(X, "__array__"):
        raise TypeError("A lazy frame is not supported. Call its collect() first.")
    if any(hasattr(X, names) for names in ("columns", "column_names", "colnames")):
        raise TypeError(
            f"A {type(X).__module__}.{type(X).__name__} has column names that cannot be read. "
            "Convert it to a pandas or polars frame, or an Arrow table."
        )
    return ArraySource(X)

"""One adapter for each kind of table. A frame library is imported only when it is needed."""

import sys
from typing import Any

from tfde_em.tables.sources.array import ArraySource
from tfde_em.tables.sources.base import Rows, Source

__all__ = ["BACKENDS", "Rows", "Source", "is_dask", "open_table", "source_class"]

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


def is_dask(X: Any) -> bool:
    return type(X).__module__.startswith("dask.")


def open_table(X: Any) -> Source:
    """Wrap a table without copying it, and check its shape."""
    if not hasattr(type(X), "__array_interface__"):
        for backend, frame in _FRAMES.items():
            if isinstance(X, getattr(sys.modules.get(backend), frame, ())):
                return source_class(backend)(X)
        if is_dask(X):
            raise TypeError(
                "Only a density's fit, score_samples, score, bic and aic take a Dask collection. "
                "Run this on each part, with map_partitions on a frame or map_blocks on an array, "
                "or call compute() first."
            )
    return ArraySource(X)

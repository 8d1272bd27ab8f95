"""A Dask array or frame as a list of tables. Only this module imports Dask."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import TypeVar

import dask
import numpy as np
from dask.delayed import Delayed

from tfde_em.tables import dates
from tfde_em.tables.column import MAX_LEVELS
from tfde_em.tables.dtypes import EXACT, LABELS, NANOSECONDS, TIMES, unit_of
from tfde_em.tables.inference import named_positions
from tfde_em.tables.inputs import take_rows
from tfde_em.tables.sources import ALL, Table, open_table

T = TypeVar("T")
_FAN_IN = 8  # results that one task combines
_FOR_SCALE = 32  # cells kept of a column that is nearly all missing, or nearly all one value


class Partitions:
    """Functions run where a partition is, on the active scheduler. A fold skips empty ones."""

    def __init__(self, X: Table) -> None:
        if X.ndim != 2:
            raise ValueError(f"Expected a 2-D table, got a {X.ndim}-D Dask {type(X).__name__}.")
        self._is_frame = hasattr(X, "columns")
        width = len(X.columns) if self._is_frame else X.shape[1]
        if math.isnan(width):
            raise ValueError("The array's width is unknown. Call its compute_chunk_sizes() first.")
        self.n_columns = int(width)
        self._table = X if self._is_frame else X.rechunk({1: -1})

    @cached_property
    def _parts(self) -> list[Delayed]:
        parts = self._table.to_delayed()
        return list(parts if self._is_frame else parts[:, 0])

    def _folded(self, function: Callable[[Table], T], combine: Callable[[list[T]], T]) -> Delayed:
        # One copy of the function, and of the model in it, goes to each worker.
        shared = dask.delayed(partial(_unless_empty, function), traverse=False)
        level = [dask.delayed(operator.call)(shared, part) for part in self._parts]
        while len(level) > 1:
            groups = (level[first : first + _FAN_IN] for first in range(0, len(level), _FAN_IN))
            level = [dask.delayed(partial(_combined, combine))(*group) for group in groups]
        return level[0]

    def fold(self, function: Callable[[Table], T], combine: Callable[[list[T]], T]) -> T:
        """One round: each partition's result, combined on the workers in a fixed order."""
        return _present(self._folded(function, combine).compute())

    def survey(self, categorical: object) -> tuple[list[int], Table]:
        """One round: each partition's length, and the representatives of the whole table."""
        found = self._folded(
            partial(_representatives, categorical), partial(_merge_representatives, categorical)
        )
        lengths, representatives = dask.compute(list(map(dask.delayed(len), self._parts)), found)
        return lengths, _present(representatives)

    def take(self, lengths: Sequence[int], chosen: np.ndarray) -> Table:
        """One round: the rows at some ascending positions, in memory."""
        starts = np.cumsum([0, *lengths])
        shares = np.split(chosen, chosen.searchsorted(starts[1:-1]))
        wanted = zip(self._parts, shares, starts, strict=False)
        taken = [dask.delayed(take_rows)(part, rows - at) for part, rows, at in wanted if len(rows)]
        return _stack(dask.compute(*taken))

    def map_rows(self, function: Callable[[Table], np.ndarray]) -> Table:
        """A float for each row, lazily: a Dask array, or a series with the frame's index."""
        if self._is_frame:
            return self._table.map_partitions(partial(_series, function), meta=(None, "f8"))
        return self._table.map_blocks(function, drop_axis=1, meta=np.empty(0))


def with_representatives(sample: Table, representatives: Table, categorical: object) -> Table:
    """The sample, then those of the representatives that show something that it does not."""
    both = _stack([sample, representatives])
    return take_rows(
        both, np.union1d(np.arange(len(sample)), find_representatives(both, categorical))
    )


def _stack(tables: Sequence[Table]) -> Table:
    if isinstance(tables[0], np.ndarray):
        return (np.ma if any(map(np.ma.isMaskedArray, tables)) else np).concatenate(tables)
    from dask.dataframe.dispatch import concat  # unlike pandas' own, it unites categories

    return concat([table.reset_index(drop=True) for table in tables])


def _present(result: T | None) -> T:
    if result is None:
        raise ValueError("The table has no rows: every partition is empty.")
    return result


def _unless_empty(function: Callable[[Table], T], part: Table) -> T | None:
    return function(part) if len(part) else None


def _combined(combine: Callable[[list[T]], T], *results: T | None) -> T | None:
    present = [result for result in results if result is not None]
    return combine(present) if present else None


def _representatives(categorical: object, table: Table) -> Table:
    return take_rows(table, find_representatives(table, categorical))


def _merge_representatives(categorical: object, tables: list[Table]) -> Table:
    return _representatives(categorical, _stack(tables))


def _series(function: Callable[[Table], np.ndarray], part: Table) -> Table:
    import pandas as pd

    return pd.Series(function(part), index=part.index)


def find_representatives(X: Table, categorical: object) -> np.ndarray:
    """The positions of a few rows that show what a sample could miss.

    That may be a level, a fraction, a sign or a finer time. Each row is the first of its kind, so
    they can be found part by part and then merged.
    """
    source = open_table(X)
    source.check_names()
    named = named_positions(source, categorical)
    found = [np.zeros(1, np.int64)]
    for position in range(source.n_columns):
        dtype = source.dtype(position)
        if dtype.kind in ("null", "other"):
            found.append(_first(~source.missing(position)))
        elif dtype.kind in TIMES:
            found += _of_times(source.times(ALL, position), dtype.zone)
        elif dtype.kind in LABELS or position in named:
            firsts = np.unique(source.labels(ALL, position)[0], return_index=True)[1]
            found.append(np.sort(firsts)[: 2 * MAX_LEVELS])  # enough to be refused
        else:
            found += _of_numbers(np.ascontiguousarray(source.numbers(ALL, [position])[:, 0]))
    return np.unique(np.concatenate(found))


def _first(mask: np.ndarray, count: int = 1) -> np.ndarray:
    return np.flatnonzero(mask)[:count].copy()


def _of_any(cells: np.ndarray, observed: np.ndarray) -> Iterator[np.ndarray]:
    yield _first(observed, _FOR_SCALE)
    yield _first(observed & (cells != cells[observed.argmax()]), _FOR_SCALE)
    yield _first(observed & (cells < 0))


def _of_numbers(cells: np.ndarray) -> Iterator[np.ndarray]:
    yield from _of_any(cells, ~np.isnan(cells))
    yield from map(_first, (np.floor(cells) < cells, np.abs(cells) >= EXACT, np.isinf(cells)))


def _of_times(times: np.ndarray, zone: str | None) -> Iterator[np.ndarray]:
    stamps = times.view(np.int64)
    observed = ~np.isnat(times)
    unit = unit_of(times.dtype)
    yield from _of_any(stamps, observed)
    for tick in (tick for tick in NANOSECONDS.values() if tick > unit):
        phases = stamps % (tick // unit)
        yield _first(observed & (phases != phases[observed.argmax()]))
    if times.dtype.kind == "M":
        # Local midnights and calendar months can be only where every time is on a quarter hour.
        quarters = not (stamps[observed] % max(900 * 10**9 // unit, 1)).any()
        clocks = dates.to_local(times, zone) if zone and quarters else times
        for days, period in ((0, "D"), (0, "M"), (1, "M")):
            shifted = clocks + np.timedelta64(days, "D")
            yield _first(observed & (shifted.astype(f"datetime64[{period}]") != shifted))

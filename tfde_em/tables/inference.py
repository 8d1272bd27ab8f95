"""A schema from training rows."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from tfde_em.tables import text
from tfde_em.tables.cells import is_missing, plain
from tfde_em.tables.column import MAX_COLUMNS, MAX_LEVELS, Column, empty_column, infinite_cell
from tfde_em.tables.dtypes import LABELS, NANOSECONDS, NUMBERS, TIMES, unit_of
from tfde_em.tables.scan import SAMPLE_ROWS, Scan
from tfde_em.tables.schema import Schema, find_column
from tfde_em.tables.sources import Rows, Source, open_table
from tfde_em.tables.spread import Spread, measure, tally

_CHUNK_CELLS = 2**18
_SAMPLE_COLUMNS = 64


def infer_schema(X: Any, categorical: Any = None, weights: np.ndarray | None = None) -> Schema:
    """Learn each column's kind, levels and scaling. Rows of weight 0 play no part."""
    source = open_table(X)
    source.check_names()
    if source.n_columns > MAX_COLUMNS:
        raise ValueError(
            f"The table has {source.n_columns} columns, but the limit is {MAX_COLUMNS}. "
            "Select fewer, or transpose it if its rows are the variables."
        )
    if weights is not None and not weights.all() and source.holds_objects:
        # The type of a column of objects depends on its cells.
        kept = np.flatnonzero(weights)
        source, weights = open_table(source.take(kept)), weights[kept]
    named = named_positions(source, categorical)
    scan = Scan(source, weights)

    columns, numeric = {}, []
    for position, dtype in enumerate(source.dtypes):
        if dtype.kind == "null":
            raise empty_column(source.label(position))
        if dtype.kind in TIMES:
            if position in named:
                raise ValueError(
                    f"Column {source.label(position)!r} holds dates or durations, so it cannot be "
                    "named in `categorical`. Convert it to text first."
                )
            columns[position] = _time_column(scan, position)
        elif dtype.kind in LABELS or position in named:
            columns[position] = _categorical_column(scan, position, position in named)
        else:
            numeric.append(position)
    if numeric:
        columns.update(zip(numeric, _numeric_columns(scan, numeric), strict=True))
    return Schema(tuple(columns[j] for j in range(source.n_columns)), source.names, source.backend)


def named_positions(source: Source, categorical: Any) -> set[int]:
    if categorical is None:
        return set()
    if isinstance(categorical, str) or not isinstance(categorical, Iterable):
        categorical = [categorical]
    positions = {source.label(j): j for j in range(source.n_columns)}
    return {find_column(positions, column) for column in categorical}


def _categorical_column(scan: Scan, position: int, named: bool) -> Column:
    source = scan.source
    label, dtype = source.label(position), source.dtypes[position]
    totals: dict[Any, float] = {}
    n_rows = 0.0
    for rows in scan.chunks():
        codes, labels = source.labels(rows, position)
        weights, counts = (
            np.bincount(codes.astype(np.intp) + 1, each, len(labels) + 1)[1:].tolist()
            for each in scan.weigh(rows)
        )
        for level, weight, count in zip(labels, weights, counts, strict=True):
            if count and not is_missing(level):
                totals[plain(level)] = totals.get(level, 0.0) + weight
                n_rows += count
        if len(totals) > MAX_LEVELS:
            break

    if not totals:
        raise empty_column(label)
    if math.inf in totals or -math.inf in totals:
        raise infinite_cell(label)
    if dtype.kind == "text" and not named:
        text.check_not_numbers(label, totals)
        text.check_not_identifier(label, totals, n_rows)
    if len(totals) > MAX_LEVELS:
        raise ValueError(
            f"Column {label!r} has over {MAX_LEVELS} categories, which is the limit. Drop it if "
            "it is an identifier or free text, or merge its rare categories."
        )
    if dtype.kind == "category":
        dtype = dtype._replace(declared=source.declared(position))
    if dtype.declared:
        levels = [level for level in dtype.declared if level in totals]
    else:
        levels = sorted(totals, key=lambda x: (isinstance(x, str), isinstance(x, bytes), x))
    if dtype.kind not in NUMBERS:
        text.warn_of_near_duplicates(label, levels)
    penalty = math.log(0.1 * min(totals.values()) / math.fsum(totals.values()))
    return Column(dtype, levels=tuple(levels), penalty=penalty)


def _time_column(scan: Scan, position: int) -> Column:
    source = scan.source
    dtype = source.dtypes[position]
    unit = unit_of(dtype.storage)
    ticks = [tick for tick in NANOSECONDS.values() if tick >= unit]
    least: int | None = None
    for rows in scan.chunks():
        times = source.times(rows, position).astype(dtype.storage, copy=False)
        stamps = times[~np.isnat(times)].view(np.int64)
        if len(stamps):
            least = int(stamps.min()) if least is None else least
            while (
                ticks[0] > unit
                and (stamps % (ticks[0] // unit) != least % (ticks[0] // unit)).any()
            ):
                ticks.pop(0)
            least = min(least, int(stamps.min()))
    if least is None:
        raise empty_column(source.label(position))

    origin, tick = least * unit, ticks[0]
    floor = float(-(origin // tick)) if dtype.kind == "duration" and origin >= 0 else -math.inf
    column = Column(dtype, whole=True, floor=floor, origin=origin, tick=tick)

    def read(rows: Rows) -> np.ndarray:
        return np.rint(column.count_ticks(source.times(rows, position)))

    return column._replace(**_spread(scan, position, read(scan.sample), read, True)._asdict())


def _numeric_columns(scan: Scan, positions: list[int]) -> Iterator[Column]:
    source = scan.source
    whole, negative = _survey(scan, positions)

    def read(position: int, rows: Rows) -> np.ndarray:
        return source.numbers(rows, [position])[:, 0]

    for start in range(0, len(positions), _SAMPLE_COLUMNS):
        group = positions[start : start + _SAMPLE_COLUMNS]
        sample = source.numbers(scan.sample, None if len(group) == source.n_columns else group)
        for k, (position, cells) in enumerate(zip(group, sample.T, strict=True), start):
            is_whole = bool(whole[k])
            spread = _spread(scan, position, cells, partial(read, position), is_whole)
            floor = 0.0 if is_whole and not negative[k] else -math.inf
            yield Column(source.dtypes[position], *spread, whole=is_whole, floor=floor)


def _survey(scan: Scan, positions: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Refuse infinity. Find the whole columns, and those of them that have a negative cell."""
    source = scan.source
    whole, negative = np.ones(len(positions), dtype=bool), np.zeros(len(positions), dtype=bool)
    chosen = None if len(positions) == source.n_columns else positions
    # A short first chunk settles the continuous columns cheaply.
    first = 128 if scan.n_rows > 2_000 else None
    for rows in scan.chunks(max(_CHUNK_CELLS // len(positions), 128), first):
        block = source.numbers(rows, chosen)
        if np.isinf(block).any():
            raise infinite_cell(source.label(positions[np.isinf(block).any(axis=0).argmax()]))
        undecided = whole.nonzero()[0]
        if len(undecided):
            cells = np.ascontiguousarray(block.T[undecided])
            low, high = np.fmin.reduce(cells, axis=1), np.fmax.reduce(cells, axis=1)
            fractional = (np.floor(cells) < cells).any(axis=1)
            whole[undecided] = ~(fractional | (np.maximum(-low, high) >= 2.0**53))
            negative[undecided] |= low < 0
    return whole, negative


def _spread(
    scan: Scan, position: int, sample: np.ndarray, read: Callable[[Rows], np.ndarray], whole: bool
) -> Spread:
    cells = tally(sample, *scan.weigh(scan.sample))
    if scan.n_rows > SAMPLE_ROWS and (len(cells.values) < 2 or _count_observed(sample) < 200):
        # Nearly all cells are missing or equal, so the distinct ones of all rows are few.
        parts = [tally(read(rows), *scan.weigh(rows)) for rows in scan.chunks()]
        cells = tally(*map(np.concatenate, zip(*parts, strict=True)))
    if not len(cells.values):
        raise empty_column(scan.source.label(position))
    return measure(cells, whole)


def _count_observed(cells: np.ndarray) -> int:
    return int(np.count_nonzero(cells == cells))

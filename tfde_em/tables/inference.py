"""A schema from training rows."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from tfde_em.tables import text
from tfde_em.tables.cells import is_missing, plain
from tfde_em.tables.column import MAX_COLUMNS, MAX_LEVELS, Column, empty_column, infinite_cell
from tfde_em.tables.dtypes import LABELS, NANOSECONDS, NUMBERS, TIMES, unit_of
from tfde_em.tables.scan import Scan
from tfde_em.tables.schema import Schema, find_column
from tfde_em.tables.sources import Source, open_table

_CHUNK_CELLS = 2**18


def infer_schema(X: Any, categorical: Any = None, weights: np.ndarray | None = None) -> Schema:
    """Learn each column's kind and levels. Rows of weight 0 play no part."""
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
            columns[position] = Column(dtype)
            numeric.append(position)
    if numeric:
        _check_observed(scan, numeric)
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
    return Column(dtype, levels=tuple(levels))


def _time_column(scan: Scan, position: int) -> Column:
    source = scan.source
    dtype = source.dtypes[position]
    unit = unit_of(dtype.storage)
    ticks = [tick for tick in NANOSECONDS.values() if tick >= unit]
    least: int | None = None
    greatest = -(2**63)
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
            greatest = max(greatest, int(stamps.max()))
    if least is None:
        raise empty_column(source.label(position))

    # A duration's count keeps its sign. A date has no zero, so its counts take both signs.
    tick = ticks[0]
    middle = greatest * unit - (greatest - least) * unit // (2 * tick) * tick
    return Column(dtype, middle % tick if dtype.kind == "duration" else middle, tick)


def _check_observed(scan: Scan, positions: list[int]) -> None:
    source = scan.source
    for rows in scan.chunks(max(_CHUNK_CELLS // len(positions), 128), 128):
        block = source.numbers(rows, None if len(positions) == source.n_columns else positions)
        positions = np.array(positions)[np.isnan(block).all(axis=0)].tolist()
        if not positions:
            return
    raise empty_column(source.label(positions[0]))

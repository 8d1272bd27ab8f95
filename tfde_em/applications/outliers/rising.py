"""Columns that only rise or fall, such as timestamps and row numbers.

Every later row lies beyond the training rows in such a column, and would look odd.
"""

import warnings
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tfde_em.arguments import is_word
from tfde_em.arrays import Floats
from tfde_em.data.table import PreparedTable

_LEAST_ROWS = 20  # fewer may be nearly in order by chance
_LEAST_VALUES = 3  # two in order are sorted classes
_FEW, _UNEVEN = 6, 1.5  # so few periods hold about equal rows, and a sorted rating's values do not
_IN_PLACE, _NEAR = 0.9, 0.05  # of the rows lie this near their sorted places, as a share of all
_MOST_TIED = 0.6  # of the rows on one value
_LEVELS = np.linspace(0.01, 0.99, 41)  # of the quantiles that show a column's pace
_END = 3  # steps between those quantiles. Their median overlooks one pause in a log
_THINNING = 6.0  # the product over both ends: 1 for a clock, and 11 for a normal or an exponential


def without_rising(table: PreparedTable, rising: object) -> PreparedTable:
    """The table with those columns ignored. `rising` is "auto", or names them."""
    schema = table.schema
    if is_word(rising, "auto"):
        found = _find(table)
    else:
        names = rising if isinstance(rising, Iterable) and not isinstance(rising, str) else [rising]
        found = {schema.position(name) for name in names if name not in schema.reasons}
    if not found:
        return table
    kept = [j for j in range(schema.n_columns) if j not in found]
    if not kept:
        raise ValueError("rising names every column, so none is left to model.")
    raw = table.raw.without({schema.labels[j]: "rising" for j in found})
    return PreparedTable(replace(raw, remote=None), table.encoder.select(kept))


def _find(table: PreparedTable) -> set[int]:
    schema, sample = table.schema, table.raw.sample
    order, found = sample.numbers.argsort(), []
    for j, column in enumerate(schema.columns):
        is_date = column.is_time and column.dtype.kind != "duration"
        if not column.levels and _is_clock(sample.raw[order, j], is_date):
            found.append(j)
    names = ", ".join(repr(schema.labels[j]) for j in found)
    if len(found) == schema.n_columns:
        warnings.warn(
            f"Every column only rises or falls ({names}), so later rows will be flagged. If the "
            "table is merely sorted, pass rising=().",
            stacklevel=4,
        )
        return set()
    if found:
        warnings.warn(
            f"Left out of the model: {names}. A column that only rises or only falls, like a "
            "timestamp or a row number, would make every later row an outlier. If the table is "
            "merely sorted by a measurement, pass rising=() to keep it.",
            stacklevel=4,
        )
    return set(found)


def _is_clock(cells: Floats, is_date: bool) -> bool:
    cells = cells[~np.isnan(cells)]
    if len(cells) < _LEAST_ROWS or not (_is_ascending(cells) or _is_ascending(-cells)):
        return False
    values, counts = np.unique(cells, return_counts=True)
    # A column that seldom leaves one value is nearly sorted in any order.
    mostly_one = counts.max() > _MOST_TIED * len(cells)
    if mostly_one or len(values) < _LEAST_VALUES:
        return False
    if len(values) < _FEW:
        return is_date or bool(counts.max() <= _UNEVEN * counts[1:-1].min())
    return is_date or not _has_tails(values, counts)


def _is_ascending(cells: Floats) -> bool:
    moves = np.abs(cells.argsort(kind="stable") - np.arange(len(cells)))
    return bool(np.mean(moves <= _NEAR * len(cells)) >= _IN_PLACE)


def _has_tails(values: Floats, counts: np.ndarray) -> bool:
    """A measurement thins out towards an end, whereas a clock or a counter keeps its pace."""
    ranks = counts.cumsum() - counts / 2
    steps = np.diff(np.interp(ranks[0] + _LEVELS * np.ptp(ranks), ranks, values / 2))
    ends, inner = np.median([steps[:_END], steps[-_END:]], axis=1), steps[2 * _END : -2 * _END]
    thinning = np.maximum(ends / np.median(inner), 1).prod()
    # A log that slows down every night does so in its middle too.
    return bool(thinning > _THINNING and ends.max() > np.quantile(inner, 0.9))

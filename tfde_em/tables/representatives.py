"""The few rows that prove what a sample could miss: a level, a fraction, a sign, a finer time.

Each is the first of its kind, so they can be found part by part and then merged.
"""

from collections.abc import Iterator

import numpy as np

from tfde_em.tables import dates
from tfde_em.tables.column import MAX_LEVELS
from tfde_em.tables.dtypes import EXACT, LABELS, NANOSECONDS, TIMES, unit_of
from tfde_em.tables.inference import named_positions
from tfde_em.tables.sources import ALL, Table, open_table

_FOR_SCALE = 32  # cells of a column that is nearly all gaps, or nearly all one value


def find_representatives(X: Table, categorical: object) -> np.ndarray:
    """Their positions, in order."""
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

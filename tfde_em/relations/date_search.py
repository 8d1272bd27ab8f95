"""The nearest date that agrees with its row's weekday, month, age and the like."""

from collections.abc import Callable

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.relations.columns import Columns
from tfde_em.relations.date_parts import DAY, HOUR

_BEYOND = 0.1  # the fault of a date beyond the training rows: less than that of any relation
_YEAR = 365.25 * DAY
# Up to so many steps of so many seconds, in turn. Most dates are settled by the first few.
_MOVES = [(12, _YEAR / 12), (12, _YEAR), (30, DAY), (23, HOUR), (59, 60), (120, _YEAR), (3000, DAY)]

Faults = Callable[[Integers, Floats], Floats]  # of some rows, for each of their (row, value) dates


def outward(count: int) -> Integers:
    """0, -1, 1, -2, 2 and so on, up to `count`."""
    places = np.arange(2 * count + 1)
    return (places + 1) // 2 * (-1) ** places


def agreeing_dates(cells: Columns, j: int, values: Floats, faults: Faults) -> Floats:
    """Each move takes the shortest step that leaves the fewest faults."""
    values, rows = values.copy(), np.arange(len(values))
    # Years and summer time may put the hour off again.
    for count, seconds in *_MOVES, (23, HOUR):
        steps = np.rint(outward(count) * seconds * 1e9 / cells.kind(j).tick)
        tried = cells.from_linear(j, (cells.linear(j, values[rows])[:, None] + steps).ravel())
        tried = tried.reshape(len(rows), -1)
        counts = faults(rows, tried)
        counts += cells.snap(j, tried) != tried
        counts += _BEYOND * (tried.clip(*cells.encodings[j].covered) != tried)
        best = np.arange(len(rows)), counts.argmin(axis=1)
        values[rows] = np.where(np.isnan(tried[best]), values[rows], tried[best])
        if not len(rows := rows[counts[best] > 0]):
            break
    return values

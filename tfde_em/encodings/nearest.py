"""The nearest value that a column takes, so that a mere rounding error is not a new value."""

from collections.abc import Sequence

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.encodings.column import Encoding

ROUNDING = 0.01  # of a spacing
_CONTINUOUS = 0.01  # the spacing of a column with no grid, in scales


def spacing(encoding: Encoding) -> float:
    """The usual distance from one of a numeric column's values to the next."""
    if encoding.closed and len(encoding.values) > 1:
        return float(np.median(np.diff(encoding.values)))
    return encoding.step or _CONTINUOUS * encoding.scale


def nearest(encoding: Encoding, cells: Floats) -> Floats:
    """Each cell's nearest point of the grid, atom or bound. It is infinite if there is none."""
    with np.errstate(over="ignore"):
        if encoding.step and not encoding.closed:
            grid = encoding.grid
            return grid.snap(cells).clip(encoding.low, encoding.high)
    marks = np.union1d(encoding.values, [encoding.low, encoding.high])
    marks = marks[np.isfinite(marks)]
    return marks[nearest_places(marks, cells)] if len(marks) else np.full(len(cells), np.inf)


def nearest_places(ascending: Floats, values: Floats) -> Integers:
    return (ascending[:-1] / 2 + ascending[1:] / 2).searchsorted(values)


def snapped(columns: Sequence[Encoding], raw: Floats) -> Floats:
    """A copy in which a number that is all but one of its column's values is that value."""
    raw = raw.copy()
    for cells, encoding in zip(raw.T, columns, strict=True):
        if not (encoding.n_levels or encoding.is_plain):
            values, slack = nearest(encoding, cells), ROUNDING * spacing(encoding)
            np.copyto(cells, values, where=(values - slack <= cells) & (cells <= values + slack))
    return raw

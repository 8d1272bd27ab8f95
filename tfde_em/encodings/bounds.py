"""Where a column's values end: the bounds that its rows prove, and the range that they cover."""

import math
from typing import NamedTuple

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.encodings.tally import Tally
from tfde_em.limits import FEW_VALUES

# With these counts, fresh rows pass a bound in about 4% of published tables.
_SIGN_ROWS = 10  # all of one sign
_END_ROWS = 15  # on the last value, with none beyond it
_MISSED_ROWS = 3  # that the next value would hold. None does by chance once in twenty times
# On the average value, where all are equally common. Many values show that more surely than few.
_EVEN_ROWS, _EVEN_ROWS_OF_MANY = 8, 5

OUTER_ROWS = 10  # that show the length of a tail
_COVERED_LENGTHS = 3  # of the tail, past the last row
_LEAST_COVERED = 5.0  # scales from the centre, which a short tail of few rows may hide
_TAIL_ROWS = 60  # that show whether there is a tail at all
_LOG_ODDS = 6.0  # by which an abrupt end must explain them better than a tail does
_FARTHEST = 1e100  # scales, so that nothing overflows


class Domain(NamedTuple):
    """What a column's type says of its values."""

    low: float = -math.inf
    high: float = math.inf
    has_zero: bool = True  # dates have none, so their signs mean nothing


def find_bounds(tally: Tally, has_zero: bool) -> tuple[float, float]:
    """The least and the greatest possible value."""
    if is_even(tally):
        return float(tally.values[0]), float(tally.values[-1])
    signed = has_zero and tally.rows.sum() >= _SIGN_ROWS
    return -_upper_bound(tally.mirrored(), signed) + 0.0, _upper_bound(tally, signed)


def _upper_bound(tally: Tally, signed: bool) -> float:
    last, before = tally.rows[-1], tally.rows[-2:][0]
    # A count that falls as steeply as 456, 21 may well have no row on its next value.
    if last >= _END_ROWS and last * last / before >= _MISSED_ROWS:
        return float(tally.values[-1])
    return 0.0 if signed and tally.values[-1] <= 0 else math.inf


def is_even(tally: Tally) -> bool:
    """Whether all values are equally common, as months or doses are, so that no tail thins out."""
    rows = tally.rows
    mean, n_free = float(rows.mean()), len(rows) - 1
    if rows.min() == rows.max() > 2:
        return True
    chi_square = float(np.sum((rows - mean) ** 2)) / mean
    enough = mean >= (_EVEN_ROWS_OF_MANY if len(rows) > FEW_VALUES else _EVEN_ROWS)
    return enough and min(rows[0], rows[-1]) > 1 and chi_square <= n_free + 3 * math.sqrt(n_free)


def power_of_two(number: float, steps: int = 1) -> float:
    """The nearest, of so many steps to a doubling."""
    return 2.0 ** (round(steps * math.log2(number)) / steps)


def upper_coverage(
    tally: Tally, piled: bool, step: float, center: float, scale: float
) -> tuple[float, float]:
    """The greatest value to expect of fresh rows, and a usual one at the end if that is abrupt.

    `piled` says that the last value is a heap. Both results are rounded, to give no row away.
    """
    values, _, rows = tally.take(slice(None, -_TAIL_ROWS - 2, -1))
    last, step = float(values[0]) / scale - center / scale, step / scale
    with np.errstate(over="ignore", invalid="ignore"):
        depths = np.fmin(values[0] / scale - values / scale, _FARTHEST)
    outer = slice(rows.cumsum().searchsorted(OUTER_ROWS) + 1)
    length = float(np.average(depths[outer], weights=rows[outer])) + step
    # Equal steps with equal rows, as of days or doses, need no statistics.
    regular = len(rows) >= OUTER_ROWS and np.ptp(rows) == 0 and np.ptp(np.diff(depths)) < 1e-9
    if piled or regular or _is_filled(depths, rows, step, float(tally.rows.sum())):
        length = power_of_two(max(length, 1e-9 * (1 + abs(last))))
        # Little further, since a view rises steeply there and would exaggerate any trend.
        edge = center + scale * length / 2 * math.ceil(2 * last / length + 0.5)
        return edge, float(values[0]) if piled else edge - 1.5 * length * scale
    if tally.is_short_count(step * scale):
        # A model may give each value a level, and one more to the next. It knows of no others.
        return float(values[0]) + 1.5 * step * scale, math.inf
    # The mean excess over the innermost of those rows. One far row would inflate their depths.
    length = min(length, float(depths[outer][-1]) - length + 2 * step)
    # A long tail is a heavy one too, whose steps grow.
    distance = last + _COVERED_LENGTHS * length * (1 + length)
    distance = min(max(distance, _LEAST_COVERED), _FARTHEST)
    return center + scale * 2.0 ** (math.ceil(2 * math.log2(distance)) / 2), math.inf


def _is_filled(depths: Floats, rows: Floats, step: float, n_rows: float) -> bool:
    """Whether the outermost rows are uniform up to an end, and not exponential."""
    n_outer = int(rows.cumsum().searchsorted(min(_TAIL_ROWS, n_rows / 3))) + 1
    if n_outer >= len(rows) or not depths[n_outer] > 0:
        return False
    count, places = float(rows[:n_outer].sum()), 1 - (depths[:n_outer] + step / 2) / depths[n_outer]
    mean = float(rows[:n_outer] @ places) / count
    return mean > 0 and count * (1 + math.log(mean / (1 + 1 / count))) >= _LOG_ODDS

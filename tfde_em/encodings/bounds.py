"""The ends that a column's rows prove: its sign, caps, and ends that are filled to the brim."""

import math

import numpy as np

from tfde_em.encodings.tally import Tally

_SIGN_ROWS = 4
_END_ROWS = 10  # on the last value, with none beyond it
_TAIL_ROWS = 60
_LOG_ODDS = 6.0  # by which a hard end must beat a tail
_SHARE_ROWS = 30  # that never pass 1, or 100, but come near it


def find_bounds(tally: Tally, step: float, listed: np.ndarray) -> tuple[float, float]:
    """The least and the greatest possible value. `listed` marks the atoms and heaps."""
    low = -_upper_bound(tally.mirrored(), step, bool(listed[0])) + 0.0
    high = _upper_bound(tally, step, bool(listed[-1]))
    if low >= 0 and tally.rows.sum() >= _SHARE_ROWS:
        for whole in (1.0, 100.0):
            if 0.8 * whole < tally.values[-1] <= whole:
                high = min(high, whole)
    return low, high


def _upper_bound(tally: Tally, step: float, piled: bool) -> float:
    values, _, rows = tally
    last, n_rows = float(values[-1]), float(rows.sum())
    if piled or rows[-1] >= _END_ROWS:
        return last
    sign = 0.0 if last <= 0 and n_rows >= _SIGN_ROWS else math.inf
    counts = rows[: -_TAIL_ROWS - 2 : -1]
    n_outer = int(counts.cumsum().searchsorted(min(_TAIL_ROWS, n_rows / 3))) + 1
    if n_outer >= len(counts):
        return sign
    # The outermost rows, measured from the next value in: uniform up to an end, or exponential?
    counts, distances = (
        counts[:n_outer],
        values[: -n_outer - 1 : -1] - values[-n_outer - 1] - step / 2,
    )
    count, width = float(counts.sum()), float(distances[0]) + step / 2
    if not 0 < width < math.inf:
        return sign
    mean = float(counts @ (distances / width)) / count
    if count * (1 + math.log(mean / (1 + 1 / count))) < _LOG_ODDS:
        return sign
    reach = 5 * width / count
    if rows[-1] > 1 and reach < 2 * step:
        return last
    return min(sign, _roundest(last + max(step, reach / 1000), last + max(step, reach)))


def _roundest(low: float, high: float) -> float:
    """The number of fewest digits in a range. A bound is never one row's own value."""
    top = math.ceil(math.log10(max(abs(low), abs(high), 1e-300)))
    for digits in range(-top, 16 - top):
        unit = 10.0 ** min(-digits, 300)
        if unit and (found := round(math.ceil(low / unit) * unit, digits)) <= high:
            return max(found, low)
    return high

"""A numeric column's centre and scale, and the few values too far out to learn from."""

import math

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.encodings.tally import Tally

_FAR_RATIO = 1e4
MOST_FAR_ROWS = 3
_ENOUGH_ROWS = 10


def find_center(tally: Tally) -> float:
    """The median; or, if that is one row's own value, a number near it that no row holds."""
    values, middle = tally.values, tally.position(0.5)
    if tally.rows[middle] > 1:
        return float(values[middle])
    if len(values) == 1:
        return float(f"{values[0]:.0e}")
    others = np.delete(values[max(middle - 1, 0) : middle + 2], min(middle, 1))
    return float(values[middle] / 2 + others[_deviations(others, values[middle]).argmin()] / 2)


def _deviations(values: Floats, center: float) -> Floats:
    with np.errstate(over="ignore"):
        return np.minimum(np.abs(values - center), np.finfo(np.float64).max)


def find_reach(tally: Tally, center: float) -> float:
    """The distance from the centre past which a few rows lie, after a vast gap; or infinity."""
    deviations, n_rows = _deviations(tally.values, center), tally.rows.sum()
    outer = np.sort(
        np.append(deviations[: MOST_FAR_ROWS + 1], deviations[MOST_FAR_ROWS + 1 :][-4:])
    )
    # In a constant column, a far cell has no other deviation to dwarf, only the unit.
    outer[outer == 0] = _FAR_RATIO * max(abs(center), 1.0)
    for inner in outer[:-1][outer[1:] / _FAR_RATIO > outer[:-1]].tolist():
        reach = 10.0 ** math.ceil(math.log10(inner) + 2)
        n_far = tally.rows[deviations > inner].sum()
        if n_far <= MOST_FAR_ROWS and n_rows - n_far >= _ENOUGH_ROWS:
            return reach
    return math.inf


def find_scale(tally: Tally, center: float) -> float:
    """The root mean square deviation, with the farthest values drawn in."""
    deviations = _deviations(tally.values, center)
    if not deviations.any():
        return abs(center) or 1.0
    # Two sorted runs, which a stable sort only has to merge.
    order = deviations.argsort(kind="stable")
    order = order[deviations[order] > 0]
    away = Tally(deviations[order], tally.weights[order], tally.rows[order])
    cap = min(10 * float(away.values[away.position(0.9)]), float(away.values[-1]))
    with np.errstate(under="ignore"):
        shares = np.minimum(away.values, cap) / cap
        mean_square = (shares * shares) @ away.weights / tally.weights.sum()
    return max(cap * math.sqrt(mean_square), 1e-307)

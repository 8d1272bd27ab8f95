"""A numeric column's centre and scale, and the few values too far out to learn from."""

import math
import sys
from itertools import pairwise

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.encodings.tally import Tally

_FAR_RATIO = 1e4  # beyond any real tail, and beyond what float32 could resolve beside the rest
_MOST_SCALES = 1e12  # from the centre. Further out, sums of squares overflow in float32
MOST_FAR_ROWS = 3  # more are data, and no slip
_ENOUGH_ROWS = 10  # of the others, to show what is usual
_LARGEST = sys.float_info.max


def find_center(tally: Tally) -> float:
    """The median; or, if that is one row's own value, a number near it that no row holds."""
    values, middle = tally.values, tally.position(0.5)
    if tally.rows[middle] > 1:
        return float(values[middle])
    if len(values) == 1:
        return float(f"{values[0]:.0e}")
    median = float(values[middle])
    others = [float(values[at]) for at in (middle - 1, middle + 1) if 0 <= at < len(values)]
    return median / 2 + min(others, key=lambda other: abs(other - median)) / 2


def _deviations(values: Floats, center: float) -> Floats:
    with np.errstate(over="ignore"):
        return np.minimum(np.abs(values - center), _LARGEST)


def find_reach(tally: Tally, center: float) -> float:
    """The distance from the centre past which a few rows lie, after a vast gap; or infinity."""
    values, count = tally.values, MOST_FAR_ROWS + 1
    ends = values[:count].tolist() + values[count:][-count:].tolist()
    # In a constant column, a far cell has no other deviation to dwarf, only the unit.
    unit = _FAR_RATIO * max(abs(center), 1.0)
    deviations = sorted(min(abs(end - center), _LARGEST) for end in ends)
    for inner, outer in pairwise(deviation or unit for deviation in deviations):
        if not outer / _FAR_RATIO > inner:
            continue
        reach = 10.0 ** math.ceil(math.log10(inner) + 2)
        n_rows, n_far = tally.rows.sum(), tally.rows[_deviations(values, center) > inner].sum()
        if n_far <= MOST_FAR_ROWS and n_rows - n_far >= _ENOUGH_ROWS:
            return reach
    return math.inf


def limit_reach(tally: Tally, center: float, reach: float) -> float:
    """Lower, if single values within it are too far out for the kernels, however many."""
    deviations = _deviations(tally.values, center)
    if deviations.max() / _MOST_SCALES <= deviations[deviations > 0].min(initial=math.inf):
        return reach
    within = tally.take(deviations <= reach)
    limit = _MOST_SCALES * find_scale(within, center)
    lone = (deviations > limit) & (deviations <= reach) & (tally.rows < 2)
    return 10.0 ** math.floor(math.log10(limit)) if lone.any() else reach


def find_scale(tally: Tally, center: float) -> float:
    """The root mean square deviation, with the farthest values drawn in."""
    deviations = _deviations(tally.values, center)
    cap, weights = float(max(deviations[0], deviations[-1])), tally.weights
    if not cap:
        return abs(center) or 1.0
    total = weights.sum()
    # Nothing is drawn in if well over a tenth of the weight lies far out.
    if weights @ (deviations > cap / 10) < 0.11 * total:
        # Two sorted runs, which a stable sort only has to merge.
        order = deviations.argsort(kind="stable")
        order = order[deviations[order] > 0]
        away = Tally(deviations[order], weights[order], tally.rows[order])
        cap = min(10 * float(away.values[away.position(0.9)]), cap)
    with np.errstate(under="ignore"):
        shares = np.minimum(deviations, cap) / cap
        mean_square = (shares * shares) @ weights / total
    return max(cap * math.sqrt(mean_square), 1e-307)

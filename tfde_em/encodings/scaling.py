"""A numeric column's centre, scale, far-value limit and resolution.

Everything is a function of the distinct values and the weight on each, so a whole weight acts
exactly as a repeated row does.
"""

import math
from typing import NamedTuple

import numpy as np

_FAR_RATIO = 1e4
_LEAST_STEP = 1e-3
_ENOUGH_ROWS = 10


class Tally(NamedTuple):
    """Distinct values in ascending order, with the weight and the number of rows on each."""

    values: np.ndarray
    weights: np.ndarray
    rows: np.ndarray


class Spread(NamedTuple):
    center: float
    scale: float
    step: float
    far_limit: float


def tally(values: np.ndarray, weights: np.ndarray | None, rows: np.ndarray | None) -> Tally:
    """Sum over equal values, leaving out NaN. Without weights, each value is one row."""
    if weights is None or rows is None:
        values = np.sort(values)
    else:
        order = values.argsort()
        values, weights, rows = values[order], weights[order], rows[order]
    count = values.searchsorted(np.nan)
    changes = np.ones(count + 1, dtype=bool)
    np.not_equal(values[:count][1:], values[:count][:-1], out=changes[1:-1])
    edges = changes.nonzero()[0]
    starts = edges[:-1]
    if weights is None or rows is None:
        counts = (edges[1:] - starts).astype(np.float64)
        return Tally(values[starts], counts, counts)
    return Tally(values[starts], *(np.add.reduceat(a[:count], starts) for a in (weights, rows)))


def measure(cells: Tally, whole: bool) -> Spread:
    values, weights, rows = cells
    cumulative = weights.cumsum()
    center = float(values[_reach(cumulative, 0.5)]) + 0.0
    unit = 1.0 if whole or center == 0 else abs(center)
    constant = Spread(center, unit, 1.0 if whole else _LEAST_STEP, math.inf)
    if len(values) == 1:
        return constant
    # One far cell in a constant column has no other deviation to dwarf, only the unit.
    lone = len(values) == 2 and rows[values != center][0] == 1 and rows.sum() > _ENOUGH_ROWS
    if lone and float(np.abs(values).max()) > _FAR_RATIO**2 * max(unit, abs(center)):
        return constant._replace(far_limit=_FAR_RATIO)

    with np.errstate(over="ignore", under="ignore"):
        deviations = np.minimum(np.abs(values - center), np.finfo(np.float64).max)
        # Two sorted runs, which a stable sort only has to merge. The centre itself comes first.
        order = deviations.argsort(kind="stable")
        deviations = deviations[order]
        near = _count_near(deviations, rows, order)
        deviations, order = deviations[:near], order[:near]
        scale = _winsorised_rms(deviations, weights[order])
        far_limit = _FAR_RATIO * (float(deviations[-1]) / scale)
        if whole:
            return Spread(center, scale, 1 / scale, far_limit)
        kept = values if near == len(values) else values[order.min() : order.max() + 1]
        gaps = (kept[1:] - kept[:-1]) / scale
        step = _lattice_step(gaps)

    heaviest = weights.argmax()
    if not step and weights[heaviest] > 0.05 * cumulative[-1] and rows[heaviest] >= _ENOUGH_ROWS:
        step = max(float(np.sort(gaps)[(len(gaps) - 1) // 2]), _LEAST_STEP)
    return Spread(center, scale, step, far_limit)


def _reach(cumulative: np.ndarray, share: float) -> int:
    """The first position that reaches a share of the weight, whatever the rounding of the sums."""
    return int(cumulative.searchsorted(share * (1 - 1e-12) * cumulative[-1]))


def _count_near(deviations: np.ndarray, rows: np.ndarray, order: np.ndarray) -> int:
    """How many of the ascending deviations lie beneath the lowest vast jump among the top three."""
    near = end = len(deviations)
    for _ in range(3):
        end = int(deviations.searchsorted(deviations[end - 1]))
        if end <= 1:
            break
        jump = deviations[end] / _FAR_RATIO > deviations[end - 1]
        if jump and rows[order[:end]].sum() >= _ENOUGH_ROWS:
            near = end
    return near


def _winsorised_rms(deviations: np.ndarray, weights: np.ndarray) -> float:
    cumulative = weights[1:].cumsum()
    cap = min(10 * float(deviations[1 + _reach(cumulative, 0.9)]), float(deviations[-1]))
    shares = np.minimum(deviations, cap) / cap
    mean_square = (shares * shares * weights).sum() / (cumulative[-1] + weights[0])
    return max(cap * math.sqrt(mean_square), math.ulp(0.0))


def _lattice_step(gaps: np.ndarray) -> float:
    """The spacing of which most gaps are multiples, or 0 if chance could explain the fit."""
    gaps = np.sort(gaps[:: 1 + len(gaps) // 500])
    count = len(gaps)
    needed = math.ceil(0.8 * count)
    for step in dict.fromkeys((gaps[count // 10], gaps[count // 100])):
        if not 0 < step < math.inf:
            continue
        # Every large float is nearly whole, so a long gap counts as a miss.
        ratios = np.minimum(gaps / step, 1000.5)
        multiples = np.rint(ratios)
        misses = np.abs(ratios - multiples)
        near = misses < 0.05
        if np.count_nonzero(near) < needed:
            continue
        miss = max(np.sort(misses)[needed - 1], 1e-16)
        log_chance = math.log(math.comb(count, needed)) + (needed - 1) * math.log(2 * miss)
        if log_chance < math.log(1e-7):
            return float(gaps[near].sum() / multiples[near].sum())
    return 0.0

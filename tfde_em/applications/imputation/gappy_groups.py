"""Small groups of rows in which gaps gather.

A density that is chosen for whole tables may overlook such a group. Its gaps would then be drawn
like any other row's, with none of the doubt that its few observed cells leave.
"""

from typing import NamedTuple

import numpy as np

from tfde_em.applications.imputation.tilting import LEAST_OBSERVED, draw_tilted
from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.distributions.queries.quantised import Quantised
from tfde_em.encodings.encoder import Encoder
from tfde_em.encodings.nearest import nearest

_SMALL = 1 / 8  # of the rows. A larger group has its own term in the whole table's tilt
_BY_CHANCE = 1e-3  # a group's excess of gaps must be less likely than this
_CONTRAST = 2.0  # times the usual rate. A range with less is part of a trend, and no group
_MOST_GROUPS = 24  # each costs a tilt in every copy
_TRIALS, _TRIAL_ROWS = 20, 100  # draws of each observed cell, and the most cells to try
_LEAST_SHAPE = 0.25  # of the bootstrap's weights, where Student's t has no variance
_LEAST_FOR_SPREAD = 5  # observed cells


class GappyGroup(NamedTuple):
    chance: float  # of so many gaps, at the whole table's rates
    column: int  # whose values say which rows belong
    rows: Integers


def find_gappy_groups(encoder: Encoder, raw: Floats) -> list[GappyGroup]:
    """The rows of one level, or of one range of a number. The clearest group comes last."""
    from scipy.special import bdtrc

    gaps = np.isnan(raw)
    gaps = gaps[:, gaps.any(axis=0)]
    rates, groups = gaps.mean(axis=0), []
    for j, encoding in enumerate(encoder.columns[: raw.shape[1]]):
        order = raw[:, j].argsort(kind="stable")[: np.count_nonzero(~np.isnan(raw[:, j]))]
        runs = np.flatnonzero(np.diff(raw[order, j])) + 1
        if encoding.n_levels or encoding.closed:
            parts, n_tried, usual = np.split(order, runs), 1, rates
        else:
            edges = np.concatenate([[0], runs, [len(order)]])
            parts = [order[_gappiest_range(gaps[order], rates, edges)]]
            n_tried, usual = len(edges), np.minimum(_CONTRAST * rates, 1)
        for rows in parts:
            counts = gaps[rows].sum(axis=0)
            chances = n_tried * bdtrc(counts - 1, len(rows), usual)
            chance = chances[len(rows) - counts >= LEAST_OBSERVED].min(initial=1.0)
            if chance < _BY_CHANCE and len(rows) < _SMALL * len(raw):
                groups.append(GappyGroup(chance, j, rows))
    return sorted(groups, key=lambda group: -group.chance)[-_MOST_GROUPS:]


def _gappiest_range(gaps: Booleans, rates: Floats, edges: Integers) -> slice:
    """The rows between two edges in which some column's gaps most exceed the root of its rate."""
    totals: Floats = np.pad((gaps - np.sqrt(rates)).cumsum(axis=0), [(1, 0), (0, 0)])[edges]
    rises = totals - np.minimum.accumulate(totals)
    end, column = np.unravel_index(rises.argmax(), rises.shape)
    return slice(edges[totals[: end + 1, column].argmin()], edges[end])


def draw_group(
    joint: Quantised,
    raw: Floats,
    shares: Floats,
    column: int,
    strength: float,
    rng: np.random.Generator,
) -> Floats:
    """A group's rows with their gaps drawn, under a tilt of their own.

    A tilt only chooses among the density's draws. So a number whose mean is not theirs is first
    moved and stretched to meet them, and its draws are moved back.
    """
    gaps, met, moves = np.isnan(raw), raw.copy(), {}
    numbers = np.array([not (each.n_levels or each.closed) for each in joint.encoder.columns])
    partial = numbers & gaps.any(axis=0) & ((~gaps).sum(axis=0) >= LEAST_OBSERVED)
    for j in np.flatnonzero(partial).tolist():
        rows = raw[~gaps[:, j]][:_TRIAL_ROWS]
        trials = joint.draw_gaps(np.where(partial, np.nan, rows).repeat(_TRIALS, axis=0), rng)
        own, usual = rows[:, j], trials[:, j].reshape(-1, _TRIALS).T
        error = np.sqrt(usual.var(axis=0).mean() / len(own))
        if abs(own.mean() - usual.mean()) > strength * error > 0:
            spread = len(own) >= _LEAST_FOR_SPREAD and np.ptp(own) > 0
            stretch = own.std(ddof=1) / usual.std() if spread else 1.0
            moves[j] = own.mean() - stretch * usual.mean(), stretch
    for j, (shift, stretch) in moves.items():
        met[:, j] = _possible(joint.encoder, j, (raw[:, j] - shift) / stretch)
    drawn = draw_tilted(joint, met, shares * _bootstrap_weights(gaps, rng), strength, rng, column)
    for j, (shift, stretch) in moves.items():
        drawn[:, j] = _possible(joint.encoder, j, shift + stretch * drawn[:, j])
    return np.where(gaps, drawn, raw)


def _bootstrap_weights(gaps: Booleans, rng: np.random.Generator) -> Floats:
    """Under which a mean of k cells varies as Student's t says, which the usual ones understate.

    Dirichlet weights give the cells' variance over (k * shape + 1), and t gives it over (k - 3).
    """
    counts = np.count_nonzero(~gaps, axis=0)
    least = counts[counts >= LEAST_OBSERVED].min(initial=len(gaps))
    shape = max(1 - 4 / least, _LEAST_SHAPE)
    return rng.gamma(shape, 1 / shape, len(gaps))


def _possible(encoder: Encoder, column: int, cells: Floats) -> Floats:
    encoding = encoder.columns[column]
    return nearest(encoding, cells) if encoding.step else cells.clip(encoding.low, encoding.high)

"""The M-step for cores: from expected statistics to parameters."""

import math
from typing import Any, NamedTuple

import numpy as np

from tfde_em.kernels.compiler import helper, kernel
from tfde_em.kernels.layout import COLUMN, LEVELS, SOURCES, STATISTICS, TARGETS, VALUES, WEIGHTED
from tfde_em.kernels.scratch import Scratch, allocate, carve
from tfde_em.kernels.simd.arrays import bare
from tfde_em.kernels.simd.vectors import address, scalars

LEAST_PROBABILITY = 1e-12
RELATIVE_FLOOR = 1e-6  # of a mean's size: sums of squares cannot resolve a smaller scale
_WEIGHT_ROWS, _LEAF_ROWS = 0.03, 0.3  # pseudo-rows for each unit of the prior's strength
# The rows at which an edge's prior lies halfway from its state's variance to its siblings'.
_MIXTURE_ROWS, _CHAIN_ROWS = 1.0, 30.0
_SPARSE_SHARE = 0.65
_FEW_ROWS = 3.0  # a mean of fewer rows is drawn toward the prior's, so that it is no row's cell
_UNSEEN_ROWS = 7.0
TRACE = 1e-10  # a pseudo-count that defines an edge without rows, even with no prior


@helper
def _normalise(counts: Any, count: int, pseudo: float, dead: float, out: Any) -> None:
    """Weights from counts. Those under `dead` become 0, unless they are the largest."""
    mass, largest = 0.0, 0.0
    for option in range(count):
        mass += counts[option] + pseudo + TRACE
        largest = counts[option] if counts[option] > largest else largest
    least, mass = mass * LEAST_PROBABILITY, 0.0
    for option in range(count):
        alive = counts[option] >= dead or counts[option] == largest
        out[option] = (counts[option] + pseudo + TRACE + least) * alive
        mass += out[option]
    for option in range(count):
        out[option] /= mass


class _Room(NamedTuple):
    """Sums over the edges into each state of one core."""

    counts: int
    sums: int
    squares: int
    between: int
    levels: int


def update_scratch(widest: int, most_levels: int) -> Scratch:
    return allocate(_Room(widest, widest, widest, widest, widest * most_levels), 1, np.float64)


@kernel
def maximise(
    layout: Any,
    n_start: int,
    statistics: Any,
    floors: Any,
    strength: float,
    dead: float,
    scratch: Scratch,
    values: Any,
) -> None:
    """Fill `values`. `floors[column]` is a least scale; edges under `dead` rows are cut."""
    layout, room = bare(layout), carve(scratch, 1)
    pseudo = strength * _WEIGHT_ROWS
    _normalise(address(statistics), n_start, pseudo, 0.0, address(values))
    for m in range(len(layout)):
        n_sources, n_targets, levels = layout[m, SOURCES], layout[m, TARGETS], layout[m, LEVELS]
        counts = address(statistics) + layout[m, STATISTICS]
        out, size = address(values) + layout[m, VALUES], n_sources * n_targets
        # A categorical core with every edge needs no logs, so a cut must take most of them to pay.
        living = 0
        for edge in range(size if levels else 0):
            living += counts[edge] >= dead
        cut = dead if living < _SPARSE_SHARE * size else 0.0
        for first in range(0, size, n_targets):
            if layout[m, WEIGHTED]:
                _normalise(counts + first, n_targets, pseudo, cut, out + first)
            else:
                for target in range(n_targets):
                    out[first + target] = 1.0
        if levels:
            _levels(counts + size, size, n_targets, levels, strength * _LEAF_ROWS, room, out + size)
        else:
            floor = address(floors)[layout[m, COLUMN]]
            _gaussians(counts + size, size, n_targets, floor, strength, room, out)


@helper
def _gaussians(
    moments: Any, size: int, n_targets: int, floor: float, strength: float, room: Any, grid: Any
) -> None:
    """Each edge's variance shrinks toward that of its target state, and the state's toward 1."""
    counts, sums, squares = moments, moments + size, moments + 2 * size
    count, total, square = scalars(room.counts), scalars(room.sums), scalars(room.squares)
    between = scalars(room.between)
    for target in range(n_targets):
        count[target] = total[target] = square[target] = between[target] = 0.0
    for first in range(0, size, n_targets):
        for target in range(n_targets):
            edge = first + target
            count[target] += counts[edge]
            total[target] += sums[edge]
            square[target] += squares[edge]
            between[target] += sums[edge] * sums[edge] / (counts[edge] + TRACE)
    # Each state's results take the place of its sums.
    means, wholes, withins, scales = total, square, between, count
    n_rows = 0.0
    for target in range(n_targets):
        n_rows += count[target]
    wider = widening(n_rows, strength)
    for target in range(n_targets):
        within = (square[target] - between[target]) / (count[target] + TRACE)
        mean, whole = _shrunk(
            count[target], total[target], square[target], 0.0, 1.0, floor, strength
        )
        means[target], wholes[target], scales[target] = mean, whole, math.sqrt(whole)
        withins[target] = 0.0 if within < 0 else within if within < whole else whole
    halfway = _MIXTURE_ROWS if n_targets == 1 else _CHAIN_ROWS
    for first in range(0, size, n_targets):
        for target in range(n_targets):
            edge, mean, scale = first + target, means[target], scales[target]
            if grid[edge] > 0:
                # An edge without rows stands in for its state; one with many is like its siblings.
                share = halfway / (halfway + counts[edge])
                prior = withins[target] + (wholes[target] - withins[target]) * share
                mean, variance = _shrunk(
                    counts[edge],
                    sums[edge],
                    squares[edge],
                    mean,
                    prior,
                    floor,
                    strength * _LEAF_ROWS,
                )
                # A scale on its floor is a tie, which more rows would not widen.
                scale = math.sqrt(wider * variance - (wider - 1) * floor * floor)
            grid[size + edge], grid[2 * size + edge] = mean, scale


@helper
def _shrunk(
    count: float,
    total: float,
    square: float,
    mean: float,
    variance: float,
    floor: float,
    pseudo: float,
) -> tuple[float, float]:
    """A mean and a variance from moments, with those given standing in for missing rows."""
    least = floor * floor
    if count > TRACE:
        own_mean = total / count
        own = square / count - own_mean * own_mean
        shift = (mean - own_mean) * mean_shrinkage(count, pseudo)
        mean, own = own_mean + shift, own + shift * shift
        least += (RELATIVE_FLOOR * mean) ** 2
        target = variance * trust(own, least, count, variance)
        variance = (count * own + pseudo * target) / (count + pseudo)
    return mean, variance if variance > least else least


@helper
def widening(n_rows: float, strength: float) -> float:
    """The factor on likeliest variances under which 90% intervals hold about 90% of fresh rows."""
    return 1 + _UNSEEN_ROWS * (strength if strength < 1 else 1.0) / (n_rows + 1)


@helper
def mean_shrinkage(count: float, pseudo: float) -> float:
    """The share of the way to the prior's mean that a mean of `count` rows moves."""
    lack = 1 - count * (1 / _FEW_ROWS) if count < _FEW_ROWS else 0.0
    return lack * lack * pseudo / (1 + pseudo)


@helper
def trust(own: float, least: float, count: float, pooled: float) -> float:
    """The share of a pooled variance that a component's `own` may be drawn toward.

    The more rows agree on a narrow variance, the less far off its prior may lie. Otherwise one
    wide pseudo-row would blur a spike of a thousand zeros.
    """
    reach = ((own if own > 0 else 0.0) + least) * (1 + 8 / (count + 1e-3)) ** 8
    return reach / pooled if reach < pooled else 1.0


@helper
def _levels(
    counts: Any, size: int, n_targets: int, levels: int, pseudo: float, room: Any, out: Any
) -> None:
    """Each edge's probabilities, shrunk toward its state's, and those toward the column's."""
    states, masses, pseudo = scalars(room.levels), scalars(room.counts), pseudo + TRACE
    overall = TRACE + 0.5 * levels
    # The edges' counts wait in the last level's place, which is filled last.
    totals = out + (levels - 1) * size
    for target in range(n_targets):
        masses[target] = 0.0
    for edge in range(size):
        totals[edge] = pseudo
    for level in range(levels):
        count, state = counts + level * size, states + level * n_targets
        for target in range(n_targets):
            state[target] = 0.0
        for first in range(0, size, n_targets):
            for target in range(n_targets):
                state[target] += count[first + target]
                totals[first + target] += count[first + target]
        for target in range(n_targets):
            overall += state[target]
    for level in range(levels):
        state, share = states + level * n_targets, 0.5
        for target in range(n_targets):
            share += state[target]
        for target in range(n_targets):
            state[target] += pseudo * share / overall
            masses[target] += state[target]
    scale = 1 / (1 + levels * LEAST_PROBABILITY)
    for edge in range(size):
        totals[edge] = scale / totals[edge]
    for level in range(levels):
        count, state, chances = (
            counts + level * size,
            states + level * n_targets,
            out + level * size,
        )
        for target in range(n_targets):
            state[target] *= pseudo / masses[target]
        for first in range(0, size, n_targets):
            for target in range(n_targets):
                smoothed = count[first + target] + state[target]
                chances[first + target] = (
                    smoothed * totals[first + target] + scale * LEAST_PROBABILITY
                )


@kernel
def count_sharp(layout: Any, values: Any, limit: float) -> int:
    """The live edges that magnify rounding errors by more than `limit`, or lie past float32."""
    layout, count = bare(layout), 0
    for m in range(len(layout)):
        size, grid = layout[m, SOURCES] * layout[m, TARGETS], address(values) + layout[m, VALUES]
        for edge in range(0 if layout[m, LEVELS] or layout[m, COLUMN] < 0 else size):
            reach, scale = abs(grid[size + edge]), grid[2 * size + edge]
            count += (grid[edge] > 0) & ((reach + scale > 1e6) | (reach > limit * scale))
    return count

"""The M-step for cores: from expected statistics to parameters."""

import math
from typing import Any

from tfde_em.kernels.compiler import helper, kernel
from tfde_em.kernels.layout import COLUMN, LEVELS, SOURCES, STATISTICS, TARGETS, VALUES, WEIGHTED
from tfde_em.kernels.simd.vectors import address

LEAST_PROBABILITY = 1e-12
RELATIVE_FLOOR = 1e-6  # of a mean's size: sums of squares cannot resolve a smaller scale
_WEIGHT_ROWS, _LEAF_ROWS = 0.03, 0.3  # pseudo-rows for each unit of the prior's strength
# The rows at which an edge's prior lies halfway from its state's variance to its siblings'.
_MIXTURE_ROWS, _CHAIN_ROWS = 1.0, 30.0
_SPARSE_SHARE = 0.5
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


@kernel
def maximise(
    layout: Any,
    n_start: int,
    statistics: Any,
    floors: Any,
    strength: float,
    dead: float,
    values: Any,
) -> None:
    """Fill `values`. `floors[column]` is a least scale; edges under `dead` rows are cut."""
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
            _levels(counts + size, n_sources, n_targets, levels, strength * _LEAF_ROWS, out + size)
        else:
            floor = floors[layout[m, COLUMN]]
            for first in range(size, size + n_targets):
                _gaussians(counts + first, size, n_targets, floor, strength, out + first)


@helper
def _gaussians(
    moments: Any, size: int, stride: int, floor: float, strength: float, out: Any
) -> None:
    """The edges into one state. Their variances shrink toward the state's, and that toward 1."""
    counts, sums, squares = moments, moments + size, moments + 2 * size
    count = total = square = between = 0.0
    for edge in range(0, size, stride):
        count, total, square = count + counts[edge], total + sums[edge], square + squares[edge]
        between += sums[edge] * sums[edge] / (counts[edge] + TRACE)
    mean, whole = _shrunk(count, total, square, 0.0, 1.0, floor, strength)
    within = (square - between) / (count + TRACE)
    within = 0.0 if within < 0 else within if within < whole else whole
    halfway = _MIXTURE_ROWS if stride == 1 else _CHAIN_ROWS
    for edge in range(0, size, stride):
        # An edge without rows stands in for its whole state; one with many is like its siblings.
        target = within + (whole - within) / (1 + counts[edge] / halfway)
        out[edge], variance = _shrunk(
            counts[edge], sums[edge], squares[edge], mean, target, floor, strength * _LEAF_ROWS
        )
        out[size + edge] = math.sqrt(variance)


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
        mean = total / count
        least += (RELATIVE_FLOOR * mean) ** 2
        own = square / count - mean * mean
        target = variance * trust(own, least, count, variance)
        variance = (count * own + pseudo * target) / (count + pseudo)
    return mean, variance if variance > least else least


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
    counts: Any, n_sources: int, n_targets: int, levels: int, pseudo: float, out: Any
) -> None:
    """Each edge's probabilities, shrunk toward its state's, and those toward the column's."""
    size, pseudo = n_sources * n_targets, pseudo + TRACE
    overall = TRACE
    for entry in range(levels * size):
        overall += counts[entry]
    # A level's row of `out` first holds the states' smoothed counts in its leading entries.
    for level in range(levels):
        count, state = counts + level * size, out + level * size
        share = 0.5
        for edge in range(size):
            share += count[edge]
        for target in range(n_targets):
            state[target] = pseudo * share / (overall + 0.5 * levels)
            for edge in range(target, size, n_targets):
                state[target] += count[edge]
    for target in range(n_targets):
        mass = 0.0
        for level in range(levels):
            mass += out[level * size + target]
        for edge in range(size - n_targets + target, -1, -n_targets):
            count = pseudo
            for level in range(levels):
                count += counts[level * size + edge]
            for level in range(levels):
                smoothed = counts[level * size + edge] + pseudo * out[level * size + target] / mass
                probability = smoothed / count + LEAST_PROBABILITY
                out[level * size + edge] = probability / (1 + levels * LEAST_PROBABILITY)


@kernel
def sharpness(layout: Any, values: Any) -> float:
    """The most that a live edge magnifies rounding errors; inf past float32's range."""
    worst = 1.0
    for m in range(len(layout)):
        size, grid = layout[m, SOURCES] * layout[m, TARGETS], address(values) + layout[m, VALUES]
        for edge in range(0 if layout[m, LEVELS] else size):
            if grid[edge] > 0 and layout[m, COLUMN] >= 0:
                reach, scale = abs(grid[size + edge]), grid[2 * size + edge]
                if reach + scale > 1e6:
                    worst = math.inf
                elif reach > worst * scale:
                    worst = reach / scale
    return worst

"""The M-step for cores: from expected statistics to parameters."""

import math
from typing import Any

from .compiler import helper, kernel
from .layout import COLUMN, LEVELS, SOURCES, STATISTICS, TARGETS, VALUES, WEIGHTED
from .vectors import address

LEAST_PROBABILITY = 1e-12
RELATIVE_FLOOR = 1e-6  # of a mean's size: sums of squares cannot resolve a smaller scale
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
    layout: Any, n_start: int, statistics: Any, floors: Any, knobs: Any, dead: float, values: Any
) -> None:
    """Fill `values`. `floors[column]` is a least scale; numeric edges under `dead` rows are cut."""
    _normalise(address(statistics), n_start, knobs[0], 0.0, address(values))
    for m in range(len(layout)):
        n_sources, n_targets, levels = layout[m, SOURCES], layout[m, TARGETS], layout[m, LEVELS]
        counts, out = (
            address(statistics) + layout[m, STATISTICS],
            address(values) + layout[m, VALUES],
        )
        size = n_sources * n_targets
        for first in range(0, size, n_targets):
            if layout[m, WEIGHTED]:
                _normalise(counts + first, n_targets, knobs[0], dead * (levels == 0), out + first)
            else:
                for target in range(n_targets):
                    out[first + target] = 1.0
        if levels:
            _levels(counts + size, n_sources, n_targets, levels, knobs[4], out + size)
        else:
            floor = floors[layout[m, COLUMN]]
            for target in range(n_targets):
                _gaussians(
                    counts + (size + target), size, n_targets, floor, knobs, out + (size + target)
                )


@helper
def _gaussians(moments: Any, size: int, stride: int, floor: float, knobs: Any, out: Any) -> None:
    """Means and scales of the edges into one state, shrunk toward the state's own."""
    counts, sums, squares = moments, moments + size, moments + 2 * size
    count = total = square = 0.0
    for edge in range(0, size, stride):
        count, total, square = count + counts[edge], total + sums[edge], square + squares[edge]
    pooled_mean, pooled = _shrunk(count, total, square, 0.0, 1.0, floor, knobs[5], knobs)
    for edge in range(0, size, stride):
        mean, variance = _shrunk(
            counts[edge], sums[edge], squares[edge], pooled_mean, pooled, floor, knobs[1], knobs
        )
        out[edge], out[size + edge] = mean, math.sqrt(variance)


@helper
def _shrunk(
    count: float,
    total: float,
    square: float,
    mean: float,
    variance: float,
    floor: float,
    pseudo: float,
    knobs: Any,
) -> tuple[float, float]:
    if count < TRACE:
        return mean, variance if variance > floor * floor else floor * floor
    own_mean = total / count
    least = floor * floor + (RELATIVE_FLOOR * own_mean) ** 2
    own = square / count - own_mean * own_mean
    own = own if own > 0 else 0.0
    reach = 1 + knobs[2] / count
    reach = (own + least) * reach**8 if count > 1e-3 else variance
    trust = reach / variance if reach < variance else 1.0
    pull = knobs[3] * trust
    shrunk = (count * own + pseudo * trust * variance) / (count + pseudo)
    return (total + pull * mean) / (count + pull), shrunk if shrunk > least else least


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
    """The largest factor by which a live edge magnifies rounding errors; inf past float32's range."""
    worst = 1.0
    for m in range(len(layout)):
        size, grid = layout[m, SOURCES] * layout[m, TARGETS], address(values) + layout[m, VALUES]
        for edge in range(size):
            if layout[m, LEVELS]:
                worst = worst if grid[edge] > 0.1 * LEAST_PROBABILITY else math.inf
            elif grid[edge] > 0 and layout[m, COLUMN] >= 0:
                reach, scale = abs(grid[size + edge]), grid[2 * size + edge]
                if reach + scale > 1e6:
                    worst = math.inf
                elif reach > worst * scale:
                    worst = reach / scale
    return worst

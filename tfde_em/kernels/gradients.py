"""Cores as free parameters (logits, means, log scales), their exact gradient, and Adam's step."""

import math
from typing import Any

from tfde_em.kernels.compiler import helper, kernel
from tfde_em.kernels.layout import COLUMN, LEVELS, SOURCES, STATISTICS, TARGETS, VALUES, WEIGHTED
from tfde_em.kernels.simd.vectors import address
from tfde_em.kernels.updates import LEAST_PROBABILITY

_FIRST_DECAY, _SECOND_DECAY, _EPSILON = 0.9, 0.999, 1e-8


@helper
def _softmax(logits: Any, count: int, stride: int, out: Any) -> None:
    top, mass = logits[0], 0.0
    for option in range(0, count * stride, stride):
        top = logits[option] if logits[option] > top else top
    for option in range(0, count * stride, stride):
        out[option] = math.exp(logits[option] - top) + LEAST_PROBABILITY
        mass += out[option]
    for option in range(0, count * stride, stride):
        out[option] *= 1 / mass


@helper
def _softmax_gradient(counts: Any, chances: Any, count: int, stride: int, out: Any) -> None:
    mass = 0.0
    for option in range(0, count * stride, stride):
        mass += counts[option]
    for option in range(0, count * stride, stride):
        out[option] = counts[option] - mass * chances[option]


@kernel
def constrain(layout: Any, n_start: int, free: Any, floors: Any, values: Any) -> None:
    """Fill `values` from `free`, whose log scales are raised to their floors in place."""
    _softmax(address(free), n_start, 1, address(values))
    for m in range(len(layout)):
        n_targets, size = layout[m, TARGETS], layout[m, SOURCES] * layout[m, TARGETS]
        source, out = address(free) + layout[m, VALUES], address(values) + layout[m, VALUES]
        for first in range(0, size, n_targets):
            _softmax(source + first, n_targets, 1, out + first)
        least = math.log(floors[layout[m, COLUMN]])
        for edge in range(size):
            if not layout[m, WEIGHTED]:
                out[edge] = 1.0
            if layout[m, LEVELS]:
                _softmax(source + (size + edge), layout[m, LEVELS], size, out + (size + edge))
            else:
                if source[2 * size + edge] < least:
                    source[2 * size + edge] = least
                out[size + edge] = source[size + edge]
                out[2 * size + edge] = math.exp(source[2 * size + edge])


@kernel
def differentiate(layout: Any, n_start: int, values: Any, statistics: Any, gradient: Any) -> None:
    """Fill `gradient`, which starts as zeros, by Fisher's identity: it is that of the EM bound."""
    _softmax_gradient(address(statistics), address(values), n_start, 1, address(gradient))
    for m in range(len(layout)):
        n_targets, size = layout[m, TARGETS], layout[m, SOURCES] * layout[m, TARGETS]
        counts, grid = (
            address(statistics) + layout[m, STATISTICS],
            address(values) + layout[m, VALUES],
        )
        out = address(gradient) + layout[m, VALUES]
        for first in range(0, size * layout[m, WEIGHTED], n_targets):
            _softmax_gradient(counts + first, grid + first, n_targets, 1, out + first)
        for at in range(size, 2 * size):
            if layout[m, LEVELS]:
                _softmax_gradient(counts + at, grid + at, layout[m, LEVELS], size, out + at)
            else:
                count, mean, precision = (
                    counts[at],
                    grid[at],
                    1 / (grid[at + size] * grid[at + size]),
                )
                shift = counts[at + size] - count * mean
                squares = counts[at + 2 * size] - (counts[at + size] + shift) * mean
                out[at], out[at + size] = shift * precision, squares * precision - count


@kernel
def adam_step(
    free: Any, gradient: Any, weight: float, rate: float, step: int, moments: Any
) -> None:
    """Climb the gradient of `weight` rows' log-likelihood. `moments` is (2, parameter)."""
    first_scale, second_scale = rate / (1 - _FIRST_DECAY**step), 1 / (1 - _SECOND_DECAY**step)
    first, second, inverse = address(moments), address(moments) + len(free), 1 / weight
    for index in range(len(free)):
        # The offset keeps an idle parameter's averages from decaying into denormals.
        slope = gradient[index] * inverse + 1e-100
        first[index] = _FIRST_DECAY * first[index] + (1 - _FIRST_DECAY) * slope
        second[index] = _SECOND_DECAY * second[index] + (1 - _SECOND_DECAY) * slope * slope
        free[index] += (
            first_scale * first[index] / (math.sqrt(second_scale * second[index]) + _EPSILON)
        )

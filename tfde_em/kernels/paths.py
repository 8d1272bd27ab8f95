"""Draws of latent paths, and of the leaves along them.

`sums` are cores' values with running sums in place of weights and of level probabilities.
"""

from typing import Any, NamedTuple

import numpy as np

from tfde_em.kernels.compiler import helper, keep_loops_rolled, kernel
from tfde_em.kernels.intervals import leaf_masses
from tfde_em.kernels.layout import COLUMN, LEVELS, SOURCES, TARGETS, VALUES, WEIGHTED
from tfde_em.kernels.scratch import Scratch, allocate, carve
from tfde_em.kernels.simd.arrays import bare
from tfde_em.kernels.simd.elementary import LOG2_E, LOG_2, exp2, log2, sin_pi
from tfde_em.kernels.simd.vectors import DOUBLES, address, either, maximum, scalars, sqrt, vectors

_ROWS = 64  # at a time, so that each column's visit finds them in the cache


@helper
def _pick(chances: Any, count: int, threshold: float) -> int:
    """The first index at which the running sum passes `threshold`, counted without branches."""
    index, running = 0, 0.0
    for option in range(count - 1):
        running += chances[option]
        index += running <= threshold
    return index


@helper
def _search(sums: Any, stride: int, count: int, threshold: float) -> int:
    """The same from running sums, by bisection without branches."""
    index = 0
    while count > 1:
        half = count >> 1
        index = either(sums[(index + half - 1) * stride] <= threshold, index + half, index)
        count -= half
    return index


@helper
def _pick_weighted(weights: Any, logs: Any, count: int, uniform: float) -> int:
    """Choose in proportion to `weights * 2 ** logs`, overwriting `logs`."""
    top, mass = -1e308, 0.0
    for option in range(count):
        top = logs[option] if weights[option] > 0 and logs[option] > top else top
    for option in range(count):
        logs[option] = logs[option] - top if logs[option] < top else 0.0
    lanes = vectors(logs, DOUBLES)
    for group in range(-(-count // DOUBLES)):
        lanes[group] = exp2(lanes[group])
    for option in range(count):
        logs[option] *= weights[option]
        mass += logs[option]
    return _pick(logs, count, uniform * mass)


@kernel
def to_normals(uniforms: Any) -> None:
    """Box and Muller's transform, in place. It pairs the two halves, which are whole vectors."""
    count = len(uniforms) // (2 * DOUBLES)
    first = vectors(address(uniforms), DOUBLES)
    second = first + count
    for pair in range(count):
        radius = sqrt(log2(1.0 - first[pair]) * (-2 * LOG_2))
        sine = sin_pi(second[pair] - 0.5)  # of half the angle
        cosine = sqrt(maximum(1.0 - sine * sine, 0.0))
        first[pair] = radius * (cosine * cosine - sine * sine)
        second[pair] = radius * sine * cosine * 2.0


@kernel
def pick_many(sums: Any, uniforms: Any, picks: Any) -> None:
    for row in range(len(picks)):
        picks[row] = _search(address(sums), 1, len(sums), uniforms[row])


@kernel
def sample_paths(layout: Any, sums: Any, firsts: Any, uniforms: Any, places: Any) -> None:
    """Turn `places[bond, row]` into the edges of unconditional paths. It begins as `firsts`."""
    keep_loops_rolled()
    layout, firsts, uniforms, places = bare(layout), bare(firsts), bare(uniforms), bare(places)
    for m in range(len(layout)):
        n_targets, grid = layout[m, TARGETS], address(sums) + layout[m, VALUES]
        for row in range(len(firsts)):
            edge, target = places[m, row] * n_targets, firsts[row]
            if layout[m, WEIGHTED]:
                target = _search(grid + edge, 1, n_targets, uniforms[m, row])
            places[m, row], places[m + 1, row] = edge + target, target


@kernel
def count_gaps(layout: Any, block: Any) -> tuple[int, int]:
    """How many numeric and categorical cells the block lacks in the layout's columns."""
    keep_loops_rolled()
    layout, block = bare(layout), bare(block)
    n_numbers = n_levels = 0
    for first in range(0, len(block), _ROWS):
        last = first + _ROWS if first + _ROWS < len(block) else len(block)
        for m in range(len(layout)):
            column, count = layout[m, COLUMN], 0
            for row in range(first, last if column >= 0 else 0):
                count += block[row, column] != block[row, column]
            n_numbers += count * (layout[m, LEVELS] == 0)
            n_levels += count * (layout[m, LEVELS] > 0)
    return n_numbers, n_levels


@kernel
def draw_leaves(
    layout: Any, sums: Any, places: Any, normals: Any, uniforms: Any, block: Any
) -> None:
    """Draw the block's gaps from the edges `places[core, row]`; a mixture's cores share one row.

    Each numeric gap takes one of the `normals`, and each categorical gap one of the `uniforms`.
    """
    keep_loops_rolled()
    layout, places, block = bare(layout), bare(places), bare(block)
    normals, uniforms = address(normals), address(uniforms)
    for first in range(0, len(block), _ROWS):
        for m in range(len(layout)):
            column, levels = layout[m, COLUMN], layout[m, LEVELS]
            size, edges = layout[m, SOURCES] * layout[m, TARGETS], m * (len(places) > 1)
            leaves, last = address(sums) + (layout[m, VALUES] + size), first + _ROWS
            for row in range(first, (last if last < len(block) else len(block)) * (column >= 0)):
                if block[row, column] != block[row, column]:
                    leaf = leaves + places[edges, row]
                    if levels:
                        block[row, column] = _search(leaf, size, levels, uniforms[0])
                        uniforms = uniforms + 1
                    else:
                        block[row, column] = leaf[0] + leaf[size] * normals[0]
                        normals = normals + 1


class _Room(NamedTuple):
    logs: int
    weights: int
    masses: int


def path_scratch(widest: int) -> Scratch:
    count = -(-widest // DOUBLES)
    return allocate(_Room(logs=count, weights=count, masses=count + 1), DOUBLES, np.float64)


@kernel
def draw_paths(
    layout: Any,
    values: Any,
    underflows: Any,
    block: Any,
    highs: Any,
    futures: Any,
    uniforms: Any,
    scratch: Scratch,
    places: Any,
) -> None:
    """Fill `places[core, row]` with the edges of a train's paths, given each row's observed cells.

    `futures[row, bond, 1 + state]` is log2 p(later cells given state), up to a constant.
    """
    layout, underflows, block, highs = bare(layout), bare(underflows), bare(block), bare(highs)
    futures, uniforms, places = bare(futures), bare(uniforms), bare(places)
    room = carve(scratch, DOUBLES)
    logs, weights, masses = scalars(room.logs), scalars(room.weights), scalars(room.masses)
    for row in range(len(block)):
        state = 0
        # The start is a core with one source and no column.
        for m in range(-1, len(layout)):
            first, n_targets, column, size = 0, layout[0, SOURCES], -1, 0
            if m >= 0:
                n_targets, column = layout[m, TARGETS], layout[m, COLUMN]
                first, size = layout[m, VALUES] + state * n_targets, layout[m, SOURCES] * n_targets
            grid, x = address(values) + first, block[row, column] if column >= 0 else np.nan
            for target in range(n_targets):
                weights[target], logs[target] = grid[target], futures[row, m + 1, 1 + target]
            for target in range(n_targets if len(underflows) else 0):
                logs[target] += underflows[first + target] * LOG2_E
            if x == x and layout[m, LEVELS]:
                for target in range(n_targets):
                    weights[target] *= grid[(1 + np.int64(x)) * size + target]
            elif x == x and len(highs) and highs[row, column] > x:
                leaf_masses(grid + size, grid + 2 * size, n_targets, x, highs[row, column], masses)
                for target in range(n_targets):
                    logs[target] += masses[target]
            elif x == x:
                for target in range(n_targets):
                    inverse = 1.0 / grid[2 * size + target]
                    z = (x - grid[size + target]) * inverse
                    weights[target] *= inverse
                    logs[target] -= 0.5 * LOG2_E * z * z
            target = _pick_weighted(weights, logs, n_targets, uniforms[row, m + 1])
            if m >= 0:
                places[m, row] = state * n_targets + target
            state = target

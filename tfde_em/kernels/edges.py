"""Cores packed as lists of edges, and the sums that the kernels keep for each edge."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tfde_em.kernels.compiler import helper, keep_loops_rolled, kernel
from tfde_em.kernels.layout import LEVELS, SOURCES, STATISTICS, TARGETS, VALUES
from tfde_em.kernels.simd.arrays import bare
from tfde_em.kernels.simd.elementary import LOG2_E, LOG2_ROOT_TAU, SLOPE, log2
from tfde_em.kernels.simd.vectors import (
    DOUBLES,
    LANES,
    address,
    aligned,
    maximum,
    tiniest,
    vectors,
)

# A packed core keeps a layout's fields and adds these.
STATE = 7  # its first source state, counted along the chain; its targets follow its sources
EDGE = 8
TABLE = 9
STRIDE = 10  # between two levels in its table: its edges, rounded up to whole vectors
FINE = 11  # 1 if its residuals need the digits that float32 drops from cells and intercepts
LOGS = 12  # 1 if its levels are held as logs
COUNT = 13  # of its edges
STEEPEST = 14  # its edge of the least scale

TERMS = 5  # for each edge: slope, intercept, log peak, log weight, the intercept's remainder
FEW = 3  # up to this many levels, an edge's terms and moments hold them, and no table is needed
_COARSEST = 200.0  # a larger intercept leaves a residual with an error over 2e-5

_LEAST_WEIGHT = 1e-300
_FAINT = 1e-13  # a weight that, times a rare level's probability, float32 could lose


class Edges(NamedTuple):
    """Cores in the form that the kernels read: base-2 logs, edges sorted by target."""

    cores: NDArray[np.int64]
    start: NDArray[np.floating]  # log weight of each first state
    firsts: NDArray[np.int32]  # by state: edges firsts[s] to firsts[s + 1] lead to state s
    sources: NDArray[np.int32]  # by edge
    places: NDArray[np.int32]  # by edge: its index in the core's (source, target) grid
    terms: NDArray[np.floating]  # (edge, TERMS)
    tables: NDArray[np.floating]  # from the first cache line on: (level, edge) probabilities


class Plan(NamedTuple):
    """What packing needs beyond the values. It depends on the layout alone."""

    cores: NDArray[np.int64]
    n_states: int
    n_edges: int  # this and the next are upper bounds, since dead edges may be left out
    table_size: int
    widest: int


def plan_edges(layout: NDArray[np.int64], reverse: bool = False) -> Plan:
    cores = np.zeros((len(layout), STEEPEST + 1), np.int64)
    cores[:, :7] = layout[::-1] if reverse else layout
    if reverse:
        cores[:, [SOURCES, TARGETS]] = cores[:, [TARGETS, SOURCES]]
    sources, targets, levels = cores[:, SOURCES], cores[:, TARGETS], cores[:, LEVELS]
    edges = sources * targets
    cores[:, STATE] = np.cumsum(sources) - sources
    sizes = np.where(levels > FEW, (levels + 1) * -(-edges // LANES) * LANES, 0)
    n_states = int(sources.sum() + targets[-1:].sum())
    widest = int(cores[:, SOURCES : TARGETS + 1].max(initial=1))
    return Plan(cores, n_states, int(edges.sum()), int(sizes.sum()), widest)


def pack_edges(
    plan: Plan,
    n_start: int,
    values: NDArray[np.float64],
    underflows: NDArray[np.float64],
    dtype: DTypeLike,
    *,
    reverse: bool = False,
    sparse: bool = False,
    logs: bool = False,
) -> Edges:
    """`sparse` leaves out edges of weight 0. Levels are log2 with `logs`, or by a faint edge.

    `underflows` is empty, or holds a log to add to that of each weight among the values.
    """
    cores, start = plan.cores.copy(), np.zeros(n_start, dtype)
    firsts = np.empty(plan.n_states + 1, np.int32)
    sources, places = np.empty(plan.n_edges, np.int32), np.empty(plan.n_edges, np.int32)
    n_edges, table_size = _list_edges(values, reverse, sparse, logs, cores, firsts, sources, places)
    terms, tables = np.empty((n_edges, TERMS), dtype), np.zeros(table_size + 16, dtype)
    edges = Edges(cores, start, firsts, sources, places, terms, tables)
    _fill_terms(values, underflows, reverse, np.empty((n_edges + DOUBLES, 2)), edges)
    return edges


@kernel
def _list_edges(
    values: Any,
    reverse: bool,
    sparse: bool,
    logs: bool,
    cores: Any,
    firsts: Any,
    sources: Any,
    places: Any,
) -> tuple[int, int]:
    """Return the number of edges and the size of their tables."""
    keep_loops_rolled()
    cores, firsts, sources, places = bare(cores), bare(firsts), bare(sources), bare(places)
    edge = table = 0
    for m in range(len(cores)):
        n_sources, n_targets, levels = cores[m, SOURCES], cores[m, TARGETS], cores[m, LEVELS]
        weights, faint = address(values) + cores[m, VALUES], logs
        cores[m, EDGE] = edge
        for target in range(n_targets):
            firsts[cores[m, STATE] + n_sources + target] = edge
            for source in range(n_sources):
                place = target * n_sources + source if reverse else source * n_targets + target
                sources[edge], places[edge] = source, place
                edge += (weights[place] > 0) | (not sparse)
                faint |= weights[place] < _FAINT
        firsts[cores[m, STATE] + n_sources + n_targets] = edge
        cores[m, LOGS], cores[m, TABLE], cores[m, COUNT] = faint, table, edge - cores[m, EDGE]
        cores[m, STRIDE] = (cores[m, COUNT] + LANES - 1) & -LANES
        table += (levels + 1) * cores[m, STRIDE] if levels > FEW else 0
    return edge, table


@kernel
def _fill_terms(values: Any, underflows: Any, reverse: bool, pairs: Any, edges: Edges) -> None:
    """`pairs` is room for the logs of each edge's weight and scale, and for one more vector."""
    keep_loops_rolled()
    values, underflows, edges = bare(values), bare(underflows), bare(edges)
    pairs = bare(pairs)
    cores, log_start, terms = edges.cores, edges.start, edges.terms
    least = -1e30 if terms.itemsize == 4 else -1e300
    for state in range(0 if reverse else len(log_start)):
        lost = _underflow(underflows, state, least)
        log_start[state] = math.log2(values[state]) + lost if values[state] > 0 else least * 1e7
    for m in range(len(cores)):
        levels, first, size = (
            cores[m, LEVELS],
            cores[m, EDGE],
            cores[m, SOURCES] * cores[m, TARGETS],
        )
        grid, logs = address(values) + cores[m, VALUES], cores[m, LOGS] > 0 or levels == 0
        table, steepest = aligned(address(edges.tables)) + cores[m, TABLE], 0.0
        for edge in range(cores[m, COUNT]):
            place = edges.places[first + edge]
            pairs[edge, 0] = grid[place] if grid[place] > _LEAST_WEIGHT else _LEAST_WEIGHT
            pairs[edge, 1] = 1.0 if levels else grid[2 * size + place]
        doubles = vectors(address(pairs), DOUBLES)
        for at in range((2 * cores[m, COUNT] + DOUBLES - 1) // DOUBLES if logs else 0):
            doubles[at] = log2(doubles[at])
        for edge in range(first, first + cores[m, COUNT]):
            place, weight = edges.places[edge], pairs[edge - first, 0]
            if logs:
                weight += _underflow(underflows, cores[m, VALUES] + place, least)
            if levels > FEW:
                table[levels * cores[m, STRIDE] + edge - first] = weight
            elif levels:
                for slot in range(FEW + 1):
                    terms[edge, slot] = weight
                for level in range(levels):
                    chance = grid[(1 + level) * size + place]
                    terms[edge, level] = weight + math.log2(chance) if logs else weight * chance
            else:
                slope = SLOPE / grid[2 * size + place]
                if slope > steepest:
                    cores[m, STEEPEST], steepest = edge, slope
                terms[edge, 0] = slope
                intercept = -grid[size + place] * terms[edge, 0]
                terms[edge, 1] = intercept
                terms[edge, 2] = weight - pairs[edge - first, 1] - LOG2_ROOT_TAU
                terms[edge, 3] = weight
                terms[edge, 4] = intercept - terms[edge, 1]
                if terms.itemsize == 4 and abs(intercept) > _COARSEST:
                    cores[m, FINE] = 1
        # Level by level, since one edge's levels lie too far apart for the cache.
        for level in range(levels if levels > FEW else 0):
            row, chances = table + level * cores[m, STRIDE], grid + (1 + level) * size
            for edge in range(cores[m, COUNT]):
                row[edge] = chances[edges.places[first + edge]]
            lanes, weights = vectors(row, LANES), vectors(table + levels * cores[m, STRIDE], LANES)
            for at in range(cores[m, STRIDE] // LANES):
                if logs:
                    lanes[at] = weights[at] + log2(maximum(lanes[at], tiniest(lanes[at])))
                else:
                    lanes[at] *= weights[at]


@helper
def _underflow(underflows: Any, at: int, least: float) -> float:
    lost = underflows[at] * LOG2_E if len(underflows) else 0.0
    return lost if lost > least else least


class Tallies(NamedTuple):
    """A kernel's sums, in the order of its edges."""

    start: NDArray[np.float64]
    moments: NDArray[np.float64]  # by edge: count, observed count, residuals, their squares
    tables: NDArray[np.floating]


_NO_TALLIES = {
    np.dtype(dtype): Tallies(np.empty(0), np.empty((0, 4)), np.empty(0, dtype))
    for dtype in (np.float32, np.float64)
}


def new_tallies(edges: Edges, wanted: bool = True) -> Tallies:
    """Zeros to add to; or, if not `wanted`, empty arrays that make a kernel only score."""
    if not wanted:
        return _NO_TALLIES[edges.terms.dtype]
    tables = np.zeros(len(edges.tables), edges.tables.dtype)
    return Tallies(np.zeros(len(edges.start)), np.zeros((len(edges.terms), 4)), tables)


@kernel
def add_statistics(edges: Edges, tallies: Tallies, statistics: Any) -> None:
    """Add the tallies to `statistics`, turning moments of residuals into moments of cells."""
    keep_loops_rolled()
    cores, _, _, _, places, terms, _ = bare(edges)
    start, moments, tables = bare(tallies)
    for state in range(len(start)):
        address(statistics)[state] += start[state]
    for m in range(len(cores)):
        levels, first, size = (
            cores[m, LEVELS],
            cores[m, EDGE],
            cores[m, SOURCES] * cores[m, TARGETS],
        )
        counts = address(statistics) + cores[m, STATISTICS]
        for level in range(levels + 1 if levels > FEW else 0):
            row = aligned(address(tables)) + (cores[m, TABLE] + level * cores[m, STRIDE])
            for edge in range(cores[m, COUNT]):
                counts[places[first + edge]] += row[edge]
                if level < levels:
                    counts[(1 + level) * size + places[first + edge]] += row[edge]
        for edge in range(first, first + (0 if levels > FEW else cores[m, COUNT])):
            out = counts + places[edge]
            if levels:
                out[0] += moments[edge, FEW]
                for level in range(levels):
                    out[(1 + level) * size] += moments[edge, level]
            else:
                unit = 1.0 / terms[edge, 0]
                mean, observed = -terms[edge, 1] * unit, moments[edge, 1]
                shift = moments[edge, 2] * unit
                out[0] += moments[edge, 0]
                out[size] += observed
                out[2 * size] += observed * mean + shift
                squares = moments[edge, 3] * unit * unit
                out[3 * size] += (observed * mean + 2 * shift) * mean + squares

"""Cores packed as lists of edges, and the sums that the kernels keep for each edge."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tfde_em.kernels.compiler import helper, kernel
from tfde_em.kernels.layout import LEVELS, SOURCES, STATISTICS, TARGETS, VALUES
from tfde_em.kernels.simd.elementary import LOG2_E, LOG2_ROOT_TAU, SLOPE
from tfde_em.kernels.simd.vectors import (
    LANES,
    address,
    aligned,
)

# A packed core keeps a layout's fields and adds these.
STATE = 7  # its first source state, counted along the chain; its targets follow its sources
EDGE = 8
TABLE = 9
STRIDE = 10  # between two levels in its table
FINE = 11  # 1 if its residuals need the digits that float32 drops from cells and intercepts
LOGS = 12  # 1 if its levels are held as logs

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
    n_edges: int
    table_size: int
    widest: int


def plan_edges(layout: NDArray[np.int64], reverse: bool = False) -> Plan:
    cores = np.zeros((len(layout), 13), np.int64)
    cores[:, :7] = layout[::-1] if reverse else layout
    if reverse:
        cores[:, [SOURCES, TARGETS]] = cores[:, [TARGETS, SOURCES]]
    sources, targets, levels = cores[:, SOURCES], cores[:, TARGETS], cores[:, LEVELS]
    edges = sources * targets
    cores[:, STATE] = np.cumsum(sources) - sources
    cores[:, STRIDE] = -(-edges // LANES) * LANES
    sizes = np.where(levels > FEW, (levels + 1) * cores[:, STRIDE], 0)
    cores[:, TABLE] = np.cumsum(sizes) - sizes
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
    edges = Edges(
        plan.cores.copy(),
        np.zeros(n_start, dtype),
        np.empty(plan.n_states + 1, np.int32),
        np.empty(plan.n_edges, np.int32),
        np.empty(plan.n_edges, np.int32),
        np.empty((plan.n_edges, TERMS), dtype),
        np.zeros(plan.table_size + 16, dtype),
    )
    _pack(values, underflows, reverse, sparse, logs, edges)
    return edges


@kernel
def _pack(
    values: Any, underflows: Any, reverse: bool, sparse: bool, logs: bool, edges: Edges
) -> None:
    cores, log_start, firsts, sources, places, terms, tables = edges
    least = -1e30 if terms.itemsize == 4 else -1e300
    for state in range(0 if reverse else len(log_start)):
        lost = _underflow(underflows, state, least)
        log_start[state] = math.log2(values[state]) + lost if values[state] > 0 else least * 1e7
    edge = 0
    for m in range(len(cores)):
        n_sources, n_targets, levels = cores[m, SOURCES], cores[m, TARGETS], cores[m, LEVELS]
        grid, size = address(values) + cores[m, VALUES], n_sources * n_targets
        cores[m, EDGE], cores[m, LOGS] = edge, logs
        for place in range(size if levels else 0):
            cores[m, LOGS] |= grid[place] < _FAINT
        for target in range(n_targets):
            firsts[cores[m, STATE] + n_sources + target] = edge
            for source in range(n_sources):
                place = target * n_sources + source if reverse else source * n_targets + target
                weight = grid[place]
                if sparse and weight == 0:
                    continue
                weight = weight if weight > _LEAST_WEIGHT else _LEAST_WEIGHT
                lost = _underflow(underflows, cores[m, VALUES] + place, least)
                if levels:
                    table = aligned(address(tables)) + (cores[m, TABLE] + edge - cores[m, EDGE])
                    for slot in range(1 + (levels if levels > FEW else FEW)):
                        value = (
                            weight * grid[(1 + slot) * size + place] if slot < levels else weight
                        )
                        if cores[m, LOGS]:
                            value = math.log(value + 1e-320) * LOG2_E + lost
                        if levels > FEW:
                            table[slot * cores[m, STRIDE]] = value
                        else:
                            terms[edge, slot] = value
                else:
                    scale = grid[2 * size + place]
                    terms[edge, 0] = SLOPE / scale
                    intercept = -grid[size + place] * terms[edge, 0]
                    terms[edge, 1] = intercept
                    terms[edge, 4] = intercept - terms[edge, 1]
                    cores[m, FINE] |= terms.itemsize == 4 and abs(intercept) > _COARSEST
                    terms[edge, 2] = math.log(weight / scale) * LOG2_E - LOG2_ROOT_TAU + lost
                    terms[edge, 3] = math.log(weight) * LOG2_E + lost
                sources[edge] = source
                places[edge] = place
                edge += 1
        firsts[cores[m, STATE] + n_sources + n_targets] = edge


@helper
def _underflow(underflows: Any, at: int, least: float) -> float:
    lost = underflows[at] * LOG2_E if len(underflows) else 0.0
    return lost if lost > least else least


class Tallies(NamedTuple):
    """A kernel's sums, in the order of its edges."""

    start: NDArray[np.float64]
    moments: NDArray[np.float64]  # by edge: count, observed count, residuals, their squares
    tables: NDArray[np.floating]


def new_tallies(edges: Edges, wanted: bool = True) -> Tallies:
    """Zeros to add to; or, if not `wanted`, empty arrays that make a kernel only score."""
    return Tallies(
        np.zeros(len(edges.start) * wanted),
        np.zeros((len(edges.terms) * wanted, 4)),
        np.zeros(len(edges.tables) * wanted, edges.tables.dtype),
    )


@kernel
def add_statistics(edges: Edges, tallies: Tallies, statistics: Any) -> None:
    """Add the tallies to `statistics`, turning moments of residuals into moments of cells."""
    cores, _, firsts, _, places, terms, _ = edges
    start, moments, tables = tallies
    for state in range(len(start)):
        statistics[state] += start[state]
    for m in range(len(cores)):
        n_sources, n_targets, levels = cores[m, SOURCES], cores[m, TARGETS], cores[m, LEVELS]
        size = n_sources * n_targets
        for edge in range(cores[m, EDGE], firsts[cores[m, STATE] + n_sources + n_targets]):
            out = address(statistics) + (cores[m, STATISTICS] + places[edge])
            if levels > FEW:
                table = aligned(address(tables)) + (cores[m, TABLE] + edge - cores[m, EDGE])
                for level in range(levels):
                    out[0] += table[level * cores[m, STRIDE]]
                    out[(1 + level) * size] += table[level * cores[m, STRIDE]]
                out[0] += table[levels * cores[m, STRIDE]]
            elif levels:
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

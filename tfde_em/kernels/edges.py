"""Cores packed as lists of edges, and the arithmetic on one edge that every family shares."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .compiler import helper, kernel
from .elementary import LOG2_E, LOG2_ROOT_TAU
from .layout import COLUMN, LEVELS, SOURCES, STATISTICS, TARGETS, VALUES
from .shuffles import add_totals, scatter_add, total
from .vectors import (
    LANES,
    address,
    aligned,
    farthest,
    filled,
    fma,
    fnma,
    if_equal,
    if_missing,
    maximum,
    minimum,
    scalars,
    width_of,
)

# A packed core keeps a layout's fields and adds these.
STATE = 7  # its first source state, counted along the chain; its targets follow its sources
EDGE = 8
TABLE = 9
STRIDE = 10  # between two levels in its table
FINE = 11  # 1 if its residuals need the digits that float32 drops from cells and intercepts

TERMS = 5  # for each edge: slope, intercept, log peak, log weight, the intercept's remainder
FEW = 3  # up to this many levels, an edge's terms and moments hold them, and no table is needed
_COARSEST = 200.0  # a larger intercept leaves a residual with an error over 2e-5

_SLOPE = math.sqrt(0.5 * LOG2_E)
_LEAST_WEIGHT = 1e-300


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
    cores = np.zeros((len(layout), 12), np.int64)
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
    start: NDArray[np.float64],
    values: NDArray[np.float64],
    dtype: Any,
    *,
    reverse: bool = False,
    sparse: bool = False,
    logs: bool = False,
) -> Edges:
    """With `sparse`, numeric cores leave out edges of weight 0. With `logs`, levels are log2."""
    edges = Edges(
        plan.cores.copy(),
        np.empty(len(start), dtype),
        np.empty(plan.n_states + 1, np.int32),
        np.empty(plan.n_edges, np.int32),
        np.empty(plan.n_edges, np.int32),
        np.empty((plan.n_edges, TERMS), dtype),
        np.zeros(plan.table_size + 16, dtype),
    )
    _pack(start, values, reverse, sparse, logs, edges)
    return edges


@kernel
def _pack(start: Any, values: Any, reverse: bool, sparse: bool, logs: bool, edges: Edges) -> None:
    cores, log_start, firsts, sources, places, terms, tables = edges
    for state in range(len(start)):
        log_start[state] = math.log2(start[state]) if start[state] > 0 else -1e38
    edge = 0
    for m in range(len(cores)):
        n_sources, n_targets, levels = cores[m, SOURCES], cores[m, TARGETS], cores[m, LEVELS]
        grid, size = address(values) + cores[m, VALUES], n_sources * n_targets
        cores[m, EDGE] = edge
        for target in range(n_targets):
            firsts[cores[m, STATE] + n_sources + target] = edge
            for source in range(n_sources):
                place = target * n_sources + source if reverse else source * n_targets + target
                weight = grid[place]
                if levels:
                    table = aligned(address(tables)) + (cores[m, TABLE] + edge - cores[m, EDGE])
                    for slot in range(1 + (levels if levels > FEW else FEW)):
                        value = (
                            weight * grid[(1 + slot) * size + place] if slot < levels else weight
                        )
                        value = math.log(value) * LOG2_E if logs else value
                        if levels > FEW:
                            table[slot * cores[m, STRIDE]] = value
                        else:
                            terms[edge, slot] = value
                elif sparse and weight == 0:
                    continue
                else:
                    scale = grid[2 * size + place]
                    weight = weight if weight > _LEAST_WEIGHT else _LEAST_WEIGHT
                    terms[edge, 0] = _SLOPE / scale
                    intercept = -grid[size + place] * terms[edge, 0]
                    terms[edge, 1] = intercept
                    terms[edge, 4] = intercept - terms[edge, 1]
                    cores[m, FINE] |= terms.itemsize == 4 and abs(intercept) > _COARSEST
                    terms[edge, 2] = math.log(weight / scale) * LOG2_E - LOG2_ROOT_TAU
                    terms[edge, 3] = math.log(weight) * LOG2_E
                sources[edge] = source
                places[edge] = place
                edge += 1
        firsts[cores[m, STATE] + n_sources + n_targets] = edge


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


def new_scratch(n_vectors: int, width: int, dtype: Any) -> NDArray[np.floating]:
    """Working memory for a kernel, with room to align it."""
    return np.empty(n_vectors * width + 16, dtype)


@helper
def load_lanes(source: Any, stride: int, count: int, padding: float, out: Any) -> None:
    """Fill the vector at `out` with `count` strided values, then with `padding`."""
    out[0] = filled(out[0], padding)
    lanes = scalars(out)
    for lane in range(count if count < width_of(out) else width_of(out)):
        lanes[lane] = source[lane * stride]


@helper
def load_cells(cores: Any, block: Any, row: int, cells: Any) -> None:
    """One vector of cells for each core, from the rows at `row`. Spare lanes are missing."""
    n_rows, n_columns = block.shape
    for m in range(len(cores)):
        column = cores[m, COLUMN]
        count = n_rows - row if column >= 0 else 0
        load_lanes(address(block) + (row * n_columns + column), n_columns, count, np.nan, cells + m)
    for m in range(len(cores)):
        limit = farthest(cells[m])
        cells[m] = maximum(0.0 - limit, minimum(limit, cells[m]))


@helper
def load_remainders(cores: Any, block: Any, row: int, cells: Any) -> None:
    """After the cells, for each fine core, what they lost in rounding."""
    n_rows, n_columns = block.shape
    for m in range(len(cores)):
        cells[len(cores) + m] = filled(cells[m], 0.0)
        if cores[m, FINE] and cores[m, COLUMN] >= 0:
            source = address(block) + (row * n_columns + cores[m, COLUMN])
            rounded, out = scalars(cells + m), scalars(cells + (len(cores) + m))
            for lane in range(width_of(cells) if row + width_of(cells) < n_rows else n_rows - row):
                remainder = source[lane * n_columns] - rounded[lane]
                out[lane] = remainder if abs(remainder) < 1 else 0.0


@helper
def store_lanes(source: Any, row: int, out: Any) -> None:
    lanes = scalars(source)
    for lane in range(len(out) - row if len(out) - row < width_of(source) else width_of(source)):
        address(out)[row + lane] = lanes[lane]


@helper
def find_levels(cores: Any, m: int, cells: Any, starts: Any) -> None:
    """Where each lane's level begins in the tables. A missing cell takes a last, extra level."""
    codes, missing = scalars(cells + m), cores[m, LEVELS]
    table, stride = cores[m, TABLE], cores[m, STRIDE]
    for lane in range(width_of(cells)):
        code = codes[lane]
        starts[lane] = table + stride * np.int64(code if code == code else missing)


@helper
def log_factor(term: Any, x: Any, remainder: Any, fine: bool, gaps: bool) -> Any:
    """An edge's log weight plus its log density at `x`. A missing cell contributes log 1."""
    residual = fma(x, term[0], term[1])
    if fine:
        residual += fma(remainder, term[0], term[4])
    factor = fnma(residual, residual, term[2])
    return if_missing(x, term[3], factor) if gaps else factor


@helper
def tally_edge(term: Any, x: Any, gaps: bool, posterior: Any, moments: Any) -> None:
    residual = fma(x, term[0], term[1])
    if gaps:
        residual = if_missing(x, 0.0, residual)
        weighted = posterior * residual
        add_totals(moments, posterior, if_missing(x, 0.0, posterior), weighted, weighted * residual)
    else:
        weighted = posterior * residual
        add_totals(moments, posterior, posterior, weighted, weighted * residual)


@helper
def pick_level(term: Any, x: Any) -> Any:
    """The term of each lane's level, for a core with few levels."""
    return if_equal(
        x, 0.0, term[0], if_equal(x, 1.0, term[1], if_equal(x, 2.0, term[2], term[FEW]))
    )


@helper
def tally_levels(x: Any, posterior: Any, moments: Any) -> None:
    first, second = if_equal(x, 0.0, posterior, 0.0), if_equal(x, 1.0, posterior, 0.0)
    add_totals(moments, first, second, if_equal(x, 2.0, posterior, 0.0), posterior)


@helper
def has_gaps(x: Any) -> bool:
    return total(if_missing(x, 1.0, 0.0)) > 0


@helper
def tally_core(
    edges: Edges, m: int, cells: Any, posteriors: Any, starts: Any, tallies: Tallies
) -> None:
    """Add the posteriors of all of a dense core's edges to the tallies."""
    cores, x = edges.cores, cells[m]
    first, count = cores[m, EDGE], cores[m, SOURCES] * cores[m, TARGETS]
    terms, moments = address(edges.terms) + TERMS * first, address(tallies.moments) + 4 * first
    if cores[m, LEVELS] > FEW:
        find_levels(cores, m, cells, starts)
        scatter_add(aligned(address(tallies.tables)), starts, count, posteriors)
    elif cores[m, LEVELS]:
        for edge in range(count):
            tally_levels(x, posteriors[edge], moments + 4 * edge)
    else:
        gaps = has_gaps(x)
        for edge in range(count):
            tally_edge(terms + TERMS * edge, x, gaps, posteriors[edge], moments + 4 * edge)

"""Forward-backward passes over a tensor train."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfde_em.kernels.compiler import helper, keep_loops_rolled, kernel
from tfde_em.kernels.edges import EDGE, FEW, FINE, STATE, TERMS, Edges, Tallies
from tfde_em.kernels.intervals import Intervals, new_intervals, open_intervals
from tfde_em.kernels.lanes import load_cells, load_lanes, load_remainders, store_lanes
from tfde_em.kernels.layout import LEVELS, SOURCES, TARGETS
from tfde_em.kernels.leaves import has_gaps, log_factor, tally_core, tally_edge, tally_levels
from tfde_em.kernels.messages import begin, step
from tfde_em.kernels.scratch import Scratch, allocate, carve
from tfde_em.kernels.simd.arrays import bare
from tfde_em.kernels.simd.elementary import LOG_2, exp2, log2
from tfde_em.kernels.simd.shuffles import total
from tfde_em.kernels.simd.vectors import (
    LANES,
    WIDE,
    address,
    filled,
    flush_denormals,
    integers,
    restore_denormals,
    scalars,
    width_of,
)

# Past this many bytes of shares, computing them again beats fetching them from memory.
_KEPT_BYTES = 8 << 20
# Past this many edges, a few rows repay a kernel of their own, with a quarter of the lanes.
_MANY_EDGES = 4000


class Export(NamedTuple):
    """A request for messages: the shift, then one entry for each state."""

    cell_of: NDArray[np.int64]  # (row, column): the row of `table` to write, or -1
    columns: NDArray[np.int64]  # by bond: its column of `cell_of`, or -1
    table: NDArray[np.float64]
    side: int  # the first slot to write


NO_EXPORT = Export(np.empty((0, 0), np.int64), np.empty(0, np.int64), np.empty((0, 0)), 0)


class _Room(NamedTuple):
    cells: int
    shifts: int
    result: int
    messages: int
    sums: int
    flows: int
    starts: int
    chances: int
    shares: int
    widths: int


def train_pass(
    edges: Edges,
    widest: int,
    block: Any,
    highs: Any,
    weights: Any,
    tallies: Tallies,
    export: Export,
) -> NDArray[np.float64]:
    """Score the rows of `block`, and do whichever of two further jobs has room for its result.

    `tallies` receives the weighted posteriors, and `export` the messages that it asks for.
    """
    scores, learning = np.empty(len(block)), len(tallies.start) > 0
    intervals = new_intervals(edges, highs)
    if len(block) <= LANES and len(edges.terms) > _MANY_EDGES and not learning:
        _narrow_pass(edges, block, intervals, _scratch(edges, widest, LANES, False), scores, export)
    else:
        scratch = _scratch(edges, widest, WIDE, learning)
        wide_pass(edges, block, intervals, weights, scratch, scores, tallies, export)
    return scores


def _scratch(edges: Edges, widest: int, width: int, learning: bool) -> Scratch:
    n_cores, n_states = len(edges.cores), len(edges.firsts) - 1
    kept = min(len(edges.terms), _KEPT_BYTES // (4 * WIDE)) if learning else 0
    room = _Room(
        cells=2 * n_cores,
        shifts=n_cores + 1,
        result=1,
        messages=n_states,
        sums=2 * n_states,
        flows=n_states,
        starts=2,
        chances=widest,
        shares=max(kept, widest**2) + LANES,
        widths=2,
    )
    return allocate(room, width, edges.terms.dtype)


@helper
def _forward(edges: Edges, block: Any, intervals: Any, row: int, room: Any, keep: bool) -> Any:
    """Leave the scores in `result`. Return the sum of the last states' `flows`."""
    cores, n_states, shifts = edges.cores, len(edges.firsts) - 1, room.shifts
    load_cells(cores, block, row, room.cells)
    load_remainders(cores, block, row, room.cells)
    begin(edges, room.messages, shifts)
    for m in range(len(cores)):
        kept = room.shares + keep * cores[m, EDGE]
        shifts[m + 1] = shifts[m] + step(edges, m, row, intervals, room, kept, keep)
    mass = filled(shifts[0], 0.0)
    for state in range(n_states - cores[len(cores) - 1, TARGETS], n_states):
        room.flows[state] = exp2(room.messages[state])
        mass += room.flows[state]
    room.result[0] = (shifts[len(cores)] + log2(mass)) * LOG_2
    return mass


@kernel
def _narrow_pass(
    edges: Edges, block: Any, intervals: Intervals, scratch: Scratch, scores: Any, export: Export
) -> None:
    keep_loops_rolled()
    mode = flush_denormals()
    edges, room = bare(edges), carve(scratch, LANES)
    block = bare(block)
    _forward(edges, block, open_intervals(block, intervals), 0, room, False)
    store_lanes(room.result, 0, bare(scores))
    _export(edges.cores, 0, room.messages, room.shifts, bare(export))
    restore_denormals(mode)


@kernel
def wide_pass(
    edges: Edges,
    block: Any,
    intervals: Intervals,
    weights: Any,
    scratch: Scratch,
    scores: Any,
    tallies: Tallies,
    export: Export,
) -> None:
    keep_loops_rolled()
    mode = flush_denormals()
    edges, tallies, export = bare(edges), bare(tallies), bare(export)
    block, scores = bare(block), bare(scores)
    intervals = open_intervals(block, intervals)
    cores = edges.cores
    n_cores, n_states = len(cores), len(edges.firsts) - 1
    room = carve(scratch, WIDE)
    result, flows, shares = room.result, room.flows, room.shares
    learning = len(tallies.start) > 0
    keep = learning and len(edges.terms) * WIDE * edges.terms.itemsize <= _KEPT_BYTES
    for row in range(0, len(block), WIDE):
        mass = _forward(edges, block, intervals, row, room, keep)
        store_lanes(result, row, scores)
        if learning:
            load_lanes(address(weights) + row, 1, len(block) - row, 0.0, result)
            for state in range(n_states - cores[n_cores - 1, TARGETS], n_states):
                flows[state] *= result[0] / mass
            for m in range(n_cores - 1, -1, -1):
                kept = shares + keep * cores[m, EDGE]
                if not keep and cores[m, LEVELS]:
                    step(edges, m, row, intervals, room, kept, learning)
                _step_back(edges, m, room, kept, keep, tallies)
            for state in range(len(tallies.start)):
                tallies.start[state] += total(flows[state])
        _export(cores, row, room.messages, room.shifts, export)
    restore_denormals(mode)


@helper
def _step_back(edges: Edges, m: int, room: Any, shares: Any, kept: bool, tallies: Tallies) -> None:
    """Send the posteriors of a core's targets back along its edges, as plain probabilities."""
    cells, messages, sums, flows = room.cells, room.messages, room.sums, room.flows
    cores, x = edges.cores, cells[m]
    firsts, sources = address(edges.firsts), address(edges.sources)
    terms, moments = address(edges.terms), address(tallies.moments)
    back, first_target = flows + cores[m, STATE], cores[m, STATE] + cores[m, SOURCES]
    for source in range(cores[m, SOURCES]):
        back[source] = filled(x, 0.0)
    share, gaps, levels = shares + -cores[m, EDGE], has_gaps(x), cores[m, LEVELS]
    before, remainder, fine = messages + cores[m, STATE], cells[len(cores) + m], cores[m, FINE] > 0
    for state in range(first_target, first_target + cores[m, TARGETS]):
        flow, first, stop = (
            flows[state] / sums[2 * state],
            np.int64(firsts[state]),
            np.int64(firsts[state + 1]),
        )
        if not kept and not levels:
            # This repeats the forward pass bit for bit, so even the farthest row keeps its count.
            share, top = shares + -first, sums[2 * state + 1]
            for edge in range(first, stop):
                factor = log_factor(terms + TERMS * edge, x, remainder, fine, gaps)
                share[edge] = exp2(before[sources[edge]] + factor - top)
        run = (
            share + first,
            sources + first,
            terms + TERMS * first,
            moments + 4 * first,
            stop - first,
        )
        if levels:
            _return_levels(run, x, levels <= FEW, flow, back)
        elif gaps:
            _return_numbers(run, x, True, flow, back)
        else:
            _return_numbers(run, x, False, flow, back)
    if levels > FEW:
        tally_core(edges, m, cells, shares, integers(room.starts), tallies)


@helper
def _return_numbers(run: Any, x: Any, gaps: bool, flow: Any, back: Any) -> None:
    shares, sources, terms, moments, count = run
    for edge in range(count):
        posterior = shares[edge] * flow
        back[sources[edge]] += posterior
        tally_edge(terms + TERMS * edge, x, gaps, posterior, moments + 4 * edge)


@helper
def _return_levels(run: Any, x: Any, few: bool, flow: Any, back: Any) -> None:
    """With many levels, the posteriors replace the shares, to be tallied together."""
    shares, sources, _, moments, count = run
    for edge in range(count):
        posterior = shares[edge] * flow
        back[sources[edge]] += posterior
        if few:
            tally_levels(x, posterior, moments + 4 * edge)
        else:
            shares[edge] = posterior


@helper
def _export(cores: Any, row: int, messages: Any, shifts: Any, export: Export) -> None:
    cell_of, columns, table, side = export
    width = width_of(messages)
    count = width if row + width < len(cell_of) else len(cell_of) - row
    first = 0
    for bond in range(len(cores) + 1 if len(table) else 0):
        n_states = cores[bond, SOURCES] if bond < len(cores) else cores[bond - 1, TARGETS]
        entering = scalars(messages + first)
        first += n_states
        for lane in range(count if columns[bond] >= 0 else 0):
            cell = cell_of[row + lane, columns[bond]]
            if cell >= 0:
                out = address(table) + (cell * table.shape[1] + side)
                out[0] = scalars(shifts + bond)[lane]
                for state in range(n_states):
                    out[1 + state] = entering[state * width + lane]

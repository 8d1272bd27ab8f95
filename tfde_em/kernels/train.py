"""Forward-backward passes over a tensor train."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfde_em.kernels.compiler import helper, kernel
from tfde_em.kernels.edges import EDGE, FEW, FINE, STATE, TERMS, Edges, Plan, Tallies
from tfde_em.kernels.lanes import load_cells, load_lanes, load_remainders, new_scratch, store_lanes
from tfde_em.kernels.layout import LEVELS, SOURCES, TARGETS
from tfde_em.kernels.leaves import has_gaps, log_factor, tally_core, tally_edge, tally_levels
from tfde_em.kernels.messages import begin, step
from tfde_em.kernels.simd.elementary import LOG_2, exp2, log2
from tfde_em.kernels.simd.shuffles import total
from tfde_em.kernels.simd.vectors import (
    LANES,
    WIDE,
    address,
    aligned,
    filled,
    flush_denormals,
    integers,
    restore_denormals,
    scalars,
    vectors,
)

# Past this many bytes of shares, computing them again beats fetching them from memory.
_KEPT_BYTES = 8 << 20


class Export(NamedTuple):
    """A request for messages: the shift, then one entry for each state."""

    cell_of: NDArray[np.int64]  # (row, column): the row of `table` to write, or -1
    columns: NDArray[np.int64]  # by bond: its column of `cell_of`, or -1
    table: NDArray[np.float64]
    side: int  # the first slot to write


NO_EXPORT = Export(np.empty((0, 0), np.int64), np.empty(0, np.int64), np.empty((0, 0)), 0)


def train_scratch(plan: Plan, dtype: Any, learning: bool) -> Any:
    kept = min(plan.n_edges, _KEPT_BYTES // (4 * WIDE)) if learning else 0
    n_shares = max(kept, plan.widest**2) + LANES
    n_vectors = 3 * len(plan.cores) + 4 * plan.n_states + plan.widest + n_shares + 4
    return new_scratch(n_vectors, WIDE, dtype)


@kernel
def train_pass(
    edges: Edges,
    block: Any,
    weights: Any,
    widest: int,
    scratch: Any,
    scores: Any,
    tallies: Tallies,
    export: Export,
) -> None:
    """Score the rows of `block`, and do whichever of two further jobs has room for its result.

    `tallies` receives the weighted posteriors, and `export` the messages that it asks for.
    """
    mode = flush_denormals()
    cores = edges.cores
    n_cores, n_states = len(cores), len(edges.firsts) - 1
    cells = vectors(aligned(address(scratch)), WIDE)
    shifts = cells + 2 * n_cores
    result = shifts + (n_cores + 1)
    messages = result + 1
    sums, flows, spare = messages + n_states, messages + 3 * n_states, messages + 4 * n_states
    shares = spare + (2 + widest)
    last = n_states - cores[n_cores - 1, TARGETS]
    learning = len(tallies.start) > 0
    keep = learning and edges.firsts[n_states] * WIDE * scratch.itemsize <= _KEPT_BYTES
    for row in range(0, len(block), WIDE):
        load_cells(cores, block, row, cells)
        load_remainders(cores, block, row, cells)
        begin(edges, messages, shifts)
        for m in range(n_cores):
            kept = shares + keep * cores[m, EDGE]
            shifts[m + 1] = shifts[m] + step(edges, m, cells, messages, sums, kept, keep, spare)
        mass = filled(cells[0], 0.0)
        for state in range(last, n_states):
            flows[state] = exp2(messages[state])
            mass += flows[state]
        result[0] = (shifts[n_cores] + log2(mass)) * LOG_2
        store_lanes(result, row, scores)
        if learning:
            load_lanes(address(weights) + row, 1, len(block) - row, 0.0, result)
            for state in range(last, n_states):
                flows[state] *= result[0] / mass
            for m in range(n_cores - 1, -1, -1):
                kept = shares + keep * cores[m, EDGE]
                if not keep and cores[m, LEVELS]:
                    step(edges, m, cells, messages, sums, kept, learning, spare)
                _step_back(edges, m, cells, messages, sums, flows, kept, keep, spare, tallies)
            for state in range(len(tallies.start)):
                tallies.start[state] += total(flows[state])
        if len(export.table):
            _export(cores, row, messages, shifts, export)
    restore_denormals(mode)


@helper
def _step_back(
    edges: Edges,
    m: int,
    cells: Any,
    messages: Any,
    sums: Any,
    flows: Any,
    shares: Any,
    kept: bool,
    spare: Any,
    tallies: Tallies,
) -> None:
    """Send the posteriors of a core's targets back along its edges, as plain probabilities."""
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
        tally_core(edges, m, cells, shares, integers(spare), tallies)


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
    count = WIDE if row + WIDE < len(cell_of) else len(cell_of) - row
    first = 0
    for bond in range(len(cores) + 1):
        n_states = cores[bond, SOURCES] if bond < len(cores) else cores[bond - 1, TARGETS]
        entering = scalars(messages + first)
        first += n_states
        for lane in range(count if columns[bond] >= 0 else 0):
            cell = cell_of[row + lane, columns[bond]]
            if cell >= 0:
                out = address(table) + (cell * table.shape[1] + side)
                out[0] = scalars(shifts + bond)[lane]
                for state in range(n_states):
                    out[1 + state] = entering[state * WIDE + lane]

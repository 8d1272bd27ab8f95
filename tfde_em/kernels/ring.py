"""Forward-backward passes over a tensor ring.

A ring's inner cores do not depend on its first state k0. So its message is the train's, times a
table of *origins*, P(k0 given state), which matrix products carry from bond to bond. A row whose
closed paths hold almost none of the train's mass may have underflowed there: it is *doubtful*,
scores NaN, adds nothing to the tallies, and is left to the caller's exact path.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from tfde_em.kernels.compiler import helper, keep_loops_rolled, kernel
from tfde_em.kernels.edges import EDGE, STATE, Edges, Plan, Tallies
from tfde_em.kernels.intervals import Intervals, open_intervals
from tfde_em.kernels.lanes import load_cells, load_lanes, load_remainders, store_lanes
from tfde_em.kernels.layout import COLUMN, LEVELS, SOURCES, TARGETS
from tfde_em.kernels.leaves import tally_core
from tfde_em.kernels.messages import begin, step
from tfde_em.kernels.scratch import Scratch, allocate, carve
from tfde_em.kernels.simd.arrays import bare
from tfde_em.kernels.simd.elementary import LOG_2, exp2, log2
from tfde_em.kernels.simd.products import product
from tfde_em.kernels.simd.shuffles import gather, total
from tfde_em.kernels.simd.vectors import (
    LANES,
    address,
    filled,
    flush_denormals,
    if_less,
    integers,
    lowest,
    maximum,
    restore_denormals,
    scalars,
    tiniest,
)

_DOUBT = -60.0  # log2 of the share of mass below which a row is doubtful


class _Room(NamedTuple):
    cells: int
    shifts: int
    result: int
    messages: int
    sums: int
    inverses: int
    origins: int
    shares: int
    starts: int
    chances: int
    closed: int
    flows: int
    earlier: int
    posteriors: int
    widths: int


def ring_scratch(plan: Plan, dtype: DTypeLike) -> Scratch:
    """Room for a pass in one direction."""
    room = _Room(
        cells=2 * len(plan.cores),
        shifts=len(plan.cores) + 1,
        result=1,
        messages=plan.n_states,
        sums=2 * plan.n_states,
        inverses=plan.n_states,
        origins=plan.widest * plan.n_states,
        shares=plan.n_edges + LANES,
        starts=2,
        chances=plan.widest,
        closed=plan.widest,
        flows=plan.widest**2 + LANES,
        earlier=plan.widest**2,
        posteriors=plan.widest**2 + LANES,
        widths=2,
    )
    return allocate(room, LANES, dtype)


@helper
def _set_first_origins(k: int, origins: Any) -> None:
    for entry in range(k * k):
        origins[entry] = filled(origins[0], 0.0 if entry % (k + 1) else 1.0)


@helper
def _forward(edges: Edges, block: Any, intervals: Any, row: int, room: Any) -> None:
    """Leave the origins of every bond but the closing one.

    P(edge given target) is left as the edge's entry of `shares` times the target's of `inverses`.
    """
    cells, shifts, messages = room.cells, room.shifts, room.messages
    sums, origins, shares = room.sums, room.origins, room.shares
    cores, k = edges.cores, len(edges.start)
    load_cells(cores, block, row, cells)
    load_remainders(cores, block, row, cells)
    begin(edges, messages, shifts)
    for m in range(len(cores)):
        n_sources, n_targets, share = cores[m, SOURCES], cores[m, TARGETS], shares + cores[m, EDGE]
        shifts[m + 1] = shifts[m] + step(edges, m, row, intervals, room, share, k > 0)
        first = cores[m, STATE] + n_sources
        inverses = room.inverses + first
        # The end cores have no product to scale them, and the inverses of levels could overflow.
        at_once = m == 0 or m == len(cores) - 1 or cores[m, LEVELS] > 0
        for target in range(n_targets):
            inverse = 1.0 / sums[2 * (first + target)]
            inverses[target] = filled(inverse, 1.0) if at_once else inverse
            for edge in range(target * n_sources, (target + at_once) * n_sources):
                share[edge] *= inverse
        before = origins + cores[m, STATE] * k
        after = before + n_sources * k
        if m == 0:
            for edge in range(n_sources * n_targets):
                after[edge] = share[edge]
        elif m < len(cores) - 1:
            shape = n_targets, k, n_sources
            product(after, shape, (share, n_sources, 1), (before, k, 1), (inverses, 1, 0))


@helper
def _close(edges: Edges, room: Any) -> tuple[Any, Any]:
    """The closed paths' mass, and the last messages, which become plain probabilities.

    `closed` receives the chance that a path which ends in each state also began there.
    """
    messages, origins, shares, closed = room.messages, room.origins, room.shares, room.closed
    cores, k, last = edges.cores, len(edges.start), len(edges.cores) - 1
    n_last, closing = cores[last, SOURCES], shares + cores[last, EDGE]
    before, ends = origins + cores[last, STATE] * k, messages + (cores[last, STATE] + n_last)
    mass = tiniest(closed[0])
    for origin in range(k):
        closed[origin] = filled(mass, 0.0)
        for source in range(n_last):
            closed[origin] += closing[origin * n_last + source] * before[source * k + origin]
        ends[origin] = exp2(ends[origin])
        mass += ends[origin] * closed[origin]
    return mass, ends


@kernel
def ring_pass(
    edges: Edges,
    block: Any,
    intervals: Intervals,
    weights: Any,
    scratch: Scratch,
    scores: Any,
    tallies: Tallies,
    origins: Any,
) -> None:
    """Score the rows of `block`, and do whichever of two further jobs has room for its result.

    `tallies` receives the weighted posteriors, and `origins` those of (first state, row).
    """
    keep_loops_rolled()
    mode = flush_denormals()
    edges, tallies, origins = bare(edges), bare(tallies), bare(origins)
    block, scores = bare(block), bare(scores)
    intervals = open_intervals(block, intervals)
    room = carve(scratch, LANES)
    shifts, result, closed, k = room.shifts, room.result, room.closed, len(edges.start)
    _set_first_origins(k, room.origins)
    for row in range(0, len(block), LANES):
        _forward(edges, block, intervals, row, room)
        mass, ends = _close(edges, room)
        log_mass = log2(mass)
        result[0] = if_less(log_mass, _DOUBT, np.nan, (shifts[len(edges.cores)] + log_mass) * LOG_2)
        store_lanes(result, row, scores)
        for origin in range(len(origins)):
            result[0] = ends[origin] * closed[origin] / mass
            for lane in range(LANES if row + LANES < len(block) else len(block) - row):
                origins[origin, row + lane] = scalars(result)[lane]
        if len(tallies.start):
            load_lanes(address(weights) + row, 1, len(block) - row, 0.0, result)
            scale = if_less(log_mass, _DOUBT, 0.0, result[0] / mass)
            for origin in range(k):
                ends[origin] *= scale
                tallies.start[origin] += total(ends[origin] * closed[origin])
            _backward(edges, room, ends, tallies)
    restore_denormals(mode)


@helper
def _backward(edges: Edges, room: Any, ends: Any, tallies: Tallies) -> None:
    """`flows[state, k0]` times the same entry of the origins is that pair's posterior.

    Each is held times the state's inverse, which the shares of the edges into it lack.
    """
    cells, origins, shares = room.cells, room.origins, room.shares
    cores, k = edges.cores, len(edges.start)
    flows, earlier, posteriors = room.flows, room.earlier, room.posteriors
    for m in range(len(cores) - 1, -1, -1):
        n_sources, n_targets, share = cores[m, SOURCES], cores[m, TARGETS], shares + cores[m, EDGE]
        before, inverses = origins + cores[m, STATE] * k, room.inverses + cores[m, STATE]
        if m == len(cores) - 1:
            for origin in range(k):
                for source in range(n_sources):
                    flow = share[origin * n_sources + source] * ends[origin]
                    flows[source * k + origin] = flow * inverses[source]
                    posteriors[origin * n_sources + source] = flow * before[source * k + origin]
        elif m == 0:
            for edge in range(n_sources * n_targets):
                posteriors[edge] = share[edge] * flows[edge]
        else:
            shape = n_targets, n_sources, k
            product(posteriors, shape, (flows, k, 1), (before, 1, k), (share, n_sources, 1))
            shape = n_sources, k, n_targets
            product(earlier, shape, (share, 1, n_sources), (flows, k, 1), (inverses, 1, 0))
            flows, earlier = earlier, flows
        tally_core(edges, m, cells, posteriors, integers(room.starts), tallies)


@helper
def _transpose(source: Any, count: int, spare: Any, out: Any) -> None:
    """Transpose each square of LANES vectors."""
    starts = integers(spare)
    for lane in range(LANES):
        starts[lane] = lane * LANES
    for first in range(0, count, LANES):
        gather(scalars(source + first), starts, LANES, out + first)


@kernel
def ring_conditionals(
    edges: Edges,
    reverse: Edges,
    block: Any,
    intervals: Intervals,
    reverse_intervals: Intervals,
    scratch: Scratch,
    reverse_scratch: Scratch,
    cell_of: Any,
    table: Any,
) -> None:
    """Fill each wanted cell's row of `table`: a shift, then log2 p(other cells, each edge's ends).

    The shift is NaN if the row is doubtful, with the cell or without it: the cell's own factor can
    single out an edge whose entry has underflowed.
    """
    mode = flush_denormals()
    edges, reverse, block = bare(edges), bare(reverse), bare(block)
    intervals = open_intervals(block, intervals)
    reverse_intervals = open_intervals(block, reverse_intervals)
    cell_of, table = bare(cell_of), bare(table)
    left, right = carve(scratch, LANES), carve(reverse_scratch, LANES)
    cores, k, overlaps = edges.cores, len(edges.start), left.posteriors
    _set_first_origins(k, left.origins)
    _set_first_origins(k, right.origins)
    for row in range(0, len(block), LANES):
        _forward(edges, block, intervals, row, left)
        _forward(reverse, block, reverse_intervals, row, right)
        doubt = if_less(log2(_close(edges, left)[0]), _DOUBT, np.nan, 0.0)
        for m in range(len(cores)):
            column, n_sources, n_targets = cores[m, COLUMN], cores[m, SOURCES], cores[m, TARGETS]
            count, wanted = LANES if row + LANES < len(block) else len(block) - row, False
            for lane in range(count if column >= 0 else 0):
                wanted |= cell_of[row + lane, column] >= 0
            if not wanted:
                continue
            mirror = len(cores) - 1 - m
            sources, targets = cores[m, STATE], reverse.cores[mirror, STATE]
            before, after = left.origins + sources * k, right.origins + targets * k
            shape, one = (n_sources, n_targets, k), (left.origins, 0, 0)
            product(overlaps + 1, shape, (before, k, 1), (after, 1, k), one)
            best = lowest(overlaps[0])
            for source in range(n_sources):
                for target in range(n_targets):
                    slot = 1 + source * n_targets + target
                    both = left.messages[sources + source] + right.messages[targets + target]
                    overlaps[slot] = both + log2(overlaps[slot] + tiniest(best))
                    best = maximum(best, overlaps[slot])
            overlaps[0] = if_less(
                best, _DOUBT, np.nan, left.shifts[m] + right.shifts[mirror] + doubt
            )
            n_slots = 1 + n_sources * n_targets
            _transpose(overlaps, n_slots, left.starts, left.flows)
            for lane in range(count):
                if cell_of[row + lane, column] >= 0:
                    out = address(table) + cell_of[row + lane, column] * table.shape[1]
                    for first in range(0, n_slots, LANES):
                        own = scalars(left.flows + (first + lane))
                        for slot in range(LANES if first + LANES < n_slots else n_slots - first):
                            out[first + slot] = own[slot]
    restore_denormals(mode)

"""Forward-backward passes over a tensor ring.

A ring's inner cores do not depend on its first state k0. So its message is the train's, times a
table of *origins*, P(k0 given state), which matrix products carry from bond to bond. A row whose
closed paths hold almost none of the train's mass may have underflowed there: it is *doubtful*,
scores NaN, adds nothing to the tallies, and is left to the caller's exact path.
"""

from typing import Any

import numpy as np

from tfde_em.kernels.compiler import helper, kernel
from tfde_em.kernels.edges import EDGE, STATE, Edges, Plan, Tallies
from tfde_em.kernels.lanes import load_cells, load_lanes, load_remainders, new_scratch, store_lanes
from tfde_em.kernels.layout import COLUMN, SOURCES, TARGETS
from tfde_em.kernels.leaves import tally_core
from tfde_em.kernels.messages import begin, step
from tfde_em.kernels.simd.elementary import LOG_2, exp2, log2
from tfde_em.kernels.simd.products import product
from tfde_em.kernels.simd.shuffles import total
from tfde_em.kernels.simd.vectors import (
    LANES,
    address,
    aligned,
    filled,
    flush_denormals,
    if_less,
    integers,
    lowest,
    maximum,
    restore_denormals,
    scalars,
    tiniest,
    vectors,
)

_DOUBT = -60.0  # log2 of the share of mass below which a row is doubtful


def ring_scratch(plan: Plan, dtype: Any) -> Any:
    """Room for two passes, one in each direction."""
    n_vectors = 3 * len(plan.cores) + (3 + plan.widest) * plan.n_states + plan.n_edges
    return new_scratch(2 * (n_vectors + 3 * plan.widest**2 + plan.widest + 2 * LANES), LANES, dtype)


@helper
def _carve(edges: Edges, widest: int, cells: Any) -> Any:
    """Divide the scratch at `cells`, and set the first bond's origins, which never change."""
    n_cores, n_states, n_origins = len(edges.cores), len(edges.firsts) - 1, len(edges.start)
    shifts = cells + 2 * n_cores
    messages = shifts + (n_cores + 1)
    sums, origins = messages + n_states, messages + 3 * n_states
    shares = origins + n_states * n_origins
    spare = shares + (len(edges.sources) + LANES)
    for entry in range(n_origins * n_origins):
        origins[entry] = filled(cells[0], 0.0 if entry % (n_origins + 1) else 1.0)
    return (cells, shifts, messages, sums, origins, shares, spare), spare + (2 + widest)


@helper
def _forward(edges: Edges, block: Any, row: int, memory: Any) -> None:
    """Leave P(edge given target) in `shares`, and the origins of every bond but the closing one."""
    cells, shifts, messages, sums, origins, shares, spare = memory
    cores, k = edges.cores, len(edges.start)
    load_cells(cores, block, row, cells)
    load_remainders(cores, block, row, cells)
    begin(edges, messages, shifts)
    for m in range(len(cores)):
        n_sources, n_targets, share = cores[m, SOURCES], cores[m, TARGETS], shares + cores[m, EDGE]
        shifts[m + 1] = shifts[m] + step(edges, m, cells, messages, sums, share, k > 0, spare)
        for target in range(n_targets):
            inverse = 1.0 / sums[2 * (cores[m, STATE] + n_sources + target)]
            for edge in range(target * n_sources, (target + 1) * n_sources):
                share[edge] *= inverse
        before = origins + cores[m, STATE] * k
        after = before + n_sources * k
        if m == 0:
            for edge in range(n_sources * n_targets):
                after[edge] = share[edge]
        elif m < len(cores) - 1:
            product(after, n_targets, k, n_sources, share, n_sources, 1, before, 1, k)


@helper
def _close(edges: Edges, memory: Any, closed: Any) -> tuple[Any, Any]:
    """The closed paths' mass, and the last messages, which become plain probabilities.

    `closed` receives the chance that a path which ends in each state also began there.
    """
    cells, _, messages, _, origins, shares, _ = memory
    cores, k, last = edges.cores, len(edges.start), len(edges.cores) - 1
    n_last, closing = cores[last, SOURCES], shares + cores[last, EDGE]
    before, ends = origins + cores[last, STATE] * k, messages + (cores[last, STATE] + n_last)
    mass = tiniest(cells[0])
    for origin in range(k):
        closed[origin] = filled(mass, 0.0)
        for source in range(n_last):
            closed[origin] += closing[origin * n_last + source] * before[source * k + origin]
        ends[origin] = exp2(ends[origin])
        mass += ends[origin] * closed[origin]
    return mass, ends


@kernel
def ring_pass(
    edges: Edges, block: Any, weights: Any, widest: int, scratch: Any, scores: Any, tallies: Tallies
) -> None:
    """Score the rows of `block`, and add their weighted posteriors to `tallies` if it has room."""
    mode = flush_denormals()
    memory, result = _carve(edges, widest, vectors(aligned(address(scratch)), LANES))
    shifts, k, closed = memory[1], len(edges.start), result + 1
    for row in range(0, len(block), LANES):
        _forward(edges, block, row, memory)
        mass, ends = _close(edges, memory, closed)
        log_mass = log2(mass)
        result[0] = if_less(log_mass, _DOUBT, np.nan, (shifts[len(edges.cores)] + log_mass) * LOG_2)
        store_lanes(result, row, scores)
        if len(tallies.start):
            load_lanes(address(weights) + row, 1, len(block) - row, 0.0, result)
            scale = if_less(log_mass, _DOUBT, 0.0, result[0] / mass)
            for origin in range(k):
                ends[origin] *= scale
                tallies.start[origin] += total(ends[origin] * closed[origin])
            _backward(edges, memory, ends, closed + k, widest * widest, tallies)
    restore_denormals(mode)


@helper
def _backward(edges: Edges, memory: Any, ends: Any, room: Any, size: int, tallies: Tallies) -> None:
    """`flows[state, k0]` times the same entry of the origins is that pair's posterior."""
    cells, _, _, _, origins, shares, spare = memory
    cores, k = edges.cores, len(edges.start)
    flows, earlier, posteriors = room, room + size, room + 2 * size
    for m in range(len(cores) - 1, -1, -1):
        n_sources, n_targets, share = cores[m, SOURCES], cores[m, TARGETS], shares + cores[m, EDGE]
        before = origins + cores[m, STATE] * k
        if m == len(cores) - 1:
            for origin in range(k):
                for source in range(n_sources):
                    flow = share[origin * n_sources + source] * ends[origin]
                    flows[source * k + origin] = flow
                    posteriors[origin * n_sources + source] = flow * before[source * k + origin]
        elif m == 0:
            for edge in range(n_sources * n_targets):
                posteriors[edge] = share[edge] * flows[edge]
        else:
            product(posteriors, n_targets, n_sources, k, flows, k, 1, before, k, 1)
            for edge in range(n_sources * n_targets):
                posteriors[edge] *= share[edge]
            product(earlier, n_sources, k, n_targets, share, 1, n_sources, flows, 1, k)
            flows, earlier = earlier, flows
        tally_core(edges, m, cells, posteriors, integers(spare), tallies)


@kernel
def ring_conditionals(
    edges: Edges, reverse: Edges, block: Any, widest: int, scratch: Any, cell_of: Any, table: Any
) -> None:
    """Fill each wanted cell's row of `table`: a shift, then log2 p(other cells, each edge's ends).

    The shift is NaN if the row is doubtful, with the cell or without it: the cell's own factor can
    single out an edge whose entry has underflowed.
    """
    mode = flush_denormals()
    left, rest = _carve(edges, widest, vectors(aligned(address(scratch)), LANES))
    right, overlaps = _carve(reverse, widest, rest)
    cores, k = edges.cores, len(edges.start)
    for row in range(0, len(block), LANES):
        _forward(edges, block, row, left)
        _forward(reverse, block, row, right)
        doubt = if_less(log2(_close(edges, left, overlaps)[0]), _DOUBT, np.nan, 0.0)
        for m in range(len(cores)):
            column, n_sources, n_targets = cores[m, COLUMN], cores[m, SOURCES], cores[m, TARGETS]
            count, wanted = LANES if row + LANES < len(block) else len(block) - row, False
            for lane in range(count if column >= 0 else 0):
                wanted |= cell_of[row + lane, column] >= 0
            if not wanted:
                continue
            mirror = len(cores) - 1 - m
            sources, targets = cores[m, STATE], reverse.cores[mirror, STATE]
            before, after = left[4] + sources * k, right[4] + targets * k
            product(overlaps + 1, n_sources, n_targets, k, before, k, 1, after, k, 1)
            best = lowest(overlaps[0])
            for source in range(n_sources):
                for target in range(n_targets):
                    slot = 1 + source * n_targets + target
                    both = left[2][sources + source] + right[2][targets + target]
                    overlaps[slot] = both + log2(overlaps[slot] + tiniest(best))
                    best = maximum(best, overlaps[slot])
            overlaps[0] = if_less(best, _DOUBT, np.nan, left[1][m] + right[1][mirror] + doubt)
            for lane in range(count):
                if cell_of[row + lane, column] >= 0:
                    out = address(table) + cell_of[row + lane, column] * table.shape[1]
                    for slot in range(1 + n_sources * n_targets):
                        out[slot] = scalars(overlaps)[slot * LANES + lane]
    restore_denormals(mode)

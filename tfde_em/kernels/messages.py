"""The forward step along a chain, in base-2 log space, for one vector of rows."""

from typing import Any

import numpy as np

from tfde_em.kernels.compiler import helper
from tfde_em.kernels.edges import EDGE, FEW, FINE, LOGS, STATE, TERMS, Edges
from tfde_em.kernels.intervals import cell_factor, find_intervals
from tfde_em.kernels.layout import LEVELS, SOURCES, TARGETS
from tfde_em.kernels.leaves import find_levels, has_gaps, log_factor, pick_level
from tfde_em.kernels.simd.elementary import exp2, log2
from tfde_em.kernels.simd.shuffles import gather
from tfde_em.kernels.simd.vectors import (
    LANES,
    address,
    aligned,
    filled,
    integers,
    lowest,
    maximum,
    tiniest,
    width_of,
)


@helper
def begin(edges: Edges, messages: Any, shifts: Any) -> None:
    shifts[0] = filled(shifts[0], 0.0)
    for state in range(len(edges.start)):
        messages[state] = filled(shifts[0], edges.start[state])


@helper
def log_terms(
    run: Any, before: Any, x: Any, remainder: Any, fine: bool, gaps: bool, out: Any
) -> Any:
    """Each edge's message plus its log factor, and the largest."""
    sources, terms, count = run
    top = lowest(x)
    for edge in range(count):
        value = before[sources[edge]] + log_factor(terms + TERMS * edge, x, remainder, fine, gaps)
        out[edge] = value
        top = maximum(top, value)
    return top


@helper
def _level_terms(run: Any, before: Any, x: Any, few: bool, out: Any) -> Any:
    """The same for levels and wide intervals. Unless `few`, `out` holds their log factors."""
    sources, terms, count = run
    top = lowest(x)
    for edge in range(count):
        value = before[sources[edge]] + (pick_level(terms + TERMS * edge, x) if few else out[edge])
        out[edge] = value
        top = maximum(top, value)
    return top


@helper
def _interval_terms(
    run: Any, before: Any, x: Any, remainder: Any, fine: bool, widths: Any, out: Any
) -> Any:
    """The same where some cells are intervals. `out` already holds the factors of the wide ones."""
    sources, terms, count = run
    top, width = lowest(x), (widths[0], widths[1])
    for edge in range(count):
        factor = cell_factor(terms + TERMS * edge, x, remainder, fine, width, out[edge])
        out[edge] = before[sources[edge]] + factor
        top = maximum(top, out[edge])
    return top


@helper
def step(edges: Edges, m: int, row: int, intervals: Any, room: Any, shares: Any, keep: bool) -> Any:
    """Pass the messages, log p(cells so far, state), through core `m`.

    The best target is shifted to 0, and the shift returned. With `keep`, `shares[edge of the core]`
    over `sums[2 * its target]` is left as the probability of the edge given its target; the next
    entry of `sums` is the log of the shares' unit. `room` is the kernel's carved scratch.
    """
    cores, x, starts = edges.cores, room.cells[m], integers(room.starts)
    table, n_wide, masses = find_intervals(edges, m, row, intervals, room.widths, starts)
    gaps, fine, levels = has_gaps(x), cores[m, FINE] > 0, cores[m, LEVELS]
    if levels > FEW:
        find_levels(cores, m, room.cells, starts)
        table = aligned(address(edges.tables))
    if levels or masses or fine:
        best = _reach_targets(
            edges, m, room, shares, keep, table, (levels, n_wide, masses, gaps, fine)
        )
    elif gaps:
        best = _reach_targets(edges, m, room, shares, keep, table, (0, 0, False, True, False))
    else:
        best = _reach_targets(edges, m, room, shares, keep, table, (0, 0, False, False, False))
    targets = room.messages + (cores[m, STATE] + cores[m, SOURCES])
    for target in range(cores[m, TARGETS]):
        targets[target] -= best
    return best


@helper
def _reach_targets(
    edges: Edges, m: int, room: Any, shares: Any, keep: bool, table: Any, flags: Any
) -> Any:
    """Sum the edges into each target, and return the best. Constant `flags` cost nothing."""
    levels, n_wide, masses, gaps, fine = flags
    cores, messages, sums, chances = edges.cores, room.messages, room.sums, room.chances
    firsts, sources, terms = address(edges.firsts), address(edges.sources), address(edges.terms)
    before, first_target = messages + cores[m, STATE], cores[m, STATE] + cores[m, SOURCES]
    x, remainder, first_edge = room.cells[m], room.cells[len(cores) + m], cores[m, EDGE]
    looked_up, gathered = levels > FEW or n_wide > 0, 0
    # With no faint edge, a level's probability is bounded below, so the core needs no logs.
    plain = levels > 0 and not cores[m, LOGS]
    for source in range(cores[m, SOURCES] if plain else 0):
        chances[source] = exp2(before[source])
    best = lowest(x)
    for state in range(first_target, first_target + cores[m, TARGETS]):
        first = np.int64(firsts[state])
        count, place, total = firsts[state + 1] - first, first - first_edge, tiniest(x)
        while looked_up and gathered < place + count:
            gather(table + gathered, integers(room.starts), LANES, shares + gathered)
            gathered += LANES
        share = shares + (keep or looked_up or plain) * place
        if plain:
            top = filled(x, 0.0)
            for source in range(count):
                term = terms + TERMS * (first + source)
                share[source] = (share[source] if looked_up else pick_level(term, x)) * chances[
                    source
                ]
                total += share[source]
        else:
            run = sources + first, terms + TERMS * first, count
            if levels or n_wide == width_of(shares):
                top = _level_terms(run, before, x, not looked_up, share)
            elif masses:
                top = _interval_terms(run, before, x, remainder, fine, room.widths, share)
            else:
                top = log_terms(run, before, x, remainder, fine, gaps, share)
            for edge in range(count if keep else 0):
                value = exp2(share[edge] - top)
                share[edge] = value
                total += value
            for edge in range(0 if keep else count):
                total += exp2(share[edge] - top)
        sums[2 * state], sums[2 * state + 1] = total, top
        message = top + log2(total)
        messages[state] = message
        best = maximum(best, message)
    return best

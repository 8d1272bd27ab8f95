"""The E-step of a mixture whose columns are independent given the component."""

from typing import Any, NamedTuple

from tfde_em.kernels.compiler import helper, kernel
from tfde_em.kernels.edges import EDGE, FEW, FINE, TERMS, Edges, Tallies
from tfde_em.kernels.intervals import (
    Intervals,
    cell_factor,
    find_intervals,
    may_hold_intervals,
    open_intervals,
)
from tfde_em.kernels.lanes import load_cells, load_lanes, load_remainders, store_lanes
from tfde_em.kernels.layout import LEVELS
from tfde_em.kernels.leaves import (
    find_levels,
    has_gaps,
    log_factor,
    pick_level,
    tally_components,
    tally_core,
)
from tfde_em.kernels.scratch import Scratch, allocate, carve
from tfde_em.kernels.simd.arrays import bare
from tfde_em.kernels.simd.elementary import LOG_2, exp2, log2
from tfde_em.kernels.simd.shuffles import gather, total
from tfde_em.kernels.simd.vectors import (
    LANES,
    WIDE,
    address,
    aligned,
    doubles,
    filled,
    flush_denormals,
    integers,
    lowest,
    maximum,
    restore_denormals,
    vectors,
)


class _Room(NamedTuple):
    result: int
    starts: int
    cells: int
    logits: int
    shares: int
    widths: int


def cp_scratch(edges: Edges) -> Scratch:
    room = _Room(
        result=1,
        starts=2,
        cells=2 * len(edges.cores),
        logits=len(edges.start) + LANES,
        shares=len(edges.start) + LANES,
        widths=2,
    )
    return allocate(room, WIDE, edges.start.dtype)


@kernel
def cp_pass(
    edges: Edges,
    block: Any,
    intervals: Intervals,
    weights: Any,
    scratch: Scratch,
    scores: Any,
    tallies: Tallies,
    joint: Any,
) -> None:
    """Score the rows of `block`, and add their weighted posteriors to `tallies` if it has room.

    Each core has one edge for each component, and the tables hold base-2 logs. `joint` is empty or
    (block of rows, component, lane). It brings the log2 density of any further columns, and takes
    away the weighted posteriors if they are tallied, or else log2 p(row, component).
    """
    mode = flush_denormals()
    edges, tallies, joint = bare(edges), bare(tallies), bare(joint)
    block, scores = bare(block), bare(scores)
    intervals = open_intervals(block, intervals)
    cores, k = edges.cores, len(edges.start)
    room = carve(scratch, WIDE)
    result, starts, cells = room.result, integers(room.starts), room.cells
    logits, shares = room.logits, room.shares
    counts = doubles(shares)  # by then, the shares that it overwrites have been used
    for row in range(0, len(block), WIDE):
        load_cells(cores, block, row, cells)
        load_remainders(cores, block, row, cells)
        outer = vectors(address(joint) + row * k, WIDE)
        for component in range(k):
            logits[component] = filled(result[0], edges.start[component])
            if len(joint):
                logits[component] += outer[component]
        m = 0
        while m < len(cores):
            m += _add_factors(edges, m, row, intervals, room)
        top, mass = lowest(result[0]), filled(result[0], 0.0)
        for component in range(k):
            top = maximum(top, logits[component])
        for component in range(k):
            shares[component] = exp2(logits[component] - top)
            mass += shares[component]
        result[0] = (top + log2(mass)) * LOG_2
        store_lanes(result, row, scores)
        if len(tallies.start):
            load_lanes(address(weights) + row, 1, len(block) - row, 0.0, result)
            scale = result[0] / mass
            for component in range(k):
                logits[component] = shares[component] * scale
                counts[component] = total(logits[component])
                tallies.start[component] += counts[component]
            for m in range(len(cores)):
                if cores[m, LEVELS] or has_gaps(cells[m]):
                    tally_core(edges, m, cells, logits, starts, tallies)
                else:
                    terms = address(edges.terms) + TERMS * cores[m, EDGE]
                    moments = address(tallies.moments) + 4 * cores[m, EDGE]
                    tally_components(terms, k, cells[m], logits, counts, moments)
        for component in range(k if len(joint) else 0):
            outer[component] = logits[component]
    restore_denormals(mode)


@helper
def _is_plain(cores: Any, m: int, cells: Any) -> bool:
    return m < len(cores) and not (cores[m, LEVELS] or cores[m, FINE] or has_gaps(cells[m]))


@helper
def _add_factors(edges: Edges, m: int, row: int, intervals: Any, room: Any) -> int:
    """Add one core's log factors to the logits, or two where that saves stores. Return how many."""
    cells, logits, starts, spare = room.cells, room.logits, integers(room.starts), room.shares
    cores, k, x = edges.cores, len(edges.start), cells[m]
    terms = address(edges.terms) + TERMS * cores[m, EDGE]
    points = not may_hold_intervals(intervals)
    if points and _is_plain(cores, m, cells) and _is_plain(cores, m + 1, cells):
        y = cells[m + 1]
        for c in range(k):
            logit = logits[c] + log_factor(terms + TERMS * c, x, x, False, False)
            logits[c] = logit + log_factor(terms + TERMS * (k + c), y, y, False, False)
        return 2
    table, n_wide, masses = find_intervals(edges, m, row, intervals, room.widths, starts)
    remainder, fine = cells[len(cores) + m], cores[m, FINE] > 0
    if cores[m, LEVELS] > FEW:
        find_levels(cores, m, cells, starts)
        table = aligned(address(edges.tables))
    gather(table, starts, k if cores[m, LEVELS] > FEW or n_wide else 0, spare)
    if cores[m, LEVELS] > FEW or n_wide == WIDE:
        for c in range(k):
            logits[c] += spare[c]
    elif cores[m, LEVELS]:
        for c in range(k):
            logits[c] += pick_level(terms + TERMS * c, x)
    elif masses:
        widths = room.widths[0], room.widths[1]
        for c in range(k):
            logits[c] += cell_factor(terms + TERMS * c, x, remainder, fine, widths, spare[c])
    else:
        for c in range(k):
            logits[c] += log_factor(terms + TERMS * c, x, remainder, fine, True)
    return 1

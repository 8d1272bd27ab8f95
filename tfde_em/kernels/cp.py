"""The E-step of a mixture whose columns are independent given the component."""

from typing import Any

from tfde_em.kernels.compiler import helper, kernel
from tfde_em.kernels.edges import EDGE, FEW, FINE, TERMS, Edges, Tallies
from tfde_em.kernels.lanes import load_cells, load_lanes, load_remainders, new_scratch, store_lanes
from tfde_em.kernels.layout import LEVELS
from tfde_em.kernels.leaves import (
    find_levels,
    has_gaps,
    log_factor,
    pick_level,
    tally_components,
    tally_core,
)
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


def cp_scratch(edges: Edges) -> Any:
    return new_scratch(
        2 * len(edges.cores) + 2 * (len(edges.start) + LANES) + 3, WIDE, edges.start.dtype
    )


@kernel
def cp_pass(
    edges: Edges, block: Any, weights: Any, scratch: Any, scores: Any, tallies: Tallies, joint: Any
) -> None:
    """Score the rows of `block`, and add their weighted posteriors to `tallies` if it has room.

    Each core has one edge for each component, and the tables hold base-2 logs. `joint` is empty or
    (block of rows, component, lane). It brings the log2 density of any further columns, and takes
    away the weighted posteriors if they are tallied, or else log2 p(row, component).
    """
    mode = flush_denormals()
    cores, k = edges.cores, len(edges.start)
    result = vectors(aligned(address(scratch)), WIDE)
    starts, cells = integers(result + 1), result + 3
    logits = cells + 2 * len(cores)
    shares = logits + (k + LANES)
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
            m += _add_factors(edges, m, cells, logits, starts, shares)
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
def _add_factors(edges: Edges, m: int, cells: Any, logits: Any, starts: Any, spare: Any) -> int:
    """Add one core's log factors to the logits, or two where that saves stores. Return how many."""
    cores, k, x = edges.cores, len(edges.start), cells[m]
    terms = address(edges.terms) + TERMS * cores[m, EDGE]
    if _is_plain(cores, m, cells) and _is_plain(cores, m + 1, cells):
        y = cells[m + 1]
        for c in range(k):
            logit = logits[c] + log_factor(terms + TERMS * c, x, x, False, False)
            logits[c] = logit + log_factor(terms + TERMS * (k + c), y, y, False, False)
        return 2
    if cores[m, LEVELS] > FEW:
        find_levels(cores, m, cells, starts)
        gather(aligned(address(edges.tables)), starts, k, spare)
        for c in range(k):
            logits[c] += spare[c]
    elif cores[m, LEVELS]:
        for c in range(k):
            logits[c] += pick_level(terms + TERMS * c, x)
    else:
        remainder, fine = cells[len(cores) + m], cores[m, FINE] > 0
        for c in range(k):
            logits[c] += log_factor(terms + TERMS * c, x, remainder, fine, True)
    return 1

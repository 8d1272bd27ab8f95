"""The E-step of a mixture whose columns are independent given the component."""

from typing import Any

from .compiler import kernel
from .edges import (
    EDGE,
    FEW,
    FINE,
    TERMS,
    Edges,
    Tallies,
    find_levels,
    has_gaps,
    load_cells,
    load_lanes,
    load_remainders,
    log_factor,
    new_scratch,
    pick_level,
    store_lanes,
    tally_core,
)
from .elementary import LOG_2, exp2, log2
from .layout import LEVELS
from .shuffles import gather, total
from .vectors import (
    LANES,
    WIDE,
    address,
    aligned,
    filled,
    flush_denormals,
    integers,
    lowest,
    maximum,
    restore_denormals,
    vectors,
)


def mixture_scratch(edges: Edges) -> Any:
    return new_scratch(
        2 * len(edges.cores) + 2 * (len(edges.start) + LANES) + 3, WIDE, edges.start.dtype
    )


@kernel
def mixture_pass(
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
    for row in range(0, len(block), WIDE):
        load_cells(cores, block, row, cells)
        load_remainders(cores, block, row, cells)
        outer = vectors(address(joint) + row * k, WIDE)
        for component in range(k):
            logits[component] = filled(result[0], edges.start[component])
            if len(joint):
                logits[component] += outer[component]
        for m in range(len(cores)):
            x, terms = cells[m], address(edges.terms) + TERMS * cores[m, EDGE]
            if cores[m, LEVELS] > FEW:
                find_levels(cores, m, cells, starts)
                gather(aligned(address(edges.tables)), starts, k, shares)
                for component in range(k):
                    logits[component] += shares[component]
            elif cores[m, LEVELS]:
                for component in range(k):
                    logits[component] += pick_level(terms + TERMS * component, x)
            else:
                remainder, fine, gaps = cells[len(cores) + m], cores[m, FINE] > 0, has_gaps(x)
                for component in range(k):
                    logits[component] += log_factor(
                        terms + TERMS * component, x, remainder, fine, gaps
                    )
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
                tallies.start[component] += total(logits[component])
            for m in range(len(cores)):
                tally_core(edges, m, cells, logits, starts, tallies)
        for component in range(k if len(joint) else 0):
            outer[component] = logits[component]
    restore_denormals(mode)

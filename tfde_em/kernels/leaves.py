"""The arithmetic on one edge's leaf that every family shares."""

from typing import Any

import numpy as np

from tfde_em.kernels.compiler import helper
from tfde_em.kernels.edges import COUNT, EDGE, FEW, STRIDE, TABLE, TERMS, Edges, Tallies
from tfde_em.kernels.layout import LEVELS
from tfde_em.kernels.simd.shuffles import add_paired_totals, add_totals, scatter_add, total
from tfde_em.kernels.simd.vectors import (
    address,
    aligned,
    fma,
    fnma,
    if_equal,
    if_missing,
    scalars,
    width_of,
)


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
    """Add the posteriors of all of a core's edges to the tallies."""
    cores, x = edges.cores, cells[m]
    first, count = cores[m, EDGE], cores[m, COUNT]
    terms, moments = address(edges.terms) + TERMS * first, address(tallies.moments) + 4 * first
    if cores[m, LEVELS] > FEW:
        find_levels(cores, m, cells, starts)
        scatter_add(aligned(address(tallies.tables)), starts, count, posteriors)
    elif cores[m, LEVELS]:
        for edge in range(count):
            tally_levels(x, posteriors[edge], moments + 4 * edge)
    else:
        gaps = has_gaps(x)
        for edge in range(count if gaps else 0):
            tally_edge(terms + TERMS * edge, x, True, posteriors[edge], moments + 4 * edge)
        for edge in range(0 if gaps else count):
            tally_edge(terms + TERMS * edge, x, False, posteriors[edge], moments + 4 * edge)


@helper
def tally_components(
    terms: Any, count: int, x: Any, posteriors: Any, counts: Any, moments: Any
) -> None:
    """The same for a mixture's complete column, whose `counts` are known: half the sums."""
    for edge in range(0, count - 1, 2):
        term = terms + TERMS * edge
        first, second = fma(x, term[0], term[1]), fma(x, term[TERMS], term[TERMS + 1])
        a, b = posteriors[edge] * first, posteriors[edge + 1] * second
        add_paired_totals(moments + 4 * edge, counts + edge, a, a * first, b, b * second)
    for edge in range(count - count % 2, count):
        tally_edge(terms + TERMS * edge, x, False, posteriors[edge], moments + 4 * edge)

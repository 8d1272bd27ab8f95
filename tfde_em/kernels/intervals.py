"""The Gaussian mass of cells that are intervals.

All of it is in *residuals*: deviates scaled so that the density falls as 2 ** -(residual ** 2).
An interval that is narrow for a leaf takes a series about its middle, since the difference of two
tails would cancel. One that is narrow for all of a core's leaves costs little more than a point.
A *wide* one costs ten times as much, but a column holds few different ones. So its factors are
computed once, remembered, and then read as a category's are. Which way a cell goes never depends on
the other rows.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfde_em.kernels.compiler import helper, kernel
from tfde_em.kernels.edges import COUNT, EDGE, STEEPEST, STRIDE, TERMS, Edges
from tfde_em.kernels.lanes import load_lanes
from tfde_em.kernels.layout import COLUMN, LEVELS
from tfde_em.kernels.scratch import Scratch, allocate, carve
from tfde_em.kernels.simd.arrays import bare
from tfde_em.kernels.simd.elementary import LOG2_PEAK, LOG_2, SLOPE, log2, log2_normal_mass
from tfde_em.kernels.simd.vectors import (
    DOUBLES,
    LANES,
    WIDE,
    address,
    farthest,
    filled,
    fma,
    fnma,
    if_less,
    if_missing,
    integers,
    maximum,
    minimum,
    scalars,
    tiniest,
    vectors,
    width_of,
)

# The widest span that takes the series: about a tenth of a scale, and a thousandth in float64.
_NARROW_SINGLE = 3 / 32
_NARROW_DOUBLE = 1 / 1024
_LOST = -2000.0  # the log of a width that underflows, so low that float32 hands the row on
_POINT, _WIDE = -1.0, -2.0  # in place of a width, which may round to 0

_SLOT_BITS = 13  # of the largest hash table
_MOST_VECTORS = (1 << 20) // LANES  # of remembered factors
_GOLDEN = 0x61C8864680B583EB  # a multiplier that spreads every bit of a key into the highest
_CORE, _LOW, _HIGH, _START = range(4)  # a slot's fields; its core counts from 1
_ENTRIES, _USED = range(2)  # the fields of one more slot, which says how full the memory is


class _Room(NamedTuple):
    ends: int
    terms: int
    factors: int


class Intervals(NamedTuple):
    """A block's upper ends, with no rows if it has none, and a memory for one kernel's call."""

    highs: NDArray[np.float64]
    slots: NDArray[np.int64]
    scratch: Scratch


_NO_INTERVALS = {
    size: Intervals(
        np.empty((0, 0)), np.empty((0, 4), np.int64), allocate(_Room(0, 0, 0), LANES, dtype)
    )
    for size, dtype in ((4, np.float32), (8, np.float64))
}


def new_intervals(edges: Edges, highs: NDArray[np.float64] | None) -> Intervals:
    if highs is None or not len(edges.cores):
        return _NO_INTERVALS[edges.terms.itemsize]
    longest = int(edges.cores[:, STRIDE].max()) // LANES
    every = len(highs) * (len(edges.terms) // LANES + len(edges.cores))
    # There is always room for one more vector of rows.
    room = _Room(ends=1, terms=TERMS * longest, factors=WIDE * longest + min(every, _MOST_VECTORS))
    bits = min((2 * (highs.size + WIDE)).bit_length(), _SLOT_BITS)
    slots = np.zeros((2**bits + 1, 4), np.int64)
    return Intervals(np.ascontiguousarray(highs), slots, allocate(room, LANES, edges.terms.dtype))


@helper
def open_intervals(block: Any, intervals: Intervals) -> Any:
    """The form that `find_intervals` takes."""
    room, capacity = carve(intervals.scratch, LANES), intervals.scratch.sizes.factors * LANES
    return block, bare(intervals.highs), bare(intervals.slots), room, capacity


@helper
def may_hold_intervals(intervals: Any) -> bool:
    return len(intervals[1]) > 0


@helper
def find_intervals(
    edges: Any, m: int, row: int, intervals: Any, widths: Any, starts: Any
) -> tuple[Any, int, bool]:
    """Sort a core's cells in the rows at `row`. `widths` receives two vectors for `cell_factor`.

    Return the remembered factors, in which `starts` has each lane's; how many lanes are wide; and
    whether any is an interval at all.
    """
    block, highs, slots, room, capacity = intervals
    cores, factors = edges.cores, scalars(room.factors)
    if len(highs) == 0 or cores[m, LEVELS] or cores[m, COLUMN] < 0:
        return factors, 0, False
    n_rows, n_columns = block.shape
    full = address(slots) + 4 * (len(slots) - 1)
    if 2 * (full[_ENTRIES] + WIDE) > len(slots) or full[_USED] + WIDE * cores[m, STRIDE] > capacity:
        for entry in range(4 * len(slots)):
            address(slots)[entry] = 0
    narrow = _NARROW_SINGLE if edges.terms.itemsize == 4 else _NARROW_DOUBLE
    narrowest = narrow / edges.terms[cores[m, STEEPEST], 0]
    n_wide, found, transposed = 0, False, False
    widths[0] = filled(widths[0], _POINT)
    for lane in range(width_of(widths)):
        at = (row + lane) * n_columns + cores[m, COLUMN]
        lows, tops = address(block) + at, address(highs) + at
        width = tops[0] - lows[0] if row + lane < n_rows else 0.0
        scalars(widths)[lane], starts[lane] = width if width > 0 else _POINT, 0
        found |= width > 0
        if width >= narrowest:
            slot = _find_slot(slots, m + 1, integers(lows)[0], integers(tops)[0])
            if slot[_CORE] == 0:
                if not transposed:
                    _transpose_terms(edges, m, room.terms)
                    transposed = True
                slot[_CORE], slot[_START] = m + 1, full[_USED]
                _wide_factors(room, cores[m, STRIDE], lows[0], tops[0], narrow, full[_USED])
                full[_ENTRIES] += 1
                full[_USED] += cores[m, STRIDE]
            scalars(widths)[lane], starts[lane] = _WIDE, slot[_START]
            n_wide += 1
    logs = if_less(widths[0], tiniest(widths[0]), _LOST, log2(widths[0]))
    widths[1] = if_less(widths[0], 0.0, 0.0, logs)
    return factors, n_wide, found


@helper
def _find_slot(slots: Any, core: int, low: int, high: int) -> Any:
    """The slot of a core and the bits of two ends; or an empty one, with the ends written in."""
    index = ((low ^ (high >> 21) ^ (core << 40)) * _GOLDEN) >> (64 - _SLOT_BITS)
    while True:
        slot = address(slots) + 4 * (index & (len(slots) - 2))
        if slot[_CORE] == 0:
            slot[_LOW], slot[_HIGH] = low, high
            return slot
        if (slot[_CORE] == core) & (slot[_LOW] == low) & (slot[_HIGH] == high):
            return slot
        index += 1


@helper
def _transpose_terms(edges: Any, m: int, out: Any) -> None:
    """Put a core's edges in the lanes. The last edge fills the spare ones."""
    first, count = edges.cores[m, EDGE], edges.cores[m, COUNT]
    for edge in range(edges.cores[m, STRIDE]):
        term = address(edges.terms) + TERMS * (first + (edge if edge < count else count - 1))
        lane = edge & (LANES - 1)
        own = scalars(out) + (TERMS * (edge - lane) + lane)
        for field in range(TERMS):
            own[field * LANES] = term[field]


@helper
def _wide_factors(
    room: Any, stride: int, low: float, high: float, narrow: float, start: int
) -> None:
    """Remember each edge's log weight plus its log mass on one interval."""
    ends, limit = scalars(room.ends), farthest(room.ends[0])
    ends[0], ends[1] = low, high
    low_rest = low - ends[0] if abs(low - ends[0]) < 1 else 0.0
    high_rest = high - ends[1] if abs(high - ends[1]) < 1 else 0.0
    lows = maximum(0.0 - limit, minimum(limit, low))
    highs = maximum(0.0 - limit, minimum(limit, high))
    width = minimum(limit + limit, high - low)
    log_width, out = log2(width), vectors(scalars(room.factors) + start, LANES)
    for at in range(stride // LANES):
        term = room.terms + TERMS * at
        below = fma(lows, term[0], term[1]) + fma(low_rest, term[0], term[4])
        above = fma(highs, term[0], term[1]) + fma(high_rest, term[0], term[4])
        span = width * term[0]
        series = _series(below, span, term[2]) + log_width
        out[at] = if_less(span, narrow, series, log2_normal_mass(below, above, span) + term[3])


@helper
def _series(low: Any, span: Any, log_peak: Any) -> Any:
    """The log of the mean density over a narrow span, to second order in the span."""
    middle = fma(span, 0.5, low)
    curvature = fma(middle * middle, LOG_2 / 6, -1 / 12)
    return fma(span * span, curvature, fnma(middle, middle, log_peak))


@helper
def cell_factor(term: Any, x: Any, remainder: Any, fine: bool, widths: Any, wide: Any) -> Any:
    """An edge's log factor for gaps, points and narrow intervals, and `wide` in the other lanes."""
    low = fma(x, term[0], term[1])
    if fine:
        low += fma(remainder, term[0], term[4])
    factor = _series(low, maximum(widths[0], 0.0) * term[0], term[2]) + widths[1]
    return if_less(widths[0], _POINT, wide, if_missing(x, term[3], factor))


@helper
def leaf_masses(means: Any, scales: Any, count: int, low: float, high: float, out: Any) -> None:
    """Each leaf's log2 mass on one interval. It overruns `count` by up to two vectors."""
    for first in range(0, count, DOUBLES):
        lanes = vectors(out + first, DOUBLES)
        load_lanes(means + first, 1, count - first, 0.0, lanes)
        load_lanes(scales + first, 1, count - first, 1.0, lanes + 1)
        slopes, limit = SLOPE / lanes[1], farthest(lanes[0])
        lows = (maximum(0.0 - limit, minimum(limit, low)) - lanes[0]) * slopes
        highs = (maximum(0.0 - limit, minimum(limit, high)) - lanes[0]) * slopes
        spans = maximum(minimum(limit + limit, high - low) * slopes, tiniest(limit))
        series = _series(lows, spans, log2(spans) + LOG2_PEAK)
        lanes[0] = if_less(spans, _NARROW_DOUBLE, series, log2_normal_mass(lows, highs, spans))


@kernel
def log2_masses(leaves: Any, lows: Any, highs: Any, out: Any) -> None:
    """Fill (interval, leaf) from (2, leaf) means and scales. `out` has LANES spare columns."""
    count = leaves.shape[1]
    for cell in range(len(lows)):
        row = address(out) + cell * out.shape[1]
        leaf_masses(address(leaves), address(leaves) + count, count, lows[cell], highs[cell], row)

"""The Gaussian mass of cells that are intervals.

All of it is in *residuals*: deviates scaled so that the density falls as 2 ** -(residual ** 2).
An interval that is narrow for a leaf takes a series about its middle, since the difference of two
tails would cancel. That is decided for each cell and leaf, whatever the other lanes hold.
"""

from typing import Any

from tfde_em.kernels.compiler import helper, kernel
from tfde_em.kernels.edges import FINE, TERMS
from tfde_em.kernels.lanes import load_lanes
from tfde_em.kernels.layout import COLUMN, LEVELS
from tfde_em.kernels.simd.elementary import LOG2_PEAK, LOG_2, SLOPE, log2, log2_normal_mass
from tfde_em.kernels.simd.vectors import (
    DOUBLES,
    address,
    farthest,
    filled,
    fma,
    fnma,
    if_less,
    if_missing,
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

# Each core's vectors. The first lane of the last one is its widest interval.
_HIGH, _REMAINDER, _WIDTH, _LOG_WIDTH, _WIDEST = range(5)
INTERVAL_VECTORS = 5


@helper
def load_intervals(cores: Any, block: Any, highs: Any, row: int, intervals: Any) -> None:
    """Describe the intervals among the rows at `row`. `highs` has no rows if there are none."""
    n_rows, n_columns = block.shape
    count = width_of(intervals) if row + width_of(intervals) < n_rows else n_rows - row
    for m in range(len(cores) if len(highs) else 0):
        own = intervals + INTERVAL_VECTORS * m
        own[_WIDEST] = filled(own[0], 0.0)
        if cores[m, LEVELS] or cores[m, COLUMN] < 0:
            continue
        first = row * n_columns + cores[m, COLUMN]
        lows, tops = address(block) + first, address(highs) + first
        own[_HIGH] = own[_REMAINDER] = own[_WIDTH] = own[_WIDEST]
        ends, widths, widest = scalars(own + _HIGH), scalars(own + _WIDTH), 0.0
        for lane in range(count):
            ends[lane] = tops[lane * n_columns]
            width = tops[lane * n_columns] - lows[lane * n_columns]
            widths[lane] = width if width > 0 else -1.0  # since a true width may round to 0
            widest = width if width > widest else widest
        if widest == 0:
            continue
        limit, least = farthest(own[0]), tiniest(own[0])
        for lane in range(count if cores[m, FINE] else 0):
            remainder = tops[lane * n_columns] - ends[lane]
            scalars(own + _REMAINDER)[lane] = remainder if abs(remainder) < 1 else 0.0
        own[_HIGH] = maximum(0.0 - limit, minimum(limit, own[_HIGH]))
        width = minimum(own[_WIDTH], limit + limit)
        logs = if_less(width, least, _LOST, log2(width))
        own[_LOG_WIDTH] = if_less(width, 0.0, 0.0, logs)
        own[_WIDTH] = maximum(width, 0.0)
        own[_WIDEST] = maximum(filled(limit, widest), least)


@helper
def has_intervals(highs: Any, m: int, intervals: Any) -> bool:
    return len(highs) > 0 and scalars(intervals + (INTERVAL_VECTORS * m + _WIDEST))[0] > 0


@helper
def _series(low: Any, span: Any, log_peak: Any) -> Any:
    """The log of the mean density over a narrow span, to second order in the span."""
    middle = fma(span, 0.5, low)
    curvature = fma(middle * middle, LOG_2 / 6, -1 / 12)
    return fma(span * span, curvature, fnma(middle, middle, log_peak))


@helper
def interval_factors(
    edges: Any, m: int, first: int, count: int, cells: Any, intervals: Any, out: Any
) -> None:
    """For `count` edges from `first`, the log weight plus the log mass or density of each cell."""
    x, remainder, fine = cells[m], cells[len(edges.cores) + m], edges.cores[m, FINE] > 0
    own = intervals + INTERVAL_VECTORS * m
    narrow = _NARROW_SINGLE if edges.terms.itemsize == 4 else _NARROW_DOUBLE
    # Under this slope no lane is wide, however its span is rounded.
    gentle = 0.999 * narrow / scalars(own + _WIDEST)[0]
    for edge in range(count):
        term = address(edges.terms) + TERMS * (first + edge)
        low, span = fma(x, term[0], term[1]), own[_WIDTH] * term[0]
        if fine:
            low += fma(remainder, term[0], term[4])
        factor = _series(low, span, term[2]) + own[_LOG_WIDTH]
        if term[0] >= gentle:
            high = fma(own[_HIGH], term[0], term[1])
            if fine:
                high += fma(own[_REMAINDER], term[0], term[4])
            factor = if_less(span, narrow, factor, log2_normal_mass(low, high, span) + term[3])
        out[edge] = if_missing(x, term[3], factor)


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

"""Cholesky factors and their inverses, with components in the lanes."""

from typing import Any, NamedTuple

import numpy as np

from tfde_em.kernels.compiler import helper, keep_loops_rolled, kernel
from tfde_em.kernels.elimination import dot
from tfde_em.kernels.lanes import load_lanes
from tfde_em.kernels.scratch import Scratch, allocate, carve
from tfde_em.kernels.simd.elementary import LOG2_ROOT_TAU, log2
from tfde_em.kernels.simd.vectors import (
    DOUBLES,
    address,
    filled,
    fnma,
    if_less,
    maximum,
    scalars,
    sqrt,
)


class _Room(NamedTuple):
    value: int
    line: int
    given: int
    found: int


def cholesky_scratch(d: int) -> Scratch:
    return allocate(_Room(value=1, line=d, given=d * d, found=d * d), DOUBLES, np.float64)


@helper
def _load_triangles(matrices: Any, first: int, out: Any) -> int:
    """Load the lower triangles of a vector of components, and return how many there are."""
    k, d, _ = matrices.shape
    count = DOUBLES if first + DOUBLES < k else k - first
    for i in range(d):
        for j in range(i + 1):
            source = address(matrices) + ((first * d + i) * d + j)
            load_lanes(source, d * d, count, 1.0 if i == j else 0.0, out + (i * d + j))
    return count


@kernel
def factorise(covariances: Any, least: Any, scratch: Scratch, factors: Any, clear: Any) -> None:
    """Fill `factors` for the components that are `clear`: above their floors in every direction."""
    keep_loops_rolled()
    room = carve(scratch, DOUBLES)
    (k, d), factor, inverses = least.shape, room.found, room.line
    for first in range(0, k, DOUBLES):
        count = _load_triangles(covariances, first, room.given)
        positive = filled(room.given[0], 1.0)
        # A covariance is clear if it still has a factor without its floors.
        for lowered in (1.0, 0.0):
            for i in range(d):
                row = factor + i * d
                for j in range(i):
                    row[j] = (room.given[i * d + j] - dot(row, factor + j * d, j)) * inverses[j]
                load_lanes(address(least) + (first * d + i), d, count, 0.0, room.value)
                pivot = fnma(room.value[0] * lowered, room.value[0], room.given[i * d + i])
                pivot -= dot(row, row, i)
                positive = if_less(0.0, pivot, positive, 0.0)
                row[i] = sqrt(pivot)
                inverses[i] = 1.0 / row[i]
        room.value[0] = positive
        for lane in range(count):
            clear[first + lane] = scalars(room.value)[lane] > 0
            for i in range(d):
                for j in range(i + 1):
                    factors[first + lane, i, j] = scalars(factor + (i * d + j))[lane]


@kernel
def whiten(means: Any, factors: Any, scratch: Scratch, whiteners: Any, log_peaks: Any) -> None:
    """Fill the zeros of `whiteners` with the inverse factors and intercepts, and set the peaks."""
    keep_loops_rolled()
    room = carve(scratch, DOUBLES)
    k, d = means.shape
    for first in range(0, k, DOUBLES):
        count = _load_triangles(factors, first, room.given)
        log_peak = filled(room.given[0], -d * LOG2_ROOT_TAU)
        # The inverse is built transposed, so that each entry is a product of two runs.
        for i in range(d):
            row = room.given + i * d
            inverse = 1.0 / row[i]
            log_peak += log2(maximum(inverse, 1e-300))
            for j in range(i):
                column = room.found + j * d
                column[i] = 0.0 - dot(row + j, column + j, i - j) * inverse
            room.found[i * d + i] = inverse
        room.value[0] = log_peak
        for lane in range(count):
            c = first + lane
            log_peaks[c] = scalars(room.value)[lane]
            for i in range(d):
                line, intercept = address(whiteners) + (c * whiteners.shape[1] + i) * (d + 1), 0.0
                for j in range(i + 1):
                    line[j] = scalars(room.found + (j * d + i))[lane]
                    intercept -= line[j] * address(means)[c * d + j]
                line[d] = intercept

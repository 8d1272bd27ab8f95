"""Weighted k-means++ and Lloyd's iterations, skipping missing features."""

from typing import Any

import numpy as np

from tfde_em.kernels.compiler import helper, keep_loops_rolled, kernel
from tfde_em.kernels.layout import COLUMN, LEVELS, SOURCES, STATISTICS
from tfde_em.kernels.simd.arrays import bare
from tfde_em.kernels.simd.vectors import (
    WIDE,
    address,
    filled,
    fma,
    if_less,
    if_missing,
    minimum,
    vectors,
)


@helper
def _claim(points: Any, centres: Any, first: int, stop: int, distances: Any, labels: Any) -> None:
    """Give the centres from `first` to `stop` the rows to which they are nearer than any before."""
    n_features = centres.shape[1]
    nearest, owner = vectors(address(distances), WIDE), vectors(address(labels), WIDE)
    for block in range(len(points)):
        x = vectors(address(points), WIDE) + block * n_features
        best = nearest[block] if first else filled(x[0], np.inf)
        for centre in range(first, stop):
            squares, position = filled(best, 0.0), address(centres) + centre * n_features
            for feature in range(n_features):
                gap = if_missing(x[feature], 0.0, x[feature] - position[feature])
                squares = fma(gap, gap, squares)
            owner[block] = if_less(squares, best, centre, owner[block])
            best = minimum(squares, best)
        nearest[block] = best


@kernel
def seed_centres(
    points: Any,
    weights: Any,
    uniforms: Any,
    first: int,
    stop: int,
    centres: Any,
    distances: Any,
    labels: Any,
) -> None:
    """Place some centres among float32 `points` (block of rows, feature, lane), which are centred.

    `distances` starts as ones.
    """
    keep_loops_rolled()
    points, weights, centres = bare(points), bare(weights), bare(centres)
    uniforms, distances, labels = bare(uniforms), bare(distances), bare(labels)
    n_rows, n_features = len(weights), centres.shape[1]
    for centre in range(first, stop):
        mass = 0.0
        for row in range(n_rows):
            mass += weights[row] * distances[row]
        seed, mass = 0, mass * uniforms[centre]
        while seed < n_rows - 1 and mass >= weights[seed] * distances[seed]:
            mass -= weights[seed] * distances[seed]
            seed += 1
        for feature in range(n_features):
            value = points[seed // WIDE, feature, seed % WIDE]
            centres[centre, feature] = value if value == value else 0.0
        _claim(points, centres, centre, centre + 1, distances, labels)


@kernel
def move_centres(
    points: Any, weights: Any, sums: Any, centres: Any, distances: Any, labels: Any
) -> None:
    """One of Lloyd's iterations. `sums` is (2, centre, feature) zeros."""
    keep_loops_rolled()
    points, weights, centres = bare(points), bare(weights), bare(centres)
    distances, labels = bare(distances), bare(labels)
    n_rows, (n_centres, n_features) = len(weights), centres.shape
    totals, counts = address(sums), address(sums) + n_centres * n_features
    for row in range(n_rows):
        x = address(points) + (row // WIDE * WIDE * n_features + row % WIDE)
        first, weight = np.int64(labels[row]) * n_features, weights[row]
        for feature in range(n_features):
            value = x[feature * WIDE]
            totals[first + feature] += weight * (value if value == value else 0.0)
            counts[first + feature] += weight * (value == value)
    for entry in range(n_centres * n_features):
        if counts[entry] > 0:
            address(centres)[entry] = totals[entry] / counts[entry]
    _claim(points, centres, 0, n_centres, distances, labels)


@kernel
def tally_clusters(layout: Any, block: Any, weights: Any, labels: Any, statistics: Any) -> None:
    """Add a mixture's statistics, for rows that each belong wholly to one component."""
    keep_loops_rolled()
    layout, block, weights = bare(layout), bare(block), bare(weights)
    labels, statistics = bare(labels), bare(statistics)
    for row in range(len(block)):
        weight = weights[row]
        statistics[labels[row]] += weight
        for m in range(len(layout)):
            x, count = block[row, layout[m, COLUMN]], layout[m, SOURCES]
            out = address(statistics) + (layout[m, STATISTICS] + count + labels[row])
            if x == x and layout[m, LEVELS]:
                out[np.int64(x) * count] += weight
            elif x == x:
                out[0] += weight
                out[count] += weight * x
                out[2 * count] += weight * x * x

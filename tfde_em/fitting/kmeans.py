"""k-means on mixed columns with gaps."""

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.kernels.kmeans import move_centres, seed_centres
from tfde_em.kernels.simd.vectors import WIDE


def cluster(
    features: Floats, weights: Floats, count: int, rng: np.random.Generator, n_iterations: int = 8
) -> Integers:
    """Each row's cluster, for centred (feature, row) values."""
    n_features, n_rows = features.shape
    padded = np.zeros((n_features, -(-n_rows // WIDE) * WIDE), np.float32)
    padded[:, :n_rows] = features
    points = padded.reshape(n_features, -1, WIDE).transpose(1, 0, 2).copy()
    centres, uniforms = np.empty((count, n_features), np.float32), rng.random(count)
    distances, labels = np.ones(padded.shape[1], np.float32), np.zeros(padded.shape[1], np.float32)
    # Short calls let Ctrl-C through.
    for first in range(0, count, 64):
        seed_centres(
            points, weights, uniforms, first, min(first + 64, count), centres, distances, labels
        )
    for _ in range(n_iterations):
        move_centres(points, weights, np.zeros((2, count, n_features)), centres, distances, labels)
    return labels[:n_rows].astype(np.int64)

"""k-means on mixed columns with gaps."""

import numpy as np

from tfde_em.distributions.arrays import Floats, Integers
from tfde_em.kernels.kmeans import kmeans
from tfde_em.kernels.vectors import WIDE


def cluster(
    features: Floats, weights: Floats, count: int, rng: np.random.Generator, n_iterations: int = 8
) -> Integers:
    """Each row's cluster, for centred (feature, row) values."""
    n_features, n_rows = features.shape
    padded = np.zeros((n_features, -(-n_rows // WIDE) * WIDE), np.float32)
    padded[:, :n_rows] = features
    points = padded.reshape(n_features, -1, WIDE).transpose(1, 0, 2).copy()
    centres, sums = np.empty((count, n_features), np.float32), np.empty((2, count, n_features))
    distances, labels = np.ones(padded.shape[1], np.float32), np.zeros(padded.shape[1], np.float32)
    kmeans(points, weights, rng.random(count), n_iterations, centres, sums, distances, labels)
    return labels[:n_rows].astype(np.int64)

"""The M-step for full covariances, and their square roots."""

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.kernels import shrinkage


def maximise(moments: Floats, floors: Floats, strength: float) -> tuple[Floats, Floats]:
    """Means and Cholesky factors from each component's moments of [x, 1]."""
    k, d = len(moments), len(floors)
    means, least, covariances = np.empty((k, d)), np.empty((k, d)), np.empty((k, d, d))
    factors, clear = np.zeros((k, d, d)), np.empty(k, bool)
    shrinkage.shrink(moments, floors, strength, np.empty((d + 1, d)), means, least, covariances)
    shrinkage.factorise(covariances, least, factors, clear)
    if not clear.all():
        # In units of the floors, the likeliest covariance above them has no eigenvalue under 1.
        units = least[~clear, :, None]
        values, vectors = np.linalg.eigh(covariances[~clear] / (units * units.mT))
        factors[~clear] = triangular(units * vectors * np.sqrt(np.maximum(values, 1.0))[:, None])
    return means, factors


def triangular(roots: Floats) -> Floats:
    """The Cholesky factors of `roots @ roots.mT`, without squaring their condition."""
    lower = np.swapaxes(np.linalg.qr(roots.mT, mode="r"), 1, 2)
    return np.ascontiguousarray(
        lower * np.copysign(1.0, np.diagonal(lower, axis1=1, axis2=2))[:, None]
    )


def roots(covariances: Floats) -> Floats:
    """Square roots of matrices that may be singular, or negative by a rounding error."""
    values, vectors = np.linalg.eigh(covariances)
    return vectors * np.sqrt(np.maximum(values, 0.0))[:, None]

"""Full covariances: their M-step and their square roots."""

from contextlib import suppress

import numpy as np

from tfde_em.arrays import Booleans, Floats
from tfde_em.kernels import cholesky
from tfde_em.kernels.gaussians import TILE
from tfde_em.kernels.shrinkage import find_shapes, find_wide_shapes, new_shapes, shrink
from tfde_em.kernels.simd.elementary import LOG2_ROOT_TAU

_WIDE = 128  # past this many columns, LAPACK's blocks beat a vector of components


def maximise(
    moments: Floats, inverses: Floats, floors: Floats, strength: float
) -> tuple[Floats, Floats]:
    """Means and Cholesky factors from each component's moments of [x, 1].

    `inverses` holds the inverse Cholesky factors before the step. They give the prior.
    """
    k, d = len(moments), len(floors)
    means, least, covariances = np.empty((k, d)), np.empty((k, d)), np.zeros((k, d, d))
    if d:
        counts, shapes, spare = moments[:, d, d].copy(), new_shapes(k, d), np.empty((d + 3, d))
        if d <= _WIDE:
            find_shapes(counts, inverses, spare, shapes)
        else:
            find_wide_shapes(counts, inverses, shapes)
        shrink(moments, floors, strength, shapes, spare, means, least, covariances)
    factors, clear = factorise(covariances, least)
    if not clear.all():
        # In units of the floors, the likeliest covariance above them has no eigenvalue under 1.
        units = least[~clear, :, None]
        values, vectors = np.linalg.eigh(covariances[~clear] / (units * units.mT))
        factors[~clear] = triangular(units * vectors * np.sqrt(np.maximum(values, 1.0))[:, None])
    return means, factors


def factorise(covariances: Floats, least: Floats) -> tuple[Floats, Booleans]:
    """The Cholesky factors of those that lie above their floors in every direction, and which do.

    Only lower triangles are read.
    """
    k, d = least.shape
    factors, clear = np.zeros((k, d, d)), np.zeros(k, bool)
    if d <= _WIDE:
        cholesky.factorise(covariances, least, cholesky.cholesky_scratch(d), factors, clear)
        return factors, clear
    for c in range(k):
        with suppress(np.linalg.LinAlgError):
            np.linalg.cholesky(covariances[c] - np.diag(least[c] ** 2))
            factors[c], clear[c] = np.linalg.cholesky(covariances[c]), True
    return factors, clear


def whiten(means: Floats, factors: Floats) -> tuple[Floats, Floats]:
    """Each inverse factor beside its intercept, in whole tiles, and the log2 peak densities."""
    k, d = means.shape
    whiteners, log_peaks = np.zeros((k, d + -d % TILE, d + 1)), np.empty(k)
    if d <= _WIDE:
        cholesky.whiten(means, factors, cholesky.cholesky_scratch(d), whiteners, log_peaks)
        return whiteners, log_peaks
    from scipy.linalg.lapack import dtrtri

    for c in range(k):
        whiteners[c, :d, :d] = inverse = dtrtri(factors[c], lower=True)[0]
        whiteners[c, :d, d] = -(inverse @ means[c])
        log_peaks[c] = np.log2(inverse.diagonal()).sum() - d * LOG2_ROOT_TAU
    return whiteners, log_peaks


def unsolved(solved: Floats, means: Floats, factors: Floats) -> Floats:
    """The moments of [x, 1] from the second of the sums of `gap_pass`."""
    k, d = means.shape
    root = np.zeros((k, d + 1, d + 1))
    root[:, :d, :d] = factors
    root[:, d, d] = 1.0
    # By way of the whitened moments, where rounding harms no direction more than another.
    whitened = root.mT @ solved @ root
    whitened[:, :d, :d] += solved[:, d:, d:] * np.eye(d)
    root[:, :d, d] = means
    return root @ whitened @ root.mT


def triangular(roots: Floats) -> Floats:
    """The Cholesky factors of `roots @ roots.mT`, without squaring their condition."""
    lower = np.swapaxes(np.linalg.qr(roots.mT, mode="r"), 1, 2)
    return np.ascontiguousarray(
        lower * np.copysign(1.0, np.diagonal(lower, axis1=1, axis2=2))[:, None]
    )

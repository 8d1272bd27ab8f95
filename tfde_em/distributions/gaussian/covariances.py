"""Full covariances: their M-step, their square roots, and conditioning on one row."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.distributions import normal
from tfde_em.kernels import cholesky
from tfde_em.kernels.gaussians import TILE
from tfde_em.kernels.shrinkage import find_shapes, find_wide_shapes, new_shapes, shrink
from tfde_em.kernels.simd.elementary import LOG2_ROOT_TAU

_WIDE = 128  # past this many columns, LAPACK's blocks beat a vector of components
# The quantiles at which an interval is cut: about even steps of a normal variable.
_CUTS = np.array([0.02, 0.08, 0.2, 0.39, 0.61, 0.8, 0.92, 0.98])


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


class Conditioned(NamedTuple):
    """Gaussians over the cells that are left after some evidence."""

    parents: Integers  # the component that each came from
    logs: Floats  # of the evidence
    means: Floats
    roots: Floats  # of the covariances


def given_points(means: Floats, roots: Floats, points: Floats) -> Conditioned:
    """Condition on the values of the first cells. The roots that are left are triangular."""
    factors, n = triangular(roots), len(points)
    z = np.linalg.solve(factors[:, :n, :n], (points - means[:, :n])[:, :, None])
    scales = np.diagonal(factors, axis1=1, axis2=2)[:, :n]
    logs = -(0.5 * z[:, :, 0] ** 2 + np.log(np.sqrt(2 * np.pi) * scales)).sum(axis=1)
    means = means[:, n:] + (factors[:, n:, :n] @ z)[:, :, 0]
    return Conditioned(np.arange(len(means)), logs, means, factors[:, n:, n:])


def given_interval(given: Conditioned, low: Floats, high: Floats, split: bool) -> Conditioned:
    """Condition on an interval of the first cell, by matching moments.

    With `split`, a Gaussian that the interval would leave far from normal becomes one for each
    piece of the interval.
    """
    factors = triangular(given.roots)
    scales, slopes, rest = factors[:, 0, 0], factors[:, 1:, :1], factors[:, 1:, 1:]
    low, high = normal.finite_ends(low, high)
    lows, highs = (low - given.means[:, 0]) / scales, (high - given.means[:, 0]) / scales
    logs, shifts, variances = normal.moments(lows, highs, (high - low) / scales)
    sources = np.arange(len(scales))
    if split:
        # The variance that the cell passes on, over the rest's own in that direction.
        ties = variances * (np.linalg.solve(rest, slopes) ** 2).sum(axis=(1, 2))
        cut = np.flatnonzero((ties > 0.05) & (variances > 1e-6) & (logs < -1e-4))
        inner = normal.quantiles(lows[cut, None], highs[cut, None], _CUTS)
        edges = np.column_stack([lows[cut], inner, highs[cut]])
        starts, ends = edges[:, :-1].ravel(), edges[:, 1:].ravel()
        pieces = normal.moments(starts, ends, ends - starts)
        whole = np.delete(sources, cut)
        sources = np.append(whole, cut.repeat(len(_CUTS) + 1))
        logs, shifts, variances = np.hstack([np.stack([logs, shifts, variances])[:, whole], pieces])
    slopes = slopes[sources]
    means = given.means[sources, 1:] + slopes[:, :, 0] * shifts[:, None]
    roots = np.concatenate([slopes * np.sqrt(variances)[:, None, None], rest[sources]], axis=2)
    return Conditioned(given.parents[sources], given.logs[sources] + logs, means, roots)


def given_rows(
    means: Floats,
    covariances: Floats,
    components: Integers,
    lows: Floats,
    highs: Floats,
    wanted: Integers,
) -> tuple[Floats, Floats]:
    """The means and covariances of some gaps, in each row's own component, given its other cells.

    As in the kernels, points come first, then intervals from narrow to wide, by their moments.
    """
    seen = np.flatnonzero(~np.isnan(lows).all(axis=0))
    widths = np.where(highs > lows, np.minimum(highs - lows, 1e38), 0.0)[:, seen]
    order = seen[widths.astype(np.float32).argsort(axis=1, kind="stable")]
    lows, highs = np.take_along_axis(lows, order, 1), np.take_along_axis(highs, order, 1)
    order = np.column_stack([order, np.broadcast_to(wanted, (len(order), len(wanted)))])
    means = means[components[:, None], order]
    spreads = covariances[components[:, None, None], order[:, :, None], order[:, None]]
    for low, high in zip(lows.T, highs.T, strict=True):
        scales, observed = np.sqrt(np.maximum(spreads[:, 0, 0], 1e-300)), ~np.isnan(low)
        shifts, gains = np.where(observed, (low - means[:, 0]) / scales, 0.0), observed * 1.0
        if (wide := high > low).any():
            ends = np.stack(normal.finite_ends(low[wide], high[wide]))
            z = (ends - means[wide, 0]) / scales[wide]
            widths = (ends[1] - ends[0]) / scales[wide]
            _, shifts[wide], variances = normal.moments(z[0], z[1], widths)
            gains[wide] -= variances
        slopes = spreads[:, 1:, 0] / scales[:, None]
        means = means[:, 1:] + slopes * shifts[:, None]
        spreads = spreads[:, 1:, 1:] - (gains[:, None] * slopes)[:, :, None] * slopes[:, None]
    return means, spreads

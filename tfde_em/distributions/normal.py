"""Normal distributions on intervals: what queries need of them outside the kernels."""

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.kernels.simd.elementary import LOG_2
from tfde_em.kernels.truncation import FARTHEST, WIDTH, truncated_moments


def finite_ends(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Of intervals, with infinity replaced by a large number, and still in order."""
    return np.clip(low, -2 * FARTHEST, FARTHEST), np.clip(high, -FARTHEST, 2 * FARTHEST)


def moments(low: Floats, high: Floats, width: Floats) -> tuple[Floats, Floats, Floats]:
    """The log mass, the mean and the variance of a standard normal between finite ends."""
    values = np.ones((3, low.size + -low.size % WIDTH))
    found = values[:, : low.size].reshape(3, *low.shape)
    found[0], found[1], found[2] = low, high, width
    truncated_moments(values)
    return found[0] * LOG_2, found[1], found[2]


def log_masses(low: Floats, high: Floats) -> Floats:
    return moments(low, high, high - low)[0]


def log_densities(z: Floats, scales: Floats) -> Floats:
    """Of normal distributions with these scales, at these z-scores."""
    return -0.5 * z * z - np.log(np.sqrt(2 * np.pi) * scales)


def moments_between(
    low: Floats, high: Floats, means: Floats, scales: Floats
) -> tuple[Floats, Floats, Floats]:
    """`moments` of the z-scores of any normal distributions, between ends that may be infinite."""
    low, high = finite_ends(low, high)
    return moments((low - means) / scales, (high - means) / scales, (high - low) / scales)


def quantiles_between(
    low: Floats, high: Floats, means: Floats, scales: Floats, levels: Floats
) -> Floats:
    """The quantiles of normal distributions that are truncated to intervals."""
    from scipy.special import log_ndtr, ndtri_exp

    low, high = finite_ends(low, high)
    first, last = (low - means) / scales, (high - means) / scales
    # Mirrored into the lower tail, where logs keep their digits.
    mirrored = first + last > 0
    start = log_ndtr(np.where(mirrored, -last, first))
    end = log_ndtr(np.where(mirrored, -first, last))
    above = np.where(mirrored, levels, 1 - levels)
    z = ndtri_exp(end + np.log1p(np.minimum(above, 1 - 1e-16) * np.expm1(start - end)))
    return np.clip(means + scales * np.where(mirrored, -z, z), low, high)

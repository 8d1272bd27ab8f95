"""Scales for draws and quantiles that are about to be rounded."""

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.encodings.encoder import LEAST_SCALE
from tfde_em.kernels.updates import RELATIVE_FLOOR


def rounding_variance(means: Floats, step: Floats | float) -> Floats:
    """The floor under a fitted variance, for a column that is rounded to `step`; else 0."""
    floor = np.maximum(step * step / 12, LEAST_SCALE**2) + (RELATIVE_FLOOR * means) ** 2
    return np.where(step, floor, 0.0)


def sharpened(means: Floats, scales: Floats, step: float) -> Floats:
    """The scales to use before rounding to multiples of `step`.

    Rounding adds a variance of step**2 / 12, which is also the floor under a fitted variance. It
    comes off here, so a component that sits on one value draws only that value. A component
    between two values keeps the scale that reaches the farther one as often as its mean implies.
    """
    if not step:
        return scales
    from scipy.special import ndtri

    sharp = np.sqrt(np.maximum(scales * scales - rounding_variance(means, step), 0.0))
    narrow = sharp < 0.4 * step
    position = np.broadcast_to(means, sharp.shape)[narrow] / step
    offset = np.clip(np.abs(position - np.rint(position)), 1e-100, 0.499)
    sharp[narrow] = np.maximum(sharp[narrow], step * (offset - 0.5) / ndtri(offset))
    return sharp

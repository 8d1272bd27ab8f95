"""Rubin's rules, which turn the analyses of several imputed copies into one."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tfde_em import arguments
from tfde_em.arrays import Floats


class PooledEstimate(NamedTuple):
    """Each figure is a float, or an array shaped like one copy's estimates."""

    estimate: float | Floats
    standard_error: float | Floats
    degrees_of_freedom: float | Floats
    interval: tuple[float | Floats, float | Floats]


def pool_estimates(
    estimates: ArrayLike,
    variances: ArrayLike,
    *,
    degrees_of_freedom: float | None = None,
    coverage: float = 0.95,
) -> PooledEstimate:
    """Combine the results of one analysis of each of `Imputer.draws`' copies, by Rubin's rules.

    Parameters
    ----------
    estimates : array of shape (copies,) or (copies, parameters)
    variances : array of the same shape, or (copies, parameters, parameters)
        The squared standard errors, or the covariance matrices, that each analysis reports.
    degrees_of_freedom : float, optional
        Those of the analysis of a complete table, such as rows less coefficients. They give the
        small-sample rule of Barnard and Rubin (1999). By default they count as infinite.
    coverage : float
        Of the interval.

    Returns
    -------
    PooledEstimate
        A named tuple of `estimate`, `standard_error`, `degrees_of_freedom`, and `interval`, which
        is (low, high). Each is a float, or has shape (parameters,).

    Raises
    ------
    ValueError
        If there are fewer than two copies, the shapes differ, a number is not finite, or a
        variance is negative.

    Examples
    --------
    >>> from tfde_em import pool_estimates
    >>> pooled = pool_estimates([0.58, 0.63, 0.59], [0.0025, 0.0027, 0.0026])
    >>> round(pooled.estimate, 3), round(pooled.standard_error, 3)
    (0.6, 0.059)
    """
    from scipy.special import stdtrit

    tail = (1 - arguments.number("coverage", coverage, below=1)) / 2
    values, spreads = _checked(estimates, variances)
    within = spreads.mean(axis=0)
    between = (1 + 1 / len(values)) * values.var(axis=0, ddof=1)
    total = within + between
    missing = between / np.where(total > 0, total, 1.0)  # the gaps' share of the variance
    with np.errstate(divide="ignore", over="ignore"):
        inverse = missing**2 / (len(values) - 1)
        if degrees_of_freedom is not None and degrees_of_freedom != np.inf:
            complete = arguments.number("degrees_of_freedom", degrees_of_freedom, also=", or None")
            inverse = inverse + (complete + 3) / ((complete + 1) * complete * (1 - missing))
        freedom = 1 / inverse
    estimate, error = values.mean(axis=0), np.sqrt(total)
    reach = error * np.where(freedom > 0, stdtrit(freedom, 1 - tail), np.inf)
    figures = np.array([estimate, error, freedom, estimate - reach, estimate + reach])
    estimate, error, freedom, low, high = figures.tolist() if values.ndim == 1 else figures
    return PooledEstimate(estimate, error, freedom, (low, high))


def _checked(estimates: ArrayLike, variances: ArrayLike) -> tuple[Floats, Floats]:
    values, spreads = np.asarray(estimates, np.float64), np.asarray(variances, np.float64)
    if not values.ndim or len(values) < 2:
        raise ValueError("Pooling needs the estimates of at least two copies.")
    if values.ndim == 2 and spreads.shape == (*values.shape, values.shape[1]):
        spreads = np.einsum("cii->ci", spreads)
    if spreads.shape != values.shape:
        raise ValueError(
            f"variances must have the shape of estimates, {values.shape}, not {spreads.shape}."
        )
    for name, numbers in ("estimates", values), ("variances", spreads):
        if not np.isfinite(numbers).all():
            raise ValueError(f"{name} must be finite, but hold NaN or infinity.")
    if (spreads < 0).any():
        raise ValueError("variances must not be negative.")
    return values, spreads

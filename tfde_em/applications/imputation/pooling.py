"""Rubin's rules, which turn the analyses of several imputed copies into one."""

import warnings
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from tfde_em import arguments
from tfde_em.analysis.summary import Summary
from tfde_em.arrays import Floats
from tfde_em.tables import Table


class _Figures(NamedTuple):
    estimate: float | Floats
    standard_error: float | Floats
    degrees_of_freedom: float | Floats
    interval: tuple[float | Floats, float | Floats]


class PooledEstimate(_Figures):
    """Each figure is a float, or an array shaped like one copy's estimates.

    It unpacks as the four figures of its tuple. The others are attributes.
    """

    names: list[Hashable] | None = None  # of the coefficients, if they came with any
    p_value: float | Floats = np.nan  # two-sided, against a coefficient of 0
    missing_information: float | Floats = np.nan  # the fraction that the gaps cost

    def _summary(self) -> Summary:
        figures = {
            "estimate": self.estimate,
            "standard_error": self.standard_error,
            "low": self.interval[0],
            "high": self.interval[1],
            "p_value": self.p_value,
            "degrees_of_freedom": self.degrees_of_freedom,
            "missing_information": self.missing_information,
        }
        rows = np.array(np.broadcast_arrays(*figures.values())).reshape(len(figures), -1).T.tolist()
        pairs = zip(self.names or range(len(rows)), rows, strict=True)
        return Summary({name: dict(zip(figures, row, strict=True)) for name, row in pairs})

    def to_frame(self) -> Table:
        """A pandas frame with a row for each coefficient."""
        return self._summary().to_frame()

    def __str__(self) -> str:
        return repr(self._summary())


def pool_estimates(
    estimates: Any,
    variances: Any,
    *,
    degrees_of_freedom: float | None = None,
    coverage: float = 0.95,
) -> PooledEstimate:
    """Combine the results of one analysis of each of `Imputer.draws`' copies, by Rubin's rules.

    Parameters
    ----------
    estimates : array of shape (copies,) or (copies, parameters)
        Or a Series or a dict for each copy, or a frame, whose names are kept and matched.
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
        is (low, high). Each is a float, or has shape (parameters,). It also has `names`,
        `p_value`, `missing_information` and `to_frame()`.

    Raises
    ------
    ValueError
        If there are fewer than two copies, the shapes or names differ, a number is not finite, or a
        variance is negative.

    Examples
    --------
    >>> from tfde_em import pool_estimates
    >>> pooled = pool_estimates([0.58, 0.63, 0.59], [0.0025, 0.0027, 0.0026])
    >>> round(pooled.estimate, 3), round(pooled.standard_error, 3)
    (0.6, 0.059)
    """
    from scipy.special import stdtr, stdtrit

    tail = (1 - arguments.number("coverage", coverage, below=1)) / 2
    names, index = _names(estimates), getattr(estimates, "index", None)
    if getattr(index, "inferred_type", None) == "string":
        warnings.warn(
            "Each row of estimates is taken for one copy, but they have names, such as "
            f"{estimates.index[0]!r}. If those are coefficients, pass a list of each copy's.",
            stacklevel=2,
        )
    values, spreads = _checked(_in_order(estimates, names), _in_order(variances, names))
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
    with np.errstate(divide="ignore", invalid="ignore"):
        deviates = np.where(estimate == 0, 0.0, np.abs(estimate) / error)
    p_value = np.where(freedom > 0, 2 * stdtr(freedom, -deviates), 1.0)
    lost = missing + (1 - missing) * 2 / (freedom + 3)
    ends = estimate - reach, estimate + reach
    figures = np.array([estimate, error, freedom, *ends, p_value, np.where(missing > 0, lost, 0.0)])
    estimate, error, freedom, low, high, *others = figures.tolist() if values.ndim == 1 else figures
    pooled = PooledEstimate(estimate, error, freedom, (low, high))
    pooled.names, (pooled.p_value, pooled.missing_information) = names, others
    return pooled


def _names(estimates: Any) -> list[Hashable] | None:
    if hasattr(estimates, "columns"):
        return list(estimates.columns)
    first: Any = estimates[0] if isinstance(estimates, list | tuple) and estimates else None
    return list(first.keys()) if hasattr(first, "keys") else None


def _in_order(copies: Any, names: list[Hashable] | None) -> Any:
    """A copy that lacks a level has other coefficients, or has them in another order."""
    if hasattr(copies, "columns") and names and set(copies.columns) == set(names):
        return copies[names]
    if not (names and isinstance(copies, list | tuple)):
        return copies
    ordered = []
    for copy in copies:
        if not hasattr(copy, "keys"):
            ordered.append(copy)
        elif odd := set(copy.keys()) ^ set(names):
            raise ValueError(f"Some copies lack the coefficients {sorted(odd, key=str)}.")
        elif hasattr(copy, "columns"):
            ordered.append([copy.loc[name, name] for name in names])
        else:
            ordered.append([copy[name] for name in names])
    return ordered


def _checked(estimates: Any, variances: Any) -> tuple[Floats, Floats]:
    try:
        values, spreads = np.asarray(estimates, np.float64), np.asarray(variances, np.float64)
    except TypeError as error:
        raise TypeError(
            "estimates and variances must be lists with each copy's numbers, such as "
            "[fit.params for fit in fits] and [fit.cov_params() for fit in fits]."
        ) from error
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

"""The Gaussians that are left when a mixture is conditioned on one row.

They become the parameters of a new mixture. So unlike the kernels, which answer queries, this works
on square roots of the covariances, which keep the digits of nearly collinear columns.
"""

from typing import NamedTuple

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.distributions import normal
from tfde_em.distributions.gaussian.covariances import triangular

# The quantiles at which an interval is cut: about even steps of a normal variable.
_CUTS = np.array([0.02, 0.08, 0.2, 0.39, 0.61, 0.8, 0.92, 0.98])


class Conditioned(NamedTuple):
    """Gaussians over the cells that are left after some evidence."""

    parents: Integers  # the component that each came from
    logs: Floats  # the log likelihood of the evidence
    means: Floats
    roots: Floats  # each covariance is `root @ root.T`


def given_row(
    means: Floats, factors: Floats, lows: Floats, highs: Floats, wanted: Integers
) -> Conditioned:
    """The wanted cells given the row's points, and then its intervals from narrow to wide.

    A component that the widest would leave far from normal becomes one for each piece of it. The
    roots of the result are Cholesky factors.
    """
    seen = np.flatnonzero(~np.isnan(lows))
    # In float32, so that widths which differ only by rounding keep their order.
    widths = np.minimum(np.fmax(highs, lows) - lows, 1e38)[seen].astype(np.float32)
    points, intervals = np.split(seen[widths.argsort(kind="stable")], [(widths == 0).sum()])
    order = np.concatenate([points, intervals, wanted])
    given = _given_points(means[:, order], factors[:, order], lows[points])
    for cell in intervals:
        low, high = np.full(len(means), lows[cell]), np.full(len(means), highs[cell])
        if cell == intervals[-1]:
            given, low, high = _pieces(given, low, high)
        given = _given_interval(given, low, high)
    return given._replace(roots=triangular(given.roots)) if len(intervals) else given


def _given_points(means: Floats, roots: Floats, points: Floats) -> Conditioned:
    """Condition on the values of the first cells. The roots that are left are triangular."""
    factors, n = triangular(roots), len(points)
    residuals = (points - means[:, :n])[:, :, None]
    z = np.asarray(np.linalg.solve(factors[:, :n, :n], residuals), np.float64)
    logs = normal.log_densities(z[:, :, 0], np.diagonal(factors, axis1=1, axis2=2)[:, :n])
    means = means[:, n:] + (factors[:, n:, :n] @ z)[:, :, 0]
    return Conditioned(np.arange(len(means)), logs.sum(axis=1), means, factors[:, n:, n:])


def _given_interval(given: Conditioned, low: Floats, high: Floats) -> Conditioned:
    """Condition on an interval of the first cell, by matching moments."""
    scales, rest = np.linalg.norm(given.roots[:, 0], axis=1), given.roots[:, 1:]
    logs, shifts, variances = normal.moments_between(low, high, given.means[:, 0], scales)
    # The roots shrink along the one direction that moves this cell.
    axes = given.roots[:, :1] / scales[:, None, None]
    slopes = rest @ axes.mT
    means = given.means[:, 1:] + slopes[:, :, 0] * shifts[:, None]
    roots = rest - (1 - np.sqrt(variances))[:, None, None] * slopes * axes
    return Conditioned(given.parents, given.logs + logs, means, roots)


def _pieces(given: Conditioned, low: Floats, high: Floats) -> tuple[Conditioned, Floats, Floats]:
    """Cut the first cell's interval where that helps, and copy the Gaussian for each piece."""
    factors = triangular(given.roots)
    means, scales = given.means[:, 0], factors[:, 0, 0]
    logs, _, variances = normal.moments_between(low, high, means, scales)
    # The variance that the cell passes on to the others, over their own in that direction.
    slopes = np.linalg.solve(factors[:, 1:, 1:], factors[:, 1:, :1])
    passed = variances * (slopes**2).sum(axis=(1, 2))
    # An interval that is nearly a point, or nearly the whole line, leaves a Gaussian normal.
    cut = (passed > 0.05) & (variances > 1e-6) & (logs < -1e-4)
    inner = normal.quantiles_between(
        low[cut, None], high[cut, None], means[cut, None], scales[cut, None], _CUTS
    )
    edges = np.column_stack([low[cut], inner, high[cut]])
    sources = np.append(np.flatnonzero(~cut), np.flatnonzero(cut).repeat(len(_CUTS) + 1))
    copies = Conditioned._make(field[sources] for field in given)
    return copies, np.append(low[~cut], edges[:, :-1]), np.append(high[~cut], edges[:, 1:])

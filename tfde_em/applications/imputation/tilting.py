"""Draws of gaps that keep a table's means and covariances.

Priors, views and dequantisation all weaken linear dependence, which biases a regression on imputed
rows. So the distribution is tilted by exp(f'Af), where f holds a row's values. At the likeliest A,
its first two moments are those of the completed rows. Importance sampling both fits and draws it.
"""

import math

import numpy as np

from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.distributions.probabilities import choose, normalise_logs
from tfde_em.distributions.queries.quantised import Quantised

_DRAWS, _MOST_DRAWS = 14, 64  # for each row: of its gaps, and free ones for the normaliser
_GROUP_DRAWS = 8000  # for all of a small group's rows, at the least
_BLOCK_CELLS, _LEAST_BLOCK_ROWS = 100_000, 2000  # bound the memory of the draws
_MOST_FEATURES, _MOST_LEVELS = 24, 8  # a tilt has the square of their number to estimate
_FAR = 5.0  # standard deviations, past which a value counts no more
_PSEUDO_ROWS, _PSEUDO_ROWS_OF_MEANS = 5.0, 0.1  # that favour no tilt
_STEPS = 15  # of L-BFGS, which bounds the time of a copy
LEAST_OBSERVED = 3  # cells of a column. Fewer would pull every gap to themselves, with no doubt


def draw_tilted(
    joint: Quantised,
    raw: Floats,
    weights: Floats,
    strength: float,
    rng: np.random.Generator,
    fixed: int | None = None,
) -> Floats:
    """A copy with its gaps drawn. A long table goes in interleaved blocks, whose errors average.

    `strength` multiplies the pseudo-rows. A group of rows takes its column `fixed` as given.
    """
    drawn = np.empty_like(raw)
    count = math.ceil(min(raw.size / _BLOCK_CELLS, len(raw) / _LEAST_BLOCK_ROWS))
    for first in range(count):
        rows = slice(first, None, count)
        drawn[rows] = _draw_block(joint, raw[rows], weights[rows], strength, rng, fixed)
    return drawn


def _draw_block(
    joint: Quantised,
    raw: Floats,
    weights: Floats,
    strength: float,
    rng: np.random.Generator,
    fixed: int | None,
) -> Floats:
    gaps = np.isnan(raw)
    gappy = gaps.any(axis=1)
    if not gappy.any():
        return raw
    # The fewer cells are observed, the more the draws' own noise moves the tilt.
    n_draws = round(_DRAWS / max(1 - gaps.mean(axis=0).max(), _DRAWS / _MOST_DRAWS))
    if fixed is None:
        free = joint.sample(n_draws * len(raw), rng)
    else:
        n_draws = max(n_draws, _GROUP_DRAWS // len(raw))
        given = np.where(np.arange(raw.shape[1]) == fixed, raw, np.nan)
        free = joint.draw_gaps(np.tile(given, (n_draws, 1)), rng)
    candidates = joint.draw_gaps(np.tile(raw[gappy], (n_draws, 1)), rng)
    drawn = raw.copy()
    drawn[gappy] = candidates[: gappy.sum()]
    features = _Features(joint, drawn, gaps)
    whole = features.of(raw[~gappy])
    logs = _likeliest_tilt(
        whole.T * weights[~gappy] @ whole,
        features.of(candidates),
        weights[gappy],
        features.of(free),
        strength,
    )
    picks = choose(normalise_logs(logs, 0)[0], rng)
    drawn[gappy] = candidates[picks * len(picks) + np.arange(len(picks))]
    return drawn


class _Features:
    """A constant, and the numbers and levels' indicators that bear most on the gaps, whitened."""

    def __init__(self, joint: Quantised, completed: Floats, gaps: Booleans) -> None:
        self._encoder = joint.encoder
        pairs = [
            (column, code)
            for column, n_levels in enumerate(joint.encoder.levels.tolist())
            for code in (_common_levels(completed[:, column]) if n_levels else [-1])
            if np.count_nonzero(~gaps[:, column]) >= LEAST_OBSERVED
        ]
        self._columns, self._codes = np.array(pairs, np.int64).reshape(-1, 2).T
        cells = self._cells(completed)
        means, scales = cells.mean(axis=0), cells.std(axis=0) + 1e-6
        cells = ((cells - means) / scales).clip(-_FAR, _FAR)
        shares = gaps.mean(axis=0)[self._columns]
        gappiest = np.argsort(-shares, kind="stable")[:_MOST_FEATURES]
        bearing = shares[gappiest] @ (cells[:, gappiest].T @ cells) ** 2
        kept = np.argsort(-bearing, kind="stable")[: min(_MOST_FEATURES, math.isqrt(len(cells)))]
        self._columns, self._codes = self._columns[kept], self._codes[kept]
        self._means, self._scales = means[kept], scales[kept]
        covariance = cells[:, kept].T @ cells[:, kept] / len(cells) + 0.05 * np.eye(len(kept))
        self._whitener = np.linalg.inv(np.linalg.cholesky(covariance)).T

    def _cells(self, raw: Floats) -> Floats:
        cells, encoder = raw[:, self._columns], self._encoder
        with np.errstate(over="ignore"):
            numbers = (cells - encoder.centers[self._columns]) / encoder.scales[self._columns]
        return np.where(self._codes < 0, numbers.clip(-1e3, 1e3), cells == self._codes)

    def of(self, raw: Floats) -> Floats:
        cells = ((self._cells(raw) - self._means) / self._scales).clip(-_FAR, _FAR)
        return np.column_stack([np.ones(len(raw)), cells @ self._whitener])


def _common_levels(codes: Floats) -> Integers:
    """All but the commonest, which the others imply."""
    levels, counts = np.unique(codes[codes >= 0].astype(np.int64), return_counts=True)
    return levels[np.argsort(-counts, kind="stable")[1:_MOST_LEVELS]]


def _likeliest_tilt(
    moments: Floats, candidates: Floats, weights: Floats, free: Floats, strength: float
) -> Floats:
    """The (candidate, row) log weights. `moments` are those of the rows that have no gap."""
    from scipy.optimize import minimize

    total = moments[0, 0] + weights.sum()
    ridges = np.full(moments.shape, _PSEUDO_ROWS)
    ridges[0] = ridges[:, 0] = _PSEUDO_ROWS_OF_MEANS
    ridge = strength * ridges.ravel()

    def logs(tilt: Floats, rows: Floats) -> Floats:
        return np.einsum("ij,ij->i", rows @ tilt.reshape(moments.shape), rows) / 2

    def loss(tilt: Floats) -> tuple[float, Floats]:
        own, own_logs = normalise_logs(logs(tilt, candidates).reshape(-1, len(weights)), 0)
        shares, normaliser = normalise_logs(logs(tilt, free)[:, None], 0)
        value = total * normaliser[0] - weights @ own_logs - tilt @ moments.ravel() / 2
        excess = total * (free.T * shares.ravel()) @ free - moments
        excess -= candidates.T * (own * weights).ravel() @ candidates
        value += ridge * tilt @ tilt / 4
        return value / total, (excess.ravel() + ridge * tilt) / (2 * total)

    options = {"maxiter": _STEPS, "gtol": 0.02 / math.sqrt(total)}
    found = minimize(loss, np.zeros(moments.size), jac=True, method="L-BFGS-B", options=options)
    return logs(found.x, candidates).reshape(-1, len(weights))

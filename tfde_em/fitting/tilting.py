"""Weights under which a density's draws have a table's means and covariances.

Priors, views and dequantisation all weaken linear dependence, which biases a regression on drawn
rows. A draw's weight grows with f'Af, where f holds its values and indicators, and A is fitted so
that the weighted moments of f are the rows'. The weight is a logistic function of that, as in the
bounded calibration of surveys, so that no draw gets a huge one.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfde_em import io
from tfde_em.arrays import Floats, Integers
from tfde_em.data.histories import Histories
from tfde_em.data.sampling import row_slices
from tfde_em.distributions.probabilities import normalise_logs
from tfde_em.frozen import Frozen
from tfde_em.workers import Workers

Singles = NDArray[np.float32]

VALUE, LEVEL, ABOVE = range(3)
FAR = 5.0  # standard deviations, past which a value as a rule counts no more
_LEAST_WEIGHT = 0.3  # over the greatest, so that no condition leaves nothing to draw
_CLOSE = 0.05  # standard errors, within which a moment is matched
_CHUNK_ROWS = 4096  # whose features stay in the cache


@dataclass(frozen=True, eq=False)
class Features(Frozen):
    """A constant, and then for each entry a column's clipped value, or an indicator."""

    columns: Integers
    kinds: Integers  # VALUE, LEVEL or ABOVE
    marks: Floats  # a value's centre, a level's code, or a threshold
    scales: Floats  # of a value
    reaches: Floats  # the scales past which a value counts no more

    def take(self, kept: Integers) -> "Features":
        numbers = self.marks[kept], self.scales[kept], self.reaches[kept]
        return Features(self.columns[kept], self.kinds[kept], *numbers)

    def of(self, raw: Floats) -> Singles:
        """(row, feature). A gap counts as the centre, and as no level."""
        found = np.ones((len(self.columns) + 1, len(raw)), np.float32)
        for rows in row_slices(*raw.shape):
            cells = np.ascontiguousarray(raw[rows].T)
            entries = zip(self.columns, self.kinds, self.marks, strict=True)
            for k, (j, kind, mark) in enumerate(entries):
                if kind == VALUE:
                    reach = self.reaches[k] * self.scales[k]
                    values = (cells[j].clip(mark - reach, mark + reach) - mark) / self.scales[k]
                    found[k + 1, rows] = np.where(np.isnan(values), 0.0, values)
                else:
                    found[k + 1, rows] = cells[j] == mark if kind == LEVEL else cells[j] > mark
        return found.T


def whitener(features: Singles, blur: float) -> Singles:
    """Makes features uncorrelated, each given those before it. `blur` tames collinear ones."""
    means = features.mean(axis=0, dtype=np.float64)
    centred = features[:, 1:] - means[1:]
    covariance = centred.T @ centred / len(centred)
    covariance += np.diag(blur * covariance.diagonal() + 1e-6)
    found = np.eye(len(means))
    found[1:, 1:] = np.linalg.inv(np.linalg.cholesky(covariance)).T
    found[0, 1:] = -means[1:] @ found[1:, 1:]
    return found.astype(np.float32)


@dataclass(frozen=True, eq=False)
class Tilt(Frozen):
    features: Features
    matrix: Floats  # A
    most: float  # the greatest weight, where the mean is 1

    def check(self) -> None:
        own, count = self.features, len(self.features.columns)
        io.checked_floats(self.matrix, "a tilt", count + 1, count + 1)
        for part in own.marks, own.scales, own.reaches:
            io.checked_floats(part, "a feature", count)
        io.require(own.columns.shape == own.kinds.shape == (count,), "features are misshapen")
        valid = np.isin(own.kinds, (VALUE, LEVEL, ABOVE)) & (own.scales > 0) & (own.columns >= 0)
        io.require(valid.all() and 2 <= self.most <= 100, "a tilt is not valid")

    def chances(self, raw: Floats, histories: Histories | None = None) -> Floats:
        """Of keeping each draw, or each subject."""
        logs = log_odds(self.features.of(raw), self.matrix)
        return _weights(histories.means(logs) if histories else logs, self.most)[0] / self.most


io.register("Features", Features)
io.register("Tilt", Tilt, Tilt.check)


def log_odds(features: Singles, matrix: Floats) -> Floats:
    found = np.einsum("ij,ij->i", features @ matrix.astype(np.float32), features)
    return found.astype(np.float64) / 2


def _weights(logs: Floats, most: float) -> tuple[Floats, float]:
    """Near exp(logs) where that is near 1; and the sum of their integrals, which is convex."""
    least = _LEAST_WEIGHT / most
    shifted = logs + math.log((1 - least) / (most - 1))
    soft = np.maximum(shifted, 0) + np.log1p(np.exp(-np.abs(shifted)))
    integral = least * logs.sum() + (most - least) * soft.sum()
    return least + (most - least) * np.exp(shifted - soft), float(integral)


class Candidates(NamedTuple):
    """Several draws of the gaps of each incomplete row, among which the tilt chooses too."""

    features: Singles  # (draw × row, feature)
    shares: Floats  # of each row, in the table


@dataclass(frozen=True)
class TiltProblem:
    """All features are whitened."""

    moments: Floats  # of the complete rows, each weighted by its share of the table
    draws: Singles
    ridges: Floats  # for each entry of A: pseudo-rows that favour no tilt, as a share of the table
    most: float
    workers: Workers
    candidates: Candidates | None = None
    offsets: Floats | None = None  # the draws' log odds under an earlier tilt
    histories: Histories | None = None  # if a subject's draws share the mean of their log odds
    n_choices: int = 0  # if the draws come in runs of so many, of which one is chosen

    def leading(self, count: int, matrix: Floats) -> "TiltProblem":
        """The first features alone, on top of a tilt of all."""
        part = slice(count), slice(count)
        return replace(
            self,
            moments=self.moments[part],
            draws=np.ascontiguousarray(self.draws[:, :count]),
            ridges=self.ridges[part],
            offsets=log_odds(self.draws, matrix),
        )

    @cached_property
    def _chunks(self) -> list[tuple[slice, Histories | None]]:
        edges = np.arange(0, len(self.draws), _CHUNK_ROWS)
        if (whole := self.histories) is not None:
            edges = np.unique(whole.starts[whole.subjects[edges]])
        parts = map(slice, edges, [*edges[1:], None])
        return [(rows, whole and Histories.of(whole.subjects[rows])) for rows in parts]

    def _loss(self, matrix: Floats) -> tuple[float, Floats]:
        def add(chunk: tuple[slice, Histories | None]) -> tuple[float, Floats]:
            rows, histories = chunk
            logs = log_odds(draws := self.draws[rows], matrix)
            logs += 0 if self.offsets is None else self.offsets[rows]
            if histories:
                logs = histories.means(logs)[histories.subjects]
            if self.n_choices:
                chances, totals = normalise_logs(logs.reshape(-1, self.n_choices), 1)
                weights, integral = self.n_choices * chances.ravel(), self.n_choices * totals.sum()
            else:
                weights, integral = _weights(logs, self.most)
            return integral, moments_of(draws, weights)

        integrals, sums = zip(*self.workers.map(add, self._chunks), strict=True)
        value = sum(integrals) / len(self.draws) - np.sum(matrix * self.moments) / 2
        excess = np.sum(sums, axis=0) / len(self.draws) - self.moments
        if self.candidates:
            features, shares = self.candidates
            chances, totals = normalise_logs(log_odds(features, matrix).reshape(-1, len(shares)), 0)
            value -= shares @ totals
            excess -= moments_of(features, (chances * shares).ravel())
        return value + np.sum(self.ridges * matrix**2) / 4, (excess + self.ridges * matrix) / 2

    def solve(self, n_steps: int, error: float) -> Floats:
        """A, by L-BFGS. `error` is the standard error of a moment whose terms have variance 1."""
        from scipy.optimize import minimize

        # A product of rare indicators or of heavy tails varies far more than others do.
        squares = self.draws[: 8 * _CHUNK_ROWS] ** 2
        units = (np.maximum(squares.T @ squares / len(squares), 1) + self.ridges) ** -0.5

        def loss(flat: Floats) -> tuple[float, Floats]:
            value, gradient = self._loss(flat.reshape(units.shape) * units)
            return value, (gradient * units).ravel()

        options = {"maxiter": n_steps, "maxfun": 2 * n_steps, "gtol": _CLOSE * error, "ftol": 0}
        found = minimize(loss, np.zeros(units.size), jac=True, method="L-BFGS-B", options=options)
        return found.x.reshape(units.shape) * units


def moments_of(features: Singles, weights: Floats) -> Floats:
    roots = features * np.sqrt(weights).astype(np.float32)[:, None]
    return (roots.T @ roots).astype(np.float64)

"""One outlier score from several views, on a scale that a row's gaps do not change.

A log density grows or shrinks with every cell that is observed. So held-out rows are scored under
random gaps, and regressions on the pattern of gaps predict each view's median and lower tail.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfde_em.distributions.arrays import Floats
from tfde_em.fitting.batch import Batch
from tfde_em.fitting.panel import Views
from tfde_em.workers import Workers

_TAIL = 0.04  # the quantile at which views are made to agree
_WIDEST = 6.0  # a view's tail over its quartile. Past this, outliers have stretched it
_SHARPNESS = 4.0  # of the soft minimum over views
_N_PROBES = 4
_TRIALS = 12_000
_STEPS = 30


@dataclass(frozen=True, eq=False)
class Judge:
    views: Views
    probes: Floats  # typical rows, whose scores under a pattern tell what the pattern does
    middles: Floats  # (feature, view): regression weights of the medians
    spreads: Floats  # and of their distances from the lower tails
    threshold: Floats  # (feature,): and of the combined score's quantile

    def __reduce__(self) -> tuple[Any, ...]:
        return Judge, (self.views, self.probes, self.middles, self.spreads, self.threshold)

    @classmethod
    def calibrated(
        cls,
        views: Views,
        probes: Floats,
        held_out: Batch,
        contamination: float,
        workers: Workers,
        rng: np.random.Generator,
    ) -> "Judge":
        n_trials = min(_TRIALS, 40 * len(held_out))
        trials = held_out.values[np.arange(n_trials) % len(held_out)]
        # Whole rounds of the rows stay as they are; the others lose a few cells or most.
        shares = (
            rng.random((n_trials, 1)) ** 1.5
            * (np.arange(n_trials) >= max(n_trials // 4, len(held_out)))[:, None]
        )
        trials[rng.random(trials.shape) < 0.9 * shares] = np.nan
        trials = trials[~np.isnan(trials).all(axis=1)]
        parts = np.array_split(trials, 8)
        logs = np.concatenate(workers.map(lambda part: _view_logs(views, part), parts))
        features = _features(views, probes, np.isnan(trials))
        regression = _QuantileRegression(features)
        middles = regression.fit(logs, 0.5)
        quartiles, tails = (middles - regression.fit(logs, level) for level in (0.25, _TAIL))
        ratios = np.median(features @ tails, axis=0) / (
            np.median(features @ quartiles, axis=0) + 1e-9
        )
        spreads = np.where(ratios > _WIDEST, _WIDEST * quartiles, tails)
        judge = cls(views, probes, middles, spreads, np.zeros(features.shape[1]))
        level = min(max(contamination, 10 / len(held_out)), 0.5)
        threshold = regression.fit(judge._combined(logs, features)[:, None], level)[:, 0]
        return cls(views, probes, middles, spreads, threshold)

    @property
    def cost(self) -> float:
        return sum(member.cost for view in self.views for member in view)

    @cached_property
    def _complete(self) -> Floats:
        return _features(self.views, self.probes, np.zeros((1, self.probes.shape[1]), bool))

    def _combined(self, logs: Floats, features: Floats) -> Floats:
        spreads = np.maximum(
            features @ self.spreads, 0.05 + 0.1 * np.abs(self._complete @ self.spreads)
        )
        oddness = np.arcsinh(2.5 * (features @ self.middles - logs) / spreads).T.copy()
        worst = oddness.max(axis=0)
        return -worst - np.log(np.exp(_SHARPNESS * (oddness - worst)).mean(axis=0)) / _SHARPNESS

    def scores(self, block: Floats, penalties: Any = 0.0) -> Floats:
        """Higher is more normal. `penalties` are added to every view's log density."""
        logs, gaps = _view_logs(self.views, block) + np.reshape(penalties, (-1, 1)), np.isnan(block)
        if not gaps.any():
            return self._combined(logs, self._complete)
        features = _features(self.views, self.probes, gaps)
        scores = self._combined(logs, features) - (features - self._complete) @ self.threshold
        return np.where(gaps.all(axis=1) & (penalties == 0), 0.0, scores)


def count_features(n_views: int, n_columns: int) -> int:
    return 3 + n_views + n_columns


def choose_probes(views: Views, batch: Batch, rng: np.random.Generator) -> Floats:
    """A few rows that every view finds ordinary, with any gaps drawn."""
    rows = batch.values[:200]
    rows = views[0][0].draw(rows, np.zeros(rows.shape[1]), rng) if np.isnan(rows).any() else rows
    ranks = _view_logs(views, rows).argsort(axis=0).argsort(axis=0).min(axis=1)
    return rows[ranks >= np.quantile(ranks, 0.7, method="lower")][:_N_PROBES]


def _view_logs(views: Views, block: Floats) -> Floats:
    """(row, view)."""
    return np.stack(
        [sum(member.log_density(block) for member in view) / len(view) for view in views], axis=1
    )  # type: ignore[misc]


def _features(views: Views, probes: Floats, gaps: NDArray[np.bool_]) -> Floats:
    packed = np.packbits(gaps, axis=1)
    _, firsts, patterns = np.unique(
        packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True
    )
    gaps = gaps[firsts]
    probed = np.where(gaps[:, None], np.nan, probes).reshape(-1, gaps.shape[1])
    logs = _view_logs(views, probed).reshape(len(gaps), len(probes), -1).mean(axis=1)
    seen = (~gaps).sum(axis=1)
    return np.column_stack([np.ones(len(gaps)), np.sqrt(seen), 1 / (1 + seen), logs, gaps])[
        patterns
    ]


class _QuantileRegression:
    """Linear quantiles of many targets at once, by Newton steps that share one ridge inverse."""

    def __init__(self, features: Floats) -> None:
        self._features = features
        centre, scale = features.mean(axis=0), features.std(axis=0) + 1e-3
        centre[0], scale[0] = 0.0, 1.0
        standard = (features - centre) / scale
        ridge = np.diag(np.append(0.0, np.full(len(scale) - 1, 1.0 + 1e-4 * len(features))))
        self._solver = np.linalg.solve(standard.T @ standard + ridge, standard.T) / scale[:, None]
        self._solver[0] -= centre @ self._solver

    def fit(self, targets: Floats, level: float) -> Floats:
        fitted = np.median(targets, axis=0) + np.zeros_like(targets)
        for _ in range(3):
            limit = 6 * np.median(np.abs(targets - fitted), axis=0)
            weights = self._solver @ np.clip(targets, fitted - limit, fitted + limit)
            fitted = self._features @ weights
        window = 0.5 * min(level, 1 - level)
        low, middle, high = np.quantile(
            targets - fitted, [level - window, level, level + window], axis=0
        )
        # Outliers may lie in the lower half of the window, so the narrower half gives the slope.
        slope = np.minimum(middle - low, high - middle) / window
        weights[0] += middle
        for step in range(_STEPS):
            signs = level - (targets < self._features @ weights)
            weights += self._solver @ signs * slope * (0.7 / (1 + step / 8))
        return weights

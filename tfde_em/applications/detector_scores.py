"""One outlier score from several views, on a scale that a row's gaps do not change.

A log density grows or shrinks with every cell that is observed. So held-out rows are scored under
random gaps, and regressions on the pattern of gaps predict each view's median and lower tail.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfde_em.applications.detector_models import Views
from tfde_em.arrays import Floats
from tfde_em.distributions.base import Distribution
from tfde_em.workers import Workers

_TAIL = 0.04  # the quantile at which views are made to agree
_WIDEST = 6.0  # a view's tail over its quartile. Past this, outliers have stretched it
_SHARPNESS = 4.0  # of the soft minimum over views
_N_PROBES = 4
_TRIALS = 12_000
_STEPS = 30


class Fold(NamedTuple):
    views: Views
    held_out: Floats  # rows that the views have not met


@dataclass(frozen=True, eq=False)
class Judge:
    panels: tuple[Views, ...]  # one for each fold
    probes: Floats  # typical rows, whose scores under a pattern tell what the pattern does
    middles: Floats  # (feature, view): regression weights of the medians
    spreads: Floats  # and of their distances from the lower tails
    threshold: Floats  # (feature,): and of the combined score's quantile

    def __reduce__(self) -> tuple[Any, ...]:
        return Judge, (self.panels, self.probes, self.middles, self.spreads, self.threshold)

    @classmethod
    def calibrated(
        cls, folds: list[Fold], contamination: float, workers: Workers, rng: np.random.Generator
    ) -> tuple["Judge", Floats]:
        """A judge that averages the folds' views, and each held-out row's score by its own fold."""
        panels = tuple(fold.views for fold in folds)
        probes, n_rows = _choose_probes(*folds[0], rng), sum(len(fold.held_out) for fold in folds)
        rounds = int(np.clip(_TRIALS // n_rows, 2, 40))
        blocks = [(fold.views, fold.held_out) for fold in folds]
        blocks += [(fold.views, _with_gaps(fold.held_out, rounds - 1, rng)) for fold in folds]
        logs = np.concatenate(workers.map(lambda task: _view_logs(*task), blocks))
        gaps = np.isnan(np.concatenate([rows for _, rows in blocks]))
        features = _features(folds[0].views, probes, gaps)
        regression = _QuantileRegression(features)
        middles = regression.fit(logs, 0.5)
        quartiles, tails = (middles - regression.fit(logs, level) for level in (0.25, _TAIL))
        ratios = np.median(features @ tails, axis=0) / (
            np.median(features @ quartiles, axis=0) + 1e-9
        )
        spreads = np.where(ratios > _WIDEST, _WIDEST * quartiles, tails)
        judge = cls(panels, probes, middles, spreads, np.zeros(features.shape[1]))
        combined, level = judge._combined(logs, features), min(max(contamination, 10 / n_rows), 0.5)
        judge = cls(
            panels, probes, middles, spreads, regression.fit(combined[:, None], level)[:, 0]
        )
        return judge, judge._levelled(combined, features)[:n_rows]

    @property
    def members(self) -> list[Distribution]:
        return [member for views in self.panels for view in views for member in view]

    @cached_property
    def _complete(self) -> Floats:
        return _features(self.panels[0], self.probes, np.zeros((1, self.probes.shape[1]), bool))

    def _combined(self, logs: Floats, features: Floats) -> Floats:
        spreads = np.maximum(
            features @ self.spreads, 0.05 + 0.1 * np.abs(self._complete @ self.spreads)
        )
        oddness = np.arcsinh(2.5 * (features @ self.middles - logs) / spreads).T.copy()
        worst = oddness.max(axis=0)
        return -worst - np.log(np.exp(_SHARPNESS * (oddness - worst)).mean(axis=0)) / _SHARPNESS

    def _levelled(self, combined: Floats, features: Floats) -> Floats:
        """Shift scores so that every pattern's threshold is that of a complete row."""
        return combined - (features - self._complete) @ self.threshold

    def scores(self, block: Floats, penalties: Any = 0.0) -> Floats:
        """Higher is more normal. `penalties` are added to every view's log density."""
        logs = np.mean([_view_logs(views, block) for views in self.panels], axis=0)
        logs, gaps = logs + np.reshape(penalties, (-1, 1)), np.isnan(block)
        if not gaps.any():
            return self._combined(logs, self._complete)
        features = _features(self.panels[0], self.probes, gaps)
        scores = self._levelled(self._combined(logs, features), features)
        return np.where(gaps.all(axis=1) & (penalties == 0), 0.0, scores)


def count_features(n_views: int, n_columns: int) -> int:
    return 3 + n_views + n_columns


def _with_gaps(rows: Floats, copies: int, rng: np.random.Generator) -> Floats:
    """Copies of the rows, of which some lose no cell, some a few, and some most."""
    rows = np.tile(rows, (copies, 1))
    rows[rng.random(rows.shape) < 0.9 * rng.random((len(rows), 1)) ** 2] = np.nan
    return rows[~np.isnan(rows).all(axis=1)]


def _choose_probes(views: Views, rows: Floats, rng: np.random.Generator) -> Floats:
    """A few rows that every view finds ordinary, with any gaps drawn."""
    rows = rows[:200]
    rows = views[0][0].draw(rows, rng) if np.isnan(rows).any() else rows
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

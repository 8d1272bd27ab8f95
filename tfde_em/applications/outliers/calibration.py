"""The scales of a detector's scores and surprises, from rows that its densities have not met."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfde_em.applications.outliers.novelty import Novelty
from tfde_em.applications.outliers.score import Group, OutlierScore, gap_features, group_logs
from tfde_em.arrays import Floats
from tfde_em.encodings.encoder import Encoder
from tfde_em.workers import Workers

_TAIL = 0.15  # the quantile at which groups are made to agree. Odd rows must not reach it
_TRIALS, _TRIAL_CELLS, _TRIALS_A_ROW = 60_000, 2_000_000, 40  # at the most
_N_DRAWS = 100  # of each group, among which the reference row is found
_MOST_GAP_FEATURES = 200  # columns, past which one column's gap is no feature
_STEPS = 30  # toward each quantile. A least-squares line alone ranks rows a little worse
_ORDINARY = 3.0  # the surprise of one cell in twenty, up to which a density is taken at its word
_USUAL_SHAPE, _SHAPE_SPREAD = 0.5, 0.7  # of a log-normal prior, as real tables have them
_DEVIATES = np.linspace(-4, 3, 36)  # the grid on which that prior is summed


class Fold(NamedTuple):
    groups: Sequence[Group]
    block: Floats  # latent rows that the groups have not met
    weights: Floats
    raw: Floats  # the same rows as if they were fresh: a level that is theirs alone is unseen


def calibrate_score(
    encoder: Encoder,
    novelty: Novelty,
    groups: Sequence[Group],
    folds: Sequence[Fold],
    contamination: float,
    workers: Workers,
    rng: np.random.Generator,
) -> tuple[OutlierScore, Floats]:
    """The score of `groups`, and what each fold's stand-ins for them make of its rows."""
    n_rows, width = sum(len(fold.block) for fold in folds), len(encoder.levels)
    n_trials = min(_TRIALS, _TRIAL_CELLS // width, _TRIALS_A_ROW * n_rows)
    trials = [*folds, *(_with_gaps(fold, max(1, n_trials // n_rows), rng) for fold in folds)]
    logs = np.hstack(workers.map(lambda fold: group_logs(fold.groups, fold.block), trials))
    references = _typical_row(groups, rng)
    features = gap_features(groups, references, np.isnan(np.vstack([t.block for t in trials])))
    regression = _QuantileRegression(
        features, np.concatenate([trial.weights for trial in trials]), width
    )
    medians = regression.fit(logs, 0.5)
    spreads = medians - regression.fit(logs, _TAIL)
    encoder = encoder.with_penalties(novelty.chances)
    score = OutlierScore(
        encoder, tuple(groups), references, medians, spreads, np.zeros(len(features)), novelty
    )
    level = min(max(contamination, 10 / n_rows), 0.5)
    score = replace(score, thresholds=regression.fit(score.combine(logs, features)[None], level)[0])
    held_out = np.concatenate([score.plain_scores(fold.raw, fold.groups) for fold in folds])
    weights = np.concatenate([fold.weights for fold in folds])
    # A row with a new value ranks at least as low as the share of rows with one that is as rare.
    shares = [np.minimum(novelty.chances, chance).sum() for chance in novelty.chances]
    score = replace(score, ceilings=_quantiles(held_out, np.minimum(shares, 1).tolist(), weights))
    return score, score.capped(held_out, novelty.snapped(np.vstack([fold.raw for fold in folds])))


def _with_gaps(fold: Fold, copies: int, rng: np.random.Generator) -> Fold:
    """Copies of the rows, of which some lose no cell, some a few, and some most."""
    block = np.tile(fold.block, (copies, 1))
    block[rng.random(block.shape) < 0.9 * rng.random((len(block), 1)) ** 1.5] = np.nan
    kept = ~np.isnan(block).all(axis=1)
    return fold._replace(block=block[kept], weights=np.tile(fold.weights, copies)[kept])


def _typical_row(groups: Sequence[Group], rng: np.random.Generator) -> Floats:
    """A draw that every group finds likely, as a block. A training row would leak."""
    draws = np.vstack(
        [group.view.backward(group.members[0].sample(_N_DRAWS, rng)) for group in groups]
    )
    ranks = group_logs(groups, draws).argsort(axis=1).argsort(axis=1)
    return draws[[ranks.min(axis=0).argmax()]]


def _quantiles(values: Floats, levels: float | list[float], weights: Floats) -> Floats:
    return np.quantile(values, levels, axis=-1, weights=weights, method="inverted_cdf")


class _QuantileRegression:
    """Linear quantiles of many targets at once, by Newton steps that share one ridge inverse."""

    def __init__(self, features: Floats, weights: Floats, width: int) -> None:
        # In a wide table one column's gap matters little, and would cost much to regress on.
        self._unused = width * (width > _MOST_GAP_FEATURES)
        self._features = features = features[: len(features) - self._unused]
        self._weights = weights = weights / weights.mean()
        centres, scales = features.mean(axis=1), features.std(axis=1) + 1e-3
        centres[0], scales[0] = 0.0, 1.0
        standard = (features.T - centres) / scales
        weighted = standard * weights[:, None]
        ridge = np.diag(np.append(0.0, np.full(len(scales) - 1, 1.0 + 1e-4 * len(weights))))
        self._solver = weighted @ np.linalg.inv(weighted.T @ standard + ridge) / scales
        self._solver[:, 0] -= self._solver @ centres

    def fit(self, targets: Floats, level: float) -> Floats:
        """(target, feature) coefficients, from (target, row) values."""
        fitted = np.median(targets, axis=1, keepdims=True)
        for _ in range(3):
            limit = 6 * np.median(np.abs(targets - fitted), axis=1, keepdims=True)
            found = np.clip(targets, fitted - limit, fitted + limit) @ self._solver
            fitted = found @ self._features
        window = 0.5 * min(level, 1 - level)
        levels = [level - window, level, level + window]
        low, middle, high = _quantiles(targets - fitted, levels, self._weights)
        # Odd rows may lie in the lower half of the window, so the narrower half gives the slope.
        slopes = np.minimum(middle - low, high - middle)[:, None] / window
        found[:, 0] += middle
        for step in range(_STEPS):
            signs = level - (targets < found @ self._features)
            found += signs @ self._solver * slopes * (0.7 / (1 + step / 8))
        return np.pad(found, [(0, 0), (0, self._unused)])


def lower_quantile(scores: Floats, weights: Floats, share: float) -> float:
    """The score under which a new row falls with this probability, if it is like these."""
    order = scores.argsort()
    below = np.cumsum(weights[order]) - (weights[order] - weights.mean()) / 2
    return float(np.interp(share, below / (weights.sum() + weights.mean()), scores[order]))


def choose_offset(
    held_out: Floats, weights: Floats, learned: Floats, learned_weights: Floats, share: float
) -> float:
    """The quantile of the held-out scores; or, if they cannot tell it from that of the training
    rows' own scores, the latter. It flags exactly the share of those, as scikit-learn does."""
    own = lower_quantile(learned, learned_weights, share)
    error = math.sqrt(share * (1 - share) * (weights @ weights)) / weights.sum()
    agreed = abs(np.average(held_out < own, weights=weights) - share) <= error
    # Never higher, or a common row on which the quantile falls would be flagged with its equals.
    return own if agreed else min(own, lower_quantile(held_out, weights, share))


def tempered_surprises(surprises: Floats, shape: float) -> Floats:
    """Make exponential, as honest surprises are, those whose tail is generalised Pareto."""
    if not shape:
        return surprises
    excess = np.maximum(surprises - _ORDINARY, 0.0)
    return np.minimum(surprises, _ORDINARY) + np.log1p(shape * excess) / shape


def fit_tail_shape(surprises: Floats, weights: Floats) -> float:
    """The posterior mean of that tail's shape, from held-out (row, column) surprises.

    All columns share it, since a shape for each would shift the blame between a row's cells.
    """
    rows, columns = np.nonzero(surprises > _ORDINARY)
    excess = np.minimum(surprises[rows, columns] - _ORDINARY, 1e6)
    shapes = _USUAL_SHAPE * np.exp(_SHAPE_SPREAD * _DEVIATES)
    totals = np.array([weights[rows] @ np.log1p(shape * excess) for shape in shapes])
    logs = -(1 + 1 / shapes) * totals / weights.mean() - _DEVIATES**2 / 2
    return float(np.average(shapes, weights=np.exp(logs - logs.max())))

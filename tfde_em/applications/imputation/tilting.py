"""Draws of gaps that keep a table's means and covariances.

The tilt is fitted to the completed rows, so it also chooses among several draws of each row's gaps.
"""

import math

import numpy as np

from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.distributions.probabilities import choose, normalise_logs
from tfde_em.distributions.queries.quantised import Quantised
from tfde_em.encodings.encoder import Encoder
from tfde_em.fitting.tilting import (
    FAR,
    LEVEL,
    VALUE,
    Candidates,
    Features,
    TiltProblem,
    log_odds,
    moments_of,
    whitener,
)
from tfde_em.workers import Workers

_DRAWS, _MOST_DRAWS = 14, 64  # for each row: of its gaps, and free ones for the normaliser
_GROUP_DRAWS = 8000  # for all of a small group's rows, at the least
_BLOCK_CELLS, _LEAST_BLOCK_ROWS = 100_000, 2000  # bound the memory of the draws
_MOST_FEATURES, _MOST_LEVELS = 24, 8  # a tilt has the square of their number to estimate
_MOST_WEIGHT = 1000.0  # as good as no bound, since each row takes one of its draws anyway
_BLUR = 0.05  # of a feature's variance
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
    seen = max(1 - gaps.mean(axis=0).max(), _DRAWS / _MOST_DRAWS)
    n_draws = round(_DRAWS / seen)
    if fixed is None:
        free = joint.sample(n_draws * len(raw), rng)
    else:
        n_draws = max(n_draws, _GROUP_DRAWS // len(raw))
        given = np.where(np.arange(raw.shape[1]) == fixed, raw, np.nan)
        free = joint.draw_gaps(given.repeat(n_draws, axis=0), rng)
    # Equal rows that follow each other are scored once.
    candidates = joint.draw_gaps(raw[gappy].repeat(n_draws, axis=0), rng)
    candidates = np.concatenate([candidates[k::n_draws] for k in range(n_draws)])
    drawn = raw.copy()
    drawn[gappy] = candidates[: gappy.sum()]
    features, total = _choose_features(joint.encoder, drawn, gaps), weights.sum()
    white = whitener(features.of(drawn), _BLUR)
    ridges = np.full(white.shape, _PSEUDO_ROWS)
    ridges[0] = ridges[:, 0] = _PSEUDO_ROWS_OF_MEANS
    ridges[0, 0] = 0
    offered = Candidates(features.of(candidates) @ white, weights[gappy] / total)
    problem = TiltProblem(
        moments_of(features.of(raw[~gappy]) @ white, weights[~gappy] / total),
        features.of(free) @ white,
        strength * ridges / total,
        _MOST_WEIGHT,
        Workers(1),
        offered,
    )
    # Only the observed cells pull on the moments, so they must be matched the more closely.
    matrix = problem.solve(_STEPS, seen / math.sqrt(total))
    logs = log_odds(offered.features, matrix).reshape(n_draws, -1)
    picks = choose(normalise_logs(logs, 0)[0], rng)
    drawn[gappy] = candidates[picks * len(picks) + np.arange(len(picks))]
    return drawn


def _choose_features(encoder: Encoder, completed: Floats, gaps: Booleans) -> Features:
    """The numbers and levels' indicators that bear most on the gaps."""
    entries = []
    for j in np.flatnonzero(np.count_nonzero(~gaps, axis=0) >= LEAST_OBSERVED).tolist():
        if encoder.levels[j]:
            entries += [(j, LEVEL, code, 1.0) for code in _common_levels(completed[:, j])]
            continue
        center, scale = encoder.centers[j], encoder.scales[j]
        with np.errstate(over="ignore"):
            values = ((completed[:, j] - center) / scale).clip(-1e3, 1e3)
        entries.append((j, VALUE, center + scale * values.mean(), scale * (values.std() + 1e-6)))
    columns, kinds, marks, scales = np.array(entries, np.float64).reshape(-1, 4).T
    reaches = np.full(len(marks), FAR)
    features = Features(columns.astype(np.int64), kinds.astype(np.int64), marks, scales, reaches)
    cells = features.of(completed)[:, 1:]
    cells = (cells - cells.mean(axis=0)) / (cells.std(axis=0) + 1e-6)
    shares = gaps.mean(axis=0)[features.columns]
    gappiest = np.argsort(-shares, kind="stable")[:_MOST_FEATURES]
    bearing = shares[gappiest] @ (cells[:, gappiest].T @ cells) ** 2
    count = min(_MOST_FEATURES, math.isqrt(len(cells)))
    return features.take(np.argsort(-bearing, kind="stable")[:count])


def _common_levels(codes: Floats) -> Integers:
    """All but the commonest, which the others imply."""
    levels, counts = np.unique(codes[codes >= 0].astype(np.int64), return_counts=True)
    return levels[np.argsort(-counts, kind="stable")[1:_MOST_LEVELS]]

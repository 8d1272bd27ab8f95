"""Three tilts, under which both the rows and their changes have the real moments.

One keeps or drops first rows, whose density has few rows to learn from and shrinks most. One
chooses among a few draws of each later row, and so keeps what links a row's own cells. The last
keeps or drops whole subjects, and so mends whatever has drifted.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfde_em import io
from tfde_em.applications.synthesis.flagged import FlaggedTable
from tfde_em.applications.synthesis.history_report import LAGS
from tfde_em.applications.synthesis.moments import (
    BLUR,
    LEAST_RIDGE,
    MOST_CELLS,
    MOST_WEIGHT,
    choose_features,
)
from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.data.evidence import observed
from tfde_em.data.histories import Histories
from tfde_em.encodings.column import Encoding
from tfde_em.fitting.tilting import Tilt, TiltProblem, moments_of, whitener
from tfde_em.workers import Workers

_DRAWS, _MOST_FEATURES = 40_000, 64
_STEPS = 120  # at most. After 40, a level's share could still be a quarter off
_HISTORY_WEIGHT = 3.0  # at most, so one subject in three is kept. At 8 the effects were no better
_RULED_OUT = -30.0  # the log odds of a draw that breaks a rule
_LEVELS = np.linspace(0, 1, 65)[1:-1]  # of the quantiles that give a number's rank


@dataclass(frozen=True, eq=False)
class Changes:
    """In a number's rank, or of a category's level. They are 0 where there is no earlier cell."""

    columns: Integers
    quantiles: Floats  # (column, level), or NaN for a category

    def beside(self, block: Floats, histories: Histories) -> Floats:
        """The block without its subjects' column, then which rows are ends, then the changes."""
        cells, named = block[:, self.columns], np.isnan(self.quantiles[:, 0])
        for own, marks in zip(cells.T, self.quantiles, strict=True):
            if not np.isnan(marks[0]):
                ranks = marks.searchsorted(own) + marks.searchsorted(own, "right")
                np.copyto(own, ranks / (2 * len(marks)), where=~np.isnan(own))
        changes = [np.nan_to_num(cells - histories.lagged(cells, lag)) for lag in LAGS]
        changes = [np.where(named, each != 0, each) for each in changes]
        return np.column_stack([block[:, :-1], histories.places == 0, histories.is_last, *changes])


@dataclass(frozen=True, eq=False)
class HistoryTilt:
    changes: Changes
    tilt: Tilt

    def chances(self, block: Floats, histories: Histories) -> Floats:
        """Of keeping each subject."""
        return self.tilt.chances(self.changes.beside(block, histories), histories)

    def check_suits(self, width: int) -> None:
        """`width` counts the columns of a block, without its subjects'."""
        columns = self.changes.columns
        io.require(self.changes.quantiles.shape == (len(columns), len(_LEVELS)), "shapes disagree")
        known = (self.tilt.features.columns < width + 2 + len(LAGS) * len(columns)).all()
        io.require(known and set(columns) <= set(range(width)), "a column of the tilt is unknown")


io.register("Changes", Changes)
io.register("HistoryTilt", HistoryTilt)


def n_draws(block: Floats) -> int:
    return min(_DRAWS, MOST_CELLS // block.shape[1])


def fit_first_tilt(
    cells: FlaggedTable, real: Floats, weights: Floats, draws: Floats, workers: Workers
) -> Tilt | None:
    """From each subject's first row, and untilted draws of such rows."""
    return _fit(cells.encodings, real, weights, draws, len(real), workers, MOST_WEIGHT)


def fit_history_tilt(
    cells: FlaggedTable,
    block: Floats,
    weights: Floats,
    varying: Integers,
    draw: Callable[[int], Floats],
    workers: Workers,
) -> HistoryTilt | None:
    """`block` has the table's histories, and `draw` gives new, untilted ones."""
    real = Histories.of(block[:, -1])
    draws = draw(n_draws(block))
    drawn = Histories.of(draws[:, -1])
    quantiles = np.full((len(varying), len(_LEVELS)), np.nan)
    for marks, j in zip(quantiles, varying.tolist(), strict=True):
        if not cells.columns[j].levels and len(values := observed(draws[:, j])):
            marks[:] = np.quantile(values, _LEVELS, method="lower")
    changes = Changes(varying, quantiles)
    block, draws = changes.beside(block, real), changes.beside(draws, drawn)
    encodings = cells.encodings + (Encoding(),) * (2 + len(LAGS) * len(varying))
    tilt = _fit(encodings, block, weights, draws, len(real.sizes), workers, histories=drawn)
    return HistoryTilt(changes, tilt) if tilt else None


def fit_row_tilt(
    encodings: Sequence[Encoding],
    real: Floats,
    draws: Floats,
    wrong: Booleans,
    evidence: int,
    workers: Workers,
) -> Tilt | None:
    """`draws` has a run of rows for each real one, from the same past. `wrong` is (real, run)."""
    if not (usable := ~wrong.all(axis=1)).any():
        return None
    count, offsets = wrong.shape[1], _RULED_OUT * wrong[usable].ravel()
    parts = real[usable], np.ones(usable.sum()), draws[usable.repeat(count)]
    return _fit(encodings, *parts, evidence, workers, offsets=offsets, n_choices=count)


def _fit(
    encodings: Sequence[Encoding],
    real: Floats,
    weights: Floats,
    draws: Floats,
    evidence: int,
    workers: Workers,
    most: float = _HISTORY_WEIGHT,
    **grouping: Any,
) -> Tilt | None:
    """On the terms of a regression alone. `evidence` counts the real rows, or the subjects."""
    features, n_linear = choose_features(encodings, real, draws, evidence, _MOST_FEATURES)
    if n_linear < 2:
        return None
    features = features.take(np.arange(n_linear - 1))
    own, drawn = features.of(real), features.of(draws)
    # Of both, or else rows that break some identity of the draws would outweigh all else.
    white = whitener(np.concatenate([drawn, np.resize(own, drawn.shape)]), BLUR)
    moments = moments_of(own @ white, weights / weights.sum())
    ridges = np.full(white.shape, LEAST_RIDGE)
    ridges[0] = ridges[:, 0] = LEAST_RIDGE / 10  # a mean must not give way to the other moments
    ridges[0, 0] = 0
    problem = TiltProblem(moments, drawn @ white, ridges, most, workers, **grouping)
    matrix = problem.solve(_STEPS, 1 / math.sqrt(len(real)))
    return Tilt(features, white @ matrix @ white.T, most)

"""Refitting an ensemble's members together, on rows with all but two cells hidden.

Members are fitted one by one, for whole rows. A train drops a weak link between columns that lie
far apart in its chain, and the average of several trains dilutes the rest. Together, the members
that can hold a link make up for those that cannot.

Rows with two cells are a pair's table of counts. So each round draws from the ensemble, weighs the
draws until every pair's table is the rows', and moves each member toward its own weighted draws.
A draw's hidden states are known, so a round needs no E-step.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfde_em.arrays import Floats, Integers
from tfde_em.data.batch import Batch
from tfde_em.data.weights import as_evidence
from tfde_em.distributions.base import Distribution, Traced, Trainable
from tfde_em.distributions.ensemble import Ensemble
from tfde_em.distributions.warped import sharing_views, unwarped, warped
from tfde_em.encodings.bins import Binning, Codes
from tfde_em.encodings.encoder import Encoder
from tfde_em.encodings.spline import View
from tfde_em.fitting.loop import tempered
from tfde_em.kernels.raking import raked
from tfde_em.workers import Workers

_ROUNDS = 12  # at an effort of 1 or more. The steps shrink over the last half
_SHORT_ROWS = 5000  # a longer table shows more errors, and gets up to twice the rounds
_DRAWS, _LEAST_DRAWS, _MOST_CELLS = 6, 10_000, 1_500_000  # in a round: for each row, and in all
_MOST_PAIRS = 300  # in a round, which bounds its time
_BINS, _MOST_GROUPS = 32, 9  # of a column alone; of a number in a pair, where cells need rows
# A member can hold only part of what the weights say, so a step overshoots. Weights past
# the bound mostly come from rare cells, and cost likelihood.
_STEP, _MOST_LOG_WEIGHT = 4.0, 0.5
_LEAST_STEP = _STEP / 16  # under which the rounds left would move next to nothing
_MOST_LOSS = 0.007  # nats for each column, in the held-out rows' likelihood
_SCORED_ROWS = 1000  # enough for the difference between two close models


def refit_together(
    ensemble: Ensemble,
    encoder: Encoder,
    rows: Batch,
    held_out: Batch,
    effort: float,
    workers: Workers,
    rng: np.random.Generator,
) -> Ensemble:
    """The members keep their weights. A round that costs the held-out rows too much is undone."""
    length = _ROUNDS * np.clip(math.sqrt(len(rows) / _SHORT_ROWS), 1, 2)
    n_rounds, width = round(length * min(effort, 1)), len(encoder.columns)
    most = _MOST_CELLS // width
    # The rounds would reach few of a wide table's pairs.
    if not n_rounds or width < 2 or most < _LEAST_DRAWS:
        return ensemble
    tables = _PairTables(ensemble, encoder, rows[:most], workers, rng)
    n_draws = np.clip(_DRAWS * len(rows), _LEAST_DRAWS, most)
    held_out = held_out[:_SCORED_ROWS]

    def merit(model: Ensemble) -> float:
        scores = tempered(held_out.scores(sharing_views(model), Workers()), width)
        return float(held_out.weights @ scores) / held_out.weight

    def appraised(model: Ensemble) -> tuple[float, list[Traced], Floats]:
        """Its merit, draws and their log weights. Neither job can be split, so they run at once."""
        draws, codes = _draws(model, tables, n_draws, workers, rng)
        jobs: list[Callable[[], Any]] = [
            lambda: tables.log_weights(codes, rng),
            lambda: merit(model),
        ]
        logs, score = workers.map(operator.call, jobs)
        return score, draws, logs

    score, draws, logs = appraised(ensemble)
    least, step = score - _MOST_LOSS * width, _STEP
    for left in range(n_rounds, 0, -1):
        step = min(step, 2 * _STEP * left / length)
        moved = _moved(ensemble, draws, step * logs, workers)
        found = appraised(moved) if left > 1 else (merit(moved), draws, logs)
        if found[0] > least:
            ensemble, (_, draws, logs) = moved, found
        elif (step := step / 2) < _LEAST_STEP:
            break
    return ensemble


class _PairTables:
    """The rows' bins. A gap is drawn given its row, as rows with gaps may be unlike the others."""

    def __init__(
        self,
        ensemble: Ensemble,
        encoder: Encoder,
        rows: Batch,
        workers: Workers,
        rng: np.random.Generator,
    ) -> None:
        self._encoder, self._weights = encoder, as_evidence(rows.weights)
        raw = encoder.decode(rows.completed(sharing_views(ensemble), workers, rng))
        self._bins = Binning.of(raw, encoder.levels, _BINS)
        self._rows = self._bins.codes(raw)
        self.member_bins = [self._viewed_bins(unwarped(each)[1]) for each in ensemble.members]
        shares = np.array([np.bincount(codes, minlength=_BINS + 1) for codes in self._rows])
        self._middles = (shares.cumsum(axis=1) - shares / 2) / len(raw)

    def _viewed_bins(self, view: View) -> Binning:
        """The same bins as a member sees them, so that its draws need no decoding."""
        viewed = {}
        for j, edges in self._bins.edges.items():
            found = self._encoder.select([j]).edges(edges[:-1, None])[0][:, 0]
            spline = view.splines.get(j)
            if spline and spline.binned:
                middles = (spline.places[1:] + spline.places[:-1]) / 2
                found = middles.searchsorted(found).astype(np.float64) - 0.5
            elif spline:
                found = spline.forward(found)[0]
            viewed[j] = np.append(found, np.inf)
        return self._bins._replace(edges=viewed)

    def log_weights(self, draws: Codes, rng: np.random.Generator) -> Floats:
        pairs, groups = self._tables(rng)
        weights = raked(self._rows, self._weights, draws, pairs, groups)
        return np.log(weights / weights.mean()).clip(-_MOST_LOG_WEIGHT, _MOST_LOG_WEIGHT)

    def _tables(self, rng: np.random.Generator) -> tuple[Integers, NDArray[np.uint32]]:
        """Pairs in random order with numbers cut afresh, and then each column alone."""
        width = len(self._rows)
        numbers = rng.choice(math.comb(width, 2), min(math.comb(width, 2), _MOST_PAIRS), False)
        later = ((1 + np.sqrt(1 + 8 * numbers)) / 2).astype(np.int64)
        pairs = np.column_stack([later, numbers - later * (later - 1) // 2])
        n_groups = rng.integers(1, _MOST_GROUPS + 1, (len(pairs), 1, 1))
        groups = (self._middles[pairs] * n_groups + rng.random((len(pairs), 2, 1))).astype(np.int64)
        levels = self._encoder.levels[pairs, None]
        groups = np.where(levels > 0, np.minimum(np.arange(_BINS + 1), levels - 1), groups)
        alone = np.tile(np.outer([1, 0], np.arange(_BINS + 1)), (width, 1, 1))
        groups = np.concatenate([groups, alone])
        pairs = np.concatenate([pairs, np.arange(width)[:, None].repeat(2, axis=1)])
        sizes = groups.max(axis=2) + 1
        groups[:, 1] *= sizes[:, :1]
        return np.column_stack([pairs, sizes.prod(axis=1)]), groups.astype(np.uint32)


def _draws(
    ensemble: Ensemble,
    tables: _PairTables,
    n_draws: int,
    workers: Workers,
    rng: np.random.Generator,
) -> tuple[list[Traced], Codes]:
    """Each member's share of the draws, and the bins of them all."""
    counts = np.ceil(n_draws * ensemble.weights).astype(np.int64)
    generators = rng.spawn(len(counts))

    def draw(index: int) -> tuple[Traced, Codes]:
        model = unwarped(ensemble.members[index])[0]
        assert isinstance(model, Trainable)
        traced = model.trace(counts[index], generators[index])
        return traced, tables.member_bins[index].codes(traced.block)

    draws, codes = zip(*workers.map(draw, range(len(counts))), strict=True)
    return list(draws), np.concatenate(codes, axis=1)


def _moved(ensemble: Ensemble, draws: list[Traced], logs: Floats, workers: Workers) -> Ensemble:
    parts = np.split(logs, np.cumsum([len(each.block) for each in draws])[:-1])

    def move(index: int) -> Distribution:
        model, view = unwarped(ensemble.members[index])
        assert isinstance(model, Trainable)
        return warped(model.tilted(draws[index], parts[index]), view)

    return replace(ensemble, members=tuple(workers.map(move, range(len(draws)))))

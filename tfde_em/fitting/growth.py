"""A fit within an allowance of work: a few updates at each rank, and then its states split."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfde_em.data.batch import Batch
from tfde_em.data.rows import MemoryRows
from tfde_em.distributions.base import Trainable
from tfde_em.fitting.families import Family
from tfde_em.fitting.loop import Settings, fit

_LEAST_BATCH = 400
_LEAST_STEP = 1.25  # a smaller rise in rank does not pay for its updates
_SPLIT_WORK = 3e5  # for each column
_SETTLING = 0.5  # updates with shrinking steps at the last rank, for each bold one
_MOST_STRETCH, _MOST_PASSES = 4.0, 4  # of the last rank's updates, when work is left over


class Stage(NamedTuple):
    """A model on the way. Its work is counted from the start of the fit."""

    model: Trainable
    log_likelihood: float  # the mean over its last pass
    n_rows: int  # that it has met at this rank
    work: float


class Growth:
    """Work is counted in Gaussian evaluations. It includes scoring `n_scored` rows a stage."""

    def __init__(self, family: Family, rows: Batch, n_scored: int, settings: Settings) -> None:
        self._family = family
        self._rows = rows
        self._n_scored = n_scored
        self._settings = replace(settings, tol=None)
        gaps = np.isnan(rows.values[:_LEAST_BATCH, family.levels == 0])
        self._gaps = gaps.sum() / max(gaps.size, 1)

    def stages(
        self, first: int, last: int, allowance: float, rng: np.random.Generator
    ) -> Iterator[Stage]:
        """One stage for each rank from `first` to `last`, or as far as the allowance reaches."""
        family = self._family
        rows = self._window(max(1000, 100 * first), rng)
        model = family.kmeans(rows, first, self._settings.prior, rng)
        work = 2 * self._work(model, 1, len(rows), 1) + self._split_work
        while True:
            stage_work = self._stage_work(model, 1)
            rank = self._next_rank(model, last, allowance - work - stage_work)
            if rank == model.rank:
                break
            stage = self._trained(model, family.updates, 0, work, rng)
            yield stage
            model = stage.model.grown(rank, rng)
            work = stage.work + self._split_work
        # Work that a higher rank cannot use goes into more updates, if there are rows for them.
        stretch = min((allowance - work) / stage_work / (1 + _SETTLING), _MOST_STRETCH)
        most = _MOST_PASSES * len(self._rows) / self._batch_size(model.rank)
        updates = round(max(family.updates, min(stretch * family.updates, most)))
        yield self._trained(model, updates, round(_SETTLING * updates), work, rng)

    @property
    def _split_work(self) -> float:
        return _SPLIT_WORK * len(self._family.levels)

    def _next_rank(self, model: Trainable, last: int, left: float) -> int:
        """About twice the rank, in even steps toward the highest that the work `left` affords."""
        rank = last
        while rank >= _LEAST_STEP * model.rank:
            n_steps = max(1, round(math.log2(rank / model.rank)))
            ratios = (rank / model.rank) ** (np.arange(1, n_steps + 1) / n_steps)
            works = [self._stage_work(model, ratio) + self._split_work for ratio in ratios.tolist()]
            if sum(works) + _SETTLING * works[-1] <= left:
                return round(ratios[0] * model.rank)
            rank = int(0.85 * rank)
        return model.rank

    def _batch_size(self, rank: float) -> int:
        n_rows, width = self._rows.values.shape
        most = max(n_rows // self._family.batches, min(n_rows, max(100, 2 * width)))
        return min(most, max(_LEAST_BATCH, int(self._family.rows_a_state * rank)))

    def _stage_work(self, model: Trainable, ratio: float) -> float:
        """At `ratio` times the model's rank."""
        updates = self._family.updates
        n_rows = updates * self._batch_size(ratio * model.rank) + self._n_scored / 2
        return self._work(model, ratio, n_rows, updates)

    def _work(self, model: Trainable, ratio: float, n_rows: float, n_updates: int) -> float:
        return self._family.work(model, ratio, self._gaps, n_rows, n_updates)

    def _window(self, n_rows: int, rng: np.random.Generator) -> Batch:
        first = int(rng.integers(max(len(self._rows) - n_rows, 0) + 1))
        return self._rows[first : first + n_rows]

    def _trained(
        self, model: Trainable, bold: int, settling: int, work: float, rng: np.random.Generator
    ) -> Stage:
        """After about so many bold updates, and then so many with shrinking steps."""
        size = self._batch_size(model.rank)
        rows = self._window((bold + settling) * size, rng)
        n_batches = max(1, round(len(rows) / size))
        n_passes = max(1, round((bold + settling) / n_batches))
        settings = replace(self._settings, batch_size=size, max_iter=n_passes)
        run = fit(model, MemoryRows(rows), None, settings, rng, n_passes * bold / (bold + settling))
        n_rows = n_passes * len(rows) + self._n_scored / 2
        # A train gets cheaper as its edges die.
        for each in (model, run.model):
            work += self._work(each, 1, n_rows, n_passes * n_batches) / 2
        return Stage(run.model, float(run.history.train[-1]), len(rows), work)

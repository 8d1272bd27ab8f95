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

_PLAIN_ROWS = 4000  # for a model of rank 1
_LEAST_STEP = 1.25  # a smaller rise in rank does not pay for its updates
_SPLIT_WORK = 3e5  # for each column
_SETTLING = 0.5  # updates with shrinking steps at the last rank, for each bold one
_LEAST_STRETCH, _MOST_STRETCH, _MOST_PASSES = 0.4, 4.0, 4  # of the last rank's updates


class Stage(NamedTuple):
    """A model on the way. Its work is counted from the start of the fit."""

    model: Trainable
    log_likelihood: float  # the mean over its last pass
    n_rows: int  # that it has met at this rank
    work: float
    stunted: bool = False  # whether the allowance ended the fit well short of its rank


class _Cost(NamedTuple):
    rank: int
    row: float
    update: float
    fixed: float  # of an update

    def of(self, n_rows: float, n_updates: int, size: float = 1.0) -> float:
        return size * (n_rows * self.row + n_updates * self.update) + n_updates * self.fixed


class Growth:
    """Work is counted in Gaussian evaluations. It includes scoring `n_scored` rows a stage."""

    def __init__(self, family: Family, rows: Batch, n_scored: int, settings: Settings) -> None:
        self._family = family
        self._rows = rows
        self._n_scored = n_scored
        self._settings = replace(settings, tol=None)
        self._split_work = _SPLIT_WORK * len(family.levels)
        gaps = np.isnan(rows.values[:500, family.levels == 0])
        self._gaps = gaps.sum() / max(gaps.size, 1)

    def stages(
        self, first: int, last: int, allowance: float, rng: np.random.Generator
    ) -> Iterator[Stage]:
        """One stage for each rank from `first` to `last`, or as far as the allowance reaches."""
        family = self._family
        rows = self._window(max(1000, 100 * first), rng)
        model = family.kmeans(rows, first, self._settings.prior, rng)
        cost = self._cost(model)
        work = 2 * cost.of(len(rows), 1) + self._split_work
        while True:
            stage_work = self._stage_work(cost)
            rank = self._next_rank(cost, last, allowance - work - stage_work)
            if rank == model.rank:
                break
            stage = self._trained(model, family.updates, 0, work, rng)
            yield stage
            model = family.grown(stage.model, rank, rng)
            cost = self._cost(model)
            work = stage.work + self._split_work
        # The updates stretch or shrink to the work that is left, as far as there are rows for them.
        stretch = (allowance - work) / stage_work / (1 + _SETTLING)
        most = max(family.updates, _MOST_PASSES * len(self._rows) / self._batch_size(model.rank))
        updates = min(family.updates * min(max(stretch, _LEAST_STRETCH), _MOST_STRETCH), most)
        if model.rank == 1:
            updates = 4 if self._gaps else 1  # it has no states to sort out
        stage = self._trained(model, updates, _SETTLING * updates, work, rng)
        yield stage._replace(stunted=_LEAST_STEP * stage.model.rank <= last)

    def _cost(self, model: Trainable) -> _Cost:
        family = self._family
        row = family.row_work(model, self._gaps)
        return _Cost(model.rank, row, family.update_work(model), family.fixed_work)

    def _next_rank(self, cost: _Cost, last: int, left: float) -> int:
        """About twice the rank, in even steps toward the highest that the work `left` affords."""
        rank = last
        while rank >= _LEAST_STEP * cost.rank:
            n_steps = max(1, round(math.log2(rank / cost.rank)))
            step = (rank / cost.rank) ** (1 / n_steps)
            work = (1 + _SETTLING) * self._stage_work(cost, step**n_steps)
            if work <= left:
                work += sum(self._stage_work(cost, step**count) for count in range(1, n_steps))
                if work + n_steps * self._split_work <= left:
                    return round(step * cost.rank)
            rank = int(0.85 * rank)
        return cost.rank

    def _batch_size(self, rank: float) -> int:
        family, n_rows = self._family, len(self._rows)
        if rank == 1:
            return min(n_rows, _PLAIN_ROWS)
        size = min(family.batch_size(rank), n_rows // family.batches)
        return min(n_rows, max(size, family.least_batch))

    def _stage_work(self, cost: _Cost, ratio: float = 1.0) -> float:
        """At `ratio` times the rank."""
        updates = self._family.updates
        n_rows = updates * self._batch_size(ratio * cost.rank) + self._n_scored / 2
        return cost.of(n_rows, updates, ratio**self._family.cost_power)

    def _window(self, n_rows: int, rng: np.random.Generator) -> Batch:
        first = int(rng.integers(max(len(self._rows) - n_rows, 0) + 1))
        return self._rows[first : first + n_rows]

    def _trained(
        self, model: Trainable, bold: float, settling: float, work: float, rng: np.random.Generator
    ) -> Stage:
        """After about so many bold updates, and then so many with shrinking steps."""
        size = self._batch_size(model.rank)
        rows = self._window(round(bold + settling) * size, rng)
        n_batches = max(1, round(len(rows) / size))
        n_passes = max(1, round((bold + settling) / n_batches))
        settings = replace(self._settings, batch_size=size, max_iter=n_passes)
        run = fit(model, MemoryRows(rows), None, settings, rng, n_passes * bold / (bold + settling))
        n_rows = n_passes * len(rows) + self._n_scored / 2
        # A train gets cheaper as its edges die.
        for each in (model, run.model):
            work += self._cost(each).of(n_rows, n_passes * n_batches) / 2
        return Stage(run.model, float(run.history.train[-1]), len(rows), work)

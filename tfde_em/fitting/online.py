"""Learning from chunks that are each seen once."""

import copy
import math
from dataclasses import dataclass
from functools import reduce

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.data.batch import Batch, Expectation
from tfde_em.data.rows import Rows
from tfde_em.distributions.base import Trainable
from tfde_em.fitting.loop import Settings
from tfde_em.fitting.solvers import EM, Solver

_FORGETTING = 8  # EM remembers about the last eighth of the stream
_RECALLED_ROWS = 20_000  # drawn at a time, and the least that EM remembers of a fit
_DRAWS_A_PARAMETER = 50  # their noise then costs about 0.01 nats
_MOST_RECALL_WORK = 1e10  # a few seconds


def _choices(settings: Settings) -> tuple[str, float, float]:
    return settings.solver, settings.prior.strength, settings.learning_rate


def _recalled(model: Trainable, settings: Settings, rng: np.random.Generator) -> Floats:
    """The mean statistics of a row that the model draws."""
    work = model.cost + 300 * len(model.levels)
    wanted = min(_DRAWS_A_PARAMETER * model.n_parameters, _MOST_RECALL_WORK / work)
    n_rounds, size = math.ceil(wanted / _RECALLED_ROWS), _RECALLED_ROWS

    def expect(_: int) -> Expectation:
        values = model.sample(size, rng)
        return Batch(values, np.ones(size), np.zeros(size)).expectation(model, settings.workers)

    found = reduce(Expectation.plus, map(expect, range(n_rounds)))
    return found.statistics / found.weight


@dataclass(frozen=True)
class Stream:
    solver: Solver
    choices: tuple[str, float, float]  # the settings that made the solver
    seen: float  # rows so far
    remembered: float  # rows' worth of statistics in EM's memory

    @classmethod
    def after(
        cls, model: Trainable, seen: int, settings: Settings, rng: np.random.Generator
    ) -> "Stream":
        """Go on from a fit. The model's own draws stand in for the rows that made it."""
        solver = settings.new_solver()
        remembered = min(seen, max(seen / _FORGETTING, _RECALLED_ROWS))
        if isinstance(solver, EM):
            solver.memory = remembered * _recalled(model, settings, rng)
        return cls(solver, _choices(settings), seen, remembered)

    def follows(self, settings: Settings) -> bool:
        return self.choices == _choices(settings)

    def learn(
        self, model: Trainable, rows: Rows, settings: Settings, rng: np.random.Generator
    ) -> tuple["Stream", Trainable, float]:
        """The stream and the model after a chunk, and the chunk's mean log-likelihood."""
        solver, seen, remembered = copy.deepcopy(self.solver), self.seen, self.remembered
        ample = solver.batch_size(model, int(100 * (seen + rows.n_rows)))
        n_batches = rows.count_batches(
            ample if settings.batch_size == "auto" else settings.batch_size
        )
        log_likelihood = 0.0
        for batch in rows.batches(n_batches, False, rng):
            found = batch.expectation(model, settings.workers)
            log_likelihood, seen = log_likelihood + found.log_likelihood, seen + found.weight
            if isinstance(solver, EM):
                room = max(seen / _FORGETTING, 2 * ample) - found.weight
                kept = float(
                    np.clip(room / remembered, max(0.2, 1 - _FORGETTING * found.weight / seen), 1)
                )
                model, remembered = (
                    solver.absorb(model, found, kept),
                    kept * remembered + found.weight,
                )
            else:
                model = solver.update(model, found, round(seen / found.weight), 0.0)
        stream = Stream(solver, self.choices, seen, remembered)
        return stream, model, log_likelihood / (seen - self.seen)

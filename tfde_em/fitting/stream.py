"""Learning from chunks that are each seen once."""

import copy
from dataclasses import dataclass

import numpy as np

from tfde_em.distributions.base import Trainable

from .batch import Batch
from .loop import Settings
from .rows import Rows
from .solvers import EM, Solver

_FORGETTING = 8  # EM remembers about the last eighth of the stream
_RECALLED_ROWS = 20_000


@dataclass(frozen=True)
class Stream:
    solver: Solver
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
            values = model.sample(_RECALLED_ROWS, np.zeros(len(model.levels)), rng)
            drawn = Batch(
                values, np.full(len(values), remembered / len(values)), np.zeros(len(values))
            )
            solver.memory = drawn.expectation(model, settings.workers).statistics
        return cls(solver, seen, remembered)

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
        return Stream(solver, seen, remembered), model, log_likelihood / (seen - self.seen)

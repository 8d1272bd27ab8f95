"""Two ways from a batch's statistics to the next model: stepwise EM, and Adam."""

from abc import ABC, abstractmethod

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.data.batch import Expectation
from tfde_em.distributions.base import Prior, Trainable
from tfde_em.kernels.gradients import adam_step

_BOLD_STEP = 0.8  # the newest batch's share of the memory, until the steps shrink
_BATCHES = 6  # in a pass over a small table
_PSEUDO_ROWS = 0.05  # in a pass of Adam, for each unit of the prior's strength


class Solver(ABC):
    reshuffles: bool  # whether batches must hold other rows in every pass
    settles: bool  # whether it ends a mini-batch fit with steps that shrink
    patience: int  # passes without a gain before a fit stops

    @abstractmethod
    def batch_size(self, model: Trainable, n_rows: int) -> int: ...

    @abstractmethod
    def update(
        self, model: Trainable, found: Expectation, n_batches: int, settled: float
    ) -> Trainable:
        """The next model. `settled` runs from 0 to 1 over the end of a fit."""


class EM(Solver):
    """Each update is the M-step of a sum of statistics in which earlier batches fade."""

    reshuffles, settles, patience = False, True, 4

    def __init__(self, prior: Prior) -> None:
        self.prior = prior
        self.memory: Floats | None = None

    def batch_size(self, model: Trainable, n_rows: int) -> int:
        """Enough rows to see every state, and to outweigh the fixed cost of an update."""
        ample = max(4096, 128 * model.rank, int(2e7 / model.cost))
        return min(ample, max(n_rows // _BATCHES, 400, model.least_batch))

    def update(
        self, model: Trainable, found: Expectation, n_batches: int, settled: float
    ) -> Trainable:
        # The step falls until the memory spans one pass.
        step = 1.0 if n_batches == 1 else _BOLD_STEP * (_BOLD_STEP * n_batches) ** -settled
        return self.absorb(model, found, 1 - step, 1 / (step * n_batches))

    def absorb(
        self, model: Trainable, found: Expectation, kept: float, share: float = 1.0
    ) -> Trainable:
        """Fade the memory and add a batch. It holds a `share` of the rows."""
        if self.memory is None or not kept:
            self.memory = found.statistics
        else:
            self.memory *= kept
            self.memory += found.statistics
        return model.maximised(self.memory, self.prior._replace(share=share))


class Adam(Solver):
    """The paper's fit. Its gradient comes from the same statistics as EM's update."""

    reshuffles, settles, patience = True, False, 10

    def __init__(self, prior: Prior, learning_rate: float) -> None:
        self.prior, self.learning_rate, self.n_steps = prior, learning_rate, 0
        self.free = self.moments = np.empty(0)

    def batch_size(self, model: Trainable, n_rows: int) -> int:
        return 64 if n_rows <= 30_000 else 512

    def update(
        self, model: Trainable, found: Expectation, n_batches: int, settled: float
    ) -> Trainable:
        if not self.n_steps:
            self.free = model.free()
            self.moments = np.zeros((2, len(self.free)))
        self.n_steps += 1
        statistics = found.statistics
        if self.prior.strength:
            statistics = statistics + model.pseudo_statistics() * (
                _PSEUDO_ROWS * self.prior.strength / n_batches
            )
        gradient = model.gradient(statistics)
        adam_step(
            self.free,
            gradient,
            found.weight + 1e-300,
            self.learning_rate,
            self.n_steps,
            self.moments,
        )
        return model.from_free(self.free, self.prior.floors)

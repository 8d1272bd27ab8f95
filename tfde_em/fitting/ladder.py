"""The search for a rank: double it, starting each fit from the last, while held-out rows gain."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tfde_em.distributions.base import Trainable

from .batch import Batch
from .loop import Run, Settings, fit, tempered
from .recipes import Recipe
from .rows import MemoryRows, Rows

_ROWS_A_STATE = 1000  # more would only slow a rung that a higher one will replace
_LEAST_ROWS = 20_000
_LEAST_GAIN = 0.01
_ROUGH = 4e-3  # the tolerance on a rung


class Ladder:
    def __init__(
        self,
        recipe: Recipe,
        rows: Rows,
        held_out: Batch,
        settings: Settings,
        start: Callable[[int], Trainable],
        rng: np.random.Generator,
    ) -> None:
        self.recipe, self.rows, self.held_out, self._start, self._rng = (
            recipe,
            rows,
            held_out,
            start,
            rng,
        )
        self.settings = replace(settings, prior=settings.prior._replace(dead=recipe.dead))
        self.rungs: list[Run] = []
        self.climbing = True

    @property
    def best(self) -> Run:
        return self.rungs[-1]

    def climb(self) -> Run:
        """Fit the next rank. It becomes a rung only if it gains more than chance would give."""
        if self.rungs:
            model = self.best.model.grown(2 * self.best.model.rank, self._rng)
        else:
            rank = self.recipe.first_rank(self.rows.n_rows)
            while rank > 1 and not self.recipe.searchable(rank, self.rows.n_rows):
                rank //= 2
            model = self._start(rank)
        rows = MemoryRows(self.rows.sample[: max(_LEAST_ROWS, _ROWS_A_STATE * model.rank)])
        run = fit(model, rows, self.held_out, replace(self.settings, tol=_ROUGH), self._rng)
        gain = run.merit - self.best.merit if self.rungs else np.inf
        if not self.rungs or gain > self._noise(run):
            self.rungs = [*self.rungs[-1:], run]
        self.climbing = (
            self.best is run
            and gain > _LEAST_GAIN
            and self.recipe.searchable(2 * model.rank, self.rows.n_rows)
        )
        return run

    def _noise(self, run: Run) -> float:
        """Half the standard error of the gain."""
        width, shares = len(self.recipe.levels), self.held_out.weights / self.held_out.weight
        gains = tempered(run.scores, width) - tempered(self.best.scores, width)
        return 0.5 * float(np.linalg.norm(shares * (gains - shares @ gains)))

    def finish(self) -> Run:
        """Go on from the best rung, on all the rows and to the caller's tolerance."""
        run = fit(self.best.model, self.rows, self.held_out, self.settings, self._rng)
        return run if run.merit > self.best.merit or self.settings.tol is None else self.best

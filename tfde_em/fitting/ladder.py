"""The search for a rank: double it, starting each fit from the last, while held-out rows gain."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tfde_em.distributions.base import Trainable

from .batch import Batch
from .loop import Run, Settings, fit, tempered
from .recipes import Recipe
from .rows import MemoryRows, Rows

_ROWS_A_STATE = 2000  # more would only slow a rung that a higher one will replace
_LEAST_ROWS = 20_000
_LEAST_GAIN = 0.01
_MOST_PASSES = 40
_RESCUE = 4.0
_ROUGH = 1e-2  # the tolerance on a rung


def rows_for(model: Trainable, rows: Rows) -> Rows:
    """As many of the rows as a search needs at this rank."""
    return MemoryRows(rows.sample[: max(_LEAST_ROWS, _ROWS_A_STATE * model.rank)])


class Ladder:
    def __init__(
        self,
        recipe: Recipe,
        rows: Rows,
        held_out: Batch,
        settings: Settings,
        start: Callable[[int], Trainable] | None,
        rng: np.random.Generator,
        adapts: bool = True,
    ) -> None:
        """With `adapts`, a rank that fails tries again under a stronger prior."""
        self.recipe, self.rows, self.held_out, self._start, self._rng = (
            recipe,
            rows,
            held_out,
            start,
            rng,
        )
        self.settings = replace(settings, prior=settings.prior._replace(dead=recipe.dead))
        self.rungs: list[Run] = []
        self.climbing, self.work, self._adapts = True, 0.0, adapts

    @property
    def best(self) -> Run:
        return self.rungs[-1]

    def climb(self) -> None:
        """Fit the next rank. It becomes a rung only if it gains more than chance would give."""
        if not self.rungs:
            self._try(self._first(), 1.0)
        else:
            model = self.best.model.grown(2 * self.best.model.rank, self._rng)
            if not self._try(model, 1.0) and self._adapts:
                self._try(model, _RESCUE)

    def _try(self, model: Trainable, strength: float) -> bool:
        prior = self.settings.prior
        settings = replace(self.settings, prior=prior._replace(strength=prior.strength * strength))
        rough = replace(settings, tol=_ROUGH, max_iter=min(settings.max_iter, _MOST_PASSES))
        run = fit(model, rows_for(model, self.rows), self.held_out, rough, self._rng)
        self.work += run.work
        gain = run.merit - self.best.merit if self.rungs else np.inf
        if gained := not self.rungs or gain > self._noise(run):
            self.rungs, self.settings = [run], settings
        self.climbing = gained and gain > _LEAST_GAIN and self._may_double()
        return gained

    def climb_all(self, most: float = np.inf) -> None:
        while self.climbing and not (self.rungs and self.best.model.rank >= most):
            self.climb()

    def _may_double(self) -> bool:
        return self.recipe.searchable(2 * self.best.model.rank, self.rows.n_rows)

    def _first(self) -> Trainable:
        rank = self.recipe.afforded(self.recipe.first_rank(self.rows.n_rows), self.rows.n_rows)
        if self._start is None:
            return self.recipe.kmeans(self.rows.sample, rank, self.settings.prior, self._rng)
        return self._start(rank)

    def _noise(self, run: Run) -> float:
        """Half the standard error of the gain."""
        width, shares = len(self.recipe.levels), self.held_out.weights / self.held_out.weight
        gains = tempered(run.scores, width) - tempered(self.best.scores, width)
        return 0.5 * float(np.linalg.norm(shares * (gains - shares @ gains)))

    def finish(self) -> Run:
        """Go on from the best rung, on all the rows and to the caller's tolerance."""
        run = fit(self.best.model, self.rows, self.held_out, self.settings, self._rng)
        return run if run.merit > self.best.merit or self.settings.tol is None else self.best

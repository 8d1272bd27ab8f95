"""The search for a rank: double it, starting each fit from the last, while held-out rows gain."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tfde_em.data.batch import Batch
from tfde_em.data.rows import MemoryRows, Rows
from tfde_em.distributions.base import Trainable
from tfde_em.fitting.families import Family
from tfde_em.fitting.loop import Run, Settings, fit, tempered

_ROWS_A_STATE = 2000  # more would only slow a fit that a higher rank will replace
_LEAST_ROWS = 20_000  # on which even a low rank is fitted, as it may be the last
_LEAST_GAIN = 0.01  # nats, under which the next doubling is not worth its time
_ROUGH, _MOST_PASSES = 1e-2, 40  # how far each rank is fitted
_STRONGER = 4.0  # the prior of a second try, which gains a full mixture 0.1 nats on large tables
_PLATEAU = 32  # some shapes show nothing to fewer states than this, so a tie is no reason to stop


def rows_for(model: Trainable, rows: Rows) -> Rows:
    """As many of the rows as a search needs at this rank."""
    return MemoryRows(rows.sample[: max(_LEAST_ROWS, _ROWS_A_STATE * model.rank)])


class RankSearch:
    """`best` is the highest rank that gained more than chance would give; `settings` are its."""

    best: Run

    def __init__(
        self,
        family: Family,
        rows: Rows,
        held_out: Batch,
        settings: Settings,
        start: Callable[[int], Trainable] | None,
        rng: np.random.Generator,
        adapts: bool = True,
    ) -> None:
        """With `adapts`, a rank that fails tries again under a stronger prior."""
        self.family, self.rows, self.held_out = family, rows, held_out
        self.settings = replace(settings, prior=settings.prior._replace(dead=family.dead))
        self._start, self._rng, self._adapts = start, rng, adapts
        self.last: Run | None = None
        self.active = True

    def advance(self) -> None:
        """Fit the next rank."""
        if self.last is None:
            # The first rank must beat rank 1, which is right for a plain table.
            first = self.family.afforded(self.family.first_rank(self.rows.n_rows), self.rows.n_rows)
            self.best = self.last = self._fit(self._started(1), self.settings)
            if first > 1:
                self.last = self._fit(self._started(first), self.settings)
                if self.last.merit - self.best.merit > self._error(self.last) / 2:
                    self.best = self.last
            going = True
        else:
            model, prior = (
                self.last.model.grown(2 * self.last.model.rank, self._rng),
                self.settings.prior,
            )
            stronger = replace(
                self.settings, prior=prior._replace(strength=_STRONGER * prior.strength)
            )
            for settings in (self.settings, stronger)[: 1 + self._adapts]:
                self.last = self._fit(model, settings)
                gain, error = self.last.merit - self.best.merit, self._error(self.last)
                tied = model.rank < _PLATEAU and gain > -3 * error
                if gain > error / 2:
                    self.best, self.settings = self.last, settings
                if self.best is self.last or tied:
                    break
            going = tied or (self.best is self.last and gain > _LEAST_GAIN)
        self.active = going and self.family.searchable(2 * self.last.model.rank, self.rows.n_rows)

    def run(self, most: float = np.inf) -> None:
        while self.active and (self.last is None or self.last.model.rank < most):
            self.advance()

    def finish(self) -> Run:
        """Go on from the best rank, on all the rows and to the caller's tolerance."""
        run = fit(self.best.model, self.rows, self.held_out, self.settings, self._rng)
        return run if run.merit > self.best.merit or self.settings.tol is None else self.best

    def _started(self, rank: int) -> Trainable:
        if self._start is None:
            return self.family.kmeans(self.rows.sample, rank, self.settings.prior, self._rng)
        return self._start(rank)

    def _fit(self, model: Trainable, settings: Settings) -> Run:
        rough = replace(settings, tol=_ROUGH, max_iter=min(settings.max_iter, _MOST_PASSES))
        return fit(model, rows_for(model, self.rows), self.held_out, rough, self._rng)

    def _error(self, run: Run) -> float:
        """The standard error of a run's gain over the best."""
        width, shares = len(self.family.levels), self.held_out.weights / self.held_out.weight
        gains = tempered(run.scores, width) - tempered(self.best.scores, width)
        return float(np.linalg.norm(shares * (gains - shares @ gains)))

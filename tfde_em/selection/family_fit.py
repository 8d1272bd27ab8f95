"""The whole fit of one family: its start, any search for its rank, restarts and the last refit."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tfde_em.arrays import Integers
from tfde_em.data.batch import Batch
from tfde_em.data.rows import Rows, Split
from tfde_em.distributions.base import Trainable
from tfde_em.distributions.chains.chain import Chain
from tfde_em.distributions.chains.cp import CP
from tfde_em.distributions.chains.train import Train
from tfde_em.fitting.families import CPFamily, Family, GaussianFamily, Rank, RingFamily, TrainFamily
from tfde_em.fitting.loop import Run, Settings, fit, polish
from tfde_em.selection.order_search import search_order
from tfde_em.selection.rank_search import RankSearch

_MOST_ADAM_RANK = 32  # that a search hands to Adam, whose steps are far slower
_LEAST_SPARSE_RANK = 32  # below it, few of a train's edges are dead


@dataclass(frozen=True)
class FamilyFit:
    origin: Family | Trainable  # a family to start anew, or a model to go on from
    rank: Rank | None  # None searches for it
    random_starts: int = 0  # draws to take the best of; 0 starts from k-means
    n_init: int = 1
    adapts_prior: bool = True
    searches_order: bool = False  # of a train, where it searches for the rank too
    stops_early: bool = True  # or else, held-out rows only choose the rank

    def run(self, split: Split, settings: Settings, rng: np.random.Generator) -> Run:
        attempts = (self._attempt(split, settings, rng) for _ in range(self.n_init))
        # Adam can overflow. The fit then stops at its best pass, or is refused below.
        with np.errstate(all="ignore" if settings.solver == "adam" else None):
            run, settings = max(attempts, key=lambda found: found[0].merit)
            refits = self.stops_early and settings.tol is not None
            if split.remote or (refits and split.borrowed and split.held_out):
                run = run._replace(model=polish(run.model, split.all_rows(), settings, rng))
            # No pass has scored the last update.
            last = split.rows.sample[:1].scores(run.model, settings.workers)
        if not np.isfinite(run.merit + last).all():
            raise ValueError(
                "The log-likelihood is not finite. Lower learning_rate, or raise prior."
            )
        return run

    def _attempt(
        self, split: Split, settings: Settings, rng: np.random.Generator
    ) -> tuple[Run, Settings]:
        """One whole fit, and the settings under which it ended."""
        family, rows, held_out = self.origin, split.rows, split.held_out
        if not isinstance(family, Family):
            return fit(family, rows, held_out, settings, rng), settings
        if self.searches_order and self.rank is None and held_out is not None:
            order = search_order(family, rows.sample, held_out, settings, rng)
            family = replace(family, order=order)
        start = partial(self._start, family, rows.sample, settings, rng)
        if self.rank is not None or held_out is None:
            model = start(self.rank or 1)
            if model.rank >= _LEAST_SPARSE_RANK and settings.prior.strength:
                settings = replace(settings, prior=settings.prior._replace(dead=family.dead))
            return fit(model, rows, held_out, settings, rng), settings
        if settings.solver == "em":
            search = RankSearch(family, rows, held_out, settings, start, rng, self.adapts_prior)
            search.run()
            settings = search.settings
        else:
            # EM chooses Adam's rank and start, since Adam would take minutes on each rank.
            prior = settings.prior._replace(strength=1.0)
            by_em = replace(settings, prior=prior, solver="em", batch_size="auto")
            search = RankSearch(family, rows, held_out, by_em, start, rng)
            search.run(most=_MOST_ADAM_RANK)
        if split.borrowed and not self.stops_early:
            return fit(search.best.model, rows.rejoined(held_out), None, settings, rng), settings
        if settings.solver == "em":
            return search.finish(), settings
        return fit(search.best.model, rows, held_out, settings, rng), settings

    def _start(
        self,
        family: Family,
        sample: Batch,
        settings: Settings,
        rng: np.random.Generator,
        rank: Rank,
    ) -> Trainable:
        family.check(rank)
        if not self.random_starts:
            return family.kmeans(sample, rank, settings.prior, rng)
        floors = settings.prior.floors
        return family.best_random(sample, rank, floors, self.random_starts, settings.workers, rng)


def refit(
    model: Trainable, levels: Integers, rows: Rows, settings: Settings, rng: np.random.Generator
) -> Run:
    """A model of the same shape on rows that are encoded anew: from it, or afresh if better."""
    rank: Rank = model.rank
    family: Family = (CPFamily if isinstance(model, CP) else GaussianFamily)(
        levels, np.arange(len(levels))
    )
    if isinstance(model, Chain):
        kind = TrainFamily if isinstance(model, Train) else RingFamily
        family, rank = kind(levels, model.cores.structure.columns), tuple(model.bonds)
    starts = [family.kmeans(rows.sample, rank, settings.prior, rng)]
    starts += [model] if np.array_equal(levels, model.levels) else []
    runs = (fit(start, rows, None, settings, rng) for start in starts)
    return max(runs, key=lambda run: run.merit)

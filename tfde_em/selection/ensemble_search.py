"""The search behind AutoDensity: grow a few kinds of model, vary the useful, and stack."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.data.batch import Batch
from tfde_em.data.rows import MemoryRows, Rows
from tfde_em.distributions.base import Distribution, Prior
from tfde_em.distributions.ensemble import Ensemble
from tfde_em.distributions.warped import warped
from tfde_em.encodings import spline
from tfde_em.encodings.views import Views
from tfde_em.fitting.families import Family, TaperedTrainFamily, TrainFamily, mixture_family
from tfde_em.fitting.loop import History, Run, Settings, fit, polish
from tfde_em.fitting.ordering import binned, dependence, greedy_order
from tfde_em.selection.rank_search import RankSearch, rows_for
from tfde_em.selection.stacking import Stacking

_ROUND = 4  # members fitted at once. It is fixed, so that the threads do not change the result
_SEARCHED_ROWS = 250_000
_WORK, _WORK_GROWTH = 7e9, 0.62  # the budget for 10,000 cells, and its power of the table's size
_TOLERANCE = 8e-3
_RANK_FACTORS, _PRIOR_FACTORS = (0.7, 1, 1, 1.4, 2), (0.4, 1, 2.5)
_ORDER_NOISE = 0.2
_LEAST_GAIN = 3e-4  # the nats that a member of median cost must add
_MOST_MEMBERS = 24


@dataclass(frozen=True)
class View:
    """The rows under some warps."""

    warps: spline.View
    rows: Rows
    held_out: Batch
    levels: Integers

    @cached_property
    def dependences(self) -> list[Floats]:
        """Three measures, which disagree enough to give trains different orders."""
        sample, levels = self.rows.sample, self.levels
        found = [dependence(sample, levels), dependence(sample, levels, partial=True)]
        return [*found, dependence(*binned(sample, levels))]


class Member(NamedTuple):
    view: View
    family: Family
    settings: Settings
    run: Run

    @property
    def distribution(self) -> Distribution:
        return warped(self.run.model, self.view.warps)


class EnsembleFit(NamedTuple):
    ensemble: Ensemble  # heaviest member first
    history: History  # of the heaviest member
    converged: bool
    member_scores: Floats  # each member's mean held-out score; NaN if no rows were held out


def search_ensemble(
    rows: Rows,
    held_out: Batch | None,
    all_rows: Rows,
    levels: Integers,
    views: Views,
    settings: Settings,
    effort: float,
    rng: np.random.Generator,
) -> EnsembleFit:
    """Fit members on `rows`, choose and weigh them on `held_out`, and refit them on `all_rows`."""
    if held_out is None:
        view = views.linear
        rows = rows.warped(view)
        start = mixture_family(view.levels(levels)).kmeans(rows.sample, 1, settings.prior, rng)
        run = fit(start, rows, None, settings, rng)
        ensemble = Ensemble.weighted((warped(run.model, view),), np.ones(1))
        return EnsembleFit(ensemble, run.history, run.converged, np.full(1, np.nan))
    search = _Search(rows, held_out, levels, views, settings, effort, rng)
    search.grow()
    search.vary()
    members, weights = search.choose()
    scores = np.array([member.run.merit for member in members])
    run = members[0].run
    members = search.refit(members, all_rows)
    ensemble = Ensemble.weighted(tuple(member.distribution for member in members), weights)
    return EnsembleFit(ensemble, run.history, run.converged, scores)


class _Search:
    """Its budget is counted in work, not in seconds, so one seed always gives one result."""

    def __init__(
        self,
        rows: Rows,
        held_out: Batch,
        levels: Integers,
        views: Views,
        settings: Settings,
        effort: float,
        rng: np.random.Generator,
    ) -> None:
        self._workers, self._rng, self._effort = settings.workers, rng, effort
        # A long table's passes are few, and each is worth more.
        tol = _TOLERANCE * float(np.clip(30_000 / rows.n_rows, 0.25, 1.0))
        self._settings = replace(settings, workers=settings.workers.serial(), tol=tol)
        sample = MemoryRows(rows.sample[: int(_SEARCHED_ROWS * max(effort, 1))])
        self._views = [
            View(view, sample.warped(view), held_out.warped(view), view.levels(levels))
            for view in (views.linear, views.asinh, views.quantile)
        ]
        size = sample.n_rows * max(len(levels), 8) / 10_000
        self._budget = effort * _WORK * size**_WORK_GROWTH
        self._spent = 0.0
        self.members: list[Member] = []

    def _stacking(self, members: list[Member]) -> Stacking:
        return Stacking(
            np.array([member.run.scores for member in members]), self._views[0].held_out.weights
        )

    def _rank_search(self, view: View, family: Family) -> RankSearch:
        floors = view.warps.floors(self._settings.prior.floors)
        settings = replace(self._settings, prior=Prior(floors, strength=1.0))
        return RankSearch(family, view.rows, view.held_out, settings, None, self._rng.spawn(1)[0])

    def _searches(self) -> Iterator[tuple[View, RankSearch]]:
        for view, measure in zip(self._views, (0, 2, 2), strict=False):
            order = greedy_order(view.dependences[measure])
            yield view, self._rank_search(view, TaperedTrainFamily(view.levels, order))
            yield view, self._rank_search(view, mixture_family(view.levels))

    def grow(self) -> None:
        """Raise each kind's rank in step, and stop those that the stack has no use for."""
        searches = list(self._searches())
        while active := [search for _, search in searches if search.active]:
            active.sort(key=lambda search: -search.work)
            self._workers.map(RankSearch.advance, active)
            self._spent = sum(search.work for _, search in searches)
            self.members = [
                Member(view, search.family, search.settings, search.best)
                for view, search in searches
            ]
            weights = self._stacking(self.members).weights()
            for (_, search), weight in zip(searches, weights, strict=True):
                # The next rank costs about three times the last. A kind may spend by its weight.
                search.active &= 3 * search.best.work < self._budget * max(0.7 * weight, 0.02)

    def vary(self) -> None:
        """Spend what is left on variants of the members that the stack leans on."""
        while len(self.members) < 2 * self._most:
            works, left = (
                np.array([member.run.work for member in self.members]),
                self._budget - self._spent,
            )
            weights = self._stacking(self.members).weights()
            if left < weights @ works:
                break
            claims = weights / np.sqrt(works)
            marks = (np.arange(_ROUND) + self._rng.random()) / _ROUND * claims.sum()
            parents = sorted(
                claims.cumsum()[:-1].searchsorted(marks).tolist(), key=lambda index: -works[index]
            )
            # A child costs a little more than its parent. Pairs keep two cores busy.
            parents = parents if 1.5 * works[parents].sum() < left else parents[::2]
            tasks = [
                (self.members[index], left / len(parents), self._rng.spawn(1)[0])
                for index in parents
            ]
            children = self._workers.map(lambda task: self._child(*task), tasks)
            self._spent += sum(child.run.work for child in children)
            self.members += children

    @property
    def _most(self) -> int:
        return max(2, round(_MOST_MEMBERS * math.sqrt(self._effort)))

    def _child(self, parent: Member, allowance: float, rng: np.random.Generator) -> Member:
        view, family, prior = parent.view, parent.family, parent.settings.prior
        factor = min(rng.choice(_RANK_FACTORS), math.sqrt(allowance / parent.run.work))
        rank = max(1, round(parent.run.model.rank * factor))
        if not family.searchable(rank, view.rows.n_rows):
            rank = parent.run.model.rank
        if isinstance(family, TrainFamily):
            strengths = view.dependences[rng.integers(len(view.dependences))]
            noise = rng.normal(0, _ORDER_NOISE, strengths.shape)
            family = replace(family, order=greedy_order(strengths * np.exp(noise + noise.T)))
        settings = replace(
            parent.settings,
            prior=prior._replace(strength=prior.strength * rng.choice(_PRIOR_FACTORS)),
        )
        model, work = family.kmeans(view.rows.sample, -(-rank // 2), settings.prior, rng), 0.0
        if rank > 1:
            rows = MemoryRows(view.rows.sample[: 500 * rank])
            half = fit(model, rows, None, replace(settings, max_iter=4, tol=None), rng)
            model, work = half.model.grown(rank, rng), half.work
        run = fit(model, rows_for(model, view.rows), view.held_out, settings, rng)
        # A copy leaves its packed edges behind, which dozens of members could not all keep.
        run = run._replace(model=copy.copy(run.model), work=run.work + work)
        return Member(view, family, settings, run)

    def choose(self) -> tuple[list[Member], Floats]:
        """The members worth their cost in every later query, heaviest first, and their weights."""
        costs = np.array([copy.copy(member.run.model).cost for member in self.members])
        least_gains = _LEAST_GAIN / self._effort * (1 + costs / np.median(costs)) / 2
        chosen, weights = self._stacking(self.members).choose(least_gains, self._most)
        ranking = np.argsort(-weights, kind="stable")
        return [self.members[index] for index in chosen[ranking]], weights[ranking]

    def refit(self, members: list[Member], rows: Rows) -> list[Member]:
        """Let the members meet the rows that were held out, or that the search had no time for."""

        def refitted(task: tuple[Member, np.random.Generator]) -> Member:
            member, rng = task
            if rows_for(member.run.model, member.view.rows).n_rows >= rows.n_rows:
                return member
            model = polish(member.run.model, views[member.view.warps], member.settings, rng)
            return member._replace(run=member.run._replace(model=model))

        views = {view.warps: rows.warped(view.warps) for view in self._views}
        return self._workers.map(
            refitted, list(zip(members, self._rng.spawn(len(members)), strict=True))
        )

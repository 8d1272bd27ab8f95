"""The search behind AutoDensity: rounds of members, each varying those that stacking favours.

The budget is counted in work and not in seconds, and a round's size is fixed, so one seed gives
one result on any number of threads.
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.data.batch import Batch
from tfde_em.data.rows import Rows
from tfde_em.distributions.base import Distribution, Prior
from tfde_em.distributions.ensemble import Ensemble
from tfde_em.distributions.warped import warped
from tfde_em.encodings.spline import View
from tfde_em.encodings.views import Views, spills
from tfde_em.fitting.families import CPFamily, Family, TaperedTrainFamily, mixture_family
from tfde_em.fitting.growth import Stage
from tfde_em.fitting.loop import History, Settings, fit, tempered
from tfde_em.fitting.ordering import Orders
from tfde_em.selection.candidates import Design, Trainer
from tfde_em.selection.stacking import Stacking
from tfde_em.workers import Workers

_SEARCHED_ROWS, _SCORED_ROWS = 250_000, 5000  # bound the time of a search
_WORK, _WORK_GROWTH = 1.45e9, 0.75  # the budget for 10,000 cells, and its power of the table's size
# A table of fewer tens of thousands of cells gets up to so many times the effort. That gains 0.2
# nats, and takes about a second.
_SMALL, _MOST_BOOST = 16, 3
_FIRST_SHARE = 0.1  # of the budget, for the round that tries every kind of member
_USUAL_SHARE, _MOST_SHARE = 1 / 12, 0.35  # for each later member
_LONG_ROWS = 12_000  # past which members are fewer and larger
_WIDE_COLUMNS = 300  # past which the budget grows more slowly
_LEAST_ALLOWANCE = 4e7  # under which a member would spend it all on starting
_ASINH_WORK = 1e7  # a budget under this much for each column leaves out the slowest view
_MOST_LEAP = 12  # of the allowance, from one round to the next
_ROUND = 6  # members
# A variant multiplies its parent's rank, starting rank and prior by one of each of these. With its
# parent's start and prior, an ensemble scores about 0.05 nats lower.
_RANK_FACTORS, _START_FACTORS, _PRIOR_FACTORS = (1, 2), (0.5, 1, 2, 4), (0.5, 1, 2)
_NEW_VIEW = 0.5  # the chance that a variant draws its view afresh. At 1, large tables fit worse
_LEAST_WEIGHT = 2e-3  # under which a candidate is dropped, to free its memory
_LEAST_ROUND_GAIN = 2e-3  # nats. A plain table ends here, long before its budget
_LEAST_MEMBER_GAIN = 1.5e-3  # nats, for one of average cost
_MOST_MEMBERS = 20  # bounds the time of a query
_OPEN_WEIGHT = 0.01  # of a member that is there only to give a count's far values a chance


class EnsembleFit(NamedTuple):
    ensemble: Ensemble  # heaviest member first
    history: History  # of the heaviest member, with one entry for each rank on its way
    converged: bool  # whether the last round gained no more than chance would give
    member_scores: Floats  # each member's mean held-out score; NaN if no rows were held out


class Member(NamedTuple):
    design: Design  # with the rank that it reached
    stage: Stage
    scores: Floats  # of the held-out rows
    history: History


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
        rows = rows.warped(view := views.linear)
        settings = replace(settings, prior=Prior(view.floors(settings.prior.floors), 1.0))
        start = mixture_family(view.levels(levels)).kmeans(rows.sample, 1, settings.prior, rng)
        run = fit(start, rows, None, settings, rng)
        ensemble = Ensemble.weighted((warped(run.model, view),), np.ones(1))
        return EnsembleFit(ensemble, run.history, run.converged, np.full(1, np.nan))
    search = _Search(rows.sample, held_out, levels, views, settings, effort, rng)
    converged = search.run()
    members, weights = search.choose()
    scores = np.array([member.history.validation[-1] for member in members])
    ensemble = Ensemble.weighted(search.refit(members, all_rows), weights)
    return EnsembleFit(ensemble, members[0].history, converged, scores)


def _distinct(views: Views, with_asinh: bool) -> list[View]:
    plain = [views.linear, views.asinh if with_asinh else views.linear, views.quantile]
    found = [*map(views.with_counts_as_levels, plain), *filter(None, map(views.ordered, plain))]
    return list({view.key: view for view in reversed(found)}.values())[::-1]


class _Search:
    def __init__(
        self,
        sample: Batch,
        held_out: Batch,
        levels: Integers,
        views: Views,
        settings: Settings,
        effort: float,
        rng: np.random.Generator,
    ) -> None:
        self._rows = sample[: int(_SEARCHED_ROWS * max(effort, 1))]
        self._held_out = held_out[: int(_SCORED_ROWS * max(effort, 1))]
        self._levels = levels
        self._trainer = Trainer(levels, settings)
        self._rng = rng
        width = max(8, min(len(levels), math.sqrt(_WIDE_COLUMNS * len(levels))))
        size = len(self._rows) * width / 10_000
        if effort >= 1:  # a lower one asks for speed
            effort += min(max(math.sqrt(_SMALL / size), 1), _MOST_BOOST) - 1
        self._effort = effort
        # A long table is far from overfitted, and gains more from size than from averaging.
        length = max(1.0, len(self._rows) / _LONG_ROWS)
        self._budget = effort * _WORK * size**_WORK_GROWTH * max(1.0, math.sqrt(length) / 2)
        self._usual_share = min(_USUAL_SHARE * math.sqrt(length / effort), _MOST_SHARE)
        self._left = self._budget
        self._views = _distinct(views, self._budget > _ASINH_WORK * np.sum(levels == 0))
        self._limits_counts = views.limits_counts
        self._linear: list[Member] = []  # of rank 1, which follows a trend past a count's end
        self._most = max(2, round(_MOST_MEMBERS * math.sqrt(effort)))
        self._members: list[Member] = []
        self._weights = np.empty(0)
        self._mixed = np.empty(0)  # the stack's held-out scores

    def run(self) -> bool:
        """Spend the budget. Return whether the last round gained no more than chance would."""
        views = self._ranked_views()
        orders = Orders(self._rows, views[0], self._levels, self._trainer.settings.workers)
        self._trainer = replace(self._trainer, orders=orders)
        designs = self._first_designs(views)
        allowance = max(_FIRST_SHARE * self._budget / len(designs), _LEAST_ALLOWANCE)
        usual = max(self._usual_share * self._budget, _LEAST_ALLOWANCE)
        for index in range(1 + 3 * self._most // _ROUND):
            mixed = self._mixed
            self._round(designs, allowance)
            gains = self._mixed - mixed
            gain = self._mean(gains)
            # A long way to the usual allowance takes two rounds, as kinds overtake each other.
            far = usual > _MOST_LEAP * allowance
            count, allowance = self._next_round(math.sqrt(usual * allowance) if far else usual)
            if not count or (index and gain < _LEAST_ROUND_GAIN / self._effort):
                break
            designs = self._variants(count)
        error = math.sqrt(self._mean((gains - gain) ** 2) / len(gains))
        return gain <= max(2 * error, _LEAST_ROUND_GAIN)

    def _mean(self, scores: Floats) -> float:
        return float(self._held_out.weights @ scores) / self._held_out.weight

    def _ranked_views(self) -> list[View]:
        """The views, best first by a model of rank 1, which is also right for a plain table."""
        designs = [Design(view, self._families(view)[0], 1) for view in self._views]
        members = self._round(designs, 0.0)
        self._linear = [each for each in members if not self._limits_counts(each.design.view)][:1]
        members.sort(key=lambda member: -self._mean(member.scores))
        return [member.design.view for member in members]

    def _families(self, view: View) -> list[type[Family]]:
        mixture = type(mixture_family(view.levels(self._levels)))
        return list(dict.fromkeys([mixture, TaperedTrainFamily, CPFamily]))

    def _first_designs(self, views: list[View]) -> list[Design]:
        """Each family in each view, as far as a small budget reaches. CP gets only the best."""
        designs = [
            Design(view, family, math.inf, family.start_rank)
            for view in views
            for family in self._families(view)[: 3 if view is views[0] else 2]
        ]
        return designs[: max(2, int(2 * _FIRST_SHARE * self._budget / _LEAST_ALLOWANCE))]

    def _next_round(self, allowance: float) -> tuple[int, float]:
        """An even number of members, and their allowance, which the last round fits to the rest."""
        works = [
            math.inf if member.stage.stunted else 1.4 * member.stage.work
            for member in self._members
        ]
        work = float(self._weights @ np.minimum(works, allowance))
        count = 2 * round(self._left / work / 2 - 0.2)
        if count > _ROUND + 2:
            return _ROUND, allowance
        return max(count, 0), allowance * self._left / (max(count, 1) * work)

    def _variants(self, count: int) -> list[Design]:
        """Designs near those of the members with weight, the slowest first to balance threads."""
        rng = self._rng
        marks = (np.arange(count) + rng.random()) / count
        designs = []
        for index in self._weights.cumsum()[:-1].searchsorted(marks).tolist():
            parent = self._members[index]
            view, family, rank, start_rank, strength, _ = parent.design
            factor = math.inf if parent.stage.stunted else rng.choice(_RANK_FACTORS)
            if rng.random() < _NEW_VIEW:
                views = [each for each in self._views if family in self._families(each)]
                view = views[rng.integers(len(views))]
            start_rank = max(2, min(start_rank * rng.choice(_START_FACTORS), rank / 2))
            strength *= rng.choice(_PRIOR_FACTORS)
            design = Design(view, family, rank * factor, start_rank, strength)
            designs.append((parent.stage.work * factor**family.cost_power, design))
        return [design for _, design in sorted(designs, key=lambda pair: -pair[0])]

    def _round(self, designs: list[Design], allowance: float) -> list[Member]:
        """Fit the designs, stack them with the earlier members, and drop those without weight."""
        paths = self._trainer.each(partial(self._fit, allowance), designs, self._rng)
        self._left -= sum(path[-1].stage.work for path in paths)
        members = self._members + [member for path in paths for member in path]
        stacking = self._stacking(members)
        weights = stacking.weights()
        self._mixed = stacking.scores(weights)
        kept = np.flatnonzero(weights >= min(_LEAST_WEIGHT, weights.max()))
        self._members = [members[index] for index in kept]
        self._weights = weights[kept] / weights[kept].sum()
        return [path[-1] for path in paths]

    def _stacking(self, members: list[Member]) -> Stacking:
        return Stacking(np.array([member.scores for member in members]), self._held_out.weights)

    def _fit(self, allowance: float, design: Design, rng: np.random.Generator) -> list[Member]:
        """A member for each rank on the way to the design's."""
        rows, held_out = self._rows.warped(design.view), self._held_out.warped(design.view)
        members: list[Member] = []
        train, validation = np.empty(0), np.empty(0)
        for stage in self._trainer.grow(design, rows, len(held_out), allowance, rng):
            scores = tempered(held_out.scores(stage.model, Workers()), len(self._levels))
            train = np.append(train, stage.log_likelihood)
            validation = np.append(validation, self._mean(scores))
            stage = stage._replace(model=stage.model.without_caches())
            reached = design._replace(rank=stage.model.rank)
            members.append(Member(reached, stage, scores, History(train, validation)))
        return members

    def choose(self) -> tuple[list[Member], Floats]:
        """The members worth their cost in every later query, heaviest first, and their weights."""
        costs = np.array([member.stage.model.without_caches().cost for member in self._members])
        sizes = 0.1 + costs / (self._weights @ costs)
        least_gains = _LEAST_MEMBER_GAIN / math.sqrt(self._effort) * sizes
        chosen, weights = self._stacking(self._members).choose(least_gains, self._most)
        members = [self._members[index] for index in chosen]
        if all(self._limits_counts(member.design.view) for member in members):
            members += self._linear
            weights = np.append((1 - _OPEN_WEIGHT) * weights, _OPEN_WEIGHT)
        ranking = np.argsort(-weights, kind="stable")
        return [members[index] for index in ranking], weights[ranking]

    def refit(self, members: list[Member], rows: Rows) -> tuple[Distribution, ...]:
        """Let the members meet the rows that were held out, or that the search had no time for."""

        def refitted(member: Member, rng: np.random.Generator) -> Distribution:
            design, model = member.design, member.stage.model
            if member.stage.n_rows < rows.n_rows:
                model = self._trainer.refit(design, model, rows.warped(design.view), rng)
            if len(design.view.binned):
                model = model.spilled(spills(design.view, rows.sample.warped(design.view).values))
            return warped(model, design.view)

        return tuple(self._trainer.each(refitted, members, self._rng))

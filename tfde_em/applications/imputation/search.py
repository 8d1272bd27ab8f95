"""Models for point estimates: grown as an ensemble's members are, but stacked by squared error.

Likelihood rewards fine structure, which a mean has no use for. So these models are smoother than a
density's, and each column weighs them by how well they predict its held-out cells. An average of
the density's own members fills worse, even at three times the effort.
"""

import math
from typing import NamedTuple

import numpy as np

from tfde_em.applications.imputation.mean_stack import CUTOFF, MeanStack, Predictor
from tfde_em.arrays import Floats, Integers
from tfde_em.data.batch import Batch
from tfde_em.data.rows import MemoryRows
from tfde_em.data.table import PreparedTable
from tfde_em.distributions.base import Trainable
from tfde_em.distributions.chains.train import Train
from tfde_em.distributions.conditional import Cells
from tfde_em.encodings.encoder import Encoder
from tfde_em.encodings.spline import View
from tfde_em.encodings.views import Views
from tfde_em.fitting.families import TaperedTrainFamily, mixture_family
from tfde_em.fitting.loop import Settings
from tfde_em.fitting.ordering import Orders
from tfde_em.selection.candidates import Design, Trainer, prune

_MOST_ROWS, _SCORED_CELLS = 250_000, 20_000  # bound the time of a search
_WORK, _WORK_GROWTH = 8e8, 0.6  # for one design on 10,000 cells, and its power of the table's size
_SMOOTH = 0.12  # a least scale. Some tables need smooth models, and others sharp ones
_SCORED_LEVELS = 50  # the commonest of a column, which bounds the memory of the errors
_RIDGE = 3.0  # over the root of a column's held-out cells
_LEAST_KEPT, _MOST_KEPT = 4, 20  # models. Every query pays for each
_QUERY_WORK = 0.85  # that a row may cost, for each training cell


class _Candidate(NamedTuple):
    design: Design
    model: Trainable
    errors: list[Floats]  # of each column's held-out cells


def search_means(
    table: PreparedTable, settings: Settings, rng: np.random.Generator
) -> MeanStack | None:
    """None if there are too few rows to hold any out, or no other column to predict from."""
    sample, encoder = table.raw.sample, table.encoder
    chosen = rng.permutation(len(sample.raw))[:_MOST_ROWS]
    raw, weights = sample.raw[chosen], sample.weights[chosen]
    n_rows, width = raw.shape
    n_held = max(min(n_rows // 8, _SCORED_CELLS // width), min(n_rows // 4, 100))
    if n_held < 2 or width < 2:
        return None
    rows, held_out = Batch.encoded(encoder, raw, weights), _HeldOut(raw[:n_held], weights, encoder)
    learned = rows[n_held:]
    views = Views(encoder, learned.values, learned.weights)
    orders = Orders(learned, views.quantile, encoder.levels, settings.workers)
    trainer = Trainer(encoder.levels, settings, orders)
    allowance = _WORK * (n_rows * max(width, 8) / 10_000) ** _WORK_GROWTH

    def grow(design: Design, rng: np.random.Generator) -> list[_Candidate]:
        stages = trainer.grow(design, learned.warped(design.view), n_held, allowance, rng)
        return [
            _Candidate(design, model.without_caches(), held_out.errors(design.view, model))
            for model, *_ in stages
        ]

    def refit(candidate: _Candidate, rng: np.random.Generator) -> Predictor:
        design, model, _ = candidate
        viewed = MemoryRows(rows.warped(design.view))
        return Predictor(design.view, trainer.refit(design, model, viewed, rng))

    paths = trainer.each(grow, _designs(views, encoder.levels, len(learned)), rng)
    candidates = [candidate for path in paths for candidate in path]
    kept, shares = _stack(candidates, held_out.counts, n_rows)
    predictors = trainer.each(refit, [candidates[index] for index in kept], rng)
    return MeanStack(tuple(predictors), shares, encoder.scales)


def _designs(views: Views, levels: Integers, n_rows: int) -> list[Design]:
    """The slowest first. Trains repeat, since their orders make them differ most."""

    def mixture(view: View, floor: float) -> Design:
        view = views.ordered(view) or view
        return Design(view, type(mixture_family(view.levels(levels))), n_rows / 16, floor=floor)

    def train(view: View, floor: float) -> Design:
        return Design(view, TaperedTrainFamily, math.inf, start_rank=6, floor=floor)

    return [
        mixture(views.quantile, _SMOOTH),
        mixture(views.asinh, 0.0),
        mixture(views.linear, _SMOOTH),
        train(views.linear, _SMOOTH / 4),
        *[train(views.quantile, _SMOOTH)] * 3,
        *[train(views.quantile, 0.0)] * 2,
        train(views.linear, 0.0),
    ]


class _HeldOut:
    """The first rows, in which every observed cell is predicted from the rest."""

    def __init__(self, raw: Floats, weights: Floats, encoder: Encoder) -> None:
        known = ~np.isnan(raw) & ~encoder.set_aside(raw)
        self._encoder, self._latent = encoder, encoder.midpoints(raw)
        self._cells = Cells.where(known, CUTOFF)
        self.counts = known.sum(axis=0)
        self._truths: dict[int, tuple[Integers, Floats, Floats]] = {}
        for column, span in self._cells.spans():
            rows, encoding = self._cells.rows[span], encoder.columns[column]
            slots, truth = np.zeros(1, np.int64), raw[rows, column, None]
            if encoding.n_levels:
                counts = np.bincount(truth[:, 0].astype(np.int64), minlength=encoding.n_levels)
                slots = np.argsort(-counts, kind="stable")[:_SCORED_LEVELS]
                truth = truth == slots
            factors = np.sqrt(weights[rows, None] / weights[rows].sum()) / encoding.scale
            self._truths[column] = slots, truth, factors

    def errors(self, view: View, model: Trainable) -> list[Floats]:
        """By column. Their squares add up to a mean squared error, or a Brier score."""
        errors = [np.empty(0)] * len(self.counts)
        viewed, columns = view.images(self._latent), list(self._truths)
        found = Predictor(view, model).means(self._encoder, viewed, self._cells, columns)
        for column, means in zip(columns, found, strict=True):
            slots, truth, factors = self._truths[column]
            errors[column] = ((means[:, slots] - truth) * factors).ravel().clip(-1e6, 1e6)
        return errors


def _stack(candidates: list[_Candidate], counts: Integers, n_rows: int) -> tuple[Integers, Floats]:
    """The candidates worth their cost in every later query, and their weights by column."""
    products = _products(candidates, counts)
    most = int(np.clip(math.sqrt(n_rows) / 5, _LEAST_KEPT, _MOST_KEPT))
    costs = np.array([_query_cost(each.model) for each in candidates])
    costs /= _QUERY_WORK * max(n_rows, 750) * (len(counts) + 14)

    def weights(kept: Integers) -> Floats:
        return np.column_stack([_least_squares(each[np.ix_(kept, kept)]) for each in products])

    # Half of a price is for time, and half for one of the few places.
    prices = (costs + 1 / most) / 2
    kept = prune(lambda kept: weights(kept).mean(axis=1) / prices[kept], len(candidates), most)
    return kept, weights(kept)


def _query_cost(model: Trainable) -> float:
    """With missing cells, a mixture's conditionals cost about three times a train's."""
    return model.without_caches().cost * (1 if isinstance(model, Train) else 3)


def _products(candidates: list[_Candidate], counts: Integers) -> Floats:
    """(column, candidate, candidate): the mean products of errors, in units of the least.

    A column with few held-out cells leans toward even weights.
    """
    columns = map(np.array, zip(*(each.errors for each in candidates), strict=True))
    products = np.array([errors @ errors.T for errors in columns])
    products /= np.einsum("jcc->jc", products).min(axis=1)[:, None, None] + 1e-4
    return products + _RIDGE / np.sqrt(counts + 1)[:, None, None] * np.eye(len(candidates))


def _least_squares(products: Floats) -> Floats:
    """The weights w, none negative and with a sum of 1, that minimise w' products w."""
    from scipy.optimize import nnls

    factor = np.linalg.cholesky(products + 1e-10 * np.diag(np.diag(products)))
    weights: Floats = nnls(factor.T, np.linalg.solve(factor, np.ones(len(factor))))[0]
    return weights / weights.sum()

"""Models for point estimates: grown as an ensemble's members are, but stacked by squared error.

Likelihood rewards fine structure, which a mean has no use for. So these models are smoother than a
density's, and each column weighs them by how well they predict its held-out cells.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfde_em.applications.imputation.mean_stack import CUTOFF, MeanStack, Predictor
from tfde_em.arrays import Floats, Integers
from tfde_em.data.batch import Batch
from tfde_em.data.rows import MemoryRows
from tfde_em.data.table import PreparedTable
from tfde_em.distributions.base import Prior, Trainable
from tfde_em.distributions.conditional import Cells
from tfde_em.encodings.encoder import Encoder
from tfde_em.encodings.spline import View
from tfde_em.encodings.views import Views
from tfde_em.fitting.families import Family, TaperedTrainFamily, mixture_family
from tfde_em.fitting.growth import Growth
from tfde_em.fitting.loop import Settings, polish
from tfde_em.fitting.ordering import Orders

_MOST_ROWS, _SCORED_CELLS = 250_000, 20_000
_WORK, _WORK_GROWTH = 8e8, 0.6  # for one design on 10,000 cells, and its power of the table's size
_FLOOR = 0.12  # the least scale of a smooth model, whose columns are about standard
_MOST_RANK = 512
_LAST_PASSES = 3  # over all the rows
_LEAST_GAPS = 0.15  # among the cells from which held-out ones are predicted
_SCORED_LEVELS = 50
_POOLED_CELLS, _RIDGE = 100, 3.0
_LEAST_KEPT, _MOST_KEPT = 4, 20
_QUERY_WORK = 0.85  # that a row may cost, for each training cell


class _Design(NamedTuple):
    plain: bool
    view: View
    train: bool  # or else a mixture
    floor: float = _FLOOR


class _Candidate(NamedTuple):
    design: _Design
    model: Trainable
    errors: list[Floats]  # of each column's held-out cells


def search_means(
    table: PreparedTable, settings: Settings, rng: np.random.Generator
) -> MeanStack | None:
    """None if there are too few rows to hold any out, or no other column to predict from."""
    sample = table.raw.sample
    chosen = rng.permutation(len(sample.raw))[:_MOST_ROWS]
    raw, weights = sample.raw[chosen], sample.weights[chosen]
    n_rows, width = raw.shape
    n_held = max(min(n_rows // 8, _SCORED_CELLS // width), min(n_rows // 4, 100))
    if n_held < 2 or width < 2:
        return None
    encoders = table.encoder, table.raw.learn_encoder(plain=True)
    batches = []
    for encoder in encoders:
        values, offsets = encoder.encode_training(raw, np.arange(n_rows))
        batches.append(Batch(values, weights, offsets))
    held_out = _HeldOut(raw[:n_held], weights[:n_held], encoders, rng)
    learned, workers = batches[0][n_held:], settings.workers
    views = Views(table.encoder, learned.values, learned.weights)
    head = learned[: Orders.MOST_ROWS].warped(views.quantile)
    orders = Orders(head, views.quantile.levels(table.encoder.levels), workers)
    allowance = _WORK * (n_rows * max(width, 8) / 10_000) ** _WORK_GROWTH

    def settings_of(design: _Design, dead: float) -> Settings:
        floors = np.maximum(design.view.floors(encoders[design.plain].floors), design.floor)
        return replace(settings, prior=Prior(floors, 1.0, dead), workers=workers.serial())

    def grow(task: tuple[_Design, np.random.Generator]) -> list[_Candidate]:
        design, rng = task
        levels = design.view.levels(table.encoder.levels)
        family: Family = (
            TaperedTrainFamily(levels, orders.draw(rng)) if design.train else mixture_family(levels)
        )
        rows = batches[design.plain][n_held:].warped(design.view)
        last = family.afforded(_MOST_RANK, len(rows) / (1 if design.train else 4))
        growth = Growth(family, rows, n_held, settings_of(design, family.dead))
        stages = growth.stages(min(last, 6 if design.train else 1), last, allowance, rng)
        return [
            _Candidate(
                design, model.without_caches(), held_out.errors(Predictor(*design[:2], model))
            )
            for model, *_ in stages
        ]

    def refit(task: tuple[_Candidate, np.random.Generator]) -> Predictor:
        (design, model, _), rng = task
        rows = MemoryRows(batches[design.plain].warped(design.view))
        dead = TaperedTrainFamily.dead * design.train
        for _ in range(_LAST_PASSES):
            model = polish(model, rows, settings_of(design, dead), rng)
        return Predictor(design.plain, design.view, model)

    designs = _designs(views)
    paths = workers.map(grow, list(zip(designs, rng.spawn(len(designs)), strict=True)))
    candidates = [candidate for path in paths for candidate in path]
    kept, shares = _stack(candidates, held_out.counts, n_rows)
    tasks = list(zip([candidates[index] for index in kept], rng.spawn(len(kept)), strict=True))
    return MeanStack(encoders[1], tuple(workers.map(refit, tasks)), shares)


def _designs(views: Views) -> list[_Design]:
    """The slowest first. Trains repeat, since their orders make them differ most."""
    asinh, quantile = (views.ordered(view) or view for view in (views.asinh, views.quantile))
    return [
        _Design(False, quantile, False),
        _Design(False, asinh, False, 0.0),
        _Design(True, View(), False),
        _Design(True, View(), False, 0.0),
        *[_Design(False, views.quantile, True)] * 3,
        *[_Design(False, views.quantile, True, 0.0)] * 2,
        _Design(False, views.linear, True, 0.0),
        _Design(True, View(), True),
        _Design(True, View(), True, _FLOOR / 4),
    ]


class _HeldOut:
    """Rows in which every observed cell is predicted from the rest, with some more gaps."""

    def __init__(
        self,
        raw: Floats,
        weights: Floats,
        encoders: tuple[Encoder, Encoder],
        rng: np.random.Generator,
    ) -> None:
        self._encoders = encoders
        known = ~np.isnan(raw) & ~encoders[0].set_aside(raw)
        hidden = rng.random(raw.shape) < _LEAST_GAPS - np.isnan(raw).mean()
        self._centres = [each.midpoints(np.where(hidden, np.nan, raw)) for each in encoders]
        self._cells = Cells.where(known, CUTOFF)
        self.counts = known.sum(axis=0)
        self._truths: dict[int, tuple[Integers, Floats, Floats]] = {}
        for column, span in self._cells.spans():
            rows, encoding = self._cells.rows[span], encoders[1].columns[column]
            slots, truth = np.zeros(1, np.int64), raw[rows, column, None]
            if encoding.n_levels:
                counts = np.bincount(truth[:, 0].astype(np.int64), minlength=encoding.n_levels)
                slots = np.argsort(-counts, kind="stable")[:_SCORED_LEVELS]
                truth = truth == slots
            factors = np.sqrt(weights[rows, None] / weights[rows].sum()) / encoding.scale
            self._truths[column] = slots, truth, factors

    def errors(self, predictor: Predictor) -> list[Floats]:
        """By column. Their squares add up to a mean squared error, or a Brier score."""
        errors = [np.empty(0)] * len(self.counts)
        viewed = predictor.view.forward(self._centres[predictor.plain]).block
        columns = list(self._truths)
        found = predictor.means(self._encoders[predictor.plain], viewed, self._cells, columns)
        for column, means in zip(columns, found, strict=True):
            slots, truth, factors = self._truths[column]
            errors[column] = ((means[:, slots] - truth) * factors).ravel().clip(-1e6, 1e6)
        return errors


def _stack(candidates: list[_Candidate], counts: Integers, n_rows: int) -> tuple[Integers, Floats]:
    """The candidates worth their cost in every later query, and their weights by column."""
    products = _products(candidates, counts)
    most = int(np.clip(math.sqrt(n_rows) / 5, _LEAST_KEPT, _MOST_KEPT))
    # With gaps, a mixture's conditionals cost about three times a train's of equal scoring cost.
    costs = np.array(
        [
            model.without_caches().cost * (1 if design.train else 3)
            for design, model, _ in candidates
        ]
    )
    costs /= _QUERY_WORK * max(n_rows, 750) * (len(counts) + 14)
    kept = np.arange(len(candidates))
    while True:
        weights = np.column_stack([_least_squares(each[np.ix_(kept, kept)]) for each in products])
        worth = weights.sum(axis=1) / (1 / most + costs[kept])
        kept, weights, worth = kept[worth > 0], weights[worth > 0], worth[worth > 0]
        if len(kept) == 1 or (len(kept) <= most and costs[kept].sum() <= 1):
            return kept, weights
        n_dropped = max(1, (len(kept) - most) // 3)
        kept = np.sort(kept[np.argsort(worth, kind="stable")[n_dropped:]])


def _products(candidates: list[_Candidate], counts: Integers) -> Floats:
    """(column, candidate, candidate): the mean products of errors, in units of the least.

    A column with few held-out cells leans on the other columns, and toward even weights.
    """
    columns = map(np.array, zip(*(each.errors for each in candidates), strict=True))
    products = np.array([errors @ errors.T for errors in columns])
    squares = np.einsum("jcc->jc", products) + 1e-4
    pooled = (products / squares.mean(axis=1)[:, None, None]).mean(axis=0)
    pooled /= pooled.diagonal().min() + 1e-4
    cells = counts[:, None, None]
    products *= cells / squares.min(axis=1)[:, None, None]
    products = (products + _POOLED_CELLS * pooled) / (cells + _POOLED_CELLS)
    return products + _RIDGE / np.sqrt(cells + 1) * np.eye(len(candidates))


def _least_squares(products: Floats) -> Floats:
    """The weights w, none negative and with a sum of 1, that minimise w' products w."""
    from scipy.optimize import nnls

    factor = np.linalg.cholesky(products + 1e-10 * np.diag(np.diag(products)))
    weights: Floats = nnls(factor.T, np.linalg.solve(factor, np.ones(len(factor))))[0]
    return weights / weights.sum()

"""The small densities that score outliers by default.

The likeliest density makes a poor detector alone, since it gives the odd rows that it learns from
components of their own. So trimmed, coarse densities stand beside the fine ones.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tfde_em.applications.outliers.score import Group
from tfde_em.arrays import Floats, Integers
from tfde_em.data.batch import Batch
from tfde_em.data.rows import MemoryRows
from tfde_em.distributions.base import Prior
from tfde_em.encodings.encoder import Encoder
from tfde_em.encodings.spline import View
from tfde_em.encodings.views import Views
from tfde_em.fitting.families import CPFamily, Family, GaussianFamily, TrainFamily
from tfde_em.fitting.loop import Settings, fit
from tfde_em.fitting.ordering import Orders

_TRIMMED = 0.25  # of the weight
_ROUNDS, _PASSES = 4, 2  # trimming chooses its rows anew in each round
_FOLD_PASSES = 3  # in which a density forgets the rows of a fold
_STRENGTH = 3.0
_ROWS_A_STATE = 12
_SHARP, _BLURRED = 0.05, 0.4  # least scales. Spikes on tied values would rank their neighbours odd
_COVARIANCE_CELLS = 2500  # of a mixture. With gaps, each row pays for all of them
_MOST_CORRELATED = 128  # columns of a single Gaussian


class Design(NamedTuple):
    family: type[Family]
    rank: int
    floor: float
    trimmed: bool = False
    curved: bool = True  # whether it sees skewed columns through an asinh


ROBUST = (
    Design(GaussianFamily, 1, _SHARP, trimmed=True),
    Design(CPFamily, 1, _SHARP, trimmed=True),
    Design(CPFamily, 6, _BLURRED, trimmed=True),
)
FINE = (
    Design(CPFamily, 64, _BLURRED),
    Design(CPFamily, 32, _SHARP, curved=False),
    Design(TrainFamily, 4, _SHARP),
    Design(GaussianFamily, 12, _SHARP),
    Design(GaussianFamily, 4, 0.0, curved=False),
)


def fit_groups(
    designs: Sequence[Design],
    batch: Batch,
    n_folds: int,
    encoder: Encoder,
    settings: Settings,
    rng: np.random.Generator,
) -> list[tuple[Group, ...]]:
    """The groups of all the rows, and then for each fold the same without its rows.

    Row i is in fold i % n_folds.
    """
    fitter = _Fitter(batch, n_folds, encoder, settings)
    designs = [design for design in map(fitter.afforded, designs) if design.rank]
    tasks = list(zip(designs, rng.spawn(len(designs)), strict=True))
    return list(zip(*settings.workers.map(lambda task: fitter.fit(*task), tasks), strict=True))


class _Fitter:
    def __init__(self, batch: Batch, n_folds: int, encoder: Encoder, settings: Settings) -> None:
        self._plain = batch
        self._n_folds = n_folds
        self._encoder = encoder
        self._view = Views(encoder, batch.values, batch.weights).asinh
        self._curved = batch.warped(self._view)
        self._settings = replace(
            settings, max_iter=_PASSES, tol=None, batch_size=None, workers=settings.workers.serial()
        )

    @cached_property
    def _orders(self) -> Orders:
        head = self._curved[: Orders.MOST_ROWS]
        return Orders(head, self._encoder.levels, self._settings.workers)

    def afforded(self, design: Design) -> Design:
        """At the rank that the rows support and that scores quickly, which may be 0."""
        rank = min(design.rank, max(1, len(self._plain) // _ROWS_A_STATE))
        if design.family is GaussianFamily:
            width = int(np.count_nonzero(self._encoder.levels == 0))
            if not 0 < width <= _MOST_CORRELATED:
                rank = 0
            elif design.rank > 1:
                rank = min(rank, _COVARIANCE_CELLS // width**2)
        return design._replace(rank=rank)

    def fit(self, design: Design, rng: np.random.Generator) -> list[Group]:
        view, rows = (self._view, self._curved) if design.curved else (View(), self._plain)
        levels = self._encoder.levels
        order = self._orders.draw(rng) if design.family is TrainFamily else np.arange(len(levels))
        prior = Prior(np.maximum(view.floors(self._encoder.floors), design.floor), _STRENGTH)
        settings = replace(self._settings, prior=prior)
        kept = np.arange(len(rows))
        if design.trimmed:
            # It begins from the rows nearest the medians, which no group of odd rows can move.
            kept = _likeliest(rows, -np.nansum(np.abs(self._plain.values[:, levels == 0]), axis=1))
        model = design.family(levels, order).kmeans(rows[kept], design.rank, prior, rng)
        for _ in range(_ROUNDS):
            model = fit(model, MemoryRows(rows[kept]), None, settings, rng).model
            if design.trimmed:
                kept = _likeliest(rows, model.log_density(rows.values))
        # A fit from scratch would find another optimum, whose scores say less about this one.
        settings = replace(settings, max_iter=_FOLD_PASSES if design.rank > 1 else 1)
        parts = [kept, *(kept[kept % self._n_folds != fold] for fold in range(self._n_folds))]
        runs = (fit(model, MemoryRows(rows[part]), None, settings, rng) for part in parts)
        # The coarse groups show what a pattern of gaps does as well as any, and cost least.
        return [Group(view, (run.model,), n_referred=int(design.trimmed)) for run in runs]


def _likeliest(rows: Batch, scores: Floats) -> Integers:
    """The positions of all but the lowest scores, allowing for each row's number of cells."""
    seen = np.maximum(np.count_nonzero(~np.isnan(rows.values), axis=1), 1)
    scores = (scores - seen * np.median(scores / seen)) / np.sqrt(seen)
    least = np.quantile(scores, _TRIMMED, weights=rows.weights, method="inverted_cdf")
    return np.flatnonzero(scores >= least)

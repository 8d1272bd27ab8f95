"""The densities that judge outliers. Each *view* is a few of them, whose log densities average.

The likeliest density makes a poor detector alone: it gives outliers in its training rows their own
components. So coarse and trimmed views sit beside the fine ones, and any view may flag a row.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.data.batch import Batch
from tfde_em.data.rows import MemoryRows
from tfde_em.distributions.base import Distribution, Prior
from tfde_em.fitting.families import CPFamily, TrainFamily, mixture_family
from tfde_em.fitting.loop import Settings, fit
from tfde_em.fitting.ordering import dependence, greedy_order

Views = tuple[tuple[Distribution, ...], ...]

_MOST_ROWS = 30_000
_ROWS_A_COMPONENT = 15
_TRIMMED, _TRIMMINGS = 0.3, 4


class Plan(NamedTuple):
    family: str
    rank: int
    floor: float  # the least scale. A spike on tied values would make their neighbours look odd
    warped: bool = False
    trimmed: bool = False


ROBUST = (Plan("GMM", 2, 0.03, warped=True, trimmed=True),)
PANEL = (
    ROBUST,
    (Plan("CP", 1, 0.2),),
    (Plan("GMM", 2, 0.0),),
    (Plan("GMM", 5, 0.0), Plan("GMM", 10, 0.03), Plan("GMM", 24, 0.03)),
    (Plan("GMM", 8, 0.03, warped=True), Plan("GMM", 20, 0.03, warped=True)),
    (Plan("CP", 16, 0.03),),
    (Plan("TT", 2, 0.03), Plan("TT", 8, 0.03)),
)


def fit_views(
    plans: tuple[tuple[Plan, ...], ...],
    batch: Batch,
    levels: Integers,
    settings: Settings,
    rng: np.random.Generator,
) -> Views:
    batch, floors = batch[:_MOST_ROWS], settings.prior.floors
    batches = batch, batch
    recipes = {
        "GMM": mixture_family(levels),
        "CP": CPFamily(levels, np.arange(len(levels))),
        "TT": TrainFamily(levels, greedy_order(dependence(batch, levels))),
    }

    def fitted(task: tuple[Plan, np.random.Generator]) -> Distribution:
        (family, rank, floor, warped, trimmed), rng = task
        rows, recipe = batches[warped], recipes[family]
        rank = recipe.afforded(max(1, min(rank, len(batch) // _ROWS_A_COMPONENT)), len(batch))
        prior = Prior(np.maximum(floors, floor), strength=3.0)
        own = replace(
            settings, prior=prior, max_iter=16, tol=None, workers=settings.workers.serial()
        )
        # Trimming begins from the rows nearest the medians, which no cluster of outliers can move.
        kept = (
            _likeliest(rows, -np.nansum(np.abs(batch.values[:, levels == 0]), axis=1))
            if trimmed
            else rows
        )
        model = recipe.kmeans(kept, rank, prior, rng)
        for _ in range(_TRIMMINGS * trimmed):
            model = fit(model, MemoryRows(kept), None, replace(own, max_iter=3), rng).model
            kept = _likeliest(rows, model.log_density(rows.values))
        model = fit(
            model, MemoryRows(kept), None, replace(own, max_iter=3) if trimmed else own, rng
        ).model
        return model

    flat = [plan for view in plans for plan in view]
    models = iter(settings.workers.map(fitted, list(zip(flat, rng.spawn(len(flat)), strict=True))))
    return tuple(tuple(next(models) for _ in view) for view in plans)


def _likeliest(batch: Batch, scores: Floats) -> Batch:
    """All but the lowest-scoring rows. Rows with gaps are judged by the cells that they have."""
    seen = (~np.isnan(batch.values)).sum(axis=1)
    scores = scores / np.maximum(seen, 1)
    return batch[np.flatnonzero(scores >= np.quantile(scores, _TRIMMED, method="lower"))]

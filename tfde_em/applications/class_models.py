"""Densities for telling classes apart.

The likeliest density of a class spends itself on fine structure that every class shares, and its
errors there swamp the differences. A few smooth mixtures on shared warps classify better.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.data.batch import Batch
from tfde_em.data.rows import MemoryRows
from tfde_em.distributions.base import Distribution, Prior
from tfde_em.distributions.ensemble import Ensemble
from tfde_em.fitting.families import mixture_family
from tfde_em.fitting.loop import Settings, fit

_RARE = 30  # a class with fewer rows borrows the spread of the others
_LENT_ROWS = 2000
_MEMBERS, _PASSES, _MOST_RANK = 3, 8, 96
_ENOUGH_ROWS = 200  # to choose warps, and to try sharp mixtures
_LEAST_ROWS = 20  # to compare styles at all


class _Style(NamedTuple):
    floor: float  # the least scale
    strength: float
    linear: bool = False  # one Gaussian on unwarped columns


_SMOOTH, _SHARP = _Style(0.07, 3.0), _Style(0.002, 3.0)
# Floors, priors and warps all blur a signal that lies in a narrow direction.
_LINEAR = _Style(0.0, 1e-6, linear=True)


def is_rare(batch: Batch) -> bool:
    return max(batch.weight, len(batch)) < max(_RARE, batch.values.shape[1])


def padded(classes: Sequence[Batch], levels: Integers) -> list[Batch]:
    """Give each rare class a few rows' weight of all classes' residuals, about its own mean."""
    if not any(map(is_rare, classes)):
        return list(classes)
    centres, parts = [_centre(batch, levels) for batch in classes], []
    for batch, centre in zip(classes, centres, strict=True):
        head = batch[: max(2 * _RARE, _LENT_ROWS // len(classes))]
        # A class of one row shows no spread.
        weights = head.weights * max(batch.weight - 1, 1e-9) / head.weight
        parts.append(Batch(head.values - centre, weights, head.offsets))
    lent = Batch.join(*parts)
    weights = lent.weights * ((2 + len(levels) / 2) / lent.weight)
    return [
        Batch.join(batch, Batch(lent.values + centre, weights, lent.offsets))
        if is_rare(batch)
        else batch
        for batch, centre in zip(classes, centres, strict=True)
    ]


def _centre(batch: Batch, levels: Integers) -> Floats:
    """The mean of each numeric column, and 0 for the others."""
    seen = ~np.isnan(batch.values) & (levels == 0)
    return batch.weights @ np.where(seen, batch.values, 0.0) / (batch.weights @ seen + 1e-300)


def fit_classes(
    whole: Batch,
    classes: Sequence[Batch],
    levels: Integers,
    settings: Settings,
    rng: np.random.Generator,
) -> list[Distribution]:
    """One density for each class's rows. `whole` is a sample of all of them."""
    ample, recipe = len(whole) >= _ENOUGH_ROWS, mixture_family(levels)
    serial = replace(settings, max_iter=_PASSES, tol=None, workers=settings.workers.serial())

    def fit_each(batches: Sequence[Batch], style: _Style, copies: int = 1) -> list[Distribution]:
        floors = np.maximum(settings.prior.floors, style.floor)
        prior = Prior(floors, style.strength)

        def fitted(task: tuple[Batch, int, np.random.Generator]) -> Distribution:
            batch, rank, rng = task
            start = recipe.kmeans(batch, recipe.afforded(rank, len(batch)), prior, rng)
            return fit(start, MemoryRows(batch), None, replace(serial, prior=prior), rng).model

        ranks = [1 if style.linear else _rank(batch, levels) for batch in batches]
        counts = [copies if rank > 1 else 1 for rank in ranks]
        rows = padded(batches, levels)
        tasks = [
            (batch, rank, child)
            for batch, rank, count in zip(rows, ranks, counts, strict=True)
            for child in rng.spawn(count)
        ]
        models = iter(settings.workers.map(fitted, tasks))
        mixtures = [
            Ensemble.weighted(tuple(islice(models, count)), np.full(count, 1 / count))
            if count > 1
            else next(models)
            for count in counts
        ]
        return list(mixtures)

    best = _SMOOTH
    heads = [batch[: min(len(batch) // 4, 1 + 4000 // len(classes))] for batch in classes]
    if len(whole) >= _LEAST_ROWS and any(map(len, heads)) and not levels.all():
        # Another style must win clearly, on a quarter of the rows.
        rests = [
            batch[len(head) : 8 * len(head) + 4] for batch, head in zip(classes, heads, strict=True)
        ]
        log_priors = np.log([batch.weight for batch in classes])
        most = _hits(fit_each(rests, best), heads, log_priors)
        for style in (_SHARP, _LINEAR) if ample else (_LINEAR,):
            hits = _hits(fit_each(rests, style), heads, log_priors)
            if (hits - most).sum() > 2 * np.linalg.norm(hits - most):
                best, most = style, hits
    return fit_each(classes, best, _MEMBERS)


def _rank(batch: Batch, levels: Integers) -> int:
    most = min(_MOST_RANK, 1 + len(batch) // (3 * int(np.count_nonzero(levels == 0)) + 1))
    return 1 if is_rare(batch) else max(1, min(round(0.5 * len(batch) ** 0.5), most))


def _hits(models: list[Distribution], classes: list[Batch], log_priors: Floats) -> Floats:
    """Each row's weight if Bayes' rule gets it right, and else 0."""
    rows, truth = Batch.join(*classes), np.repeat(np.arange(len(classes)), list(map(len, classes)))
    logs = np.stack([model.log_density(rows.values) for model in models]) + log_priors[:, None]
    return rows.weights * (logs.argmax(axis=0) == truth)

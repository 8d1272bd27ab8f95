"""Densities for telling classes apart.

The likeliest density of a class spends itself on fine structure that every class shares, and its
errors there swamp the differences. A few smooth mixtures on shared warps classify better.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tfde_em.distributions.arrays import Floats, Integers
from tfde_em.distributions.base import Distribution, Prior
from tfde_em.distributions.ensemble import Ensemble
from tfde_em.distributions.warped import Warped, warp_floors

from .batch import Batch
from .loop import Settings, fit
from .recipes import mixture_recipe
from .rows import MemoryRows
from .warping import fit_warps

_RARE = 30  # a class with fewer rows borrows the spread of the others
_LENT_ROWS = 2000
_SMOOTH, _SHARP = 0.07, 0.002  # least scales
_MEMBERS, _PASSES, _STRENGTH, _MOST_RANK = 3, 8, 3.0, 96
_ENOUGH_ROWS = 200  # to choose warps and the least scale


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
    ample, recipe = len(whole) >= _ENOUGH_ROWS, mixture_recipe(levels)
    warps = fit_warps(whole, levels, settings.prior.floors) if ample else {}
    floors = warp_floors(warps, settings.prior.floors)
    classes = [batch.warped(warps) for batch in classes]
    serial = replace(settings, max_iter=_PASSES, tol=None, workers=settings.workers.serial())

    def fitted(task: tuple[Batch, int, float, np.random.Generator]) -> Distribution:
        batch, rank, floor, rng = task
        prior = Prior(np.maximum(floors, floor), _STRENGTH)
        start = recipe.kmeans(batch, recipe.afforded(rank, len(batch)), prior, rng)
        return fit(start, MemoryRows(batch), None, replace(serial, prior=prior), rng).model

    def fit_each(batches: Sequence[Batch], floor: float) -> list[Distribution]:
        ranks = [_rank(batch, levels) for batch in batches]
        tasks = zip(
            padded(batches, levels), ranks, [floor] * len(ranks), rng.spawn(len(ranks)), strict=True
        )
        return settings.workers.map(fitted, list(tasks))

    floor = _SMOOTH
    if ample and not levels.all():
        # Sharp densities must win clearly, on a quarter of the rows.
        heads = [batch[: min(len(batch) // 4, 1 + 4000 // len(classes))] for batch in classes]
        rests = [
            batch[len(head) : 8 * len(head) + 4] for batch, head in zip(classes, heads, strict=True)
        ]
        log_priors = np.log([batch.weight for batch in classes])
        smooth, sharp = (
            _hits(fit_each(rests, least), heads, log_priors) for least in (_SMOOTH, _SHARP)
        )
        if (sharp - smooth).sum() > 2 * np.linalg.norm(sharp - smooth):
            floor = _SHARP
    rounds = [fit_each(classes, floor) for _ in range(_MEMBERS)]
    mixtures = [
        Ensemble(members, np.full(_MEMBERS, 1 / _MEMBERS))
        if _rank(batch, levels) > 1
        else members[0]
        for batch, members in zip(classes, zip(*rounds, strict=True), strict=True)
    ]
    return [Warped(mixture, warps) if warps else mixture for mixture in mixtures]


def _rank(batch: Batch, levels: Integers) -> int:
    most = min(_MOST_RANK, 1 + len(batch) // (3 * np.count_nonzero(levels == 0) + 1))
    return 1 if is_rare(batch) else max(1, min(round(0.5 * len(batch) ** 0.5), most))


def _hits(models: list[Distribution], classes: list[Batch], log_priors: Floats) -> Floats:
    """Each row's weight if Bayes' rule gets it right, and else 0."""
    rows, truth = Batch.join(*classes), np.repeat(np.arange(len(classes)), list(map(len, classes)))
    logs = np.stack([model.log_density(rows.values) for model in models]) + log_priors[:, None]
    return rows.weights * (logs.argmax(axis=0) == truth)

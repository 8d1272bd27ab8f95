"""The search behind BayesClassifier: cross-fit a few kinds of expert, and weigh their evidence."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple, TypeVar

import numpy as np

from tfde_em.applications.classification.calibration import Calibration
from tfde_em.applications.classification.class_bins import class_bins
from tfde_em.applications.classification.discriminative import (
    fit_conditional,
    hide_cells,
    with_label,
)
from tfde_em.applications.classification.experts import (
    ClassDensities,
    Expert,
    ExpertPool,
    JointDensity,
    damped,
    gap_mixture,
)
from tfde_em.applications.classification.rows import LabelledRows, is_rare, padded
from tfde_em.arrays import Floats, Integers
from tfde_em.data.batch import Batch
from tfde_em.distributions.base import Distribution
from tfde_em.distributions.ensemble import Ensemble
from tfde_em.distributions.warped import warped
from tfde_em.encodings.encoder import Encoder
from tfde_em.encodings.spline import View
from tfde_em.encodings.views import Views
from tfde_em.fitting.families import mixture_family
from tfde_em.fitting.loop import Settings
from tfde_em.selection.candidates import Design, Trainer
from tfde_em.selection.stacking import Stacking

_FOLDS = 5  # so that an expert on trial sees nearly as many rows as the final one
_ENOUGH_HELD_OUT = 8000  # rows, to weigh a handful of experts
_NO_FOLD = _FOLDS  # leaves no row out
_MOST_EVIDENCE = 400_000  # held-out rows times classes
_PASSES = 8  # of EM: few, since every expert is fitted once for each fold
_COMPONENTS = 0.6  # for each square root of a class's rows
_SMOOTH = 0.05  # the least scale of a smooth mixture, which few tables need, but those badly
_MOST_RANK = 64  # bounds the time of a prediction
_LEAST_CONDITIONAL_ROWS = 100  # with fewer, the steps of Adam would be most of a fit's time
_EXPERT_WEIGHT = 0.15  # that one of a kind's experts carries


E = TypeVar("E", bound=Expert)


class PoolFit(NamedTuple):
    pool: ExpertPool
    densities: list[Distribution]  # of each class


def _fit_by_class(
    trainer: Trainer, design: Design, rows: LabelledRows, rng: np.random.Generator
) -> ClassDensities:
    """A mixture for each class, by EM. A single Gaussian is drawn toward all classes' covariance.

    A smooth design cannot collapse on tied values, so it needs no noise within their intervals.
    """
    single, levels = design.rank == 1, trainer.levels
    classes = rows.by_class(dequantised=not design.floor)
    n_numeric = np.count_nonzero(design.view.levels(levels) == 0)
    densities = []
    for own, batch in zip(classes, padded(classes, levels, rng, single), strict=True):
        rank = min(_COMPONENTS * len(own) ** 0.5, 1 + len(own) / (3 * n_numeric + 1), design.rank)
        viewed = batch.warped(design.view)
        model = trainer.start(design._replace(rank=1 if is_rare(own) else rank), viewed, rng)
        n_passes = _PASSES if model.rank > 1 or np.isnan(viewed.values).any() else 1
        densities.append(trainer.improve(design, model, viewed, n_passes, rng).without_caches())
    return ClassDensities(design.view, tuple(densities), rows.shares)


def _fit_joint(
    trainer: Trainer, view: View | None, rows: LabelledRows, rng: np.random.Generator
) -> JointDensity:
    """One CP mixture of the columns and the class, fitted to predict the class.

    Without a view, the columns are cut by the labels, anew in each fold.
    """
    weights, n_classes, width = rows.weights(), len(rows.shares), len(trainer.levels)
    if view is None:
        view = class_bins(rows.centres, trainer.levels, rows.codes, weights, rows.shares)
    block = with_label(view.images(rows.centres), rows.codes)
    levels = np.append(view.levels(trainer.levels), n_classes)
    rank = int(min(max(len(rows) ** 0.5 / 2, 2 * n_classes), _MOST_RANK))
    batch, settings = Batch(block, weights, np.zeros(len(block))), trainer.settings
    density = fit_conditional(batch, levels, rank, settings.workers.check_stop, rng)
    settings.on_pass()
    mixture = density.restrict(np.arange(width), np.full(width + 1, np.nan))[0]
    return JointDensity(view, mixture, density.cores.leaves(width).copy())


def _designs(views: Views, levels: Integers) -> list[Design]:
    # A few-valued column keeps its order. Only two values, which have none, become levels.
    splines = views.asinh.splines
    binary = {j: each for j, each in splines.items() if each.binned and len(each.slopes) == 2}
    curved = {j: each for j, each in splines.items() if j in binary or not each.binned}
    plain = View(binary)
    family = type(mixture_family(plain.levels(levels)))
    return [
        # Floors, priors and warps all blur a signal that lies in a narrow direction.
        Design(plain, family, 1, strength=1e-6),
        Design(plain, family, _MOST_RANK, floor=_SMOOTH),
        Design(View(curved, "asinh"), family, _MOST_RANK),
    ]


def _folds(codes: Integers) -> Integers:
    """Each row's fold, dealt class by class. The only row of a class is never held out."""
    folds = np.empty(len(codes), np.int64)
    folds[codes.argsort(kind="stable")] = np.arange(len(codes)) % _FOLDS
    return np.where(np.bincount(codes)[codes] > 1, folds, -1)


def search_pool(
    rows: LabelledRows, encoder: Encoder, settings: Settings, rng: np.random.Generator
) -> PoolFit:
    """Fit each kind of expert without each fold, and weigh the kinds on the rows that they missed.

    The mixtures are then fitted to all the rows. A conditional fit is noisy, and gains more from
    averaging the folds' own models.
    """
    views = Views(encoder, rows.batch.values, rows.batch.weights)
    trainer = Trainer(encoder.levels, settings)
    mixtures = [partial(_fit_by_class, trainer, each) for each in _designs(views, encoder.levels)]
    conditionals = []
    if len(rows) >= _LEAST_CONDITIONAL_ROWS:
        quantile = views.ordered(views.quantile) or views.quantile
        # The log loss is clearly higher without either of the two.
        conditionals = [partial(_fit_joint, trainer, view) for view in (quantile, None)]
    folds = _folds(rows.codes)
    held = np.flatnonzero(folds >= 0)
    held = held[folds[held].argsort(kind="stable")]
    held = held[: min(_ENOUGH_HELD_OUT, _MOST_EVIDENCE // len(rows.shares))]
    scored = np.unique(folds[held]).tolist()

    def fit_each(kinds: Sequence[Callable[..., E]], left_out: Sequence[int]) -> list[list[E]]:
        def fitted(task: tuple[Callable[..., E], int], rng: np.random.Generator) -> E:
            kind, fold = task
            return kind(rows[np.flatnonzero(folds != fold)], rng)

        found = iter(trainer.each(fitted, list(product(kinds, left_out)), rng))
        return [[next(found) for _ in left_out] for _ in kinds]

    joints = fit_each(conditionals, range(_FOLDS))
    trials = fit_each(mixtures, scored)
    finals = fit_each(mixtures, [_NO_FOLD])
    kinds: list[Sequence[Expert]] = [*finals, *joints]
    costs = np.array([sum(part.cost for each in kind for part in each.parts()) for kind in kinds])
    weights = _weigh([*trials, *joints], costs, rows[held], folds[held], rng)
    mixing = _stack(trials, rows[held], folds[held])
    densities: list[Distribution] = [
        Ensemble.weighted((warped(each.densities[code], each.view) for (each,) in finals), mixing)
        for code in range(len(rows.shares))
    ]
    return PoolFit(_pool(kinds, weights), densities)


def _pool(kinds: Sequence[Sequence[Expert]], weights: Floats) -> ExpertPool:
    """The experts of a kind share its weights. The less it weighs, the less its noise matters, and
    the fewer of them are kept."""
    experts: list[Expert] = []
    shares = []
    for kind, own in zip(kinds, weights, strict=True):
        kept = kind[: math.ceil(own[0] / _EXPERT_WEIGHT)]
        experts += kept
        shares += [own / len(kept) for _ in kept]
    return ExpertPool(tuple(experts), np.array(shares))


def _weigh(
    kinds: Sequence[Sequence[Expert]],
    costs: Floats,
    rows: LabelledRows,
    folds: Integers,
    rng: np.random.Generator,
) -> Floats:
    """Each held-out row counts as it is, and half as much with some of its cells hidden."""
    if not len(rows):
        return np.full((len(kinds), 2), 1 / len(kinds))
    block = np.concatenate([rows.centres, hide_cells(rows.centres, rng.random(len(rows)), rng)])
    evidence = np.empty((len(kinds), len(rows.shares), len(block)))
    for own, experts in zip(evidence, kinds, strict=True):
        for fold, expert in zip(np.unique(folds), experts, strict=False):
            chosen = np.tile(folds == fold, 2)
            viewed = expert.view.images(block[chosen])
            own[:, chosen] = damped(expert.without_caches().evidence(viewed))
    weights = np.concatenate([rows.weights(), rows.weights() / 2])
    codes = np.tile(rows.codes, 2)
    return Calibration(evidence, gap_mixture(block), codes, weights, rows.shares).choose(costs)


def _stack(kinds: list[list[ClassDensities]], rows: LabelledRows, folds: Integers) -> Floats:
    """The weights under which a mixture of the kinds is the likeliest density of the classes."""
    if not len(rows):
        return np.full(len(kinds), 1 / len(kinds))
    scores = np.empty((len(kinds), len(rows)))
    for own, experts in zip(scores, kinds, strict=True):
        for fold, expert in zip(np.unique(folds), experts, strict=True):
            for code in np.unique(rows.codes[folds == fold]).tolist():
                chosen = np.flatnonzero((folds == fold) & (rows.codes == code))
                batch = rows.batch[chosen].warped(expert.view)
                density = expert.densities[code].without_caches()
                own[chosen] = density.log_density(batch.values) + batch.offsets
    return Stacking(scores, rows.batch.weights).weights(pseudo=1.0)

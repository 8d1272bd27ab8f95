"""The small densities that score outliers by default.

The likeliest density makes a poor detector alone, since it gives the odd rows that it learns from
components of their own. So trimmed, coarse densities stand beside the fine ones. Any one of them
adds little, but without three the ROC AUC falls by 0.01, and without four by up to 0.02.
"""

from dataclasses import replace

import numpy as np

from tfde_em.applications.outliers.score import Group
from tfde_em.arrays import Floats, Integers
from tfde_em.data.batch import Batch
from tfde_em.encodings.encoder import Encoder
from tfde_em.encodings.spline import View
from tfde_em.encodings.views import Views
from tfde_em.fitting.families import CPFamily, GaussianFamily, TrainFamily
from tfde_em.fitting.loop import Settings
from tfde_em.fitting.ordering import Orders
from tfde_em.selection.candidates import Design, Trainer

_TRIMMED = 0.25  # of the weight
_ROUNDS, _PASSES = 4, 2  # trimming chooses its rows anew in each round
_FOLD_PASSES = 3  # in which a density forgets the rows of a fold
_STRENGTH = 3.0  # of the priors, so that a few odd rows cannot hold a component
_ROWS_A_STATE = 12  # at the least, for the same reason
_SHARP, _BLURRED = 0.05, 0.4  # least scales. Spikes on tied values would rank their neighbours odd
_COVARIANCE_CELLS = 2500  # of a mixture. With gaps, each row pays for all of them
_MOST_CORRELATED = 128  # columns of a single Gaussian


def fit_groups(
    batch: Batch,
    n_folds: int,
    encoder: Encoder,
    robust_only: bool,
    settings: Settings,
    rng: np.random.Generator,
) -> list[tuple[Group, ...]]:
    """The groups of all the rows, and then for each fold the same without its rows.

    Row i is in fold i % n_folds.
    """
    curved, levels = Views(encoder, batch.values, batch.weights).asinh, encoder.levels
    robust = _afforded(_robust_designs(curved), len(batch), levels)
    fine = [] if robust_only else _afforded(_fine_designs(curved), len(batch), levels)
    orders = Orders(batch, curved, levels, settings.workers) if fine else None
    trainer = Trainer(levels, replace(settings, batch_size=None), orders)
    viewed = batch.warped(curved)

    def groups(design: Design, rng: np.random.Generator) -> list[Group]:
        rows, trimmed = viewed if design.view is curved else batch, any(design is d for d in robust)
        kept = np.arange(len(rows))
        if trimmed:
            # It begins from the rows nearest the medians, which no group of odd rows can move.
            kept = _likeliest(rows, -np.nansum(np.abs(batch.values[:, levels == 0]), axis=1))
        model = trainer.start(design, rows[kept], rng)
        for _ in range(_ROUNDS):
            model = trainer.improve(design, model, rows[kept], _PASSES, rng)
            if trimmed:
                kept = _likeliest(rows, model.log_density(rows.values))
        # A fit from scratch would find another optimum, whose scores say less about this one.
        parts = [kept, *(kept[kept % n_folds != fold] for fold in range(n_folds))]
        n_passes = _FOLD_PASSES if design.rank > 1 else 1
        models = (trainer.improve(design, model, rows[part], n_passes, rng) for part in parts)
        # The coarse groups show what a pattern of gaps does as well as any, and cost least.
        return [Group(design.view, (each,), n_referred=int(trimmed)) for each in models]

    return list(zip(*trainer.each(groups, robust + fine, rng), strict=True))


def _robust_designs(curved: View) -> list[Design]:
    """These are fitted to their likeliest rows alone."""
    return [
        Design(curved, GaussianFamily, 1, floor=_SHARP),
        Design(curved, CPFamily, 1, floor=_SHARP),
        Design(curved, CPFamily, 6, floor=_BLURRED),
    ]


def _fine_designs(curved: View) -> list[Design]:
    return [
        Design(curved, CPFamily, 64, floor=_BLURRED),
        Design(View(), CPFamily, 32, floor=_SHARP),
        Design(curved, TrainFamily, 4, floor=_SHARP),
        Design(curved, GaussianFamily, 12, floor=_SHARP),
        Design(View(), GaussianFamily, 4),
    ]


def _afforded(designs: list[Design], n_rows: int, levels: Integers) -> list[Design]:
    """At the ranks that the rows support and that score quickly, without any that have none."""
    width, found = int(np.count_nonzero(levels == 0)), []
    for design in designs:
        rank = min(design.rank, max(1, n_rows // _ROWS_A_STATE))
        if design.family is GaussianFamily and not 0 < width <= _MOST_CORRELATED:
            continue
        if design.family is GaussianFamily and design.rank > 1:
            rank = min(rank, _COVARIANCE_CELLS // width**2)
        if rank:
            found.append(design._replace(rank=rank, strength=_STRENGTH))
    return found


def _likeliest(rows: Batch, scores: Floats) -> Integers:
    """The positions of all but the lowest scores, allowing for each row's number of cells."""
    seen = np.maximum(np.count_nonzero(~np.isnan(rows.values), axis=1), 1)
    scores = (scores - seen * np.median(scores / seen)) / np.sqrt(seen)
    least = np.quantile(scores, _TRIMMED, weights=rows.weights, method="inverted_cdf")
    return np.flatnonzero(scores >= least)

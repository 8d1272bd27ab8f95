"""Proper multiple imputation: each copy is drawn from its own bootstrap replicate of a fit."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tfde_em.applications.imputation.gappy_groups import draw_group, find_gappy_groups
from tfde_em.applications.imputation.tilting import draw_tilted
from tfde_em.arrays import Floats, Integers
from tfde_em.data.batch import Batch
from tfde_em.data.table import PreparedTable
from tfde_em.data.weights import as_shares
from tfde_em.distributions.base import Prior
from tfde_em.distributions.queries.quantised import Quantised
from tfde_em.fitting.loop import Settings, refitted, tempered
from tfde_em.io import register

_NEGLIGIBLE = 0.02  # a share of a variance, or of the way that EM has to go
_MOST_PASSES = 10  # bounds the time of a copy, where a column is nearly all missing
_AMPLE_ROWS = 20_000  # stand-ins, whose own noise is then too small to matter


class Observed(NamedTuple):
    """How much a fit saw."""

    n_rows: float
    counts: Floats  # of each column's observed cells

    @classmethod
    def of(cls, table: PreparedTable) -> "Observed":
        raw, _, weights, *_ = table.raw.sample
        sampled = table.raw.streams or table.raw.remote is not None
        scale = table.n_rows / len(raw) if sampled else 1.0
        counts = np.einsum("i,ij->j", weights, ~np.isnan(raw))
        return cls(scale * float(weights.sum()), scale * counts)


def bootstrap(
    joint: Quantised,
    observed: Observed,
    strength: float,
    raw: Floats,
    shares: Floats,
    subjects: Integers,
    n_columns: int,
    rng: np.random.Generator,
) -> Callable[[Floats], Floats]:
    """Refit on `raw` under the Bayesian bootstrap's weights, one for each subject, and this prior.

    The result draws the gaps of those rows. `shares` are the rows' own weights. A row of weight 0
    is drawn, but teaches nothing. Guides may follow the table's own `n_columns`.
    """
    rows = np.concatenate([raw, _stand_ins(joint, observed, raw, shares, rng)])
    weights = np.ones(len(rows))  # fresh draws vary by themselves
    n_subjects = subjects.max() + 1
    weights[: len(raw)] = n_subjects * rng.dirichlet(np.ones(n_subjects))[subjects]
    shares = np.append(shares, np.ones(len(rows) - len(raw)))
    weights *= shares * ~np.isnan(rows).all(axis=1)  # an empty row only adds noise
    values, offsets = joint.encoder.encode_training(rows, rng.integers(2**31, size=len(rows)))
    # A row that the fit holds to be absurd must not steer the others' gaps.
    scores = joint.latent.log_density(values)
    weights *= scores >= tempered(scores, raw.shape[1])
    batch = Batch(values, weights, offsets)[np.flatnonzero(weights)]
    # Each pass of EM leaves about the missing share of the way still to go.
    missing = np.isnan(rows).mean(axis=0).max().clip(0.1, 0.9)
    n_passes = min(math.ceil(math.log(_NEGLIGIBLE, missing)), _MOST_PASSES)
    prior = Prior(joint.encoder.floors, strength)
    settings = Settings(prior, batch_size=None, max_iter=n_passes, tol=None)
    replicate = Quantised(joint.encoder, refitted(joint.distribution, batch, settings, rng))
    # A tilt must not undo a strong prior, and needs some prior of its own.
    strength = max(strength, 1.0)

    def draw(block: Floats) -> Floats:
        rows[: len(raw)] = block
        drawn = draw_tilted(replicate, rows, weights, strength, rng)
        for _, column, members in find_gappy_groups(joint.encoder, rows[:, :n_columns]):
            if len(members := members[weights[members] > 0]):
                own = as_shares(shares[members])
                drawn[members] = draw_group(replicate, rows[members], own, column, strength, rng)
        return drawn[: len(raw)]

    return draw


def _stand_ins(
    joint: Quantised, observed: Observed, raw: Floats, shares: Floats, rng: np.random.Generator
) -> Floats:
    """Draws in place of the training cells that `raw` lacks. The training table lacks none."""
    n_rows, counts = observed
    # The table of a weighted fit lacks nothing either, with its weights or without.
    held = np.maximum(shares @ ~np.isnan(raw), np.count_nonzero(~np.isnan(raw), axis=0))
    lacking = np.maximum(counts - held, 0.0)
    wanted = n_rows * np.max(lacking / np.maximum(counts, 1e-300))
    if not (size := round(min(wanted, _AMPLE_ROWS + len(raw) / _NEGLIGIBLE))):
        return raw[:0]
    drawn = joint.sample(size, rng)
    shown = rng.random(drawn.shape) < counts / n_rows * wanted / size
    return np.where(shown, drawn, np.nan)


register("Observed", Observed)

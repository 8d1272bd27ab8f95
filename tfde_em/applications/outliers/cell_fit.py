"""Fitting the model of wrong cells to a table that holds some."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfde_em.applications.outliers.cells import CellModel, fold_of
from tfde_em.applications.outliers.novelty import Novelty
from tfde_em.applications.outliers.odds import ERROR_RATE, KEPT, MOST_ZEROS, count_zeros
from tfde_em.applications.outliers.verdict import reach_verdict
from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.data.batch import Batch
from tfde_em.data.copies import distinct_rows
from tfde_em.data.evidence import observed
from tfde_em.distributions.base import Distribution
from tfde_em.encodings.column import Encoding
from tfde_em.estimators.density import settings_for
from tfde_em.fitted.model import Model
from tfde_em.fitting.loop import refitted
from tfde_em.progress import Work
from tfde_em.relations.base import Relation
from tfde_em.relations.columns import Columns
from tfde_em.relations.deduction import Relations
from tfde_em.relations.forced import Forced
from tfde_em.relations.orders import Order
from tfde_em.relations.search import find_relations

_FOLDS, _PASSES = 4, 2  # in which a density forgets a fold. More of either gain nothing
_SLACK = 0.05  # the share of rows that may break a relation
_CHECKED_ROWS = 3000  # whose exceptions to a relation are looked into
_SUBTLE = 0.5  # the share of wrong cells that only a relation gives away
_WEAK = 4.0  # nats, in favour of a row that keeps a relation which is not firm
_LEAST_TRUE = 0.1  # the share of a relation's exceptions that may be true values, however few


class Dirty(NamedTuple):
    """Shuffled training rows."""

    raw: Floats
    strays: Booleans
    weights: Floats
    subjects: Integers | None


def no_labels(rows: Integers, _: int) -> list[object]:
    """Training rows have no unseen level."""
    return [None] * len(rows)


def fit_cells(
    start: Model, rows: Dirty, novelty: Novelty, work: Work, rng: np.random.Generator
) -> CellModel:
    """`start` is a density of the rows, from which each fold's own goes on."""
    raw, encoder = novelty.snapped(rows.raw), start.encoder
    clean, folds = np.where(rows.strays, np.nan, raw), fold_of(raw, _FOLDS)
    # Only one of a row's repeats is held out, or a common row would seem never to occur.
    folds[np.setdiff1d(np.arange(len(raw)), distinct_rows(raw))] = -1
    batch, seeds = Batch.encoded(encoder, clean, rows.weights), rng.integers(2**63, size=_FOLDS)
    settings = replace(settings_for(encoder, work), batch_size=None, max_iter=_PASSES, tol=None)

    def without(fold: int) -> Distribution:
        kept = np.flatnonzero((folds != fold) | (np.sum(folds != fold) < 2))
        return refitted(
            start.distribution, batch[kept], settings, np.random.default_rng(seeds[fold])
        )

    members = tuple(work.workers.map(without, range(_FOLDS)))
    cells, found = find_relations(
        raw, Columns(start.schema, novelty.encoder), _SLACK, rows.subjects
    )
    roundness = np.array([_roundness(*each) for each in zip(clean.T, cells.encodings, strict=True)])
    firm = np.array([_is_firm(each, cells) for each in found], bool)
    relations, trust = Relations(cells, tuple(found)), np.where(firm, KEPT, _WEAK)
    model = CellModel(encoder, members, novelty, float(len(raw)), relations, trust, firm, roundness)
    return _with_exceptions(model, raw[:_CHECKED_ROWS])


def _roundness(cells: Floats, encoding: Encoding) -> Floats:
    if not encoding.denominator:
        return np.ones(MOST_ZEROS + 1)
    powers = 10 ** np.arange(MOST_ZEROS + 1)
    step = round(min(encoding.step * encoding.denominator, 1e15))
    chances = -np.diff(np.gcd(step, powers) / powers, append=0).clip(max=-1e-9)  # on the grid
    counts = np.bincount(count_zeros(observed(cells[cells != 0]), encoding), minlength=len(chances))
    # Where numbers are round, the larger ones have more zeros.
    if counts[chances.argmax()] < chances.max() * counts.sum() / 2:
        counts[1:] += counts[:-1] // 3
    return (counts / chances + 1) / (counts.sum() + 1)


def _is_firm(relation: Relation, cells: Columns) -> bool:
    """An order of amounts, or a rule for some values, may hold only because exceptions are rare."""
    loose = isinstance(relation, Forced | Order) and not cells.is_date(relation.column)
    return relation.determines or not loose


def _with_exceptions(model: CellModel, raw: Floats) -> CellModel:
    """A relation's exceptions are true values, as far as they outnumber the errors to be expected.

    Those that a density finds wrong by itself do not count.
    """
    relations, trust, firm = model.relations, model.trust.copy(), model.firm.copy()
    broken = np.array([each.broken(raw, relations.cells) for each in relations.all])
    if not broken.any():
        return model
    expected, rows = _SUBTLE * ERROR_RATE * len(raw), np.flatnonzero(broken.any(axis=0))
    plain, trusting = (
        reach_verdict(replace(model, trust=each), raw[rows], no_labels, rows >= 0).row_odds
        for each in (0 * trust, trust)
    )
    alone = broken[:, rows].sum(axis=0) == 1
    for k, relation in enumerate(relations.all):
        if count := np.sum(subtle := broken[k, rows] & (plain < -1)):
            errors = (1 + expected * len(relation.columns)) * (1 if firm[k] else _LEAST_TRUE)
            wanted = np.log(errors / max(count - errors, _LEAST_TRUE * count))
            firm[k] &= wanted > 0
            # A row that breaks several relations owes its odds to them all.
            if (subtle := subtle & (alone | ~firm[k])).any():
                trust[k] = np.clip(trust[k] + wanted - np.median(trusting[subtle]), 0, trust[k])
    return replace(model, trust=trust, firm=firm)

"""The one fit loop, for every family, solver and source of rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.data.batch import Batch
from tfde_em.data.rows import MemoryRows, Rows
from tfde_em.distributions.base import Distribution, Prior, Trainable
from tfde_em.distributions.ensemble import Ensemble
from tfde_em.distributions.warped import unwarped, warped
from tfde_em.encodings.views import spills
from tfde_em.fitting.solvers import EM, Adam, Solver
from tfde_em.workers import Workers

_SETTLING = 0.3  # the share of a mini-batch fit over which its steps shrink
_MANY_BATCHES = 12  # in a pass, from which its last updates outweigh the model's past
# Bold steps have stalled once a pass gains less than this many tolerances. With more patience,
# a table of millions of rows takes twice as long, for no better a fit.
_STALL = 2


class History(NamedTuple):
    """The mean log-likelihood of each pass, in the data's units."""

    train: Floats  # of each batch, just before its update
    validation: Floats  # after the pass; empty if no rows were held out


@dataclass(frozen=True)
class Settings:
    prior: Prior
    solver: str = "em"
    learning_rate: float = 3e-4
    batch_size: int | None | Literal["auto"] = "auto"
    max_iter: int = 100
    tol: float | None = 1e-3
    workers: Workers = field(default_factory=Workers)
    on_pass: Callable[[], object] = lambda: None

    def new_solver(self) -> Solver:
        return EM(self.prior) if self.solver == "em" else Adam(self.prior, self.learning_rate)

    def count_batches(self, solver: Solver, model: Trainable, rows: Rows) -> int:
        size = (
            solver.batch_size(model, rows.n_rows) if self.batch_size == "auto" else self.batch_size
        )
        return rows.count_batches(size)


class Run(NamedTuple):
    model: Trainable
    merit: float  # on the held-out rows if there are any, or else on the training rows
    scores: Floats  # of the held-out rows
    history: History
    converged: bool


def tempered(scores: Floats, n_columns: int) -> Floats:
    """Held-out scores with a floor far below the usual, so that no one row decides a choice."""
    middle = len(scores) // 2
    return np.maximum(scores, np.partition(scores, middle)[middle] - (50 + 10 * n_columns))


def fit(
    model: Trainable,
    rows: Rows,
    held_out: Batch | None,
    settings: Settings,
    rng: np.random.Generator,
    settle_from: float | None = None,
) -> Run:
    """Improve `model` until it stalls. Return the best on the held-out rows, or else the last.

    Mini-batch EM takes bold steps until then, and ends with shrinking ones, which begin at pass
    `settle_from` at the latest.
    """
    solver, tol = settings.new_solver(), settings.tol
    n_batches = settings.count_batches(solver, model, rows)
    settles, end = solver.settles and n_batches > 1, settings.max_iter
    begin = (1 - _SETTLING) * end if settle_from is None else settle_from
    if settles:
        patience = 1 if n_batches > _MANY_BATCHES else 2
    else:
        patience = 1 if solver.settles and held_out is None else solver.patience
    train: list[float] = []
    validation: list[float] = []
    best = (-math.inf, model, np.empty(0))
    record = -math.inf
    idle = 0
    converged = False
    while len(train) < end:
        weight = log_likelihood = 0.0
        for index, batch in enumerate(rows.batches(n_batches, solver.reshuffles, rng)):
            found = batch.expectation(model, settings.workers)
            weight, log_likelihood = weight + found.weight, log_likelihood + found.log_likelihood
            passes = len(train) + (index + 1) / n_batches
            settled = (passes - begin) / (end - begin) if passes > begin else 0.0
            model = solver.update(model, found, n_batches, settled)
        train.append(log_likelihood / weight)
        merit, scores = train[-1], np.empty(0)
        if held_out is not None:
            scores = held_out.scores(model, settings.workers)
            validation.append(float(held_out.weights @ scores) / held_out.weight)
            merit = float(held_out.weights @ tempered(scores, len(model.levels))) / held_out.weight
        settings.on_pass()
        if not math.isfinite(merit + train[-1]):
            converged = False
            break
        if merit > best[0] or held_out is None or tol is None:
            best = merit, model, scores
        if tol is None or converged:
            continue
        gained = merit > record + tol * (_STALL if settles else 1)
        record, idle = (merit, 0) if gained else (record, idle + 1)
        if idle >= patience:
            converged = True
            if not settles:
                break
            if len(train) < begin:
                begin, end = len(train), min(end, math.ceil((1 + _SETTLING) * len(train)))
    history = History(np.array(train), np.array(validation))
    return Run(best[1], float(best[0]), best[2], history, converged)


def polish(model: Trainable, rows: Rows, settings: Settings, rng: np.random.Generator) -> Trainable:
    """One careful pass, to take in rows that the model has not met. More would overfit."""
    solver = settings.new_solver()
    if solver.settles and settings.count_batches(solver, model, rows) <= _MANY_BATCHES:
        settings = replace(settings, batch_size=None)
    return fit(
        model, rows, None, replace(settings, max_iter=rows.polish_passes, tol=None), rng
    ).model


def refitted(
    distribution: Distribution, rows: Batch, settings: Settings, rng: np.random.Generator
) -> Distribution:
    """Each member goes on in its own view. An ensemble keeps its weights, which only held-out rows
    could improve."""
    if isinstance(distribution, Ensemble):
        members = tuple(refitted(member, rows, settings, rng) for member in distribution.members)
        return replace(distribution, members=members)
    model, view = unwarped(distribution)
    assert isinstance(model, Trainable)
    prior = settings.prior._replace(floors=view.floors(settings.prior.floors))
    rows = rows.warped(view)
    model = fit(model, MemoryRows(rows), None, replace(settings, prior=prior), rng).model
    return warped(model.spilled(spills(view, rows.values)), view)

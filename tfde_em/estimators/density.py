"""What every density estimator shares: the steps around a fit, and its record."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np

from tfde_em.distributions.base import Distribution
from tfde_em.encodings.encoder import Encoder
from tfde_em.estimators import arguments
from tfde_em.estimators.progress import progress_bar
from tfde_em.estimators.protocol import Estimator
from tfde_em.estimators.queries import Model, Queries
from tfde_em.estimators.training import Training, prepare
from tfde_em.fitting.loop import History
from tfde_em.io import checked_count, checked_floats, require
from tfde_em.tables import Schema, is_dask
from tfde_em.workers import Workers, serial_blas


class Record(NamedTuple):
    """How a model came about."""

    history: History
    converged: bool
    n_rows: int  # that it learned from
    member_scores: Any = None  # of an ensemble's members, on the held-out rows


@contextmanager
def fitting(estimator: Any, title: str) -> Iterator[tuple[Workers, Callable[[], object]]]:
    """The threads of one fit, and the function that counts its passes."""
    with (
        Workers(arguments.jobs(estimator.n_jobs)) as workers,
        progress_bar(estimator.progress, title, "passes") as on_pass,
        serial_blas(),
    ):
        yield workers, on_pass


class Density(Estimator, Queries, ABC):
    validation_fraction: float | None
    categorical: Any
    random_state: Any
    _record: Record

    def _check_arguments(self) -> None:
        """Refuse a bad argument before the table is read."""
        if (fraction := self.validation_fraction) is not None:
            arguments.number("validation_fraction", fraction, below=1, also=", or None")

    @abstractmethod
    def _train(
        self,
        training: Training,
        workers: Workers,
        on_pass: Callable[[], object],
        rng: np.random.Generator,
    ) -> tuple[Distribution, Record]: ...

    @property
    @abstractmethod
    def _searches(self) -> bool:
        """Whether held-out rows choose a size, as well as when to stop."""

    def _inherited_columns(self) -> tuple[Schema, Encoder] | None:
        return None

    def _count_held_out(self, n_rows: int) -> int:
        fraction = self.validation_fraction
        count = int(n_rows * (0.1 if fraction is None and self._searches else fraction or 0))
        if self._searches:
            # A handful of rows cannot tell two models apart.
            count = max(count, min(n_rows // 4, 100))
        return count if count > 1 else 0

    def fit(self, X: Any, y: Any = None, *, sample_weight: Any = None, X_val: Any = None) -> Self:
        """Learn the joint density of a table.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)
            It may have gaps, categories and dates, and may be memory-mapped or held by Dask.
        y : ignored
        sample_weight : array of shape (rows,), optional
            Whole weights count rows. Others are scaled to a mean of 1.
        X_val : array or frame, optional
            Rows for early stopping and selection, in place of a share of `X`. They never train.
        """
        self._check_arguments()
        if is_dask(X) and getattr(self, "solver", "em") != "em":
            raise ValueError(
                "Adam takes many small steps, and each would be a round on a Dask table. "
                "Use solver='em', or fit a sample in memory."
            )
        rng, name = arguments.generator(self.random_state), type(self).__name__
        with fitting(self, name) as (workers, on_pass):
            known, hold = self._inherited_columns(), self._count_held_out
            training = prepare(X, sample_weight, X_val, self.categorical, known, hold, name, rng)
            return self._fit(training, workers, on_pass, rng)

    def _fit(
        self,
        training: Training,
        workers: Workers,
        on_pass: Callable[[], object],
        rng: np.random.Generator,
    ) -> Self:
        distribution, record = self._train(training, workers, on_pass, rng)
        model = Model.penalised(training.schema, training.encoder, distribution, rng)
        # One update, so that an interrupted fit changes nothing.
        vars(self).update(_fitted=model, _record=record, _stream=None)
        return self

    def _labels(self, positions: Any) -> np.ndarray:
        schema = self.model_.schema
        return np.fromiter(
            (schema.labels[j] for j in positions), np.int64 if schema.names is None else object
        )

    def _state(self) -> dict[str, Any]:
        history, converged, n_rows, _ = self._record
        return super()._state() | {
            "train_history": history.train,
            "validation_history": history.validation,
            "converged": bool(converged),
            "n_rows": int(n_rows),
        }

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        train, validation = (
            checked_floats(state[key], key, None, finite=False)
            for key in ("train_history", "validation_history")
        )
        require(type(state["converged"]) is bool, "converged must be true or false")
        n_rows = checked_count(state["n_rows"], "n_rows", 1)
        record = Record(History(train, validation), state["converged"], n_rows)
        vars(self).update(_record=record, _stream=None)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "density_estimator"
        return tags

    @property
    def history_(self) -> History:
        """`train` and `validation`: the mean log-likelihood of each pass, before any refit."""
        _ = self.model_
        return self._record.history

    @property
    def n_iter_(self) -> int:
        return len(self.history_.train)

    @property
    def converged_(self) -> bool:
        """Whether the tolerance or the held-out rows ended the fit, and not the pass limit."""
        _ = self.model_
        return self._record.converged

    @property
    def n_parameters_(self) -> int:
        """The number of free parameters."""
        return int(self.model_.distribution.n_parameters)

    def bic(self, X: Any) -> float:
        """The Bayesian information criterion on `X`; lower is better."""
        total, count = self._total_score(X)
        return self.n_parameters_ * math.log(count) - 2 * total

    def aic(self, X: Any) -> float:
        """Akaike's information criterion on `X`; lower is better."""
        return 2 * self.n_parameters_ - 2 * self._total_score(X)[0]

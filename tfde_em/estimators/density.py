"""What every density estimator shares: the steps around a fit, and its record."""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from tfde_em import arguments, io
from tfde_em.arrays import Floats
from tfde_em.data.reading import match_table, prepare_table
from tfde_em.data.rows import Split
from tfde_em.data.subjects import SubjectArgument, named_columns
from tfde_em.data.table import PreparedTable
from tfde_em.distributions.base import Distribution, Prior
from tfde_em.encodings.encoder import Encoder
from tfde_em.estimators.persistence import Persistent, not_fitted
from tfde_em.estimators.protocol import Estimator
from tfde_em.estimators.queries import Queries
from tfde_em.fitted.comparison import measure_precision
from tfde_em.fitted.model import Model
from tfde_em.fitting.loop import History, Settings, refitted
from tfde_em.progress import Progress, Work, working
from tfde_em.tables import ByColumn, Table, read_weights

if TYPE_CHECKING:
    from sklearn.utils import Tags

PARAMETERS = """encoding : "auto" or "plain"
        "auto" learns each numeric column's repeated values, grid and bounds, and respects them.
        "plain" is the paper's model: Gaussians on the column as it is.
    bounds : dict, optional
        `{column: (low, high)}` in the column's own units, with None for an open end. It replaces
        the learned bounds of those columns. A training value outside is an error.
    validation_fraction : float or None
        The share of rows held out for early stopping and selection. They return for a last refit.
    categorical : list of columns, optional
        Numeric columns to treat as categories.
    subject : column, list of columns, "auto" or None
        The column that identifies a person, in a table with several rows for each. A person's rows
        are then held out together, and values that only they have are not stored. The column (the
        last, of a list) is left out of the model. "auto" looks for it.
    random_state : int, generator or None
        Fixes the fit, and the sequence of later draws. With None, every call draws afresh.
    n_jobs : int or None
        Threads; by default all cores that the process may use. The result is the same for any.
    progress : bool or "auto"
        Whether to show a bar. "auto" does on long work in a terminal or a notebook."""

# The arguments of scikit-learn's GaussianMixture, and what to do instead.
_ELSEWHERE = {
    "n_components": "Use rank, as in GMMDensity(rank=3).",
    "covariance_type": "GMMDensity has full covariances, and CPDensity diagonal ones.",
    "reg_covar": "Use prior, as in GMMDensity(prior=2.0).",
    "init_params": "Use init, as in GMMDensity(init='random').",
    **dict.fromkeys(
        ("weights_init", "means_init", "precisions_init", "warm_start"),
        "Start from a fitted model, as in GMMDensity(init=model).",
    ),
    **dict.fromkeys(("verbose", "verbose_interval"), "Use progress=True."),
}


class FitRecord(NamedTuple):
    """How a model came about."""

    history: History
    converged: bool
    n_rows: int  # that it learned from
    member_scores: Floats | None = None  # of an ensemble's members, on the held-out rows


@dataclass(eq=False, repr=False, kw_only=True)
class Density(Estimator, Queries, Persistent):
    encoding: str = "auto"
    bounds: ByColumn | None = None
    validation_fraction: float | None = 0.1
    categorical: Iterable[Hashable] | Hashable = None
    subject: SubjectArgument = None
    random_state: arguments.Seed = None
    n_jobs: int | None = None
    progress: Progress = "auto"

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        for name in kwargs.keys() & _ELSEWHERE:
            if name not in cls._defaults():
                raise TypeError(cls._unknown_argument(name))
        return super().__new__(cls)

    @classmethod
    def _unknown_argument(cls, name: str) -> str:
        if name in _ELSEWHERE:
            return f"Invalid parameter {name!r} for {cls.__name__}. {_ELSEWHERE[name]}"
        return super()._unknown_argument(name)

    def _check_arguments(self, X: object = None) -> None:
        """Refuse a bad argument before the table is read."""
        if (fraction := self.validation_fraction) is not None:
            arguments.number("validation_fraction", fraction, below=1, also=", or None")

    def _train(
        self, table: PreparedTable, split: Split, work: Work, rng: np.random.Generator
    ) -> tuple[Distribution, FitRecord]:
        raise NotImplementedError

    @property
    def _searches(self) -> bool:
        """Whether held-out rows choose a size, as well as when to stop."""
        return True

    def _count_held_out(self, n_rows: int) -> int:
        fraction = self.validation_fraction
        count = int(n_rows * (0.1 if fraction is None and self._searches else fraction or 0))
        if self._searches:
            # A handful of rows cannot tell two models apart.
            count = max(count, min(n_rows // 4, 100))
        return count if count > 1 else 0

    def fit(
        self,
        X: Table,
        y: object = None,
        *,
        sample_weight: ArrayLike | None = None,
        X_val: Table | None = None,
    ) -> Self:
        """Learn the joint density of a table.

        A fit that fails or is interrupted leaves the estimator as it was.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)
            It may have missing values, categories and dates, and may be memory-mapped or held by
            Dask.
        y : ignored
        sample_weight : array of shape (rows,), optional
            Each row's share. Only in a table of frequencies do whole weights act as repeated rows.
        X_val : array or frame, optional
            Rows for early stopping and selection, in place of a share of `X`. They never train.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If an argument is bad, the table is empty or holds infinity, or the model would not
            fit in memory.
        """
        self._check_arguments(X)
        rng = arguments.generator(self.random_state)
        name = type(self).__name__
        with working(self.n_jobs, self.progress, name) as work:
            table = prepare_for(self, X, sample_weight, name)
            split = table.split(self._count_held_out if X_val is None else None, rng)
            if X_val is not None:
                others = X_val
                if not isinstance(others, PreparedTable):
                    others = match_table(X_val, None, table.schema, table.encoder, name)
                held_out = others.split(None, rng).rows.sample
                split = split._replace(held_out=held_out, borrowed=False)
            distribution, record = self._train(table, split, work, rng)
            return self._adopt(table, distribution, record, rng)

    def _refit(self, table: PreparedTable, work: Work, rng: np.random.Generator) -> Self:
        """One pass over more rows, which keeps what the fit chose."""
        rows, model = table.split(None, rng).rows.sample, self.model_
        settings = replace(settings_for(model.encoder, work), batch_size=None, max_iter=1, tol=None)
        record = self._record._replace(n_rows=table.n_rows)
        return self._adopt(table, refitted(model.distribution, rows, settings, rng), record, rng)

    def _adopt(
        self,
        table: PreparedTable,
        distribution: Distribution,
        record: FitRecord,
        rng: np.random.Generator,
        stream: object = None,
    ) -> Self:
        generator = None if self.random_state is None else rng
        model = Model.penalised(table.schema, table.encoder, distribution, generator)
        model = replace(model, precision=measure_precision(model.joint, table, record.n_rows))
        # One update, so that an interrupted fit changes nothing.
        vars(self).update(_fitted=model, _fitted_record=record, _stream=stream)
        return self

    @property
    def _record(self) -> FitRecord:
        if "_fitted_record" not in vars(self):
            raise not_fitted(self)
        return vars(self)["_fitted_record"]

    def _labels(self, positions: Iterable[int]) -> np.ndarray:
        schema = self.model_.schema
        dtype = np.int64 if schema.names is None else object
        return np.fromiter((schema.labels[j] for j in positions), dtype)

    def _state(self) -> io.Fields:
        record = self._record
        return super()._state() | {
            "train_history": record.history.train,
            "validation_history": record.history.validation,
            "converged": bool(record.converged),
            "n_rows": int(record.n_rows),
        }

    def _restore(self, state: io.Fields) -> None:
        super()._restore(state)
        train = io.checked_floats(state["train_history"], "train_history", None, finite=False)
        validation = state["validation_history"]
        io.checked_floats(validation, "validation_history", None, finite=False)
        io.require(type(state["converged"]) is bool, "converged must be true or false")
        n_rows = io.checked_count(state["n_rows"], "n_rows", 1)
        record = FitRecord(History(train, validation), state["converged"], n_rows)
        vars(self).update(_fitted_record=record, _stream=None)

    def __str__(self) -> str:
        if not self.__sklearn_is_fitted__():
            return repr(self)
        return f"{self!r}, from {self._record.n_rows:,} rows\n{self.model_.account()}"

    def __sklearn_tags__(self) -> "Tags":
        tags = super().__sklearn_tags__()
        tags.estimator_type = "density_estimator"
        return tags

    @property
    def subject_(self) -> SubjectArgument:
        """The column that tells subjects apart, a list of several, or None."""
        return self.model_.schema.subject_label

    @property
    def history_(self) -> History:
        """`train` and `validation`: the mean log-likelihood of each pass, before any refit."""
        return self._record.history

    @property
    def n_iter_(self) -> int:
        """The number of passes over the rows."""
        return len(self.history_.train)

    @property
    def converged_(self) -> bool:
        """Whether the tolerance or the held-out rows ended the fit, and not the pass limit."""
        return self._record.converged

    @property
    def n_parameters_(self) -> int:
        """The number of free parameters."""
        return int(self.model_.distribution.n_parameters)

    def bic(self, X: Table) -> float:
        """The Bayesian information criterion.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)

        Returns
        -------
        float
            Lower is better.
        """
        total, count = self._total_score(X)
        return self.n_parameters_ * math.log(count) - 2 * total

    def aic(self, X: Table) -> float:
        """Akaike's information criterion.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)

        Returns
        -------
        float
            Lower is better.
        """
        return 2 * self.n_parameters_ - 2 * self._total_score(X)[0]


def prepare_for(
    density: Density, X: Table, sample_weight: ArrayLike | None, owner: str
) -> PreparedTable:
    """The table as `density.fit` would read it, with errors that name `owner`."""
    if isinstance(X, PreparedTable):
        weights = read_weights(sample_weight, X.raw.length)
        return X if weights is None else X.select(weights=weights)
    plain = arguments.one_of("encoding", density.encoding, "auto", "plain") == "plain"
    bounds = density.bounds
    if bounds is not None and not isinstance(bounds, Mapping):
        raise ValueError(f"bounds must be a dict of column: (low, high), not {bounds!r}.")
    if isinstance(start := getattr(density, "init", None), Density):
        schema = start.model_.schema
        if (named := named_columns(density.subject)) and tuple(named) != schema.subject:
            raise ValueError(f"subject is {density.subject!r}, but init has {start.subject_!r}.")
        return match_table(X, sample_weight, schema, start.model_.encoder, owner)
    return prepare_table(
        X,
        sample_weight,
        categorical=density.categorical,
        plain=plain,
        bounds=bounds,
        subject=density.subject,
        owner=owner,
    )


def settings_for(encoder: Encoder, work: Work) -> Settings:
    """Those of a search, which fits many models by EM under the usual prior."""
    return Settings(Prior(encoder.floors, 1.0), workers=work.workers, on_pass=work.advance)

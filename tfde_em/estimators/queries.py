"""The queries on tables that fitted models, marginals and conditionals all answer."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, Self, final, overload

import numpy as np
from numpy.typing import ArrayLike

from tfde_em import arguments, io
from tfde_em.analysis.dependence import dependence
from tfde_em.analysis.description import describe
from tfde_em.analysis.drift import drift
from tfde_em.analysis.estimation import estimate
from tfde_em.analysis.summary import Summary
from tfde_em.arrays import Floats
from tfde_em.distributions.base import Distribution
from tfde_em.encodings.encoder import Encoder
from tfde_em.estimators.persistence import Persistent, not_fitted
from tfde_em.fitted import events
from tfde_em.fitted.model import Model
from tfde_em.fitted.outside import ScreenedReader, screened
from tfde_em.fitted.precision import Precision
from tfde_em.fitted.runner import QueryRunner, chunk_generator
from tfde_em.limits import check_result
from tfde_em.progress import Progress, compile_notice
from tfde_em.tables import Reader, Schema, is_dask, read_weights

Fill = Callable[[Floats, slice], Floats]  # completes some rows of a chunk

STRATEGIES = "mean", "median", "sample"


class Queries:
    """Columns are names after a fit on a frame, and positions after a fit on an array.

    NaN, None or null is a missing cell, which every query marginalises. In place of a
    table, a query takes a `Reader` from `model_.schema.read`, whose errors name its own owner.
    """

    n_jobs: int | None
    progress: Progress
    _fitted: Model

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    @property
    def model_(self) -> Model:
        """The fit's immutable parts: `schema`, `encoder`, `distribution` and others."""
        if "_fitted" not in vars(self):
            raise not_fitted(self)
        return self._fitted

    def _state(self) -> io.Fields:
        return {field.name: getattr(self.model_, field.name) for field in fields(Model)}

    def _restore(self, state: io.Fields) -> None:
        parts = [state[field.name] for field in fields(Model)[:-1]]
        io.check_type(precision := state.get("precision"), Precision | None, "precision")
        model = replace(Model(*parts), precision=precision)
        kinds = Schema, Encoder, Distribution, np.random.Generator | None
        io.require(
            all(map(isinstance, parts, kinds)),
            "a model needs a schema, an encoder, a distribution and a generator",
        )
        io.require(
            np.array_equal(model.schema.levels, model.distribution.levels)
            and np.array_equal(model.schema.levels, model.encoder.levels),
            "the distribution's columns and levels are not the schema's",
        )
        width = model.schema.n_columns
        io.require(not precision or len(precision.unseen) == width, "the precision is misshapen")
        self._fitted = model

    @property
    def n_features_in_(self) -> int:
        """The number of columns, with any that are ignored."""
        return len(self.model_.schema.all_labels)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The columns' names, if all are strings."""
        labels = self.model_.schema.all_labels
        if not all(isinstance(label, str) for label in labels):
            raise AttributeError(
                "feature_names_in_ needs a fit on a frame whose names are strings."
            )
        return np.array(labels, dtype=object)

    @property
    def columns_(self) -> list[Hashable]:
        """The modelled columns' names, or their positions."""
        return list(self.model_.schema.labels)

    @property
    def ignored_(self) -> list[Hashable]:
        """The columns that were left out of the model, such as identifiers and empty ones."""
        return [column.name for column in self.model_.schema.ignored]

    @property
    def categories_(self) -> dict[Hashable, list[Hashable]]:
        """The levels of each categorical column."""
        return self.model_.schema.categories

    def _read(self, X: Any, *absent: int) -> Reader:
        if isinstance(X, Reader):
            return X
        return self.model_.schema.read(X, type(self).__name__, absent)

    def _given(self, X: Any, *asked: int) -> AbstractContextManager[ScreenedReader]:
        """The rows on which a query about some columns is conditioned."""
        return screened(self.model_, self._read(X, *asked), asked)

    @property
    def _runner(self) -> QueryRunner:
        distributions = (self.model_.joint.latent,)
        return QueryRunner(distributions, self.n_jobs, self.progress, type(self).__name__)

    def _position(self, column: Hashable, categorical: bool) -> int:
        position = self.model_.schema.position(column)
        if self.model_.schema.levels[position] and not categorical:
            raise ValueError(f"Column {column!r} is categorical: use probabilities.")
        if categorical and not self.model_.schema.levels[position]:
            raise ValueError(f"Column {column!r} is numeric: use quantile or cdf.")
        return position

    def score_samples(self, X: Any) -> Floats:
        """The log density of each row's observed cells, in the data's own units.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)

        Returns
        -------
        array of shape (rows,)
            A Dask array gives a lazy Dask array, and a Dask frame a lazy series.

        Examples
        --------
        >>> import tfde_em
        >>> X = tfde_em.datasets.make_toy("8gaussians", 200, random_state=0)
        >>> model = tfde_em.GMMDensity(2, random_state=0).fit(X)
        >>> model.score_samples(X).shape
        (200,)
        """
        if is_dask(X):
            from tfde_em.tables.partitions import Partitions

            return Partitions(X).map_rows(_Task(self.model_, type(self).__name__).scores)
        reader = self._read(X)
        # As in scikit-learn. A frame of no rows is another matter: it may be a partition.
        reader = reader.with_rows() if isinstance(X, np.ndarray) else reader
        return row_scores(self.model_, self._runner, reader)

    def _total_score(self, X: Any) -> tuple[float, int]:
        """The sum of the rows' scores, and their number."""
        if is_dask(X):
            from tfde_em.tables.partitions import Partitions

            task = _Task(self.model_, type(self).__name__)
            total, count = Partitions(X).fold(task.total, partial(np.sum, axis=0))
            return float(total), int(count)
        scores = self.score_samples(self._read(X).with_rows())
        return float(scores.sum()), len(scores)

    def score(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """The mean of `score_samples`.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)
        y : ignored
        sample_weight : array of shape (rows,), optional

        Returns
        -------
        float
            Higher is better.

        Raises
        ------
        ValueError
            If the weights are negative or misshapen, or come with a Dask table.
        """
        if sample_weight is None:
            total, count = self._total_score(X)
            return total / count
        if is_dask(X):
            raise ValueError("sample_weight is not supported with a Dask table.")
        scores = self.score_samples(X)
        weights = read_weights(sample_weight, len(scores))
        return float(
            np.average(scores, weights=None if weights is None else weights / weights.max())
        )

    def score_cells(self, X: Any) -> Any:
        """log p(cell given the rest of its row).

        Parameters
        ----------
        X : array or frame of shape (rows, columns)

        Returns
        -------
        table like `X`
            NaN for a missing cell.
        """
        reader = self._read(X)
        return reader.labelled(_by_cell(self.model_.joint.cell_scores, self._runner, reader))

    def surprise(self, X: Any) -> Any:
        """-log of each cell's tail probability given the rest of its row.

        Unlike `score_cells` it has no units, so the largest in a row is the cell to blame. A
        number's tail is two-sided; a category's is the mass of the levels that are no likelier.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)

        Returns
        -------
        table like `X`
            NaN for a missing cell.
        """
        reader = self._read(X)
        return reader.labelled(_by_cell(self.model_.joint.cell_surprises, self._runner, reader))

    def describe(self) -> Summary:
        """Each column's marginal distribution, computed from the model and not from draws.

        Returns
        -------
        mapping from columns to dicts, which prints as a table
            A number has "mean", "std", "5%", "25%", "50%", "75%" and "95%"; for dates and durations
            those are datetime64 and timedelta64. A category has each level's share.

        Examples
        --------
        >>> import tfde_em
        >>> X = tfde_em.datasets.make_toy("8gaussians", 200, random_state=0)
        >>> model = tfde_em.GMMDensity(2, random_state=0).fit(X)
        >>> list(model.describe()[0])
        ['mean', 'std', '5%', '25%', '50%', '75%', '95%']
        """
        with compile_notice(self.progress):
            return describe(self.model_)

    def estimate(
        self,
        what: Hashable | Mapping[Any, Any],
        by: Any = (),
        given: Mapping[Any, Any] | None = None,
        coverage: float = 0.95,
    ) -> Any:
        """A mean or a probability for each group of rows, with a confidence interval.

        The interval allows for chance in the training rows, and for the model's own error.

        Parameters
        ----------
        what : column or event
            A numeric column, for its mean, or an event as `probability` takes it.
        by : column, list of columns, or dict
            The columns whose values form the groups. A dict maps a number to its cut points, and
            any other column to None: `{"age": [30, 60], "sex": None}`.
        given : event, optional
            Only rows in it count.
        coverage : float
            Of the intervals.

        Returns
        -------
        table of shape (groups, len(by) + 4)
            Of the kind that was fitted. After the `by` columns come `estimate`, `low`, `high`, and
            `rows`: the number of training rows to be expected in the group.

        Raises
        ------
        ValueError
            If a column is unknown, `what` is a category, a number in `by` needs cut points, or
            there are over 20,000 groups.

        Examples
        --------
        >>> import tfde_em
        >>> X = tfde_em.datasets.make_toy("8gaussians", 200, random_state=0)
        >>> model = tfde_em.GMMDensity(2, random_state=0).fit(X)
        >>> model.estimate(1, by={0: [-1, 1]}).shape
        (3, 5)
        """
        with compile_notice(self.progress):
            return estimate(self.model_, self._runner, what, by, given, coverage).table()

    def dependence(self) -> Floats:
        """Each pair of columns' mutual information, in nats. No draws are involved.

        Returns
        -------
        array of shape (columns, columns)
            Symmetric, in the order of `columns_`. The diagonal is 0, since a continuous column's
            information about itself is infinite.

        Raises
        ------
        ValueError
            If there are over 1,000 columns.
        """
        return dependence(self.model_.joint, self._runner)

    def drift(self, X: Any, reference: Any) -> Summary:
        """Test whether each column, given the rest of its row, behaves in `X` as in `reference`.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)
        reference : array or frame of shape (other rows, columns)
            Rows from before any change, which the model was not fitted on.

        Returns
        -------
        mapping from columns to dicts, which prints as a table
            "p_value" is for that column alone, and holds however poor the model is. "size" is the
            clearest change in standard deviations, from 0 to 2, and "change" names it in words.

        Examples
        --------
        >>> import tfde_em
        >>> X = tfde_em.datasets.make_toy("8gaussians", 200, random_state=0)
        >>> model = tfde_em.GMMDensity(2, random_state=0).fit(X)
        >>> held_out = tfde_em.datasets.make_toy("8gaussians", 400, random_state=1)
        >>> model.drift(held_out[:200] + [0, 3], held_out[200:])[1]["p_value"] < 0.001
        True
        """
        readers = self._read(X).with_rows(), self._read(reference).with_rows()
        return drift(self.model_, self._runner, *readers)

    def sample(self, n: int = 1, random_state: arguments.Seed = None) -> Any:
        """Draw independent rows.

        Parameters
        ----------
        n : int
            The number of rows.
        random_state : int, generator or None
            By default the model's own sequence of draws goes on.

        Returns
        -------
        table of shape (n, columns)
            Of the kind and the types that were fitted.

        Raises
        ------
        ValueError
            If `n` is not a positive integer, or the rows would not fit in memory.

        Examples
        --------
        >>> import tfde_em
        >>> X = tfde_em.datasets.make_toy("8gaussians", 200, random_state=0)
        >>> model = tfde_em.GMMDensity(2, random_state=0).fit(X)
        >>> model.sample(5).shape
        (5, 2)
        """
        model, n = self.model_, arguments.whole_number("n", n)
        check_result(n, model.schema.n_columns)
        seed = model.next_seed(random_state)

        def answer(rows: slice) -> Floats:
            count, rng = rows.stop - rows.start, chunk_generator(seed, rows)
            return model.joint.sample(count, rng)

        raw = self._runner.gather(n, (model.schema.n_columns,), answer, drawing=True)
        return model.schema.decode(raw)

    def impute(self, X: Any, strategy: str = "mean", random_state: arguments.Seed = None) -> Any:
        """Fill in the missing values, given each row's observed cells.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)
        strategy : "mean", "median" or "sample"
            "sample" draws a row's missing values together. Otherwise a category gets its most
            likely level.
        random_state : int, generator or None
            By default the model's own sequence of draws goes on.

        Returns
        -------
        table like `X`
            A copy, in which the observed cells are unchanged.

        Raises
        ------
        ValueError
            If the strategy is unknown, or the columns are not those of the fit.

        Examples
        --------
        >>> import tfde_em
        >>> X = tfde_em.datasets.make_toy("8gaussians", 200, random_state=0)
        >>> model = tfde_em.GMMDensity(2, random_state=0).fit(X)
        >>> float(model.impute([[2.0, float("nan")]])[0, 0])
        2.0
        """
        fill = filler(self.model_, strategy, random_state)
        with screened(self.model_, self._read(X), filling=True) as reader:
            return fill_table(self._runner, reader, fill)

    def quantile(self, X: Any, column: Hashable, q: ArrayLike) -> np.ndarray:
        """Quantiles of a numeric column given each row's other cells.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)
        column : name or position
        q : float or sequence of floats
            Probabilities from 0 to 1.

        Returns
        -------
        array of shape (rows, len(q))
            A single `q` gives shape (rows,). Dates are datetime64, in UTC if they have a zone.

        Raises
        ------
        ValueError
            If the column is unknown or categorical, or `q` is not a probability.

        Examples
        --------
        >>> import tfde_em
        >>> X = tfde_em.datasets.make_toy("8gaussians", 200, random_state=0)
        >>> model = tfde_em.GMMDensity(2, random_state=0).fit(X)
        >>> model.quantile(X, 1, [0.05, 0.95]).shape
        (200, 2)
        """
        position = self._position(column, categorical=False)
        schema, joint = self.model_.schema, self.model_.joint
        levels = np.array(q, dtype=np.float64, ndmin=1)
        if levels.ndim > 1 or not levels.size or not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"q must be one or more probabilities from 0 to 1, not {q!r}.")

        def answer(rows: slice) -> Floats:
            tail = np.minimum(levels, 1 - levels).min()
            posterior = joint.posterior(reader.numbers(rows), position, tail)
            return joint.quantiles(posterior, position, levels)

        with self._given(X, position) as reader:
            found = self._runner.gather(reader.n_rows, levels.shape, answer, 1)
        return schema.decode_column(position, found if np.ndim(q) else found[:, 0])

    def cdf(self, X: Any, column: Hashable) -> Floats:
        """P(column <= the row's own cell) given the row's other cells.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)
        column : name or position

        Returns
        -------
        array of shape (rows,)
            NaN where that cell is missing.

        Raises
        ------
        ValueError
            If the column is unknown or categorical.
        """
        position = self._position(column, categorical=False)
        joint = self.model_.joint

        def answer(rows: slice) -> Floats:
            return joint.cdf(reader.numbers(rows), position)

        with screened(self.model_, self._read(X), [position]) as reader:
            return self._runner.gather(reader.n_rows, (), answer, 1)

    def probabilities(self, X: Any, column: Hashable) -> Floats:
        """A categorical column's levels given each row's other cells.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)
        column : name or position

        Returns
        -------
        array of shape (rows, levels)
            The levels are in the order of `categories_[column]`.

        Raises
        ------
        ValueError
            If the column is unknown or numeric.
        """
        position = self._position(column, categorical=True)
        schema, joint = self.model_.schema, self.model_.joint

        def answer(rows: slice) -> Floats:
            return joint.posterior(reader.numbers(rows), position).probabilities()

        with self._given(X, position) as reader:
            return self._runner.gather(reader.n_rows, (schema.levels[position],), answer, 1)

    def marginal(self, columns: Iterable[Hashable] | Hashable) -> "TableDistribution":
        """The distribution of some columns.

        Parameters
        ----------
        columns : sequence of names or positions
            In the order that the result should have.

        Returns
        -------
        TableDistribution

        Raises
        ------
        ValueError
            If a column is unknown or repeated, or there is none.

        Examples
        --------
        >>> import tfde_em
        >>> X = tfde_em.datasets.make_toy("8gaussians", 200, random_state=0)
        >>> model = tfde_em.GMMDensity(2, random_state=0).fit(X)
        >>> model.marginal([1]).sample(5).shape
        (5, 1)
        """
        schema = self.model_.schema
        keep = list(map(schema.position, columns if arguments.is_sequence(columns) else [columns]))
        if not keep or len(set(keep)) < len(keep):
            raise ValueError(f"marginal needs one or more different columns, not {columns!r}.")
        joint = self.model_.joint.restrict(keep, np.full(schema.n_columns, np.nan))
        part = self.model_.part(keep, joint, self.model_.precision)
        return TableDistribution(part, self.n_jobs, self.progress)

    @overload
    def probability(self, event: Mapping[Any, Any], X: None = None) -> float: ...
    @overload
    def probability(self, event: Mapping[Any, Any], X: Any) -> Floats: ...
    def probability(self, event: Mapping[Any, Any], X: Any = None) -> float | Floats:
        """The probability of an event, alone or given each row of a table.

        Parameters
        ----------
        event : dict or Series
            By column: a value, a closed range `(low, high)` with None for an open end, or a list
            or set of values. All must hold.
        X : array or frame of shape (rows, columns), optional
            Each row's observed cells in the other columns are given. The event's own columns are
            ignored, and may be absent.

        Returns
        -------
        float, or array of shape (rows,)
            0 for an impossible event, such as one value of a continuous column.

        Raises
        ------
        ValueError
            If a column or a category is unknown, or a range is reversed.

        Examples
        --------
        >>> import tfde_em
        >>> X = tfde_em.datasets.make_toy("8gaussians", 200, random_state=0)
        >>> model = tfde_em.GMMDensity(2, random_state=0).fit(X)
        >>> round(model.probability({0: (-99, 99), 1: (None, 99)}), 6)
        1.0
        >>> model.probability({1: (0, None)}, X).shape
        (200,)
        """
        joint, constraints = self.model_.joint, events.read_event(self.model_.schema, event)
        sets = {position: constraint.ranges for position, constraint in constraints.items()}
        if X is None:
            return float(self._runner.gather(1, (), lambda _: joint.probability(sets))[0])
        with self._given(X, *sets) as reader:
            return self._runner.gather(
                reader.n_rows, (), lambda rows: joint.probability(sets, reader.numbers(rows)), 1
            )

    def condition(self, mapping: Mapping[Any, Any]) -> "TableDistribution":
        """The distribution given an event.

        Parameters
        ----------
        mapping : dict or Series
            The event, as `probability` takes it. A column that is held to one value drops out.
            One that is held to a range or a list stays, and rows outside it score -inf.

        Returns
        -------
        TableDistribution

        Raises
        ------
        ValueError
            If a column or a category is unknown, a range is reversed, a column never takes the
            values asked of it, or no column is left.

        Examples
        --------
        >>> import tfde_em
        >>> X = tfde_em.datasets.make_toy("8gaussians", 200, random_state=0)
        >>> model = tfde_em.GMMDensity(2, random_state=0).fit(X)
        >>> model.condition({0: 1.5}).sample(5).shape
        (5, 1)
        >>> bool((model.condition({0: (1.5, None)}).sample(5)[:, 0] >= 1.5).all())
        True
        """
        part = events.conditioned(self.model_, mapping)
        return TableDistribution(part, self.n_jobs, self.progress)


@final
class TableDistribution(Queries, Persistent):
    """A marginal or a conditional. It takes and returns only its own columns.

    After a fit on an array, those are numbered from 0 again.

    Examples
    --------
    >>> import tfde_em
    >>> X = tfde_em.datasets.make_toy("8gaussians", 200, random_state=0)
    >>> model = tfde_em.GMMDensity(2, random_state=0).fit(X)
    >>> model.marginal([1])
    TableDistribution(columns=[0])
    """

    def __init__(self, model: Model, n_jobs: int | None, progress: Progress) -> None:
        self._fitted = model
        self.n_jobs = n_jobs
        self.progress = progress

    def _arguments(self) -> io.Fields:
        return {"n_jobs": self.n_jobs, "progress": self.progress}

    @classmethod
    def _from_arguments(cls, arguments: io.Fields) -> Self:
        blank = cls.__new__(cls)
        blank.n_jobs, blank.progress = arguments["n_jobs"], arguments["progress"]
        return blank

    def __repr__(self) -> str:
        return f"TableDistribution(columns={self.columns_!r})"

    def __str__(self) -> str:
        return f"A distribution of {len(self.columns_)} columns\n{self.model_.account()}"


@dataclass(frozen=True)
class _Task:
    """Scores a partition quietly, on one of a Dask worker's threads."""

    model: Model
    owner: str

    def scores(self, part: Any) -> Floats:
        runner = QueryRunner((self.model.joint.latent,), 1, False, self.owner)
        return row_scores(self.model, runner, self.model.schema.read(part, self.owner))

    def total(self, part: Any) -> tuple[float, int]:
        return float(self.scores(part).sum()), len(part)


def row_scores(model: Model, runner: QueryRunner, reader: Reader) -> Floats:
    joint = model.joint
    return runner.gather(reader.n_rows, (), lambda rows: joint.log_density(reader.numbers(rows)))


def _by_cell(query: Callable[[Floats], Floats], runner: QueryRunner, reader: Reader) -> Floats:
    width = runner.width
    return runner.gather(reader.n_rows, (width,), lambda rows: query(reader.numbers(rows)), width)


def filler(model: Model, strategy: str, random_state: arguments.Seed) -> Fill:
    if arguments.one_of("strategy", strategy, *STRATEGIES) != "sample":
        return quantile_filler(model, 0.5 if strategy == "median" else None)
    seed = model.next_seed(random_state)
    return lambda raw, rows: model.joint.draw_gaps(raw, chunk_generator(seed, rows))


def quantile_filler(model: Model, level: float | None) -> Fill:
    """A quantile, or else the mean, in each numeric gap, and the mode in others."""
    return lambda raw, _: model.joint.fill_gaps(raw, level)


def fill_table(runner: QueryRunner, reader: Reader, fill: Fill) -> Any:
    return reader.filled(fill_rows(runner, reader.n_rows, reader.numbers, fill))


def fill_rows(
    runner: QueryRunner, n_rows: int, read: Callable[[slice], Floats], fill: Fill
) -> Floats:
    """The rows with their gaps taken from `fill`, which sees each chunk's rows that have any."""

    def answer(rows: slice) -> Floats:
        raw = read(rows)
        # A NaN spreads to its row's sum.
        if len(gappy := np.flatnonzero(np.isnan(np.einsum("ij->i", raw)))):
            raw[gappy] = fill(raw.take(gappy, axis=0), rows)
        return raw

    return runner.gather(n_rows, (runner.width,), answer, runner.width / 3)

"""The queries on tables that fitted models, marginals and conditionals all answer."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.distributions import queries
from tfde_em.distributions.base import Distribution
from tfde_em.encodings.encoder import Encoder
from tfde_em.estimators import arguments
from tfde_em.estimators.progress import progress_bar
from tfde_em.estimators.protocol import Persistent, not_fitted
from tfde_em.io import require
from tfde_em.limits import check_result
from tfde_em.tables import Reader, Schema, is_dask
from tfde_em.workers import Workers, chunks, serial_blas

_TABLE_SLOTS = 1 << 21  # of conditionals in one chunk
_CALLS_A_CHUNK = 4


class Model(NamedTuple):
    """A distribution, and how its columns map to a user's."""

    schema: Schema
    encoder: Encoder
    distribution: Distribution
    generator: np.random.Generator  # for draws that bring no seed

    @classmethod
    def penalised(
        cls,
        schema: Schema,
        encoder: Encoder,
        distribution: Distribution,
        generator: np.random.Generator,
    ) -> "Model":
        """A model in which an unseen category is less likely than any level can be."""
        if encoder.levels.any():
            encoder = encoder.with_penalties(distribution.least_probabilities())
        return cls(schema, encoder, distribution, generator)

    def encode_row(self, mapping: Mapping[Any, Any]) -> Floats:
        """One encoded row, with gaps in the columns that `mapping` leaves out."""
        raw = np.full((1, self.schema.n_columns), np.nan)
        positions, values = self.schema.encode_row(mapping)
        raw[0, positions] = values
        return self.encoder.encode(raw)[0][0]


class Queries(Persistent):
    """Columns are names after a fit on a frame, and positions after a fit on an array.

    NaN, None or null is a missing cell, which every query marginalises exactly.
    """

    n_jobs: int | None
    progress: Any
    _fitted: Model

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    @property
    def model_(self) -> Model:
        if "_fitted" not in vars(self):
            raise not_fitted(self)
        return self._fitted

    def _state(self) -> dict[str, Any]:
        return self.model_._asdict()

    def _restore(self, state: dict[str, Any]) -> None:
        model = Model(*(state[name] for name in Model._fields))
        require(
            all(map(isinstance, model, (Schema, Encoder, Distribution, np.random.Generator))),
            "a model needs a schema, an encoder, a distribution and a generator",
        )
        require(
            np.array_equal(model.schema.levels, model.distribution.levels)
            and np.array_equal(model.schema.levels, model.encoder.levels),
            "the distribution's columns and levels are not the schema's",
        )
        self._fitted = model

    @property
    def n_features_in_(self) -> int:
        return self.model_.schema.n_columns

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The columns' names, if all are strings."""
        if not all(isinstance(label, str) for label in self.columns_):
            raise AttributeError(
                "feature_names_in_ needs a fit on a frame whose names are strings."
            )
        return np.array(self.columns_, dtype=object)

    @property
    def columns_(self) -> list[Any]:
        """The columns' names, or their positions."""
        return list(self.model_.schema.labels)

    @property
    def categories_(self) -> dict[Any, list[Any]]:
        """The levels of each categorical column."""
        return self.model_.schema.categories

    def _read(self, X: Any) -> Reader:
        return self.model_.schema.read(X, type(self).__name__)

    def _block(self, reader: Reader, rows: slice) -> Floats:
        return self.model_.encoder.encode(reader.numbers(rows))[0]

    def _gather(
        self,
        n_rows: int,
        shape: tuple[int, ...],
        answer: Callable[[slice], Floats],
        wanted: float = 0,
        members: Sequence[Distribution] = (),
    ) -> Floats:
        """Answer chunks of rows on all threads. `wanted` cells of a row get their conditionals.

        `members` are the distributions that `answer` asks, if they are not the model's own.
        """
        distribution, width = self.model_.distribution, self.model_.schema.n_columns
        most = int(_TABLE_SLOTS / (wanted * distribution.cell_slots)) if wanted else 1 << 16
        members = members or [member for member, _ in distribution.parts()]
        cost = sum(member.cost for member in members) * (4 if wanted else 1) + 20 * width
        # Threads queue for the GIL between kernels, so many members need longer chunks.
        parts = chunks(n_rows, cost / max(1, len(members) / _CALLS_A_CHUNK), width, most)
        if len(parts) == 1:
            return answer(parts[0])
        check_result(n_rows, int(np.prod(shape)))
        result = np.empty((n_rows, *shape))
        with (
            Workers(arguments.jobs(self.n_jobs)) as workers,
            progress_bar(self.progress, type(self).__name__, "chunks", len(parts)) as advance,
            serial_blas(),
        ):

            def store(rows: slice) -> None:
                result[rows] = answer(rows)
                advance()

            workers.map(store, parts)
        return result

    def _seeder(self, random_state: Any) -> Callable[[slice], np.random.Generator]:
        """A generator for each chunk, so that draws do not depend on the threads."""
        rng = self.model_.generator if random_state is None else arguments.generator(random_state)
        seed = int(rng.integers(2**63))
        return lambda rows: np.random.default_rng([seed, rows.start])

    def _position(self, column: Any, categorical: bool) -> int:
        position = self.model_.schema.position(column)
        if bool(self.model_.schema.levels[position]) != categorical:
            kind, others = (
                ("numeric", "quantile or cdf") if categorical else ("categorical", "probabilities")
            )
            raise ValueError(f"Column {column!r} is {kind}: use {others}.")
        return position

    def _for_tasks(self) -> Self:
        """The model as it is now, to run quietly on one of a Dask worker's threads."""
        _, twin = self.model_, copy.copy(self)
        twin.n_jobs, twin.progress = 1, False
        return twin

    def score_samples(self, X: Any) -> Floats:
        """The log density of each row's observed cells, in the data's own units: shape (rows,).

        A Dask array gives a lazy Dask array, and a Dask frame a lazy series.
        """
        if is_dask(X):
            from tfde_em.tables.partitions import Partitions

            return Partitions(X).map_rows(self._for_tasks().score_samples)
        reader, distribution = self._read(X), self.model_.distribution

        def answer(rows: slice) -> Floats:
            block, offsets = self.model_.encoder.encode(reader.numbers(rows))
            return queries.log_density(distribution, block) + offsets

        return self._gather(reader.n_rows, (), answer)

    def _total_score(self, X: Any) -> tuple[float, int]:
        """The sum of the rows' scores, and their number."""
        if is_dask(X):
            from tfde_em.tables.partitions import Partitions

            total, count = Partitions(X).fold(
                self._for_tasks()._total_score, partial(np.sum, axis=0)
            )
            return float(total), int(count)
        scores = self.score_samples(X)
        return float(scores.sum()), len(scores)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`. `y` is ignored."""
        total, count = self._total_score(X)
        return total / count

    def score_cells(self, X: Any) -> Any:
        """log p(cell given the rest of its row), as a table like `X`; NaN for a missing cell."""
        reader, (schema, encoder, distribution, _) = self._read(X), self.model_

        def answer(rows: slice) -> Floats:
            raw = reader.numbers(rows)
            scores = queries.cell_scores(distribution, encoder.encode(raw)[0])
            scores = scores - np.log(encoder.scales)
            unseen = encoder.unseen(raw)
            return scores if unseen is None else np.where(unseen, unseen, scores)

        return reader.labelled(
            self._gather(reader.n_rows, (schema.n_columns,), answer, schema.n_columns)
        )

    def surprise(self, X: Any) -> Any:
        """-log of each cell's tail probability given the rest of its row, as a table like `X`.

        Unlike `score_cells` it has no units, so the largest in a row is the cell to blame. A
        number's tail is two-sided; a category's is the mass of the levels that are no likelier. A
        missing cell gets NaN.
        """
        reader = self._read(X)
        return reader.labelled(self._surprises(reader))

    def _surprises(self, reader: Reader) -> Floats:
        schema, encoder, distribution, _ = self.model_

        def answer(rows: slice) -> Floats:
            raw = reader.numbers(rows)
            block = encoder.encode(raw)[0]
            surprises = queries.cell_surprises(distribution, block, encoder.resolutions)
            unseen = encoder.unseen(raw)
            return surprises if unseen is None else np.where(unseen, -unseen, surprises)

        return self._gather(reader.n_rows, (schema.n_columns,), answer, schema.n_columns)

    def sample(self, n: int = 1, random_state: Any = None) -> Any:
        """`n` independent rows, as the kind of table that was fitted."""
        model, n, seeder = self.model_, arguments.whole_number("n", n), self._seeder(random_state)
        check_result(n, model.schema.n_columns)

        def answer(rows: slice) -> Floats:
            count, steps = rows.stop - rows.start, model.encoder.steps
            return model.encoder.decode(model.distribution.sample(count, steps, seeder(rows)))

        return model.schema.decode(self._gather(n, (model.schema.n_columns,), answer))

    def impute(self, X: Any, strategy: str = "mean", random_state: Any = None) -> Any:
        """A copy of `X` with its gaps filled, given each row's observed cells.

        `strategy` is "mean", "median", or "sample" for one joint draw of a row's gaps. A category
        gets its mode unless sampled.
        """
        return self._impute(self._read(X), strategy, random_state)

    def _impute(self, reader: Reader, strategy: str, random_state: Any) -> Any:
        if arguments.one_of("strategy", strategy, "mean", "median", "sample") == "median":
            return self._impute_quantile(reader, 0.5)
        distribution, steps = self.model_.distribution, self.model_.encoder.steps
        if strategy == "sample":
            seeder = self._seeder(random_state)
            return self._fill(
                reader, lambda block, rows: distribution.draw(block, steps, seeder(rows))
            )
        return self._fill(
            reader, lambda block, _: queries.impute_means(distribution, block), means=True
        )

    def _impute_quantile(self, reader: Reader, level: float) -> Any:
        distribution, steps = self.model_.distribution, self.model_.encoder.steps
        return self._fill(
            reader, lambda block, _: queries.impute_quantiles(distribution, block, level, steps)
        )

    def _fill(
        self, reader: Reader, fill: Callable[[Floats, slice], Floats], means: bool = False
    ) -> Any:
        """The table with its gaps taken from `fill`, which sees each chunk's rows that have any."""
        width, distribution = self.model_.schema.n_columns, self.model_.distribution
        encoder = self.model_.encoder
        wanted = width / 3 / (len(distribution.parts()) if means else 1)

        def answer(rows: slice) -> Floats:
            block = encoder.encode(reader.numbers(rows))[0]
            # A NaN spreads to its row's sum.
            if len(gappy := np.flatnonzero(np.isnan(np.einsum("ij->i", block)))):
                block[gappy] = fill(block.take(gappy, axis=0), rows)
            return encoder.decode(block, means)

        return reader.filled(self._gather(reader.n_rows, (width,), answer, wanted))

    def quantile(self, X: Any, column: Any, q: Any) -> np.ndarray:
        """Quantiles of a numeric column given each row's other cells: shape (rows, len(q)).

        A single `q` gives shape (rows,). Dates come back as datetime64, in UTC if they have a zone.
        """
        position, reader, model = (
            self._position(column, categorical=False),
            self._read(X),
            self.model_,
        )
        levels = np.array(q, dtype=np.float64, ndmin=1)
        if levels.ndim > 1 or not levels.size or not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"q must be one or more probabilities from 0 to 1, not {q!r}.")

        def answer(rows: slice) -> Floats:
            posterior = queries.posterior(model.distribution, self._block(reader, rows), position)
            return queries.quantiles(posterior, levels, model.encoder.steps[position])

        found = self._gather(reader.n_rows, levels.shape, answer, 1)
        found = model.encoder.select([position]).decode(found.reshape(-1, 1)).reshape(found.shape)
        return model.schema.decode_column(position, found if np.ndim(q) else found[:, 0])

    def cdf(self, X: Any, column: Any) -> Floats:
        """P(column <= the row's own cell) given the row's other cells: shape (rows,).

        It is NaN where that cell is missing.
        """
        position, reader, model = (
            self._position(column, categorical=False),
            self._read(X),
            self.model_,
        )
        step, lowest = model.encoder.steps[position], model.encoder.lowest[position]

        def answer(rows: slice) -> Floats:
            return queries.cdf(
                model.distribution, self._block(reader, rows), position, step, lowest
            )

        return self._gather(reader.n_rows, (), answer, 1)

    def probabilities(self, X: Any, column: Any) -> Floats:
        """A categorical column's levels given each row's other cells: shape (rows, levels).

        The levels are in the order of `categories_[column]`.
        """
        position, reader, model = (
            self._position(column, categorical=True),
            self._read(X),
            self.model_,
        )

        def answer(rows: slice) -> Floats:
            return queries.posterior(
                model.distribution, self._block(reader, rows), position
            ).probabilities()

        return self._gather(reader.n_rows, (model.schema.levels[position],), answer, 1)

    def marginal(self, columns: Any) -> "TableDistribution":
        """The distribution of some columns, in the order given."""
        schema = self.model_.schema
        keep = [
            schema.position(column)
            for column in (columns if arguments.is_sequence(columns) else [columns])
        ]
        if not keep or len(set(keep)) < len(keep):
            raise ValueError(f"marginal needs one or more different columns, not {columns!r}.")
        return self._restricted(keep, np.full(schema.n_columns, np.nan))

    def condition(self, mapping: Mapping[Any, Any]) -> "TableDistribution":
        """The distribution of the other columns, given values for some."""
        evidence = self.model_.encode_row(mapping)
        if not np.isnan(evidence).any():
            raise ValueError("condition leaves no column: every one was given a value.")
        return self._restricted(np.flatnonzero(np.isnan(evidence)).tolist(), evidence)

    def _restricted(self, keep: list[int], evidence: Floats) -> "TableDistribution":
        schema, encoder, distribution, rng = self.model_
        restricted = distribution.restrict(np.array(keep), evidence)[0]
        return TableDistribution(
            Model(schema.select(keep), encoder.select(keep), restricted, rng),
            self.n_jobs,
            self.progress,
        )


class TableDistribution(Queries):
    """A marginal or a conditional. It takes and returns only its own columns.

    After a fit on an array, those are numbered from 0 again.
    """

    def __init__(self, model: Model, n_jobs: int | None, progress: Any) -> None:
        self._fitted, self.n_jobs, self.progress = model, n_jobs, progress

    def _arguments(self) -> dict[str, Any]:
        return {"n_jobs": self.n_jobs, "progress": self.progress}

    @classmethod
    def _from_arguments(cls, arguments: dict[str, Any]) -> Self:
        blank = cls.__new__(cls)
        blank.n_jobs, blank.progress = arguments["n_jobs"], arguments["progress"]
        return blank

    def __repr__(self) -> str:
        return f"TableDistribution(columns={self.columns_!r})"

"""What the paper's four families share."""

import copy
from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar, Literal, Self

import numpy as np

from tfde_em import arguments, io
from tfde_em.arguments import is_word
from tfde_em.arrays import Floats, Integers
from tfde_em.data.batch import Batch
from tfde_em.data.reading import encoded, later_chunk, open_raw, with_draws
from tfde_em.data.rows import Split
from tfde_em.data.sampling import sample_size
from tfde_em.data.table import PreparedTable
from tfde_em.distributions.base import Distribution, Prior, Trainable
from tfde_em.distributions.gaussian.mixture import GaussianMixture
from tfde_em.distributions.warped import unwarped, warped
from tfde_em.encodings.spline import View
from tfde_em.encodings.views import Views
from tfde_em.estimators import density
from tfde_em.estimators.density import Density, FitRecord
from tfde_em.fitted import parameters
from tfde_em.fitting.families import Family, Rank
from tfde_em.fitting.loop import Settings
from tfde_em.fitting.online import Stream
from tfde_em.progress import Work, working
from tfde_em.selection.family_fit import FamilyFit, refit
from tfde_em.tables import Schema, Table, is_dask

PARAMETERS = f"""Parameters
    ----------
    rank : int or "auto"
        The number of states or components. "auto" doubles it while held-out rows gain.
    solver : "em" or "adam"
        "adam" is the paper's mini-batch maximum likelihood.
    learning_rate : float
        Adam's step.
    init : "kmeans", "random" or a fitted model of this class
        A model also brings its rank, order and encoding.
    n_starts : int
        The random draws of which `init="random"` takes the best.
    n_init : int
        Whole fits, of which the best is kept.
    prior : float or "auto"
        The strength of the priors: 1 for EM and 0 for Adam by default. 0 is maximum likelihood.
    max_iter : int
        The most passes over the rows.
    tol : float or None
        The least gain in mean log-likelihood that counts. None runs every pass and keeps the last.
    batch_size : int, "auto" or None
        Rows for each update. None is full-batch.
    {density.PARAMETERS}"""


@dataclass(eq=False, repr=False)
class FamilyDensity(Density):
    rank: int | Sequence[int] | str = "auto"
    _: KW_ONLY
    solver: str = "em"
    learning_rate: float = 3e-4
    init: "str | FamilyDensity" = "kmeans"
    n_starts: int = 500
    n_init: int = 1
    prior: float | str = "auto"
    max_iter: int = 200
    tol: float | None = 1e-3
    batch_size: int | Literal["auto"] | None = "auto"

    _distribution_class: ClassVar[type[Trainable]]

    def _family(self, schema: Schema, levels: Integers, sample: Batch) -> Family:
        raise NotImplementedError

    def _fixed_rank(self) -> Rank:
        return arguments.whole_number("rank", self.rank, also=" or 'auto'")

    @property
    def _searches(self) -> bool:
        return is_word(self.rank, "auto") and isinstance(self.init, str)

    def _check_arguments(self, X: object = None) -> None:
        super()._check_arguments(X)
        rank = None if is_word(self.rank, "auto") else self._fixed_rank()
        init = self.init
        if not is_word(init, "kmeans", "random"):
            if not isinstance(init, type(self)) or not init.__sklearn_is_fitted__():
                name = type(self).__name__
                raise ValueError(
                    f"init must be 'kmeans', 'random' or a fitted {name}, not {init!r}."
                )
            sizes = (rank,) if not isinstance(rank, tuple) or len(set(rank)) > 1 else rank
            if rank is not None and any(size != init.rank_ for size in sizes):
                raise ValueError(f"rank is {rank}, but init has rank {init.rank_}.")
        arguments.whole_number("n_starts", self.n_starts)
        arguments.whole_number("n_init", self.n_init)
        if self._settings(np.empty(0)).solver == "adam" and is_dask(X):
            raise ValueError(
                "Adam takes many small steps, and each would be a round on a Dask table. "
                "Use solver='em', or fit a sample in memory."
            )

    def _settings(self, floors: Floats, work: Work | None = None) -> Settings:
        solver = arguments.one_of("solver", self.solver, "em", "adam")
        strength = float(solver == "em") if is_word(self.prior, "auto") else self.prior
        size, tol = self.batch_size, self.tol
        if size is not None and not is_word(size, "auto"):
            size = arguments.whole_number("batch_size", size, also=", 'auto' or None")
        settings = Settings(
            Prior(floors, arguments.number("prior", strength, zero=True, also=" or 'auto'")),
            solver=solver,
            learning_rate=arguments.number("learning_rate", self.learning_rate),
            batch_size=size,
            max_iter=arguments.whole_number("max_iter", self.max_iter),
            tol=None if tol is None else arguments.number("tol", tol, zero=True, also=" or None"),
        )
        return replace(settings, workers=work.workers, on_pass=work.advance) if work else settings

    @property
    def _searches_order(self) -> bool:
        return False

    def _view(self, table: PreparedTable, sample: Batch) -> View:
        views = Views(table.encoder, sample.values, sample.weights)
        return views.for_family(correlated=self._distribution_class is GaussianMixture)

    def _train(
        self, table: PreparedTable, split: Split, work: Work, rng: np.random.Generator
    ) -> tuple[Distribution, FitRecord]:
        origin: Family | Trainable
        if isinstance(self.init, str):
            view = self._view(table, split.rows.sample)
            split = split.warped(view)
            origin = self._family(table.schema, view.levels(table.schema.levels), split.rows.sample)
        else:
            view = unwarped(self.init.model_.distribution)[1]
            split = split.warped(view)
            origin = parameters.trainable(self.init.model_)
        run = FamilyFit(
            origin,
            rank=None if is_word(self.rank, "auto") else self._fixed_rank(),
            random_starts=self.n_starts if is_word(self.init, "random") else 0,
            n_init=self.n_init,
            adapts_prior=is_word(self.prior, "auto"),
            searches_order=self._searches_order,
            stops_early=self.validation_fraction is not None,
        ).run(split, self._settings(view.floors(table.encoder.floors), work), rng)
        return warped(run.model, view), FitRecord(run.history, run.converged, table.n_rows)

    def partial_fit(self, X: Table, y: object = None) -> Self:
        """Learn from one more chunk of a shuffled stream.

        The first chunk, or an earlier `fit`, fixes the rank, the order and the levels. A chunk
        with numbers that the model could not draw has it learn those columns again. Each
        later chunk adds one entry to `history_.train`.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)
        y : ignored

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If a later chunk has a new category or other columns. The model is then unchanged.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X)
        model = self.model_
        record = self._record
        name = type(self).__name__
        distribution: Trainable = parameters.trainable(model)
        # A copy of the generator, so that a refused or interrupted chunk changes nothing.
        rng = copy.deepcopy(model.generator) or arguments.generator(self.random_state)
        with working(self.n_jobs, self.progress, name) as work:
            raw = later_chunk(open_raw(model.schema, name, X).in_memory())
            table = PreparedTable(raw, model.encoder)
            stream = None
            if table.foreseen():
                view = unwarped(model.distribution)[1]
                settings = self._settings(view.floors(model.encoder.floors), work)
                rows = table.split(None, rng).rows.warped(view)
                stream = vars(self)["_stream"]
                if stream is None or not stream.follows(settings):
                    stream = Stream.after(distribution, record.n_rows, settings, rng)
                stream, distribution, log_likelihood = stream.learn(
                    distribution, rows, settings, rng
                )
            else:
                table = self._relearned(table, record.n_rows, rng)
                rows = table.split(None, rng).rows
                view = self._view(table, rows.sample)
                settings = self._settings(view.floors(table.encoder.floors), work)
                levels = view.levels(table.schema.levels)
                run = refit(distribution, levels, rows.warped(view), settings, rng)
                distribution, log_likelihood = run.model, run.merit
        history = record.history._replace(train=np.append(record.history.train, log_likelihood))
        record = FitRecord(history, False, record.n_rows + raw.n_rows)
        return self._adopt(table, warped(distribution, view), record, rng, stream)

    def _relearned(
        self, chunk: PreparedTable, seen: int, rng: np.random.Generator
    ) -> PreparedTable:
        """A chunk under new encodings, beside draws that stand in for the rows before it."""
        count = min(seen, sample_size(chunk.schema.n_columns) // 4, 50_000)
        both = with_draws(chunk.raw, self.model_.joint.sample(count, rng), seen)
        return encoded(both, self.encoding == "plain", self.bounds)

    def _restore(self, state: io.Fields) -> None:
        super()._restore(state)
        parameters.check_family(self.model_, self._distribution_class, type(self).__name__)

    @property
    def rank_(self) -> Rank:
        """The rank that was given or chosen; a tuple if a chain's bonds differ."""
        return parameters.rank(self.model_)

    @property
    def order_(self) -> np.ndarray:
        """The columns in the order that the model holds them, as along a chain."""
        return self._labels(parameters.order(parameters.trainable(self.model_)))

    @property
    def weights_(self) -> Floats | list[Floats]:
        """A mixture's, of shape (component,); a chain's p(next state given state), by column.

        A chain has one (state, next state) array for each column of `order_`. A ring's last has
        all ones.
        """
        return parameters.weights(self.model_)

    @property
    def means_(self) -> Floats | list[Floats | None]:
        """In the data's units: (component, column) for a mixture, and like `weights_` for a chain.

        A categorical column has NaN in a mixture, and None in a chain.
        """
        return parameters.moments(self.model_, parameters.MEANS)

    @property
    def scales_(self) -> Floats | list[Floats | None]:
        """Standard deviations, arranged like `means_`."""
        return parameters.moments(self.model_, parameters.SCALES)

    @property
    def level_probabilities_(self) -> dict[Hashable, Floats]:
        """By categorical column: (component, level), or for a chain (state, next state, level)."""
        return parameters.level_probabilities(self.model_)

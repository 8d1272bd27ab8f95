"""The fit that the paper's four families share."""

import copy
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.data.batch import Batch
from tfde_em.distributions.base import Distribution, Prior, Trainable
from tfde_em.encodings.encoder import Encoder
from tfde_em.estimators import arguments
from tfde_em.estimators.arguments import is_word
from tfde_em.estimators.density import Density, Record
from tfde_em.estimators.queries import Model
from tfde_em.estimators.training import Training, gather, widened
from tfde_em.fitting.families import Family, Rank
from tfde_em.fitting.loop import Run, Settings, fit, polish
from tfde_em.fitting.online import Stream
from tfde_em.selection.rank_search import RankSearch
from tfde_em.tables import Schema
from tfde_em.workers import Workers, serial_blas

_MOST_ADAM_RANK = 32

PARAMETERS = """
    Parameters
    ----------
    rank : int or "auto"
        An integer is exactly the paper's model. "auto" doubles the rank while held-out rows gain.
    solver : "em" or "adam"
        "adam" is the paper's mini-batch maximum likelihood, at `learning_rate`.
    init : "kmeans", "random" or a fitted model of this class
        "random" is the best of `n_starts` draws. A model also brings its rank, order and scaling.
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
    validation_fraction : float or None
        The share of rows held out for early stopping and selection. They return for a last refit.
    categorical : list of columns, optional
        Numeric columns to treat as categories.
    random_state : int, generator or None
    n_jobs : int or None
        Threads; all cores by default. The result is the same for any number.
    progress : bool or "auto"
"""


class FamilyDensity(Density):
    _stream: Stream | None

    def __init__(
        self,
        rank: Any = "auto",
        *,
        solver: str = "em",
        learning_rate: float = 3e-4,
        init: Any = "kmeans",
        n_starts: int = 500,
        n_init: int = 1,
        prior: Any = "auto",
        max_iter: int = 200,
        tol: float | None = 1e-3,
        batch_size: Any = "auto",
        validation_fraction: float | None = 0.1,
        categorical: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        progress: Any = "auto",
    ) -> None:
        self.rank, self.solver, self.learning_rate, self.prior = rank, solver, learning_rate, prior
        self.init, self.n_starts, self.n_init = init, n_starts, n_init
        self.max_iter, self.tol, self.batch_size = max_iter, tol, batch_size
        self.validation_fraction, self.categorical = validation_fraction, categorical
        self.random_state, self.n_jobs, self.progress = random_state, n_jobs, progress

    @abstractmethod
    def _recipe(self, training: Training) -> Family: ...

    def _fixed_rank(self) -> Rank:
        return arguments.whole_number("rank", self.rank, also=" or 'auto'")

    @property
    def _trainable(self) -> Any:
        return self.model_.distribution

    @property
    def rank_(self) -> Rank:
        """The rank that was given or chosen."""
        return int(self._trainable.rank)

    @property
    def order_(self) -> np.ndarray:
        """The columns in the order that the model holds them."""
        return self._labels(range(self.n_features_in_))

    @property
    def _continues(self) -> bool:
        return not isinstance(self.init, str)

    @property
    def _searches(self) -> bool:
        return is_word(self.rank, "auto") and not self._continues

    def _inherited_columns(self) -> tuple[Schema, Encoder] | None:
        return self.init.model_[:2] if self._continues else None

    def _check_arguments(self) -> None:
        super()._check_arguments()
        rank = None if is_word(self.rank, "auto") else self._fixed_rank()
        if not is_word(self.init, "kmeans", "random"):
            if type(self.init) is not type(self) or not self.init.__sklearn_is_fitted__():
                name = type(self).__name__
                raise ValueError(
                    f"init must be 'kmeans', 'random' or a fitted {name}, not {self.init!r}."
                )
            sizes = (rank,) if not isinstance(rank, tuple) or len(set(rank)) > 1 else rank
            if rank is not None and any(size != self.init.rank_ for size in sizes):
                raise ValueError(f"rank is {rank}, but init has rank {self.init.rank_}.")
        arguments.whole_number("n_starts", self.n_starts)
        arguments.whole_number("n_init", self.n_init)
        self._settings(np.empty(0), Workers())

    def _settings(self, floors: Floats, workers: Workers) -> Settings:
        solver = arguments.one_of("solver", self.solver, "em", "adam")
        strength, size, tol = self.prior, self.batch_size, self.tol
        if is_word(strength, "auto"):
            strength = float(solver == "em")
        if size is not None and not is_word(size, "auto"):
            size = arguments.whole_number("batch_size", size, also=", 'auto' or None")
        return Settings(
            Prior(floors, arguments.number("prior", strength, zero=True, also=" or 'auto'")),
            solver,
            arguments.number("learning_rate", self.learning_rate),
            size,
            arguments.whole_number("max_iter", self.max_iter),
            None if tol is None else arguments.number("tol", tol, zero=True, also=" or None"),
            workers,
        )

    def _train(
        self,
        training: Training,
        workers: Workers,
        on_pass: Callable[[], object],
        rng: np.random.Generator,
    ) -> tuple[Distribution, Record]:
        settings = replace(self._settings(training.encoder.floors, workers), on_pass=on_pass)
        recipe = None if self._continues else self._recipe(training)
        runs = (self._run(recipe, training, settings, rng) for _ in range(self.n_init))
        # Adam can overflow. The fit then stops at its best pass, or is refused below.
        with np.errstate(all="ignore" if self.solver == "adam" else None):
            run, settings = max(runs, key=lambda found: found[0].merit)
        if not np.isfinite(run.merit):
            raise ValueError(
                "The log-likelihood is not finite. Lower learning_rate, or raise prior."
            )
        model, refits = run.model, self.validation_fraction is not None and self.tol is not None
        if training.rows.drawn_from or (refits and training.borrowed and training.held_out):
            model = polish(model, training.all_rows(), settings, rng)
        return model, Record(run.history, run.converged, training.n_rows)

    def _run(
        self,
        recipe: Family | None,
        training: Training,
        settings: Settings,
        rng: np.random.Generator,
    ) -> tuple[Run, Settings]:
        """One whole fit, and the settings under which it ended."""
        _, _, rows, held_out, borrowed = training
        if recipe is None:
            return fit(self.init._trainable, rows, held_out, settings, rng), settings
        start = partial(self._start, recipe, rows.sample, settings, rng)
        if not self._searches or held_out is None:
            model = start(1 if self._searches else self._fixed_rank())
            return fit(model, rows, held_out, settings, rng), settings
        if self.solver == "em":
            search = RankSearch(
                recipe, rows, held_out, settings, start, rng, is_word(self.prior, "auto")
            )
            search.run()
            settings = search.settings
        else:
            # EM chooses Adam's rank and start, since Adam would take minutes on each rung.
            by_em = replace(settings, prior=settings.prior._replace(strength=1.0), solver="em")
            search = RankSearch(
                recipe, rows, held_out, replace(by_em, batch_size="auto"), start, rng
            )
            search.run(most=_MOST_ADAM_RANK)
        if borrowed and self.validation_fraction is None:
            rows, held_out = rows.rejoined(held_out), None
        elif self.solver == "em":
            return search.finish(), settings
        return fit(search.best.model, rows, held_out, settings, rng), settings

    def _start(
        self,
        recipe: Family,
        sample: Batch,
        settings: Settings,
        rng: np.random.Generator,
        rank: Rank,
    ) -> Trainable:
        recipe.check(rank)
        if self.init == "kmeans":
            return recipe.kmeans(sample, rank, settings.prior, rng)
        floors = settings.prior.floors
        return recipe.best_random(sample, rank, floors, self.n_starts, settings.workers, rng)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Learn from one more chunk of a shuffled stream.

        The first chunk, or an earlier `fit`, fixes the rank, the order, the scaling and the levels.
        Each later chunk adds one entry to `history_.train`.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X)
        # A copy of the generator, so that a refused or interrupted chunk changes nothing.
        schema, encoder = self.model_.schema, self.model_.encoder
        rng = copy.deepcopy(self.model_.generator)
        model, record, reader = self._trainable, self._record, self._read(X)
        with Workers(arguments.jobs(self.n_jobs)) as workers, serial_blas():
            settings = self._settings(encoder.floors, workers)
            schema, encoder = widened(schema, encoder, reader)
            rows = gather(reader, encoder, None, lambda _: 0, rng)[0]
            stream = self._stream
            if stream is None or not stream.follows(settings):
                stream = Stream.after(model, record.n_rows, settings, rng)
            stream, model, log_likelihood = stream.learn(model, rows, settings, rng)
        history = record.history._replace(train=np.append(record.history.train, log_likelihood))
        record = Record(history, False, record.n_rows + rows.n_rows)
        vars(self).update(
            _fitted=Model.penalised(schema, encoder, model, rng), _record=record, _stream=stream
        )
        return self

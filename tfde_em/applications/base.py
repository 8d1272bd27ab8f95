"""What the applications share: their common arguments, and the fitted density that they hold."""

from collections.abc import Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfde_em import io
from tfde_em.arguments import Seed, is_word
from tfde_em.arrays import Floats
from tfde_em.data.subjects import SubjectArgument
from tfde_em.data.table import PreparedTable
from tfde_em.distributions.base import Distribution
from tfde_em.distributions.ensemble import Ensemble
from tfde_em.estimators.auto import AutoDensity
from tfde_em.estimators.density import Density
from tfde_em.estimators.persistence import Persistent, not_fitted
from tfde_em.estimators.private import PrivateDensity
from tfde_em.estimators.protocol import Estimator
from tfde_em.estimators.queries import Queries, TableDistribution
from tfde_em.fitted.model import Model
from tfde_em.fitted.outside import ScreenedReader, screened
from tfde_em.fitted.runner import QueryRunner
from tfde_em.progress import Progress
from tfde_em.tables import Reader, is_dask

PARAMETERS = """random_state : int, generator or None
    n_jobs : int or None
    progress : bool or "auto"
        As for a density. Where they are set, they replace those of `density`."""
SUBJECTS = """subject : column, list of columns, "auto" or None
        The column that identifies a person, in a table with several rows for each. "auto" looks for
        it, and warns if it finds one. None says that the rows are independent.
    time : column, "auto" or None
        What orders a subject's rows. "auto" looks for a date or a column that numbers the visits.
        Without one, they are in the table's order."""


@dataclass(eq=False, repr=False, kw_only=True)
class Application(Estimator, Persistent):
    """A subclass is a dataclass with a `density` argument.

    Its `fit` ends with one call of `_adopt`, so that an interrupted fit changes nothing.
    """

    random_state: Seed = None
    n_jobs: int | None = None
    progress: Progress = "auto"

    def _template(self, density: object, effort: float = 1.0) -> Density:
        """An unfitted copy of `density`, or else an AutoDensity of this effort."""
        if isinstance(density, PrivateDensity):
            raise ValueError(
                f"{type(self).__name__} cannot take a PrivateDensity: it also learns from the rows "
                "themselves, so its results would not be private. Use the density's own queries, "
                "or fit this on the draws of Synthesizer(PrivateDensity(...))."
            )
        if density is not None and not isinstance(density, Density):
            raise TypeError(f"density must be one of tfde_em's densities or None, not {density!r}.")
        template = AutoDensity(effort) if density is None else density.__sklearn_clone__()
        return template.set_params(**self._shared_arguments())

    def _shared_arguments(self) -> dict[str, object]:
        """Those that replace a density's own."""
        shared = {name: getattr(self, name) for name in ("random_state", "n_jobs", "progress")}
        return {
            name: value
            for name, value in shared.items()
            if value is not None and not is_word(value, "auto")
        }

    @staticmethod
    def _with_subject(template: Density, subject: SubjectArgument) -> Density:
        """A subject that the density names is kept, unless the application names one too."""
        named = is_word(subject, "auto") and template.subject is not None
        return template if named else template.set_params(subject=subject)

    def _refuse_dask(self, X: Any) -> None:
        if is_dask(X):
            raise TypeError(
                f"{type(self).__name__} cannot fit a Dask table. Fit a sample of it in memory."
            )

    def _adopt(self, density: Queries, **attributes: object) -> None:
        """Take up the fitted density, and whatever else was learned."""
        vars(self).update(_fitted=density, **attributes)

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    @property
    def density_(self) -> Queries:
        """The fitted density of the table."""
        if "_fitted" not in vars(self):
            raise not_fitted(self)
        density: Queries = vars(self)["_fitted"]
        return density

    def _read(self, X: Any) -> Reader:
        return self.density_.model_.schema.read(X, type(self).__name__)

    def _given(self, X: Any, filling: bool = False) -> AbstractContextManager[ScreenedReader]:
        return screened(self.density_.model_, self._read(X), filling=filling)

    def _runner(self, *distributions: Distribution) -> QueryRunner:
        """For a query whose rows visit these distributions, or else that of `density_`."""
        density = self.density_
        visited = distributions or (density.model_.joint.latent,)
        return QueryRunner(visited, density.n_jobs, density.progress, type(self).__name__)

    @property
    def n_features_in_(self) -> int:
        """The number of columns, with any that are ignored."""
        return self.density_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The columns' names, if all are strings."""
        return self.density_.feature_names_in_

    @property
    def ignored_(self) -> list[Hashable]:
        """The columns that were left out of the model, such as identifiers and empty ones."""
        return self.density_.ignored_

    def _state(self) -> io.Fields:
        return {"density": self.density_}

    def _restore(self, state: io.Fields) -> None:
        self._adopt(checked_density(state["density"]))


def fit_copy(
    template: Density,
    table: PreparedTable,
    rng: np.random.Generator,
    validation: PreparedTable | None = None,
) -> Density:
    """One of several copies of a density, each with a seed of its own."""
    seed = None if template.random_state is None else int(rng.integers(2**63))
    return template.__sklearn_clone__().set_params(random_state=seed).fit(table, X_val=validation)


def held_density(
    distribution: Distribution, table: PreparedTable, template: Density, rng: np.random.Generator
) -> Queries:
    """A distribution that an application fitted itself, with all of a density's queries."""
    generator = None if template.random_state is None else rng
    model = Model.penalised(table.schema, table.encoder, distribution, generator)
    return TableDistribution(model, template.n_jobs, template.progress)


def checked_density(density: object) -> Queries:
    """A value from a file, which must be a fitted density."""
    if not (isinstance(density, Queries) and density.__sklearn_is_fitted__()):
        raise ValueError("its density is not fitted")
    return density


def check_same_columns(densities: list[Queries], groups: str) -> None:
    """Densities from a file can be mixed only if their columns agree."""
    levels = {tuple(density.model_.schema.levels) for density in densities}
    io.require(len(levels) == 1, f"the {groups}' densities differ in their columns")


def mix_densities(densities: list[Queries], weights: Floats) -> TableDistribution:
    """The density of the whole table, from those of its groups, which share one encoder."""
    first = densities[0].model_
    mixture = Ensemble.weighted((density.model_.distribution for density in densities), weights)
    model = Model.penalised(first.schema, first.encoder, mixture, first.generator)
    return TableDistribution(model, densities[0].n_jobs, densities[0].progress)

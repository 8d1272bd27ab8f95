"""What the applications share: the density that they hold."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from tfde_em.distributions.base import Distribution
from tfde_em.estimators.arguments import is_word
from tfde_em.estimators.auto import AutoDensity
from tfde_em.estimators.density import Density
from tfde_em.estimators.persistence import Persistent, not_fitted
from tfde_em.estimators.protocol import Estimator
from tfde_em.estimators.queries import Queries
from tfde_em.estimators.runner import QueryRunner
from tfde_em.io import require
from tfde_em.tables import Reader, is_dask

PARAMETERS = """random_state : int, generator or None
    n_jobs : int or None
    progress : bool or "auto"
        As for a density. Where they are set, they replace those of `density`."""


class Application(Estimator, Persistent):
    density: Density | None
    random_state: Any
    n_jobs: int | None
    progress: Any
    density_: Any

    def _new_density(self, effort: float = 1.0) -> Density:
        """An unfitted copy of `density`, or else an AutoDensity of this effort."""
        if self.density is not None and not isinstance(self.density, Density):
            raise TypeError(
                f"density must be one of tfde_em's densities or None, not {self.density!r}."
            )
        density = AutoDensity(effort) if self.density is None else self.density.__sklearn_clone__()
        shared = {name: getattr(self, name) for name in ("random_state", "n_jobs", "progress")}
        given = {
            name: value
            for name, value in shared.items()
            if value is not None and not is_word(value, "auto")
        }
        density.set_params(**given)._check_arguments()
        return density

    def _refuse_dask(self, X: Any) -> None:
        if is_dask(X):
            raise TypeError(
                f"{type(self).__name__} cannot fit a Dask table. Fit a sample of it in memory."
            )

    @property
    def _queries(self) -> Queries:
        if "density_" not in vars(self):
            raise not_fitted(self)
        return self.density_

    def _runner(self, *distributions: Distribution) -> QueryRunner:
        density = self._queries
        asked = distributions or (density.model_.distribution,)
        return QueryRunner(asked, density.n_jobs, density.progress, type(self).__name__)

    def _read(self, X: Any) -> Reader:
        return self._queries.model_.schema.read(X, type(self).__name__)

    @property
    def n_features_in_(self) -> int:
        return self._queries.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The columns' names, if all are strings."""
        return self._queries.feature_names_in_

    @property
    def ignored_(self) -> list[Hashable]:
        """The columns that were left out of the model, such as identifiers and empty ones."""
        return self._queries.ignored_

    def _state(self) -> dict[str, Any]:
        return {"density": self.density_}

    def _restore(self, state: dict[str, Any]) -> None:
        density = state["density"]
        require(
            isinstance(density, Queries) and density.__sklearn_is_fitted__(),
            "its density is not fitted",
        )
        self.density_ = density

"""The CP model and the full Gaussian mixture."""

from abc import abstractmethod
from typing import Any, final

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.distributions.cores import Cores
from tfde_em.estimators.family import PARAMETERS, FamilyDensity
from tfde_em.estimators.training import Training
from tfde_em.fitting.families import CPFamily, Family, GaussianFamily


class MixtureDensity(FamilyDensity):
    """Parameters are in the data's units, with NaN in the place of a categorical column."""

    @property
    @abstractmethod
    def _cores(self) -> Cores: ...

    @abstractmethod
    def _moments(self) -> tuple[Any, Any]:
        """The numeric columns' standardised means and scales, as (component, column)."""

    def _spread(self, numeric: Any) -> Floats:
        schema = self.model_.schema
        values = np.full((len(self.weights_), schema.n_columns), np.nan)
        values[:, schema.levels == 0] = numeric
        return values * self.model_.encoder.scales

    @property
    def weights_(self) -> Floats:
        """Shape (component,)."""
        return self._cores.start.copy()

    @property
    def means_(self) -> Floats:
        """Shape (component, column)."""
        return self._spread(self._moments()[0]) + self.model_.encoder.centers

    @property
    def scales_(self) -> Floats:
        """Standard deviations, of shape (component, column)."""
        return self._spread(self._moments()[1])

    @property
    def level_probabilities_(self) -> dict[Any, Floats]:
        """By categorical column: (component, level)."""
        schema, cores = self.model_.schema, self._cores
        return {
            schema.labels[j]: cores.leaves(m).T.copy()
            for j, m in cores.structure.core_of.items()
            if schema.levels[j]
        }


@final
class CPDensity(MixtureDensity):
    __doc__ = f"""A mixture of `rank` components in each of which the columns are independent.
    {PARAMETERS}"""

    def _recipe(self, training: Training) -> Family:
        return CPFamily(training.schema.levels, np.arange(training.schema.n_columns))

    @property
    def _cores(self) -> Cores:
        return self._trainable.cores

    def _moments(self) -> tuple[Any, Any]:
        leaves = [
            self._cores.leaves(j) for j in np.flatnonzero(self.model_.schema.levels == 0).tolist()
        ]
        means, scales = np.reshape(leaves, (-1, 2, len(self.weights_))).transpose(1, 2, 0)
        return means, scales


@final
class GMMDensity(MixtureDensity):
    __doc__ = f"""A mixture of `rank` Gaussians with full covariances.

    Categorical columns are independent of the others within a component.
    {PARAMETERS}"""

    def _recipe(self, training: Training) -> Family:
        return GaussianFamily(training.schema.levels, np.arange(training.schema.n_columns))

    @property
    def _cores(self) -> Cores:
        return self._trainable.mixture.cores

    def _moments(self) -> tuple[Any, Any]:
        return self._trainable.means, np.linalg.norm(self._trainable.factors, axis=2)

    @property
    def covariances_(self) -> Floats:
        """Shape (component, column, column)."""
        scale, columns = self.model_.encoder.scales, self._trainable.columns
        covariances = np.full((len(self.weights_), len(scale), len(scale)), np.nan)
        covariances[:, columns[:, None], columns] = self._trainable.covariances
        return covariances * np.outer(scale, scale)

"""The CP model and the full Gaussian mixture."""

from dataclasses import dataclass
from typing import final

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.data.batch import Batch
from tfde_em.distributions.cp import CP
from tfde_em.distributions.gaussian import GaussianMixture
from tfde_em.estimators import parameters
from tfde_em.estimators.family import PARAMETERS, FamilyDensity
from tfde_em.fitting.families import CPFamily, Family, GaussianFamily
from tfde_em.tables import Schema


@final
@dataclass(eq=False, repr=False)
class CPDensity(FamilyDensity):
    __doc__ = f"""A mixture of `rank` components in each of which the columns are independent.

    {PARAMETERS}

    Examples
    --------
    >>> import tfde_em
    >>> X = tfde_em.datasets.make_toy("8gaussians", 200, random_state=0)
    >>> tfde_em.CPDensity(8, random_state=0).fit(X).means_.shape
    (8, 2)
    """

    _distribution_class = CP

    def _family(self, schema: Schema, levels: Integers, sample: Batch) -> Family:
        return CPFamily(levels, np.arange(schema.n_columns))


@final
@dataclass(eq=False, repr=False)
class GMMDensity(FamilyDensity):
    __doc__ = f"""A mixture of `rank` Gaussians with full covariances.

    Categorical columns are independent of the others within a component.

    {PARAMETERS}

    Examples
    --------
    >>> import tfde_em
    >>> X = tfde_em.datasets.make_toy("8gaussians", 200, random_state=0)
    >>> tfde_em.GMMDensity(8, random_state=0).fit(X).covariances_.shape
    (8, 2, 2)
    """

    _distribution_class = GaussianMixture

    def _family(self, schema: Schema, levels: Integers, sample: Batch) -> Family:
        return GaussianFamily(levels, np.arange(schema.n_columns))

    @property
    def covariances_(self) -> Floats:
        """Shape (component, column, column), with NaN for a categorical column."""
        return parameters.covariances(self.model_)

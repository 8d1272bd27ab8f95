"""The CP model and the full Gaussian mixture."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, final

import numpy as np
from numpy.typing import ArrayLike

from tfde_em.arrays import Floats, Integers
from tfde_em.data.batch import Batch
from tfde_em.distributions.chains.cp import CP
from tfde_em.distributions.gaussian.mixture import GaussianMixture
from tfde_em.distributions.probabilities import normalise_logs
from tfde_em.distributions.warped import unwarped
from tfde_em.encodings.spline import View
from tfde_em.estimators.family import PARAMETERS, FamilyDensity
from tfde_em.estimators.queries import Queries
from tfde_em.fitted import parameters
from tfde_em.fitting.families import CPFamily, Family, GaussianFamily
from tfde_em.tables import Schema, Table

Mixture = CP | GaussianMixture


def component_logs(
    mixture: Mixture, block: Floats, highs: Floats | None = None, view: View | None = None
) -> Floats:
    """(row, component): log p(row, component), but for the slopes of the `view` that it sees."""
    if view:
        block, highs, _ = view.forward(block, highs)
    if isinstance(mixture, GaussianMixture):
        return mixture.log_joint(block, highs)
    return mixture.logits(block, None, highs)[:, : mixture.rank] * math.log(2)


class ComponentQueries(Queries):
    """The queries of a family in which each row comes from one component."""

    fit: Callable[..., Self]

    def _answer(
        self, X: Table, shape: tuple[int, ...], of_logs: Callable[[Floats], Floats]
    ) -> Floats:
        encoder = self.model_.encoder
        mixture, view = unwarped(self.model_.distribution)
        assert isinstance(mixture, Mixture)

        def answer(rows: slice) -> Floats:
            block, highs, *_ = encoder.encode(reader.numbers(rows))
            return of_logs(component_logs(mixture, block, highs, view))

        with self._given(X) as reader:
            return self._runner.gather(reader.n_rows, shape, answer, wanted=1)

    def predict_proba(self, X: Table) -> Floats:
        """The probability that each row came from each component, given its observed cells.

        Parameters
        ----------
        X : array or frame of shape (rows, columns), or a dict for one row

        Returns
        -------
        array of shape (rows, components)
            In the order of `weights_`, which is what a row with nothing observed gets.
        """
        return self._answer(
            X, (parameters.trainable(self.model_).rank,), lambda logs: normalise_logs(logs)[0]
        )

    def predict(self, X: Table) -> Integers:
        """Each row's likeliest component. For groups that a person would name, see `Clusterer`.

        Parameters
        ----------
        X : array or frame of shape (rows, columns), or a dict for one row

        Returns
        -------
        array of shape (rows,)
        """
        return self._answer(X, (), lambda logs: logs.argmax(axis=1)).astype(np.int64)

    def fit_predict(
        self, X: Table, y: object = None, *, sample_weight: ArrayLike | None = None
    ) -> Integers:
        """Fit, and return each row's likeliest component.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)
        y : ignored
        sample_weight : array of shape (rows,), optional

        Returns
        -------
        array of shape (rows,)

        Raises
        ------
        ValueError
            As for `fit`.
        """
        return self.fit(X, sample_weight=sample_weight).predict(X)


@final
@dataclass(eq=False, repr=False)
class CPDensity(FamilyDensity, ComponentQueries):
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
class GMMDensity(FamilyDensity, ComponentQueries):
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

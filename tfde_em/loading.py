"""Opening a saved model."""

import os
from typing import Any

import numpy as np

from tfde_em import io
from tfde_em.applications.classifier import BayesClassifier
from tfde_em.applications.detector import OutlierDetector
from tfde_em.applications.imputer import Imputer
from tfde_em.distributions.base import Distribution
from tfde_em.distributions.cp import CP
from tfde_em.distributions.factored import Factored
from tfde_em.distributions.gaussian import GaussianMixture
from tfde_em.distributions.ring import Ring
from tfde_em.distributions.train import Train
from tfde_em.estimators.auto import AutoDensity
from tfde_em.estimators.chains import TRDensity, TTDensity
from tfde_em.estimators.mixtures import CPDensity, GMMDensity
from tfde_em.estimators.queries import TableDistribution

CLASSES: tuple[type[io.Saveable], ...] = (
    AutoDensity,
    BayesClassifier,
    CPDensity,
    GMMDensity,
    Imputer,
    OutlierDetector,
    TRDensity,
    TTDensity,
    TableDistribution,
)
_FAMILIES = {TTDensity: Train, TRDensity: Ring, CPDensity: CP, GMMDensity: GaussianMixture}


def load(path: str | os.PathLike[str]) -> Any:
    """Open a model that `save` wrote, in this release or an earlier one.

    The whole file is checked first, and nothing in it is executed.

    Parameters
    ----------
    path : str or path
        The file.

    Returns
    -------
    estimator
        The fitted estimator, marginal or conditional, of the class that was saved.

    Raises
    ------
    ValueError
        If the file is damaged, is not a model, or comes from a later release.
    OSError
        If it cannot be opened.

    Examples
    --------
    >>> import tfde_em
    >>> X = tfde_em.datasets.make_toy("8gaussians", 200, random_state=0)
    >>> tfde_em.GMMDensity(2, random_state=0).fit(X).save("model.tfde")
    >>> tfde_em.load("model.tfde").sample(3).shape
    (3, 2)
    """
    return io.load(path, _build)


def _build(name: str, arguments: io.Fields, state: io.Fields | None) -> io.Saveable:
    classes = {cls.__name__: cls for cls in CLASSES}
    io.require(name in classes, f"the class {name!r} is unknown")
    model = classes[name].__from_file__(arguments, state)
    if state is not None and isinstance(model, TTDensity | TRDensity | CPDensity | GMMDensity):
        _check_family(name, _FAMILIES[type(model)], model.model_.distribution)
    return model


def _check_family(name: str, family: type, distribution: Distribution) -> None:
    """A family's estimator reads its parameters, and trains on, as a fit leaves them."""
    if type(distribution) is not family or not isinstance(distribution, Factored | GaussianMixture):
        raise ValueError(f"a {name} cannot hold this family")
    if isinstance(distribution, Factored):
        columns = distribution.cores.structure.columns
    else:
        columns = distribution.columns
    io.require((columns >= 0).all(), f"every core of a {name} must have a column")
    if family in (CP, GaussianMixture):
        io.require((np.diff(columns) > 0).all(), f"the columns of a {name} must be in order")

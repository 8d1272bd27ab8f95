"""Opening a saved model."""

import os
from tokenize import TokenError
from typing import Any
from zipfile import BadZipFile

import numpy as np

import tfde_em
from tfde_em.distributions.cp import CP
from tfde_em.distributions.gaussian import GaussianMixture
from tfde_em.distributions.ring import Ring
from tfde_em.distributions.train import Train
from tfde_em.estimators.chains import TRDensity, TTDensity
from tfde_em.estimators.family import FamilyDensity
from tfde_em.estimators.mixtures import CPDensity, GMMDensity
from tfde_em.estimators.queries import TableDistribution
from tfde_em.io import Saveable, archive, require
from tfde_em.io.values import Decoder

_FAMILIES: dict[type, type] = {
    TTDensity: Train,
    TRDensity: Ring,
    CPDensity: CP,
    GMMDensity: GaussianMixture,
}

# What reading a damaged archive, or data of the wrong form, can raise.
_MALFORMED = (
    ArithmeticError,
    AttributeError,
    BadZipFile,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    SyntaxError,
    TokenError,
    TypeError,
    ValueError,
)


def load(path: str | os.PathLike[str]) -> Any:
    """The estimator, marginal or conditional that `save` wrote.

    The whole file is checked first, and nothing in it is executed. A damaged, foreign or newer
    file raises ValueError.
    """
    with open(os.fspath(path), "rb") as file:
        try:
            data, arrays = archive.read(file)
            model = Decoder(arrays, _build).decode(data)
            require(
                isinstance(model, Saveable) and model.__sklearn_is_fitted__(),
                "it holds no fitted model",
            )
        except _MALFORMED as error:
            fault = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise ValueError(
                f"Cannot load {os.fspath(path)!r} as a tfde_em model: {fault}."
            ) from error
    return model


def _build(name: str, arguments: dict[str, Any], state: dict[str, Any] | None) -> Saveable:
    cls: Any = TableDistribution if name == "TableDistribution" else None
    if name in tfde_em.__all__:
        cls = getattr(tfde_em, name)
    require(isinstance(cls, type) and issubclass(cls, Saveable), f"the class {name!r} is unknown")
    model = cls._from_arguments(arguments)
    if state is not None:
        model._restore(state)
        if isinstance(model, FamilyDensity):
            _check_family(model)
    return model


def _check_family(model: FamilyDensity) -> None:
    """A family's estimator reads its parameters, and trains on, as a fit leaves them."""
    distribution, name = model._trainable, type(model).__name__
    require(type(distribution) is _FAMILIES[type(model)], f"a {name} cannot hold this family")
    full = isinstance(distribution, GaussianMixture)
    columns = distribution.columns if full else distribution.cores.structure.columns
    require((columns >= 0).all(), f"every core of a {name} must have a column")
    if full or isinstance(distribution, CP):
        require((np.diff(columns) > 0).all(), f"the columns of a {name} must be in order")

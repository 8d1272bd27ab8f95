"""The parameters of one family's model, in the data's units."""

from collections.abc import Hashable

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.distributions.base import Distribution, Trainable
from tfde_em.distributions.chains.chain import Chain
from tfde_em.distributions.chains.cores import Cores
from tfde_em.distributions.chains.cp import CP
from tfde_em.distributions.gaussian.mixture import GaussianMixture
from tfde_em.distributions.warped import unwarped
from tfde_em.encodings.means import leaf_moments
from tfde_em.fitted.model import Model
from tfde_em.fitting.families import Rank
from tfde_em.io import require

MEANS, SCALES = range(2)


def trainable(model: Model) -> Chain | CP | GaussianMixture:
    inner = unwarped(model.distribution)[0]
    if not isinstance(inner, Chain | CP | GaussianMixture):
        raise TypeError(f"A {type(inner).__name__} is not a single family.")
    return inner


def check_family(model: Model, family: type[Trainable], name: str) -> None:
    """A family's estimator reads its parameters, and trains on, as a fit leaves them."""
    require(type(unwarped(model.distribution)[0]) is family, f"a {name} cannot hold this family")
    found = trainable(model)
    columns = found.columns if isinstance(found, GaussianMixture) else found.cores.structure.columns
    require((columns >= 0).all(), f"every core of a {name} must have a column")
    in_order = isinstance(found, Chain) or (np.diff(columns) > 0).all()
    require(in_order, f"the columns of a {name} must be in order")


def cores(model: Model) -> Cores:
    found = trainable(model)
    return found.mixture.cores if isinstance(found, GaussianMixture) else found.cores


def rank(model: Model) -> Rank:
    found = trainable(model)
    if isinstance(found, Chain) and len(set(found.bonds)) > 1:
        return tuple(found.bonds)
    return int(found.rank)


def order(distribution: Distribution) -> list[int]:
    if isinstance(distribution, Chain):
        return distribution.cores.structure.columns.tolist()
    return list(range(len(distribution.levels)))


def weights(model: Model) -> Floats | list[Floats]:
    if isinstance(trainable(model), Chain):
        return [grid[0].copy() for grid in cores(model).grids]
    return cores(model).start.copy()


def moments(model: Model, which: int) -> Floats | list[Floats | None]:
    """The MEANS or the SCALES of the values that each leaf draws."""
    found = trainable(model)
    splines = unwarped(model.distribution)[1].splines
    own = cores(model)
    leaves = {j: own.grids[m][1:] for j, m in own.structure.core_of.items()}
    if isinstance(found, GaussianMixture):
        both = np.stack([found.means, np.linalg.norm(found.factors, axis=2)])
        leaves |= {j: both[:, :, [k]] for k, j in enumerate(found.columns.tolist())}
    values = [
        None if column.n_levels else leaf_moments(column, splines.get(j), leaves[j])[which]
        for j, column in enumerate(model.encoder.columns)
    ]
    if isinstance(found, Chain):
        return [values[j] for j in order(found)]
    return np.hstack(
        [np.full((found.rank, 1), np.nan) if each is None else each for each in values]
    )


def level_probabilities(model: Model) -> dict[Hashable, Floats]:
    found, schema = cores(model), model.schema
    targets = slice(None) if isinstance(trainable(model), Chain) else 0
    return {
        schema.labels[j]: np.moveaxis(grid[1:, :, targets], 0, -1).copy()
        for j, grid in zip(found.structure.columns.tolist(), found.grids, strict=True)
        if schema.levels[j]
    }


def covariances(model: Model) -> Floats:
    """For a warped column, each component's correlations are those in its own view."""
    found = trainable(model)
    scales = np.asarray(moments(model, SCALES))
    if not isinstance(found, GaussianMixture):
        raise TypeError(f"A {type(found).__name__} has no covariances.")
    units = found.factors / np.linalg.norm(found.factors, axis=2, keepdims=True)
    correlations = np.tile(np.eye(model.schema.n_columns), (found.rank, 1, 1))
    correlations[:, found.columns[:, None], found.columns] = units @ units.mT
    return correlations * scales[:, :, None] * scales[:, None]

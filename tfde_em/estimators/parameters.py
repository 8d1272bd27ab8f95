"""The parameters of one family's model, in the data's units."""

from collections.abc import Hashable

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.distributions.base import Distribution, Trainable
from tfde_em.distributions.chain import Chain
from tfde_em.distributions.cores import Cores
from tfde_em.distributions.cp import CP
from tfde_em.distributions.gaussian import GaussianMixture
from tfde_em.estimators.model import Model
from tfde_em.fitting.families import Rank
from tfde_em.io import require

_MEAN, _SCALE = 1, 2  # slots of a core's grid


def trainable(model: Model) -> Chain | CP | GaussianMixture:
    if not isinstance(model.distribution, Chain | CP | GaussianMixture):
        raise TypeError(f"A {type(model.distribution).__name__} is not a single family.")
    return model.distribution


def check_family(model: Model, family: type[Trainable], name: str) -> None:
    """A family's estimator reads its parameters, and trains on, as a fit leaves them."""
    require(type(model.distribution) is family, f"a {name} cannot hold this family")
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
    if isinstance(model.distribution, Chain):
        return [grid[0].copy() for grid in cores(model).grids]
    return cores(model).start.copy()


def means(model: Model) -> Floats | list[Floats | None]:
    return _leaves(model, _MEAN, model.encoder.centers)


def scales(model: Model) -> Floats | list[Floats | None]:
    return _leaves(model, _SCALE, np.zeros(model.schema.n_columns))


def _leaves(model: Model, slot: int, shifts: Floats) -> Floats | list[Floats | None]:
    found, units, numeric = trainable(model), model.encoder.scales, model.schema.levels == 0
    if isinstance(found, Chain):
        pairs = zip(order(found), found.cores.grids, strict=True)
        return [shifts[j] + units[j] * grid[slot] if numeric[j] else None for j, grid in pairs]
    values = np.full((found.rank, len(units)), np.nan)
    if isinstance(found, GaussianMixture):
        values[:, numeric] = found.means if slot == _MEAN else np.linalg.norm(found.factors, axis=2)
    else:
        for j in np.flatnonzero(numeric).tolist():
            values[:, j] = found.cores.grids[j][slot, :, 0]
    return shifts + units * values


def level_probabilities(model: Model) -> dict[Hashable, Floats]:
    found, schema = cores(model), model.schema
    targets = slice(None) if isinstance(model.distribution, Chain) else 0
    return {
        schema.labels[j]: np.moveaxis(grid[1:, :, targets], 0, -1).copy()
        for j, grid in zip(found.structure.columns.tolist(), found.grids, strict=True)
        if schema.levels[j]
    }


def covariances(model: Model) -> Floats:
    found, units = model.distribution, model.encoder.scales
    if not isinstance(found, GaussianMixture):
        raise TypeError(f"A {type(found).__name__} has no covariances.")
    values = np.full((found.rank, len(units), len(units)), np.nan)
    values[:, found.columns[:, None], found.columns] = found.covariances
    return values * np.outer(units, units)

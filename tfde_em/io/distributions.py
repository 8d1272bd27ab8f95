"""Distributions as plain data. Loading checks all that the kernels take on trust."""

import math
from typing import Any

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.distributions.base import Distribution
from tfde_em.distributions.cores import Cores
from tfde_em.distributions.cp import CP
from tfde_em.distributions.ensemble import Ensemble
from tfde_em.distributions.gaussian import GaussianMixture
from tfde_em.distributions.ring import Ring
from tfde_em.distributions.train import Train
from tfde_em.distributions.warped import Warped
from tfde_em.encodings.warp import Warp
from tfde_em.fitting.families import CPFamily, GaussianFamily, RingFamily, TrainFamily
from tfde_em.io.checks import check_probabilities, checked_count, checked_floats, require
from tfde_em.kernels.layout import COLUMN, LEVELS

_FACTORED: dict[type, str] = {Train: "train", Ring: "ring", CP: "cp"}


def dump(distribution: Distribution) -> dict[str, Any]:
    match distribution:
        case Train() | Ring() | CP():
            return {"family": _FACTORED[type(distribution)], **_dump_cores(distribution.cores)}
        case GaussianMixture(mixture, columns, means, factors):
            numeric = {"columns": columns.tolist(), "means": means, "factors": factors}
            return {"family": "gmm", **_dump_cores(mixture.cores), **numeric}
        case Warped(inner, warps):
            table = np.array(list(warps.values()), np.float64).reshape(-1, len(Warp._fields))
            warped = list(map(int, warps))
            return {"family": "warped", "inner": inner, "columns": warped, "warps": table}
        case Ensemble(members, weights):
            return {"family": "ensemble", "members": list(members), "weights": weights}
    raise TypeError(f"A {type(distribution).__name__} cannot be saved.")


def _dump_cores(cores: Cores) -> dict[str, Any]:
    described = zip(cores.structure.layout[:, [COLUMN, LEVELS]].tolist(), cores.grids, strict=True)
    return {
        "start": cores.start,
        "cores": [
            {"column": column, "levels": levels, "values": grid}
            for (column, levels), grid in described
        ],
    }


def load(data: dict[str, Any]) -> Distribution:
    require(data["family"] in _LOADERS, f"the family {data['family']!r} is unknown")
    return _LOADERS[data["family"]](data)


def _grid(core: dict[str, Any], sources: int, targets: int | None, weighted: bool) -> Floats:
    levels = checked_count(core["levels"], "a core's levels")
    grid = checked_floats(core["values"], "a core", 1 + (levels or 2), sources, targets)
    if weighted:
        check_probabilities(grid[0], "a core's weights")
    else:
        require((grid[0] == 1).all(), "a core's fixed weights must be 1")
    if levels:
        check_probabilities(grid[1:], "the probabilities of a core's levels", axis=0)
    require((grid[1 if levels else 2 :] > 0).all(), "scales and probabilities must be positive")
    return grid


def _cores(data: dict[str, Any]) -> Cores:
    """The layout is built from shapes that are known to meet."""
    family, cores = data["family"], data["cores"]
    start = checked_floats(data["start"], "the start weights", None)
    check_probabilities(start, "the start weights")
    chained, sources, grids, weighted = family in ("train", "ring"), len(start), [], []
    for m, core in enumerate(cores):
        closes = family == "ring" and m == len(cores) - 1
        targets = len(start) if closes else None if chained else 1
        weighted.append(chained and not closes)
        grids.append(_grid(core, sources, targets, weighted[-1]))
        sources = grids[-1].shape[2] if chained else sources
    columns = [checked_count(core["column"], "a column", -1 if chained else 0) for core in cores]
    return Cores.assemble(start, grids, columns, [core["levels"] for core in cores], weighted)


def _check_columns(columns: list[int]) -> None:
    require(
        columns and sorted(columns) == list(range(len(columns))),
        "a distribution must hold each of its columns once",
    )


def _factored(data: dict[str, Any]) -> Distribution:
    cores = _cores(data)
    _check_columns([column for column in cores.structure.columns.tolist() if column >= 0])
    # Few parameters can still ask for vast scratch space, so the limits of a fit hold here too.
    by_core = cores.structure.layout[:, LEVELS], np.arange(len(cores.grids))
    if data["family"] == "cp":
        CPFamily(*by_core).check(len(cores.start))
        return CP(cores)
    recipe = TrainFamily(*by_core) if data["family"] == "train" else RingFamily(*by_core)
    chain = recipe.family(cores)
    recipe.check(tuple(chain.bonds))
    return chain


def _columns(data: dict[str, Any]) -> list[int]:
    return [checked_count(column, "a column") for column in data["columns"]]


def _gaussian(data: dict[str, Any]) -> Distribution:
    cores, columns = _cores(data), _columns(data)
    require(cores.structure.layout[:, LEVELS].all(), "a full mixture's cores must be categorical")
    _check_columns(columns + cores.structure.columns.tolist())
    k, d = len(cores.start), len(columns)
    means = checked_floats(data["means"], "the means", k, d)
    factors = checked_floats(data["factors"], "the Cholesky factors", k, d, d)
    stray = np.abs(np.triu(factors, 1)).max(initial=0)  # Adam's guard against denormals leaves some
    require(
        stray < 1e-60 and (np.diagonal(factors, axis1=1, axis2=2) > 0).all(),
        "Cholesky factors must be lower triangular, with a positive diagonal",
    )
    mixture = GaussianMixture(CP(cores), np.array(columns, np.int64), means, factors)
    GaussianFamily(mixture.levels, np.arange(len(mixture.levels))).check(k)
    return mixture


def _warped(data: dict[str, Any]) -> Distribution:
    inner, columns = data["inner"], _columns(data)
    require(isinstance(inner, Distribution), "only a distribution can be warped")
    numeric = np.flatnonzero(inner.levels == 0).tolist()
    require(
        len(set(columns).intersection(numeric)) == len(columns),
        "warps must be on different numeric columns",
    )
    table = checked_floats(data["warps"], "the warps", len(columns), len(Warp._fields))
    warps = [Warp(*row) for row in table.tolist()]
    require(
        all(warp.width > 0 and 0 < warp.width * warp.spread < math.inf for warp in warps),
        "a warp's width and spread must be positive",
    )
    return Warped(inner, dict(zip(columns, warps, strict=True)))


def _ensemble(data: dict[str, Any]) -> Distribution:
    members = tuple(data["members"])
    weights = checked_floats(data["weights"], "an ensemble's weights", len(members))
    check_probabilities(weights, "an ensemble's weights")
    require(weights.all(), "an ensemble's weights must be positive")
    require(
        all(
            isinstance(member, Distribution) and np.array_equal(member.levels, members[0].levels)
            for member in members
        ),
        "an ensemble's members must be distributions with the same columns and levels",
    )
    return Ensemble(members, weights)


_LOADERS = dict.fromkeys(_FACTORED.values(), _factored) | {
    "gmm": _gaussian,
    "warped": _warped,
    "ensemble": _ensemble,
}

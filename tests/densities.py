"""The five densities in each of their modes, and small tables to try them on."""

import numpy as np
import pandas as pd
import pytest

from tfde_em import AutoDensity, CPDensity, GMMDensity, TRDensity, TTDensity

SEED = 0
FAMILIES = [TTDensity, TRDensity, CPDensity, GMMDensity]
_SEARCHED = {family.__name__[:-7]: (family, {}) for family in FAMILIES}
_SEARCHED["Auto"] = (AutoDensity, {"effort": 0.01})
_FIXED = {f"{family.__name__[:-7]}-3": (family, {"rank": 3}) for family in FAMILIES}
_ADAM = {
    f"{name}-adam": (family, {"rank": 3, "solver": "adam", "max_iter": 8})
    for name, (family, _) in _SEARCHED.items()
    if family is not AutoDensity
}


def _maker(family, preset):
    return lambda **arguments: family(**{"random_state": SEED} | preset | arguments)


def _each(modes):
    return pytest.mark.parametrize("make", [_maker(*m) for m in modes.values()], ids=list(modes))


each_family = pytest.mark.parametrize("family", FAMILIES)
each_density = _each(_SEARCHED)
each_fixed_mode = _each(_FIXED | _ADAM)
# Eight passes of Adam barely move a start, so there only a searched rank, which EM starts, is apt.
each_trained_mode = _each(
    _SEARCHED
    | _FIXED
    | {name: (family, preset | {"rank": "auto"}) for name, (family, preset) in _ADAM.items()}
)
each_mode = _each(_SEARCHED | _FIXED | _ADAM)


def generator(stream=0):
    return np.random.default_rng([SEED, stream])


def normal(n_rows=200, n_columns=2, stream=0):
    return generator(stream).standard_normal((n_rows, n_columns))


def blobs(n_rows=600, stream=0):
    """Three columns in four clusters, sorted by cluster."""
    centres = np.array([[0, 0, 0], [6, 6, 0], [0, 6, 6], [6, 0, 12]])
    return normal(n_rows, 3, stream) + centres[np.arange(n_rows) * 4 // n_rows]


def mixed(n_rows=200):
    rng = generator()
    kind = rng.choice(3, n_rows, p=[0.6, 0.3, 0.1])
    return pd.DataFrame(
        {
            "size": rng.normal(3 * kind),
            "kind": np.array(["a", "b", "c"])[kind],
            "count": rng.poisson(1 + 2 * kind),
        }
    )


def mass(model, column, low, high):
    """One column's probabilities on its grid, or else on its atoms plus its density's integral."""
    marginal = model.marginal([column])
    encoding = marginal.model_.encoder.columns[0]

    def scores(values):
        return np.exp(marginal.score_samples(values[:, None])) if len(values) else values

    low, high = max(low, encoding.low), min(high, encoding.high)
    if encoding.closed:
        return scores(encoding.values).sum() * (encoding.step or 1)
    if step := encoding.step:
        counts = np.arange(
            np.ceil((low - encoding.origin) / step), (high - encoding.origin) / step + 0.5
        )
        return scores(encoding.origin + step * counts).sum() * step
    draws = np.asarray(marginal.sample(300, random_state=0), dtype=float).ravel()
    near = (
        np.unique(draws)[:, None] + np.outer([-1, 1], np.geomspace(1e-6, high - low, 120)).ravel()
    )
    grid = np.setdiff1d(
        np.union1d(np.linspace(low, high, 4001), near.clip(low, high)), encoding.values
    )
    return np.trapezoid(scores(grid), grid) + scores(encoding.values).sum()


def answers(model, rows):
    """Every query's numbers on an array of numeric rows that has no gaps."""
    gappy = np.array(rows, dtype=float)
    gappy[:, -1] = np.nan
    found = [model.score_samples(rows), model.score_cells(rows), model.surprise(rows)]
    found += [model.impute(gappy, strategy) for strategy in ("mean", "median", "sample")]
    last = gappy.shape[1] - 1
    found += [model.quantile(rows, last, [0.1, 0.9]), model.cdf(rows, last), model.cdf(rows, 0)]
    found.append(model.sample(20))
    if last:
        given = model.condition({0: rows[0][0]})
        found += [given.sample(5), given.score_samples(np.asarray(rows)[:, 1:])]
    return np.concatenate([np.ravel(each) for each in found])

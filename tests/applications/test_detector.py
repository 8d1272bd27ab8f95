"""The detector's threshold, blame and resistance to outliers."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from tfde_em import GMMDensity, OutlierDetector, plot

each_density = pytest.mark.parametrize("density", [None, GMMDensity(3)], ids=["default", "own"])
UNITS = np.array([1e-6, 1, 1e6, 3, 1e3, 0.1])


def rows(n, seed, noise=0.5, gaps=0.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 1)) + noise * rng.normal(size=(n, 6))
    X[:, 5] = np.exp(0.5 * rng.normal(size=n))
    return np.where(rng.random(X.shape) < gaps, np.nan, X)


@cache
def fitted(density, noise, gaps):
    return OutlierDetector(density, random_state=0).fit(rows(3000, 0, noise, gaps))


def flagged(model, X):
    return (model.predict(X) == -1).mean()


@each_density
@pytest.mark.parametrize(("noise", "training_gaps"), [(0.5, 0.0), (0.02, 0.0), (0.5, 0.25)])
def test_a_twentieth_is_flagged_whatever_is_missing(density, noise, training_gaps):
    model = fitted(density, noise, training_gaps)
    tables = [rows(4000, 1, noise, gaps) for gaps in (0, 0.2, 0.5)]
    tables += [np.where(np.arange(6) == j, np.nan, tables[0]) for j in range(6)]
    shares = np.array([flagged(model, X) for X in tables])
    assert_allclose(shares, 0.05, atol=0.02)


@each_density
def test_units_change_neither_flags_nor_blame(density):
    model = OutlierDetector(density, random_state=0).fit(rows(3000, 0) * UNITS + 7 * UNITS)
    X, planted = rows(1000, 1, gaps=0.1), np.arange(1000) % 6
    assert (model.predict((X + 7) * UNITS) == fitted(density, 0.5, 0.0).predict(X)).mean() > 0.98
    X[np.arange(1000), planted] = 9.0
    assert (model.blame((X + 7) * UNITS) == planted).mean() > 0.95


@each_density
@pytest.mark.parametrize("share", [0.05, 0.1])
@pytest.mark.parametrize("cluster", [False, True], ids=["scattered", "cluster"])
def test_outliers_among_the_training_rows(density, share, cluster):
    rng, X, count = np.random.default_rng(2), rows(1500, 0), int(1500 * share)
    odd = rng.uniform(-6, 6, (count + 200, 6))
    odd = 0.01 * odd + [3, -3, 3, -3, 0, 1] if cluster else odd
    X[:count] = odd[:count]
    model = OutlierDetector(density, contamination=share, random_state=0).fit(X)
    usual = np.quantile(model.score_samples(rows(1000, 1)), 0.05)
    assert (model.score_samples(odd[count:]) < usual).mean() > 0.95
    assert flagged(model, rows(1000, 1)) < share


@each_density
def test_a_score_ignores_the_rows_beside_it(density):
    X, model = rows(40, 1, gaps=0.2), fitted(density, 0.5, 0.0)
    X[0], X[1, 0] = np.nan, 1e200
    alone = [model.score_samples(row[None])[0] for row in X]
    assert_allclose(model.score_samples(X), alone, atol=1e-5)
    assert list(model.predict(X[:2])) == [1, -1]


def test_blame_by_name_and_in_a_plot():
    frame = pd.DataFrame(rows(300, 0), columns=list("abcdef"))
    model = OutlierDetector(random_state=0).fit(frame)
    odd = frame.head(2).assign(b=[12.0, np.nan]).iloc[:, ::-1]
    ranking = model.blame(odd, top=6)
    assert ranking[0, 0] == "b" and ranking[1, -1] is None
    ax = plot.blame(model, odd, ax=Figure().subplots())
    assert ax.get_yticklabels()[0].get_text() == "b = 12"


@pytest.mark.parametrize("share", [0, 0.6, "auto"])
def test_bad_contamination(share):
    with pytest.raises(ValueError, match="contamination"):
        OutlierDetector(contamination=share).fit(rows(20, 0))

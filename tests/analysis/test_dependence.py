"""`dependence` against closed forms, enumeration and quadrature."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tfde_em import AutoDensity, CPDensity, GMMDensity, TRDensity, TTDensity

FAMILIES = [TTDensity, TRDensity, CPDensity, GMMDensity, AutoDensity]


def fit(family, X):
    return family(0.02 if family is AutoDensity else 4, random_state=0).fit(X)


def information(table):
    expected = table.sum(axis=1, keepdims=True) * table.sum(axis=0)
    return np.sum(table * np.log((table + 1e-300) / (expected + 1e-300)))


@pytest.mark.parametrize("correlation", [0, 0.3, -0.7, 0.9, 0.99, 0.999])
def test_gaussians_have_their_closed_form(correlation):
    X = np.random.default_rng(0).normal(size=(2000, 3))
    X[:, 2] = 1e3 * (correlation * X[:, 0] + (1 - correlation**2) ** 0.5 * X[:, 2])
    model = GMMDensity(1, encoding="plain").fit(X)
    covariance = model.covariances_[0]
    squares = covariance**2 / np.outer(covariance.diagonal(), covariance.diagonal())
    np.fill_diagonal(squares, 0)
    assert_allclose(model.dependence(), -0.5 * np.log(1 - squares), rtol=0.01, atol=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_discrete_columns_match_enumeration(family):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4, 1500)) + 1.5 * rng.normal(size=1500)
    X = pd.DataFrame(
        {
            "count": rng.poisson(np.exp(2 + x[0] / 3)),
            "kind": np.array(list("abc"))[np.digitize(x[1], [-1, 1])],
            "stars": np.digitize(x[2], [-2, -1, 0, 2]),
            "flag": x[3] > 1,
        }
    )
    model = fit(family, X)
    values = model.categories_ | {"count": range(150), "stars": range(5)}
    found = model.dependence()
    assert_array_equal(found, found.T)
    assert not found.diagonal().any()
    for (i, a), (j, b) in itertools.combinations(enumerate(X), 2):
        rows = pd.DataFrame(itertools.product(values[a], values[b]), columns=[a, b])
        pair = model.marginal([a, b])
        table = np.exp(pair.score_samples(rows)).reshape(len(values[a]), -1)
        assert found[i, j] == pytest.approx(information(table / table.sum()), rel=0.02, abs=2e-3)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("event", [{}, {"x": (0, 2)}])
def test_atoms_and_curves_match_the_mean_log_ratio_of_draws(family, event):
    rng = np.random.default_rng(0)
    x = rng.normal(size=1500)
    X = pd.DataFrame(
        {
            "x": x,
            "bowl": x**2 + rng.normal(0, 0.3, 1500),
            "rain": (x + rng.normal(0, 0.5, 1500) > 0.3) * rng.lognormal(x, 0.5),
            "rare": np.abs(x - 0.5) < 0.05,
        }
    )
    model = fit(family, X).condition(event)
    draws, found = model.sample(20_000, random_state=0), model.dependence()

    def scores(*columns):
        return model.marginal(columns).score_samples(draws[list(columns)])

    for (i, a), (j, b) in itertools.combinations(enumerate(X), 2):
        ratios = pd.Series(scores(a, b) - scores(a) - scores(b))
        assert found[i, j] == pytest.approx(ratios.mean(), abs=4 * ratios.sem() + 0.005)


def test_an_atom_and_a_flag_match_quadrature():
    rng = np.random.default_rng(0)
    wet = rng.random(4000) < 0.3
    model = fit(TTDensity, pd.DataFrame({"rain": wet * rng.lognormal(size=4000), "wet": wet}))
    cuts = pd.DataFrame({"rain": np.r_[-1, 0, np.geomspace(1e-4, 1e4, 4000)]})
    shares = model.describe()["wet"]
    table = [shares[w] * np.diff(model.condition({"wet": w}).cdf(cuts, "rain")) for w in shares]
    assert model.dependence()[0, 1] == pytest.approx(information(np.clip(table, 0, 1)), abs=2e-3)


def test_a_relation_that_repeats_many_times_is_not_averaged_away():
    rng = np.random.default_rng(0)
    halves = rng.integers(0, 40, 4000)
    X = pd.DataFrame({"time": halves + rng.normal(0, 0.05, 4000), "summer": halves % 2 == 0})
    model = CPDensity(100, encoding="plain", prior=0, validation_fraction=None, random_state=0).fit(
        X
    )
    assert model.dependence()[0, 1] == pytest.approx(np.log(2), abs=0.01)


def test_it_is_the_same_for_any_threads_and_follows_a_marginals_order():
    X = np.random.default_rng(0).normal(size=(300, 12)).cumsum(axis=1)
    X[:, 5] = 2.5
    model = GMMDensity(2, random_state=0, n_jobs=1).fit(X)
    found = model.dependence()
    assert_array_equal(model.set_params(n_jobs=2).dependence(), found)
    assert_allclose(found[5], 0, atol=1e-9)
    chosen = [7, 0, 3]
    assert_allclose(model.marginal(chosen).dependence(), found[np.ix_(chosen, chosen)], atol=5e-3)
    assert_allclose(model.condition({0: [0.5], 1: [1.0]}).dependence()[:2], 0, atol=1e-6)
    assert model.marginal([0]).dependence().tolist() == [[0]]


def test_too_many_columns_are_refused():
    model = CPDensity(1).fit(np.random.default_rng(0).normal(size=(12, 1001)))
    with pytest.raises(ValueError, match="at most 1,000 columns"):
        model.dependence()

"""The classifier, against Bayes' rule."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.naive_bayes import GaussianNB

from tfde_em import BayesClassifier, CPDensity, GMMDensity, load

each_density = pytest.mark.parametrize("density", [None, GMMDensity(1), CPDensity(2)], ids=repr)
DAYS = ["2020-01-01", "2021-01-01"]


def classes(n=200, apart=8.0, seed=0):
    y = np.arange(n) % 2
    return np.random.default_rng(seed).normal(size=(n, 3)) + apart * y[:, None], y


@pytest.mark.parametrize(
    ("family", "peer"), [(GMMDensity, QuadraticDiscriminantAnalysis), (CPDensity, GaussianNB)]
)
def test_rank_one_is_the_textbook_classifier(family, peer):
    X, y = classes(2000, 1.0)
    found = BayesClassifier(family(1), random_state=0).fit(X, y).predict_proba(X)
    assert_allclose(found, peer().fit(X, y).predict_proba(X), atol=0.01)


@pytest.mark.parametrize(
    "y",
    [
        ["no", "yes"] * 20,
        [False, True] * 20,
        [1, "1"] * 20,
        [dt.date(2020, 1, 1), 3] * 20,
        [2**60, 2**60 + 1] * 20,
        pd.Series(pd.Categorical(["b", "a"] * 20, ["c", "b", "a"])),
        pd.Series([1, 2] * 20, dtype="Int64"),
        pd.Series(DAYS * 20, dtype="M8[ns]"),
        pd.Series(pd.to_datetime(DAYS * 20, utc=True)),
        pd.Series(pd.cut([0, 1] * 20, 2)),
        pl.Series(["b", "a"] * 20, dtype=pl.Categorical),
        pl.Series([dt.date(2020, 1, 1), dt.date(2021, 1, 1)] * 20),
    ],
    ids=lambda y: repr(y[0]),
)
def test_labels_of_any_type(y, tmp_path):
    X = classes(40)[0]
    model = BayesClassifier(priors={y[0]: 3, y[1]: 1}, random_state=0).fit(X, y)
    model.save(tmp_path / "model")
    for each in model, load(tmp_path / "model"):
        assert list(each.predict(X)) == list(y) and each.score(X, y) == 1
        assert each.predict(np.full((1, 3), np.nan))[0] == y[0]


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA, pd.NaT])
def test_a_missing_label_is_refused(gap):
    with pytest.raises(ValueError, match="missing labels"):
        BayesClassifier().fit(classes(4)[0], ["a", "b", "a", gap])


@each_density
@pytest.mark.parametrize("priors", [[0.2, 0.8], [0, 1]])
def test_an_empty_row_gets_the_priors(density, priors):
    model = BayesClassifier(density, priors=priors, random_state=0).fit(*classes())
    assert_allclose(model.predict_proba(np.full((1, 3), np.nan))[0], priors, atol=1e-5)
    assert model.predict(np.zeros((1, 3))) == [0 if priors[0] else 1]


def test_a_series_of_priors_is_read_by_label(tmp_path):
    model = BayesClassifier(priors=pd.Series({1: 0.9, 0: 0.1})).fit(*classes())
    model.save(tmp_path / "model")
    for each in model, load(tmp_path / "model").fit(*classes()):
        assert_allclose(each.priors_, [0.1, 0.9])


def test_weights_whose_sum_overflows():
    model = BayesClassifier(random_state=0).fit(*classes(), np.full(200, 1e308))
    assert model.score(*classes(), np.full(200, 1e308)) == 1


@pytest.mark.parametrize("priors", ["even", [1], [-1, 2], [0, 0], {0: 1}, ["a", "b"]])
def test_bad_priors(priors):
    with pytest.raises(ValueError, match="priors must be"):
        BayesClassifier(priors=priors).fit(*classes())


@each_density
@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_rare_class_is_found(density, count):
    X, y = classes(400)
    kept = (y == 0) | (np.arange(400) < 2 * count)
    model = BayesClassifier(density, random_state=0).fit(X[kept], y[kept])
    assert model.score(*classes(seed=1)) > 0.97


@each_density
def test_a_column_that_one_class_never_shows(density):
    X, y = classes(400)
    X[y == 1, 0] = np.nan
    assert BayesClassifier(density, random_state=0).fit(X, y).score(*classes(seed=1)) > 0.97


@each_density
def test_weights_choose_the_rows_and_the_priors(density):
    X, y = classes(400)
    wrong = np.arange(400) < 200
    weights = np.where(wrong, 1e-6, 0.5 + y)
    model = BayesClassifier(density, random_state=0).fit(X, y ^ wrong, weights)
    assert model.score(X, y) > 0.97
    assert_allclose(model.priors_, [0.25, 0.75], atol=1e-4)


@pytest.mark.parametrize("n", [100, 1000])
@pytest.mark.parametrize("width", [1e-2, 1e-3])
def test_a_signal_in_a_narrow_direction(n, width):
    X, y = classes(2 * n, 0.0)
    X[:, 1] = X[:, 0] + width * (y + 0.15 * X[:, 1])
    assert BayesClassifier(random_state=0).fit(X[:n], y[:n]).score(X[n:], y[n:]) > 0.95

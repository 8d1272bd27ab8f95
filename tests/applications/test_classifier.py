"""The classifier, against Bayes' rule and known probabilities."""

import datetime as dt
import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from leaks import find_leaks, private_table
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_validate
from sklearn.naive_bayes import GaussianNB

from tfde_em import BayesClassifier, CPDensity, GMMDensity, load
from tfde_em.applications.classification import rows as class_rows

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
@pytest.mark.filterwarnings("ignore:Some given values")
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


def credit(n, seed):
    """Skewed, heaped and repeated columns, and each row's true probability of the label."""
    rng = np.random.default_rng(seed)
    z, group, fee = rng.normal(size=n), rng.integers(3, size=n), rng.integers(40, size=n)
    X = pd.DataFrame({f"bill{k}": np.exp(6 + z + rng.normal(size=n) / 50) for k in range(3)})
    X["paid"] = np.where(rng.random(n) < 0.4, 0, rng.lognormal(6, 1, n).round(-2))
    X["group"], X["fee"] = np.array(["a", "b", "c"])[group], fee
    chances = expit(z * (group - 0.5) + (X["paid"] == 0) + 3 * np.isin(fee, [7, 19, 31]) - 1.5)
    return X, rng.random(n) < chances, chances.to_numpy()


@cache
def credit_model():
    return BayesClassifier(random_state=0).fit(*credit(8000, 0)[:2])


# Two of the fresh bills are nearly twice the largest in training.
far_bills = pytest.mark.filterwarnings("ignore:Some given values.* far out, where")


@far_bills
def test_probabilities_are_near_the_true_ones():
    X, y, truth = credit(10_000, 1)
    best, base = log_loss(y, truth), log_loss(y, np.full(len(y), y.mean()))
    assert log_loss(y, credit_model().predict_proba(X)) < best + 0.15 * (base - best)


def calibration_errors(X, y):
    """In each fifth of the rows by predicted probability, its distance from the observed share."""
    chances = credit_model().predict_proba(X)[:, 1]
    return np.abs([(chances - y)[rows].mean() for rows in np.array_split(chances.argsort(), 5)])


@pytest.mark.parametrize("share", [0.0, 0.3, 0.7])
@far_bills
def test_probabilities_are_calibrated_with_random_gaps(share):
    X, y, _ = credit(20_000, 1)
    hidden = np.random.default_rng(2).random(X.shape) < share
    assert calibration_errors(X.mask(hidden), y).max() < 0.05


@pytest.mark.parametrize("columns", [["bill0", "bill1", "bill2"], ["group"], ["fee"]], ids=str)
@far_bills
def test_the_mean_calibration_error_without_a_decisive_column(columns):
    X, y, _ = credit(20_000, 1)
    X[columns] = np.nan
    assert calibration_errors(X, y).mean() < 0.05


@pytest.mark.parametrize(("n", "width"), [(40, 5), (150, 60), (600, 10)])
@pytest.mark.filterwarnings("ignore:Some given values")
def test_labels_that_are_noise_get_about_the_base_rates(n, width):
    rng = np.random.default_rng(0)
    X, y = rng.lognormal(size=(n + 2000, width)), np.arange(n + 2000) % 4 == 0
    found = BayesClassifier(random_state=0).fit(X[:n], y[:n]).predict_proba(X[n:])
    assert log_loss(y[n:], found) < 1.02 * log_loss(y[n:], np.full(2000, 0.25))


def test_copies_of_a_row_do_not_vouch_for_each_other():
    X, y = classes(2150, 0.0)
    model = BayesClassifier(random_state=0).fit(X[:150].repeat(5, axis=0), y[:150].repeat(5))
    once = BayesClassifier(random_state=0).fit(X[:150], y[:150])
    assert_allclose(model.predict_proba(X[150:]), once.predict_proba(X[150:]), atol=1e-6)


def test_priors_multiply_the_odds():
    X, y = classes(80, 1.0)
    even, tilted = (BayesClassifier(priors=p, random_state=0).fit(X, y) for p in (None, [1, 4]))
    expected = softmax(even.predict_log_proba(X) + np.log([1, 4]), axis=1)
    assert_allclose(tilted.predict_proba(X), expected, atol=1e-9)


def test_an_explicit_density_is_plain_bayes_rule():
    X, y, _ = credit(300, 0)
    X = X.mask(np.random.default_rng(0).random(X.shape) < 0.2)
    model = BayesClassifier(GMMDensity(2), random_state=0).fit(X, y)
    assert all(isinstance(density, GMMDensity) for density in model.densities_)
    logs = np.column_stack([density.score_samples(X) for density in model.densities_])
    assert_allclose(model.predict_proba(X), softmax(logs + np.log(model.priors_), 1), atol=1e-6)


def test_the_default_densities_describe_their_classes():
    model, (X, y, _) = credit_model(), credit(8000, 0)
    scores = np.column_stack([density.score_samples(X[:50]) for density in model.densities_])
    mixed = np.logaddexp.reduce(scores + np.log(model.priors_), axis=1)
    assert_allclose(model.density_.score_samples(X[:50]), mixed, atol=1e-3)
    for label, density in zip(model.classes_, model.densities_, strict=True):
        zeros = (density.sample(4000)["paid"] == 0).mean()
        assert zeros == pytest.approx((X["paid"][y == label] == 0).mean(), abs=0.04)


def test_identifiers_ride_along_and_a_dict_is_a_row():
    X, y, _ = credit(90, 0)
    named = X.assign(name=[f"customer {k}" for k in range(len(X))])
    with pytest.warns(UserWarning, match="name"):
        model = BayesClassifier(random_state=0).fit(named, y)
    assert model.ignored_ == ["name"] and model.n_features_in_ == 7
    expected = model.predict_proba(named[:1].assign(paid=np.nan))
    assert_allclose(model.predict_proba(dict(X.iloc[0].drop("paid"))), expected)


def test_weights_are_routed():
    X, y = classes(60)
    weights = 1.0 + 2 * y
    with sklearn.config_context(enable_metadata_routing=True):
        model = BayesClassifier().set_fit_request(sample_weight=True)
        model.set_score_request(sample_weight=True)
        found = cross_validate(
            model, X, y, cv=2, params={"sample_weight": weights}, return_estimator=True
        )
    assert_allclose(found["estimator"][0].priors_, [0.25, 0.75])


def test_a_table_past_the_cap_keeps_its_rare_class_and_its_shares(monkeypatch):
    monkeypatch.setattr(class_rows, "sample_size", lambda width: 800)
    X, y = classes(8000, 3.0)
    kept = (y == 0) | (np.arange(8000) >= 7920)
    model = BayesClassifier(random_state=0).fit(X[kept], y[kept])
    assert_allclose(model.priors_, [100 / 101, 1 / 101])
    assert model.score(*classes(2000, 3.0, seed=1)) > 0.95


@each_density
@pytest.mark.parametrize("n_rows", [9, 301])
def test_no_row_is_saved_even_for_a_class_of_one(density, n_rows):
    table = private_table(n_rows)
    y = np.arange(n_rows) % 2
    y[[3, 7]] = 2, 3
    assert find_leaks(BayesClassifier(density, random_state=0).fit(table, y), table) == []


def test_a_file_whose_pool_does_not_suit_the_table_is_refused(tmp_path):
    model = pickle.loads(pickle.dumps(credit_model()))
    pool = model._pool
    faults = {
        "columns and levels": BayesClassifier(random_state=0).fit(*classes(40))._pool,
        "a pool's weights": replace(pool, weights=pool.weights[1:]),
    }
    for message, model._pool in faults.items():
        model.save(tmp_path / "model")
        with pytest.raises(ValueError, match=message):
            load(tmp_path / "model")

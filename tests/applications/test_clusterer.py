"""Clusters against planted groups and peers, and a mixture's components against Bayes' rule."""

import pickle

import numpy as np
import pandas as pd
import pytest
from leaks import find_leaks, private_table
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import multivariate_normal, norm
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris, load_wine, make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import scale
from sklearn.utils import estimator_checks

from tfde_em import Clusterer, CPDensity, GMMDensity, TTDensity, load

N = 800


def lone_groups():
    rng = np.random.default_rng(0)
    normal = rng.normal(size=(N, 6)) + rng.normal(size=(N, 1))
    amounts, flag = np.exp(3.5 + 0.4 * normal[:, :2]), rng.integers(2, size=N)
    code = rng.integers(5, size=N)
    return {
        "normal": normal,
        "wide": rng.normal(size=(100, 60)),
        "uniform line": rng.random((N, 1)),
        "uniform square": rng.random((N, 2)),
        "skewed": np.exp(normal[:, :3]),
        "heavy tails": rng.standard_t(2, (N, 3)),
        "bent": np.column_stack([normal[:, 0], normal[:, 1] + normal[:, 0] ** 2]),
        "heaped": np.where(rng.random((N, 2)) < 0.5, amounts.round(-1), amounts.round()),
        "zero-inflated": amounts * (rng.random((N, 2)) < 0.6),
        "ratings": normal.round().clip(-2, 2),
        "flags": pd.DataFrame(
            {"x": normal[:, 0] + flag, "flag": flag, "shop": rng.choice(list("abcd"), N)}
        ),
        "zero-inflated counts": rng.poisson(8, (N, 2)) * (rng.random((N, 2)) < 0.6),
        "a label and its code": pd.DataFrame(
            {"x": normal[:, 0], "code": code, "label": np.array(list("dbeac"))[code]}
        ),
        "a few outliers": np.vstack([normal, normal[:4] + 30]),
    }


def planted_groups():
    rng = np.random.default_rng(1)
    corners, noise = np.array([[0, 0], [9, 0], [0, 9]]), rng.normal(size=(N, 8))
    even, uneven = rng.integers(3, size=N), rng.choice(3, N, p=[0.8, 0.15, 0.05])
    grid = 8.0 * np.array([(a, b) for a in range(4) for b in range(3)])
    answers = np.where(rng.random((N, 8)) < 0.85, even[:, None], rng.integers(3, size=(N, 8)))
    doubled = np.tile(corners, 3)[even] + noise[:, :6]
    return {
        "twelve": make_blobs(N, centers=grid, random_state=0),
        "wide": make_blobs(200, 50, centers=4, random_state=0),
        "uneven": (corners[uneven] + noise[:, :2], uneven),
        "among noise": (np.pad(corners, [(0, 0), (0, 6)])[even] + noise, even),
        "among flags": (np.hstack([corners[even] + noise[:, :2], noise[:, 2:6] > 0]), even),
        "with gaps": (np.where(rng.random(doubled.shape) < 0.2, np.nan, doubled), even),
        "rounded": ((corners[even] + noise[:, :2]).round(), even),
        "magnitudes": (np.exp(4 * even[:, None] + 0.4 * noise[:, :1]), even),
        "categories": (np.array(["no", "maybe", "yes"], object)[answers], even),
        "moons": make_moons(N, noise=0.06, random_state=0),
        "rings": make_circles(N, noise=0.04, factor=0.5, random_state=0),
    }


def customers(n=600):
    rng = np.random.default_rng(2)
    group = rng.choice(2, n, p=[0.7, 0.3])
    table = pd.DataFrame(
        {
            "name": [f"customer {i}" for i in range(n)],
            "noise": rng.normal(size=n),
            "age": np.rint(30 + 30 * group + 4 * rng.normal(size=n)),
            "plan": np.where(rng.random(n) < 0.1 + 0.7 * group, "<gold>", "basic"),
            "joined": np.datetime64("2020-01-01") + rng.integers(400, size=n) + 200 * group,
        }
    )
    table.loc[::9, "joined"] = None
    return table, group


@pytest.fixture(scope="module")
def model():
    with pytest.warns(UserWarning, match="name"):
        return Clusterer(random_state=0).fit(customers()[0])


@pytest.mark.parametrize("name", lone_groups())
def test_one_group_is_one_cluster(name):
    assert Clusterer(random_state=0).fit(lone_groups()[name]).n_clusters_ == 1


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("name", planted_groups())
def test_planted_groups_are_found(name, given):
    X, truth = planted_groups()[name]
    found = Clusterer(truth.max() + 1 if given else "auto", random_state=0).fit(X)
    assert found.n_clusters_ == truth.max() + 1
    assert adjusted_rand_score(truth, found.labels_) > 0.95


def test_long_parallel_groups_are_not_cut_crosswise():
    rng = np.random.default_rng(0)
    truth, along = rng.integers(3, size=N), 8 * rng.normal(size=N)
    X = np.column_stack([along + 5 * truth, along]) + 0.3 * rng.normal(size=(N, 2))
    assert adjusted_rand_score(truth, Clusterer(random_state=0).fit_predict(X)) > 0.95


def test_each_of_many_groups_gets_a_cluster():
    X, truth = make_blobs(4000, 6, centers=100, cluster_std=0.7, random_state=0)
    assert adjusted_rand_score(truth, Clusterer(100, random_state=0).fit_predict(X)) > 0.98


def test_stray_rows_do_not_take_a_cluster():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=400)
    X = 2 * truth[:, None] + rng.normal(size=(400, 4)) + 0.5 * rng.normal(size=(400, 1))
    X[:3] += 15 * rng.normal(size=(3, 4))
    labels = Clusterer(2, random_state=0).fit_predict(X)
    best = adjusted_rand_score(truth, X.mean(axis=1) > 1)
    assert adjusted_rand_score(truth, labels) > best - 0.1


def test_it_matches_its_peers_on_labelled_tables():
    scores = [
        [
            adjusted_rand_score(y, each(3, random_state=0).fit_predict(scale(X)))
            for each in (Clusterer, KMeans, GaussianMixture)
        ]
        for X, y in (load_iris(return_X_y=True), load_wine(return_X_y=True))
    ]
    ours, *peers = np.mean(scores, axis=0)
    assert ours >= max(peers)


@pytest.mark.parametrize("density", [None, TTDensity(2), GMMDensity(1)])
def test_probabilities_follow_bayes_rule(density, monkeypatch):
    # Which intervals a Gaussian mixture takes for points depends on its thinnest component.
    monkeypatch.setattr("tfde_em.distributions.gaussian.mixture.NARROW", 0.0)
    table, group = customers()
    table = table.drop(columns="name")
    found = Clusterer(density=density, random_state=0).fit(table)
    logs = np.log(found.weights_) + np.transpose([d.score_samples(table) for d in found.densities_])
    assert_allclose(found.predict_proba(table), softmax(logs, axis=1), atol=1e-5)
    assert_allclose(found.density_.score_samples(table), np.logaddexp.reduce(logs, 1), atol=1e-4)
    assert_array_equal(found.labels_, found.predict(table))
    assert_array_equal(found.labels_, group)
    assert density is None or all(type(each) is type(density) for each in found.densities_)


def test_dict_rows_and_ignored_columns(model):
    assert model.ignored_ == ["name"]
    assert_allclose(model.weights_, np.bincount(customers()[1]) / 600, atol=0.005)
    assert_allclose(model.predict_proba({"noise": None}), [model.weights_])
    assert model.predict({"age": 61}) == [1]


def test_describe(model):
    table, group = customers()
    found = model.describe()
    assert list(found) == [0, 1] and list(found[1]) == ["age", "plan", "joined", "noise"]
    age, plan, joined, noise = found[1].values()
    assert_allclose([age["elsewhere"], age["here"]], table.groupby(group)["age"].mean(), atol=0.5)
    gold = (table["plan"] == "<gold>").groupby(group).mean()
    assert plan["level"] == "<gold>"
    assert_allclose([plan["elsewhere"], plan["here"]], gold, atol=0.02)
    assert plan["difference"] == pytest.approx(gold[1] - gold[0], abs=0.02)
    assert abs(joined["here"] - table["joined"][group == 1].mean()) < pd.Timedelta(days=10)
    assert age["difference"] > 0.99 and noise["difference"] < 0.15
    assert "1: age" in str(found) and "noise" not in str(found)
    assert "&lt;gold&gt;" in found._repr_html_()
    assert Clusterer(1).fit(table[["age", "plan"]]).describe()[0]["age"]["difference"] == 0


def test_weights():
    X, truth = planted_groups()["among noise"]
    found = Clusterer(random_state=0).fit(X, sample_weight=np.array([1.5, 0.5, 0])[truth])
    mass = np.bincount(truth)[:2] * [1.5, 0.5]
    assert_allclose(found.weights_, mass / mass.sum(), atol=1e-3)
    assert_array_equal(found.labels_[truth < 2], truth[truth < 2])
    assert set(found.labels_) == {0, 1}


def test_copies_and_large_weights_are_no_evidence_of_valleys():
    X = lone_groups()["uniform square"][:150]
    assert Clusterer(random_state=0).fit(X.repeat(20, axis=0)).n_clusters_ == 1
    assert Clusterer(random_state=0).fit(X, sample_weight=np.full(150, 500)).n_clusters_ == 1


def test_a_long_sorted_table_is_labelled_whole():
    X, truth = make_blobs([20_000, 9000, 1000], centers=10 * np.eye(3), shuffle=False)
    assert_array_equal(Clusterer(random_state=0).fit_predict(X), truth)


def test_labels_stay_out_of_the_file(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    with pytest.raises(AttributeError, match="Call predict"):
        _ = loaded.labels_
    assert str(loaded.describe()) == str(model.describe())
    assert_array_equal(loaded.predict(customers()[0]), model.labels_)
    assert_array_equal(pickle.loads(pickle.dumps(model)).labels_, model.labels_)


@pytest.mark.parametrize("arguments", [("auto",), (12,), (12, GMMDensity(1))])
@pytest.mark.filterwarnings("ignore:The rows hold only")
def test_no_training_row_is_kept(arguments):
    table = private_table()
    assert find_leaks(Clusterer(*arguments, random_state=0).fit(table), table) == []


def test_bad_numbers_of_clusters():
    X = np.random.default_rng(0).normal(size=(5, 2))
    for count in (0, 2.5, "many", None, True, 6, 10**6):
        with pytest.raises(ValueError, match="n_clusters"):
            Clusterer(count).fit(X)
    with pytest.warns(UserWarning, match="only 2 distinct of the 3"):
        found = Clusterer(3).fit([["a", "x"]] * 6 + [["b", "y"]] * 4)
    assert found.labels_.tolist() == [0] * 6 + [1] * 4


@pytest.mark.filterwarnings("ignore:Estimator .* does not inherit from")
def test_scikit_learns_checks_with_the_defaults():
    results = estimator_checks.check_estimator(Clusterer(), on_skip=None)
    assert len(results) > 40
    # check_estimator runs these only on subclasses of its own mixin.
    estimator_checks.check_clustering("Clusterer", Clusterer())
    estimator_checks.check_clustering("Clusterer", Clusterer(), readonly_memmap=True)
    estimator_checks.check_clusterer_compute_labels_predict("Clusterer", Clusterer())


@pytest.mark.parametrize("family", [CPDensity, GMMDensity])
def test_components_follow_bayes_rule(family):
    X = make_blobs(300, 3, cluster_std=4, random_state=0)[0]
    density = family(3, encoding="plain", random_state=0)
    labels = density.fit_predict(X)
    spreads = density.covariances_ if family is GMMDensity else map(np.diag, density.scales_**2)
    parts = zip(density.means_, spreads, strict=True)
    logs = np.transpose([multivariate_normal.logpdf(X, *part) for part in parts])
    expected = softmax(logs + np.log(density.weights_), axis=1)
    assert_allclose(density.predict_proba(X), expected, atol=1e-6)
    assert_array_equal(labels, expected.argmax(axis=1))
    first = density.weights_ * norm.pdf(1.0, density.means_[:, 0], density.scales_[:, 0])
    gappy = [[1.0, np.nan, np.nan], [np.nan] * 3]
    assert_allclose(density.predict_proba(gappy), [first / first.sum(), density.weights_], 1e-5)
    assert_allclose(density.predict_proba([[1e200, 0, 0]]).sum(), 1)


@pytest.mark.parametrize("family", [CPDensity, GMMDensity])
def test_components_of_a_mixed_table(family):
    table, group = customers()
    density = family(2, random_state=0).fit(table := table.drop(columns="name"))
    assert adjusted_rand_score(group, density.predict(table)) == 1
    gold = density.weights_ * density.level_probabilities_["plan"][:, 0]
    assert_allclose(density.predict_proba({"plan": "<gold>"}), [gold / gold.sum()])

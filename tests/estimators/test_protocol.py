"""scikit-learn's conventions."""

import pickle

import numpy as np
import pytest
from densities import blobs, each_density, each_family, mixed
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError, UnsetMetadataPassedError
from sklearn.inspection import DecisionBoundaryDisplay
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from sklearn.utils.metadata_routing import UNCHANGED

from tfde_em import AutoDensity, BayesClassifier, Clusterer, GMMDensity, Imputer, TTDensity


@each_density
@pytest.mark.filterwarnings("ignore:Estimator .* does not inherit from")
def test_scikit_learns_own_checks(make):
    results = check_estimator(make(), on_skip=None)
    # That check needs SciPy's experimental mode, and the kernels take NumPy arrays only.
    unmet = {r["check_name"] for r in results if r["status"] != "passed"}
    assert unmet <= {"check_array_api_input"} and len(results) > 40


@each_density
def test_clones_are_unfitted_and_fit_alike(make):
    table = mixed()
    model = make(categorical=["count"]).fit(table)
    twin = clone(model)
    assert twin.get_params() == model.get_params()
    for name in ("rank_", "order_", "history_", "converged_", "n_parameters_", "weights_"):
        assert hasattr(model, name) and not hasattr(twin, name)
    with pytest.raises(NotFittedError):
        twin.sample(1)
    assert_array_equal(twin.fit(table).score_samples(table), model.score_samples(table))
    assert list(model.feature_names_in_) == list(table)


@each_density
def test_pickles_hold_nothing_of_numbas(make):
    table = mixed()
    model = make().fit(table)
    expected, data = model.score_cells(table), pickle.dumps(model)
    assert b"numba" not in data
    assert_array_equal(pickle.loads(data).score_cells(table), expected)


@each_density
def test_a_pipeline(make):
    X = blobs()
    pipeline = make_pipeline(StandardScaler(), make()).fit(X)
    expected = make().fit(X).score_samples(X) + np.log(X.std(axis=0)).sum()
    assert_allclose(pipeline.score_samples(X), expected, atol=1e-2)


@each_family
def test_a_grid_search_prefers_enough_states(family):
    folds = KFold(2, shuffle=True, random_state=0)
    search = GridSearchCV(family(random_state=0), {"rank": [1, 4]}, cv=folds).fit(blobs())
    assert search.best_estimator_.rank_ == 4


def test_a_fitted_start_survives_a_clone():
    start = TTDensity(2, random_state=0).fit(blobs())
    assert clone(TTDensity(init=start)).fit(blobs()).rank_ == 2


def test_parameters_are_set_and_shown():
    assert repr(TTDensity().set_params(rank=[2, 3], tol=None)) == "TTDensity(rank=[2, 3], tol=None)"
    with pytest.raises(ValueError, match="Invalid parameter 'ranks'"):
        TTDensity().set_params(ranks=2)


@pytest.mark.parametrize("family", [GMMDensity, TTDensity, AutoDensity])
@pytest.mark.parametrize(
    ("name", "advice"),
    [("n_components", "rank"), ("covariance_type", "CPDensity"), ("warm_start", "init=model")],
)
def test_arguments_of_gaussian_mixture_get_advice(family, name, advice):
    message = f"'{name}' for {family.__name__}.*{advice}"
    with pytest.raises(TypeError, match=message):
        family(**{name: 3})
    with pytest.raises(ValueError, match=message):
        family().set_params(**{name: 3})
    with pytest.raises(TypeError, match=f"^{family.__name__}.*'colour'"):
        family(colour=3)


def test_a_weighted_score_is_that_of_repeated_rows():
    X, weights = blobs(), np.arange(600) % 3
    model = TTDensity(2).fit(X)
    for scaled in (weights, weights * 1e307):
        assert_allclose(model.score(X, sample_weight=scaled), model.score(X.repeat(weights, 0)))
    with pytest.raises(ValueError, match="negative"):
        model.score(X, sample_weight=-weights)


@pytest.mark.parametrize("routing", [False, True])
def test_weights_reach_fit_and_score_in_a_grid_search(routing):
    X, weights = blobs(), np.where(np.arange(600) < 150, 1.0, 1e-3)
    model, folds = GMMDensity(random_state=0), KFold(2, shuffle=True, random_state=0)
    model.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
    with config_context(enable_metadata_routing=routing):
        search = GridSearchCV(model, {"rank": [1]}, cv=folds).fit(X, sample_weight=weights)
    expected = [
        GMMDensity(1, random_state=0)
        .fit(X[train], sample_weight=weights[train])
        .score(X[test], sample_weight=weights[test])
        for train, test in folds.split(X)
    ]
    assert_allclose(search.best_score_, np.mean(expected))


def test_routing_reaches_the_applications_under_an_alias():
    X, y, weights = blobs(), np.arange(600) % 2, 1 + np.arange(600) % 2 * 2
    density = GMMDensity(1, prior=0)
    steps = [Imputer(density), BayesClassifier(density)]
    with config_context(enable_metadata_routing=True):
        with pytest.raises(UnsetMetadataPassedError):
            make_pipeline(*steps).fit(X, y, sample_weight=weights)
        pipeline = make_pipeline(*(step.set_fit_request(sample_weight="size") for step in steps))
        imputer, classifier = clone(pipeline).fit(X, y, size=weights)
    assert_allclose(imputer.density_.means_[0], np.average(X, 0, weights), atol=1e-3)
    assert_allclose(classifier.priors_, [0.25, 0.75])
    with pytest.raises(TypeError, match="GMMDensity.fit cannot request 'groups'"):
        density.set_fit_request(groups=True)


def test_ignored_columns_are_listed_and_counted():
    table = mixed().assign(name=[f"row {i}" for i in range(200)], blank=np.nan)
    with pytest.warns(UserWarning, match="'name'.*'blank'"):
        model = TTDensity(2).fit(table)
    assert model.ignored_ == ["name", "blank"] and model.columns_ == list(table)[:3]
    assert model.n_features_in_ == 5 and list(model.feature_names_in_) == list(table)
    assert_array_equal(*(model.quantile(X, "size", 0.5) for X in (table, table[["kind", "count"]])))


def test_an_unchanged_request_is_kept():
    model = TTDensity().set_fit_request(sample_weight=True)
    model.set_fit_request(sample_weight=UNCHANGED).set_score_request(sample_weight=UNCHANGED)
    routing = model.get_metadata_routing()
    assert routing.fit.requests["sample_weight"] is True
    assert routing.score.requests["sample_weight"] is None


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.filterwarnings("ignore:Some given values")
def test_the_boundaries_of_clusters_are_displayed(count):
    X = np.random.default_rng(0).normal(size=(150, 2)) + 9 * (np.arange(150) % count)[:, None]
    model = Clusterer(count, random_state=0).fit(X)
    scores, labels = (
        DecisionBoundaryDisplay.from_estimator(
            model, X, response_method=method, grid_resolution=9, ax=Figure().subplots()
        ).response
        for method in ("auto", "predict")
    )
    assert_array_equal(scores > 0 if count == 2 else scores.argmax(axis=2), labels)
    assert len(np.unique(labels)) == count

"""scikit-learn's conventions."""

import pickle

import numpy as np
import pytest
from densities import blobs, each_density, each_family, mixed
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from tfde_em import TTDensity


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

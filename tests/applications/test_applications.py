"""What the imputer, the detector and the classifier promise alike."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from tfde_em import (
    BayesClassifier,
    Clusterer,
    CPDensity,
    GMMDensity,
    Imputer,
    OutlierDetector,
    load,
)


def two_clusters(density=None, **arguments):
    return Clusterer(2, density, **arguments)


KINDS = [Imputer, OutlierDetector, BayesClassifier, two_clusters]
each_kind = pytest.mark.parametrize("kind", KINDS)
each_density = pytest.mark.parametrize("density", [None, GMMDensity(2)], ids=["default", "own"])


def table(n=240):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    frame = pd.DataFrame(
        {
            "x": x,
            "select": 2 * x + rng.normal(size=n),
            "kind": pd.Categorical(np.where(x + rng.normal(size=n) > 0, "long", "short")),
            "text": rng.choice(["a", "b", "c"], n),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(90, size=n), "D"),
        }
    )
    return frame.mask(rng.random(frame.shape) < 0.1)


def fit(model, X):
    return model.fit(X, np.arange(len(X)) % 2)


@cache
def fitted(kind, density):
    return fit(kind(density, random_state=0), table())


def answers(model, X):
    if isinstance(model, Imputer):
        filled = model.transform(X)
        filled = filled.to_pandas() if hasattr(filled, "to_pandas") else pd.DataFrame(filled)
        assert filled.notna().all(axis=None)
        return filled.iloc[:, 0].to_numpy(float)
    found = getattr(model, "predict_proba", None) or model.decision_function
    assert np.isfinite(found := found(X)).all()
    return found


@each_kind
@pytest.mark.filterwarnings("ignore:Estimator .* does not inherit from")
def test_scikit_learns_own_checks(kind):
    results = check_estimator(kind(random_state=0), on_skip=None, on_fail=None)
    unmet = {r["check_name"]: r["exception"] for r in results if r["status"] != "passed"}
    unmet.pop("check_array_api_input", None)
    assert not unmet and len(results) > 40


@each_kind
@each_density
def test_saved_and_pickled_copies_answer_alike(kind, density, tmp_path):
    model = fitted(kind, density)
    model.save(tmp_path / "model")
    for twin in load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert repr(twin) == repr(model)
        assert_array_equal(answers(twin, table()), answers(model, table()))


@each_kind
@pytest.mark.parametrize(
    "convert", [pl.from_pandas, pa.Table.from_pandas, lambda frame: frame.to_numpy(object)]
)
def test_every_kind_of_table(kind, convert):
    expected = answers(fit(kind(density := CPDensity(1), random_state=0), table()), table())
    model = fit(kind(density, random_state=0), convert(table()))
    assert_allclose(answers(model, convert(table())), expected, atol=1e-3)


@each_kind
@pytest.mark.filterwarnings("ignore:Some given values")
def test_reordered_columns_and_unseen_levels(kind):
    model, rows = fitted(kind, None), table()
    assert_array_equal(answers(model, rows.iloc[:, ::-1]), answers(model, rows))
    unseen, hidden = (answers(model, rows.assign(text=cell)) for cell in ("new", None))
    if kind is OutlierDetector:
        assert (unseen < hidden).all()
    else:
        assert_allclose(unseen, hidden)
    with pytest.raises(ValueError, match="text"):
        answers(model, rows.drop(columns="text"))


@each_kind
def test_a_users_density_is_only_read(kind):
    X = np.random.default_rng(0).integers(3, size=(80, 2))
    density = CPDensity(2, categorical=[1], random_state=np.random.default_rng(0))
    before = pickle.dumps(density)
    assert fit(kind(density, n_jobs=1), X).density_.categories_ == {1: [0, 1, 2]}
    assert pickle.dumps(density) == before


@each_kind
@each_density
def test_one_seed_gives_one_result_on_any_threads(kind, density):
    for n_jobs in (1, 3):
        model = fit(kind(density, random_state=0, n_jobs=n_jobs), table())
        assert_array_equal(answers(model, table()), answers(fitted(kind, density), table()))


@each_kind
def test_a_failed_fit_loses_nothing(kind):
    model = pickle.loads(pickle.dumps(fitted(kind, None)))
    with pytest.raises(ValueError, match="(?i)inf"):
        fit(model, np.full((20, 2), np.inf))
    with pytest.raises(TypeError, match="density must be"):
        fit(model.set_params(density="gmm"), table())
    assert_array_equal(answers(model, table()), answers(fitted(kind, None), table()))
    with pytest.raises(NotFittedError):
        answers(clone(fitted(kind, None)), table())


def awkward_tables():
    X = np.random.default_rng(0).normal(size=(60, 200))
    few = X[:, :3]
    return {
        "tiny": few[:4],
        "one column": X[:, :1],
        "a constant": few * [1, 0, 1],
        "all constant": np.ones((30, 2)),
        "all categories": np.where(few > 0, "yes", "no").astype(object),
        "wide": X[:8],
        "vast": few * [1, 1e200, 1e-200],
        "one vast cell": np.where(few == few[5, 1], 1e200, few),
        "mostly empty rows": np.where(np.arange(60)[:, None] < 6, few, np.nan),
    }


@each_kind
@each_density
@pytest.mark.parametrize("name", awkward_tables())
@pytest.mark.filterwarnings("ignore:A few cells lie")
@pytest.mark.filterwarnings("ignore:The rows hold only")
@pytest.mark.filterwarnings("ignore:Some given values")
def test_awkward_tables(kind, density, name):
    X = awkward_tables()[name]
    model, rows = fit(kind(density, random_state=0), X), X[:4].copy()
    rows[0, 0] = rows[1] = np.nan
    if X.dtype == object:
        found = model.transform(rows) if kind is Imputer else model.predict(rows)
        assert not pd.isna(found).any()
    else:
        rows[2, -1] = -1e200
        assert len(answers(model, rows)) == 4


def test_pipelines_and_searches():
    rows = table().dropna(subset="x")
    columns = make_column_transformer((Imputer(GMMDensity(1)), ["select", "kind", "x"]))
    pipeline = make_pipeline(columns.set_output(transform="pandas"), BayesClassifier(CPDensity(1)))
    grid = {"bayesclassifier__priors": [[1, 0], None], "bayesclassifier__density__rank": [1, 2]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(rows, rows["x"] > 0)
    assert search.best_score_ > 0.85
    flagging = make_pipeline(Imputer(GMMDensity(1)), OutlierDetector(random_state=0)).fit(rows)
    assert flagging.predict(rows.head(1).assign(x=30.0)) == [-1]

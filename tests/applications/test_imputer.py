"""The imputer, against a Gaussian whose conditionals are known."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils import estimator_checks

from tfde_em import GMMDensity, Imputer


def pairs(n, seed):
    x, noise = np.random.default_rng(seed).normal(size=(2, n))
    return np.column_stack([x, 0.8 * x + 0.6 * noise])


@cache
def fitted():
    X = pairs(3000, 0)
    X[(X[:, 0] > 0) & (np.arange(3000) % 2 == 0), 1] = np.nan
    return Imputer(random_state=0).fit(X)


def test_means_and_intervals():
    truth = pairs(2000, 1)
    rows = truth * [1, np.nan]
    assert np.abs(fitted().transform(rows)[:, 1] - 0.8 * truth[:, 0]).mean() < 0.05
    low, high = fitted().intervals(rows)
    assert 0.87 < ((low <= truth) & (truth <= high))[:, 1].mean() < 0.93
    assert_array_equal([low[:, 0], high[:, 0]], [truth[:, 0]] * 2)


def test_multiple_imputation():
    rows = pairs(2000, 1) * [1, np.nan]
    draws = np.array(fitted().draws(rows, 5, random_state=0))
    assert_allclose(np.cov(draws[:, :, 1] - 0.8 * rows[:, 0]), 0.36 * np.eye(5), atol=0.06)
    assert_array_equal(fitted().draws(rows, 5, random_state=0), draws)
    empty = fitted().draws(rows * np.nan, 1, random_state=0)[0]
    assert np.corrcoef(empty.T)[0, 1] == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize(
    "check",
    [
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_set_output_transform_polars",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_get_feature_names_out_error",
    ],
)
def test_scikit_learns_checks_of_outputs(check):
    getattr(estimator_checks, check)("Imputer", Imputer(GMMDensity(1), random_state=0))


@pytest.mark.parametrize("names", [["select", "b"], [7, 3], [7, "b"]])
def test_columns_come_out_in_the_order_of_the_fit(names):
    frame = pd.DataFrame(pairs(30, 0), columns=names, index=np.arange(30) + 5)
    imputer = Imputer(GMMDensity(1)).fit(frame)
    pd.testing.assert_frame_equal(imputer.transform(frame.iloc[:, ::-1]), frame)


@pytest.mark.parametrize("wanted", [pd, pl])
@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_any_frame_to_any_frame(make, wanted):
    cells = {"x": [1.5, 2.5, None, 3.5], "kind": ["a", None, "a", "b"]}
    imputer = Imputer(GMMDensity(1)).set_output(transform=wanted.__name__).fit(make(cells))
    filled = imputer.transform(make(dict(reversed(cells.items()))))
    assert isinstance(filled, wanted.DataFrame) and list(filled.columns) == ["x", "kind"]
    assert list(filled["kind"]) == list("aaab")

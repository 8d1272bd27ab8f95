"""Numeric tables that break other libraries."""

import sys

import numpy as np
import pytest
from densities import (
    answers,
    each_density,
    each_fixed_mode,
    each_mode,
    each_trained_mode,
    generator,
    mass,
    normal,
)
from numba.core.dispatcher import Dispatcher
from numpy.testing import assert_allclose, assert_array_equal

from tfde_em import AutoDensity


@each_mode
@pytest.mark.parametrize("shift, factor", [(1e9, 1), (0, 1e-6), (0, 1e30)])
def test_units_change_only_the_jacobian(make, shift, factor):
    X = normal()
    moved = X * factor + shift
    found = make().fit(moved).score_samples(moved) + 2 * np.log(factor)
    assert_allclose(found, make().fit(X).score_samples(X), atol=2e-3)


@each_mode
@pytest.mark.parametrize("spread, shift", [(1, 0), (0, 0), (0, 2.5)])
def test_one_far_cell_spares_the_other_rows(make, spread, shift):
    X, fresh = (rows * [spread, 1] + shift for rows in (normal(), normal(1000, stream=1)))
    typo = X.copy()
    typo[7, 0] = 1e12
    with pytest.warns(UserWarning, match="row 7 of column 0"):
        model = make().fit(typo)
    assert model.score(fresh) > make().fit(X).score(fresh) - 0.15


@each_mode
@pytest.mark.parametrize("skewed", [False, True])
@pytest.mark.filterwarnings("ignore:Some given values")
def test_far_rows_are_ordered_and_never_nan(make, skewed):
    model = make().fit(np.exp(normal()) if skewed else normal())
    far = np.array([1, 1e3, 1e6, 1e30, 1e200])
    for rows in (np.c_[far, np.ones(5)], np.c_[np.ones(5), -far], np.c_[far, -far]):
        scores = model.score_samples(rows[:4])
        assert np.isfinite(scores).all() and (np.diff(scores) < 0).all()
        for first in range(1, 5):
            assert not np.isnan(answers(model, rows[first:])).any()


DEGENERATE = {
    "constant": lambda: np.c_[normal(), np.full(200, 2.5)],
    "all constant": lambda: np.zeros((50, 2)),
    "repeated": lambda: normal()[:, [0, 1, 0]],
    "wide": lambda: normal(5, 12),
    "one row": lambda: normal(1),
    "two rows": lambda: normal(2),
    "one column": lambda: normal(200, 1),
    "three values": lambda: np.r_[np.repeat([0.0, 1, 2], 5), 1000][:, None],
    "three points": lambda: np.r_[np.repeat(normal(3), 5, axis=0), [[50.0, 50.0]]],
}


@each_mode
@pytest.mark.parametrize("table", DEGENERATE)
def test_degenerate_tables_give_a_finite_normalised_model(make, table):
    X = DEGENERATE[table]()
    model, last = make().fit(X), X.shape[1] - 1
    assert np.isfinite(answers(model, X[-5:])).all()
    reach = 30 * (np.ptp(X[:, last]) + 1)
    assert mass(model, last, -reach, reach) == pytest.approx(1, abs=0.02)


@each_fixed_mode
@pytest.mark.parametrize("prior", ["auto", 0])
@pytest.mark.parametrize("table", ["two rows", "three values", "three points"])
def test_spare_states_keep_some_weight(make, table, prior):
    X = DEGENERATE[table]()
    model = make(rank=20, prior=prior).fit(X)
    assert model.rank_ == 20 and np.isfinite(answers(model, X)).all()
    weights = getattr(model, "start_weights_", model.weights_)
    assert weights.min() > 0 and weights.sum() == pytest.approx(1)


@each_trained_mode
@pytest.mark.parametrize("dtype", [float, int])
def test_counts_stay_whole(make, dtype):
    rng = generator()
    zeros = np.where(rng.random(1000) < 0.9, 0, 1 + rng.poisson(20, 1000))
    X = np.c_[rng.poisson(2, 1000), zeros].astype(dtype)
    model = make().fit(X)
    assert model.score_samples(X).max() < 0
    draws, blank = model.sample(4000), np.full((1, 2), np.nan)
    assert draws.dtype == dtype
    assert np.mean(draws[:, 1] == 0) == pytest.approx(np.mean(zeros == 0), abs=0.04)
    levels = np.array([0.01, 0.3, 0.5, 0.95, 0.99])
    for column in (0, 1):
        assert mass(model, column, -300, 300) == pytest.approx(1, abs=0.01)
        quantiles, rows = model.quantile(blank, column, levels)[0], blank.repeat(5, axis=0)
        for found in (draws, quantiles, model.impute(blank, "median")):
            assert_array_equal(found, np.abs(np.rint(found)))
        rows[:, column] = quantiles
        below = model.cdf(rows, column)
        assert (below >= levels - 1e-6).all() and (model.cdf(rows - 1, column) < levels).all()
        assert_allclose((draws[:, [column]] <= quantiles).mean(axis=0), below, atol=0.035)
    assert (model.impute(blank) % 1 != 0).all()


@each_density
@pytest.mark.parametrize("size", [1e5, 1e9])
def test_zeros_stay_zeros_beside_vast_amounts(make, size):
    X = normal(1000)
    X[:, 1] = np.rint(size * np.exp(X[:, 1])) * (np.arange(1000) < 100)
    model = make().fit(X)
    assert np.mean(model.sample(4000)[:, 1] == 0) == pytest.approx(0.9, abs=0.03)
    assert model.cdf([[np.nan, 0]], 1)[0] == pytest.approx(0.9, abs=0.03)


@each_density
@pytest.mark.parametrize(
    "table, message",
    [
        ([[0, 1.0], [1, np.inf]], "Column 1 contains infinity"),
        ([[0, 1j], [1, 2]], "Complex"),
        (np.empty((0, 2)), "0 sample|no rows"),
        (np.arange(5.0), "1-?D|Reshape"),
        (np.zeros((2, 2, 2)), "3"),
    ],
)
def test_bad_tables_are_named(make, table, message):
    for call in (make().fit, make().fit(normal(20)).score_samples):
        with pytest.raises(ValueError, match=message):
            call(table)
    with pytest.raises(ValueError, match=message):
        make().fit(normal(20), X_val=table)


@each_density
def test_the_wrong_column_count_is_named(make):
    model = make().fit(normal(20))
    for query in (model.score_samples, model.impute, model.score_cells, model.bic):
        with pytest.raises(ValueError, match="3 features.*expecting 2"):
            query(normal(4, 3))


def count_compiled():
    modules = [module for name, module in sys.modules.items() if "tfde_em.kernels." in name]
    kernels = {k for module in modules for k in vars(module).values() if isinstance(k, Dispatcher)}
    return sum(len(kernel.signatures) for kernel in kernels)


@each_mode
def test_layouts_change_nothing(make):
    X = np.rint(normal() * 50)
    frozen = X.copy()
    frozen.flags.writeable = False
    expected, compiled = answers(make().fit(X), X[:9]), count_compiled()
    strided = X.repeat(2, axis=1)[:, ::2]
    for table in (X.astype(int), X.astype("f4"), np.asfortranarray(X), strided, frozen, X.tolist()):
        assert_array_equal(answers(make().fit(table), table[:9]), expected)
        assert_array_equal(table, frozen)
    assert count_compiled() == compiled


@each_density
def test_draws_are_fresh_shuffled_and_reproducible(make):
    X = normal() + np.repeat([[-9], [9]], 100, axis=0)
    model, twin = make().fit(X), make().fit(X)
    first, second = model.sample(50), model.sample(50)
    assert not np.isin(first, second).any()
    assert np.count_nonzero(np.diff(first[:, 0] > 0)) > 10
    assert_array_equal([twin.sample(50), twin.sample(50)], [first, second])
    assert_array_equal(model.sample(9, random_state=4), model.sample(9, random_state=4))


def test_columns_that_span_a_hundred_magnitudes_fit():
    X = 10.0 ** np.random.default_rng(0).normal(0, 20, (300, 3))
    with pytest.warns(UserWarning, match="count as missing"):
        model = AutoDensity(0.3, random_state=0).fit(X)
    assert np.isfinite(model.score_samples(np.median(X, axis=0)[None])).all()

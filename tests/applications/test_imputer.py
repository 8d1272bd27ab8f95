"""The imputer, against a Gaussian whose conditionals are known."""

from dataclasses import replace
from functools import cache

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.utils import estimator_checks

from tfde_em import CPDensity, GMMDensity, Imputer, pool_estimates
from tfde_em.applications.imputation.mean_stack import MeanStack, Predictor, check_stack_suits
from tfde_em.encodings.spline import View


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


def test_curved_means_and_modes_are_near_the_best_possible():
    rng = np.random.default_rng(0)
    x, noise, other = rng.normal(size=(3, 2000))
    truth = pd.DataFrame({"x": x, "y": np.abs(x) + 0.3 * noise})
    truth["side"] = np.where(x + 0.5 * other > 0, "right", "left")
    imputer = Imputer(random_state=0).fit(truth[:1000].mask(rng.random((1000, 3)) < 0.2))
    filled, x = imputer.transform(truth[1000:].assign(y=np.nan, side=None)), x[1000:]
    assert np.sqrt(np.mean((filled["y"] - np.abs(x)) ** 2)) < 0.08
    assert np.mean((filled["side"] == "right") == (x > 0)) > 0.95


def test_an_exact_sum_is_kept_beyond_the_training_rows():
    parts = np.random.default_rng(0).normal(size=(400, 2))
    imputer = Imputer(random_state=0).fit(np.column_stack([parts, parts.sum(axis=1)]))
    filled = imputer.transform([[1, 0.5, np.nan], [np.nan, 4, 8]])
    assert_allclose(filled, [[1, 0.5, 1.5], [4, 4, 8]], rtol=0.02)


@pytest.mark.parametrize("strategy", ["mean", "median"])
def test_an_explicit_density_gives_its_own_answers(strategy):
    gappy = study(200, 0)[1]
    expected = CPDensity(3, random_state=0).fit(gappy).impute(gappy, strategy)
    imputer = Imputer(CPDensity(3, random_state=0), strategy=strategy)
    assert_array_equal(imputer.fit_transform(gappy), expected)


@pytest.mark.parametrize(
    "frame",
    [pd.DataFrame, pl.DataFrame, pa.table, lambda cells: nw.from_native(pl.DataFrame(cells))],
)
def test_after_a_fit_on_an_array_a_frame_keeps_its_kind_and_gets_the_fits_names(frame):
    table = frame({"b": [1.0, None], "a": [None, 2.0]})
    filled = Imputer(GMMDensity(1)).fit(pairs(50, 0)).transform(table)
    assert type(filled) is type(table)
    assert nw.from_native(filled).columns == ["x0", "x1"]


def test_one_far_answer_does_not_carry_the_stack_with_it():
    model = GMMDensity(1, encoding="plain").fit(pairs(200, 0)).model_
    encoder, near = model.encoder, model.distribution
    far = replace(near, means=near.means + [0, 50])
    predictors = tuple(Predictor(View(), each) for each in (near, near, far))
    stack = MeanStack(predictors, np.full((3, 2), 1 / 3), encoder.scales)
    row = np.array([[1, np.nan]])
    assert_allclose(stack.fill_gaps(encoder, row), model.joint.fill_gaps(row), atol=0.1)


def test_a_stack_that_does_not_suit_its_table_is_refused():
    imputer = Imputer(random_state=0).fit(pairs(60, 0))
    stack, encoder = imputer._parts.stack, imputer.density_.model_.encoder
    check_stack_suits(stack, encoder)
    narrow = GMMDensity(1, encoding="plain").fit(pairs(60, 0)[:, :1]).model_.distribution
    strangers = tuple(each._replace(model=narrow) for each in stack.predictors)
    for change in {"weights": 2 * stack.weights}, {"predictors": strangers}:
        with pytest.raises(ValueError, match="stack's weights|predictor's columns"):
            check_stack_suits(replace(stack, **change), encoder)


def test_multiple_imputation():
    rows = pairs(2000, 1) * [1, np.nan]
    draws = np.array(fitted().draws(rows, 5, random_state=0))
    assert_allclose(np.cov(draws[:, :, 1] - 0.8 * rows[:, 0]), 0.36 * np.eye(5), atol=0.06)
    assert_array_equal(fitted().draws(rows, 5, random_state=0), draws)
    empty = fitted().draws(rows * np.nan, 1, random_state=0)[0]
    assert np.corrcoef(empty.T)[0, 1] == pytest.approx(0.8, abs=0.04)


def slope(X):
    """Of the second column on the first, and its variance."""
    found = stats.linregress(*X.T)
    return found.slope, found.stderr**2


def study(n, seed, rounded=False):
    """A slope of 0.6, and the same rows without a third of the predictor, most where y is high."""
    rng = np.random.default_rng([n, seed])
    x = rng.normal(size=n)
    x = x.round().clip(-2, 2) if rounded else x
    whole = np.column_stack([x, 0.6 * x + 0.8 * rng.normal(size=n)])
    hidden = rng.random(n) < 1 / (1 + np.exp(0.9 - 1.2 * whole[:, 1]))
    return whole, np.where(hidden[:, None] & [True, False], np.nan, whole)


@pytest.mark.parametrize("rounded", [False, True])
def test_pooled_slopes_are_unbiased_and_their_errors_honest(rounded):
    misses, errors, covered = [], [], []
    for seed in range(50):
        whole, gappy = study(250, seed, rounded)
        copies = Imputer(strategy="sample", random_state=seed, n_jobs=1).fit(gappy).draws(gappy)
        pooled = pool_estimates(*zip(*map(slope, copies), strict=True), degrees_of_freedom=248)
        misses.append(pooled.estimate - slope(whole)[0])
        errors.append((pooled.estimate - 0.6) / pooled.standard_error)
        covered.append(pooled.interval[0] < 0.6 < pooled.interval[1])
    assert abs(np.mean(misses)) < 0.02
    assert 0.75 < np.std(errors) < 1.25 and np.mean(covered) >= 0.88


@pytest.mark.parametrize("rows", ["training", "new"])
def test_copies_vary_as_the_posterior_of_a_mean_does(rows):
    seen, gaps = np.random.default_rng(0).normal(size=(100, 1)), np.full((300, 1), np.nan)
    X = np.concatenate([seen, gaps])
    imputer = Imputer(GMMDensity(1), random_state=0).fit(X)
    copies = np.array(imputer.draws(X if rows == "training" else gaps, 150))
    # Draws from one fit would vary by only 1 / 300.
    expected = seen.var() * (1 / 100 + 1 / 300)
    assert copies[:, -300:].mean(axis=1).var() == pytest.approx(expected, rel=0.3)


def test_draws_restore_dependence_that_the_density_lacks():
    whole, gappy = study(2000, 0)
    imputer = Imputer(CPDensity(2), random_state=0).fit(gappy)
    plain = imputer.density_.impute(gappy, "sample")
    assert slope(plain)[0] < slope(whole)[0] - 0.04
    found = np.mean([slope(copy)[0] for copy in imputer.draws(gappy)])
    assert found == pytest.approx(slope(whole)[0], abs=0.03)


def small_group(seed, shift, n_others=2):
    """2,000 rows. The first 40 are a group whose mean is `shift`, and 30 of them lack y."""
    rng = np.random.default_rng(seed)
    group, (x, noise) = rng.integers(1, 1 + n_others, 2000), rng.normal(size=(2, 2000))
    group[:40] = 0
    y = 0.5 * x + noise + shift * (group == 0)
    y[:30] = np.nan
    return pd.DataFrame({"group": [f"g{k}" for k in group], "x": x, "y": y})


@pytest.mark.parametrize(
    ("shift", "n_others", "numeric"), [(1, 12, False), (5, 2, False), (1.5, 2, True)]
)
def test_a_small_groups_copies_follow_its_own_observed_cells(shift, n_others, numeric):
    table = small_group(0, shift, n_others)
    if numeric:
        table["group"] = 8 * (table["group"] == "g0") + np.random.default_rng(1).normal(size=2000)
    imputer = Imputer(strategy="sample", random_state=0).fit(table)
    means = [copy["y"][:30].mean() for copy in imputer.draws(table, 50)]
    # The posterior of a regression with a known slope, from the ten observed cells.
    residuals = (table["y"] - 0.5 * table["x"])[30:40]
    expected = residuals.mean() + 0.5 * table["x"][:30].mean()
    spread = residuals.std() * np.sqrt((1 / 10 + 1 / 30) * 9 / 7)
    assert np.mean(means) == pytest.approx(expected, abs=0.2)
    assert 0.75 < np.std(means) / spread < 1.5


def test_weighted_copies_follow_the_weighted_rows():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 3000))
    heavy = rng.random(3000) < 0.3  # their slope is 1, and the others' is 0
    weights, hidden = np.where(heavy, 7.0, 1.0), np.arange(3000) < 1500
    X = np.column_stack([x, np.where(hidden, np.nan, heavy * x + noise)])
    imputer = Imputer(GMMDensity(1), random_state=0).fit(X)
    for own, slope in (None, 0.3), (weights, 0.75):
        copies = imputer.draws(X, 10, sample_weight=own)
        found = np.mean([np.polyfit(*copy[hidden].T, 1)[0] for copy in copies])
        assert found == pytest.approx(slope, abs=0.1)


def test_a_small_groups_pooled_interval_covers_its_mean():
    covered = []
    for seed in range(30):
        table = small_group(seed, 2)
        imputer = Imputer(GMMDensity(1), random_state=seed).fit(table)
        groups = [copy["y"][:40] for copy in imputer.draws(table)]
        low, high = pool_estimates(
            [y.mean() for y in groups], [y.var() / 40 for y in groups]
        ).interval
        covered.append(low < 2 < high)
    assert np.mean(covered) >= 0.9


def test_a_small_group_keeps_its_own_scale_and_levels():
    table = small_group(0, 0)
    inside = table["group"] == "g0"
    table["y"] = (np.exp(table["y"] / 2) * np.where(inside, 40, 1000)).round(1)
    yes = np.random.default_rng(1).random(2000) < np.where(inside, 0.8, 0.2)
    table["answer"] = pd.Series(np.where(yes, "yes", "no")).mask(table["y"].isna())
    copies = Imputer(GMMDensity(1), random_state=0).fit(table).draws(table, 20)
    drawn = pd.concat(copy[:30] for copy in copies)
    assert drawn["y"].mean() == pytest.approx(table["y"][30:40].mean(), rel=0.3)
    assert np.mean(drawn["y"] > 0) > 0.95 and (drawn["y"] == drawn["y"].round(1)).all()
    assert np.mean(drawn["answer"] == "yes") == pytest.approx(yes[30:40].mean(), abs=0.15)


def test_draws_are_refitted_with_the_densitys_own_prior():
    whole = np.where(pairs(400, 0) > 0, "high", "low").astype(object)
    gappy = whole.copy()
    gappy[200:, 1] = None
    agreements = []
    for prior in (1, 300):
        imputer = Imputer(CPDensity(2, prior=prior), random_state=0).fit(gappy)
        own = imputer.density_.impute(np.tile(gappy[200:], (20, 1)), "sample")
        drawn = np.concatenate([copy[200:] for copy in imputer.draws(gappy, 20)])
        agreements.append(np.mean(drawn[:, 0] == drawn[:, 1]))
        assert agreements[-1] == pytest.approx(np.mean(own[:, 0] == own[:, 1]), abs=0.04)
    assert agreements[1] < agreements[0] - 0.15


@pytest.mark.filterwarnings("ignore:Some given values")
def test_an_absurd_row_does_not_steer_the_others_draws():
    whole, gappy = study(500, 0)
    imputer = Imputer(random_state=0).fit(gappy)
    copies = imputer.draws(np.concatenate([gappy, [[1e6, -1e200], [np.nan, 1e9]]]))
    assert np.isfinite(copies).all()
    found = np.mean([slope(copy[:-2])[0] for copy in copies])
    assert found == pytest.approx(slope(whole)[0], abs=0.06)


def test_draws_do_not_depend_on_the_threads():
    gappy = study(200, 0)[1]
    one, three = (Imputer(random_state=0, n_jobs=n).fit(gappy).draws(gappy) for n in (1, 3))
    assert_array_equal(one, three)


def test_draws_medians_and_intervals_are_possible_values():
    rng = np.random.default_rng(0)
    z = rng.normal(size=400)
    whole = pd.DataFrame(
        {
            "rating": (z + rng.normal(size=400)).round().clip(-2, 2) * 2 + 5,
            "rain": np.maximum(z + rng.normal(size=400), 0).round(1),
            "kind": np.where(z > 0, "wet", "dry"),
        }
    )
    gappy = whole.mask(rng.random(whole.shape) < 0.2)
    imputer = Imputer(strategy="median", random_state=0).fit(gappy)
    for filled in imputer.transform(gappy), *imputer.intervals(gappy), *imputer.draws(gappy, 2):
        pd.testing.assert_frame_equal(filled.mask(gappy.isna()), gappy)
        assert set(filled["rating"]) <= {1, 3, 5, 7, 9} and set(filled["kind"]) == {"wet", "dry"}
        assert (filled["rain"] == filled["rain"].round(1).abs()).all()


@pytest.mark.parametrize("wanted", ["default", "pandas"])
def test_ignored_columns_and_single_rows(wanted):
    frame = pd.DataFrame(pairs(200, 0), columns=["x", "y"])
    frame.insert(1, "id", [f"case {i}" for i in range(200)])
    with pytest.warns(UserWarning, match="id"):
        imputer = Imputer(random_state=0).set_output(transform=wanted).fit(frame)
    pd.testing.assert_frame_equal(imputer.transform(frame.iloc[:, ::-1]), frame)
    pd.testing.assert_frame_equal(imputer.transform(frame[["y", "x"]]), frame[["x", "y"]])
    row = {"x": 1.0, "id": "new", "y": None}
    expected = row | {"y": pytest.approx(0.8, abs=0.2)}
    assert imputer.transform(row) == expected
    assert imputer.transform(pd.Series(row)).to_dict() == expected
    assert all(copy["id"] == "new" for copy in imputer.draws(row, 2))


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

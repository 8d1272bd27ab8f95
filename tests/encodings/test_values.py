"""Columns as people hold them: atoms, few values, grids, bounds, heaps and tails."""

import numpy as np
import pandas as pd
import pytest
from densities import each_density, each_family, each_trained_mode, generator, normal
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

from tfde_em import AutoDensity, CPDensity, GMMDensity, TTDensity

NAN = np.nan


def rainfall(n_rows=1500, stream=0):
    z = normal(n_rows, 3, stream)
    wet = z[:, 0] + z[:, 1] > norm.ppf(0.6) * np.sqrt(2)
    return np.c_[wet * np.exp(z[:, 2]), z[:, 0]]


@each_trained_mode
def test_exact_zeros_are_an_atom(make):
    X = rainfall()
    model, share = make().fit(X), np.mean(X[:, 0] == 0)
    draws = model.sample(8000)[:, 0]
    assert draws.min() == 0 and np.mean(draws == 0) == pytest.approx(share, abs=0.03)
    at_zero = model.cdf([[0, NAN], [-1e-9, NAN]], 0)
    assert_allclose(at_zero, [share, 0], atol=0.025)
    assert np.exp(model.score_samples([[0, NAN]])) == pytest.approx(at_zero[0], rel=1e-3)
    assert model.quantile([[NAN, NAN]], 0, 0.1) == 0
    assert model.impute([[NAN, NAN]])[0, 0] == pytest.approx(draws.mean(), abs=0.06)


@each_density
def test_a_cap_is_an_atom_and_a_bound(make):
    X = normal(1500)
    X[:, 0] = np.minimum(norm.cdf(X[:, 0]) / 0.9, 1)
    draws = make().fit(X).sample(8000)[:, 0]
    assert draws.min() > 0 and draws.max() == 1
    assert np.mean(draws == 1) == pytest.approx(np.mean(X[:, 0] == 1), abs=0.02)


@each_trained_mode
def test_few_valued_columns_draw_only_their_values(make):
    rng = generator()
    X = np.c_[rng.integers(1, 13, 400), rng.integers(2, size=400), rng.choice([1.0, 2.0], 400)]
    model, blank = make().fit(X), np.full((50, 3), NAN)
    for found in (model.sample(3000), model.impute(blank, "sample"), model.impute(blank, "median")):
        assert all(np.isin(found[:, j], X[:, j]).all() for j in range(3))
    assert_allclose(model.impute(blank)[0], X.mean(axis=0), rtol=0.06)
    assert_array_equal(model.quantile(blank[:1], 0, [0, 1]), [[1, 12]])


@each_density
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_cents_stay_cents_and_a_constant_stays(make, dtype):
    X = np.c_[np.exp(2 + normal(500, 1)).round(2), np.full(500, 2.5)].astype(dtype)
    draws = make().fit(X).sample(2000)
    assert_array_equal(draws[:, 0], draws[:, 0].round(2))
    assert (draws[:, 1] == 2.5).all() and len(np.unique(draws[:, 0])) > 500


@pytest.mark.parametrize("step, origin", [(0.25, 0), (1 / 3, 0), (1000, 500), (0.731, -5.1234567)])
def test_any_grid_is_found(step, origin):
    X = origin + step * np.rint(30 * normal(300, 1))
    counts = (GMMDensity(1).fit(X).sample(500, random_state=0) - origin) / step
    assert_allclose(counts, np.rint(counts), atol=1e-6)
    assert np.mean(np.rint(counts) % 2) == pytest.approx(0.5, abs=0.1)


@each_trained_mode
@pytest.mark.parametrize("mean", [0.3, 40])
def test_counts_have_probabilities_that_every_query_shares(make, mean):
    z = normal(1000)
    X = np.c_[generator(1).poisson(mean * np.exp(0.3 * z[:, 0])), z[:, 0] + 0.5 * z[:, 1]]
    model, counts = make().fit(X), np.arange(30 if mean < 1 else 600)
    rows = np.c_[counts, np.full(len(counts), 0.7)]
    chances = np.exp(model.score_samples(rows) - model.score_samples([[NAN, 0.7]]))
    assert chances.sum() == pytest.approx(1, abs=2e-3)
    assert_allclose(np.exp(model.score_cells(rows)[:, 0]), chances, atol=3e-4)
    assert_allclose(model.cdf(rows, 0), chances.cumsum(), atol=2e-3)
    assert model.impute([[NAN, 0.7]])[0, 0] == pytest.approx(counts @ chances, rel=5e-3)
    assert model.quantile(rows[:1], 0, 0.8) == counts[chances.cumsum() >= 0.8][0]
    tails = np.minimum(chances.cumsum(), chances[::-1].cumsum()[::-1])
    assert_allclose(np.exp(-model.surprise(rows)[:, 0]), np.minimum(2 * tails, 1), atol=4e-3)
    given = model.condition({1: 0.7})
    assert_allclose(np.exp(given.score_samples(rows[:, :1])), chances, atol=3e-4)
    for draws in (given.sample(8000), model.impute(np.tile([NAN, 0.7], (8000, 1)), "sample")):
        assert_allclose((draws[:, :1] <= counts).mean(axis=0), chances.cumsum(), atol=0.025)


@each_density
def test_an_atom_as_evidence_is_its_whole_interval(make):
    model = make().fit(rainfall())
    draws = model.sample(40_000)
    dry = draws[draws[:, 0] == 0, 1]
    assert model.impute([[0, NAN]])[0, 1] == pytest.approx(dry.mean(), abs=0.03)
    assert model.condition({0: 0}).sample(20_000).mean() == pytest.approx(dry.mean(), abs=0.03)
    assert model.cdf([[0, 0.5]], 1)[0] == pytest.approx(np.mean(dry <= 0.5), abs=0.015)
    assert dry.mean() < -0.3


@each_density
def test_a_density_with_bounds_and_heaps_has_a_mass_of_one(make):
    x = generator().random(800)
    x[:240] = np.round(x[:240], 1).clip(0.1, 0.9)
    model, heaps = make().fit(x[:, None]), np.arange(1, 10)[:, None] / 10
    grid = (np.arange(40_000)[:, None] + 0.5) / 20_000
    on_heaps = np.exp(model.score_samples(heaps)).sum()
    assert on_heaps == pytest.approx(0.3, abs=0.04)
    assert on_heaps + 2 * np.exp(model.score_samples(grid)).mean() == pytest.approx(1, abs=5e-3)
    assert np.isin(model.sample(8000), heaps).mean() == pytest.approx(on_heaps, abs=0.02)


@each_density
def test_strange_values_are_rare_but_never_impossible(make):
    model = make().fit(generator().integers(0, 101, (600, 1)))
    scores = model.score_samples([[50], [50.5], [101], [1e3], [1e30]])
    assert np.isfinite(scores).all() and scores[0] > scores[1] + 5
    assert scores[0] > scores[2] > scores[3] > scores[4]
    assert (model.surprise([[50.5], [-1], [101]]) > 5).all()
    assert_array_equal(model.cdf([[-0.5], [100], [1e9]], 0), [0, 1, 1])
    assert model.cdf([[50.9]], 0) == model.cdf([[50]], 0)


def test_heaps_cost_no_dependence():
    def loss(heaped):
        rng, z = generator(1), normal(6000, 4)
        amounts = np.rint(np.exp(7 + z[:, :2]))
        units = rng.choice([1, 100, 500], amounts.shape, p=[0.3, 0.4, 0.3]) if heaped else 1
        table = pd.DataFrame(np.c_[np.ceil(amounts / units) * units, z[:, 2:]], columns=[*"abcd"])
        table["label"] = z[:, 2] - z[:, 3] + rng.logistic(size=6000) / 2 > 0
        model = AutoDensity(0.1, random_state=0).fit(table[:4000])
        chances = model.probabilities(table[4000:], "label")
        return -np.log(chances[np.arange(2000), table["label"][4000:].astype(int)]).mean()

    assert loss(True) < loss(False) + 0.02


@each_density
def test_tails_are_no_heavier_than_the_rows(make):
    for stream in range(4):
        x = np.exp(1.5 * normal(100, 1, stream))
        model = make().fit(x)
        draws = model.sample(5000)
        assert draws.min() > 0 and np.quantile(draws, 0.999) < 6 * x.max() > draws.max() / 3
        assert model.impute([[NAN]])[0, 0] == pytest.approx(draws.mean(), rel=0.2)
        assert draws.mean() < 2 * x.mean()


@each_density
def test_given_bounds_replace_the_learned_ones(make):
    table = pd.DataFrame({"a": norm.cdf(normal(300)[:, 0]), "b": 3 + normal(300)[:, 1]})
    high = table["b"].max() + 0.01
    model = make(bounds={"a": (None, None), "b": (None, high)}).fit(table)
    draws = model.sample(20_000)
    assert draws["a"].min() < 0 and draws["b"].max() <= high
    with pytest.raises(ValueError, match="'b'.*outside"):
        make(bounds={"b": (0, 3)}).fit(table)


@each_density
@pytest.mark.parametrize("spread", [0, 1])
def test_far_values_that_many_rows_hold_are_data(make, spread):
    X = normal(400)
    X[:100, 0] = 500_000 + spread * X[:100, 0]
    draws = make().fit(X).sample(4000)[:, 0]
    assert np.mean(np.abs(draws - 500_000) < 10) == pytest.approx(0.25, abs=0.03)
    assert np.mean(np.abs(draws) < 4) == pytest.approx(0.75, abs=0.03)


def test_a_few_far_cells_are_named():
    table = pd.DataFrame(normal(), columns=["a", "b"])
    table.loc[7, "b"] = 1e12
    with pytest.warns(UserWarning, match="1000000000000.0 in row 7 of column 'b'"):
        GMMDensity(1).fit(table)


@each_density
def test_noise_of_arithmetic_hides_no_value(make):
    X = normal(400)
    X[:, 0] = (X[:, 0] > 0.5) + 1e-16 * normal(400, stream=1)[:, 0]
    draws = make().fit(X).sample(4000)[:, 0]
    assert np.mean(draws == 1) == pytest.approx(np.mean(X[:, 0] > 0.5), abs=0.04)
    assert np.isin(draws, [0, 1]).all()


@each_family
def test_later_chunks_may_bring_new_values(family):
    rng = generator()
    first = np.c_[rng.integers(1, 4, 500), rng.random(500), normal(500, 1)]
    later = np.c_[rng.integers(4, 6, 500), rng.random(500) - 1, 1e6 + normal(500, 1)]
    model = family(3, random_state=0).partial_fit(first).partial_fit(later)
    draws = model.sample(4000)
    assert set(draws[:, 0]) == {1, 2, 3, 4, 5} and model.rank_ == 3
    new = draws[:, 0] > 3, draws[:, 1] < 0, draws[:, 2] > 9e5
    assert_allclose(np.mean(new, axis=1), 0.5, atol=0.06)


@each_density
def test_dates_and_durations_have_grids_and_atoms(make):
    rng = generator()
    weeks = pd.Timestamp("2020-01-06") + pd.to_timedelta(7 * rng.integers(100, size=600), "D")
    waits = pd.to_timedelta(15 * rng.poisson(20, 600) * (rng.random(600) < 0.5), "min")
    draws = make().fit(pd.DataFrame({"week": weeks, "wait": waits})).sample(3000)
    assert (draws["week"].dt.day_of_week == 0).all()
    assert (
        draws["week"]
        .between(weeks.min() - pd.Timedelta("21D"), weeks.max() + pd.Timedelta("21D"))
        .all()
    )
    assert (draws["wait"].dt.total_seconds() % 900 == 0).all()
    assert np.mean(draws["wait"] == pd.Timedelta(0)) == pytest.approx(
        np.mean(waits == pd.Timedelta(0)), abs=0.04
    )


def test_the_plain_encoding_is_the_papers_model():
    X = rainfall()
    model = CPDensity(3, encoding="plain", random_state=0).fit(X)
    densities = norm.pdf(X[:, None], model.means_, model.scales_).prod(axis=2) @ model.weights_
    assert_allclose(model.score_samples(X), np.log(densities), atol=1e-3)
    assert model.sample(500).min(axis=0)[0] < 0


@pytest.mark.parametrize("family", [CPDensity, GMMDensity])
def test_parameters_are_in_the_datas_units(family):
    X = np.c_[rainfall(), generator().integers(1, 6, 1500)]
    model = family(3, random_state=0).fit(X)
    draws, means = model.sample(100_000), model.weights_ @ model.means_
    assert_allclose(means, draws.mean(axis=0), atol=0.02)
    squares = model.weights_ @ (model.scales_**2 + (model.means_ - means) ** 2)
    assert_allclose(np.sqrt(squares), draws.std(axis=0), rtol=0.05)


def test_print_says_what_was_learned():
    table = pd.DataFrame({"rain": rainfall()[:, 0].round(1), "stars": np.arange(1500) % 5 + 1})
    text = str(TTDensity(2, random_state=0).fit(table))
    assert "rain   in steps of 0.1; at least 0; point mass at 0" in text
    assert "stars  only 1, 2, 3, 4, 5" in text


def test_an_unseen_category_costs_what_is_printed():
    table = pd.DataFrame({"x": normal()[:, 0], "kind": ["a", "b"] * 100})
    model, row = TTDensity(2, random_state=0).fit(table), table[:1]
    penalty = model.score(row.assign(kind="c")) - model.score(row.assign(kind=None))
    assert f"a new one gets log probability {penalty:.1f}" in str(model)


@pytest.mark.parametrize("unit", [0.1, 1 / 3, np.float32(0.1), 1 / 1371])
@pytest.mark.parametrize("count", [6, 300])
def test_common_values_come_back_as_the_table_writes_them(unit, count):
    counts = generator().integers(count, size=900) * (np.arange(900) % 2)
    X = (counts * unit).astype(np.result_type(unit))[:, None]
    draws = CPDensity(2, random_state=0).fit(X).sample(3000)
    assert draws.min() == 0 and np.mean(draws == 0) == pytest.approx(np.mean(X == 0), abs=0.04)
    assert count > 24 or np.isin(draws, X).all()


@pytest.mark.parametrize("bend", [0, 1e-5])
def test_a_rescaled_or_uneven_grid_still_scores_as_a_density(bend):
    counts = np.rint(3000 + 800 * normal(12_000, 1))
    counts += bend * np.sqrt(2) * counts**2 / 3
    X = ((counts - counts.mean()) / counts.std()).astype(np.float32)
    model = GMMDensity(1).fit(X[:10_000])
    assert model.score(X[10_000:]) == pytest.approx(norm.logpdf(X[10_000:]).mean(), abs=0.01)


def test_heaps_side_by_side_do_not_hide_each_other():
    rng = np.random.default_rng(0)
    speeds = rng.uniform(0, 200, 3000).round(2)
    speeds[:200] = rng.choice([26.67, 26.68], 200)
    draws = TTDensity(2, random_state=0).fit(speeds[:, None]).sample(20_000)
    assert np.isin(draws, [26.67, 26.68]).mean() == pytest.approx(200 / 3000, abs=0.015)


def test_a_column_of_many_heaps_keeps_its_small_ones_too():
    rng = np.random.default_rng(0)
    common = rng.uniform(0, 1000, 200)
    counts = np.repeat([20, 8], 100)
    salaries = np.r_[common.repeat(counts), rng.uniform(0, 1000, 400).repeat([1, 1, 1, 2] * 100)]
    draws = TTDensity(2, random_state=0).fit(rng.permutation(salaries)[:, None]).sample(50_000)
    assert np.isin(common[100:], draws).mean() > 0.9

"""What a private model learns, and what it refuses."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from private_tables import fitted, patients, seeded_noise  # noqa: F401
from scipy.stats import ks_2samp

import tfde_em
from tfde_em import PrivateDensity, Synthesizer, load
from tfde_em.kernels.count_tables import add_gradient


@pytest.fixture(scope="module")
def table():
    return patients()


@pytest.fixture(scope="module")
def synthesizer(table):
    return fitted(Synthesizer(PrivateDensity(1.0), random_state=0), table)


@pytest.fixture(scope="module")
def model(synthesizer):
    return synthesizer.density_


def test_draws_have_the_tables_types_rounding_and_shares(table, synthesizer):
    drawn = synthesizer.sample(30_000)
    assert drawn.drop(columns="ward").dtypes.equals(table.drop(columns="ward").dtypes)
    assert sorted(drawn.ward.cat.categories) == [3, 7]
    for name in "age", "weight", "cost", "day", "written":
        one, other = pd.factorize(pd.concat([table[name], drawn[name]]), sort=True)[0].reshape(
            2, -1
        )
        assert ks_2samp(one, other).statistic < 0.04, name
    assert drawn.weight.equals(drawn.weight.round(1)) and drawn.day.equals(drawn.day.dt.normalize())
    assert drawn.cost.nunique() > 10_000 and drawn.cost.min() == 0
    assert np.mean(drawn.cost == 0) == pytest.approx(np.mean(table.cost == 0), abs=0.02)
    assert drawn.town.value_counts(True).to_dict() == pytest.approx(
        {"Ayr": 0.5, "Bath": 0.3, "Cork": 0.2}, abs=0.02
    )


def test_draws_keep_links_also_to_gaps(table, synthesizer):
    drawn = synthesizer.sample(30_000)
    assert drawn.weight.isna().groupby(drawn.smoker).mean().tolist() == pytest.approx(
        [0.1, 0.4], abs=0.03
    )
    assert not drawn.drop(columns="weight").isna().any(axis=None)
    assert drawn.age.corr(drawn.cost == 0) == pytest.approx(
        table.age.corr(table.cost == 0), abs=0.05
    )
    assert drawn.day.corr(pd.to_datetime(drawn.written)) > 0.9
    chosen = synthesizer.sample(500, given={"weight": (80, 85.3), "town": "Cork"})
    assert chosen.weight.between(80, 85.3).all() and set(chosen.town) == {"Cork"}


def test_answers_agree_with_the_draws(model):
    drawn = model.sample(100_000)
    event = {"age": (41, 41), "cost": (100, 237.5)}
    inside = drawn.age.between(41, 41) & drawn.cost.between(100, 237.5)
    assert model.probability(event) == pytest.approx(inside.mean(), rel=0.2)
    given, own = model.condition({"cost": (100, 237.5)}), drawn[drawn.cost.between(100, 237.5)]
    assert ks_2samp(given.sample(20_000).cost, own.cost).statistic < 0.02
    assert given.probability({"cost": (0, 150)}) == pytest.approx(
        np.mean(own.cost <= 150), abs=0.01
    )
    assert given.impute({})["cost"] == pytest.approx(own.cost.mean(), rel=0.01)
    filled = model.impute({"smoker": True})
    assert filled["cost"] == pytest.approx(drawn.cost[drawn.smoker].mean(), rel=0.02)
    assert model.quantile({}, "weight", 0.8) == pytest.approx(drawn.weight.quantile(0.8), abs=0.2)


def test_scores_add_up_to_one(model):
    ages, costs = model.marginal("age"), model.marginal("cost")
    low, high = ages.quantile({}, "age", [0, 1]).ravel()
    assert np.exp(
        ages.score_samples(pd.DataFrame({"age": np.arange(low, high + 1)}))
    ).sum() == pytest.approx(1, abs=1e-4)
    low, high = costs.quantile({}, "cost", [0, 1]).ravel()
    grid = np.linspace(low, high, 200_001)
    zero, *rest = np.exp(costs.score_samples(pd.DataFrame({"cost": grid})))
    assert zero + np.sum(rest) * grid[1] == pytest.approx(1, abs=2e-3)


def test_intervals_cover_the_rows_own_means(table, model):
    found = model.estimate("cost", by=["smoker", "town"])
    assert (
        table.groupby(["smoker", "town"])
        .cost.mean()
        .reset_index(drop=True)
        .between(found.low, found.high)
        .all()
    )
    assert (found.high - found.low < 0.5 * found.estimate).all()


def test_it_prints_what_it_spent(model):
    assert "epsilon 1, delta 1e-09" in str(model) and "choosing tables" in str(model)
    assert 0.999 < sum(model.release_.spent.values()) <= 1


def test_saved_models_are_the_same(table, synthesizer, model, tmp_path):
    for each in synthesizer, model, model.condition({"age": (30, 33)}):
        each.save(tmp_path / "model")
        again = load(tmp_path / "model")
        assert again.sample(50, random_state=1).equals(each.sample(50, random_state=1))
        assert str(again) == str(each)


def test_arguments_as_users_hold_them_are_saved(table, tmp_path):
    levels = {"age": range(100), "town": table.town.unique(), "ward": table.ward.cat.categories}
    bounds = {"day": ("2022-01-01", pd.Timestamp("2024-01-01")), "written": ("2022-06-01", None)}
    PrivateDensity(1.0, categories=levels, bounds=bounds).fit(table).save(tmp_path / "model")
    drawn = load(tmp_path / "model").sample(2000)
    assert drawn.ward.dtype == table.ward.dtype and drawn.written.min() == "2022-06-01"


def test_a_report_says_that_it_is_not_private(table, synthesizer):
    with pytest.warns(UserWarning, match="not private"):
        report = synthesizer.report(table[:500])
    assert "not private" in repr(report) and len(report.to_frame()) and not synthesizer.rules_


def test_rare_levels_and_names_stay_unknown(table):
    real = table[["smoker"]].assign(name=[f"P{k}" for k in table.index], number=table.index)
    real["town"] = pd.Categorical(table.town.mask(table.index % 10 == 0, real.name))
    with pytest.warns(UserWarning, match="'name' .no value is common enough"):
        model = Synthesizer(PrivateDensity(1.0), identifiers=["number"]).fit(real)
    drawn = model.sample(5000)
    assert sorted(drawn.town.cat.categories) == ["Ayr", "Bath", "Cork", "synthetic-other"]
    assert np.mean(drawn.town == "synthetic-other") == pytest.approx(0.1, abs=0.02)
    assert drawn.name.isna().all() and drawn.number.is_unique


def test_given_bounds_and_levels_are_kept_and_cost_nothing(table):
    real = table[["age", "town"]]
    model = PrivateDensity(
        1.0, bounds={"age": (30, 60)}, categories={"town": ["Dun", "Ayr", "Bath"]}
    )
    drawn = model.fit(real).sample(20_000)
    assert not {"levels", "ranges, rounding and point masses"} & model.release_.spent.keys()
    assert (
        model.categories_ == {"town": ["Dun", "Ayr", "Bath"]}
        and np.mean(drawn.town == "Dun") < 0.01
    )
    assert np.mean(drawn.town == "Ayr") == pytest.approx(5 / 8, abs=0.02)
    assert ks_2samp(drawn.age, real.age.clip(30, 60)).statistic < 0.02


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: rng.integers(2010, 2015, 20_000),
        lambda rng: rng.normal(40.7, 0.02, 20_000),
        lambda rng: -rng.lognormal(20, 1, 20_000).round(-3),
        lambda rng: rng.normal(size=20_000).astype(np.float32) / 1e6,
        lambda rng: rng.integers(1.6e18, 1.7e18, 20_000),
        lambda rng: np.where(rng.random(20_000) < 0.2, -999, rng.normal(50, 5, 20_000)),
        lambda rng: pd.to_datetime(rng.integers(1.7e9, 1.7e9 + 1e6, 20_000), unit="s", utc=True),
        lambda rng: pd.date_range("1990", periods=99, freq="ME")[rng.integers(99, size=20_000)],
        lambda rng: pd.to_timedelta(rng.poisson(40, 20_000), "min"),
    ],
)
def test_a_number_is_found_with_no_bounds(make):
    real = pd.DataFrame({"x": make(np.random.default_rng(0))})
    drawn = PrivateDensity(1.0).fit(real).sample(20_000)
    assert drawn.x.dtype == real.x.dtype
    one, other = pd.factorize(pd.concat([real.x, drawn.x]), sort=True)[0].reshape(2, -1)
    assert ks_2samp(one, other).statistic < 0.04
    assert drawn.x.std() / real.x.std() == pytest.approx(1, abs=0.3)
    assert real.x.nunique() > 200 or drawn.x.isin(real.x).mean() > 0.97


def test_repeated_values_far_from_zero_are_drawn_in_their_range():
    rng = np.random.default_rng(0)
    x = rng.normal(44.97, 0.03, 300).round(6)[rng.zipf(1.3, 50_000) % 300]
    drawn = PrivateDensity(8.0).fit(x[:, None]).sample(20_000)
    assert drawn.std() == pytest.approx(x.std(), rel=0.1) and np.abs(drawn - 44.97).max() < 0.3


def test_amounts_beside_many_zeros_are_found_within_their_bounds():
    rng = np.random.default_rng(0)
    x = (rng.random(4000) < 0.18) * rng.lognormal(7, 1, 4000)
    model = PrivateDensity(0.3, bounds={0: (0, 30_000)}).fit(x[:, None])
    drawn = model.sample(20_000)
    assert np.mean(drawn == 0) == pytest.approx(0.82, abs=0.05)
    assert 500 < np.median(drawn[drawn > 0]) < 2500


def test_a_value_that_the_noise_hides_is_within_the_interval():
    with pytest.warns(UserWarning, match="may vanish from the model if under about"):
        model = PrivateDensity(0.1).fit(1 * (np.arange(3000) < 15)[:, None])
    estimate, low, high, _ = model.estimate(0)[0]
    assert estimate == low == 0 and 0.005 < high < 0.3


@pytest.mark.parametrize(("low", "high"), [(0.3, 0.4), (5.0, 2995.0), (None, 3000.0)])
def test_values_are_clamped_to_a_bound_and_no_draw_passes_it(low, high):
    x = 1000.0 * np.random.default_rng(0).integers(100, size=(5000, 1))
    drawn = PrivateDensity(1.0, bounds={0: (low, high)}).fit(x).sample(5000)
    assert (low or -np.inf) <= drawn.min() and drawn.max() <= high
    assert np.mean(drawn == drawn.max()) > 0.93


def test_a_constant_column_scores_other_values():
    scores = PrivateDensity(1.0).fit(np.full((3000, 1), 7)).score_samples([[7], [9]])
    assert scores[0] == pytest.approx(0, abs=0.05) and -np.inf < scores[1] < -3


def test_noise_gives_no_gaps_to_a_type_that_cannot_hold_them(table, monkeypatch):
    monkeypatch.setattr("tfde_em.privacy.margins._GAPPY", -np.inf)
    real = table[["age", "smoker", "town"]]
    assert PrivateDensity(1.0).fit(real).release_.gappy == (2,)
    assert not PrivateDensity(1.0).fit(real[["age"]].to_numpy()).release_.gappy


def test_a_large_budget_keeps_a_link_between_columns_of_many_values():
    x = np.random.default_rng(0).integers(300, size=3000)
    drawn = PrivateDensity(300.0).fit(np.column_stack([x, x + x % 3])).sample(3000)
    assert np.corrcoef(drawn.T)[0, 1] > 0.95


def test_draws_are_spread_more_evenly_than_independent_ones(model):
    chance = model.probability({"smoker": True, "town": "Ayr"})
    draws = [model.sample(1000) for _ in range(100)]
    shares = [np.mean(each.smoker & (each.town == "Ayr")) for each in draws]
    assert np.mean(shares) == pytest.approx(chance, abs=0.003)
    assert np.std(shares) < 0.75 * np.sqrt(chance * (1 - chance) / 1000)


def test_a_subject_weighs_as_much_as_any_other():
    real = pl.DataFrame({"id": np.append(np.zeros(20_000, int), np.arange(1, 4001))})
    real = real.with_columns(ill=pl.col("id") % 5 == 0)
    model = Synthesizer(PrivateDensity(1.0), subject="id").fit(real)
    drawn = model.sample(5000)
    assert drawn["ill"].mean() == pytest.approx(0.2, abs=0.03) and drawn["id"].is_unique().all()
    assert model.subject_ == "id" and "any one 'id'" in str(model.density_)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"epsilon": 0}, "epsilon must"),
        ({"epsilon": np.inf}, "epsilon must"),
        ({"delta": 0}, "delta must"),
        ({"subject": "auto"}, "cannot look for a subject"),
        ({"subject": "nobody"}, "Unknown column"),
        ({"bounds": {"age": (9, 1)}}, "must rise"),
        ({"bounds": {"smoker": (0, 1)}}, "categorical"),
        ({"categories": {"age": [1.5]}}, "not values of its type"),
        ({"categories": {"town": [1, 2]}}, "not values of its type"),
        ({"categories": {"town": "Ayr"}}, "must be a list"),
        ({"categories": {"day": [1]}}, "no categories"),
    ],
)
def test_a_bad_argument_is_refused_before_any_budget_is_spent(
    table, arguments, message, monkeypatch
):
    monkeypatch.setattr("tfde_em.estimators.private.Curator", None)
    with pytest.raises(ValueError, match=message):
        PrivateDensity(**{"epsilon": 1.0} | arguments).fit(table)


def test_whatever_would_read_the_rows_is_refused(table):
    private, y = PrivateDensity(1.0), table.smoker
    for name in "Imputer", "OutlierDetector", "BayesClassifier", "Clusterer":
        with pytest.raises(ValueError, match="would not be private"):
            getattr(tfde_em, name)(density=private).fit(table, y)
    for model in private, Synthesizer(private):
        with pytest.raises(ValueError, match="no weights"):
            model.fit(table, sample_weight=np.ones(len(table)))
    with pytest.raises(ValueError, match="too few"):
        private.fit(table[["age", "town"]][:20])


def test_the_gradient_is_that_of_finite_differences():
    rng = np.random.default_rng(0)
    cells, targets = rng.random((9, 32), np.float32), rng.normal(4, 1, 24)

    def loss(x):
        return 0.35 * np.sum(
            (np.einsum("ak,bk,ck->abc", x[:2], x[2:5], x[5:]).ravel() - targets) ** 2
        )

    gradient, scratch = np.zeros_like(cells), np.empty_like(cells[:2])
    add_gradient(cells, np.array([[0, 2, 2, 5, 5, 9]]), targets, np.array([0.7]), scratch, gradient)
    step = 1e-5 * rng.normal(size=cells.shape)
    assert np.sum(gradient * step) == pytest.approx(
        (loss(cells + step) - loss(cells - step)) / 2, rel=1e-3
    )

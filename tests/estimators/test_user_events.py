"""Events as users write them, on a fitted table with grids, atoms, levels and dates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tfde_em import AutoDensity, CPDensity, GMMDensity, TTDensity, load

DRAWS = 60_000


def claims(n_rows=1500):
    rng = np.random.default_rng(0)
    age = rng.integers(18, 80, n_rows)
    return pd.DataFrame(
        {
            "age": age,
            "claim": rng.lognormal(age / 30) * (rng.random(n_rows) < 0.6),
            "region": rng.choice(["north", "south", "east"], n_rows),
            "stars": rng.choice([1, 2, 3, 5], n_rows),
            "rate": rng.normal(age / 50, 0.5).round(1).astype(np.float32),
            "height": rng.normal(170 - age / 10, 8),
            "day": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(rng.integers(366, size=n_rows), "D"),
        }
    )


MAKERS = {
    "train": lambda: TTDensity(3, random_state=0),
    "gmm": lambda: GMMDensity(3, random_state=0),
    "auto": lambda: AutoDensity(0.02, random_state=0),
}


@pytest.fixture(scope="module", params=list(MAKERS))
def model(request):
    return MAKERS[request.param]().fit(claims())


@pytest.fixture(scope="module")
def draws(model):
    return model.sample(DRAWS, random_state=0)


def holds(table, event):
    found = np.ones(len(table), bool)
    for column, asked in event.items():
        cells = table[column]
        if isinstance(asked, tuple):
            low, high = asked
            found &= (low is None or cells >= low) & (high is None or cells <= high)
        else:
            found &= cells.isin(asked) if isinstance(asked, list | set) else cells == asked
    return np.asarray(found)


EVENTS = [
    {"age": (30, 40), "region": ["north", "east"], "claim": (3, None)},
    {"age": (29.5, 31.2)},
    {"age": [18, 19, 50, 79, 200], "stars": (2, 4)},
    {"claim": (0, 1), "stars": {1, 5}},
    {"claim": (1e-9, 1)},
    {"claim": [0, 2.5], "height": (None, 160)},
    {"claim": (None, 0), "stars": (3, None)},
    {"rate": (0.1, 0.3), "age": (None, 60)},
    {"day": ("2024-03-01", "2024-03-03")},
    {"day": (pd.Timestamp("2024-12-01 12:00"), None), "height": (165, np.inf)},
]


@pytest.mark.parametrize("event", EVENTS, ids=str)
def test_an_event_agrees_with_the_model_s_own_draws(model, draws, event):
    kept = draws[inside := holds(draws, event)]
    slack = 4.5 / np.sqrt(len(kept))
    assert model.probability(event) == pytest.approx(len(kept) / DRAWS, slack)

    given = model.condition(event)
    own = given.sample(500, random_state=0)
    assert holds(own, event).all()
    assert given.probability(event) == pytest.approx(1, 5e-3)
    assert np.isfinite(given.score_samples(own)).all()
    assert_array_equal(given.score_samples(draws[~inside][:50]), -np.inf)
    shift = given.score_samples(own[:50]) - model.score_samples(own[:50])
    assert_allclose(shift, -np.log(model.probability(event)), atol=5e-3)
    summary = given.describe()
    for column in ("age", "claim", "stars", "rate", "height"):
        mean, spread = kept[column].mean(), kept[column].std()
        assert abs(summary[column]["mean"] - mean) <= slack * spread + 1e-6
        if column != "claim":
            assert summary[column]["std"] == pytest.approx(spread, rel=slack, abs=1e-6)
    for strategy in ("median", "sample"):
        gappy = own[:20].mask(np.random.default_rng(0).random((20, 7)) < 0.5)
        assert holds(given.impute(gappy, strategy), event).all()


def test_single_values(model, draws):
    for column, value in [
        ("age", 40),
        ("claim", 0),
        ("stars", 5),
        ("rate", 0.7),
        ("day", "2024-05-05"),
    ]:
        count = (draws[column] == value).sum()
        assert model.probability({column: value}) * DRAWS == pytest.approx(count, 4.5 / count**0.5)
    assert sum(
        model.probability({"region": r}) for r in ("north", "south", "east")
    ) == pytest.approx(1)
    assert model.probability({}) == 1
    assert model.probability(pd.Series({"age": 40, "stars": 5})) == model.probability(
        {"stars": [5], "age": (40, 40)}
    )
    assert_array_equal(
        model.condition({"age": 40.2}).sample(3, random_state=0),
        model.condition({"age": 40}).sample(3, random_state=0),
    )


@pytest.mark.parametrize(
    "event",
    [
        {"claim": -1},
        {"claim": (-5, -1)},
        {"stars": 4},
        {"stars": (3.5, 4.5)},
        {"stars": (6, None)},
        {"age": (30.2, 30.8)},
        {"age": [30.5]},
        {"height": (170, 170)},
        {"height": (np.inf, None)},
        {"region": []},
    ],
    ids=str,
)
def test_an_impossible_event(model, event):
    assert model.probability(event) == 0
    assert_array_equal(model.probability(event, claims(3)), [0, 0, 0])
    with pytest.raises(ValueError, match=f"'{next(iter(event))}'.*probability zero"):
        model.condition(event)


def test_what_an_earlier_event_ruled_out_is_impossible(model):
    given = model.condition({"age": (30, 40), "region": ["north", "east"]})
    for event in ({"age": 41}, {"age": (50, None)}, {"region": "south"}, {"region": ["south"]}):
        assert given.probability(event) == 0
        with pytest.raises(ValueError, match=f"'{next(iter(event))}'.*probability zero"):
            given.condition(event)
    assert given.probabilities({}, "region")[0, given.categories_["region"].index("south")] == 0
    assert "held to 30 to 40" in str(given)
    age = given.model_.encoder.columns[0]
    assert (age.low, age.high) == (30, 40)


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ({"age": (40, 30)}, "'age' is reversed"),
        ({"day": ("2024-06-01", "2024-01-01")}, "'day' is reversed"),
        ({"age": (1, 2, 3)}, "'age' is \\(low, high\\)"),
        ({"age": (np.nan, 3)}, "'age' cannot end at nan"),
        ({"age": ("young", 3)}, "'age'"),
        ({"age": None}, "'age' is missing"),
        ({"age": [30, None]}, "'age' is missing"),
        ({"age": [(30, 40)]}, "'age'"),
        ({"day": ("March", None)}, "'day' holds dates"),
        ({"region": ["north", "west"]}, "'region' has no category 'west'"),
        ({"region": ("north", "south")}, "'region'.*as a list"),
        ({"weight": 3}, "Unknown column 'weight'"),
    ],
    ids=str,
)
def test_a_bad_event_names_its_column(model, event, message):
    for query in (model.probability, model.condition):
        with pytest.raises((ValueError, TypeError), match=message):
            query(event)


def test_rows_need_not_hold_the_event_s_columns(model):
    rows, event = claims(20), {"claim": (3, None)}
    found = model.probability(event, rows)
    assert_array_equal(model.probability(event, rows.drop(columns="claim")), found)
    assert_allclose(found, 1 - model.cdf(rows.assign(claim=3.0), "claim"), atol=1e-3)
    assert model.probability(event, {"age": 70})[0] == pytest.approx(
        model.condition({"age": 70}).probability(event), 1e-3
    )


def test_points_of_a_continuous_column_are_weighed_by_their_densities(model, tmp_path):
    points = [150.0, 165.5, 181.0]
    assert model.probability({"height": points}) == model.probability({"height": 165.5}) == 0
    model.condition({"height": points}).save(tmp_path / "given.tfde")
    given = load(tmp_path / "given.tfde")
    densities = np.exp(
        model.score_samples(pd.DataFrame({"height": points}).reindex(columns=model.columns_))
    )
    shares = densities / densities.sum()
    assert_allclose([given.probability({"height": point}) for point in points], shares, 1e-3)
    assert_allclose(np.exp([given.score_samples({"height": p})[0] for p in points]), shares, 1e-3)
    drawn = given.sample(4000, random_state=0)["height"]
    assert_allclose([(drawn == point).mean() for point in points], shares, atol=0.03)


def test_a_tuple_that_is_a_level_is_a_value():
    pairs = pd.Series([(0, 1), (1, 2), (0, 1), (2, 5)] * 25).astype("category")
    model = CPDensity(1, prior=0).fit(pd.DataFrame({"pair": pairs, "x": np.arange(100.0) ** 0.5}))
    assert model.probability({"pair": (0, 1)}) == pytest.approx(0.5, abs=0.01)
    assert model.probability({"pair": [(0, 1), (2, 5)]}) == pytest.approx(0.75, abs=0.01)
    assert model.condition({"pair": (1, 2)}).columns_ == ["x"]


def test_categories_that_are_numbers_take_ranges():
    table = pd.DataFrame({"floor": pd.Categorical([30, 10, 20, 40] * 25, [30, 10, 20, 40])})
    model = CPDensity(1).fit(table)
    assert model.probability({"floor": (15, None)}) == pytest.approx(0.75)
    assert set(model.condition({"floor": (10, 20)}).sample(50, random_state=0)["floor"]) == {10, 20}


def test_rounding_to_a_column_s_type_keeps_draws_in_the_event():
    model = CPDensity(1, encoding="plain").fit(claims(200)[["age", "height"]])
    ages = model.condition({"age": (30.2, 33.9)}).sample(500, random_state=0)["age"]
    assert set(ages) == {31, 32, 33}


def test_too_many_boxes_for_a_gaussian_are_refused():
    model = GMMDensity(1).fit(np.random.default_rng(0).integers(1000, size=(500, 2)))
    with pytest.raises(ValueError, match="40,000 combinations"):
        model.probability(dict.fromkeys([0, 1], range(0, 400, 2)))

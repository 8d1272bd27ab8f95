"""`estimate`, against the model's other queries, textbook intervals and known populations."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from densities import each_density
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.stats import binomtest

from tfde_em import CPDensity, GMMDensity, TTDensity, load

FIGURES = ["estimate", "low", "high", "rows"]
MEANS = {"a": 10.0, "b": 12.0, "c": 17.0}


def people(n=1500, seed=0):
    rng = np.random.default_rng(seed)
    kind = rng.choice(list(MEANS), n, p=[0.6, 0.3, 0.1])
    return pd.DataFrame(
        {
            "kind": kind,
            "pay": rng.normal([MEANS[each] for each in kind], 2),
            "age": rng.integers(18, 80, n),
            "owner": rng.random(n) < np.where(kind == "a", 0.2, 0.7),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=n), "D"),
        }
    )


@cache
def fitted():
    return TTDensity(4, random_state=0).fit(people())


@each_density
def test_it_is_the_conditionals_mean_and_probability(make):
    model = make().fit(people(400)[["kind", "pay", "owner"]])
    means, shares = model.estimate("pay", "kind"), model.estimate({"pay": (13, None)}, ["kind"])
    assert list(means) == ["kind", *FIGURES] and list(means["kind"]) == list(MEANS)
    groups = [model.condition({"kind": kind}) for kind in MEANS]
    assert_allclose(means["estimate"], [g.describe()["pay"]["mean"] for g in groups], rtol=1e-3)
    chances = [group.probability({"pay": (13, None)}) for group in groups]
    assert_allclose(shares["estimate"], chances, atol=1e-4)
    assert_allclose(means["rows"], [400 * model.probability({"kind": k}) for k in MEANS], rtol=1e-4)


def test_a_good_models_intervals_are_about_those_of_counting():
    groups = people().groupby("kind")
    means, shares = fitted().estimate("pay", "kind"), fitted().estimate("owner", "kind")
    assert_allclose(means["high"] - means["low"], 2 * 1.96 * groups["pay"].sem(), rtol=0.2)
    counted = [binomtest(rows.sum(), len(rows)) for _, rows in groups["owner"]]
    wilson = [each.proportion_ci(method="wilson") for each in counted]
    assert_allclose(shares[["low", "high"]], wilson, atol=0.025)
    narrow = fitted().estimate("pay", "kind", coverage=0.5)
    ratios = (narrow["high"] - narrow["low"]) / (means["high"] - means["low"])
    assert_allclose(ratios[:2], 0.6745 / 1.96, rtol=0.01)  # the small group has its pull too


@pytest.mark.parametrize(("rank", "n_rows"), [(4, 300), (1, 5000)], ids=["chance", "poor model"])
def test_intervals_cover_the_population(rank, n_rows):
    covered = []
    for seed in range(20):
        table = people(n_rows, seed)[["kind", "pay"]].assign(pay=lambda t: t["pay"].round(1))
        found = CPDensity(rank, random_state=0).fit(table).estimate("pay", "kind")
        covered += list((found["low"] < [*MEANS.values()]) & (found["high"] > [*MEANS.values()]))
    assert np.mean(covered) >= 0.9


def test_a_small_groups_interval_allows_for_a_model_that_pulls_or_overlooks_it():
    for size, rank in (40, 4), (8, 1):
        kind = np.repeat([*"abc"], [500, 500, size])
        table = pd.DataFrame(
            {"kind": kind, "sure": (kind == "c") | (np.arange(len(kind)) % 5 == 0)}
        )
        _, estimate, _, high, _ = (
            CPDensity(rank, random_state=0).fit(table).estimate("sure", "kind").loc[2]
        )
        assert (estimate < 1 == high) if rank > 1 else (estimate < 0.3 and high > 0.85)


def test_intervals_allow_for_an_effect_of_two_columns_together():
    one, other, noise = np.random.default_rng(0).random((3, 4000)) < [[0.5], [0.5], [0.4]]
    table = pd.DataFrame({"one": one, "other": other, "odd": one ^ other ^ noise})
    model = TTDensity(1, random_state=0).fit(table)  # right for every pair of columns
    truth, found = [0.4, 0.6, 0.6, 0.4], model.estimate("odd", ["one", "other"])
    assert_allclose(found["estimate"], 0.5, atol=0.02)
    assert ((found["low"] < truth) & (found["high"] > truth)).all()
    given = model.estimate("odd", "other", {"one": True})
    assert_allclose(given[FIGURES], found[FIGURES][2:], rtol=1e-3)
    single = model.estimate("odd", "one")
    assert (single["high"] - single["low"]).max() < (found["high"] - found["low"]).min() / 2


def test_cut_points_make_groups_that_hold_their_lower_end():
    found = fitted().estimate("pay", {"age": [30, 60], "owner": None})
    assert list(found["age"][::2]) == ["under 30", "30 to under 60", "60 or more"]
    assert list(found["owner"][:2]) == [False, True]
    event = {"age": (30, 59), "owner": True}
    assert found["rows"][3] == pytest.approx(1500 * fitted().probability(event), rel=1e-4)
    mean = fitted().condition(event).describe()["pay"]["mean"]
    assert found["estimate"][3] == pytest.approx(mean, rel=1e-3)
    assert found["rows"].sum() == pytest.approx(1500, rel=1e-4)
    years = fitted().estimate("owner", {"day": ["2021", "2022"]})
    assert list(years["day"]) == ["before 2021", "2021 to before 2022", "2022 or later"]
    assert years["rows"][1] == pytest.approx(1500 * fitted().probability({"day": "2021"}), 1e-3)


def test_given_a_conditional_and_a_marginal_agree():
    event = {"owner": True, "age": (40, None)}
    found = fitted().estimate("pay", "kind", event)
    conditional = fitted().condition(event).estimate("pay", "kind")
    assert_frame_equal(conditional[["estimate", "rows"]], found[["estimate", "rows"]])
    assert_frame_equal(conditional, found, rtol=0.01)
    one = fitted().estimate("pay", given=event | {"kind": "c"})
    assert_allclose(one, found[FIGURES][2:], rtol=0.01)
    part = fitted().marginal(["owner", "pay", "age", "kind"])
    assert_frame_equal(part.estimate("pay", "kind", event), found, rtol=1e-3)
    assert found["rows"].sum() == pytest.approx(1500 * fitted().probability(event), rel=1e-4)


def test_a_combination_that_no_row_holds_has_no_rows_and_an_open_interval():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    model = GMMDensity(1).fit(np.column_stack([x, x + rng.normal(0, 0.2, 2000), rng.normal(x)]))
    (_, low, high, rows), *_ = model.estimate(2, given={0: (1, None), 1: (None, -0.5)})
    assert rows < 0.01 and (low, high) == (-np.inf, np.inf)
    with pytest.warns(UserWarning, match="probability"):
        nothing = fitted().estimate("pay", "kind", {"age": (30.2, 30.8)})
    assert nothing["estimate"].isna().all() and not nothing["rows"].any()


def test_gaps_and_uneven_weights_widen_the_intervals():
    def width(table, weights=None):
        model = CPDensity(4, random_state=0).fit(table, sample_weight=weights)
        found = model.estimate("pay")
        return (found["high"] - found["low"]).item()

    table, rng = people(2000)[["kind", "pay"]], np.random.default_rng(1)
    whole = width(table)
    gappy = table.assign(pay=table["pay"].mask(rng.random(2000) < 0.75))
    with pytest.warns(UserWarning, match="'pay' is missing in 7.% of the training rows"):
        assert width(gappy) / whole == pytest.approx(2, rel=0.25)
    weights = rng.exponential(size=2000)  # Kish's design effect is 2
    assert width(table, weights) / whole == pytest.approx(2**0.5, rel=0.25)
    assert width(pd.concat([table] * 4)) / whole == pytest.approx(1, rel=0.25)


def test_a_group_with_no_observed_cell_gives_a_warning():
    table = people()[["kind", "pay", "age"]]
    table.loc[table["kind"] == "c", "pay"] = np.nan
    with pytest.warns(UserWarning, match="no training row has 'pay'"):
        CPDensity(3, random_state=0).fit(table).estimate("pay", "kind")


def test_a_mean_date_is_a_date():
    found = fitted().estimate("day", "owner")
    middle = pd.Timestamp("2020-01-01") + pd.Timedelta(days=449.5)
    assert ((found["low"] < middle) & (middle < found["high"])).all()
    assert (found["high"] - found["low"] < pd.Timedelta(days=60)).all()


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_the_result_is_of_the_fitted_kind(convert):
    found = TTDensity(4, random_state=0).fit(convert(people())).estimate("pay", {"age": [40]})
    assert type(found) is type(convert(people(5)))
    assert_frame_equal(found.to_pandas(), fitted().estimate("pay", {"age": [40]}))


def test_a_column_that_is_named_as_a_figure_keeps_its_place():
    table = people(200)[["owner", "pay"]].rename(columns={"owner": "low"})
    assert list(CPDensity(2).fit(table).estimate("pay", "low")) == ["low_", *FIGURES]


def test_a_file_keeps_the_intervals(tmp_path):
    for model in fitted(), fitted().condition({"owner": True}):
        model.save(tmp_path / "m")
        assert_frame_equal(
            load(tmp_path / "m").estimate("pay", "kind"), model.estimate("pay", "kind")
        )


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (["kind"], ValueError, "categorical, and has no mean"),
        ([["pay", "age"]], TypeError, "one column"),
        ([people()["pay"] > 9], TypeError, "not a Series"),
        (["pay", people()["kind"]], TypeError, "names of columns"),
        ([{}], ValueError, "names no column"),
        (["age", "pay"], ValueError, "Give cut points"),
        (["pay", {"age": [60, 30]}], ValueError, "rising"),
        (["pay", {"kind": [1]}], ValueError, "no cut points"),
        (["pay", ["kind", "kind"]], ValueError, "twice"),
        (["pay", "kind", {"kind": "a"}], ValueError, "held to one value"),
        (["pay", "knd"], ValueError, "knd"),
        (["pay", (), None, 95], ValueError, "coverage"),
        (["age", {"pay": np.linspace(5, 20, 600)}], ValueError, "fewer columns or cut points"),
    ],
)
def test_bad_questions(arguments, error, message):
    with pytest.raises(error, match=message):
        fitted().estimate(*arguments)


def test_a_file_of_an_earlier_release_gives_estimates_without_intervals():
    model = load(Path(__file__).parents[1] / "saved/version2/TTDensity.tfde")
    name = next(each for each in model.columns_ if each not in model.categories_)
    with pytest.warns(UserWarning, match="never compared with its rows"):
        found = pd.DataFrame(model.estimate(name)).to_numpy()
    assert found[0, 0] == pytest.approx(model.describe()[name]["mean"], rel=1e-3)
    assert np.isnan(found[0, 1:]).all()

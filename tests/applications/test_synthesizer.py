"""The synthesizer on tables whose rules and distributions are known."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from leaks import find_leaks, private_table
from matplotlib.figure import Figure
from pandas.testing import assert_frame_equal
from scipy.stats import ks_2samp
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import check_estimator

from tfde_em import AutoDensity, CPDensity, GMMDensity, Synthesizer, load, plot

pytestmark = pytest.mark.filterwarnings(
    "ignore:Left out of the model", "ignore:Taken for identifiers"
)


def orders(n=1500, seed=0):
    rng = np.random.default_rng(seed)
    town, job = rng.integers(12, size=n), rng.choice(["works", "studies", "retired"], n)
    start = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1000, size=n), "D")
    net, tip = rng.lognormal(4, 0.7, n).round(2), rng.gamma(2, 2, n).round(2)
    member = rng.random(n) < 0.6
    return pd.DataFrame(
        {
            "order": 1000 + rng.permutation(n),
            "name": [f"Customer {k}x" for k in range(n)],
            "town": [f"town {k}" for k in town],
            "region": pd.Categorical(np.array(["N", "S", "W"])[town % 3]),
            "job": job,
            "wage": np.where(job == "works", rng.normal(3000, 400, n).round(), np.nan),
            "age": pd.array(rng.integers(18, 80, n), "Int64"),
            "start": start,
            "end": start + pd.to_timedelta(rng.exponential(100, n).round(), "h"),
            "net": net,
            "tip": tip,
            "total": (net + tip).round(2),
            "refund": (net * rng.beta(2, 1, n)).round(2),
            "member": member,
            "points": member * (1 + rng.poisson(20, n)),
        }
    ).assign(age=lambda t: t["age"].mask(rng.random(n) < np.where(member, 0.05, 0.4)))


@cache
def fitted():
    return Synthesizer(AutoDensity(0.3), random_state=0).fit(orders())


@cache
def draws():
    return fitted().sample(6000, random_state=0)


def quick(X, rank=3, **arguments):
    return Synthesizer(GMMDensity(rank, max_iter=20), random_state=0, **arguments).fit(X)


def assert_rules_hold(rows):
    assert (rows["wage"].isna() == (rows["job"] != "works")).all()
    assert (rows["end"] >= rows["start"]).all()
    assert rows["refund"].between(0, rows["net"]).all()
    assert np.allclose(rows["total"], rows["net"] + rows["tip"], rtol=0, atol=1e-9)
    assert (rows["points"][~rows["member"]] == 0).all()
    number = rows["town"].str[5:].astype(int)
    assert (rows["region"].to_numpy() == np.array(["N", "S", "W"])[number % 3]).all()


def test_rules_are_named_and_hold_in_every_row():
    assert {
        "total = net + tip",
        "region is determined by town",
        "wage is blank exactly when job is 'retired' or 'studies'",
        "points is 0 whenever member is False",
        "end is never before start",
        "refund is never above net",
    } <= set(fitted().rules_)
    assert_rules_hold(draws())


def test_rules_bend_no_column():
    truth = orders(20_000, seed=1)
    for name in ("wage", "age", "start", "end", "net", "tip", "total", "refund", "points"):
        one, other = (rows[name].dropna().astype("int64") for rows in (truth, draws()))
        assert ks_2samp(one, other).statistic < 0.05, name
    stays = [(rows["end"] - rows["start"]).dt.total_seconds() for rows in (truth, draws())]
    assert ks_2samp(*stays).statistic < 0.05
    assert (draws()["total"] == draws()["total"].round(2)).all()


def test_gaps_return_under_the_same_conditions():
    real, drawn = (
        rows["age"].isna().groupby(rows["member"]).mean() for rows in (orders(), draws())
    )
    assert drawn.tolist() == pytest.approx(real.tolist(), abs=0.04)
    assert draws().drop(columns=["age", "wage"]).notna().all(axis=None)


def test_types_and_fresh_identifiers():
    assert draws().dtypes.to_dict() == orders().dtypes.to_dict()
    assert list(draws()) == list(orders()) == list(fitted().feature_names_in_)
    assert fitted().ignored_ == ["order", "name"]
    for name in ("order", "name"):
        assert draws()[name].is_unique and not draws()[name].isin(orders()[name]).any()


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_other_kinds_of_table(convert):
    table = convert(orders(300).drop(columns="region"))
    rows = quick(table, 1).sample(20)
    assert type(rows) is type(table) and rows.schema == table.schema


def test_order_numbers_survive_a_pasted_row():
    table = orders(200)[["order", "net", "tip"]].rename(columns={"order": "n"})
    rows = quick(pd.concat([table, table[:1], table[:1]])).sample(300)
    assert rows["n"].is_unique and rows["n"].min() > table["n"].max()


def test_dates_as_text_in_zones_and_with_durations():
    table = orders(400)[["start", "end", "member"]]
    stay = (table["end"] - table["start"]).dt.days
    texts = table.assign(**{name: table[name].dt.strftime("%Y-%m-%d") for name in ("start", "end")})
    rows = quick(texts.mask(np.random.default_rng(0).random(table.shape) < 0.2)).sample(2000)
    both = rows.dropna(subset=["start", "end"])
    assert (both["end"] >= both["start"]).all() and 0.55 < len(both) / 2000 < 0.73
    zoned = {name: table[name].dt.tz_localize("Asia/Tokyo") for name in ("start", "end")}
    rows = quick(table.assign(**zoned)).sample(2000)
    assert (rows["end"] >= rows["start"]).all()
    table = table.assign(nights=stay, end=table["start"] + pd.to_timedelta(stay, "D"))
    rows = quick(table).sample(2000)
    assert ((rows["end"] - rows["start"]).dt.days == rows["nights"]).all()
    assert rows["nights"].min() == 0 and abs(rows["nights"].mean() - stay.mean()) < 0.6


def test_lone_levels_are_forgotten():
    table = orders(400)[["job", "net"]]
    table.loc[3, "job"] = "astronaut"
    model = quick(table.assign(unit=["Ada", "Bo"] + [None] * 398))
    assert set(model.sample(5000)["job"]) == {"works", "studies", "retired"}
    assert not any(word in pickle.dumps(model) for word in (b"astronaut", b"Ada"))


def city_and_villages():
    rng = np.random.default_rng(0)
    towns = ["City"] * 210 + [f"Village {letter}" for letter in "abcdefghijklmnopqr"]
    incomes = np.append(rng.normal(60_000, 5000, 210), rng.normal(15_000, 2000, 18))
    return pd.DataFrame({"town": towns, "income": incomes.round()})


@pytest.mark.parametrize(
    "typed",
    [
        lambda towns: towns,
        lambda towns: towns.astype("category"),
        lambda towns: pd.Categorical(pd.factorize(towns)[0]),
    ],
    ids=["text", "category", "codes"],
)
def test_villagers_do_not_move_to_the_city(typed):
    table = city_and_villages().assign(town=lambda rows: typed(rows["town"]))
    model = Synthesizer(random_state=0).fit(table)
    rows = model.sample(5000)
    city = (rows["town"] == table["town"][0]).to_numpy()
    assert city.mean() == pytest.approx(210 / 228, abs=0.02)
    assert (rows["income"][city] < 35_000).mean() < 0.01
    assert rows["income"][~city].median() == pytest.approx(15_000, abs=2000)
    assert not rows["town"].isin(table["town"][210:]).any()
    assert b"Village" not in pickle.dumps(model) + pickle.dumps(rows)


@pytest.mark.parametrize("typed", [int, "shop {}".format], ids=["number", "name"])
def test_a_looked_up_column_keeps_its_link_to_the_others(typed, tmp_path):
    rng = np.random.default_rng(0)
    shop, chains = rng.permutation(np.arange(600) % 150), rng.choice(["a", "b"], 150)
    sales = rng.normal(chains[shop] == "b", 1.0)
    table = pd.DataFrame({"shop": list(map(typed, 7 * shop)), "chain": chains[shop], "y": sales})
    density = GMMDensity(3)
    Synthesizer(density, subject=None, random_state=0).fit(table).save(tmp_path / "model")
    model, real = load(tmp_path / "model"), table.groupby("chain")["y"].mean()
    rows = model.sample(4000)
    assert len(rows.merge(table[["shop", "chain"]].drop_duplicates())) == 4000
    assert (rows["chain"] == "b").mean() == pytest.approx((chains == "b").mean(), abs=0.04)
    for chain, shops in table.groupby("chain")["shop"]:
        assert rows["y"][rows["chain"] == chain].mean() == pytest.approx(real[chain], abs=0.2)
        for given in {"chain": chain}, {"shop": set(shops)}:
            assert model.sample(1000, given)["y"].mean() == pytest.approx(real[chain], abs=0.3)


def test_a_lookup_holds_beside_villages():
    table = orders(600)[["town", "region", "net"]]
    table.loc[:29, "town"] = [f"village {k}" for k in range(30)]
    model = quick(table)
    rows = model.sample(4000)
    pooled = rows["town"] == "synthetic-other"
    assert len(rows[~pooled].drop_duplicates(["town", "region"])) == 12
    assert rows["region"][pooled].value_counts(normalize=True).min() > 0.15
    assert model.report(table)["columns"]["town"]["distance"] < 0.05


def test_a_pasted_row_does_not_make_its_level_a_shared_one():
    table = orders(300)[["job", "net", "tip", "refund"]]
    table.loc[3, "job"] = "astronaut"
    assert b"astronaut" not in pickle.dumps(quick(pd.concat([table, table.loc[[3, 3]]])))


def test_a_computed_column_has_no_wild_tail():
    rng = np.random.default_rng(0)
    age = rng.lognormal(3, 1, 400).round() + 1
    assert quick(pd.DataFrame({"age": age, "square": age**2})).sample(5000)["age"].max() < 5000
    start = rng.integers(1800, 2000, 100).astype(float)
    terms = pd.DataFrame({"start": start, "end": start + rng.integers(9, size=100)})
    terms.loc[0, "end"] = np.nan
    assert quick(terms, 1).sample(20_000)["start"].between(1500, 2300).all()


def test_an_order_keeps_differences_that_a_ratio_would_blur():
    rng = np.random.default_rng(0)
    start = rng.integers(20, 3000, 300)
    table = pd.DataFrame({"start": start, "end": start + rng.choice([7, 14, 28], 300)})
    rows = quick(table).sample(2000)
    assert set(rows["end"] - rows["start"]) == {7, 14, 28}


def test_the_densitys_seed_is_used():
    table = orders(200)
    one, other = (Synthesizer(GMMDensity(2, random_state=0)).fit(table) for _ in range(2))
    assert one.rules_ == other.rules_
    assert_frame_equal(one.sample(50), other.sample(50))


@pytest.mark.parametrize("n_rows", [1, 3])
def test_too_few_rows(n_rows):
    with pytest.raises(ValueError, match="too few rows"):
        quick(orders(n_rows))


@pytest.mark.parametrize("n_rows", [8, 25, 100])
def test_chance_makes_no_rule(n_rows):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        numbers = rng.normal(2 * np.arange(6), 1, (n_rows, 6)).round(1)
        table = np.column_stack([numbers, rng.poisson(rng.random(20), (n_rows, 20))])
        table[rng.random(table.shape) < 0.03] = np.nan
        assert quick(table, 1).rules_ == []


def test_longer_sums_and_sums_among_gaps():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.gamma(2, 9, (300, 4)).round(1), columns=list("abcd"))
    table = table.assign(e=table.sum(axis=1), f=1.8 * table["a"] + 32)
    assert {"e = a + b + c + d", "f = 1.8 * a + 32"} <= set(quick(table).rules_)
    wide = pd.DataFrame(rng.normal(size=(300, 20))).assign(total=lambda t: t[0] + t[1])
    model = quick(wide.mask(rng.random(wide.shape) < 0.25), 1)
    rows = model.sample(3000)
    assert model.rules_ == ["total = 0 + 1"]
    assert (rows["total"] - rows[0] - rows[1]).abs().max() < 1e-9
    assert rows.isna().mean().between(0.15, 0.35).all()


def test_marginals_are_mended_where_the_density_misses_them(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(rng.choice([-3, 3], 2000))
    X = np.column_stack([x, x + rng.normal(size=2000), rng.normal(size=2000)]).round(2)
    quick(X, 1).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert ks_2samp(model.density_.sample(5000)[:, 0], x).statistic > 0.08
    rows = model.sample(5000)
    assert ks_2samp(rows[:, 0], x).statistic < 0.035
    for event in (3.0, (2.9, 3.1)):
        assert np.median(model.sample(500, {0: event})[:, 1]) == pytest.approx(3, abs=0.4)


def test_ties_and_symmetric_columns():
    rng = np.random.default_rng(0)
    bill, sign = rng.lognormal(6, 1, 2000).round(), rng.choice([-1, 1], 2000)
    paid = np.where(rng.random(2000) < 0.3, bill, rng.lognormal(5, 1, 2000).round())
    table = pd.DataFrame({"bill": bill, "paid": paid, "swing": sign * np.log(bill + paid)})
    rows = quick(table, 8).sample(4000)
    assert (rows["bill"] == rows["paid"]).mean() == pytest.approx(0.3, abs=0.04)
    assert np.corrcoef(rows["swing"].abs(), np.log(rows["bill"] + rows["paid"]))[0, 1] > 0.9


@pytest.mark.parametrize(
    "event",
    [
        {"job": "retired", "age": (70, None)},
        {"region": "S", "town": ["town 0", "town 1", "town 4"]},
        {"wage": 3100},
        {"points": 0},
        {"points": (25, 30), "net": 50.25},
        {"total": 77.77},
        {"total": (600, None)},
        {"refund": 12.34, "member": True},
        {"end": pd.Timestamp("2021-03-04 05:00")},
        {"start": ("2020-02-01", "2020-02-03 00:00"), "end": (None, "2020-02-05 00:00")},
    ],
    ids=str,
)
def test_given_gives_exactly_n_rows_in_the_event(event):
    rows = fitted().sample(300, given=event, random_state=0)
    assert len(rows) == len(rows.drop(columns=["order", "name"]).drop_duplicates()) == 300
    assert_rules_hold(rows)
    for name, wanted in event.items():
        if isinstance(wanted, tuple):
            assert wanted[0] is None or (rows[name] >= wanted[0]).all()
            assert wanted[1] is None or (rows[name] <= wanted[1]).all()
        else:
            assert rows[name].isin(wanted if isinstance(wanted, list) else [wanted]).all()


def test_given_a_total_the_parts_follow_their_true_distribution():
    table, truth = orders(8000)[["net", "tip", "total"]], orders(100_000, seed=2)
    model = Synthesizer(AutoDensity(0.3), random_state=0).fit(table)
    for total in (25.0, 15.0):
        near = truth["tip"][(truth["total"] - total).abs() < 0.5]
        assert ks_2samp(model.sample(1000, {"total": total}, 0)["tip"], near).statistic < 0.12
    assert ks_2samp(table["tip"], near).statistic > 0.15  # so ignoring the total would fail


def test_a_number_that_equals_its_square_at_one_is_no_copy_of_it():
    rng = np.random.default_rng(0)
    years = np.where(rng.random(250) < 0.06, 1, rng.integers(2, 50, 250))
    rows = quick(pd.DataFrame({"squared": years**2, "years": years})).sample(5000, random_state=0)
    assert rows["years"].max() < 100


def test_rules_that_seldom_hold_together_do_not_bend_the_columns():
    rng = np.random.default_rng(0)
    season, weeks = rng.integers(1, 11, 100), rng.integers(1, 11, 100)
    first = np.where(season < 9, 364 * season + rng.integers(30, size=11)[season], np.nan)
    days = pd.DataFrame({"first": first, "last": first + 7 * weeks})
    table = days.apply(pd.to_datetime, unit="D").assign(season=season, weeks=weeks)
    rows = quick(table[["season", "weeks", "first", "last"]]).sample(2000, random_state=0)
    assert ks_2samp(rows["season"], season).statistic < 0.15
    assert rows["first"].isna().mean() == pytest.approx(np.isnan(first).mean(), abs=0.1)


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ({"order": 1000}, "identifier"),
        ({"name": "x"}, "left out"),
        ({"total": -5}, "probability zero"),
        ({"town": "town 0", "region": "S"}, "outside the given event"),
        ({"job": "pilot"}, "no category"),
    ],
)
def test_impossible_events(event, message):
    with pytest.raises(ValueError, match=message):
        fitted().sample(5, given=event)


def test_a_users_rules(tmp_path):
    def modest(rows):
        return rows["tip"] < rows["net"] / 10

    table = orders(300)[["net", "tip", "age"]]
    model = quick(table, rules=[modest, lambda rows: rows["age"] > 30])
    rows = model.sample(500)
    assert len(rows) == 500 and modest(rows).all() and (rows["age"].fillna(0) > 30).all()
    assert model.report(table)["rules"]["modest (rules[0])"]["real"] == modest(table).mean()
    with pytest.raises(TypeError, match="cannot be saved"):
        model.save(tmp_path / "model")
    with pytest.raises(ValueError, match=r"broke rules\[0\]"):
        quick(table, rules=[lambda rows: rows["net"] < 0])
    with pytest.raises(ValueError, match="one boolean for each"):
        quick(table, rules=[lambda rows: rows["net"]])
    with pytest.raises(TypeError, match="list of functions"):
        quick(table, rules=["net > 0"])


def test_rows_that_repeat_by_chance_keep_their_shares():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.choice(list("abc"), (2000, 3), p=[0.7, 0.2, 0.1]))
    rows = Synthesizer(CPDensity(2), random_state=0).fit(table).sample(20_000)
    assert (
        table.value_counts(normalize=True)
        .sub(rows.value_counts(normalize=True), fill_value=0)
        .abs()
        .max()
        < 0.03
    )


def test_files_pickles_and_threads_give_the_same_rows(tmp_path):
    fitted().save(tmp_path / "model")
    expected = fitted().sample(200, random_state=1)
    for twin in load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted())):
        assert twin.rules_ == fitted().rules_
        assert_frame_equal(twin.sample(200, random_state=1), expected)
    one, other = (quick(orders(200), n_jobs=n_jobs).sample(20_000) for n_jobs in (1, 3))
    assert_frame_equal(one, other)
    assert not fitted().sample(5)["net"].equals(fitted().sample(5)["net"])


def test_a_file_holds_no_training_row():
    table = private_table(601).assign(name=[f"Person {k}x" for k in range(601)])
    assert find_leaks(quick(table), table) == []


def test_the_report_finds_what_differs():
    fresh = orders(2000, seed=3)
    report = fitted().report(fresh.assign(tip=fresh["tip"] + 3))
    shifted = ks_2samp(fresh["tip"], fresh["tip"] + 3).statistic
    assert report["columns"]["tip"]["distance"] == pytest.approx(shifted, abs=0.06)
    assert report["columns"]["net"]["distance"] < 0.06
    assert report["columns"]["age"]["real gaps"] == fresh["age"].isna().mean()
    assert report["rules"]["total = net + tip"] == {"real": 0, "drawn": 1}
    assert "tip" in max(report["pairs"], key=lambda pair: report["pairs"][pair]["distance"])
    assert "Closeness" in repr(report) and "<table" in report._repr_html_()
    ax = plot.report(report, ax=Figure().subplots())
    assert ax.get_yticklabels()[0].get_text() == "tip"


def test_closeness_tells_copies_from_fresh_rows():
    assert 0.5 < fitted().report(orders())["closeness"] < 1.3
    X = np.random.default_rng(0).normal(size=(200, 4))
    model = Synthesizer(CPDensity(50, prior=0, validation_fraction=None), random_state=0)
    assert model.fit(X[:100]).report(X[:100])["closeness"] > 3


@pytest.mark.parametrize(
    "X",
    [
        np.random.default_rng(0).normal(size=(4, 3)),
        np.random.default_rng(0).normal(size=(8, 200)),
        np.random.default_rng(0).normal(size=(60, 3)) * [1, 1e200, 1e-200],
        np.random.default_rng(0).normal(size=(60, 1)).astype(np.float32) + 1e3,
        np.ones((30, 2)),
        np.arange(50)[:, None],
    ],
    ids=["tiny", "wide", "vast", "float32", "constant", "only a key"],
)
def test_awkward_tables(X):
    model = Synthesizer(AutoDensity(0.05), random_state=0).fit(X)
    rows = model.sample(50)
    assert rows.shape == (50, X.shape[1]) and np.isfinite(rows).all()
    assert "Closeness" in repr(model.report(X))


@pytest.mark.filterwarnings("ignore:Estimator .* does not inherit from")
def test_scikit_learns_own_checks():
    model = Synthesizer(GMMDensity(1, max_iter=2), random_state=0)
    with pytest.raises(NotFittedError):
        model.sample()
    results = check_estimator(model, on_skip=None, on_fail=None)
    unmet = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert not unmet and len(results) > 30


def test_a_number_that_is_mostly_looked_up_keeps_to_its_values():
    rng = np.random.default_rng(0)
    kinds = np.r_[rng.choice(list("abcd"), 200), ["x", "y", "z"]]
    table = pd.DataFrame({"kind": kinds, "urban": np.isin(kinds, ["a", "b", "x"]) * 1})
    model = Synthesizer(CPDensity(2), random_state=0).fit(table.assign(size=rng.random(203)))
    assert set(model.sample(5000)["urban"]) == {0, 1}


def test_a_count_with_an_open_end_can_force_a_gap():
    rng = np.random.default_rng(0)
    children = rng.poisson(2, 600)
    gap = np.where(children == 1, np.nan, rng.normal(size=600))
    model = Synthesizer(CPDensity(2), random_state=0)
    rows = model.fit(pd.DataFrame({"children": children, "gap": gap})).sample(2000)
    assert rows["gap"][rows["children"] == 1].isna().all()
    assert rows["gap"][rows["children"].isin([0, 2, 3])].notna().all()


def test_a_common_value_that_was_once_float32_comes_back_as_the_table_holds_it():
    rng = np.random.default_rng(0)
    prices = np.where(rng.random(1000) < 0.5, 7.9, rng.normal(8, 1, 1000).round(1))
    X = np.c_[prices.astype(np.float32), rng.normal(size=1000)]
    drawn = Synthesizer(GMMDensity(2), random_state=0).fit(X).sample(2000)
    assert np.mean(drawn[:, 0] == np.float32(7.9).item()) == pytest.approx(0.5, abs=0.06)

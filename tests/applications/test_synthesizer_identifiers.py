"""Which columns get fresh values, and which are modelled."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from leaks import find_leaks

from tfde_em import AutoDensity, GMMDensity, Synthesizer, load

pytestmark = pytest.mark.filterwarnings("ignore:Left out of the model")


def fit(table, **arguments):
    return Synthesizer(GMMDensity(2, max_iter=20), random_state=0, **arguments).fit(table)


def customers(n=300, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "n": 5000 + np.arange(n),
            "name": [f"Customer {k}x" for k in range(n)],
            "phone": 4_000_000_000 + rng.choice(10**9, n, replace=False),
            "shop": rng.choice(["north", "south"], n),
            "spent": rng.lognormal(3, 1, n).round(2),
        }
    )


def test_a_mere_label_is_named_in_a_warning_and_in_the_report():
    with pytest.warns(UserWarning, match="fresh values: 'n' "):
        model = fit(customers())
    report = model.report(customers())
    assert report["identifiers"] == model.ignored_ == ["n", "name"]
    assert "'n', 'name'" in repr(report) and "Identifiers" in report._repr_html_()
    assert model.sample(3)["n"].tolist() == [10_000, 10_001, 10_002]


@pytest.mark.filterwarnings("ignore:Taken for identifiers")
def test_labels_are_seldom_missed():
    found = [fit(customers(120, seed).drop(columns="name")).ignored_ for seed in range(30)]
    assert found.count(["n"]) >= 29


def measures():
    rng = np.random.default_rng(0)
    dose, noise = np.arange(100), rng.normal(size=100)
    return {
        "scores": {"id": rng.normal(60, 10, 1000).round()},
        "a counter alone": {"id": np.arange(500), "constant": 1.0},
        "a trend": {"id": dose, "response": dose / 50 + noise},
        "a bend": {"id": dose, "response": (dose / 30 - 1.65) ** 2 + noise},
        "a season": {"id": dose, "response": 2 * np.sin(dose * np.pi / 6) + noise},
        "a category": {"id": dose, "response": np.where(dose / 25 + noise > 2, "dead", "alive")},
        "gaps": {"id": dose, "response": np.where(dose > 60, np.nan, noise)},
        "sorted": {"id": dose, "response": np.sort(noise)},
        "few rows": {"id": dose[:15], "response": noise[:15]},
        "amounts": {"savings_account": rng.choice(10**5, 100, replace=False), "other": noise},
    }


@pytest.mark.parametrize("name", measures())
def test_a_measure_is_modelled_whatever_its_name(name):
    table = pd.DataFrame(measures()[name]).sample(frac=1, random_state=0)
    model = fit(table)
    real, drawn = table.iloc[:, 0], model.sample(3000).iloc[:, 0]
    assert model.ignored_ == []
    assert drawn.mean() == pytest.approx(real.mean(), abs=0.2 * real.std())


@pytest.mark.parametrize("n_rows", [12, 300])
def test_a_modelled_phone_number_is_neither_drawn_nor_stored(n_rows):
    table = customers(n_rows)[["phone", "shop", "spent"]]
    model = Synthesizer(AutoDensity(0.3), random_state=0).fit(table)
    assert not model.sample(5000)["phone"].isin(table["phone"]).any()
    assert find_leaks(model, table) == []


@pytest.mark.parametrize("convert", [lambda table: table, pl.from_pandas])
def test_a_list_names_the_identifiers(convert, tmp_path):
    table = customers()
    table.loc[:29, "shop"] = None
    fit(convert(table), identifiers=["shop", "phone", "name"]).save(tmp_path / "model")
    model = load(tmp_path / "model")
    rows = pd.DataFrame({name: list(model.sample(2000, random_state=0)[name]) for name in table})
    assert model.identifiers == ["shop", "phone", "name"]
    assert model.ignored_ == ["name", "phone", "shop"] and b"north" not in pickle.dumps(model)
    for name in model.ignored_:
        assert rows[name].dropna().is_unique and not rows[name].dropna().isin(table[name]).any()
    assert rows["shop"].isna().mean() == pytest.approx(0.1, abs=0.03)
    assert rows["n"].median() == pytest.approx(5150, abs=30)
    assert model.report(convert(table))["identifiers"] == model.ignored_


@pytest.mark.parametrize("n_rows", [6, 300])
def test_an_empty_list_names_none(n_rows):
    table = customers(n_rows)
    model = fit(table, identifiers=())
    rows = model.sample(500)
    assert model.report(table)["identifiers"] == [] and not rows["n"].is_unique
    assert b"Customer" not in pickle.dumps(model) + pickle.dumps(rows)


def test_the_first_fresh_value_does_not_follow_the_largest_real_one():
    table = customers()
    for largest in 5_000_000_000, 9_876_543_210:
        table.loc[0, "phone"] = largest
        assert fit(table, identifiers=["phone"]).sample(1)["phone"][0] == 10**10


@pytest.mark.parametrize(("dtype", "first"), [("int8", 1), ("Int8", 1), ("int16", 1000)])
def test_an_identifier_keeps_its_type_while_the_fresh_values_fit(dtype, first):
    table = customers(120)[["spent"]].assign(n=pd.array(range(120), dtype))
    model = fit(table, identifiers=["n"])
    few, many = model.sample(120)["n"], model.sample(40_000)["n"]
    assert few.dtype == dtype and few.tolist() == list(range(first, first + 120))
    assert many.dtype == "int64" and many.is_unique


def test_identifiers_of_arrays_and_of_numbers_read_as_categories():
    X = np.column_stack([np.arange(40) // 2, np.random.default_rng(0).normal(size=40)])
    model = Synthesizer(GMMDensity(1, categorical=[0]), identifiers=[0]).fit(X)
    assert model.sample(3)[:, 0].tolist() == [100, 101, 102]
    assert model.report(X)["identifiers"] == [0]


def test_a_model_of_synthetic_rows_gives_new_text():
    first = fit(customers(), identifiers=["name"]).sample(300, random_state=0)
    second = fit(first, identifiers=["name"]).sample(300, random_state=0)
    assert not second["name"].isin(first["name"]).any()


@pytest.mark.parametrize(
    ("identifiers", "message"),
    [("n", "list of columns"), (None, "list of columns"), (["m"], "Unknown"), (["day"], "numbers")],
)
def test_bad_identifiers(identifiers, message):
    with pytest.raises(ValueError, match=message):
        fit(customers().assign(day=pd.date_range("2020", periods=300)), identifiers=identifiers)

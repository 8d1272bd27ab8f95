"""Draws equal training rows as often as fresh rows do: no more, and no less."""

import itertools

import numpy as np
import pandas as pd
import pytest
from leaks import find_leaks, private_table
from scipy.spatial.distance import cdist

from tfde_em import AutoDensity, Synthesizer


def fit(table):
    return Synthesizer(AutoDensity(0.3), random_state=0, n_jobs=1).fit(table)


def matches(rows, table):
    return len(rows.merge(table.drop_duplicates())) / len(rows)


SOURCES = {
    "a score": lambda rng, n: rng.normal(60, 10, (n, 1)).round(),
    "two scores": lambda rng, n: rng.normal(60, 5, (n, 2)).round(),
    "counts": lambda rng, n: rng.poisson([1, 2, 4], (n, 3)),
    "ratings": lambda rng, n: rng.normal(rng.normal(3, 1, (n, 1)), 1, (n, 5)).round().clip(1, 5),
    "answers": lambda rng, n: rng.random((n, 6)) < rng.choice([0.2, 0.7], (n, 1)),
    "many answers": lambda rng, n: rng.choice(list("abc"), (n, 10)),
    "amounts": lambda rng, n: rng.lognormal(3, 1, (n, 3)).round(2),
}


@pytest.mark.parametrize("n_rows", [10, 30, 100, 500])
@pytest.mark.parametrize("source", SOURCES)
def test_a_draw_matches_a_training_row_as_a_fresh_row_does(source, n_rows):
    rng, fresh, drawn = np.random.default_rng(0), [], []
    for _ in range(3):
        table, others = (pd.DataFrame(SOURCES[source](rng, n)) for n in (n_rows, 4000))
        fresh.append(matches(others, table))
        drawn.append(matches(fit(table).sample(4000), table))
    # Even a table's own shares favour its rows a little, and the more so the fewer they are.
    slack = min(1.5 * np.mean(fresh), 1 / np.sqrt(n_rows)) + 0.01
    assert np.mean(drawn) == pytest.approx(np.mean(fresh), abs=slack)
    assert np.mean(drawn) >= np.mean(fresh) / 2 - 0.002


@pytest.mark.parametrize("n_rows", [10, 30, 100])
def test_draws_do_not_huddle_round_the_rows_of_a_small_table(n_rows):
    rng = np.random.default_rng(0)
    table, fresh = rng.normal(size=(n_rows, 4)), rng.normal(size=(3000, 4))
    real, drawn = (cdist(rows, table).min(axis=1) for rows in (fresh, fit(table).sample(3000)))
    assert np.mean(drawn < np.quantile(real, 0.05)) < 0.15


def test_a_very_common_row_keeps_its_share():
    prices = np.random.default_rng(0).lognormal(3, 0.5, (1000, 2)).round(2)
    prices[:400] = 9.99, 19.99
    rows = fit(prices).sample(10_000)
    assert (rows == prices[0]).all(axis=1).mean() == pytest.approx(0.4, abs=0.025)


def test_a_pasted_row_is_neither_drawn_nor_stored():
    table = private_table()
    model = fit(pd.concat([table, table.loc[[5] * 5]], ignore_index=True))
    assert not model.sample(5000)["balance"].isin(table["balance"][[5]]).any()
    assert find_leaks(model, table) == []


def test_a_trial_that_fills_a_grid_keeps_its_rates():
    table = pd.DataFrame(
        itertools.product(range(60), range(5), "ab"), columns=["site", "day", "arm"]
    )
    rates = table["arm"].map({"a": 0.3, "b": 0.7})
    table["cured"] = np.random.default_rng(0).random(len(table)) < rates
    real, drawn = (rows.groupby("arm")["cured"].mean() for rows in (table, fit(table).sample(9000)))
    assert drawn.tolist() == pytest.approx(real.tolist(), abs=0.04)


def test_a_series_keeps_its_gaps():
    rng = np.random.default_rng(0)
    years = np.arange(1600, 1900)
    deaths = np.where(years // 60 == 28, np.nan, rng.gamma(2, years - 1590).round())
    table = pd.DataFrame({"year": years, "deaths": deaths})
    assert fit(table).sample(5000)["deaths"].isna().mean() == pytest.approx(0.2, abs=0.03)


def test_the_commonest_level_of_a_full_grid_can_be_given():
    cells = [(fish, station) for fish in range(19) for station in "abcdef"[: 1 + fish % 6]]
    table = pd.DataFrame(cells, columns=["fish", "station"])
    rows = fit(table).sample(200, given={"station": "a"})
    assert (rows["station"] == "a").all() and rows["fish"].nunique() > 12

"""Dates that fall only on working days, or only in office hours."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from tfde_em import GMMDensity, load, plot
from tfde_em.tables import infer_schema

WORKING_DAYS = pd.bdate_range("2022-01-03", "2023-12-29")


def times(seconds, zone=None, n=1500):
    """On working days, at some of these seconds after midnight."""
    rng = np.random.default_rng(0)
    found = rng.choice(WORKING_DAYS, n) + pd.to_timedelta(rng.choice(seconds, n), "s")
    return pd.DataFrame({"when": pd.Series(found).dt.tz_localize(zone)})


def slots(table):
    when = table["when"].dt
    return set(zip(when.day_of_week, when.hour, when.minute // 15, strict=True))


@pytest.mark.parametrize(
    "seconds",
    [
        [0],
        np.arange(9 * 3600, 17 * 3600),
        np.arange(8.5 * 3600, 17 * 3600, 60),
        np.r_[8:12, 14:18] * 3600,
        np.arange(22 * 3600, 30 * 3600, 900),
    ],
    ids=["days", "seconds", "minutes", "lunch", "nights"],
)
@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_draws_keep_the_tables_own_pattern(seconds, zone, tmp_path):
    table = times(seconds, zone)
    GMMDensity(3, random_state=0).fit(table).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert slots(model.sample(20_000)) == slots(times(seconds, zone, 20_000))
    schema = model.model_.schema
    pd.testing.assert_frame_equal(schema.decode(schema.read(table).numbers(slice(None))), table)


def test_queries_agree_with_the_rows():
    table = times([0])
    model = GMMDensity(3, random_state=0).fit(table)
    assert model.probability({"when": ("2022-06-04", "2022-06-05")}) == 0
    spring = table["when"].between("2023-03-01", "2023-05-31").mean()
    assert model.probability({"when": ("2023-03", "2023-05")}) == pytest.approx(spring, abs=0.03)
    friday, saturday = (
        model.score_samples({"when": day})[0] for day in ("2022-06-03", "2022-06-04")
    )
    assert friday == pytest.approx(-np.log(len(WORKING_DAYS)), abs=0.3) and saturday < friday - 5
    spread = model.describe()["when"]["std"] / table["when"].std().to_timedelta64()
    assert spread == pytest.approx(1, abs=0.05)
    low, high = plot.density(model, "when", ax=Figure().subplots()).get_xlim()
    assert high - low == pytest.approx(730, rel=0.2)


@pytest.mark.parametrize("n", [30, 100, 2000])
def test_no_hours_are_invented(n):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        days = pd.Timestamp("2022-01-01") + pd.to_timedelta(rng.integers(700, size=n), "D")
        anytime = days + pd.to_timedelta(rng.integers(1440, size=n), "m")
        schema = infer_schema(pd.DataFrame({"days": days, "anytime": anytime}))
        assert not any(column.hours for column in schema.columns)


@pytest.mark.parametrize("n", [100, 2000])
def test_times_that_thin_out_leave_room_for_fresh_ones(n):
    outside = []
    for seed in range(10):
        seconds = np.random.default_rng(seed).normal(12 * 3600, 5000, 100_000).round()
        schema = infer_schema(times(seconds[:10_000], n=n))
        outside.append(np.mean(schema.read(times(seconds, n=5000)).numbers(slice(None)) % 1 > 0))
    assert np.mean(outside) < 1 / n  # hours that ended at the outermost rows would give 2 / n

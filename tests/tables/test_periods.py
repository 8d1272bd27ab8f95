"""What a year, a month, a day or a time without a zone means in events, rows and bounds."""

import datetime as dt
import zoneinfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tfde_em import CPDensity, Synthesizer
from tfde_em.fitted.events import read_event
from tfde_em.tables import infer_schema

X = np.random.default_rng(0).normal(size=400)
DAYS = pd.date_range("2023-12-01", "2025-01-31")
HOURS = pd.date_range("2023-12-01", "2025-01-31", freq="h")
COLUMNS = {
    "days": DAYS,
    "noons": DAYS + pd.Timedelta(hours=12),
    "hours": HOURS,
    "months": pd.date_range("2022-01-01", periods=48, freq="MS"),
    "month ends": pd.date_range("2022-01-01", periods=48, freq="ME"),
    "local days": DAYS.tz_localize("Europe/Paris"),
    "zoned hours": HOURS.tz_localize("UTC").tz_convert("America/New_York"),
    "skipped midnights": HOURS.tz_localize("UTC").tz_convert("America/Havana"),
    "text": HOURS.strftime("%Y-%m-%dT%H:%M+05:30"),
}


def chosen(times, asked):
    """Which of a column's own cells an event holds."""
    table = pd.DataFrame({"when": times})
    schema = infer_schema(table)
    raw, ranges = schema.read(table).numbers(slice(None)), read_event(schema, {"when": asked})[0][0]
    return ((raw >= ranges[:, 0]) & (raw <= ranges[:, 1])).any(axis=1).tolist()


@pytest.mark.parametrize("times", COLUMNS.values(), ids=COLUMNS)
@pytest.mark.parametrize(
    ("asked", "starts"),
    [
        (("2024-03", "2024-05"), ("2024-03", "2024-04", "2024-05")),
        ("2024-02", "2024-02"),
        ("2024", "2024"),
        (np.datetime64("2024-10"), "2024-10"),
        (["2024-01", "2024-11"], ("2024-01", "2024-11")),
        (("2024-03-01", "2024-03-31"), "2024-03"),
        ((dt.date(2024, 3, 1), dt.date(2024, 3, 31)), "2024-03"),
        ("2024-03-10", "2024-03-10"),
        ("2024-W14", tuple(f"2024-04-0{day}" for day in range(1, 8))),
        (["2024-03-31", "2024-11-03"], ("2024-03-31", "2024-11-03")),
    ],
    ids=str,
)
def test_a_date_stands_for_its_whole_period(times, asked, starts):
    assert chosen(times, asked) == [str(time).startswith(starts) for time in times]


@pytest.mark.parametrize("name", ["zoned hours", "text"])
@pytest.mark.parametrize("day", ["2024-01-15", "2024-03-10", "2024-07-15", "2024-11-03"])
@pytest.mark.parametrize("write", [str, pd.Timestamp, dt.datetime.fromisoformat])
def test_a_time_without_a_zone_is_on_the_columns_clocks(name, day, write):
    times, ends = COLUMNS[name], (write(f"{day} 09:00"), write(f"{day} 17:00"))
    shown = [str(time).replace("T", " ")[:16] for time in times]
    assert chosen(times, ends) == [f"{day} 09:00" <= time <= f"{day} 17:00" for time in shown]
    table = pd.DataFrame({"when": times})
    schema, row = infer_schema(table), shown.index(f"{day} 09:00")
    assert schema.read({"when": ends[0]}).numbers([0]) == schema.read(table).numbers(
        np.array([row])
    )


@pytest.mark.parametrize("time", ["2024-03-10 02:30", "2024-11-03 01:30"])
def test_a_time_that_the_clocks_skip_or_repeat_needs_its_offset(time):
    with pytest.raises(ValueError, match="'when'.*skip or repeat.*offset"):
        chosen(COLUMNS["zoned hours"], (time, None))
    assert any(chosen(COLUMNS["zoned hours"], (time + "-05:00", None)))


@pytest.mark.parametrize("name", ["local days", "zoned hours"])
def test_a_quantile_can_end_a_range(name):
    model = CPDensity(1).fit(pd.DataFrame({"when": COLUMNS[name][:100]}))
    median = model.quantile({}, "when", 0.5)[0]
    zoned = pd.Timestamp(median, tz="UTC")
    assert model.probability({"when": (None, median)}) == model.probability({"when": (None, zoned)})


def test_periods_in_queries_and_bounds():
    seconds = np.random.default_rng(1).integers(92 * 86_400 - 3600, size=400)
    times = pd.Timestamp("2024-03-01", tz="Europe/Paris") + pd.to_timedelta(seconds, "s")
    table = pd.DataFrame({"when": times, "x": X})
    model = CPDensity(3, bounds={"when": ("2024-03", "2024-05")}, random_state=0).fit(table)
    assert model.probability({"when": ("2024-03", "2024-05")}) == pytest.approx(1)
    assert model.probability({"when": "2024-05"}) == pytest.approx(np.mean(times.month == 5), 0.2)
    for given, months in (("2024-04", {4}), (["2024-03", "2024-05"], {3, 5})):
        assert set(model.condition({"when": given}).sample(300)["when"].dt.month) == months
    synthesizer = Synthesizer(CPDensity(2), random_state=0).fit(table)
    draws = synthesizer.sample(200, given={"when": "2024-04-07"})["when"]
    assert set(draws.dt.date) == {dt.date(2024, 4, 7)} and draws.dt.hour.nunique() > 20


def test_a_day_is_one_value_of_a_column_of_days():
    model = CPDensity(1).fit(pd.DataFrame({"when": DAYS[:400], "x": X}))
    assert model.condition({"when": "2024-03-05"}).columns_ == ["x"]


def test_a_missing_database_of_zones_is_named(monkeypatch):
    def find(name):
        raise zoneinfo.ZoneInfoNotFoundError(name)

    table = pa.table({"when": pa.array(range(50), pa.timestamp("s", "Europe/Paris"))})
    monkeypatch.setattr("tfde_em.tables.dates.ZoneInfo", find)
    with pytest.raises(ValueError, match="'Europe/Paris'.*pip install tzdata"):
        infer_schema(table)

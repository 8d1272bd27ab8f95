"""Dates as text, in zones and in calendar months."""

import datetime as dt

import dateutil
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dateutil import tz
from model_files import round_trip
from numpy.testing import assert_array_equal

from tfde_em import GMMDensity
from tfde_em.tables import infer_schema
from tfde_em.tables.partitions import find_representatives

ALL = slice(None)
STEPS = np.random.default_rng(0).integers(0, 900, 60)
DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(STEPS, "D")
MOMENTS = DAYS + pd.to_timedelta(STEPS * 61_001, "ms")


def raw_of(schema, table):
    return schema.read(table).numbers(ALL)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m",
        "%Y-%m-%d",
        "%Y-%m-%dT%H:%M",
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%d %H:%M:%S.%f",
        "%Y-%m-%dT%H:%M:%S.%f0Z",
        "%Y-%m-%d %H:%M:%S UTC",
        "%Y-%m-%dT%H:%M:%S-05:30",
        "%Y-%m-%d %H:%M:%S+01",
    ],
)
def test_iso_text_is_dates_and_comes_back_in_its_form(frame, form):
    texts = MOMENTS.strftime(form).tolist()
    table = frame({"when": texts})
    schema = round_trip(infer_schema(table))
    raw = raw_of(schema, table)
    truth = pd.to_datetime(texts, utc=True).tz_localize(None)
    assert_array_equal(schema.decode_column(0, raw[:, 0]), truth.to_numpy())
    assert schema.raw_value(0, texts[5]) == raw[5, 0]
    assert schema.decode(raw.copy()).equals(table)
    assert schema.read(frame({"when": [None, *texts[1:]]})).filled(raw).equals(table)


def test_text_and_parsed_dates_stand_in_for_each_other():
    parsed = pd.DataFrame({"when": DAYS})
    text = pd.DataFrame({"when": DAYS.strftime("%Y-%m-%d")})
    for fitted in (parsed, text):
        schema = infer_schema(fitted)
        raw = raw_of(schema, fitted)
        for table in (parsed, text):
            assert_array_equal(raw_of(schema, table), raw)
            gappy = table.mask(table.index.to_frame().to_numpy() == 3)
            pd.testing.assert_frame_equal(schema.read(gappy).filled(raw.copy()), table)


def test_mixed_forms_come_back_in_the_longest_and_mixed_offsets_in_utc():
    table = [
        ["2020-01-05", "2020-01-05T12:00+01:00"],
        ["2020-07-05 08:30", "2020-07-05T12:00+02:00"],
    ]
    schema = infer_schema(table)
    assert schema.decode(raw_of(schema, table)).tolist() == [
        ["2020-01-05 00:00", "2020-01-05T11:00+00:00"],
        ["2020-07-05 08:30", "2020-07-05T10:00+00:00"],
    ]
    far = schema.decode(np.array([[-1e30, 0], [1e30, 0]]))[:, 0]
    assert [text[:10] for text in far] == ["0001-01-01", "9999-12-31"]


@pytest.mark.parametrize(
    ("stray", "message"),
    [
        ("?", r"'\?' is not an ISO date.*na_values"),
        ("2021-02-30", "'2021-02-30' is not an ISO date"),
        ("03/04/2021", "'03/04/2021' is not an ISO date.*parse"),
        ("2021-02-03T10:00Z", "has a time zone"),
    ],
)
def test_a_stray_value_among_dates_is_named(stray, message):
    with pytest.raises(ValueError, match=f"'when' holds dates.*{message}"):
        infer_schema(pd.DataFrame({"when": [*DAYS.strftime("%Y-%m-%d"), stray]}))


@pytest.mark.parametrize(
    "form", ["%d/%m/%Y", "%m/%d/%y %H:%M", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%Y %b"]
)
@pytest.mark.parametrize("days", [DAYS, DAYS[:3].repeat(20)])
def test_other_spellings_are_told_to_be_parsed(form, days):
    with pytest.warns(UserWarning, match="'when'.*parse them"):
        infer_schema(pd.DataFrame({"when": days.strftime(form), "x": STEPS}))


@pytest.mark.parametrize("labels", [["2007-08", "2008-09"], ["2011-12", "2012-13"], ["4711-02"]])
def test_seasons_and_part_numbers_are_no_months(labels):
    assert infer_schema([[label] for label in labels]).categories == {0: labels}


@pytest.mark.parametrize(
    "zone", ["Europe/Paris", tz.gettz("America/New_York"), "Australia/Lord_Howe"]
)
def test_local_midnights_stay_midnights(zone):
    if not isinstance(zone, str) and pd.__version__ < "3" <= dateutil.__version__:
        pytest.skip("This pandas cannot itself use this dateutil's zones.")
    table = pd.DataFrame({"day": DAYS.tz_localize(zone)})
    model = GMMDensity(1, random_state=0).fit(table)
    draws = model.sample(300)["day"]
    assert draws.dtype == table["day"].dtype and type(draws.dt.tz) is type(table["day"].dt.tz)
    assert (draws == draws.dt.normalize()).all() and draws.map(dt.datetime.utcoffset).nunique() == 2
    schema = round_trip(infer_schema(table))
    raw = raw_of(schema, table)[:, 0]
    assert_array_equal(raw - raw[0], STEPS - STEPS[0])
    assert (
        schema.raw_value(0, str(DAYS[0].date())) == schema.raw_value(0, table["day"][0]) == raw[0]
    )


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table, lambda table: table.astype(object)])
def test_local_midnights_in_other_tables(convert):
    table = convert(pd.DataFrame({"day": DAYS.tz_localize("Europe/Paris")}))
    schema = infer_schema(table)
    later = schema.decode(raw_of(schema, table) + 100)["day"]
    expected = (DAYS + pd.Timedelta(days=100)).tz_localize("Europe/Paris")
    assert pa.array(later).to_pylist() == list(expected)


@pytest.mark.parametrize("frequency", ["MS", "ME"])
@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_monthly_dates_count_months(frequency, zone):
    months = pd.date_range("1968-01-01", periods=80, freq=frequency, tz=zone)
    for start in (0, 30):
        table = pd.DataFrame({"month": months[start : start + 40]})
        schema = round_trip(infer_schema(table))
        raw = raw_of(schema, table)
        assert_array_equal(np.diff(raw[:, 0]), 1)
        assert schema.decode(raw + 7)["month"].tolist() == list(months[start + 7 : start + 47])
        assert np.isnan(raw_of(schema, table.shift())[0, 0])
        assert 0.4 < schema.raw_value(0, months[start] + pd.Timedelta(days=15)) - raw[0, 0] < 0.6


def test_the_origin_is_not_an_end_of_the_range():
    stamps = 1_700_000_000 * 10**9 + np.random.default_rng(0).integers(10**12, size=(3, 1))
    table = stamps.view("datetime64[ns]")
    raw = raw_of(schema := infer_schema(table), table)
    assert raw.min() < 0 < raw.max() and schema.columns[0].origin % 2**36 == 0
    assert_array_equal(schema.decode(raw), table)


@pytest.mark.parametrize("gap", [pd.NaT, np.timedelta64("NaT", "s"), None])
def test_a_gap_among_durations_is_a_gap(gap):
    cells = np.array([[dt.timedelta(hours=1)], [gap], [pd.Timedelta(hours=3)]], dtype=object)
    assert_array_equal(raw_of(infer_schema(cells), cells)[:, 0], [1, np.nan, 3])


def test_arrow_date64():
    days = pa.array(DAYS.date.tolist(), pa.date64())
    gappy = pa.table({"day": pa.array([None, *DAYS.date[1:]], pa.date64())})
    for convert in (pa.table, lambda table: table.to_pandas(types_mapper=pd.ArrowDtype)):
        table = convert(pa.table({"day": days}))
        schema = round_trip(infer_schema(table))
        raw = raw_of(schema, table)
        assert_array_equal(raw[:, 0] - raw[0, 0], STEPS - STEPS[0])
        assert schema.read(convert(gappy)).filled(raw.copy()).equals(table)
    schema = infer_schema(pa.table({"day": days}))
    assert schema.decode(raw).equals(pa.table({"day": days}))


@pytest.mark.parametrize("odd", [pd.Timedelta(days=3), pd.Timedelta(hours=1)])
def test_representatives_show_a_rare_date_off_the_calendar(odd):
    days = pd.Series(pd.date_range("1990-01-01", periods=300, freq="MS", tz="Europe/Paris"))
    days[250] += odd
    assert 250 in find_representatives(days.to_frame(), None)

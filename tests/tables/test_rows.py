"""One row as a dict or a Series, and tables that lack the column asked about."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tfde_em import GMMDensity
from tfde_em.tables import count_rows, infer_schema

ALL = slice(None)
pytestmark = pytest.mark.filterwarnings("ignore:Left out of the model")
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "name": [f"id{n}" for n in range(50)],
        "x": RNG.normal(size=50),
        "count": RNG.poisson(9, 50),
        "kind": RNG.choice(["a", "b"], 50),
        "flag": RNG.random(50) < 0.5,
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(99, size=50), "D"),
        "text day": [f"2021-03-{day:02}" for day in RNG.integers(1, 30, 50)],
        "wait": pd.to_timedelta(RNG.integers(99, size=50), "h"),
    }
)


@pytest.fixture(scope="module")
def model():
    return GMMDensity(1, random_state=0).fit(TABLE)


@pytest.mark.parametrize("kind", [dict, pd.Series])
@pytest.mark.filterwarnings("ignore:Some given values")
def test_a_row_is_read_as_a_frame_would_be(kind, model):
    row = TABLE.iloc[3].to_dict() | {"kind": "unseen", "count": None}
    del row["x"]
    frame = pd.DataFrame([row]).assign(x=np.nan)
    given = kind(dict(reversed(row.items())))
    assert count_rows(given) == 1
    assert_array_equal(model.score_samples(given), model.score_samples(frame))
    for query in (model.impute, model.score_cells):
        found = query(given)
        assert type(found) is kind and list(found.keys()) == [*reversed(row), "x"]
        np.testing.assert_equal(dict(found), query(frame).iloc[0].to_dict())
    assert given["count"] is None and "x" not in given


def test_an_empty_row_is_all_gaps(model):
    assert model.score_samples({}).tolist() == [0]
    types = [type(cell) for cell in model.impute({}).values()]
    assert types == [float, float, str, bool, dt.datetime, str, dt.timedelta]
    assert type(model.impute({}, "median")["count"]) is int


def test_a_mean_of_whole_numbers_is_the_same_alone_and_among_other_rows(model):
    rows = TABLE.head(3).assign(count=[None, None, 9.0])
    means = model.impute(rows)["count"][:2]
    assert (means % 1 > 0).all()
    assert model.impute(rows[:2])["count"].tolist() == pytest.approx(means.tolist())
    assert model.impute(rows.iloc[0].to_dict())["count"] == pytest.approx(means[0])
    whole = model.impute(rows[:2].astype({"count": "Int64"}))["count"]
    assert whole.tolist() == means.round().tolist()


def test_a_series_keeps_its_name_and_type():
    numbers = TABLE[["x", "count"]]
    row = pd.Series({"x": np.nan, "count": 3.0}, name="first")
    filled = infer_schema(numbers).read(row).filled(np.array([[1.5, 0.0]]))
    pd.testing.assert_series_equal(filled, row.fillna(1.5))
    # After a fit on an array, keys are positions; a Series with other names is in order.
    schema = infer_schema(numbers.to_numpy())
    for given in ({1: 3}, row, pd.Series([3.0, np.nan], index=[1, 0])):
        assert_array_equal(schema.read(given).numbers(ALL), [[np.nan, 3]])
    pd.testing.assert_series_equal(schema.read(row).filled(np.array([[1.5, 0.0]])), filled)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"x": 1, "X": 2, "y": 3}, r"one row.*unknown \['X', 'y'\]"),
        ({"x": [1, 2]}, "'x' takes one value.*build a frame"),
        ({"x": np.inf}, "'x' contains infinity"),
        ({"count": 10**400}, "'count' contains infinity"),
        ({"kind": 3}, "'kind' holds 3"),
        ({"x": "1.5", "day": "soon"}, "(?s)'x' holds text.*'day' holds dates, but 'soon'"),
        (TABLE["x"], r"Series is one row.*unknown \[0, 1"),
    ],
)
def test_a_bad_row_names_its_column(row, message, model):
    with pytest.raises(ValueError, match=message):
        model.score_samples(row)


@pytest.mark.parametrize("row", [{"x": 1.0}, TABLE["x"]])
def test_one_row_is_not_fitted(row):
    with pytest.raises(ValueError, match="2-D table.*one row"):
        infer_schema(row)


def test_queries_need_not_be_given_their_column(model):
    median = model.quantile(TABLE, "x", 0.5)
    assert_array_equal(model.quantile(TABLE.drop(columns="x"), "x", 0.5), median)
    row = TABLE.drop(columns="kind").iloc[0]
    np.testing.assert_allclose(
        model.probabilities(row, "kind"), model.probabilities(TABLE, "kind")[:1]
    )


def test_the_column_asked_about_may_be_absent():
    schema = infer_schema(TABLE)
    expected = schema.read(TABLE.assign(count=None)).numbers(ALL)
    lacking = TABLE.drop(columns="count")
    for table in (lacking, lacking.iloc[:, :0:-1], lacking.iloc[:, 1:].to_numpy()):
        assert_array_equal(schema.read(table, absent=[1]).numbers(ALL), expected)
    with pytest.raises(ValueError, match=r"lacks \['count'\]"):
        schema.read(lacking, absent=[0])
    with pytest.raises(ValueError, match=r"lack either \[0\] or \[2\]"):
        schema.read(lacking.to_numpy(), absent=[1])
    X = RNG.normal(size=(5, 3))
    raw = infer_schema(X).read(X[:, [0, 2]], absent=[1]).numbers(ALL)
    assert_array_equal(raw, X * [1, np.nan, 1])

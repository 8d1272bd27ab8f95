"""Columns that cannot be modelled ride along."""

import datetime as dt
import pickle
import uuid
import warnings

import narwhals as nw
import narwhals.stable.v1 as nw_stable
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from model_files import round_trip
from numpy.testing import assert_array_equal

from tfde_em import GMMDensity
from tfde_em.tables import infer_schema, take_rows

ALL = slice(None)
N = 40
FRAMES = {
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "batch": pa.record_batch,
    "narwhals": lambda cells: nw.from_native(pl.DataFrame(cells)),
    "narwhals-stable": lambda cells: nw_stable.from_native(pd.DataFrame(cells)),
}
each_frame = pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)


def people():
    return {
        "name": [None, *(f"Person {n}" for n in range(1, N))],
        "size": [None, *np.random.default_rng(0).normal(size=N - 1).tolist()],
        "blank": [None] * N,
        "kind": ["a", "b", None, "a"] * (N // 4),
        "tags": [[n] for n in range(N)],
        "remark": [f"this is what row {n} had to say" for n in range(N)],
    }


def cells_of(table):
    """Each column as a list, with None for a gap."""
    table = nw.from_native(
        table.to_native() if hasattr(table, "to_native") else table, pass_through=True
    )
    cells = (
        table.to_pydict() if isinstance(table, pa.RecordBatch) else table.to_dict(as_series=False)
    )
    return {
        name: [None if c is pd.NA or c != c else c for c in column]
        for name, column in cells.items()
    }


def quiet_schema(table, **options):
    with warnings.catch_warnings(action="ignore"):
        return infer_schema(table, **options)


def reasons(cells, **options):
    schema = quiet_schema(pd.DataFrame({"x": 0.5, "odd": cells}), **options)
    return [column.reason for column in schema.ignored]


@each_frame
def test_they_ride_along(frame):
    table = frame(people())
    with pytest.warns(UserWarning, match="'name'.*'blank'.*'tags'.*'remark'") as caught:
        model = GMMDensity(1, random_state=0).fit(table)
    assert len(caught) == 1 and model.columns_ == ["size", "kind"]
    assert model.ignored_ == ["name", "blank", "tags", "remark"]
    assert model.feature_names_in_.tolist() == list(people())
    bare = frame({name: people()[name] for name in ("kind", "size")})
    scores = GMMDensity(1, random_state=0).fit(bare).score_samples(bare)
    np.testing.assert_allclose(model.score_samples(table), scores, atol=1e-5)
    assert_array_equal(model.score_samples(table), model.score_samples(bare))

    filled, surprises = model.impute(table), model.surprise(table)
    assert type(filled) is type(surprises) is type(take_rows(table, [1])) is type(table)
    assert list(cells_of(filled)) == list(cells_of(surprises)) == list(people())
    for name, cells in people().items():
        if name in model.columns_:
            assert None not in cells_of(filled)[name]
            assert cells_of(surprises)[name] == cells_of(model.surprise(bare))[name]
        else:
            assert cells_of(filled)[name] == cells and cells_of(surprises)[name] == [None] * N


def test_the_schema_knows_them_but_none_of_their_values():
    table = pd.DataFrame(people()).astype({"name": "category"})
    schema = quiet_schema(table)
    assert round_trip(schema) == schema and schema.all_labels == tuple(table)
    assert [(c.position, c.dtype.kind, c.reason) for c in schema.ignored] == [
        (0, "category", "identifier"),
        (2, "null", "empty"),
        (4, "other", "type"),
        (5, "text", "free text"),
    ]
    assert b"Person" not in pickle.dumps(schema) and b"to say" not in pickle.dumps(schema)
    with pytest.raises(ValueError, match="'name' was left out.*identifier"):
        schema.position("name")
    assert schema.select([1]).read(table.drop(columns="size")).numbers(ALL).shape == (N, 1)


@pytest.mark.parametrize("dtype", [float, object])
def test_an_array_keeps_its_positions(dtype):
    X = np.random.default_rng(0).normal(size=(N, 4)).astype(dtype)
    X[:, 1] = np.nan if dtype is float else [f"id{n}" for n in range(N)]
    X[:, 3] += 100
    X[0, 3] = np.nan
    with pytest.warns(UserWarning, match="Left out of the model: 1 "):
        model = GMMDensity(1, random_state=0).fit(X)
    assert model.columns_ == [0, 2, 3]
    assert_array_equal(model.score_samples(X), model.score_samples(X[:, [0, 2, 3]]))
    assert abs(model.quantile(X, 3, 0.5).mean() - 100) < 1
    filled, draws = model.impute(X), model.sample(5)
    assert abs(filled[0, 3] - 100) < 2 and str(filled[:, 1]) == str(X[:, 1])
    assert pd.isna(draws[:, 1]).all() and (draws[:, 3] > 90).all()
    assert np.isnan(model.score_cells(X)[1]).tolist() == [False, True, False, False]


def test_a_masked_empty_column_stays_masked():
    X = np.ma.array(np.ones((3, 2)), mask=[[True, True], [False, True], [False, True]])
    assert quiet_schema(X).read(X).filled(np.zeros((3, 1))).tolist()[0] == [0, None]


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        (list("abcde"), "identifier"),
        ([*"abcdef", *"xxxx"], "identifier"),
        ([f"N{n // 2}" for n in range(200)] + ["last"], "identifier"),
        (["none"] * 900 + [f"note {n}" for n in range(30)], "identifier"),
        ([f"{n:04}" for n in range(30)], "identifier"),
        ([str(10**6 + 7 * n) for n in range(30)], "identifier"),
        (pd.Categorical(list("abcdef")), "identifier"),
        ([f"c{n}" for n in range(2001)] * 3, "many categories"),
        ([f"{n}/02/2024" for n in range(1, 20)], "unparsed dates"),
        ([uuid.UUID(int=n) for n in range(3)], "type"),
        ([dt.time(n) for n in range(3)], "type"),
        (pd.period_range("2020", periods=3, freq="M"), "type"),
        (pd.array([None] * 3, "Int8"), "empty"),
        (pd.array([None] * 3, "string"), "empty"),
        (pd.to_datetime([None] * 3), "empty"),
        (list("abcd"), None),
        ([*"abcde", *"xxxxx"], None),
        ([f"N{n // 2}" for n in range(200)], "identifier"),
        ([f"N{n // 10}" for n in range(1000)], None),
        (pd.Categorical(list("abcdef"), ordered=True), None),
        (
            np.random.default_rng(0).zipf(1.5, 3000).clip(0, 400).astype(str).astype(object) + "z",
            None,
        ),
    ],
)
def test_what_is_left_out(cells, reason):
    assert reasons(cells) == [reason] * bool(reason)


def test_the_user_can_make_names_categories_but_weights_cannot():
    assert reasons(list("abcdef"), categorical="odd") == []
    assert reasons(list("abcdef"), weights=np.full(6, 3.0)) == ["identifier"]


def test_a_few_rows_that_differ_make_a_level_shared():
    table = pd.DataFrame({"x": range(200), "town": [f"N{n // 2}" for n in range(200)]})
    assert not infer_schema(table).ignored


def test_a_wrong_separator_is_suggested():
    with pytest.raises(ValueError, match="No column is left.*separator"):
        infer_schema(pd.DataFrame({"a;b": [f"{n};x" for n in range(9)]}))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_the_whole_table_is_rebuilt_with_fresh_columns(frame):
    table = frame(people() | {"order": np.arange(N, dtype=np.int8)})
    schema = quiet_schema(table)
    fresh = {
        "new": np.array([1, None], object),
        "remark": [None, None],
        "tags": [None, None],
        "blank": [None, None],
        "name": np.array(["x", None], object),
        "order": [100, 101],
    }
    raw = np.array([[np.nan, 1, 0], [0.5, np.nan, 0]])
    built = schema.decode(raw.copy(), fresh)
    assert list(cells_of(built)) == [*people(), "order", "new"]
    found = cells_of(built)
    expected = {name: list(cells) for name, cells in fresh.items()}
    assert found == expected | {"size": [None, 0.5], "kind": ["b", None]}
    for name in ("name", "size", "kind", "remark", "order"):
        assert nw.from_native(built).schema[name] == nw.from_native(table).schema[name]
    # A type too narrow for fresh values gives way.
    assert cells_of(schema.decode(raw, {"order": [1000, 1001]}))["order"] == [1000, 1001]

import datetime as dt
import pickle
import subprocess
import sys

import dask.dataframe as dd
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from model_files import round_trip

from tfde_em.applications.classification.labels import read_labels
from tfde_em.tables import count_rows, infer_schema, read_weights, take_rows

ALL = slice(None)
X = np.random.default_rng(0).normal(size=(200, 2))


def encode(table, schema=None):
    return (schema or infer_schema(table)).read(table).numbers(ALL)


def reloaded(schema):
    return round_trip(schema)


def mixed(backend, gaps=False, n=60):
    rng = np.random.default_rng(1)
    k = rng.integers(0, 3, n)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, n), "D")
    frame = pd.DataFrame(
        {
            "x": rng.integers(-99, 99, n).astype("float32") / 4,
            "count": pd.array(rng.poisson(2, n), "UInt8"),
            "flag": pd.array(k == 0, "boolean"),
            "text": np.array(["b", "?", "a"])[k],
            "size": pd.Categorical.from_codes(k, ["S", "M", "L", "XL"], ordered=True),
            "day": days,
            "zoned": days.tz_localize("UTC").tz_convert("Europe/Paris"),
            "stamp": pd.to_datetime(1_700_000_000_000_000_001 + rng.integers(0, 999, n)),
            "wait": pd.to_timedelta(rng.integers(1, 50, n), "h").as_unit("ms"),
        }
    )
    if gaps:
        frame = frame.mask(rng.random(frame.shape) < 0.2)
    if backend == "pandas":
        return frame
    if backend == "objects":
        frame["zoned"] = frame["zoned"].dt.tz_convert("UTC")
        return frame.drop(columns="stamp").astype(object)
    table = pa.Table.from_pandas(frame).replace_schema_metadata()
    table = table.set_column(5, "day", table["day"].cast(pa.date32()))
    size = table["size"].cast(pa.dictionary(pa.int32(), pa.string(), ordered=True))
    table = table.set_column(4, "size", size)
    if backend == "pandas-arrow":
        table = table.drop_columns(["size", "text"])
        return table.to_pandas(types_mapper=pd.ArrowDtype)
    if backend == "polars":
        return pl.from_arrow(table).with_columns(
            pl.col("size").cast(pl.String).cast(pl.Enum(["S", "M", "L", "XL"])),
            kind=pl.col("text").cast(pl.Categorical),
        )
    return table


def assert_same(left, right):
    assert type(left) is type(right)
    if isinstance(left, pd.DataFrame):
        pd.testing.assert_frame_equal(left, right)
    else:
        assert left.schema == right.schema
        rows = [pl.DataFrame(table).rows() for table in (left, right)]
        assert rows[0] == rows[1]


BACKENDS = ["pandas", "pandas-arrow", "objects", "polars", "arrow"]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("n", [60, 2500])
def test_frames_survive_a_round_trip(backend, n):
    table = mixed(backend, n=n)
    schema = infer_schema(table)
    assert reloaded(schema) == schema == pickle.loads(pickle.dumps(schema))
    values = encode(table, schema)
    assert_same(reloaded(schema).decode(values.copy()), table)
    assert schema.decode(values[:0]).shape == (0, table.shape[1])
    rows = np.array([5, 2, 2])
    np.testing.assert_array_equal(schema.read(table).numbers(rows), values[rows])
    np.testing.assert_array_equal(encode(take_rows(table, rows), schema), values[rows])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("n", [60, 2500])
def test_filling_restores_the_gaps_only(backend, n):
    table, holed = mixed(backend, n=n), mixed(backend, gaps=True, n=n)
    schema = infer_schema(table)
    gaps = np.isnan(encode(holed, schema))
    assert gaps.any(axis=0).all()
    assert_same(schema.read(holed).filled(np.where(gaps, encode(table, schema), 0)), table)
    assert_same(holed, mixed(backend, gaps=True, n=n))


@pytest.mark.parametrize("backend", ["pandas", "polars", "arrow"])
def test_an_empty_column_takes_the_training_type(backend):
    table = mixed(backend)
    schema = infer_schema(table)
    build = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table}[backend]
    for gap in (None, np.nan):
        reader = schema.read(build({name: [gap] * 60 for name in schema.names}))
        assert np.isnan(reader.numbers(ALL)).all()
        assert_same(reader.filled(encode(table, schema)), table)


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"a": pd.Categorical(["y", None])}),
        pl.DataFrame({"a": pl.Series(["y", None], dtype=pl.Enum(["y"]))}),
        pa.table({"a": pa.array(["y", None]).dictionary_encode()}),
        np.ma.array([["y"], ["y"]], mask=[[False], [True]]),
    ],
)
def test_a_category_type_gains_the_imputed_level(table):
    reader = infer_schema(pd.DataFrame({"a": ["long", "y"]})).read(table)
    assert np.asarray(reader.filled(np.zeros((2, 1)))).ravel().tolist() == ["y", "long"]


def test_columns_match_by_name():
    frame = pd.DataFrame(X, columns=[7, ("a", "$")], index=np.arange(200) // 2)
    schema = reloaded(infer_schema(frame))
    swapped = frame.iloc[:, ::-1]
    reader = schema.read(swapped)
    values = reader.numbers(ALL)
    assert values.flags.c_contiguous
    np.testing.assert_array_equal(values, encode(X, schema))
    assert_same(reader.labelled(X), swapped)
    assert_same(reader.filled(values), swapped)
    with pytest.raises(ValueError, match=r"lacks \[7\].*unknown \['z'\]"):
        schema.read(frame.rename(columns={7: "z"}))
    with pytest.raises(ValueError, match="Column 7 holds text"):
        schema.read(frame.astype({7: str}))
    with pytest.raises(ValueError, match="X has 1 features, but Model is expecting 2 features"):
        schema.read(X[:, :1], "Model")


def test_unseen_categories_are_marked_and_kept():
    schema = infer_schema([[1, "a"], [2, "a"], [2, "a"], [2, "b"]], categorical=[0])
    reader = schema.read([[2.0, "z"], [None, "b"]])
    np.testing.assert_array_equal(reader.numbers(ALL), [[1, -1], [np.nan, 1]])
    assert reader.filled(np.zeros((2, 2))).tolist() == [[2.0, "z"], [1, "b"]]


def test_weights_act_as_repeated_rows():
    frame = mixed("pandas", gaps=True).assign(normal=X[:60, 0])
    weights = np.random.default_rng(0).integers(0, 4, 60)
    frame.loc[weights == 0, ["normal", "text"]] = np.inf, "never"
    repeated = frame.iloc[np.repeat(np.arange(60), weights)]
    assert infer_schema(frame, weights=weights.astype(float)) == infer_schema(repeated)


def test_single_values_agree_with_the_block():
    frame = mixed("pandas")
    schema = infer_schema(frame)
    values = [schema.raw_value(schema.position(name), cell) for name, cell in frame.iloc[3].items()]
    np.testing.assert_allclose(values, encode(frame)[3])
    position = schema.position("day")
    for day in ("2021-03-04", dt.date(2021, 3, 4)):
        values = [schema.raw_value(position, day)]
        assert schema.decode_column(position, values) == np.datetime64("2021-03-04")
    bad = ("nope", 1), ("text", "z"), ("x", None), ("x", np.inf), ("x", "a"), ("day", 3)
    for name, cell in bad:
        with pytest.raises(ValueError, match=name):
            schema.raw_value(schema.position(name), cell)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (X[:, 0], "Reshape your data"),
        (X[:12, :0], r"0 feature\(s\) \(shape=\(12, 0\)\) while a minimum of 1 is required."),
        (X + 1j, "Complex data not supported"),
        (scipy.sparse.csr_array(X), "sparse"),
        (scipy.sparse.dok_array(X), "sparse"),
        ([[1, 2], [3]], "equal length"),
        ([[1.0, np.inf]], "Column 1 contains infinity"),
        ([[np.nan, np.nan]], r"No column is left.* 0, 1 \(no observed"),
        ([[1.0], [{}]], "argument must be a string.* number"),
        (np.ones((1, 5001)), "limit is 5000"),
        (pd.DataFrame(X, columns=["a", "a"]), "Duplicate"),
        (pd.DataFrame({"a": ["1", "2", " ?"]}), r"'a' holds numbers.*' \?'"),
        (pl.DataFrame({"a": ["1,5", "2"]}), "'a' holds numbers.*'1,5'"),
        (pl.DataFrame({"a": [f"id{i}" for i in range(99)]}), "'a' .a name or identifier"),
        (pd.DataFrame({"a": pd.Categorical(range(2001))}), "'a' .over 2000"),
        (pl.DataFrame({"a": [[1]]}), "'a' .a type that cannot"),
        (pl.LazyFrame({"a": [1]}), "collect"),
    ],
)
def test_bad_tables(table, message):
    with pytest.raises((ValueError, TypeError), match=message):
        encode(table)


def test_text_checks():
    assert infer_schema([["1.5"], ["?"]], categorical=[0]).categories == {0: ["1.5", "?"]}
    with pytest.warns(UserWarning, match=r"Column 0.*\['A ', 'a'\]"):
        infer_schema([["a"], ["A "]])


def test_odd_levels_are_saved():
    frame = pd.DataFrame({0: pd.cut(X[:, 0], 3), 1: pd.Categorical((X[:, 0] > 0) * 5)})
    assert_same(reloaded(infer_schema(frame)).decode(encode(frame)), frame)


def test_weights_and_labels():
    assert count_rows(X) == 200 and read_weights(None, 2) is None
    with pytest.raises(ValueError, match="no rows"):
        count_rows(X[:0])
    for weights in ([1, -1], [1, np.nan], [[1, 1]], [1], [0, 0]):
        with pytest.raises(ValueError, match="sample_weight"):
            read_weights(weights, 2)
    for y in (["a", "b"], *(f(["a", "b"]) for f in (pd.Series, pl.Series, pa.array))):
        assert read_labels(y).tolist() == ["a", "b"]


def test_arrays_import_no_frame_library():
    code = (
        "import sys; from tfde_em.tables import infer_schema; infer_schema([[1.5], [2.0]]);"
        "assert not {'narwhals', 'pandas', 'polars', 'pyarrow', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_block_with_gaps_is_built_with_each_types_own(backend):
    holed = mixed(backend, gaps=True)
    schema = infer_schema(holed)
    built = schema.decode(encode(holed, schema))
    if backend == "objects":
        built, holed = (table.where(table.notna(), None) for table in (built, holed))
    assert_same(built, holed)


def test_types_without_a_gap_give_way_to_ones_with():
    frame = pd.DataFrame({"count": np.int8([1, 2]), "flag": [True, False]})
    raw = np.array([[np.nan, 1], [2, np.nan]])
    expected = pd.DataFrame({"count": pd.array([None, 2], "Int8"), "flag": pd.array([True, None])})
    assert_same(infer_schema(frame).decode(raw.copy()), expected)
    np.testing.assert_array_equal(infer_schema([[1, 2]]).decode(raw.copy()), raw)
    assert infer_schema([[1, "a"], [2, "b"]]).decode(raw).tolist() == [[None, "b"], [2, None]]
    floats = infer_schema(pl.DataFrame({"a": [0.5]})).decode(np.array([[np.nan]]))
    assert floats["a"].to_list() == [None]


@pytest.mark.parametrize("codes", [["0007", "0120", "?"], [f"{n:03}" for n in range(150)]])
def test_codes_with_leading_zeros_are_labels(codes):
    table = pd.DataFrame({"code": codes * 3})
    schema = infer_schema(table)
    assert schema.categories == {"code": codes}
    assert_same(schema.decode(encode(table, schema)), table)


def test_numbered_codes_are_labels_and_quantities_with_units_are_refused():
    numbers = [str(n) for n in range(30)] * 3
    with pytest.warns(UserWarning, match="'family'.*'12A'.*labels"):
        assert infer_schema(pd.DataFrame({"family": [*numbers, "12A"]})).levels.tolist() == [31]
    for stray in ("12kg", "T"):
        with pytest.raises(ValueError, match=f"numbers read as text.*'{stray}'"):
            infer_schema(pd.DataFrame({"mass": [*numbers, stray]}))


@pytest.mark.parametrize("n", [128, 131])
def test_each_slice_of_a_polars_frame(n):
    frame = pl.DataFrame(X[:n])
    reader = infer_schema(frame).read(frame)
    for rows in (ALL, slice(0, 64), slice(64, 128), slice(127, 999), slice(5, 5), slice(1, 9, 3)):
        np.testing.assert_array_equal(reader.numbers(rows), X[:n][rows])


@pytest.mark.parametrize("form", ["${}.50", "{}%", "{}.1 mm", "{}.5kg", "({}.2)", "{}.2-", "−{}"])
def test_numbers_with_signs_or_units_are_not_taken_for_names(form):
    with pytest.raises(ValueError, match="numbers read as text.*signs and units"):
        infer_schema([[form.format(n)] for n in range(30)])
    assert infer_schema([[form.format(n % 4)] for n in range(30)]).levels.tolist() == [4]


def test_one_error_names_every_bad_column():
    good = pd.DataFrame({name: [1.5, 2.5] for name in "abcde"})
    bad = good.assign(a=["1.5", "?"], b=[1, np.inf], c=[1j, 2], e=[1.5, dt.date(2020, 1, 1)])
    with pytest.raises(ValueError, match="(?s)4 columns.*'a'.*'c'.*'e'.*'b'"):
        infer_schema(bad)
    with pytest.raises(ValueError, match="(?s)3 columns.*'a'.*'c'.*'e'"):
        encode(bad, infer_schema(good))
    with pytest.raises(ValueError, match="(?s)2 columns.*'b'.*'d'"):
        encode(good.assign(b=np.inf, d=-np.inf))


def test_whatever_has_names_is_matched_by_them():
    schema = infer_schema(pd.DataFrame(X, columns=["a", "b"]))
    swapped = {"b": X[:, 1], "a": X[:, 0]}
    for table in (pa.record_batch(swapped), nw.from_native(pa.table(swapped))):
        np.testing.assert_array_equal(encode(table, schema), X)

    class Foreign:
        columns = list(swapped)

        def __array__(self, dtype=None, copy=None):
            return X[:, ::-1]

    with pytest.raises(TypeError, match="Foreign has column names"):
        schema.read(Foreign())


def test_an_arrow_dictionary_may_hold_a_null():
    parts = (["x", None, "y"], ["y", "z", None])
    chunks = [pa.array(part).dictionary_encode(null_encoding="encode") for part in parts]
    table = pa.table({"a": pa.chunked_array(chunks)})
    schema = infer_schema(table)
    np.testing.assert_array_equal(encode(table, schema)[:, 0], [0, np.nan, 1, 1, 2, np.nan])
    filled = schema.read(table).filled(np.zeros((6, 1)))
    assert filled.schema == table.schema and filled["a"].to_pylist() == list("xxyyzx")


def test_booleans_that_dask_reads_as_text(tmp_path):
    (tmp_path / "rows.csv").write_text("x,flag\n1,True\n2,\n3,False\n")
    tables = pd.read_csv(tmp_path / "rows.csv"), dd.read_csv(tmp_path / "rows.csv").compute()
    for fitted in tables:
        schema = infer_schema(fitted)
        for table in tables:
            np.testing.assert_array_equal(encode(table, schema)[:, 1], [1, np.nan, 0])
            filled = schema.read(table).filled(np.ones((3, 2)))["flag"]
            assert filled.dtype == table["flag"].dtype and filled[1] == table["flag"][0]

"""Numbers that float64 does not describe: decimals, long integers, half floats and limits."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from model_files import round_trip
from numpy.testing import assert_allclose, assert_array_equal

import tfde_em
from tfde_em import CPDensity, Synthesizer
from tfde_em.tables import infer_schema
from tfde_em.tables.dtypes import Dtype

X = np.random.default_rng(0).normal(size=300)
CENTS = np.rint(5000 + 900 * X + np.random.default_rng(1).normal(0, 200, 300)).astype(int).tolist()
PRICES = [Decimal(cents).scaleb(-2) for cents in CENTS]
LONG = [cents * 10**21 + cents**5 for cents in CENTS]
HALVES = (np.array(CENTS) / 100).astype(np.float16).tolist()


def arrow(native):
    def build(cells):
        if native == pa.float16():
            return pa.table({"x": X, "y": pa.array(np.array(cells, np.float16), from_pandas=True)})
        return pa.table({"x": X, "y": pa.array(cells, native)})

    return build


def pandas_arrow(native):
    return lambda cells: arrow(native)(cells).to_pandas(types_mapper=pd.ArrowDtype)


def pandas(native):
    return lambda cells: pd.DataFrame({"x": X, "y": np.array(cells, native)})


def polars(name, *arguments):
    def build(cells):
        if not hasattr(pl, name):
            pytest.skip(f"This polars has no {name}.")
        return pl.DataFrame({"x": X, "y": pl.Series(cells, dtype=getattr(pl, name)(*arguments))})

    return build


TYPES = {
    "arrow decimal128": (arrow(pa.decimal128(6, 2)), PRICES),
    "arrow decimal256": (arrow(pa.decimal256(50, 20)), PRICES),
    "arrow float16": (arrow(pa.float16()), HALVES),
    "pandas arrow decimal": (pandas_arrow(pa.decimal128(9, 3)), PRICES),
    "pandas arrow float16": (pandas_arrow(pa.float16()), HALVES),
    "pandas Decimal": (pandas(object), PRICES),
    "pandas long int": (pandas(object), LONG),
    "pandas float16": (pandas(np.float16), HALVES),
    "polars Decimal": (polars("Decimal", 7, 2), PRICES),
    "polars Int128": (polars("Int128"), LONG),
    "polars UInt128": (polars("UInt128"), LONG),
    "polars Float16": (polars("Float16"), HALVES),
}
each_type = pytest.mark.parametrize(("build", "cells"), TYPES.values(), ids=TYPES)


def cells_of(table):
    return table["y"].to_pylist() if isinstance(table, pa.Table) else table["y"].to_list()


def type_of(table):
    if isinstance(table, pa.Table):
        return table["y"].type
    if isinstance(table, pd.DataFrame) and table["y"].dtype == object:
        return {(type(c), Decimal(c).as_tuple().exponent) for c in table["y"].dropna()}
    return table["y"].dtype


def floats_of(table):
    return np.array(cells_of(table), float)


@each_type
def test_a_model_gives_back_the_columns_own_type(build, cells, tmp_path):
    table, gappy = build(cells), build([None] * 50 + cells[50:])
    truth = np.array(cells, float)
    CPDensity(4, random_state=0).fit(gappy).save(tmp_path / "model")
    model = tfde_em.load(tmp_path / "model")
    assert_array_equal(model.model_.schema.read(table).numbers(slice(None))[:, 1], truth)
    assert np.isfinite(model.score(table))

    filled, draws = model.impute(gappy), model.sample(1000)
    assert type_of(filled) == type_of(draws) == type_of(table)
    assert type_of(model.impute(build([None] * 300))) == type_of(table)
    assert cells_of(filled)[50:] == cells[50:]
    assert np.std(floats_of(filled)[:50] - truth[:50]) < 0.6 * truth.std()
    assert floats_of(draws).mean() == pytest.approx(truth.mean(), rel=0.04)
    low = sorted(cells)[150]
    assert model.probability({"y": (low, None)}) == pytest.approx(0.5, abs=0.08)
    assert model.impute({"x": 0.0})["y"] == pytest.approx(low, abs=type(low)(truth.std()))


@each_type
def test_a_synthesizer_gives_back_the_columns_own_type(build, cells, tmp_path):
    table = build([None] * 50 + cells[50:])
    Synthesizer(CPDensity(2), random_state=0).fit(table).save(tmp_path / "model")
    draws = tfde_em.load(tmp_path / "model").sample(600)
    assert type_of(draws) == type_of(table)
    assert pd.isna(cells_of(draws)).mean() == pytest.approx(1 / 6, abs=0.06)


@pytest.mark.parametrize(
    ("build", "low", "high"),
    [
        (arrow(pa.decimal128(4, 2)), Decimal("-99.99"), Decimal("99.99")),
        (arrow(pa.decimal128(16, 0)), 1 - 10**16, 10**16 - 1),
        (arrow(pa.decimal128(38, 10)), -(10**28), 10**28),
        (arrow(pa.decimal256(76, 0)), -(10**76), 10**76),
        (polars("Decimal", 3, 1), Decimal("-99.9"), Decimal("99.9")),
        (polars("Int128"), -(2**127), 2**127 - 1),
        (polars("UInt128"), 0, 2**128 - 1),
        (polars("Float16"), -65504, 65504),
    ],
)
def test_far_values_stop_at_the_ends_of_the_type(build, low, high):
    schema = infer_schema(build([1] * 300))
    ends = floats_of(schema.decode(np.array([[0, -1e300], [0, 1e300]])))
    assert_allclose(ends, [float(low), float(high)], rtol=1e-15)


def test_imputed_objects_have_the_places_of_the_fit():
    schema = infer_schema(pandas(object)(PRICES))
    for known in (Decimal(5), 5):
        rows = pd.DataFrame({"x": 0.0, "y": np.array([known, None], object)})
        assert cells_of(schema.read(rows).filled(np.full((2, 2), 1.234))) == [5, Decimal("1.23")]


@pytest.mark.parametrize("build", [arrow(pa.decimal128(3, 2)), polars("Decimal", 3, 2)])
def test_decimals_may_be_categories(build, tmp_path):
    rates = [Decimal("0.10"), Decimal("0.20"), Decimal("0.20")] * 100
    CPDensity(1, categorical=["y"]).fit(build(rates)).save(tmp_path / "model")
    model = tfde_em.load(tmp_path / "model")
    assert type_of(model.sample(5)) == type_of(build(rates))
    for asked in (0.1, Decimal("0.1"), (0, Decimal("0.1"))):
        assert model.probability({"y": asked}) == pytest.approx(1 / 3, abs=0.02)


def test_a_stream_keeps_its_decimals():
    table = arrow(pa.decimal128(6, 2))(PRICES)
    assert type_of(CPDensity(1).partial_fit(table).partial_fit(table).sample(3)) == type_of(table)


def test_a_half_float_is_found_under_the_number_that_was_written():
    model = CPDensity(1).fit(pandas(np.float16)([0.1, 0.3, 0.7] * 100))
    assert model.probability({"y": (0.1, 0.3)}) == pytest.approx(2 / 3, abs=0.05)


@pytest.mark.parametrize(
    "fields",
    [
        {"name": "table", "precision": 5},
        {"name": "decimal128", "precision": 39},
        {"name": "decimal128"},
        {"precision": 5},
        {"scale": 10**9},
    ],
)
def test_a_file_with_an_impossible_decimal_is_refused(fields):
    with pytest.raises(ValueError, match="precision|scale"):
        round_trip(Dtype("decimal", **fields))


@pytest.mark.parametrize(
    "cells",
    [[17 * 10**17 + cents for cents in CENTS], [n * 10**18 + 7 for n in (1, 2, 3)] * 100],
    ids=["close", "codes"],
)
@pytest.mark.parametrize("build", [pandas(np.int64), pandas(object), arrow(pa.decimal128(38, 0))])
def test_long_numbers_whose_last_digits_matter_are_refused(build, cells):
    with pytest.raises(ValueError, match="'y'.*last digits would be lost.*categorical"):
        CPDensity(1).fit(build(cells))
    draws = CPDensity(1, categorical=["y"]).fit(build(cells)).sample(50)
    assert set(cells_of(draws)) <= set(cells)


@pytest.mark.parametrize(
    "build",
    [
        arrow(pa.int64()),
        pandas_arrow(pa.uint64()),
        pandas(object),
        polars("Int64"),
        lambda cells: pd.DataFrame({"x": X, "y": pd.array(cells, "Int64")}),
    ],
)
def test_observed_long_integers_come_back_unchanged(build):
    cells = [cents * 10**15 + 1 for cents in CENTS]
    gappy = build([None, *cells[1:]])
    model = CPDensity(1).fit(gappy)
    assert cells_of(model.impute(gappy))[1:] == cells[1:]
    assert int(model.impute([[np.nan, cells[1]]])[0, 1]) == cells[1]
    assert int(model.impute(pd.Series({"y": cells[1]}))["y"]) == cells[1]


@pytest.mark.parametrize("limit", ["<10", "< 10", "<=0.5", "≤10", ">200", "≥ 200", "<LOD"])
@pytest.mark.parametrize("share", [1, 150, 298])
@pytest.mark.parametrize("form", ["{}", "{}.5", "{} mg/l"])
@pytest.mark.parametrize("distinct", [3, 150])
def test_values_beyond_a_limit_are_refused(limit, share, form, distinct):
    cells = [limit] * share + [form.format(11 + n % distinct) for n in range(300 - share)]
    side = "above" if "200" in limit else "below"
    with pytest.raises(ValueError, match=f"'y'.*{side} a limit.*{limit}.*missing biases"):
        infer_schema(pandas(object)(cells))


@pytest.mark.parametrize("cells", [["<1", "1", "2"], ["9", "10", ">10"], ["<1", "1", "3", ">3"]])
def test_whole_numbers_that_are_no_full_scale_are_refused_too(cells):
    with pytest.raises(ValueError, match="a limit"):
        infer_schema(pandas(object)((cells * 100)[:300]))


def test_limits_are_named_before_other_strays_and_in_queries():
    with pytest.raises(ValueError, match="below a limit"):
        infer_schema(pandas(object)(["?", "ND", "<10", *CENTS[3:]]))
    schema = infer_schema(pandas(float)(CENTS))
    for rows in ({"y": "<10"}, pandas(object)(["<10", *CENTS[1:]])):
        with pytest.raises(ValueError, match="below a limit"):
            schema.read(rows)


@pytest.mark.parametrize(
    "bands",
    [
        ["<18", "18-30", ">65"],
        ["<=50K", ">50K"],
        ["<10", ">=10", "unknown"],
        ["0", "1", "2-5", ">5"],
        ["1", "2", "3", ">3"],
        ["<5", "5", "6", "7", "8", "9", "10+"],
        ["<5 km", "5 to 10 km", "10+ km"],
    ],
)
def test_bands_are_categories(bands):
    assert infer_schema([[band] for band in bands * 9]).categories == {0: sorted(bands)}

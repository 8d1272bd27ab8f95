import dataclasses

import numpy as np
import pytest

from tfde_em.data.reading import prepare_table
from tfde_em.kernels.scaling import standardise
from tfde_em.tables import infer_schema

ALL = slice(None)
X = np.random.default_rng(0).normal(size=(200, 2))


def learn(table, weights=None):
    return prepare_table(table, weights).encoder


def steps(table):
    return [column.step for column in learn(table).columns]


def assert_same(first, second):
    for ours, theirs in zip(first.columns, second.columns, strict=True):
        for field in dataclasses.fields(ours):
            np.testing.assert_allclose(getattr(ours, field.name), getattr(theirs, field.name))


def encode(table):
    return learn(table).encode(infer_schema(table).read(table).numbers(ALL))[0]


def test_unseen_categories_are_penalised():
    encoder, raw = (
        learn([[True, "a"]] + [[False, "a"]] * 2 + [[False, "b"]]),
        np.array([[1, -1], [np.nan, 1]]),
    )
    values, _, offset, _, penalties = encoder.encode(raw)
    np.testing.assert_array_equal(values, [[1, np.nan], [np.nan, 1]])
    np.testing.assert_allclose(offset, [encoder.columns[1].penalty, 0])
    np.testing.assert_array_equal(penalties.sum(axis=1), offset)
    assert encoder.encode(raw[1:]).penalties is None


@pytest.mark.parametrize("moved", [X + 1e9, X * 1e-6, X * 1e30, X * 1e300, X * 1e-300])
def test_units_do_not_matter(moved):
    np.testing.assert_allclose(encode(moved), encode(X), atol=1e-6)
    assert not any(steps(moved))


def test_offset_is_the_jacobian_of_the_observed_cells():
    table = np.where(np.random.default_rng(0).random((999, 7)) < 0.3, np.nan, 1.0)
    table *= np.random.default_rng(1).normal(size=table.shape) * np.arange(1, 8)
    encoder = learn(table)
    values, _, offset, _, _ = encoder.encode(table)
    np.testing.assert_allclose(values, (table - encoder.centers) / encoder.scales)
    np.testing.assert_allclose(offset, ~np.isnan(table) @ -np.log(encoder.scales), atol=1e-12)


@pytest.mark.filterwarnings("ignore:A few cells")
def test_far_cells_are_gaps_in_training_only():
    table = X.copy()
    table[0, 0] = 1e200
    np.testing.assert_allclose(learn(table).scales, learn(X).scales, rtol=0.02)
    assert encode(table)[0, 0] == 1e140
    assert np.isnan(learn(table).encode_training(table, np.arange(200))[0]).sum() == 1


def test_every_layout_shares_one_kernel():
    whole = np.rint(X * 9)
    frozen = whole.copy()
    frozen.flags.writeable = False
    strided = np.repeat(whole, 2, axis=1)[:, ::2]
    others = [whole.astype(dtype) for dtype in (int, "f4", ">f8", object)]
    for table in (frozen, strided, np.asfortranarray(whole), whole.tolist(), *others):
        np.testing.assert_array_equal(encode(table), encode(whole))
    assert len(standardise.signatures) == 1


def test_resolution():
    rng = np.random.default_rng(0)
    rounded = np.round(X[:, :1], 1)
    for table, step in [(rounded, 0.1), (rounded.astype("f4") + 100, 0.1), (rounded / 7, 0.1 / 7)]:
        np.testing.assert_allclose(steps(table), step, rtol=1e-3)
    for n in (2, 3, 5, 30, 5000):
        for dtype in ("f4", "f8"):
            assert not any(steps(rng.normal(size=(n, 200)).astype(dtype)))
    tied = prepare_table(np.where(rng.random(X.shape) < 0.9, 0, X), plain=True).encoder
    assert (tied.floors >= 1e-3 / np.sqrt(12)).all()
    assert steps([[2.5, 3.0]] * 30) == [0, 1]


def test_whole_columns_are_rounded_and_clipped():
    table = np.arange(10, dtype=np.uint8)[:, None]
    schema, encoder = infer_schema(table), learn(table)
    values = (np.array([[-3.0], [2.4], [999]]) - encoder.centers) / encoder.scales
    assert schema.decode(encoder.decode(values)).tolist() == [[0], [2], [255]]
    assert schema.decode_column(0, encoder.decode(values)).tolist() == [[0], [2], [255]]
    for dtype in ("f8", "f4"):
        reader = schema.read(np.array([[np.nan], [np.nan], [0.5]], dtype))
        assert reader.filled(encoder.decode(values)).tolist() == [[0], [2], [0.5]]


def test_weights_act_as_repeated_rows():
    table = np.c_[X[:60], np.rint(X[:60] * 3)]
    weights = np.random.default_rng(0).integers(0, 4, 60)
    table[weights == 0] = np.inf
    repeated = table[np.repeat(np.arange(60), weights)]
    assert_same(learn(table, weights=weights.astype(float)), learn(repeated))


def test_a_long_table_is_judged_on_all_rows():
    table = np.ones((150_000, 4))
    table[:, 0] = np.arange(150_000)
    table[:, 3] = np.nan
    table[-1] = 0.5, -1, 1, 7.5
    encoder = learn(table)
    assert encoder.encode(table).penalties is None
    assert [column.step for column in encoder.columns] == [0.5, 1, 1, 0]
    assert [column.low for column in encoder.columns[:3]] == [0, -1, 1]
    assert abs(encoder.centers[0] - 75_000) < 50 and encoder.centers[3] == 8
    weights = (np.arange(150_000) % 3 == 2) * 1.0
    assert_same(learn(table, weights=weights), learn(table[weights > 0]))

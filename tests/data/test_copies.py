"""Rows that are copies of each other, and rows that are equal by chance."""

import dask.array as da
import numpy as np
import pytest
from densities import FAMILIES, blobs, each_density, generator, mixed, normal
from numpy.testing import assert_allclose, assert_array_equal

from tfde_em import AutoDensity, CPDensity
from tfde_em.data import sampling
from tfde_em.data.copies import hash_rows
from tfde_em.data.reading import prepare_table
from tfde_em.workers import Workers


def answers(n_rows, n_columns, stream=0):
    """Yes or no answers that follow one hidden trait closely."""
    rng = generator(stream)
    return rng.random((n_rows, n_columns)) < rng.choice([0.05, 0.5, 0.9], (n_rows, 1))


def uneven(X):
    return X.repeat(generator(3).integers(1, 9, len(X)), axis=0)


@each_density
@pytest.mark.parametrize("table", [mixed(), normal(100, 1), normal(20, 3)], ids=["mixed", 1, 3])
def test_every_row_five_times_gives_the_model_of_the_rows_once(make, table):
    expected = make().fit(table).score_samples(table)
    repeated = table.take(np.arange(5 * len(table)) % len(table), axis=0)
    assert_allclose(make().fit(repeated).score_samples(table), expected, atol=1e-6)
    assert_allclose(make().fit(table, sample_weight=5).score_samples(table), expected, atol=1e-6)


def test_frequencies_that_share_a_factor_lose_it():
    table = answers(500, 8)
    once, five = (prepare_table(X).raw.sample for X in (table, np.tile(table, (5, 1))))
    assert_array_equal(*(np.sort(hash_rows(each.raw)) for each in (once, five)))
    assert_array_equal(five.weights, 1)


@pytest.mark.parametrize("model", [*(family() for family in FAMILIES), AutoDensity(0.2)], ids=repr)
def test_uneven_copies_do_not_overfit(model):
    X, fresh = blobs(300), blobs(2000, stream=1)
    model.set_params(random_state=0)
    assert model.fit(uneven(X)).score(fresh) > model.fit(X).score(fresh) - 0.25


def test_uneven_copies_keep_their_shares():
    X = uneven(blobs(300))
    sample = prepare_table(X).raw.sample
    assert len(sample.raw) == 300 == pytest.approx(sample.weights.sum())
    assert_allclose(np.average(sample.raw, axis=0, weights=sample.weights), X.mean(axis=0))


CHANCE = {
    "few answers": answers(2000, 4),
    "many answers": answers(5000, 12),
    "truth table": np.tile([[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]], (50, 1)),
    "one column twice": generator().integers(2, size=(500, 1)).repeat(2, axis=1),
    "counts": generator().poisson(3, (1000, 3)),
    "ages": generator().integers(90, size=(500, 1)),
    "codes and names": np.array([[f"c{k}", f"n{k}"] for k in generator().integers(150, size=1500)]),
    "rows of zeros": normal(1000, 4) * (generator().random((1000, 1)) < 0.7),
}


@pytest.mark.parametrize("name", CHANCE)
def test_rows_that_are_equal_by_chance_all_count(name):
    sample = prepare_table(CHANCE[name]).raw.sample
    assert_array_equal(sample.weights, np.ones(len(CHANCE[name])))


@pytest.mark.parametrize("place", ["memory", "disk", "dask"])
@pytest.mark.parametrize("arrange", [np.asarray, generator().permutation], ids=["sorted", "mixed"])
def test_copies_fall_on_one_side_and_count_once(place, arrange, monkeypatch):
    if place != "memory":
        monkeypatch.setattr(sampling, "_SAMPLE_BYTES", 0)
    X = arrange(normal(4000, 3).repeat(5, axis=0))
    table = prepare_table(da.from_array(X, (3000, 3)) if place == "dask" else X, plain=True)
    split = table.split(lambda _: 300, generator())
    rows = split.rows.read(slice(None)) if place == "disk" else split.rows.sample
    assert len(split.held_out) == 300
    assert not np.isin(split.held_out.values[:, 0], rows.values[rows.weights > 0, 0]).any()
    model = CPDensity(1, encoding="plain").fit(X[:99]).model_.distribution
    visits = split.all_rows().batches(1, False, generator())
    assert next(visits).expectation(model, Workers()).weight == pytest.approx(4000, rel=0.15)


def test_a_large_table_of_few_rows_fits_as_those_rows(monkeypatch):
    monkeypatch.setattr(sampling, "_SAMPLE_BYTES", 0)
    X, fresh, model = blobs(300), blobs(2000, stream=1), CPDensity(random_state=0)
    assert model.fit(X.repeat(100, axis=0)).score(fresh) > model.fit(X).score(fresh) - 0.15


def test_small_whole_numbers_hash_apart():
    grid = np.indices([3] * 10, dtype=np.float64).reshape(10, -1).T - 1
    assert len(np.unique(hash_rows(np.ascontiguousarray(grid)))) == len(grid)

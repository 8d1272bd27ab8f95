"""Frames and weights that break other libraries."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from densities import (
    blobs,
    each_density,
    each_family,
    each_mode,
    each_trained_mode,
    generator,
    mixed,
    normal,
)
from numpy.testing import assert_allclose, assert_array_equal

import tfde_em


@each_density
def test_every_kind_of_gap_is_missing(make):
    X, gaps = normal(), generator(1).random((200, 2)) < 0.2
    gaps[0] = True
    gappy = np.where(gaps, np.nan, X)
    expected = make().fit(gappy).score_samples(gappy)
    assert expected[0] == 0 and np.isfinite(expected).all()
    for table in (
        np.where(gaps, None, X).tolist(),
        np.ma.array(X, mask=gaps),
        pd.DataFrame(np.where(gaps, pd.NA, X)),
        pd.DataFrame(gappy).astype("Float64"),
        pl.DataFrame(gappy).fill_nan(None),
        pl.DataFrame(gappy).fill_nan(None).to_arrow(),
    ):
        assert_array_equal(make().fit(table).score_samples(table), expected)


@each_mode
@pytest.mark.parametrize("seed", range(3))
def test_a_column_with_one_observed_cell(make, seed):
    X = normal(12, 3)
    X[np.arange(12) != seed, 2] = np.nan
    model = make(random_state=seed).fit(X)
    assert np.isfinite(model.score(X)) and np.isfinite(model.impute(X)).all()


@each_density
def test_columns_are_matched_by_name(make):
    table = mixed()
    model, turned = make().fit(table), table.iloc[::-1, ::-1]
    assert_allclose(model.score_samples(turned)[::-1], model.score_samples(table), atol=1e-6)
    assert list(model.impute(turned)) == list(turned)
    with pytest.raises(ValueError, match="lacks.*count"):
        model.score(table.drop(columns="count"))
    with pytest.raises(ValueError, match="unknown.*extra"):
        model.score(table.assign(extra=1))


@each_mode
@pytest.mark.filterwarnings("ignore:Some given values")
def test_an_unseen_category_is_below_every_known_one(make):
    model, rows = make().fit(mixed()), mixed(30)
    known = np.array([model.score_samples(rows.assign(kind=level)) for level in "abc"])
    unseen, hidden = rows.assign(kind="new"), model.score_samples(rows.assign(kind=None))
    assert_allclose(np.exp(known - hidden).sum(axis=0), 1, atol=1e-3)
    assert (model.score_samples(unseen) < known.min(axis=0)).all()
    assert np.isfinite(model.score(unseen))
    assert_allclose(model.probabilities(unseen, "kind"), np.exp(known - hidden).T, atol=1e-3)
    filled = model.impute(unseen.assign(size=np.nan))
    assert (filled["kind"] == "new").all() and filled["size"].notna().all()


@each_density
@pytest.mark.parametrize(
    "cells, message",
    [
        (["?", *(f"{n}.5" for n in range(199))], r"'odd' holds numbers.*'\?'"),
        (["n/a", *(str(n % 7) for n in range(199))], "'odd' holds numbers.*'n/a'"),
        ([f"{n},5" for n in range(200)], "'odd' holds numbers.*'0,5'"),
    ],
)
def test_text_that_is_no_category_is_refused(make, cells, message):
    with pytest.raises(ValueError, match=message):
        make().fit(mixed().assign(odd=cells))


@each_density
def test_near_duplicate_labels_warn(make):
    with pytest.warns(UserWarning, match="'sex'.*'Male ', 'male'"):
        make().fit(mixed().assign(sex=["male", "Male "] * 100))


@each_density
def test_types_and_names_come_back(make, tmp_path):
    rng = generator()
    days = pd.to_timedelta(rng.integers(400, size=200), unit="D")
    table = pd.DataFrame(
        {
            "$_{cost": pd.array(rng.poisson(4, 200), "Int32"),
            "día/mes": pd.Timestamp("2020-01-01") + days,
            "zoned": pd.Timestamp("2020-01-01", tz="Europe/Paris") + days / 7,
            3: days,
            0: pd.Categorical(rng.choice(["low", "high"], 200), ["low", "high"], ordered=True),
        }
    )
    gappy = table.mask(rng.random(table.shape) < 0.1).set_axis(range(400, 0, -2))
    make().fit(gappy).save(tmp_path / "model")
    model = tfde_em.load(tmp_path / "model")
    draws = model.sample(500)
    for found in (draws, *(model.impute(gappy, way) for way in ("mean", "median", "sample"))):
        pd.testing.assert_series_equal(found.dtypes, table.dtypes)
        assert found.notna().all(axis=None)
    assert model.impute(gappy).index.equals(gappy.index)
    assert abs(draws["día/mes"].median() - table["día/mes"].median()) < pd.Timedelta(days=60)
    assert sorted(map(str, model.order_)) == sorted(map(str, table))


@each_family
def test_whole_weights_are_repeated_rows(family):
    X, weights = blobs(200), generator(1).integers(4, size=200)
    fixed = {"validation_fraction": None, "batch_size": None, "tol": None, "max_iter": 5}
    start = family(3, random_state=0, **fixed).fit(X)
    weighted = family(init=start, **fixed).fit(X, sample_weight=weights)
    repeated = family(init=start, **fixed).fit(X.repeat(weights, axis=0))
    assert_allclose(weighted.score_samples(X), repeated.score_samples(X), atol=2e-3)
    assert_allclose(weighted.history_.train, repeated.history_.train, atol=1e-4)


@each_density
def test_a_table_of_frequencies_is_its_repeated_rows(make):
    X, counts = np.indices((4, 3)).reshape(2, -1).T, generator().integers(60, size=12)
    weighted = make(categorical=[0]).fit(X, sample_weight=counts)
    repeated = make(categorical=[0]).fit(X.repeat(counts, axis=0))
    assert_allclose(weighted.score_samples(X), repeated.score_samples(X), atol=1e-4)


@each_trained_mode
def test_weights_shift_the_mass(make):
    X = normal(400) + np.repeat([[-9], [9]], 200, axis=0)
    weights = np.repeat([1.0, 4.0], 200)
    for given in (weights, weights / weights.sum()):
        draws = make().fit(X, sample_weight=given).sample(2000)
        assert np.mean(draws[:, 0] > 0) == pytest.approx(0.8, abs=0.06)


@each_mode
def test_idle_weights_change_nothing(make):
    table = mixed()
    expected = make().fit(table).score_samples(table)
    even = make().fit(table, sample_weight=np.full(200, 1 / 200))
    assert_allclose(even.score_samples(table), expected, atol=1e-4)
    padded = pd.concat([pd.DataFrame({"size": [1e9], "kind": "z", "count": -5}), table])
    ignored = make().fit(padded, sample_weight=np.arange(201) > 0)
    assert_allclose(ignored.score_samples(table), expected, atol=1e-4)


@each_density
@pytest.mark.parametrize(
    "weights", [-np.ones(20), np.ones(19), np.ones((20, 2)), np.zeros(20), np.full(20, np.nan)]
)
def test_bad_weights_are_refused(make, weights):
    with pytest.raises(ValueError, match="sample_weight"):
        make().fit(normal(20), sample_weight=weights)


@each_density
def test_sorted_rows_fit_as_well_as_shuffled(make):
    X, fresh = blobs(3000), blobs(1000, stream=1)
    shuffled = make().fit(generator(2).permutation(X))
    assert make().fit(X).score(fresh) > shuffled.score(fresh) - 0.15

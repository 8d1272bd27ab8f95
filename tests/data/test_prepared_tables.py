"""Many fits on one table that is read once, and the arguments that shape its encoder."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from densities import blobs, each_density, generator, mixed, normal
from numpy.testing import assert_allclose

from tfde_em import CPDensity, GMMDensity
from tfde_em.data import sampling
from tfde_em.data.bounds import raw_bounds
from tfde_em.data.reading import prepare_table
from tfde_em.tables.reader import TableReader


def test_subsets_share_the_encoder_and_read_nothing(monkeypatch):
    X, weights = blobs(), generator().random(600)
    table, rows = prepare_table(X, plain=True), X[:, 0] > 3
    monkeypatch.setattr(TableReader, "_numbers", lambda *_: pytest.fail("the table was read again"))
    for chosen in (rows, np.flatnonzero(rows)):
        model = GMMDensity(1, prior=0).fit(table.select(chosen, weights, columns=[2, 0]))
        expected = np.average(X[rows], axis=0, weights=weights[rows])
        assert_allclose(model.means_[0], expected[[2, 0]], atol=1e-4)
        assert model.model_.encoder.columns == table.encoder.select([2, 0]).columns


@pytest.mark.parametrize("size", [1, 50, 99])
def test_every_row_is_as_likely_to_be_sampled(size):
    rng = generator()
    samples = np.array([sampling.sample_rows(100, size, rng) for _ in range(2000)])
    assert (np.diff(samples) > 0).all()
    assert_allclose(np.bincount(samples.ravel()) / 2000, np.full(100, size / 100), atol=0.045)


def test_bounds_become_raw_numbers():
    days = pd.Timestamp("2020-01-10") + pd.to_timedelta(np.arange(200), "D")
    frame = mixed().assign(day=days)
    table = prepare_table(frame)
    bounds = {"count": (0, None), "size": [-np.inf, 50], "day": ("2020-01-01", days[-1])}
    last = table.raw.sample.raw[-1, 3]
    expected = {2: (0, np.inf), 0: (-np.inf, 50), 3: (last - 208, last)}
    assert raw_bounds(table.schema, bounds) == expected


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ((0, 1), "must be a dict"),
        ({"nope": (0, 1)}, "Unknown column 'nope'"),
        ({"kind": (0, 1)}, "'kind', which is categorical"),
        ({"size": 3}, r"'size' must be \(low, high\)"),
        ({"size": (9, -9)}, "'size' must rise"),
        ({"size": (np.nan, 9)}, "'size'"),
        ({"size": ("low", 9)}, "'size'"),
        ({"size": (0, None), "count": (1, None)}, "'size' holds -.*'count' holds 0"),
    ],
)
def test_bad_bounds(bounds, message):
    with pytest.raises(ValueError, match=message):
        CPDensity(1, bounds=bounds).fit(mixed())


@each_density
def test_a_bad_encoding(make):
    with pytest.raises(ValueError, match="encoding must be 'auto' or 'plain'"):
        make(encoding="utf-8").fit(normal())


@pytest.mark.parametrize("convert", [np.asarray, lambda X: da.from_array(X, (5000, 2))])
def test_bounds_are_checked_beyond_the_sample(convert, monkeypatch):
    monkeypatch.setattr(sampling, "_SAMPLE_BYTES", 0)
    X = normal(50_000)
    X[-1, 1] = 11
    with pytest.raises(ValueError, match="Column 1 holds 11"):
        CPDensity(1, bounds={1: (-9, 9)}).fit(convert(X))

"""Tables that are read from disk in every pass, or seen once in chunks."""

import io

import numpy as np
import pandas as pd
import pytest
from densities import blobs, each_family, generator, mixed, normal
from numpy.testing import assert_allclose, assert_array_equal

from tfde_em import CPDensity
from tfde_em.data import sampling


@pytest.fixture
def mapped(monkeypatch, tmp_path):
    """Puts a table on disk. Fits then copy only 2,000 rows of it."""

    def put(X):
        monkeypatch.setattr(sampling, "_SAMPLE_BYTES", 0)
        np.save(tmp_path / "X.npy", X)
        return np.load(tmp_path / "X.npy", "r")

    return put


def shuffled(n_rows):
    return generator(2).permutation(blobs(n_rows))


@each_family
@pytest.mark.parametrize(
    "arguments",
    [{"rank": 6}, {}, {"rank": 6, "solver": "adam", "learning_rate": 0.01, "max_iter": 3}],
)
def test_sorted_rows_on_disk_fit_as_shuffled_ones_in_memory(family, arguments, mapped):
    model, fresh = family(random_state=0, **arguments), blobs(2000, stream=1)
    expected = model.fit(shuffled(8000)).score(fresh)
    assert model.fit(mapped(blobs(8000))).score(fresh) > expected - 0.1


@each_family
def test_every_row_on_disk_counts_by_its_weight(family, mapped):
    X, weights = blobs(5000), generator(1).integers(3, size=5000)
    model = family(1, prior=0, batch_size=None).fit(mapped(X), sample_weight=weights)
    expected = np.average(X, axis=0, weights=weights)
    assert_allclose(model.impute(np.full((1, 3), np.nan))[0], expected, atol=1e-4)


@each_family
@pytest.mark.parametrize("rank", [6, "auto"])
@pytest.mark.parametrize("size", [50, 1000])
def test_chunks_reach_the_score_of_one_fit(family, rank, size):
    X, fresh, model = shuffled(6000), blobs(2000, stream=1), family(rank, random_state=0)
    for chunk in [X[:500], *np.split(X[500:], range(size, 5500, size))]:
        model.partial_fit(chunk)
    assert model.score(fresh) > family(rank, random_state=0).fit(X).score(fresh) - 0.1


@each_family
@pytest.mark.parametrize("solver", ["em", "adam"])
def test_a_tiny_chunk_does_not_wreck_a_fit(family, solver):
    X = blobs()
    model = family(4, solver=solver, max_iter=10, random_state=0).fit(X)
    before, n_iter = model.score(X), model.n_iter_
    for chunk in (X[:1], X[:3], [[np.nan] * 3]):
        assert model.partial_fit(chunk).score(X) > before - 0.05
    assert model.n_iter_ == n_iter + 3


def test_a_tiny_chunk_does_not_blur_a_large_model():
    X = normal(20_000, 12)
    model = CPDensity(200, max_iter=2, random_state=0).fit(X)
    fresh = model.sample(20_000)
    assert model.score(fresh) - model.partial_fit(X[:1]).score(fresh) < 0.04


@each_family
def test_a_refused_chunk_loses_nothing(family):
    table = mixed(600)
    model, twin = (family(3, random_state=0).partial_fit(table[:200]) for _ in range(2))
    with pytest.raises(ValueError, match="'kind' has a new category"):
        model.partial_fit(table[200:].assign(kind="new"))
    with pytest.raises(ValueError, match="infinity"):
        model.partial_fit(table[200:].assign(size=np.inf))
    assert_array_equal(*(m.partial_fit(table[200:]).score_samples(table) for m in (model, twin)))


@each_family
def test_chunks_of_a_csv_may_change_type(family):
    table, model = mixed(1000).astype({"count": "Int64"}), family(3, random_state=0)
    table.loc[300:310, "count"] = None
    table.loc[400:599, "kind"] = None
    for chunk in pd.read_csv(io.StringIO(table.to_csv(index=False)), chunksize=200):
        model.partial_fit(chunk)
    assert model.score(table) > family(3, random_state=0).fit(table).score(table) - 0.1


@each_family
@pytest.mark.parametrize("dtype", ["float64", "uint8", "Int64"])
def test_later_chunks_may_bring_fractions(family, dtype):
    counts = pd.DataFrame(np.abs(np.rint(normal() * 3))).astype(dtype)
    model = family(2, random_state=0).partial_fit(counts)
    draws = model.partial_fit(pd.DataFrame(normal(2000) * 3)).sample(2000).to_numpy(float)
    # The first chunk's 200 rows of 2,200 are whole, and no larger share of the draws may be.
    assert (draws % 1 == 0).mean() < 200 / 2200 + 0.02 and draws.min() < 0


@each_family
def test_a_stream_follows_new_arguments(family):
    X = shuffled(900)

    def streamed(**arguments):
        model = family(4, random_state=0).partial_fit(X[:300]).partial_fit(X[300:600])
        return model.set_params(**arguments)

    before = streamed().score_samples(X)
    still = streamed(solver="adam", learning_rate=1e-9).partial_fit(X[600:])
    assert_allclose(still.score_samples(X), before, atol=1e-3)
    assert still.set_params(learning_rate=1.0).partial_fit(X).score(X) < before.mean() - 0.1
    weak, strong = (streamed(prior=prior).partial_fit(X[600:]) for prior in ("auto", 1e4))
    assert np.abs(weak.score_samples(X) - strong.score_samples(X)).max() > 0.1
    assert streamed(rank=2).partial_fit(X[600:]).rank_ == 4
    assert streamed(rank=2).fit(X).partial_fit(X).rank_ == 2

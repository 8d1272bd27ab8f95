"""AutoDensity on untidy tables."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from densities import answers, blobs, generator, mixed, normal
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import tfde_em
from tfde_em import AutoDensity, GMMDensity, plot
from tfde_em.data import sampling
from tfde_em.data.batch import Batch
from tfde_em.encodings.spline import View
from tfde_em.fitting.ordering import Orders
from tfde_em.workers import Workers


def auto(**arguments):
    return AutoDensity(**{"effort": 0.01, "random_state": generator(9)} | arguments)


def untidy(n_rows):
    rng = generator(1)
    table = mixed(n_rows).assign(
        skewed=rng.lognormal(0, 2, n_rows),
        zeros=np.where(rng.random(n_rows) < 0.9, 0, rng.lognormal(3, 1, n_rows)),
        visits=np.floor(rng.lognormal(2, 1.5, n_rows)),
        constant=0.1,
        only="level",
        flag=rng.random(n_rows) < 0.1,
    )
    table["twin"] = table["skewed"]
    table.loc[1::3, ["size", "kind", "skewed"]] = np.nan
    return table


@pytest.mark.parametrize("n_rows", [1, 2, 3, 7, 8, 9, 17, 40, 600])
def test_every_query_and_a_file_at_any_length(n_rows, tmp_path):
    table = untidy(n_rows)
    model = auto().fit(table)
    assert model.weights_.sum() == pytest.approx(1) and "member" in str(model)
    assert np.isfinite([model.score(table), model.bic(table), model.aic(table)]).all()
    for found in (model.score_cells(table), model.surprise(table)):
        assert_array_equal(np.isfinite(found), table.notna())
    for strategy in ("mean", "median", "sample"):
        assert model.impute(table, strategy).notna().all(axis=None)
    assert_allclose(model.probabilities(table, "kind").sum(axis=1), 1)
    assert (np.diff(model.quantile(table, "skewed", [0.1, 0.5, 0.9])) > 0).all()
    assert model.condition({"twin": 1.0, "only": "level"}).sample(3).shape == (3, 8)
    model.save(tmp_path / "model")
    loaded = tfde_em.load(tmp_path / "model")
    assert_array_equal(loaded.score_samples(table), model.score_samples(table))
    pd.testing.assert_frame_equal(loaded.sample(5), model.sample(5))
    assert str(loaded) == str(model)


@pytest.mark.parametrize("shape", [(1, 300), (40, 300), (600, 1)])
def test_any_width(shape):
    X = np.exp(normal(*shape))
    assert np.isfinite(answers(auto().fit(X), X[:2])).all()


@pytest.mark.parametrize("width", [1, 4])
def test_categories_alone(width):
    table = pd.DataFrame({j: mixed(500)["kind"] for j in range(width)})
    shares = table[0].value_counts(normalize=True)
    assert auto().fit(table).score(table) == pytest.approx(shares @ np.log(shares), abs=0.1)


def test_skewed_columns_are_warped_and_keep_their_law():
    X = np.exp(2 * normal(2000))
    model, blank = auto().fit(X), np.full((1, 2), np.nan)
    assert model.members_[0]["warped"] == [0, 1]
    levels = [0.1, 0.5, 0.9]
    assert_allclose(model.quantile(blank, 0, levels)[0], stats.lognorm(2).ppf(levels), rtol=0.3)
    assert_allclose(model.impute(blank)[0], X.mean(axis=0), rtol=0.08)  # its standard error


def test_draws_of_untidy_columns_follow_the_data():
    table = untidy(2000)
    draws = auto().fit(table).sample(4000)
    assert_array_equal(draws["visits"], np.abs(np.rint(draws["visits"])))
    for most in (0, 1, 5, 50):
        share = np.mean(table["visits"] <= most)
        assert np.mean(draws["visits"] <= most) == pytest.approx(share, abs=0.04)
    assert np.mean(draws["zeros"] == 0) == pytest.approx(0.9, abs=0.04)


def test_plots():
    table = untidy(300)
    model = auto().fit(table)
    for draw in (
        lambda ax: plot.density(model, "zeros", ax=ax),
        lambda ax: plot.density(model, ["skewed", "visits"], table, ax=ax),
        lambda ax: plot.quantile_band(model, "size", "skewed", ax=ax),
        lambda ax: plot.blame(model, table, ax=ax),
        lambda ax: plot.learning_curve(model, ax=ax),
    ):
        ax = draw(Figure().subplots())
        assert ax.has_data() and np.isfinite(ax.viewLim.bounds).all()


@pytest.mark.parametrize("kind", ["dask", "mapped"])
def test_tables_beyond_the_sample(kind, monkeypatch, tmp_path):
    X, fresh = np.exp(blobs(6000) / 3), np.exp(blobs(1000, stream=1) / 3)
    expected = auto().fit(X).score(fresh)
    monkeypatch.setattr(sampling, "_SAMPLE_BYTES", 0)
    np.save(tmp_path / "X.npy", X)
    table = da.from_array(X, (1500, 3)) if kind == "dask" else np.load(tmp_path / "X.npy", "r")
    model = auto().fit(table)
    assert model.score(fresh) > expected - 0.1 and "6,000 rows" in str(model)
    assert model.score(table) == pytest.approx(model.score(X))


@pytest.mark.parametrize("n_validation", [1, 2, 50])
def test_any_number_of_validation_rows(n_validation):
    model = auto().fit(blobs(), X_val=blobs(n_validation, stream=1))
    assert model.score(blobs(stream=2)) > -8.5


def test_it_has_no_partial_fit():
    assert not hasattr(auto(), "partial_fit")


def test_a_gaussian_table_gets_about_one_gaussian():
    rng = np.random.default_rng(0)
    *tables, new = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], (6, 4000))
    losses = [
        GMMDensity(1).fit(X).score(new) - AutoDensity(0.3, random_state=0).fit(X).score(new)
        for X in tables
    ]
    assert np.mean(losses) < 0.004
    assert np.median([GMMDensity(random_state=0).fit(X).rank_ for X in tables]) == 1


def test_one_seed_gives_one_search_on_any_number_of_threads():
    table = untidy(600)
    one, three = (AutoDensity(0.5, random_state=0, n_jobs=n).fit(table) for n in (1, 3))
    assert len(one.members_) > 2 and one.members_ == three.members_
    assert_array_equal(one.score_samples(table), three.score_samples(table))


def test_more_effort_finds_finer_structure():
    rng = generator()
    centres = rng.normal(size=(150, 4))
    X, fresh = centres[rng.integers(150, size=(2, 4000))] + rng.normal(0, 0.03, (2, 4000, 4))
    truth = -np.log(150) + 4 * stats.norm(0, 0.03).logpdf(0.03)
    quick, usual = (auto(effort=effort).fit(X).score(fresh) for effort in (0.01, 1))
    assert quick < usual and usual > truth - 0.4


def test_a_wide_table_is_ordered_in_blocks():
    X = normal(300, 450)
    X[:, 5::2] = X[:, :-5:2] + 0.1 * X[:, 5::2]
    batch = Batch(X, np.ones(300), np.zeros(300))
    order = Orders(batch, View(), np.zeros(450, np.int64), Workers()).draw(generator())
    assert sorted(order) == list(range(450))
    pairs = np.abs(np.diff(order)) == 5
    assert pairs.sum() > 200

"""Dask arrays and frames, each larger than the sample that a fit copies."""

import subprocess
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from reference import spline

from tfde_em import CPDensity, GMMDensity, TRDensity, TTDensity
from tfde_em.data import sampling
from tfde_em.data.batch import Batch
from tfde_em.data.reading import match_table
from tfde_em.encodings.spline import View
from tfde_em.workers import Workers

FAMILIES = [TTDensity, TRDensity, CPDensity, GMMDensity]
SAMPLE, ROWS = 2000, 20_000


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(sampling, "_SAMPLE_BYTES", 0)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    local = "127.0.0.1:0"
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=local,
            worker_dashboard_address=local,
            local_directory=str(tmp_path_factory.mktemp("workers")),
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def clusters(n_rows=ROWS, seed=0):
    """Sorted by cluster, so that no partition resembles the whole."""
    rng = np.random.default_rng(seed)
    centers = np.array([[0.0, 0, 0], [6, 6, 0], [0, 6, 6]])
    X = centers[np.sort(rng.integers(3, size=n_rows))] + rng.normal(size=(n_rows, 3))
    return np.where(rng.random(X.shape) < 0.05, np.nan, X)


def frame():
    table = pd.DataFrame(clusters(), columns=["x", "y", "z"])
    return table.assign(side=np.where(table.x > 3, "right", "left"))


def partitioned(table, edges=(0, 0, 9000, 9000, 9001, 15_000, ROWS)):
    parts = [table.iloc[start:stop] for start, stop in zip(edges, edges[1:], strict=False)]
    return dd.from_delayed(list(map(dask.delayed, parts)), meta=table.iloc[:0])


@pytest.mark.parametrize("family", FAMILIES)
def test_a_cluster_fits_and_scores_as_memory_does(family, cluster):
    X, test = clusters(), clusters(5000, seed=1)
    local = family(3, random_state=0).fit(X)
    with dask.config.set(scheduler=cluster):
        model = family(3, random_state=0).fit(da.from_array(X, chunks=(3000, 2)))
        scores = model.score_samples(da.from_array(test, chunks=(999, 1))).compute()
    assert model.score(test) == pytest.approx(local.score(test), abs=0.03)
    assert_allclose(scores, model.score_samples(test), atol=1e-5)


def test_a_frame_on_a_cluster(cluster):
    table = frame()
    local = TTDensity(random_state=0).fit(table)
    with dask.config.set(scheduler=cluster):
        model = TTDensity(random_state=0).fit(partitioned(table))
        assert model.score(partitioned(table)) == pytest.approx(local.score(table), abs=0.03)


@pytest.mark.parametrize(
    "arguments",
    [{}, {"validation_fraction": None}, {"tol": None, "max_iter": 2}, {"batch_size": 100}],
    ids=str,
)
def test_every_row_counts(arguments):
    """One Gaussian's mean is the table's, which a sample would miss by about 0.05."""
    X = clusters()
    model = CPDensity(1, prior=0, random_state=0, **arguments).fit(da.from_array(X, (1000, 3)))
    assert_allclose(model.means_[0], np.nanmean(X, axis=0), atol=1e-4)


@pytest.mark.parametrize("fraction", [0.1, None])
def test_a_fit_makes_few_rounds(fraction):
    rounds = []

    def scheduler(graph, keys, **options):
        rounds.append(keys)
        return dask.get(graph, keys)

    with dask.config.set(scheduler=scheduler):
        CPDensity(validation_fraction=fraction, random_state=0).fit(da.from_array(clusters(), 5000))
    assert len(rounds) == 3 + 3


def test_warped_statistics_are_those_in_memory():
    table, rng = frame(), np.random.default_rng(0)
    model = CPDensity(2, random_state=0).fit(table)
    schema, encoder = model.model_.schema, model.model_.encoder
    distribution = model.model_.distribution
    matched = match_table(partitioned(table), None, schema, encoder, "")
    prepared = matched.split(lambda _: 9, rng)
    warps = View({1: spline()})
    rows = prepared.all_rows().rejoined(prepared.held_out).warped(warps)
    (visit,) = rows.batches(rows.count_batches(10), False, rng)
    values, offsets = encoder.encode_training(
        schema.read(table).numbers(slice(None)), np.arange(ROWS)
    )
    whole = Batch(values, np.ones(ROWS), offsets).warped(warps)
    found, expected = (each.expectation(distribution, Workers()) for each in (visit, whole))
    assert (found.weight, matched.n_rows, prepared.rows.n_rows) == (ROWS, ROWS, SAMPLE - 9)
    assert found.log_likelihood == pytest.approx(expected.log_likelihood)
    assert_allclose(found.statistics, expected.statistics, rtol=1e-4, atol=0.01)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_last_row_alone_can_change_a_column(family):
    counts = np.random.default_rng(0).poisson(3, ROWS).astype(float)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(counts, "D")
    table = frame().assign(
        counts=counts, fraction=counts, signed=counts, code=counts % 2, day=days, rare=np.nan
    )
    table["kind"], table["wait"] = table.side, days - days.min()
    table.loc[ROWS - 1, ["side", "kind", "code", "fraction", "signed"]] = "up", "up", 7, 0.5, -1
    table.loc[ROWS - 1, ["day", "wait"]] = days[0] + pd.Timedelta("1min"), -pd.Timedelta("1h")
    table.loc[ROWS - 3 :, "rare"] = 100.5, 200.0, 400.0
    lazy = partitioned(table).astype({"kind": "category"})
    model, local = (
        family(2, categorical=["code"], max_iter=3, random_state=0).fit(X) for X in (lazy, table)
    )
    assert model.categories_ == local.categories_
    ticks = ([column.tick for column in m.model_.schema.columns] for m in (model, local))
    assert_array_equal(*ticks)
    for found, expected in zip(*(m.model_.encoder.columns for m in (model, local)), strict=True):
        assert found.step == expected.step
        assert found.scale == pytest.approx(expected.scale, rel=0.1)
    raw = model.model_.schema.read(table).numbers(slice(None))
    assert not (raw < [column.low for column in model.model_.encoder.columns]).any()
    assert np.isfinite(model.score_samples(table)).all()


def test_scores_are_lazy_and_keep_the_index():
    table = frame().set_axis(np.arange(ROWS) * 2)
    model, lazy = CPDensity(2, random_state=0).fit(table), partitioned(table)
    for query in (model.score, model.bic, model.aic):
        assert query(lazy) == pytest.approx(query(table))
    scores, expected = model.score_samples(lazy), model.score_samples(table)
    model.set_params(rank=1).fit(table)
    pd.testing.assert_series_equal(scores.compute(), pd.Series(expected, table.index))


def test_unknown_chunk_sizes_and_masks():
    X = clusters()
    lazy = da.from_array(X, chunks=(1000, 2))
    lazy, kept = da.ma.masked_greater(lazy[lazy[:, 1] > 3], 7), X[X[:, 1] > 3]
    kept[kept > 7] = np.nan
    model = CPDensity(1, prior=0, encoding="plain", random_state=0).fit(lazy)
    assert_allclose(model.means_[0], np.nanmean(kept, axis=0), atol=1e-4)
    assert_allclose(model.score_samples(lazy).compute(), model.score_samples(kept), atol=1e-5)


def test_one_seed_gives_one_model_on_any_scheduler():
    means = []
    for scheduler in ("sync", "threads"):
        with dask.config.set(scheduler=scheduler):
            means.append(CPDensity(3, random_state=0).fit(partitioned(frame())).means_)
    assert_array_equal(*means)


def test_validation_rows_may_be_lazy():
    X, X_val = clusters(), clusters(500, seed=1)
    for table in (X, da.from_array(X, 5000)):
        lazy, plain = (
            CPDensity(3, random_state=0).fit(table, X_val=rows).history_.validation
            for rows in (da.from_array(X_val, 100), X_val)
        )
        assert lazy.max() == pytest.approx(plain.max(), abs=0.03)


def test_refusals():
    X = clusters()
    lazy, model = da.from_array(X, 5000), CPDensity(1).fit(X)
    for call in (model.impute, model.score_cells, model.partial_fit, lambda X: model.cdf(X, 0)):
        for table in (lazy, dd.from_dask_array(lazy)):
            with pytest.raises(TypeError, match="map_partitions"):
                call(table)
    with pytest.raises(ValueError, match="solver='em'"):
        CPDensity(solver="adam").fit(lazy)
    with pytest.raises(ValueError, match="sample_weight"):
        model.fit(lazy, sample_weight=np.ones(ROWS))
    with pytest.raises(ValueError, match="2-D"):
        model.fit(lazy[:, 0])
    for call in (model.fit, model.score):
        with pytest.raises(ValueError, match="no rows"):
            call(lazy[lazy[:, 0] > 99])
    with pytest.warns(UserWarning, match="Left out of the model: 'id'"):
        model.fit(partitioned(frame().assign(id=[f"row {i}" for i in range(ROWS)])))
    assert model.ignored_ == ["id"]
    X[-1, 2] = np.inf
    with pytest.raises(ValueError, match="Column 2 contains infinity"):
        model.fit(da.from_array(X, 5000))


def test_dask_is_not_imported_otherwise():
    script = (
        "import sys, tfde_em; X = [[0.5], [1.0], [3.0]]; tfde_em.CPDensity(1).fit(X).score(X); "
        "sys.exit('dask' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_an_empty_partition_is_imputed():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": np.sort(rng.normal(size=300)), "y": rng.normal(size=300)})
    frame = frame.assign(y=frame["y"].mask(rng.random(300) < 0.2), count=rng.poisson(5, 300))
    model, table = CPDensity(2, random_state=0).fit(frame), dd.from_pandas(frame, npartitions=5)
    table = table[table["x"] > 0]
    assert 0 in table.map_partitions(len).compute().tolist()
    expected = model.impute(frame[frame["x"] > 0])
    for options in ({}, {"meta": table}):
        filled = table.map_partitions(model.impute, **options).compute()
        pd.testing.assert_frame_equal(filled, expected, atol=1e-5)

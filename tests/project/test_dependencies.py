"""A short tour of all that leans on a dependency. .ci/lowest runs it on the lowest versions."""

import datetime as dt
from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

import tfde_em
from tfde_em import CPDensity, GMMDensity, TRDensity, TTDensity


@cache
def table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    days = pd.to_timedelta(rng.integers(90, size=300), "D")
    return pd.DataFrame(
        {
            "x": np.where(rng.random(300) < 0.1, np.nan, x),
            "count": rng.poisson(30 * np.exp(x / 2)),
            "kind": np.where(x + rng.normal(size=300) > 0, "long", "short"),
            "day": (pd.Timestamp("2020-01-01") + days).where(rng.random(300) > 0.1),
        }
    )


@cache
def fitted(family):
    return family(2, max_iter=5, random_state=0).fit(table())


@pytest.mark.parametrize("family", [TTDensity, TRDensity, CPDensity, GMMDensity])
def test_a_family_learns_a_normalised_density(family, tmp_path):
    model = fitted(family)
    grid = pd.DataFrame(
        {"x": np.linspace(-8, 8, 801), "count": np.nan, "kind": None, "day": pd.NaT}
    )
    density = np.exp(model.score_samples(grid))
    assert density.sum() * 0.02 == pytest.approx(1, abs=1e-3)
    assert_allclose(density.cumsum() * 0.02, stats.norm.cdf(grid["x"]), atol=0.1)
    model.save(tmp_path / "model")
    assert_array_equal(
        tfde_em.load(tmp_path / "model").score_samples(grid), model.score_samples(grid)
    )


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas], ids=["polars", "arrow"])
def test_other_frames_give_the_same_model(convert):
    frame = convert(table())
    if isinstance(frame, pl.DataFrame):
        frame = frame.with_columns(pl.col("day").cast(pl.Date))
    model = CPDensity(2, max_iter=5, random_state=0).fit(frame)
    assert_allclose(model.score_samples(frame), fitted(CPDensity).score_samples(table()), atol=1e-4)
    assert model.sample(5).schema == frame.schema
    assert pl.DataFrame(model.impute(frame)).null_count().sum_horizontal().item() == 0


def test_a_dask_frame_is_scored():
    scores = fitted(CPDensity).score_samples(dd.from_pandas(table(), npartitions=2))
    assert_allclose(scores.compute(scheduler="sync"), fitted(CPDensity).score_samples(table()))


def test_nat_among_durations_is_a_gap():
    waits = [dt.timedelta(minutes=minutes) for minutes in range(100, 200)]
    cells = np.array([*waits, np.timedelta64("NaT", "s"), pd.NaT], object)[:, None]
    scores = CPDensity(1, random_state=0).fit(cells).score_samples(cells)
    assert scores[-2:] == pytest.approx([0, 0], abs=1e-6)


def test_an_imputer_serves_a_pipeline():
    X, y = table()[["x", "count"]], table()["count"]
    pipeline = make_pipeline(tfde_em.Imputer(CPDensity(2), random_state=0), LinearRegression())
    assert pipeline.fit(X, y).score(X, y) == pytest.approx(1)


def test_a_plot_is_drawn(tmp_path):
    figure = Figure()
    axes = tfde_em.plot.density(fitted(CPDensity), "x", ax=figure.subplots())
    figure.savefig(tmp_path / "density.png")
    assert axes.has_data()

"""What the plots draw, against the model's public queries."""

import copy
import subprocess
import sys
from types import SimpleNamespace

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib import dates
from matplotlib.collections import PathCollection
from matplotlib.text import Text
from numpy.testing import assert_allclose, assert_array_equal

from tfde_em import CPDensity, GMMDensity, TRDensity, TTDensity, plot

mpl.use("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    group = rng.random(600) < 0.3
    x = rng.normal(size=600) + 3 * group
    return pd.DataFrame(
        {
            "x": x,
            "y": np.where(rng.random(600) < 0.1, np.nan, 100 + 10 * x + rng.normal(0, 8, 600)),
            "kind": np.where(group, "b", "a"),
            "flag": rng.random(600) < 0.2 + 0.5 * group,
            "count": rng.poisson(1 + group),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 150, 600), "D"),
            "wait": pd.to_timedelta(rng.gamma(9, 3000, 600).astype(int), "s"),
        }
    )


@pytest.fixture(scope="module")
def model(table):
    return fit(table)


def fit(X, family=TTDensity, **options):
    return family(rank=3, random_state=0, **options).fit(X)


def chances(model, **columns):
    return np.exp(model.marginal(list(columns)).score_samples(pd.DataFrame(columns)))


def dots(ax):
    (found,) = [each for each in ax.collections if isinstance(each, PathCollection)]
    return np.asarray(found.get_offsets())


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def ticks(axis):
    return [text.get_text() for text in axis.get_ticklabels()]


@pytest.mark.parametrize("family", [TTDensity, TRDensity, CPDensity, GMMDensity])
def test_curve_is_the_conditional_density(table, family):
    model = fit(table[["x", "y", "kind"]], family)
    x, height = plot.density(model, "x", given={"y": 120}).lines[0].get_data()
    assert_allclose(height, chances(model.condition({"y": 120}), x=x), atol=2e-3)
    assert np.trapezoid(height, x) == pytest.approx(1, abs=0.01)


def test_histogram_counts_the_observed_rows_that_match(model, table):
    bars = plot.density(model, "y", table, given={"kind": "b"}).patches
    edges = [bar.get_x() for bar in bars] + [bars[-1].get_x() + bars[-1].get_width()]
    expected = np.histogram(table.y[table.kind == "b"].dropna(), edges, density=True)[0]
    assert_allclose([bar.get_height() for bar in bars], expected)


def test_groups_split_the_curve(model):
    ax = plot.density(model, "x", by="kind")
    for line, level in zip(ax.lines[1:], "ab", strict=True):
        x, height = line.get_data()
        assert_allclose(height, chances(model, x=x, kind=level), atol=2e-3)
    assert legend(ax) == ["model", "a", "b"]


def test_categories_get_their_probabilities(model, table):
    ax = plot.density(model, "flag", table)
    assert ticks(ax.xaxis) == ["False", "True"]
    assert_allclose(ax.lines[0].get_ydata(), chances(model, flag=[False, True]), rtol=1e-3)
    assert ax.patches[1].get_height() == pytest.approx(table.flag.mean())
    mesh = plot.density(model, ["kind", "flag"]).collections[0].get_array().compressed()
    expected = chances(model, kind=list("abab"), flag=[False, False, True, True])
    assert_allclose(mesh.ravel(), expected, rtol=1e-3)


def test_whole_numbers_get_the_steps_of_the_cdf(model):
    values, heights = plot.density(model, "count").lines[0].get_data()
    assert_allclose(values, np.arange(len(values)), atol=1e-9)
    below = model.marginal("count").cdf(pd.DataFrame({"count": range(-1, len(values))}), "count")
    assert_allclose(heights, np.diff(below), atol=1e-6)


def test_dates_and_durations_keep_their_units(model, table):
    ax = plot.density(model, ["day", "wait"], table)
    drawn = np.sort(dots(ax), axis=0)
    assert_allclose(drawn[:, 0], np.sort(dates.date2num(table.day)), rtol=1e-12)
    assert_allclose(drawn[:, 1], np.sort(table.wait.dt.total_seconds() / 3600))
    assert ax.get_ylabel() == "wait (hours)"
    assert "Mar" in ticks(ax.xaxis)
    ax = plot.density(model, "wait")
    hours, height = ax.lines[0].get_data()
    per_second = chances(model, wait=pd.to_timedelta(hours, "h").round("s"))
    assert_allclose(height, 3600 * per_second, atol=1e-3)
    assert ax.get_ylabel() == "density per hour"


def test_regions_hold_their_shares_of_draws(model):
    ax = plot.density(model, ["x", "y"])
    draws, inside = model.sample(10_000, random_state=0)[["x", "y"]].to_numpy(), []
    for band in ax.collections[0].get_paths():
        rings = [mpl.path.Path(ring).contains_points(draws) for ring in band.to_polygons()]
        inside.append(np.mean(np.sum(rings, axis=0) % 2))
    assert_allclose(np.cumsum(inside), [0.5, 0.8, 0.95, 0.99], atol=0.02)


@pytest.mark.parametrize("step", [1, -1])
def test_violins_follow_each_conditional(model, step):
    violins = plot.density(model, ["kind", "x"][::step]).collections
    for place, level in enumerate("ab"):
        width, x = violins[place].get_paths()[0].vertices.T[::step]
        expected = chances(model.condition({"kind": level}), x=x)
        assert_allclose(abs(width - place) / 0.45, expected / expected.max(), atol=0.01)


@pytest.fixture(scope="module")
def weather():
    rng = np.random.default_rng(0)
    damp = rng.beta(4, 3, 2000)
    amounts = rng.gamma(5, 60, 2000)
    table = pd.DataFrame(
        {
            "rain": (rng.random(2000) < damp**2) * rng.lognormal(damp, 0.5),
            "damp": damp,
            "wet": np.where(damp > rng.normal(0.6, 0.1, 2000), "yes", "no"),
            "stars": rng.choice([1, 2, 5, 10], 2000),
            "amount": np.where(rng.random(2000) < 0.4, (amounts / 50).round() * 50, amounts // 1),
        }
    )
    return table, fit(table)


def zeros(model):
    return model.marginal("rain").cdf({"rain": 0}, "rain")[0]


def test_an_atom_is_a_stem_apart_from_the_curve(weather):
    table, model = weather
    ax = plot.density(model, "rain", table)
    ax.figure.draw_without_rendering()
    ((place, height),), (side,) = dots(ax), ax.child_axes
    chance = side.get_ylim()[1] / ax.get_ylim()[1]
    assert (place, height * chance) == pytest.approx((0, zeros(model)))
    assert ax.patches[-1].get_height() * chance == pytest.approx(np.mean(table.rain == 0))
    assert ax.texts[0].get_text() == f"{zeros(model):.0%}"
    x, density = ax.lines[0].get_data()
    assert x.min() > 0
    assert_allclose(density[5:], chances(model, rain=x[5:]), atol=2e-3)
    assert np.trapezoid(density, x) == pytest.approx(1 - zeros(model), abs=0.01)


def test_an_atom_is_a_strip_or_a_bar_beside_another_column(weather):
    table, model = weather
    ax = plot.density(model, ["rain", "damp"])
    rest, strip = ax.collections
    assert rest.get_paths()[0].vertices[:, 0].min() >= 0
    assert strip.get_coordinates()[0, :, 0].mean() == pytest.approx(0)
    assert legend(ax)[1] == f"exact values: {zeros(model):.0%}"
    bars = plot.density(model, ["wet", "rain"]).collections[1::2]
    widths = [np.ptp(bar.get_segments()[0][:, 0]) / 0.9 for bar in bars]
    assert_allclose(widths, [zeros(model.condition({"wet": w})) for w in ("no", "yes")], atol=0.01)


def test_few_values_are_bars_at_those_values(weather):
    bars = plot.density(weather[1], "stars").patches
    assert_allclose([bar.get_center()[0] for bar in bars], [1, 2, 5, 10])
    expected = chances(weather[1], stars=[1, 2, 5, 10])
    assert_allclose([bar.get_height() for bar in bars], expected, rtol=1e-4)


@pytest.mark.parametrize(("name", "values"), [("amount", [100, 133, 500]), ("rain", [0])])
def test_a_column_held_to_a_list_is_bars(weather, name, values):
    bars = plot.density(weather[1], name, given={name: values}).patches
    assert_allclose([bar.get_center()[0] for bar in bars], values, atol=1e-9)
    assert sum(bar.get_height() for bar in bars) == pytest.approx(1)


def test_heaps_do_not_make_a_comb(weather):
    table, model = weather
    ax = plot.density(model, "amount", table)
    x, heights = ax.lines[0].get_data()
    assert_allclose(np.diff(x)[2:-2:2], 50)
    assert x.min() >= -0.5
    assert np.trapezoid(heights, x) == pytest.approx(1, abs=0.01)
    assert_allclose(heights[::2], [bar.get_height() for bar in ax.patches], atol=4e-4)


def test_band_is_the_conditional_quantiles(model, table):
    ax = plot.quantile_band(model, "x", "y", table, coverage=0.8, given={"kind": "a"})
    pair = model.condition({"kind": "a"}).marginal(["x", "y"])
    x, median = ax.lines[0].get_data()
    expected = pair.quantile(pd.DataFrame({"x": x, "y": np.nan}), "y", [0.1, 0.5, 0.9])
    assert_allclose(median, expected[:, 1], rtol=1e-5)
    outline = pd.DataFrame(ax.collections[0].get_paths()[0].vertices).groupby(0)[1]
    assert_allclose(outline.agg(["min", "max"]), expected[:, ::2], rtol=1e-5)
    assert len(dots(ax)) == table.y[table.kind == "a"].count()


def test_band_of_whole_numbers_over_categories(model):
    medians = plot.quantile_band(model, "kind", "count").lines[0].get_ydata()[::3]
    rows = pd.DataFrame({"kind": ["a", "b"], "count": np.nan})
    assert_allclose(medians, model.marginal(list(rows)).quantile(rows, "count", 0.5), atol=1e-9)


def test_pairs_share_ranges_and_put_data_above(model, table):
    grid = plot.pairs(model, table, list(table))
    grid[0, 0].figure.draw_without_rendering()
    assert [ax.get_xlabel() for ax in grid[-1, :3]] == ["x", "y", "kind"]
    for (row, column), ax in np.ndenumerate(grid):
        assert ax.get_xlim() == grid[column, column].get_xlim()
        assert row == column or ax.get_ylim() == grid[row, row].get_xlim()
        assert any(isinstance(each, PathCollection) for each in ax.collections) == (row < column)
    drawn, rows = dots(grid[0, 1]), table[["y", "x"]].dropna().sort_values("y")
    assert_allclose(drawn[drawn[:, 0].argsort()], rows)


def test_dependence_is_the_matrix(model):
    ax = plot.dependence(model)
    assert_allclose(ax.images[0].get_array().filled(0), model.dependence(), atol=1e-5)
    assert ticks(ax.xaxis) == ticks(ax.yaxis) == model.columns_
    ax = plot.dependence(model, ["y", "x"], given={"kind": "a"})
    expected = model.condition({"kind": "a"}).dependence()[0, 1]
    assert [text.get_text() for text in ax.texts] == [f"{expected:.2f}"] * 2


def test_dependence_keeps_the_most_dependent_of_many_columns():
    X = np.random.default_rng(0).normal(size=(400, 44))
    X[:, 43] += 3 * X[:, 42]
    names = ticks(plot.dependence(GMMDensity(1).fit(X)).xaxis)
    assert len(names) == 40
    assert names[-2:] == ["42", "43"]


def test_drift_puts_the_changed_column_first(model, table):
    new, old = table[:300].assign(wait=table.wait * 2), table[300:]
    ax, found = plot.drift(model, new, old), model.drift(new, old)
    assert [bar.get_width() for bar in ax.patches] == [found[n]["size"] for n in ticks(ax.yaxis)]
    assert ticks(ax.yaxis)[0] == "wait"
    assert ax.texts[0].get_text().endswith(": higher")
    assert ax.patches[0].get_facecolor() != ax.patches[1].get_facecolor()


def test_estimate_draws_each_groups_interval(model):
    by = {"kind": None, "x": [6.5]}
    ax, found = plot.estimate(model, "y", by), model.estimate("y", by)
    assert ticks(ax.yaxis) == [
        f"{kind}, {x}" for kind in "ab" for x in ("under 6.5", "6.5 or more")
    ]
    ample, few = ax.lines
    assert list(few.get_ydata()) == [1, 3] == list(np.flatnonzero(found["rows"] < 10))
    assert_allclose(ample.get_xdata(), found["estimate"][::2])
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 0], found[["low", "high"]][::2])
    assert ax.texts[0].get_text() == f"{found['rows'][0]:.0f} rows"
    for what in "day", "wait", "flag":
        plot.estimate(model, what, "count").figure.draw_without_rendering()


def test_learning_curve_is_the_history(model, table):
    train, validation, best = plot.learning_curve(model).lines
    assert_array_equal(train.get_ydata(), model.history_.train)
    assert_array_equal(validation.get_ydata(), model.history_.validation)
    assert best.get_xdata()[0] == np.argmax(model.history_.validation) + 1
    assert legend(plot.learning_curve(fit(table, validation_fraction=None))) == ["training"]


def test_blame_ranks_surprises_in_any_column_order(model, table):
    rows = table.head(3).assign(y=np.nan, count=7).iloc[:, ::-1]
    ax = plot.blame(model, rows, -1)
    expected = model.surprise(rows).iloc[-1].dropna().sort_values(ascending=False, kind="stable")
    assert_allclose([bar.get_width() for bar in ax.patches], expected.clip(upper=40), atol=1e-5)
    assert [label.split(" = ")[0] for label in ticks(ax.yaxis)] == list(expected.index)
    low, high = model.quantile(rows, "count", [0.05, 0.95])[-1]
    assert f"expected {low:g} to {high:g}" in [text.get_text() for text in ax.texts]
    assert ticks(ax.yaxis)[0] == "count = 7"


def test_blame_uses_a_detectors_own_surprise(model, table):
    detector = SimpleNamespace(density_=model, surprise=lambda X: np.arange(7.0)[None])
    assert [bar.get_width() for bar in plot.blame(detector, table, top=2).patches] == [6, 5]


def test_blame_names_unseen_and_far_cells(model, table):
    ax = plot.blame(model, table.head(1).assign(kind="new", x=1e200))
    assert ticks(ax.yaxis)[0] == "x = 1e+200"
    assert "kind = new" in ticks(ax.yaxis)
    assert ax.get_xlim()[1] < 50


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table, pd.DataFrame.to_numpy])
def test_every_kind_of_table_draws_the_same(model, table, convert):
    X = convert(table)
    other = fit(X)
    x, _, kind, *_, day, _ = other.columns_
    ours = plot.quantile_band(model, "day", "x", table, given={"kind": "b"})
    theirs = plot.quantile_band(other, day, x, X, given={kind: "b"})
    assert_allclose(dots(theirs), dots(ours))
    assert_allclose(theirs.lines[0].get_ydata(), ours.lines[0].get_ydata(), atol=1e-4)
    values = [
        [label.split(" = ")[1] for label in ticks(plot.blame(*each).yaxis)]
        for each in ((model, table), (other, X))
    ]
    assert values[0] == values[1]


@pytest.mark.parametrize("family", [TTDensity, GMMDensity])
def test_ranges_and_lists_restrict_the_model_and_the_rows(table, family):
    model = fit(table, family)
    given = {"x": (0, 2.5), "count": [1, 3], "kind": ["b"], "day": ("2020-02-01", None)}
    rows = table.query("0 <= x <= 2.5 and count in (1, 3) and kind == 'b' and day >= '2020-02-01'")
    ax = plot.density(model, "x", table, given=given)
    x, height = ax.lines[0].get_data()
    assert 0 < x.min() < x.max() < 2.5
    assert_allclose(height, chances(model.condition(given), x=x), atol=2e-3)
    assert ax.get_title().startswith("given 0 ≤ x ≤ 2.5, count in {1, 3}, kind in {b}, day ≥ 2020")
    assert len(dots(plot.quantile_band(model, "x", "wait", table, given=given))) == len(rows)
    values, heights = plot.density(model, "count", given=given).lines[0].get_data()
    assert values[heights > 0].tolist() == [1, 3]
    assert heights.sum() == pytest.approx(1)
    grid = plot.pairs(model.condition(given), rows, ["x", "count", "kind", "day"], by="kind")
    assert ticks(grid[-1, 2].xaxis) == ["b"]


def test_a_conditional_draws_as_given_does(model):
    direct = plot.density(model.condition({"kind": "b"}).marginal(["y", "x"]), "x")
    given = plot.density(model, "x", given={"kind": "b"})
    curve = np.interp(direct.lines[0].get_xdata(), *given.lines[0].get_data())
    assert_allclose(direct.lines[0].get_ydata(), curve, atol=5e-3)


@pytest.mark.filterwarnings("ignore:A few cells lie")
@pytest.mark.parametrize("far", [1e3, 1e12])
def test_one_far_cell_does_not_squash_the_axis(far):
    X = np.random.default_rng(0).normal(size=(200, 2))
    X[0, 0] = far
    model = fit(X)
    ax = plot.density(model, [0, 1], X)
    assert np.abs(ax.get_xlim()).max() < 100
    assert legend(ax)[1] == "data (0.5% off the axes)"
    assert plot.density(model, 0, X, limits={0: (-1, 2)}).get_xlim() == pytest.approx((-1, 2))


def test_heavy_tails_are_cut_and_large_data_is_thinned():
    X = np.random.default_rng(0).standard_cauchy((150_000, 2))
    ax = plot.density(fit(X[:2000]), [0, 1], X, max_points=300)
    assert len(dots(ax)) == 300
    assert np.abs(ax.get_xlim()).max() < 60


def test_constant_columns_lie_within_their_axes():
    X = pd.DataFrame({"whole": 3, "part": 2.5, "text": "a", "x": np.linspace(0, 1, 50)})
    grid = plot.pairs(fit(X), X)
    for ax, value in zip(grid.diagonal(), [3, 2.5, 0], strict=False):
        assert ax.get_xlim()[0] < value < ax.get_xlim()[1]


def test_only_the_likeliest_of_many_levels_are_shown():
    X = np.repeat(np.arange(40), np.where(np.arange(40) < 10, 5, 40))[:, None]
    ax = plot.density(fit(X, categorical=[0]), 0, X)
    assert ticks(ax.xaxis) == [str(level) for level in range(10, 40)]
    assert ax.patches[0].get_height() == pytest.approx(40 / len(X))


def test_users_text_stays_text(table):
    broken, levels = r"$\nope{$", ["$^^$", "_é/b"]
    X = pd.DataFrame({broken: table.x, 7: table.y, "_k": np.where(table.flag, *levels)})
    model = fit(X)
    coloured = plot.density(model, [broken, 7], X, by="_k")
    assert legend(coloured)[-2:] == levels
    assert (coloured.get_xlabel(), coloured.get_ylabel()) == (broken, "7")
    for ax in (
        coloured,
        plot.density(model, 7, X, given={broken: 0, "_k": levels[0]}),
        plot.pairs(model, X, list(X), by="_k")[0, 0],
        plot.quantile_band(model, "_k", broken, X),
        plot.blame(model, X),
        plot.dependence(model),
        plot.estimate(model, broken, "_k"),
        plot.drift(model, X.assign(_k=levels[0]), X),
    ):
        ax.figure.draw_without_rendering()  # raises if any of it is parsed
        assert any(broken in text.get_text() for text in ax.figure.findobj(Text))


def test_plots_use_the_given_axes_and_change_nothing_else(model, table):
    twin, settings = copy.deepcopy(model), mpl.rcParams.copy()
    grid = plt.subplots(3, 2)[1]
    assert plot.density(model, "x", table, ax=grid[0, 0]) is grid[0, 0]
    assert plot.quantile_band(model, "x", "y", table, ax=grid[0, 1]) is grid[0, 1]
    assert plot.blame(model, table, ax=grid[1, 0]) is grid[1, 0]
    assert plot.learning_curve(model, ax=grid[1, 1]) is grid[1, 1]
    assert plot.pairs(model, table, "x", axes=grid[2, 0])[0, 0] is grid[2, 0]
    assert len(plt.get_fignums()) == 1
    assert mpl.rcParams.copy() == settings
    assert model.sample(5).equals(twin.sample(5))


def test_the_package_does_not_import_matplotlib():
    code = "import sys, tfde_em; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, X: plot.density(m, "z"), "Unknown column 'z'"),
        (lambda m, X: plot.density(m, ["x", "x"]), "different columns"),
        (lambda m, X: plot.density(m, ["x", "y", "day"]), "Use pairs"),
        (lambda m, X: plot.density(m, "x", given={"x": 0}), "is given"),
        (lambda m, X: plot.density(m, "x", by="y"), "by must be"),
        (lambda m, X: plot.density(m, "x", limits={"x": (1, 0)}), "limits takes"),
        (lambda m, X: plot.density(X, "x"), "Expected a fitted density"),
        (lambda m, X: plot.density(TTDensity(), "x"), "fit"),
        (lambda m, X: plot.pairs(m, axes=plt.subplots(2)[1]), "axes must have shape"),
        (lambda m, X: plot.quantile_band(m, "x", "kind"), "is categorical"),
        (lambda m, X: plot.quantile_band(m, "x", "y", coverage=90), "coverage"),
        (lambda m, X: plot.learning_curve(m.marginal("x")), "no history"),
        (lambda m, X: plot.blame(m, X, 600), "600 rows"),
        (lambda m, X: plot.blame(m, X.reindex([-1])), "no observed cell"),
    ],
)
def test_bad_arguments_are_named(model, table, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(model, table)

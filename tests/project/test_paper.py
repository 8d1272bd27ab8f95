"""The paper's experiments at their quick setting, on tiny made-up tables."""

import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from tfde_em import CPDensity, GMMDensity, TRDensity, TTDensity, datasets

SCRIPTS = Path(__file__).parents[2] / "examples" / "paper"
WIDTHS = {"power": 4, "gas": 2, "hepmass": 3, "miniboone": 5}
FAMILIES = {"CP", "GMM", "TT", "TR"}


@pytest.fixture
def data(tmp_path):
    folder, rng = tmp_path / "data", np.random.default_rng(0)
    folder.mkdir()
    for name, width in WIDTHS.items():
        train, val, test = rng.standard_normal((3, 200, width)).cumsum(axis=2)
        np.savez(folder / f"{name}.npz", train=train, val=val, test=test)
    return folder


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run one script in this process, and return the folder of its results."""
    monkeypatch.syspath_prepend(SCRIPTS)

    def run(script, *arguments):
        output = tmp_path / "results"
        options = ["--quick", "--jobs", "1", "--output", output, *arguments]
        monkeypatch.setattr(sys, "argv", [script, *map(str, options)])
        module = importlib.import_module(script)
        module.main(module.__doc__, module.run)
        return output

    return run


def read(folder, name):
    """An experiment's numbers, once its figure is known to have coloured ink in it."""
    pixels = imread(folder / f"{name}.png")[..., :3]
    assert (np.ptp(pixels, axis=2) > 0.2).sum() > 200
    numbers = pd.read_csv(folder / f"{name}.csv")
    assert np.isfinite(numbers[["validation", "test"]].to_numpy()).all()
    return numbers


def test_table1_holds_the_sizes_that_validation_rows_choose(run, data):
    table = read(run("table1", "--data", data), "table1_em").set_index(["table", "family"])
    output = run("appendix", "--data", data)
    assert set(table.index) == {(t, f) for t in (*WIDTHS, *datasets.TOYS) for f in FAMILIES}
    for key, fits in read(output, "figureA1_em").groupby(["table", "family"]):
        means = fits.groupby(["rank", "prior"])[["validation", "test"]].mean()
        best = means["validation"].idxmin()
        assert tuple(table.loc[key, ["rank", "prior"]]) == best
        assert table.loc[key, "test"] == pytest.approx(means.loc[best, "test"], rel=1e-4)
    assert table.loc[("power", "TR"), ["printed", "ffjord"]].tolist() == [-0.53, -0.46]
    assert not table["comparable"].any()
    for shown in read(output, "figureA2_em").itertuples():
        assert shown.rank == table.loc[(shown.table, shown.family), "rank"]


def test_figure1_matches_sizes_and_fits_by_maximum_likelihood(run, data):
    fits = read(run("figure1", "--data", data), "figure1_em")
    assert set(fits["table"]) == {"power", "hepmass", "miniboone"}
    power = fits.query("table == 'power' and seed == 1").groupby("family").last()
    train, _, test = datasets.load_splits(data / "power.npz")
    chain = {"order": "partial_correlation"}
    for family, kind, options in [
        ("CP", CPDensity, {}),
        ("GMM", GMMDensity, {}),
        ("TT", TTDensity, chain),
        ("TR", TRDensity, chain),
    ]:
        row = power.loc[family]
        model = kind(int(row["rank"]), prior=0, max_iter=3, batch_size=None, **options)
        model.set_params(encoding="plain", tol=1e-5, validation_fraction=None, random_state=1)
        model.fit(train)
        assert row["test"] == pytest.approx(-model.score(test), rel=1e-4)
        assert row["parameters"] == pytest.approx(power.loc["TT", "parameters"], rel=0.15)


def test_figure2_stops_at_the_rows_that_a_table_has(run, data, capsys):
    (data / "hepmass.npz").unlink()
    fits = read(run("figure2", "--data", data), "figure2_em")
    assert "hepmass.npz" in capsys.readouterr().err
    assert set(fits["table"]) == {"power", "miniboone"} and set(fits["family"]) == FAMILIES
    assert set(fits["rows"]) == {200}
    assert not fits.duplicated(["table", "family", "rank", "seed"]).any()


def test_figure3_reads_the_benchmark_when_asked(run, data, monkeypatch):
    monkeypatch.setattr(
        datasets,
        "load_benchmark",
        lambda name, folder: datasets.load_splits(f"{folder}/{name}.npz"),
    )
    fits = read(run("figure3", "--benchmark", data), "figure3_em")
    assert set(fits["order"]) == {"given", "partial_correlation", "correlation"}
    assert set(fits["family"]) == {"TT", "TR"} and set(fits["rank"]) == {12}


def test_wall_time_crosses_solvers_with_starts(run, data):
    fits = read(run("wall_time", "--data", data), "wall_time")
    assert fits.groupby(["solver", "init"]).ngroups == 4
    assert (fits["passes"] == np.minimum(fits["max_iter"], 3)).all()


@pytest.mark.parametrize("script", ["figure1", "figure2", "figure3", "wall_time"])
def test_without_data_an_experiment_says_what_it_needs(run, script, capsys):
    assert not list(run(script).iterdir())
    assert "power.npz" in capsys.readouterr().err


def test_a_mistyped_folder_is_refused(run, tmp_path, capsys):
    with pytest.raises(SystemExit):
        run("table1", "--data", tmp_path / "absent")
    assert "is not a folder" in capsys.readouterr().err


@pytest.mark.parametrize("script", ["figure1", "figure2", "figure3"])
def test_subsamples_run_under_adam(run, data, script):
    for name in ("hepmass", "miniboone"):
        (data / f"{name}.npz").unlink()
    fits = read(run(script, "--data", data, "--solver", "adam"), f"{script}_adam")
    assert set(fits["solver"]) == {"adam"}


def test_one_command_runs_the_toys_in_worker_processes(tmp_path):
    command = [sys.executable, "-W", "error", SCRIPTS / "run_all.py", "--quick", "--solver", "adam"]
    subprocess.run([*command, "--jobs", "2"], cwd=tmp_path, check=True, timeout=300)
    for name in ("table1_adam", "figureA1_adam", "figureA2_adam"):
        assert set(read(tmp_path / "results" / "paper", name)["table"]) == set(datasets.TOYS)

"""The speed of a pass, a whole fit and a new process, each beside its yardstick.

python examples/benchmarks/speed.py [section ...] [--table power.npz] [--scale 0.1]
"""

import argparse
import os
import subprocess
import sys
import tempfile

import numpy as np
from measure import (
    as_levels,
    best_time,
    clustered,
    exp_time,
    heading,
    once,
    pass_times,
    row,
    run_sections,
    seconds,
    with_gaps,
)
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

from tfde_em import CPDensity, GMMDensity, TRDensity, TTDensity
from tfde_em.datasets import load_splits

FAMILIES = {"TT": TTDensity, "TR": TRDensity, "CP": CPDensity, "GMM": GMMDensity}


def table(n_rows, n_columns):
    return clustered(max(400, int(n_rows * options.scale)), n_columns)


def plain(family, rank, **arguments):
    """A maker of models that run exactly n full-batch passes on one thread."""
    arguments = {"batch_size": None, "n_jobs": 1} | arguments
    return lambda n: family(
        rank, max_iter=n, tol=None, validation_fraction=None, random_state=0, **arguments
    )


def trains():
    heading("TT rank", "Rows × columns", "Pass, a cell", "Pass / `np.exp`", "Score / `np.exp`")
    unit = exp_time()
    for rank, n_rows, n_columns in (
        (10, 200_000, 6),
        (12, 20_000, 43),
        (16, 60_000, 14),
        (32, 30_000, 8),
        (32, 5000, 43),
        (64, 8000, 10),
        (100, 5000, 6),
        (200, 1500, 6),
    ):
        X, make = table(n_rows, n_columns), plain(TTDensity, rank)
        cells, model = X.size * rank**2, make(10).fit(X)
        passing, scoring = (
            pass_times((make, X, 6))[0] / cells,
            best_time(lambda model=model, X=X: model.score_samples(X)) / cells,
        )
        row(
            rank,
            f"{len(X):,} × {n_columns}",
            seconds(passing),
            f"{passing / unit:.2f}",
            f"{scoring / unit:.2f}",
        )
    print(f"\nOne float32 np.exp takes {seconds(unit)}.")


def mixtures():
    heading("Family", "Rank", "Rows × columns", "Pass", "`GaussianMixture`", "Times as fast")
    for name, kind, rank, n_rows, n_columns in (
        ("CP", "diag", 8, 100_000, 6),
        ("CP", "diag", 32, 50_000, 14),
        ("CP", "diag", 32, 30_000, 43),
        ("GMM", "full", 8, 50_000, 14),
        ("GMM", "full", 32, 20_000, 14),
        ("GMM", "full", 8, 20_000, 43),
        ("GMM", "full", 32, 10_000, 43),
    ):
        X = table(n_rows, n_columns)

        def peer(n, kind=kind, rank=rank):
            start = {"init_params": "k-means++", "random_state": 0}
            return GaussianMixture(rank, covariance_type=kind, max_iter=n, tol=0, **start)

        with threadpool_limits(1):
            ours, theirs = pass_times((plain(FAMILIES[name], rank), X, 20), (peer, X, 6))
        row(
            name,
            rank,
            f"{len(X):,} × {n_columns}",
            seconds(ours),
            seconds(theirs),
            f"{theirs / ours:.1f}",
        )


def variants():
    heading("Work", "Against", "Ratio of times")
    for n_columns in (6, 14, 43):
        X = table(300_000 // n_columns, n_columns)
        ring, train = pass_times((plain(TRDensity, 16), X, 6), (plain(TTDensity, 16), X, 12))
        row(f"TR at rank 16, {n_columns} columns", "TT", f"{ring / train:.2f}")
    X = table(200_000, 8)
    for size in (None, "auto"):
        makers = (plain(TTDensity, 24, n_jobs=n, batch_size=size) for n in (1, 2))
        one, two = pass_times(*((make, X, 4) for make in makers))
        row(
            f"TT at rank 24 on one thread, `batch_size={size!r}`", "two threads", f"{one / two:.2f}"
        )
    X = table(7000, 6)
    adam, em = pass_times(
        (plain(TTDensity, 12, solver="adam", batch_size=64), X, 20), (plain(TTDensity, 12), X, 100)
    )
    row("TT at rank 12, an Adam epoch at batch 64", "an EM pass", f"{adam / em:.1f}")


def tables():
    heading("Rank 16, 14 columns", "20% gaps", "2 levels", "8 levels", "50 levels", "`impute`")
    X = table(40_000, 14)
    gappy = with_gaps(X)
    for name, family in FAMILIES.items():
        passes = 20 if name in ("CP", "GMM") else 4
        make = plain(family, 16)
        by_level = plain(family, 16, categorical=range(14))
        jobs = [(make, X), (make, gappy), *((by_level, as_levels(X, n)) for n in (2, 8, 50))]
        unit, gaps, *levels = pass_times(*((*job, passes) for job in jobs))
        model, levels = make(10).fit(X), [time / unit for time in levels]
        imputing = best_time(lambda model=model: model.impute(gappy))
        row(name, *(f"{ratio:.2f}" for ratio in (gaps / unit, *levels, imputing / gaps)))
    print("\nEach is a pass over a complete, numeric pass; `impute` is over a pass with gaps.")


def growth():
    heading("Rank 16", "10 times the rows", "10 times the columns")
    shapes = table(20_000, 20), table(200_000, 20), table(20_000, 200)
    for name, family in FAMILIES.items():
        usual, *larger = (
            best_time(lambda X=X, family=family: plain(family, 16)(4).fit(X), least=1)
            for X in shapes
        )
        row(name, *(f"{time / usual:.1f}" for time in larger))


def race():
    """Whole default fits, on all cores."""
    train, val, test = (
        load_splits(options.table) if options.table else np.split(table(125_000, 6), 5)[:3]
    )
    heading(f"Fit on {len(train):,} × {train.shape[1]}", "Test NLL", "Time")
    TTDensity(2).fit(train[:500])
    fits = {
        "`TTDensity(rank=32)`": lambda: TTDensity(32, random_state=0).fit(train, X_val=val),
        "`TTDensity(rank=32, max_iter=5)`": lambda: TTDensity(32, max_iter=5, random_state=0).fit(
            train, X_val=val
        ),
        "`GaussianMixture(64)`": lambda: GaussianMixture(64, random_state=0).fit(train),
    }
    for name, fit in fits.items():
        model, time = once(fit)
        row(name, f"{-model.score(test):.3f}", seconds(time))


def startup():
    heading("A new process: import, fit 500 × 3, score", "Time", "Over `GaussianMixture`")
    job = "import numpy; {}; X = numpy.random.default_rng(0).normal(size=(500, 3)) ** 2; "
    job += "{}.fit(X).score(X)"

    def run(imports, model, **environment):
        subprocess.run(
            [sys.executable, "-c", job.format(imports, model)],
            check=True,
            env=os.environ | environment,
        )

    peer = best_time(
        lambda: run("from sklearn.mixture import GaussianMixture", "GaussianMixture(4)"), 3
    )
    for name in ("TTDensity", "GMMDensity", "AutoDensity")[: max(1, round(3 * options.scale))]:
        with tempfile.TemporaryDirectory() as cache:

            def ours(name=name, cache=cache):
                run("import tfde_em", f"tfde_em.{name}()", NUMBA_CACHE_DIR=cache)

            for when, time in (
                ("the very first run", once(ours)[1]),
                ("later", best_time(ours, 3)),
            ):
                row(f"`{name}()`, {when}", seconds(time), f"{time / peer:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*")
    parser.add_argument("--table", help="an .npz with train, val and test, for the race")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every row count")
    options = parser.parse_args()
    run_sections([trains, mixtures, variants, tables, growth, race, startup], options.sections)

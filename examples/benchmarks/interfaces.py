"""Every public method, through arrays, pandas and polars, beside its nearest peer.

python examples/benchmarks/interfaces.py [section ...] [--scale 0.1]

Rows are sorted with the worst gap first. Where there is no peer, the yardstick is the kernel.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import gmr
import numpy as np
import pandas as pd
import polars as pl
from measure import best_time, clustered, heading, row, run_sections, seconds, with_gaps
from sklearn.ensemble import IsolationForest, RandomForestClassifier
from sklearn.impute import KNNImputer
from sklearn.mixture import GaussianMixture

import tfde_em
from tfde_em import (
    AutoDensity,
    BayesClassifier,
    CPDensity,
    GMMDensity,
    Imputer,
    OutlierDetector,
    TRDensity,
    TTDensity,
)


def named(X):
    return {f"c{j}": column for j, column in enumerate(X.T)}


KINDS = {
    "array": lambda X: X,
    "pandas": lambda X: pd.DataFrame(named(X)),
    "polars": lambda X: pl.DataFrame(named(X), nan_to_null=True),
}


def timed(function, *arguments):
    return best_time(lambda: function(*arguments), 0.03, 1)


def table(n_rows, n_columns):
    return clustered(max(100, int(n_rows * options.scale)), n_columns)


def report(results, peer):
    """`results` are (work, our time, the other time)."""
    heading("Work", "Ours", peer, "Times as fast")
    for work, ours, theirs in sorted(results, key=lambda result: result[2] / result[1]):
        row(work, seconds(ours), seconds(theirs), f"{theirs / ours:.2f}")


def slowest(times):
    """The slowest interface's name and time."""
    return max(times.items(), key=lambda item: item[1])


def mixtures():
    """CP and GMM against GaussianMixture of the same size, through the slowest kind of table."""
    results = []
    for n_rows, n_columns, rank in (
        (100, 2, 2),
        (100, 20, 5),
        (2_000_000, 2, 8),
        (4000, 300, 4),
        (20_000, 9, 200),
    ):
        X = table(n_rows, n_columns)
        rank = min(rank, len(X) // 4)
        for family, covariance in ((CPDensity, "diag"), (GMMDensity, "full")):
            peer = GaussianMixture(
                rank, covariance_type=covariance, max_iter=10, tol=0, random_state=0
            )
            theirs, ours = {}, {}
            for kind, make in KINDS.items():
                rows, one = make(X), make(X[:1])
                model = family(rank, max_iter=10, tol=None, batch_size=None, random_state=0)
                for estimator, times in (
                    ((peer, theirs), (model, ours)) if kind == "array" else ((model, ours),)
                ):
                    times["`fit`", kind] = timed(estimator.fit, rows)
                    times["`score_samples`", kind] = timed(estimator.score_samples, rows)
                    times["`sample`", kind] = timed(estimator.sample, len(X))
                    times["one row", kind] = timed(estimator.score_samples, one)
            for (work, _), time in theirs.items():
                kinds = ["array"] if work == "one row" else KINDS
                kind, own = slowest({kind: ours[work, kind] for kind in kinds})
                results.append(
                    (
                        f"{family.__name__}({rank}) {work}, {len(X):,} × {n_columns}, {kind}",
                        own,
                        time,
                    )
                )
    report(results, "`GaussianMixture`")


def conditionals():
    X, results = table(20_000, 8), []
    peer = gmr.GMM(16, random_state=0).from_samples(X[:1000], n_iter=3)
    given, values = np.arange(4), X[0, :4]
    hidden = np.where(np.arange(8) < 4, X, np.nan)
    theirs = timed(peer.condition, given, values), timed(peer.predict, given, X[:, :4])
    for family in (GMMDensity, CPDensity, TTDensity, TRDensity):
        model = family(16, max_iter=3, random_state=0).fit(X)
        results.append(
            (
                f"{family.__name__}(16) `condition`",
                timed(model.condition, dict(enumerate(values))),
                theirs[0],
            )
        )
        results.append(
            (
                f"{family.__name__}(16) `impute`, 4 of 8 columns",
                timed(model.impute, hidden),
                theirs[1],
            )
        )
    report(results, "gmr, 16 components")


def applications():
    results = []
    for n_rows, n_columns in ((500, 4), (20_000, 12), (3000, 60)):
        X = table(n_rows, n_columns)
        y, gappy = (X[:, 0] > X[:, 1]).astype(int) + (X[:, 2] > 0), with_gaps(X[:2000])
        jobs = (
            (Imputer, KNNImputer(), "transform", gappy),
            (OutlierDetector, IsolationForest(random_state=0), "predict", X),
            (OutlierDetector, IsolationForest(random_state=0), "predict", gappy),
            (BayesClassifier, RandomForestClassifier(random_state=0, n_jobs=-1), "predict", X),
        )
        for application, peer, method, new in jobs:
            ours, theirs = (
                getattr(application(random_state=0).fit(X, y), method),
                getattr(peer.fit(X, y), method),
            )
            work = f"{application.__name__} `{method}`, {len(X):,} × {n_columns}" + ", gaps" * (
                new is gappy
            )
            kind, time = slowest({kind: timed(ours, make(new)) for kind, make in KINDS.items()})
            results.append((f"{work}, {kind}", time, timed(theirs, new)))
            results.append((f"{work}, one row", timed(ours, new[:1]), timed(theirs, new[:1])))
    report(results, "Peer")


def queries():
    """Each query's time over that of scoring, on a frame with gaps and a category."""
    X = table(30_000, 8)
    frame = pd.DataFrame(named(with_gaps(X))).assign(c7=pd.qcut(X[:, 7], 5, labels=list("abcde")))
    models = [
        family(16, max_iter=3, random_state=0)
        for family in (TTDensity, TRDensity, CPDensity, GMMDensity)
    ]
    models = [model.fit(frame) for model in (*models, AutoDensity(0.05, random_state=0))]
    path = Path(options.folder) / "model.tfde"
    by_row = {
        "`score_samples`": lambda model, rows: model.score_samples(rows),
        "`impute`, mean": lambda model, rows: model.impute(rows),
        "`impute`, median": lambda model, rows: model.impute(rows, "median"),
        "`impute`, sample": lambda model, rows: model.impute(rows, "sample"),
        "`sample`": lambda model, rows: model.sample(len(rows)),
        "`quantile`": lambda model, rows: model.quantile(rows, "c0", [0.5]),
        "`cdf`": lambda model, rows: model.cdf(rows, "c0"),
        "`probabilities`": lambda model, rows: model.probabilities(rows, "c7"),
        "`score_cells`": lambda model, rows: model.score_cells(rows),
        "`surprise`": lambda model, rows: model.surprise(rows),
    }
    by_call = {
        "`score_samples`, one row of a frame": lambda model, one=frame[:1]: model.score_samples(
            one
        ),
        "`marginal`": lambda model: model.marginal(["c0", "c7"]),
        "`condition`": lambda model: model.condition({"c7": "a"}),
        "`save`, then `load`": lambda model: (model.save(path), tfde_em.load(path)),
    }
    heading("A row, or a call", *(type(model).__name__.removesuffix("Density") for model in models))
    for name, query in by_row.items():
        row(name, *(seconds(timed(query, model, frame) / len(frame)) for model in models))
    for name, query in by_call.items():
        row(name, *(seconds(timed(query, model)) for model in models))


def chains():
    """Scoring with a train through each interface, over the time of its kernel alone."""
    heading("TT rank", "Rows × columns", "Kernel", *KINDS, "One row", "`GaussianMixture`, one row")
    for n_rows, n_columns, rank in (
        (100, 2, 2),
        (2_000_000, 2, 8),
        (50_000, 12, 12),
        (20_000, 6, 32),
        (3000, 300, 10),
        (2000, 5, 200),
    ):
        X, cells = table(n_rows, n_columns), []
        for make in KINDS.values():
            model = TTDensity(rank, max_iter=1, n_jobs=1, random_state=0).fit(make(X[:5000]))
            cells.append(timed(model.score_samples, make(X)))
        block = model.model_.encoder.encode(X)[0]
        kernel = timed(model.model_.distribution.log_density, block)
        peer = GaussianMixture(min(rank, len(X)), max_iter=1, random_state=0).fit(X[:2000])
        ones = (seconds(timed(estimator.score_samples, X[:1])) for estimator in (model, peer))
        row(
            rank,
            f"{len(X):,} × {n_columns}",
            seconds(kernel),
            *(f"{time / kernel:.2f}" for time in cells),
            *ones,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every row count")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="sklearn")
    with tempfile.TemporaryDirectory() as options.folder:
        run_sections([mixtures, chains, conditionals, applications, queries], options.sections)

"""Held-out quality and time beside scikit-learn, with default settings throughout.

python examples/benchmarks/quality.py [section ...] [--data FOLDER]

FOLDER holds .npz tables: `density/` and `binary/` with train, val and test; `outliers/` and
`classes/` with train, train_y, test and test_y. Tables directly in FOLDER count as `density/`.
Without it, the tables that scikit-learn ships are used.
"""

import argparse
import warnings
from itertools import product
from pathlib import Path

import numpy as np
from measure import best_time, heading, once, row, run_sections, seconds, with_gaps
from sklearn import datasets
from sklearn.ensemble import IsolationForest, RandomForestClassifier
from sklearn.impute import KNNImputer
from sklearn.metrics import roc_auc_score
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import StandardScaler

from tfde_em import AutoDensity, BayesClassifier, Imputer, OutlierDetector, TTDensity

BUNDLED = ("wine", "breast_cancer", "iris")


def bundled(name, kind):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    rng = np.random.default_rng(0)
    order = rng.permutation(len(X))
    X, y, cut = X[order], y[order], 3 * len(X) // 4
    if kind == "density":
        # Noise of one step, so that ties cannot inflate a score.
        X = X + rng.uniform(-0.5, 0.5, X.shape) * [np.diff(np.unique(x)).min() for x in X.T]
        train, val, test = np.split(StandardScaler().fit_transform(X), [3 * len(X) // 5, cut])
        return {"train": train, "val": val, "test": test}
    if kind == "outliers":
        kept = (y != 0) | (rng.random(len(y)) < 0.2)
        X, y, cut = X[kept], (y[kept] == 0).astype(int), kept.sum() // 2
    return {"train": X[:cut], "train_y": y[:cut], "test": X[cut:], "test_y": y[cut:]}


def tables(kind):
    if options.data is None:
        return (
            {}
            if kind == "binary"
            else {name: bundled(name, kind) for name in BUNDLED[: options.first]}
        )
    paths = sorted((options.data / kind).glob("*.npz")) or sorted(options.data.glob("*.npz")) * (
        kind == "density"
    )
    return {path.stem: dict(np.load(path)) for path in paths[: options.first]}


def searched_mixture(train, val):
    """The best GaussianMixture on `val`. Each kind's size doubles until it loses twice in a row."""
    best = -np.inf, None
    for kind, ridge in product(("full", "diag"), (1e-6, 1e-3)):
        record, losses, size = -np.inf, 0, 1
        while losses < 2 and size <= min(options.largest, len(train)):
            model = GaussianMixture(size, covariance_type=kind, reg_covar=ridge, random_state=0)
            score = model.fit(train[: options.peer_rows]).score(val)
            best = max(best, (score, model), key=lambda pair: pair[0])
            record, losses, size = max(record, score), (losses + 1) * (score <= record), 2 * size
    return best[1]


def density():
    heading(
        "Table", "Rows × columns", "`GaussianMixture`, searched", "`TTDensity()`", "`AutoDensity()`"
    )
    totals = np.zeros(3)
    for name, data in tables("density").items():
        # GaussianMixture's covariances can fail in float32.
        train, val, test = (data[part].astype(float) for part in ("train", "val", "test"))
        fits = [once(lambda train=train, val=val: searched_mixture(train, val))]
        for family in (TTDensity, AutoDensity):
            fits.append(
                once(
                    lambda family=family, train=train, val=val: family(random_state=0).fit(
                        train, X_val=val
                    )
                )
            )
        totals += [time for _, time in fits]
        cells = (f"{-model.score(test):.2f} ({seconds(time)})" for model, time in fits)
        row(name, f"{len(train):,} × {train.shape[1]}", *cells)
    row("Total time", "", *map(seconds, totals))


def binary():
    heading("Table", "Rows × columns", "`AutoDensity()`")
    for name, data in tables("binary").items():
        model, time = once(
            lambda data=data: AutoDensity(random_state=0).fit(data["train"], X_val=data["val"])
        )
        row(
            name,
            "{:,} × {}".format(*data["train"].shape),
            f"{-model.score(data['test']):.2f} ({seconds(time)})",
        )


def report(columns, results):
    """Each table's figures, and their means."""
    heading("Table", *columns)
    rows = []
    for name, figures in results:
        row(name, *(f"{figure:.3f}" for figure in figures))
        rows.append(figures)
    if rows:
        row("**Mean**", *(f"**{figure:.3f}**" for figure in np.mean(rows, axis=0)))


def imputation():
    def figures(data):
        train, truth = data["train"][:10_000], data["test"][:1500]
        gappy = with_gaps(truth)
        hidden, models = (
            np.isnan(gappy),
            (KNNImputer().fit(train), Imputer(random_state=0).fit(train)),
        )
        errors = [
            np.sqrt(np.mean((model.transform(gappy) - truth)[hidden] ** 2)) for model in models
        ]
        low, high = models[1].intervals(gappy)
        theirs, ours = (
            best_time(lambda model=model: model.transform(gappy), 0, 1) for model in models
        )
        return *errors, np.mean(((low <= truth) & (truth <= high))[hidden]), theirs / ours

    columns = "`KNNImputer` RMSE", "`Imputer` RMSE", "90% intervals cover", "Times as fast"
    report(columns, ((name, figures(data)) for name, data in tables("density").items()))


def outliers():
    def figures(data):
        train, test, odd, found = data["train"], data["test"], data["test_y"] == 1, []
        for rows in (train, train[data["train_y"] == 0]):
            forest, ours = (
                IsolationForest(random_state=0).fit(rows),
                OutlierDetector(random_state=0).fit(rows),
            )
            found += [roc_auc_score(odd, -model.score_samples(test)) for model in (forest, ours)]
        flagged = [
            np.mean(ours.predict(rows) < 0) for rows in (test[~odd], with_gaps(test[~odd], 0.3))
        ]
        times = [
            best_time(lambda model=model: model.predict(test), 0.1) for model in (forest, ours)
        ]
        return *found, *flagged, times[0] / times[1]

    columns = (
        "Outliers: forest",
        "Outliers: ours",
        "Novelty: forest",
        "Novelty: ours",
        "Flagged",
        "Flagged, 30% gaps",
        "Times as fast",
    )
    report(columns, ((name, figures(data)) for name, data in tables("outliers").items()))


def classification():
    def figures(data):
        test, truth = data["test"], data["test_y"]
        models = RandomForestClassifier(random_state=0, n_jobs=-1), BayesClassifier(random_state=0)
        models = [model.fit(data["train"], data["train_y"]) for model in models]
        found = [
            model.score(rows, truth) for rows in (test, with_gaps(test, 0.3)) for model in models
        ]
        theirs, ours = (best_time(lambda model=model: model.predict(test), 0.1) for model in models)
        return *found, theirs / ours

    columns = "Forest", "Ours", "30% gaps: forest", "30% gaps: ours", "Times as fast"
    report(columns, ((name, figures(data)) for name, data in tables("classes").items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("sections", nargs="*")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--first", type=int, help="use only this many tables of each kind")
    parser.add_argument("--largest", type=int, default=256, help="the peer's most components")
    parser.add_argument("--peer-rows", type=int, help="the most rows that the peer's search fits")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="sklearn")
    AutoDensity(0.01).fit(np.random.default_rng(0).random((200, 3)))  # compile before timing
    run_sections([density, binary, imputation, outliers, classification], options.sections)

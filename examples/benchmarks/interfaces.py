"""Every public method, through arrays, pandas and polars, beside its nearest peer.

python examples/benchmarks/interfaces.py [section ...] [--scale 0.1]

Rows are sorted with the worst gap first. Where there is no peer, the yardstick is the kernel.
"""

import argparse
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import gmr
import numpy as np
import pandas as pd
import polars as pl
from measure import (
    as_recorded,
    best_time,
    clustered,
    heading,
    once,
    random_walks,
    row,
    run_sections,
    scaled_effort,
    seconds,
    tally,
    with_gaps,
)
from quantile_forest import RandomForestQuantileRegressor
from scipy import stats
from sklearn.ensemble import IsolationForest, RandomForestClassifier, RandomForestRegressor
from sklearn.feature_selection import mutual_info_regression
from sklearn.impute import KNNImputer
from sklearn.mixture import GaussianMixture
from subjects import interpolated, wide_trees
from synthesis import as_numbers, cart, realism

import tfde_em
from tfde_em import (
    AutoDensity,
    BayesClassifier,
    Clusterer,
    CPDensity,
    GMMDensity,
    Imputer,
    OutlierDetector,
    PrivateDensity,
    Synthesizer,
    TRDensity,
    TTDensity,
)

N_DRAWS = 100_000
ratios = []


def named(X):
    return {f"c{j}": column for j, column in enumerate(X.T)}


KINDS = {
    "array": lambda X: X,
    "pandas": lambda X: pd.DataFrame(named(X)),
    "polars": lambda X: pl.DataFrame(named(X), nan_to_null=True),
}


def timed(function, *arguments):
    return best_time(partial(function, *arguments), 0.03, 1)


def timed_peer(function, *arguments):
    """A peer compiles nothing, so one long run is enough."""
    first = once(partial(function, *arguments))[1]
    return first if first > 0.5 else timed(function, *arguments)


def count(n_rows):
    return max(100, int(n_rows * options.scale))


def table(n_rows, n_columns, rounded=False):
    """A table and its description. A rounded one has grids, counts and atoms."""
    X = clustered(count(n_rows), n_columns)
    return as_recorded(X) if rounded else X, f"{len(X):,} × {n_columns}" + " rounded" * rounded


def report(results, peer):
    """`results` are (work, our time, the other time)."""
    heading("Work", "Ours", peer, "Times as fast")
    for work, ours, theirs in sorted(results, key=lambda result: result[2] / result[1]):
        ratios.append(theirs / ours)
        row(work, seconds(ours), seconds(theirs), f"{theirs / ours:.2f}")


def slowest(times):
    """The slowest interface's name and time."""
    return max(times.items(), key=lambda item: item[1])


def mixture_times(model, rows, timer):
    return {
        "`fit`": timer(model.fit, rows),
        "`score_samples`": timer(model.score_samples, rows),
        "`sample`": timer(model.sample, len(rows)),
        "one row": timer(model.score_samples, rows[:1]),
    }


def mixtures():
    """CP and GMM against GaussianMixture of the same size, through the slowest kind of table."""
    results = []
    for n_rows, n_columns, rank, rounded in (
        (100, 2, 2, False),
        (100, 20, 5, False),
        (1_000_000, 2, 8, False),
        (4000, 300, 4, False),
        (20_000, 9, 200, False),
        (300, 5, 3, True),
        (50_000, 10, 16, True),
    ):
        X, size = table(n_rows, n_columns, rounded)
        rank = min(rank, len(X) // 4)
        for family, covariance in ((CPDensity, "diag"), (GMMDensity, "full")):
            peer = GaussianMixture(
                rank, covariance_type=covariance, max_iter=10, tol=0, random_state=0
            )
            model = family(rank, max_iter=10, tol=None, batch_size=None, random_state=0)
            ours = {kind: mixture_times(model, make(X), timed) for kind, make in KINDS.items()}
            for work, theirs in mixture_times(peer, X, timed_peer).items():
                kinds = ["array"] if work == "one row" else KINDS
                kind, time = slowest({kind: ours[kind][work] for kind in kinds})
                results.append((f"{family.__name__}({rank}) {work}, {size}, {kind}", time, theirs))
    report(results, "`GaussianMixture`")


def box_probability(mixture, event):
    """By SciPy's integral of each Gaussian."""
    columns, (lows, highs) = list(event), np.transpose(list(event.values()))
    boxes = [
        stats.multivariate_normal.cdf(
            highs, mean[columns], covariance[np.ix_(columns, columns)], lower_limit=lows
        )
        for mean, covariance in zip(mixture.means, mixture.covariances, strict=True)
    ]
    return mixture.priors @ boxes


def ranges(columns):
    """The event that each of some named columns lies between two of its quantiles."""
    return {name: tuple(np.quantile(cells, [0.3, 0.8]).tolist()) for name, cells in columns}


def conditionals():
    """Each family against gmr's mixture of 16 Gaussians."""
    results = []
    for rounded in (False, True):
        X, size = table(20_000, 8, rounded)
        peer = gmr.GMM(16, random_state=0).from_samples(clustered(1000, 8), n_iter=3)
        given, values = np.arange(4), X[0, :4]
        hidden = np.where(np.arange(8) < 4, X, np.nan)
        jobs = {
            "`condition`": (dict(enumerate(values)), timed_peer(peer.condition, given, values)),
            "`impute` of 4 columns": (hidden, timed_peer(peer.predict, given, X[:, :4])),
        }
        for n in (1, 3):
            theirs = timed_peer(box_probability, peer, ranges(enumerate(clustered(1000, 8).T[:n])))
            jobs[f"`probability` of a range in {n}"] = ranges(enumerate(X.T[:n])), theirs
        for family in (GMMDensity, CPDensity, TTDensity, TRDensity):
            model = family(16, max_iter=3, random_state=0).fit(X)
            for work, (argument, theirs) in jobs.items():
                ours = timed(getattr(model, work.split("`")[1]), argument)
                results.append((f"{family.__name__}(16) {work}, {size}", ours, theirs))
    report(results, "gmr and SciPy")


def share_of_draws(mixture, event):
    draws = mixture.sample(count(N_DRAWS))[0].T
    inside = [(draws[j] >= low) & (draws[j] <= high) for j, (low, high) in event.items()]
    return np.all(inside, axis=0).mean()


def auto():
    """One default AutoDensity against a peer made for each query, on a table with a category."""
    results = []
    for n_rows, n_columns in ((600, 6), (20_000, 11)):
        X, size = table(n_rows, n_columns, rounded=True)
        X[:, -1] = np.digitize(X[:, -1], [17, 20, 23])
        frame = KINDS["pandas"](X)
        first, last = frame.columns[[0, -1]]
        frame[last] = frame[last].astype(int).astype("category")
        model = AutoDensity(options.effort, random_state=0).fit(frame)
        components = min(64, len(X) // 50)
        mixture = GaussianMixture(components, max_iter=10, random_state=0).fit(X)
        classes = RandomForestClassifier(random_state=0, n_jobs=-1).fit(X[:, :-1], X[:, -1])
        forest = RandomForestQuantileRegressor(random_state=0, n_jobs=-1).fit(X[:, 1:], X[:, 0])
        new, levels = X[:2000], [0.05, 0.5, 0.95]
        rows, gappy = frame[:2000], with_gaps(new)
        mixed = f"`GaussianMixture({components})`"
        jobs = [
            ("`score_samples`", mixed, (model.score_samples, frame), (mixture.score_samples, X)),
            ("`sample`", mixed, (model.sample, count(N_DRAWS)), (mixture.sample, count(N_DRAWS))),
            (
                "`probabilities`",
                "a random forest",
                (model.probabilities, rows, last),
                (classes.predict_proba, new[:, :-1]),
            ),
            (
                "`quantile`",
                "a quantile forest",
                (model.quantile, rows, first, levels),
                (forest.predict, new[:, 1:], levels),
            ),
            (
                "`impute`",
                "`KNNImputer`",
                (model.impute, rows.mask(np.isnan(gappy))),
                (KNNImputer().fit(X).transform, gappy),
            ),
            (
                "`describe`",
                f"pandas on draws of {mixed}",
                (model.describe,),
                (lambda peer: pd.DataFrame(peer.sample(count(N_DRAWS))[0]).describe(), mixture),
            ),
            (
                "`dependence`",
                "`mutual_info_regression`",
                (model.dependence,),
                (
                    lambda X: [
                        mutual_info_regression(X[:, :j], X[:, j]) for j in range(1, len(X.T))
                    ],
                    X,
                ),
            ),
        ]
        for n in (1, 3):
            ours = model.probability, ranges(frame.iloc[:, :n].items())
            theirs = share_of_draws, mixture, ranges(enumerate(X.T[:n]))
            jobs.append((f"`probability` of a range in {n}", f"draws of {mixed}", ours, theirs))
        for work, peer, ours, theirs in jobs:
            results.append((f"{work}, {size}, against {peer}", timed(*ours), timed_peer(*theirs)))
    report(results, "Peer")


def applications():
    results = []
    for n_rows, n_columns, rounded in ((500, 4, False), (10_000, 12, True), (3000, 60, False)):
        X, size = table(n_rows, n_columns, rounded)
        above = np.median(X, axis=0) < X
        y, gappy = above[:, 0].astype(int) + above[:, 2], with_gaps(X[:2000])
        jobs = (
            (Imputer, KNNImputer(), "transform", [gappy]),
            (OutlierDetector, IsolationForest(random_state=0), "predict", [X, gappy]),
            (BayesClassifier, RandomForestClassifier(random_state=0, n_jobs=-1), "predict", [X]),
        )
        for application, peer, method, inputs in jobs:
            ours = getattr(application(random_state=0).fit(X, y), method)
            theirs = getattr(peer.fit(X, y), method)
            for new in inputs:
                work = f"{application.__name__} `{method}`, {size}" + ", incomplete" * (
                    new is gappy
                )
                kind, time = slowest({kind: timed(ours, make(new)) for kind, make in KINDS.items()})
                results.append((f"{work}, {kind}", time, timed_peer(theirs, new)))
                one = timed(ours, new[:1]), timed_peer(theirs, new[:1])
                results.append((f"{work}, one row", *one))
    report(results, "Peer")


def searched_mixture(X):
    mixtures = [GaussianMixture(count, random_state=0).fit(X) for count in range(1, 11)]
    return min(mixtures, key=lambda mixture: mixture.bic(X))


def clusters():
    results = []
    for n_rows, n_columns, rounded in ((500, 4, False), (10_000, 12, True)):
        X, size = table(n_rows, n_columns, rounded)
        Clusterer(random_state=0).fit(X[:100])  # loads the kernels
        model, ours = once(partial(Clusterer(random_state=0).fit, X))
        peer, theirs = once(partial(searched_mixture, X))
        results.append((f"Clusterer `fit`, {size}", ours, theirs))
        for rows, work in ((X, size), (X[:1], f"{size}, one row")):
            times = timed(model.predict, rows), timed_peer(peer.predict, rows)
            results.append((f"Clusterer `predict`, {work}", *times))
    report(results, "`GaussianMixture` of 1 to 10, by BIC")


def synthesis():
    """Sequential trees are grown anew for each table that they draw."""
    results = []
    for n_rows, n_columns in ((500, 4), (5000, 10)):
        X, size = table(n_rows, n_columns, rounded=True)
        frame, n_draws = KINDS["pandas"](X), count(N_DRAWS // 5)
        Synthesizer(GMMDensity(2), random_state=0).fit(frame[:100]).sample(5)  # loads the kernels
        model, fitting = once(partial(Synthesizer(random_state=0).fit, frame))
        drawing = timed(model.sample, n_draws)
        theirs = timed_peer(cart, frame, n_draws, np.random.default_rng(0))
        results.append((f"Synthesizer `sample({n_draws:_})`, {size}", drawing, theirs))
        results.append((f"Synthesizer `fit` and `sample`, {size}", fitting + drawing, theirs))
    report(results, "Sequential trees")


def frames(*shapes):
    """Rounded frames whose last column is a category, each with its description."""
    for n_rows, n_columns in shapes:
        X, size = table(n_rows, n_columns, rounded=True)
        frame = KINDS["pandas"](X)
        frame[frame.columns[-1]] = pd.cut(frame.iloc[:, -1].rank(), 4, labels=list("abcd"))
        yield frame, size


def group_means(frame, what, by):
    groups = frame.groupby(by, observed=True)[what].agg(["mean", "sem", "count"])
    return groups.assign(margin=groups["sem"] * stats.t.ppf(0.975, groups["count"] - 1))


def forest_residuals(frame):
    """Each cell's distance from a forest's out-of-bag guess: the usual way to find wrong cells."""
    (X,) = as_numbers(frame)
    trees = max(10, int(100 * options.effort))
    forest = RandomForestRegressor(trees, min_samples_leaf=5, oob_score=True, n_jobs=-1)
    return [
        abs(X[:, j] - forest.fit(np.delete(X, j, axis=1), X[:, j]).oob_prediction_)
        for j in range(frame.shape[1])
    ]


def analyses():
    """`estimate`, `suspects` and `PrivateDensity`, of which no private peer is installed."""
    results = []
    for frame, size in frames((500, 4), (10_000, 9)):
        what, by = frame.columns[[0, -1]]
        model = AutoDensity(options.effort, random_state=0).fit(frame)
        times = timed(model.estimate, what, by), timed_peer(group_means, frame, what, by)
        results.append((f"`estimate` in four groups, {size}, against pandas on the rows", *times))
        ours = timed(
            lambda frame: OutlierDetector(random_state=0).fit(frame).suspects(frame), frame
        )
        theirs = timed_peer(forest_residuals, frame)
        results.append((f"`fit` and `suspects`, {size}, against a forest a column", ours, theirs))
    for frame, size in frames((3000 / options.effort, 4), (100_000, 9)):
        ours = timed(lambda frame: PrivateDensity(8.0).fit(frame).sample(len(frame)), frame)
        theirs = timed_peer(cart, frame, len(frame), np.random.default_rng(0))
        work = f"PrivateDensity `fit` and `sample`, {size}, against trees with no privacy"
        results.append((work, ours, theirs))
    report(results, "Peer")


def histories():
    """Six visits of each subject, against trees on one wide row each, and interpolation."""
    results = []
    for n_subjects in (100, 3000)[: 1 + (options.scale >= 0.1)]:
        real = pd.DataFrame(random_walks(count(n_subjects)))
        gappy, size = real.assign(a=with_gaps(real.a)), f"{count(n_subjects):,} subjects"
        model = Synthesizer(AutoDensity(options.effort), subject="id", random_state=0).fit(real)
        times = timed(model.sample, len(real)), timed_peer(wide_trees, real, "id", len(real))
        results.append((f"Synthesizer `sample`, {size}, against sequential trees", *times))
        imputer = Imputer(subject="id", random_state=0).fit(gappy)
        times = timed(imputer.transform, gappy), timed_peer(interpolated, gappy, "id")
        results.append((f"Imputer `transform`, {size}, against interpolation", *times))
    report(results, "Peer")


class Task(NamedTuple):
    """A query of ours, its peer's, and the held-out loss of either's answer."""

    name: str
    ours: Callable
    theirs: Callable
    loss: Callable


def tasks(train, test):
    """For frames of six columns."""
    X, new = (each.assign(c5=each.c5.cat.codes).to_numpy(float) for each in (train, test))
    classes = RandomForestClassifier(random_state=0, n_jobs=-1).fit(X[:, :-1], X[:, -1])
    forest = RandomForestQuantileRegressor(random_state=0, n_jobs=-1).fit(X[:, 1:], X[:, 0])
    mixture = GaussianMixture(min(64, len(X) // 50), max_iter=10, random_state=0).fit(X)
    levels, gappy = np.array([0.05, 0.5, 0.95]), np.c_[with_gaps(new[:, :-1]), new[:, -1]]
    holed = test.mask(np.isnan(gappy))

    def brier(chances):
        return np.mean((np.asarray(chances) - np.eye(4)[new[:, -1].astype(int)]) ** 2)

    def pinball(quantiles):
        errors = new[:, :1] - np.asarray(quantiles)
        return np.maximum(levels * errors, (levels - 1) * errors).mean()

    def fill_error(filled):
        errors = pd.DataFrame(filled).iloc[:, :-1].to_numpy(float) - new[:, :-1]
        return np.mean((errors / X[:, :-1].std(axis=0)) ** 2)

    def unrealism(draws):
        draws = pd.DataFrame(draws).sample(len(new), random_state=0)  # the peer's come sorted
        draws = pd.DataFrame(draws.iloc[:, :-1].to_numpy(float))
        return 1 - realism(pd.DataFrame(new[:, :-1]), draws)

    return [
        Task(
            "`probabilities`, against a random forest",
            lambda model: model.probabilities(test, "c5"),
            partial(classes.predict_proba, new[:, :-1]),
            brier,
        ),
        Task(
            "`quantile`, against a quantile forest",
            lambda model: model.quantile(test, "c0", levels),
            partial(forest.predict, new[:, 1:], levels.tolist()),
            pinball,
        ),
        Task(
            "`impute`, against `KNNImputer`",
            lambda model: model.impute(holed),
            partial(KNNImputer().fit(X).transform, gappy),
            fill_error,
        ),
        Task(
            "`sample`, against `GaussianMixture`",
            lambda model: model.sample(count(N_DRAWS), random_state=0),
            lambda: mixture.sample(count(N_DRAWS))[0],
            unrealism,
        ),
    ]


def matched():
    """Where a peer is a poorer model: the cheapest of ours whose held-out loss is as low."""
    heading("Work", "Cheapest of ours", "Its loss", "The peer's", "Ours", "Peer", "Times as fast")
    for frame, size in frames((1200, 6), (20_000, 6)):
        n_test = min(2000, len(frame) // 2)
        train, test = frame[n_test:], frame[:n_test]
        ladder = [GMMDensity(rank, random_state=0) for rank in (1, 4, 16)]
        ladder += [AutoDensity(share * options.effort, random_state=0) for share in (0.1, 1)]
        names = ["GMM(1)", "GMM(4)", "GMM(16)", "Auto(0.1)", "Auto"]
        ladder = {name: model.fit(train) for name, model in zip(names, ladder, strict=True)}
        for task in tasks(train, test):
            bar = task.loss(task.theirs())
            losses = {name: task.loss(task.ours(model)) for name, model in ladder.items()}
            name = next((name for name, loss in losses.items() if loss <= bar), names[-1])
            ours, theirs = timed(task.ours, ladder[name]), timed_peer(task.theirs)
            figures = f"{losses[name]:.3g}", f"{bar:.3g}", seconds(ours), seconds(theirs)
            row(f"{task.name}, {size}", name, *figures, f"{theirs / ours:.2f}")


def queries():
    """Each query's time, on a frame with gaps and a category."""
    X = table(20_000, 8)[0]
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
        "`probability` of two ranges": lambda model: model.probability(
            {"c0": (0, 2), "c1": (0, 2)}
        ),
        "`estimate` of a mean in five groups": lambda model: model.estimate("c0", "c7"),
        "`describe`": lambda model: model.describe(),
        "`dependence`": lambda model: model.dependence(),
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
        (1_000_000, 2, 8),
        (50_000, 12, 12),
        (20_000, 6, 32),
        (3000, 300, 10),
        (2000, 5, 200),
    ):
        X, size = table(n_rows, n_columns)
        cells = []
        for make in KINDS.values():
            model = TTDensity(rank, max_iter=1, n_jobs=1, random_state=0).fit(make(X[:5000]))
            cells.append(timed(model.score_samples, make(X)))
        block = model.model_.encoder.encode(X)[0]
        kernel = timed(model.model_.distribution.log_density, block)
        peer = GaussianMixture(min(rank, len(X)), max_iter=1, random_state=0).fit(X[:2000])
        ones = (seconds(timed(estimator.score_samples, X[:1])) for estimator in (model, peer))
        row(
            rank,
            size,
            seconds(kernel),
            *(f"{time / kernel:.2f}" for time in cells),
            *ones,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every row count")
    options = parser.parse_args()
    options.effort = scaled_effort(options.scale)
    warnings.filterwarnings("ignore", module="sklearn")
    with tempfile.TemporaryDirectory() as options.folder:
        sections = mixtures, chains, conditionals, auto, applications, clusters, synthesis
        run_sections((*sections, analyses, histories, matched, queries), options.sections)
    tally(ratios)

"""Test loss against wall time: EM and Adam, each from the paper's start and from k-means.

Both solvers always run, one fit at a time on one thread. Keep the machine otherwise idle.
"""

from dataclasses import replace
from typing import Any

from drawing import label, log_x, panels
from runner import Fit, Session, main

PASSES = {"em": (1, 2, 4, 8, 16, 32, 64), "adam": (1, 4, 16, 64, 125, 250)}
SOLVERS = {"em": ("EM", "#2f6690"), "adam": ("Adam", "#d1495b")}
STARTS = {"kmeans": ("k-means", "-"), "random": ("random", "--")}
SETTINGS: dict[str, Any] = {
    "subsample": 7000,
    "order": "correlation",
    "early_stopping": False,
    "tol": None,
}


def run(session: Session) -> None:
    if not session.tables(["power"], "The wall-time figure"):
        return
    # Each point is a whole fit, start included, since EM shrinks its steps to suit its budget.
    fits = [
        Fit("power", "TT", 12, seed, solver, init=init, max_iter=passes, **SETTINGS)
        for seed in session.seeds
        for solver in SOLVERS
        for init in STARTS
        for passes in session.thinned(PASSES[solver])
    ]
    for fit in fits:
        if fit.max_iter == 1 and fit.seed == 0:
            session.model(fit)  # loads the kernels before any clock runs
    results = replace(session, jobs=1).measure_all(fits, "Wall time")
    figure, [[ax]] = panels(1, 1, (7.5, 3.8))
    for (solver, init), own in results.groupby(["solver", "init"], sort=False):
        (name, colour), (start, dashes) = SOLVERS[solver], STARTS[init]
        budgets = own.groupby("passes")
        seconds, losses = budgets["seconds"].median(), budgets["test"]
        ax.plot(seconds, losses.mean(), f"o{dashes}", ms=4, color=colour, label=f"{name}, {start}")
        ax.fill_between(seconds, losses.min(), losses.max(), color=colour, alpha=0.15, lw=0)
    log_x(ax)
    best = results["test"].min()
    ax.set_ylim(best - 0.15, best + 3)
    label(figure, "seconds for the whole fit, on one thread", "test loss (nats per row)")
    session.write("wall_time", results, figure)


if __name__ == "__main__":
    main(__doc__, run)

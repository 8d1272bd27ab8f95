"""Figure 1: overfitting 1,750 rows, with no prior and no validation, at matched sizes."""

from typing import Any

from drawing import label, loss_curves, panels
from runner import FAMILIES, SUBSAMPLED, Fit, Session, main, matched_ranks

ROWS = 1750
CHAIN_RANKS = {
    "power": (2, 3, 4, 6, 8, 12),
    "hepmass": (2, 3, 4, 6, 8),
    "miniboone": (2, 3, 4, 6, 8),
}
TO_CONVERGENCE: dict[str, Any] = {
    "early_stopping": False,
    "order": "partial_correlation",
    "prior": 0.0,
    "full_batch": True,
    "max_iter": 10_000,
    "tol": 1e-5,
}


def run(session: Session) -> None:
    if not (tables := session.tables(SUBSAMPLED, "Figure 1")):
        return
    fits = [
        Fit(table, family, rank, seed, session.solver, ROWS, **TO_CONVERGENCE)
        for table in tables
        for family in FAMILIES
        for rank in matched_ranks(
            family,
            session.thinned(CHAIN_RANKS[table]),
            session.splits(table, subsample=ROWS).train.shape,
        )
        for seed in session.seeds
    ]
    results = session.measure_all(fits, "Figure 1")
    figure, axes = panels(2, len(tables), sharex="col")
    for table, column in zip(tables, axes.T, strict=True):
        for loss, ax in zip(("train", "test"), column, strict=True):
            loss_curves(ax, results[results["table"] == table], loss)
            ax.set_title(f"{table}, {loss}")
    label(figure, "free parameters", "loss (nats per row)")
    session.write(f"figure1_{session.solver}", results, figure)


if __name__ == "__main__":
    main(__doc__, run)

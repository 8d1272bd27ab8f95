"""Figure 2: test loss against size on 1,750, 7,000 and 28,000 rows, with early stopping."""

from drawing import label, loss_curves, panels
from runner import FAMILIES, SUBSAMPLED, Fit, Session, main, matched_ranks

SUBSAMPLES = (1750, 7000, 28_000)
CHAIN_RANKS = (2, 3, 4, 6, 8, 12, 16)


def run(session: Session) -> None:
    if not (tables := session.tables(SUBSAMPLED, "Figure 2")):
        return
    # A short table ends with all the rows that it has.
    shapes = {
        table: sorted({session.splits(table, subsample=rows).train.shape for rows in SUBSAMPLES})
        for table in tables
    }
    fits = [
        Fit(table, family, rank, seed, session.solver, shape[0], order="partial_correlation")
        for table in tables
        for shape in shapes[table]
        for family in FAMILIES
        for rank in matched_ranks(family, session.thinned(CHAIN_RANKS), shape)
        for seed in session.seeds
    ]
    results = session.measure_all(fits, "Figure 2")
    figure, axes = panels(max(map(len, shapes.values())), len(tables), (3.4, 2.4))
    for table, column in zip(tables, axes.T, strict=True):
        samples = results[results["table"] == table].groupby("rows")
        for (rows, sample), ax in zip(samples, column, strict=False):
            loss_curves(ax, sample, "test")
            ax.set_title(f"{table}, {rows:,} rows")
        for ax in column[len(samples) :]:
            ax.remove()
    label(figure, "free parameters", "test loss (nats per row)")
    session.write(f"figure2_{session.solver}", results, figure)


if __name__ == "__main__":
    main(__doc__, run)

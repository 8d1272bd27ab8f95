"""Figure 3: three column orders for the train and the ring, on 1,750 rows of POWER at K = 12."""

import numpy as np
from drawing import COLOURS, MARKERS, label, panels
from runner import CHAINS, Fit, Session, main

ORDERS = ("given", "partial_correlation", "correlation")


def run(session: Session) -> None:
    if not session.tables(["power"], "Figure 3"):
        return
    fits = [
        Fit("power", family, 12, seed, session.solver, 1750, order=order)
        for family in CHAINS
        for order in ORDERS
        for seed in session.seeds
    ]
    results = session.measure_all(fits, "Figure 3")
    figure, [[ax]] = panels(1, 1, (6, 3))
    for family, shift in zip(CHAINS, (-0.12, 0.12), strict=True):
        losses = results.loc[results["family"] == family, "test"].to_numpy()
        losses, places = losses.reshape(len(ORDERS), -1), np.arange(len(ORDERS)) + shift
        colour, marker = COLOURS[family], MARKERS[family]
        ax.plot(places, losses, marker, color=colour, alpha=0.6, ms=5)
        ax.plot(places, losses.mean(axis=1), "_", color=colour, ms=24, mew=2, label=family)
    ax.set_xticks(range(len(ORDERS)), [order.replace("_", " ") for order in ORDERS])
    ax.margins(0.12)
    ax.grid(axis="y", color="0.92")
    label(figure, "column order (points are seeds, bars their means)", "test loss (nats per row)")
    session.write(f"figure3_{session.solver}", results, figure)


if __name__ == "__main__":
    main(__doc__, run)

"""Table 1: the four families on seven sets, columns as given, sizes chosen on validation rows."""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from drawing import COLOURS, MARKERS, label, panels_for
from matplotlib.figure import Figure
from runner import FAMILIES, Fit, Session, main

from tfde_em.datasets import BENCHMARKS, TOYS

PRINTED = pd.DataFrame(
    {
        "FFJORD": [-0.46, -8.59, 14.92, 10.43, np.nan, np.nan, np.nan],
        "CP": [-0.42, -10.30, 22.76, 29.23, 1.47, 2.02, 1.85],
        "GMM": [-0.43, -13.23, 20.78, 17.84, 1.47, 2.04, 1.79],
        "TT": [-0.47, -5.23, 23.07, 35.29, 1.47, 1.93, 1.94],
        "TR": [-0.53, -5.33, 23.06, 35.27, 1.48, 2.01, 1.85],
    },
    index=["power", "gas", "hepmass", "miniboone", "8gaussians", "checkerboard", "2spirals"],
)
TOY_RANKS = {
    "CP": (8, 16, 32, 64, 100, 200),
    "GMM": (8, 16, 24, 32, 48, 64, 100),
    "TT": (4, 6, 8, 12, 16, 24, 32),
    "TR": (4, 6, 8, 12, 16, 24, 32),
}
TABLE_RANKS = {
    "CP": (8, 32, 128, 512),
    "GMM": (2, 4, 8, 16, 32, 64, 128, 256),
    "TT": (2, 4, 8, 16, 32),
    "TR": (2, 4, 8, 16, 32),
}
# Sharp shapes need narrow components, which the default prior widens.
PRIORS = (1.0, 0.03)


def candidates(session: Session, table: str, family: str) -> list[Fit]:
    toy, em = table in TOYS, session.solver == "em"
    priors = (0.0,) if not em else PRIORS if toy or family == "CP" else PRIORS[:1]
    patient: dict[str, Any] = {"full_batch": True, "tol": 1e-4} if toy and em else {}
    return [
        Fit(table, family, rank, seed, session.solver, prior=prior, **patient)
        for rank in session.thinned((TOY_RANKS if toy else TABLE_RANKS)[family])
        for prior in priors
        for seed in session.seeds
    ]


@cache
def search(session: Session) -> pd.DataFrame:
    """Every candidate's results. `chosen` marks each family's best by mean validation loss."""
    fits = [
        fit
        for table in [*session.tables(BENCHMARKS, "The search for sizes"), *TOYS]
        for family in FAMILIES
        for fit in candidates(session, table, family)
    ]
    results = session.measure_all(fits, "Search for sizes")
    merit = results.groupby(["table", "family", "rank", "prior"])["validation"].transform("mean")
    best = merit.groupby([results["table"], results["family"]]).transform("idxmin")
    same = results[["rank", "prior"]].to_numpy() == results.loc[best, ["rank", "prior"]].to_numpy()
    return results.assign(chosen=same.all(axis=1), fit=fits)


def summarise(session: Session, chosen: pd.DataFrame) -> pd.DataFrame:
    table = chosen.groupby(["table", "family"], sort=False, as_index=False).agg(
        rank=("rank", "first"),
        prior=("prior", "first"),
        parameters=("parameters", "first"),
        validation=("validation", "mean"),
        test=("test", "mean"),
        sampling_error=("test_error", "mean"),
        seed_deviation=("test", "std"),
    )
    toy = table["table"].isin(TOYS)
    # Only a toy set has fresh test rows for each seed.
    table.loc[toy, "sampling_error"] /= np.sqrt(len(session.seeds))
    return table.assign(
        printed=[PRINTED.at[key] for key in zip(table["table"], table["family"], strict=True)],
        ffjord=table["table"].map(PRINTED["FFJORD"]),
        comparable=(toy | (session.benchmark is not None)) & (not session.quick),
    )


def draw(table: pd.DataFrame) -> Figure:
    figure, axes = panels_for(list(table["table"].unique()))
    for name, rows in table.groupby("table"):
        ax, places = axes[name], np.arange(len(rows))
        for place, row in enumerate(rows.itertuples()):
            style: dict[str, Any] = {
                "marker": MARKERS[row.family],
                "color": COLOURS[row.family],
                "ls": "",
            }
            ax.errorbar(place - 0.12, row.test, 2 * row.sampling_error, **style)
        ax.plot([], [], "o", color="0.3", label="here, ± 2 sampling errors")
        ax.plot(places + 0.12, rows["printed"], "x", color="0.3", label="printed")
        if name not in TOYS:
            ax.axhline(rows["ffjord"].iloc[0], color="0.6", ls=":", label="FFJORD, printed")
        if not rows["comparable"].all():
            ax.set_title(f"{name}\n(subset: not comparable)", fontsize="medium")
        ax.set_xticks(places, rows["family"])
        ax.margins(0.12)
    label(figure, "", "test loss (nats per row)")
    return figure


def run(session: Session) -> None:
    table = summarise(session, search(session).query("chosen"))
    print(table.round(3).to_string(index=False))
    session.write(f"table1_{session.solver}", table, draw(table))


if __name__ == "__main__":
    main(__doc__, run)

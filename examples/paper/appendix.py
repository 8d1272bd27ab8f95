"""Figures A.1 and A.2: the search behind Table 1, and the chosen densities of the toy sets."""

import numpy as np
import pandas as pd
from drawing import label, loss_curves, panels, panels_for
from matplotlib.figure import Figure
from runner import FAMILIES, Session, main
from table1 import search

from tfde_em.datasets import TOYS

REACH = 2.4  # of the pictures, in standard deviations


def draw_search(results: pd.DataFrame) -> Figure:
    """Each family's curve is at the prior that was chosen for it."""
    keys = ["table", "family", "prior"]
    curves = results[results.groupby(keys)["chosen"].transform("any")]
    figure, axes = panels_for(list(curves["table"].unique()))
    for table, fits in curves.groupby("table"):
        loss_curves(axes[table], fits, "validation")
        best = fits.query("chosen").groupby("family")[["parameters", "validation"]].mean()
        axes[table].plot(*best.to_numpy().T, "o", ms=10, mfc="none", mec="0.2")
    label(
        figure, "free parameters (circles mark the chosen sizes)", "validation loss (nats per row)"
    )
    return figure


def draw_densities(session: Session, chosen: pd.DataFrame) -> Figure:
    ticks = np.linspace(-REACH, REACH, 40 if session.quick else 200)
    grid = np.stack(np.meshgrid(ticks, ticks), axis=-1).reshape(-1, 2)
    figure, axes = panels(len(TOYS), 1 + len(FAMILIES), (1.9, 1.85))
    for toy, (first, *others) in zip(TOYS, axes, strict=True):
        first.plot(*session.splits(toy).train.T, ".", ms=1.5, color="#08306b")
        first.set_title(toy, fontsize="medium")
        fits = chosen.loc[chosen["table"] == toy, "fit"]
        densities = np.exp([session.model(fit).score_samples(grid) for fit in fits])
        levels = np.linspace(0, np.quantile(densities, 0.995), 9)
        for fit, density, ax in zip(fits, densities, others, strict=True):
            heights = density.reshape(len(ticks), -1)
            ax.contourf(ticks, ticks, heights, levels, cmap="Blues", extend="max")
            ax.set_title(f"{fit.family}, K = {fit.rank}", fontsize="medium")
    for ax in axes.flat:
        ax.set(xlim=(-REACH, REACH), ylim=(-REACH, REACH), aspect=1)
        ax.set_axis_off()
    return figure


def run(session: Session) -> None:
    results = search(session)
    session.write(f"figureA1_{session.solver}", results.drop(columns="fit"), draw_search(results))
    shown = results[results["chosen"] & results["table"].isin(TOYS) & (results["seed"] == 0)]
    figure = draw_densities(session, shown)
    session.write(f"figureA2_{session.solver}", shown.drop(columns="fit"), figure)


if __name__ == "__main__":
    main(__doc__, run)

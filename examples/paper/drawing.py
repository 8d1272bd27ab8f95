"""The look that the experiments' figures share."""

from io import BytesIO
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from PIL import Image

COLOURS = {"CP": "#e07b00", "GMM": "#00897b", "TT": "#2f6690", "TR": "#d1495b"}
MARKERS = {"CP": "s", "GMM": "^", "TT": "o", "TR": "D"}


def panels(
    n_rows: int, n_columns: int, size: tuple[float, float] = (3.4, 2.7), **options: Any
) -> tuple[Figure, Any]:
    """A figure and its (row, column) axes, each of about this size in inches."""
    inches = max(size[0] * n_columns, 5), size[1] * n_rows + 0.7
    figure = Figure(inches, layout="constrained")
    axes = figure.subplots(n_rows, n_columns, squeeze=False, **options)
    for ax in axes.flat:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def panels_for(names: list[str]) -> tuple[Figure, dict[str, Axes]]:
    """A titled panel for each name, four to a row."""
    figure, axes = panels(-(-len(names) // 4), min(len(names), 4), (2.8, 2.6))
    for ax in axes.flat[len(names) :]:
        ax.remove()
    for name, ax in zip(names, axes.flat, strict=False):
        ax.set_title(name)
    return figure, dict(zip(names, axes.flat, strict=False))


def log_x(ax: Axes) -> None:
    ax.set_xscale("log")
    if ax.dataLim.x1 < 50 * ax.dataLim.x0:
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.grid(color="0.92")


def loss_curves(ax: Axes, fits: pd.DataFrame, loss: str) -> None:
    """Each family's mean loss against its size, in a band of one deviation over the seeds."""
    for family, own in fits.groupby("family", sort=False):
        curve = own.groupby("parameters")[loss].agg(["mean", "std"])
        mean, deviation, colour = curve["mean"], curve["std"], COLOURS[family]
        ax.plot(curve.index, mean, marker=MARKERS[family], ms=4, color=colour, label=family)
        ax.fill_between(
            curve.index, mean - deviation, mean + deviation, color=colour, alpha=0.15, lw=0
        )
    log_x(ax)
    # An overfitted model's loss can run to thousands, which would flatten every other curve.
    means = fits.groupby(["family", "parameters"])[loss].mean()
    low, high = means.min(), means.max()
    high = min(high, low + 3 * (means.quantile(0.7) - low))
    ax.set_ylim(low - 0.08 * (high - low), high + 0.08 * (high - low))


def save(figure: Figure, path: Path) -> None:
    """A PNG with a palette, to keep the file small."""
    figure.savefig(full_colour := BytesIO(), format="png", dpi=110)
    Image.open(full_colour).convert("RGB").quantize().save(path)


def label(figure: Figure, x: str, y: str) -> None:
    """Name the axes of all panels, and put the first panel's legend above them."""
    figure.supxlabel(x, fontsize="medium")
    figure.supylabel(y, fontsize="medium")
    handles, names = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, names, loc="outside upper center", ncols=4, frameon=False)

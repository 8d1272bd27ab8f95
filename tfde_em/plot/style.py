"""The look that the plots share. Nothing here touches matplotlib's global settings."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import FigureBase

from tfde_em.arguments import is_sequence
from tfde_em.tables import ByColumn

MODEL = "#2f6690"
NEUTRAL = "#5c6670"  # the model, where colour tells groups apart
POINTS = "#22262a"
BARS = "#d3d7db"
ACCENT = "#d1495b"
GROUPS = (
    *("#e07b00", "#8e44ad", "#00897b", "#d1495b", "#1f77b4"),
    *("#7cb518", "#8c564b", "#e377c2", "#17becf", "#b8a000"),
)
Look = dict[str, Any]  # matplotlib's keywords
# For users' text, in which a pair of dollar signs is not mathematics.
LITERAL: Look = {"parse_math": False, "usetex": False}
NOTE: Look = LITERAL | {"color": NEUTRAL, "fontsize": "small"}

Entry = tuple[Artist, str]  # of a legend
Entries = list[Entry]


def axes(ax: Axes | None, height: float = 4.4, width: float = 6.8) -> Axes:
    if ax is None:
        ax = plt.subplots(figsize=(width, height), layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def tint(colour: str, strength: float) -> tuple[float, float, float]:
    """A colour mixed with white, and opaque."""
    red, green, blue = (1 - strength * (1 - channel) for channel in to_rgb(colour))
    return red, green, blue


def shorten(value: object, most: int = 32) -> str:
    text = str(value)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def percent(share: float, digits: int = 2) -> str:
    return f"{100 * share:.{digits if share < 0.985 else 4}g}%"


def _condition(name: object, value: object) -> str:
    if isinstance(value, tuple):
        low, high = value
        if high is None:
            return f"{name} ≥ {shorten(low)}" if low is not None else f"any {name}"
        return ("" if low is None else f"{shorten(low)} ≤ ") + f"{name} ≤ {shorten(high)}"
    if is_sequence(value):
        return f"{name} in {{{shorten(', '.join(sorted(map(str, value))), 48)}}}"
    return f"{name} = {shorten(value)}"


def conditions(event: Any) -> str:
    return ", ".join(_condition(name, value) for name, value in event.items())


def title(ax: Axes, given: ByColumn | None) -> None:
    if given:
        ax.set_title(f"given {conditions(given)}", fontsize="medium", **LITERAL)


def placement(crowded: bool) -> Look:
    """Where a legend goes. Rows of categories leave no free corner."""
    return {"loc": "upper left", "bbox_to_anchor": (1, 1)} if crowded else {}


def legend(owner: Axes | FigureBase, entries: Entries, **options: Any) -> None:
    # The labels go in afterwards: some releases drop those that start with an underscore.
    box = owner.legend(
        [artist for artist, _ in entries],
        ["label"] * len(entries),
        fontsize="small",
        edgecolor="none",
        **options,
    )
    for text, (_, label) in zip(box.get_texts(), entries, strict=True):
        text.set(text=label, **LITERAL)

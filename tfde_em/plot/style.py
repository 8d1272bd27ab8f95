"""The look that the plots share. Nothing here touches matplotlib's global settings."""

from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import FigureBase

MODEL = "#2f6690"
NEUTRAL = "#5c6670"  # the model, where colour tells groups apart
POINTS = "#22262a"
BARS = "#d3d7db"
ACCENT = "#d1495b"
GROUPS = (
    *("#e07b00", "#8e44ad", "#00897b", "#d1495b", "#1f77b4"),
    *("#7cb518", "#8c564b", "#e377c2", "#17becf", "#b8a000"),
)
# For users' text, in which a pair of dollar signs is not mathematics.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}

Entries = list[tuple[Artist, str]]


def axes(ax: Axes | None, height: float = 4.4) -> Axes:
    if ax is None:
        ax = plt.subplots(figsize=(6.8, height), layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def tint(colour: str, strength: float) -> Any:
    """An opaque blend of a colour with white."""
    return tuple(1 - strength * (1 - channel) for channel in to_rgba(colour))


def shorten(value: Any, most: int = 32) -> str:
    text = str(value)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def title(ax: Axes, given: Mapping[Any, Any] | None) -> None:
    if given:
        cells = ", ".join(f"{name} = {shorten(value)}" for name, value in given.items())
        ax.set_title(f"given {cells}", fontsize="medium", **LITERAL)


def placement(crowded: bool) -> dict[str, Any]:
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

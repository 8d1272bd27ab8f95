"""How far synthetic rows are from real ones."""

from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from tfde_em.estimators import arguments
from tfde_em.plot import style


def report(report: Mapping[str, Any], *, top: int = 10, ax: Axes | None = None) -> Axes:
    """Draw the columns and the pairs whose synthetic rows differ most from the real ones.

    Parameters
    ----------
    report : mapping
        What `Synthesizer.report` returned.
    top : int
        The most columns to draw, and the most pairs.
    ax : matplotlib axes, optional

    Returns
    -------
    matplotlib axes

    Raises
    ------
    TypeError
        If `report` is not a synthesizer's report.

    Examples
    --------
    >>> import tfde_em
    >>> X = tfde_em.datasets.make_toy("8gaussians", 200, random_state=0)
    >>> model = tfde_em.Synthesizer(tfde_em.GMMDensity(8), random_state=0).fit(X)
    >>> ax = tfde_em.plot.report(model.report(X))
    """
    if not isinstance(report, Mapping) or "closeness" not in report:
        raise TypeError(f"Expected what Synthesizer.report returns, not a {type(report).__name__}.")
    top = arguments.whole_number("top", top)
    dark, light = style.tint(style.MODEL, 1), style.tint(style.MODEL, 0.45)
    bars = [(style.shorten(name), dark, row) for name, row in _worst(report["columns"], top)]
    bars += [
        (", ".join(style.shorten(name, 20) for name in pair), light, row)
        for pair, row in _worst(report["pairs"], top)
    ]
    ax, heights = style.axes(ax, 1.6 + 0.28 * len(bars)), range(len(bars))
    for height, (_, colour, row) in enumerate(bars):
        ax.barh(height, row["distance"], 0.7, color=colour)
    mark: style.Look = {"color": style.POINTS, "marker": "|", "markersize": 11, "linestyle": ""}
    ax.plot([row["by chance"] for _, _, row in bars], heights, **mark)
    ax.set_yticks(heights, [name for name, _, _ in bars], **style.LITERAL)
    kept = sum(row["drawn"] == 1 for row in report["rules"].values())
    ax.set(
        xlabel=f"distance from the real rows, from 0 to 1\ncloseness {report['closeness']:.2f}; "
        f"{kept} of {len(report['rules'])} rules kept",
        xlim=(0, None),
        ylim=(max(len(bars), 1) - 0.5, -0.5),
    )
    entries: style.Entries = [
        (Patch(color=dark), "column"),
        (Patch(color=light), "pair"),
        (Line2D([], [], **mark), "by chance"),
    ]
    style.legend(ax, entries, loc="lower left", bbox_to_anchor=(0, 1), ncols=3)
    return ax


def _worst(rows: Mapping[Any, Mapping[str, float]], top: int) -> list[tuple[Any, Any]]:
    return sorted(rows.items(), key=lambda item: item[1]["by chance"] - item[1]["distance"])[:top]

"""How far synthetic rows are from real ones."""

from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from tfde_em import arguments
from tfde_em.analysis.summary import Row
from tfde_em.plot import style
from tfde_em.tables import Cell


def report(report: Row, *, top: int = 10, ax: Axes | None = None) -> Axes:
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
    columns, pairs = _worst(report["columns"], top), _worst(report["pairs"], top)
    names = [style.shorten(name) for name in columns]
    names += [", ".join(style.shorten(name, 20) for name in pair) for pair in pairs]
    rows = [*columns.values(), *pairs.values()]
    colours = [dark] * len(columns) + [light] * len(pairs)

    ax = style.axes(ax, 1.6 + 0.28 * len(rows))
    style.bars(ax, names, [row["distance"] for row in rows], colours)
    mark: style.Look = {"color": style.POINTS, "marker": "|", "markersize": 11, "linestyle": ""}
    ax.plot([row["by chance"] for row in rows], range(len(rows)), **mark)
    kept = sum(row["drawn"] == 1 for row in report["rules"].values())
    ax.set(
        xlabel=f"distance from the real rows, from 0 to 1\ncloseness {report['closeness']:.2f}; "
        f"{kept} of {len(report['rules'])} rules kept",
        xlim=(0, None),
    )
    entries: style.Entries = [
        (Patch(color=dark), "column"),
        (Patch(color=light), "pair"),
        (Line2D([], [], **mark), "by chance"),
    ]
    style.legend(ax, entries, loc="lower left", bbox_to_anchor=(0, 1), ncols=3)
    return ax


def _worst(rows: Mapping[Cell, Row], top: int) -> dict[Cell, Row]:
    names = sorted(rows, key=lambda name: rows[name]["by chance"] - rows[name]["distance"])
    return {name: rows[name] for name in names[:top]}

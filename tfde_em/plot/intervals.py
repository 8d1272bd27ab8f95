"""Estimates by group, with their intervals."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tfde_em.analysis import estimation
from tfde_em.analysis.summary import format_value
from tfde_em.fitted.runner import QueryRunner
from tfde_em.plot import style
from tfde_em.plot.scene import density_of
from tfde_em.tables import ByColumn

_MOST_GROUPS = 40  # whose names stay legible
_FEW_ROWS = 10  # under which a group is drawn in grey, and does not set the axis


def estimate(
    model: object,
    what: Hashable | Mapping[Any, Any],
    by: Any = (),
    given: ByColumn | None = None,
    *,
    coverage: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Draw each group's estimate and interval, with the number of rows behind it.

    A group of under ten rows is grey. Of over 40 groups, the 40 largest are drawn.

    Parameters
    ----------
    model : a fitted density, a marginal or a conditional
    what, by, given, coverage
        As for the model's `estimate`.
    ax : matplotlib axes, optional

    Returns
    -------
    matplotlib axes

    Raises
    ------
    ValueError
        As the model's `estimate` does.
    """
    fitted = density_of(model)
    runner = QueryRunner([fitted.model_.joint.latent], fitted.n_jobs, fitted.progress, "estimate")
    found = estimation.estimate(fitted.model_, runner, what, by, given, coverage)
    shown = np.sort(np.argsort(-found.figures[:, 3], kind="stable")[:_MOST_GROUPS])
    figures, rows = found.figures[shown, :3], found.figures[shown, 3]
    heights = np.arange(len(shown))
    few = rows.round() < _FEW_ROWS
    setting = figures[~few] if not few.all() else figures
    setting = np.append(setting[np.isfinite(setting)], figures[np.isfinite(figures[:, 0]), 0])
    low, high = (setting.min(), setting.max()) if len(setting) else (0.0, 1.0)
    margin = 0.06 * (high - low) or 1.0
    ends = np.array([low - margin, high + margin])
    figures = figures.clip(*ends)
    if found.target is not None and found.schema.columns[found.target].is_time:
        figures, ends = (found.schema.decode_column(found.target, each) for each in (figures, ends))
        if figures.dtype.kind == "m":
            figures, ends = (np.divide(each, np.timedelta64(1, "D")) for each in (figures, ends))
            what = f"{what}, in days"

    ax = style.axes(ax, 1.5 + 0.32 * len(shown))
    for own, colour in (~few, style.MODEL), (few, style.tint(style.NEUTRAL, 0.55)):
        ax.hlines(heights[own], figures[own, 1], figures[own, 2], colour, linewidth=2)
        ax.plot(figures[own, 0], heights[own], "o", color=colour)
    ax.set_yticks(heights, _names(found, shown), **style.LITERAL)
    ax.set(xlim=ends, ylim=(len(shown) - 0.5, -0.5))
    for height in np.flatnonzero(np.isfinite(rows)).tolist():
        note = f"{rows[height]:,.0f} rows" if rows[height] >= 1.5 else "1 row or none"
        ax.text(1.02, height, note, transform=ax.get_yaxis_transform(), va="center", **style.NOTE)
    if found.target is None:
        ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        label = f"share with {style.conditions(what if hasattr(what, 'items') else {what: True})}"
    else:
        label = f"mean of {style.shorten(what)}"
    label += f", with {style.percent(coverage)} intervals"
    if len(shown) < len(found.figures):
        label += f"\nthe {len(shown)} largest of {len(found.figures):,} groups"
    ax.set_xlabel(label, **style.LITERAL)
    groups = ", ".join(
        style.shorten(found.schema.labels[each.position]) for each in found.groupings
    )
    ax.set_ylabel(groups, **style.LITERAL)
    style.title(ax, given)
    return ax


def _names(found: estimation.Estimates, shown: np.ndarray) -> list[str]:
    def texts(grouping: estimation.ByGroups, cells: np.ndarray) -> list[str]:
        if levels := grouping.column.levels:
            return [style.shorten(levels[int(code)]) for code in cells]
        return [format_value(x, 7) for x in found.schema.decode_column(grouping.position, cells)]

    columns = list(map(texts, found.groupings, found.cells[shown].T))
    return [", ".join(names) for names in zip(*columns, strict=True)] or ["all rows"]

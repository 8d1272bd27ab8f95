"""The density of one column, of two, and of every pair."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from tfde_em.plot import panels, style
from tfde_em.plot.scene import Given, Limits, Scene

_DEFAULT_COLUMNS = 6
_MOST_COLUMNS = 12


def density(
    model: Any,
    columns: Any,
    X: Any = None,
    *,
    given: Given = None,
    by: Any = None,
    limits: Limits = None,
    max_points: int = 1_000,
    ax: Axes | None = None,
) -> Axes:
    """Draw the density of one or two columns, over the rows of `X`.

    Parameters
    ----------
    model : a fitted density, a marginal or a conditional
    columns : one column, or a list of two for the x and y axes
    X : table with the model's columns, optional
    given : mapping from other columns to values, optional
        The model is conditioned on them, and only rows at or near them are drawn.
    by : categorical column, optional
        Colours the rows, or splits one column's curve into each category's part.
    limits : mapping from columns to (low, high), optional
        By default an axis leaves out remote values.
    max_points : the most rows to draw as dots
    ax : the axes to draw on; by default, a new figure's
    """
    scene = Scene(model, X, given, limits)
    positions, group = scene.positions(columns), panels.grouping(scene, by)
    if len(positions) > 2:
        raise ValueError(f"density draws one or two columns, not {len(positions)}. Use pairs.")
    ax = style.axes(ax)
    if len(positions) == 1:
        group = None if group in positions else group
        entries = panels.one_column(ax, scene, positions[0], group)
    else:
        x, y = positions
        entries = panels.two_columns(ax, scene, x, y, group)
        entries += panels.points(ax, scene, x, y, group, max_points)
        group = group if scene.has_data else None
    crowded = len(positions) == 2 and any(scene.schema.levels[positions])
    style.legend(ax, entries + panels.group_entries(scene, group), **style.placement(crowded))
    style.title(ax, given)
    return ax


def pairs(
    model: Any,
    X: Any = None,
    columns: Any = None,
    *,
    given: Given = None,
    by: Any = None,
    limits: Limits = None,
    max_points: int = 1_000,
    axes: Any = None,
) -> np.ndarray:
    """Draw a square grid: the model below the diagonal, the data above, and both along it.

    `columns` defaults to the first six that are neither given nor `by`. `axes` is a square array
    of unshared axes, which is returned. The other arguments are those of `density`.
    """
    scene = Scene(model, X, given, limits)
    group = panels.grouping(scene, by)
    if columns is None:
        others = [j for j in scene.free if j != group] or scene.free
        columns = [scene.schema.labels[j] for j in others[:_DEFAULT_COLUMNS]]
    positions = scene.positions(columns)
    count, own_figure = len(positions), axes is None
    if count > _MOST_COLUMNS:
        raise ValueError(f"pairs draws at most {_MOST_COLUMNS} columns, not {count}.")
    if own_figure:
        levels = [level for j in positions for level in scene.schema.columns[j].levels]
        longest = max((len(style.shorten(level)) for level in levels), default=0)
        side = 1.9 * count + 1.2 + 0.08 * longest
        axes = plt.subplots(count, count, figsize=(side, side), layout="constrained")[1]
    grid = np.atleast_2d(axes)
    if grid.shape != (count, count):
        raise ValueError(f"axes must have shape {(count, count)}, not {grid.shape}.")

    for (row, column), ax in np.ndenumerate(grid):
        x, y = positions[column], positions[row]
        if row == column:
            entries = panels.one_column(ax, scene, x, group)
            ax.set(yticks=[], ylabel="")
            if row == 0:
                ax.set_ylabel(scene.scale(x).label, **style.LITERAL)
        elif row > column:
            panels.two_columns(ax, scene, x, y, group)
        elif scene.has_data:
            panels.points(ax, scene, x, y, group, max_points)
            scene.scale(x).dress(ax, "x")
            scene.scale(y).dress(ax, "y")
        else:
            ax.set_axis_off()
        _keep_outer_labels(ax, left=column == 0, bottom=row == count - 1)
    if count > 1 and not scene.schema.levels[positions[0]]:
        grid[0, -1].tick_params(labelright=True)  # the diagonal hides this row's values
    if own_figure:
        names = ["model (shaded below)", "data (dots above)"]
        entries = [(artist, name) for (artist, _), name in zip(entries, names, strict=False)]
        entries += panels.group_entries(scene, group)
        figure = grid[0, 0].figure
        style.legend(
            figure, entries, loc="outside lower center", ncols=min(len(entries), count + 1)
        )
        figure.align_labels()
    style.title(grid[0, (count - 1) // 2], given)
    return grid


def _keep_outer_labels(ax: Axes, left: bool, bottom: bool) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelleft=left, labelbottom=bottom)
    for axis, outer in ((ax.yaxis, left), (ax.xaxis, bottom)):
        axis.label.set_visible(outer)
        axis.get_offset_text().set_visible(outer)

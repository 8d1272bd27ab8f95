"""A model over its rows: densities of one column, of two and of every pair, and quantiles."""

from collections.abc import Hashable, Iterable

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from tfde_em import arguments
from tfde_em.plot import panels, style
from tfde_em.plot.scales import Numbers
from tfde_em.plot.scene import Columns, Scene
from tfde_em.tables import ByColumn, Table

_DEFAULT_COLUMNS = 6
_MOST_COLUMNS = 12  # with more, the panels are too small to read


def density(
    model: object,
    columns: Columns,
    X: Table | None = None,
    *,
    given: ByColumn | None = None,
    by: Hashable = None,
    limits: ByColumn | None = None,
    max_points: int = 1_000,
    ax: Axes | None = None,
) -> Axes:
    """Draw the density of one or two columns, over the rows of `X`.

    Parameters
    ----------
    model : a fitted density, a marginal or a conditional
    columns : one column, or a list of two for the x and y axes
    X : table with the model's columns, optional
    given : event, optional
        The model is conditioned on it, and only rows that agree with it are drawn.
    by : categorical column, optional
        Colours the rows, or splits one column's curve into each category's part.
    limits : mapping from columns to (low, high), optional
        By default an axis leaves out remote values.
    max_points : int
        The most rows to draw as dots.
    ax : matplotlib axes, optional
        By default, a new figure's.

    Returns
    -------
    matplotlib axes

    Raises
    ------
    ValueError
        If a column is unknown, repeated or given one value, or there are more than two.
    """
    scene = Scene(model, X, given, limits)
    positions = scene.positions(columns)
    group = panels.grouping(scene, by)
    if len(positions) > 2:
        raise ValueError(f"density draws one or two columns, not {len(positions)}. Use pairs.")
    ax = style.axes(ax)
    if len(positions) == 1:
        group = None if group in positions else group
        entries = panels.one_column(ax, scene, positions[0], group)
        entries += panels.group_entries(scene, group)
    else:
        x, y = positions
        entries = panels.two_columns(ax, scene, x, y, group)
        entries += panels.points(ax, scene, x, y, group, max_points)
    crowded = len(positions) == 2 and any(scene.scale(j).discrete for j in positions)
    style.legend(ax, entries, **style.placement(crowded))
    style.title(ax, given)
    return ax


def pairs(
    model: object,
    X: Table | None = None,
    columns: Columns = None,
    *,
    given: ByColumn | None = None,
    by: Hashable = None,
    limits: ByColumn | None = None,
    max_points: int = 1_000,
    axes: Axes | np.ndarray | None = None,
) -> np.ndarray:
    """Draw a square grid: the model below the diagonal, the data above, and both along it.

    Parameters
    ----------
    model : a fitted density, a marginal or a conditional
    X : table with the model's columns, optional
    columns : sequence of up to 12 columns, optional
        By default the first six that are neither given nor `by`.
    given, by, limits, max_points : optional
        As in `density`.
    axes : square array of unshared axes, optional

    Returns
    -------
    array of axes, of shape (columns, columns)

    Raises
    ------
    ValueError
        If there are too many columns, or `axes` has another shape.

    Examples
    --------
    >>> import tfde_em
    >>> X = tfde_em.datasets.make_toy("8gaussians", 200, random_state=0)
    >>> model = tfde_em.GMMDensity(2, random_state=0).fit(X)
    >>> tfde_em.plot.pairs(model, X).shape
    (2, 2)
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
    grid = np.atleast_2d(np.asarray(axes, dtype=object))
    if grid.shape != (count, count):
        raise ValueError(f"axes must have shape {(count, count)}, not {grid.shape}.")

    entries: style.Entries = []
    for (row, column), ax in np.ndenumerate(grid):
        x, y = positions[column], positions[row]
        if row == column:
            found = panels.one_column(ax, scene, x, group, alone=False)
            entries = max(entries, found, key=len)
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
        names = ["model (shaded below)", *["data (dots above)"] * scene.has_data, "exact value"]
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


def quantile_band(
    model: object,
    x: Hashable,
    y: Hashable,
    X: Table | None = None,
    *,
    coverage: float | Iterable[float] = (0.5, 0.9),
    given: ByColumn | None = None,
    by: Hashable = None,
    limits: ByColumn | None = None,
    max_points: int = 1_000,
    ax: Axes | None = None,
) -> Axes:
    """Draw the median of column `y` given column `x`, and central bands around it.

    Parameters
    ----------
    model : a fitted density, a marginal or a conditional
    x, y : columns
        `y` is numeric. The others are marginalised, unless they are `given`.
    X : table with the model's columns, optional
    coverage : float or sequence of floats
        The share of the mass in each band.
    given, by, limits, max_points : optional
        As in `density`.
    ax : matplotlib axes, optional

    Returns
    -------
    matplotlib axes

    Raises
    ------
    ValueError
        If `y` is categorical, or a coverage is not between 0 and 1.
    """
    scene = Scene(model, X, given, limits)
    first, second = scene.positions([x, y])
    group = panels.grouping(scene, by)
    across, up = scene.scale(first), scene.scale(second)
    if not isinstance(up, Numbers):
        raise ValueError(f"Column {y!r} is categorical, so it has no quantiles. Use density.")
    shares = coverage if arguments.is_sequence(coverage) else [coverage]
    shares = sorted((arguments.number("coverage", s, below=1) for s in shares), reverse=True)

    bins = across.bins(60 if across.heaped else 200)
    held = (across.masses(bins) > 0) & (bins.lengths > 0)
    values = across.points(bins)[held]
    pair = scene.marginal(first, second)
    levels = np.array([0.5, *(0.5 + side * share / 2 for share in shares for side in (-1, 1))])
    found = up.place(pair.quantiles(pair.posterior(np.c_[values, values], 1), 1, levels))
    # An atom or a discrete value gets a box of 80% of its bin, after a NaN that breaks the line.
    boxed = bins.atoms[held] | across.discrete
    boxes = bins.sides[held][boxed] @ np.array([[np.nan, 0.9, 0.1], [0, 0.1, 0.9]])
    places = np.r_[across.place(values[~boxed]), boxes.ravel()]
    curves = np.r_[found[~boxed], found[boxed].repeat(3, axis=0)]

    ax = style.axes(ax)
    colour = style.MODEL if group is None else style.NEUTRAL
    (median,) = ax.plot(places, curves[:, 0], color=colour, linewidth=2, zorder=4)
    entries: style.Entries = [(median, "median")]
    for k, share in enumerate(shares, 1):
        shade = style.tint(colour, 0.45 * k / max(len(shares), 2))
        band = ax.fill_between(places, curves[:, 2 * k - 1], curves[:, 2 * k], color=shade, lw=0)
        entries.insert(1, (band, f"central {100 * share:g}%"))
    entries += panels.points(ax, scene, first, second, group, max_points)
    across.dress(ax, "x")
    up.dress(ax, "y")
    style.legend(ax, entries, **style.placement(across.discrete))
    style.title(ax, given)
    return ax

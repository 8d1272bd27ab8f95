"""One column's quantiles as another varies."""

from collections.abc import Hashable, Iterable

import numpy as np
from matplotlib.axes import Axes

from tfde_em import arguments
from tfde_em.plot import panels, style
from tfde_em.plot.scales import Numbers
from tfde_em.plot.scene import Scene
from tfde_em.tables import ByColumn, Table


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
    (first, second) = scene.positions([x, y])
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
    # A value that stands alone gets a box, with a break before it.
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
    if scene.has_data:
        entries += panels.points(ax, scene, first, second, group, max_points)
        entries += panels.group_entries(scene, group)
    across.dress(ax, "x")
    up.dress(ax, "y")
    style.legend(ax, entries, **style.placement(across.discrete))
    style.title(ax, given)
    return ax

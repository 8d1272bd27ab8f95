"""One column's quantiles as another varies."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from tfde_em.distributions import queries
from tfde_em.estimators import arguments
from tfde_em.plot import panels, style
from tfde_em.plot.scales import Numbers
from tfde_em.plot.scene import Given, Limits, Scene


def quantile_band(
    model: Any,
    x: Any,
    y: Any,
    X: Any = None,
    *,
    coverage: Any = (0.5, 0.9),
    given: Given = None,
    by: Any = None,
    limits: Limits = None,
    max_points: int = 1_000,
    ax: Axes | None = None,
) -> Axes:
    """Draw the median of column `y` given column `x`, and a central band for each `coverage`.

    Columns that are not `given` are marginalised. The other arguments are those of `density`.
    """
    scene = Scene(model, X, given, limits)
    (first, second), group = scene.positions([x, y]), panels.grouping(scene, by)
    across, up = scene.scale(first), scene.scale(second)
    if not isinstance(up, Numbers):
        raise ValueError(f"Column {y!r} is categorical, so it has no quantiles. Use density.")
    shares = coverage if arguments.is_sequence(coverage) else [coverage]
    shares = sorted((arguments.number("coverage", s, below=1) for s in shares), reverse=True)

    values = across.grid(200) if isinstance(across, Numbers) else across.bins(0).points
    posterior = queries.posterior(scene.marginal(first, second), np.c_[values, values], 1)
    levels = np.array([0.5, *(0.5 + side * share / 2 for share in shares for side in (-1, 1))])
    places = across.place(values)
    curves = up.place(up.snap(queries.quantiles(posterior, levels, up.step)))
    if across.discrete:
        # A box for each value, with a break before the next.
        places = (places[:, None] + across.unit * np.array([-0.4, 0.4, np.nan])).ravel()
        curves = curves.repeat(3, axis=0)

    ax, colour = style.axes(ax), style.MODEL if group is None else style.NEUTRAL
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
    style.legend(ax, entries, **style.placement(not isinstance(across, Numbers)))
    style.title(ax, given)
    return ax

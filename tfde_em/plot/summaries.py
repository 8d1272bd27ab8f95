"""Which columns depend on each other, and which have changed."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.patches import Patch

from tfde_em import arguments
from tfde_em.analysis.summary import Row, format_value
from tfde_em.arrays import Floats, Integers
from tfde_em.plot import style
from tfde_em.plot.scene import Columns, Scene, density_of
from tfde_em.tables import ByColumn, Table

_MOST_COLUMNS = 40  # drawn by default
_MOST_WRITTEN = 16  # columns whose values fit in their cells


def dependence(
    model: object, columns: Columns = None, *, given: ByColumn | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the mutual information of each pair of columns as a shaded table.

    Parameters
    ----------
    model : a fitted density, a marginal or a conditional
    columns : sequence of columns, optional
        By default all, in the order of `columns_`; of over 40, the 40 most dependent.
    given : event, optional
        The model is conditioned on it.
    ax : matplotlib axes, optional

    Returns
    -------
    matplotlib axes

    Raises
    ------
    ValueError
        If a column is unknown, repeated or given one value.
    """
    scene = Scene(model, None, given, None)
    positions = scene.free if columns is None else scene.positions(columns)
    nats = scene.density(*positions).dependence()
    label = "mutual information (nats)"
    kept = _most_dependent(nats) if columns is None else np.arange(len(nats))
    if len(kept) < len(nats):
        label += f", the {len(kept)} most dependent of {len(nats)} columns"
    nats, count = nats[np.ix_(kept, kept)], len(kept)
    names = [style.shorten(scene.schema.labels[positions[k]], 24) for k in kept]

    side = 2.6 + min(0.4 * count, 6.5)
    ax = style.axes(ax, side, side + 1.2)
    shades = LinearSegmentedColormap.from_list("", ["white", style.MODEL])
    # A square root keeps weak ties visible beside a column that repeats another.
    norm = PowerNorm(0.5, 0, max(nats.max(), 0.05))
    pairs = np.ma.masked_where(np.eye(count, dtype=bool), nats)
    image = ax.imshow(pairs, shades.with_extremes(bad=style.BARS), norm)
    ax.figure.colorbar(image, ax=ax, label=label, shrink=0.8)
    size = "x-small" if count > _MOST_WRITTEN else "medium"
    look: style.Look = style.LITERAL | {"fontsize": size}
    ax.set_xticks(range(count), names, rotation=45, ha="right", rotation_mode="anchor", **look)
    ax.set_yticks(range(count), names, **look)
    ax.spines[:].set_visible(False)
    for row, column in np.argwhere(nats >= 0.005).tolist() if count <= _MOST_WRITTEN else ():
        value = nats[row, column]
        look = {"color": "white" if norm(value) > 0.7 else style.POINTS, "fontsize": "x-small"}
        ax.text(column, row, f"{value:.2f}", ha="center", va="center", **look)
    style.title(ax, given)
    return ax


def _most_dependent(nats: Floats) -> Integers:
    return np.sort(np.argsort(-nats.max(axis=1), kind="stable")[:_MOST_COLUMNS])


def drift(
    model: object,
    X: Table,
    reference: Table,
    *,
    level: float = 0.05,
    top: int = 20,
    ax: Axes | None = None,
) -> Axes:
    """Draw the size of each column's drift, with its p-value and the change that was found.

    Parameters
    ----------
    model : a fitted density, or a model that holds one
    X, reference : tables with the model's columns
        As for the model's `drift`.
    level : float
        The chance that any bar is red when nothing has changed.
    top : int
        The most columns to draw: the red ones first, and then by size.
    ax : matplotlib axes, optional

    Returns
    -------
    matplotlib axes

    Raises
    ------
    ValueError
        If `level` is not between 0 and 1, or the tables' columns are not the model's.

    Examples
    --------
    >>> import tfde_em
    >>> X = tfde_em.datasets.make_toy("8gaussians", 600, random_state=0)
    >>> model = tfde_em.GMMDensity(2, random_state=0).fit(X[:200])
    >>> ax = tfde_em.plot.drift(model, X[200:400] + [0, 3], X[400:])
    """
    level = arguments.number("level", level, below=1)
    top = arguments.whole_number("top", top)
    found = density_of(model).drift(X, reference)
    changed = {name: row["p_value"] < level / len(found) for name, row in found.items()}
    names = sorted(found, key=lambda name: (not changed[name], -found[name]["size"]))[:top]

    ax = style.axes(ax, 1.5 + 0.32 * len(names))
    sizes = [found[name]["size"] for name in names]
    colours = [style.ACCENT if changed[name] else style.BARS for name in names]
    notes = [_finding(found[name], changed[name]) for name in names]
    style.bars(ax, list(map(style.shorten, names)), sizes, colours, notes)
    ax.set_xlabel("size of the change, in standard deviations")
    ax.set_xlim(0, 1.05 * max(*sizes, 0.2))
    entries: style.Entries = [
        (Patch(color=style.ACCENT), "changed"),
        (Patch(color=style.BARS), "within chance"),
    ]
    style.legend(ax, entries, loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    return ax


def _finding(row: Row, changed: bool) -> str:
    text = "p < 1e-99" if row["p_value"] < 1e-99 else f"p = {format_value(row['p_value'], 2)}"
    return f"{text}: {style.shorten(row['change'])}" if changed else text

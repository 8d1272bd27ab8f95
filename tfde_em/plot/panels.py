"""Draw a scene's model and rows on one axes. Each function returns its legend entries."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, LinearSegmentedColormap, ListedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from tfde_em.arrays import Floats
from tfde_em.estimators import arguments
from tfde_em.plot import style
from tfde_em.plot.scales import Bins, Levels
from tfde_em.plot.scene import Scene, thin
from tfde_em.plot.style import Entries

_SHARES = (0.99, 0.95, 0.8, 0.5)
_STRENGTHS = (0.12, 0.26, 0.44, 0.66)
_CURVE_BINS = 240
_GRID_BINS = 120


def grouping(scene: Scene, by: Any) -> int | None:
    """The position of the column whose categories get a colour each."""
    if by is None:
        return None
    (position,) = scene.positions([by])
    if not 0 < scene.schema.levels[position] <= len(style.GROUPS):
        raise ValueError(
            f"by must be a categorical column of at most {len(style.GROUPS)} levels, not {by!r}."
        )
    return position


def group_entries(scene: Scene, by: int | None) -> Entries:
    if by is None:
        return []
    # A bare True or 3 would not say what it is a value of.
    names = [
        style.shorten(level) if isinstance(level, str) else f"{scene.schema.labels[by]} = {level}"
        for level in scene.schema.columns[by].levels
    ]
    return [
        (Line2D([], [], color=colour, marker="o", linestyle=""), name)
        for name, colour in zip(names, style.GROUPS, strict=False)
    ]


def one_column(ax: Axes, scene: Scene, x: int, by: int | None) -> Entries:
    """The model's curve, or a dot for each value, over a histogram."""
    scale, observed = scene.scale(x), scene.observed(x)[:, x]
    fine = scale.bins(_CURVE_BINS)
    coarse = scale.bins(int(np.clip(1.6 * len(observed) ** 0.5, 10, 60)), aligned=True)

    def heights(masses: Floats, bins: Bins) -> Floats:
        return masses * scale.unit / np.diff(bins.edges)

    look: dict[str, Any] = {"marker": "o", "markersize": 5, "ls": ""} if scale.discrete else {}
    colour, curve = style.MODEL if by is None else style.POINTS, heights(fine.masses, fine)
    entries: Entries = [(ax.plot(fine.centres, curve, color=colour, **look)[0], "model")]
    if by is not None and by != x:
        groups = scene.joint(x, by, fine, scene.scale(by).bins(0))
        for masses, colour in zip(groups, style.GROUPS, strict=False):
            ax.plot(fine.centres, heights(masses, fine), color=colour, linewidth=1.2, **look)

    # A needle in the curve must not flatten everything else.
    top = min(curve.max(), 2 * heights(coarse.masses, coarse).max())
    if scene.has_data:
        places = scale.place(observed)
        counts = np.histogram(places[~np.isnan(places)], coarse.edges)[0]
        bars = heights(counts / max(len(observed), 1), coarse)
        widths = np.diff(coarse.edges) * (0.8 if scale.discrete else 1)
        ax.bar(coarse.centres, bars, widths, color=style.BARS, linewidth=0)
        entries.append((Patch(color=style.BARS), scene.visible(x)[1]))
        top = max(top, bars.max())
    elif scale.discrete:
        ax.vlines(fine.centres, 0, curve, color=style.BARS, zorder=1)
    scale.dress(ax, "x")
    ax.set(ylabel=scale.measure, ylim=(0, 1.08 * top or 1))
    return entries


def two_columns(ax: Axes, scene: Scene, x: int, y: int, by: int | None) -> Entries:
    """The model as regions of highest density, violins, or a table of probabilities."""
    scales = scene.scale(x), scene.scale(y)
    across, up = (scale.bins(_GRID_BINS) for scale in scales)
    masses, colour = scene.joint(x, y, across, up), style.MODEL if by is None else style.NEUTRAL
    categorical = [isinstance(scale, Levels) for scale in scales]
    if all(categorical):
        shades = LinearSegmentedColormap.from_list("", ["white", style.tint(colour, 0.7)])
        ax.pcolormesh(across.edges, up.edges, masses, cmap=shades, vmin=0)
        label = f"model (darkest: {masses.max():.0%})"
        entries: Entries = [(Patch(color=shades(1.0)), label)]
    elif categorical[0]:
        entries = _violins(ax.fill_betweenx, up, masses.T, scales[1].discrete, colour)
    elif categorical[1]:
        entries = _violins(ax.fill_between, across, masses, scales[0].discrete, colour)
    else:
        entries = _regions(ax, across, up, masses, any(s.discrete for s in scales), colour)
    scales[0].dress(ax, "x")
    scales[1].dress(ax, "y")
    return entries


def _violins(fill: Any, bins: Bins, masses: Floats, stepped: bool, colour: str) -> Entries:
    places = bins.centres
    if stepped:
        places, masses = bins.edges.repeat(2)[1:-1], masses.repeat(2, axis=1)
    look: dict[str, Any] = {
        "facecolor": style.tint(colour, 0.3),
        "edgecolor": colour,
        "linewidth": 0.6,
    }
    for level, row in enumerate(masses):
        half = 0.45 * row / (row.max() or 1)
        fill(places, level - half, level + half, where=half > 0.002, **look)
    return [(Patch(**look), "model, within each category")]


def _regions(
    ax: Axes, across: Bins, up: Bins, masses: Floats, stepped: bool, colour: str
) -> Entries:
    # Each bin gets the mass of the bins that are denser, so bands of it hold known shares.
    order = np.argsort(-masses, axis=None)
    denser = np.empty(masses.size)
    denser[order] = masses.ravel()[order].cumsum() - masses.ravel()[order]
    # What lies off the axes must not shade their empty parts.
    denser = denser.reshape(masses.shape) / (masses.sum() or 1)
    bounds, tints = [-1, *_SHARES[::-1]], [style.tint(colour, s) for s in _STRENGTHS[::-1]]
    if stepped:
        inside = np.ma.masked_greater_equal(denser, _SHARES[0])
        norm = BoundaryNorm(bounds, len(tints))
        ax.pcolormesh(across.edges, up.edges, inside, cmap=ListedColormap(tints), norm=norm)
    else:
        # Repeating the outer bins carries the regions to the edges of the axes.
        xs, ys = (np.r_[bins.edges[0], bins.centres, bins.edges[-1]] for bins in (across, up))
        ax.contourf(xs, ys, np.pad(denser, 1, "edge"), bounds, colors=tints)
    shares = ", ".join(f"{100 * share:g}" for share in _SHARES[::-1])
    return [(Patch(color=tints[1]), f"model: {shares}%")]


def points(ax: Axes, scene: Scene, x: int, y: int, by: int | None, most: int) -> Entries:
    """The rows as dots, jittered along an axis of few values."""
    most = arguments.whole_number("max_points", most)
    if not scene.has_data:
        return []
    rows, name = scene.visible(x, y)
    rng = np.random.default_rng(0)
    rows = rng.permutation(rows[thin(len(rows), most)])  # so that no group covers another
    places = []
    for position in (x, y):
        scale = scene.scale(position)
        jitter = rng.uniform(-0.25, 0.25, len(rows)) * scale.unit * scale.discrete
        places.append(scale.place(rows[:, position]) + jitter)
    colours: Any = style.POINTS
    if by is not None:
        codes = np.nan_to_num(rows[:, by], nan=-1).astype(int)
        colours = np.array([*style.GROUPS, style.POINTS])[codes].tolist()
    inches = ax.bbox.width / ax.figure.dpi
    size = float(np.clip(60 * inches / (len(rows) + 1) ** 0.5, 2, 14))
    alpha = 0.85 if by is not None else 0.65 if len(rows) < 500 else 0.4
    ax.scatter(places[0], places[1], size, color=colours, alpha=alpha, linewidths=0, zorder=3)
    return [(Line2D([], [], color=style.POINTS, marker=".", linestyle=""), name)]

"""Draw a scene's model and rows on one axes. Each function returns its legend entries."""

import itertools
from collections.abc import Hashable
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, LinearSegmentedColormap, ListedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.typing import ColorType

from tfde_em import arguments
from tfde_em.arrays import Floats
from tfde_em.data.sampling import sample_rows
from tfde_em.plot import style
from tfde_em.plot.scales import Bins, Levels, Scale
from tfde_em.plot.scene import Scene
from tfde_em.plot.style import Entries, Entry, Look

_SHARES = (0.5, 0.8, 0.95, 0.99)  # of the mass, in nested regions
_STRENGTHS = (0.66, 0.44, 0.26, 0.12)  # of their colours
_CURVE_BINS = 240
_GRID_BINS = 120
_HEAPED_BINS = 30  # few, so that each takes in a heap and the trough beside it
_MOST_VIOLINS = 12  # along a number


def grouping(scene: Scene, by: Hashable) -> int | None:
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
    """One for each level of `by` that the model allows."""
    if by is None:
        return []
    # A bare True or 3 would not say what it is a value of.
    names = [
        style.shorten(level) if isinstance(level, str) else f"{scene.schema.labels[by]} = {level}"
        for level in scene.schema.columns[by].levels
    ]
    return [(_dot(style.GROUPS[code]), names[code]) for code in map(int, scene.scale(by).singles)]


def _dot(colour: str, marker: str = "o") -> Line2D:
    return Line2D([], [], color=colour, marker=marker, linestyle="")


def one_column(ax: Axes, scene: Scene, x: int, by: int | None, alone: bool = True) -> Entries:
    """The model over a histogram. Atoms are stems, with an axis of their own if it is `alone`."""
    scale = scene.scale(x)
    observed = scene.observed(x)[:, x]
    count = int(np.clip(1.6 * len(observed) ** 0.5, 10, 60)) if scene.has_data else 60
    coarse = scale.bins(count)
    fine = coarse if scale.heaped else scale.bins(_CURVE_BINS)
    parts = [(scale.masses(fine), style.MODEL if by is None else style.POINTS)]
    if by is not None and by != x:
        groups = scene.joint(by, x, scene.scale(by).bins(0), fine)
        parts += zip(groups, [style.GROUPS[int(k)] for k in scene.scale(by).singles], strict=True)
    shares = coarse.histogram(observed) / max(len(observed), 1)

    def peak(masses: Floats, bins: Bins) -> float:
        return float(np.nanmax((masses / bins.lengths)[~bins.atoms], initial=0))

    # A narrow peak in the curve must not flatten everything else.
    top = min(peak(parts[0][0], fine), 2 * peak(scale.masses(coarse), coarse))
    top = max(top, peak(shares, coarse)) or 1.0
    atoms = fine.atoms
    tallest = max(parts[0][0][atoms].max(initial=0), shares[coarse.atoms].max(initial=0))
    rise = top / (tallest or 1)  # the height of a stem of probability 1

    for k, (masses, colour) in enumerate(parts):
        places, heights = fine.curve(masses, scale.heaped and not scale.discrete)
        look: Look = {"linewidth": 1.2 if k else 1.5}
        if scale.discrete:
            look = {"marker": "o", "markersize": 5, "linestyle": ""}
        line = ax.plot(places, heights, color=colour, **look)[0]
        if not k:
            entries: Entries = [(line, "model")]
        if atoms.any():
            stems = rise * masses[atoms]
            colour = colour if k else style.ACCENT
            ax.scatter(fine.centres[atoms], stems, 16 if k else 36, color=colour, zorder=4)
    if scene.has_data:
        _bars(ax, scale, coarse, np.nan_to_num(shares / coarse.lengths), style.BARS, rise)
        entries.append((Patch(color=style.BARS), scene.visible(x)[1]))
    elif scale.discrete:
        _bars(ax, scale, coarse, parts[0][0], style.tint(parts[0][1], 0.3), rise)
    scale.dress(ax, "x")
    if atoms.any():
        entries.append(_stems(ax, fine.centres[atoms], parts[0][0][atoms], rise, alone))
    ax.set(ylabel=scale.measure, ylim=(0, (1.15 if atoms.any() else 1.08) * top))
    return entries


def _bars(
    ax: Axes, scale: Scale, bins: Bins, heights: Floats, colour: ColorType, rise: float
) -> None:
    widths = np.diff(bins.sides)[:, 0] * (0.8 if scale.discrete else 1)
    colours = [style.tint(style.ACCENT, 0.25) if atom else colour for atom in bins.atoms]
    heights = np.where(bins.atoms, rise * heights, heights)
    ax.bar(bins.centres, heights, widths, color=colours, linewidth=0)


def _stems(ax: Axes, places: Floats, chances: Floats, rise: float, alone: bool) -> Entry:
    ax.vlines(places, 0, rise * chances, color=style.ACCENT, zorder=3)
    look: Look = {"color": style.ACCENT, "fontsize": "small", "ha": "center"}
    # A label needs a tenth of the axes to itself.
    near = np.abs(places[:, None] - places) < 0.1 * np.ptp(ax.get_xlim())
    clear = ~(near & (chances[:, None] < chances)).any(axis=1)
    for place, chance in zip(places[clear].tolist(), chances[clear].tolist(), strict=True):
        text = style.percent(chance)
        ax.annotate(text, (place, rise * chance), (0, 5), textcoords="offset points", **look)
    if alone:
        maps = partial(np.multiply, 1 / rise), partial(np.multiply, rise)
        side = ax.secondary_yaxis("right", functions=maps)
        side.yaxis.set_major_formatter(lambda share, _: style.percent(share, 3))
        side.set_ylabel("probability of an exact value")
        side.set_color(style.ACCENT)
    return _dot(style.ACCENT), "exact value"


def two_columns(ax: Axes, scene: Scene, x: int, y: int, by: int | None) -> Entries:
    """The model as regions of highest density, violins, or a table of probabilities."""
    scales = scene.scale(x), scene.scale(y)
    across, up = (scale.bins(_HEAPED_BINS if scale.heaped else _GRID_BINS) for scale in scales)
    masses = scene.joint(x, y, across, up)
    colour = style.MODEL if by is None else style.NEUTRAL
    stepped = [scale.discrete or scale.heaped for scale in scales]
    grouped = [isinstance(scale, Levels) for scale in scales]
    if not any(grouped):
        sizes = zip(scales, (across, up), strict=True)
        grouped = [scale.discrete and len(bins.sides) <= _MOST_VIOLINS for scale, bins in sizes]
    if all(grouped):
        shades = LinearSegmentedColormap.from_list("", [(1.0, 1.0, 1.0), style.tint(colour, 0.7)])
        _shade(ax, across.sides, up.sides, masses, {"cmap": shades, "vmin": 0})
        entries: Entries = [(Patch(color=shades(1.0)), f"model (darkest: {masses.max():.0%})")]
    elif grouped[0]:
        entries = _violins(ax, True, across, up, masses, stepped[1], colour)
    elif grouped[1]:
        entries = _violins(ax, False, up, across, masses.T, stepped[0], colour)
    else:
        entries = _regions(ax, across, up, masses, any(stepped), colour)
    scales[0].dress(ax, "x")
    scales[1].dress(ax, "y")
    return entries


def _shade(ax: Axes, across: Floats, up: Floats, values: Floats, look: Look) -> None:
    """Colour (x, y) cells by their sides, which need not touch. NaN is clear."""
    spaced = np.full((2 * len(across) - 1, 2 * len(up) - 1), np.nan)
    spaced[::2, ::2] = values
    ax.pcolormesh(across.ravel(), up.ravel(), spaced.T, **look)


def _violins(
    ax: Axes, upright: bool, groups: Bins, bins: Bins, masses: Floats, stepped: bool, colour: str
) -> Entries:
    fill, lines = (ax.fill_betweenx, ax.hlines) if upright else (ax.fill_between, ax.vlines)
    look: Look = {"facecolor": style.tint(colour, 0.3), "edgecolor": colour, "linewidth": 0.6}
    for middle, room, row in zip(groups.centres, np.diff(groups.sides), masses, strict=True):
        places, heights = bins.curve(row, stepped)
        heights /= heights.max() or 1
        half = 0.45 * room * heights
        fill(places, middle - half, middle + half, where=heights > 0.005, **look)
        if bins.atoms.any():
            half = 0.45 * room * row[bins.atoms] / (row.sum() or 1)
            bar: Look = {"color": style.ACCENT, "linewidth": 3, "zorder": 4}
            lines(bins.centres[bins.atoms], middle - half, middle + half, **bar)
    entries: Entries = [(Patch(**look), "model, within each category")]
    if bins.atoms.any():
        entries.append((Line2D([], [], **bar), "exact value (full width: 100%)"))
    return entries


def _denser(masses: Floats, areas: Floats) -> Floats:
    """Each bin's share of the mass in the denser bins, so that bands of it hold known shares."""
    order = np.argsort(-np.nan_to_num(masses / areas), axis=None)
    denser = np.empty(masses.size)
    denser[order] = masses.ravel()[order].cumsum() - masses.ravel()[order]
    return denser.reshape(masses.shape) / masses.sum() if masses.any() else np.ones(masses.shape)


def _regions(
    ax: Axes, across: Bins, up: Bins, masses: Floats, stepped: bool, colour: str
) -> Entries:
    """An atom is a strip, whose regions hold shares of its own mass."""
    bounds = [-1, *_SHARES]
    areas = np.outer(across.lengths, up.lengths)
    shares = ", ".join(f"{100 * share:g}" for share in _SHARES)
    entries: Entries = [(Patch(color=style.tint(colour, _STRENGTHS[1])), f"model: {shares}%")]
    x_parts, y_parts = (
        [np.flatnonzero(~bins.atoms), *np.flatnonzero(bins.atoms)[:, None]] for bins in (across, up)
    )
    for (i, xs), (j, ys) in itertools.product(enumerate(x_parts), enumerate(y_parts)):
        own = masses[np.ix_(xs, ys)]
        denser = _denser(own, areas[np.ix_(xs, ys)])
        tints = [style.tint(style.ACCENT if i or j else colour, s) for s in _STRENGTHS]
        if i and j:
            place = across.centres[xs[0]], up.centres[ys[0]]
            ax.plot(*place, "o", color=style.ACCENT, markersize=20 * own.item() ** 0.5, zorder=4)
        elif i or j or stepped:
            look = {"cmap": ListedColormap(tints), "norm": BoundaryNorm(bounds, len(tints))}
            inside = np.where(denser < _SHARES[-1], denser, np.nan)
            _shade(ax, across.sides[xs], up.sides[ys], inside, look)
        else:
            # Repeating the outer bins carries the regions to their edges.
            x, y = (
                np.r_[sides[0, 0], sides.mean(axis=1), sides[-1, 1]]
                for sides in (across.sides[xs], up.sides[ys])
            )
            ax.contourf(x, y, np.pad(denser.T, 1, "edge"), bounds, colors=tints)
    if across.atoms.any() or up.atoms.any():
        exact = style.percent(masses[across.atoms[:, None] | up.atoms].sum())
        entries.append((Patch(color=style.tint(style.ACCENT, 0.5)), f"exact values: {exact}"))
    return entries


def points(ax: Axes, scene: Scene, x: int, y: int, by: int | None, most: int) -> Entries:
    """The rows as dots in the colours of their groups, jittered along an axis of few values."""
    most = arguments.whole_number("max_points", most)
    if not scene.has_data:
        return []
    rows, name = scene.visible(x, y)
    rng = np.random.default_rng(0)
    rows = rng.permutation(rows[sample_rows(len(rows), most)])  # so that no group covers another
    places = []
    for position in (x, y):
        scale = scene.scale(position)
        jitter = rng.uniform(-0.25, 0.25, len(rows)) * scale.spacing * scale.discrete
        places.append(scale.place(rows[:, position]) + jitter)
    colours = [style.POINTS]
    if by is not None:
        codes = np.nan_to_num(rows[:, by], nan=-1).astype(int)
        colours = np.array([*style.GROUPS, style.POINTS])[codes].tolist()
    inches = ax.bbox.width / ax.figure.dpi
    size = float(np.clip(60 * inches / (len(rows) + 1) ** 0.5, 2, 14))
    alpha = 0.85 if by is not None else 0.65 if len(rows) < 500 else 0.4
    ax.scatter(places[0], places[1], size, color=colours, alpha=alpha, linewidths=0, zorder=3)
    return [(_dot(style.POINTS, "."), name), *group_entries(scene, by)]

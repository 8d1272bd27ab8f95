"""Ranked bars: the odd cells of a row, the columns that drifted, and a synthesizer's errors."""

import math
import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.typing import ColorType
from numpy.typing import ArrayLike

from tfde_em import arguments
from tfde_em.analysis.summary import Row, format_value
from tfde_em.estimators.queries import Queries
from tfde_em.fitted.outside import WARNING
from tfde_em.plot import style
from tfde_em.plot.scene import density_of
from tfde_em.tables import Cell, count_rows, take_rows
from tfde_em.tables.dtypes import NUMBERS, TIMES
from tfde_em.tables.sources import ALL, Source, Table, open_table

_RARE = -math.log(0.01)  # the surprise of one cell in a hundred
_LONGEST = 40.0  # a longer bar is cut, so that the others stay visible


class Surprising(Protocol):
    """A density, or a detector with surprises of its own."""

    def surprise(self, X: Table) -> Table: ...


def blame(
    model: Surprising, X: Table, row: int = 0, *, top: int = 12, ax: Axes | None = None
) -> Axes:
    """Draw the largest values of `model.surprise` in one row.

    Beside each cell stands what the density expects there, given the rest of the row: the central
    90% of a number, or the likeliest category. Missing cells are left out.

    Parameters
    ----------
    model : a fitted density, or a model that holds one
    X : table with the model's columns, or one row
    row : int
        A position in `X`.
    top : int
        The most cells to draw.
    ax : matplotlib axes, optional

    Returns
    -------
    matplotlib axes

    Raises
    ------
    ValueError
        If `X` has no such row, or the row has no observed cell.

    Examples
    --------
    >>> import tfde_em
    >>> X = tfde_em.datasets.make_toy("8gaussians", 200, random_state=0)
    >>> model = tfde_em.GMMDensity(2, random_state=0).fit(X)
    >>> ax = tfde_em.plot.blame(model, [[0.0, 50.0]])
    """
    fitted = density_of(model)
    top = arguments.whole_number("top", top)
    n_rows = count_rows(X)
    if arguments.whole_number("row", row, -n_rows) >= n_rows:
        raise ValueError(f"row must be a position among the {n_rows} rows of X, not {row}.")
    one = take_rows(X, np.array([row % n_rows]))
    source = open_table(one)
    surprises = open_table(model.surprise(one)).numbers(ALL)[0]
    order = np.argsort(-surprises, kind="stable")[: min(top, np.sum(~np.isnan(surprises)))]
    if not len(order):
        raise ValueError(f"Row {row} has no observed cell.")
    named = source.names is not None and fitted.model_.schema.names is not None
    columns = [source.label(j) if named or isinstance(X, Mapping) else j for j in order.tolist()]

    values = surprises[order]
    colours = [style.ACCENT if value > _RARE else style.MODEL for value in values]
    names = [
        f"{style.shorten(column)} = {_cell(source, j)}"
        for column, j in zip(columns, order.tolist(), strict=True)
    ]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", WARNING)  # the plot is there to show such values
        notes = [f"expected {_expected(fitted, one, column)}" for column in columns]
    ax = _bars(ax, names, np.minimum(values, _LONGEST), colours, notes)
    for height, value in enumerate(values[values > _LONGEST]):
        ax.text(_LONGEST / 2, height, f"{value:.3g} ▸ ", color="white", ha="center", va="center")
    ax.axvline(_RARE, color=style.NEUTRAL, linestyle=":", linewidth=1)
    ax.text(_RARE, 1.01, "1 in 100", transform=ax.get_xaxis_transform(), ha="center", **style.NOTE)
    ax.set_xlabel("surprise: −log tail probability")
    ax.set_xlim(0, 1.05 * np.clip(values[0], _RARE, _LONGEST))
    return ax


def _cell(source: Source, position: int) -> str:
    kind = source.dtype(position).kind
    if kind in NUMBERS:
        return format_value(source.numbers(ALL, [position])[0, 0], 7)
    if kind in TIMES:
        return format_value(source.times(ALL, position)[0])
    codes, labels = source.labels(ALL, position)
    return style.shorten(labels[codes[0]])


def _expected(fitted: Queries, row: Table, column: Hashable) -> str:
    if levels := fitted.categories_.get(column):
        return style.shorten(levels[fitted.probabilities(row, column).argmax()])
    low, high = fitted.quantile(row, column, [0.05, 0.95])[0]
    if low == high:
        return format_value(low, 7)
    digits = 3
    if isinstance(low, float):  # enough to tell the ends apart
        digits = max(digits, 2 + int(math.log10(max(abs(low), abs(high)) / (high - low))))
    return f"{format_value(low, digits)} to {format_value(high, digits)}"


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

    sizes = [found[name]["size"] for name in names]
    colours = [style.ACCENT if changed[name] else style.BARS for name in names]
    notes = [_finding(found[name], changed[name]) for name in names]
    entries: style.Entries = [
        (Patch(color=style.ACCENT), "changed"),
        (Patch(color=style.BARS), "within chance"),
    ]
    ax = _bars(ax, list(map(style.shorten, names)), sizes, colours, notes, entries)
    ax.set_xlabel("size of the change, in standard deviations")
    ax.set_xlim(0, 1.05 * max(*sizes, 0.2))
    return ax


def _finding(row: Row, changed: bool) -> str:
    text = "p < 1e-99" if row["p_value"] < 1e-99 else f"p = {format_value(row['p_value'], 2)}"
    return f"{text}: {style.shorten(row['change'])}" if changed else text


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

    mark: style.Look = {"color": style.POINTS, "marker": "|", "markersize": 11, "linestyle": ""}
    entries: style.Entries = [
        (Patch(color=dark), "column"),
        (Patch(color=light), "pair"),
        (Line2D([], [], **mark), "by chance"),
    ]
    ax = _bars(ax, names, [row["distance"] for row in rows], colours, entries=entries)
    ax.plot([row["by chance"] for row in rows], range(len(rows)), **mark)
    kept = sum(row["drawn"] == 1 for row in report["rules"].values())
    ax.set(
        xlabel=f"distance from the real rows, from 0 to 1\ncloseness {report['closeness']:.2f}; "
        f"{kept} of {len(report['rules'])} rules kept",
        xlim=(0, None),
    )
    return ax


def _worst(rows: Mapping[Cell, Row], top: int) -> dict[Cell, Row]:
    names = sorted(rows, key=lambda name: rows[name]["by chance"] - rows[name]["distance"])
    return {name: rows[name] for name in names[:top]}


def _bars(
    ax: Axes | None,
    names: list[str],
    lengths: ArrayLike,
    colours: Sequence[ColorType],
    notes: Sequence[str] = (),
    entries: style.Entries | None = None,
) -> Axes:
    """Bars from the top down, with names on the left, notes on the right and a legend above."""
    ax = style.axes(ax, 1.4 + 0.32 * len(names))
    heights = range(len(names))
    ax.barh(heights, lengths, 0.7, color=colours)
    ax.set_yticks(heights, names, **style.LITERAL)
    ax.set_ylim(max(len(names), 1) - 0.5, -0.5)
    for height, note in enumerate(notes):
        ax.text(1.02, height, note, transform=ax.get_yaxis_transform(), va="center", **style.NOTE)
    if entries:
        style.legend(ax, entries, loc="lower left", bbox_to_anchor=(0, 1), ncols=len(entries))
    return ax

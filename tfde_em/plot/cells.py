"""Which cells make a row odd."""

import math
import warnings
from collections.abc import Hashable, Mapping
from typing import Protocol

import numpy as np
from matplotlib.axes import Axes

from tfde_em import arguments
from tfde_em.analysis.summary import format_value
from tfde_em.estimators.queries import Queries
from tfde_em.fitted.outside import WARNING
from tfde_em.plot import style
from tfde_em.plot.scene import density_of
from tfde_em.tables import count_rows, take_rows
from tfde_em.tables.dtypes import NUMBERS, TIMES
from tfde_em.tables.sources import ALL, Source, Table, open_table

_RARE = -math.log(0.01)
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

    ax = style.axes(ax, 1.3 + 0.32 * len(order))
    values = surprises[order]
    colours = [style.ACCENT if value > _RARE else style.MODEL for value in values]
    names = [
        f"{style.shorten(column)} = {_cell(source, j)}"
        for column, j in zip(columns, order.tolist(), strict=True)
    ]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", WARNING)  # the plot is there to show such values
        notes = [f"expected {_expected(fitted, one, column)}" for column in columns]
    bars = style.bars(ax, names, np.minimum(values, _LONGEST), colours, notes)
    cut = [f"{value:.3g} ▸ " if value > _LONGEST else "" for value in values]
    ax.bar_label(bars, cut, label_type="center", color="white")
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

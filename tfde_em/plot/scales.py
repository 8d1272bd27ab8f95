"""One column along one axis: its range, bins, coordinates and ticks.

Values are as in a raw block, and places are coordinates on the axis. An atom is a point mass, which
is drawn apart. A heap is a round number that rounding has made likelier than its neighbours.
"""

import datetime as dt
import math
from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.distributions.queries.quantised import Quantised
from tfde_em.plot.style import LITERAL, Look, shorten
from tfde_em.tables.column import Column
from tfde_em.tables.dtypes import DAY, NANOSECONDS

_MOST_LEVELS = 30
_MOST_STEPS = 40  # a grid with fewer is drawn value by value
_LEAST_HEAP = 2e-3  # a heap of less mass does not disturb a curve
_UNIT_NAMES = "day", "hour", "minute", "second", "millisecond", "microsecond", "nanosecond"
_UNITS = dict(zip(NANOSECONDS.values(), _UNIT_NAMES, strict=True))
_NOTHING_GIVEN = np.full((1, 1), np.nan)


class Bins(NamedTuple):
    """Intervals of an axis in order, and then a bin for each atom, whose mass they leave out."""

    sides: Floats  # (bin, 2) on the axis
    lengths: Floats  # what turns each bin's mass into its height
    atoms: Booleans
    cuts: Floats  # values at the ends of pieces: an atom cuts its interval in two
    owners: Integers  # each piece's bin, or -1

    @property
    def centres(self) -> Floats:
        return self.sides.mean(axis=1)

    def curve(self, masses: Floats, stepped: bool) -> tuple[Floats, Floats]:
        """The places and heights of a line over the bins, without the atoms."""
        drawn = ~self.atoms & (self.lengths > 0)
        heights = (masses / self.lengths)[drawn]
        if stepped:
            return self.sides[drawn].ravel(), heights.repeat(2)
        return self.centres[drawn], heights

    def gather(self, pieces: Floats) -> Floats:
        """Amounts by (..., piece) as amounts by (..., bin)."""
        return pieces @ (self.owners[:, None] == np.arange(len(self.sides)))

    def histogram(self, values: Floats) -> Floats:
        return self.gather(np.histogram(values, self.cuts)[0].astype(np.float64))


class Scale(ABC):
    label: str
    marginal: Quantised  # of this column alone
    discrete: bool  # whether each value has a bin to itself
    heaped = False  # whether bins must be wide enough to even out heaps
    singles: Floats  # the values that have a bin to themselves: all if discrete, or the atoms
    limits: tuple[float, float]  # on the axis
    spacing = 1.0  # the room on the axis of each discrete value
    measure = "probability"
    _tolerance = 0.25  # a value this near a single one counts as it

    @abstractmethod
    def place(self, values: Floats) -> Floats:
        """Values as coordinates on the axis."""

    @abstractmethod
    def masses_given(self, bins: Bins, joint: Quantised, rows: Floats) -> Floats:
        """(row, bin), given the rest of each row. This column is the last of `joint`."""

    @abstractmethod
    def _set_ticks(self, axis: Axis) -> None: ...

    def bins(self, count: int) -> Bins:
        """About `count` bins, or one for each discrete value."""
        return self._single_bins(self.singles, self.spacing)

    def points(self, bins: Bins) -> Floats:
        """A value in the middle of each bin's mass."""
        return self.singles

    def masses(self, bins: Bins) -> Floats:
        return self.masses_given(bins, self.marginal, _NOTHING_GIVEN)[0]

    def _single_bins(self, values: Floats, width: float = 0.0) -> Bins:
        """A bin for each value, of this width on the axis."""
        count, half = len(values), self._tolerance + np.spacing(np.abs(values))
        owners = np.column_stack([np.arange(count), np.full(count, -1)]).ravel()[:-1]
        cuts = np.column_stack([values - half, values + half]).ravel()
        sides = self.place(values)[:, None] + [-width / 2, width / 2]
        return Bins(sides, np.ones(count), np.zeros(count, bool), cuts, owners)

    def shows(self, values: Floats) -> Booleans:
        places = self.place(values)
        return (places >= self.limits[0]) & (places <= self.limits[1])

    def dress(self, ax: Axes, side: str) -> None:
        """Make the "x" or the "y" axis this column's."""
        axis = ax.xaxis if side == "x" else ax.yaxis
        self._set_ticks(axis)
        axis.set_label_text(self.label, **LITERAL)
        ax.set(**{f"{side}lim": self.limits})


class Levels(Scale):
    """Categories at 0, 1, 2 and so on."""

    def __init__(self, name: Hashable, column: Column, marginal: Quantised) -> None:
        chances = marginal.posterior(_NOTHING_GIVEN, 0).probabilities()[0]
        likeliest = np.argsort(-chances, kind="stable")[:_MOST_LEVELS]
        self._codes = np.sort(likeliest[chances[likeliest] > 0])
        self.singles = self._codes.astype(np.float64)
        self.label = str(name)
        self.marginal = marginal
        self.discrete = True
        if np.count_nonzero(chances) > _MOST_LEVELS:
            self.label += f" (likeliest {_MOST_LEVELS} of {np.count_nonzero(chances)})"
        self.names = [shorten(column.levels[code]) for code in self._codes]
        self.limits = (-0.5, len(self._codes) - 0.5)

    def place(self, values: Floats) -> Floats:
        return np.where(np.isin(values, self._codes), self._codes.searchsorted(values), np.nan)

    def masses_given(self, bins: Bins, joint: Quantised, rows: Floats) -> Floats:
        return joint.posterior(rows, rows.shape[1] - 1).probabilities()[:, self._codes]

    def _set_ticks(self, axis: Axis) -> None:
        # The room for each name, roughly, in characters of the default font.
        box, count = axis.axes.bbox, len(self.names)
        across = axis is axis.axes.xaxis
        room = (box.width if across else box.height) / axis.figure.dpi * 12 / count
        options: Look = {"fontsize": max(3.5 * room, 5)} if room < 2.8 else {}
        if across and max(map(len, self.names)) > room:
            options |= {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        axis.set_ticks(range(count), self.names, **options, **LITERAL)


class Numbers(Scale):
    """Numbers as they are, dates as matplotlib's day numbers, and durations in a fitting unit."""

    _origin = 0.0  # where a raw 0 lies on the axis
    _tick = 1.0  # the length on the axis of a raw 1
    _unit = 1.0  # the length on the axis that densities are per

    def __init__(
        self,
        name: Hashable,
        column: Column,
        marginal: Quantised,
        data: Floats,
        limits: tuple[float, float] | None,
    ) -> None:
        self.label = str(name)
        self.marginal, self._column = marginal, column
        self._encoding = encoding = marginal.encoder.columns[0]
        self._grid = encoding.grid
        self._tolerance = encoding.step / 4 or 1e-9 * encoding.scale
        # A column that is conditioned on a list has only those values.
        self._is_list = len(encoding.support) > 0 and not np.ptp(encoding.support, axis=1).any()
        self._closed = encoding.closed or self._is_list
        atoms, heaps = self._atoms_and_heaps()
        low, high = limits or self._range(data, atoms)
        self._low = max(low, encoding.low)
        self._high = min(high, encoding.high)
        self.singles = atoms[(atoms >= low) & (atoms <= high)]
        self._heaps = heaps[(heaps >= low) & (heaps <= high)]
        self.heaped = len(self._heaps) > 0
        self.discrete = self._closed or self._high - self._low < _MOST_STEPS * encoding.step
        if self.discrete and not self._closed:
            first, last = self._grid.inward(self._low, self._high)
            self.singles = self._grid.snap(
                np.arange(first, last + encoding.step / 2, encoding.step)
            )
        if self._low > self._high or (self.discrete and not len(self.singles)):
            raise ValueError(f"Column {name!r} takes no value within its limits.")

        self._is_date = column.is_time and column.dtype.kind != "duration"
        self.measure = "density"
        if column.is_time:
            self._choose_time_unit(column, high - low)
        if self.discrete:
            self.measure = "probability"
            gap = np.diff(self.singles).min(initial=(high - low) or encoding.step or 1.0)
            room = max(gap, (high - low) / 80)
            self.spacing = room * self._tick
            if limits is None:
                low = self.singles[0] - 0.6 * room
                high = self.singles[-1] + 0.6 * room
        low, high = self.place(np.array([low, high])).tolist()
        self.limits = low, high

    def _atoms_and_heaps(self) -> tuple[Floats, Floats]:
        """The values that are drawn apart, and those that only disturb a curve."""
        listed, marked = self._encoding.values, self._encoding.atoms
        if self._is_list:
            listed = self._encoding.support[:, 0]
            marked = np.ones(len(listed), bool)
        chances = self.masses(self._single_bins(listed)) if len(listed) else listed
        # An atom that is merely the largest of the heaps stays among them.
        least = 0 if self._closed else 3 * chances[~marked].max(initial=_LEAST_HEAP / 6)
        apart = marked & (chances > least)
        return listed[apart], listed[~apart & (chances > _LEAST_HEAP)]

    def _range(self, data: Floats, atoms: Floats) -> tuple[float, float]:
        """Room for the atoms, and for the bulk of the other values of both model and data."""
        if self._closed:
            return atoms[0], atoms[-1]
        draws = self.marginal.sample(8_000, np.random.default_rng(0))[:, 0]
        draws, data = (
            _bulk(values[~np.isin(values, atoms)], self._encoding.scale) for values in (draws, data)
        )
        ends = np.quantile(draws, [0.002, 0.998], method="nearest") if len(draws) else draws
        values = np.concatenate([ends, data, atoms])
        margin = 0.05 * (np.ptp(values) or self._encoding.scale)
        return values.min() - margin, values.max() + margin

    def _choose_time_unit(self, column: Column, span: float) -> None:
        unit = next((u for u in _UNITS if 3 * u <= max(span, 3) * column.mean_tick), 1)
        length = DAY if self._is_date else unit
        self._origin = column.origin / length
        self._tick = column.tick / length
        self._unit = unit / length
        self.measure = f"density per {_UNITS[unit]}"
        if self._is_date:
            self._origin += dates.date2num(np.datetime64("1970-01-01"))
            if column.dtype.zone:
                self.label += f" ({column.dtype.zone if column.local else 'UTC'})"
        else:
            self.label += f" ({_UNITS[unit]}s)"

    def place(self, values: Floats) -> Floats:
        return self._origin + self._tick * self._column.elapsed(values)

    def _edges(self, count: int) -> Floats:
        """Bins hold equally many points of a grid, and are centred on the round numbers."""
        step = self._encoding.step
        span = self._high - self._low
        width = span / count
        if self.heaped:
            spacing = np.median(np.diff(self._heaps)) if len(self._heaps) > 1 else 0.0
            width = max(width, min(spacing, span / 12))
            power = 10.0 ** math.floor(math.log10(width))
            width = next(k * power for k in (1, 2, 5, 10) if k * power > 0.8 * width)
        elif not step:
            return np.linspace(self._low, self._high, count + 1)
        width = math.ceil(width / step - 1e-6) * step if step else width
        start = self._grid.snap(np.array([(self._low // width - 0.5) * width + step / 4]))[0]
        edges = start - step / 2 + width * np.arange(span // width + 4)
        first, last = self._grid.inward(self._low, self._high)
        low, high = first - step / 2, last + step / 2
        return np.r_[low, edges[(edges > low + step / 2) & (edges < high - step / 2)], high]

    def bins(self, count: int) -> Bins:
        if self.discrete:
            return super().bins(count)
        edges = self._edges(count)
        atoms = self._single_bins(self.singles, (self.limits[1] - self.limits[0]) / 40)
        cuts = np.union1d(edges, atoms.cuts)
        middles = (cuts[1:] + cuts[:-1]) / 2
        n_rest = len(edges) - 1
        owners = np.where(middles < edges[-1], edges.searchsorted(middles) - 1, -1)
        within = atoms.cuts.searchsorted(middles)
        owners = np.where(within % 2, n_rest + within // 2, owners)
        lengths = np.diff(edges) - self._encoding.step * np.histogram(self.singles, edges)[0]
        lengths[lengths < self._encoding.step / 2] = np.nan  # a bin of atoms alone has no height
        lengths *= self._column.mean_tick / self._column.tick
        return Bins(
            np.r_[self.place(np.column_stack([edges[:-1], edges[1:]])), atoms.sides],
            np.r_[lengths * self._tick / self._unit, atoms.lengths],
            np.arange(n_rest + len(self.singles)) >= n_rest,
            cuts,
            owners,
        )

    def points(self, bins: Bins) -> Floats:
        if self.discrete:
            return super().points(bins)
        # The median of each bin's heaviest piece, since its middle may miss a narrow peak.
        below = self.marginal.cdf_table(_NOTHING_GIVEN, 0, bins.cuts)[0]
        owned = bins.owners == np.flatnonzero(~bins.atoms)[:, None]
        pieces = np.where(owned, np.diff(below), -1).argmax(axis=1)
        levels = (below[pieces] + below[pieces + 1]) / 2
        medians = self.marginal.quantiles(self.marginal.marginals()[0], 0, levels)[0]
        # Where a piece has next to no mass, rounding can put its median outside it.
        medians = medians.clip(bins.cuts[pieces], bins.cuts[pieces + 1])
        return np.r_[self._grid.snap(medians), self.singles]

    def masses_given(self, bins: Bins, joint: Quantised, rows: Floats) -> Floats:
        return bins.gather(np.diff(joint.cdf_table(rows, rows.shape[1] - 1, bins.cuts)).clip(0))

    def _set_ticks(self, axis: Axis) -> None:
        if self._is_date:
            axis.axis_date(dt.UTC)
            locator = dates.AutoDateLocator(dt.UTC, minticks=2, maxticks=7)
            axis.set_major_locator(locator)
            axis.set_major_formatter(dates.ConciseDateFormatter(locator, dt.UTC))
            return
        whole = self._encoding.step >= 1 and self._encoding.denominator == self._tick == 1
        least = 1 if self.discrete else 2
        axis.set_major_locator(
            ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=whole, min_n_ticks=least)
        )
        formatter = ticker.ScalarFormatter()
        formatter.set_powerlimits((-4, 5))
        axis.set_major_formatter(formatter)


def _bulk(values: Floats, scale: float) -> Floats:
    """The observed values, without those so remote that they would squash the rest."""
    values = values[~np.isnan(values)]
    if not len(values):
        return values
    # If nearly all values are one, the few others are what there is to see.
    for tail in (0.05, 0.01):
        low = np.quantile(values, tail, method="higher")
        high = np.quantile(values, 1 - tail, method="lower")
        if high - low > 0.01 * scale:
            break
    reach = max(high - low, 3 * scale)
    return values[(values >= low - reach) & (values <= high + reach)]

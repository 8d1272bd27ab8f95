"""One column along one axis: its range, bins, coordinates and ticks."""

import datetime as dt
import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes

from tfde_em.arrays import Floats
from tfde_em.distributions import queries
from tfde_em.distributions.base import Distribution
from tfde_em.encodings.encoder import Encoding
from tfde_em.plot.style import LITERAL, shorten
from tfde_em.tables.column import Column

_MOST_LEVELS = 30
_MOST_WHOLE_VALUES = 40  # that are drawn one by one
_DAY = 86_400 * 10**9
_UNITS = {
    _DAY: "day",
    3_600 * 10**9: "hour",
    60 * 10**9: "minute",
    10**9: "second",
    10**6: "millisecond",
    10**3: "microsecond",
    1: "nanosecond",
}


class Bins(NamedTuple):
    edges: Floats  # on the axis
    masses: Floats
    points: Floats  # standardised: where each bin's mass lies

    @property
    def centres(self) -> Floats:
        return (self.edges[1:] + self.edges[:-1]) / 2


class Scale(ABC):
    """`marginal` is the column's own distribution, over standardised values."""

    label: str
    marginal: Distribution
    discrete: bool  # whether each value has a bin to itself
    limits: tuple[float, float]  # on the axis
    unit: float = 1.0  # the length on the axis that densities are per
    measure: str = "probability"

    @abstractmethod
    def place(self, values: Floats) -> Floats:
        """Standardised values as coordinates on the axis."""

    @abstractmethod
    def bins(self, count: int, aligned: bool = False) -> Bins:
        """About `count` bins. `aligned` ones hold equally many of a rounded column's values."""

    @abstractmethod
    def _set_ticks(self, axis: Any) -> None: ...

    def shows(self, values: Floats) -> np.ndarray:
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

    def __init__(self, name: Any, column: Column, marginal: Distribution) -> None:
        chances = queries.posterior(marginal, np.zeros((1, 1)), 0).probabilities()[0]
        codes = np.sort(np.argsort(-chances, kind="stable")[:_MOST_LEVELS])
        self.label, self.marginal, self.discrete = str(name), marginal, True
        if len(codes) < len(chances):
            self.label += f" (likeliest {len(codes)} of {len(chances)})"
        self.names = [shorten(column.levels[code]) for code in codes]
        self.limits = (-0.5, len(codes) - 0.5)
        self._bins = Bins(
            np.arange(-0.5, len(codes), dtype=float), chances[codes], codes.astype(float)
        )

    def place(self, values: Floats) -> Floats:
        codes = self._bins.points
        return np.where(np.isin(values, codes), codes.searchsorted(values), np.nan)

    def bins(self, count: int = 0, aligned: bool = False) -> Bins:
        return self._bins

    def _set_ticks(self, axis: Any) -> None:
        # Roughly, in characters of the default font.
        box, count = axis.axes.bbox, len(self.names)
        across = axis.axis_name == "x"
        room = (box.width if across else box.height) / axis.figure.dpi * 12 / count
        options: dict[str, Any] = {"fontsize": max(3.5 * room, 5)} if room < 2.8 else {}
        if across and max(map(len, self.names)) > room:
            options |= {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        axis.set_ticks(range(count), self.names, **options, **LITERAL)


class Numbers(Scale):
    """Numbers as they are, dates as matplotlib's day numbers, and durations in a fitting unit."""

    def __init__(
        self,
        name: Any,
        column: Column,
        encoding: Encoding,
        marginal: Distribution,
        low: float,
        high: float,
    ) -> None:
        self.label, self.marginal, self._column = str(name), marginal, column
        self._encoding = encoding
        self.step = encoding.step * encoding.whole
        self.lowest = (encoding.floor - encoding.center) / encoding.scale
        self._low, self._high = max(low, self.lowest), max(high, self.lowest)
        self.discrete = encoding.whole and self._high - self._low < _MOST_WHOLE_VALUES * self.step
        self._is_date = column.is_time and column.dtype.kind != "duration"
        self._origin, self._tick, self.measure = 0.0, 1.0, "density"
        if column.is_time:
            self._choose_time_unit()
        if self.discrete:
            self.unit, self.measure = self._tick, "probability"
        self.limits = tuple(self.place(self._edges(1, self.step)[[0, -1]]))

    def _choose_time_unit(self) -> None:
        column = self._column
        span = (self._high - self._low) * self._encoding.scale * column.tick
        unit = next((u for u in _UNITS if 3 * u <= span), column.tick)
        length = _DAY if self._is_date else unit
        self._origin, self._tick = column.origin / length, column.tick / length
        self.unit, self.measure = unit / length, f"density per {_UNITS[unit]}"
        if self._is_date:
            self._origin += dates.date2num(np.datetime64("1970-01-01"))
            self.label += " (UTC)" if column.dtype.zone else ""
        else:
            self.label += f" ({_UNITS[unit]}s)"

    def place(self, values: Floats) -> Floats:
        return self._origin + self._tick * (values * self._encoding.scale + self._encoding.center)

    def snap(self, values: Floats) -> Floats:
        """The nearest standardised values that the column can take."""
        rounded = np.rint(values / self.step) * self.step if self.step else values
        return np.maximum(rounded, self.lowest)

    def grid(self, count: int) -> Floats:
        """Standardised values that the column can take, across its range."""
        return np.unique(self.snap(np.linspace(self._low, self._high, count)))

    def _edges(self, count: int, step: float) -> Floats:
        if not step:
            return np.linspace(self._low, self._high, count + 1)
        first, last = round(self._low / step), round(self._high / step)
        width = 1 if self.discrete else math.ceil((last - first + 1) / count)
        return (first - 0.5 + float(width) * np.arange((last - first) // width + 2)) * step

    def _below(self, values: Floats, step: float) -> Floats:
        return queries.cdf(
            self.marginal, values[:, None], 0, step, self.lowest if step else -np.inf
        )

    def bins(self, count: int, aligned: bool = False) -> Bins:
        edges = self._edges(count, self._encoding.step if aligned else self.step)
        masses = np.diff(self._below(edges - self.step / 2, self.step)).clip(0)
        # Each bin's median, since its middle may miss a narrow peak.
        low, high, smooth = edges[:-1], edges[1:], self._below(edges, 0)
        for _ in range(14):
            middle = (low + high) / 2
            short = self._below(middle, 0) < (smooth[:-1] + smooth[1:]) / 2
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        return Bins(self.place(edges), masses, self.snap((low + high) / 2))

    def _set_ticks(self, axis: Any) -> None:
        if self._is_date:
            axis.axis_date(dt.UTC)
            locator = dates.AutoDateLocator(dt.UTC, minticks=2, maxticks=7)
            axis.set_major_locator(locator)
            axis.set_major_formatter(dates.ConciseDateFormatter(locator, dt.UTC))
        else:
            whole = self._encoding.whole and self._tick == 1
            steps, least = [1, 2, 5, 10], 1 if self.discrete else 2
            axis.set_major_locator(
                ticker.MaxNLocator("auto", steps=steps, integer=whole, min_n_ticks=least)
            )
            formatter = ticker.ScalarFormatter()
            formatter.set_powerlimits((-4, 5))
            axis.set_major_formatter(formatter)


def bulk(values: Floats) -> Floats:
    """The observed standardised values, without those so remote that they would squash the rest."""
    values = values[~np.isnan(values)]
    if not len(values):
        return values
    # If nearly all values are one, the few others are what there is to see.
    for tail in (0.05, 0.01):
        low = np.quantile(values, tail, method="higher")
        high = np.quantile(values, 1 - tail, method="lower")
        if high - low > 0.01:
            break
    reach = max(high - low, 3.0)
    return values[(values >= low - reach) & (values <= high + reach)]

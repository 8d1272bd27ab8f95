"""What was learned of one column: how its values lie on the latent line."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from tfde_em.arrays import Booleans, Floats
from tfde_em.encodings.grids import FLOAT32_NOISE, Grid
from tfde_em.frozen import Frozen
from tfde_em.kernels import quantisation

LEAST_SCALE = 1e-5  # the floor of a column with no grid, as a share of its own scale
NO_REACH = 1e-300  # of a column with too few cells to learn from


@dataclass(frozen=True, eq=False)
class Encoding(Frozen):
    """A category's codes are seen as they are. A number is a latent real number, quantised.

    The latent number is `(x - center) / scale`, except that each of `values` owns an interval of
    `cells`, and the line between two of them is stretched to fit.
    """

    n_levels: int = 0
    center: float = 0.0
    scale: float = 1.0
    floor: float = LEAST_SCALE  # the least scale of a Gaussian on the latent line
    reach: float = math.inf  # a training cell further from the centre is set aside
    penalty: float = 0.0  # the log factor of a value that draws never take
    step: float = 0.0
    origin: float = 0.0  # a point of the grid
    denominator: float = 0.0  # a power of ten that makes the grid whole, if there is one
    coarse: bool = False  # whether a cell of the grid is an interval, or as good as a point
    low: float = -math.inf
    high: float = math.inf
    covered: tuple[float, float] = (-math.inf, math.inf)  # where fresh rows are to be expected
    # Where the rows stop with no tail, a value among the outermost of them.
    abrupt_ends: tuple[float, float] = (-math.inf, math.inf)
    margins: tuple[float, float] = (0.0, 0.0)  # values this near a bound share one interval
    values: Floats = field(default_factory=lambda: np.empty(0))  # atoms and heaps, ascending
    cells: Floats = field(default_factory=lambda: np.empty((0, 2)))
    atoms: Booleans = field(default_factory=lambda: np.empty(0, bool))  # which values are atoms
    closed: bool = False  # whether `values` are the only ones
    # A conditional's: the (piece, 2) closed ranges, or codes, that an event holds the column to.
    # `low` and `high` are then their ends, and the latent line is still that of `fitted_bounds`.
    support: Floats = field(default_factory=lambda: np.empty((0, 2)))
    fitted_bounds: tuple[float, float] = (-math.inf, math.inf)

    def check(self) -> None:
        """Raise ValueError unless the kernels can use it."""
        count = len(self.values)
        if (self.values.shape, self.cells.shape, self.atoms.shape) != (
            (count,),
            (count, 2),
            (count,),
        ):
            raise ValueError("the shapes of an encoding disagree")
        numbers = [self.center, self.scale, self.floor, self.penalty, self.step, self.origin]
        numbers += [self.denominator, *self.margins, *self.values, *self.cells.ravel()]
        if not np.isfinite(numbers).all() or min(self.scale, self.floor, self.reach) <= 0:
            raise ValueError("an encoding must be finite, and its scales positive")
        ordered = (np.diff(self.values) > 0).all() and (np.diff(self.cells.ravel()) >= 0).all()
        ordered &= self.covered[0] <= self.covered[1] and not np.isnan(self.abrupt_ends).any()
        signed = min(self.n_levels, self.step, *self.margins, -self.penalty) >= 0
        if not (ordered and signed and self.low <= self.high and (count or not self.closed)):
            raise ValueError("an encoding's values, bounds or penalty are out of order")
        if self.support.shape[1:] != (2,) or not self.fitted_bounds[0] <= self.fitted_bounds[1]:
            raise ValueError("an encoding's support or bounds are misshapen")
        if not (self.support.ravel()[1:] >= self.support.ravel()[:-1]).all():
            raise ValueError("an encoding's support is out of order")

    def narrowed(self, support: Floats) -> "Encoding":
        if self.n_levels:
            return replace(self, support=support)
        bounds, (low, high) = (self.fitted.low, self.fitted.high), support.flat[[0, -1]].tolist()
        return replace(self, support=support, low=low, high=high, fitted_bounds=bounds)

    @cached_property
    def fitted(self) -> "Encoding":
        """As it was before any event narrowed it."""
        if not len(self.support):
            return self
        low, high = self.fitted_bounds
        return replace(self, support=np.empty((0, 2)), low=low, high=high)

    def noise(self, values: Floats | float) -> Floats:
        """How far arithmetic or float32 may move values that are still the same."""
        if self.step:
            slack = (
                1e-6 if self.denominator or self.admits_any_number else quantisation.LATTICE_SLACK
            )
            return slack * self.step + np.minimum(FLOAT32_NOISE * np.abs(values), 0.1 * self.step)
        return np.minimum(6e-8 * np.abs(values), 1e-4 * self.scale)

    def within(self, ranges: Floats, cells: Floats) -> Booleans:
        """Which cells lie in one of some closed ranges, but for noise."""
        if not len(ranges):
            return np.zeros(len(cells), bool)
        low, high = (ranges + self.noise(ranges) * [-1, 1])[ranges[:, 0].argsort()].T
        pieces = low.searchsorted(cells, "right") - 1
        return (pieces >= 0) & (cells <= np.maximum.accumulate(high)[pieces])

    def allows(self, cells: Floats) -> Booleans:
        """Which cells lie within the support, or else the bounds."""
        bounds = np.array([[self.low, self.high]])
        return self.within(self.support if len(self.support) else bounds, cells)

    def takes(self, cells: Floats) -> Booleans:
        """Which cells a density of the column could draw, if they lie on its grid."""
        if self.closed:
            return self.within(self.values[:, None].repeat(2, axis=1), cells)
        return self.allows(cells)

    @property
    def heaps(self) -> Floats:
        """A listed value with next to no room is only a knot, where `codes` ends the line."""
        starts, ends = self.cells.T
        return self.values[~self.atoms & (ends - starts > 1e-12 * (1 + np.abs(ends)))]

    @property
    def grid(self) -> Grid:
        return Grid(self.step, self.origin, self.denominator)

    def nearest_allowed(self, cells: Floats) -> Floats:
        low, high = self.support.T
        pieces = ((high[:-1] + low[1:]) / 2).searchsorted(cells)
        return np.clip(cells, low[pieces], high[pieces])

    @property
    def usual_ranges(self) -> tuple[float, float, float, float]:
        """What stands in for a value below or above the usual range, and then that range."""
        if self.n_levels or self.admits_any_number:
            return -math.inf, math.inf, 0.0 if self.n_levels else -math.inf, math.inf
        (least, greatest), (first, last) = self.covered, self.abrupt_ends
        slack = self.noise(np.nan_to_num([self.low, self.high])).tolist()
        least, greatest = max(least, self.low - slack[0]), min(greatest, self.high + slack[1])
        return max(first, self.low), min(last, self.high), least, greatest

    def slopes(self, values: Floats) -> Floats:
        """Of the latent number, at values that are not listed."""
        return self.segments[self.values.searchsorted(values), quantisation.SLOPE]

    @property
    def admits_any_number(self) -> bool:
        """Whether a value off the grid or past a bound scores as any other, as in the paper."""
        return not self.penalty

    @cached_property
    def curves(self) -> WeakKeyDictionary[Frozen, Any]:
        """What `means` has worked out for each spline. It lives no longer than the model does."""
        return WeakKeyDictionary()

    @property
    def is_bounded(self) -> bool:
        return self.low > -math.inf or self.high < math.inf

    @property
    def is_plain(self) -> bool:
        """Whether the latent number is the value itself, standardised."""
        return not (self.step or self.is_bounded or len(self.values))

    @cached_property
    def segments(self) -> Floats:
        """The rows that `kernels.quantisation` reads."""
        count, half = len(self.values), self.step / 2
        starts, ends = self.cells.T
        rows = np.empty((count + 1, quantisation.FIELDS))
        first = (self.values[0] - half, starts[0]) if count else (self.center, 0.0)
        rows[0] = -np.inf, -np.inf, -np.inf, *first, 1 / self.scale, 0.0
        rows[1:, :5] = np.column_stack([self.values, starts, ends, self.values + half, ends])
        lengths, rises = np.diff(self.values) - self.step, starts[1:] - ends[:-1]
        rows[1:, quantisation.SLOPE] = 1 / self.scale
        np.divide(
            rises, lengths, out=rows[1:-1, quantisation.SLOPE], where=(rises > 0) & (lengths > 0)
        )
        rows[:, quantisation.LOG_SLOPE] = np.log(rows[:, quantisation.SLOPE])
        return rows

    @cached_property
    def latent_bounds(self) -> tuple[float, float]:
        """Where the lowest value's interval begins, and the highest one's ends."""
        ends = np.array([self.low - self.step / 2, self.high + self.step / 2])
        anchors, images, slopes = self.segments[[0, -1], quantisation.ANCHOR :].T[:3]
        low, high = (images + (ends - anchors) * slopes).tolist()
        return low, high

    def curve(self, places: Floats) -> tuple[Floats, Floats]:
        """Knots of the value against the latent number, at `places` and more, for taking means.

        A jump is two knots at one place. A grid's steps are smoothed over, away from landmarks.
        """
        if self.admits_any_number:
            return places, self.center + self.scale * places
        values, half = np.union1d(self.values, self._landmarks()), self.step / 2
        if not len(values):
            return places, self.center + self.scale * places
        rows = self.segments[self.values.searchsorted(values, "right")]
        anchors, images, slopes = rows[:, quantisation.ANCHOR : quantisation.LOG_SLOPE].T[..., None]
        cells = images + (values[:, None] + [-half, half] - anchors) * slopes
        cells[np.isin(values, self.values)] = self.cells
        latent = np.maximum.accumulate(cells.repeat(2, axis=1).ravel())
        heights = (values[:, None] + [-half, 0, 0, half]).ravel()
        # One more knot at each end gives the slope there.
        ends = np.array([min(latent[0], places[0]) - 1, max(latent[-1], places[-1]) + 1])
        outer = heights[[0, -1]] + (ends - latent[[0, -1]]) * self.scale
        latent = np.concatenate([ends[:1], latent, ends[1:]])
        heights = np.concatenate([outer[:1], heights, outer[1:]]).clip(self.low, self.high)
        places = np.setdiff1d(places, latent)
        order = np.concatenate([latent, places]).argsort(kind="stable")
        heights = np.concatenate([heights, np.interp(places, latent, heights)])
        return np.concatenate([latent, places])[order], heights[order]

    def _landmarks(self) -> Floats:
        """The bounds, and the points of a coarse grid near them, the atoms and the centre."""
        bounds = np.append(self.support, [self.low, self.high])
        bounds = np.unique(bounds[np.isfinite(bounds)])
        if self.closed or not self.coarse:
            return bounds
        near = np.concatenate([bounds, self.values[self.atoms], [self.center]])
        grid = self.grid
        points = grid.snap(near[:, None] + self.step * np.arange(-10, 11)).clip(self.low, self.high)
        known = np.abs(points.reshape(-1, 1) - self.values) < self.step / 2
        return points.ravel()[~known.any(axis=1)]

    def account(self, value: Callable[[float], str], length: Callable[[float], str]) -> str:
        """In words, given how to write one of the column's values, and a difference of two."""
        if self.n_levels and len(self.support):
            return f"held to {len(self.support)} of {self.n_levels} categories"
        if len(self.support):
            pieces = [_range(low, high, value) for low, high in self.support.tolist()]
            return f"{self.fitted.account(value, length)}; held to {_listed(pieces)}"
        if self.n_levels:
            noun = "categories" if self.n_levels > 1 else "category"
            return f"{self.n_levels} {noun}; a new one gets log probability {self.penalty:.1f}"
        if self.closed:
            return "only " + _listed(list(map(value, self.values)))
        facts = [f"in steps of {length(self.step)}" if self.step else "continuous"]
        facts += [f"at least {value(self.low)}"] if self.low > -math.inf else []
        facts += [f"at most {value(self.high)}"] if self.high < math.inf else []
        for name, values in (("point mass at", self.values[self.atoms]), ("often", self.heaps)):
            if len(values):
                facts.append(f"{name} {_listed(list(map(value, values)))}")
        return "; ".join(facts)


def _range(low: float, high: float, value: Callable[[float], str]) -> str:
    if low == -math.inf:
        return "any value" if high == math.inf else f"{value(high)} or less"
    if high == math.inf:
        return f"{value(low)} or more"
    return value(low) if low == high else f"{value(low)} to {value(high)}"


def _listed(words: list[str]) -> str:
    if len(words) > 6:
        return f"{', '.join(words[:3])}, ..., {words[-1]} ({len(words)} values)"
    return ", ".join(words)

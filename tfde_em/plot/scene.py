"""What a plot shows: a model given some values, and the rows that agree with those."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.distributions import queries
from tfde_em.distributions.base import Distribution
from tfde_em.estimators import arguments
from tfde_em.estimators.queries import Queries
from tfde_em.plot.scales import Bins, Levels, Numbers, Scale, bulk

_MOST_ROWS = 100_000
_MOST_CELLS = 5_000_000
_NEAR = 0.25  # of a column's spread

Given = Mapping[Any, Any] | None
Limits = Mapping[Any, tuple[Any, Any]] | None


def density_of(model: Any) -> Queries:
    """The model, or the density that it holds."""
    found = getattr(model, "density_", model)
    if not isinstance(found, Queries):
        raise TypeError(
            "Expected a fitted density, a marginal, a conditional or a fitted model with a "
            f"density_, not this {type(model).__name__}."
        )
    return found


def thin(count: int, most: int) -> np.ndarray:
    """At most `most` of `count` positions, the same each time."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


class Scene:
    """Columns are addressed by position, and `rows` are standardised."""

    def __init__(self, model: Any, X: Any, given: Given, limits: Limits) -> None:
        self._parts = density_of(model).model_
        self.schema, self.encoder, self._distribution, _ = self._parts
        schema = self.schema
        self._evidence = self._parts.encode_row({} if given is None else given)
        fixed = np.flatnonzero(~np.isnan(self._evidence))
        values = self._evidence[fixed]
        self._limits = dict(self._read_limits(*pair) for pair in (limits or {}).items())
        self._scales: dict[int, Scale] = {}

        self.has_data, self.rows = X is not None, np.empty((0, schema.n_columns))
        if self.has_data:
            reader = schema.read(X)
            most = min(_MOST_ROWS, _MOST_CELLS // schema.n_columns)
            self.rows = self.encoder.encode(reader.numbers(thin(reader.n_rows, most)))[0]
        self.rows = self.rows[(np.abs(self.rows[:, fixed] - values) <= _NEAR).all(axis=1)]
        self._rows_name = "data" if schema.levels[fixed].all() else "data near the given values"

    def _read_limits(self, column: Any, ends: Any) -> tuple[int, list[float]]:
        position = self.schema.position(column)
        if not self.schema.levels[position] and arguments.is_sequence(ends):
            values = [self._parts.encode_row({column: end})[position] for end in ends]
            if len(values) == 2 and values[0] < values[1]:
                return position, values
        raise ValueError(f"limits takes (low, high) for numeric columns, not {column!r}: {ends!r}.")

    @property
    def free(self) -> list[int]:
        return np.flatnonzero(np.isnan(self._evidence)).tolist()

    def positions(self, columns: Any) -> list[int]:
        one = not arguments.is_sequence(columns) or (
            isinstance(columns, tuple) and columns in self.schema.positions
        )
        names = [columns] if one else list(columns)
        positions = [self.schema.position(name) for name in names]
        if not positions or len(set(positions)) < len(positions):
            raise ValueError(f"A plot needs one or more different columns, not {columns!r}.")
        for name, position in zip(names, positions, strict=True):
            if position not in self.free:
                raise ValueError(f"Column {name!r} is given, so it cannot also be plotted.")
        return positions

    def marginal(self, *positions: int) -> Distribution:
        return self._distribution.restrict(np.array(positions), self._evidence)[0]

    def scale(self, position: int) -> Scale:
        if position not in self._scales:
            name, column = self.schema.labels[position], self.schema.columns[position]
            marginal = self.marginal(position)
            if column.levels:
                self._scales[position] = Levels(name, column, marginal)
            else:
                low, high = self._limits.get(position) or self._range(position, marginal)
                self._scales[position] = Numbers(
                    name, column, self.encoder.columns[position], marginal, low, high
                )
        return self._scales[position]

    def _range(self, position: int, marginal: Distribution) -> list[float]:
        """Room for the bulk of both the model and the data."""
        steps = self.encoder.steps[[position]]
        draws = bulk(marginal.sample(4_000, steps, np.random.default_rng(0))[:, 0])
        ends = np.quantile(draws, [0.002, 0.998], method="nearest")
        values = np.concatenate([ends, bulk(self.rows[:, position])])
        margin = 0.05 * np.ptp(values)
        return [values.min() - margin, values.max() + margin]

    def joint(self, x: int, y: int, across: Bins, up: Bins) -> Floats:
        """The mass of each (y bin, x bin): the product of the margins times the dependence."""
        grid = np.stack(np.meshgrid(across.points, up.points), axis=-1)
        logs = queries.log_density(self.marginal(x, y), grid.reshape(-1, 2)).reshape(grid.shape[:2])
        for position, bins, shape in ((x, across, (1, -1)), (y, up, (-1, 1))):
            own = queries.log_density(self.scale(position).marginal, bins.points[:, None].copy())
            logs += (np.log(bins.masses + 1e-300) - own).reshape(shape)
        return np.exp(np.minimum(logs, 0))

    def observed(self, *positions: int) -> Floats:
        return self.rows[~np.isnan(self.rows[:, positions]).any(axis=1)]

    def visible(self, *positions: int) -> tuple[Floats, str]:
        """The rows that fall within these columns' axes, and a name that owns up to the others."""
        rows = self.observed(*positions)
        shown = np.all([self.scale(j).shows(rows[:, j]) for j in positions], axis=0)
        if not len(rows):
            return rows, f"{self._rows_name} (no rows)"
        if shown.all():
            return rows, self._rows_name
        return rows[shown], f"{self._rows_name} ({100 * (1 - shown.mean()):.2g}% off the axes)"

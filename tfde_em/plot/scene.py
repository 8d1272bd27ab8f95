"""What a plot shows: a model given an event, and the rows that agree with that."""

from collections.abc import Hashable, Iterable

import numpy as np

from tfde_em import arguments
from tfde_em.arrays import Floats
from tfde_em.data.sampling import sample_rows
from tfde_em.distributions.queries.quantised import Quantised
from tfde_em.estimators.queries import Queries
from tfde_em.fitted.events import read_event
from tfde_em.plot.scales import Bins, Levels, Numbers, Scale
from tfde_em.tables import ByColumn, Table

_MOST_ROWS = 100_000  # with the next, bounds the time and the memory of a picture
_MOST_CELLS = 5_000_000
_NEAR = 0.25  # of a column's spread: rows this near a given number agree with it

Columns = Hashable | Iterable[Hashable]


def density_of(model: object) -> Queries:
    """The model, or the density that it holds."""
    found = getattr(model, "density_", model)
    if not isinstance(found, Queries):
        raise TypeError(
            "Expected a fitted density, a marginal, a conditional or a fitted model with a "
            f"density_, not this {type(model).__name__}."
        )
    return found


class Scene:
    """Columns are addressed by their positions in the whole model, and `rows` are raw."""

    def __init__(
        self, model: object, X: Table | None, given: ByColumn | None, limits: ByColumn | None
    ) -> None:
        whole = density_of(model)
        self.schema = schema = whole.model_.schema
        self._density = whole if given is None else whole.condition(given)
        event = read_event(schema, {} if given is None else given)
        self.free = [
            j for j in range(schema.n_columns) if j not in event or event[j].kind != "value"
        ]
        self._limits = dict(self._read_limits(*pair) for pair in (limits or {}).items())
        self._scales: dict[int, Scale] = {}

        self.has_data = X is not None
        self.rows = np.empty((0, schema.n_columns))
        if self.has_data:
            reader = schema.read(X)
            most = min(_MOST_ROWS, _MOST_CELLS // schema.n_columns)
            self.rows = reader.numbers(sample_rows(reader.n_rows, most))
        self._rows_name = "data"
        for j, (ranges, kind, _) in event.items():
            encoding = whole.model_.encoder.columns[j]
            radius = _NEAR * encoding.scale
            exact = kind != "value" or encoding.n_levels or radius < encoding.step
            if not (exact or ranges[0, 0] in encoding.values[encoding.atoms]):
                ranges = ranges + np.array([-radius, radius])
                self._rows_name = "data near the given values"
            self.rows = self.rows[encoding.within(ranges, self.rows[:, j])]

    def _read_limits(self, column: Hashable, ends: object) -> tuple[int, tuple[float, float]]:
        position = self.schema.position(column)
        if not self.schema.levels[position] and arguments.is_sequence(ends):
            values = [self.schema.raw_value(position, end) for end in ends]
            if len(values) == 2 and values[0] < values[1]:
                return position, (values[0], values[1])
        raise ValueError(f"limits takes (low, high) for numeric columns, not {column!r}: {ends!r}.")

    def positions(self, columns: Columns) -> list[int]:
        one = isinstance(columns, tuple) and columns in self.schema.positions
        names = list(columns) if arguments.is_sequence(columns) and not one else [columns]
        positions = [self.schema.position(name) for name in names]
        if not positions or len(set(positions)) < len(positions):
            raise ValueError(f"A plot needs one or more different columns, not {columns!r}.")
        for name, position in zip(names, positions, strict=True):
            if position not in self.free:
                raise ValueError(f"Column {name!r} is given, so it cannot also be plotted.")
        return positions

    def density(self, *positions: int) -> Queries:
        labels = self._density.columns_
        return self._density.marginal([labels[self.free.index(j)] for j in positions])

    def marginal(self, *positions: int) -> Quantised:
        return self.density(*positions).model_.joint

    def scale(self, j: int) -> Scale:
        if j not in self._scales:
            name = self.schema.labels[j]
            column = self.schema.columns[j]
            marginal = self.marginal(j)
            self._scales[j] = (
                Levels(name, column, marginal)
                if column.levels
                else Numbers(name, column, marginal, self.rows[:, j], self._limits.get(j))
            )
        return self._scales[j]

    def joint(self, x: int, y: int, across: Bins, up: Bins) -> Floats:
        """The mass of each (x bin, y bin): the x bin's, times the y bin's given a point of it."""
        first, second = self.scale(x), self.scale(y)
        if second.discrete and not first.discrete:
            return self.joint(y, x, up, across).T
        masses = first.masses(across)
        table = np.zeros((len(across.sides), len(up.sides)))
        if (held := masses > 0).any():
            rows = first.points(across)[held, None] + [0, np.nan]
            table[held] = masses[held, None] * second.masses_given(up, self.marginal(x, y), rows)
        return table

    def observed(self, *positions: int) -> Floats:
        return self.rows[~np.isnan(self.rows[:, positions]).any(axis=1)]

    def visible(self, *positions: int) -> tuple[Floats, str]:
        """The rows that fall within these columns' axes, and a label that counts the others."""
        rows = self.observed(*positions)
        shown = np.all([self.scale(j).shows(rows[:, j]) for j in positions], axis=0)
        if not len(rows):
            return rows, f"{self._rows_name} (no rows)"
        if shown.all():
            return rows, self._rows_name
        return rows[shown], f"{self._rows_name} ({100 * (1 - shown.mean()):.2g}% off the axes)"

"""A fit's columns: their labels, their places in the user's table, and single values of theirs."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfde_em.arrays import Integers
from tfde_em.tables.cells import Cell, is_missing
from tfde_em.tables.column import REASONS, UNSEEN, Column, Ignored, condition_advice
from tfde_em.tables.dtypes import FLOAT64, NUMBERS, Dtype


@dataclass(frozen=True)
class Layout:
    """All but `ignored`, `subject`, `reasons` and `all_labels` is about the modelled columns."""

    columns: tuple[Column, ...]
    names: tuple[Hashable, ...] | None
    backend: str
    ignored: tuple[Ignored, ...] = ()
    subject: tuple[Hashable, ...] = ()  # the labels of the columns that tell subjects apart

    @property
    def subject_label(self) -> Hashable | list[Hashable]:
        """As the argument `subject` would say it."""
        return list(self.subject) if len(self.subject) > 1 else next(iter(self.subject), None)

    @property
    def n_columns(self) -> int:
        return len(self.columns)

    @cached_property
    def places(self) -> list[int]:
        """Each modelled column's position in the whole table."""
        taken = {column.position for column in self.ignored}
        return [place for place in range(self.n_columns + len(taken)) if place not in taken]

    @cached_property
    def labels(self) -> tuple[Hashable, ...]:
        """The columns' names, or their positions in the user's array."""
        return tuple(self.places) if self.names is None else self.names

    @cached_property
    def all_labels(self) -> tuple[Hashable, ...]:
        """The labels of the whole table, in its order."""
        labels = dict(zip(self.places, self.labels, strict=True))
        labels.update((column.position, column.name) for column in self.ignored)
        return tuple(labels[place] for place in range(len(labels)))

    @property
    def categories(self) -> dict[Hashable, list[Cell]]:
        pairs = zip(self.labels, self.columns, strict=True)
        return {label: list(column.levels) for label, column in pairs if column.levels}

    @cached_property
    def levels(self) -> Integers:
        """The number of categories; 0 for a numeric column."""
        return np.array([len(column.levels) for column in self.columns], dtype=np.int64)

    @cached_property
    def all_numbers(self) -> bool:
        return all(c.dtype.kind in NUMBERS and not c.levels for c in self.columns)

    @cached_property
    def all_floats(self) -> bool:
        return self.all_numbers and all(self.output_dtype(c) == FLOAT64 for c in self.columns)

    @cached_property
    def positions(self) -> dict[Hashable, int]:
        return {label: position for position, label in enumerate(self.labels)}

    @cached_property
    def reasons(self) -> dict[Hashable, str]:
        """Why each ignored column was left out, by its label."""
        return {column.name: column.reason for column in self.ignored}

    @cached_property
    def codes(self) -> list[dict[Cell, int]]:
        return [column.codes() for column in self.columns]

    def position(self, column: object) -> int:
        if isinstance(column, Hashable) and (reason := self.reasons.get(column)):
            raise ValueError(f"Column {column!r} was left out of the model ({REASONS[reason]}).")
        return find_column(self.positions, column)

    def read_cell(self, position: int, cell: Cell) -> float:
        """One cell as a raw block holds it: NaN if it is missing, and -1 for an unseen category."""
        column = self.columns[position]
        if type(cell) in (float, int) and column.dtype.kind in NUMBERS and not column.levels:
            if abs(cell) < 1e300:
                return float(cell)
        elif type(cell) is str and (code := self.codes[position].get(cell)) is not None:
            return float(code)
        if is_missing(cell):
            return math.nan
        label = self.labels[position]
        is_range = isinstance(cell, tuple | range) and type(cell) not in map(type, column.levels)
        if is_range or isinstance(cell, list | set | dict | np.ndarray):
            raise ValueError(
                f"Column {label!r} takes one value here, not a {type(cell).__name__}. "
                f"{condition_advice(label)} For several rows, build a frame."
            )
        if not column.levels:
            return column.number(label, cell)
        if (code := self.codes[position].get(cell)) is None:
            column.check_unseen(label, cell)
        return UNSEEN if code is None else float(code)

    def raw_value(self, position: int, value: Cell) -> float:
        """A user's value for a column as a raw number. It must be observed, and a known level."""
        raw = self.read_cell(position, value)
        label = self.labels[position]
        if math.isnan(raw):
            raise ValueError(f"The value for column {label!r} is missing. Leave the column out.")
        if raw == UNSEEN and (levels := self.columns[position].levels):
            raise ValueError(f"Column {label!r} has no category {value!r}. It has {_some(levels)}.")
        return raw

    def raw_span(self, position: int, value: Cell) -> tuple[float, float]:
        """As `raw_value`, but the first and last that a value stands for in an event or a bound."""
        raw, column = self.raw_value(position, value), self.columns[position]
        return (raw, raw) if column.levels else column.span(self.labels[position], value)

    def output_dtype(self, column: Column) -> Dtype:
        widen = self.backend == "numpy" and column.dtype.kind == "float"
        return column.dtype._replace(storage="float64") if widen else column.dtype


def find_column(positions: dict[Hashable, int], column: object) -> int:
    # True would otherwise find column 1, and turn a boolean mask into a wrong choice.
    usable = isinstance(column, Hashable) and not isinstance(column, bool | np.bool_)
    if usable and column in positions:
        return positions[column]
    raise ValueError(f"Unknown column {column!r}. The columns are {_some(tuple(positions))}.")


def _some(labels: tuple[Hashable, ...]) -> str:
    return ", ".join(map(repr, labels[:20])) + (", ..." if len(labels) > 20 else "")

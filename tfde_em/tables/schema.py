"""How a fit's columns map to raw values and back."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tfde_em.tables import cells
from tfde_em.tables.column import Column
from tfde_em.tables.dtypes import FLOAT64, NUMBERS, Dtype, number_range
from tfde_em.tables.reader import Reader, check_suits
from tfde_em.tables.sources import open_table, source_class


@dataclass(frozen=True)
class Schema:
    """The columns of a fit. Each array has one entry for each column."""

    columns: tuple[Column, ...]
    names: tuple[Any, ...] | None
    backend: str

    @property
    def n_columns(self) -> int:
        return len(self.columns)

    @cached_property
    def labels(self) -> tuple[Any, ...]:
        """The columns' names, or their positions after a fit on an array."""
        return tuple(range(self.n_columns)) if self.names is None else self.names

    @property
    def categories(self) -> dict[Any, list[Any]]:
        pairs = zip(self.labels, self.columns, strict=True)
        return {label: list(column.levels) for label, column in pairs if column.levels}

    @cached_property
    def levels(self) -> np.ndarray:
        """The number of categories; 0 for a numeric column."""
        return np.array([len(column.levels) for column in self.columns], dtype=np.int64)

    @cached_property
    def all_numbers(self) -> bool:
        return all(c.dtype.kind in NUMBERS and not c.levels for c in self.columns)

    @cached_property
    def positions(self) -> dict[Any, int]:
        return {label: position for position, label in enumerate(self.labels)}

    @cached_property
    def codes(self) -> list[dict[Any, int]]:
        return [{level: code for code, level in enumerate(c.levels)} for c in self.columns]

    def __reduce__(self) -> tuple[Any, ...]:
        return Schema, (self.columns, self.names, self.backend)  # without the cached properties

    def position(self, column: Any) -> int:
        return find_column(self.positions, column)

    def select(self, positions: Iterable[int]) -> "Schema":
        """The schema of some columns, in the order given."""
        chosen = list(positions)
        names = None if self.names is None else tuple(self.names[j] for j in chosen)
        return Schema(tuple(self.columns[j] for j in chosen), names, self.backend)

    def read(self, X: Any, owner: str = "the model") -> Reader:
        """Match a table to these columns. `owner` is who expects them, for error messages."""
        return Reader(self, open_table(X), owner)

    def encode_row(self, mapping: Mapping[Any, Any]) -> tuple[np.ndarray, np.ndarray]:
        """The positions and raw values of some cells, given by column."""
        if not hasattr(mapping, "items"):
            raise TypeError(f"Expected a mapping from columns to values, got {mapping!r}.")
        pairs = [(self.position(column), cell) for column, cell in mapping.items()]
        values = np.array([self._encode_cell(*pair) for pair in pairs], dtype=np.float64)
        return np.array([pair[0] for pair in pairs], dtype=np.int64), values

    def _encode_cell(self, position: int, cell: Any) -> float:
        column, label = self.columns[position], self.labels[position]
        if cells.is_missing(cell):
            raise ValueError(f"The value for column {label!r} is missing. Leave the column out.")
        if column.levels:
            if cell not in self.codes[position]:
                raise ValueError(
                    f"Column {label!r} has no category {cell!r}. It has {_some(column.levels)}."
                )
            return self.codes[position][cell]
        if column.dtype.kind in ("date", "datetime") and isinstance(cell, str):
            cell = cells.parse_date(cell, label)
        given = cells.describe_cells([cell], label)
        check_suits(label, column, given._replace(zone=column.dtype.zone))
        if column.is_time:
            number = float(column.count_ticks(cells.to_times([cell], given))[0])
        else:
            number = float(cells.to_numbers(np.array([cell], dtype=object))[0])
        if not math.isfinite(number):
            raise ValueError(f"The value for column {label!r} is infinite or missing: {cell!r}.")
        return number

    def decode(self, values: np.ndarray) -> Any:
        """Use up a raw block for a table of the kind, names and types seen at fit."""
        dtypes = self._output_dtypes
        if set(dtypes) == {FLOAT64} and not self.levels.any():
            values = np.require(values, np.float64, ["C", "W", "A"])
            np.clip(values, *number_range("float64"), out=values)
            return source_class(self.backend).build_floats(self.labels, values)
        decoded = list(map(Column.decode, self.columns, values.T, dtypes))
        return source_class(self.backend).build(self.labels, decoded, dtypes)

    @cached_property
    def _output_dtypes(self) -> list[Dtype]:
        dtypes, widen = (column.dtype for column in self.columns), self.backend == "numpy"
        return [d._replace(storage="float64") if widen and d.kind == "float" else d for d in dtypes]

    def decode_column(self, position: int, values: np.ndarray) -> np.ndarray:
        """Raw values of any shape as float64, datetime64 (UTC), timedelta64 or labels."""
        column, values = self.columns[position], np.asarray(values, dtype=np.float64)
        if column.is_time or column.levels:
            return column.decode(values, column.dtype)
        return column.numbers(values, column.dtype if column.dtype.kind == "integer" else FLOAT64)


def find_column(positions: dict[Any, int], column: Any) -> int:
    # True would otherwise find column 1, and turn a boolean mask into a wrong choice.
    if not isinstance(column, bool | np.bool_ | list) and column in positions:
        return positions[column]
    raise ValueError(f"Unknown column {column!r}. The columns are {_some(tuple(positions))}.")


def _some(labels: tuple[Any, ...]) -> str:
    return ", ".join(map(repr, labels[:20])) + (", ..." if len(labels) > 20 else "")

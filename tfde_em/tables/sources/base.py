"""What the rest of the package asks of a table."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tfde_em.tables.cells import is_missing
from tfde_em.tables.dtypes import FLOAT64, NUMBERS, TIMES, Dtype

Rows = slice | np.ndarray
# A column's position, where its gaps are, the values for them and the type of those.
Patch = tuple[int, np.ndarray, np.ndarray, Dtype]
ALL = slice(None)


class Source(ABC):
    """A read-only view of the user's table. Columns are addressed by position."""

    backend: str
    names: tuple[Any, ...] | None = None
    all_numbers: bool  # a quick test: False if any column needs a closer look

    def __init__(self, table: Any) -> None:
        self.table = table
        self.n_rows, self.n_columns = shape = table.shape
        if self.n_columns == 0:
            raise ValueError(
                f"Found a table with 0 feature(s) (shape={shape}) while a minimum of 1 is required."
            )
        if self.n_rows == 0:
            raise ValueError(
                f"The table has no rows: 0 sample(s) (shape={shape}) while a minimum of 1 is "
                "required."
            )

    @property
    def holds_objects(self) -> bool:
        return False

    def label(self, position: int) -> Any:
        return position if self.names is None else self.names[position]

    def check_names(self) -> None:
        repeated = [name for name, count in Counter(self.names or ()).items() if count > 1]
        if repeated:
            raise ValueError(f"Duplicate column names: {repeated}. Rename or drop them.")

    @cached_property
    def dtypes(self) -> list[Dtype]:
        dtypes = []
        for position, (native, dtype) in enumerate(self._describe()):
            if dtype is None:
                raise TypeError(
                    f"Column {self.label(position)!r} has type {native}, which cannot be modelled. "
                    "Convert it to numbers, text, dates or durations, or drop it."
                )
            dtypes.append(dtype)
        return dtypes

    def missing(self, position: int) -> np.ndarray:
        kind = self.dtypes[position].kind
        if kind == "null":
            return np.ones(self.n_rows, dtype=bool)
        if kind in NUMBERS:
            return np.isnan(self.numbers(ALL, [position])[:, 0])
        if kind in TIMES:
            return np.isnat(self.times(ALL, position))
        codes, labels = self.labels(ALL, position)
        return np.array([*map(is_missing, labels), True])[codes]

    def declared(self, position: int) -> tuple[Any, ...]:
        """The levels that a category column's type lists, in order."""
        return ()

    @abstractmethod
    def _describe(self) -> Iterable[tuple[Any, Dtype | None]]:
        """Each column's own type and its description, if it has one."""

    @abstractmethod
    def numbers(self, rows: Rows, positions: list[int] | None = None) -> np.ndarray:
        """Numeric columns, by default all, as float64. It may share the table's memory."""

    @abstractmethod
    def times(self, rows: Rows, position: int) -> np.ndarray:
        """A column as datetime64 in UTC, or timedelta64."""

    @abstractmethod
    def labels(self, rows: Rows, position: int) -> tuple[np.ndarray, list[Any]]:
        """A column as codes into a list of labels. A gap is -1, or the code of a missing label."""

    @abstractmethod
    def take(self, rows: Rows) -> Any:
        """Some rows, as a table of the same kind."""

    @abstractmethod
    def wrap(self, matrix: np.ndarray) -> Any:
        """A float64 matrix of the table's shape, with the table's kind, index and names."""

    @abstractmethod
    def patched(self, patches: Iterable[Patch]) -> Any:
        """A copy of the table with gaps filled."""

    @staticmethod
    @abstractmethod
    def build(names: Sequence[Any], columns: list[np.ndarray], dtypes: list[Dtype]) -> Any:
        """A new table of this kind."""

    @classmethod
    def build_floats(cls, names: Sequence[Any], matrix: np.ndarray) -> Any:
        """A new table of this kind, which may keep the float64 matrix."""
        return cls.build(names, list(matrix.T), [FLOAT64] * len(names))

"""One row, as a dict or a pandas Series."""

from collections.abc import Hashable, Mapping

import numpy as np

from tfde_em.tables.cells import Cell
from tfde_em.tables.dtypes import EXACT
from tfde_em.tables.sources.array import ArraySource
from tfde_em.tables.sources.base import RowIndex, Table


class RowSource(ArraySource):
    def __init__(self, row: Table) -> None:
        self.row = row
        self.is_mapping = isinstance(row, Mapping)
        self.names: tuple[Hashable, ...] = tuple(row if self.is_mapping else row.index.tolist())
        self.cells: list[Cell] = list(row.values()) if self.is_mapping else row.tolist()
        # A row with no key is all gaps, not a table without columns.
        super().__init__(np.fromiter(self.cells or [None], object)[None])

    def take(self, rows: RowIndex) -> Table:
        return self.row if len(self.table[rows]) == 1 else self.table[rows]

    def rebuild(self, cells: dict[Hashable, Cell], numbers: bool = False) -> Table:
        """A row of the same kind. A Series of objects stays one, unless it holds `numbers`."""
        if self.is_mapping:
            return cells
        index = self.row.index if tuple(cells) == self.names else np.fromiter(cells, object)
        # Beside a float, a long integer would be rounded.
        long = any(isinstance(cell, int) and abs(cell) > EXACT for cell in self.cells)
        dtype = object if (long or self.row.dtype == object) and not numbers else None
        return type(self.row)(list(cells.values()), index, dtype, self.row.name)

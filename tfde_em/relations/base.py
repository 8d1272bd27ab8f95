"""What every kind of relation can do."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from tfde_em import io
from tfde_em.arrays import Booleans, Floats
from tfde_em.encodings.nearest import nearest_places
from tfde_em.relations.columns import Columns

Limit = tuple[int, Floats, Floats]  # a column, and its least and greatest value in each row


class Ranges(NamedTuple):
    """Blocks of what is certain. NaN is a cell that is not known, or an end that is open."""

    known: Floats
    lows: Floats
    highs: Floats


@dataclass(frozen=True, eq=False)
class Formula:
    """Gives `column` its value, in some rows or in all."""

    column: int

    hides: ClassVar[bool] = True  # whether a density need not see the cells that it computes

    @property
    def parents(self) -> tuple[int, ...]:
        """The columns that it reads."""
        return ()

    def compute(self, block: Floats, cells: Columns) -> Floats:
        """The column's values, with NaN where it does not apply."""
        return np.full(len(block), np.nan)

    def check_suits(self, cells: Columns) -> None:
        """For a file, whose positions are valid. By default all the columns are numbers."""
        levels = (cells.columns[j].levels for j in (self.column, *self.parents))
        io.require(not any(levels), "a category is taken for a number")


@dataclass(frozen=True, eq=False)
class Relation(Formula):
    """Holds in a table's rows, wherever its cells are filled in. Each kind has its own `find`."""

    @property
    def columns(self) -> tuple[int, ...]:
        return (self.column, *self.parents)

    @property
    def determines(self) -> bool:
        """Whether the column follows from its parents in every row."""
        return True

    @property
    def severity(self) -> float:
        """Of breaking it, in a search for the value that breaks least."""
        return 1.0

    def broken(self, block: Floats, cells: Columns) -> Booleans:
        return np.abs(block[:, self.column] - self.deduce(block, cells)) > 0

    def deduce(self, block: Floats, cells: Columns) -> Floats:
        """As `compute`, but only where the training rows vouch for the value."""
        return self.compute(block, cells)

    def rules_out(self, block: Floats, cells: Columns) -> Booleans:
        """The rows that are broken, or whose gaps could not be filled so as to keep it."""
        return self.broken(block, cells)

    def limits(self, ranges: Ranges, cells: Columns) -> Iterator[Limit]:
        """What each of its columns may be, given the others."""
        values = self.deduce(ranges.known, cells)
        yield self.column, values, values

    def formula(self, cells: Columns) -> str | None:
        """What the column equals, if that is simple to write."""
        return None

    def words(self, cells: Columns) -> str:
        if formula := self.formula(cells):
            return f"{cells.name(self.column)} = {formula}"
        parents = " and ".join(map(cells.phrase, self.parents))
        return f"{cells.phrase(self.column)} is determined by {parents}"


def with_each_value(block: Floats, j: int, values: Floats) -> Floats:
    """Each row once for each of its (row, value) `values`, which stands in column `j`."""
    trial = block.T.repeat(values.shape[1], axis=1).T
    trial[:, j] = values.ravel()
    return trial


def look_up(keys: Floats, answers: Floats, values: Floats, complete: bool = False) -> Floats:
    """The one of `answers` for each value, or NaN if the value is none of the ascending `keys`.

    In a `complete` lookup, any other value gets the answer of the nearest key.
    """
    index = nearest_places(keys, values)
    found = answers[index]
    found[np.isnan(values) if complete else keys[index] != values] = np.nan
    return found


def check_values(cells: Columns, j: int, values: Floats) -> None:
    """A category may only be given its own codes."""
    count = len(cells.columns[j].levels)
    known = np.isin(values, range(count)) | np.isnan(values)
    io.require(not count or known.all(), "a level is unknown")

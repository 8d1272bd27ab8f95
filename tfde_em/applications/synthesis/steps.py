"""Ways to compute a column from others, so that the density need not learn it."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tfde_em import io
from tfde_em.applications.synthesis.flagged import FLAG, FlaggedTable
from tfde_em.arrays import Floats, Integers
from tfde_em.tables import Column
from tfde_em.tables.dtypes import FLOAT64, Dtype

NUMBER = Column(FLOAT64)


@dataclass(frozen=True, eq=False)
class Step:
    """Gives `column` its value in some rows. In the others the density draws it."""

    column: int

    hides: ClassVar[bool] = True  # whether the density is spared the cells that it computes

    @property
    def parents(self) -> tuple[int, ...]:
        """The columns of the block that it reads."""
        raise NotImplementedError

    def compute(self, block: Floats, cells: FlaggedTable) -> Floats:
        """The column's values, with NaN where the step does not apply."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Recoding(Step):
    """Computes its column from new ones, from `first` on, which the density draws in its place."""

    first: int

    def describe(self, cells: FlaggedTable) -> dict[str, Column]:
        """The new columns, by name."""
        raise NotImplementedError

    def added(self, cells: FlaggedTable) -> range:
        return range(self.first, self.first + len(self.describe(cells)))

    def recode(self, own: Floats, block: Floats, cells: FlaggedTable) -> list[Floats]:
        """The new columns in training rows, whose cells in `column` are `own`."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Nearest(Step):
    """Keeps a column that determines another to the values for which the other is known."""

    values: Floats

    hides = False

    def check(self) -> None:
        io.require(len(io.checked_floats(self.values, "values", None)), "a column needs a value")

    @property
    def parents(self) -> tuple[int, ...]:
        return ()

    def compute(self, block: Floats, cells: FlaggedTable) -> Floats:
        return self.values[nearest(self.values, block[:, self.column])]


@dataclass(frozen=True, eq=False)
class Difference(Recoding):
    """The column is `base` plus a difference."""

    base: int

    @property
    def parents(self) -> tuple[int, ...]:
        return self.base, self.first

    def describe(self, cells: FlaggedTable) -> dict[str, Column]:
        return {f"{cells.name(self.column)} - {cells.name(self.base)}": NUMBER}

    def recode(self, own: Floats, block: Floats, cells: FlaggedTable) -> list[Floats]:
        difference = own - in_units(block, cells, self.base, self.column)
        # Cancellation leaves noise that would hide the grid.
        powers = [cells.encodings[j].denominator for j in (self.column, self.base)]
        if min(powers) and not cells.columns[self.column].is_time:
            difference = np.rint(difference * max(powers)) / max(powers)
        return [difference]

    def compute(self, block: Floats, cells: FlaggedTable) -> Floats:
        base = in_units(block, cells, self.base, self.column)
        return cells.snap(self.column, base + block[:, self.first])


@dataclass(frozen=True, eq=False)
class Ratio(Recoding):
    """The column is a share of `base`."""

    base: int

    @property
    def parents(self) -> tuple[int, ...]:
        return self.base, self.first

    def describe(self, cells: FlaggedTable) -> dict[str, Column]:
        return {f"{cells.name(self.column)} / {cells.name(self.base)}": NUMBER}

    def recode(self, own: Floats, block: Floats, cells: FlaggedTable) -> list[Floats]:
        base = block[:, self.base]
        return [own / np.where(base > 0, base, np.nan)]

    def compute(self, block: Floats, cells: FlaggedTable) -> Floats:
        base = block[:, self.base]
        return cells.snap(self.column, np.where(base == 0, 0.0, base * block[:, self.first]))


@dataclass(frozen=True, eq=False)
class Magnitude(Recoding):
    """The column is a size and a sign."""

    @property
    def parents(self) -> tuple[int, ...]:
        return self.first, self.first + 1

    def describe(self, cells: FlaggedTable) -> dict[str, Column]:
        name = cells.name(self.column)
        return {f"|{name}|": NUMBER, f"{name} < 0": FLAG}

    def recode(self, own: Floats, block: Floats, cells: FlaggedTable) -> list[Floats]:
        return [np.abs(own), np.where(np.abs(own) > 0, own < 0, np.nan)]

    def compute(self, block: Floats, cells: FlaggedTable) -> Floats:
        size, negative = block[:, self.first], block[:, self.first + 1] == 1
        return cells.snap(self.column, np.where(negative, -size, size))


@dataclass(frozen=True, eq=False)
class Tie(Recoding):
    """The column may repeat one of `others`. A new category says which, from 1 on."""

    others: tuple[int, ...]

    hides = False

    @property
    def parents(self) -> tuple[int, ...]:
        return *self.others, self.first

    def describe(self, cells: FlaggedTable) -> dict[str, Column]:
        levels = tuple(range(len(self.others) + 1))
        name = f"{cells.name(self.column)} = {' | '.join(map(cells.name, self.others))}"
        return {name: Column(Dtype("integer", "int64"), levels=levels)}

    def recode(self, own: Floats, block: Floats, cells: FlaggedTable) -> list[Floats]:
        equal = (block[:, self.others] == own[:, None]) & (own != 0)[:, None]
        return [np.where(np.isnan(own), np.nan, equal.any(axis=1) * (1 + equal.argmax(axis=1)))]

    def compute(self, block: Floats, cells: FlaggedTable) -> Floats:
        values = np.full(len(block), np.nan)
        for code, other in enumerate(self.others, 1):
            tied = (block[:, self.first] == code) & (block[:, other] != 0)
            values[tied] = cells.snap(self.column, block[tied, other])
        return np.where(cells.allows(self.column, values), values, np.nan)


io.register("Nearest", Nearest, Nearest.check)
io.register("Difference", Difference)
io.register("Ratio", Ratio)
io.register("Magnitude", Magnitude)
io.register("Tie", Tie)


def nearest(ascending: Floats, cells: Floats) -> Integers:
    return (ascending[:-1] / 2 + ascending[1:] / 2).searchsorted(cells)


def in_units(block: Floats, cells: FlaggedTable, j: int, other: int) -> Floats:
    """Column `j` as `other` counts. Each column of times has its own origin and tick."""
    column = cells.columns[j]
    if not column.is_time or j == other:
        return block[:, j]
    return cells.columns[other].count_ticks(column.times(block[:, j], column.dtype))

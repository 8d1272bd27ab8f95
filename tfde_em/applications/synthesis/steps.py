"""Ways to compute a column from others, so that the density need not learn it."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tfde_em.applications.synthesis.flagged import FlaggedTable
from tfde_em.arrays import Floats
from tfde_em.encodings.nearest import nearest_places
from tfde_em.tables import Column


@dataclass(frozen=True, eq=False)
class Step:
    """Gives `column` its value in some rows. In the others the density draws it."""

    column: int

    hides: ClassVar[bool] = True  # whether the density is spared the cells that it computes

    @property
    def parents(self) -> tuple[int, ...]:
        """The columns that it reads, apart from any that it adds itself."""
        return ()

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


def look_up(keys: Floats, answers: Floats, values: Floats, complete: bool) -> Floats:
    """The row of `answers` for each value, or NaN if the value is none of the ascending `keys`.

    In a `complete` lookup, any other value gets the answer of the nearest key.
    """
    index = nearest_places(keys, values)
    found = answers[index]
    found[np.isnan(values) if complete else keys[index] != values] = np.nan
    return found

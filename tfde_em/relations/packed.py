"""Whole numbers that are always a possible date or time."""

from dataclasses import dataclass

import numpy as np

from tfde_em import io
from tfde_em.arrays import Booleans, Floats
from tfde_em.data.digits import Digits, find_digits
from tfde_em.data.evidence import threshold
from tfde_em.relations.base import Relation
from tfde_em.relations.columns import Columns
from tfde_em.relations.evidence import Witnesses

_NOUNS = {"YYYYMMDD": "date", "YYYYMM": "month", "HHMM": "time of day"}


@dataclass(frozen=True, eq=False)
class Packed(Relation):
    """The column's digits spell a time. `Columns.digits` has how, as other relations need that."""

    def check_suits(self, cells: Columns) -> None:
        io.require(self.column in cells.digits, "a number is taken for a time")

    @property
    def determines(self) -> bool:
        return False

    def broken(self, block: Floats, cells: Columns) -> Booleans:
        own = block[:, self.column]
        return (cells.ticks(self.column, own) % 1 != 0) & ~np.isnan(own)

    def words(self, cells: Columns) -> str:
        form, column = cells.digits[self.column]
        noun = "working day" if column.hours else _NOUNS[form]
        return f"{cells.name(self.column)} is a {noun}, written as {form}"

    @staticmethod
    def find(rows: Witnesses) -> dict[int, Digits]:
        numbers = [j for j in rows.numeric if not rows.cells.columns[j].is_time]
        least = threshold(len(numbers))
        found = {j: find_digits(rows.block[:, j], least, rows.slack) for j in numbers}
        return {j: digits for j, digits in found.items() if digits}


io.register("Packed", Packed)

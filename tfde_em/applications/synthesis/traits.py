"""Coarse copies of looked-up columns, from which the density learns their links to the others.

It cannot learn those through a key with many values, each of which has few rows.
"""

from dataclasses import dataclass

import numpy as np

from tfde_em import io
from tfde_em.applications.synthesis.evidence import ranks
from tfde_em.applications.synthesis.flagged import FlaggedTable
from tfde_em.applications.synthesis.forced import Forced
from tfde_em.applications.synthesis.steps import Recoding, look_up
from tfde_em.arrays import Booleans, Floats
from tfde_em.tables import Column
from tfde_em.tables.dtypes import Dtype

_BANDS = 4  # into which a number with more values is cut
_MOST_KINDS = 16  # combinations of traits; with more, a key that agrees takes too many draws
_KEYS_A_KIND = 4  # with fewer, the traits would tell little more than the key does


@dataclass(frozen=True, eq=False)
class Traits(Recoding):
    """The column is a key. It is drawn again until it has the traits that were drawn with it."""

    keys: Floats  # ascending
    codes: Floats  # (key, trait)
    complete: bool  # whether any other value stands for the nearest key

    hides = False

    def check(self) -> None:
        io.require(len(io.checked_floats(self.keys, "keys", None)), "traits need a key")
        io.checked_floats(self.codes, "traits", len(self.keys), None)
        io.require(np.isin(self.codes, range(_MOST_KINDS)).all(), "a trait is unknown")

    def describe(self, cells: FlaggedTable) -> dict[str, Column]:
        return {
            f"trait {k} of {cells.name(self.column)}": Column(
                Dtype("integer", "int64"), levels=tuple(range(int(last) + 1))
            )
            for k, last in enumerate(self.codes.max(axis=0), 1)
        }

    def recode(self, own: Floats, block: Floats, cells: FlaggedTable) -> list[Floats]:
        return list(look_up(self.keys, self.codes, own, self.complete).T)

    def compute(self, block: Floats, cells: FlaggedTable) -> Floats:
        return np.full(len(block), np.nan)

    def compare(self, own: Floats, traits: Floats) -> tuple[Booleans, Booleans]:
        """The rows whose key has these traits, and those whose key has others."""
        distances = np.abs(look_up(self.keys, self.codes, own, self.complete) - traits).sum(axis=1)
        return distances == 0, distances > 0


io.register("Traits", Traits, Traits.check)


def choose_traits(lookups: list[Forced], cells: FlaggedTable, first: int) -> Traits | None:
    """For the lookups from one key. The columns with the fewest values come first."""
    widest = max(lookups, key=lambda rule: len(rule.keys))
    most = min(_MOST_KINDS, (len(widest.keys) - 1) // _KEYS_A_KIND)
    codes = np.empty((len(widest.keys), 0))
    for rule in sorted(lookups, key=lambda rule: len(np.unique(rule.values))):
        values = look_up(rule.keys, rule.values, widest.keys, rule.complete)
        if len(np.unique(values)) > _BANDS and not cells.columns[rule.column].levels:
            values = np.floor(ranks(values) * _BANDS / len(values))
        wider = np.column_stack([codes, np.unique(values, return_inverse=True)[1]])
        if max(len(np.unique(codes, axis=0)), 1) < len(np.unique(wider, axis=0)) <= most:
            codes = wider
    return Traits(widest.source, first, widest.keys, codes, widest.complete) if codes.size else None

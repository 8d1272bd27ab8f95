"""From a table's block to the columns that the density sees, and back."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfde_em import io
from tfde_em.applications.synthesis.flagged import FlaggedTable
from tfde_em.applications.synthesis.patterns import Tie
from tfde_em.applications.synthesis.steps import Nearest, Recoding
from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.relations.base import Formula, Relation
from tfde_em.relations.deduction import check_formulas
from tfde_em.relations.listing import essential
from tfde_em.relations.lookups import Lookup
from tfde_em.relations.sums import Sum
from tfde_em.tables import Column, Schema


@dataclass(frozen=True, eq=False)
class DrawingPlan:
    """A block is an array of rows, with the columns of `cells` and then those that steps add."""

    cells: FlaggedTable
    rules: tuple[Relation, ...]
    steps: tuple[Formula, ...]  # of one column, a later step overrides an earlier one
    order: Integers  # of the columns of `cells`: each follows those that it is computed from
    drawn: Integers  # the columns that the density holds
    constants: Floats  # for each column, what stands there before any draw or step

    def check(self) -> None:
        own = len(self.cells.columns)
        io.require(sorted(self.order.tolist()) == list(range(own)), "an order lacks a column")
        check_formulas((*self.rules, *self.steps), self.cells)
        added = [j for step in self._recodings for j in step.added(self.cells)]
        placed = all(step.first in added for step in self._recodings)
        io.require(placed and added == [*range(own, own + len(added))], "a recoding is misplaced")
        io.checked_floats(self.constants, "constants", own + len(added), finite=False)
        drawn = np.flatnonzero(np.isin(np.arange(len(self.constants)), self.drawn))
        io.require(np.array_equal(self.drawn, drawn), "a drawn column is unknown")
        places = self.order.argsort()
        for step in self.steps:
            before = places[list(step.parents)] < places[step.column]
            io.require(before.all(), "a column is computed before those that it needs")
        for (_, column), code in zip(self.described, self.constants, strict=True):
            known = not column.levels or np.isnan(code) or code in range(len(column.levels))
            io.require(known, "a level is unknown")

    @cached_property
    def listed(self) -> list[Relation]:
        return essential(self.rules, self.cells)

    @property
    def _recodings(self) -> list[Recoding]:
        return sorted((s for s in self.steps if isinstance(s, Recoding)), key=lambda s: s.first)

    @cached_property
    def described(self) -> list[tuple[str, Column]]:
        """The name and the type of every column."""
        cells = self.cells
        found = [
            (f"{cells.name(j)} is blank" if cells.is_flag(j) else cells.name(j), column)
            for j, column in enumerate(cells.columns)
        ]
        for step in self._recodings:
            found += step.describe(cells).items()
        return found

    @cached_property
    def steps_of(self) -> dict[int, list[Formula]]:
        found: dict[int, list[Formula]] = {j: [] for j in self.order.tolist()}
        for step in self.steps:
            found[step.column].append(step)
        return found

    @property
    def schema(self) -> Schema:
        """Of the density's table."""
        own = self.cells.schema
        columns = tuple(self.described[j][1] for j in self.drawn)
        if own.names is None:
            return Schema(columns, None, own.backend)
        names, taken = [], set(own.all_labels)
        for j in self.drawn.tolist():
            name = self.described[j][0]
            while name in taken:
                name += "'"
            names.append(own.names[j] if j < own.n_columns else name)
            taken.add(name)
        return Schema(columns, tuple(names), own.backend)

    def restore(self, draws: Floats, pinned: Mapping[int, Floats] | None = None) -> Floats:
        """The block of some of the density's rows. `pinned` cells replace those computed."""
        cells = self.cells
        block = np.empty((len(draws), len(self.constants)), order="F")
        block[:] = self.constants
        block[:, self.drawn] = draws[:, : len(self.drawn)]
        for j, steps in self.steps_of.items():
            for step in steps:
                values = step.compute(block, cells)
                np.copyto(block[:, j], values, where=~np.isnan(values))
            if pinned and j in pinned:
                self._pin(block, j, pinned[j])
            if j in cells.flags:
                block[block[:, cells.flags[j]] == 1, j] = np.nan
        return block

    def _pin(self, block: Floats, j: int, values: Floats) -> None:
        """A total moves together with its largest term, of those that are not computed."""
        block[:, j] = values
        for step in self.steps_of[j]:
            if isinstance(step, Sum):
                sizes = [self.cells.encodings[term].scale for term in step.terms] * step.factors
                free = np.isin(step.terms, self.drawn)
                solved = step.solved_for(step.terms[np.lexsort([np.abs(sizes), free])[-1]])
                moved = solved.compute(block, self.cells)
                np.copyto(block[:, solved.column], moved, where=~np.isnan(moved))

    @cached_property
    def _computed(self) -> list[int]:
        """The numeric columns whose values may be out of range, as no density vouches for them."""
        found = {step.column for step in self.steps if not isinstance(step, Nearest | Tie)}
        found = found.union(*(s.terms for s in self.steps if isinstance(s, Sum)))
        return sorted(j for j in found if not self.cells.columns[j].levels)

    def faults(self, block: Floats) -> Booleans:
        """(row, column of `cells`): the cells that break a rule, or hold no possible value."""
        cells = self.cells
        found = np.isnan(block[:, : len(cells.columns)])
        for j in self._computed:
            found[:, j] = ~cells.allows(j, block[:, j])
        for j, flag in cells.flags.items():
            found[:, j] &= block[:, flag] != 1
        for rule in self.rules:
            found[:, rule.column] |= rule.broken(block, cells)
            if isinstance(rule, Lookup):  # the table has no value for a new pair of keys
                filled = ~np.isnan(block[:, rule.sources]).any(axis=1)
                if rule.column in cells.flags:
                    filled &= block[:, cells.flags[rule.column]] != 1
                found[:, rule.sources[1]] |= filled & np.isnan(rule.compute(block, cells))
        return found

    @cached_property
    def causes(self) -> list[Integers]:
        """For each column of `cells`, the density's columns to draw again if it is at fault."""
        places = {j: place for place, j in enumerate(self.drawn.tolist())}
        found: dict[int, set[int]] = {}
        for j, steps in self.steps_of.items():
            recodings = [s for s in steps if isinstance(s, Recoding)]
            columns = {j}.union(*(step.added(self.cells) for step in recodings))
            own = {places[k] for k in columns if k in places}
            found[j] = own or set().union(*(found[k] for step in steps for k in step.parents))
        return [np.array(sorted(found[j]), np.int64) for j in range(len(found))]


io.register("Plan", DrawingPlan, DrawingPlan.check)

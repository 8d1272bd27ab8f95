"""Choosing which columns to compute, from the rules and patterns of a table."""

import graphlib
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tfde_em.applications.synthesis.flagged import FlaggedTable
from tfde_em.applications.synthesis.patterns import Magnitude, Tie, find_symmetric, find_ties
from tfde_em.applications.synthesis.plan import DrawingPlan
from tfde_em.applications.synthesis.recodings import Joint, Ratio, Ticks, recodings_of
from tfde_em.applications.synthesis.steps import CYCLES, Aligned, Nearest, Recoding
from tfde_em.arrays import Floats, Integers
from tfde_em.data.evidence import observed
from tfde_em.encodings.tally import independent_cells
from tfde_em.relations.base import Formula, Relation
from tfde_em.relations.date_parts import DatePart
from tfde_em.relations.forced import Forced
from tfde_em.relations.lookups import Lookup
from tfde_em.relations.one_hot import OneHot
from tfde_em.relations.orders import Order
from tfde_em.relations.products import Product
from tfde_em.relations.search import find_relations
from tfde_em.relations.sums import Sum
from tfde_em.tables.column import MAX_LEVELS

_CLOSE = 0.2  # of a column's scale
_MOST_TIES = 3  # of one column
_LEAST_SEEN = 50  # cells of a column that the density sometimes has to draw


class SubjectFacts(NamedTuple):
    """What a plan must know of a table with subjects."""

    subjects: Integers  # of the rows that are evidence
    fixed: set[int]  # the columns that a subject's rows share
    clock: int | None


class _Planner:
    """Gathers steps that form no cycle. An earlier step overrides a later one."""

    def __init__(self, evidence: Floats, cells: FlaggedTable, panel: SubjectFacts | None) -> None:
        self.evidence, self.panel = evidence, panel
        self.subjects = panel.subjects if panel else None
        self.fixed, self.clock = (panel.fixed, panel.clock) if panel else (set[int](), None)
        self.cells, self.rules = find_relations(
            evidence, cells, subjects=self.subjects, clock=self.clock, from_gaps=True
        )
        self.steps: list[Formula] = []
        self.width = len(cells.columns)
        self.parents: dict[int, set[int]] = {j: set() for j in range(self.width)}
        self.whole: set[int] = set()  # the columns that a step computes wherever it can
        for j, flag in cells.flags.items():
            self.parents[j].add(flag)

    def ancestors(self, *columns: int) -> set[int]:
        """With the columns themselves."""
        found, pending = set(columns), list(columns)
        while pending:
            new = self.parents[pending.pop()] - found
            found |= new
            pending += new
        return found

    def add(self, step: Formula, whole: bool) -> bool:
        """Whether the step was taken. One that would close a cycle is not."""
        moves_clock = step.column == self.clock and not isinstance(step, Ticks)
        if moves_clock or step.column in self.ancestors(*step.parents):
            return False
        # A fixed column would change with the others, unless it is merely looked up.
        changing = not (isinstance(step, Forced | Lookup) or self.fixed.issuperset(step.parents))
        if step.column in self.fixed and changing:
            return False
        self.steps.append(step)
        self.parents[step.column].update(step.parents)
        if whole:
            self.whole.add(step.column)
        if isinstance(step, Recoding):
            self.width += len(step.describe(self.cells))
        return True

    def add_rules(self) -> None:
        drawn = set() if self.panel else self._align_dates()
        for rule in self.rules:
            if isinstance(rule, Sum):
                self._add_sum(rule)
            elif isinstance(rule, Product):
                self._add_product(rule)
            elif isinstance(rule, Order):
                steps = recodings_of(rule, self.evidence, self.cells, self.width)
                # A ratio would hide that a spell starts where the last one ended.
                self._add_first(s for s in steps if not (self.panel and isinstance(s, Ratio)))
            elif isinstance(rule, OneHot) or (isinstance(rule, Lookup) and self._is_sparse(rule)):
                first = self.width
                for j in rule.columns * self.whole.isdisjoint(rule.columns):
                    self.add(Joint(j, first, rule), True)
                    drawn.add(j)
            elif rule.parents and rule.column not in drawn:
                self._add_formula(rule)
        for j in self.cells.digits:
            self.add(Ticks(j, self.width), True)

    def _is_sparse(self, rule: Lookup) -> bool:
        """Whether most pairs of keys are unknown, so that keys drawn apart would seldom match."""
        n_pairs = math.prod(len(np.unique(keys)) for keys in rule.table.T[1:])
        free = not self.panel and self.whole.isdisjoint(rule.columns)
        return free and len(rule.table) < min(n_pairs / 2, MAX_LEVELS)

    def _add_sum(self, rule: Sum) -> None:
        """The density draws the small parts, which it would blur as differences."""
        sizes = np.nanmean(np.abs(self.cells.numbers(self.evidence, rule.columns)), axis=0)
        # A column on a coarser grid than its parts could not hold their sum.
        steps = np.abs(rule.equation) * [self.cells.encodings[j].step for j in rule.columns]
        coarse = (steps > 1.001 * steps.min()) & (steps > 1e-9 * sizes.max())
        lefts = [0] if rule.period(self.cells) else np.lexsort([-sizes, coarse]).tolist()
        self._add_first(rule.solved_for(rule.columns[k]) for k in lefts)

    def _add_product(self, rule: Product) -> None:
        """A result with heaps, as whole miles are, is drawn itself if a smooth term can follow."""
        encodings = self.cells.encodings
        pairs = zip(rule.terms, rule.powers, strict=True)
        smooth = [j for j, k in pairs if abs(k) == 1 and not len(encodings[j].values)]
        heaped = len(encodings[rule.column].values) and not rule.truncated
        rows = self.evidence[~np.isnan(self.evidence[:, rule.columns]).any(axis=1)]
        for step in map(rule.solved_for, smooth if heaped else []):
            # It must give back the table's own terms, and not lose them to the result's rounding.
            misses = np.abs(step.compute(rows, self.cells) - rows[:, step.column])
            fine = bool(np.all(misses < _CLOSE * encodings[step.column].scale))
            if fine and step.column not in self.whole and self.add(step, True):
                return
        self._add_formula(rule)

    def _add_first(self, steps: Iterable[Formula]) -> None:
        for step in steps:
            if step.column not in self.whole and self.add(step, True):
                return

    def _add_formula(self, rule: Relation) -> None:
        # A column needs a second step only where a missing value stops its first.
        gappy_parents = self.cells.flags.keys() & self.parents[rule.column]
        needed = rule.column not in self.whole or gappy_parents
        if needed and self.add(rule, rule.determines) and rule.determines:
            for j in rule.parents * isinstance(rule, Forced | Lookup):
                self._keep_to_keys(j)

    def _align_dates(self) -> set[int]:
        """The parts of dates that the density is left to draw."""
        named: dict[int, dict[str, DatePart]] = {}
        for rule in (each for each in self.rules if isinstance(each, DatePart)):
            if rule.part in CYCLES and rule.formula(self.cells) and self.cells.is_date(rule.source):
                named.setdefault(rule.source, {}).setdefault(rule.part, rule)
        found: set[int] = set()
        for j, parts in named.items():
            # A date that follows from another, as an end does from its start, must not move.
            tied = (r for r in self.rules if isinstance(r, Order | Sum) and j in r.columns)
            computed = any(isinstance(r, DatePart) and r.column == j for r in self.rules)
            if "month" in parts:
                parts.pop("quarter", None)
            step = Aligned(j, tuple(parts[name] for name in CYCLES if name in parts))
            free = not computed and all(self.whole.isdisjoint(r.columns) for r in tied)
            if free and self.add(step, True):
                found.update(step.parents)
        return found

    def _keep_to_keys(self, j: int) -> None:
        known = any(isinstance(step, Nearest) and step.column == j for step in self.steps)
        if not (known or self.cells.columns[j].levels or self.cells.encodings[j].closed):
            cells = self.evidence[independent_cells(self.evidence[:, j], self.subjects), j]
            values, counts = np.unique(observed(cells), return_counts=True)
            self.steps.insert(0, Nearest(j, values[counts > 1]))

    def add_patterns(self) -> None:
        others: dict[int, list[int]] = {}
        for pair in find_ties(self.evidence, self.cells):
            for source, j in (pair, pair[::-1]):
                free = self.whole.isdisjoint(pair) and len(others.get(j, ())) < _MOST_TIES
                if free and j not in self.ancestors(source):
                    others.setdefault(j, []).append(source)
                    self.parents[j].add(source)
                    break
        for j, sources in others.items():
            self.add(Tie(j, self.width, tuple(sources)), False)
        for j in find_symmetric(self.evidence, self.cells):
            if j not in self.whole:
                self.add(Magnitude(j, self.width), True)


def make_plan(
    block: Floats, rows: Integers, cells: FlaggedTable, panel: SubjectFacts | None
) -> tuple[DrawingPlan, Floats]:
    """The plan, and the rows of `block` as its density sees them.

    `rows` are those that count as evidence: shuffled, and without duplicates.
    """
    chosen = _Planner(block[rows], cells, panel)
    chosen.add_rules()
    cells = chosen.cells
    if not panel:  # where a cell is tied to its own past
        chosen.add_patterns()
    full = np.full((len(block), chosen.width), np.nan, order="F")
    full[:, : block.shape[1]] = block
    seen = full.copy(order="F")
    for step in chosen.steps:
        if isinstance(step, Recoding):
            for j, values in enumerate(step.recode(seen[:, step.column], full, cells), step.first):
                seen[:, j] = full[:, j] = values
        if step.hides:
            computed = ~np.isnan(step.compute(full, cells))
            left = np.sum(~computed & ~np.isnan(seen[:, step.column]))
            if 0 < left < _LEAST_SEEN and not isinstance(step, Forced):
                # Where a gap stops the step, the density draws the cell. Few would teach it badly.
                computed[rows[:_LEAST_SEEN]] = False
            seen[computed, step.column] = np.nan
    lows, highs = np.fmin.reduce(seen), np.fmax.reduce(seen)
    # A constant that only one row holds would leak if it were stored, so the density blurs it.
    varied = (lows < highs) | (np.sum(~np.isnan(seen)[rows], axis=0) == 1)
    varied[np.isnan(lows).argmin()] |= not varied.any()  # a density needs a column
    order = np.array(list(graphlib.TopologicalSorter(chosen.parents).static_order()))
    drawn = np.flatnonzero(varied)
    constants = np.where(varied, np.nan, lows)
    rules, steps = tuple(chosen.rules), tuple(chosen.steps[::-1])
    plan = DrawingPlan(cells, rules, steps, order, drawn, constants)
    return plan, np.ascontiguousarray(seen[:, drawn])

"""Choosing which columns to compute, from the rules and patterns of a table."""

import graphlib
from typing import NamedTuple

import numpy as np

from tfde_em.applications.synthesis.flagged import FlaggedTable
from tfde_em.applications.synthesis.forced import Forced, Nearest, find_forced
from tfde_em.applications.synthesis.orders import Order, Ratio, find_orders
from tfde_em.applications.synthesis.patterns import Magnitude, Tie, find_symmetric, find_ties
from tfde_em.applications.synthesis.plan import DrawingPlan, Rule
from tfde_em.applications.synthesis.steps import Recoding, Step
from tfde_em.applications.synthesis.sums import Sum, find_sums
from tfde_em.arrays import Floats, Integers
from tfde_em.data.evidence import observed
from tfde_em.encodings.tally import independent_cells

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
        self.evidence, self.cells, self.panel = evidence, cells, panel
        self.subjects = panel.subjects if panel else None
        self.fixed, self.clock = (panel.fixed, panel.clock) if panel else (set[int](), None)
        self.rules: list[Rule] = []
        self.steps: list[Step] = []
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

    def add(self, step: Step, whole: bool) -> bool:
        """Whether the step was taken. One that would close a cycle is not."""
        if step.column in self.ancestors(*step.parents) or step.column == self.clock:
            return False
        # A fixed column would change with the others, unless it is merely looked up.
        changing = not (isinstance(step, Forced) or self.fixed.issuperset(step.parents))
        if step.column in self.fixed and changing:
            return False
        self.steps.append(step)
        self.parents[step.column].update(step.parents)
        if whole:
            self.whole.add(step.column)
        if isinstance(step, Recoding):
            self.width += len(step.describe(self.cells))
        return True

    def add_sums(self) -> None:
        for rule in find_sums(self.evidence, self.cells):
            others = [j for j in rule.terms if self.panel and j not in self.whole]
            if any(self.add(step, True) for step in [rule, *map(rule.solved_for, others)]):
                self.rules.append(rule)

    def add_lookups(self) -> None:
        linear = {frozenset((rule.column, *rule.parents)) for rule in self.rules}
        for rule in find_forced(self.evidence, self.cells, self.subjects, self.clock):
            if {rule.column, rule.source} in linear:
                continue
            self.rules.append(rule)
            # A column needs a second step only where a missing value stops its first.
            gappy_parents = self.cells.flags.keys() & self.parents[rule.column]
            needed = rule.column not in self.whole or gappy_parents
            if needed and self.add(rule, rule.complete) and rule.complete:
                self._keep_to_keys(rule.source)

    def _keep_to_keys(self, j: int) -> None:
        known = any(isinstance(step, Nearest) and step.column == j for step in self.steps)
        if not (known or self.cells.columns[j].levels or self.cells.encodings[j].closed):
            cells = self.evidence[independent_cells(self.evidence[:, j], self.subjects), j]
            values, counts = np.unique(observed(cells), return_counts=True)
            self.steps.insert(0, Nearest(j, values[counts > 1]))

    def add_orders(self) -> None:
        for order in find_orders(self.evidence, self.cells):
            if not _follows(order, self.rules, self.evidence):
                self.rules.append(order)
                for step in order.recodings(self.evidence, self.cells, self.width):
                    # A ratio would hide that a spell starts where the last one ended.
                    if self.panel and isinstance(step, Ratio):
                        continue
                    if step.column not in self.whole and self.add(step, True):
                        break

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


def _follows(order: Order, rules: list[Rule], block: Floats) -> bool:
    """Whether one column determines the other, or is a total of it and other amounts."""
    pair = {order.column, order.upper}
    for rule in rules:
        if isinstance(rule, Order) or not pair <= {rule.column, *rule.parents}:
            continue
        if isinstance(rule, Forced) and rule.complete:
            return True
        if isinstance(rule, Sum) and rule.column == order.upper and rule.constant >= 0:
            others = [j for j in rule.terms if j != order.column]
            if (rule.factors == 1).all() and (block[:, others] >= 0).all():
                return True
    return False


def make_plan(
    block: Floats, rows: Integers, cells: FlaggedTable, panel: SubjectFacts | None
) -> tuple[DrawingPlan, Floats]:
    """The plan, and the rows of `block` as its density sees them.

    `rows` are those that count as evidence: shuffled, and without duplicates.
    """
    chosen = _Planner(block[rows], cells, panel)
    chosen.add_sums()
    chosen.add_lookups()
    chosen.add_orders()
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

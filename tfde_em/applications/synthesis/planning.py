"""Choosing which columns to compute, from the rules and patterns of a table."""

import graphlib

import numpy as np

from tfde_em.applications.synthesis.flagged import FlaggedTable
from tfde_em.applications.synthesis.forced import Forced, find_forced
from tfde_em.applications.synthesis.orders import Order, find_orders
from tfde_em.applications.synthesis.patterns import find_symmetric, find_ties
from tfde_em.applications.synthesis.plan import DrawingPlan, Rule
from tfde_em.applications.synthesis.steps import Magnitude, Nearest, Recoding, Step, Tie
from tfde_em.applications.synthesis.sums import Sum, find_sums
from tfde_em.applications.synthesis.traits import choose_traits
from tfde_em.arrays import Floats, Integers

_MOST_TIES = 3  # of one column
_LEAST_SEEN = 50  # cells of a column that the density sometimes has to draw


class _Steps:
    """Steps that form no cycle, from the one that overrides most to the one that does least."""

    def __init__(self, cells: FlaggedTable) -> None:
        self.steps: list[Step] = []
        self.width = len(cells.columns)
        self.parents: dict[int, set[int]] = {j: set() for j in range(self.width)}
        self.whole: set[int] = set()  # the columns that a step computes wherever it can
        self._cells = cells
        for j, flag in cells.flags.items():
            self.parents[j].add(flag)

    def ancestors(self, *columns: int) -> set[int]:
        """With the columns themselves."""
        found, pending = set(columns), list(columns)
        while pending:
            new = self.parents.get(pending.pop(), set()) - found
            found |= new
            pending += new
        return found

    def add(self, step: Step, whole: bool) -> bool:
        if step.column in self.ancestors(*step.parents):
            return False
        self.steps.append(step)
        self.parents[step.column].update(j for j in step.parents if j in self.parents)
        if whole:
            self.whole.add(step.column)
        if isinstance(step, Recoding):
            self.width += len(step.describe(self._cells))
        return True


def make_plan(block: Floats, rows: Integers, cells: FlaggedTable) -> tuple[DrawingPlan, Floats]:
    """The plan, and the rows of `block` as its density sees them.

    `rows` are those that count as evidence: shuffled, and without pasted copies.
    """
    evidence = block[rows]
    chosen, rules = _Steps(cells), list[Rule]()
    sums = [rule for rule in find_sums(evidence, cells) if chosen.add(rule, True)]
    rules += sums
    linear = {frozenset((rule.column, *rule.terms)) for rule in sums}
    for forced in find_forced(evidence, cells):
        if {forced.column, forced.source} in linear:
            continue
        rules.append(forced)
        # With gaps in the other step's source, a column may need both.
        settled = (
            forced.column in chosen.whole and not cells.flags.keys() & chosen.parents[forced.column]
        )
        if not settled and chosen.add(forced, forced.complete) and forced.complete:
            _keep_to_keys(chosen, evidence, cells, forced.source)
    for order in find_orders(evidence, cells):
        if not _follows(order, rules, evidence):
            rules.append(order)
            for step in order.recodings(evidence, cells, chosen.width):
                if step.column not in chosen.whole and chosen.add(step, True):
                    break
    _add_ties(chosen, evidence, cells)
    for j in find_symmetric(evidence, cells):
        if j not in chosen.whole:
            chosen.add(Magnitude(j, chosen.width), True)
    _add_traits(chosen, evidence, cells)
    return _laid_out(chosen, rules, block, rows, cells)


def _keep_to_keys(chosen: _Steps, block: Floats, cells: FlaggedTable, j: int) -> None:
    known = any(isinstance(step, Nearest) and step.column == j for step in chosen.steps)
    if not (known or cells.columns[j].levels or cells.encodings[j].closed):
        values, counts = np.unique(block[~np.isnan(block[:, j]), j], return_counts=True)
        chosen.steps.insert(0, Nearest(j, values[counts > 1]))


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


def _add_ties(chosen: _Steps, block: Floats, cells: FlaggedTable) -> None:
    others: dict[int, list[int]] = {}
    for pair in find_ties(block, cells):
        for source, j in (pair, pair[::-1]):
            free = j not in chosen.whole and len(others.get(j, ())) < _MOST_TIES
            if free and not chosen.whole & set(pair) and j not in chosen.ancestors(source):
                others.setdefault(j, []).append(source)
                chosen.parents[j].add(source)
                break
    for j, sources in others.items():
        chosen.add(Tie(j, chosen.width, tuple(sources)), False)


def _add_traits(chosen: _Steps, block: Floats, cells: FlaggedTable) -> None:
    lookups: dict[int, list[Forced]] = {}
    for step in chosen.steps:
        if isinstance(step, Forced) and step.source not in chosen.whole:
            lookups.setdefault(step.source, []).append(step)
    for own in lookups.values():
        if traits := choose_traits(own, block, cells, chosen.width):
            chosen.add(traits, False)


def _laid_out(
    chosen: _Steps, rules: list[Rule], block: Floats, rows: Integers, cells: FlaggedTable
) -> tuple[DrawingPlan, Floats]:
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
    # A value that one row holds is not stored. The density blurs it.
    varied = (lows < highs) | (np.sum(~np.isnan(seen)[rows], axis=0) == 1)
    varied[np.isnan(lows).argmin()] |= not varied.any()
    order = np.array(list(graphlib.TopologicalSorter(chosen.parents).static_order()))
    drawn = np.flatnonzero(varied)
    constants = np.where(varied, np.nan, lows)
    plan = DrawingPlan(cells, tuple(rules), tuple(chosen.steps[::-1]), order, drawn, constants)
    return plan, np.ascontiguousarray(seen[:, drawn])

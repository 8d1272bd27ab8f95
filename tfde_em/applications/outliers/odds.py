"""The odds that one cell is wrong, by Bayes' rule over the ways in which cells go wrong.

A cell is right, and then as likely as its row makes it. Or it hides a true value, which a slip, a
misspelling, another row's value or anything at all replaced. All chances are logarithms.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfde_em.applications.outliers.calibration import tempered_surprises
from tfde_em.applications.outliers.slips import SLIPS, are_placeholders, undone
from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.distributions.queries.posterior import Posterior
from tfde_em.distributions.queries.quantised import Quantised
from tfde_em.encodings.column import Encoding
from tfde_em.encodings.nearest import nearest, spacing
from tfde_em.relations.base import Ranges, with_each_value
from tfde_em.relations.date_search import agreeing_dates
from tfde_em.relations.deduction import Relations

ERROR_RATE = 2e-3  # of cells, before any evidence
# Shares of the wrong cells, beside those in `SLIPS`. The last is of one particular small error.
_OTHER_ROWS, _PLACEHOLDER, _ANYTHING, _NEAR_MISS = 0.3, 0.03, 0.01, 1e-3
_UNFORESEEN = 1e-3  # the share of right cells that may be anything, whatever a density says
_NEW, _FAR = 0.25, 0.05  # the share of new values that are right, and of those that are far off too
# Past the outermost rows those shares fall by this power: 7 times as far out, a cell is a suspect.
_TAIL_POWER = 2
SHAPE = 0.5  # of the heavy tail that is given to a density's doubts
_DERIVED = 30.0  # how much likelier a small error is in a computed cell than in all its parents
_BLURRED = -12.0  # the least chance of a value that a relation gives, which a density may not know
_LEAST_EXACT = -1e6  # the least log chance that can be compared between a row's cells
_HEEDED = 0.6  # of a density's word on which cell of a sum is slightly off, which it blurs
_MOST_LEVELS = 12  # the likeliest, among which a true level is sought
KEPT = 14.0  # nats, in favour of a row that keeps a relation with no true exceptions
MOST_ZEROS = 7  # that are counted at the end of a number

# The causes that follow those in `SLIPS`. From the last on, each is a relation.
UNLIKELY, PLACEHOLDER, SPELLING, RELATION = range(len(SLIPS), len(SLIPS) + 4)


class Hypotheses(NamedTuple):
    """Each is (cell, candidate)."""

    values: Floats  # that may be the true one
    chances: Floats  # that it is, and was then written as the cell is
    causes: Integers

    def joined(self, values: Floats, chances: Floats, causes: Integers | int) -> "Hypotheses":
        """With one more for each cell."""
        new = values, chances, np.broadcast_to(causes, len(values))
        return Hypotheses(*(np.column_stack(pair) for pair in zip(self, new, strict=True)))


def count_zeros(values: Floats, encoding: Encoding) -> Integers:
    """At the end of each number, as its column's grid writes it."""
    whole = np.rint(values.clip(-1e15, 1e15) * encoding.denominator)[:, None]
    return np.sum((whole % 10.0 ** np.arange(1, MOST_ZEROS + 1) == 0) & (whole != 0), axis=1)


@dataclass(frozen=True)
class Case:
    """One column's cell in each of some rows."""

    raw: Floats
    j: int
    joint: Quantised
    posterior: Posterior  # given the rest of each row
    marginal: Posterior
    relations: Relations
    trust: Floats  # for each relation: the nats in favour of a value that mends it
    new: Booleans  # the cells whose value the column's encoding rules out
    new_chance: float  # of such a cell
    beyond: Floats  # as `Novelty.beyond`
    roundness: Floats  # by final zeros: how much commoner such numbers are than chance makes them

    def judge(self, spellings: Floats | None) -> tuple[Floats, Floats, Floats, Integers]:
        """The log odds, those by the density's own thin tails, the likeliest true value, and why.

        For a category, `spellings` has the level that each label is close to, and those odds.
        """
        from scipy.special import logsumexp

        right, strict, replaced = self._chances()
        if spellings is None:
            found = self._numbers(replaced, right)
        else:
            found = self._levels(replaced, right, *spellings.T)
        if self.j in self.relations.of:
            found = self._weighed_by_relations(found)
        best = np.arange(len(right)), found.chances.argmax(axis=1)
        wrong = np.log(ERROR_RATE) + logsumexp(found.chances, axis=1)
        # Several causes may lead to that value, and a slip is the most telling.
        same = (found.values == found.values[best][:, None]) & (found.causes < UNLIKELY)
        slips = np.where(same, found.chances, -np.inf)
        causes = np.where(slips.max(axis=1) > -np.inf, slips.argmax(axis=1), found.causes[best])
        return (wrong - right).clip(-50), (wrong - strict).clip(-50), found.values[best], causes

    def _chances(self) -> tuple[Floats, Floats, Floats]:
        """Of each cell: if it is right, the same by the density alone, and if it was replaced."""
        own, encoding = self.raw[:, self.j], self.relations.cells.encodings[self.j]
        usual, near = own, ~self.new
        if encoding.n_levels:
            anything = np.full(len(own), -np.log(encoding.n_levels))
        else:
            # Equally likely in each of about ten magnitudes.
            distances = encoding.scale / 2 + np.abs(own / 2 - encoding.center / 2)
            anything = np.log(spacing(encoding) / 20) - np.log(distances)
            anything += np.log(self.roundness[count_zeros(own, encoding)])
            usual = np.where(self.new, nearest(encoding, own).clip(-1e300, 1e300), own)
            near = np.abs(usual / 2 - own / 2) < spacing(encoding) / 3
        here, overall = (
            np.where(near, self.joint.log_masses(each, self.j, usual[:, None])[:, 0], -np.inf).clip(
                -1e9
            )
            for each in (self.posterior, self.marginal)
        )
        rare = np.log(self.new_chance * _NEW)
        overall = np.maximum(overall, rare) if encoding.n_levels else overall
        freak = anything - _TAIL_POWER * self.beyond  # a true value that no density foresees
        right = np.logaddexp(
            overall - tempered_surprises(overall - here, SHAPE), np.log(_UNFORESEEN) + freak
        )
        if encoding.n_levels:
            right = np.where(self.new, rare, right)
        else:
            right = np.where(self.new, rare + np.logaddexp(right, np.log(_FAR) + freak), right)
        copied = np.where(self.new, -np.inf, np.log(_OTHER_ROWS) + overall)
        # A density loses its digits so far out, and the cell that lies furthest must come first.
        here = here.clip(_LEAST_EXACT * (1 + self.beyond))
        strict = np.where(self.new, right if encoding.n_levels else here + rare, here)
        return right, strict, np.logaddexp(copied, np.log(_ANYTHING) + anything)

    def _numbers(self, replaced: Floats, right: Floats) -> Hypotheses:
        j, cells, own = self.j, self.relations.cells, self.raw[:, self.j]
        middle = cells.snap(j, self.joint.quantiles(self.posterior, j, np.array([0.5]))[:, 0])
        middle = cells.digits[j].possible(middle) if j in cells.digits else middle
        values, chances = undone(own, cells.encodings[j])
        count = len(SLIPS) * (not cells.columns[j].is_time)
        values, causes = values[:, :count], np.tile(np.arange(count), (len(own), 1))
        found = Hypotheses(values, chances[:, :count] + self._masses(values), causes)
        placeholders = are_placeholders(own) & bool(count)
        replaced = np.logaddexp(replaced, np.where(placeholders, np.log(_PLACEHOLDER), -np.inf))
        found = found.joined(middle, replaced, np.where(placeholders, PLACEHOLDER, UNLIKELY))
        for true, told in self._solutions(middle):
            mass = self._masses(true[:, None])[:, 0].clip(_BLURRED)
            near = np.log(_NEAR_MISS) + right + _HEEDED * (mass - right)
            chances = np.where(told & (true != own), np.logaddexp(replaced + mass, near), -np.inf)
            found = found.joined(true, chances, UNLIKELY)
        return found

    def _solutions(self, middle: Floats) -> Iterator[tuple[Floats, Booleans]]:
        """The values that the relations give in place of the median, and where they give one."""
        j, cells, hidden = self.j, self.relations.cells, np.array(self.raw, order="F")
        hidden[:, j] = np.nan
        for relation in self.relations.of.get(j, ()):
            for k, low, high in relation.limits(Ranges(hidden, hidden, hidden), cells):
                if k == j:
                    true = cells.snap(j, np.fmin(np.fmax(middle, low), high))
                    yield true, (true != middle) | (low == high)
        if cells.is_date(j) and j in self.relations.of:
            true = self.raw[:, j].copy()
            wrong = self.relations.faults(self.raw, j, true[:, None])[:, 0] > 0
            if wrong.any():
                block = self.raw[wrong]
                true[wrong] = agreeing_dates(
                    cells, j, true[wrong], lambda rows, x: self.relations.faults(block[rows], j, x)
                )
                yield true, wrong

    def _masses(self, values: Floats) -> Floats:
        return self.joint.log_masses(self.posterior, self.j, values) if values.size else values

    def _levels(self, replaced: Floats, right: Floats, meant: Floats, odds: Floats) -> Hypotheses:
        chances = np.log(self.posterior.probabilities() + 1e-12)
        codes = np.argsort(-chances, axis=1, kind="stable")[:, :_MOST_LEVELS]
        others = np.take_along_axis(chances, codes, axis=1) + replaced[:, None]
        others[codes == self.raw[:, [self.j]]] = -np.inf
        found = Hypotheses(codes.astype(np.float64), others, np.full(codes.shape, UNLIKELY))
        rows = np.arange(len(meant)), meant.astype(np.int64)
        # The row may speak against the level that was meant, but the spelling decides.
        suits = (chances[rows] - np.log(self.marginal.probabilities()[rows] + 1e-12)).clip(-3, 0)
        return found.joined(meant, odds + suits + right - np.log(ERROR_RATE), SPELLING)

    def _weighed_by_relations(self, found: Hypotheses) -> Hypotheses:
        """A true value mends what the cell breaks, and breaks nothing that it keeps."""
        cells, (values, chances, causes) = self.relations.cells, found
        trial = with_each_value(self.raw, self.j, values)
        for k, relation in enumerate(self.relations.all):
            if self.j in relation.columns:
                before = relation.broken(self.raw, cells)[:, None]
                after = relation.broken(trial, cells).reshape(values.shape)
                derived = relation.determines and relation.column == self.j
                favour = derived * np.log(_DERIVED * max(len(relation.parents), 1))
                gain = self.trust[k] + favour * (causes >= UNLIKELY)
                chances = chances + gain * (before & ~after) - KEPT * (after & ~before)
                causes = np.where(before & ~after & (causes == UNLIKELY), RELATION + k, causes)
        return Hypotheses(values, chances, causes)

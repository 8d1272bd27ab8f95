"""How a subject's row follows from its past, and what is left for a density to draw.

A density shrinks dependence, so a history drawn from one alone soon forgets whose it is. Here each
column is recoded so that independent draws already keep its memory. The density, given the past,
adds what is not linear, and what the columns' changes share.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfde_em import io
from tfde_em.applications.synthesis.past import Past, Scoring
from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.encodings.nearest import nearest_places
from tfde_em.relations.columns import FLAG
from tfde_em.relations.sums import Sum
from tfde_em.tables import Column, Schema
from tfde_em.tables.column import NUMBER
from tfde_em.tables.dtypes import Dtype

FRESH, LAST, EARLIER = range(3)
_SOURCE = Column(Dtype("integer", "int64"), levels=(FRESH, LAST, EARLIER))


@dataclass(frozen=True, eq=False)
class Steps:
    """A column that moves by steps from its last value, as a time or a running total does."""

    column: int
    sign: int  # of every step that is not 0; or 0, if they have both
    strict: bool  # whether no step is 0
    schedule: Floats  # the values that subjects share, in their order. A step then counts those

    def places(self, values: Floats) -> Floats:
        if not len(self.schedule):
            return values
        order = self.schedule.argsort()
        found = order[nearest_places(self.schedule[order], values)]
        return np.where(np.isnan(values), np.nan, found)

    def moved(self, last: Floats, steps: Floats) -> Floats:
        """NaN after a step that is not possible."""
        wrong = (steps * self.sign < 0) | (self.strict & (steps == 0))
        found = self.places(last) + steps
        if len(self.schedule):
            wrong |= (found < 0) | (found > len(self.schedule) - 1)
            found = self.schedule.take(np.rint(found).astype(np.int64), mode="clip")
        return np.where(wrong, np.nan, found)


@dataclass(frozen=True, eq=False)
class Dynamics:
    """Rows have the columns of the plan's density. A column of no kind below is drawn as it is."""

    scale: Scoring
    fixed: Integers
    stepped: tuple[Steps, ...]
    computed: tuple[Sum, ...]  # of the row and then the last row, side by side
    predicted: Integers  # whose scores are a linear prediction plus a drawn residual
    repeated: Integers  # that a drawn category may set to an earlier value
    marks: Floats  # (column, value): the indicators among the predictors
    coefficients: Floats  # (predictor, predicted column)
    reach: Floats  # the least and the greatest score of each
    forbidden: Floats  # (column, last level, next level)

    def check(self) -> None:
        width, count = len(self.scale.encoder.columns), len(self.predicted)
        io.checked_floats(self.marks, "the indicators", None, 2)
        io.checked_floats(self.forbidden, "the forbidden changes", None, 3)
        io.checked_floats(self.reach, "the scores' reach", 2, count)
        io.checked_floats(self.coefficients, "coefficients", n_predictors(width, self.marks), count)
        numbers = [*self.predicted, *(each.column for each in self.computed)]
        named = [*numbers, *self.fixed, *self.repeated, *self.marks[:, 0], *self.forbidden[:, 0]]
        named += [each.column for each in self.stepped]
        terms = {j for each in self.computed for j in each.terms}
        known = set(named) <= set(range(width)) and terms <= set(range(2 * width))
        io.require(known and not self.scale.encoder.levels[numbers].any(), "a column is unknown")

    @cached_property
    def varying(self) -> Integers:
        return np.setdiff1d(np.arange(len(self.scale.encoder.columns)), self.fixed)

    @cached_property
    def _drawn(self) -> Integers:
        return np.setdiff1d(self.varying, [each.column for each in self.computed])

    @cached_property
    def _remembered(self) -> Integers:
        """The columns whose last value the density sees."""
        return np.setdiff1d(
            np.arange(len(self.scale.encoder.columns)), np.setdiff1d(self.predicted, self.repeated)
        )

    def schema(self, rows: Schema) -> Schema:
        """Of the density's table: what it is given, and then what it draws."""
        recoded = {*self.predicted.tolist(), *(each.column for each in self.stepped)}
        columns = [rows.columns[j] for j in self._remembered]
        columns += [NUMBER] * (len(self.predicted) + len(self.stepped) + 2) + [FLAG]
        columns += [NUMBER if j in recoded else rows.columns[j] for j in self._drawn]
        return Schema((*columns, *[_SOURCE] * len(self.repeated)), None, "numpy")

    def _reach(self, past: Past) -> tuple[Floats, Floats]:
        """A first row may lie past the real ones. To pull it back would start a false trend."""
        last = past.score[:, self.predicted]
        return np.minimum(self.reach[0], last), np.maximum(self.reach[1], last)

    def _predictions(self, past: Past) -> Floats:
        found: Floats = predictors(past, self.scale, self.marks) @ self.coefficients
        return found.clip(*self._reach(past))

    def given(self, past: Past) -> Floats:
        """The density's rows, with gaps in the cells that it draws."""
        changes = past.change[:, [each.column for each in self.stepped]]
        usual = self._predictions(past).clip(*self.reach)
        known = past.last[:, self._remembered], usual, changes, past.place
        gaps = np.full((len(past.last), len(self._drawn) + len(self.repeated)), np.nan)
        return np.column_stack([*known, past.is_ending, gaps])

    def recoded(self, past: Past, rows: Floats, sources: Floats) -> Floats:
        """The density's training rows. `sources` says which cells repeat an earlier one."""
        moves, table = rows.copy(), self.given(past)
        scores = self.scale.spread_scores(rows)
        moves[:, self.predicted] = scores[:, self.predicted] - self._predictions(past)
        for each in self.stepped:
            own, last = (each.places(cells[:, each.column]) for cells in (rows, past.last))
            power = self.scale.encoder.columns[each.column].denominator
            # Cancellation leaves noise that would hide the grid.
            moves[:, each.column] = np.rint((own - last) * power) / power if power else own - last
        moves[sources > FRESH] = np.nan
        moves = np.column_stack([moves[:, self._drawn], sources[:, self.repeated]])
        table[:, table.shape[1] - moves.shape[1] :] = moves
        return table

    def restored(self, past: Past, first: Floats, draws: Floats) -> tuple[Floats, Booleans]:
        """The rows of the density's draws, and which of them cannot follow their past.

        `first` has each subject's first draw, which holds values under its gaps too.
        """
        last, rows = np.where(np.isnan(past.last), first, past.last), first.copy()
        cut = draws.shape[1] - len(self.repeated)
        rows[:, self._drawn] = draws[:, cut - len(self._drawn) : cut]
        scores, usual = np.zeros(rows.shape), self._predictions(past)
        own, reach = usual + rows[:, self.predicted], self._reach(past)
        # A rare jump and an extreme past may add up to a value far from any real one.
        # Such a step goes the other way, so that draws do not pile up at the limit.
        for other in 2 * usual - own, usual:
            own = np.where(own == own.clip(*reach), own, other)
        scores[:, self.predicted] = own
        rows[:, self.predicted] = self.scale.values(scores)[:, self.predicted]
        for j, sources in zip(self.repeated, draws[:, cut:].T, strict=True):
            values = np.where(sources == LAST, past.last[:, j], past.earlier[:, j])
            np.copyto(rows[:, j], values, where=(sources != FRESH) & ~np.isnan(values))
        for each in self.stepped:
            values = each.moved(last[:, each.column], rows[:, each.column])
            # Steps add up, and would carry a history past the table's last day.
            inside = values == values.clip(*self.scale.encoder.columns[each.column].covered)
            self._set(rows, each.column, np.where(inside, values, np.nan))
        for relation in self.computed:
            self._set(rows, relation.column, relation.total(np.column_stack([rows, last])))
        wrong = np.isnan(rows.sum(axis=1))
        for j, before, after in self.forbidden.astype(np.int64).tolist():
            wrong |= (past.last[:, j] == before) & (rows[:, j] == after)
        return np.where(wrong[:, None], first, rows), wrong

    def _set(self, rows: Floats, j: int, values: Floats) -> None:
        encoding = self.scale.encoder.columns[j]
        if not encoding.n_levels:
            values = encoding.grid.snap(values) + 0.0
            values[~encoding.takes(values)] = np.nan
        rows[:, j] = values


io.register("Steps", Steps)
io.register("Dynamics", Dynamics, Dynamics.check)


def predictors(past: Past, scale: Scoring, marks: Floats) -> Floats:
    """Five for each column, the indicators, and four of the row's place, which end in a constant.

    A mean of few cells says less, so the score also enters over their count.
    """
    numeric, inverse = scale.encoder.levels == 0, 1 / past.n_cells.clip(1)
    own = past.score, past.mean - past.score, past.change, past.mean * inverse, past.n_cells == 0
    indicators = past.last[:, marks[:, 0].astype(np.int64)] == marks[:, 1]
    places = np.log(past.place), 1 / past.place[:, 0], np.ones(len(inverse))
    return np.column_stack([*(part * numeric for part in own), indicators, *places])


def n_predictors(width: int, marks: Floats) -> int:
    return 5 * width + len(marks) + 4

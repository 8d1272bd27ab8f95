"""A table's relations as a whole, and what they leave open in rows that have gaps."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfde_em import io
from tfde_em.arrays import Floats, Integers
from tfde_em.data.sampling import row_slices
from tfde_em.frozen import Frozen
from tfde_em.relations.base import Formula, Limit, Ranges, Relation, with_each_value
from tfde_em.relations.columns import Columns
from tfde_em.relations.listing import Rules, essential
from tfde_em.relations.sums import Sum

_VISITS = 20  # of the average relation. Ranges may go on shrinking by ever less
_MOST_JOINT = 60  # columns of sums that are solved together


@dataclass(frozen=True, eq=False)
class Relations(Frozen):
    cells: Columns
    all: tuple[Relation, ...]

    def check(self) -> None:
        check_formulas(self.all, self.cells)

    @cached_property
    def rules(self) -> Rules:
        return Rules(each.words(self.cells) for each in essential(self.all, self.cells))

    @cached_property
    def of(self) -> dict[int, list[Relation]]:
        """Those of each column that has any."""
        found: dict[int, list[Relation]] = {}
        for relation in self.all:
            for j in relation.columns:
                found.setdefault(j, []).append(relation)
        return found

    def faults(self, block: Floats, j: int, tried: Floats) -> Floats:
        """(row, value): how badly each value of column `j` would break that column's relations."""
        found = np.zeros(tried.shape)
        for rows in row_slices(len(tried), block.shape[1] * tried.shape[1] // 8 + 1):
            trial = with_each_value(block[rows], j, tried[rows])
            found[rows] = self.count_faults(trial, self.of[j]).reshape(-1, tried.shape[1])
        return found

    def count_faults(self, block: Floats, relations: Iterable[Relation]) -> Floats:
        """A contradiction counts twice as much as a key that a lookup merely lacks."""
        found = np.zeros(len(block))
        for relation in relations:
            if (ruled_out := relation.rules_out(block, self.cells)).any():
                found += relation.severity * (1.0 * ruled_out + relation.broken(block, self.cells))
        return found

    def ranges(self, block: Floats) -> Ranges:
        """All that follows from a block's known cells and the columns' bounds."""
        known = np.array(block, order="F")
        bounds = np.array([(each.low, each.high) for each in self.cells.encodings]).T
        bounds[np.isinf(bounds)] = np.nan
        lows, highs = (np.asfortranarray(np.where(np.isnan(known), ends, known)) for ends in bounds)
        self.narrow(ranges := Ranges(known, lows, highs), self.of)
        return ranges

    def narrow(self, ranges: Ranges, changed: Iterable[int]) -> None:
        """In place, after a change in some columns."""
        pending = deque(dict.fromkeys(each for j in changed for each in self.of.get(j, ())))
        for _ in range(_VISITS * len(self.all)):
            relation = pending.popleft() if pending else None
            if relation is None:
                limits = self._joint_limits(ranges.known)
            else:
                gappy = np.isnan(ranges.known[:, relation.columns]).any()
                limits = list(relation.limits(ranges, self.cells)) if gappy else []
            for j, low, high in limits:
                if self._restrict(ranges, j, low, high):
                    pending += [r for r in self.of[j] if r is not relation and r not in pending]
            if relation is None and not pending:
                return

    def _restrict(self, ranges: Ranges, j: int, low: Floats, high: Floats) -> bool:
        """Whether a range shrank. A relation prevails over a bound that it contradicts."""
        rows = np.flatnonzero(np.isnan(ranges.known[:, j]) & ~(np.isnan(low) & np.isnan(high)))
        if not len(rows):
            return False
        encoding, before = self.cells.encodings[j], (ranges.lows[rows, j], ranges.highs[rows, j])
        low, high = low[rows], high[rows]
        low, high = (
            np.fmax(np.where(before[0] > high, high, before[0]), low),
            np.fmin(np.where(before[1] < low, low, before[1]), high),
        )
        if encoding.step:
            slack = encoding.step / 2 - encoding.noise(np.fmax(np.abs(low), np.abs(high)))
            first, last = self.cells.snap(j, low + slack), self.cells.snap(j, high - slack)
            # With no point of the grid in it, the relation prevails over the grid too.
            as_given = (first > last) | ((low == high) & self.cells.is_lattice(j))
            low, high = np.where(as_given, (low + high) / 2, [first, last])
        sure = high - low <= 1e-9 * encoding.scale
        ranges.lows[rows, j], ranges.highs[rows, j] = low, np.where(sure, low, high)
        ranges.known[rows[sure], j] = low[sure]
        moves = np.abs(np.array([low, high]) - before)
        opened = np.isnan(before) & ~np.isnan([low, high])
        return bool(sure.any() or opened.any() or (moves > 1e-6 * encoding.scale).any())

    @cached_property
    def _system(self) -> tuple[list[int], Floats, Floats] | None:
        """The columns, factors and constants of the sums that share two columns with the others."""
        sums = [each for each in self.all if isinstance(each, Sum) and not each.period(self.cells)]
        uses = np.bincount([j for each in sums for j in each.columns], minlength=1)
        sums = [each for each in sums if np.sum(uses[list(each.columns)] > 1) > 1]
        columns = sorted({j for each in sums for j in each.columns})
        if len(sums) < 2 or len(columns) > _MOST_JOINT:
            return None
        factors = np.zeros((len(sums), len(self.cells.columns)))
        for row, each in zip(factors, sums, strict=True):
            row[list(each.columns)] = each.equation
        return columns, factors[:, columns], np.array([each.constant for each in sums])

    def _joint_limits(self, known: Floats) -> list[Limit]:
        """The cells that several sums fix together, though each has two gaps."""
        if not self._system:
            return []
        columns, factors, constants = self._system
        values = self.cells.numbers(known, columns)
        rows = np.flatnonzero(np.isnan(values).sum(axis=1) > 1)
        if not len(rows):
            return []
        patterns, which = np.unique(np.isnan(values[rows]), axis=0, return_inverse=True)
        open_factors = factors * patterns[:, None]
        inverses = np.linalg.pinv(open_factors, 1e-9)
        fixed = np.abs(np.einsum("pce,pec->pc", inverses, open_factors) - 1) < 1e-9
        some: Integers = np.flatnonzero(fixed.any(axis=1)[which.ravel()])
        rows, which, found = rows[some], which.ravel()[some], np.full(values.shape, np.nan)
        totals = -constants - np.nan_to_num(values[rows]) @ factors.T
        found[rows] = np.where(
            fixed[which], np.einsum("rce,re->rc", inverses[which], totals), np.nan
        )
        solved = (self.cells.from_linear(j, own) for j, own in zip(columns, found.T, strict=True))
        return [(j, own, own) for j, own in zip(columns, solved, strict=True)] * bool(len(rows))


io.register("Relations", Relations, Relations.check)


def check_formulas(formulas: Sequence[Formula], cells: Columns) -> None:
    """Those of a file."""
    for each in formulas:
        named = {each.column, *each.parents}
        io.require(named <= set(range(len(cells.columns))), "a column is unknown")
        each.check_suits(cells)

"""Drawing until enough rows keep the rules and lie in the event."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from tfde_em import io
from tfde_em.applications.synthesis.given import Given, condition
from tfde_em.applications.synthesis.plan import DrawingPlan
from tfde_em.applications.synthesis.report import distance
from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.distributions.queries.quantised import Quantised
from tfde_em.distributions.warped import warped
from tfde_em.encodings.spline import View
from tfde_em.estimators.queries import Queries
from tfde_em.fitted.runner import QueryRunner, chunk_generator
from tfde_em.fitting.tilting import Tilt
from tfde_em.tables import ByColumn, Table
from tfde_em.tables.cells import is_missing
from tfde_em.workers import serial_blas

UserRule = Callable[[Table], object]

_REDRAWS = 3  # of a row's faulty cells. With none, a table of many rules loses a third of them
_MOST_UNMENDED = 0.5  # a share of rows that is cheaper to refuse. The tilt corrects for that
_TRIAL_ROWS = 500  # enough to tell those two shares
_MOST_REFUSED = 0.9  # the share of draws that the learned rules may refuse
_MOST_BENT = 0.15  # the share of a column's values that refusing may move
_ROUND_CELLS = 1 << 22  # bounds the memory of a round of draws
_TRIED_ROWS, _LEAST_SHARE = 100_000, 2e-4  # after so many draws, give up if a smaller share passed


def rule_name(rule: UserRule, index: int) -> str:
    name = getattr(rule, "__name__", "<lambda>")
    return f"rules[{index}]" if name == "<lambda>" else f"{name} (rules[{index}])"


def apply_rule(rule: UserRule, index: int, table: Table, n_rows: int) -> Booleans:
    """A row for which the rule gives a missing value does not keep it."""
    answer = np.asarray(rule(table))
    if answer.dtype == object and answer.ndim == 1:
        answer = np.array([not is_missing(cell) and cell for cell in answer])
    if answer.dtype != bool or answer.shape != (n_rows,):
        raise ValueError(
            f"{rule_name(rule, index)} must give one boolean for each of a table's {n_rows} rows, "
            f"but it gave {answer.dtype} of shape {answer.shape}."
        )
    return answer


class Round(NamedTuple):
    passed: Floats
    n_drawn: int
    n_tried: int  # the rows that the tilt let through


@dataclass(frozen=True, eq=False)
class Sampler:
    """All that a synthesizer learns."""

    plan: DrawingPlan
    density: Queries
    tilt: Tilt | None = None
    view: View = field(default_factory=View)  # what a file of version 2 has in place of a tilt

    def check(self) -> None:
        """That the parts of a file suit each other."""
        plan, view, tilt = self.plan, self.view, self.tilt
        same = np.array_equal(plan.schema.levels, self.density.model_.schema.levels)
        io.require(same and not plan.cells.schema.subject, "the density is not the plan's")
        io.check_type(view, View, "view")
        numeric = set(np.flatnonzero(plan.schema.levels == 0).tolist())
        io.require(view.splines.keys() <= numeric and not len(view.binned), "the view is not valid")
        io.check_type(tilt, Tilt | None, "tilt")
        known = not tilt or (tilt.features.columns < len(plan.cells.columns)).all()
        io.require(known, "the tilt's columns are not the plan's")

    def order(self, block: Floats, rng: np.random.Generator) -> Integers:
        """A random one, in which a subject's rows follow each other as time does."""
        return rng.permutation(len(block))

    def _given(self, event: ByColumn | None, rng: np.random.Generator) -> Given:
        joint = self.density.model_.joint
        joint = Quantised(joint.encoder, warped(joint.latent, self.view))
        return condition(self.plan, joint, event, rng)

    def feasible(self, rng: np.random.Generator) -> Self:
        """Without the learned rules that would refuse nearly every draw, or bend a column."""
        given, plan = self._given(None, rng), self.plan
        while True:
            _, trial, refused = attempt(replace(given, plan=plan), _TRIAL_ROWS, rng)
            broken = np.array([rule.broken(trial, plan.cells).sum() for rule in plan.rules])
            if not (broken.any() and _refuses_badly(trial[:, : len(plan.order)], refused)):
                return replace(self, plan=plan)
            kept = itertools.compress(plan.rules, broken < broken.max() / 2)
            plan = replace(plan, rules=tuple(kept))

    def draw(
        self, n_rows: int, rules: Sequence[UserRule], event: ByColumn | None, seed: int
    ) -> Floats:
        """Exactly so many rows of the table's block. Raises ValueError if hardly any pass."""
        given = self._given(event, np.random.default_rng([seed, 1]))
        seeds, width = np.random.default_rng(seed), self.plan.cells.width
        patience = min(_TRIED_ROWS, 10 * _ROUND_CELLS // width)
        found = np.empty((n_rows, width))
        refused: Counter[str] = Counter()
        excess, n_found, n_tried, n_drawn = self._excess, 0, 0, 0
        while n_found < n_rows:
            if n_tried >= patience and n_found < _LEAST_SHARE * n_tried:
                causes = "; ".join(f"{n:,} {cause}" for cause, n in refused.most_common() if n)
                raise ValueError(
                    f"Only {n_found} of {n_tried:,} draws passed, which is too few: {causes}."
                )
            wanted = 1.15 * (n_rows - n_found) * (n_tried + 1) / (n_found + 1) + 16
            size = int(min(wanted * excess, _ROUND_CELLS // width, max(_TRIED_ROWS, n_drawn)))
            with serial_blas():
                new = self._round(given, size, rules, int(seeds.integers(2**63)), refused)
            n_drawn, n_tried = n_drawn + new.n_drawn, n_tried + new.n_tried
            excess = (n_drawn + excess) / (n_tried + 1)
            block = new.passed[: n_rows - n_found]
            found[n_found : n_found + len(block)] = block
            n_found += len(block)
        return found

    @property
    def _excess(self) -> float:
        """The draws for each that the tilt lets through."""
        return self.tilt.most if self.tilt else 1.0

    def _round(
        self, given: Given, n_rows: int, rules: Sequence[UserRule], seed: int, refused: Counter[str]
    ) -> Round:
        density, width = self.density, len(self.plan.order)
        runner = QueryRunner([given.joint.latent], density.n_jobs, density.progress, "Synthesizer")

        def answer(rows: slice) -> Floats:
            rng = chunk_generator(seed, rows)
            _, block, broken = attempt(given, rows.stop - rows.start, rng)
            # Rejection, and not resampling, so that no draw comes twice.
            kept = rng.random(len(block)) < (self.tilt.chances(block) if self.tilt else 1.0)
            return np.column_stack([block[:, :width], ~given.holds(block), broken, kept])

        block = runner.gather(n_rows, (width + 3,), answer, drawing=True)
        block = block[block[:, -1] == 1]
        outside, broken = block[:, width:-1].T == 1
        refused["lay outside the given event"] += int(outside.sum())
        refused["broke a learned rule"] += int(np.sum(broken & ~outside))
        passed = block[~(outside | broken), :width]
        return Round(passed[self._keeps(passed, rules, seed, refused)], n_rows, len(block))

    def _keeps(
        self, block: Floats, rules: Sequence[UserRule], seed: int, refused: Counter[str]
    ) -> Booleans:
        """Which rows keep all of the user's rules. Each is taken for a subject of its own."""
        kept = np.ones(len(block), bool)
        for index, rule in enumerate(rules):
            if count := int(kept.sum()):
                table = self.plan.cells.table(block[kept, : len(self.plan.order)], seed)
                kept[kept] = apply_rule(rule, index, table, count)
                refused[f"broke {rule_name(rule, index)}"] += count - int(kept.sum())
        return kept


def attempt(given: Given, n_rows: int, rng: np.random.Generator) -> tuple[Floats, Floats, Booleans]:
    """The density's draws, their block, and which of its rows break a rule."""
    plan = given.plan
    draws = given.sample(n_rows, rng)
    block = given.restore(draws, rng)
    inside = given.holds(block)
    rows = np.flatnonzero(inside)
    for left in range(_REDRAWS, -1, -1):
        faults = plan.faults(block if len(rows) == n_rows else block[rows])
        rows, faults = rows[faults.any(axis=1)], faults[faults.any(axis=1)]
        if not left or len(rows) <= _MOST_UNMENDED * inside.sum():
            break
        # Only the offending cells, so that the other columns keep their distribution.
        holed = draws[rows]
        for j in np.flatnonzero(faults.any(axis=0)).tolist():
            holed[np.ix_(faults[:, j], plan.causes[j])] = np.nan
        draws[rows] = given.redraw(holed, rng)
        block[rows] = given.restore(draws[rows], rng)
    return draws, block, np.bincount(rows, minlength=n_rows) > 0


def _refuses_badly(block: Floats, refused: Booleans) -> bool:
    """Whether nearly all rows are refused, or the rest have another marginal in some column."""
    share = float(refused.mean())
    if not _MOST_BENT < share < _MOST_REFUSED:
        return share >= _MOST_REFUSED
    codes = (np.unique(column, return_inverse=True)[1] for column in block.T)
    return any(share * distance(each, refused, ordered=True) > _MOST_BENT for each in codes)

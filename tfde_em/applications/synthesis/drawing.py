"""Drawing until enough rows keep the rules and lie in the event."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tfde_em.applications.synthesis.given import Given, condition
from tfde_em.applications.synthesis.plan import DrawingPlan
from tfde_em.applications.synthesis.report import distance
from tfde_em.arrays import Booleans, Floats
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


@dataclass(frozen=True, eq=False)
class Sampler:
    """All that a synthesizer learns."""

    plan: DrawingPlan
    density: Queries
    tilt: Tilt | None = None
    view: View = field(default_factory=View)  # what a file of version 2 has in place of a tilt

    def _given(self, event: ByColumn | None, rng: np.random.Generator) -> Given:
        joint = self.density.model_.joint
        joint = Quantised(joint.encoder, warped(joint.latent, self.view))
        return condition(self.plan, joint, event, rng)

    def feasible(self, rng: np.random.Generator) -> "Sampler":
        """Without the learned rules that would refuse nearly every draw, or bend a column."""
        given, plan = self._given(None, rng), self.plan
        while True:
            trial = _attempt(replace(given, plan=plan), _TRIAL_ROWS, rng)
            broken = np.array([rule.broken(trial, plan.cells).sum() for rule in plan.rules])
            if not (broken.any() and _refuses_badly(trial[:, :-2], trial[:, -1] == 1)):
                return replace(self, plan=plan)
            kept = itertools.compress(plan.rules, broken < broken.max() / 2)
            plan = replace(plan, rules=tuple(kept))

    def draw(
        self, n_rows: int, rules: Sequence[UserRule], event: ByColumn | None, seed: int
    ) -> Floats:
        """Exactly so many rows of the table's block. Raises ValueError if hardly any pass."""
        given, density = self._given(event, np.random.default_rng([seed, 1])), self.density
        runner = QueryRunner([given.joint.latent], density.n_jobs, density.progress, "Synthesizer")
        cells, seeds = self.plan.cells, np.random.default_rng(seed)
        width = len(cells.columns)
        patience = min(_TRIED_ROWS, 10 * _ROUND_CELLS // width)
        found = np.empty((n_rows, width))
        refused: Counter[str] = Counter()
        tilt, n_found, n_tried, n_drawn = self.tilt, 0, 0, 0
        excess = tilt.most if tilt else 1.0  # draws for each that the tilt lets through
        while n_found < n_rows:
            if n_tried >= patience and n_found < _LEAST_SHARE * n_tried:
                causes = "; ".join(f"{n:,} {cause}" for cause, n in refused.most_common() if n)
                raise ValueError(
                    f"Only {n_found} of {n_tried:,} draws passed, which is too few: {causes}."
                )
            wanted = 1.15 * (n_rows - n_found) * (n_tried + 1) / (n_found + 1) + 16
            size = int(min(wanted * excess, _ROUND_CELLS // width, max(_TRIED_ROWS, n_drawn)))
            own = int(seeds.integers(2**63))

            def answer(rows: slice, own: int = own) -> Floats:
                rng = chunk_generator(own, rows)
                block = _attempt(given, rows.stop - rows.start, rng)
                chances = tilt.chances(block) if tilt else 1.0
                return np.column_stack([block, rng.random(len(block)) < chances])

            # Rejection, and not resampling, so that no draw comes twice.
            with serial_blas():
                block = runner.gather(size, (width + 3,), answer, drawing=True)
            block = block[block[:, -1] == 1]
            n_drawn, n_tried = n_drawn + size, n_tried + len(block)
            excess = (n_drawn + excess) / (n_tried + 1)
            outside, broken = block[:, width:-1].T == 1
            refused["lay outside the given event"] += int(outside.sum())
            refused["broke a learned rule"] += int(np.sum(broken & ~outside))
            block = block[~(outside | broken), :width]
            for index, rule in enumerate(rules):
                if len(block):
                    kept = apply_rule(rule, index, cells.table(block, seed), len(block))
                    refused[f"broke {rule_name(rule, index)}"] += int(np.sum(~kept))
                    block = block[kept]
            block = block[: n_rows - n_found]
            found[n_found : n_found + len(block)] = block
            n_found += len(block)
        return found


def _attempt(given: Given, n_rows: int, rng: np.random.Generator) -> Floats:
    """Rows of the table's block, then two 0/1 columns: outside the event, and breaking a rule."""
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
    broken = np.bincount(rows, minlength=n_rows)
    return np.column_stack([block[:, : len(plan.order)], ~given.holds(block), broken])


def _refuses_badly(block: Floats, refused: Booleans) -> bool:
    """Whether nearly all rows are refused, or the rest have another marginal in some column."""
    share = float(refused.mean())
    if not _MOST_BENT < share < _MOST_REFUSED:
        return share >= _MOST_REFUSED
    codes = (np.unique(column, return_inverse=True)[1] for column in block.T)
    return any(share * distance(each, refused, ordered=True) > _MOST_BENT for each in codes)

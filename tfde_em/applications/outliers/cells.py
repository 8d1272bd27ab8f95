"""Which cells of some rows are wrong. Each row is judged by a density that has not seen it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from tfde_em import io
from tfde_em.applications.outliers.calibration import tempered_surprises
from tfde_em.applications.outliers.novelty import Novelty
from tfde_em.applications.outliers.odds import ERROR_RATE, MOST_ZEROS, SHAPE, Case
from tfde_em.applications.outliers.spelling import Speller
from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.data.copies import hash_rows
from tfde_em.data.sampling import row_slices
from tfde_em.distributions.base import Distribution
from tfde_em.distributions.queries.posterior import Posterior
from tfde_em.distributions.queries.quantised import Quantised
from tfde_em.encodings.encoder import Encoder
from tfde_em.frozen import Frozen
from tfde_em.relations.deduction import Relations
from tfde_em.tables.column import UNSEEN, family

_EXAMINED = 4.5  # the surprise under which no cell has odds to speak of
_MOST_WRONG = 3  # cells of a row that are sought one after another
_SWAPS = 0.03  # the share of wrong cells that changed places with another
_MOST_PARTNERS = 30  # the nearest columns, with which a cell may have done so

Unseen = Callable[[Integers, int], list[object]]  # a column's labels in some rows, where it is -1


class Findings(NamedTuple):
    """Each has the block's shape, with NaN for a gap."""

    odds: Floats  # logarithms, as if the cell were its row's only wrong one
    strict_odds: Floats  # the same, with no allowance for a density's thin tails
    surprises: Floats
    suggestions: Floats  # only for the cells that were examined
    causes: Floats  # as in `odds.py`; or -1 - k, for a cell that changed places with column k


class Verdict(NamedTuple):
    row_odds: Floats  # the log odds that some cell is wrong
    ranks: Floats  # by cell: the chance that it is wrong, plus 1 for a suspect
    surprises: Floats
    suggestions: Floats
    causes: Floats


class _Rows(NamedTuple):
    raw: Floats
    folds: Integers
    places: Integers  # by which `unseen` knows them
    unseen: Unseen


def _without_bystanders(found: Findings) -> Floats:
    """A far value makes its neighbours look as odd as itself, once all tails are made heavy.

    The strict odds still tell which cell's removal leaves an ordinary row.
    """
    odds, strict = (np.nan_to_num(each, nan=-1e3) for each in found[:2])
    first = np.take_along_axis(odds, strict.argmax(axis=1, keepdims=True), axis=1)
    behind = tempered_surprises(strict.max(axis=1, keepdims=True) - strict, SHAPE)
    return np.where(np.isnan(found.strict_odds), odds, np.minimum(odds, first - behind))


def fold_of(raw: Floats, n_folds: int) -> Integers:
    """It follows from the row alone, so a training row is known again though none is kept."""
    hashes = hash_rows(np.where(np.isnan(raw), np.nan, raw))
    return ((hashes >> np.uint64(40)) % np.uint64(n_folds)).astype(np.int64)


@dataclass(frozen=True, eq=False)
class CellModel(Frozen):
    encoder: Encoder
    members: tuple[Distribution, ...]  # for each fold, one that was fitted without its rows
    novelty: Novelty
    n_rows: float
    relations: Relations
    trust: Floats  # for each relation, as in `Case`
    firm: Booleans  # for each relation: whether a row that breaks it is more likely wrong than not
    roundness: Floats  # for each column, as in `Case`
    tail_shape: float = 0.0

    def check(self) -> None:
        levels = self.encoder.levels
        others = [each.levels for each in self.members]
        others += self.novelty.encoder.levels, self.relations.cells.encoder.levels
        suited = all(np.array_equal(each, levels) for each in others)
        io.require(self.members and suited and not self.relations.cells.gappy, "columns differ")
        io.checked_floats(self.trust, "the trust in relations", len(self.relations.all))
        io.require(self.firm.shape == self.trust.shape, "a relation is neither firm nor not")
        roundness = io.checked_floats(self.roundness, "roundness", len(levels), MOST_ZEROS + 1)
        signed = roundness.min() > 0 and min(self.n_rows, self.tail_shape) >= 0
        io.require(signed, "a count or a share is negative")

    @cached_property
    def joints(self) -> list[Quantised]:
        return [Quantised(self.encoder, member) for member in self.members]

    @cached_property
    def _marginals(self) -> list[list[Posterior]]:
        return [joint.marginals() for joint in self.joints]

    @cached_property
    def _spellers(self) -> dict[int, Speller]:
        found = {}
        for j in np.flatnonzero(self.encoder.levels).tolist():
            shares = np.mean([each[j].probabilities()[0] for each in self._marginals], axis=0)
            found[j] = Speller(self.relations.cells.columns[j].levels, shares, self.n_rows)
        return found

    def are_faulty(self, raw: Floats, unseen: Unseen) -> Booleans:
        """The rows that break a firm relation or hold a misspelling, which takes no density."""
        raw, cells = self.novelty.snapped(raw) if self.firm.any() else raw, self.relations.cells
        found = np.zeros(len(raw), bool)
        for relation in compress(self.relations.all, self.firm):
            found |= relation.broken(raw, cells)
        for j, speller in self._spellers.items():
            if speller.misspelt.any():
                found |= np.isin(raw[:, j], np.flatnonzero(speller.misspelt))
            if len(new := np.flatnonzero(raw[:, j] < 0)):
                found[new] |= np.array(
                    [each[1] > 0 for each in map(cache(speller.meant), unseen(new, j))]
                )
        return found

    def verdict(
        self, raw: Floats, unseen: Unseen, sought: Booleans, asked: Booleans | None = None
    ) -> Verdict:
        """A row's worst cell is hidden before the next is sought, so it incriminates no other.

        Wrong cells are only `sought` in some rows. Those that are `asked` about get a suggestion,
        however ordinary they are.
        """
        from scipy.special import expit, logsumexp

        raw = self.novelty.snapped(raw)
        folds, novel = fold_of(raw, len(self.members)), self.novelty.surprises(raw)
        sought = sought | novel.any(axis=1)
        found = Verdict(np.zeros(len(raw)), *np.full((4, *raw.shape), np.nan))
        rows, ceilings = np.arange(len(raw)), np.full((len(raw), 1), 2.0)
        for turn in range(_MOST_WRONG):
            batch = _Rows(raw, folds[rows], rows, unseen)
            own = self._examine(batch, sought[rows], None if asked is None else asked[rows])
            odds = _without_bystanders(own)
            totals = logsumexp(odds, axis=1, keepdims=True)
            worst = odds.argmax(axis=1)[:, None] == np.arange(raw.shape[1])
            shares = np.exp(odds - totals)
            partners = self._swaps(batch, own, worst, totals[:, 0])
            worst, suspect = worst | partners, totals >= 0
            shares[worst & partners.any(axis=1, keepdims=True)] = 1.0
            # Chances round to 1, so the odds break ties. A later find ranks below an earlier one.
            ranks = (worst & suspect) + shares * expit(totals) * (
                0.999 + 1e-6 * totals.clip(0, 999)
            )
            ranks = np.where(np.isnan(raw), np.nan, np.minimum(ranks, ceilings - 1e-9))
            higher = ~np.isnan(raw) & ~(ranks < found.ranks[rows])
            for whole, part in zip(found[3:], own[3:], strict=True):
                whole[rows] = np.where(higher, part, whole[rows])
            found.ranks[rows] = np.fmax(ranks, found.ranks[rows])
            found.surprises[rows] = np.where(np.isnan(raw), found.surprises[rows], own.surprises)
            found.row_odds[rows] += totals[:, 0] * (not turn)
            going = (worst & (suspect | (novel[rows] > 0)) | (own.odds >= 0)).any(axis=1)
            if not going.any():
                break
            ceilings = np.fmax.reduce(ranks[going], axis=1, keepdims=True)
            rows, raw = rows[going], np.where(worst, np.nan, raw)[going]
        return found._replace(surprises=self._agreeing(found, novel))

    def _agreeing(self, found: Verdict, novel: Floats) -> Floats:
        """Tail surprises, raised so that a row's suspects come first, in their own order."""
        tails = tempered_surprises(found.surprises, self.tail_shape)
        # The count alone tells how rare an unseen level is.
        tails = np.maximum(tails * ~((novel > 0) & (self.encoder.levels > 0)), novel)
        # A right cell's likelihood ratio exceeds n at most once in n cells.
        least = tempered_surprises(found.row_odds - np.log(ERROR_RATE), self.tail_shape)
        rows = np.flatnonzero((found.ranks >= 1).any(axis=1))
        order = np.nan_to_num(found.ranks[rows]).argsort(axis=1, kind="stable")
        own = np.take_along_axis(tails[rows], order, axis=1)
        suspects = np.take_along_axis(found.ranks[rows], order, axis=1) >= 1
        raised = np.fmax(np.fmax.accumulate(own, axis=1), least[rows, None])
        tails[rows[:, None], order] = np.where(
            suspects, raised + 1e-3 * suspects.cumsum(axis=1), own
        )
        return tails

    def _examine(self, batch: _Rows, sought: Booleans, asked: Booleans | None) -> Findings:
        raw, cells = batch.raw, self.relations.cells
        found = Findings(*np.full((5, *raw.shape), np.nan))
        new = self.novelty.are_new(raw)
        odd = new.copy() if asked is None else new | asked
        for relation in self.relations.all:
            odd[:, relation.columns] |= relation.broken(raw, cells)[:, None]
        for fold in np.unique(batch.folds).tolist():
            rows, joint = np.flatnonzero(batch.folds == fold), self.joints[fold]
            found.surprises[rows] = surprises = joint.cell_surprises(raw[rows])
            found.odds[rows] = np.log(ERROR_RATE) + np.minimum(surprises - _EXAMINED, 0) - 1
            examined = (odd[rows] | (surprises > _EXAMINED)) & sought[rows, None]
            some, columns = np.nonzero(examined & ~np.isnan(surprises))
            for chunk in row_slices(len(some), raw.shape[1]):
                own, wanted = rows[some[chunk]], columns[chunk, None] == np.arange(raw.shape[1])
                evidence = self.encoder.encode(np.where(wanted, np.nan, raw[own]))
                for j, places, posterior in joint.posteriors(evidence, wanted):
                    case = Case(
                        raw[at := own[places]],
                        j,
                        joint,
                        posterior,
                        self._marginals[fold][j].take(np.zeros(len(at), np.int64)),
                        self.relations,
                        self.trust,
                        new[at, j],
                        self.novelty.chances[j],
                        self.roundness[j],
                    )
                    spellings = None
                    if cells.columns[j].levels:
                        meant = cache(self._spellers[j].meant)
                        spellings = np.array(list(map(meant, self._labels(batch, at, j))))
                    for whole, part in zip(
                        (*found[:2], *found[3:]), case.judge(spellings), strict=True
                    ):
                        whole[at, j] = part
        return found

    def _labels(self, batch: _Rows, rows: Integers, j: int) -> list[object]:
        levels, codes = self.relations.cells.columns[j].levels, batch.raw[rows, j]
        found: list[object] = [levels[int(code)] if code >= 0 else None for code in codes.tolist()]
        if len(new := np.flatnonzero(codes < 0)):
            for place, label in zip(new, batch.unseen(batch.places[rows[new]], j), strict=True):
                found[place] = label
        return found

    def _moved(self, batch: _Rows, rows: Integers, source: int, j: int) -> Floats:
        """The cells of column `source`, as they would stand in column `j`."""
        cells = self.relations.cells
        if cells.columns[j].levels:
            codes = cells.schema.codes[j]
            return np.array(
                [codes.get(x, UNSEEN) for x in self._labels(batch, rows, source)], float
            )
        own = batch.raw[rows, source]
        return cells.converted(own, source, j) if cells.columns[j].is_time else own

    @cached_property
    def _partners(self) -> list[list[int]]:
        """For each column, those whose cells it could hold."""
        columns = self.relations.cells.columns
        kinds = [bool(each.levels) or family(each.dtype) for each in columns]
        found = []
        for j, own in enumerate(columns):
            levels, near = set(own.levels), range(j - _MOST_PARTNERS, j + _MOST_PARTNERS + 1)
            alike = (k for k in near if 0 <= k < len(columns) and k != j and kinds[k] == kinds[j])
            found.append([k for k in alike if bool(levels) == bool(columns[k].levels)])
        return found

    def _fit(self, raw: Floats, folds: Integers) -> Floats:
        """Each row's log density, less what its broken relations cost."""
        found = np.zeros(len(raw))
        for fold in np.unique(folds).tolist():
            found[folds == fold] = self.joints[fold].log_density(raw[folds == fold])
        for relation, trust in zip(self.relations.all, self.trust, strict=True):
            found -= trust * relation.broken(raw, self.relations.cells)
        return found

    def _swaps(self, batch: _Rows, own: Findings, worst: Booleans, odds: Floats) -> Booleans:
        """The cells that changed places with their row's worst. It mends `own` and the rows' `odds`.

        Two rare levels are tried even if neither is suspect, as each may belong in the other column.
        """
        raw, folds, found = batch.raw, batch.folds, np.zeros(worst.shape, bool)
        levels = ~np.isnan(own.suggestions) & (self.encoder.levels > 0)
        tried = (odds >= 0) | ((levels & worst).any(axis=1) & (levels.sum(axis=1) > 1))
        columns, trials, owners = worst.argmax(axis=1), [raw[:0]], [np.empty((0, 2), np.int64)]
        for j in np.unique(columns[tried]).tolist():
            some = np.flatnonzero(tried & (columns == j))
            for k in self._partners[j]:
                trial = raw[some]
                trial[:, j], trial[:, k] = (self._moved(batch, some, *p) for p in ((k, j), (j, k)))
                fits = ~np.isnan(raw[some, k]) & (trial[:, j] != raw[some, j])
                trials.append(trial[fits])
                owners.append(np.column_stack([some, np.full(len(some), k)])[fits])
        trial, (at, others) = self.novelty.snapped(np.concatenate(trials)), np.concatenate(owners).T
        usual = ~(self.novelty.surprises(trial) > self.novelty.surprises(raw[at])).any(axis=1)
        if not usual.any():
            return found
        trial, at, others = trial[usual], at[usual], others[usual]
        # The rival is the row with its one suspect mended, or else the row as it stands.
        mended = np.where(worst & (odds >= 0)[:, None], own.suggestions, raw)
        rivals = np.zeros(len(raw))
        rivals[tried] = self._fit(mended[tried], folds[tried]) - np.log(ERROR_RATE) * (
            odds[tried] < 0
        )
        gains = self._fit(trial, folds[at]) - rivals[at] + np.log(_SWAPS / raw.shape[1])
        for best in np.argsort(-gains, kind="stable")[: np.sum(gains > 0)].tolist():
            if not found[row := at[best]].any():
                j, k = int(columns[row]), int(others[best])
                found[row, k], odds[row] = True, max(odds[row], 0) + gains[best]
                own.suggestions[row, [j, k]] = trial[best, [j, k]]
                own.causes[row, [j, k]] = -1 - k, -1 - j
        return found


io.register("CellModel", CellModel, CellModel.check)

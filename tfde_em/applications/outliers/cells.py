"""What a detector knows of single cells. Each row is judged by a density that has not seen it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from tfde_em import io
from tfde_em.applications.outliers.novelty import Novelty
from tfde_em.applications.outliers.odds import ERROR_RATE, MOST_ZEROS, Case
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
from tfde_em.tables.column import Column

_EXAMINED = 4.5  # the surprise under which no cell has odds to speak of

Unseen = Callable[[Integers, int], list[object]]  # a column's labels in some rows, where it is -1


class Findings(NamedTuple):
    """Each has the block's shape, with NaN for a gap."""

    surprises: Floats
    odds: Floats  # logarithms, as if the cell were its row's only wrong one
    strict_odds: Floats  # the same, with no allowance for a density's thin tails
    suggestions: Floats  # only for the cells that were examined
    causes: Floats  # as in `odds.py`; or -1 - k, for a cell that changed places with column k


class Inspected(NamedTuple):
    """Snapped rows."""

    raw: Floats
    folds: Integers
    places: Integers  # by which `unseen` knows them
    unseen: Unseen

    def labels(self, column: Column, rows: Integers, j: int) -> list[object]:
        codes = self.raw[rows, j].tolist()
        found: list[object] = [column.levels[int(code)] if code >= 0 else None for code in codes]
        if len(new := np.flatnonzero(self.raw[rows, j] < 0)):
            for place, label in zip(new, self.unseen(self.places[rows[new]], j), strict=True):
                found[place] = label
        return found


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
                found[new] |= speller.read(unseen(new, j))[:, 1] > 0
        return found

    def log_fit(self, raw: Floats, folds: Integers) -> Floats:
        """Each row's log density, less what its broken relations cost."""
        found = np.zeros(len(raw))
        for fold in np.unique(folds).tolist():
            found[folds == fold] = self.joints[fold].log_density(raw[folds == fold])
        for relation, trust in zip(self.relations.all, self.trust, strict=True):
            found -= trust * relation.broken(raw, self.relations.cells)
        return found

    def surprises(self, raw: Floats, folds: Integers) -> Floats:
        found = np.empty(raw.shape)
        for fold in np.unique(folds).tolist():
            found[folds == fold] = self.joints[fold].cell_surprises(raw[folds == fold])
        return found

    def examine(self, batch: Inspected, sought: Booleans, asked: Booleans) -> Findings:
        """All cells get a surprise. In the rows that are `sought`, the odd ones get their odds."""
        raw, cells = batch.raw, self.relations.cells
        found, new = Findings(*np.full((5, *raw.shape), np.nan)), self.novelty.are_new(raw)
        odd = new | asked
        for relation in self.relations.all:
            odd[:, relation.columns] |= relation.broken(raw, cells)[:, None]
        found.surprises[:] = surprises = self.surprises(raw, batch.folds)
        found.odds[:] = np.log(ERROR_RATE) + np.minimum(surprises - _EXAMINED, 0) - 1
        examined = (odd | (surprises > _EXAMINED)) & sought[:, None] & ~np.isnan(surprises)
        for fold in np.unique(batch.folds).tolist():
            rows, joint = np.flatnonzero(batch.folds == fold), self.joints[fold]
            some, columns = np.nonzero(examined[rows])
            for chunk in row_slices(len(some), raw.shape[1]):
                own, wanted = rows[some[chunk]], columns[chunk, None] == np.arange(raw.shape[1])
                evidence = self.encoder.encode(np.where(wanted, np.nan, raw[own]))
                for j, places, posterior in joint.posteriors(evidence, wanted, 0.0):
                    judged = self._judge(batch, at := own[places], j, posterior, new[at, j])
                    for whole, part in zip(found[1:], judged, strict=True):
                        whole[at, j] = part
        return found

    def _judge(
        self, batch: Inspected, rows: Integers, j: int, posterior: Posterior, new: Booleans
    ) -> tuple[Floats, Floats, Floats, Integers]:
        fold, column = batch.folds[rows[0]], self.relations.cells.columns[j]
        case = Case(
            raw=batch.raw[rows],
            j=j,
            joint=self.joints[fold],
            posterior=posterior,
            marginal=self._marginals[fold][j].take(np.zeros(len(rows), np.int64)),
            relations=self.relations,
            trust=self.trust,
            new=new,
            beyond=self.novelty.beyond(batch.raw[rows])[:, j],
            new_chance=self.novelty.chances[j],
            roundness=self.roundness[j],
        )
        speller = self._spellers.get(j)
        return case.judge(speller.read(batch.labels(column, rows, j)) if speller else None)


io.register("CellModel", CellModel, CellModel.check)

"""The steps of a detector's fit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfde_em.applications.base import fit_copy
from tfde_em.applications.outliers.calibration import (
    Fold,
    calibrate_score,
    choose_offset,
    fit_tail_shape,
    lower_quantile,
)
from tfde_em.applications.outliers.cell_fit import Dirty, fit_cells
from tfde_em.applications.outliers.cells import CellModel
from tfde_em.applications.outliers.groups import fit_groups
from tfde_em.applications.outliers.novelty import Novelty, lone_levels
from tfde_em.applications.outliers.score import Group, OutlierScore
from tfde_em.applications.outliers.strays import find_strays
from tfde_em.arrays import Booleans, Floats
from tfde_em.data.batch import Batch
from tfde_em.data.bounds import raw_bounds
from tfde_em.data.sampling import sample_rows
from tfde_em.data.table import PreparedTable, RawTable
from tfde_em.encodings.encoder import Encoder
from tfde_em.encodings.spline import View
from tfde_em.estimators.density import Density, settings_for
from tfde_em.progress import Work
from tfde_em.tables.column import UNSEEN

_MOST_ROWS, _ENOUGH_HELD = 50_000, 4000  # bound the time. So many fix a 5% share to 0.4%
_GROUP_FOLDS, DENSITY_FOLDS = 5, 4  # so that every row of a small table is held out once
_FAR = -3.0  # a score several spreads past the usual threshold


class Scored(NamedTuple):
    score: OutlierScore
    offset: float
    learned: Floats  # the training rows' scores


class Copy(NamedTuple):
    density: Density
    held_out: slice


class Training:
    """A shuffled sample of the table, and what each step learns from it."""

    def __init__(
        self,
        table: PreparedTable,
        template: Density,
        share: float,
        work: Work,
        rng: np.random.Generator,
    ) -> None:
        self._table = table
        self._template = template
        self._share = share
        self._work = work
        self._rng = rng
        sample = table.raw.sample
        rows = np.flatnonzero(~np.isnan(sample.raw).all(axis=1))
        if len(rows) < DENSITY_FOLDS:
            raise ValueError(
                f"OutlierDetector needs at least {DENSITY_FOLDS} different rows with an observed "
                f"cell, but n_samples={len(rows)}."
            )
        rows = rows[sample_rows(len(rows), _MOST_ROWS, rng)]
        # Sorted first, so that weights act as repeats do, wherever those stand.
        rows = rng.permutation(rows[np.lexsort(sample.raw[rows, :8].T)])
        self._raw, self._weights = sample.raw[rows], sample.weights[rows]
        self._subjects = None if sample.subjects is None else sample.subjects[rows]
        self._strays, self._encoder = find_strays(table.schema, self._raw), table.encoder
        encoder, plain = table.encoder, template.encoding == "plain"
        if plain or self._strays.any():  # a plain encoder knows no grid and no bounds
            bounds = raw_bounds(table.schema, template.bounds or {})
            encoder = self._prepared(slice(None)).raw.learn_encoder(False, bounds)
            if not (plain or isinstance(getattr(template, "init", None), Density)):
                self._encoder = encoder
        lone = lone_levels(encoder, self._raw)
        self._novelty = Novelty.learn(encoder, self._raw, self._weights, lone)
        self._fresh = np.where(lone, UNSEEN, self._raw)

    def _calibrated(self, encoder: Encoder, groups: Sequence[Group], folds: list[Fold]) -> Scored:
        score, held_out = calibrate_score(
            encoder, self._novelty, groups, folds, self._share, self._work.workers, self._rng
        )
        learned, weights = score.scores(self._raw), np.concatenate([f.weights for f in folds])
        offset = choose_offset(held_out, weights, learned, self._weights, self._share)
        return Scored(score, offset, learned)

    def score_by_groups(self, robust_only: bool) -> Scored:
        """On plain columns: distances between values tell more here than their ties do."""
        encoder = self._table.raw.learn_encoder(plain=True)
        settings = settings_for(encoder, self._work)
        batch, count = (
            Batch.encoded(encoder, self._raw, self._weights),
            min(_GROUP_FOLDS, len(self._raw)),
        )
        groups, *others = fit_groups(batch, count, encoder, robust_only, settings, self._rng)
        parts = [slice(fold, 3 * _ENOUGH_HELD, count) for fold in range(count)]
        folds = [
            Fold(each, batch.values[rows].copy(), self._weights[rows], self._fresh[rows])
            for each, rows in zip(others, parts, strict=True)
        ]
        return self._calibrated(encoder, groups, folds)

    def usual_rows(self, scored: Scored) -> Booleans:
        """All but those that lie far past the usual tail, which is left whole."""
        middle = lower_quantile(scored.learned, self._weights, 0.5)
        return scored.learned >= min(_FAR, middle)

    def _prepared(self, rows: Booleans | slice) -> PreparedTable:
        raw = np.where(self._strays[rows], np.nan, self._raw[rows])
        schema, weights = self._table.schema, self._weights[rows]
        subjects = None if self._subjects is None else self._subjects[rows]
        table = RawTable(schema, raw.__getitem__, len(raw), weights, subjects=subjects)
        return PreparedTable(table, self._encoder)

    def _fit_copy(self, rows: Booleans, validation: Booleans | None = None) -> Density:
        others = None if validation is None else self._prepared(validation)
        return fit_copy(self._template, self._prepared(rows), self._rng, others)

    def blaming_density(self, copies: list[Copy], usual: Booleans, searched: bool) -> Density:
        """A new search could choose members that are surer than those that were calibrated."""
        first = copies[0].density
        if searched:
            return first._refit(self._prepared(usual), self._work, self._rng)  # noqa: SLF001
        has_spare_rows = len(self._raw) >= DENSITY_FOLDS * _ENOUGH_HELD
        return first if has_spare_rows else self._fit_copy(usual)

    def fit_copies(self, usual: Booleans, most: int) -> list[Copy]:
        """One for each of up to `most` folds, which it has not met."""
        size = min(len(usual) // DENSITY_FOLDS, _ENOUGH_HELD)
        copies = []
        for start in range(0, min(most * size, _ENOUGH_HELD), size):
            rows, held_out = usual.copy(), slice(start, start + size)
            rows[held_out] = False
            # A single copy is chosen on its fold, as a further split would leave it too few rows.
            validation = usual & ~rows
            chosen = most == 1 and validation.sum() > 1
            copies.append(Copy(self._fit_copy(rows, validation if chosen else None), held_out))
        return copies

    def score_by_copies(self, copies: list[Copy]) -> Scored:
        encoder = copies[0].density.model_.encoder
        members = tuple(copy.density.model_.joint.latent for copy in copies)
        folds = [
            Fold(
                [Group(View(), (member,))],
                encoder.midpoints(self._raw[rows]),
                self._weights[rows],
                self._fresh[rows],
            )
            for member, (_, rows) in zip(members, copies, strict=True)
        ]
        return self._calibrated(encoder, [Group(View(), members)], folds)

    def cell_model(self, copies: list[Copy]) -> CellModel:
        clean = np.where(self._strays, np.nan, self._raw)
        surprises = [copy.model_.joint.cell_surprises(clean[rows]) for copy, rows in copies]
        weights = [self._weights[rows] for _, rows in copies]
        shape = fit_tail_shape(np.concatenate(surprises), np.concatenate(weights))
        rows = Dirty(self._raw, self._strays, self._weights, self._subjects)
        model = fit_cells(copies[0].density.model_, rows, self._novelty, self._work, self._rng)
        return replace(model, tail_shape=shape)

"""Filling gaps so that a table's relations hold."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.data.sampling import row_slices
from tfde_em.distributions.queries.quantised import Quantised
from tfde_em.encodings.nearest import nearest, spacing
from tfde_em.relations.base import Ranges, with_each_value
from tfde_em.relations.date_search import agreeing_dates, outward
from tfde_em.relations.deduction import Relations
from tfde_em.relations.forced import Forced
from tfde_em.relations.lookups import Lookup
from tfde_em.relations.one_hot import OneHot
from tfde_em.relations.products import Product

_MOST_OPTIONS = 256  # points of a grid that are tried one by one
_NEARBY = 40  # steps to either side that are tried in a column with more


@dataclass(frozen=True, eq=False)
class Consistency:
    """Blocks are raw and unscreened, since a sum also holds beyond the training rows."""

    relations: Relations
    joint: Quantised  # of the table's own columns
    thorough: bool = False  # whether a value is judged by all that follows from it, which is slow

    def _ranges(self, raw: Floats) -> Ranges:
        """A gap may be blank by a rule or by chance, so its flag is unknown."""
        cells = self.relations.cells
        flags = 0 * raw[:, list(cells.flags)]
        return self.relations.ranges(np.column_stack([cells.tidied(raw), flags]))

    def deduced(self, raw: Floats) -> Floats:
        """With each gap filled for which only one value is possible."""
        if not self.relations.all:
            return raw
        return np.where(np.isnan(raw), self._ranges(raw).known[:, : raw.shape[1]], raw)

    def limited(self, raw: Floats, found: Floats) -> Floats:
        """The cells of `found`, each within what the known cells leave open."""
        if not self.relations.all:
            return found
        _, lows, highs = (each[:, : raw.shape[1]] for each in self._ranges(raw))
        return np.fmin(np.fmax(found, lows), highs)

    def inapplicable(self, filled: Floats) -> Booleans:
        """The cells that the training table leaves blank in such rows."""
        cells, found = self.relations.cells, np.zeros(filled.shape, bool)
        own = cells.tidied(filled)
        for j, flag in cells.flags.items():
            for rule in self.relations.of.get(flag, ()):
                found[:, j] |= rule.deduce(own, cells) == 1
        return found

    def settled(self, raw: Floats, proposals: Floats, rng: np.random.Generator | None) -> Floats:
        """The gaps take their proposals one by one, each as far as the earlier cells allow.

        With `rng` the proposals are draws, and without it they are means or medians.
        """
        gaps = np.isnan(raw)
        found = np.where(gaps, proposals, raw)
        rows = np.flatnonzero(gaps[:, self._order].any(axis=1))
        if not len(rows):
            return found
        ranges, own = self._ranges(raw[rows]), found[rows]
        for j in self._order:
            if not len(some := np.flatnonzero(np.isnan(ranges.known[:, j]))):
                continue
            part = Ranges(*(np.asfortranarray(each[some]) for each in ranges))
            for group in self.relations.of[j]:
                if isinstance(group, OneHot):
                    own[some[:, None], group.columns] = self._one_hot(group, part, own[some], rng)
            values = self._chosen(j, part, own[some, j], rng)
            for each in part:
                each[:, j] = values
            self.relations.narrow(part, [j])
            for whole, each in zip(ranges, part, strict=True):
                whole[some] = each
        own[:, self._order] = ranges.known[:, self._order]
        found[rows] = np.where(gaps[rows], own, raw[rows])
        if self.thorough:
            return found
        failed = (self._impossible(ranges.known)[:, : raw.shape[1]] & gaps[rows]).any(axis=1)
        for relation in self.relations.all:
            filled = gaps[rows[:, None], [j for j in relation.columns if j < raw.shape[1]]]
            failed |= relation.rules_out(ranges.known, self.relations.cells) & filled.any(axis=1)
        if len(rows := rows[failed]):
            found[rows] = replace(self, thorough=True).settled(raw[rows], found[rows], rng)
        return found

    @cached_property
    def _exact(self) -> set[int]:
        """Where a mean must be one of the column's values: in a sum, say, but not in an order."""
        return {j for each in self.relations.all if each.determines for j in each.columns}

    @cached_property
    def _order(self) -> list[int]:
        """What is computed comes last, and a column of fine steps absorbs what the others leave.

        A second try settles a product's terms first, as few products have terms on their grids.
        """
        cells, of = self.relations.cells, self.relations.of
        computed = {each.column for each in self.relations.all if each.determines}

        def priority(j: int) -> tuple[bool, bool, float]:
            encoding = cells.encodings[j]
            few = encoding.n_levels or encoding.closed
            free = self.thorough and not (few or any(isinstance(r, Product) for r in of[j]))
            return j in computed, free, 0.0 if few else encoding.scale / (encoding.step or 1e-9)

        return sorted((j for j in of if not cells.is_flag(j)), key=priority)

    def _chances(self, known: Floats, j: int, values: Floats) -> Floats:
        given = self.joint.encoder.screen(known[:, : len(self.joint.encoder.columns)]).given
        wanted = np.broadcast_to(values, (len(known), len(values)))
        return np.exp(self.joint.log_masses(self.joint.posterior(given, j), j, wanted)) + 1e-30

    def _one_hot(
        self, group: OneHot, part: Ranges, proposals: Floats, rng: np.random.Generator | None
    ) -> Floats:
        """Proposals that are one category, unless they are already."""
        known = part.known[:, group.columns]
        found = np.where(np.isnan(known), proposals[:, group.columns], known)
        valid = np.isin(found, [0, 1]).all(axis=1) & (found.sum(axis=1) <= 1)
        # Each dummy's own mode may be 0, and say nothing of which level is the likeliest.
        valid &= (found.sum(axis=1) == 1) | (rng is not None and not group.complete)
        chances = np.zeros((len(known), len(group.columns) + 1))
        for k, j in enumerate(group.columns):
            if len(rows := np.flatnonzero(~valid & np.isnan(known[:, k]))):
                chances[rows, k] = self._chances(part.known[rows], j, np.ones(1))[:, 0]
        chances[:, -1] = (1 - chances.sum(axis=1)).clip(0) * (not group.complete)
        chosen = _pick(chances, rng)[:, None] == np.arange(len(group.columns))
        return np.where(valid[:, None], found, chosen)

    def _chosen(
        self, j: int, part: Ranges, values: Floats, rng: np.random.Generator | None
    ) -> Floats:
        """Values for a column that all these rows lack."""
        cells, low, high = self.relations.cells, part.lows[:, j], part.highs[:, j]
        if not cells.columns[j].levels:
            values = self._within(j, values, low, high, rng)
        if not len(wrong := np.flatnonzero(self._faults(j, part, slice(None), values[:, None]))):
            return values
        if len(options := self._options(j)):
            tried = np.broadcast_to(options, (len(wrong), len(options)))
            faults = self._faults(j, part, wrong, tried)
            allowed = faults == faults.min(axis=1, keepdims=True)
            chances = allowed * self._chances(part.known[wrong], j, options)
            if rng is None and not cells.columns[j].levels:  # the nearest to their mean
                means = chances @ options / chances.sum(axis=1)
                chances = np.where(allowed, -np.abs(options - means[:, None]), -np.inf)
            better = faults.min(axis=1) < self._faults(j, part, wrong, values[wrong, None])[:, 0]
            values[wrong[better]] = options[_pick(chances, rng)][better]
            return values

        def faults_of(rows: Integers, tried: Floats) -> Floats:
            return self._faults(j, part, wrong[rows], tried)

        if cells.is_date(j) or cells.is_time_of_day(j):
            values[wrong] = agreeing_dates(cells, j, values[wrong], faults_of)
        else:
            moves = spacing(cells.encodings[j]) * outward(_NEARBY)
            tried = np.where(moves, cells.snap(j, values[wrong, None] + moves), values[wrong, None])
            rows = np.arange(len(wrong))
            values[wrong] = tried[rows, faults_of(rows, tried).argmin(axis=1)]
        return values

    def _within(
        self, j: int, values: Floats, low: Floats, high: Floats, rng: np.random.Generator | None
    ) -> Floats:
        cells = self.relations.cells
        column, encoding = cells.columns[j], cells.encodings[j]
        outside = (values < low) | (values > high)
        if rng is not None and outside.any():  # mirrored or spread, so that none heap at an end
            values = np.where(outside, 2 * np.where(values < low, low, high) - values, values)
            spread = low + (high - low) * rng.random(len(values))
            values = np.where((values < low) | (values > high), spread, values)
        exact = j in self._exact
        if j in cells.digits:
            values = cells.digits[j].possible(values)
        elif exact or rng is not None:
            usual = nearest(encoding, values) if encoding.closed else cells.snap(j, values)
            values = np.where(outside | exact, usual, values)
        return column.numbers(np.fmin(np.fmax(values, low), high), column.dtype)

    def _faults(self, j: int, part: Ranges, rows: Integers | slice, tried: Floats) -> Floats:
        """(row, value): how many relations and limits each value would break."""
        known, lows, highs = (each[rows] for each in part)
        outside = (tried < lows[:, [j]]) | (tried > highs[:, [j]])
        if not self.thorough:
            return outside + self.relations.faults(known, j, tried)
        found = outside.astype(np.float64)
        for some in row_slices(len(tried), known.shape[1] * tried.shape[1] // 8 + 1):
            trial = Ranges(
                *(with_each_value(x[some], j, tried[some]) for x in (known, lows, highs))
            )
            self.relations.narrow(trial, [j])
            counts = self.relations.count_faults(trial.known, self.relations.all)
            found[some] += (counts + self._impossible(trial.known).sum(1)).reshape(
                -1, tried.shape[1]
            )
        return found

    def _impossible(self, block: Floats) -> Booleans:
        """The numbers far past their column's rows or off its grid, as a deduced one may be."""
        cells, found = self.relations.cells, np.zeros(block.shape, bool)
        for j in self._exact:
            if not cells.columns[j].levels:
                own, encoding = block[:, j], cells.encodings[j]
                off = np.abs(cells.snap(j, own) - own) > encoding.noise(own)
                far = (own < encoding.covered[0]) | (own > encoding.covered[1])
                found[:, j] = (off | far | ~encoding.allows(own)) & ~np.isnan(own)
        return found

    def _options(self, j: int) -> Floats:
        """The values of a column that has few, or else those that its lookups know."""
        cells = self.relations.cells
        encoding, keys = cells.encodings[j], [np.empty(0)]
        if encoding.n_levels or encoding.closed:
            return (
                encoding.values if encoding.closed else np.arange(encoding.n_levels).astype(float)
            )
        for rule in self.relations.of[j]:
            if isinstance(rule, Lookup):
                keys.append(rule.table[:, rule.columns.index(j)])
            elif isinstance(rule, Forced) and rule.complete and rule.source == j:
                keys.append(rule.keys)
        low, high = encoding.covered
        if len(keys) > 1 or cells.kind(j).is_time or not high - low < _MOST_OPTIONS * encoding.step:
            return np.unique(np.concatenate(keys, dtype=np.float64))
        return cells.snap(j, low + encoding.step * np.arange(1 + (high - low) // encoding.step))


def _pick(chances: Floats, rng: np.random.Generator | None) -> Integers:
    """Each row's likeliest option, or a draw."""
    if rng is None:
        return chances.argmax(axis=1)
    totals = chances.cumsum(axis=1)
    return (totals < totals[:, -1:] * rng.random((len(totals), 1))).sum(axis=1)

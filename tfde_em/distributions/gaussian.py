"""The full Gaussian mixture. Categorical columns are independent given the component."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.distributions import covariances, truncation
from tfde_em.distributions.base import Prior, Trainable
from tfde_em.distributions.conditional import Cells, Conditional
from tfde_em.distributions.cores import Cores, Structure, renumber
from tfde_em.distributions.cp import CP
from tfde_em.distributions.probabilities import choose_many, normals
from tfde_em.distributions.splitting import split_states
from tfde_em.kernels import gaps, gaussians
from tfde_em.kernels.evidence import GROUP, Gaussians, gap_scratch, pack
from tfde_em.kernels.lanes import new_scratch
from tfde_em.kernels.layout import LEVELS
from tfde_em.kernels.simd.elementary import LOG2_E
from tfde_em.kernels.simd.vectors import WIDE

_NARROW = 0.25  # an interval under this share of its cell's least conditional scale is a point
_CUTOFF = 30.0  # bits: lighter components cannot move a score
_NOTHING = np.empty((0, 0, 0))
_NO_PICKS = np.empty(0, np.int64)


class _Evidence(NamedTuple):
    """Rows as the kernels take them."""

    points: Floats  # a block, with NaN for intervals too
    intervals: Floats = _NOTHING  # (2, row, column): the low and high ends, or NaN
    log_widths: Floats | None = None  # (row, column): of the intervals that became points


@dataclass(frozen=True, eq=False)
class GaussianMixture(Trainable):
    """Statistics are those of `mixture`, then each component's moments of [x, 1]."""

    mixture: CP  # the weights and the categorical columns
    columns: Integers  # the numeric columns
    means: Floats  # (component, d)
    factors: Floats  # (component, d, d): lower Cholesky factors of the covariances

    @cached_property
    def levels(self) -> Integers:
        structure = self.mixture.cores.structure
        levels = np.zeros(len(self.columns) + len(structure.layout), np.int64)
        levels[np.sort(structure.columns)] = structure.levels
        return levels

    @property
    def cost(self) -> float:
        return self.mixture.cost + 0.15 * (len(self.means) + 1) * (len(self.columns) + 4) ** 2

    @property
    def n_parameters(self) -> int:
        k, d = self.means.shape
        return self.mixture.n_parameters + k * (2 * d + d * (d - 1) // 2)

    @property
    def cell_slots(self) -> int:
        return 4 * (len(self.means) + GROUP)

    @property
    def covariances(self) -> Floats:
        return self.factors @ self.factors.mT

    def least_probabilities(self) -> Floats:
        return self.mixture.cores.least_probabilities(len(self.levels))

    @cached_property
    def _whiteners(self) -> tuple[Floats, Floats]:
        k, d = self.means.shape
        whiteners = np.zeros((k, -(-d // gaussians.TILE) * gaussians.TILE, d + 1))
        log_peaks = np.empty(k)
        gaussians.whiten(self.means, self.factors, whiteners, log_peaks)
        return whiteners, log_peaks

    @property
    def _inverse_factors(self) -> Floats:
        return self._whiteners[0][:, : len(self.columns), :-1]

    @cached_property
    def _gaussians(self) -> Gaussians:
        precisions = self._inverse_factors.mT @ self._inverse_factors
        return pack(self.columns, self._whiteners[1], self.means, self.covariances, precisions)

    @cached_property
    def _narrow_widths(self) -> Floats:
        """By column: the widths under which no component can tell an interval from a point."""
        widths = np.zeros(len(self.levels))
        widths[self.columns] = _NARROW / np.linalg.norm(self._inverse_factors, axis=1).max(axis=0)
        return widths

    def _evidence(self, block: Floats, highs: Floats | None) -> _Evidence:
        if highs is None or not (ranges := (highs > block) & (self.levels == 0)).any():
            return _Evidence(block)
        widths = np.subtract(highs, block, out=np.zeros(block.shape), where=ranges)
        narrow = ranges & (widths < self._narrow_widths)
        log_widths = np.log(np.where(narrow, widths, 1.0)) if narrow.any() else None
        points = block + np.where(narrow, widths / 2, 0.0)
        if not (wide := ranges ^ narrow).any():
            return _Evidence(points, _NOTHING, log_widths)
        intervals = np.stack([block, highs])
        intervals[0, ~wide | (np.isneginf(block) & np.isposinf(highs))] = np.nan
        return _Evidence(np.where(wide, np.nan, points), intervals, log_widths)

    def prepare(self) -> None:
        self.mixture.edges(np.float64)
        _ = self._whiteners

    def _joint(self, evidence: _Evidence, cutoff: float = np.inf) -> tuple[Floats, bool]:
        """The numeric cells' log2 densities, and whether any of those cells is not a point.

        Components that lie `cutoff` bits below their row's best may get only a bound.
        """
        block, intervals, _ = evidence
        joint, d = self.mixture.new_joint(len(block)), len(self.columns)
        scratch = new_scratch(d + 1, WIDE, np.float64)
        gappy = gaussians.gaussian_logs(
            self.columns[:, None].copy(), *self._whiteners, block, scratch, joint
        )
        if gappy:
            priors = _NOTHING
            if len(intervals) and cutoff < np.inf and self.rank > 2 * GROUP:
                priors = self.mixture.new_joint(len(block))
                self.mixture.join(block, priors)
            packed = self._gaussians
            gaps.gap_logs(packed, block, intervals, priors, cutoff, gap_scratch(packed), joint)
        return joint, gappy

    def log_density(self, block: Floats, highs: Floats | None = None) -> Floats:
        evidence = self._evidence(block, highs)
        scores = self.mixture.join(block, self._joint(evidence, _CUTOFF)[0])
        return scores if evidence.log_widths is None else scores + evidence.log_widths.sum(axis=1)

    def statistics(self, block: Floats, weights: Floats) -> tuple[Floats, Floats]:
        (k, d), (joint, gappy) = self.means.shape, self._joint(_Evidence(block))
        scores, counts = self.mixture.statistics(block, weights, np.float64, joint=joint)
        side = -(-(d + 1) // 8) * 8
        padded, picks = np.zeros((k, side, side)), np.empty(WIDE + 1, np.int64)
        scratch = new_scratch(side + 1, WIDE, np.float64)
        gaussians.gaussian_moments(self.columns, block, weights, joint, scratch, picks, padded)
        moments = padded[:, : d + 1, : d + 1]
        if gappy:
            moments += self._gap_moments(block, weights, joint)
        return scores, np.concatenate([counts, moments.ravel()])

    def _gap_moments(self, block: Floats, weights: Floats, joint: Floats) -> Floats:
        (k, d), packed = self.means.shape, self._gaussians
        grouped = np.zeros((2, len(packed.groups), d + 1, d + 1, GROUP))
        gaps.gap_moments(packed, block, _NOTHING, weights, joint, gap_scratch(packed), grouped)
        direct, solved = np.moveaxis(grouped, -1, 2).reshape(2, -1, d + 1, d + 1)[:, :k]
        if solved[:, d, d].any():
            direct += covariances.unsolved(solved, self.means, self.factors)
        return direct

    def split(self, statistics: Floats) -> tuple[Floats, Floats]:
        """The mixture's statistics, and the moments, of which the lower triangles count."""
        (k, d), size = self.means.shape, self.mixture.cores.structure.n_statistics
        return statistics[:size], statistics[size:].reshape(k, d + 1, d + 1)

    def maximised(self, statistics: Floats, prior: Prior) -> "GaussianMixture":
        counts, moments = self.split(statistics)
        mixture = self.mixture.maximised(counts, prior._replace(strength=min(prior.strength, 1.0)))
        return self.from_moments(mixture, self.columns, moments, prior)

    @staticmethod
    def from_moments(
        mixture: CP, columns: Integers, moments: Floats, prior: Prior
    ) -> "GaussianMixture":
        fitted = covariances.maximise(moments, prior.floors[columns], prior.strength)
        return GaussianMixture(mixture, columns, *fitted)

    @property
    def rank(self) -> int:
        return len(self.means)

    @property
    def least_batch(self) -> int:
        return max(super().least_batch, self.n_parameters // 8)

    def grown(self, rank: int, rng: np.random.Generator) -> "GaussianMixture":
        """Copies part along a random direction that leans toward the widest."""
        split = split_states(self.mixture.cores.start, rank)
        directions = self.factors.mT @ self.factors @ rng.standard_normal((*self.means.shape, 1))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-300
        moves = (self.factors @ directions)[split.parents, :, 0] * (0.6 * split.sides[:, None])
        means, factors = self.means[split.parents] + moves, self.factors[split.parents]
        return GaussianMixture(self.mixture.grown(rank, rng), self.columns, means, factors)

    def pseudo_statistics(self) -> Floats:
        moments = np.tile(np.eye(len(self.columns) + 1).ravel(), self.rank)
        return np.concatenate([self.mixture.pseudo_statistics(), moments])

    def free(self) -> Floats:
        factors, diagonal = self.factors.copy(), np.arange(len(self.columns))
        factors[:, diagonal, diagonal] = np.log(factors[:, diagonal, diagonal])
        return np.concatenate([self.mixture.free(), self.means.ravel(), factors.ravel()])

    def from_free(self, free: Floats, floors: Floats) -> "GaussianMixture":
        (k, d), size = self.means.shape, self.mixture.cores.structure.n_values
        means, flat = (
            free[size : size + k * d].reshape(k, d),
            free[size + k * d :].reshape(k, d * d),
        )
        log_scales = flat[:, :: d + 1]
        np.maximum(log_scales, np.log(floors[self.columns]), out=log_scales)
        factors = flat.copy()
        factors[:, :: d + 1] = np.exp(log_scales)
        mixture = self.mixture.from_free(free[:size], floors)
        return GaussianMixture(mixture, self.columns, means.copy(), factors.reshape(k, d, d))

    def gradient(self, statistics: Floats) -> Floats:
        (counts, moments), d = self.split(statistics), len(self.columns)
        whiteners, inverses = self._whiteners[0][:, :d], self._inverse_factors
        whitened = whiteners @ (np.tril(moments) + np.tril(moments, -1).mT)
        excess = whitened @ whiteners.mT - moments[:, d:, d:] * np.eye(d)
        factors = np.tril(inverses.mT @ excess) * np.where(np.eye(d), self.factors, 1.0)
        means = inverses.mT @ whitened[:, :, d:]
        return np.concatenate([self.mixture.gradient(counts), means.ravel(), factors.ravel()])

    def _logits(self, evidence: _Evidence, cutoff: float) -> Floats:
        logits = self.mixture.logits(evidence.points, self._joint(evidence, cutoff)[0])
        if evidence.log_widths is not None:
            logits += LOG2_E * evidence.log_widths.sum(axis=1, keepdims=True)
        return logits

    def _conditional_table(
        self, evidence: _Evidence, cells: Cells, logits: Floats, picks: Integers = _NO_PICKS
    ) -> Floats:
        """(cell, 3, component): logits, means and scales. `logits` says which components."""
        packed, table = self._gaussians, np.empty((len(cells.rows), 3, logits.shape[1]))
        gaps.gap_conditionals(
            packed,
            evidence.points,
            evidence.intervals,
            logits,
            cells.cutoff,
            picks,
            cells.cell_of,
            gap_scratch(packed),
            table,
        )
        return table

    def conditionals(
        self, block: Floats, cells: Cells, highs: Floats | None = None
    ) -> dict[int, list[Conditional]]:
        evidence = self._evidence(block, highs)
        logits = self._logits(evidence, cells.cutoff)
        found = self.mixture.conditionals(block, cells, logits=logits)
        table, moving = self._conditional_table(evidence, cells, logits), logits.shape[1]
        components = self.mixture.components(table.reshape(-1, 3 * moving), moving)
        for column, span in cells.spans():
            if not self.levels[column]:
                numbers = np.arange(span.start, span.stop)
                offsets = np.zeros(len(numbers))
                if evidence.log_widths is not None:
                    offsets -= evidence.log_widths[cells.rows[span], column]
                found[column] = [Conditional(components, numbers, offsets, np.empty((2, 0)))]
        return found

    def _picked_moments(
        self, evidence: _Evidence, wanted: Booleans, picks: Integers
    ) -> tuple[Floats, Floats]:
        """The wanted cells' means and scales given the other cells, in the picked components."""
        cells = Cells.where(wanted)
        table = self._conditional_table(evidence, cells, np.zeros((len(picks), 1)), picks)
        numbers = cells.cell_of[wanted]
        return table[numbers, 1, 0], table[numbers, 2, 0]

    def _drawn_intervals(
        self, evidence: _Evidence, rows: Integers, picks: Integers, rng: np.random.Generator
    ) -> Floats:
        """The points, with a draw from each interval of some rows.

        A round draws a row's widest interval given the others, and with it those that are too
        narrow to depend much on each other.
        """
        points, intervals = evidence.points.copy(), evidence.intervals
        while len(rows) and len(intervals):
            left = ~np.isnan(intervals[0, rows]) & np.isnan(points[rows])
            rows, left = rows[left.any(axis=1)], left[left.any(axis=1)]
            part = _Evidence(points[rows], intervals.take(rows, axis=1))
            means, scales = self._picked_moments(part, left, picks[rows])
            low, high = truncation.clipped(part.intervals[0, left], part.intervals[1, left])
            widths = np.full(left.shape, -1.0)
            widths[left] = (high - low) / scales
            now = (widths < 1.0) | (widths.argmax(axis=1)[:, None] == np.arange(left.shape[1]))
            z = truncation.quantiles(
                (low - means) / scales, (high - means) / scales, rng.random(len(means))
            )
            part.points[left] = np.where(now[left], np.clip(means + scales * z, low, high), np.nan)
            points[rows] = part.points
        return points

    def _deviations(self, picks: Integers, rng: np.random.Generator) -> Floats:
        """Draws about 0 from each row's component."""
        # Drawn in order of component, so that each takes one matrix product.
        noise = normals(len(picks) * len(self.columns), rng).reshape(len(picks), len(self.columns))
        grouped, first = np.empty_like(noise), 0
        for factor, last in zip(self.factors, np.bincount(picks).cumsum().tolist(), strict=False):
            np.dot(noise[first:last], factor.T, out=grouped[first:last])
            first = last
        places = np.empty_like(picks)
        places[picks.astype(np.uint16).argsort(kind="stable")] = np.arange(len(picks))
        return grouped.take(places, axis=0)

    def sample(self, n_rows: int, rng: np.random.Generator) -> Floats:
        picks = choose_many(self.mixture.cores.start, n_rows, rng)
        cells = self._deviations(picks, rng)
        cells += self.means.take(picks, axis=0)
        if len(self.columns) == len(self.levels):
            return cells
        block = np.full((n_rows, len(self.levels)), np.nan)
        block[:, self.columns] = cells
        return self.mixture.cores.fill(block, picks[None], rng)

    def draw(self, block: Floats, rng: np.random.Generator, highs: Floats | None = None) -> Floats:
        """Matheron's rule: a free draw, plus the regression of the gaps on its errors elsewhere."""
        evidence = self._evidence(block, highs)
        picks = self.mixture.pick(self._logits(evidence, _CUTOFF), rng)
        deviations, wanted = np.zeros_like(block), np.isnan(block) & (self.levels == 0)
        points = self._drawn_intervals(evidence, np.flatnonzero(wanted.any(axis=1)), picks, rng)
        deviations[:, self.columns] = self._deviations(picks, rng)
        moved, drawn = points - deviations, block.copy()
        drawn[wanted] = (
            self._picked_moments(_Evidence(moved), wanted, picks)[0] + deviations[wanted]
        )
        return self.mixture.cores.fill(drawn, picks[None], rng)

    def restrict(
        self, keep: Integers, evidence: Floats, highs: Floats | None = None
    ) -> tuple["GaussianMixture", float]:
        """Intervals are matched by their moments. The widest may split components into several."""
        row = self._evidence(evidence[None], None if highs is None else highs[None])
        positions, points = renumber(self.columns, keep), row.points[0, self.columns]
        seen, kept = np.flatnonzero(~np.isnan(points)), np.flatnonzero(positions >= 0)
        kept = kept[positions[kept].argsort()]
        ranges, ends = np.empty(0, np.int64), np.empty((2, 0))
        if len(row.intervals):
            ends = row.intervals[:, 0, self.columns]
            ranges = np.flatnonzero(~np.isnan(ends[0]))
            widths = (ends[1, ranges] - ends[0, ranges]).clip(max=1e38).astype(np.float32)
            ranges = ranges[widths.argsort(kind="stable")]
        order = np.concatenate([seen, ranges, kept])
        parts = covariances.given_points(self.means[:, order], self.factors[:, order], points[seen])
        for j in ranges:
            parts = covariances.given_interval(parts, ends[0, j], ends[1, j], j == ranges[-1])
        logs = parts.logs + (0.0 if row.log_widths is None else row.log_widths.sum())
        mixture, log_evidence = self._repeated(parts.parents).restrict(keep, evidence, logs=logs)
        factors = covariances.triangular(parts.roots) if len(ranges) else parts.roots.copy()
        return GaussianMixture(mixture, positions[kept], parts.means.copy(), factors), log_evidence

    def _repeated(self, parents: Integers) -> CP:
        """`mixture` with copies of components, each of its parent's whole weight."""
        if len(parents) == self.rank:
            return self.mixture
        cores, k = self.mixture.cores, len(parents)
        layout = cores.structure.layout
        structure = Structure.of(k, cores.structure.columns, k, 1, layout[:, LEVELS], 0)
        leaves = [cores.leaves(m)[:, parents] for m in range(len(layout))]
        log_weights = [cores.log_start[parents], np.zeros(k * len(layout))]
        return CP(Cores.from_logs(structure, log_weights, leaves))

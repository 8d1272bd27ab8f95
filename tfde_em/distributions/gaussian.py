"""The full Gaussian mixture. Categorical columns are independent given the component."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.distributions import covariances
from tfde_em.distributions.base import Prior, Trainable
from tfde_em.distributions.conditional import Cells, Conditional
from tfde_em.distributions.cores import renumber
from tfde_em.distributions.cp import CP
from tfde_em.distributions.lattice import rounding_variance, sharpened
from tfde_em.distributions.probabilities import choose_many, normals
from tfde_em.distributions.splitting import split_states
from tfde_em.kernels import gaps, gaussians
from tfde_em.kernels.lanes import new_scratch
from tfde_em.kernels.reductions import new_table
from tfde_em.kernels.simd.vectors import DOUBLES, WIDE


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
        return 4 * (len(self.means) + DOUBLES)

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
    def _groups(self) -> gaps.Groups:
        k = len(self.means)
        padded = np.minimum(np.arange(-(-k // DOUBLES) * DOUBLES), k - 1).reshape(-1, DOUBLES)
        arrays = self._whiteners[1], self.means, self._inverse_factors.mT @ self._inverse_factors
        return gaps.Groups(
            self.columns, *(np.moveaxis(array[padded], 1, -1).copy() for array in arrays)
        )

    def prepare(self) -> None:
        self.mixture.edges(np.float64)
        _ = self._whiteners

    def _joint(self, block: Floats) -> tuple[Floats, bool]:
        """The numeric cells' log2 densities, and whether any of those cells is missing."""
        joint, d = self.mixture.new_joint(len(block)), len(self.columns)
        scratch = new_scratch(d + 1, WIDE, np.float64)
        gappy = gaussians.gaussian_logs(
            self.columns[:, None].copy(), *self._whiteners, block, scratch, joint
        )
        if gappy:
            gaps.gap_logs(self._groups, block, *gaps.gap_scratch(d), joint)
        return joint, gappy

    def log_density(self, block: Floats) -> Floats:
        return self.mixture.join(block, self._joint(block)[0])

    def statistics(self, block: Floats, weights: Floats) -> tuple[Floats, Floats]:
        (k, d), (joint, gappy) = self.means.shape, self._joint(block)
        scores, counts = self.mixture.statistics(block, weights, np.float64, joint=joint)
        side = -(-(d + 1) // 8) * 8
        padded, picks = np.zeros((k, side, side)), np.empty(WIDE + 1, np.int64)
        scratch = new_scratch(side + 1, WIDE, np.float64)
        gaussians.gaussian_moments(self.columns, block, weights, joint, scratch, picks, padded)
        moments = padded[:, : d + 1, : d + 1]
        if gappy:
            grouped = np.zeros((len(self._groups.means), d + 1, d + 1, DOUBLES))
            gaps.gap_moments(self._groups, block, weights, joint, *gaps.gap_scratch(d), grouped)
            moments += np.moveaxis(grouped, -1, 1).reshape(-1, d + 1, d + 1)[:k]
        return scores, np.concatenate([counts, moments.ravel()])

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

    def _logits(self, block: Floats) -> Floats:
        return self.mixture.logits(block, self._joint(block)[0])

    def _conditional_table(self, block: Floats, logits: Floats, cells: Cells) -> tuple[Floats, int]:
        """A table of each numeric cell's logits, means and scales, and how far apart they are."""
        moving, scratch = len(self._groups.means) * DOUBLES, gaps.gap_scratch(len(self.columns))
        table = new_table(len(cells.rows), 3 * moving)
        gaps.gap_conditionals(
            self._groups, block, logits, cells.cutoff, cells.cell_of, *scratch, table
        )
        return table, moving

    def conditionals(self, block: Floats, cells: Cells) -> dict[int, list[Conditional]]:
        logits, count = self._logits(block), len(cells.rows)
        found = self.mixture.conditionals(block, cells, logits=logits)
        components = self.mixture.components(*self._conditional_table(block, logits, cells))
        numbers, offsets, leaves = np.arange(count), np.zeros(count), np.empty((2, 0))
        for column, span in cells.spans():
            found.setdefault(
                column, [Conditional(components, numbers[span], offsets[span], leaves)]
            )
        return found

    def _deviations(self, picks: Integers, steps: Floats, rng: np.random.Generator) -> Floats:
        """Draws about 0 from each row's component, less the variance that rounding will add."""
        factors = self.factors
        if steps[self.columns].any():
            rounding = rounding_variance(self.means, steps[self.columns])
            factors = covariances.roots(
                self.covariances - rounding[:, None] * np.eye(len(self.columns))
            )
        # Drawn in order of component, so that each takes one matrix product.
        noise = normals(len(picks) * len(self.columns), rng).reshape(len(picks), len(self.columns))
        grouped, first = np.empty_like(noise), 0
        for factor, last in zip(factors, np.bincount(picks).cumsum().tolist(), strict=False):
            np.dot(noise[first:last], factor.T, out=grouped[first:last])
            first = last
        places = np.empty_like(picks)
        places[picks.astype(np.uint16).argsort(kind="stable")] = np.arange(len(picks))
        return grouped.take(places, axis=0)

    @staticmethod
    def _top_up(means: Floats, scales: Floats, step: float, rng: np.random.Generator) -> Floats:
        """The noise that takes a draw from `_deviations` up to its sharpened scale."""
        lacking = sharpened(means, scales, step) ** 2 - np.maximum(
            scales**2 - rounding_variance(means, step), 0
        )
        return np.sqrt(np.maximum(lacking, 0)) * rng.standard_normal(len(means))

    def sample(self, n_rows: int, steps: Floats, rng: np.random.Generator) -> Floats:
        picks = choose_many(self.mixture.cores.start, n_rows, rng)
        cells = self._deviations(picks, steps, rng)
        cells += self.means.take(picks, axis=0)
        for j in np.flatnonzero(steps[self.columns]):
            scales = np.linalg.norm(self.factors[:, j], axis=1)
            cells[:, j] += self._top_up(
                self.means[picks, j], scales[picks], steps[self.columns[j]], rng
            )
        if len(self.columns) == len(self.levels):
            return cells
        block = np.full((n_rows, len(self.levels)), np.nan)
        block[:, self.columns] = cells
        return self.mixture.cores.fill(block, picks[None], steps, rng)

    def draw(self, block: Floats, steps: Floats, rng: np.random.Generator) -> Floats:
        """Matheron's rule: a free draw, plus the regression of the gaps on its errors elsewhere."""
        picks = self.mixture.pick(logits := self._logits(block), rng)
        # Only the chosen component is needed.
        logits[np.arange(len(block)), picks] = 1e300
        deviations, wanted = np.zeros_like(block), np.isnan(block) & (self.levels == 0)
        deviations[:, self.columns] = self._deviations(picks, steps, rng)
        cells, moved = Cells.where(wanted, cutoff=1.0), block - deviations
        if steps.any():
            moved -= rng.standard_normal(block.shape) * steps / np.sqrt(12)
            given, moving = self._conditional_table(block, logits, cells)
        (table, moving), drawn = self._conditional_table(moved, logits, cells), block.copy()
        for column, span in cells.spans():
            rows, numbers = cells.rows[span], np.arange(span.start, span.stop)
            drawn[rows, column] = table[numbers, moving + picks[rows]] + deviations[rows, column]
            if steps[column]:
                means, scales = (given[numbers, side * moving + picks[rows]] for side in (1, 2))
                drawn[rows, column] += self._top_up(means, scales, steps[column], rng)
        return self.mixture.cores.fill(drawn, picks[None], steps, rng)

    def restrict(self, keep: Integers, evidence: Floats) -> tuple["GaussianMixture", float]:
        positions, cells = renumber(self.columns, keep), evidence[self.columns]
        seen, kept = np.flatnonzero(~np.isnan(cells)), np.flatnonzero(positions >= 0)
        kept = kept[positions[kept].argsort()]
        # With the evidence first, the Cholesky factor's last block is the conditional's.
        factors, n = covariances.triangular(self.factors[:, np.append(seen, kept)]), len(seen)
        z = np.linalg.solve(factors[:, :n, :n], (cells[seen] - self.means[:, seen])[:, :, None])
        scales = np.diagonal(factors, axis1=1, axis2=2)[:, :n]
        logs = -(0.5 * z[:, :, 0] ** 2 + np.log(np.sqrt(2 * np.pi) * scales)).sum(axis=1)
        mixture, log_evidence = self.mixture.restrict(keep, evidence, logs=logs)
        means = np.ascontiguousarray(self.means[:, kept] + (factors[:, n:, :n] @ z)[:, :, 0])
        return GaussianMixture(
            mixture, positions[kept], means, factors[:, n:, n:].copy()
        ), log_evidence

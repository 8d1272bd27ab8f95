"""The parameters that chains and mixtures share: start weights and a core for each column."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.distributions import normal
from tfde_em.distributions.base import Prior, subset
from tfde_em.distributions.events import Event
from tfde_em.distributions.probabilities import choose, log_of, normalise_logs, normals
from tfde_em.frozen import Frozen
from tfde_em.kernels import updates
from tfde_em.kernels.edges import Plan, plan_edges
from tfde_em.kernels.intervals import log2_masses
from tfde_em.kernels.layout import COLUMN, LEVELS, STATISTICS, VALUES, build_layout
from tfde_em.kernels.paths import count_gaps, draw_leaves
from tfde_em.kernels.simd.elementary import LOG_2
from tfde_em.kernels.simd.vectors import LANES

LEAST_LOG_WEIGHT = -575.0  # a weight this small can still be multiplied by a level's probability
_NO_UNDERFLOWS = np.empty(0)


@dataclass(frozen=True, eq=False)
class Structure(Frozen):
    """The shapes of some cores, which a fit keeps while their values change."""

    n_start: int
    layout: Integers
    n_values: int
    n_statistics: int

    @classmethod
    def of(
        cls,
        n_start: int,
        columns: ArrayLike,
        sources: ArrayLike,
        targets: ArrayLike,
        levels: ArrayLike,
        weighted: ArrayLike,
    ) -> "Structure":
        return cls(n_start, *build_layout(n_start, columns, sources, targets, levels, weighted))

    @property
    def columns(self) -> Integers:
        return self.layout[:, COLUMN]

    @cached_property
    def plan(self) -> Plan:
        return plan_edges(self.layout)

    @cached_property
    def reverse_plan(self) -> Plan:
        return plan_edges(self.layout, reverse=True)

    @cached_property
    def core_of(self) -> dict[int, int]:
        return {column: m for m, column in enumerate(self.columns.tolist()) if column >= 0}

    @cached_property
    def levels(self) -> Integers:
        """By visible column, in the block's order."""
        return self.layout[[self.core_of[column] for column in sorted(self.core_of)], LEVELS]

    @cached_property
    def most_levels(self) -> int:
        return int(self.layout[:, LEVELS].max(initial=0))

    @cached_property
    def n_parameters(self) -> int:
        _, sources, targets, levels, weighted = self.layout[:, :5].T
        leaves = sources * targets * np.where(levels > 0, levels - 1, 2)
        return self.n_start - 1 + int((leaves + weighted * sources * (targets - 1)).sum())

    def grids(self, flat: np.ndarray, offsets: int = VALUES) -> list[np.ndarray]:
        """Views of each core's (slot, source, target) entries of flat values or statistics."""
        bounds = [*self.layout[:, offsets].tolist(), len(flat)]
        shapes = self.layout[:, 1:3].tolist()
        return [
            flat[bounds[m] : bounds[m + 1]].reshape(-1, *shape) for m, shape in enumerate(shapes)
        ]

    @cached_property
    def weights(self) -> Booleans:
        """Which of the values are weights."""
        mask = np.zeros(self.n_values, bool)
        mask[: self.n_start] = True
        for grid in self.grids(mask):
            grid[0] = True
        return mask

    def statistic_grids(self, statistics: np.ndarray) -> list[np.ndarray]:
        return self.grids(statistics, STATISTICS)

    @cached_property
    def pseudo_statistics(self) -> Floats:
        statistics = np.ones(self.n_statistics)
        for m, grid in enumerate(self.statistic_grids(statistics)):
            if levels := self.layout[m, LEVELS]:
                grid[1:] = 1 / levels
            else:
                grid[2] = 0.0  # the sum of the cells
        return statistics

    def maximised(self, statistics: Floats, prior: Prior) -> "Cores":
        values = np.empty(self.n_values)
        strength = prior.strength * prior.share
        scratch = updates.update_scratch(self.plan.widest, self.most_levels)
        layout, floors = self.layout, prior.floors
        updates.maximise(
            layout, self.n_start, statistics, floors, strength, prior.dead, scratch, values
        )
        return Cores(self, values)


@dataclass(frozen=True, eq=False)
class Cores(Frozen):
    structure: Structure
    values: Floats
    # Evidence can leave weights too small for a float. They are raised, and this, which is
    # otherwise empty, is laid out as the values and holds what to add to their logs.
    underflows: Floats = field(default_factory=lambda: _NO_UNDERFLOWS)

    @classmethod
    def assemble(
        cls,
        start: Floats,
        grids: Sequence[Floats],
        columns: ArrayLike,
        levels: ArrayLike,
        weighted: ArrayLike,
    ) -> "Cores":
        sources, targets = ([grid.shape[axis] for grid in grids] for axis in (1, 2))
        structure = Structure.of(len(start), columns, sources, targets, levels, weighted)
        return cls(structure, np.concatenate([start, *(grid.ravel() for grid in grids)]))

    @classmethod
    def from_logs(
        cls, structure: Structure, log_weights: Sequence[Floats], leaves: Sequence[Floats]
    ) -> "Cores":
        """Cores from the log weights of the start and of each core, and each core's leaves."""
        logs = np.concatenate(log_weights, axis=None)
        weights, values = structure.weights, np.empty(structure.n_values)
        if leaves:
            values[~weights] = np.concatenate(leaves, axis=None)
        raised = np.where(logs > -np.inf, np.maximum(logs, LEAST_LOG_WEIGHT), logs)
        values[weights] = np.exp(raised)
        if (raised == logs).all():
            return cls(structure, values)
        underflows = np.zeros(len(values))
        underflows[weights] = np.subtract(
            logs, raised, out=np.zeros(len(logs)), where=raised > logs
        )
        return cls(structure, values, underflows)

    @property
    def start(self) -> Floats:
        return self.values[: self.structure.n_start]

    @cached_property
    def grids(self) -> list[Floats]:
        """Each core as (slot, source, target): the weights, then the leaves."""
        return self.structure.grids(self.values)

    @property
    def log_start(self) -> Floats:
        return self._log_weights(0, self.start)

    def log_weights(self, m: int) -> Floats:
        """A core's (source, target) log weights."""
        return self._log_weights(self.structure.layout[m, VALUES], self.grids[m][0])

    def _log_weights(self, first: int, weights: Floats) -> Floats:
        logs = log_of(weights)
        if len(self.underflows):
            logs += self.underflows[first : first + logs.size].reshape(logs.shape)
        return logs

    def leaves(self, m: int) -> Floats:
        """A core's (2, edge) means and scales, or its (level, edge) probabilities."""
        return self.grids[m][1:].reshape(len(self.grids[m]) - 1, -1)

    def least_probabilities(self, n_columns: int) -> Floats:
        least = np.ones(n_columns)
        for column, m in self.structure.core_of.items():
            if self.structure.layout[m, LEVELS]:
                least[column] = self.leaves(m).min()
        return least

    def log_leaves(self, m: int, cells: Floats, highs: Floats | None = None) -> Floats:
        """The (cell, edge) log densities of observed cells, or the log masses of intervals."""
        leaves = self.leaves(m)
        if self.structure.layout[m, LEVELS]:
            return np.log(leaves[cells.astype(np.int64)])
        if highs is None or not (intervals := highs > cells).any():
            return normal.log_densities((cells[:, None] - leaves[0]) / leaves[1], leaves[1])
        logs = np.empty((len(cells), leaves.shape[1]))
        masses = np.empty((np.count_nonzero(intervals), leaves.shape[1] + LANES))
        log2_masses(leaves, cells[intervals], highs[intervals], masses)
        logs[intervals] = masses[:, :-LANES] * LOG_2
        logs[~intervals] = self.log_leaves(m, cells[~intervals])
        return logs

    def log_evidence(
        self, m: int, evidence: Floats, highs: Floats | None, event: Event | None = None
    ) -> Floats | None:
        """The (source, target) log likelihoods of a core's region, or of its observed cell."""
        column = int(self.structure.columns[m])
        if event and column in event:
            logs = np.logaddexp.reduce(self.log_leaves(m, *event[column].T), axis=0)
            return logs.reshape(self.grids[m].shape[1:])
        if column < 0 or np.isnan(evidence[column]):
            return None
        logs = self.log_leaves(m, evidence[[column]], subset(highs, np.array([column])))
        return logs.reshape(self.grids[m].shape[1:])

    @cached_property
    def sums(self) -> Floats:
        """The values as draws need them: with running sums in place of probabilities."""
        sums = self.values.copy()
        for grid, core in zip(self.structure.grids(sums), self.structure.layout, strict=True):
            grid[0] = grid[0].cumsum(axis=1)
            if core[LEVELS]:
                grid[1:] = grid[1:].cumsum(axis=0)
        return sums

    def fill(
        self, block: Floats, places: Integers, rng: np.random.Generator, event: Event | None = None
    ) -> Floats:
        """Draw the block's gaps in these cores' columns, from the edges `places[core, row]`.

        The event's columns are gaps in every row, and are drawn within their regions.
        """
        for column, region in (event or {}).items():
            if (m := self.structure.core_of.get(column)) is not None:
                block[:, column] = self._draw_within(m, region, places[m % len(places)], rng)
        n_numbers, n_levels = count_gaps(self.structure.layout, block)
        noise, uniforms = normals(n_numbers, rng), rng.random(n_levels)
        draw_leaves(self.structure.layout, self.sums, places, noise, uniforms, block)
        return block

    def _draw_within(
        self, m: int, region: Floats, edges: Integers, rng: np.random.Generator
    ) -> Floats:
        low, high = normal.finite_ends(*region.T)
        if len(region) > 1:
            chances = normalise_logs(self.log_leaves(m, low, high), 0)[0]
            pieces = choose(chances.take(edges, axis=1), rng)
            low, high = low[pieces], high[pieces]
        if self.structure.layout[m, LEVELS]:
            return low
        means, scales = self.leaves(m).take(edges, axis=1)
        return normal.quantiles_between(low, high, means, scales, rng.random(len(edges)))

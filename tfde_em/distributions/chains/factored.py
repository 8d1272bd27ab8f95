"""What trains, rings and CP mixtures share: cores, and the choice of precision."""

import platform
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from tfde_em.arrays import Floats, Integers
from tfde_em.distributions.base import Distribution, Prior, Traced, Trainable, subset
from tfde_em.distributions.chains.cores import Cores
from tfde_em.distributions.chains.tilting import tilted_cores
from tfde_em.distributions.events import Event, boxes, count_boxes
from tfde_em.distributions.probabilities import NO_WEIGHTS, choose_many
from tfde_em.kernels import gradients, updates
from tfde_em.kernels.edges import Edges, Tallies, add_statistics, new_tallies
from tfde_em.kernels.layout import LEVELS
from tfde_em.kernels.simd.vectors import FEATURES

# A leaf magnifies the rounding of a cell by about its mean over its scale. Past this, cores run in
# float64. Past 200, float32 needs a fused multiply-add; past 4e5, even that loses the statistics.
_SHARPEST = 4e5 if "+fma" in FEATURES or platform.machine().lower() in ("arm64", "aarch64") else 200
FAR = -1e3  # a row that scores lower in float32 is done again in float64
# Up to this many boxes for each row, or in all, an event is quicker as rows of intervals.
_FEW_BOXES, _FEW_ROWS = 4, 128


@dataclass(frozen=True, eq=False)
class Factored(Trainable):
    cores: Cores

    @abstractmethod
    def _pack(self, dtype: DTypeLike) -> Edges: ...

    @abstractmethod
    def _pass(
        self, edges: Edges, block: Floats, highs: Floats | None, weights: Floats, tallies: Tallies
    ) -> Floats:
        """Run the family's kernel and return the scores."""

    @property
    def levels(self) -> Integers:
        return self.cores.structure.levels

    @property
    def n_parameters(self) -> int:
        return self.cores.structure.n_parameters

    def least_probabilities(self) -> Floats:
        return self.cores.least_probabilities(len(self.levels))

    @cached_property
    def _packed(self) -> dict[object, Edges]:
        return {}

    def edges(self, dtype: DTypeLike) -> Edges:
        if dtype not in self._packed:
            self._packed[dtype] = self._pack(dtype)
        return self._packed[dtype]

    @cached_property
    def precision(self) -> type[np.floating]:
        sharp = updates.count_sharp(self.cores.structure.layout, self.cores.values, _SHARPEST)
        return np.float64 if sharp else np.float32

    def prepare(self) -> None:
        self.edges(self.precision)

    def _scores(self, block: Floats, highs: Floats | None, dtype: DTypeLike) -> Floats:
        edges = self.edges(dtype)
        return self._pass(edges, block, highs, NO_WEIGHTS, new_tallies(edges, wanted=False))

    def _careful_scores(self, block: Floats, highs: Floats | None) -> Floats:
        return self._scores(block, highs, np.float64)

    def log_density(self, block: Floats, highs: Floats | None = None) -> Floats:
        scores = self._scores(block, highs, self.precision)
        if not scores.min(initial=0.0) > FAR:
            far = ~(scores > FAR)
            scores[far] = self._careful_scores(block[far], subset(highs, far))
        return scores

    @abstractmethod
    def reweighted(self, event: Event) -> tuple[Distribution, float]:
        """With each leaf's mass on its region in its weight, and the event's log probability.

        For rows with gaps in the event's columns, that is the distribution given the event.
        """

    def log_probability(self, event: Event, block: Floats, highs: Floats | None = None) -> Floats:
        """Each of a few boxes is scored as a row of intervals, which needs no new parameters."""
        if not event:
            return self.log_density(block, highs)
        count = count_boxes(event)
        if count > max(_FEW_BOXES, _FEW_ROWS // len(block)):
            given, log_mass = self.reweighted(event)
            return given.log_density(block, highs) + log_mass
        lows, tops = block.repeat(count, 0), (block if highs is None else highs).repeat(count, 0)
        shape, columns, ends = (len(block), count, -1), list(event), boxes(event)
        lows.reshape(shape)[..., columns] = ends[..., 0]
        tops.reshape(shape)[..., columns] = ends[..., 1]
        logs = self._scores(lows, tops, np.float64)
        if not logs.min() > FAR:
            logs = self._careful_scores(lows, tops)
        return np.logaddexp.reduce(logs.reshape(-1, count), axis=1)

    def statistics(self, block: Floats, weights: Floats) -> tuple[Floats, Floats]:
        edges = self.edges(self.precision)
        tallies = new_tallies(edges)
        return self._pass(edges, block, None, weights, tallies), self._statistics(edges, tallies)

    def _statistics(self, edges: Edges, tallies: Tallies) -> Floats:
        statistics = np.zeros(self.cores.structure.n_statistics)
        add_statistics(edges, tallies, statistics)
        return statistics

    def maximised(self, statistics: Floats, prior: Prior) -> Self:
        return type(self)(self.cores.structure.maximised(statistics, prior))

    def pseudo_statistics(self) -> Floats:
        return self.cores.structure.pseudo_statistics

    def sample(self, n_rows: int, rng: np.random.Generator, event: Event | None = None) -> Floats:
        return self.trace(n_rows, rng, event).block

    def trace(self, n_rows: int, rng: np.random.Generator, event: Event | None = None) -> Traced:
        firsts = choose_many(self.cores.start, n_rows, rng)
        edges, block = self._paths(firsts, rng), np.full((n_rows, len(self.levels)), np.nan)
        return Traced(self.cores.fill(block, edges, rng, event), firsts, edges)

    @abstractmethod
    def _paths(self, firsts: Integers, rng: np.random.Generator) -> Integers:
        """Draw the edges that follow these first states."""

    def tilted(self, draws: Traced, logs: Floats) -> Self:
        return type(self)(tilted_cores(self.cores, draws, logs))

    def spilled(self, shares: Mapping[int, Floats]) -> Self:
        cores = Cores(self.cores.structure, self.cores.values.copy())
        for column, matrix in shares.items():
            grid = cores.grids[cores.structure.core_of[column]]
            grid[1:] = np.tensordot(matrix, grid[1:], 1)
        return type(self)(cores)

    def free(self) -> Floats:
        free = np.log(np.maximum(self.cores.values, updates.LEAST_PROBABILITY))
        for m, grid in enumerate(self.cores.structure.grids(free)):
            if not self.cores.structure.layout[m, LEVELS]:
                grid[1] = self.cores.grids[m][1]
        return free

    def from_free(self, free: Floats, floors: Floats) -> Self:
        structure, values = self.cores.structure, np.empty_like(self.cores.values)
        gradients.constrain(structure.layout, structure.n_start, free, floors, values)
        return type(self)(Cores(structure, values))

    def gradient(self, statistics: Floats) -> Floats:
        structure, values = self.cores.structure, self.cores.values
        gradient = np.zeros(len(values))
        gradients.differentiate(structure.layout, structure.n_start, values, statistics, gradient)
        return gradient

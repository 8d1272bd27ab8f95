"""What trains and rings share: a path of states, with one column on each step."""

from typing import Any, Self

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.distributions.cores import Cores, renumber
from tfde_em.distributions.factored import Factored
from tfde_em.distributions.probabilities import choose_many, log_of, normalise_logs
from tfde_em.distributions.splitting import split_grid, split_states
from tfde_em.kernels.edges import Edges, pack_edges
from tfde_em.kernels.layout import LEVELS, SOURCES, TARGETS, WEIGHTED
from tfde_em.kernels.paths import sample_paths
from tfde_em.kernels.simd.elementary import LOG2_E


class Chain(Factored):
    def _pack(self, dtype: Any) -> Edges:
        return pack_edges(
            self.cores.structure.plan,
            self.cores.start,
            self.cores.values,
            dtype,
            sparse=self.sparse,
        )

    @property
    def sparse(self) -> bool:
        """Whether the kernels skip edges of weight 0."""
        return False

    def reverse_edges(self, dtype: Any) -> Edges:
        """The chain from its far end, whose forward messages are this one's backward messages."""
        if ("reverse", dtype) not in self._packed:
            structure = self.cores.structure
            ones = np.ones(structure.layout[-1, TARGETS])
            self._packed["reverse", dtype] = pack_edges(
                structure.reverse_plan,
                ones,
                self.cores.values,
                dtype,
                reverse=True,
                sparse=self.sparse,
            )
        return self._packed["reverse", dtype]

    @property
    def bonds(self) -> list[int]:
        """The number of states before each core."""
        return self.cores.structure.layout[:, SOURCES].tolist()

    @property
    def rank(self) -> int:
        return self.cores.structure.plan.widest

    def grown(self, rank: int, rng: np.random.Generator) -> Self:
        """A train whose end bonds are narrower than the rest keeps them so."""
        layout, masses = self.cores.structure.layout, self.cores.start
        ends = rank if len(masses) == self.rank else len(masses)
        splits = [split_states(masses, ends)]
        for m, grid in enumerate(self.cores.grids):
            masses = masses @ grid[0]
            count = rank if m + 1 < len(layout) else max(ends, len(masses))
            splits.append(split_states(masses, count) if layout[m, WEIGHTED] else splits[0])
        grids = [
            split_grid(grid, splits[m], splits[m + 1], layout[m, LEVELS], layout[m, WEIGHTED], rng)
            for m, grid in enumerate(self.cores.grids)
        ]
        return type(self)(
            self._renumbered(np.arange(len(self.levels)), splits[0].of(self.cores.start), grids)
        )

    def _live_edges(self, m: int) -> tuple[Integers, Floats, Floats]:
        """The places of a core's edges with weight, their log2 weights, and their leaves."""
        weights = self.cores.grids[m][0].ravel()
        places = np.flatnonzero(weights)
        return places, np.log(weights[places]) * LOG2_E, self.cores.leaves(m)[:, places]

    def _renumbered(self, keep: Integers, start: Floats, grids: list[Floats]) -> Cores:
        layout = self.cores.structure.layout
        columns = renumber(self.cores.structure.columns, keep)
        return Cores.assemble(start, grids, columns, layout[:, LEVELS], layout[:, WEIGHTED])

    def _folded(self, evidence: Floats, future: Floats) -> tuple[list[Floats], Floats, Floats]:
        """Fold evidence into the weights from the far end, once for each row of last messages.

        Return the grids, the first bond's log messages and their shifts, each by such row.
        """
        grids, log_evidence, columns = [], np.zeros(len(future)), self.cores.structure.columns
        for m, grid in reversed(list(enumerate(self.cores.grids))):
            logs = log_of(grid[0])
            if columns[m] >= 0 and not np.isnan(evidence[columns[m]]):
                leaves = self.cores.log_leaves(m, evidence[columns[m], None]).reshape(logs.shape)
                top = leaves[grid[0] > 0].max()
                logs, log_evidence = logs + (leaves - top), log_evidence + top
            grids.append(grid[None].repeat(len(future), axis=0))
            grids[-1][:, 0], future = normalise_logs(logs + future[:, None])
            shifts = future.max(axis=1)
            future, log_evidence = future - shifts[:, None], log_evidence + shifts
        return grids[::-1], future, log_evidence

    def sample(self, n_rows: int, steps: Floats, rng: np.random.Generator) -> Floats:
        layout = self.cores.structure.layout
        places = np.empty((len(layout) + 1, n_rows), np.int64)
        places[0] = firsts = choose_many(self.cores.start, n_rows, rng)
        uniforms = rng.random((len(layout), n_rows))
        sample_paths(layout, self.cores.sums(steps), firsts, uniforms, places)
        return self.cores.fill(np.full((n_rows, len(self.levels)), np.nan), places, steps, rng)

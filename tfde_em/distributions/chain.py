"""What trains and rings share: a path of states, with one column on each step."""

from typing import Any, Self

import numpy as np

from tfde_em.kernels.edges import Edges, pack_edges
from tfde_em.kernels.elementary import LOG2_E
from tfde_em.kernels.layout import LEVELS, SOURCES, TARGETS, WEIGHTED
from tfde_em.kernels.paths import sample_paths

from .arrays import Floats, Integers
from .cores import Cores, renumber
from .factored import Factored
from .splitting import split_grid, split_states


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

    def sample(self, n_rows: int, steps: Floats, rng: np.random.Generator) -> Floats:
        layout = self.cores.structure.layout
        places = np.empty((len(layout), n_rows), np.int64)
        sample_paths(layout, self.cores.values, rng.random((n_rows, len(layout) + 1)), places)
        block = np.full((n_rows, len(self.levels)), np.nan)
        self.cores.fill(block, list(places), steps, rng)
        return block

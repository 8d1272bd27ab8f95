"""The CP model: a mixture whose columns are independent given the component."""

from typing import Any

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.distributions.conditional import Cells, Conditional
from tfde_em.distributions.cores import Cores, Structure, renumber
from tfde_em.distributions.factored import Factored
from tfde_em.distributions.probabilities import (
    NO_WEIGHTS,
    choose,
    choose_many,
    log_of,
    normalise_logs,
)
from tfde_em.distributions.splitting import split_grid, split_states
from tfde_em.kernels.cp import cp_pass, cp_scratch
from tfde_em.kernels.edges import Edges, Tallies, new_tallies, pack_edges
from tfde_em.kernels.layout import LEVELS
from tfde_em.kernels.reductions import Components, new_table
from tfde_em.kernels.simd.elementary import LOG2_E
from tfde_em.kernels.simd.vectors import WIDE


class CP(Factored):
    """Its cores may cover only some columns: a full Gaussian mixture brings the rest as `joint`."""

    @staticmethod
    def structure(n_components: int, columns: Integers, levels: Integers) -> Structure:
        return Structure.of(n_components, columns, n_components, 1, levels[columns], 0)

    @property
    def rank(self) -> int:
        return self.cores.structure.n_start

    @property
    def cost(self) -> float:
        return (0.4 * self.rank + 4) * (len(self.cores.structure.layout) + 2)

    @property
    def cell_slots(self) -> int:
        return 2 * self.rank

    def _pack(self, dtype: Any) -> Edges:
        cores = self.cores
        return pack_edges(cores.structure.plan, cores.start, cores.values, dtype, logs=True)

    def _pass(
        self, edges: Edges, block: Floats, weights: Floats, tallies: Tallies, joint: Any = None
    ) -> Floats:
        scores, joint = (
            np.empty(len(block)),
            np.empty((0, 0, 0), edges.start.dtype) if joint is None else joint,
        )
        cp_pass(edges, block, weights, cp_scratch(edges), scores, tallies, joint)
        return scores

    def grown(self, rank: int, rng: np.random.Generator) -> "CP":
        layout, whole = self.cores.structure.layout, split_states(np.ones(1), 1)
        split = split_states(self.cores.start, rank)
        grids = [
            split_grid(grid, split, whole, levels, False, rng)
            for grid, levels in zip(self.cores.grids, layout[:, LEVELS], strict=True)
        ]
        return CP(
            Cores.assemble(
                split.of(self.cores.start),
                grids,
                self.cores.structure.columns,
                layout[:, LEVELS],
                0,
            )
        )

    def new_joint(self, n_rows: int) -> Floats:
        """Zeros of shape (block of rows, component, lane)."""
        return np.zeros((-(-n_rows // WIDE), self.rank, WIDE))

    def join(self, block: Floats, joint: Floats) -> Floats:
        """Return the scores, and turn `joint` into log2 p(row, component)."""
        edges = self.edges(np.float64)
        return self._pass(edges, block, NO_WEIGHTS, new_tallies(edges, wanted=False), joint)

    def logits(self, block: Floats, joint: Floats | None = None) -> Floats:
        """log2 p(row, component), as a table."""
        joint = self.new_joint(len(block)) if joint is None else joint
        self.join(block, joint)
        table = new_table(len(joint) * WIDE, self.rank)
        table[:, self.rank :] = -1e307
        table.reshape(len(joint), WIDE, -1)[:, :, : self.rank] = joint.transpose(0, 2, 1)
        return table[: len(block)]

    def components(self, table: Floats, moving: int = 0) -> Components:
        return Components(table, np.arange(self.rank)[:, None], np.zeros(self.rank), moving)

    def conditionals(
        self, block: Floats, cells: Cells, logits: Floats | None = None
    ) -> dict[int, list[Conditional]]:
        logits, found = self.logits(block) if logits is None else logits, {}
        for column, span in cells.spans():
            if (m := self.cores.structure.core_of.get(column)) is None:
                continue
            table, rows = logits, cells.rows[span]
            if (seen := ~np.isnan(block[rows, column])).any():
                own = self.cores.log_leaves(m, block[rows[seen], column])
                table, rows = logits[rows], np.arange(len(rows))
                table[seen, : self.rank] -= own * LOG2_E
            found[column] = [
                Conditional(self.components(table), rows, np.zeros(len(rows)), self.cores.leaves(m))
            ]
        return found

    def pick(self, logits: Floats, rng: np.random.Generator) -> Integers:
        """Draw each row's component."""
        return choose(normalise_logs(logits[:, : self.rank].T / LOG2_E, 0)[0], rng)

    def sample(self, n_rows: int, steps: Floats, rng: np.random.Generator) -> Floats:
        picks = choose_many(self.cores.start, n_rows, rng)
        return self.cores.fill(np.full((n_rows, len(self.levels)), np.nan), picks[None], steps, rng)

    def draw(self, block: Floats, steps: Floats, rng: np.random.Generator) -> Floats:
        return self.cores.fill(block.copy(), self.pick(self.logits(block), rng)[None], steps, rng)

    def restrict(self, keep: Integers, evidence: Floats, logs: Any = 0.0) -> tuple["CP", float]:
        structure, logs = self.cores.structure, logs + np.zeros(self.rank)
        for column, m in structure.core_of.items():
            if not np.isnan(evidence[column]):
                logs += self.cores.log_leaves(m, evidence[column, None])[0]
        top = logs[self.cores.start > 0].max()
        start, log_mass = normalise_logs(logs - top + log_of(self.cores.start))
        columns = renumber(structure.columns, keep)
        kept = np.flatnonzero(columns >= 0)
        grids = [self.cores.grids[m] for m in kept]
        cores = Cores.assemble(start, grids, columns[kept], structure.layout[kept, LEVELS], 0)
        return CP(cores), float(top + log_mass)

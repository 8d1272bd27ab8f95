"""The tensor ring: a train whose last step returns to its first state."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.distributions.base import Distribution
from tfde_em.distributions.chain import Chain
from tfde_em.distributions.conditional import Cells, Conditional
from tfde_em.distributions.cores import Cores, Structure, renumber
from tfde_em.distributions.ensemble import Ensemble, draw_from_members
from tfde_em.distributions.factored import FAR
from tfde_em.distributions.probabilities import log_of, normalise_logs
from tfde_em.distributions.train import Train
from tfde_em.kernels.edges import Edges, Tallies
from tfde_em.kernels.layout import LEVELS
from tfde_em.kernels.reductions import Components, new_table
from tfde_em.kernels.ring import ring_conditionals, ring_pass, ring_scratch
from tfde_em.kernels.simd.elementary import LOG2_E, LOG_2


class Ring(Chain):
    """A ring is also a mixture of trains, one for each first state. That is its exact path."""

    @staticmethod
    def structure(bonds: list[int], order: Integers, levels: Integers) -> Structure:
        weighted = np.arange(len(order)) < len(order) - 1
        return Structure.of(bonds[0], order, bonds, np.roll(bonds, -1), levels[order], weighted)

    @property
    def cost(self) -> float:
        structure = self.cores.structure
        return structure.plan.n_edges * (1 + structure.n_start / 8) + 3 * structure.plan.n_states

    @property
    def cell_slots(self) -> int:
        return 1 + self.cores.structure.plan.widest**2

    def _pass(self, edges: Edges, block: Floats, weights: Floats, tallies: Tallies) -> Floats:
        plan, scores = self.cores.structure.plan, np.empty(len(block))
        ring_pass(
            edges,
            block,
            weights,
            plan.widest,
            ring_scratch(plan, edges.start.dtype),
            scores,
            tallies,
        )
        return scores

    @staticmethod
    def _opened(grids: list[np.ndarray], origin: int) -> list[np.ndarray]:
        """Views of the entries that the paths through one first state use."""
        grids = [grids[0][:, origin : origin + 1], *grids[1:]]
        return [*grids[:-1], grids[-1][:, :, origin : origin + 1]]

    def _opened_trains(
        self, columns: Integers, grids_of: Iterable[tuple[int, list[Floats]]]
    ) -> Iterator[Train]:
        """A train for each first state and its grids."""
        sizes, levels = [1, *self.bonds[1:], 1], self.cores.structure.layout[:, LEVELS]
        structure = Structure.of(1, columns, sizes[:-1], sizes[1:], levels, 1)
        for origin, grids in grids_of:
            values = np.concatenate([[1.0], *self._opened(grids, origin)], axis=None)
            yield Train(Cores(structure, values))

    def _trains(self) -> Iterator[Train]:
        origins = range(len(self.cores.start))
        return self._opened_trains(
            self.cores.structure.columns, ((origin, self.cores.grids) for origin in origins)
        )

    def _origins(self, block: Floats) -> tuple[Floats, Floats]:
        """The (first state, row) posteriors, and the rows' log densities."""
        logs = np.stack([train.log_density(block) for train in self._trains()])
        return normalise_logs(logs + log_of(self.cores.start)[:, None], 0)

    def _careful_scores(self, block: Floats) -> Floats:
        return self._origins(block)[1]

    def statistics(
        self, block: Floats, weights: Floats, dtype: Any = None, **options: Any
    ) -> tuple[Floats, Floats]:
        scores, statistics = super().statistics(block, weights, dtype)
        if (doubtful := np.isnan(scores)).any():
            block, grids = block[doubtful], self.cores.structure.statistic_grids(statistics)
            posteriors, scores[doubtful] = self._origins(block)
            for origin, train in enumerate(self._trains()):
                found = train.statistics(block, posteriors[origin] * weights[doubtful], dtype)[1]
                statistics[origin] += found[0]
                parts = train.cores.structure.statistic_grids(found)
                for total, part in zip(self._opened(grids, origin), parts, strict=True):
                    total += part
        return scores, statistics

    def conditionals(self, block: Floats, cells: Cells) -> dict[int, list[Conditional]]:
        structure, dtype = self.cores.structure, self.precision
        table, scratch = (
            new_table(len(cells.rows), self.cell_slots),
            ring_scratch(structure.plan, dtype),
        )
        forward, backward = self.edges(dtype), self.reverse_edges(dtype)
        ring_conditionals(
            forward, backward, block, structure.plan.widest, scratch, cells.cell_of, table
        )
        if (doubtful := ~(table[:, 0] > FAR * LOG2_E)).any():
            self._careful_conditionals(block, cells, doubtful, table)
        offsets, numbers, found = table[:, 0] * LOG_2, np.arange(len(table)), {}
        for column, span in cells.spans():
            places, log_weights, leaves = self._live_edges(structure.core_of[column])
            components = Components(table, 1 + places[:, None], log_weights, 0)
            found[column] = [Conditional(components, numbers[span], offsets[span], leaves)]
        return found

    def _careful_conditionals(
        self, block: Floats, cells: Cells, doubtful: Any, table: Floats
    ) -> None:
        """Write the doubtful cells' rows of the table again, as sums over the trains."""
        rows = np.unique(cells.rows[doubtful])
        cell_of = cells.cell_of[rows]
        again = Cells.where((cell_of >= 0) & doubtful[cell_of])
        structure, numbers = self.cores.structure, np.flatnonzero(doubtful)
        logs = np.full((len(numbers), table.shape[1] - 1), -1e306)
        places = [np.arange(grid[0].size).reshape(grid[:1].shape) for grid in self.cores.grids]
        for origin, train in enumerate(self._trains()):
            found, opened = train.conditionals(block[rows], again), self._opened(places, origin)
            for column, span in again.spans():
                (part,), own = found[column], opened[structure.core_of[column]].ravel()
                terms = part.components.table[part.rows][:, part.components.slots].sum(axis=2)
                terms += ((part.offsets + np.log(self.cores.start[origin])) * LOG2_E)[:, None]
                logs[span, own] = np.logaddexp2(logs[span, own], terms)
        table[numbers, 0] = logs.max(axis=1)
        table[numbers, 1:] = logs - table[numbers, :1]

    def draw(self, block: Floats, steps: Floats, rng: np.random.Generator) -> Floats:
        return draw_from_members(self._trains(), self._origins(block)[0], block, steps, rng)

    def restrict(self, keep: Integers, evidence: Floats) -> tuple[Distribution, float]:
        if np.isnan(evidence).all():
            return Ring(self._renumbered(keep, self.cores.start, self.cores.grids)), 0.0
        grids, future, logs = self._folded(evidence, log_of(np.eye(len(self.cores.start))))
        weights, log_evidence = normalise_logs(logs + future.diagonal() + log_of(self.cores.start))
        alive = np.flatnonzero(weights)
        trains = self._opened_trains(
            renumber(self.cores.structure.columns, keep),
            ((origin, [grid[origin] for grid in grids]) for origin in alive.tolist()),
        )
        return Ensemble(tuple(trains), weights[alive]), float(log_evidence)

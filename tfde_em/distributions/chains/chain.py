"""What trains and rings share: a path of states, with one column on each step."""

from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from tfde_em.arrays import Floats, Integers
from tfde_em.distributions.base import renumber
from tfde_em.distributions.chains.cores import Cores, Structure
from tfde_em.distributions.chains.factored import Factored
from tfde_em.distributions.chains.splitting import split_grid, split_states
from tfde_em.distributions.events import Event
from tfde_em.distributions.probabilities import log_matmul
from tfde_em.kernels.edges import Edges, pack_edges
from tfde_em.kernels.layout import LEVELS, SOURCES, TARGETS, WEIGHTED
from tfde_em.kernels.paths import sample_paths
from tfde_em.kernels.simd.elementary import LOG2_E


class Link(NamedTuple):
    """A core on its own, with weights that need not be normalised."""

    log_weights: Floats  # (source, target)
    column: int
    levels: int
    leaves: Floats  # (slot, source, target)

    @classmethod
    def hidden(cls, log_weights: Floats) -> "Link":
        """A step that emits nothing. Its leaf is the cheapest: a category with one level."""
        return cls(log_weights, -1, 1, np.ones((1, *log_weights.shape)))

    def between(self, sources: slice, targets: slice) -> "Link":
        logs, leaves = self.log_weights[sources, targets], self.leaves[:, sources, targets]
        return self._replace(log_weights=logs, leaves=leaves)


def join_links(log_start: Floats, links: list[Link], closed: bool = False) -> Cores:
    """Cores from normalised links. The last link of a `closed` chain has weights of 1."""
    logs, columns, levels, leaves = zip(*links, strict=True)
    sources, targets = zip(*(weights.shape for weights in logs), strict=True)
    weighted = np.arange(len(links)) < len(links) - closed
    structure = Structure.of(len(log_start), columns, sources, targets, levels, weighted)
    return Cores.from_logs(structure, [log_start, *logs], leaves)


class Chain(Factored):
    sparse: ClassVar[bool]  # whether the kernels skip edges of weight 0

    def _pack(self, dtype: DTypeLike, reverse: bool = False) -> Edges:
        cores, structure = self.cores, self.cores.structure
        plan = structure.reverse_plan if reverse else structure.plan
        n_start = structure.layout[-1, TARGETS] if reverse else structure.n_start
        return pack_edges(
            plan,
            n_start,
            cores.values,
            cores.underflows,
            dtype,
            reverse=reverse,
            sparse=self.sparse,
        )

    def reverse_edges(self, dtype: DTypeLike) -> Edges:
        """The chain from its far end, whose forward messages are this one's backward messages."""
        if ("reverse", dtype) not in self._packed:
            self._packed["reverse", dtype] = self._pack(dtype, reverse=True)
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
        start, columns = splits[0].of(self.cores.start), self.cores.structure.columns
        cores = Cores.assemble(start, grids, columns, layout[:, LEVELS], layout[:, WEIGHTED])
        return type(self)(cores)

    @cached_property
    def _live_edges(self) -> list[tuple[Integers, Floats, Floats]]:
        """By core: the places of the edges with weight, their log2 weights, and their leaves."""
        found = []
        for m, grid in enumerate(self.cores.grids):
            places = np.flatnonzero(grid[0])
            logs = self.cores.log_weights(m).ravel()[places]
            found.append((places, logs * LOG2_E, self.cores.leaves(m)[:, places]))
        return found

    def _links(
        self, keep: Integers, evidence: Floats, highs: Floats | None, event: Event | None = None
    ) -> tuple[list[Link], float]:
        """The cores with the evidence in their weights, and a log factor that those leave out.

        Each run of dropped columns becomes one hidden link, which holds no leaf of theirs.
        """
        structure = self.cores.structure
        links: list[Link] = []
        log_factor = 0.0
        for m, column in enumerate(renumber(structure.columns, keep).tolist()):
            logs = self.cores.log_weights(m)
            if (likelihoods := self.cores.log_evidence(m, evidence, highs, event)) is not None:
                top = likelihoods[logs > -np.inf].max()
                logs += likelihoods - top
                log_factor += top
            if column >= 0:
                links.append(
                    Link(logs, column, structure.layout[m, LEVELS], self.cores.grids[m][1:])
                )
            elif links and links[-1].column < 0:
                links[-1] = Link.hidden(log_matmul(links[-1].log_weights, logs))
            else:
                links.append(Link.hidden(logs))
        return links, log_factor

    def _paths(self, firsts: Integers, rng: np.random.Generator) -> Integers:
        layout = self.cores.structure.layout
        places = np.empty((len(layout) + 1, len(firsts)), np.int64)
        places[0] = firsts
        uniforms = rng.random((len(layout), len(firsts)))
        sample_paths(layout, self.cores.sums, firsts, uniforms, places)
        return places

"""How to make a first model of each family, and how large one may be."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.data.batch import Batch
from tfde_em.distributions.base import Prior, Trainable
from tfde_em.distributions.chains.cores import Cores, Structure
from tfde_em.distributions.chains.cp import CP
from tfde_em.distributions.chains.ring import Ring
from tfde_em.distributions.chains.train import Train
from tfde_em.distributions.gaussian.mixture import GaussianMixture
from tfde_em.fitting import starts
from tfde_em.kernels.layout import LEVELS
from tfde_em.limits import MOST_MODEL_BYTES, check_bytes
from tfde_em.workers import Workers

Rank = int | tuple[int, ...]

_SCORED_ROWS = 1024  # on which random starts are compared
_COPIES = 24  # of the parameters, statistics and packed forms that a fit holds at once
_END_STATES = 6  # of a tapered train: enough for the shape of one column
_SEARCH_BYTES = 150 << 20  # of one fit, so that two threads stay near 300 MB
_PARAMETER_WORK = 65.0  # of an update
_TALLY_WORK = 0.5  # that statistics add to the cost of a CP model, as a share of it
# A member has few updates in which to find fine structure. Narrower copies gain 0.14 nats on a
# table of places; a single mixture, which has time, overfits from them.
_NARROWING = 0.5


@dataclass(frozen=True)
class Family(ABC):
    levels: Integers
    order: Integers  # of the columns along a chain

    most_searched: ClassVar[int]  # the highest rank that a search tries
    dead: ClassVar[float] = 0.0  # the count under which EM cuts an edge
    # How an ensemble's member grows: its first rank, and its updates at each rank.
    start_rank: ClassVar[int] = 4
    updates: ClassVar[int] = 8
    batches: ClassVar[int] = 4  # at the least, in a pass
    cost_power: ClassVar[float] = 1.0  # of the rank
    fixed_work: ClassVar[float] = 4e5  # of an update, at any rank

    @abstractmethod
    def n_bytes(self, rank: Rank) -> float:
        """The memory that a fit needs."""

    @abstractmethod
    def first_rank(self, n_rows: int) -> int:
        """Where a search begins: well below the best rank of nearly any table."""

    @abstractmethod
    def kmeans(
        self, batch: Batch, rank: Rank, prior: Prior, rng: np.random.Generator
    ) -> Trainable: ...

    @abstractmethod
    def _drawer(
        self, rank: Rank, summary: Floats, floors: Floats
    ) -> Callable[[np.random.Generator], Trainable]: ...

    def check(self, rank: Rank) -> None:
        what = f"Rank {rank} on {len(self.levels):,} columns"
        check_bytes(what, self.n_bytes(rank), MOST_MODEL_BYTES, "Choose a lower rank.")

    def searchable(self, rank: int, n_rows: float) -> bool:
        return rank <= min(self.most_searched, n_rows // 4) and self.n_bytes(rank) <= _SEARCH_BYTES

    def batch_size(self, rank: float) -> int:
        """The rows for an update of a growing member, if the table has enough."""
        return int(max(400, 60 * rank))

    @property
    def least_batch(self) -> int:
        """The fewest rows from which a growing member is updated."""
        return 100

    def row_work(self, model: Trainable, gaps: float) -> float:
        """Of the E-step, in Gaussian evaluations, where a share `gaps` of numbers is missing."""
        return model.cost

    def update_work(self, model: Trainable) -> float:
        return _PARAMETER_WORK * model.n_parameters

    def grown(self, model: Trainable, rank: int, rng: np.random.Generator) -> Trainable:
        """A growing member's next start."""
        return model.grown(rank, rng)

    def afforded(self, rank: int, n_rows: float) -> int:
        """`rank`, lowered until a search may try it."""
        while rank > 1 and not self.searchable(rank, n_rows):
            rank = rank * 7 // 8
        return int(rank)

    def best_random(
        self,
        batch: Batch,
        rank: Rank,
        floors: Floats,
        n_starts: int,
        workers: Workers,
        rng: np.random.Generator,
    ) -> Trainable:
        """The likeliest of some random draws."""
        draw = self._drawer(rank, starts.column_summary(batch), floors)
        scored = batch[:_SCORED_ROWS]

        def merit(seed: int) -> float:
            return float(
                scored.weights @ draw(np.random.default_rng(seed)).log_density(scored.values)
            )

        seeds = rng.integers(2**63, size=n_starts).tolist()
        return draw(np.random.default_rng(seeds[int(np.argmax(workers.map(merit, seeds)))]))

    def _slots(self, columns: Integers) -> Floats:
        return np.where(self.levels[columns] > 0, self.levels[columns] + 1.0, 4.0)


class ChainFamily(Family):
    family: ClassVar[type[Train] | type[Ring]]

    @property
    def n_bonds(self) -> int:
        return len(self.order) + (self.family is Train)

    def bonds(self, rank: Rank) -> list[int]:
        return list(rank) if isinstance(rank, tuple) else [rank] * self.n_bonds

    def n_bytes(self, rank: Rank) -> float:
        bonds = np.array(self.bonds(rank), np.float64)
        edges = (bonds * np.roll(bonds, -1))[: len(self.order)]
        return float(edges @ self._slots(self.order) * 4 * _COPIES + 1024 * bonds.max() ** 2)

    def first_rank(self, n_rows: int) -> int:
        return int(np.clip(2 ** int(np.log2(n_rows / 16) / 2), 1, 8))

    def _structure(self, rank: Rank) -> Structure:
        return self.family.structure(self.bonds(rank), self.order, self.levels)

    def kmeans(self, batch: Batch, rank: Rank, prior: Prior, rng: np.random.Generator) -> Trainable:
        return self.family(
            starts.kmeans_chain(batch, self.levels, self._structure(rank), prior.floors, rng)
        )

    def _drawer(
        self, rank: Rank, summary: Floats, floors: Floats
    ) -> Callable[[np.random.Generator], Trainable]:
        structure = self._structure(rank)
        return lambda rng: self.family(starts.random_cores(structure, summary, floors, rng))


class TrainFamily(ChainFamily):
    family, most_searched, dead = Train, 128, 0.01
    start_rank = 8
    updates = 48  # what a state learns must travel along the chain, a core for each update
    batches = 16
    cost_power = 1.8

    def batch_size(self, rank: float) -> int:
        return int(max(250, 15 * rank, rank * rank / 2))


class TaperedTrainFamily(TrainFamily):
    """A train with narrow end bonds. Those carry no dependence, and so need few states."""

    def searchable(self, rank: int, n_rows: float) -> bool:
        """In an ensemble, several small trains do more than one with a row for each edge."""
        small = 2 * rank * rank <= n_rows and self.n_bytes(rank) <= _SEARCH_BYTES / 2
        return small and super().searchable(rank, n_rows)

    def bonds(self, rank: Rank) -> list[int]:
        _, *inner, _ = super().bonds(rank)
        return (
            [_END_STATES, *inner, _END_STATES]
            if inner and inner[0] > _END_STATES
            else super().bonds(rank)
        )


class RingFamily(ChainFamily):
    family, most_searched = Ring, 32

    def n_bytes(self, rank: Rank) -> float:
        return super().n_bytes(rank) + 256.0 * len(self.order) * max(self.bonds(rank)) ** 2


class _MixtureFamily(Family):
    def first_rank(self, n_rows: int) -> int:
        return int(np.clip(2 ** int(np.log2(n_rows / (30 * len(self.levels) ** 2) + 1)), 1, 16))


class CPFamily(_MixtureFamily):
    most_searched = 1024
    updates = 10

    def row_work(self, model: Trainable, gaps: float) -> float:
        return (1 + _TALLY_WORK) * model.cost

    def n_bytes(self, rank: Rank) -> float:
        return _count(rank) * float(self._slots(self.order).sum() * 8 * _COPIES + 40_000)

    def _structure(self, rank: Rank) -> Structure:
        return CP.structure(_count(rank), self.order, self.levels)

    def kmeans(self, batch: Batch, rank: Rank, prior: Prior, rng: np.random.Generator) -> Trainable:
        """As in the paper, each component starts with its columns' whole variances."""
        batch, labels = starts.clustered(batch, self.levels, _count(rank), rng)
        cores: Cores = starts.cluster_cores(batch, labels, self._structure(rank), prior.floors)
        deviations = np.maximum(starts.column_summary(batch)[2], prior.floors)
        for column, core, grid in zip(self.order, cores.structure.layout, cores.grids, strict=True):
            if not core[LEVELS]:
                grid[2] = deviations[column]
        return CP(cores)

    def _drawer(
        self, rank: Rank, summary: Floats, floors: Floats
    ) -> Callable[[np.random.Generator], Trainable]:
        structure = self._structure(rank)
        return lambda rng: CP(starts.random_cores(structure, summary, floors, rng))


class GaussianFamily(_MixtureFamily):
    most_searched = 1024
    fixed_work = 1e6

    @property
    def least_batch(self) -> int:
        return max(super().least_batch, 2 * int(np.sum(self.levels == 0)))

    def row_work(self, model: Trainable, gaps: float) -> float:
        assert isinstance(model, GaussianMixture)
        return model.cost_with_gaps(gaps) + 2 * _TALLY_WORK * model.mixture.cost  # in float64

    def update_work(self, model: Trainable) -> float:
        d = int(np.sum(self.levels == 0))
        return 2.5 * super().update_work(model) + 2.0 * model.rank * d**3

    def grown(self, model: Trainable, rank: int, rng: np.random.Generator) -> Trainable:
        assert isinstance(model, GaussianMixture)
        return model.grown(rank, rng, _NARROWING)

    def n_bytes(self, rank: Rank) -> float:
        side = np.count_nonzero(self.levels == 0) + 8.0
        return _count(rank) * float((side**2 + self.levels.sum()) * 8 * _COPIES + 40_000)

    def kmeans(self, batch: Batch, rank: Rank, prior: Prior, rng: np.random.Generator) -> Trainable:
        return starts.kmeans_gaussians(batch, self.levels, _count(rank), prior, rng)

    def _drawer(
        self, rank: Rank, summary: Floats, floors: Floats
    ) -> Callable[[np.random.Generator], GaussianMixture]:
        return lambda rng: starts.random_gaussians(self.levels, _count(rank), summary, floors, rng)


def mixture_family(levels: Integers) -> Family:
    """Full covariances, unless there is no numeric column or there are too many."""
    full = GaussianFamily(levels, np.arange(len(levels)))
    return full if not levels.all() and full.searchable(1, np.inf) else CPFamily(levels, full.order)


def _count(rank: Rank) -> int:
    assert not isinstance(rank, tuple)
    return int(rank)

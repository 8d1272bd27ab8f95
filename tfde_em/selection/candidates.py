"""What every search over a pool of models does: fit each design, and prune by cost.

A search brings its own designs, its own loss on held-out rows, and its own way to combine models.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.data.batch import Batch
from tfde_em.data.rows import MemoryRows, Rows
from tfde_em.distributions.base import Prior, Trainable
from tfde_em.encodings.spline import View
from tfde_em.fitting.families import ChainFamily, Family
from tfde_em.fitting.growth import Growth, Stage
from tfde_em.fitting.loop import Settings, fit, polish
from tfde_em.fitting.ordering import Orders
from tfde_em.workers import Workers

Task = TypeVar("Task")
Result = TypeVar("Result")


class Design(NamedTuple):
    """What a model is made from, beside its rows and chance."""

    view: View
    family: type[Family]
    rank: float  # the highest, if the rows and the allowance of work reach so far
    start_rank: float = 1  # from k-means, if it grows
    strength: float = 1.0  # of the prior
    floor: float = 0.0  # the least scale of a Gaussian. A high one makes a smooth model


@dataclass(frozen=True)
class Trainer:
    """Fits designs to rows in their views. A fit takes one thread, and `each` runs many at once."""

    levels: Integers
    settings: Settings  # whose prior has the encoder's floors
    orders: Orders | None = None  # if any design is a chain

    def each(
        self,
        job: Callable[[Task, np.random.Generator], Result],
        tasks: Sequence[Task],
        rng: np.random.Generator,
    ) -> list[Result]:
        """Every task has a generator of its own, so the threads do not change the results."""
        seeded = list(zip(tasks, rng.spawn(len(tasks)), strict=True))
        return self.settings.workers.map(lambda pair: job(*pair), seeded)

    def _settings(self, design: Design) -> Settings:
        floors = np.maximum(design.view.floors(self.settings.prior.floors), design.floor)
        prior = Prior(floors, design.strength, design.family.dead)
        return replace(self.settings, prior=prior, workers=Workers(1))

    def _family(self, design: Design, n_rows: int, rng: np.random.Generator) -> tuple[Family, int]:
        """With the highest rank that the design and so many rows allow."""
        order = np.arange(len(self.levels))
        if self.orders and issubclass(design.family, ChainFamily):
            order = self.orders.draw(rng)
        family = design.family(design.view.levels(self.levels), order)
        rank = max(1, round(min(design.rank, family.most_searched)))
        return family, family.afforded(rank, n_rows)

    def grow(
        self, design: Design, rows: Batch, n_scored: int, allowance: float, rng: np.random.Generator
    ) -> Iterator[Stage]:
        """A model at each rank on the way to the design's, within an allowance of work."""
        family, rank = self._family(design, len(rows), rng)
        growth = Growth(family, rows, n_scored, self._settings(design))
        return growth.stages(min(rank, round(design.start_rank)), rank, allowance, rng)

    def start(self, design: Design, rows: Batch, rng: np.random.Generator) -> Trainable:
        """A model of the design's rank, from k-means."""
        family, rank = self._family(design, len(rows), rng)
        return family.kmeans(rows, rank, self._settings(design).prior, rng)

    def improve(
        self, design: Design, model: Trainable, rows: Batch, n_passes: int, rng: np.random.Generator
    ) -> Trainable:
        settings = replace(self._settings(design), max_iter=n_passes, tol=None)
        return fit(model, MemoryRows(rows), None, settings, rng).model

    def refit(
        self, design: Design, model: Trainable, rows: Rows, rng: np.random.Generator
    ) -> Trainable:
        """Let a chosen model meet the rows that were held out."""
        return polish(model, rows, self._settings(design), rng)


def prune(worth: Callable[[Integers], Floats], count: int, most: int) -> Integers:
    """Drop the weakest of `count` candidates in turn, down to `most` that all pay for themselves.

    `worth` takes the candidates that are left, and gives what each adds to the others as a multiple
    of its price: the time that it would cost in every later query.
    """
    kept = np.arange(count)
    while len(kept) > 1:
        found = worth(kept)
        if found.min() > 1 and len(kept) <= most:
            break
        useless = found == 0
        kept = np.delete(kept, useless if 0 < useless.mean() < 1 else found.argmin())
    return kept

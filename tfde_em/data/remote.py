"""Training rows that stay on other workers, which send back only their statistics."""

from collections.abc import Callable, Iterator, Sized
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Protocol, TypeVar

import numpy as np

from tfde_em.data.batch import Batch, Expectation, expectation
from tfde_em.data.rows import Read, Rows, Visit
from tfde_em.distributions.base import Trainable
from tfde_em.encodings.spline import View
from tfde_em.workers import Workers

Result = TypeVar("Result")
Open = Callable[[Sized], Read]  # a partition


class MapReduce(Protocol):
    """Applies a function to each partition where it is, and combines lists of the results."""

    def __call__(
        self, function: Callable[[Sized], Result], combine: Callable[[list[Result]], Result], /
    ) -> Result: ...


@dataclass(frozen=True)
class RemoteRows(Rows):
    """A round has a high fixed cost, so each one covers every row."""

    fold: MapReduce
    open: Open
    n_rows: int
    sample: Batch
    views: tuple[View, ...] = ()

    polish_passes = 3

    def count_batches(self, size: int | None) -> int:
        return 1

    def batches(self, count: int, reshuffle: bool, rng: np.random.Generator) -> Iterator[Visit]:
        yield self

    def expectation(self, model: Trainable, workers: Workers) -> Expectation:
        return self.fold(partial(_expect, self.open, self.views, model), _add)

    def rejoined(self, held_out: Batch) -> Rows:
        return self  # rows are held out of the sample alone

    def warped(self, view: View) -> Rows:
        return replace(self, views=(*self.views, view), sample=self.sample.warped(view))


def _expect(open: Open, views: tuple[View, ...], model: Trainable, part: Sized) -> Expectation:
    read = open(part)
    # One thread, since the scheduler already runs a task on each core.
    return expectation(
        lambda rows: reduce(Batch.warped, views, read(rows)), len(part), model, Workers(1)
    )


def _add(found: list[Expectation]) -> Expectation:
    # A task must leave its inputs as they are: it may be run again.
    first = found[0]._replace(statistics=found[0].statistics.copy())
    return reduce(Expectation.plus, found[1:], first)

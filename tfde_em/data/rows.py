"""Training rows as the fit loop sees them: batches to visit, and a fair sample in memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sized
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from tfde_em.arrays import Integers
from tfde_em.data.batch import Batch, Expectation, expectation
from tfde_em.distributions.base import Trainable
from tfde_em.encodings.spline import View
from tfde_em.workers import Workers

Result = TypeVar("Result")
Read = Callable[[slice | Integers], Batch]
Open = Callable[[Sized], Read]  # a partition

_RUN = 16  # consecutive rows that a mini-batch takes from one place on disk


class Visit(Protocol):
    def expectation(self, model: Trainable, workers: Workers) -> Expectation: ...


class Rows(ABC):
    n_rows: int
    sample: Batch  # shuffled, so that its first rows are a fair sample too
    polish_passes = 1

    def count_batches(self, size: int | None) -> int:
        return 1 if size is None else max(1, round(self.n_rows / size))

    @abstractmethod
    def batches(self, count: int, reshuffle: bool, rng: np.random.Generator) -> Iterator[Visit]:
        """One pass. Without `reshuffle`, only the order of the batches need change."""

    @abstractmethod
    def rejoined(self, held_out: Batch) -> "Rows":
        """With the rows that were held out of these."""

    @abstractmethod
    def warped(self, view: View) -> "Rows": ...


class MemoryRows(Rows):
    def __init__(self, batch: Batch) -> None:
        self.sample = batch
        self.n_rows = len(batch)

    def batches(self, count: int, reshuffle: bool, rng: np.random.Generator) -> Iterator[Visit]:
        batch = self.sample
        if reshuffle and count > 1:
            batch = batch[rng.permutation(self.n_rows)]
        for index in rng.permutation(count).tolist():
            yield batch[index * self.n_rows // count : (index + 1) * self.n_rows // count]

    def rejoined(self, held_out: Batch) -> Rows:
        return MemoryRows(Batch.join(self.sample, held_out))

    def warped(self, view: View) -> Rows:
        return MemoryRows(self.sample.warped(view))


@dataclass(frozen=True)
class StreamedRows(Rows):
    """A table too large to copy, which is read again in every pass."""

    read: Read  # gives held-out rows no weight
    read_all: Read
    n_rows: int
    sample: Batch

    def batches(self, count: int, reshuffle: bool, rng: np.random.Generator) -> Iterator[Visit]:
        """Each batch takes a short run from every stretch of the table, so sorted rows mix."""
        if count == 1:
            yield self
            return
        run = int(np.clip(self.n_rows // (256 * count), 1, _RUN))
        stretches = np.arange(0, self.n_rows, run * count)
        turns = rng.integers(count, size=len(stretches))
        for index in rng.permutation(count):
            firsts = stretches + (turns + index) % count * run
            positions = (firsts[:, None] + np.arange(run)).ravel()
            yield self._subset(positions[positions < self.n_rows])

    def _subset(self, positions: Integers) -> Visit:
        """Left unread, so that each thread reads its own chunks."""
        return replace(self, read=lambda part: self.read(positions[part]), n_rows=len(positions))

    def expectation(self, model: Trainable, workers: Workers) -> Expectation:
        return expectation(self.read, self.n_rows, model, workers)

    def rejoined(self, held_out: Batch) -> Rows:
        return replace(self, read=self.read_all)

    def warped(self, view: View) -> Rows:
        return StreamedRows(
            lambda rows: self.read(rows).warped(view),
            lambda rows: self.read_all(rows).warped(view),
            self.n_rows,
            self.sample.warped(view),
        )


class MapReduce(Protocol):
    """Applies a function to each partition where it is, and combines lists of the results."""

    def __call__(
        self, function: Callable[[Sized], Result], combine: Callable[[list[Result]], Result], /
    ) -> Result: ...


@dataclass(frozen=True)
class RemoteRows(Rows):
    """Rows that stay on other workers, which send back only their statistics.

    A round has a high fixed cost, so each one covers every row.
    """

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


class Split(NamedTuple):
    """What one fit learns from, and what it is validated on."""

    rows: Rows
    held_out: Batch | None
    borrowed: bool = True  # whether the held-out rows are training rows, which may return
    remote: Rows | None = None  # the table that `rows` sample, which only the last passes visit

    def warped(self, view: View) -> "Split":
        if not view:
            return self
        held_out, remote = self.held_out, self.remote
        return Split(
            self.rows.warped(view),
            held_out and held_out.warped(view),
            self.borrowed,
            remote and remote.warped(view),
        )

    def all_rows(self) -> Rows:
        if self.remote is not None:
            return self.remote
        return self.rows.rejoined(self.held_out) if self.borrowed and self.held_out else self.rows

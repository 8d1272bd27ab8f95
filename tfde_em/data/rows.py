"""Training rows as the fit loop sees them: batches to visit, and a fair sample in memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from tfde_em.arrays import Integers
from tfde_em.data.batch import Batch, Expectation, expectation
from tfde_em.distributions.base import Trainable
from tfde_em.distributions.warped import Warps
from tfde_em.workers import Workers

Read = Callable[[Any], Batch]  # from a slice, or an array of row numbers

_SAMPLE_BYTES = 40 << 20
_MOST_HELD_OUT = 50_000
_RUN = 16  # consecutive rows that a mini-batch takes from one place on disk


class Visit(Protocol):
    def expectation(self, model: Trainable, workers: Workers) -> Expectation: ...


class Rows(ABC):
    n_rows: int
    sample: Batch  # shuffled, so that any head of it is fair too
    drawn_from: "Rows | None" = None  # a table that only the last passes of a fit visit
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
    def warped(self, warps: Warps) -> "Rows": ...


class MemoryRows(Rows):
    def __init__(self, batch: Batch, drawn_from: Rows | None = None) -> None:
        self.sample, self.n_rows, self.drawn_from = batch, len(batch), drawn_from

    def batches(self, count: int, reshuffle: bool, rng: np.random.Generator) -> Iterator[Visit]:
        batch = (
            self.sample[rng.permutation(self.n_rows)] if reshuffle and count > 1 else self.sample
        )
        for index in rng.permutation(count).tolist():
            yield batch[index * self.n_rows // count : (index + 1) * self.n_rows // count]

    def rejoined(self, held_out: Batch) -> Rows:
        return MemoryRows(Batch.join(self.sample, held_out))

    def warped(self, warps: Warps) -> Rows:
        return MemoryRows(self.sample.warped(warps))


@dataclass(frozen=True)
class Lottery:
    """Gives each row number a ticket in [0, 1) without storing it.

    Tickets step by the golden ratio, so those in any range are spread evenly over the table, and
    keep step with no period in it.
    """

    first: float

    def tickets(self, rows: Integers) -> Any:
        spun = rows * 0.6180339887498949 + self.first
        return spun - np.floor(spun)

    def winners(self, n_rows: int, low: float, high: float) -> Integers:
        found = []
        for start in range(0, n_rows, 1 << 16):
            tickets = self.tickets(np.arange(start, min(start + (1 << 16), n_rows)))
            found.append(start + np.flatnonzero((tickets >= low) & (tickets < high)))
        return np.concatenate(found)


@dataclass(frozen=True)
class _Unread:
    """A batch that each thread reads its own chunks of."""

    rows: "StreamedRows"
    numbers: Integers | range

    def expectation(self, model: Trainable, workers: Workers) -> Expectation:
        return expectation(
            lambda part: self.rows.take(self.numbers[part]), len(self.numbers), model, workers
        )


@dataclass(frozen=True)
class StreamedRows(Rows):
    """A table too large to copy, which is read again in every pass."""

    read: Read
    n_rows: int
    sample: Batch
    lottery: Lottery
    held_share: float  # rows with a lower ticket are held out

    def take(self, numbers: Integers | range) -> Batch:
        if isinstance(numbers, range):
            batch, numbers = (
                self.read(slice(numbers.start, numbers.stop)),
                np.arange(numbers.start, numbers.stop),
            )
        else:
            batch = self.read(numbers)
        if not self.held_share:
            return batch
        return replace(
            batch, weights=batch.weights * (self.lottery.tickets(numbers) >= self.held_share)
        )

    def batches(self, count: int, reshuffle: bool, rng: np.random.Generator) -> Iterator[Visit]:
        """Each batch takes a short run from every stretch of the table, so sorted rows mix."""
        if count == 1:
            yield _Unread(self, range(self.n_rows))
            return
        run = int(np.clip(self.n_rows // (256 * count), 1, _RUN))
        stretches = np.arange(0, self.n_rows, run * count)
        turns = rng.integers(count, size=len(stretches))
        for index in rng.permutation(count):
            numbers = (
                (stretches + (turns + index) % count * run)[:, None] + np.arange(run)
            ).ravel()
            yield _Unread(self, numbers[numbers < self.n_rows])

    def rejoined(self, held_out: Batch) -> Rows:
        return replace(self, held_share=0.0)

    def warped(self, warps: Warps) -> Rows:
        return replace(
            self, read=lambda rows: self.read(rows).warped(warps), sample=self.sample.warped(warps)
        )


def sample_size(width: int) -> int:
    """The most rows of a table that a fit copies."""
    return max(2000, _SAMPLE_BYTES // (8 * (width + 2)))


def gather_rows(
    read: Read, n_rows: int, width: int, n_held: int, rng: np.random.Generator
) -> tuple[Rows, Batch | None]:
    """Split a table at random into training rows and about `n_held` others."""
    most = sample_size(width)
    n_held = min(n_held, _MOST_HELD_OUT, most // 4)
    if n_rows <= most:
        batch = _read_shuffled(read, np.arange(n_rows), width, rng)
        return MemoryRows(batch[n_held:]), batch[:n_held] if n_held else None
    lottery, held_share = Lottery(rng.random()), n_held / n_rows
    chosen = lottery.winners(n_rows, 0.0, most / n_rows)
    held = lottery.tickets(chosen) < held_share
    rows = StreamedRows(
        read, n_rows, _read_shuffled(read, chosen[~held], width, rng), lottery, held_share
    )
    return rows, _read_shuffled(read, chosen[held], width, rng) if held.any() else None


def _read_shuffled(read: Read, numbers: Integers, width: int, rng: np.random.Generator) -> Batch:
    """Read in the table's own order, a chunk at a time, straight into shuffled places."""
    places, size = rng.permutation(len(numbers)), 1 + (1 << 16) // width
    batch = Batch(np.empty((len(numbers), width)), np.empty(len(numbers)), np.empty(len(numbers)))
    for start in range(0, len(numbers), size):
        wanted, to = numbers[start : start + size], places[start : start + size]
        part = read(
            slice(wanted[0], wanted[-1] + 1) if wanted[-1] - wanted[0] < len(wanted) else wanted
        )
        batch.values[to], batch.weights[to], batch.offsets[to] = (
            part.values,
            part.weights,
            part.offsets,
        )
    return batch

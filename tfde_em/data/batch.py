"""Rows in memory, and the E-step over them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.distributions.base import Distribution, Trainable
from tfde_em.encodings.encoder import Encoder
from tfde_em.encodings.spline import View
from tfde_em.workers import Workers, chunks

_WAVE_BYTES = 16 << 20  # of chunks' statistics that may wait to be added


class Expectation(NamedTuple):
    weight: float
    log_likelihood: float  # summed, in the data's units
    statistics: Floats

    def plus(self, other: "Expectation") -> "Expectation":
        """The sum, which reuses this one's array."""
        statistics = np.add(self.statistics, other.statistics, out=self.statistics)
        return Expectation(
            self.weight + other.weight, self.log_likelihood + other.log_likelihood, statistics
        )


@dataclass(frozen=True)
class Batch:
    values: Floats
    weights: Floats
    offsets: Floats  # turn a latent log density into the data's units

    @classmethod
    def encoded(cls, encoder: Encoder, raw: Floats, weights: Floats) -> Self:
        """Raw rows as training sees them."""
        values, offsets = encoder.encode_training(raw, np.arange(len(raw)))
        return cls(values, weights, offsets)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | Integers) -> "Batch":
        values = self.values[rows] if isinstance(rows, slice) else self.values.take(rows, axis=0)
        return Batch(values, self.weights[rows], self.offsets[rows])

    @staticmethod
    def join(*batches: "Batch") -> "Batch":
        parts = [(batch.values, batch.weights, batch.offsets) for batch in batches]
        return Batch(*map(np.concatenate, zip(*parts, strict=True)))

    @cached_property
    def weight(self) -> float:
        return float(self.weights.sum())

    def warped(self, view: View) -> "Batch":
        if not view:
            return self
        values, _, log_slopes = view.forward(self.values)
        return Batch(values, self.weights, self.offsets + np.einsum("ij->i", log_slopes))

    def scores(self, model: Distribution, workers: Workers) -> Floats:
        parts = chunks(len(self), model.cost, self.values.shape[1])
        found = workers.map(lambda rows: model.log_density(self.values[rows]), parts)
        return np.concatenate(found) + self.offsets

    def completed(self, model: Distribution, workers: Workers, rng: np.random.Generator) -> Floats:
        """The values, with each row's gaps drawn."""
        values, gappy = self.values.copy(), np.flatnonzero(np.isnan(self.values).any(axis=1))
        parts = chunks(len(gappy), model.cost, values.shape[1])

        def fill(task: tuple[slice, np.random.Generator]) -> None:
            rows = gappy[task[0]]
            values[rows] = model.draw(values[rows], task[1])

        workers.map(fill, list(zip(parts, rng.spawn(len(parts)), strict=True)))
        return values

    def expectation(self, model: Trainable, workers: Workers) -> Expectation:
        return expectation(self.__getitem__, len(self), model, workers)


def expectation(
    read: Callable[[slice], Batch], n_rows: int, model: Trainable, workers: Workers
) -> Expectation:
    """The E-step: each chunk's statistics, added in order."""

    def expect(rows: slice) -> Expectation:
        batch = read(rows)
        scores, statistics = model.statistics(batch.values, batch.weights)
        with np.errstate(over="ignore", invalid="ignore"):  # the loop checks that it is finite
            total = float(batch.weights @ (scores + batch.offsets))
        return Expectation(batch.weights.sum(), total, statistics)

    model.prepare()
    parts = chunks(n_rows, model.cost, len(model.levels)) if n_rows > 512 else [slice(0, n_rows)]
    wave = 2 + _WAVE_BYTES // (16 * model.n_parameters + 16)
    waves = (
        workers.map(expect, parts[first : first + wave]) for first in range(0, len(parts), wave)
    )
    return reduce(Expectation.plus, chain.from_iterable(waves))

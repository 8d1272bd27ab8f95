"""A weighted mixture of whole distributions."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.distributions.base import Distribution, subset
from tfde_em.distributions.conditional import Cells, Part
from tfde_em.distributions.events import Event
from tfde_em.distributions.probabilities import (
    LOG_ZERO,
    choose,
    choose_many,
    groups_of,
    log_normalise,
    log_of,
    normalise_logs,
)


def draw_from_members(
    members: Iterable[Distribution],
    posteriors: Floats,
    block: Floats,
    rng: np.random.Generator,
    highs: Floats | None = None,
) -> Floats:
    """Give each row to one member, by its (member, row) posteriors, and let that draw its gaps."""
    drawn = np.empty_like(block)
    groups = groups_of(choose(posteriors, rng), len(posteriors))
    for member, rows in zip(members, groups, strict=True):
        if len(rows):
            drawn[rows] = member.draw(block[rows], rng, subset(highs, rows))
    return drawn


@dataclass(frozen=True, eq=False)
class Ensemble(Distribution):
    members: tuple[Distribution, ...]
    log_weights: Floats = field(kw_only=True)  # far evidence leaves weights too small for a float

    @classmethod
    def weighted(cls, members: Iterable[Distribution], weights: Floats) -> Self:
        return cls(tuple(members), log_weights=np.maximum(log_of(weights), LOG_ZERO))

    @cached_property
    def weights(self) -> Floats:
        return np.exp(self.log_weights)

    @property
    def levels(self) -> Integers:
        return self.members[0].levels

    @property
    def cost(self) -> float:
        return sum(member.cost for member in self.members)

    @property
    def n_parameters(self) -> int:
        return sum(member.n_parameters + 1 for member in self.members) - 1

    @property
    def cell_slots(self) -> int:
        return sum(member.cell_slots for member in self.members)

    def parts(self) -> list[Distribution]:
        return [part for member in self.members for part in member.parts()]

    def least_probabilities(self) -> Floats:
        return np.min([member.least_probabilities() for member in self.members], axis=0)

    def posteriors(self, block: Floats, highs: Floats | None = None) -> tuple[Floats, Floats]:
        logs = np.stack([member.log_density(block, highs) for member in self.members])
        return normalise_logs(logs + self.log_weights[:, None], 0)

    def log_density(self, block: Floats, highs: Floats | None = None) -> Floats:
        return self.posteriors(block, highs)[1]

    def log_probability(self, event: Event, block: Floats, highs: Floats | None = None) -> Floats:
        logs = np.array([member.log_probability(event, block, highs) for member in self.members])
        return np.logaddexp.reduce(logs + self.log_weights[:, None], axis=0)

    def conditionals(
        self, block: Floats, cells: Cells, highs: Floats | None = None
    ) -> dict[int, list[Part]]:
        found: dict[int, list[Part]] = {column: [] for column, _ in cells.spans()}
        for member, log_weight in zip(self.members, self.log_weights, strict=True):
            for column, parts in member.conditionals(block, cells, highs).items():
                found[column] += [part.shifted(log_weight) for part in parts]
        return found

    def sample(self, n_rows: int, rng: np.random.Generator) -> Floats:
        block, count = np.empty((n_rows, len(self.levels))), len(self.members)
        groups = groups_of(choose_many(self.weights, n_rows, rng), count)
        for member, rows in zip(self.members, groups, strict=True):
            if len(rows):
                block[rows] = member.sample(len(rows), rng)
        return block

    def draw(self, block: Floats, rng: np.random.Generator, highs: Floats | None = None) -> Floats:
        return draw_from_members(self.members, self.posteriors(block, highs)[0], block, rng, highs)

    def restrict(
        self, keep: Integers, evidence: Floats, highs: Floats | None = None
    ) -> tuple["Ensemble", float]:
        found = [member.restrict(keep, evidence, highs) for member in self.members]
        log_weights, log_evidence = log_normalise(self.log_weights + [log for _, log in found])
        members = tuple(member for member, _ in found)
        return Ensemble(members, log_weights=log_weights), float(log_evidence)

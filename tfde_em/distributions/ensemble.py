"""A weighted mixture of whole distributions."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.distributions.base import Distribution
from tfde_em.distributions.conditional import Cells, Conditional
from tfde_em.distributions.probabilities import (
    choose,
    choose_many,
    groups_of,
    log_of,
    normalise_logs,
)


def draw_from_members(
    members: Iterable[Distribution],
    posteriors: Floats,
    block: Floats,
    steps: Floats,
    rng: np.random.Generator,
    highs: Floats | None = None,
) -> Floats:
    """Give each row to one member, by its (member, row) posteriors, and let that draw its gaps."""
    drawn = np.empty_like(block)
    for member, rows in zip(
        members, groups_of(choose(posteriors, rng), len(posteriors)), strict=True
    ):
        if len(rows):
            bounds = () if highs is None else (highs[rows],)
            drawn[rows] = member.draw(block[rows], steps, rng, *bounds)
    return drawn


@dataclass(frozen=True, eq=False)
class Ensemble(Distribution):
    members: tuple[Distribution, ...]
    weights: Floats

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

    def parts(self) -> list[tuple[Distribution, float]]:
        return list(zip(self.members, log_of(self.weights).tolist(), strict=True))

    def least_probabilities(self) -> Floats:
        return np.min([member.least_probabilities() for member in self.members], axis=0)

    def posteriors(self, block: Floats) -> tuple[Floats, Floats]:
        logs = np.stack([member.log_density(block) for member in self.members])
        return normalise_logs(logs + log_of(self.weights)[:, None], 0)

    def log_density(self, block: Floats) -> Floats:
        return self.posteriors(block)[1]

    def conditionals(self, block: Floats, cells: Cells) -> dict[int, list[Conditional]]:
        found: dict[int, list[Conditional]] = {column: [] for column, _ in cells.spans()}
        for member, log_weight in zip(self.members, log_of(self.weights), strict=True):
            for column, parts in member.conditionals(block, cells).items():
                found[column] += [part.shifted(log_weight) for part in parts]
        return found

    def sample(self, n_rows: int, steps: Floats, rng: np.random.Generator) -> Floats:
        block, count = np.empty((n_rows, len(self.levels))), len(self.members)
        groups = groups_of(choose_many(self.weights, n_rows, rng), count)
        for member, rows in zip(self.members, groups, strict=True):
            if len(rows):
                block[rows] = member.sample(len(rows), steps, rng)
        return block

    def draw(self, block: Floats, steps: Floats, rng: np.random.Generator) -> Floats:
        return draw_from_members(self.members, self.posteriors(block)[0], block, steps, rng)

    def restrict(self, keep: Integers, evidence: Floats) -> tuple["Ensemble", float]:
        members, logs = zip(
            *(member.restrict(keep, evidence) for member in self.members), strict=True
        )
        weights, log_evidence = normalise_logs(np.array(logs) + log_of(self.weights))
        alive = np.flatnonzero(weights)
        return Ensemble(tuple(members[index] for index in alive), weights[alive]), float(
            log_evidence
        )

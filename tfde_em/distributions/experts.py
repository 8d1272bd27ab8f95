"""A product of experts: densities whose evidence for each class is weighted and added up.

An expert's *evidence* is log p(cells | class) - log p(cells), of shape (class, row). Each
marginalises a row's gaps exactly, so a row with nothing observed has none.
"""

from dataclasses import dataclass

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.distributions.base import Distribution
from tfde_em.distributions.cp import CP
from tfde_em.encodings.encoder import Encoder
from tfde_em.encodings.spline import View

_CREDIBLE = 4.0  # nats. Stronger evidence comes from the tails, where a density is least right


def cell_centres(encoder: Encoder, raw: Floats) -> Floats:
    """The middle of each cell's latent interval: a point costs far less to score."""
    evidence = encoder.encode(raw)
    if evidence.highs is None:
        return evidence.block
    low, high = encoder.latent_bounds
    return (np.maximum(evidence.block, low) + np.minimum(evidence.highs, high)) / 2


@dataclass(frozen=True, eq=False)
class ClassDensities:
    """A density for each class."""

    view: View
    densities: tuple[Distribution, ...]
    shares: Floats  # of the classes, in p(cells)

    def parts(self) -> list[Distribution]:
        return list(self.densities)

    def evidence(self, viewed: Floats) -> Floats:
        logs = np.stack([density.log_density(viewed) for density in self.densities])
        logs -= logs.max(axis=0)
        return logs - np.log(self.shares @ np.exp(logs))


@dataclass(frozen=True, eq=False)
class JointDensity:
    """One mixture of the columns and the class."""

    view: View
    mixture: CP  # of the columns
    chances: Floats  # (class, component)

    def parts(self) -> list[Distribution]:
        return [self.mixture]

    def evidence(self, viewed: Floats) -> Floats:
        lifts = self.chances / (self.chances @ self.mixture.cores.start)[:, None]
        return np.log(self.mixture.expected(viewed, lifts))


Expert = ClassDensities | JointDensity


def damped(evidence: Floats) -> Floats:
    return _CREDIBLE * np.arcsinh(evidence / _CREDIBLE)


def gap_mixture(block: Floats) -> Floats:
    """(2, row): how far each row takes the weights for whole rows, and those for empty ones."""
    emptiness = np.sqrt(np.isnan(block).mean(axis=1))
    return np.stack([1 - emptiness, emptiness])


@dataclass(frozen=True, eq=False)
class ExpertPool:
    experts: tuple[Expert, ...]
    weights: Floats  # (expert, 2): for whole rows, and for empty ones

    def parts(self) -> list[Distribution]:
        return [part for expert in self.experts for part in expert.parts()]

    def evidence(self, centres: Floats) -> Floats:
        total: Floats = np.zeros(())
        key, viewed = None, centres
        for expert, weights in zip(self.experts, self.weights @ gap_mixture(centres), strict=True):
            if expert.view.key != key:
                key, viewed = expert.view.key, expert.view.images(centres)
            total = total + weights * damped(expert.evidence(viewed))
        return total

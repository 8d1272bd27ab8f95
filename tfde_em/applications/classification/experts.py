"""A product of experts: densities whose evidence for each class is weighted and added up.

An expert's *evidence* is log p(cells | class) - log p(cells), of shape (class, row). Each
marginalises a row's gaps exactly, so a row with nothing observed has none.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from tfde_em.arrays import Floats, Integers
from tfde_em.distributions.base import Distribution
from tfde_em.distributions.chains.cp import CP
from tfde_em.distributions.chains.factored import FAR
from tfde_em.encodings.spline import View
from tfde_em.io import register
from tfde_em.io.checks import check_probabilities, checked_floats, require
from tfde_em.io.distributions import checked_view_levels

_CREDIBLE = 4.0  # nats. Stronger evidence comes from the tails, where a density is least right


@dataclass(frozen=True, eq=False)
class ClassDensities:
    """A density for each class."""

    view: View
    densities: tuple[Distribution, ...]
    shares: Floats  # of the classes, in p(cells)

    def parts(self) -> list[Distribution]:
        return list(self.densities)

    def without_caches(self) -> "ClassDensities":
        return replace(self, densities=tuple(each.without_caches() for each in self.densities))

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

    def without_caches(self) -> "JointDensity":
        return replace(self, mixture=self.mixture.without_caches())

    def evidence(self, viewed: Floats) -> Floats:
        evidence, scores = self._evidence(viewed, self.mixture.precision)
        if (far := ~(scores > FAR)).any():
            evidence[:, far] = self._evidence(viewed[far], np.float64)[0]
        return evidence

    def _evidence(self, viewed: Floats, dtype: DTypeLike) -> tuple[Floats, Floats]:
        """With the rows' scores, which say whether this precision was enough."""
        joint = self.mixture.new_joint(len(viewed), dtype)
        scores = self.mixture.join(viewed, joint)
        with np.errstate(invalid="ignore"):
            joint -= joint.max(axis=1, keepdims=True)
        # The floor keeps clear of denormals, which are slow.
        np.exp2(np.maximum(joint, -60, out=joint), out=joint)
        lifts = self.chances / (self.chances @ self.mixture.cores.start)[:, None]
        sums = np.vstack([lifts, np.ones(self.mixture.rank)]).astype(dtype) @ joint
        sums = sums.transpose(1, 0, 2).reshape(len(lifts) + 1, -1)[:, : len(viewed)]
        return np.log(np.divide(sums[:-1], sums[-1], dtype=np.float64)), scores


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


def check_pool(pool: ExpertPool) -> None:
    require(pool.experts, "a pool needs an expert")
    checked_floats(pool.weights, "a pool's weights", len(pool.experts), 2)


def check_pool_suits(pool: ExpertPool, levels: Integers, n_classes: int) -> None:
    """Each expert must see the table's columns through its view, and know every class."""
    for expert in pool.experts:
        viewed = checked_view_levels(expert.view, levels)
        if isinstance(expert, ClassDensities):
            require(len(expert.densities) == n_classes, "each class needs one density")
            shares = checked_floats(expert.shares, "the classes' shares", n_classes)
            check_probabilities(shares, "the classes' shares")
            require(shares.all(), "the classes' shares must be positive")
        else:
            chances = checked_floats(expert.chances, "chances", n_classes, expert.mixture.rank)
            check_probabilities(chances, "chances", axis=0)
            require(chances.all(), "chances must be positive")
        suited = (np.array_equal(part.levels, viewed) for part in expert.parts())
        require(all(suited), "an expert's columns and levels are not the table's")


register("ClassDensities", ClassDensities)
register("JointDensity", JointDensity)
register("ExpertPool", ExpertPool, check_pool)

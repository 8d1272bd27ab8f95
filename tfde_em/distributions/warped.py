"""A distribution fitted to warped columns, seen in the original units."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.distributions.base import Distribution
from tfde_em.distributions.conditional import Cells, Conditional
from tfde_em.encodings.warp import Warps, warp_block


def warp_steps(warps: Warps, steps: Floats) -> Floats:
    return np.array([warps[j].step(step) if j in warps else step for j, step in enumerate(steps)])


def warp_floors(warps: Warps, floors: Floats) -> Floats:
    return np.maximum(warp_steps(warps, floors), floors)


@dataclass(frozen=True, eq=False)
class Warped(Distribution):
    inner: Distribution
    warps: Warps

    @property
    def levels(self) -> Integers:
        return self.inner.levels

    @property
    def cost(self) -> float:
        return self.inner.cost + 25 * len(self.warps)

    @property
    def n_parameters(self) -> int:
        return self.inner.n_parameters + 2 * len(self.warps)

    @property
    def cell_slots(self) -> int:
        return self.inner.cell_slots

    def least_probabilities(self) -> Floats:
        return self.inner.least_probabilities()

    def log_density(self, block: Floats) -> Floats:
        warped, log_slopes = warp_block(self.warps, block)
        return self.inner.log_density(warped) + log_slopes

    def conditionals(self, block: Floats, cells: Cells) -> dict[int, list[Conditional]]:
        log_slopes = np.zeros(block.shape)
        warped, totals = warp_block(self.warps, block, log_slopes)
        found = self.inner.conditionals(warped, cells)
        for column, span in cells.spans():
            others = totals[cells.rows[span]] - log_slopes[cells.rows[span], column]
            warp = self.warps.get(column)
            found[column] = [
                part._replace(offsets=part.offsets + others, warp=warp) for part in found[column]
            ]
        return found

    def _unwarp(self, block: Floats) -> Floats:
        for column, warp in self.warps.items():
            block[:, column] = warp.backward(block[:, column])
        return block

    def sample(self, n_rows: int, steps: Floats, rng: np.random.Generator) -> Floats:
        return self._unwarp(self.inner.sample(n_rows, warp_steps(self.warps, steps), rng))

    def draw(self, block: Floats, steps: Floats, rng: np.random.Generator) -> Floats:
        drawn = self.inner.draw(
            warp_block(self.warps, block)[0], warp_steps(self.warps, steps), rng
        )
        return np.where(np.isnan(block), self._unwarp(drawn), block)

    def restrict(self, keep: Integers, evidence: Floats) -> tuple["Warped", float]:
        warped, log_slopes = warp_block(self.warps, evidence[None])
        inner, log_evidence = self.inner.restrict(keep, warped[0])
        warps = {new: self.warps[old] for new, old in enumerate(keep.tolist()) if old in self.warps}
        return Warped(inner, warps), log_evidence + float(log_slopes.sum())


def shared_warps(members: Sequence[Distribution]) -> tuple[Warps, list[Distribution]]:
    """The warps that all the members have, and the members beneath them; or else no warps."""
    warped = [member for member in members if isinstance(member, Warped)]
    if len(warped) == len(members) and all(member.warps == warped[0].warps for member in warped):
        return warped[0].warps, [member.inner for member in warped]
    return {}, list(members)

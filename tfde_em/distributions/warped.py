"""A distribution fitted to warped columns, seen in the original units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .arrays import Floats, Integers
from .base import Distribution
from .conditional import Cells, Conditional
from .warp import Warp

Warps = Mapping[int, Warp]


def warp_block(warps: Warps, block: Floats) -> tuple[Floats, Floats]:
    """The warped block, and each cell's log Jacobian: 0 for a gap or a column with no warp."""
    warped, log_slopes = block.copy(), np.zeros(block.shape[::-1])
    if warps:
        columns = list(warps)
        stacked = Warp(*np.array(list(warps.values())).T[:, :, None])
        cells, slopes = stacked.forward(block.T[columns])
        warped.T[columns], log_slopes[columns] = cells, np.where(np.isnan(slopes), 0.0, slopes)
    return warped, log_slopes.T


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
        return self.inner.cost + 100 * len(self.warps)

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
        return self.inner.log_density(warped) + log_slopes.sum(axis=1)

    def conditionals(self, block: Floats, cells: Cells) -> dict[int, list[Conditional]]:
        warped, log_slopes = warp_block(self.warps, block)
        found, totals = self.inner.conditionals(warped, cells), log_slopes.sum(axis=1)
        for column, span in cells.spans():
            others = totals[cells.rows[span]] - log_slopes[cells.rows[span], column]
            warp = self.warps.get(column)
            found[column] = [replace(part.shifted(others), warp=warp) for part in found[column]]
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

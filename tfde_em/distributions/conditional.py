"""One column's mixture in each of many rows, as one distribution sees it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfde_em.arrays import Floats, Integers
from tfde_em.distributions.lattice import sharpened
from tfde_em.encodings.warp import Warp
from tfde_em.kernels import reductions
from tfde_em.kernels.reductions import Components

_EMPTY = np.empty(0)


class Cells(NamedTuple):
    """The wanted cells of a block, numbered column by column."""

    rows: Integers  # by cell
    bounds: Integers  # by column: its first cell; then the number of cells
    cell_of: Integers  # (row, column): the cell's number, or -1
    cutoff: float  # components this many bits lighter than a row's best may be left out

    @classmethod
    def where(cls, wanted: NDArray[np.bool_], cutoff: float = np.inf) -> "Cells":
        n_rows, n_columns = wanted.shape
        flat = np.flatnonzero(wanted.T)
        columns = flat // n_rows
        rows = flat - columns * n_rows
        cell_of = np.full(wanted.shape, -1)
        cell_of.reshape(-1)[rows * n_columns + columns] = np.arange(len(flat))
        return cls(rows, columns.searchsorted(np.arange(n_columns + 1)), cell_of, cutoff)

    def spans(self) -> Iterator[tuple[int, slice]]:
        """Each column that has cells, with their numbers."""
        bounds = self.bounds.tolist()
        for column in np.flatnonzero(np.diff(self.bounds)).tolist():
            yield column, slice(bounds[column], bounds[column + 1])


class Conditional(NamedTuple):
    """Every method also returns each cell's log p(other cells), to weigh this against others."""

    components: Components
    rows: Integers  # each cell's row of the components' table
    offsets: Floats  # what each cell's log weights leave out
    leaves: Floats  # (2, component) means and scales, or (level, component) probabilities
    warp: Warp | None = None

    def shifted(self, offsets: Floats | float) -> "Conditional":
        return self._replace(offsets=self.offsets + offsets)

    def subset(self, cells: Any) -> "Conditional":
        return self._replace(rows=self.rows[cells], offsets=self.offsets[cells])

    def _gaussians(self) -> tuple[Floats, Floats]:
        table, slots, _, moving = self.components
        if not moving:
            return self.leaves[0], self.leaves[1]
        return table[self.rows, moving:][:, : len(slots)], table[self.rows, 2 * moving :][
            :, : len(slots)
        ]

    def _with_gaussians(self, means: Floats, scales: Floats) -> "Conditional":
        table, slots, _, moving = self.components
        if not moving:
            return self._replace(leaves=np.stack([means, scales]))
        table = table[self.rows]
        table[:, moving:][:, : len(slots)], table[:, 2 * moving :][:, : len(slots)] = means, scales
        components = self.components._replace(table=table)
        return self._replace(components=components, rows=np.arange(len(table)))

    def sharpened(self, step: float) -> "Conditional":
        means, scales = self._gaussians()
        step = self.warp.step(step) if self.warp else step
        return self._with_gaussians(means, sharpened(means, scales, step))

    def support(self) -> tuple[Any, Any]:
        """Bounds outside which no component has any mass."""
        means, scales = self._gaussians()
        low, high = (means - 40 * scales).min(axis=-1), (means + 40 * scales).max(axis=-1)
        return (self.warp.backward(low), self.warp.backward(high)) if self.warp else (low, high)

    def _reduce(
        self, kernel: Any, shape: tuple[int, ...], *arguments: Any
    ) -> tuple[Floats, Floats]:
        log_mass, out = np.empty(len(self.rows)), np.empty((len(self.rows), *shape))
        scratch = reductions.reduction_scratch(self.components, *shape)
        kernel(self.components, self.rows, *arguments, scratch, log_mass, out)
        return log_mass + self.offsets, out

    def _at(
        self, kernel: Any, shape: tuple[int, ...], points: Floats
    ) -> tuple[Floats, Floats, Any]:
        points, log_slopes = self.warp.forward(points) if self.warp else (np.array(points), 0.0)
        moving = self.components.moving
        means, inverses = (
            (_EMPTY, _EMPTY) if moving else (self.leaves[0].copy(), 1 / self.leaves[1])
        )
        return *self._reduce(kernel, shape, means, inverses, points), log_slopes

    def probabilities(self) -> tuple[Floats, Floats]:
        return self._reduce(
            reductions.expectations, (len(self.leaves),), self.leaves.T.copy(), _EMPTY
        )

    def mean(self) -> tuple[Floats, Floats]:
        means, warp = self.leaves[0], _EMPTY
        if self.warp and self.components.moving:
            warp = np.array(self.warp, np.float64)
        elif self.warp:
            means = self.warp.means(self.leaves)
        return self._reduce(reductions.expectations, (1,), means[:, None].copy(), warp)

    def log_density(self, points: Floats) -> tuple[Floats, Floats]:
        log_mass, logs, log_slopes = self._at(reductions.log_densities, (), points)
        return log_mass, logs + log_slopes

    def tails(self, points: Floats) -> tuple[Floats, Floats]:
        """(cell, 3): the mass below each point, the mass above it, and the density there."""
        log_mass, out, log_slopes = self._at(reductions.tails, (3,), points)
        if self.warp:
            out[:, 2] *= np.exp(log_slopes)
        return log_mass, out

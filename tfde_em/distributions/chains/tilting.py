"""One step of some cores toward their own draws, reweighted.

Each parameter moves by how the log weights of the draws that used it differ from their siblings'.
So equal weights change nothing, however few the draws are.
"""

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.distributions.base import Traced
from tfde_em.distributions.chains.cores import Cores
from tfde_em.kernels.layout import COLUMN, LEVELS, WEIGHTED
from tfde_em.kernels.updates import LEAST_PROBABILITY

# Of no weight, which keep a parameter that few draws used where it is. A full Gaussian gets more
# for each column, as noise in its mean adds up over them. Without either, a refit costs 0.03 nats.
_PSEUDO_DRAWS, _PSEUDO_DRAWS_A_COLUMN = 40.0, 6.0

# A Gaussian's mean holds nearly all of what the weights say of it, so a full step would overshoot.
_MEAN_STEP = 0.5


def tilted_cores(cores: Cores, draws: Traced, logs: Floats) -> Cores:
    """Weights, levels' probabilities and means move. Scales stay, and so do cut edges."""
    moved = Cores(cores.structure, cores.values.copy())
    counts, sums = tally_logs(draws.firsts, logs, len(cores.start))
    _reweigh(moved.start, counts, sums, 0)
    for m, (grid, core) in enumerate(zip(moved.grids, cores.structure.layout, strict=True)):
        # A mixture's cores share the edges of its start.
        if m < len(draws.edges):
            edges = draws.edges[m]
            counts, sums = tally_logs(edges, logs, grid[0].size)
        cells, leaves = draws.block[:, core[COLUMN]], moved.leaves(m)
        if core[WEIGHTED]:
            _reweigh(grid[0], counts, sums, 1)
        if core[LEVELS]:
            places = cells.astype(np.int64) * len(counts) + edges
            _reweigh(leaves, *tally_logs(places, logs, leaves.size), 0, LEAST_PROBABILITY)
        else:
            leaves[0] += mean_shifts(edges, cells, logs, counts, sums)
    return moved


def mean_shifts(
    groups: Integers, cells: Floats, logs: Floats, counts: Floats, sums: Floats, width: int = 1
) -> Floats:
    """The covariance of cells and log weights in each group, given the groups' `tally_logs`.

    `width` is the number of columns of the Gaussians.
    """
    totals, products = (np.bincount(groups, each, len(counts)) for each in (cells, cells * logs))
    pseudo = max(_PSEUDO_DRAWS, _PSEUDO_DRAWS_A_COLUMN * width)
    return _MEAN_STEP * (products - totals * sums / np.maximum(counts, 1)) / (counts + pseudo)


def tally_logs(groups: Integers, logs: Floats, size: int) -> tuple[Floats, Floats]:
    counts, sums = np.bincount(groups, minlength=size), np.bincount(groups, logs, size)
    return counts.astype(np.float64), sums.astype(np.float64, copy=False)


def _reweigh(chances: Floats, counts: Floats, sums: Floats, axis: int, least: float = 0.0) -> None:
    """In place. The chances sum to 1 along `axis`."""
    counts, sums = counts.reshape(chances.shape), sums.reshape(chances.shape)
    usual = sums.sum(axis, keepdims=True) / np.maximum(counts.sum(axis, keepdims=True), 1)
    chances *= np.exp((sums - counts * usual) / (counts + _PSEUDO_DRAWS))
    chances /= chances.sum(axis, keepdims=True)
    np.maximum(chances, least, out=chances)

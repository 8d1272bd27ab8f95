"""One numeric column's latent line, cut into cells as finely as a sum over them needs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tfde_em.arrays import Booleans, Floats
from tfde_em.distributions.queries.posterior import Posterior
from tfde_em.encodings.encoder import Encoder

_SPLITS = np.array([0.25, 0.5, 0.75])  # quarters take fewer rounds than halves
_MOST_ROUNDS = 60  # enough quarterings to resolve any float64
_TOLERANCE = 1e-7  # the share of the variance that may lie within one cell


class Partition(NamedTuple):
    """No edge passes through a point mass or a point of a grid."""

    edges: Floats
    below: Floats  # the mass below each edge
    above: Floats
    densities: Floats

    @property
    def masses(self) -> Floats:
        # Each from its nearer tail, since differences of values near 1 lose their digits.
        return np.where(self.below[1:] < 0.5, np.diff(self.below), -np.diff(self.above)).clip(0)

    @property
    def middles(self) -> Floats:
        return (self.edges[1:] + self.edges[:-1]) / 2


def partition(
    marginal: Posterior, encoder: Encoder, coarse: Callable[[Partition], Booleans]
) -> Partition:
    """Split the cells that are too `coarse`. `marginal` has one row, and `encoder` one column."""
    ends = np.concatenate([np.ravel(part.support()) for part in marginal.parts])
    found = Partition(np.array([ends.min(), ends.max()]), *np.array([[0.0, 1], [1, 0], [0, 0]]))
    cells = np.array([0])
    for _ in range(_MOST_ROUNDS):
        low, high = found.edges[cells, None], found.edges[cells + 1, None]
        # The asinh scale copes with cells that span many magnitudes.
        points = np.sinh(np.arcsinh(low) + _SPLITS * (np.arcsinh(high) - np.arcsinh(low)))
        before, after = encoder.edges(encoder.decode(points.reshape(-1, 1)))
        cuts = np.hstack([before.reshape(points.shape), after.reshape(points.shape)])
        margin = 1e-6 * (high - low) + 1e-13 * np.maximum(np.abs(low), np.abs(high))
        cuts = np.unique(cuts[(cuts > low + margin) & (cuts < high - margin)])
        cuts = cuts[np.diff(cuts, prepend=-np.inf) > 1e-13 * np.abs(cuts)]
        if not len(cuts):
            break
        tails = marginal.take(np.zeros(len(cuts), np.int64)).tails(cuts)
        places = found.edges.searchsorted(cuts)
        pairs = zip(found, (cuts, *tails.T), strict=True)
        found = Partition(*(np.insert(old, places, new) for old, new in pairs))
        cells = np.flatnonzero(coarse(found))
    return found


def standard_deviation(marginal: Posterior, encoder: Encoder) -> float:
    """Of the column's values, in the data's units."""

    def values(latent: Floats) -> Floats:
        return (encoder.decode(latent[:, None])[:, 0] - encoder.centers[0]) / encoder.scales[0]

    def variance(cells: Partition) -> float:
        middles, masses = values(cells.middles), cells.masses
        return float(masses @ (middles - masses @ middles) ** 2)

    def coarse(cells: Partition) -> Booleans:
        return cells.masses * np.diff(values(cells.edges)) ** 2 > _TOLERANCE * variance(cells)

    return float(encoder.scales[0] * np.sqrt(variance(partition(marginal, encoder, coarse))))

"""The rows as clustering sees them: on comparable scales, and with no ties to collapse on.

The densities' views do not serve here. They are chosen to make a column look like one Gaussian,
which hides its modes, and they make a mode of each point mass.
"""

from dataclasses import dataclass, replace

import numpy as np

from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.data.batch import Batch
from tfde_em.encodings.column import Encoding
from tfde_em.encodings.encoder import Encoder
from tfde_em.encodings.tally import Tally

_FARTHEST = 1e6  # scales from the centre, so that no square overflows
_VAST = 50.0  # the ninth decile over the first, past which a column is logged
_TAIL = 3.0  # standard deviations, past which a tail is compressed, or it would take a cluster


@dataclass(frozen=True)
class Space:
    """Shuffled rows with standardised numbers."""

    batch: Batch
    levels: Integers
    steps: Floats  # between the neighbouring values of a few-valued column; otherwise 0
    on_atom: Booleans  # (row, column): which cells lie on a point mass

    @classmethod
    def of(cls, latent: Batch, encoder: Encoder) -> "Space":
        """Few values become their ranks. Rounded values stay spread over their intervals."""
        values, weights = latent.values.clip(-_FARTHEST, _FARTHEST), latent.weights
        steps, on_atom = np.zeros(values.shape[1]), np.zeros(values.shape, bool)
        numeric = np.flatnonzero(encoder.levels == 0).tolist()
        raw = encoder.decode(latent.values)
        for j in numeric:
            encoding, tally = encoder.columns[j], Tally.of(raw[:, j])
            if encoding.closed or tally.is_few_valued():
                ranks = np.where(np.isnan(raw[:, j]), np.nan, tally.values.searchsorted(raw[:, j]))
                values[:, j], steps[j] = ranks, 1.0
            else:
                cells, on_atom[:, j] = _atoms_as_points(encoding, values[:, j])
                values[:, j] = _logged_if_vast(encoding, cells, on_atom[:, j])
        smooth = [j for j in numeric if not steps[j]]
        values[:, smooth] = np.arcsinh(_standardised(values[:, smooth], weights)[0] / _TAIL)
        values[:, numeric], scales = _standardised(values[:, numeric], weights)
        steps[numeric] /= scales
        return cls(Batch(values, weights, np.zeros(len(values))), encoder.levels, steps, on_atom)

    @property
    def discrete(self) -> Booleans:
        return (self.levels > 0) | (self.steps > 0)

    def jumps(self) -> Floats:
        """For each column, how far apart two rows lie that differ by one level or one step."""
        unordered = self.levels > 0
        # A spike, such as a count's excess of zeros, is a level of its own and no part of a shape.
        for j in np.flatnonzero(self.steps):
            unordered[j] = _has_spike(self.batch.values[:, j], self.batch.weights)
        return np.where(unordered, self.steps.clip(min=2.0), self.steps)  # 2, as in `features`

    @property
    def inner_ties(self) -> Booleans:
        """The cells on a point mass that has other values on both sides, as a town's centre has."""
        values, free = self.batch.values, self.without_ties().batch.values
        return self.on_atom & (np.fmin.reduce(free) < values) & (values < np.fmax.reduce(free))

    def without_ties(self) -> "Space":
        """With the cells on point masses missing."""
        values = np.where(self.on_atom, np.nan, self.batch.values)
        return replace(self, batch=replace(self.batch, values=values))


def _has_spike(cells: Floats, weights: Floats) -> bool:
    """Whether some value clearly has over twice the rows of either neighbour."""
    seen = ~np.isnan(cells)
    counts = np.pad(np.bincount(np.unique(cells[seen], return_inverse=True)[1], weights[seen]), 1)
    own, neighbours = counts[1:-1], np.maximum(counts[:-2], counts[2:])
    return bool((own - 2 * np.sqrt(own) > 2 * neighbours).any())


def moments(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The mean and the standard deviation of each column's observed cells; 0 if it has none."""
    seen = ~np.isnan(values)
    totals = weights @ seen + 1e-300
    means = weights @ np.where(seen, values, 0.0) / totals
    return means, np.sqrt(weights @ np.where(seen, values - means, 0.0) ** 2 / totals)


def _standardised(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    means, scales = moments(values, weights)
    scales[scales < 1e-12] = 1.0
    return (values - means) / scales, scales


def _atoms_as_points(encoding: Encoding, cells: Floats) -> tuple[Floats, Booleans]:
    """Latent cells with each point mass's interval closed up, and which cells lie on one."""
    found, on_atom = cells.copy(), np.zeros(len(cells), bool)
    for start, stop in encoding.cells[encoding.atoms].tolist():
        found -= cells.clip(start, stop) - np.clip(0.0, start, stop)
        on_atom |= (cells >= start) & (cells < stop)
    return found, on_atom


def _logged_if_vast(encoding: Encoding, cells: Floats, on_atom: Booleans) -> Floats:
    """The logs of the cells' distances from their lower bound, if those span magnitudes."""
    low, free = encoding.latent_bounds[0], ~np.isnan(cells) & ~on_atom
    if low == -np.inf or not free.any():
        return cells
    distances = (cells - _atoms_as_points(encoding, np.array([low]))[0]).clip(0)
    near, far = np.sort(distances[free])[np.array([1, 9]) * np.count_nonzero(free) // 10]
    return np.log(distances + near) if far > _VAST * near > 0 else cells

"""The rows as clustering sees them: on comparable scales, and with no heaps to collapse on."""

from dataclasses import dataclass, replace

import numpy as np

from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.data.batch import Batch
from tfde_em.encodings.column import Encoding
from tfde_em.encodings.encoder import Encoder

_FARTHEST = 1e6  # scales from the centre
_VAST = 50.0  # the ninth decile over the first, past which people think in logarithms
_TAIL = 3.0  # standard deviations, past which a tail is drawn in


@dataclass(frozen=True)
class Space:
    """Shuffled rows with standardised numbers."""

    batch: Batch
    levels: Integers
    steps: Floats  # between the neighbouring values of a few-valued column; otherwise 0
    on_atom: Booleans  # (row, column)

    @classmethod
    def of(cls, latent: Batch, encoder: Encoder) -> "Space":
        """Few values become their ranks. Grids and heaps stay spread over their intervals.

        The maps are mild, since one that made a column normal would erase its modes.
        """
        values, weights = latent.values.clip(-_FARTHEST, _FARTHEST), latent.weights
        steps, on_atom = np.zeros(values.shape[1]), np.zeros(values.shape, bool)
        numeric = np.flatnonzero(encoder.levels == 0).tolist()
        for j in numeric:
            encoding = encoder.columns[j]
            if encoding.closed:
                values[:, j], steps[j] = np.rint(values[:, j]), 1.0
            else:
                cells, on_atom[:, j] = _atoms_as_points(encoding, values[:, j])
                values[:, j] = _logged_if_vast(encoding, cells, on_atom[:, j])
        smooth = [j for j in numeric if not steps[j]]
        values[:, smooth] = np.arcsinh(_standardised(values[:, smooth], weights)[0] / _TAIL)
        values[:, numeric], scales = _standardised(values[:, numeric], weights)
        steps[numeric] /= scales
        return cls(Batch(values, weights, np.zeros(len(values))), encoder.levels, steps, on_atom)

    def without_atoms(self) -> "Space":
        """With a gap for each cell on an atom."""
        values = np.where(self.on_atom, np.nan, self.batch.values)
        return replace(self, batch=replace(self.batch, values=values))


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
    """Latent cells with each atom's interval closed up, and which cells lie on an atom."""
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

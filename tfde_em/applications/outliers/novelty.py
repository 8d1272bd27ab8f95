"""How rare a value is by the rows' own count, where a density can only extrapolate."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tfde_em.arrays import Booleans, Floats
from tfde_em.encodings.encoder import Encoder
from tfde_em.encodings.nearest import snapped
from tfde_em.io import checked_floats, register, require

_PSEUDO_ROWS = 0.1  # with a new value, in a column where no row has shown that they occur
_OUTERMOST = 3  # the row, counted from each end, that marks it. Odd rows may lie further out


def lone_levels(encoder: Encoder, raw: Floats) -> Booleans:
    """The cells whose level no other row holds: new values, had their row not been seen."""
    lone = np.zeros(raw.shape, bool)
    for j in np.flatnonzero(encoder.levels).tolist():
        _, codes, counts = np.unique(raw[:, j], return_inverse=True, return_counts=True)
        lone[:, j] = (counts[codes] == 1) & (raw[:, j] >= 0) | (raw[:, j] < 0)
    return lone


@dataclass(frozen=True, eq=False)
class Novelty:
    """A *new* value is an unseen level, or a number that its column's encoding rules out."""

    encoder: Encoder
    chances: Floats  # by column: that a fresh cell is new
    reaches: Floats  # (2, column): how far the rows go below and above the centre, in scales
    far_chances: Floats  # by column: that a fresh cell lies past them, at the most

    @classmethod
    def learn(cls, encoder: Encoder, raw: Floats, weights: Floats, lone: Booleans) -> Self:
        """New levels are as common as those that one row holds, as Good and Turing found."""
        seen, weights = ~np.isnan(raw), weights / weights.mean()
        lone = lone | _are_new(encoder, raw)
        chances = (weights @ lone + _PSEUDO_ROWS) / (weights @ seen + 1)
        places = np.nan_to_num(_standardised(encoder, raw))
        ends = np.sort(places, axis=0)[[_OUTERMOST - 1, -_OUTERMOST]] * [[-1], [1]]
        # Rounded up to a power of two, so that they are no row's own values.
        reaches = 2 ** np.ceil(np.log2(ends.clip(1, 1e300)))
        far_chances = np.minimum(2 * _OUTERMOST / (seen.sum(axis=0) + 1), 1)
        return cls(encoder, chances, reaches, far_chances)

    def snapped(self, raw: Floats) -> Floats:
        """Rows as the other methods take them, so that a rounding error is no new value."""
        return snapped(self.encoder.columns, raw)

    def are_new(self, raw: Floats) -> Booleans:
        return _are_new(self.encoder, raw)

    def beyond(self, raw: Floats) -> Floats:
        """The log of how many times further out each cell lies than the rows reach; or 0."""
        places = np.nan_to_num(_standardised(self.encoder, raw))
        return np.log(np.maximum(-places / self.reaches[0], places / self.reaches[1]).clip(1))

    def surprises(self, raw: Floats) -> Floats:
        """The least surprise of each cell: 0 unless it is new or far out.

        Past the rows' reach a tail is taken to be Cauchy's, as few real ones are heavier.
        """
        beyond = self.beyond(raw)
        far = (beyond > 0) * (beyond - np.log(self.far_chances))
        return np.maximum(far, self.are_new(raw) * -np.log(self.chances))


def _are_new(encoder: Encoder, raw: Floats) -> Booleans:
    penalties = encoder.encode(raw).penalties
    return np.zeros(raw.shape, bool) if penalties is None else penalties < 0


def _standardised(encoder: Encoder, raw: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.where(encoder.levels > 0, 0.0, (raw - encoder.centers) / encoder.scales)


def check_novelty(novelty: Novelty) -> None:
    width = len(novelty.encoder.columns)
    for chances in (novelty.chances, novelty.far_chances):
        checked_floats(chances, "the chances of new values", width)
        require(((chances > 0) & (chances <= 1)).all(), "a chance must be above 0, up to 1")
    reaches = checked_floats(novelty.reaches, "the reaches", 2, width)
    require((reaches > 0).all(), "a reach must be positive")


register("Novelty", Novelty, check_novelty)

"""Mixture weights for whole models, from their scores on held-out rows."""

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.selection.candidates import prune

_STEPS = 40  # of EM. Weights that still move then hardly change the score
_PSEUDO_ROWS = 1.0  # for each member: a few held-out rows should not favour one of two equals


class Stacking:
    def __init__(self, scores: Floats, row_weights: Floats) -> None:
        """`scores` is (member, row)."""
        self._tops = scores.max(axis=0)
        # The floor keeps one row from deciding which members stay.
        self._chances = np.exp(np.maximum(scores - self._tops, -30.0))
        self._shares = row_weights / row_weights.sum()

    def weights(self, members: Integers | slice = slice(None), pseudo: float = 0.0) -> Floats:
        """The likeliest weights, by EM."""
        chances, pseudo = self._chances[members], pseudo / len(self._shares)
        weights = np.full(len(chances), 1 / len(chances))
        for _ in range(_STEPS):
            weights = weights * (chances @ (self._shares / (weights @ chances))) + pseudo
            weights /= weights.sum()
        return weights

    def scores(self, weights: Floats) -> Floats:
        """Each row's score under a mixture of all the members."""
        return self._tops + np.log(weights @ self._chances)

    def choose(self, least_gains: Floats, most: int) -> tuple[Integers, Floats]:
        """At most `most` members that each add their least gain in nats, and their weights."""

        def worth(members: Integers) -> Floats:
            weights, chances = self.weights(members)[:, None], self._chances[members]
            mixed = weights[:, 0] @ chances
            without = np.maximum(mixed - weights * chances, 1e-14) / (1 + 1e-12 - weights)
            return -np.log(without / mixed) @ self._shares / least_gains[members]

        members = prune(worth, len(least_gains), most)
        return members, self.weights(members, _PSEUDO_ROWS)

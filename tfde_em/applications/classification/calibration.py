"""The weights of a product of experts, from their evidence on held-out rows."""

from dataclasses import dataclass

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.distributions.probabilities import normalise_logs
from tfde_em.selection.candidates import prune

_EVENNESS = 2.0  # nats for a squared difference between weights, which few rows would overfit
_MOST_WEIGHT = 2.0  # labels that the experts separate would raise the weights without end
_CHANCE_GAIN = 6.0  # nats: about the most that fitted weights gain on labels that are pure noise
_LEAST_WEIGHT = 0.01  # under which an expert is dropped untested, to save a refit
_PRICE = 0.01  # the share of the loss that the cost of all the experts is worth


@dataclass(frozen=True)
class Calibration:
    evidence: Floats  # (expert, class, row)
    mixture: Floats  # (2, row): how far a row takes each of an expert's two weights
    codes: Integers
    row_weights: Floats
    shares: Floats  # of the classes

    def loss(self, weights: Floats) -> tuple[float, Floats]:
        """The labels' summed log loss under (expert, 2) weights, and its gradient."""
        rows = np.arange(len(self.codes))
        logits = np.einsum("er,ecr->cr", weights @ self.mixture, self.evidence)
        logits += np.log(self.shares)[:, None]
        errors, log_totals = normalise_logs(logits, 0)
        errors[self.codes, rows] -= 1
        slopes = np.einsum("cr,ecr->er", errors, self.evidence) * self.row_weights
        value = self.row_weights @ (log_totals - logits[self.codes, rows])
        return float(value), slopes @ self.mixture.T

    def fit(self, start: Floats) -> Floats:
        """The best weights, none negative. An expert that starts with none is left out."""
        from scipy.optimize import minimize

        used = start.any(axis=1)

        def spread(flat: Floats) -> Floats:
            weights = np.zeros(start.shape)
            weights[used] = flat.reshape(-1, 2)
            return weights

        def objective(flat: Floats) -> tuple[float, Floats]:
            value, gradient = self.loss(spread(flat))
            uneven = flat - flat.mean()
            slopes = gradient[used].ravel() + 2 * _EVENNESS * uneven
            return value + _EVENNESS * float(uneven @ uneven), slopes

        flat = start[used].ravel()
        bounds = [(1e-9, _MOST_WEIGHT)] * len(flat)
        return spread(minimize(objective, flat, jac=True, bounds=bounds, tol=1e-5).x)

    def choose(self, costs: Floats) -> Floats:
        """Weights for the experts that are worth their cost in every prediction, and 0 for others.

        Weights of 0 give the base rates, so a gain that chance could explain is shrunk away.
        """
        weights = self.fit(np.full((len(costs), 2), 1 / len(costs)))

        def refit(experts: Integers) -> float:
            if len(experts) < np.count_nonzero(weights.any(axis=1)):
                weights[:] = self.fit(weights * np.isin(range(len(costs)), experts)[:, None])
            return self.loss(weights)[0]

        def worth(experts: Integers) -> Floats:
            loss, gains = refit(experts), []
            for expert in experts:
                others = weights * (np.arange(len(costs)) != expert)[:, None]
                without = self.loss(others * weights.sum(axis=0) / others.sum(axis=0))[0]
                gains.append(without - loss + 1)  # under a nat, a difference says nothing
            prices = _PRICE * loss * costs[experts] / costs.sum() + 1e-300
            return np.where(weights[experts].max(axis=1) < _LEAST_WEIGHT, 0.0, gains / prices)

        loss = refit(prune(worth, len(costs), len(costs)))
        base = self.loss(np.zeros(weights.shape))[0]
        gain, chance = max(base - loss, 0.1), _CHANCE_GAIN * loss / max(base, loss, 1e-9)
        return weights * gain**2 / (gain**2 + chance**2)

"""The weights of a product of experts, from their evidence on held-out rows."""

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.distributions.probabilities import normalise_logs

_EVENNESS = 2.0  # nats for a squared difference between weights
_CHANCE_GAIN = 1.0  # the nats that fitted weights gain on labels that are pure noise


def calibrate(
    evidence: Floats, mixture: Floats, codes: Integers, row_weights: Floats, shares: Floats
) -> Floats:
    """The (expert, 2) weights, none negative, under which the labels are likeliest.

    `evidence` is (expert, class, row), and `mixture` is (2, row): how far a row takes each of an
    expert's two weights. Weights of 0 give the base rates, and a small gain is shrunk toward them.
    """
    from scipy.optimize import minimize

    n_experts, rows, log_shares = len(evidence), np.arange(len(codes)), np.log(shares)[:, None]

    def loss(flat: Floats) -> tuple[float, Floats]:
        weights = flat.reshape(n_experts, 2)
        logits = np.einsum("er,ecr->cr", weights @ mixture, evidence) + log_shares
        errors, log_totals = normalise_logs(logits, 0)
        errors[codes, rows] -= 1
        slopes = np.einsum("cr,ecr->er", errors, evidence) @ (mixture * row_weights).T
        uneven = weights - weights.mean()
        value = row_weights @ (log_totals - logits[codes, rows]) + _EVENNESS * (uneven**2).sum()
        return float(value), (slopes + 2 * _EVENNESS * uneven).ravel()

    start = np.full(2 * n_experts, 1 / n_experts)
    # Labels that the experts separate would raise the weights without end.
    bounds = [(0.0, 2.0)] * len(start)
    found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-5)
    gain = max(loss(0 * start)[0] - found.fun, 0.0)
    weights: Floats = found.x.reshape(n_experts, 2) * gain / (gain + _CHANCE_GAIN)
    return weights

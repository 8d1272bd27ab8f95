"""The two-sample permutation test of a mean, by a saddlepoint in place of random permutations."""

import numpy as np

from tfde_em.arrays import Floats

_MOST_STEPS = 200  # of Newton's method, which is slow only where the samples do not overlap


def deviates(values: Floats, first: Floats, second: Floats) -> Floats:
    """For each test, the normal deviate with the same tail as the first sample's sum.

    The samples are counts by (test, value), and `values` ascend. Each test needs both samples and
    two values. This is Skovgaard's double saddlepoint, which holds far into the tails, with ties
    and in small samples. It amounts to a logistic regression of a row's sample on its value.
    """
    from scipy.special import expit

    totals = first + second
    n_first = first.sum(axis=1)
    n_all = totals.sum(axis=1)
    centred = values - (totals @ values / n_all)[:, None]
    sums = (first * centred).sum(axis=1)
    # Half the widest step between values corrects for continuity, even where they are clustered.
    previous = np.fmax.accumulate(np.where(totals > 0, values, np.nan), axis=1)
    steps = np.nan_to_num(np.diff(previous)).max(axis=1)
    targets = np.stack([n_first, np.sign(sums) * (np.abs(sums) - steps / 2).clip(0)], axis=1)
    design = np.stack([np.ones(centred.shape), centred], axis=1)

    def assess(coefficients: Floats) -> tuple[Floats, Floats, Floats]:
        logits = np.einsum("tk,tkv->tv", coefficients, design)
        means = totals * expit(logits)
        return (
            (coefficients * targets).sum(axis=1) - (totals * np.logaddexp(0, logits)).sum(axis=1),
            targets - np.einsum("tv,tkv->tk", means, design),
            (design * (means * expit(-logits))[:, None]) @ design.transpose(0, 2, 1),
        )

    coefficients = np.stack([np.log(n_first / (n_all - n_first)), 0 * n_all], axis=1)
    likelihoods, gradients, hessians = assess(coefficients)
    start = likelihoods.copy()
    variances = hessians[:, 0, 0].copy()
    rates = np.ones(len(totals))
    for _ in range(_MOST_STEPS):
        moves = rates[:, None] * (np.linalg.pinv(hessians) @ gradients[..., None])[..., 0]
        if (moves * gradients).sum(axis=1).max() < 1e-8:
            break
        found = assess(coefficients + moves)
        better = found[0] > likelihoods
        coefficients[better] += moves[better]
        for old, new in zip((likelihoods, gradients, hessians), found, strict=True):
            old[better] = new[better]
        rates = np.where(better, np.minimum(2 * rates, 1), rates / 4)
    roots = np.sqrt(2 * (likelihoods - start))
    walds = np.abs(coefficients[:, 1]) * np.sqrt(np.linalg.det(hessians).clip(0) / variances)
    # The correction is 0/0 at the centre, where it does not matter.
    far = (roots > 0.1) & (walds > 0)
    roots[far] += np.log(walds[far] / roots[far]) / roots[far]
    return np.sign(sums) * roots.clip(0)

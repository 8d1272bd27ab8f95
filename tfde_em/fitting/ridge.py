"""A linear prediction from a few sure predictors and many doubtful ones."""

import numpy as np

from tfde_em.arrays import Floats

_MOST_OTHERS = 60  # that enter, which bounds the time on a wide table
_PENALTIES = np.logspace(-3, 4, 15)  # as shares of the rows
_SLIGHT = 1e-9  # of a sure predictor's sum of squares, for those that repeat each other


def ridge(sure: Floats, others: Floats, y: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The coefficients of both. Those of `others` shrink, by generalised cross-validation."""
    roots = np.sqrt(weights / weights.sum())[:, None]
    sure, rest = sure * roots, np.column_stack([others, y]) * roots
    products = sure.T @ sure
    products += np.diag(_SLIGHT * products.diagonal() + 1e-12)
    explained = np.linalg.solve(products, sure.T @ rest)
    rest -= sure @ explained
    scales, found = np.linalg.norm(rest[:, :-1], axis=0) + 1e-4, np.zeros(others.shape[1])
    links = rest[:, -1] @ rest[:, :-1] / scales
    used = np.argsort(-np.abs(links), kind="stable")[:_MOST_OTHERS]
    standard = rest[:, used] / scales[used]
    variances, axes = np.linalg.eigh(standard.T @ standard)
    along, gains = links[used] @ axes, 1 / (variances + _PENALTIES[:, None])
    errors = rest[:, -1] @ rest[:, -1] - (gains * (2 - variances * gains)) @ along**2
    spare = (len(y) - sure.shape[1] - gains @ variances).clip(1e-9)
    found[used] = axes @ (gains[np.argmin(errors.clip(1e-300) / spare**2)] * along) / scales[used]
    return explained[:, -1] - explained[:, :-1] @ found, found

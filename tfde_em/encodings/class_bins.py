"""A view in which each numeric column is cut wherever the shares of the classes change."""

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.encodings.spline import Spline, View

_FINEST = 256  # bins of equal size, before any are merged


def class_bins(
    block: Floats, levels: Integers, codes: Integers, weights: Floats, shares: Floats
) -> View:
    """`codes` are the rows' classes, and `shares` those classes' shares of the weight."""
    splines = {}
    for j in np.flatnonzero(levels == 0).tolist():
        seen = ~np.isnan(block[:, j])
        cells = block[seen, j]
        cuts = _fine_cuts(cells)
        places = cuts.searchsorted(cells, "right") * len(shares) + codes[seen]
        counts = np.bincount(places, weights[seen], (len(cuts) + 1) * len(shares))
        cuts = _merged(cuts, counts.reshape(-1, len(shares)), len(shares) * shares + 1e-9)
        # The outer bins reach as far as any cell.
        reach = 1 + 2 * np.abs(cuts).max(initial=0.0)
        splines[j] = Spline.bins(np.concatenate([[-reach], cuts, [reach]]))
    return View(splines, "class bins")


def _fine_cuts(cells: Floats) -> Floats:
    """Around each common value, and else at even quantiles. No cut is a row's own value."""
    values, counts = np.unique(cells, return_counts=True)
    cuts = (values[1:] + values[:-1]) / 2
    if len(values) > _FINEST:
        quantiles = np.append(0, counts.cumsum()) * _FINEST // len(cells)
        common = counts * _FINEST >= len(cells)
        cuts = cuts[(np.diff(quantiles)[:-1] > 0) | common[1:]]
    return cuts[np.diff(cuts, prepend=-np.inf) > 1e-12]


def _merged(cuts: Floats, counts: Floats, prior: Floats) -> Floats:
    """Join neighbours while that raises the labels' marginal likelihood under a Dirichlet prior."""
    from scipy.special import gammaln

    def evidence(counts: Floats) -> Floats:
        return gammaln(counts + prior).sum(axis=1) - gammaln(counts.sum(axis=1) + prior.sum())

    empty = evidence(np.zeros((1, len(prior))))
    while len(cuts):
        apart = evidence(counts)
        gains = evidence(counts[1:] + counts[:-1]) + empty - apart[1:] - apart[:-1]
        beside = np.concatenate([[-np.inf], gains, [-np.inf]])
        # Each round drops the cuts that gain more than both their neighbours.
        dropped = (gains > 0) & (gains > beside[:-2]) & (gains >= beside[2:])
        if not dropped.any():
            break
        counts = np.add.reduceat(counts, np.flatnonzero(np.append(True, ~dropped)))
        cuts = cuts[~dropped]
    return cuts

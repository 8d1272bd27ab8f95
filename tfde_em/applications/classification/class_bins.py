"""A view in which each numeric column is cut wherever the shares of the classes change."""

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.encodings.spline import Spline, View

_FINEST = 256  # bins of equal size, before any are merged
_CUT_COST = 0.1  # nats


def class_bins(
    block: Floats, levels: Integers, codes: Integers, weights: Floats, shares: Floats
) -> View:
    """`codes` are the rows' classes, and `shares` those classes' shares of the weight."""
    # The search takes time as the classes times the square of the bins.
    most = 2 + int(min(2 * len(block) ** 0.5, _FINEST * (2 / len(shares)) ** 0.5))
    prior = len(shares) * shares + 1e-9
    splines = {}
    for j in np.flatnonzero(levels == 0).tolist():
        seen = ~np.isnan(block[:, j])
        cells = block[seen, j]
        cuts = _fine_cuts(cells, most)
        places = cuts.searchsorted(cells, "right") * len(shares) + codes[seen]
        counts = np.bincount(places, weights[seen], (len(cuts) + 1) * len(shares))
        cuts = cuts[_best_cuts(counts.reshape(-1, len(shares)).astype(np.float64), prior)]
        # The outer bins reach as far as any cell.
        reach = 1 + 2 * np.abs(cuts).max(initial=0.0)
        splines[j] = Spline.bins(np.concatenate([[-reach], cuts, [reach]]))
    return View(splines, "class bins")


def _fine_cuts(cells: Floats, most: int) -> Floats:
    """Around each common value, and else at even quantiles. No cut is a row's own value."""
    values, counts = np.unique(cells, return_counts=True)
    cuts = (values[1:] + values[:-1]) / 2
    if len(values) > most:
        quantiles = np.append(0, counts.cumsum()) * most // len(cells)
        common = counts * most >= len(cells)
        cuts = cuts[(np.diff(quantiles)[:-1] > 0) | common[1:]]
    return cuts[np.diff(cuts, prepend=-np.inf) > 1e-12]


def _best_cuts(counts: Floats, prior: Floats) -> list[int]:
    """Where to cut (bin, class) counts for the labels' highest Dirichlet marginal likelihood."""
    from scipy.special import gammaln

    sums = np.vstack([np.zeros(len(prior)), counts.cumsum(axis=0)])
    stops, starts = np.tril_indices(len(sums), -1)
    spans = sums[stops] - sums[starts] + prior
    evidence = np.zeros((len(sums), len(sums)))
    evidence[stops, starts] = gammaln(spans).sum(axis=1) - gammaln(spans.sum(axis=1))
    evidence -= gammaln(prior).sum() - gammaln(prior.sum()) + _CUT_COST
    best = np.zeros(len(sums))
    paths: list[list[int]] = [[]]
    for stop in range(1, len(sums)):
        totals = best[:stop] + evidence[stop, :stop]
        start = int(totals.argmax())
        best[stop] = totals[start]
        paths.append([*paths[start], stop - 1])
    return paths[-1][:-1]

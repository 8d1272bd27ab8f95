"""Cuts by the labels, against trying every set of cuts."""

from itertools import combinations

import numpy as np
import pytest
from scipy.stats import dirichlet_multinomial, multinomial

from tfde_em.applications.classification.class_bins import class_bins


@pytest.mark.parametrize("seed", range(3))
def test_the_cuts_are_the_likeliest(seed):
    rng = np.random.default_rng(seed)
    cells = rng.integers(6, size=300)
    codes = (rng.random(300) < rng.choice([0.2, 0.6], 6)[cells]).astype(np.int64)

    def evidence(cuts):
        bins, total = np.searchsorted(cuts, cells), -0.1 * len(cuts)
        for k in range(len(cuts) + 1):
            counts = np.bincount(codes[bins == k], minlength=2)
            orders = multinomial.logpmf(counts, counts.sum(), [0.5, 0.5]) + counts.sum() * np.log(2)
            total += dirichlet_multinomial.logpmf(counts, [1, 1], counts.sum()) - orders
        return total

    every = [cuts for count in range(6) for cuts in combinations(np.arange(0.5, 5), count)]
    block = np.append(cells, np.nan)[:, None]
    view = class_bins(block, np.zeros(1, int), np.append(codes, 0), np.ones(301), np.full(2, 0.5))
    assert tuple(view.splines[0].places[1:-1]) == max(every, key=evidence)

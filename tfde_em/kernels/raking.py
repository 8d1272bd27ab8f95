"""Iterative proportional fitting: weights under which draws have the rows' tables of counts."""

from typing import Any

import numpy as np

from tfde_em.kernels.compiler import keep_loops_rolled, kernel

_PSEUDO_ROWS = 20.0  # in each cell, so that a ratio of small counts stays near 1
_CHANCE = 0.3  # of the chi-square that chance gives, which is left uncorrected


@kernel
def rake(
    rows: Any, row_weights: Any, draws: Any, pairs: Any, groups: Any, counts: Any, weights: Any
) -> None:
    """Multiply the draws' `weights` by the ratios of each pair's table in turn.

    `rows` and `draws` are (column, row) codes. A row lies in the cell that is the sum of
    `groups[pair, side, code]` over both sides. `counts` is (2, cell) working memory.
    """
    keep_loops_rolled()
    n_rows, n_draws = rows.shape[1], draws.shape[1]
    for pair in range(len(pairs)):
        j, k, size = pairs[pair, 0], pairs[pair, 1], pairs[pair, 2]
        for cell in range(size):
            counts[0, cell] = counts[1, cell] = 0.0
        for i in range(n_rows):
            counts[0, groups[pair, 0, rows[j, i]] + groups[pair, 1, rows[k, i]]] += row_weights[i]
        for i in range(n_draws):
            counts[1, groups[pair, 0, draws[j, i]] + groups[pair, 1, draws[k, i]]] += weights[i]
        real = drawn = statistic = freedom = 0.0
        for cell in range(size):
            real += counts[0, cell]
            drawn += counts[1, cell]
        for cell in range(size):
            counts[1, cell] *= real / drawn
            middle = (counts[0, cell] + counts[1, cell]) / 2
            statistic += (counts[0, cell] - counts[1, cell]) ** 2 / (middle + 1)
            freedom += middle > 1
        chance = _CHANCE * (freedom - 1) * (1 + real / n_draws)
        if freedom < 2 or statistic <= chance:
            continue
        for cell in range(size):
            ratio = (counts[0, cell] + _PSEUDO_ROWS) / (counts[1, cell] + _PSEUDO_ROWS)
            counts[1, cell] = np.power(ratio, 1 - chance / statistic)
        for i in range(n_draws):
            weights[i] *= counts[1, groups[pair, 0, draws[j, i]] + groups[pair, 1, draws[k, i]]]

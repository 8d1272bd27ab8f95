"""Signs that a column's numbers only count its rows or orders."""

import math

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.tables.scan import Scan

_MOST_SPACING = 10


def may_be_keys(block: Floats, n_rows: int) -> np.ndarray:
    """Which columns of some of a table's rows are whole, distinct and close together."""
    chosen = (np.rint(block) == block).all(axis=0)
    if chosen.any():
        cells = np.sort(block[:, chosen].clip(-(2.0**60), 2.0**60), axis=0)
        close = cells[-1] - cells[0] < _MOST_SPACING * n_rows
        chosen[chosen] = close & (cells[1:] > cells[:-1]).all(axis=0)
    return chosen


def is_key(scan: Scan, position: int) -> bool:
    """Whether a column's numbers are so close together that chance would have repeated one."""
    low, high, n_rows = math.inf, -math.inf, scan.n_rows
    for rows in scan.chunks():
        block = scan.source.numbers(rows, [position])
        repeats = scan.repeats(rows)
        if not may_be_keys(block, n_rows)[0] or (repeats is not None and repeats.max() > 1):
            return False
        low = min(low, float(block.min()))
        high = max(high, float(block.max()))
    span = high - low + 1
    if not n_rows <= span <= _MOST_SPACING * n_rows:
        return False
    log_chance = math.lgamma(span + 1) - math.lgamma(span - n_rows + 1) - n_rows * math.log(span)
    return log_chance < math.log(1e-3)

"""Where each column's parameters and statistics stand in their flat arrays.

A *core* is one column's (source, target) grid of edges. Both arrays begin with the start's entries,
one for each state, and go on core by core, each as (slot, source, target):

========== ==================== ==================================
           numeric column       categorical column
========== ==================== ==================================
values     weight, mean, scale  weight, each level's probability
statistics count, observed      count, each level's count
           count, sum, squares
========== ==================== ==================================

A layout is an int64 array with one row for each core and the fields below.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

COLUMN = 0  # the block's column that the core models, or -1 if it is never observed
SOURCES = 1
TARGETS = 2
LEVELS = 3  # 0 for a numeric column
WEIGHTED = 4  # 0 where the weights are fixed at 1: in a mixture, and in a ring's last core
VALUES = 5
STATISTICS = 6


def build_layout(
    n_start: int,
    columns: ArrayLike,
    sources: ArrayLike,
    targets: ArrayLike,
    levels: ArrayLike,
    weighted: ArrayLike,
) -> tuple[NDArray[np.int64], int, int]:
    """Return a layout and the lengths of its values and its statistics."""
    layout = np.empty((np.size(columns), 7), np.int64)
    for field, entries in enumerate((columns, sources, targets, levels, weighted)):
        layout[:, field] = entries
    edges, counts = layout[:, SOURCES] * layout[:, TARGETS], layout[:, LEVELS]
    lengths = []
    for field, numeric_slots in ((VALUES, 3), (STATISTICS, 4)):
        sizes = edges * np.where(counts > 0, counts + 1, numeric_slots)
        layout[:, field] = n_start + np.cumsum(sizes) - sizes
        lengths.append(n_start + int(sizes.sum()))
    return layout, lengths[0], lengths[1]

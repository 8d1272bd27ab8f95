"""Cells to standardised units, in place.

The kernel takes its per-column constants repeated for a few rows, one constant for each cell, so
that its loops fill the vector lanes however few the columns are.
"""

import numpy as np

from tfde_em.kernels.compiler import kernel

# The square of a standardised cell, summed over a row, must stay finite.
LIMIT = 1e140


@kernel
def standardise(
    cells: np.ndarray, constants: np.ndarray, offset: np.ndarray, terms: np.ndarray
) -> None:
    """Standardise flat rows, and write each row's log Jacobian.

    The rows of `constants` are centre, scale and -log(scale). `terms` is scratch space
    as long as one of them.
    """
    width = np.uint64(cells.size // offset.size)
    size, tile = np.uint64(cells.size), np.uint64(terms.size)
    complete = 0.0
    for j in range(width):
        complete += constants[2, j]
    # Unsigned indices spare the test for negative ones, which would stop vectorisation.
    start = row = np.uint64(0)
    while start < size:
        count = tile if size - start > tile else size - start
        gaps = 0
        for i in range(count):
            z = (cells[start + i] - constants[0, i]) / constants[1, i]
            term, kept = constants[2, i], z == z
            z = LIMIT if z > LIMIT else z
            z = -LIMIT if z < -LIMIT else z
            cells[start + i] = z
            terms[i] = term if kept else 0.0
            gaps += not kept
        first = np.uint64(0)
        while first < count:
            total = 0.0 if gaps else complete
            for j in range(width if gaps else np.uint64(0)):
                total += terms[first + j]
            offset[row] = total
            row += np.uint64(1)
            first += width
        start += tile


def tiled(constants: np.ndarray) -> np.ndarray:
    """Repeat (constant, column) values as the kernel wants them."""
    return np.tile(constants, max(1, 256 // constants.shape[1]))

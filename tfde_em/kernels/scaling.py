"""Cells to standardised units and back, in place.

Both kernels take their per-column constants repeated for a few rows, one constant for each cell,
so that their loops fill the vector lanes however few the columns are.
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


@kernel
def fill_gaps(cells: np.ndarray, observed: np.ndarray, constants: np.ndarray) -> None:
    """Overwrite flat standardised rows with `observed`, or where that is NaN with their own value.

    The rows of `constants` are centre, scale, least value, greatest value and whether to round.
    `observed` may be empty, for rows that are all gaps.
    """
    size, tile = np.uint64(cells.size), np.uint64(constants.shape[1])
    start = np.uint64(0)
    while start < size:
        for i in range(tile if size - start > tile else size - start):
            x = cells[start + i] * constants[1, i] + constants[0, i]
            low, high = constants[2, i], constants[3, i]
            seen = observed[start + i] if observed.size else np.nan
            x = np.rint(x) if constants[4, i] else x
            x = low if x <= low else x
            x = high if x > high else x
            cells[start + i] = seen if seen == seen else x
        start += tile


def tiled(constants: list[list[float]]) -> np.ndarray:
    """Lay out one list of constants for each column as the kernels want them."""
    return np.array(constants * max(1, 256 // len(constants)), dtype=np.float64).T.copy()

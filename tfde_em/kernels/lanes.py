"""Moving rows of a block into the lanes of vectors, and results back."""

from typing import Any

import numpy as np

from tfde_em.kernels.compiler import helper
from tfde_em.kernels.edges import FINE
from tfde_em.kernels.layout import COLUMN
from tfde_em.kernels.simd.shuffles import strided
from tfde_em.kernels.simd.vectors import (
    address,
    farthest,
    filled,
    maximum,
    minimum,
    scalars,
    width_of,
)


@helper
def load_lanes(source: Any, stride: int, count: int, padding: float, out: Any) -> None:
    """Fill the vector at `out` with `count` strided values, then with `padding`."""
    if count >= width_of(out):
        out[0] = strided(source, stride, out)
    else:
        out[0] = filled(out[0], padding)
        for lane in range(count):
            scalars(out)[lane] = source[lane * stride]


@helper
def load_cells(cores: Any, block: Any, row: int, cells: Any) -> None:
    """One vector of cells for each core, from the rows at `row`. Spare lanes are missing."""
    n_rows, n_columns = block.shape
    for m in range(len(cores)):
        column = cores[m, COLUMN]
        count = n_rows - row if column >= 0 else 0
        load_lanes(address(block) + (row * n_columns + column), n_columns, count, np.nan, cells + m)
    for m in range(len(cores)):
        limit = farthest(cells[m])
        cells[m] = maximum(0.0 - limit, minimum(limit, cells[m]))


@helper
def load_remainders(cores: Any, block: Any, row: int, cells: Any) -> None:
    """After the cells, for each fine core, what they lost in rounding."""
    n_rows, n_columns = block.shape
    for m in range(len(cores)):
        if cores[m, FINE]:
            cells[len(cores) + m] = filled(cells[m], 0.0)
        if cores[m, FINE] and cores[m, COLUMN] >= 0:
            source = address(block) + (row * n_columns + cores[m, COLUMN])
            rounded, out = scalars(cells + m), scalars(cells + (len(cores) + m))
            for lane in range(width_of(cells) if row + width_of(cells) < n_rows else n_rows - row):
                remainder = source[lane * n_columns] - rounded[lane]
                out[lane] = remainder if abs(remainder) < 1 else 0.0


@helper
def store_lanes(source: Any, row: int, out: Any) -> None:
    lanes = scalars(source)
    for lane in range(len(out) - row if len(out) - row < width_of(source) else width_of(source)):
        address(out)[row + lane] = lanes[lane]

"""The training rows of positive weight, in chunks."""

from collections.abc import Iterator

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.tables.sources import RowIndex, Source

CHUNK_ROWS = 65_536
FIRST_ROWS = 128  # often enough to settle a question


class Scan:
    def __init__(self, source: Source, weights: Floats | None) -> None:
        self.source = source
        self._weights = weights
        self.n_rows = source.n_rows if weights is None else int(np.count_nonzero(weights))
        self._are_counts = weights is not None and all(
            (weights[rows] == np.rint(weights[rows])).all() for rows in self.chunks()
        )

    def chunks(self, size: int = CHUNK_ROWS, first: int | None = None) -> Iterator[RowIndex]:
        """Chunks of at most `size` rows, the first of which may be shorter."""
        start, stop = 0, first or size
        while start < self.source.n_rows:
            if self._weights is None or self._weights[start:stop].all():
                yield slice(start, min(stop, self.source.n_rows))
            elif self._weights[start:stop].any():
                yield start + np.flatnonzero(self._weights[start:stop])
            start, stop = stop, stop + size

    def repeats(self, rows: RowIndex) -> Floats | None:
        """How many rows each one stands for, if the weights are whole."""
        return self._weights[rows] if self._weights is not None and self._are_counts else None

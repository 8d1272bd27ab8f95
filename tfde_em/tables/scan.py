"""The training rows of positive weight, in chunks."""

from collections.abc import Iterator

import numpy as np

from tfde_em.tables.sources import Rows, Source

CHUNK_ROWS = 65_536


class Scan:
    def __init__(self, source: Source, weights: np.ndarray | None) -> None:
        self.source = source
        self._weights = weights
        self.n_rows = source.n_rows
        if weights is not None:
            self.n_rows = int(np.count_nonzero(weights))
            # A power of two, so that sums neither overflow nor round differently.
            self._exponent = int(np.frexp(weights.max())[1])
            parts = (weights[rows] for rows in self.chunks())
            self._are_counts = all(((w == np.rint(w)) & (w < 2**53)).all() for w in parts)

    def chunks(self, size: int = CHUNK_ROWS, first: int | None = None) -> Iterator[Rows]:
        """Chunks of at most `size` rows, the first of which may be shorter."""
        start, stop = 0, first or size
        while start < self.source.n_rows:
            if self._weights is None or self._weights[start:stop].all():
                yield slice(start, min(stop, self.source.n_rows))
            elif self._weights[start:stop].any():
                yield start + np.flatnonzero(self._weights[start:stop])
            start, stop = stop, stop + size

    def weigh(self, rows: Rows) -> tuple[np.ndarray | None, np.ndarray | None]:
        """Each row's relative weight, and how many rows it stands for. None if unweighted."""
        if self._weights is None:
            return None, None
        weights = self._weights[rows]
        relative = np.maximum(np.ldexp(weights, -self._exponent), 1e-100)
        return relative, weights if self._are_counts else np.ones(len(weights))

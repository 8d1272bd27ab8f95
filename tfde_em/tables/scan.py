"""The training rows of positive weight, in chunks."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.tables.dtypes import LABELS, NUMBERS, TIMES
from tfde_em.tables.sources import RowIndex, Source

CHUNK_ROWS = 65_536
_COMPARED_ROWS, _MOST_DISTINCT = 20_000, 0.8
FIRST_ROWS = 128  # often enough to settle a question


class Scan:
    def __init__(self, source: Source, weights: Floats | None) -> None:
        self.source = source
        self._weights = weights
        self.is_weighted = weights is not None
        self.n_rows = source.n_rows if weights is None else int(np.count_nonzero(weights))

    def chunks(self, size: int = CHUNK_ROWS, first: int | None = None) -> Iterator[RowIndex]:
        """Chunks of at most `size` rows, the first of which may be shorter."""
        start, stop = 0, first or size
        while start < self.source.n_rows:
            if self._weights is None or self._weights[start:stop].all():
                yield slice(start, min(stop, self.source.n_rows))
            elif self._weights[start:stop].any():
                yield start + np.flatnonzero(self._weights[start:stop])
            start, stop = stop, stop + size

    @cached_property
    def distinct_rows(self) -> Integers:
        """The first of each set of equal rows, among the first few thousand; or none, if few of
        those rows are duplicates."""
        source = self.source
        rows = np.arange(min(source.n_rows, _COMPARED_ROWS))
        rows = rows if self._weights is None else np.flatnonzero(self._weights)[:_COMPARED_ROWS]
        groups = np.zeros(len(rows), np.int64)
        for position in range(source.n_columns):
            kind = source.dtype(position).kind
            if kind in (*LABELS, *NUMBERS, *TIMES):
                cells = (
                    source.times(rows, position)
                    if kind in TIMES
                    else source.labels(rows, position)[0]
                )
                codes = np.unique(cells, return_inverse=True)[1]
                groups = np.unique(groups * len(rows) + codes, return_inverse=True)[1]
                if groups.max() >= _MOST_DISTINCT * len(rows):
                    return rows[:0]
        return rows[np.unique(groups, return_index=True)[1]]

"""The labels behind a table's codes. A reader gives every unseen level the same code."""

import numpy as np

from tfde_em.tables.layout import Layout
from tfde_em.tables.matching import match
from tfde_em.tables.sources import RowSource, Table, open_table


class Labels:
    """Threads may share one. The table must have all of the schema's columns."""

    def __init__(self, schema: Layout, X: Table) -> None:
        self._source = source = open_table(X)
        self._places = None if isinstance(source, RowSource) else match(schema, source, "", ())

    def of(self, rows: slice, position: int) -> np.ndarray | None:
        """One categorical column's cells as objects, or None for a dict or a Series."""
        if self._places is None:
            return None
        codes, labels = self._source.labels(rows, self._places[position])
        return np.fromiter([*labels, None], object)[codes]

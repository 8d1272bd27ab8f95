"""Whose row each one is, from the columns that say so."""

from collections.abc import Hashable, Sequence

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.tables.dtypes import LABELS, NUMBERS, TIMES
from tfde_em.tables.layout import Layout
from tfde_em.tables.sources import ALL, RowSource, Source, Table, open_table


def read_codes(source: Source, place: int) -> Floats:
    """Numbers that are equal where a column's cells are, and NaN for a missing cell."""
    kind = source.dtype(place).kind
    if kind in TIMES:
        codes = np.unique(source.times(ALL, place), return_inverse=True)[1]
    elif kind in (*LABELS, *NUMBERS):
        codes = source.labels(ALL, place)[0]
    else:
        return np.full(source.n_rows, np.nan)
    return np.where(source.missing(place), np.nan, codes)


def read_key(X: Table, layout: Layout, labels: Sequence[Hashable]) -> Floats:
    """The codes of some columns, modelled or not. All are NaN in one that the table lacks."""
    source = open_table(X)
    if isinstance(source, RowSource):
        return np.zeros((1, len(labels)))
    names = source.names
    if layout.names is None or names is None:
        names = layout.all_labels if source.n_columns == len(layout.all_labels) else ()
    lacking = np.full(source.n_rows, np.nan)
    return np.column_stack(
        [read_codes(source, names.index(label)) if label in names else lacking for label in labels]
    )


def number_subjects(key: Floats) -> Integers:
    """Each row's subject, counted as they first appear. A row with a gap in its key is alone."""
    rows = np.arange(len(key))
    codes = np.where(np.isnan(key).any(axis=1), 1 + rows, 0)
    for column in np.nan_to_num(key).T:
        own = np.unique(column, return_inverse=True)[1]
        _, firsts, codes = np.unique(codes * len(key) + own, True, True)
    return firsts.argsort().argsort()[codes]

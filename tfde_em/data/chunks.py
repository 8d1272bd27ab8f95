"""The later chunks of a stream, as `partial_fit` takes them."""

from dataclasses import replace

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.data.raw import RawTable


def later_chunk(table: RawTable) -> RawTable:
    """A chunk of a stream, which may bring fractions to a column of integers but no new level."""
    schema = table.schema
    fractional = np.zeros(schema.n_columns, bool)
    for raw, numbers in table.chunks():
        if (unseen := (raw < 0) & (schema.levels > 0)).any():
            row, position = np.argwhere(unseen)[0]
            raise ValueError(
                f"Column {schema.labels[position]!r} has a new category in row {numbers[row]}. "
                "partial_fit cannot add one: put every category in the first chunk, or fit again."
            )
        fractional |= (np.floor(raw) < raw).any(axis=0)
    columns = tuple(
        column.fractional() if changed and not column.is_time else column
        for column, changed in zip(schema.columns, fractional, strict=True)
    )
    if columns == schema.columns:
        return table
    return replace(table, schema=replace(schema, columns=columns))


def with_draws(chunk: RawTable, draws: Floats, n_rows: int) -> RawTable:
    """A chunk's sample, after draws that stand in for `n_rows` earlier rows."""
    sample = chunk.sample
    block = np.concatenate([draws, sample.raw])
    own = sample.weights * (chunk.n_rows / sample.weights.sum())
    weights = np.append(np.full(len(draws), n_rows / len(draws)), own)
    return RawTable(chunk.schema, block.__getitem__, len(block), weights / weights.mean())

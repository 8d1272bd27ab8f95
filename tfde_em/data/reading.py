"""From a user's table, in memory, on disk or on Dask, to a prepared one."""

import math
import warnings
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from tfde_em.arrays import Floats
from tfde_em.data.bounds import raw_bounds
from tfde_em.data.raw import RawTable, RemoteTable
from tfde_em.data.sampling import sample_rows, sample_size
from tfde_em.data.subjects import named_columns, with_subjects
from tfde_em.data.table import PreparedTable
from tfde_em.data.weights import weighted
from tfde_em.encodings.column import NO_REACH
from tfde_em.encodings.encoder import Encoder
from tfde_em.limits import check_table
from tfde_em.tables import ByColumn, Schema, Table, count_rows, infer_schema, is_dask, read_weights
from tfde_em.tables.subjects import number_subjects, read_key


def prepare_table(
    X: Table,
    sample_weight: ArrayLike | None = None,
    *,
    categorical: object = None,
    plain: bool = False,
    bounds: ByColumn | None = None,
    subject: object = None,
    owner: str = "the model",
) -> PreparedTable:
    """Learn a table's schema and encoder. `owner` is the class that errors name."""
    if is_dask(X) and named_columns(subject):
        raise ValueError("subject is not supported with a Dask table. Call compute() first.")
    raw = _read(X, sample_weight, None, categorical, owner, named_columns(subject))
    if not is_dask(X):
        raw = with_subjects(raw, X, subject).in_memory()
    return encoded(raw, plain, bounds)


def encoded(raw: RawTable, plain: bool, bounds: ByColumn | None) -> PreparedTable:
    """Learn an encoder, and say which cells it sets aside."""
    encoder = raw.learn_encoder(plain, raw_bounds(raw.schema, bounds or {}))
    far = [j for j, column in enumerate(encoder.columns) if NO_REACH < column.reach < math.inf]
    if far:
        warnings.warn(
            "A few cells lie over 10,000 times further out than the rest of their column, and "
            f"count as missing in training: {_far_cells(raw, encoder, far)}.",
            stacklevel=2,
        )
    return PreparedTable(raw, encoder)


def _far_cells(raw: RawTable, encoder: Encoder, far: list[int]) -> str:
    """The first of them, or only their columns if they lie outside a Dask table's sample."""
    schema = raw.schema
    cells = [
        f"{schema.decode_column(j, block[[row], j])[0]} in row {numbers[row]} of column "
        f"{schema.labels[j]!r}"
        for block, numbers in raw.chunks()
        for row, j in np.argwhere(encoder.set_aside(block)).tolist()
        if j in far
    ]
    return "; ".join(cells[:10]) or ", ".join(repr(schema.labels[j]) for j in far)


def match_table(
    X: Table, sample_weight: ArrayLike | None, schema: Schema, encoder: Encoder, owner: str
) -> PreparedTable:
    """Read a table under the schema and encoder of another."""
    return PreparedTable(_read(X, sample_weight, schema, None, owner), encoder)


def open_raw(schema: Schema, owner: str, X: Table) -> RawTable:
    reader = schema.read(X, owner)
    subjects = number_subjects(read_key(X, schema, schema.subject)) if schema.subject else None
    return RawTable(schema, reader.numbers, reader.n_rows, subjects=subjects)


def _read(
    X: Table,
    sample_weight: ArrayLike | None,
    schema: Schema | None,
    categorical: object,
    owner: str,
    subject: Sequence[Hashable] = (),
) -> RawTable:
    if is_dask(X):
        if sample_weight is not None:
            raise ValueError(
                "sample_weight is not supported with a Dask table. Repeat or resample its rows, "
                "or call compute() first."
            )
        return _read_partitions(X, schema, categorical, owner)
    n_rows = count_rows(X)
    check_table(n_rows, np.shape(X)[-1] if hasattr(X, "shape") else 1)
    weights = read_weights(sample_weight, n_rows)
    raw = open_raw(schema or infer_schema(X, categorical, weights, subject), owner, X)
    return (raw if weights is None else weighted(raw, weights)).in_memory()


def _read_partitions(X: Table, schema: Schema | None, categorical: object, owner: str) -> RawTable:
    from tfde_em.tables.partitions import Partitions, with_representatives

    table = Partitions(X)
    lengths, representatives = table.survey(categorical)
    n_rows = sum(lengths)
    rows = sample_rows(n_rows, sample_size(table.n_columns), np.random.default_rng(0))
    sample = table.take(lengths, rows)
    if schema is None:
        evidence = with_representatives(sample, representatives, categorical)
        schema = infer_schema(evidence, categorical)
    raw = open_raw(schema, owner, sample).in_memory()
    if raw.n_rows == n_rows:
        return raw
    return replace(raw, remote=RemoteTable(table.fold, partial(open_raw, schema, owner), n_rows))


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
    table = RawTable(chunk.schema, block.__getitem__, len(block), weights / weights.mean())
    if sample.subjects is None:
        return table
    return replace(table, subjects=np.append(np.arange(-len(draws), 0), sample.subjects))

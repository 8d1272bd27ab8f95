"""From a user's table to the rows that a fit works on."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.data.batch import Batch
from tfde_em.data.remote import RemoteRows
from tfde_em.data.rows import MemoryRows, Read, Rows, StreamedRows, gather_rows, sample_size
from tfde_em.distributions.base import Distribution
from tfde_em.distributions.lattice import LEAST_SCALE
from tfde_em.limits import check_table
from tfde_em.tables import Reader, Schema, count_rows, infer_schema, is_dask, read_weights

if TYPE_CHECKING:
    from tfde_em.tables.partitions import Partitions

_LEAST_ZEROS_SCALE = 1e-10
_MOST_REPEATS = 200_000


class Training(NamedTuple):
    schema: Schema
    rows: Rows
    held_out: Batch | None
    borrowed: bool  # whether the held-out rows are training rows, which may return

    @property
    def n_rows(self) -> int:
        if self.rows.drawn_from:
            return self.rows.drawn_from.n_rows
        # Streamed rows count their held-out ones already, since those are only masked.
        apart = self.borrowed and not isinstance(self.rows, StreamedRows)
        return self.rows.n_rows + (len(self.held_out) if apart and self.held_out else 0)

    def all_rows(self) -> Rows:
        if self.rows.drawn_from:
            return self.rows.drawn_from
        return self.rows.rejoined(self.held_out) if self.borrowed and self.held_out else self.rows


def floors_of(schema: Schema) -> Floats:
    """Each column's least scale: that of uniform noise over its resolution."""
    # Zeros that are the median stay exact in float32, and must stay zeros beside vast amounts.
    least = np.where(schema.whole & (schema.center == 0), _LEAST_ZEROS_SCALE, LEAST_SCALE)
    return np.maximum(schema.step / math.sqrt(12), least)


def _read(reader: Reader, weights: Floats | None, rows: Any) -> Batch:
    values, offsets = reader.block(rows, training=True)
    return Batch(values, np.ones(len(values)) if weights is None else weights[rows], offsets)


def gather(
    reader: Reader,
    width: int,
    weights: Floats | None,
    hold: Callable[[int], int],
    rng: np.random.Generator,
    discrete: bool = False,
) -> tuple[Rows, Batch | None]:
    """Training rows and `hold(rows)` others. Rows of weight 0 are never read."""
    alive = None if weights is None or weights.min() > 0 else np.flatnonzero(weights)
    if discrete and weights is not None and weights.sum() <= _MOST_REPEATS and _whole(weights):
        # A table of frequencies: holding out one of its rows would hide that outcome altogether.
        alive, weights = np.repeat(np.arange(len(weights)), weights.astype(np.int64)), None

    def read(rows: Any) -> Batch:
        return _read(reader, weights, rows if alive is None else alive[rows])

    n_rows = reader.n_rows if alive is None else len(alive)
    return gather_rows(read, n_rows, width, hold(n_rows), rng)


def _whole(weights: Floats) -> bool:
    return bool((weights == np.rint(weights)).all())


def _counts(weights: Floats | None) -> Floats | None:
    """Whole weights count rows. Others say only how rows compare, and are scaled to a mean of 1."""
    if weights is not None and (weights.max() > 1e9 or not _whole(weights)):
        weights /= weights.max()
        weights *= np.count_nonzero(weights) / weights.sum()
    return weights


def prepare(
    X: Any,
    sample_weight: Any,
    X_val: Any,
    categorical: Any,
    schema: Schema | None,
    hold: Callable[[int], int],
    owner: str,
    rng: np.random.Generator,
) -> Training:
    """Learn the schema unless one is given, and hold rows out unless `X_val` is."""
    if is_dask(X):
        if sample_weight is not None:
            raise ValueError(
                "sample_weight is not supported with a Dask table. Repeat or resample its rows, "
                "or call compute() first."
            )
        return _prepare_partitions(X, X_val, categorical, schema, hold, owner, rng)
    if is_dask(X_val):
        X_val = _sample_partitions(X_val, None, rng)[1]
    n_rows = count_rows(X)
    check_table(n_rows, np.shape(X)[1] if hasattr(X, "shape") else 1)
    weights = _counts(read_weights(sample_weight, n_rows))
    schema = schema or infer_schema(X, categorical, weights)
    rows, held_out = gather(
        schema.read(X, owner),
        schema.n_columns,
        weights,
        hold if X_val is None else lambda _: 0,
        rng,
        discrete=bool((schema.whole | (schema.levels > 0)).all()),
    )
    if X_val is not None:
        held_out = gather(schema.read(X_val, owner), schema.n_columns, None, lambda _: 0, rng)[
            0
        ].sample
    return Training(schema, rows, held_out, X_val is None)


def _sample_partitions(
    X: Any, categorical: Any, rng: np.random.Generator
) -> tuple["Partitions", Any, Any, int]:
    """A Dask table's partitions, a fair sample, a table that gives its schema, and its length."""
    from tfde_em.tables.partitions import Partitions, with_representatives

    table = Partitions(X)
    lengths, representatives = table.survey(categorical)
    sample = table.sample(lengths, sample_size(table.n_columns), rng)
    return table, sample, with_representatives(sample, representatives, categorical), sum(lengths)


def open_partition(schema: Schema, owner: str, part: Any) -> Read:
    return partial(_read, schema.read(part, owner), None)


def _prepare_partitions(
    X: Any,
    X_val: Any,
    categorical: Any,
    schema: Schema | None,
    hold: Callable[[int], int],
    owner: str,
    rng: np.random.Generator,
) -> Training:
    """A sample to fit in memory. Only `all_rows` reaches the rest."""
    table, sample, evidence, n_rows = _sample_partitions(X, categorical, rng)
    schema = schema or infer_schema(evidence, categorical)
    training = prepare(sample, None, X_val, categorical, schema, hold, owner, rng)
    if n_rows == len(sample):
        return training
    batch = training.rows.sample
    remote = RemoteRows(table.fold, partial(open_partition, schema, owner), n_rows, batch)
    return training._replace(rows=MemoryRows(batch, remote))


def with_penalties(schema: Schema, distribution: Distribution) -> Schema:
    """Make an unseen category half as likely as any known level can be, in any row."""
    if not schema.levels.any():
        return schema
    penalties = np.log(distribution.least_probabilities() / 2).tolist()
    columns = (
        column._replace(penalty=penalty) if column.levels else column
        for column, penalty in zip(schema.columns, penalties, strict=True)
    )
    return replace(schema, columns=tuple(columns))


def widened(schema: Schema, reader: Reader) -> Schema:
    """The schema after a later chunk, which may bring fractions or negatives but no new level."""
    columns, size = list(schema.columns), 1 + (1 << 17) // schema.n_columns
    for start in range(0, reader.n_rows if schema.whole.any() or schema.levels.any() else 0, size):
        rows = slice(start, start + size)
        if (unseen := reader.unseen(rows)) is not None:
            row, position = np.argwhere(unseen)[0]
            raise ValueError(
                f"Column {schema.labels[position]!r} has a new category in row {start + row}. "
                "partial_fit cannot add one: put every category in the first chunk, or fit again."
            )
        block = reader.block(rows)[0]
        for j in np.flatnonzero(schema.whole):
            counts = block[:, j] / schema.step[j]
            if (np.abs(counts - np.rint(counts)) > 1e-3).any() and not columns[j].is_time:
                columns[j] = columns[j].fractional()
            elif (block[:, j] < schema.lowest[j] - schema.step[j] / 2).any():
                columns[j] = columns[j]._replace(floor=-math.inf)
    return schema if tuple(columns) == schema.columns else replace(schema, columns=tuple(columns))

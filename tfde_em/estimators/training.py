"""From a user's table to the rows that a fit works on."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.data.batch import Batch
from tfde_em.data.remote import RemoteRows
from tfde_em.data.rows import MemoryRows, Read, Rows, StreamedRows, gather_rows, sample_size
from tfde_em.data.sampling import sample_rows
from tfde_em.encodings.encoder import Encoder
from tfde_em.encodings.learning import learn_encoder
from tfde_em.limits import check_table
from tfde_em.tables import Reader, Schema, count_rows, infer_schema, is_dask, read_weights

if TYPE_CHECKING:
    from tfde_em.tables.partitions import Partitions

_MOST_REPEATS = 200_000


class Training(NamedTuple):
    schema: Schema
    encoder: Encoder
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


def _read(reader: Reader, encoder: Encoder, weights: Floats | None, rows: Any) -> Batch:
    numbers = np.arange(*rows.indices(reader.n_rows)) if isinstance(rows, slice) else rows
    values, offsets = encoder.encode_training(reader.numbers(rows), numbers)
    return Batch(values, np.ones(len(values)) if weights is None else weights[rows], offsets)


def _unsupported(reader: Reader, encoder: Encoder, weights: Floats | None) -> Integers:
    """A few of all the rows of positive weight, with cells that the encoder did not foresee."""
    size, found = 1 + (1 << 18) // len(encoder.columns), np.empty(0, np.int64)
    for start in range(0, reader.n_rows, size):
        rows: Any = slice(start, start + size)
        numbers = np.arange(*rows.indices(reader.n_rows))
        if weights is not None and not weights[rows].all():
            rows = numbers = numbers[weights[rows] > 0]
        if len(more := encoder.unsupported(reader.numbers(rows))):
            found = np.append(found, numbers[more])
            found = found[encoder.unsupported(reader.numbers(found))]
    return found


def fit_encoder(reader: Reader, levels: Integers, weights: Floats | None) -> Encoder:
    """Learn from a fair sample, and again with any rows that show what it missed."""

    def learn(rows: Integers) -> Encoder:
        return learn_encoder(
            reader.numbers(rows), None if weights is None else weights[rows], levels
        )

    alive = None if weights is None else np.flatnonzero(weights)
    n_rows = reader.n_rows if alive is None else len(alive)
    rows = sample_rows(n_rows, min(20_000, sample_size(len(levels))))
    rows = rows if alive is None else alive[rows]
    encoder = learn(rows)
    if len(rows) < n_rows and len(missed := _unsupported(reader, encoder, weights)):
        return learn(np.union1d(rows, missed))
    return encoder


def gather(
    reader: Reader,
    encoder: Encoder,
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
        return _read(reader, encoder, weights, rows if alive is None else alive[rows])

    n_rows = reader.n_rows if alive is None else len(alive)
    return gather_rows(read, n_rows, len(encoder.columns), hold(n_rows), rng)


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
    known: tuple[Schema, Encoder] | None,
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
        return _prepare_partitions(X, X_val, categorical, known, hold, owner, rng)
    if is_dask(X_val):
        X_val = _sample_partitions(X_val, None, rng)[1]
    n_rows = count_rows(X)
    check_table(n_rows, np.shape(X)[1] if hasattr(X, "shape") else 1)
    weights = _counts(read_weights(sample_weight, n_rows))
    schema = known[0] if known else infer_schema(X, categorical, weights)
    reader = schema.read(X, owner)
    encoder = known[1] if known else fit_encoder(reader, schema.levels, weights)
    rows, held_out = gather(
        reader,
        encoder,
        weights,
        hold if X_val is None else lambda _: 0,
        rng,
        discrete=bool((encoder.whole | (schema.levels > 0)).all()),
    )
    if X_val is not None:
        held_out = gather(schema.read(X_val, owner), encoder, None, lambda _: 0, rng)[0].sample
    return Training(schema, encoder, rows, held_out, X_val is None)


def _sample_partitions(
    X: Any, categorical: Any, rng: np.random.Generator
) -> tuple["Partitions", Any, Any, int]:
    """A Dask table's partitions, a fair sample, a table that gives its schema, and its length."""
    from tfde_em.tables.partitions import Partitions, with_representatives

    table = Partitions(X)
    lengths, representatives = table.survey(categorical)
    sample = table.sample(lengths, sample_size(table.n_columns), rng)
    return table, sample, with_representatives(sample, representatives, categorical), sum(lengths)


def open_partition(schema: Schema, encoder: Encoder, owner: str, part: Any) -> Read:
    return partial(_read, schema.read(part, owner), encoder, None)


def _prepare_partitions(
    X: Any,
    X_val: Any,
    categorical: Any,
    known: tuple[Schema, Encoder] | None,
    hold: Callable[[int], int],
    owner: str,
    rng: np.random.Generator,
) -> Training:
    """A sample to fit in memory. Only `all_rows` reaches the rest."""
    table, sample, evidence, n_rows = _sample_partitions(X, categorical, rng)
    if known is None:
        schema = infer_schema(evidence, categorical)
        known = schema, fit_encoder(schema.read(evidence, owner), schema.levels, None)
    training = prepare(sample, None, X_val, categorical, known, hold, owner, rng)
    if n_rows == len(sample):
        return training
    batch = training.rows.sample
    remote = RemoteRows(table.fold, partial(open_partition, *known, owner), n_rows, batch)
    return training._replace(rows=MemoryRows(batch, remote))


def widened(schema: Schema, encoder: Encoder, reader: Reader) -> tuple[Schema, Encoder]:
    """Both after a later chunk, which may bring fractions or negatives but no new level."""
    before, size = encoder, 1 + (1 << 17) // schema.n_columns
    for start in range(0, reader.n_rows, size):
        raw = reader.numbers(slice(start, start + size))
        if (unseen := encoder.unseen(raw)) is not None:
            row, position = np.argwhere(unseen)[0]
            raise ValueError(
                f"Column {schema.labels[position]!r} has a new category in row {start + row}. "
                "partial_fit cannot add one: put every category in the first chunk, or fit again."
            )
        encoder = encoder.widened(raw)
    if encoder is before:
        return schema, encoder
    columns = (
        column.fractional() if changed and not column.is_time else column
        for column, changed in zip(schema.columns, before.whole & ~encoder.whole, strict=True)
    )
    return replace(schema, columns=tuple(columns)), encoder

"""A user's table, read once, with its schema and encoder: what any number of fits start from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.data.batch import Batch
from tfde_em.data.copies import Hashes, Sample, hash_rows, merge_copies
from tfde_em.data.remote import Fold, RemoteRows
from tfde_em.data.rows import MemoryRows, Split, StreamedRows
from tfde_em.data.sampling import sample_rows, sample_size
from tfde_em.encodings.encoder import Encoder
from tfde_em.encodings.learning import learn_encoder
from tfde_em.encodings.scaling import MOST_FAR_ROWS
from tfde_em.tables import Schema

Bounds = Mapping[int, tuple[float, float]]

_ENCODER_ROWS = 20_000
_MOST_HELD_OUT = 50_000
_CHUNK_CELLS = 1 << 17


class RemoteTable(NamedTuple):
    fold: Fold
    open: Callable[[object], "RawTable"]  # a partition
    n_rows: int


@dataclass(frozen=True)
class RawTable:
    """Weighted rows as raw blocks. Rows of weight 0 are never read."""

    schema: Schema
    read: Callable[[slice | Integers], Floats]  # by position; the block must not be changed
    length: int
    weights: Floats | None = None
    remote: RemoteTable | None = None  # a Dask table of which these rows are a sample

    @cached_property
    def _kept(self) -> Integers | None:
        return None if self.weights is None or self.weights.all() else np.flatnonzero(self.weights)

    @property
    def n_rows(self) -> int:
        """Those of positive weight."""
        return self.length if self._kept is None else len(self._kept)

    @property
    def streams(self) -> bool:
        """Whether it is too large to copy."""
        return self.n_rows > sample_size(self.schema.n_columns)

    def take(self, rows: slice | Integers) -> tuple[Floats, Integers]:
        """Some of the rows of positive weight, and their positions in the table."""
        if self._kept is not None:
            rows = self._kept[rows]
        numbers = np.arange(*rows.indices(self.length)) if isinstance(rows, slice) else rows
        return self.read(rows), numbers

    def chunks(self) -> Iterator[tuple[Floats, Integers]]:
        return map(self.take, _slices(self.n_rows, self.schema.n_columns))

    @cached_property
    def sample(self) -> Sample:
        """All the rows, or a fair sample of a large table, with copies merged."""
        width = self.schema.n_columns
        if self.streams:
            rows = sample_rows(self.n_rows, sample_size(width), np.random.default_rng(0))
            raw, numbers = np.empty((len(rows), width)), np.empty(len(rows), np.int64)
            for part in _slices(len(rows), width):
                raw[part], numbers[part] = self.take(rows[part])
        else:
            raw, numbers = self.take(slice(None))
        weights = None if self.weights is None else self.weights[numbers]
        share = len(raw) / (self.remote.n_rows if self.remote else self.n_rows)
        return merge_copies(raw, numbers, weights, self.schema.levels, share)

    def in_memory(self) -> "RawTable":
        """With its cells read once and for all, unless it is too large or leaves rows out."""
        if self.streams or self._kept is not None:
            return self
        return replace(self, read=self.read(slice(None)).__getitem__)

    def learn_encoder(self, plain: bool = False, bounds: Bounds | None = None) -> Encoder:
        """Learn from a fair sample, and again with any rows that show what the sample missed."""
        sample, levels = self.sample, self.schema.levels
        rows = sample_rows(len(sample.raw), _ENCODER_ROWS)
        raw, weights = sample.raw[rows], sample.weights[rows]
        _check_bounds(self.schema, bounds or {}, raw)
        encoder = learn_encoder(
            raw, None if (weights == 1).all() else weights, levels, plain, bounds
        )
        find = partial(_unsupported, encoder, bounds or {})
        if self.remote is not None:
            missed = self.remote.fold(partial(_search_part, self.remote.open, find), find)
        elif self.streams or len(rows) < len(sample.raw):
            missed = find([find([block]) for block, _ in self.chunks()])
        else:
            return encoder
        missed = missed[~np.isin(hash_rows(missed), hash_rows(raw))]
        if not len(missed):
            return encoder
        _check_bounds(self.schema, bounds or {}, missed)
        weights = np.append(weights, np.full(len(missed), weights.min()))
        return learn_encoder(np.concatenate([raw, missed]), weights, levels, plain, bounds)


@dataclass(frozen=True)
class PreparedTable:
    """A table and the encoder that its fits share. A density's `fit` takes one in place of X."""

    raw: RawTable
    encoder: Encoder

    @property
    def schema(self) -> Schema:
        return self.raw.schema

    @property
    def n_rows(self) -> int:
        """Those of positive weight, on all of Dask's partitions."""
        return self.raw.remote.n_rows if self.raw.remote else self.raw.n_rows

    def foreseen(self) -> bool:
        """Whether the encoder can represent every row, but for a few that it sets aside."""
        raw = _unsupported(self.encoder, {}, [self.raw.sample.raw])
        return len(raw) <= MOST_FAR_ROWS and bool(self.encoder.set_aside(raw).any(axis=1).all())

    def select(
        self,
        rows: Integers | Booleans | None = None,
        weights: Floats | None = None,
        columns: Sequence[int] | None = None,
    ) -> "PreparedTable":
        """Some rows or columns, by their positions; `weights` multiply the table's own.

        Rows keep their positions. Of a Dask table, only the sample is left.
        """
        raw, encoder = replace(self.raw, remote=None), self.encoder
        if rows is not None:
            chosen = rows if rows.dtype == bool else np.bincount(rows, minlength=raw.length)
            weights = chosen.astype(np.float64) if weights is None else weights * chosen
        if weights is not None:
            weights = weights * (1.0 if raw.weights is None else raw.weights)
            if not weights.any():
                raise ValueError("No row of positive weight is selected.")
            raw = replace(raw, weights=as_counts(weights))
        if columns is not None:
            read, places = raw.read, list(columns)
            schema, encoder = raw.schema.select(places), encoder.select(places)
            raw = replace(raw, schema=schema, read=lambda rows: read(rows).take(places, axis=1))
        return PreparedTable(raw, encoder)

    def split(self, count_held_out: Callable[[int], int] | None, rng: np.random.Generator) -> Split:
        """Shuffle and encode the rows, and hold out some, given how many there are.

        A row's copies all fall on its side.
        """
        table, sample = self.raw, self.raw.sample
        n_rows = table.n_rows if table.streams else len(sample.raw)
        n_held = count_held_out(n_rows) if count_held_out else 0
        most = len(sample.raw) if table.streams else sample_size(self.schema.n_columns)
        n_held = min(n_held, _MOST_HELD_OUT, most // 4, len(sample.raw) - 1)
        order = rng.permutation(len(sample.raw))
        batch = self._encoded(sample, order)
        rows, held_out = batch[n_held:], batch[:n_held] if n_held else None
        if table.streams:
            held = order[:n_held]
            copied = held[:0] if sample.copied is None else held[sample.copied[held]]
            hidden = np.sort(sample.numbers[held]), np.sort(hash_rows(sample.raw[copied]))
            read = partial(self.batch, scale=sample.table_scale)
            return Split(
                StreamedRows(partial(read, hidden=hidden), read, table.n_rows, rows), held_out
            )
        if table.remote is None:
            return Split(MemoryRows(rows), held_out)
        open_part = partial(open_partition, table.remote.open, self.encoder, sample.table_scale)
        remote = RemoteRows(table.remote.fold, open_part, table.remote.n_rows, rows)
        return Split(MemoryRows(rows), held_out, remote=remote)

    def _encoded(self, sample: Sample, order: Integers) -> Batch:
        batch = Batch(np.empty(sample.raw.shape), sample.weights[order], np.empty(len(order)))
        for part in _slices(*sample.raw.shape):
            rows = order[part]
            # In memory, rows are numbered as if those left out or merged had never been there.
            numbers = sample.numbers[rows] if self.raw.streams else rows
            found = self.encoder.encode_training(sample.raw.take(rows, axis=0), numbers)
            batch.values[part], batch.offsets[part] = found
        return batch

    def batch(
        self,
        rows: slice | Integers,
        scale: float = 1.0,
        hidden: tuple[Integers, Hashes] | None = None,
    ) -> Batch:
        """Rows for training. Those with a `hidden` position or hash get no weight."""
        raw, numbers = self.raw.take(rows)
        own = self.raw.weights
        weights = np.full(len(raw), scale) if own is None else scale * own[numbers]
        if hidden is not None and len(hidden[0]):
            weights[_among(numbers, hidden[0])] = 0
        if hidden is not None and len(hidden[1]):
            weights[_among(hash_rows(raw), hidden[1])] = 0
        values, offsets = self.encoder.encode_training(raw, numbers)
        return Batch(values, weights, offsets)


def as_counts(weights: Floats) -> Floats:
    """Whole weights count rows. Others say only how rows compare, and are scaled to a mean of 1."""
    if weights.max() <= 1e9 and (weights == np.rint(weights)).all():
        return weights
    relative = weights / weights.max()
    relative *= np.count_nonzero(relative) / relative.sum()
    return relative


def _slices(n_rows: int, width: int) -> Iterator[slice]:
    size = 1 + _CHUNK_CELLS // width
    return (slice(start, start + size) for start in range(0, n_rows, size))


def _among(keys: Integers | Hashes, ascending: Integers | Hashes) -> Booleans:
    return ascending.take(ascending.searchsorted(keys), mode="clip") == keys


def _outside(bounds: Bounds, raw: Floats) -> Iterator[tuple[int, int]]:
    """The first (row, column) outside each column's bounds."""
    for j, (low, high) in bounds.items():
        for row in np.flatnonzero((raw[:, j] < low) | (raw[:, j] > high))[:1].tolist():
            yield row, j


def _check_bounds(schema: Schema, bounds: Bounds, raw: Floats) -> None:
    faults = [
        f"Column {schema.labels[j]!r} holds {schema.decode_column(j, raw[row : row + 1, j])[0]}, "
        "which is outside its bounds."
        for row, j in _outside(bounds, raw)
    ]
    if faults:
        raise ValueError(" ".join(faults) + " Widen the bounds, or drop those rows.")


def _unsupported(encoder: Encoder, bounds: Bounds, blocks: list[Floats]) -> Floats:
    raw = np.concatenate(blocks)
    outside = np.array([row for row, _ in _outside(bounds, raw)], np.int64)
    return raw[np.union1d(encoder.unsupported(raw), outside)]


def _search_part(
    open_raw: Callable[[object], RawTable], find: Callable[[list[Floats]], Floats], part: object
) -> Floats:
    return find([find([block]) for block, _ in open_raw(part).chunks()])


def open_partition(
    open_raw: Callable[[object], RawTable], encoder: Encoder, scale: float, part: object
) -> Callable[[slice | Integers], Batch]:
    return partial(PreparedTable(open_raw(part), encoder).batch, scale=scale)

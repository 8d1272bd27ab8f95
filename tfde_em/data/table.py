"""A user's table, read once, with its schema and encoder: what any number of fits start from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.data.batch import Batch
from tfde_em.data.bounds import Bounds
from tfde_em.data.copies import Hashes, Sample, hash_rows
from tfde_em.data.raw import RawTable, unsupported_rows
from tfde_em.data.rows import MemoryRows, RemoteRows, Split, StreamedRows
from tfde_em.data.sampling import row_slices, sample_size
from tfde_em.data.weights import as_shares
from tfde_em.encodings.encoder import Encoder
from tfde_em.encodings.scaling import MOST_FAR_ROWS
from tfde_em.tables import Schema

_MOST_HELD_OUT = 50_000  # enough to compare models, and every validation scores them all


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
        """The number of rows of positive weight, on all of Dask's partitions."""
        return self.raw.remote.n_rows if self.raw.remote else self.raw.n_rows

    def foreseen(self) -> bool:
        """Whether the encoder can represent every row, but for a few that it sets aside."""
        raw = unsupported_rows(self.encoder, {}, [self.raw.sample.raw])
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
        raw = replace(self.raw, remote=None)
        encoder = self.encoder
        if rows is not None:
            chosen = rows if rows.dtype == bool else np.bincount(rows, minlength=raw.length)
            weights = chosen.astype(np.float64) if weights is None else weights * chosen
        if weights is not None:
            weights = weights * (1.0 if raw.weights is None else raw.weights)
            if not weights.any():
                raise ValueError("No row of positive weight is selected.")
            counted = raw.counted and not (weights % 1).any()
            raw = replace(raw, weights=weights if counted else as_shares(weights), counted=counted)
        if columns is not None:
            raw, encoder = raw.select(list(columns)), encoder.select(columns)
        return PreparedTable(raw, encoder)

    def split(self, count_held_out: Callable[[int], int] | None, rng: np.random.Generator) -> Split:
        """Shuffle and encode the rows, and hold out some, given how many there are.

        A row and its copies are either all held out or all kept, and so are a subject's rows.
        """
        table, sample = self.raw, self.raw.sample
        n_rows = table.n_rows if table.streams else len(sample.raw)
        n_held = count_held_out(n_rows) if count_held_out else 0
        most = len(sample.raw) if table.streams else sample_size(self.schema.n_columns)
        n_held = min(n_held, _MOST_HELD_OUT, most // 4, len(sample.raw) - 1)
        order = rng.permutation(len(sample.raw))
        batch = self._encoded(sample, order)
        # Models chosen without a dominant row would be ruined when it returned for the refit.
        if n_held and count_held_out and sample.subjects is not None:
            dominant = _dominant_rows(batch, len(batch), self.encoder.levels)
            chosen = _held_subjects(sample.subjects[order], dominant, n_held, count_held_out, rng)
            moved, n_held = np.argsort(~chosen, kind="stable"), int(chosen.sum())
            order, batch = order[moved], batch[moved]
        elif n_held and (dominant := _dominant_rows(batch, n_held, self.encoder.levels)).any():
            moved = np.r_[np.flatnonzero(~dominant), n_held : len(order), np.flatnonzero(dominant)]
            order, batch = order[moved], batch[moved]
        rows = batch[n_held:]
        held_out = batch[:n_held] if n_held else None
        if table.streams:
            held = order[:n_held]
            copied = held[:0] if sample.copied is None else held[sample.copied[held]]
            numbers = np.sort(sample.numbers[held])
            if table.subjects is not None:
                numbers = np.flatnonzero(np.isin(table.subjects, table.subjects[numbers]))
            hidden = numbers, np.sort(hash_rows(sample.raw[copied]))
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
        for part in row_slices(*sample.raw.shape):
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


def prepared(
    schema: Schema,
    raw: Floats,
    weights: Floats | None,
    subjects: Integers | None,
    plain: bool = False,
    bounds: Bounds | None = None,
) -> PreparedTable:
    """A block in memory, with an encoder of its own."""
    read = np.ascontiguousarray(raw).__getitem__
    table = RawTable(schema, read, len(raw), weights, subjects=subjects)
    return PreparedTable(table, table.learn_encoder(plain, bounds))


def _held_subjects(
    subjects: Integers,
    needed: Booleans,
    n_rows: int,
    count_held_out: Callable[[int], int],
    rng: np.random.Generator,
) -> Booleans:
    """The rows of enough subjects to make `n_rows`, and to be a fair count of subjects too."""
    _, subjects, sizes = np.unique(subjects, return_inverse=True, return_counts=True)
    free = (np.bincount(subjects, needed) == 0) & (sizes <= len(subjects) / 3)
    order = rng.permutation(np.flatnonzero(free))
    totals = sizes[order].cumsum()
    count = max(1 + int(totals.searchsorted(n_rows)), min(count_held_out(len(sizes)), n_rows))
    count = min(count, int(totals.searchsorted(len(subjects) / 3, "right")), len(sizes) // 2)
    return np.isin(subjects, order[:count])


def _dominant_rows(batch: Batch, count: int, levels: Integers) -> Booleans:
    """Which of the first `count` rows hold a number that is most of its column's variance."""
    parts = (batch.values[part, levels == 0] for part in row_slices(*batch.values.shape))
    totals = np.sum([np.nansum(part**2, axis=0) for part in parts], axis=0)
    return (2 * batch.values[:count, levels == 0] ** 2 > totals).any(axis=1)


def _among(keys: Integers | Hashes, ascending: Integers | Hashes) -> Booleans:
    return ascending.take(ascending.searchsorted(keys), mode="clip") == keys


def open_partition(
    open_raw: Callable[[object], RawTable], encoder: Encoder, scale: float, part: object
) -> Callable[[slice | Integers], Batch]:
    return partial(PreparedTable(open_raw(part), encoder).batch, scale=scale)

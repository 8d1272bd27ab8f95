"""A table's weighted rows as raw blocks, wherever they are held, and the encoder that they need."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.data.bounds import Bounds, check_bounds, find_outside
from tfde_em.data.copies import Sample, hash_rows, merge_copies
from tfde_em.data.rows import MapReduce
from tfde_em.data.sampling import row_slices, sample_rows, sample_size
from tfde_em.encodings.bounds import Domain
from tfde_em.encodings.encoder import Encoder
from tfde_em.encodings.learning import learn_encoder
from tfde_em.tables import Ignored, Schema
from tfde_em.tables.dtypes import FLOAT64, Dtype

_Find = Callable[[list[Floats]], Floats]  # some of the rows of some blocks

_ENCODER_ROWS = 20_000  # to learn from; the other rows are only searched for what these miss


class RemoteTable(NamedTuple):
    fold: MapReduce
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
    counted: bool = False  # whether the weights are frequencies, and not just shares
    subjects: Integers | None = None  # whose each row is, if a subject may have several

    @cached_property
    def _kept(self) -> Integers | None:
        return None if self.weights is None or self.weights.all() else np.flatnonzero(self.weights)

    @property
    def positions(self) -> Integers | slice:
        """Of the rows of positive weight."""
        return slice(None) if self._kept is None else self._kept

    @property
    def n_rows(self) -> int:
        """The number of rows of positive weight."""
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
        return map(self.take, row_slices(self.n_rows, self.schema.n_columns))

    @cached_property
    def sample(self) -> Sample:
        """All the rows, or a fair sample of a large table, with copies merged."""
        width = self.schema.n_columns
        if self.streams:
            rows = sample_rows(self.n_rows, sample_size(width), np.random.default_rng(0))
            raw = np.empty((len(rows), width))
            numbers = np.empty(len(rows), np.int64)
            for part in row_slices(len(rows), width):
                raw[part], numbers[part] = self.take(rows[part])
        else:
            raw, numbers = self.take(slice(None))
        weights = None if self.weights is None else self.weights[numbers]
        if self.subjects is not None:  # a subject's rows count as one, and so do their copies
            weights = np.ones(len(raw)) if weights is None else weights
            return Sample(raw, numbers, weights, subjects=self.subjects[numbers])
        share = len(raw) / (self.remote.n_rows if self.remote else self.n_rows)
        return merge_copies(raw, numbers, weights, self.schema.levels, share, self.counted)

    def select(self, columns: list[int]) -> "RawTable":
        read, schema = self.read, self.schema.select(columns)
        return replace(self, schema=schema, read=lambda rows: read(rows).take(columns, axis=1))

    def without(self, reasons: Mapping[Hashable, str]) -> "RawTable":
        """With some more columns ignored, each for its reason."""
        schema = self.schema
        kept = [j for j, label in enumerate(schema.labels) if label not in reasons]
        if not kept:
            raise ValueError(f"No column is left to model, without {list(reasons)}.")
        ignored = [c._replace(reason=reasons.get(c.name, c.reason)) for c in schema.ignored]
        for place, label, column in zip(schema.places, schema.labels, schema.columns, strict=True):
            if label in reasons:
                dtype = column.dtype._replace(declared=())  # which would list the names
                ignored.append(Ignored(place, label, dtype, reasons[label]))
        table = self.select(kept) if len(kept) < schema.n_columns else self
        schema = replace(table.schema, ignored=tuple(sorted(ignored)), subject=schema.subject)
        return replace(table, schema=schema)

    def in_memory(self) -> "RawTable":
        """With its cells read once and for all, unless it is too large or leaves rows out."""
        if self.streams or self._kept is not None:
            return self
        return replace(self, read=self.read(slice(None)).__getitem__)

    def learn_encoder(self, plain: bool = False, bounds: Bounds | None = None) -> Encoder:
        """Learn from a fair sample, and again with any rows that show what the sample missed."""
        bounds = bounds or {}
        sample, domains = self.sample, _domains(self.schema)
        rows = sample_rows(len(sample.raw), _ENCODER_ROWS)
        raw, weights = sample.raw[rows], sample.weights[rows]
        check_bounds(self.schema, bounds, raw)
        learn = partial(
            learn_encoder, levels=self.schema.levels, plain=plain, bounds=bounds, domains=domains
        )
        subjects = None if sample.subjects is None else sample.subjects[rows]
        encoder = learn(raw, None if (weights == 1).all() else weights, subjects=subjects)
        find = partial(unsupported_rows, encoder, bounds)
        if self.remote is not None:
            missed = self.remote.fold(partial(_search_part, self.remote.open, find), find)
        elif self.streams or len(rows) < len(sample.raw):
            missed = _search(self, find)
        else:
            return encoder
        missed = missed[~np.isin(hash_rows(missed), hash_rows(raw))]
        if not len(missed):
            return encoder
        check_bounds(self.schema, bounds, missed)
        weights = np.append(weights, np.full(len(missed), weights.min()))
        if subjects is not None:  # for all that is known, one subject holds them all
            subjects = np.append(subjects, np.full(len(missed), -1))
        return learn(np.concatenate([raw, missed]), weights, subjects=subjects)


def _domains(schema: Schema) -> dict[int, Domain]:
    """The range of each numeric column whose type is not plain float64 or int64."""
    everything, found = np.array([-np.inf, np.inf]), {}
    for j, column in enumerate(schema.columns):
        if not column.levels and column.dtype not in (FLOAT64, Dtype("integer", "int64")):
            low, high = column.numbers(everything, schema.output_dtype(column)).tolist()
            found[j] = Domain(low, high, column.dtype.kind not in ("date", "datetime"))
    return found


def unsupported_rows(encoder: Encoder, bounds: Bounds, blocks: list[Floats]) -> Floats:
    raw = np.concatenate(blocks)
    outside = np.array([row for row, _ in find_outside(bounds, raw)], np.int64)
    return raw[np.union1d(encoder.unsupported(raw), outside)]


def _search(table: RawTable, find: _Find) -> Floats:
    return find([find([block]) for block, _ in table.chunks()])


def _search_part(open_raw: Callable[[object], RawTable], find: _Find, part: object) -> Floats:
    return _search(open_raw(part), find)

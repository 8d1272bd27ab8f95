"""A table matched to a schema: raw chunks in, answers of the table's own kind out."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from typing import Self

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.tables.cells import Cell, is_missing, to_objects
from tfde_em.tables.column import UNSEEN, infinite_cell, raise_together
from tfde_em.tables.dtypes import FLOAT64, NUMBERS, number_range
from tfde_em.tables.inputs import check_rows
from tfde_em.tables.layout import Layout
from tfde_em.tables.sources import ALL, RowIndex, RowSource, Source, Table
from tfde_em.tables.sources.base import Patch
from tfde_em.tables.text import refuse_limits

_ABSENT = -1  # the place of a column that the table lacks
_CHUNK_CELLS = 2**16  # filled at a time, so that no second copy of the table is made


class Reader(ABC):
    """Never changes the table. Threads may share one."""

    n_rows: int
    unseen: dict[int, Cell]  # by column, a level that was read and that the schema lacks

    def with_rows(self) -> Self:
        """Itself, for a query that has no answer without rows."""
        check_rows(self.n_rows)
        return self

    @abstractmethod
    def numbers(self, rows: RowIndex) -> Floats:
        """Some rows as a new raw block, in C order.

        A time is its count of ticks, and a category its code or -1 if it is unseen. A missing
        cell is NaN.
        """

    def labels(self, rows: RowIndex, position: int) -> np.ndarray | None:
        """A categorical column as objects, which tell unseen levels apart; or None if unknown."""
        return None

    @abstractmethod
    def labelled(self, matrix: Floats) -> Table:
        """A matrix in the schema's order, with the table's kind, index, names and order.

        The table's ignored columns get NaN.
        """

    @abstractmethod
    def filled(self, values: Floats) -> Table:
        """A copy of the table, with its missing cells from a raw block that may be overwritten.

        A cell that is NaN there too stays missing.
        """


class TableReader(Reader):
    """Reads column by column, and only the rows that it is asked for."""

    def __init__(self, schema: Layout, source: Source, owner: str, absent: Collection[int]) -> None:
        self.n_rows, self.unseen = source.n_rows, {}
        self._schema, self._source = schema, source
        self._places = places = _match(schema, source, owner, absent)
        self._in_order = places == list(range(source.n_columns))
        self._plain = schema.all_numbers and source.all_numbers and _ABSENT not in places
        # Pairs of the schema's position and the table's. Numbers are read as one block.
        self._numeric: list[tuple[int, int]] = []
        self._others: list[tuple[int, int]] = []
        if not self._plain:
            self._sort_columns()

    def _present(self) -> list[tuple[int, int]]:
        return [(j, place) for j, place in enumerate(self._places) if place != _ABSENT]

    def _sort_columns(self) -> None:
        source = self._source
        errors: list[Exception] = []
        for j, place in self._present():
            column = self._schema.columns[j]
            try:
                dtype = source.dtype(place)
                if dtype.kind == "text" and not column.suits(dtype):
                    refuse_limits(source.label(place), source.labels(ALL, place)[1])
            except (ValueError, TypeError) as error:
                errors.append(error)
                continue
            if dtype.kind == "null":
                continue
            if not column.suits(dtype):
                if not source.missing(place).all():
                    errors.append(column.mismatch(source.label(place), dtype))
            elif column.levels or column.is_time:
                self._others.append((j, place))
            else:
                self._numeric.append((j, place))
        raise_together(errors)

    def _numbers(self, rows: RowIndex) -> Floats:
        """A new block with the numeric columns of some rows, and NaN elsewhere."""
        source = self._source
        if self._plain:
            block = source.numbers(rows)
            return np.array(block, order="C") if self._in_order else block.take(self._places, 1)
        count = len(range(self.n_rows)[rows] if isinstance(rows, slice) else rows)
        block = np.full((count, self._schema.n_columns), np.nan)
        if count and self._numeric:
            positions, places = zip(*self._numeric, strict=True)
            block[:, positions] = source.numbers(rows, list(places))
        return block

    def _codes(self, rows: RowIndex, j: int, place: int) -> Floats:
        codes, labels = self._source.labels(rows, place)
        known = self._schema.codes[j]
        lookup = [np.nan if is_missing(level) else known.get(level, UNSEEN) for level in labels]
        if UNSEEN in lookup:
            for code in np.unique(codes[codes >= 0]).tolist():
                if lookup[code] == UNSEEN:
                    self._schema.columns[j].check_unseen(self._source.label(place), labels[code])
                    self.unseen.setdefault(j, labels[code])
        return np.array([*lookup, np.nan])[codes]

    def numbers(self, rows: RowIndex) -> Floats:
        source, raw = self._source, self._numbers(rows)
        if not len(raw):
            return raw
        errors: list[Exception] = []
        if np.isinf(raw).any():
            places = np.compress(np.isinf(raw).any(axis=0), self._places).tolist()
            errors += (infinite_cell(source.label(place)) for place in places)
        for j, place in self._others:
            column = self._schema.columns[j]
            try:
                if column.levels:
                    raw[:, j] = self._codes(rows, j, place)
                else:
                    zoned = column.dtype.zone is not None
                    raw[:, j] = column.count_ticks(source.read_times(rows, place, zoned))
            except ValueError as error:
                errors.append(error)
        raise_together(errors)
        return raw

    def labels(self, rows: RowIndex, position: int) -> np.ndarray:
        codes, labels = self._source.labels(rows, self._places[position])
        return np.fromiter([*labels, None], object)[codes]

    def labelled(self, matrix: Floats) -> Table:
        source = self._source
        if not self._in_order:
            positions, places = np.array(self._present(), np.intp).reshape(-1, 2).T
            spread = np.full((len(matrix), source.n_columns), np.nan)
            spread[:, places] = matrix[:, positions]
            matrix = spread
        return source.restore(source.wrap(matrix))

    def filled(self, values: Floats) -> Table:
        source, schema = self._source, self._schema
        floats = self._plain and source.all_floats and source.n_columns == schema.n_columns
        # An empty column of a frame takes its training type.
        if not (floats and (schema.all_floats or source.backend == "numpy")):
            return source.restore(source.patched(self._patches(values)))

        values = np.require(values, np.float64, ["C", "W", "A"])
        np.clip(values, *number_range(FLOAT64), out=values)
        size = max(_CHUNK_CELLS // schema.n_columns, 256)
        for start in range(0, self.n_rows, size):
            rows = slice(start, start + size)
            cells = self._numbers(rows)
            values[rows] = np.where(np.isnan(cells), values[rows], cells)
        return self.labelled(values)

    def _patches(self, values: Floats) -> Iterator[Patch]:
        source = self._source
        for j, place in self._present():
            gaps = source.missing(place) & ~np.isnan(values[:, j])
            if not gaps.any():
                continue
            column = self._schema.columns[j]
            dtype = source.dtype(place)
            # The columns of a numeric array cannot each take their own type.
            shared = source.backend == "numpy" and source.all_numbers
            exact = dtype.is_exact or (dtype.kind == "integer" and column.dtype.is_exact)
            if gaps.all() and not (shared and column.dtype.kind in NUMBERS):
                asked_whole = dtype.kind == "integer"
                dtype = column.dtype if asked_whole else column.dtype_for(values[gaps, j])
            elif dtype.kind == "category":
                dtype = dtype._replace(declared=source.declared(place))
            elif dtype.flavour == "object" and exact and not column.levels:
                # A few objects may not show how many digits the column takes.
                dtype = column.dtype._replace(flavour="object")
            elif dtype.kind == "text" and column.is_time:
                dtype = source.iso_dtype([ALL], place)
            yield Patch(place, gaps, column.decode(values[gaps, j], dtype), dtype.written)


class RowReader(Reader):
    """Reads one row cell by cell, which is far quicker than column by column."""

    n_rows = 1

    def __init__(self, schema: Layout, source: RowSource, owner: str) -> None:
        self._schema, self._source, self.unseen = schema, source, {}
        self._keys, names = schema.labels, source.names
        if not source.is_mapping:
            source.check_names()
            # As for a frame, a fit on an array has no names to match.
            unnamed = schema.names is None and len(names) == len(schema.all_labels)
            if unnamed and set(names) != set(schema.all_labels):
                self._keys = tuple(names[place] for place in schema.places)
                names = schema.all_labels
        raw = [math.nan] * schema.n_columns
        positions, read_cell = schema.positions, schema.read_cell
        unknown = []
        errors: list[Exception] = []
        for name, cell in zip(names, source.cells, strict=True):
            if (j := positions.get(name)) is None:
                if name not in schema.reasons:
                    unknown.append(name)
                continue
            try:
                raw[j] = read_cell(j, cell)
                if raw[j] == UNSEEN and schema.columns[j].levels:
                    self.unseen[j] = cell
            except ValueError as error:
                errors.append(error)
        if unknown:
            raise ValueError(
                f"A {type(source.row).__name__} is one row, and this one has the unknown "
                f"{unknown[:20]}. {owner} expects {list(schema.all_labels[:20])}."
            )
        raise_together(errors)
        self._raw = np.array([raw])

    def numbers(self, rows: RowIndex) -> Floats:
        return self._raw[rows].copy()

    def labelled(self, matrix: Floats) -> Table:
        cells = dict.fromkeys(self._source.names, math.nan)
        cells.update(zip(self._keys, matrix[0].tolist(), strict=True))
        return self._source.rebuild(cells, numbers=True)

    def filled(self, values: Floats) -> Table:
        cells = dict(zip(self._source.names, self._source.cells, strict=True))
        for j in np.flatnonzero(np.isnan(self._raw[0]) & ~np.isnan(values[0])).tolist():
            column = self._schema.columns[j]
            dtype = column.dtype_for(values[:, j])
            cells[self._keys[j]] = to_objects(column.decode(values[:, j], dtype), dtype.written)[0]
        return self._source.rebuild(cells)


def _match(schema: Layout, source: Source, owner: str, absent: Collection[int]) -> list[int]:
    """The table's position of each modelled column. Those in `absent` may be _ABSENT."""
    if schema.names is None or source.names is None:
        return _match_by_position(schema, source.n_columns, owner, absent)
    if source.names == schema.all_labels:
        return schema.places
    source.check_names()
    places = {name: place for place, name in enumerate(source.names)}
    lacking = [
        name for j, name in enumerate(schema.names) if name not in places and j not in absent
    ]
    known = set(schema.all_labels)
    unknown = [name for name in source.names if name not in known]
    if lacking or unknown:
        kinds = {"lacks": lacking, "has the unknown": unknown}
        faults = [f"{fault} {names[:20]}" for fault, names in kinds.items() if names]
        message = f"The columns are not those that {owner} expects: X {' and '.join(faults)}."
        if not unknown:
            message += (
                " To ask without them, add them as missing values (pandas: "
                "X.reindex(columns=model.feature_names_in_)), or use a density's `marginal` of the "
                "other columns. Only one row, as a dict, may leave columns out."
            )
        raise ValueError(message)
    return [places.get(name, _ABSENT) for name in schema.names]


def _match_by_position(
    schema: Layout, width: int, owner: str, absent: Collection[int]
) -> list[int]:
    """The width tells whether the ignored columns, the absent ones or both were left out."""
    whole = len(schema.all_labels)
    if width == whole:
        return schema.places
    ignored = frozenset(column.position for column in schema.ignored)
    asked = frozenset(schema.places[j] for j in absent)
    choices = [gone for gone in {ignored, asked, ignored | asked} if len(gone) == whole - width]
    if len(choices) != 1:
        message = f"X has {width} features, but {owner} is expecting {whole} features as input."
        if choices:
            message += f" It may lack either {sorted(ignored)} or {sorted(asked)}: pass them all."
        raise ValueError(message)
    kept = (position for position in range(whole) if position not in choices[0])
    places = {position: place for place, position in enumerate(kept)}
    return [places.get(position, _ABSENT) for position in schema.places]

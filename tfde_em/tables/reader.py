"""A table matched to a schema: raw chunks in, answers of the table's own kind out."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tfde_em.kernels.scaling import fill_gaps, tiled
from tfde_em.tables.cells import is_missing
from tfde_em.tables.column import Column, infinite_cell
from tfde_em.tables.dtypes import FLOAT64, NUMBERS, TIMES, Dtype, number_range
from tfde_em.tables.sources import Rows, Source
from tfde_em.tables.sources.base import Patch

if TYPE_CHECKING:
    from tfde_em.tables.schema import Schema

_UNSEEN = -1.0
_CHUNK_CELLS = 2**16
_FAMILIES = dict.fromkeys((*NUMBERS, "boolean"), "numbers") | {
    "date": "dates",
    "datetime": "dates",
    "duration": "durations",
    "category": "categories",
}


class Reader:
    """Reads lazily and never changes the table. Threads may share one."""

    def __init__(self, schema: "Schema", source: Source, owner: str) -> None:
        self.n_rows: int = source.n_rows
        self._schema, self._source = schema, source
        # The table's position of each of the schema's columns; None if they are the same.
        self._order = _match(schema, source, owner)
        self._plain = schema.all_numbers and source.all_numbers
        if not self._plain:
            self._sort_columns()

    def _places(self) -> list[int]:
        return self._order or list(range(self._schema.n_columns))

    def _sort_columns(self) -> None:
        """Group (schema position, table position) pairs by how they are read."""
        self._numeric: list[tuple[int, int]] = []
        self._times: list[tuple[int, int]] = []
        self._categorical: list[tuple[int, int]] = []
        dtypes = self._source.dtypes
        for j, place in enumerate(self._places()):
            column, dtype = self._schema.columns[j], dtypes[place]
            if dtype.kind == "null":
                continue
            if not _suits(column, dtype):
                if not self._source.missing(place).all():
                    check_suits(self._source.label(place), column, dtype)
            elif column.levels:
                self._categorical.append((j, place))
            else:
                (self._times if column.is_time else self._numeric).append((j, place))

    def _count(self, rows: Rows) -> int:
        return len(range(self.n_rows)[rows] if isinstance(rows, slice) else rows)

    def _unscaled(self, rows: Rows) -> np.ndarray:
        """A new block with the numbers and tick counts of some rows, and NaN elsewhere."""
        source = self._source
        if self._plain:
            block = source.numbers(rows)
            return np.array(block, order="C") if self._order is None else block.take(self._order, 1)
        block = np.full((self._count(rows), self._schema.n_columns), np.nan)
        if len(block):
            if self._numeric:
                positions, places = zip(*self._numeric, strict=True)
                block[:, positions] = source.numbers(rows, list(places))
            for j, place in self._times:
                block[:, j] = self._schema.columns[j].count_ticks(source.times(rows, place))
        return block

    def _codes(self, rows: Rows, j: int, place: int) -> np.ndarray:
        codes, labels = self._source.labels(rows, place)
        known = self._schema.codes[j]
        lookup = [np.nan if is_missing(level) else known.get(level, _UNSEEN) for level in labels]
        if _UNSEEN in lookup:
            textual = {isinstance(level, str) for level in known}
            for code in np.unique(codes[codes >= 0]).tolist():
                if lookup[code] == _UNSEEN:
                    _check_unseen(self._source.label(place), labels[code], textual)
        return np.array([*lookup, np.nan])[codes]

    def numbers(self, rows: Rows) -> np.ndarray:
        """Some rows as a new raw block, in C order.

        A time is its count of ticks, a category its code or -1 if it is unseen, and a gap NaN.
        """
        raw = self._unscaled(rows)
        if np.isinf(raw).any():
            j = np.isinf(raw).any(axis=0).argmax()
            raise infinite_cell(self._source.label(self._places()[j]))
        for j, place in () if self._plain or not len(raw) else self._categorical:
            raw[:, j] = self._codes(rows, j, place)
        return raw

    def labelled(self, matrix: np.ndarray) -> Any:
        """A matrix in the schema's order, with the table's kind, index, names and order."""
        in_order = matrix if self._order is None else matrix[:, np.argsort(self._order)]
        return self._source.wrap(in_order)

    def filled(self, values: np.ndarray) -> Any:
        """A copy of the table with its gaps taken from a raw block, which is used up."""
        source, columns = self._source, self._schema.columns
        floats = self._plain and set(source.dtypes) == {FLOAT64}
        if source.backend == "numpy":
            floats = floats and getattr(source, "mask", None) is None
        else:  # an empty column of a frame takes its training type
            floats = floats and all(column.dtype == FLOAT64 for column in columns)
        if not floats:
            return source.patched(self._patches(values))

        values = np.require(values, np.float64, ["C", "W", "A"])
        constants = tiled([[0.0, 1.0, *number_range("float64"), False]])
        size = max(_CHUNK_CELLS // len(columns), 256)
        for start in range(0, self.n_rows, size):
            rows = slice(start, start + size)
            fill_gaps(values[rows].reshape(-1), self._unscaled(rows).reshape(-1), constants)
        return self.labelled(values)

    def _patches(self, values: np.ndarray) -> Iterator[Patch]:
        source = self._source
        for j, place in enumerate(self._places()):
            gaps = source.missing(place)
            if not gaps.any():
                continue
            column, dtype = self._schema.columns[j], source.dtypes[place]
            # The columns of a numeric array cannot each take their own type.
            shared = source.backend == "numpy" and source.all_numbers
            if gaps.all() and not (shared and column.dtype.kind in NUMBERS):
                dtype = column.dtype
            elif dtype.kind == "category":
                dtype = dtype._replace(declared=source.declared(place))
            yield place, gaps, column.decode(values[gaps, j], dtype), dtype


def _match(schema: "Schema", source: Source, owner: str) -> list[int] | None:
    if schema.names is None or source.names is None:
        if source.n_columns != schema.n_columns:
            raise ValueError(
                f"X has {source.n_columns} features, but {owner} is expecting "
                f"{schema.n_columns} features as input."
            )
        return None
    if source.names == schema.names:
        return None
    source.check_names()
    places = {name: place for place, name in enumerate(source.names)}
    lacking = [name for name in schema.names if name not in places]
    unknown = [name for name in source.names if name not in schema.positions]
    if lacking or unknown:
        faults = [f"lacks {lacking[:20]}"] * bool(lacking)
        faults += [f"has the unknown {unknown[:20]}"] * bool(unknown)
        raise ValueError(
            f"The columns are not those that {owner} expects: X {' and '.join(faults)}."
        )
    return [places[name] for name in schema.names]


def _family(dtype: Dtype) -> str:
    return _FAMILIES.get(dtype.kind, dtype.kind) + (" with a time zone" if dtype.zone else "")


def _suits(column: Column, dtype: Dtype) -> bool:
    if column.levels:
        return dtype.kind not in TIMES
    return dtype == column.dtype or _family(dtype) == _family(column.dtype)


def check_suits(label: Any, column: Column, dtype: Dtype) -> None:
    if not _suits(column, dtype):
        raise ValueError(
            f"Column {label!r} holds {_family(dtype)}, but it held {_family(column.dtype)} at fit. "
            "Convert it, and write gaps as NaN or null."
        )


def _check_unseen(label: Any, level: Any, textual: set[bool]) -> None:
    """Refuse a value that is not a new category but a sign of a wrongly typed column."""
    if isinstance(level, float) and np.isinf(level):
        raise infinite_cell(label)
    if isinstance(level, str) not in textual:
        raise ValueError(
            f"Column {label!r} holds {level!r}, but its categories at fit were "
            f"{'text' if True in textual else 'not text'}. Convert it."
        )

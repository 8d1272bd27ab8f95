"""How a fit's columns map to raw values and back."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.frozen import Frozen
from tfde_em.tables.cells import ByColumn
from tfde_em.tables.column import Column, family
from tfde_em.tables.dtypes import FLOAT64, TIMES, Dtype
from tfde_em.tables.layout import Layout
from tfde_em.tables.reader import Reader, RowReader, TableReader
from tfde_em.tables.sources import ALL, NewColumn, RowSource, Table, open_table, source_class


@dataclass(frozen=True)
class Schema(Layout, Frozen):
    """A layout that reads users' tables and builds new ones."""

    def select(self, positions: Iterable[int]) -> "Schema":
        """The schema of some columns, in the order given. A frame's ignored ones follow them."""
        chosen = list(positions)
        columns = tuple(self.columns[j] for j in chosen)
        if self.names is None:
            return Schema(columns, None, self.backend)
        ignored = (c._replace(position=k) for k, c in enumerate(self.ignored, len(chosen)))
        return Schema(columns, tuple(self.names[j] for j in chosen), self.backend, tuple(ignored))

    def read(self, X: Table, owner: str = "the model", absent: Collection[int] = ()) -> Reader:
        """Match a table, or one row as a dict or a Series, to these columns.

        `owner` is who expects them, for error messages. The table may lack the columns at the
        positions in `absent`, which then read as missing.
        """
        source = open_table(X)
        if isinstance(source, RowSource):
            return RowReader(self, source, owner)
        return TableReader(self, source, owner, absent)

    def decode(self, values: Floats, extra: ByColumn | None = None) -> Table:
        """A table of the kind and types seen at fit, from a raw block that it may keep or change.

        The block may hold NaN. `extra` has further columns by label, with None or NaN for a missing
        cell. One that the fitted table had takes its place and, if it can, its type; the others
        come last. A frame lacks the ignored columns that are not given. An array has missing
        values there, to keep its positions.
        """
        builder = source_class(self.backend)
        spaced = self.names is None and self.ignored
        if self.all_floats and not (extra or spaced) and np.isfinite(values).all():
            return builder.build_floats(self.labels, np.require(values, np.float64, ["C", "W"]))
        built = {}
        for label, column, raw in zip(self.labels, self.columns, values.T, strict=True):
            dtype = self.output_dtype(column)
            gaps = np.isnan(raw)
            if gaps.any():
                raw = np.where(gaps, 0.0, raw)
            cells = column.decode(raw, dtype)
            built[label] = NewColumn(cells, dtype.written, gaps if gaps.any() else None)
        if extra or spaced:
            dtypes = {label: column.dtype for label, column in built.items()}
            dtypes |= {column.name: column.dtype for column in self.ignored}
            blanks = {c.name: np.full(len(values), None) for c in self.ignored if spaced}
            for label, given in (blanks | dict(extra or {})).items():
                built[label] = _new_column(np.asarray(given), dtypes.get(label))
            built = {label: built[label] for label in self.all_labels if label in built} | built
        return builder.build(list(built), list(built.values()))

    def decode_column(self, position: int, values: Floats) -> np.ndarray:
        """Raw values of any shape as float64, datetime64 (UTC), timedelta64 or labels."""
        column = self.columns[position]
        values = np.asarray(values, dtype=np.float64)
        if column.levels:
            return column.decode(values, column.dtype)
        if column.is_time:
            return column.times(values, column.dtype)
        return column.numbers(values, column.dtype if column.dtype.kind == "integer" else FLOAT64)


def _new_column(values: np.ndarray, wanted: Dtype | None) -> NewColumn:
    """A column from outside the model, in the wanted type if that can hold it."""
    source = open_table(values[:, None])
    dtype = source.dtype(0)._replace(flavour="")
    gaps = source.missing(0)
    if wanted is not None and gaps.all():
        filler = "" if wanted.storage == "object" and not wanted.is_exact else 0
        return NewColumn(np.full(len(values), filler).astype(wanted.storage), wanted, gaps)
    if dtype.kind in TIMES:
        values = source.times(ALL, 0)
    else:
        values = values[np.where(gaps, gaps.argmin(), np.arange(len(gaps)))].astype(dtype.storage)
    if wanted is not None and (wanted.kind == "category" or family(wanted) == family(dtype)):
        with np.errstate(invalid="ignore", over="ignore"):
            if wanted.is_exact:
                converted = Column(wanted).decode(values.astype(np.float64), wanted)
            else:
                converted = values.astype(wanted.storage)
        if (converted == values)[~gaps].all():
            values, dtype = converted, wanted
    return NewColumn(values, dtype, gaps if gaps.any() else None)

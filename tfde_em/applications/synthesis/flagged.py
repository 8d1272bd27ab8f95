"""A table as one block: its raw columns, then a 0/1 column for each one that has gaps.

NaN without a flag means that a value is unknown or does not matter, and the density may draw one.
A table with subjects has one more column, which is equal in a subject's rows.
"""

from collections.abc import Collection, Hashable
from dataclasses import dataclass

import numpy as np

from tfde_em import io
from tfde_em.applications.synthesis.identifiers import Identifiers
from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.data.copies import hash_rows
from tfde_em.data.histories import Histories
from tfde_em.encodings.nearest import nearest_places
from tfde_em.relations.columns import Columns
from tfde_em.tables import Column, Schema, Table
from tfde_em.tables.dtypes import Dtype
from tfde_em.tables.sources import open_table
from tfde_em.tables.subjects import number_subjects, read_key

PLACEHOLDER = Column(Dtype("text"), levels=("",))


@dataclass(frozen=True, eq=False, kw_only=True)
class FlaggedTable(Columns):
    identifiers: Identifiers

    def check(self) -> None:
        super().check()
        io.require(self.identifiers.labels <= set(self.schema.all_labels), "a column is unknown")

    @property
    def width(self) -> int:
        return len(self.columns) + bool(self.schema.subject)

    def histories(self, block: Floats) -> Histories:
        """Without a column of subjects, each row is one."""
        tagged = block.shape[1] > len(self.columns)
        return Histories.of(block[:, -1] if tagged else np.arange(len(block)))

    def extended(self, raw: Floats, gaps: dict[Hashable, Booleans]) -> Floats:
        """The block of some raw rows: with flags, on the grids, and without real identifiers."""
        block = np.column_stack([raw, *(gaps[label] for label in self.gappy)])
        block = np.asfortranarray(block)
        for j, label in enumerate(self.schema.labels):
            if label in self.identifiers.labels:
                block[:, j] = 0.0
            elif self.schema.levels[j]:
                block[block[:, j] < 0, j] = self.other(j)
            else:
                block[:, j] = self.snap(j, block[:, j])
        return block

    def read(self, X: Table, owner: str) -> Floats:
        raw = self.schema.read(X, owner).with_rows().numbers(slice(None))
        block = self.extended(raw, find_gaps(self.schema, X, raw, self.identifiers.texts))
        if not (key := self.schema.subject):
            return block
        if np.isnan(codes := read_key(X, self.schema, key)).all(axis=0).any():
            raise ValueError(f"{owner} needs {list(key)}, to tell the table's subjects apart.")
        return np.column_stack([block, number_subjects(codes)])

    def table(self, block: Floats, seed: int) -> Table:
        """The rows of a block, with fresh identifiers, as the kind of table seen at fit."""
        width = self.schema.n_columns
        blank = {label: block[:, j] == 1 for j, label in enumerate(self.gappy, width)}
        extra = {column.name: np.full(len(block), None) for column in self.schema.ignored}
        # So that a model of synthetic rows, with the same seed, does not repeat their text.
        seed ^= int(hash_rows(block[:1]).sum())
        extra |= self.identifiers.fresh(self.histories(block).subjects, blank, seed)
        raw = np.array(block[:, :width])
        for cells, encoding in zip(raw.T, self.encoder.columns, strict=True):
            # As the table wrote them, which a trip through float32 may have set off the grid.
            if encoding.step and len(encoding.values):
                near = encoding.values[nearest_places(encoding.values, cells)]
                np.copyto(cells, near, where=np.abs(cells - near) <= encoding.noise(near))
        return self.schema.decode(raw, extra)


io.register("Cells", FlaggedTable, FlaggedTable.check)


def find_gaps(
    schema: Schema,
    X: Table,
    raw: Floats,
    texts: Collection[Hashable],
    rows: Integers | slice = slice(None),
) -> dict[Hashable, Booleans]:
    """Of the modelled columns and of those that get placeholders, which `X` may lack.

    `raw` holds these `rows` of `X`.
    """
    source = open_table(X)
    places = {source.label(j): j for j in range(source.n_columns)}
    gaps = dict(zip(schema.labels, np.isnan(raw).T, strict=True))
    for column in schema.ignored:
        if column.name in texts:
            place = places.get(column.name)
            gaps[column.name] = (
                np.zeros(len(raw), bool) if place is None else source.missing(place)[rows]
            )
    return gaps

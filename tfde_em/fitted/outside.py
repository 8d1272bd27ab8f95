"""Given cells that lie outside what a model saw in training, and the warning that names them."""

import difflib
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.encodings.encoder import OUTCOMES, Encoder, Screened
from tfde_em.fitted.model import Model
from tfde_em.tables import Cell, Reader, Schema, Table
from tfde_em.tables.sources import RowIndex

WARNING = "Some given values lie outside those seen in training."
_MOST_NAMED = 10  # columns


class ScreenedReader(Reader):
    """Reads a table as `Encoder.screen` leaves it, and counts the cells that were outside."""

    def __init__(self, model: Model, reader: Reader, asked: Collection[int], filling: bool) -> None:
        self.n_rows, self.unseen, self.counts = reader.n_rows, reader.unseen, dict[str, Floats]()
        self._encoder, self._reader = model.encoder, reader
        self._asked, self._filling = list(asked), filling

    def numbers(self, rows: RowIndex) -> Floats:
        return self.screen(rows).given

    def unscreened(self, rows: RowIndex) -> Floats:
        """The rows as they are, though their cells are counted."""
        self._screen(raw := self._reader.numbers(rows), rows)
        return raw

    def screen(self, rows: RowIndex) -> Screened:
        return self._screen(self._reader.numbers(rows), rows)

    def _screen(self, raw: Floats, rows: RowIndex) -> Screened:
        found = self._encoder.screen(raw)
        if found.outcomes is not None:
            found.given[:, self._asked] = raw[:, self._asked]
            found.outcomes[:, :, self._asked] = False
            counted = np.isnan(raw).any(axis=1) if self._filling else slice(None)
            # By chunk, since a query may read a chunk twice.
            self.counts[repr(rows)] = found.outcomes[:, counted].sum(axis=1)
        return found

    def labelled(self, matrix: Floats) -> Table:
        return self._reader.labelled(matrix)

    def filled(self, values: Floats) -> Table:
        return self._reader.filled(values)


@contextmanager
def screened(
    model: Model, reader: Reader, asked: Collection[int] = (), filling: bool = False
) -> Iterator[ScreenedReader]:
    """The rows as a conditional query may rely on them. It warns once, when the query is done.

    The columns that are `asked` about are left alone. In `filling`, only rows with gaps matter.
    """
    screen = ScreenedReader(model, reader, asked, filling)
    yield screen
    if screen.counts:
        _warn(model.schema, np.sum(list(screen.counts.values()), axis=0), reader.unseen)


def screen_event(
    schema: Schema, encoder: Encoder, row: Floats, sets: Mapping[int, Floats]
) -> Floats:
    """The values of an event as a model may rely on them. Ranges stay, but share the warning."""
    points = row.copy()
    for j, ranges in sets.items():
        ends = np.clip(encoder.centers[j], *ranges.T)
        points[j] = ends[np.abs(ends - encoder.centers[j]).argmin()]
    given, _, outcomes = encoder.screen(points[None])
    if outcomes is None:
        return row
    counts, held = outcomes.sum(axis=1), list(sets)
    counts[:, held] = np.outer([0, 0, 1], counts[:, held].sum(axis=0))
    _warn(schema, counts, {})
    return np.where(np.isnan(row), np.nan, given[0])


def _warn(schema: Schema, counts: Floats, unseen: Mapping[int, Cell]) -> None:
    """`counts` are of cells, by (outcome, column). `unseen` has a new level of some columns."""
    columns, facts = np.flatnonzero(counts.any(axis=0)).tolist(), []
    for j in columns[:_MOST_NAMED]:
        own = zip(counts[:, j].tolist(), OUTCOMES, strict=True)
        cells = [f"{n:,} cell{'s' * (n > 1)} {outcome}" for n, outcome in own if n]
        facts.append(f"Column {schema.labels[j]!r}: {' and '.join(cells)}.")
        if j in unseen:
            level = _nearest_level(unseen[j], schema.columns[j].levels)
            facts.append(f"It has no level {unseen[j]!r}; the nearest is {level!r}.")
    facts += [f"And {len(columns) - _MOST_NAMED} more columns."] * (len(columns) > _MOST_NAMED)
    if facts:
        warnings.warn(" ".join([WARNING, *facts]), stacklevel=5)


def _nearest_level(level: Cell, levels: Collection[Cell]) -> Cell:
    spellings = {str(known).strip().casefold(): known for known in levels}
    return spellings[difflib.get_close_matches(str(level).strip().casefold(), spellings, 1, 0)[0]]

"""The table of suspect cells, with a reason in words for each."""

from typing import Any

import numpy as np

from tfde_em.applications.outliers.cells import CellModel, Unseen
from tfde_em.applications.outliers.odds import PLACEHOLDER, RELATION, SPELLING
from tfde_em.applications.outliers.slips import SLIPS
from tfde_em.applications.outliers.verdict import reach_verdict
from tfde_em.arrays import Floats, Integers
from tfde_em.data.sampling import row_slices
from tfde_em.relations.base import Relation
from tfde_em.relations.columns import Columns
from tfde_em.relations.deduction import Relations
from tfde_em.tables import Reader, Table
from tfde_em.tables.cells import to_objects
from tfde_em.tables.dtypes import Dtype
from tfde_em.tables.sources import NewColumn, source_class

_NAMES = "row", "column", "value", "suggestion", "reason"


def unseen_labels(reader: Reader, places: Integers) -> Unseen:
    """For a block of the table's rows at these `places`."""

    def labels(rows: Integers, j: int) -> list[object]:
        found = reader.labels(places[rows], j)
        return [reader.unseen.get(j)] * len(rows) if found is None else found.tolist()

    return labels


def list_suspects(model: CellModel, reader: Reader, rows: Integers, columns: Integers) -> Table:
    """Of these cells, in this order."""
    relations, schema = model.relations, model.relations.cells.schema
    values, suggestions = np.zeros((2, len(rows)))
    reasons, order = np.empty(len(rows), object), rows.argsort(kind="stable")
    places, starts = np.unique(rows[order], return_index=True)
    groups = np.split(order, starts[1:])
    for part in row_slices(len(places), schema.n_columns):
        own, raw = np.concatenate(groups[part]), reader.numbers(places[part])
        at, asked = (places[part].searchsorted(rows[own]), columns[own]), np.zeros(raw.shape, bool)
        asked[at] = True
        unseen = unseen_labels(reader, places[part])
        found = reach_verdict(model, raw, unseen, np.ones(len(raw), bool), asked)
        values[own], suggestions[own] = raw[at], found.suggestions[at]
        raw, causes = model.novelty.snapped(raw), found.causes[at].astype(np.int64).tolist()
        broken = {each: each.broken(raw, relations.cells) for each in relations.all}
        for k, row, j, cause in zip(own, *at, causes, strict=True):
            first = next((each for each in relations.of.get(j, ()) if broken[each][row]), None)
            reasons[k] = _reason(relations, j, values[k], suggestions[k], cause, first)
    shown = _user_values(relations, columns, values)
    for j in np.unique(columns[(values < 0) & (schema.levels[columns] > 0)]).tolist():
        new = np.flatnonzero((columns == j) & (values < 0))
        shown[new] = np.fromiter(unseen_labels(reader, rows)(new, j), object)
    labels = np.fromiter(schema.labels, object)[columns]
    meant = _user_values(relations, columns, suggestions)
    return _as_table(schema.backend, rows, labels, shown, meant, reasons)


def _reason(
    relations: Relations,
    j: int,
    value: float,
    suggestion: float,
    cause: int,
    broken: Relation | None,
) -> str:
    cells = relations.cells
    expected = cells.value(j, suggestion, 6)
    if cause < 0:
        return f"swapped with {cells.name(-1 - cause)}"
    if cause == SPELLING:
        return f"close to {expected}"
    if cause >= RELATION:
        return _contradiction(relations.all[cause - RELATION], cells)
    if cause < len(SLIPS):
        words = SLIPS[cause].words.format(expected)
    elif cause == PLACEHOLDER:
        words = f"like a code for a missing value, where {expected} is expected"
    elif cells.columns[j].levels:
        words = f"{'a new level' if value < 0 else 'unlikely'}, where {expected} is expected"
    elif cells.kind(j).hours and cells.ticks(j, np.array([value]))[0] % 1:
        words = "outside the days and hours of the other rows"
    else:
        sides = ("after", "before") if cells.is_date(j) else ("above", "below")
        words = f"{sides[int(value < suggestion)]} the expected {expected}"
    return f"{words}; {_contradiction(broken, cells)}" if broken else words


def _contradiction(relation: Relation, cells: Columns) -> str:
    if formula := relation.formula(cells):
        return f"{cells.name(relation.column)} should be {formula}"
    return f"in other rows, {relation.words(cells)}"


def _user_values(relations: Relations, columns: Integers, raw: Floats) -> np.ndarray:
    """Raw cells of several columns, as objects of their own types."""
    found = np.empty(len(raw), object)
    for j in np.unique(columns).tolist():
        column, own = relations.cells.columns[j], columns == j
        values = raw[own].clip(0) if column.levels else raw[own]
        if column.is_time:  # one outside the working hours stays as it is
            column, values = column._replace(hours=()), column.elapsed(values)
        dtype = column.dtype_for(values)
        found[own] = to_objects(column.decode(values, dtype), dtype.written)
    return found


def _as_table(backend: str, *columns: Any) -> Table:
    """A frame of the kind seen at fit. Only pandas can hold values of several types in a column."""
    if backend == "numpy":
        kinds = np.int64, np.int64, object, object, object
        return np.rec.fromarrays(columns, list(zip(_NAMES, kinds, strict=True))).view(np.ndarray)
    built = [NewColumn(columns[0], Dtype("integer", "int64"))]
    for each in columns[1:]:
        if backend == "pandas":
            built.append(NewColumn(each, Dtype("text", flavour="object")))
        else:
            built.append(NewColumn(np.array([*map(str, each)], object), Dtype("text")))
    return source_class(backend).build(_NAMES, built)

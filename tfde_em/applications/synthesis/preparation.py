"""From a user's table to the one that the synthesizer's density is fitted to."""

from typing import NamedTuple

import numpy as np

from tfde_em.applications.synthesis.cells import PLACEHOLDER, Cells, find_gaps, without_lone_levels
from tfde_em.applications.synthesis.copying import RowFilter, find_repeats, make_filter
from tfde_em.applications.synthesis.identifiers import TEXTS, Identifiers, find_keys
from tfde_em.applications.synthesis.plan import Plan
from tfde_em.applications.synthesis.planning import make_plan
from tfde_em.arrays import Floats
from tfde_em.data.copies import hash_rows
from tfde_em.data.reading import raw_bounds
from tfde_em.data.table import PreparedTable, RawTable
from tfde_em.estimators.density import Density, prepare_for
from tfde_em.tables import Schema, Table


class Prepared(NamedTuple):
    plan: Plan
    table: PreparedTable
    copies: RowFilter


def _raw_table(schema: Schema, raw: Floats) -> RawTable:
    return RawTable(schema, np.ascontiguousarray(raw).__getitem__, len(raw))


def prepare(template: Density, X: Table, owner: str, rng: np.random.Generator) -> Prepared:
    """The template's `categorical`, `bounds` and `encoding` speak of the columns of `X`."""
    table = prepare_for(template, X, None, owner)
    schema, raw = table.schema, np.array(table.raw.read(slice(None)))
    bounds = raw_bounds(schema, template.bounds or {})
    gaps = find_gaps(schema, X, raw)
    raw[table.encoder.set_aside(raw)] = np.nan
    starts = find_keys(schema, raw[np.unique(hash_rows(raw), return_index=True)[1]])
    keys = [schema.positions[label] for label in starts]
    raw[:, keys] = 0.0
    repeats = find_repeats(raw, schema.levels == 0)
    rows = repeats.observations
    schema = without_lone_levels(schema, raw, rows)

    def prepared(
        schema: Schema, raw: Floats, bounds: dict[int, tuple[float, float]]
    ) -> PreparedTable:
        table = _raw_table(schema, raw)
        return PreparedTable(table, table.learn_encoder(template.encoding == "plain", bounds))

    bounds = {j: ends for j, ends in bounds.items() if j not in keys}
    encoder = prepared(schema, raw[rows], bounds).encoder
    texts = [column.name for column in schema.ignored if column.reason in TEXTS]
    texts += [schema.labels[j] for j, column in enumerate(schema.columns) if column is PLACEHOLDER]
    salt = int(hash_rows(raw).sum() % np.uint64(1 << 16))
    gappy = tuple(label for label, blank in gaps.items() if blank.any())
    cells = Cells(schema, encoder, Identifiers(starts, tuple(texts), salt), gappy)
    block = cells.extended(raw, gaps)
    plan, seen = make_plan(block[rows], block[rng.permutation(rows)], cells)
    kept = {place: bounds[j] for place, j in enumerate(plan.drawn.tolist()) if j in bounds}
    copies = make_filter(cells.compared(block[repeats.rows]), repeats, rng)
    return Prepared(plan, prepared(plan.schema, seen, kept), copies)

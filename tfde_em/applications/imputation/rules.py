"""The relations that an imputer keeps, and the gaps that seem not to apply."""

import warnings
from dataclasses import replace

import numpy as np

from tfde_em.data.copies import hash_rows
from tfde_em.data.table import PreparedTable
from tfde_em.encodings.encoder import Encoder
from tfde_em.relations.columns import Columns
from tfde_em.relations.deduction import Relations
from tfde_em.relations.forced import Forced
from tfde_em.relations.search import find_relations
from tfde_em.tables import Schema

_MOST_NAMED = 10  # columns, in a warning


def learn_relations(table: PreparedTable) -> Relations:
    """A rule on gaps keeps only the values that make a cell blank: any other may lack it too."""
    schema, sample = table.schema, table.raw.sample
    order = hash_rows(sample.raw).argsort()  # so that the table's own order does not matter
    raw = Columns(schema, table.encoder).tidied(sample.raw[order])
    gappy = np.flatnonzero(np.isnan(raw).any(axis=0))
    cells, found = find_relations(
        np.column_stack([raw, np.isnan(raw[:, gappy])]),
        Columns(schema, table.encoder, tuple(schema.labels[j] for j in gappy)),
        subjects=None if sample.subjects is None else sample.subjects[order],
    )
    kept = []
    for rule in found:
        if not (isinstance(rule, Forced) and cells.is_flag(rule.column)):
            kept.append(rule)
        elif (blank := rule.values == 1).any():
            kept.append(
                Forced(rule.column, rule.source, rule.keys[blank], rule.values[blank], False)
            )
    flags = sorted({rule.column for rule in kept if cells.is_flag(rule.column)})
    places = {j: place for place, j in enumerate(flags, schema.n_columns)}
    kept = [replace(rule, column=places.get(rule.column, rule.column)) for rule in kept]
    return Relations(replace(cells, gappy=tuple(map(cells.label, flags))), tuple(kept))


def warn_of_inapplicable(relations: Relations) -> None:
    cells = relations.cells
    rules = [relations.of[flag][0].words(cells) for flag in cells.flags.values()]
    if rules:
        more = [f"and {len(rules) - _MOST_NAMED} more in rules_"] * (len(rules) > _MOST_NAMED)
        warnings.warn(
            f"Some cells seem not to apply: {'; '.join(rules[:_MOST_NAMED] + more)}. They will be "
            "filled in anyway, although no such row has a value to learn from. Pass "
            "inapplicable='leave' to keep them missing, or 'fill' to silence this warning.",
            stacklevel=3,
        )


def checked_relations(relations: object, schema: Schema, encoder: Encoder) -> Relations:
    """Those of a file, whose encoder may go on past the schema. Version 2 has none."""
    if relations is None:
        return Relations(Columns(schema, encoder.select(range(schema.n_columns))), ())
    if not (isinstance(relations, Relations) and relations.cells.schema.columns == schema.columns):
        raise ValueError("the relations are of other columns")
    return relations

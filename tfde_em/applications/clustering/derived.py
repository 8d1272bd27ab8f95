"""The rows without what follows from their other columns, which would count twice."""

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.encodings.column import Encoding
from tfde_em.encodings.encoder import Encoder
from tfde_em.encodings.nearest import snapped
from tfde_em.relations.columns import Columns
from tfde_em.relations.deduction import Relations
from tfde_em.relations.one_hot import OneHot
from tfde_em.relations.search import find_relations
from tfde_em.tables import Schema


def without_derived(schema: Schema, encoder: Encoder, raw: Floats) -> tuple[Encoder, Floats]:
    """From shuffled rows. A group of dummies becomes one category."""
    known = snapped(encoder.columns, raw)
    cells, found = find_relations(known, Columns(schema, encoder), only_equations=True)
    sources: dict[int, set[int]] = {}  # of each derived column
    for rule in found:
        own = set(rule.parents).union(*(sources.get(j, ()) for j in rule.parents))
        if rule.determines and rule.column not in own and rule.column not in sources:
            sources = {
                j: each | own if rule.column in each else each for j, each in sources.items()
            }
            sources[rule.column] = own
    groups = [r for r in found if isinstance(r, OneHot) and sources.keys().isdisjoint(r.columns)]
    kept = sorted(set(range(raw.shape[1])).difference(sources, *(each.columns for each in groups)))
    encodings = [encoder.columns[j] for j in kept]
    encodings += [Encoding(len(each.columns) + (not each.complete)) for each in groups]
    # Categories that all agree are groups after all.
    if not found or (len(encodings) == 1 and (encodings[0].n_levels or encodings[0].closed)):
        return encoder, raw
    known = np.where(np.isnan(raw), Relations(cells, tuple(found)).ranges(known).known, raw)
    return Encoder(tuple(encodings)), np.column_stack(
        [known[:, kept], *(g.codes(known) for g in groups)]
    )

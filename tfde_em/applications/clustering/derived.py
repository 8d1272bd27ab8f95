"""The rows without what follows from their other columns, which would count twice."""

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.encodings.column import Encoding
from tfde_em.encodings.encoder import Encoder
from tfde_em.encodings.nearest import nearest_places, snapped
from tfde_em.relations.columns import Columns
from tfde_em.relations.deduction import Relations
from tfde_em.relations.one_hot import OneHot
from tfde_em.relations.search import find_relations
from tfde_em.relations.sums import Sum
from tfde_em.tables import Schema


def without_derived(schema: Schema, encoder: Encoder, raw: Floats) -> tuple[Encoder, Floats]:
    """From shuffled rows. A group of dummies becomes one category."""
    known = snapped(encoder.columns, raw)
    cells, found = find_relations(known, Columns(schema, encoder), only_equations=True)
    sources: dict[int, set[int]] = {}  # of each derived column
    for rule in found:
        if isinstance(rule, Sum):  # any of its columns would do, and derived ones are added last
            rule = rule.solved_for(max(set(rule.columns) - sources.keys(), default=rule.column))
        own = set(rule.parents).union(*(sources.get(j, ()) for j in rule.parents))
        if rule.determines and rule.column not in own and rule.column not in sources:
            sources = {
                j: each | own if rule.column in each else each for j, each in sources.items()
            }
            sources[rule.column] = own
    groups = [r for r in found if isinstance(r, OneHot) and sources.keys().isdisjoint(r.columns)]
    kept = sorted(set(range(raw.shape[1])).difference(sources, *(each.columns for each in groups)))
    encodings = [encoder.columns[j] for j in kept]
    dummies = [k for k, each in enumerate(encodings) if each.closed and len(each.values) == 2]
    encodings += [Encoding(len(each.table)) for each in groups]
    # Categories that all agree are groups after all.
    if not (found or dummies) or (
        len(encodings) == 1 and (encodings[0].n_levels or encodings[0].closed)
    ):
        return encoder, raw
    known = np.where(np.isnan(raw), Relations(cells, tuple(found)).ranges(known).known, raw)
    block = np.column_stack([known[:, kept], *(each.codes(known) for each in groups)])
    for k in dummies:  # a single one is a category too
        codes = nearest_places(encodings[k].values, block[:, k])
        block[:, k], encodings[k] = np.where(np.isnan(block[:, k]), np.nan, codes), Encoding(2)
    return Encoder(tuple(encodings)), block

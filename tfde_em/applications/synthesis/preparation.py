"""From a user's table to the one that the synthesizer's density is fitted to."""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tfde_em.applications.synthesis.flagged import OTHER, PLACEHOLDER, FlaggedTable, find_gaps
from tfde_em.applications.synthesis.identifiers import choose_identifiers
from tfde_em.applications.synthesis.plan import DrawingPlan
from tfde_em.applications.synthesis.planning import make_plan
from tfde_em.applications.synthesis.subjects import find_subjects
from tfde_em.arguments import is_word
from tfde_em.arrays import Floats, Integers
from tfde_em.data.copies import merge_copies
from tfde_em.data.reading import raw_bounds
from tfde_em.data.table import PreparedTable, RawTable
from tfde_em.estimators.density import Density, prepare_for
from tfde_em.tables import Column, Schema, Table

_LEAST_ROWS = 4  # the draws would give fewer away
_MOST_NAMED = 10  # columns, in a message
_SUBJECTS = (
    "Synthesizer cannot model several rows for each subject: its draws would repeat the real "
    "subjects' fixed values. Keep one row for each subject, or pass subject=None if the rows are "
    "independent or those values are no secret, and then list any id in `identifiers`."
)


class Prepared(NamedTuple):
    plan: DrawingPlan
    table: PreparedTable  # that the density sees
    block: Floats  # the same rows, in the user's columns
    weights: Floats


def prepare(
    template: Density,
    X: Table,
    sample_weight: ArrayLike | None,
    identifiers: object,
    subject: Hashable,
    owner: str,
    rng: np.random.Generator,
) -> Prepared:
    """The template's `categorical`, `bounds` and `encoding` speak of the columns of `X`."""
    if subject is not None and not is_word(subject, "auto"):
        raise ValueError(f"subject={subject!r} says that a subject has several rows. {_SUBJECTS}")
    table = prepare_for(template, X, sample_weight, owner)
    schema, weights = table.schema, table.raw.weights
    raw, numbers = table.raw.take(slice(None))
    if table.raw.counted:  # a row of a table of frequencies stands for several
        raw, numbers, weights = table.raw.sample[:3]
    elif weights is not None:
        weights = weights[numbers]
    raw = np.array(raw)
    if len(raw) < _LEAST_ROWS:
        raise ValueError(
            f"The table has too few rows (n_samples={len(raw)}). Synthesizer needs {_LEAST_ROWS}, "
            "as its draws would otherwise give the rows away."
        )
    rows = _without_copies(raw)
    fresh = choose_identifiers(identifiers, schema, raw[rows])
    gaps = find_gaps(schema, X, raw, fresh.texts, numbers)
    raw[table.encoder.set_aside(raw)] = np.nan
    keys = [j for j, label in enumerate(schema.labels) if label in fresh.labels]
    if keys:
        raw[:, keys] = 0.0
        rows = _without_copies(raw)
    if subject is not None:
        _refuse_subjects(schema, raw[rows])

    columns = list(schema.columns)
    for j, label in enumerate(schema.labels):
        if label in fresh.labels:
            columns[j] = PLACEHOLDER if label in fresh.texts else columns[j]._replace(levels=())
        elif columns[j].levels:
            columns[j], raw[:, j] = _pool_lone_levels(columns[j], raw[:, j], rows)
            gaps[label] = np.isnan(raw[:, j])
    bounds = {
        j: ends for j, ends in raw_bounds(schema, template.bounds or {}).items() if j not in keys
    }
    schema = replace(schema, columns=tuple(columns))

    def prepared(
        schema: Schema, raw: Floats, rows: Integers | slice, bounds: dict[int, tuple[float, float]]
    ) -> PreparedTable:
        raw, own = np.ascontiguousarray(raw[rows]), None if weights is None else weights[rows]
        table = RawTable(schema, raw.__getitem__, len(raw), own)
        return PreparedTable(table, table.learn_encoder(template.encoding == "plain", bounds))

    gappy = tuple(label for label, blank in gaps.items() if blank.any())
    cells = FlaggedTable(schema, prepared(schema, raw, rows, bounds).encoder, fresh, gappy)
    block = cells.extended(raw, gaps)
    plan, seen = make_plan(block, rng.permutation(rows), cells)
    kept = {place: bounds[j] for place, j in enumerate(plan.drawn.tolist()) if j in bounds}
    table = prepared(plan.schema, seen, slice(None), kept)
    return Prepared(plan, table, block, np.ones(len(raw)) if weights is None else weights)


def _without_copies(raw: Floats) -> Integers:
    """The rows that are separate observations: not duplicates, unless they are equal by chance."""
    # With no column named as a category, it also merges the duplicates of a row with its own level.
    return merge_copies(raw, np.arange(len(raw)), None, np.zeros(raw.shape[1], np.int64)).numbers


def _refuse_subjects(schema: Schema, raw: Floats) -> None:
    named = np.array([bool(column.levels) for column in schema.columns])
    if found := find_subjects(raw, named):
        names = ", ".join(repr(schema.labels[j]) for j in found[:_MOST_NAMED])
        raise ValueError(
            "The table seems to have several rows for each person or other subject, in which the "
            f"columns {names} stay fixed. {_SUBJECTS}"
        )


def _pool_lone_levels(column: Column, codes: Floats, rows: Integers) -> tuple[Column, Floats]:
    """Forget the levels that only one of `rows` holds, and give the new codes.

    Their rows must not pass for those of another level. They share the level `OTHER`, or a missing
    value if the type cannot hold that. A single such row would stand out, so its cell is unknown.
    """
    known, dtype = ~np.isnan(codes), column.dtype
    counts = np.bincount(codes[rows][known[rows]].astype(int), minlength=len(column.levels))
    lone = {level for level, count in zip(column.levels, counts, strict=True) if count < 2}
    if not lone:
        return column, codes
    levels = [level for level in column.levels if level not in lone]
    # An ordered type is a scale, which has no place for another level.
    named = all(isinstance(level, str) for level in lone)
    named = named and (not dtype.ordered or dtype.flavour == "enum")
    declared = [level for level in dtype.declared if not (named and level in lone)]
    pooled = -1.0 if len(lone) == 1 and levels else np.nan
    if named and np.isnan(pooled):
        levels += [OTHER] * (OTHER not in levels)
        declared += [OTHER] * (bool(dtype.declared) and OTHER not in declared)
        pooled = levels.index(OTHER)
    places = {level: code for code, level in enumerate(levels)}
    new = np.array([places.get(level, pooled) for level in column.levels], np.float64)
    codes = np.where(known, new[np.nan_to_num(codes).astype(int)], np.nan)
    if not levels:
        return PLACEHOLDER, codes
    return Column(dtype._replace(declared=tuple(declared)), levels=tuple(levels)), codes

"""The argument `subject`: a table whose rows count as evidence only once for each subject."""

import warnings
from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from tfde_em.arguments import is_sequence, is_word
from tfde_em.data.evidence import value_counts
from tfde_em.data.raw import RawTable
from tfde_em.data.subject_search import find_key
from tfde_em.data.weights import as_shares
from tfde_em.encodings.tally import independent_cells
from tfde_em.tables import Table
from tfde_em.tables.inference import is_identifier, warn_of_ignored
from tfde_em.tables.subjects import number_subjects, read_key

SubjectArgument = Hashable | list[Hashable]

_LEAST_SUBJECTS = 4  # so that one can be held out, and no statistic is one subject's own


def named_columns(subject: object) -> list[Hashable]:
    """Those that the argument itself names."""
    if subject is None or is_word(subject, "auto"):
        return []
    if isinstance(subject, tuple) or not is_sequence(subject):  # a tuple may be one column's name
        return [subject]
    return list(subject)


def with_subjects(table: RawTable, X: Table, subject: object) -> RawTable:
    """The table with each row's subject, and without the columns that only name subjects."""
    labels = named_columns(subject)
    is_id = False  # or else the schema has already left it out
    guessed = is_word(subject, "auto")
    # The counts of two crossed factors would pass for subjects and their visits.
    if guessed and not (table.counted and table.schema.n_columns < 3):
        labels, is_id = find_key(table, X)
    if not labels:
        return table
    key = read_key(X, table.schema, labels)
    subjects, names = number_subjects(key), ", ".join(map(repr, labels))
    count = len(np.unique(subjects[table.positions]))
    if guessed:
        fate = "As an id, it is not modelled" if is_id else "No column was taken for an id"
        warnings.warn(
            f"The table seems to have several rows for each person or other subject: {names} "
            f"{'was' if len(labels) == 1 else 'were'} taken to tell its {count:,} subjects apart. "
            f"{fate}. To choose otherwise, name a column in `subject`, or pass subject=None if the "
            "rows are independent.",
            stacklevel=6,
        )
    if count < _LEAST_SUBJECTS:
        raise ValueError(
            f"The table has only {count} subject{'s' * (count > 1)} by {names}, and a fit needs "
            f"{_LEAST_SUBJECTS}. To learn about these alone, pass subject=None."
        )
    if unknown := np.count_nonzero(np.isnan(key[table.positions]).any(axis=1)):
        warnings.warn(
            f"{names} is missing in {unknown:,} rows, each of which is taken for a subject of its "
            "own. If they belong to others, fill it in or drop them.",
            stacklevel=6,
        )
    if table.counted and table.weights is not None:
        table = replace(table, weights=as_shares(table.weights), counted=False)
    table = replace(table, schema=replace(table.schema, subject=tuple(labels)), subjects=subjects)
    reasons = dict.fromkeys(_find_names(table), "identifier")
    table = table.without(reasons | ({labels[0]: "subject"} if is_id else {}))
    warn_of_ignored([c for c in table.schema.ignored if c.name in reasons.keys() - set(labels)])
    return table


def _find_names(table: RawTable) -> list[Hashable]:
    """The text columns that tell subjects apart, though each of their values has several rows."""
    schema, sample, found = table.schema, table.sample, []
    for label, column, codes in zip(schema.labels, schema.columns, sample.raw.T, strict=True):
        if column.levels:
            codes = codes[independent_cells(codes, sample.subjects)]
            levels = [column.levels[code] for code in np.unique(codes[codes >= 0]).astype(int)]
            if is_identifier(column.dtype, dict(zip(levels, value_counts(codes), strict=True))):
                found.append(label)
    return found

"""Fresh values for the columns that tell rows apart."""

import re
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from tfde_em import io
from tfde_em.arrays import Booleans, Floats
from tfde_em.tables import Schema

TEXTS = ("identifier", "free text")  # the reasons for leaving out a column that gets placeholders

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_NUMBERED = {
    "id",
    "key",
    "no",
    "nr",
    "number",
    "code",
    "ssn",
    "phone",
    "account",
    "order",
    "invoice",
}
_TIMES = {
    "year",
    "yr",
    "quarter",
    "month",
    "week",
    "day",
    "date",
    "hour",
    "time",
    "timestamp",
    "age",
}
_LEAST_ROWS = 10
_EXPECTED_TIES = 7  # that chance would give, for a column without any to be no accident


class Identifiers(NamedTuple):
    starts: Mapping[Hashable, int]  # of each numeric one: a round number above its real values
    texts: tuple[Hashable, ...]
    salt: int  # so that a fit to synthetic rows, with the same seed, does not repeat their text

    def fresh(
        self, n_rows: int, blank: Mapping[Hashable, Booleans], seed: int
    ) -> dict[Hashable, np.ndarray]:
        found = {label: start + np.arange(n_rows) for label, start in self.starts.items()}
        for index, label in enumerate(self.texts):
            token = np.random.default_rng([seed, self.salt, index]).bytes(4).hex()
            found[label] = np.array([f"synthetic-{token}-{row}" for row in range(n_rows)], object)
        for label in found.keys() & blank.keys():
            found[label] = np.where(blank[label], np.array(None), found[label])
        return found


io.register(Identifiers, lambda found: io.require(found.salt >= 0, "a salt cannot be negative"))


def find_keys(schema: Schema, distinct: Floats) -> dict[Hashable, int]:
    """The first fresh value of each column that numbers the rows.

    Its values are whole and distinct. They lie too close together for chance, unless they count
    time, or else its name says what they are.
    """
    starts = {}
    for j, (label, column) in enumerate(zip(schema.labels, schema.columns, strict=True)):
        cells = distinct[~np.isnan(distinct[:, j]), j]
        if column.levels or column.is_time or len(cells) < _LEAST_ROWS or (cells % 1).any():
            continue
        values, words = np.unique(cells), [word.lower() for word in _WORDS.findall(str(label))]
        if np.abs(values).max() >= 2.0**62:
            continue
        # A few rows may have been entered twice.
        named = bool(words) and words[-1] in _NUMBERED and len(values) >= 0.95 * len(cells)
        span = values[-1] - values[0] + 1
        crowded = len(values) == len(cells) and len(cells) ** 2 > 2 * _EXPECTED_TIES * span
        crowded = crowded and np.gcd.reduce(np.diff(values).astype(np.int64)) == 1
        if named or (crowded and _TIMES.isdisjoint(words)):
            unit = 10 ** len(str(int(max(span / 10, 1e-12 * np.abs(values).max()))))
            starts[label] = (int(values[-1]) // unit + 2) * unit
    return starts

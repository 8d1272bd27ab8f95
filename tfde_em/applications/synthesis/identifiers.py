"""Fresh values for the columns that only tell rows apart."""

import warnings
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from tfde_em import io
from tfde_em.arguments import is_word
from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.data.evidence import observed, ranks
from tfde_em.data.sampling import sample_rows, sample_size
from tfde_em.tables import Schema, Table
from tfde_em.tables.dtypes import NUMBERS, number_range
from tfde_em.tables.layout import find_column
from tfde_em.tables.sources import open_table

_TEXTS = ("identifier", "free text")  # the reasons for leaving out a column that gets placeholders
_LEAST_ROWS = 100  # with fewer, a correlation of 0.3 would pass for none
_EXPECTED_TIES = 10  # a column without ties is an id only if chance would give this many
_MISSED = 0.01  # the share of true labels that seem related to another column, and are modelled
_HIGHEST = np.iinfo(np.int64).max  # as fresh values are counted in int64


class Identifiers(NamedTuple):
    starts: Mapping[Hashable, int]  # the first fresh value of each numeric one
    texts: tuple[Hashable, ...]
    shared: tuple[Hashable, ...] = ()  # those that have one value for each subject

    def check(self) -> None:
        io.require(all(abs(n) < 2**62.5 for n in self.starts.values()), "a start is out of range")

    @property
    def labels(self) -> set[Hashable]:
        return {*self.starts, *self.texts}

    def fresh(
        self, subjects: Integers, blank: Mapping[Hashable, Booleans], seed: int
    ) -> dict[Hashable, np.ndarray]:
        rows = np.arange(len(subjects))
        numbers = {label: subjects if label in self.shared else rows for label in self.labels}
        found = {label: start + numbers[label] for label, start in self.starts.items()}
        for index, label in enumerate(self.texts):
            token = np.random.default_rng([seed, index]).bytes(4).hex()
            names = [f"synthetic-{token}-{number}" for number in numbers[label].tolist()]
            found[label] = np.array(names, object)
        for label in found.keys() & blank.keys():
            found[label] = np.where(blank[label], np.array(None), found[label])
        return found


io.register("Identifiers", Identifiers, Identifiers.check)


def choose_identifiers(wanted: object, schema: Schema, X: Table, raw: Floats) -> Identifiers:
    """From the argument `identifiers`. `raw` has the rows of `X` that are no duplicates."""
    labels, starts, texts = schema.all_labels, {}, []
    if is_word(wanted, "auto"):
        wanted = _find_identifiers(schema, raw)
    elif isinstance(wanted, str) or not isinstance(wanted, Iterable):
        raise ValueError(f"identifiers must be 'auto' or a list of columns, not {wanted!r}.")
    places = {label: place for place, label in enumerate(labels)}
    dtypes = {column.name: column.dtype for column in schema.ignored}
    dtypes |= {label: schema.columns[j].dtype for label, j in schema.positions.items()}
    ids = [label for label, reason in schema.reasons.items() if reason == "subject"]
    for place in sorted({find_column(places, label) for label in [*wanted, *ids]}):
        label = labels[place]
        if dtypes[label].kind in ("text", "category"):
            texts.append(label)
        elif dtypes[label].kind in NUMBERS:
            values = open_table(X).numbers(slice(None), [place])
            starts[label] = _first_fresh(values, number_range(dtypes[label])[1])
        else:
            raise ValueError(f"Column {label!r} holds no numbers or text, so it is no identifier.")
    return Identifiers(starts, tuple(texts))


def _find_identifiers(schema: Schema, raw: Floats) -> list[Hashable]:
    found = [schema.labels[j] for j in _find_row_numbers(schema, raw)]
    if found:
        warnings.warn(
            f"Taken for identifiers, and given fresh values: {', '.join(map(repr, found))} "
            "(distinct whole numbers that are unrelated to every other column). To choose "
            "otherwise, list such columns in `identifiers`, which may be empty.",
            stacklevel=5,
        )
    # In a small table, names are too few to have been left out.
    for label, column, codes in zip(schema.labels, schema.columns, raw.T, strict=True):
        if column.dtype.kind != "boolean" and 0 < len(column.levels) == len(observed(codes)):
            found.append(label)
    return found + [column.name for column in schema.ignored if column.reason in _TEXTS]


def _first_fresh(values: Floats, highest: float) -> int:
    """The power of ten above the values, which tells only how many digits they have.

    It is 1 if the type, whose values end at `highest`, leaves little room above that.
    """
    start = 10 ** len(str(int(np.nanmax(values, initial=0))))
    return start if 2 * start <= min(highest, _HIGHEST) else 1


def _find_row_numbers(schema: Schema, raw: Floats) -> list[int]:
    """Columns of distinct whole numbers, too dense for chance, that tell nothing of the rest."""
    numeric = [
        j for j, column in enumerate(schema.columns) if not (column.levels or column.is_time)
    ]
    counters = [j for j in numeric if _counts_rows(raw[:, j])]
    varied = np.flatnonzero(np.fmin.reduce(raw) < np.fmax.reduce(raw))
    if len(varied) == len(counters):
        return []
    found = []
    for j in counters:
        rows = raw[:, j].argsort()[: np.sum(~np.isnan(raw[:, j]))]
        rows = rows[sample_rows(len(rows), sample_size(len(varied)))]
        if _is_shuffled(raw[np.ix_(rows, varied[varied != j])]):
            found.append(j)
    return found


def _counts_rows(column: Floats) -> bool:
    values = np.sort(observed(column))
    if len(values) < _LEAST_ROWS or (values % 1).any():
        return False
    dense = len(values) ** 2 / (2 * _EXPECTED_TIES) > values[-1] - values[0]
    return bool(dense and np.diff(values).min() == 1)


def _is_shuffled(block: Floats) -> bool:
    """Whether no column has a trend, a bend or a wave down the rows, by Neyman's smooth test."""
    from scipy.fft import dct
    from scipy.special import chdtrc

    scores = np.array([ranks(column) for column in block.T], np.float64)
    scores /= np.maximum(scores.std(axis=1, keepdims=True), 1e-9)
    # In random order, each cosine's coefficient is a standard normal number.
    powers = (dct(scores, norm="ortho")[:, 1:] ** 2).cumsum(axis=1)
    terms = 2 ** np.arange(int(np.log2(len(block))))
    chances = chdtrc(terms, powers[:, terms - 1])
    return bool(chances.min() > _MISSED / chances.size)

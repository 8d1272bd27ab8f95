"""How far a model's means and shares can be trusted, in groups of rows.

A model errs by chance, as a count of its rows would, and also because it is only a model. The fit
measures both against the rows, and keeps one number for each pair of columns: by how much the
variance of an answer exceeds that of counting.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfde_em import io
from tfde_em.arrays import Booleans, Floats
from tfde_em.data.sampling import row_slices, sample_rows
from tfde_em.data.table import PreparedTable
from tfde_em.data.weights import as_evidence
from tfde_em.distributions.queries.quantised import Quantised
from tfde_em.encodings.bins import Binning
from tfde_em.frozen import Frozen

MEANS, SHARES = 0, 1

_BINS = 8  # of a column
_LEAST_GROUP, _AMPLE_GROUP = 5, 20  # rows, that show a group's error; and its share of gaps
_MOST_PAIRED = 64  # columns. In a wider table, each column has one number for all its pairs
_SAMPLED_PAIRS = 2000  # that such a table measures
# Rows are compared for about a twentieth of a fit's time: so much of its cost buys one cell.
_WORK_A_CELL, _LEAST_ROWS, _MOST_CELLS = 1000, 1000, 1_000_000
_DRAWS = 2  # for each row


@dataclass(frozen=True, eq=False)
class Precision(Frozen):
    """The last two axes are the column asked about, and the one that forms the groups."""

    rows: float  # of the training table, or those to be expected in a conditional's event
    inflation: Floats  # (MEANS or SHARES, column, column or 1)
    unseen: Booleans  # (column, column or 1): whether some group holds none of its cells
    missing: Floats  # the share of each column's cells

    def check(self) -> None:
        shape = io.checked_floats(self.inflation, "the inflation", 2, None, None).shape
        io.require(self.unseen.shape == shape[1:] and shape[2] in (1, shape[1]), "shapes disagree")
        io.checked_floats(self.missing, "the missing shares", shape[1])
        io.require(0 <= self.rows < np.inf and self.inflation.min() > 0, "a variance is not valid")

    def given(self, columns: Sequence[int], share: float) -> "Precision":
        """In an event on some columns, which holds a share of the rows."""
        places = self._places(columns)
        worst = self.inflation[:, :, places].max(axis=2, keepdims=True, initial=0)
        unseen = self.unseen | self.unseen[:, places].any(axis=1, keepdims=True)
        return Precision(self.rows * share, np.maximum(self.inflation, worst), unseen, self.missing)

    def select(self, columns: Sequence[int]) -> "Precision":
        rows, places = list(columns), self._places(columns)
        inflation, unseen = self.inflation[:, rows][:, :, places], self.unseen[rows][:, places]
        return Precision(self.rows, inflation.copy(), unseen.copy(), self.missing[rows])

    def of(self, kind: int, asked: Sequence[int], by: Sequence[int]) -> tuple[float, bool]:
        """The inflation of one question, and whether some of its groups hold no cell asked for."""
        pairs = np.ix_(list(asked), self._places([*asked, *by]))
        return float(self.inflation[kind][pairs].max()), bool(self.unseen[pairs].any())

    def _places(self, columns: Sequence[int]) -> list[int]:
        return list(columns) if self.unseen.shape[1] > 1 else [0] * bool(columns)


io.register("Precision", Precision, Precision.check)


def measure_precision(joint: Quantised, table: PreparedTable, n_rows: int) -> Precision:
    """Compare draws with the rows of `table`, which stands for `n_rows` training rows."""
    sample, encoder, rng = table.raw.sample, joint.encoder, np.random.default_rng(0)
    width = len(encoder.columns)
    afforded = max(_LEAST_ROWS, n_rows * joint.latent.cost / (_WORK_A_CELL * width))
    chosen = sample_rows(len(sample.raw), int(min(afforded, _MOST_CELLS / width)), rng)
    raw, weights = sample.raw[chosen], as_evidence(sample.weights[chosen])
    raw = np.where(encoder.set_aside(raw), np.nan, raw)
    draws = joint.sample(_DRAWS * max(len(raw), 2 * _AMPLE_GROUP), rng)
    tables = _Tables(joint, Binning.of(draws, encoder.levels, _BINS), rng)
    excess, dilution, unseen = tables.compare(raw, weights, draws)
    # Pasted copies and uneven weights make the rows count for fewer.
    sampled = table.raw.streams or table.raw.remote is not None
    evidence = n_rows / table.n_rows * float(as_evidence(sample.weights).sum())
    evidence *= table.n_rows / len(sample.raw) * sample.table_scale if sampled else 1
    rows = n_rows / table.n_rows * float(sample.weights.sum()) if table.raw.counted else n_rows
    # An error that so few rows cannot show may still be there.
    evidence = min(evidence, 2 * weights.sum()) if len(raw) < len(sample.raw) else evidence
    inflation = dilution * rows * (1 / evidence + excess / weights.sum())
    if width > _MOST_PAIRED:
        inflation, unseen = inflation.mean(axis=2, keepdims=True), unseen.sum(axis=1)[:, None] > 0
    return Precision(float(rows), inflation, unseen, weights @ np.isnan(raw) / weights.sum())


class _Tables:
    """Sums of every column's value and bins, over the rows in each bin of the grouping columns."""

    def __init__(self, joint: Quantised, bins: Binning, rng: np.random.Generator) -> None:
        self._encoder, self._bins = joint.encoder, bins
        width = len(joint.encoder.columns)
        count = width if width <= _MOST_PAIRED else max(_SAMPLED_PAIRS // width, 2)
        self._by = sample_rows(width, count, rng)

    def _sums(self, raw: Floats, weights: Floats) -> Floats:
        """(column, term, grouping column, bin). The terms: each bin, the value, its square."""
        width, encoder = raw.shape[1], self._encoder
        sums = np.zeros((width * (_BINS + 2), len(self._by) * _BINS))
        every = self._bins.codes(raw)
        for rows in row_slices(len(raw), width * _BINS):
            codes = every[:, rows]
            terms = np.empty((width, _BINS + 2, codes.shape[1]), np.float32)
            terms[:, :_BINS] = codes[:, None] == np.arange(_BINS, dtype=np.uint8)[:, None]
            with np.errstate(over="ignore"):
                values = (raw[rows] - encoder.centers) / encoder.scales
            terms[:, -2] = np.where(np.isnan(values), 0, values.clip(-1e9, 1e9)).T
            terms[:, -1] = terms[:, -2] ** 2
            groups = terms[self._by, :_BINS] * weights[rows].astype(np.float32)
            sums += terms.reshape(len(sums), -1) @ groups.reshape(sums.shape[1], -1).T
        return sums.reshape(width, _BINS + 2, len(self._by), _BINS)

    def compare(
        self, raw: Floats, weights: Floats, draws: Floats
    ) -> tuple[Floats, Floats, Booleans]:
        """For each pair: the squared errors beyond chance, what gaps cost, and `unseen`."""
        real, drawn = self._sums(raw, weights), self._sums(draws, np.ones(len(draws)))
        own = np.arange(len(self._by))
        for sums in (real, drawn):  # a column beside itself stands for no groups at all
            sums[self._by, :, own, 0] = sums[self._by, :, own].sum(axis=2)
            sums[self._by, :, own, 1:] = 0
        counts, n_drawn = (sums[:, :_BINS].sum(axis=1, keepdims=True) for sums in (real, drawn))
        observed, expected = real / np.maximum(counts, 1e-9), drawn / np.maximum(n_drawn, 1e-9)
        both = (real + drawn) / np.maximum(counts + n_drawn, 1e-9)
        variances = np.concatenate(
            [both[:, :_BINS] * (1 - both[:, :_BINS]), both[:, -1:] - both[:, -2:-1] ** 2], axis=1
        )
        telling = (np.minimum(counts, n_drawn) >= _LEAST_GROUP) & (variances > 1e-6)
        errors = counts * (observed - expected)[:, :-1] ** 2 / np.maximum(variances, 1e-6)
        errors = telling * (errors - counts / np.maximum(n_drawn, 1) - 1)
        excess = np.array(
            [
                errors[:, terms].sum(axis=(1, 3)) / telling[:, terms].sum(axis=(1, 3)).clip(1)
                for terms in (slice(_BINS, None), slice(_BINS))
            ]
        ).clip(0)
        return (excess, *self._gaps(raw, weights, counts[:, 0]))

    def _gaps(self, raw: Floats, weights: Floats, counts: Floats) -> tuple[Floats, Booleans]:
        """The most rows for each observed cell in any group, and whether a group has none."""
        if not np.isnan(raw).any():
            return np.ones(counts.shape[:2]), np.zeros(counts.shape[:2], bool)
        total, known = weights.sum(), weights @ ~np.isnan(raw)
        sizes = np.array(
            [np.bincount(each, weights, _BINS + 1)[:-1] for each in self._bins.codes(raw)[self._by]]
        )
        ample = (sizes >= _AMPLE_GROUP) & (self._by != np.arange(len(counts))[:, None])[..., None]
        worst = np.where(ample & (counts > 0), sizes / np.maximum(counts, 1), 1).max(axis=2)
        shares = total / np.maximum(known, min(total, 1))
        dilution = np.maximum(worst, shares[:, None]) * shares[self._by]
        dilution[self._by, np.arange(len(self._by))] = shares[self._by]
        return dilution, (ample & (counts == 0)).any(axis=2)

"""The rows of a table by class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.data.batch import Batch
from tfde_em.data.copies import hash_rows
from tfde_em.data.sampling import sample_size
from tfde_em.data.table import PreparedTable
from tfde_em.data.weights import as_evidence, as_shares

_RARE = 30  # a class with fewer rows borrows the spread of the others
_LENT_ROWS = 100  # draws, enough to show a spread. Together they weigh only a few rows


@dataclass(frozen=True)
class LabelledRows:
    """Shuffled latent rows, and the class of each."""

    batch: Batch  # dequantised; its weights count observations within a class
    centres: Floats  # the same rows as a prediction sees them
    codes: Integers
    shares: Floats  # of each class in the whole table

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Integers) -> "LabelledRows":
        return LabelledRows(self.batch[rows], self.centres[rows], self.codes[rows], self.shares)

    def by_class(self, dequantised: bool = True) -> list[Batch]:
        ends = np.bincount(self.codes, minlength=len(self.shares)).cumsum()
        groups = np.split(self.codes.argsort(kind="stable"), ends[:-1])
        batch = self.batch if dequantised else replace(self.batch, values=self.centres)
        return [batch[rows] for rows in groups]

    def weights(self) -> Floats:
        """Weights that give each class its share, and sum to the effective number of rows."""
        totals = np.bincount(self.codes, self.batch.weights, len(self.shares))
        return as_evidence(self.batch.weights / totals[self.codes] * self.shares[self.codes])


def sample_classes(
    table: PreparedTable, codes: Integers, shares: Floats, rng: np.random.Generator
) -> LabelledRows:
    """All the rows, or a sample of a large table in which a small class keeps all of its own."""
    most = sample_size(table.schema.n_columns) // 2
    raws, weights = [], []
    for code in range(len(shares)):
        # Copies are merged within a class: equal rows with different labels are evidence.
        own = table.select(codes == code).raw
        quota = int(most * max(own.n_rows / table.n_rows, 0.25 / len(shares))) + 1
        order = hash_rows(own.sample.raw).argsort()  # so that the table's order does not matter
        kept = order[rng.permutation(len(order))[:quota]]
        raws.append(own.sample.raw[kept])
        weights.append(own.sample.weights[kept])
    labels = np.arange(len(shares)).repeat(list(map(len, raws)))
    order = rng.permutation(len(labels))
    raw = np.concatenate(raws)[order]
    batch = Batch.encoded(table.encoder, raw, np.concatenate(weights)[order])
    centres = np.where(np.isnan(batch.values), np.nan, table.encoder.midpoints(raw))
    return LabelledRows(batch, centres, labels[order], shares)


def checked_as_cells(table: PreparedTable, codes: Integers, weights: Floats) -> PreparedTable:
    """Rows that fill a grid are the cells of a cross-tabulation only if they do so class by class.

    Otherwise they are the runs of an experiment, and their weights must add no evidence.
    """
    raw, numbers = table.raw.take(slice(None))
    n_rows, n_cells = (
        len(np.unique(hash_rows(each))) for each in (raw, np.column_stack([raw, codes[numbers]]))
    )
    if n_rows < n_cells == len(raw):
        return table
    return replace(table, raw=replace(table.raw, weights=as_shares(weights), counted=False))


def is_rare(batch: Batch) -> bool:
    return max(batch.weight, len(batch)) < max(_RARE, batch.values.shape[1])


def padded(
    classes: Sequence[Batch], levels: Integers, rng: np.random.Generator, every: bool = False
) -> list[Batch]:
    """Lend each rare class, or `every` one, a few rows' weight of all classes' residuals.

    They are set about its own mean, and drawn at random, so that the mean of a class of one row
    is not that row.
    """
    if not (every or any(map(is_rare, classes))):
        return list(classes)
    means = np.array([_mean(batch, levels) for batch in classes])
    sizes = np.array(list(map(len, classes)))
    owners, whole = np.arange(len(classes)).repeat(sizes), Batch.join(*classes)
    # A class of one row shows no spread. Where few rows do, the columns' own scales stand in.
    chances = whole.weights * (1 - 1 / sizes[owners] + 1e-9)
    blur = (levels == 0) * max(0.0, 1 - (len(whole) - len(classes)) / (2 * len(levels) + 2))
    count = _LENT_ROWS + 2 * min(len(levels), _LENT_ROWS)
    weights = np.full(count, (2 + len(levels) / 2) / count)

    def lent(mean: Floats) -> Batch:
        rows = rng.choice(len(whole), count, p=chances / chances.sum())
        residuals = whole.values[rows] - means[owners[rows]]
        residuals += blur * rng.standard_normal(residuals.shape)
        return Batch(mean + residuals, weights, np.zeros(count))

    return [
        Batch.join(batch, lent(mean)) if every or is_rare(batch) else batch
        for batch, mean in zip(classes, means, strict=True)
    ]


def _mean(batch: Batch, levels: Integers) -> Floats:
    """The mean of each numeric column, and 0 for the others."""
    seen = ~np.isnan(batch.values) & (levels == 0)
    return batch.weights @ np.where(seen, batch.values, 0.0) / (batch.weights @ seen + 1e-300)

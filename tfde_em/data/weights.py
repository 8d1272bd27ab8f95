"""What a user's weights mean: shares of the population, or the counts of a table of frequencies."""

from dataclasses import replace

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.data.copies import hash_rows
from tfde_em.data.raw import RawTable
from tfde_em.encodings.tally import Tally
from tfde_em.limits import FEW_VALUES

_LARGEST_COUNT = 1e9  # so that sums of counts stay exact
_FILLED = 0.5  # a table with this share of all combinations of its values is a cross-tabulation
# So is one whose rows differ although, if they were people, this many pairs would be equal.
_COINCIDING = 10.0
_MEAN_COUNT = 1000  # of a cross-tabulation of shares: so many that the fit follows them


def weighted(table: RawTable, weights: Floats) -> RawTable:
    """Weights are shares of people, unless the rows are the cells of a cross-tabulation."""
    table, shares = replace(table, weights=weights), as_shares(weights)
    whole = 1 < weights.max() <= _LARGEST_COUNT and not (weights % 1).any()
    if not table.streams and (whole or np.ptp(weights[weights > 0])):
        filled, coinciding = _signs_of_cells(table.take(slice(None))[0], table.schema.levels)
        if whole and (filled >= _FILLED or coinciding >= _COINCIDING):
            return replace(table, counted=True)
        # Its rows alone say nothing, and held-out ones would only reward independent columns.
        if filled > _FILLED:
            return replace(table, weights=np.ceil(_MEAN_COUNT * shares), counted=True)
    return replace(table, weights=shares)


def as_shares(weights: Floats) -> Floats:
    """Scaled so that those above 0 have a mean of 1: a weight adds no evidence."""
    relative = weights / weights.max()
    relative *= np.count_nonzero(relative) / relative.sum()
    return relative


def as_evidence(weights: Floats) -> Floats:
    """Scaled to sum to the number of equal rows that would be as precise (Kish, 1965)."""
    relative = weights / weights.max()
    return relative * (relative.sum() / (relative @ relative))


def _signs_of_cells(raw: Floats, levels: Integers) -> tuple[float, float]:
    """The share of all combinations that the rows fill, and how many pairs chance would make equal.

    Both are 0 if the rows are people with values of their own.
    """
    repeats = np.unique(hash_rows(raw), return_counts=True)[1]
    # Equal people come in groups of any size. If a cross-tabulation loses a column, most of its
    # rows repeat equally often.
    if len(repeats) < 2 or np.median(repeats) < repeats.max():
        return 0.0, 0.0
    filled, coinciding = float(len(repeats)), len(repeats) * (len(repeats) - 1) / 2
    for cells, n_levels in zip(raw.T, levels, strict=True):
        tally = Tally.of(cells)
        if len(tally.values) > FEW_VALUES and tally.rows.min() <= repeats.max():
            return 0.0, 0.0
        if not (n_levels or tally.lone_values_are_guessable()):
            return 0.0, 0.0
        filled /= max(len(tally.values), 1)
        coinciding *= np.sum((tally.rows / len(raw)) ** 2) or 1.0
    return filled, coinciding

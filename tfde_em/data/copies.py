"""Rows that were duplicated, called copies here, as opposed to rows that are equal by chance.

A copy is no new evidence. Held out, it would reward a model for learning its original by heart,
and in training it would outweigh the priors. Rows that are equal by chance count like any others.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.data.sampling import row_slices, sample_rows

Hashes = NDArray[np.uint64]

_ENOUGH_DISTINCT = 30  # rows, for a factor that all their counts share to be no accident
_REFERENCE_ROWS = 2000  # from which the frequencies of values are estimated
# How much of a row's count chance may explain: in the median row of a table that has copies, and
# in any row whose repeats are taken for copies.
_TYPICAL_CHANCE, _COPY_CHANCE = 0.01, 0.05
_MOST_REPEATS = 200_000  # rows into which a table of frequencies is expanded


class Sample(NamedTuple):
    """Rows of a table in memory, each of which is a separate observation, or a subject's."""

    raw: Floats
    numbers: Integers  # their positions in the table
    weights: Floats
    table_scale: float = 1.0  # turns the whole table's weights into counts of observations
    copied: Booleans | None = None  # the rows whose duplicates are copies, if there are any
    subjects: Integers | None = None  # whose each row is, if a subject may have several


@cache
def _multipliers(width: int) -> Hashes:
    return np.random.default_rng(0).integers(2**64, size=width, dtype=np.uint64) | np.uint64(1)


def hash_cells(raw: Floats) -> Hashes:
    """They add up to the hash of their row."""
    bits = (raw + 0.0).view(np.uint64)
    # Small whole numbers differ only in their top bits, which a product would push out.
    bits ^= bits >> np.uint64(32)
    bits *= _multipliers(raw.shape[1])
    return bits


def hash_rows(raw: Floats) -> Hashes:
    hashes = np.empty(len(raw), np.uint64)
    for rows in row_slices(*raw.shape):
        hashes[rows] = np.einsum("ij->i", hash_cells(raw[rows]))
    return hashes


def distinct_rows(raw: Floats) -> Integers:
    """The first of each set of equal rows, ascending."""
    return np.sort(np.unique(hash_rows(raw), return_index=True)[1])


def merge_copies(
    raw: Floats,
    numbers: Integers,
    weights: Floats | None,
    levels: Integers,
    share: float = 1.0,
    counted: bool = False,
) -> Sample:
    """Make one row of each row's copies, with their weight, and scale the weights to match.

    Every row keeps its share of the weight. `share` is the part of the table that these rows are.
    If the weights are `counted`, each stands for so many rows.
    """
    weights = np.ones(len(raw)) if weights is None else weights
    hashes = hash_rows(raw)
    if not counted and np.diff(np.sort(hashes)).all():
        return Sample(raw, numbers, weights)
    _, firsts, groups = np.unique(hashes, return_index=True, return_inverse=True)
    repeats = np.bincount(groups)
    totals = np.bincount(groups, weights)
    counts = totals.astype(np.int64) if counted else repeats
    factor = int(np.gcd.reduce(counts)) if len(counts) >= _ENOUGH_DISTINCT else 1
    counts = counts // factor
    copied = _find_copies(raw, firsts, counts, levels)
    if not counted and factor == 1 and not copied.any():
        return Sample(raw, numbers, weights)

    multiplicity = factor * (counts[copied].mean() if copied.any() else 1.0)
    if counted:
        # Holding out one row of a table of frequencies would hide that outcome altogether.
        pieces = np.ceil(counts * min(1, _MOST_REPEATS / counts.sum())).astype(np.int64)
    else:
        pieces = -(-repeats // factor)
    pieces[copied] = 1
    order = firsts.argsort()
    kept = order.repeat(pieces[order])
    repeated = copied.any() and repeats[copied].max() > 1
    table_scale = 1 / multiplicity
    if repeated and share < 1:
        # A sample shows only its share of each row's other copies.
        seen = repeats[copied]
        table_scale *= seen.mean() / (1 + (seen @ seen / seen.sum() - 1) / share)
    rows = firsts[kept]
    weights = (totals / pieces)[kept] / multiplicity
    return Sample(
        raw[rows], numbers[rows], weights, table_scale, copied[kept] if repeated else None
    )


def without_copies(raw: Floats) -> Integers:
    """The rows that are separate observations: not duplicates, unless they are equal by chance."""
    # With no column named as a category, it also merges the duplicates of a row with its own level.
    return merge_copies(raw, np.arange(len(raw)), None, np.zeros(raw.shape[1], np.int64)).numbers


def _find_copies(raw: Floats, firsts: Integers, counts: Integers, levels: Integers) -> Booleans:
    """Which distinct rows chance would not repeat. None, if it could repeat the median row."""
    # A row far commoner than the rest is a mode, such as the row of all zeros.
    copied = counts <= max(10, min(10 * np.median(counts), counts.sum() / 50))
    typical = sample_rows(len(counts), _REFERENCE_ROWS)
    asked = np.union1d(typical, np.flatnonzero(counts > 1))
    chances = np.zeros(len(counts))
    chances[asked] = _chance_shares(
        raw, firsts[asked], counts[asked], np.isin(asked, typical), counts.sum(), levels
    )
    wide = np.median(np.where(copied, chances, 1)[typical]) < _TYPICAL_CHANCE
    return copied & (chances < _COPY_CHANCE) & wide


def _chance_shares(
    raw: Floats,
    rows: Integers,
    counts: Integers,
    reference: Booleans,
    n_observed: int,
    levels: Integers,
) -> Floats:
    """How often independent columns would give each row, as a share of how often it occurs.

    A value's frequency is its share of the other reference rows. Only a row's rarest value counts
    the row's own repeats too, since one column alone cannot tell copies from chance.
    """
    total = counts[reference].sum()
    own = counts * reference
    product, rarest = np.ones(len(rows)), np.ones(len(rows))
    sole_level = np.zeros(len(rows), bool)
    for j, n_levels in enumerate(levels.tolist()):
        values = np.unique(raw[rows, j], return_inverse=True)[1]
        shares = (np.bincount(values, own)[values] - own) / np.maximum(total - own, 1)
        product *= np.maximum(shares, rarest)
        rarest = np.minimum(shares, rarest)
        if n_levels:
            sole_level |= np.bincount(values)[values] == 1
    # With a value that no other row holds, every repeat had to agree in all the other columns.
    chances = product ** np.where(rarest > 0, 1, np.maximum(counts - 1, 1))
    # To hold out all the rows of a level would hide that level.
    return np.where(sole_level, 1.0, chances * (1 + rarest * n_observed / counts))

"""Which training rows must never be drawn, and how to know them without keeping them."""

from typing import NamedTuple

import numpy as np

from tfde_em import io
from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.data.copies import hash_rows

_SLOTS_A_ROW = 16  # so that about one innocent row in 16 looks like a training row
_MOST_SLOTS = 1 << 28
_ENOUGH_DISTINCT = 30  # rows, for a factor that all their counts share to be no accident
_NEIGHBOURS = 3  # rows that differ in one cell, beside which a row may repeat by chance
_RARE_MASS = 0.1  # the chance of drawing a lone row, up to which refusing them all bends little


def _hashes(block: Floats) -> np.ndarray:
    """Blind to the last bits, which arithmetic on a draw may have changed."""
    fractions, exponents = np.frexp(block)
    rounded = np.ldexp(np.rint(np.ldexp(fractions, 44)), exponents - 45)
    return hash_rows(np.ascontiguousarray(np.where(np.isnan(block), np.inf, rounded)))


class RowFilter(NamedTuple):
    """A Bloom filter with one salted hash. Its many false alarms are deliberate."""

    bits: np.ndarray
    salt: int

    def check(self) -> None:
        sound = self.bits.dtype == np.uint8 and self.bits.ndim == 1 and len(self.bits)
        io.require(sound and 0 <= self.salt < 2**63, "a filter needs bytes and a salt")

    def slots(self, block: Floats) -> Integers:
        hashes = _hashes(block) + np.uint64(self.salt)
        for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
            hashes = (hashes ^ (hashes >> np.uint64(31))) * np.uint64(multiplier)
        return ((hashes >> np.uint64(24)) % np.uint64(8 * len(self.bits))).astype(np.int64)

    def holds(self, block: Floats) -> Booleans:
        slots = self.slots(block)
        return (self.bits[slots >> 3] >> (slots & 7) & 1).astype(bool)


io.register(RowFilter, RowFilter.check)
NO_FILTER = RowFilter(np.zeros(1, np.uint8), 0)


class Repeats(NamedTuple):
    """A table's distinct rows."""

    rows: Integers  # the first of each
    counts: Integers  # how often it was observed, which leaves out pasted copies
    private: Booleans  # whether it must never be drawn

    @property
    def observations(self) -> Integers:
        return np.sort(self.rows.repeat(self.counts))


def find_repeats(block: Floats, numeric: Booleans) -> Repeats:
    """Where rows are mostly unique, one that repeats was pasted, unless it is a usual one."""
    _, rows, counts = np.unique(_hashes(block), return_index=True, return_counts=True)
    if counts.max() == 1:
        return Repeats(rows, counts, counts == 1)
    neighbours = _count_neighbours(block[rows])
    isolated = len(rows) > 1 and np.mean(neighbours == 0) > 0.5
    if isolated and len(rows) >= _ENOUGH_DISTINCT:
        counts = counts // np.gcd.reduce(counts)
    lone = counts == 1
    if not (isolated and lone.mean() > 0.5):
        # Good and Turing: the lone rows are together as likely as the rows seen twice are frequent.
        rare = 2 * np.sum(counts == 2) <= _RARE_MASS * counts.sum() and lone.mean() < 1
        return Repeats(rows, counts, lone & rare)
    # A row of zeros and gaps tells of nobody.
    empty = numeric.any() & ~(np.abs(block[np.ix_(rows, numeric)]) > 0).any(axis=1)
    private = lone | ~(empty | (neighbours >= _NEIGHBOURS))
    return Repeats(rows, np.where(private, 1, counts), private)


def _count_neighbours(distinct: Floats) -> Integers:
    """For each row, the others that differ from it in one cell."""
    rng = np.random.default_rng(0)

    def hashed(column: Floats) -> np.ndarray:
        codes = np.unique(column, return_inverse=True)[1]
        return rng.integers(2**64, size=codes.max() + 1, dtype=np.uint64)[codes]

    parts = [hashed(column) for column in distinct.T]
    whole, found = np.sum(parts, axis=0), np.zeros(len(distinct), np.int64)
    for part in parts:
        _, groups, sizes = np.unique(whole - part, return_inverse=True, return_counts=True)
        found += sizes[groups] - 1
    return found


def make_filter(distinct: Floats, repeats: Repeats, rng: np.random.Generator) -> RowFilter:
    """As small as it can be without a false alarm for rows that are common."""
    private, n_slots = repeats.private, _SLOTS_A_ROW * max(int(repeats.private.sum()), 8)
    while True:
        found = RowFilter(np.zeros(n_slots // 8, np.uint8), int(rng.integers(2**63)))
        slots = found.slots(distinct[private])
        np.bitwise_or.at(found.bits, slots >> 3, (1 << (slots & 7)).astype(np.uint8))
        lost = repeats.counts[~private] @ found.holds(distinct[~private])
        if lost <= 2e-3 * repeats.counts.sum() or 2 * n_slots > _MOST_SLOTS:
            return found
        n_slots *= 2

"""The few cells that break what nearly all of their column keeps: its sign, its grid or its size.

An encoder that saw them would allow for them everywhere, and a density would widen to reach them.
"""

import numpy as np

from tfde_em.arrays import Booleans, Floats
from tfde_em.relations.evidence import commonest
from tfde_em.tables import Schema

_MOST_STRAYS = 0.02  # of the cells that are not the column's commonest value
_LEAST_CELLS = 50
_ABRUPT = 10  # small positive cells for each negative one, or those are just a tail
_GAP = 2.0  # how many times further from the median a far cell lies than the next one
_LEAST_SPARSE, _SPARSE_GAP = 10, 10.0  # fewer cells, as of a rare flag, show only a wider gap
_DIGITS = 7  # decimals, past which float32 leaves none exact


def find_strays(schema: Schema, raw: Floats) -> Booleans:
    found = np.zeros(raw.shape, bool)
    for j in np.flatnonzero(schema.levels == 0).tolist():
        own = raw[:, j]
        rows = np.flatnonzero(~np.isnan(own) & (own != commonest(own)))
        if len(rows) >= _LEAST_CELLS:
            values, most = own[rows], 1 + int(_MOST_STRAYS * len(rows))
            strays = _are_far(values, most)
            if not schema.columns[j].is_time:
                strays |= _are_off_grid(values, most) | _are_negative(values, most)
            found[rows, j] = strays
        elif len(rows) >= _LEAST_SPARSE:
            distances = np.abs(own[rows] / 2 - commonest(own) / 2)
            found[rows, j] = distances / _SPARSE_GAP > np.sort(distances)[-2]
    return found


def _are_far(values: Floats, most: int) -> Booleans:
    found, distances = np.zeros(len(values), bool), values / 2 - np.median(values) / 2
    spread = np.quantile(np.abs(distances), 0.9)
    for own in distances, -distances:
        outer = np.sort(own)[-most - 1 :].clip(spread)
        if len(gaps := np.flatnonzero(outer[1:] / _GAP > outer[:-1])):
            found |= own > outer[gaps[0]]
    return found


def _are_off_grid(values: Floats, most: int) -> Booleans:
    for digits in range(_DIGITS):
        scaled = values.clip(-1e100, 1e100) * 10.0**digits
        off = np.abs(scaled - np.rint(scaled)) > 1e-3 + 2e-7 * np.abs(scaled)
        if off.sum() <= most:
            return off
    return np.zeros(len(values), bool)


def _are_negative(values: Floats, most: int) -> Booleans:
    negative = values < 0
    if not 0 < negative.sum() <= most:
        return negative & False
    mirrored = (values > 0) & (values <= -np.median(values[negative]))
    return negative & (mirrored.sum() >= _ABRUPT * negative.sum())

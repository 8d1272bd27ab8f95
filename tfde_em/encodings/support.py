"""Sets of a column's values, as (piece, 2) closed ranges in raw units: ascending and disjoint."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.encodings.column import Encoding
from tfde_em.encodings.encoder import Encoder

_SLIVER = 1e-7  # in scales: half the width that a point of a continuous column is given


def possible(encoding: Encoding, ranges: Floats) -> Floats:
    """Of any ranges, the parts that draws can fall in, with their ends moved in to values."""
    if encoding.n_levels:
        ranges = np.unique(ranges[:, :1]).repeat(2).reshape(-1, 2)
        return ranges[encoding.allows(ranges[:, 0])] if len(encoding.support) else ranges
    if len(ranges) > 1:
        ranges = _merged(ranges[ranges[:, 0].argsort()], 0.0)
    within = (
        encoding.support if len(encoding.support) else np.array([[encoding.low, encoding.high]])
    )
    exact = within[np.isfinite(within)]
    if encoding.closed or encoding.step:
        ranges = _on_values(encoding, ranges)
    else:
        exact = np.append(exact, encoding.values)
    # These are as the table wrote them, which noise may set apart from the same value here.
    for value in exact.tolist():
        ranges = np.where(np.abs(ranges - value) <= encoding.noise(value), value, ranges)
    low = np.maximum(ranges[:, :1], within[:, 0]).ravel()
    high = np.minimum(ranges[:, 1:], within[:, 1]).ravel()
    ranges = np.array([low, high]).T[low <= high]
    return _merged(ranges, 1.5 * encoding.step) if len(ranges) > 1 else ranges


def _on_values(encoding: Encoding, ranges: Floats) -> Floats:
    finite = np.where(np.isinf(ranges), 0.0, ranges)
    wide = ranges + encoding.noise(finite) * [-1, 1]
    if encoding.closed:
        values = np.concatenate([[-np.inf], encoding.values, [np.inf]])
        first = values.searchsorted(wide[:, 0]).clip(1)
        last = (values.searchsorted(wide[:, 1], "right") - 1).clip(max=len(values) - 2)
        return values[np.array([first, last]).T[first <= last]]
    grid, inward = encoding.grid, np.array([1, -1])
    with np.errstate(over="ignore"):
        snapped = grid.snap(ranges)
        return grid.snap(snapped + encoding.step * inward * (snapped * inward < wide * inward))


def _merged(ranges: Floats, gap: float) -> Floats:
    highs = np.maximum.accumulate(ranges[:, 1])
    apart = ranges[1:, 0] > highs[:-1] + gap
    return np.column_stack([ranges[np.append(True, apart), 0], highs[np.append(apart, True)]])


def with_mass(encoding: Encoding, ranges: Floats) -> Floats:
    """Possible ranges, without the points of a continuous column that are no atoms."""
    if encoding.n_levels or encoding.step or (wide := ranges[:, 1] > ranges[:, 0]).all():
        return ranges
    return ranges[wide | np.isin(ranges[:, 0], encoding.values)]


def latent_regions(encoder: Encoder, sets: Mapping[int, Floats]) -> dict[int, Floats]:
    """The latent intervals, or the levels, of each column's possible ranges."""
    regions = dict(sets)
    if not (numeric := [j for j in sets if not encoder.levels[j]]):
        return regions
    raw = np.full((2 * max(len(sets[j]) for j in numeric), len(encoder.columns)), np.nan)
    for j in numeric:
        raw[: sets[j].size, j] = sets[j].ravel()
    below, above = encoder.edges(raw.clip(-1e300, 1e300))
    for j in numeric:
        fitted, ranges = encoder.columns[j].fitted, sets[j]
        low, high = below[0 : ranges.size : 2, j], above[1 : ranges.size : 2, j]
        region = np.array([low, np.maximum(high, np.nextafter(low, np.inf))]).T.copy()
        # The tails past the fit's bounds belong to the values at them.
        if ranges[0, 0] <= fitted.low:
            region[0, 0] = -np.inf
        if ranges[-1, 1] >= fitted.high:
            region[-1, 1] = np.inf
        regions[j] = _merged(region, 0.0) if len(region) > 1 else region
    return regions


def with_atoms(encoding: Encoding, points: Floats) -> Encoding:
    """Points of a continuous column as atoms, each with a mass in proportion to its density."""
    values = np.concatenate([encoding.values, points])
    order = values.argsort()
    half = min(_SLIVER * encoding.scale, np.diff(values[order]).min(initial=np.inf) / 4)
    places = Encoder((encoding,)).edges(points[:, None])[0]
    slopes = encoding.slopes(points)[:, None]
    cells = np.concatenate([encoding.cells, places + half * slopes * [-1, 1]])
    atoms = np.concatenate([encoding.atoms, np.ones(len(points), bool)])
    return replace(encoding, values=values[order], cells=cells[order], atoms=atoms[order])

"""Mixed columns as centred real features, for clustering and for measuring dependence."""

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.data.batch import Batch

_MOST_FEATURES = 600  # indicators in all, since associations take the square of their number
_MOST_LEVELS = 24  # of one column. Rarer ones hardly move a centre


def features(batch: Batch, levels: Integers) -> tuple[Floats, Integers]:
    """(feature, row) values with NaN for gaps, and the first feature of each column.

    A category becomes indicators of its commonest levels.
    """
    found, sizes = batch.values.T, np.ones(len(levels), np.int64)
    if levels.any():
        most = int(np.clip(_MOST_FEATURES // np.count_nonzero(levels), 2, _MOST_LEVELS))
        parts = [
            _indicators(cells, batch.weights, count, most) if count else cells[None]
            for cells, count in zip(found, levels, strict=True)
        ]
        found, sizes = np.concatenate(parts), np.array([len(part) for part in parts])
    found = np.clip(found, -1e9, 1e9)
    seen = ~np.isnan(found)
    means = np.where(seen, found, 0.0) @ batch.weights / (seen @ batch.weights + 1e-300)
    return found - means[:, None], np.cumsum(sizes) - sizes


def _indicators(codes: Floats, weights: Floats, count: int, most: int) -> Floats:
    seen = ~np.isnan(codes)
    shares = np.bincount(codes[seen].astype(np.int64), weights[seen], count)
    common = np.argsort(-shares, kind="stable")[: 1 if count == 2 else most]
    # Two different levels lie 2 apart, as the halves of a standardised two-valued column do.
    return np.where(seen, (codes == common[:, None]) * (2.0 if count == 2 else np.sqrt(2)), np.nan)

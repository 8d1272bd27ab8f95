"""An encoder from a raw block of training rows."""

import math
from collections.abc import Mapping

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.encodings.encoder import Encoder, Encoding, not_whole
from tfde_em.encodings.scaling import Tally, measure, tally

_ENOUGH_CELLS = 200


def learn_encoder(
    sample: Floats,
    weights: Floats | None,
    levels: Integers,
    plain: bool = False,
    bounds: Mapping[int, tuple[float, float]] | None = None,
) -> Encoder:
    """`weights` are positive, and whole ones count rows. `levels` is 0 for a numeric column."""
    relative = counts = None
    if weights is not None:
        # A power of two, so that sums neither overflow nor round differently.
        relative = np.maximum(np.ldexp(weights, -np.frexp(weights.max())[1]), 1e-100)
        counts = np.ones(len(weights)) if not_whole(weights).any() else weights
    tallies = (tally(cells, relative, counts) for cells in sample.T)
    return Encoder(tuple(map(_learn_column, tallies, levels.tolist())))


def _learn_column(cells: Tally, n_levels: int) -> Encoding:
    if n_levels:
        rarest = cells.weights.min() / math.fsum(cells.weights) if len(cells.values) else 1.0
        return Encoding(n_levels, penalty=math.log(0.1 * rarest))
    if not len(cells.values):
        return Encoding(step=1.0, whole=True, floor=0.0, provisional=True)
    whole = not not_whole(cells.values).any()
    return Encoding(
        **measure(cells, whole)._asdict(),
        whole=whole,
        floor=0.0 if whole and cells.values[0] >= 0 else -math.inf,
        provisional=bool(len(cells.values) < 2 or cells.rows.sum() < _ENOUGH_CELLS),
    )

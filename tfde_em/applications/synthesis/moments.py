"""The tilt under which a regression on synthetic rows gives the real coefficients."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tfde_em.applications.synthesis.flagged import FlaggedTable
from tfde_em.arrays import Floats
from tfde_em.data.evidence import observed
from tfde_em.data.sampling import row_slices
from tfde_em.data.weights import as_evidence
from tfde_em.encodings.bins import quantile_edges
from tfde_em.encodings.column import Encoding
from tfde_em.fitting.tilting import (
    ABOVE,
    FAR,
    LEVEL,
    VALUE,
    Features,
    Singles,
    Tilt,
    TiltProblem,
    moments_of,
    whitener,
)
from tfde_em.workers import Workers

# For each row, and in all. With 15 for each row, the tilt overfits the draws' tails.
_DRAWS, _LEAST_DRAWS, _MOST_DRAWS = 50, 20_000, 150_000
MOST_CELLS = 1 << 22  # of the draws, which bounds the memory
MOST_WEIGHT = 8.0  # so one draw in eight is kept. At 16 the draws were no more realistic
_MOST_FEATURES, _ROWS_A_FEATURE = 256, 5
_BINS, _MOST_LEVELS = 10, 16  # of a column. With five bins, realism is 0.02 lower
_LEAST_ROWS = 10  # that an indicator stands for, so that it tells of no one person
_COMMON = 0.02  # the share from which a level is matched as closely as a number
# A value counts in full up to `_ROOM` times as far out as that many rows lie. With no room, the
# draws' tails go unchecked.
_SOURCES, _ROOM = 3, 3
_FARTHEST = 1e3  # scales. Beside a code that lies further out, float32 would lose the other values
BLUR = 1e-3  # of a feature's variance: slopes on columns more collinear than this mean little
# The least ridge, as a share of the rows; and the factor on James and Stein's, as few steps shrink
# too.
LEAST_RIDGE, _STEIN = 0.02, 0.3
_STEPS, _LINEAR_STEPS = 15, 40  # on all the features, and then on the few of a regression


def fit_tilt(
    cells: FlaggedTable,
    block: Floats,
    weights: Floats,
    draw: Callable[[int], Floats],
    workers: Workers,
) -> Tilt | None:
    """`block` has the table's rows, and `draw` gives new, untilted ones. None if it is tiny."""
    evidence, shares = float(as_evidence(weights).sum()), weights / weights.sum()
    most = min(_MOST_DRAWS, MOST_CELLS // block.shape[1])
    count = max(min(_DRAWS * len(block), most), _LEAST_DRAWS)
    draws = draw(min(count, most))
    features, n_linear = choose_features(
        cells.encodings,
        block,
        draws[:_LEAST_DRAWS],
        evidence,
        min(_MOST_FEATURES, int(evidence / _ROWS_A_FEATURE)),
    )
    if n_linear < 2:
        return None
    white = whitener(features.of(draws[:_LEAST_DRAWS]), BLUR)
    drawn, moments = np.empty((count, len(white)), np.float32), np.zeros(white.shape)
    for first in range(0, count, most):  # a wide table takes several batches
        draws = draw(min(count - first, most)) if first else draws
        for rows in row_slices(*draws.shape):
            drawn[first : first + most][rows] = features.of(draws[rows]) @ white
    for rows in row_slices(*block.shape):
        moments += moments_of(features.of(block[rows]) @ white, shares[rows])
    ridges = _ridges(moments, drawn[:_LEAST_DRAWS], n_linear, evidence)
    problem = TiltProblem(moments, drawn, ridges, MOST_WEIGHT, workers)
    error = evidence**-0.5
    matrix = problem.solve(_STEPS, error)
    matrix[:n_linear, :n_linear] += problem.leading(n_linear, matrix).solve(_LINEAR_STEPS, error)
    return Tilt(features, white @ matrix @ white.T, MOST_WEIGHT)


def _ridges(moments: Floats, drawn: Singles, n_linear: int, evidence: float) -> Floats:
    """To match chance too would bring the draws nearer to the rows than fresh rows are.

    So moments are shrunk unless they are off beyond chance. Those of a regression are spared, as
    far as they are few beside the rows: a weak effect matters although its error is within chance.
    """
    own, squares = drawn.T @ drawn / len(drawn), drawn**2
    noise = (squares.T @ squares / len(drawn) - own**2).clip(0.1) * (1 / evidence + 1 / len(drawn))
    errors, linear = (moments - own) ** 2 / noise, np.zeros(moments.shape, bool)
    linear[:n_linear, :n_linear] = True
    ridges = np.empty(moments.shape)
    for part, factor in (linear, 1.0), (~linear, _STEIN):
        ridges[part] = factor / max(errors[part].sum() / max(part.sum(), 1) - 1, 0.05)
    ridges[linear] = min(ridges[0, 0], _ROWS_A_FEATURE * n_linear / evidence)
    ridges += LEAST_RIDGE
    ridges[0, 0] = 0
    return ridges


def choose_features(
    encodings: Sequence[Encoding], block: Floats, draws: Floats, evidence: float, most: int
) -> tuple[Features, int]:
    """With the number of those, from the constant on, that a regression would use.

    Centres and thresholds come from the draws, so that none is a row's value.
    """
    least = _LEAST_ROWS / evidence
    entries: list[tuple[float, ...]] = []  # how far behind it stands, and then as in `Features`
    for j, encoding in enumerate(encodings):
        values = observed(draws[:, j])
        if len(values) <= least * len(draws) or not np.ptp(values):
            continue
        if encoding.n_levels:
            shares = np.bincount(values.astype(np.int64)) / len(draws)
            for code in np.argsort(-shares, kind="stable")[1:_MOST_LEVELS]:
                if (share := shares[code]) >= least:
                    entries.append((1 + (share < _COMMON) - share, j, LEVEL, code, 1, 1))
            continue
        center, scale = encoding.center, encoding.scale
        spread = scale * max(((values - center) / scale).clip(-_FARTHEST, _FARTHEST).std(), 1e-6)
        farthest = np.sort(np.nan_to_num(np.abs(block[:, j] - center)))[-_SOURCES]
        reach = _ROOM * max(FAR, math.floor(min(farthest, _FARTHEST * scale) / spread))
        entries.append((0, j, VALUE, center, spread, reach))
        for edge in quantile_edges(values, _BINS):
            share = min(np.sum(values > edge), np.sum(values < edge)) / len(draws)
            if share >= least:
                entries.append((2 - share, j, ABOVE, edge, 1, 1))
    kept = sorted(entries)[:most]
    behind, columns, kinds, *numbers = np.array(kept, np.float64).reshape(-1, 6).T.copy()
    features = Features(columns.astype(np.int64), kinds.astype(np.int64), *numbers)
    return features, 1 + int(np.sum(behind < 1))

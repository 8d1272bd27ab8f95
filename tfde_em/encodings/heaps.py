"""Values that hold more rows than their neighbours explain, and their room on the latent line."""

import numpy as np

from tfde_em.arrays import Booleans, Floats
from tfde_em.encodings.tally import Tally

_LEAST_ROWS = 5  # that hold a value, before it is stored exactly
_ATOM_SHARE = 0.05  # of the rows. A lighter value is not worth a component of its own
_NEIGHBOURS = 4  # distinct values on each side
_MOST_LISTED = 400  # bounds the size of a model, and the time to find a cell's value
ATOM_WIDTH = 0.5  # in scales: wide enough for a leaf to lie within it
_SELDOM = 0.01  # the share of new values under which a few values are codes, and no measurement
_LATENT_SPAN = 4.0  # about one over the latent density


def find_heaps(tally: Tally, step: float) -> tuple[Booleans, Booleans]:
    """Which values are heaps or atoms, and which of those are atoms."""
    values, weights, rows = tally
    share = weights / weights.sum()
    listed = (rows >= _LEAST_ROWS) | ((rows >= 3) & (rows >= 0.15 * rows.sum()))
    excess = np.full(len(values), np.inf)
    if step and listed.any():
        enough, listed = listed, np.zeros(len(values), bool)
        # The second round leaves the first round's heaps out of each value's neighbours.
        for _ in range(2):
            expected = _expected_rows(tally, step, ~listed)
            excess = rows / expected
            deviance = rows * np.log(excess) - rows + expected
            listed = enough & (excess > 1.5) & (deviance > 3 + np.log(len(values)))
    elif listed.any() and len(values) > _MOST_LISTED:
        expected = _chance_ties(rows, listed)
        deviance = rows[listed] * np.log(rows[listed] / expected) - rows[listed] + expected
        # As in Benjamini and Hochberg's test: each clear heap lowers the bar for the next.
        places = (-deviance).argsort(kind="stable").argsort() + 1
        least = deviance[deviance > 3 + np.log(len(values) / places)].min(initial=np.inf)
        listed[listed] = (rows[listed] > 3 * expected) & (deviance >= least)
    if np.count_nonzero(listed) > _MOST_LISTED:
        listed &= rows > np.sort(rows[listed])[-_MOST_LISTED - 1]
    atoms = listed & (share >= _ATOM_SHARE) & (excess > 3)
    if tally.is_few_valued() and tally.new_share() < _SELDOM:
        # Or a smooth density would spread a rare code over the values that the column skips.
        skips = np.diff(values) > 1.5 * step
        apart = (rows > 1) & (np.append(skips, False) | np.append(False, skips))
        listed |= apart
        atoms[[0, -1]] |= apart[[0, -1]]  # as a heap, it would spread over the tail beyond it
    return listed, listed if np.count_nonzero(~atoms) < 2 else atoms


def _chance_ties(rows: Floats, asked: Booleans) -> Floats:
    """The rows that some values would hold by chance, were the column on a grid too fine or too
    uneven to find. Their neighbours then repeat too."""
    offsets = np.delete(np.arange(-3 * _NEIGHBOURS, 3 * _NEIGHBOURS + 1), 3 * _NEIGHBOURS)
    around = np.pad(rows, 3 * _NEIGHBOURS, "reflect")[
        np.flatnonzero(asked)[:, None] + offsets + offsets[-1]
    ]
    # A Poisson count that is not 0 is 1 with a chance near exp(-0.6 * its mean).
    by_singles = 0.05 - np.log(np.maximum((around < 2).mean(axis=1), 0.05)) / 0.6
    return np.maximum(by_singles, np.median(around, axis=1) - 1)


def _expected_rows(tally: Tally, step: float, ordinary: Booleans) -> Floats:
    """The rows on a cell of the grid, going by the ordinary values around it."""
    values, _, rows = tally
    index = np.arange(len(values))
    first, last = (index - _NEIGHBOURS).clip(0), (index + _NEIGHBOURS).clip(None, len(values) - 1)

    def around(terms: Floats) -> Floats:
        sums = np.append(0.0, terms.cumsum())
        return sums[last + 1] - sums[first] - terms

    cells = (values[last] - values[first]) / step - around(np.where(ordinary, 0.0, 1.0))
    # At a sharp peak or a steep end, the two next cells tell more than a wider window does.
    adjacent, held = np.diff(values) < 1.5 * step, rows * ordinary
    beside = np.maximum(np.append(0, held[:-1] * adjacent), np.append(held[1:] * adjacent, 0))
    # A short run of values between empty cells is neither: its values are heaps side by side.
    runs = np.append(0, (~adjacent).cumsum())
    beside *= (np.bincount(runs)[runs] > _NEIGHBOURS + 1) | (runs == 0) | (runs == runs[-1])
    return np.maximum((around(held) + 0.5) / np.maximum(cells, 1.0), beside)


def lay_out(
    tally: Tally, listed: Booleans, atoms: Booleans, step: float, center: float, scale: float
) -> Floats:
    """The (value, 2) latent intervals of the listed values.

    A heap spreads over its surroundings, so that the latent density is smooth and the latent
    number stays near the value. An atom pushes the rest apart.
    """
    half = step / scale / 2
    places = (tally.values - center) / scale
    edges = (places[listed, None] + [-half, half]).ravel()
    if (heaps := listed & ~atoms).any():
        rest = ~atoms
        before = (places[heaps, None] + [-half, half]).ravel()
        after = _spread(places[rest], tally.take(rest), heaps[rest])
        edges = np.where(
            heaps[listed].repeat(2),
            np.insert(
                after, np.flatnonzero(heaps).searchsorted(np.flatnonzero(atoms)).repeat(2) * 2, 0
            ),
            edges + np.interp(edges, before, after - before),
        )
    widths = np.diff(edges)
    least = 1e-9 * (1 + np.abs(edges[1:]))
    widths = np.maximum(widths, least)
    widths[::2] += atoms[listed] * np.maximum(ATOM_WIDTH, 1e3 * least[::2])
    widths[1::2] *= np.diff(tally.values[listed]) > 1.5 * step
    if tally.is_few_valued():
        empty = 1 + 2 * np.flatnonzero(np.diff(np.flatnonzero(listed)) == 1)
        most = _LATENT_SPAN * tally.new_share() / len(tally.values)
        widths[empty] = np.minimum(widths[empty], most)
    return (edges[0] + np.append(0.0, widths.cumsum())).reshape(-1, 2)


def _spread(places: Floats, tally: Tally, heaps: Booleans) -> Floats:
    """Each heap's two ends under a moving average of the quantile function."""
    # Half a row lies between any two heaps, for the values that the sample lacks.
    padding = heaps * (tally.weights.sum() / tally.rows.sum() / 2)
    shares = (tally.weights + padding) / (tally.weights + padding).sum()
    cumulative = np.append(0.0, shares.cumsum())
    integral = np.append(0.0, (shares * places).cumsum())
    inset = (shares * padding / (tally.weights + padding) / 2)[heaps]
    levels = np.column_stack(
        [cumulative[:-1][heaps] + inset, cumulative[1:][heaps] - inset]
    ).ravel()
    window = np.minimum(max(_ATOM_SHARE, shares[heaps].max()), np.minimum(levels, 1 - levels))
    upper, lower = (np.interp(levels + side * window, cumulative, integral) for side in (1, -1))
    return (upper - lower) / (2 * window)

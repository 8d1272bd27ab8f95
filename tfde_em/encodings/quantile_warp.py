"""A smooth map of a latent column to its normal scores."""

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.encodings.spline import Spline
from tfde_em.encodings.stretches import Cut, Knots, Stretch, rising

_SCORES = np.arange(-6, 6.1, 0.5)  # of the knots across a part whose density is uniform
_BOUND = 12.0  # the score of a bound
_LEAST_CELLS = 4  # between fewer, the knots would all but give them away
_OUTERMOST = 3  # cells at each end, whose spacing is too noisy to place a knot
_ROUNDS = 8  # of adding knots, which a column of rounded values needs
_TAIL_ROWS = 0.5  # the mass past the outermost cell


def quantile_warp(cut: Cut) -> Spline | None:
    """None if there are too few cells to place it."""
    stretches = cut.stretches
    n_cells = sum(len(stretch.cells) for stretch in stretches)
    if n_cells < _LEAST_CELLS and not any(stretch.is_atom for stretch in stretches):
        return None
    masses = np.array([stretch.weights.sum() for stretch in stretches])
    row = masses.sum() / max(n_cells, 1) or 1.0
    below, above = (_TAIL_ROWS * row * bool(tail.room) for tail in cut.tails)
    levels = np.cumsum([below, *(masses + row / 4), above])
    levels /= levels[-1]
    pieces = [_piece(each, levels[k], levels[k + 1], n_cells) for k, each in enumerate(stretches)]
    return cut.joined(pieces, 1.0)


def _piece(stretch: Stretch, lowest: float, highest: float, n_cells: int) -> Knots:
    from scipy.special import ndtr, ndtri

    start, stop, is_atom, cells, weights = stretch
    places = levels = np.empty(0)
    if not is_atom and len(cells) >= _LEAST_CELLS:
        # Between two cells, so that no knot is a row's own value.
        skipped = min(_OUTERMOST, len(cells) // 8)
        inner = slice(skipped, len(cells) - 1 - skipped)
        places = ((cells[1:] + cells[:-1]) / 2)[inner]
        levels = lowest + (highest - lowest) * weights.cumsum()[inner] / weights.sum()
        chosen = _choose_knots(places, levels.clip(1e-9, 1 - 1e-9), n_cells)
        places, levels = places[chosen], levels[chosen].clip(1e-9, 1 - 1e-9)
    places, levels = np.r_[start, places, stop], np.r_[lowest, levels, highest]
    scores = ndtri(levels).clip(-_BOUND, _BOUND)
    # A stretch with no knots of its own, such as an atom, is uniform.
    bare = _SCORES[(scores[0] + 0.1 < _SCORES) & (scores[-1] - 0.1 > _SCORES) & (len(places) == 2)]
    return rising(np.append(places, np.interp(ndtr(bare), levels, places)), np.append(scores, bare))


def _choose_knots(places: Floats, levels: Floats, n_cells: int) -> Integers:
    """Evenly in score at first, and then wherever the rows depart from the curve beyond chance."""
    from scipy.special import ndtr, ndtri

    scores, spacing = ndtri(levels), 2.2 * n_cells**-0.18
    count = 2 + int((scores[-1] - scores[0]) / spacing)
    chosen = np.unique(scores.searchsorted(np.linspace(scores[0], scores[-1], count)))
    chosen = chosen.clip(None, len(scores) - 1)
    for _ in range(_ROUNDS if len(chosen) > 1 else 0):
        misses = np.abs(ndtr(np.interp(places, places[chosen], scores[chosen])) - levels) * n_cells
        worst = np.maximum.reduceat(misses, chosen[:-1])
        split = np.flatnonzero(worst > 1 + 1.5 * np.sqrt(np.diff(chosen)))
        if not len(split):
            break
        added = [chosen[k] + misses[chosen[k] : chosen[k + 1]].argmax() for k in split.tolist()]
        chosen = np.union1d(chosen, added)
    return chosen

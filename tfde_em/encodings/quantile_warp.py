"""A smooth map of a latent column to its normal scores."""

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.encodings.spline import Spline
from tfde_em.encodings.stretches import Stretch, rising

_SCORES = np.arange(-6, 6.1, 0.5)  # of the knots across a part whose density is uniform
_BOUND = 12.0  # the score of a bound
_LEAST_CELLS = 4
_ROUNDS = 8


def quantile_warp(stretches: list[Stretch]) -> Spline | None:
    """None if there are too few cells to place it."""
    n_cells = sum(len(stretch.cells) for stretch in stretches)
    if n_cells < _LEAST_CELLS and not any(stretch.is_atom for stretch in stretches):
        return None
    masses = np.array([stretch.weights.sum() for stretch in stretches])
    masses += masses.sum() / max(n_cells, 1) / 4 or 1.0
    levels = np.append(0.0, masses.cumsum() / masses.sum())
    levels[-1] = 1.0
    return Spline.through(
        [_piece(stretch, levels[k], levels[k + 1], n_cells) for k, stretch in enumerate(stretches)]
    )


def _piece(stretch: Stretch, lowest: float, highest: float, n_cells: int) -> tuple[Floats, Floats]:
    from scipy.special import ndtr, ndtri

    start, stop, is_atom, cells, weights = stretch
    places = levels = np.empty(0)
    if not is_atom and len(cells) >= _LEAST_CELLS:
        # Between two cells, so that no knot is a row's own value.
        places = (cells[1:] + cells[:-1]) / 2
        cumulative = weights.cumsum() + weights.mean() / 2
        levels = lowest + (highest - lowest) * cumulative[:-1] / (
            cumulative[-1] + weights.mean() / 2
        )
        chosen = _choose_knots(places, levels.clip(1e-9, 1 - 1e-9), n_cells)
        places, levels = places[chosen], levels[chosen].clip(1e-9, 1 - 1e-9)
    finite = np.isfinite([start, stop])
    places = np.concatenate([[start], places, [stop]])[1 - finite[0] : len(places) + 1 + finite[1]]
    levels = np.concatenate([[lowest], levels, [highest]])[1 - finite[0] :][: len(places)]
    scores = ndtri(levels).clip(-_BOUND, _BOUND)
    # An atom is uniform throughout, and any stretch from its last knot to a bound.
    bare = _SCORES[(scores[0] + 0.1 < _SCORES) & (scores[-1] - 0.1 > _SCORES)]
    if len(places) > 2:
        outer = (bare < scores[1] - 0.1) & (lowest == 0) & finite[0]
        bare = bare[outer | (bare > scores[-2] + 0.1) & (highest == 1) & finite[1]]
    elif not finite.all():
        bare = bare[:0]
    places, scores = rising(
        np.append(places, np.interp(ndtr(bare), levels, places)), np.append(scores, bare)
    )
    if not finite[1]:
        places, scores = _with_tail(places, scores)
    if not finite[0]:
        places, scores = (-each[::-1] for each in _with_tail(-places[::-1], -scores[::-1]))
    return rising(places, scores)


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


def _with_tail(places: Floats, scores: Floats) -> tuple[Floats, Floats]:
    """Go on as the last rows do for two more units of score, and then as a Gaussian."""
    span = min(1.0, (scores[-1] - scores[0]) / 2)
    slope, growth = 1.0, 1.0
    if span > 0.05:
        before, last = np.diff(np.interp(scores[-1] - span * np.arange(2, -1, -1), scores, places))
        slope, growth = last / span, float(np.clip(last / (before + 1e-300), 1, 2))
    slopes = max(slope, 1e-9 * (1 + abs(places[-1]))) * growth ** np.array([1, 2, 2, 2])
    return np.append(places, places[-1] + slopes.cumsum()), np.append(
        scores, scores[-1] + [1, 2, 3, 4]
    )

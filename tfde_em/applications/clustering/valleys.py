"""Which of a mixture's components belong together: those with no valley between their rows.

For two components, the rows in a tube through both are counted along the direction that best tells
the two apart. The rows decide and not the Gaussians, whose sum ripples even on a flat cloud.
"""

from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from tfde_em.applications.clustering.space import Space
from tfde_em.arrays import Floats, Integers
from tfde_em.fitting.features import features

_DEPTH = 0.75  # a valley falls below this share of its lower side,
_CERTAINTY = 2.0  # by this many standard errors
_APART = 6.0  # standard deviations between two means, past which other groups may lie between
_FLANK = 0.5  # of a neighbour's height, under which a component is only its flank
_LEAST_SHARE, _LEAST_ROWS = 0.02, 5  # of a cluster
_TUBE = 0.9  # of two components' own rows, so that a stray one does not widen their tube
_MOST_AXES = 40  # since the cost of a pair grows as their cube
# Along a tube, the two means lie at 0 and 1.
_BANDWIDTH = 0.1
_PLACES = np.linspace(-1, 2, 121)
_BETWEEN = slice(40, 81)  # the places from one mean to the other


class _Component(NamedTuple):
    rows: Integers
    weight: float
    mean: Floats
    covariance: Floats


class _Pair(NamedTuple):
    distance: float
    joined: bool  # whether no valley lies between them
    unequal: bool  # whether one is a flank of the other, or too small to stand alone


class _Rows:
    """Rows with no missing value, as points on a few axes."""

    def __init__(self, space: Space, filled: Floats) -> None:
        self.weights, self.least_weight = space.batch.weights, least_weight(space)
        found, self.firsts = features(replace(space.batch, values=filled), space.levels)
        sizes, axes = np.diff(self.firsts, append=len(found)), _principal_axes(found)
        self.points = found.T @ axes
        # Discrete values leave empty room between them, which must not pass for a valley.
        jumps = space.jumps().repeat(sizes)[:, None] * axes
        self.least_covariance = jumps.T @ jumps / 4 + 1e-10 * np.eye(axes.shape[1])
        self.jumps = jumps / np.sqrt(np.minimum(sizes, 2)).repeat(sizes)[:, None]

    def _longest_jump(self, direction: Floats) -> float:
        """The farthest that a change in one discrete cell moves a row in this direction."""
        moves = self.jumps @ direction
        highs = np.maximum.reduceat(moves, self.firsts).clip(min=0)
        return float((highs - np.minimum.reduceat(moves, self.firsts).clip(max=0)).max())

    def component(self, rows: Integers) -> _Component:
        points, weights = self.points[rows], self.weights[rows]
        mean = weights @ points / weights.sum()
        covariance = (points - mean).T * weights @ (points - mean) / weights.sum()
        return _Component(rows, weights.sum(), mean, covariance)

    def compare(self, first: _Component, second: _Component) -> _Pair:
        width, pooled = len(first.mean), (first.covariance + second.covariance) / 2
        smaller = min(first.weight, second.weight)
        # Few rows in many columns could be told apart by chance, so their correlations count less.
        doubt = width / (width + smaller)
        pooled += doubt * (np.diag(pooled.diagonal()) - pooled) + self.least_covariance
        whitener = np.linalg.inv(np.linalg.cholesky(pooled)).T
        line = (second.mean - first.mean) @ whitener
        distance = float(np.linalg.norm(line)) + 1e-9
        if smaller < self.least_weight:
            return _Pair(distance, joined=True, unequal=True)
        if distance > _APART:
            return _Pair(distance, joined=False, unequal=False)

        points = (self.points - first.mean) @ whitener
        along = points @ line / distance**2
        across = np.einsum("ij,ij->i", points, points) - (distance * along) ** 2
        own = np.sort(across[np.concatenate([first.rows, second.rows])])
        inside = across <= own[int(_TUBE * (len(own) - 1))] + 1e-6
        bandwidth = max(_BANDWIDTH, self._longest_jump(whitener @ line) / distance**2 / 2)
        counts = _counts(along[inside], self.weights[inside], bandwidth)
        low, high = sorted(counts[_BETWEEN][[0, -1]])
        return _Pair(distance, not _has_valley(counts), low < _FLANK * high)


def _principal_axes(found: Floats) -> Floats:
    """(feature, axis), for centred (feature, row) values. A narrow table keeps its own."""
    if len(found) <= _MOST_AXES:
        return np.eye(len(found))
    return np.linalg.svd(found[:, :1000], full_matrices=False)[0][:, :_MOST_AXES]


def _counts(along: Floats, weights: Floats, bandwidth: float) -> Floats:
    """The rows about each place, under a Gaussian window of height 1."""
    bins = np.rint((along - _PLACES[0]) / (_PLACES[1] - _PLACES[0]))
    seen = (bins >= 0) & (bins < len(_PLACES))
    totals = np.bincount(bins[seen].astype(np.int64), weights[seen], len(_PLACES))
    return np.exp(-0.5 * ((_PLACES[:, None] - _PLACES) / bandwidth) ** 2) @ totals


def _has_valley(counts: Floats) -> bool:
    left, right = np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1]
    sides, floors = np.minimum(left, right)[_BETWEEN], counts[_BETWEEN]
    # A Poisson count under that window has a variance of its mean over the root of 2.
    errors = np.sqrt((_DEPTH**2 * sides + floors) / np.sqrt(2))
    return bool((_DEPTH * sides - floors > _CERTAINTY * errors).any())


def least_weight(space: Space) -> float:
    """Less than this is a few stray rows, and no group."""
    return max(_LEAST_SHARE * space.batch.weight, _LEAST_ROWS)


def join_components(space: Space, filled: Floats, labels: Integers) -> Integers:
    """Each component's cluster. `filled` is the space's rows with missing values drawn.

    `labels` gives each row's component, and leaves no number out.
    """
    rows, owners = _Rows(space, filled), np.arange(labels.max() + 1)
    components = {c: rows.component(np.flatnonzero(labels == c)) for c in owners.tolist()}
    pairs = {
        (a, b): rows.compare(components[a], components[b]) for a, b in combinations(components, 2)
    }
    # A flank or a small component becomes part of one neighbour, or it could bridge a real valley.
    while unequal := [key for key, pair in pairs.items() if pair.joined and pair.unequal]:
        kept, gone = min(unequal, key=lambda key: pairs[key].distance)
        both = np.concatenate([components[kept].rows, components.pop(gone).rows])
        components[kept] = rows.component(both)
        owners[owners == gone] = kept
        pairs = {
            (a, b): rows.compare(components[a], components[b]) if kept in (a, b) else pair
            for (a, b), pair in pairs.items()
            if gone not in (a, b)
        }
    # The rest are only linked, because one Gaussian could not stand for a curved group.
    for (a, b), pair in pairs.items():
        if pair.joined:
            owners[owners == owners[b]] = owners[a]
    return np.unique(owners, return_inverse=True)[1]

"""Mutual information, as the mean divergence of one column's conditionals from its marginal."""

from typing import NamedTuple

import numpy as np

from tfde_em.analysis.quadrature import Partition, partition
from tfde_em.arrays import Booleans, Floats
from tfde_em.distributions.queries.posterior import Posterior
from tfde_em.distributions.queries.quantised import Quantised
from tfde_em.encodings.encoder import Encoded, Encoder
from tfde_em.limits import TooLargeError

_MOST_COLUMNS = 1_000
_FINEST = 1 / 512  # the most mass in a cell of several values
_HEAVY = 0.02  # a value with more mass is never grouped with others
_MOST_EXACT = 100  # values that are all conditioned on
# A group spans at most about this much mass, and this much of the normal scores in the tails.
_GROUP_MASS = 0.02
_GROUP_SCORES = 0.15
_FIRST_CUTS = np.array([0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98])
_LEAST_GAIN = 2e-4  # nats: a split that shows less is the last


class _Column(NamedTuple):
    """A marginal, and the latent intervals or codes that stand for it when it is given."""

    masses: Floats  # by level, or by cell of `cells`
    cells: Partition | None
    nodes: Floats  # (node, 2)
    weights: Floats


def _categorical(marginal: Posterior) -> _Column:
    masses = marginal.probabilities()[0]
    codes = np.flatnonzero(masses > 1e-12)
    return _Column(masses, None, np.column_stack([codes, codes]).astype(float), masses[codes])


def _numeric(marginal: Posterior, encoder: Encoder) -> _Column:
    from scipy.special import ndtri

    def coarse(cells: Partition) -> Booleans:
        tails = np.minimum(cells.below[1:], cells.above[:-1])
        return cells.masses > (0.1 * tails).clip(1e-5, _FINEST)

    cells = partition(marginal, encoder, coarse)
    chosen = np.flatnonzero(cells.masses > 1e-12)
    weights = cells.masses[chosen]
    if len(chosen) > _MOST_EXACT:
        # Neighbours are grouped, and the cell at a group's mean normal score stands for it.
        levels = (weights.cumsum() - weights / 2).clip(2e-4, 1 - 2e-4)
        scores = ndtri(levels)
        places = levels / _GROUP_MASS + scores / _GROUP_SCORES
        heavy = weights > _HEAVY
        breaks = (np.diff(np.floor(places)) > 0) | heavy[1:] | heavy[:-1]
        groups = np.append(0, breaks.cumsum())
        totals = np.bincount(groups, weights).astype(np.float64)
        misses = np.abs(scores - (np.bincount(groups, weights * scores) / totals)[groups])
        order = np.lexsort([-weights, misses, groups])
        chosen, weights = chosen[order[groups.searchsorted(np.arange(len(totals)))]], totals
    nodes = np.column_stack([cells.edges[chosen], cells.edges[chosen + 1]])
    return _Column(cells.masses, cells, nodes, weights)


def _terms(masses: Floats, expected: Floats) -> Floats:
    """The terms of a Kullback-Leibler divergence."""
    return masses * np.log(np.maximum(masses, 1e-300) / np.maximum(expected, 1e-15))


def _divergences(given: Posterior, n_rows: int, cells: Partition) -> Floats:
    """Each row's divergence from a numeric marginal, over runs of its cells.

    A run is halved for as long as that shows more, so only sharp conditionals cost many cuts.
    """
    last = len(cells.edges) - 1
    heavy = np.flatnonzero(cells.masses > _HEAVY)
    first = np.unique(np.r_[0, cells.below.searchsorted(_FIRST_CUTS), heavy, heavy + 1, last])

    rows, inner = np.arange(n_rows), cells.edges[first[1:-1]]
    found = given.take(rows.repeat(len(inner))).tails(np.tile(inner, n_rows))[:, 0]
    found = np.column_stack([np.zeros(n_rows), found.reshape(n_rows, len(inner)), np.ones(n_rows)])
    # Each run has a row, the edges at its two ends, and the row's mass below those.
    rows = rows.repeat(len(first) - 1)
    ends = np.tile([first[:-1], first[1:]], n_rows)
    levels = np.stack([found[:, :-1].ravel(), found[:, 1:].ravel()])
    terms = _terms(levels[1] - levels[0], cells.below[ends[1]] - cells.below[ends[0]])
    totals = terms.reshape(n_rows, -1).sum(axis=1)
    going = levels[1] - levels[0] > _LEAST_GAIN
    while (going := going & (ends[1] - ends[0] > 1)).any():
        rows, ends, levels, terms = rows[going], ends[:, going], levels[:, going], terms[going]
        middles = ends.sum(axis=0) // 2
        level, _, density = given.take(rows).tails(cells.edges[middles]).T
        # Both halves of a seasonal run look alike, but the densities at its middle do not.
        mass = levels[1] - levels[0]
        ratios = density / (cells.densities[middles] + 1e-100)
        implied = ratios * (cells.below[ends[1]] - cells.below[ends[0]])
        uneven = (implied - mass) ** 2 > _LEAST_GAIN * (implied + mass)
        ends = np.hstack([[ends[0], middles], [middles, ends[1]]])
        levels = np.hstack([[levels[0], level], [level, levels[1]]])
        masses = levels[1] - levels[0]
        halves = _terms(masses, cells.below[ends[1]] - cells.below[ends[0]])
        gains = halves.reshape(2, -1).sum(axis=0) - terms
        totals += np.bincount(rows, gains, n_rows)
        rows, terms = np.tile(rows, 2), halves
        going = (np.tile(uneven | (gains > _LEAST_GAIN), 2) & (masses > _LEAST_GAIN)) | (
            masses > 0.1
        )
    return totals


class Information:
    """Rows that each give one column a value, and whose weighted divergences add up to the matrix.

    Of each pair, the column with fewer values is the one given, so a category is never sampled.
    """

    def __init__(self, joint: Quantised) -> None:
        if (width := len(joint.encoder.columns)) > _MOST_COLUMNS:
            raise TooLargeError(
                f"dependence takes at most {_MOST_COLUMNS:,} columns, not {width:,}. Choose some "
                "with marginal."
            )
        self._joint = joint
        self._columns = [
            _categorical(marginal)
            if joint.encoder.levels[j]
            else _numeric(marginal, joint.encoder.select([j]))
            for j, marginal in enumerate(joint.marginals())
        ]
        sizes = [np.count_nonzero(column.masses) for column in self._columns]
        order = np.lexsort([sizes, joint.encoder.levels == 0])
        self._ranks = order.argsort()
        self._given = order.repeat([len(self._columns[j].nodes) for j in order])
        self._nodes = np.concatenate([self._columns[j].nodes for j in order])
        self._weights = np.concatenate([self._columns[j].weights for j in order])
        self.n_rows = len(self._given)

    def divergences(self, rows: slice) -> Floats:
        """(row, column), with 0 where the pair is left to the other column's rows."""
        given = self._given[rows]
        wanted = self._ranks[given, None] < self._ranks
        block, highs = np.full((2, *wanted.shape), np.nan)
        block[np.arange(len(given)), given], highs[np.arange(len(given)), given] = self._nodes[
            rows
        ].T
        evidence = Encoded(block, highs, np.zeros(len(given)), None, None)
        found = np.zeros(wanted.shape)
        for j, own, posterior in self._joint.posteriors(evidence, wanted):
            column = self._columns[j]
            if column.cells is None:
                found[own, j] = _terms(posterior.probabilities(), column.masses).sum(axis=1)
            elif len(column.masses) > 1:
                found[own, j] = _divergences(posterior, len(own), column.cells)
        return found

    def matrix(self, divergences: Floats) -> Floats:
        half = np.zeros((len(self._columns),) * 2)
        np.add.at(half, self._given, self._weights[:, None] * divergences)
        return (half + half.T).clip(0)

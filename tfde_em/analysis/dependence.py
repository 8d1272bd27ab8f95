"""Mutual information, as the mean divergence of one column's conditionals from its marginal."""

from typing import NamedTuple

import numpy as np

from tfde_em.analysis.quadrature import Partition, partition
from tfde_em.arrays import Booleans, Floats
from tfde_em.distributions.queries.posterior import Posterior
from tfde_em.distributions.queries.quantised import Quantised
from tfde_em.encodings.encoder import Encoded, Encoder
from tfde_em.fitted.runner import QueryRunner
from tfde_em.limits import TooLargeError
from tfde_em.progress import compile_notice

_MOST_COLUMNS = 1_000  # time grows with the number of pairs
_CELL_MASS = 1 / 512  # the most in a cell of several values
_GROUP_WIDTH = 0.07  # in normal scores: groups of equal mass would blur the tails
_RUN_MASS = 0.1  # a run with more is always halved, since even halves may hide uneven quarters
_LEAST_GAIN = 2e-4  # nats: a halving that adds less is the last


class _Column(NamedTuple):
    """A marginal, and the quadrature nodes at which the column is conditioned on."""

    masses: Floats  # by level, or by cell of `cells`
    cells: Partition | None
    nodes: Floats  # (node, 2): the ends of a latent interval, or a level's code twice
    weights: Floats


def dependence(joint: Quantised, runner: QueryRunner) -> Floats:
    """The matrix of mutual information, summed over rows that each hold one node of one column."""
    if (width := len(joint.encoder.columns)) > _MOST_COLUMNS:
        raise TooLargeError(
            f"dependence takes at most {_MOST_COLUMNS:,} columns, not {width:,}. Choose some "
            "with marginal."
        )
    with compile_notice(runner.progress):
        columns = [
            _column(marginal, joint.encoder.select([j]))
            for j, marginal in enumerate(joint.marginals())
        ]
    # Of each pair, condition on a category or else the column with fewer values, whose nodes are
    # the more exact.
    sizes = [np.count_nonzero(column.masses) for column in columns]
    ranks = np.lexsort([sizes, joint.encoder.levels == 0]).argsort()
    given = np.arange(width).repeat([len(column.nodes) for column in columns])
    nodes = np.concatenate([column.nodes for column in columns])
    weights = np.concatenate([column.weights for column in columns])

    def divergences(rows: slice) -> Floats:
        wanted = ranks[given[rows], None] < ranks
        lows, highs = ends = np.full((2, *wanted.shape), np.nan)
        ends[:, np.arange(len(wanted)), given[rows]] = nodes[rows].T
        evidence = Encoded(lows, highs, np.zeros(len(lows)), None, None)
        found = np.zeros(lows.shape)
        for j, own, posterior in joint.posteriors(evidence, wanted):
            masses, cells, *_ = columns[j]
            if cells is None:
                found[own, j] = _terms(posterior.probabilities(), masses).sum(axis=1)
            else:
                found[own, j] = _numeric_divergences(posterior, len(own), cells)
        return found

    found = runner.gather(len(given), (width,), divergences, width)
    half = np.zeros((width, width))
    np.add.at(half, given, weights[:, None] * found)
    return (half + half.T).clip(0)


def _column(marginal: Posterior, encoder: Encoder) -> _Column:
    from scipy.special import ndtri

    if encoder.levels[0]:
        masses = marginal.probabilities()[0]
        codes = np.flatnonzero(masses > 1e-12)
        return _Column(masses, None, np.column_stack([codes, codes]).astype(float), masses[codes])

    def coarse(cells: Partition) -> Booleans:
        tails = np.minimum(cells.below[1:], cells.above[:-1])
        return cells.masses > (0.1 * tails).clip(1e-5, _CELL_MASS)

    cells = partition(marginal, encoder, coarse)
    held = np.flatnonzero(cells.masses > 1e-12)
    masses = cells.masses[held]
    # Neighbouring cells are grouped, and the one at a group's mean normal score is its node.
    scores = ndtri((masses.cumsum() - masses / 2).clip(1e-3, 1 - 1e-3))
    _, starts, groups = np.unique(scores // _GROUP_WIDTH, return_index=True, return_inverse=True)
    weights = np.add.reduceat(masses, starts)
    means = np.add.reduceat(masses * scores, starts) / weights
    chosen = held[np.lexsort([-masses, np.abs(scores - means[groups]), groups])[starts]]
    nodes = np.column_stack([cells.edges[chosen], cells.edges[chosen + 1]])
    return _Column(cells.masses, cells, nodes, weights)


def _terms(masses: Floats, expected: Floats) -> Floats:
    """The terms of a Kullback-Leibler divergence."""
    return masses * np.log(np.maximum(masses, 1e-300) / np.maximum(expected, 1e-15))


def _numeric_divergences(given: Posterior, n_rows: int, cells: Partition) -> Floats:
    """Each row's divergence from a numeric marginal, summed over runs of consecutive cells.

    A sum over every cell takes ten times as long. So all cells start as one run, which is halved
    for as long as that adds to the divergence.
    """
    # Each run has a row, the edges at its two ends, and the row's CDF at those.
    rows = np.arange(n_rows)
    ends = np.tile([[0], [len(cells.masses)]], n_rows)
    cdf = np.tile([[0.0], [1.0]], n_rows)
    terms, totals, going = np.zeros(n_rows), np.zeros(n_rows), np.ones(n_rows, bool)
    while (going := going & (ends[1] - ends[0] > 1)).any():
        rows, ends, cdf, terms = rows[going], ends[:, going], cdf[:, going], terms[going]
        middles = ends.sum(axis=0) // 2
        below, _, density = given.take(rows).tails(cells.edges[middles]).T
        # A periodic relation gives both halves their expected mass, but shows in the density.
        mass = cdf[1] - cdf[0]
        ratios = density / (cells.densities[middles] + 1e-100)
        implied = ratios * (cells.below[ends[1]] - cells.below[ends[0]])
        uneven = (implied - mass) ** 2 > _LEAST_GAIN * (implied + mass)

        ends = np.hstack([[ends[0], middles], [middles, ends[1]]])
        cdf = np.hstack([[cdf[0], below], [below, cdf[1]]])
        masses = cdf[1] - cdf[0]
        halves = _terms(masses, cells.below[ends[1]] - cells.below[ends[0]])
        gains = halves.reshape(2, -1).sum(axis=0) - terms
        totals += np.bincount(rows, gains, n_rows)
        rows, terms = np.tile(rows, 2), halves
        promising = np.tile(uneven | (gains > _LEAST_GAIN), 2)
        going = masses > np.where(promising, _LEAST_GAIN, _RUN_MASS)
    return totals

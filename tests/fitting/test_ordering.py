"""The order of a chain's columns, against naive twins."""

import itertools

import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose
from scipy.stats import chi2_contingency

from tfde_em.data.batch import Batch
from tfde_em.fitting import ordering
from tfde_em.fitting.ordering import associations, greedy_order


def naive_order(strengths, closed):
    best, best_sum = None, -1.0
    for first in range(len(strengths)):
        walk = [first]
        while unvisited := [j for j in range(len(strengths)) if j not in walk]:
            walk.append(max(unvisited, key=strengths[walk[-1]].__getitem__))
        total = sum(strengths[pair] for pair in itertools.pairwise(walk + walk[:closed]))
        if total > best_sum + 1e-9:
            best, best_sum = walk, total
    return best


def measured(values, levels=None, partial=False, weights=None):
    levels = np.zeros(values.shape[1], np.int64) if levels is None else np.array(levels)
    weights = np.ones(len(values)) if weights is None else weights
    return associations(Batch(values, weights, np.zeros(len(values))), levels, partial)


def correlated(n_rows=400, n_columns=6):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n_rows, n_columns)) @ rng.normal(size=(n_columns, n_columns))


@pytest.mark.parametrize("closed", [False, True])
@pytest.mark.parametrize("n_columns", [1, 2, 3, 7, 15])
def test_the_walk_is_algorithm_1(n_columns, closed):
    for seed in range(10):
        strengths = np.random.default_rng(seed).random((n_columns, n_columns))
        strengths += strengths.T
        assert greedy_order(strengths, closed).tolist() == naive_order(strengths, closed)


def test_numbers_get_their_correlations_and_partial_correlations():
    values = correlated()
    assert_allclose(measured(values), np.abs(np.corrcoef(values.T)), atol=1e-9)
    found = measured(values, partial=True)
    for pair in itertools.combinations(range(6), 2):
        others = np.column_stack([np.delete(values, pair, axis=1), np.ones(len(values))])
        residuals = values[:, pair] - others @ np.linalg.lstsq(others, values[:, pair])[0]
        assert found[pair] == pytest.approx(abs(np.corrcoef(residuals.T)[0, 1]), abs=1e-3)


def test_gaps_leave_the_rows_that_have_both_columns():
    values = ref.with_gaps(correlated(), 0.3)
    found = measured(values)
    for pair in itertools.combinations(range(6), 2):
        both = values[:, pair][~np.isnan(values[:, pair]).any(axis=1)]
        assert found[pair] == pytest.approx(abs(np.corrcoef(both.T)[0, 1]), abs=1e-9)


def test_columns_that_are_constant_where_they_meet_do_not_depend():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        values, weights = rng.normal(size=(41, 2)), rng.uniform(0.5, 2, 41)
        values[:18, 0], values[18:23], values[23:, 1] = np.nan, rng.normal(size=2), np.nan
        assert measured(values, weights=weights)[0, 1] < 1e-6


def test_whole_weights_repeat_rows():
    values, counts = ref.with_gaps(correlated(), 0.1), np.arange(400) % 4
    assert_allclose(measured(values, weights=1.0 * counts), measured(values.repeat(counts, axis=0)))


def test_categories_get_the_correlation_ratio_and_the_mean_square_contingency():
    rng = np.random.default_rng(0)
    first = rng.integers(4, size=5000)
    second = np.where(rng.random(5000) < 0.5, first % 3, rng.integers(3, size=5000))
    number = np.array([1.0, -1, 1, 0])[first] + rng.normal(size=5000)
    found = measured(np.column_stack([first, second, number]), [4, 3, 0])
    counts = np.histogram2d(first, second, [4, 3])[0]
    assert found[0, 1] == pytest.approx((chi2_contingency(counts)[0] / 5000) ** 0.5, abs=2e-3)
    means = np.bincount(first, number) / np.bincount(first)
    assert found[0, 2] == pytest.approx(means[first].std() / number.std(), abs=2e-3)


@pytest.mark.parametrize("partial", [False, True])
@pytest.mark.parametrize("gaps", [0.0, 0.2])
def test_a_shuffled_markov_chain_is_found(partial, gaps):
    rng, shuffle = np.random.default_rng(0), np.array([3, 0, 5, 2, 4, 1])
    values = rng.normal(size=(4000, 6))
    for j in range(1, 6):
        values[:, j] = 0.7 * values[:, j - 1] + 0.7 * values[:, j]
    values[:, 2] = np.array([2, 0, 3, 1])[np.digitize(values[:, 2], [-0.7, 0, 0.7])]
    strengths = measured(ref.with_gaps(values[:, shuffle], gaps), 4 * (shuffle == 2), partial)
    assert shuffle[greedy_order(strengths)].tolist() in ([0, 1, 2, 3, 4, 5], [5, 4, 3, 2, 1, 0])


@pytest.mark.parametrize("partial", [False, True])
@pytest.mark.parametrize("gaps", [0.0, 0.2])
def test_constant_and_collinear_columns(partial, gaps):
    values = correlated(n_columns=7)
    values[:, 1], values[:, 4], values[:, 6] = 0.1, -3 * values[:, 0], 1
    strengths = measured(ref.with_gaps(values, gaps), [0] * 6 + [3], partial)
    assert np.isfinite(strengths).all()
    assert np.delete(strengths[1], 1).max() < 1e-6 and strengths[6, :6].max() < 1e-6
    order = greedy_order(strengths).tolist()
    assert order == naive_order(strengths, False)
    assert abs(order.index(0) - order.index(4)) == 1


@pytest.mark.parametrize("partial", [False, True])
@pytest.mark.parametrize("n_rows", [1, 3])
def test_fewer_rows_than_columns(n_rows, partial):
    strengths = measured(correlated(n_rows), partial=partial)
    assert np.isfinite(strengths).all()
    assert sorted(greedy_order(strengths)) == list(range(6))


@pytest.mark.parametrize("partial", [False, True])
def test_a_wide_table_in_strips_has_the_same_dependence(partial, monkeypatch):
    values = np.random.default_rng(0).normal(size=(400, 23)).cumsum(axis=1)
    batch, levels = Batch(values, np.ones(400), np.zeros(400)), np.zeros(23, np.int64)
    expected = np.linalg.inv(np.corrcoef(values.T)) if partial else np.corrcoef(values.T)
    expected /= np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
    monkeypatch.setattr(ordering, "_STRIP", 4)
    assert ordering.associations(batch, levels, partial) == pytest.approx(abs(expected), abs=1e-3)
    values[np.random.default_rng(1).random(values.shape) < 0.8] = np.nan
    for rows in (batch, batch[:12]):
        assert np.isfinite(ordering.associations(rows, levels, partial)).all()

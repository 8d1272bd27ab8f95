"""Wide full Gaussian mixtures: both forms for rows with gaps, and float32, against NumPy."""

import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose, assert_array_equal

from tfde_em.distributions.gaussian import covariances
from tfde_em.distributions.gaussian.mixture import GaussianMixture


def check(model, block, tolerance):
    weights = np.linspace(0.5, 2, len(block))
    expected, posteriors, _ = ref.by_components(model, block)
    scores, statistics = model.statistics(block, weights)
    assert_allclose(scores, expected, rtol=tolerance, atol=tolerance)
    assert_allclose(model.log_density(block), expected, rtol=tolerance, atol=tolerance)
    expected = ref.gaussian_moments(model, block, posteriors * weights[:, None])
    found = model.split(statistics)[1]
    assert_allclose(np.tril(found), np.tril(expected), rtol=tolerance, atol=100 * tolerance)


def every_share_of_gaps(block):
    chances = np.linspace(-0.1, 1.1, len(block))[:, None]
    return np.where(np.random.default_rng(0).random(block.shape) < chances, np.nan, block)


@pytest.mark.parametrize(("k", "d"), [(1, 19), (3, 23), (9, 31), (9, 48)])
@pytest.mark.parametrize(("condition", "dtype"), [(9, np.float32), (1e6, np.float64)])
def test_any_share_of_gaps(k, d, condition, dtype):
    model = ref.gmm(k, [3] + [0] * d, condition=condition)
    dtype = dtype if d >= 20 else np.float64
    assert model._quickest.whiteners.dtype == dtype
    block = every_share_of_gaps(ref.typical(model, 140))
    check(model, block, 1e-5 if dtype == np.float32 else 1e-7)
    alone = [model.log_density(row[None])[0] for row in block[::7]]
    assert_array_equal(model.log_density(block)[::7], alone)


def test_mostly_gaps_keep_the_narrowest_direction_of_an_ill_conditioned_covariance():
    model = ref.gmm(1, [0] * 12, condition=1e10)
    block = ref.typical(model, 200, gaps=0.7)
    found = model.split(model.statistics(block, np.ones(200))[1])[1]
    expected = ref.gaussian_moments(model, block, np.ones((200, 1)))
    whitener = np.linalg.solve(model.factors[0], np.c_[np.eye(12), -model.means[0]])
    error = np.tril(found[0] - expected[0])
    assert_allclose(whitener @ (error + np.tril(error, -1).T) @ whitener.T / 200, 0, atol=1e-4)


@pytest.mark.parametrize("size", [1e3, 1e25])
def test_far_rows_leave_float32(size):
    model = ref.gmm(2, [0] * 24)
    block = ref.typical(model, 9)
    block[4, 3] = size
    assert_allclose(model.log_density(block), ref.log_density(model, block), rtol=1e-5)
    moments = model.split(model.statistics(block, np.ones(9))[1])[1].sum(axis=0)
    rows = np.c_[block, np.ones(9)]
    assert_allclose(np.tril(moments), np.tril(rows.T @ rows), rtol=1e-7, atol=1e-7)


def test_float32_at_its_sharpest():
    factors = np.linalg.cholesky(0.9995 + 0.0005 * np.eye(24))[None]
    model = GaussianMixture(ref.gmm(1, [0]).mixture, np.arange(24), np.zeros((1, 24)), factors)
    assert model._quickest.whiteners.dtype == np.float32
    block = ref.typical(model, 200)
    assert_allclose(model.log_density(block), ref.log_density(model, block), atol=3e-4)
    block = ref.with_gaps(block, 0.15)
    assert_allclose(model.log_density(block), ref.log_density(model, block), rtol=2e-4)


def test_the_cost_of_gaps_peaks_in_the_middle():
    model = ref.gmm(4, [0] * 58)
    costs = [model.cost_with_gaps(share) for share in (0, 0.001, 0.1, 0.45, 0.8, 1)]
    assert costs[0] == costs[5] == model.cost
    assert costs[0] < costs[1] < costs[2] < costs[3] > costs[4] > costs[5]


@pytest.mark.parametrize(("k", "d"), [(1, 1), (11, 7), (2, 130)])
def test_factors_and_their_inverses(k, d):
    model = ref.gmm(k, [0] * d)
    least = np.sqrt(np.linalg.eigvalsh(model.covariances)[:, :1]) * np.ones(d)
    least *= np.resize([0.99, 1.01], k)[:, None]
    factors, clear = covariances.factorise(np.tril(model.covariances), least)
    assert_array_equal(clear, np.arange(k) % 2 == 0)
    assert_allclose(factors[clear], model.factors[clear], atol=1e-12)
    block = ref.typical(model, 3)
    assert_allclose(model.log_density(block), ref.log_density(model, block), rtol=1e-5)
    assert_allclose(model._inverse_factors, np.linalg.inv(model.factors), atol=1e-12)

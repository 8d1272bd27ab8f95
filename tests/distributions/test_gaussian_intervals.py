"""Full Gaussian mixtures on intervals, against quadrature, SciPy and rejection sampling."""

import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp

from tfde_em.distributions import normal
from tfde_em.distributions.conditional import Cells
from tfde_em.distributions.gaussian.mixture import GaussianMixture
from tfde_em.distributions.queries.posterior import Posterior
from tfde_em.encodings.column import Encoding

# Few columns take the covariance form; many points take the precision form.
SHAPES = pytest.mark.parametrize("levels", [ref.MIXED, [0, 3] + [0] * 12], ids=["few", "many"])


def nodes(low, high, count=200):
    x, weights = np.polynomial.legendre.leggauss(count)
    low, high = max(low, -9), min(high, 9)
    return low + (high - low) * (x + 1) / 2, weights * (high - low) / 2


def integrated(model, block, column, low, high):
    """The reference log density with one column integrated over an interval."""
    x, weights = nodes(low, high)
    rows = block.repeat(len(x), axis=0)
    rows[:, column] = np.tile(x, len(block))
    return logsumexp(ref.log_density(model, rows).reshape(len(block), -1), b=weights, axis=1)


def with_interval(block, column, low, high):
    return ref.replaced(block, column, low), ref.replaced(block, column, high)


def posteriors(model, lows, highs, wanted, cutoff=np.inf):
    found = model.conditionals(lows, Cells.where(wanted, cutoff), highs)
    return {column: Posterior(parts) for column, parts in found.items()}


def rounded(block, step, limit=np.inf):
    """The cells of a grid whose ends take everything beyond `limit`."""
    lows = np.clip(np.floor(block / step) * step, -limit - step, limit)
    return np.where(lows < -limit, -np.inf, lows), np.where(lows >= limit, np.inf, lows + step)


def tied(d, correlation):
    factor = np.linalg.cholesky(correlation + (1 - correlation) * np.eye(d))
    return GaussianMixture(ref.gmm(1, [0]).mixture, np.arange(d), np.zeros((1, d)), factor[None])


@pytest.mark.parametrize("width", [1e-12, 1e-4, 0.01, 0.029, 0.031, 0.5, 4, 50])
def test_truncated_moments(width):
    low = np.array([-300, -40, -8, -2, -width, -width / 2, -1e-3, 0, 0.7, 3, 12, 1e3])
    found = normal.moments(low, low + width, np.full(len(low), width))
    for start, log_mass, mean, variance in zip(low, *found, strict=True):
        reach = 40 / max(start, -start - width, 1)
        first = max(0, min(-start, width) - reach)
        x, weights = np.polynomial.legendre.leggauss(300)
        span = min(width - first, 2 * reach)
        x = first + span * (x + 1) / 2
        logs = stats.norm.logpdf(start + x) + np.log(weights * span / 2)
        shares = np.exp(logs - logsumexp(logs))
        assert log_mass == pytest.approx(logsumexp(logs), abs=1e-7)
        assert mean == pytest.approx(start + shares @ x, abs=1e-6)
        assert variance == pytest.approx(shares @ (x - shares @ x) ** 2, abs=2e-5)


@SHAPES
@pytest.mark.parametrize("ends", [(0.1, 0.4), (-1, 2), (-np.inf, -0.5), (1, np.inf), (5, 6)])
def test_points_and_one_interval_are_exact(levels, ends):
    model = ref.gmm(19, levels)
    block = ref.typical(model, 6, gaps=0.15)
    found = model.log_density(*with_interval(block, 2, *ends))
    assert_allclose(found, integrated(model, block, 2, *ends), atol=1e-6)


@SHAPES
def test_a_narrow_interval_is_its_midpoint_times_its_width(levels):
    model = ref.gmm(3, levels)
    block = ref.typical(model, 5)
    lows, highs = with_interval(block, 2, 0.3, 0.31)
    expected = integrated(model, block, 2, 0.3, 0.31)
    assert_allclose(model.log_density(lows, highs), expected, atol=2e-3)
    found = posteriors(model, lows, highs, np.ones(block.shape, bool))[2]
    assert_allclose(found.log_density(block[:, 2]), ref.cell_scores(model, block)[:, 2], atol=1e-6)


def test_diagonal_covariances_are_exact():
    model = ref.gmm(40, [0] * 6)
    scales = np.diagonal(model.factors, axis1=1, axis2=2)
    model = GaussianMixture(model.mixture, model.columns, model.means, model.factors * np.eye(6))
    lows, highs = rounded(ref.typical(model, 50, gaps=0.1), 0.5, 1.0)
    low, high = ((end[:, None] - model.means) / scales for end in (lows, highs))
    masses = np.nan_to_num(stats.norm.cdf(high) - stats.norm.cdf(low), nan=1.0).prod(axis=2)
    assert_allclose(
        model.log_density(lows, highs), np.log(masses @ model.mixture.cores.start), atol=1e-6
    )


@pytest.mark.parametrize(("step", "limit", "error"), [(0.5, np.inf, 1e-3), (1, 1, 0.03)])
def test_boxes_are_close_to_the_normal_distribution_function(step, limit, error):
    model = tied(4, 0.6)
    lows, highs = rounded(ref.typical(model, 8), step, limit)
    normal = stats.multivariate_normal(cov=model.covariances[0], seed=0, abseps=1e-9, maxpts=20000)
    expected = [normal.cdf(high, lower_limit=low) for low, high in zip(lows, highs, strict=True)]
    assert_allclose(model.log_density(lows, highs), np.log(expected), atol=error)


def test_the_boxes_of_a_grid_sum_to_one():
    model, cuts = ref.gmm(20, [0] * 3), np.arange(-7, 7, 0.7)
    lows = np.stack(np.meshgrid(cuts, cuts, cuts), axis=-1).reshape(-1, 3)
    assert np.exp(model.log_density(lows, lows + 0.7)).sum() == pytest.approx(1, abs=1e-6)


@SHAPES
def test_skipping_components_changes_nothing(levels):
    model = ref.gmm(70, levels, scale=0.2)
    block = ref.typical(model, 40, gaps=0.2)
    lows, highs = block.copy(), block.copy()
    lows[:, 2:5:2], highs[:, 2:5:2] = rounded(block[:, 2:5:2], 0.5, 1.0)
    cells = Cells.where(np.isnan(block))
    part = model.conditionals(lows, cells, highs)[0][0]
    rows = np.isnan(block[:, 0])
    assert_allclose(model.log_density(lows, highs)[rows], part.middle()[0], atol=1e-7)
    quick = model.conditionals(lows, cells._replace(cutoff=30.0), highs)[0][0]
    assert_allclose(quick.middle()[1], part.middle()[1], atol=1e-7)
    alone = [model.log_density(lows[[row]], highs[[row]])[0] for row in range(40)]
    assert_array_equal(model.log_density(lows, highs), alone)


@SHAPES
def test_conditionals_with_one_interval(levels):
    model = ref.gmm(11, levels)
    block = ref.typical(model, 4)
    block[:, 0] = np.nan
    lows, highs = with_interval(block, 2, -0.2, np.inf)
    found = posteriors(model, lows, highs, np.ones(block.shape, bool))
    own = ref.cell_scores(model, block)[:, 2]
    assert_allclose(found[2].log_density(block[:, 2]), own, atol=1e-6)
    logs = [integrated(model, ref.replaced(block, 1, c), 2, -0.2, np.inf) for c in range(3)]
    assert_allclose(found[1].probabilities().T, np.exp(logs - logsumexp(logs, axis=0)), atol=1e-6)
    x, weights = nodes(-0.2, np.inf)
    for row, mean in zip(block, found[0].mean(Encoding()).ravel(), strict=True):
        rows = ref.replaced(np.tile(row, (len(x), 1)), 2, x)
        shares = weights * np.exp(ref.log_density(model, rows))
        means = posteriors(model, rows, None, np.isnan(rows))[0].mean(Encoding()).ravel()
        assert mean == pytest.approx(shares @ means / shares.sum(), abs=1e-6)


@SHAPES
def test_an_event_given_points_and_one_interval(levels):
    """The kernel's joint Gaussian of two missing cells agrees with the one from `restrict`."""
    model = ref.gmm(11, levels)
    block = ref.typical(model, 5, gaps=0.1)
    block[:, [0, 4]] = np.nan
    lows, highs = with_interval(block, 2, -0.2, 0.3)
    event = {4: np.array([[0.0, 1.0]]), 0: np.array([[-np.inf, 0.5]])}
    found = model.log_probability(event, lows, highs)
    for low, high, log in zip(lows, highs, found, strict=True):
        given, log_evidence = model.restrict(np.array([0, 4]), low, high)
        mass = given.log_probability({1: event[4], 0: event[0]}, np.full((1, 2), np.nan))[0]
        assert log == pytest.approx(log_evidence + mass, abs=5e-3)


@SHAPES
@pytest.mark.parametrize("step", [0.1, 0.2])
def test_cells_left_out_among_intervals(levels, step):
    """The error is of the fourth order in the width."""
    model = ref.gmm(5, levels)
    block = ref.typical(model, 20)
    lows, highs = block.copy(), block.copy()
    lows[:, 2:5:2], highs[:, 2:5:2] = rounded(block[:, 2:5:2], step)
    found = posteriors(model, lows, highs, np.ones(block.shape, bool))
    for column in (0, 2, 4):
        hidden = ref.replaced(lows, column, np.nan)
        expected = posteriors(model, hidden, highs, np.isnan(hidden))[column]
        x = block[:, column]
        assert_allclose(found[column].log_density(x), expected.log_density(x), atol=8 * step**4)


@SHAPES
@pytest.mark.parametrize("scale", [0.6, 1e-5])
def test_far_intervals_are_finite_and_ordered(levels, scale):
    model = ref.gmm(20, levels, scale)
    far = np.array([10, 40, 1e3, 1e6, 1e30, 1e140])
    block = ref.typical(model, 1).repeat(len(far), axis=0)
    for ends in [(far, np.inf), (-np.inf, -far), (far, far * 1.01)]:
        lows, highs = with_interval(block, 2, *ends)
        lows[:, 4], highs[:, 4], lows[:, 0] = 0.0, np.inf, np.nan
        scores = model.log_density(lows, highs)
        assert np.isfinite(scores).all()
        assert (np.diff(scores) < 0).all()
        found = posteriors(model, lows, highs, np.ones(block.shape, bool))
        assert all(np.isfinite(found[column].mean(Encoding())).all() for column in (0, 2, 4))
        drawn = model.draw(lows, np.random.default_rng(0), highs)
        assert np.isfinite(drawn[:, 0]).all()
        for low, high in zip(lows, highs, strict=True):
            given, _ = model.restrict(np.array([0]), low, high)
            assert np.isfinite(given.log_density(np.zeros((1, 1))))


@SHAPES
@pytest.mark.parametrize("reach", [30, 1e200, np.inf])
def test_an_interval_that_holds_everything_is_a_gap(levels, reach):
    model = ref.gmm(3, levels)
    block = ref.replaced(ref.typical(model, 9), 2, np.nan)
    lows, highs = with_interval(block, 2, -reach, reach)
    assert_allclose(model.log_density(lows, highs), ref.log_density(model, block), atol=1e-8)
    found = posteriors(model, lows, highs, np.ones(block.shape, bool))
    expected = ref.cell_scores(model, block)[:, 0]
    assert_allclose(found[0].log_density(block[:, 0]), expected, atol=1e-7)


@pytest.mark.parametrize(("second", "error"), [(np.nan, 0.015), (1.5, 0.03)])
def test_draws_and_conditioning_follow_rejection_sampling(second, error):
    """One interval is exact, up to sampling noise. Two are not."""
    model, rng, highs = tied(3, 0.95), np.random.default_rng(0), np.array([np.inf, second, np.nan])
    lows = np.where(np.isnan(highs), np.nan, 0.3)
    free = rng.standard_normal((100_000, 3)) @ model.factors[0].T
    expected = free[~((free < lows) | (free > highs)).any(axis=1), 2]
    drawn = model.draw(np.tile(lows, (8000, 1)), rng, np.tile(highs, (8000, 1)))
    assert stats.ks_2samp(drawn[:, 2], expected).statistic < error
    given, log_evidence = model.restrict(np.array([2]), lows, highs)
    assert stats.ks_2samp(given.sample(20_000, rng)[:, 0], expected).statistic < error
    assert log_evidence == pytest.approx(model.log_density(lows[None], highs[None])[0], abs=1e-7)


def test_conditioning_on_an_interval_a_point_and_a_category():
    model, block = ref.gmm(4, ref.MIXED), np.full((21, 5), np.nan)
    block[:, 1], block[:, 4] = 2, 0.3
    lows, highs = with_interval(block[:1], 2, -np.inf, 0.0)
    given, log_evidence = model.restrict(np.array([3, 0]), lows[0], highs[0])
    assert log_evidence == pytest.approx(integrated(model, block[:1], 2, -np.inf, 0)[0], abs=1e-6)
    block[:, 0], block[:, 3] = np.linspace(-2, 2, 21), 1
    expected = integrated(model, block, 2, -np.inf, 0.0) - log_evidence
    assert_allclose(np.exp(given.log_density(block[:, [3, 0]].copy())), np.exp(expected), atol=2e-3)


def test_conditioning_thousands_of_nats_into_a_tail():
    model = ref.gmm(6, [0] * 3, scale=1e-2)
    block = ref.replaced(ref.typical(model, 60), 0, 4.0)
    given, log_evidence = model.restrict(np.array([1, 2]), np.array([4.0, np.nan, np.nan]))
    assert log_evidence < -5000
    expected = ref.log_density(model, block) - log_evidence
    assert_allclose(given.log_density(block[:, 1:].copy()), expected, rtol=1e-7)


def test_far_components_gain_no_weight_when_a_cell_is_divided_out():
    rng = np.random.default_rng(0)
    factors = np.tril(rng.normal(0, 0.1, (40, 4, 4)), -1) + 0.005 * np.eye(4)
    factors[0] = np.eye(4)
    means = rng.normal(size=(40, 4))
    model = GaussianMixture(ref.gmm(40, [0]).mixture, np.arange(4), means, factors)
    lows, highs = rounded(rng.normal(size=(50, 4)), 0.025)
    found = model.conditionals(lows, Cells.where(np.ones(lows.shape, bool)), highs)
    for j, (part,) in found.items():
        hidden = model.log_density(ref.replaced(lows, j, np.nan), ref.replaced(highs, j, np.nan))
        assert_allclose(part.tails(highs[:, j])[0], hidden, atol=0.1)

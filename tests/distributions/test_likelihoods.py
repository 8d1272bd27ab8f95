"""Scores against float64 references, from the bulk to the far tails."""

import numpy as np
import pytest
import reference as ref
from scipy.special import logsumexp
from scipy.stats import multivariate_normal


def test_the_gaussian_reference_is_scipys():
    model, block = ref.gmm(3, [0] * 4), ref.noise([0] * 4, 20)
    block[:, 1], seen = np.nan, [0, 2, 3]
    logs = [
        multivariate_normal(mean[seen], covariance[seen][:, seen]).logpdf(block[:, seen])
        for mean, covariance in zip(model.means, model.covariances, strict=True)
    ]
    expected = logsumexp(logs, axis=0, b=model.mixture.cores.start[:, None])
    np.testing.assert_allclose(ref.log_density(model, block), expected, rtol=1e-12)


@pytest.mark.parametrize("kind", ref.KINDS)
@pytest.mark.parametrize("scale", [0.6, 1e-2, 1e-4, 1e-5, 1e-6])
def test_scores_hold_for_components_of_any_width(kind, scale):
    model = ref.example(kind, scale=scale)
    block = np.vstack([ref.typical(model, 70), ref.noise(ref.MIXED, 30)])
    block = np.vstack([block, ref.with_gaps(block, 0.25, seed=5)])
    ref.assert_scores_close(model.log_density(block), ref.log_density(model, block))


@pytest.mark.parametrize("kind", ref.KINDS)
@pytest.mark.parametrize("scale", [0.6, 1e-4])
def test_scores_hold_far_in_the_tails(kind, scale):
    model = ref.example(kind, scale=scale)
    sizes = np.repeat([10, 30, 1e3, 1e6, 1e11, 1e12, 1e19, 1e30], 12)[:, None]
    block = ref.typical(model, len(sizes), gaps=0.15)
    far = (np.random.default_rng(3).random(block.shape) < 0.5) & (model.levels == 0)
    block = np.where(far, block * sizes, block)
    ref.assert_scores_close(model.log_density(block), ref.log_density(model, block))


@pytest.mark.parametrize("gaps", [0.0, 0.3])
@pytest.mark.parametrize("d", [2, 7])
def test_scores_hold_at_a_covariance_condition_of_1e10(d, gaps):
    model = ref.gmm(3, [0] * d, condition=1e10)
    assert np.linalg.cond(model.covariances).min() > 0.99e10
    block = np.vstack([ref.typical(model, 60, gaps), ref.noise([0] * d, 20, gaps)])
    ref.assert_scores_close(model.log_density(block), ref.log_density(model, block))


@pytest.mark.parametrize("build", [ref.train, ref.ring])
def test_scores_hold_along_a_long_chain(build):
    levels = [0, 0, 0, 4] * 50
    model = build([5] * (len(levels) + (build is ref.train)), levels, scale=0.1)
    block = ref.typical(model, 20, gaps=0.1)
    ref.assert_scores_close(model.log_density(block), ref.log_density(model, block))


@pytest.mark.parametrize("kind", ref.KINDS)
def test_a_score_does_not_depend_on_the_rows_beside_it(kind):
    model, block = ref.example(kind), ref.noise(ref.MIXED, 131, gaps=0.1)
    block[5, 0] = 1e20
    alone = [model.log_density(row[None])[0] for row in block[:12]]
    np.testing.assert_allclose(model.log_density(block)[:12], alone, rtol=1e-12)


def total_mass(model):
    """Of a distribution over a number, three levels and a number."""
    points, weights = ref.quadrature(241)
    block = np.stack(np.meshgrid(points, np.arange(3.0), points, indexing="ij"), -1).reshape(-1, 3)
    densities = np.exp(model.log_density(block)).reshape(len(points), 3, -1)
    return weights @ densities.sum(axis=1) @ weights


@pytest.mark.parametrize("kind", ref.KINDS)
def test_densities_integrate_to_one(kind):
    assert total_mass(ref.example(kind, [0, 3, 0])) == pytest.approx(1, abs=5e-5)


@pytest.mark.parametrize("kind", ref.FAMILIES)
@pytest.mark.parametrize("extra", [0, 1, 13])
def test_a_grown_distribution_is_normalised_and_near_its_parent(kind, extra):
    model = ref.example(kind, [0, 3, 0])
    grown = model.grown(model.rank + extra, np.random.default_rng(0))
    assert grown.rank == model.rank + extra
    assert total_mass(grown) == pytest.approx(1, abs=5e-5)
    block = ref.typical(model, 2000)
    assert np.mean(model.log_density(block) - grown.log_density(block)) < 0.3

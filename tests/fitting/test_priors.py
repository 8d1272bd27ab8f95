"""The priors make models that predict fresh rows."""

import numpy as np
import pytest
from densities import generator, normal
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from tfde_em import AutoDensity, CPDensity, GMMDensity, TRDensity, TTDensity
from tfde_em.kernels import shrinkage


@pytest.mark.parametrize("density", [TTDensity, TRDensity, CPDensity, GMMDensity, AutoDensity])
@pytest.mark.parametrize("n_rows", [5, 10])
@pytest.mark.filterwarnings("ignore:Some given values")
def test_intervals_from_a_few_rows_cover_fresh_values(density, n_rows):
    rng, covered = generator(), []
    for seed in range(30):
        X, fresh = np.split(rng.normal(size=(n_rows + 100, 2)), [n_rows])
        low, high = density(random_state=seed).fit(X).quantile(fresh, 0, [0.05, 0.95]).T
        covered.append(np.mean((low < fresh[:, 0]) & (fresh[:, 0] < high)))
    assert 0.8 <= np.mean(covered) <= 0.97


def test_a_column_that_is_nearly_all_gaps_keeps_its_scale():
    X = normal(200, 6)
    X[10:, 0] = np.nan
    model = GMMDensity(1, tol=None, max_iter=300, validation_fraction=None, encoding="plain")
    assert model.fit(X).scales_[0, 0] == pytest.approx(X[:10, 0].std(), rel=0.4)


def test_a_thin_direction_stays_thin_beside_wide_components():
    rng = generator()
    thin = np.array([[1, 1 - 1e-6], [1 - 1e-6, 1]])
    X = np.vstack([rng.multivariate_normal([0, 0], thin, 300), 20 + rng.normal(size=(300, 2))])
    fresh = rng.multivariate_normal([0, 0], thin, 1000)
    truth = multivariate_normal([0, 0], thin).logpdf(fresh).mean() - np.log(2)
    assert GMMDensity(2, encoding="plain", random_state=0).fit(X).score(fresh) > truth - 0.1


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("k, d", [(1, 1), (5, 3), (25, 7)])
def test_the_prior_takes_the_harmonic_mean_of_siblings(wide, k, d):
    rng = generator()
    roots, counts = rng.normal(size=(k, d, d + 2)), rng.uniform(0, 30, k)
    covariances = roots @ roots.mT
    inverses = np.tril(np.linalg.inv(np.linalg.cholesky(covariances)))
    shapes = shrinkage.new_shapes(k, d)
    if wide:
        shrinkage.find_wide_shapes(counts, inverses, shapes)
    else:
        shrinkage.find_shapes(counts, inverses, np.empty((d, d)), shapes)
    sizes = np.linalg.det(covariances) ** (1 / d)
    assert_allclose(np.exp(shapes.log_sizes), sizes)
    precisions, weights = np.linalg.inv(covariances / sizes[:, None, None]), counts / (counts + d)
    groups = [slice(0, 8), slice(8, 16), slice(16, 25)] if k == 25 else [slice(None)]
    for found, group in zip(shapes.means, [*groups, slice(None)], strict=True):
        mean = np.linalg.inv(np.average(precisions[group], 0, weights[group]))
        assert_allclose(np.tril(found), np.tril(mean), atol=1e-8)

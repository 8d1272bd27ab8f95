"""Draws follow the density, and whole-number columns' draws, quantiles and cdf agree."""

import numpy as np
import pytest
import reference as ref
from scipy.stats import chi2, kstest

from tfde_em.distributions.probabilities import normals

N_DRAWS = 40_000
GAP = np.nan


def assert_follows(model, draws, row):
    """A chi-squared test of the joint draws of a row's gaps, which include columns 0, 1 and 2."""
    nodes, weights = np.polynomial.legendre.leggauss(6)
    edges = np.array([-1.8, -1.0, -0.4, 0.2, 0.9, 1.8])
    halves = np.diff(edges)[:, None] / 2
    points, weights = (edges[:-1, None] + halves * (1 + nodes)).ravel(), (halves * weights).ravel()
    grid = np.stack(np.meshgrid(points, np.arange(3), points, indexing="ij"), -1).reshape(-1, 3)
    rows = ref.replaced(np.tile(row, (len(grid), 1)), slice(3), grid)
    densities = np.exp(ref.log_density(model, rows) - ref.log_density(model, row[None]))
    masses = densities.reshape(30, 3, 30) * weights[:, None, None] * weights
    masses = masses.reshape(5, 6, 3, 5, 6).sum(axis=(1, 4)).ravel()
    counts = np.histogramdd(draws[:, :3], [edges, np.arange(4) - 0.5, edges])[0].ravel()
    common = masses * len(draws) > 10
    counts, expected = counts[common], masses[common] * len(draws)
    counts, expected = (np.append(part, len(draws) - part.sum()) for part in (counts, expected))
    assert chi2.sf(((counts - expected) ** 2 / expected).sum(), common.sum()) > 1e-4


@pytest.mark.parametrize("kind", ref.KINDS)
def test_samples_follow_the_density(kind):
    model = ref.example(kind)
    assert_follows(model, ref.as_table(model).sample(N_DRAWS, 0), np.full(5, GAP))


@pytest.mark.parametrize("kind", ref.KINDS)
def test_joint_imputations_follow_each_rows_conditional(kind):
    model = ref.example(kind)
    rows = np.array([[GAP, GAP, GAP, 1, -0.8], [GAP, GAP, GAP, GAP, 1.1], [GAP, GAP, GAP, 0, GAP]])
    block = np.tile(rows, (N_DRAWS // 2, 1))
    draws = ref.as_table(model).impute(block, "sample", 0)
    np.testing.assert_array_equal(draws[~np.isnan(block)], block[~np.isnan(block)])
    for n, row in enumerate(rows):
        assert_follows(model, draws[n::3], row)


@pytest.mark.parametrize("kind", ref.KINDS)
def test_a_conditionals_samples_follow_it(kind):
    model, row = ref.example(kind), np.array([GAP, GAP, GAP, 1, -0.8])
    conditional = ref.as_table(model).condition({3: 1, 4: -0.8})
    assert_follows(model, conditional.sample(N_DRAWS, 0), row)
    assert_follows(model, conditional.impute(np.full((N_DRAWS, 3), GAP), "sample", 1), row)


@pytest.mark.parametrize("kind", ref.KINDS)
def test_a_marginals_samples_follow_it(kind):
    model = ref.example(kind)
    draws = ref.as_table(model).marginal([2, 1, 0]).sample(N_DRAWS, 0)
    assert_follows(model, draws[:, ::-1], np.full(5, GAP))


@pytest.mark.parametrize("kind", ["train", "ring", "cp"])
def test_draws_from_narrow_components_stay_on_one_path(kind):
    model = ref.example(kind, scale=1e-5)
    draws = ref.as_table(model).impute(ref.typical(model, 500, gaps=0.4, seed=8), "sample", 0)
    assert ref.log_density(model, draws).min() > 0


@pytest.mark.parametrize("kind", ref.KINDS)
@pytest.mark.parametrize("step", [0.1, 0.5])
@pytest.mark.parametrize("row", [[GAP] * 5, [GAP, 1, 0.3, GAP, 1]], ids=["free", "given"])
def test_a_whole_columns_draws_quantiles_and_cdf_agree(kind, step, row):
    table, row = ref.as_table(ref.example(kind), whole=[0, 4], step=step), np.array([row])
    if np.isnan(row).all():
        draws = table.sample(N_DRAWS, 0)[:, 0]
    else:
        draws = table.impute(row.repeat(N_DRAWS, axis=0), "sample", 0)[:, 0]

    def below(cells):
        return table.cdf(ref.replaced(row.repeat(len(cells), axis=0), 0, cells), 0)

    values, counts = np.unique(draws, return_counts=True)
    np.testing.assert_array_equal(values, np.rint(values))
    np.testing.assert_allclose(counts.cumsum() / N_DRAWS, below(values), atol=2 / N_DRAWS**0.5)
    levels = np.linspace(0.02, 0.98, 17)
    quantiles = table.quantile(row, 0, levels)[0]
    np.testing.assert_array_equal(quantiles, np.rint(quantiles))
    assert (below(quantiles - 1) < levels).all() and (below(quantiles) >= levels).all()
    assert table.impute(row, "median")[0, 0] == quantiles[8]


def test_the_kernels_normals_follow_box_and_muller():
    u, v = np.random.default_rng(0).random((2, 504))
    pairs = np.sqrt(-2 * np.log1p(-u)) * np.exp(2j * np.pi * (v - 0.5))
    expected = np.append(pairs.real, pairs.imag)[:1001]
    np.testing.assert_allclose(normals(1001, np.random.default_rng(0)), expected, atol=1e-8)


def test_the_kernels_normals_are_standard():
    draws = normals(400_001, np.random.default_rng(0))
    assert kstest(draws, "norm").pvalue > 0.01
    assert 10 < np.count_nonzero(np.abs(draws) > 4) < 45  # 25 are expected

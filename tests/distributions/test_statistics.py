"""Expected statistics against references, and the updates and gradients that rest on them."""

import numpy as np
import pytest
import reference as ref
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from tfde_em.distributions.base import Prior
from tfde_em.kernels import train as train_kernel
from tfde_em.kernels.simd.vectors import WIDE

SMALL_CHAINS = {
    "train of one column": lambda: ref.train([2, 3], [0]),
    "train of one category": lambda: ref.train([3, 2], [5]),
    "train of two columns": lambda: ref.train([3, 1, 4], [0, 0]),
    "train of rank one": lambda: ref.train([1, 1, 1, 1], [0, 2, 0]),
    "train with cut edges": lambda: ref.train([2, 4, 5, 3, 2], [0, 0, 3, 0], cut=0.7),
    "train with many levels": lambda: ref.train([2, 5, 7, 3], [19, 0, 40]),
    "train with cut levels": lambda: ref.train([3, 7, 9, 6, 4], [19, 2, 0, 40], cut=0.7),
    "ring with cut levels": lambda: ref.ring([3, 5, 4, 2], [19, 2, 0, 6], cut=0.5),
    "ring of one column": lambda: ref.ring([3], [0]),
    "ring of one category": lambda: ref.ring([5], [4]),
    "ring of two columns": lambda: ref.ring([2, 5], [0, 3]),
    "ring with a bond of one": lambda: ref.ring([1, 3, 2], [0, 0, 0]),
    "ring with a wide first bond": lambda: ref.ring([6, 2, 1, 3], [0, 0, 2, 0]),
    "ring with many levels": lambda: ref.ring([3, 5, 7, 2], [19, 0, 40, 0]),
}


def row_weights(count):
    return np.random.default_rng(4).choice([0.0, 0.3, 1.0, 2.5], count, p=[0.1, 0.3, 0.3, 0.3])


def check_cores(model, block, oracle):
    weights = row_weights(len(block))
    expected, *posteriors = oracle(model, block)
    scores, statistics = model.statistics(block, weights)
    ref.assert_scores_close(scores, expected)
    ref.assert_scores_close(model.log_density(block), expected)
    expected = ref.core_statistics(model.cores, block, weights, *posteriors)
    np.testing.assert_allclose(statistics, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", SMALL_CHAINS)
@pytest.mark.parametrize(("n_rows", "gaps"), [(1, 0.0), (64, 0.0), (131, 0.3)])
def test_chains_match_an_enumeration_of_their_paths(name, n_rows, gaps):
    model = SMALL_CHAINS[name]()
    check_cores(model, ref.noise(model.levels, n_rows, gaps), ref.by_enumeration)


@pytest.mark.parametrize("name", ["train with cut edges", "ring with many levels"])
def test_the_two_references_agree(name):
    model = SMALL_CHAINS[name]()
    block = ref.noise(model.levels, 9, 0.2)
    found, expected = ref.by_recursion(model, block), ref.by_enumeration(model, block)
    for a, b in zip([found[0], *found[2]], [expected[0], *expected[2]], strict=True):
        np.testing.assert_allclose(a, b, atol=1e-12)


@pytest.mark.parametrize("scale", [0.3, 1e-6])
@pytest.mark.parametrize("build", [ref.train, ref.ring])
def test_chains_match_the_recursion_at_working_sizes(build, scale):
    levels, bonds = [0, 0, 18, 0, 0, 2, 0, 0], [13, 16, 17, 9, 16, 21, 16, 12, 16]
    model = build(bonds if build is ref.train else bonds[:-1], levels, scale)
    assert model.precision == (np.float32 if scale > 0.1 else np.float64)
    check_cores(model, ref.typical(model, 77, gaps=0.15), ref.by_recursion)


def test_a_train_too_large_to_keep_its_shares():
    side = int((train_kernel._KEPT_BYTES / (4 * WIDE) / 10) ** 0.5) + 2
    model = ref.train([side, side + 1] * 7, [0, 0, 0, 5] * 3 + [0], scale=0.3, cut=0.1)
    assert model.edges(np.float32).firsts[-1] * WIDE * 4 > train_kernel._KEPT_BYTES
    check_cores(model, ref.typical(model, WIDE + 3, gaps=0.1), ref.by_recursion)


@pytest.mark.parametrize("scale", [0.03, 1e-2, 1e-6])
def test_a_ring_counts_its_doubtful_rows(scale):
    model = ref.ring([3, 2, 3, 2], [0] * 4, scale)
    block = ref.with_gaps(ref.unclosed(model, 90), 0.05)
    assert np.isnan(model._scores(block, None, model.precision)).any()
    check_cores(model, block, ref.by_enumeration)


@pytest.mark.parametrize("levels", [[0], [0, 19, 0, 2, 0], [3, 40]], ids=str)
@pytest.mark.parametrize("k", [1, 3, 19])
@pytest.mark.parametrize(("n_rows", "gaps"), [(1, 0.0), (131, 0.3)])
def test_cp_matches_the_reference(levels, k, n_rows, gaps):
    check_cores(ref.cp(k, levels), ref.noise(levels, n_rows, gaps), ref.by_components)


@pytest.mark.parametrize("levels", [[0], [0, 19, 0, 2, 0], [3, 40], [0] * 8, [0] * 17], ids=str)
@pytest.mark.parametrize(
    ("k", "n_rows", "gaps"), [(1, 1, 0), (3, 64, 0), (2, 40, 0.6), (11, 67, 0.1)]
)
def test_full_gaussians_match_the_reference(levels, k, n_rows, gaps):
    model, block, weights = ref.gmm(k, levels), ref.noise(levels, n_rows, gaps), row_weights(n_rows)
    expected, posteriors, edges = ref.by_components(model, block)
    scores, statistics = model.statistics(block, weights)
    counts, moments = model.split(statistics)
    np.testing.assert_allclose(scores, expected, atol=1e-9)
    expected = ref.core_statistics(model.mixture.cores, block, weights, posteriors, edges)
    np.testing.assert_allclose(counts, expected, atol=1e-9)
    expected = ref.gaussian_moments(model, block, posteriors * weights[:, None])
    np.testing.assert_allclose(np.tril(moments), np.tril(expected), atol=1e-6)


@pytest.mark.parametrize("kind", ref.FAMILIES)
def test_full_batch_em_never_lowers_the_likelihood(kind):
    block = ref.typical(ref.example("ensemble", seed=3), 600, gaps=0.15)
    model, weights, means = ref.example(kind), row_weights(600), []
    for _ in range(60):
        scores, statistics = model.statistics(block, weights)
        means.append(np.average(scores, weights=weights))
        model = model.maximised(statistics, Prior(np.full(5, 0.05)))
    assert np.diff(means).min() > -2e-6
    assert means[-1] > means[0] + 0.3


@pytest.mark.parametrize("kind", ref.FAMILIES)
def test_gradients_match_finite_differences(kind):
    model = ref.train([2, 3, 4, 2, 3, 2], ref.MIXED) if kind == "train" else ref.example(kind)
    block, weights, floors = ref.noise(ref.MIXED, 37, 0.2), row_weights(37), np.full(5, 1e-6)
    free, gradient = model.free(), model.gradient(model.statistics(block, weights)[1])

    def objective(point):
        return weights @ ref.log_density(model.from_free(point, floors), block)

    assert objective(free) == pytest.approx(weights @ ref.log_density(model, block))
    # The factors' upper triangles are not parameters.
    directions = np.random.default_rng(0).normal(size=(12, len(free))) * (free != 0)
    slopes = [(objective(free + 1e-6 * u) - objective(free - 1e-6 * u)) / 2e-6 for u in directions]
    np.testing.assert_allclose(directions @ gradient, slopes, rtol=1e-4, atol=1e-3)


def parameters(model):
    """The weights, means and covariances, in scikit-learn's shapes."""
    if hasattr(model, "factors"):
        return model.mixture.cores.start, model.means, model.covariances
    _, means, scales = np.concatenate(model.cores.grids, axis=2)
    return model.cores.start, means, scales**2


@pytest.mark.parametrize(("build", "shape"), [(ref.cp, "diag"), (ref.gmm, "full")])
@pytest.mark.parametrize("n_steps", [1, 8])
def test_mixtures_follow_scikit_learns_steps(build, shape, n_steps):
    model, block = build(4, [0] * 3, scale=1.0), ref.typical(ref.gmm(5, [0] * 3, seed=2), 1000)
    weights, means, covariances = parameters(model)
    peer = GaussianMixture(
        4,
        covariance_type=shape,
        tol=0,
        reg_covar=0,
        max_iter=n_steps,
        init_params="random",
        weights_init=weights,
        means_init=means,
        precisions_init=np.linalg.inv(covariances) if shape == "full" else 1 / covariances,
        random_state=0,
    )
    with pytest.warns(ConvergenceWarning):
        peer.fit(block)
    for _ in range(n_steps):
        model = model.maximised(model.statistics(block, np.ones(1000))[1], Prior(np.full(3, 1e-6)))
    expected = peer.weights_, peer.means_, peer.covariances_
    for ours, theirs in zip(parameters(model), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)

"""The M-step of cores under a prior, and trains whose dead edges are cut."""

import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose, assert_array_equal

from tfde_em import TTDensity
from tfde_em.distributions.base import Prior
from tfde_em.distributions.conditional import Cells
from tfde_em.distributions.warped import unwarped


def updated(model, block, strength=1.0, dead=0.0):
    statistics = model.statistics(block, np.ones(len(block)))[1]
    prior = Prior(np.full(block.shape[1], 1e-5), strength, dead)
    return model.maximised(statistics, prior), model.cores.structure.statistic_grids(statistics)


@pytest.mark.parametrize("levels", [1, 2, 7])
def test_levels_shrink_toward_their_states_and_those_toward_the_column(levels):
    model, (grid,) = updated(ref.train([3, 4], [levels]), ref.noise([levels], 40, gaps=0.2))
    counts = grid[1:]
    column = (counts.sum(axis=(1, 2)) + 0.5) / (counts.sum() + 0.5 * levels)
    states = counts.sum(axis=1) + 0.3 * column[:, None]
    edges = counts + 0.3 * (states / states.sum(axis=0))[:, None]
    assert_allclose(model.cores.grids[0][1:], edges / edges.sum(axis=0), rtol=1e-8)


@pytest.mark.parametrize("strength", [0.0, 1.0])
def test_only_a_prior_moves_the_mean_of_a_lone_row(strength):
    model = ref.cp(2, [0])
    model.cores.leaves(0)[:] = [[0, 9], [1, 0.1]]
    block = np.append(ref.noise([0], 50), 9.0)[:, None]
    means, scales = updated(model, block, strength)[0].cores.leaves(0)
    assert means[0] == pytest.approx(block[:-1].mean(), abs=1e-5)
    if strength:
        assert 0.1 < 9 - means[1] < 2 * scales[1]
    else:
        assert means[1] == pytest.approx(9)


def test_edges_with_too_few_rows_are_cut_from_every_kind_of_core():
    levels = [0, 2, 9, 0]
    dense = ref.train([12] * 5, levels, scale=0.05)
    block = ref.typical(dense, 20)
    model, grids = updated(dense, block, dead=0.15)
    for counts, grid in zip(grids, model.cores.grids, strict=True):
        heaviest = counts[0] == counts[0].max(axis=1, keepdims=True)
        assert_array_equal(grid[0] > 0, (counts[0] >= 0.15) | heaviest)
        assert_allclose(grid[0].sum(axis=1), 1)
    assert model.cost < dense.cost / 2
    block = np.vstack([block, ref.noise(levels, 50, gaps=0.2)])
    ref.assert_scores_close(model.log_density(block), ref.log_density(model, block))


@pytest.mark.parametrize("prior", [0, 1])
def test_a_high_rank_is_fitted_sparse_unless_by_maximum_likelihood(prior):
    X = ref.typical(ref.cp(5, [0] * 3, scale=0.05), 500)
    model = TTDensity(32, prior=prior, max_iter=5, random_state=0, n_jobs=1).fit(X)
    grids = unwarped(model.model_.distribution)[0].cores.grids
    live = np.mean([np.mean(grid[0] > 0) for grid in grids])
    assert live < 0.5 if prior else live == 1


def test_a_large_train_answers_a_few_rows_as_it_does_many():
    levels = [0, 2, 9, 0]
    model, block = ref.train([48] * 5, levels, cut=0.3), ref.noise(levels, 40, gaps=0.2)
    lows, highs = ref.widened(block, levels, [0, 0.01, 1])
    assert_array_equal(model.log_density(lows[:3], highs[:3]), model.log_density(lows, highs)[:3])
    few, many = (
        model.conditionals(rows, Cells.where(np.ones(rows.shape, bool)))[2][0].probabilities()[1]
        for rows in (block[:3], block)
    )
    assert_array_equal(few, many[:3])

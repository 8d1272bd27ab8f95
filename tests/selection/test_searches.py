"""Stacking, and the search for a train's order."""

import numpy as np
from densities import generator
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from tfde_em import TTDensity
from tfde_em.selection.candidates import prune
from tfde_em.selection.stacking import Stacking


def test_stacking_finds_the_likeliest_weights_and_drops_the_useless():
    rng = generator()
    x, weights = rng.normal(np.where(rng.random(2000) < 0.3, 3, 0)), rng.uniform(0.5, 2, 2000)
    scores = stats.norm.logpdf(x, np.array([[0], [3], [30]]))

    def mixed(share):
        return special.logsumexp(scores[:2], 0, np.array([[1 - share], [share]]))

    share = optimize.minimize_scalar(lambda share: -weights @ mixed(share), bounds=(0, 1)).x
    stacking = Stacking(scores, weights)
    assert_allclose(stacking.weights(), [1 - share, share, 0], atol=1e-4)
    assert_allclose(stacking.scores(stacking.weights()), mixed(share), atol=1e-3)
    assert stacking.choose(np.full(3, 1e-3), 3)[0].tolist() == [0, 1]
    assert stacking.choose(np.full(3, 1e-3), 1)[0].tolist() == [0]


def test_a_train_finds_an_order_that_correlation_cannot_see():
    rng = generator()
    X = rng.uniform(-1, 1, (4000, 5))
    for j in range(1, 5):
        X[:, j] = np.cos(np.pi * X[:, j - 1] * 2) * 0.8 + 0.2 * X[:, j]
    X, fresh = np.split(X[:, [2, 0, 4, 1, 3]], [3000])
    searched, linear = (TTDensity(order=o, random_state=0).fit(X) for o in ("auto", "correlation"))
    assert searched.order_.tolist() in ([1, 3, 0, 4, 2], [2, 4, 0, 3, 1])
    assert searched.score(fresh) > linear.score(fresh) + 0.2
    assert TTDensity(2, random_state=0).fit(X).order_.tolist() == linear.order_.tolist()


def test_pruning_keeps_one_of_two_equals_and_what_pays_for_itself():
    gains = np.array([5.0, 0.0, 0.5, 3.0, 3.0])

    def worth(kept):
        twins = np.isin(kept, [3, 4])
        return np.where(twins & (twins.sum() > 1), 0.1, gains[kept])

    assert prune(worth, 5, 5).tolist() == [0, 4]
    assert prune(worth, 5, 1).tolist() == [0]
    assert len(prune(lambda kept: np.zeros(len(kept)), 3, 3)) == 1

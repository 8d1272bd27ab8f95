"""A short count with an open end is seen as levels by some members, and stays open."""

import numpy as np
import pytest
from densities import generator
from numpy.testing import assert_allclose

from tfde_em import AutoDensity, Synthesizer, load

VALUES = np.arange(-2, 40)


def codes(n_rows):
    """Two columns that mostly agree on an unordered code, and a few that are higher."""
    rng = generator()
    first = rng.choice([-2, -1, 0, 2, 3], n_rows, p=[0.2, 0.2, 0.3, 0.25, 0.05])
    second = np.where(rng.random(n_rows) < 0.9, np.array([2, 0, -2, 0, -1, 3])[first + 2], 0)
    X = np.c_[first, second]
    X[:12] = np.c_[[1, 1, 1, 4, 4, 4, 4, 5, 5, 6, 6, 7], [4, 4, 5, 1, 1, 4, 4, 5, 1, 6, 7, 6]]
    return X


@pytest.fixture(scope="module")
def model():
    model = AutoDensity(random_state=0).fit(codes(3000))
    assert not any(column.closed for column in model.model_.encoder.columns)
    assert model.model_.distribution.members[0].view.binned == [0, 1]
    return model


def test_rare_neighbours_of_common_codes_stay_rare(model):
    X = codes(3000)
    for event in ({0: 1}, {0: -2, 1: 1}, {0: -2, 1: 2}, {0: -1, 1: -1}):
        share = np.all([X[:, j] == value for j, value in event.items()], axis=0).mean()
        assert model.probability(event) == pytest.approx(share, abs=0.003, rel=0.1)


def test_scores_and_events_agree_past_the_last_level(model):
    grid = np.stack(np.meshgrid(VALUES, VALUES, indexing="ij"), axis=-1)
    masses = np.exp(model.score_samples(grid.reshape(-1, 2))).reshape(grid.shape[:2])
    assert masses.sum() == pytest.approx(1, abs=2e-3)
    beyond = model.probability({0: (8, None)})
    assert 0.1 < 3000 * beyond < 2  # of as many fresh rows, about one passes the maximum
    assert beyond == pytest.approx(masses[VALUES >= 8].sum(), rel=0.1)
    mean = model.marginal([0]).describe()[0]["mean"]
    assert mean == pytest.approx(VALUES @ masses.sum(axis=1), abs=0.01)


@pytest.mark.filterwarnings("ignore:Some given values lie outside")
def test_a_conditional_past_the_last_level_draws_there(model, tmp_path):
    model.condition({0: (9, None)}).save(tmp_path / "model")
    beyond = load(tmp_path / "model")
    assert beyond.sample(500)[:, 0].min() == 9
    expected = model.probability({0: 9}) / model.probability({0: (9, None)})
    assert_allclose(beyond.probability({0: 9}), expected, rtol=1e-3)


def test_a_synthesizer_keeps_the_codes():
    X = codes(3000)
    model = Synthesizer(AutoDensity(), subject=None, random_state=0).fit(X)
    drawn = model.sample(4000, given={0: -2})
    assert np.mean(drawn[:, 1] == 2) == pytest.approx(np.mean(X[X[:, 0] == -2, 1] == 2), abs=0.03)

"""The weights of experts whose right weights are known."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.special import expit

from tfde_em.applications.classification.calibration import Calibration


def test_it_undoes_overconfidence_and_drops_noise():
    rng = np.random.default_rng(0)
    odds, noise = 2 * rng.normal(size=(2, 20_000))
    codes = (rng.random(len(odds)) < expit(odds)).astype(np.int64)
    whole = np.arange(len(odds)) % 2 == 0
    claimed = np.stack([odds * np.where(whole, 4, 2), noise])
    evidence = np.stack([0 * claimed, claimed], axis=1)
    mixture = np.stack([whole, ~whole]).astype(float)
    calibration = Calibration(evidence, mixture, codes, np.ones(len(odds)), np.full(2, 0.5))
    weights = calibration.choose(np.ones(2))
    assert_allclose(weights[0], [0.25, 0.5], rtol=0.06)
    assert not weights[1].any()

import numpy as np
import pytest

from tfde_em import AutoDensity


def test_zeros_beside_one_value_with_rounding_errors():
    rng = np.random.default_rng(0)
    errors = np.round(rng.normal(0, 20, 1600)) * np.spacing(0.085)
    x = np.where(rng.random(1600) < 0.9, 0, 0.085 + errors)
    draws = AutoDensity(0.1, random_state=0).fit(np.c_[x, rng.normal(size=1600)]).sample(5000)
    assert np.mean(np.abs(draws[:, 0] - 0.085) < 0.005) == pytest.approx(0.1, abs=0.03)

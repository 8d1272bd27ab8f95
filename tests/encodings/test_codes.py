"""A code such as -999, which several rows hold far from all the other values."""

import numpy as np
import pandas as pd
import pytest

from tfde_em import AutoDensity, GMMDensity, Imputer, Synthesizer, load

CODES = 999.0, -9999.0, -1e21, 9.96921e36


def coded(codes, share, digits=1, n_rows=1500):
    rng = np.random.default_rng(0)
    x = rng.normal(50, 10, n_rows)
    z, x = x + rng.normal(0, 3, n_rows), x.round(digits)
    return pd.DataFrame(
        {"x": np.where(rng.random(n_rows) < share, rng.choice(codes, n_rows), x), "z": z}
    )


def check_draws(drawn, real, codes):
    for code in codes:
        assert np.mean(drawn.x == code) == pytest.approx(np.mean(real.x == code), rel=0.4)
    rest, own = (each[~each.x.isin(codes)] for each in (drawn, real))
    assert rest.x.between(-30, 130).all()
    assert rest.x.std() == pytest.approx(own.x.std(), rel=0.08)
    assert rest.x.corr(rest.z) > 0.85


@pytest.mark.parametrize("code", CODES)
@pytest.mark.parametrize(("share", "digits"), [(0.01, 1), (0.6, 1), (0.1, 15)])
def test_a_draw_is_the_code_or_an_ordinary_value(code, share, digits):
    real = coded([code], share, digits)
    drawn = AutoDensity(0.3, random_state=0).fit(real).sample(20_000)
    check_draws(drawn, real, [code])
    rest = drawn.x[drawn.x != code]
    assert digits > 1 or np.array_equal(rest, rest.round(1))


def test_several_codes_at_both_ends(tmp_path):
    codes = [-9999.0, 997.0, 999.0, 1e20]
    real = coded(codes, 0.2)
    AutoDensity(0.3, random_state=0).fit(real).save(tmp_path / "model")
    model = load(tmp_path / "model")
    check_draws(model.sample(20_000), real, codes)
    assert "point mass at -9999, 997, 999, 1e+20" in str(model)
    on_the_way, ordinary = model.score_samples(pd.DataFrame({"x": [500.0, 50.0], "z": 50.0}))
    assert -np.inf < on_the_way < ordinary - 15


def test_the_chances_of_the_values_add_up_to_one():
    model = GMMDensity(2, random_state=0).fit(coded([-999.0, 999.0], 0.1, 0)[["x"]])
    chances = np.exp(model.score_samples(pd.DataFrame({"x": np.arange(-999.0, 1000)})))
    assert chances.sum() == pytest.approx(1, abs=3e-4)
    assert model.probability({"x": (900, 1000)}) == pytest.approx(chances[-1], rel=1e-3)


def test_a_far_cluster_of_values_stays_open():
    x = np.append(np.random.default_rng(0).poisson(120, 500), np.repeat([490, 493, 496], 5))
    model = AutoDensity(0.3, random_state=0).fit(x[:, None])
    assert model.probability({0: (497, None)}) > 1e-4


def test_amounts_keep_their_sign_beside_a_negative_code():
    rng = np.random.default_rng(0)
    x = np.where(rng.random(2000) < 0.05, -9999, rng.exponential(20, 2000).round())
    drawn = AutoDensity(0.3, random_state=0).fit(x[:, None]).sample(20_000)
    assert set(drawn[drawn < 0]) == {-9999}


@pytest.mark.parametrize("code", [-1e21, 1e300])
@pytest.mark.filterwarnings("ignore:Left out of the model")
def test_histories_and_fills_beside_a_vast_code(code):
    real = coded([code], 0.1, n_rows=600).assign(id=np.arange(600) // 6)
    quick = AutoDensity(0.3)
    check_draws(
        Synthesizer(quick, subject="id", random_state=0).fit(real).sample(6000), real, [code]
    )
    gappy = real.assign(x=real.x.mask(real.index % 3 == 0))
    check_draws(Imputer(subject="id", random_state=0).fit(gappy).draws(gappy, 1)[0], real, [code])

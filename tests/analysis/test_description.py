"""`describe` against closed forms and the model's own draws."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

from tfde_em import AutoDensity, CPDensity, GMMDensity, TRDensity, TTDensity

LEVELS = {"5%": 0.05, "25%": 0.25, "50%": 0.5, "75%": 0.75, "95%": 0.95}
N_DRAWS = 200_000


def margin(share):
    """How far a share of the draws may stray: at most 0.005, and 0.0022 for a share of 5%.

    By chance, one of 500 comparisons exceeds 4.5 standard errors about once in 300 runs.
    """
    return 4.5 * np.sqrt(share * (1 - share) / N_DRAWS) + 1e-9


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=800)
    return pd.DataFrame(
        {
            "kind": np.where(x + rng.normal(size=800) > 0.5, "<b>", "a"),
            "x": x,
            "rain": (rng.random(800) < 0.4) * rng.lognormal(x / 2, 0.5),
            "stars": np.array([1, 2, 5, 10])[np.digitize(x + rng.normal(size=800), [-1, 0, 1])],
            "count": rng.poisson(30, 800),
            "far": rng.normal(size=800) + 5e5 * (x > 0.7),
        }
    )


@pytest.mark.parametrize(("shift", "factor"), [(0, 1), (1e9, 1), (0, 1e-6), (0, 1e30)])
def test_a_gaussian_has_its_closed_form(shift, factor):
    X = np.random.default_rng(0).normal(size=(300, 2)) * factor + shift
    model = CPDensity(1, encoding="plain", validation_fraction=None).fit(X)
    mean, std = np.ravel(model.means_)[1], np.ravel(model.scales_)[1]
    found = model.describe()[1]
    assert found["std"] == pytest.approx(std, rel=1e-4)
    assert len(set(str(model.describe()).splitlines()[2].split()[3:])) == len(LEVELS)
    scores = [(found[key] - mean) / std for key in ("mean", *LEVELS)]
    assert_allclose(scores, [0, *norm.ppf(list(LEVELS.values()))], atol=1e-5)


@pytest.mark.parametrize("family", [TTDensity, TRDensity, CPDensity, GMMDensity, AutoDensity])
@pytest.mark.parametrize(
    "given", [{}, {"x": 0.6}, {"x": (0, 1), "rain": (None, 1), "stars": [1, 10], "kind": ["a"]}]
)
def test_it_agrees_with_draws(table, family, given):
    model = family(0.02 if family is AutoDensity else 3, random_state=0).fit(table).condition(given)
    found, draws = model.describe(), model.sample(N_DRAWS, random_state=0)
    assert list(found) == model.columns_
    shares = draws.pop("kind").value_counts(normalize=True)
    assert set(shares.index) == {level for level, share in found["kind"].items() if share}
    for level, share in shares.items():
        assert found["kind"][level] == pytest.approx(share, abs=margin(share))
    for name, values in draws.items():
        own, squares = found[name], (values - values.mean()) ** 2
        assert own["mean"] == pytest.approx(values.mean(), abs=4 * values.sem())
        assert own["std"] ** 2 == pytest.approx(squares.mean(), abs=4 * squares.sem())
        for key, level in LEVELS.items():
            assert np.mean(values < own[key]) < level + margin(level)
            assert np.mean(values <= own[key]) > level - margin(level)


def test_times_keep_their_types():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 3, 600), "D"),
            "month": pd.date_range("2020-01-01", periods=6, freq="MS")[rng.integers(0, 6, 600)],
            "wait": pd.to_timedelta(rng.gamma(9, 30, 600).astype(int), "ms"),
        }
    )
    found = CPDensity(1, validation_fraction=None, random_state=0).fit(X).describe()
    for name, values in X.items():
        own = found[name]
        assert own["mean"].dtype.kind == own["50%"].dtype.kind == values.dtype.kind
        assert abs(own["mean"] - values.mean()) < 0.03 * values.std()
        assert own["std"] / values.std() == pytest.approx(1, abs=0.03)
    assert found["day"]["50%"] == np.datetime64("2020-01-02")
    assert "2020-01-02" in str(found)


def test_it_prints_numbers_and_levels_in_one_table(table):
    found = CPDensity(1).fit(table.assign(same=2.5)).describe()
    heading, kind, *_, same = str(found).splitlines()
    assert heading.split() == ["mean", "std", *LEVELS, "likeliest", "levels"]
    assert kind.endswith(f"a {found['kind']['a']:.1%}, <b> {found['kind']['<b>']:.1%}")
    assert same.split() == ["same", "2.5", "0", *["2.5"] * 5]
    assert "<b>" not in found._repr_html_()

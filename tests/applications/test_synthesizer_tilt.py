"""Regressions on synthetic rows, under densities that are too poor to hold them."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from tfde_em import CPDensity, Synthesizer, load

PREDICTORS = ["treated", "age", "smoker"]


def study(n=3000, seed=0):
    rng = np.random.default_rng(seed)
    age, smoker = rng.normal(50, 10, n), rng.random(n) < 0.4
    treated = rng.logistic(size=n) < (age - 50) / 30 - 0.5
    gain = 3 * treated - 0.15 * age + 1.5 * smoker + rng.normal(0, 7, n)
    return pd.DataFrame({"treated": treated, "age": age, "smoker": smoker, "gain": gain})


def regression(table, predictors=PREDICTORS, weights=None):
    """The slopes of the gain, and their standard errors."""
    table = table.assign(one=1, root=1 if weights is None else np.sqrt(weights)).dropna()
    block = table[["gain", *predictors, "one"]].to_numpy(float) * table[["root"]].to_numpy()
    y, X = block[:, 0], block[:, 1:]
    slopes = np.linalg.lstsq(X, y)[0]
    errors = np.sqrt(np.var(y - X @ slopes) * np.linalg.inv(X.T @ X).diagonal())
    return slopes[:-1], errors[:-1]


def independent(table, **arguments):
    """Its density holds no link at all."""
    return Synthesizer(CPDensity(1), random_state=0).fit(table, **arguments)


@cache
def fitted():
    return independent(study())


def test_the_draws_give_the_real_coefficients():
    real, errors = regression(study())
    assert (np.abs(regression(fitted().density_.sample(60_000))[0] - real) > 4 * errors).all()
    assert (np.abs(regression(fitted().sample(60_000))[0] - real) < errors).all()


def test_given_draws_are_the_free_ones_that_lie_in_the_event():
    free, given = fitted().sample(100_000), fitted().sample(40_000, {"smoker": True})
    assert given["smoker"].all()
    smokers, errors = regression(free[free["smoker"]], PREDICTORS[:2])
    assert (np.abs(regression(given, PREDICTORS[:2])[0] - smokers) < 4 * errors).all()
    assert given["gain"].mean() == pytest.approx(free["gain"][free["smoker"]].mean(), abs=0.2)


def test_gaps_and_a_sum_keep_their_place():
    table, rng = study().round(1), np.random.default_rng(1)
    table = table.assign(before=rng.normal(80, 9, 3000).round(1))
    table["after"] = (table["before"] + table["gain"]).round(1)
    table["age"] = table["age"].mask(rng.random(3000) < np.where(table["smoker"], 0.3, 0.1))
    draws = independent(table).sample(60_000)
    assert_allclose(draws["after"], draws["before"] + draws["gain"], atol=1e-9)
    rates = [each["age"].isna().groupby(each["smoker"]).mean() for each in (draws, table)]
    assert_allclose(*rates, atol=0.02)
    real, errors = regression(table)
    assert (np.abs(regression(draws)[0] - real) < errors).all()


def test_no_draw_comes_twice():
    assert not fitted().sample(100_000).duplicated().any()


def test_a_file_keeps_the_tilt(tmp_path):
    fitted().save(tmp_path / "m")
    copies = (model.sample(50, random_state=0) for model in (fitted(), load(tmp_path / "m")))
    assert_frame_equal(*copies)


def test_survey_weights_give_draws_of_the_population():
    population, rng = study(30_000), np.random.default_rng(1)
    chances = np.where((population["gain"] > -5) == population["treated"], 0.24, 0.06)
    asked = rng.random(len(chances)) < chances
    sample, weights = population[asked], 1 / chances[asked]
    model = independent(sample, sample_weight=weights)
    weighted, errors = regression(sample, weights=weights)
    assert abs(regression(sample)[0][0] - weighted[0]) > 10 * errors[0]
    assert (np.abs(regression(model.sample(60_000))[0] - weighted) < 1.5 * errors).all()
    assert model.report(sample, sample_weight=weights)["coefficients off"] < 0.1
    assert model.report(sample)["coefficients off"] > 0.1


def test_a_table_of_frequencies_gives_its_own_shares():
    table = pd.DataFrame({"arm": [*"aabb"], "cured": [True, False] * 2})
    draws = independent(table, sample_weight=[300, 200, 200, 300]).sample(40_000)
    assert_allclose(draws.groupby("arm")["cured"].mean(), [0.6, 0.4], atol=0.02)


def test_the_report_has_the_least_squares_coefficients():
    found, (real, errors) = fitted().report(study()), regression(study())
    rows = [
        found["regressions"]["gain", name] for name in ("treated = True", "age", "smoker = True")
    ]
    assert_allclose([row["real"] for row in rows], real)
    assert_allclose([row["standard error"] for row in rows], errors, rtol=0.05)
    assert found["effects kept"] == pytest.approx(1, abs=0.1) and not found["coefficients off"]


def test_the_report_shows_draws_that_lose_an_effect():
    draws = study(seed=0).assign(gain=lambda t: t["gain"] - 2.5 * t["treated"])
    found = fitted().report(study(), draws=draws)
    worst, figures = next(iter(found["regressions"].items()))
    assert set(worst) == {"gain", "treated = True"} and figures["off by"] < -5
    assert found["coefficients off"] > 0.1 and "gain on treated = True" in repr(found)
    assert fitted().report(study(), draws=fitted().density_.sample(9000))["effects kept"] < 0.2


@pytest.mark.parametrize("n_draws", [150, 3000])
def test_fresh_rows_are_seldom_off_however_few(n_draws):
    found = [fitted().report(study(1500), draws=study(n_draws, seed)) for seed in range(1, 9)]
    misses = [row["off by"] for each in found for row in each["regressions"].values()]
    assert np.std(misses) == pytest.approx(1, abs=0.3)


def test_the_report_counts_copies_that_hide_behind_one_column():
    real, draws = study(1000), study(1000, 2)
    assert "match a real row: within" in repr(fitted().report(real, draws=draws))
    draws[:50] = real[:50]
    draws[50:150] = real[50:150].assign(gain=real["gain"] + 1000)
    found = fitted().report(real, draws=draws)
    assert [row["share"] for row in found["copies"].values()] == [0.05, 0.15]
    assert "match a real row: BEYOND" in repr(found)
    shifted = fitted().report(real, draws=real.assign(gain=real["gain"] + 5))
    assert "unlike the rows: 'gain'\n" in repr(shifted)
    with pytest.warns(UserWarning, match="of held_out are also in `real`"):
        fitted().report(real, held_out=pd.concat([real, study(1000, 1)]))
    with pytest.raises(TypeError, match="draws must be a table"):
        fitted().report(real, draws=1000)


def test_the_report_tells_copies_from_new_rows():
    real, held_out = study(1000), study(1000, 1)
    fair = fitted().report(real, held_out=held_out, draws=study(1000, 2))
    assert fair["membership"]["AUC"] == pytest.approx(0.5, abs=0.05)
    assert "within chance" in repr(fair) and "those who were: none" in repr(fair)
    blurred = real.assign(age=real["age"] + np.random.default_rng(0).normal(0, 0.01, 1000))
    copied = fitted().report(real, held_out=held_out, draws=blurred)
    assert copied["membership"]["AUC"] > 0.95 and "BEYOND chance" in repr(copied)
    guesses = copied["inference"]["smoker"]
    assert guesses["members"] > 0.95 and guesses["others"] == pytest.approx(0.52, abs=0.06)
    with pytest.raises(ValueError, match="held_out has 5 rows"):
        fitted().report(real, held_out=held_out[:5])


def test_the_report_shows_draws_that_avoid_the_real_rows():
    cells = np.random.default_rng(0).integers(8, size=(3, 2000, 4))
    real, held_out, draws = (
        pd.DataFrame(each, columns=[*"abcd"]).astype(str) + "x" for each in cells
    )
    draws = draws[~draws.sum(axis=1).isin(real.sum(axis=1))]
    found = independent(real).report(real, held_out=held_out, draws=draws)
    assert found["membership"]["AUC"] < 0.45 and "BEYOND chance" in repr(found)


def test_a_report_as_a_frame_has_every_figure():
    found = fitted().report(study(500), held_out=study(500, 1))
    figures = found.to_frame().set_index(["part", "measure"]).sort_index()
    assert figures.loc[("closeness", "closeness"), "value"].item() == found["closeness"]
    assert figures.loc[("membership", "AUC"), "value"].item() == found["membership"]["AUC"]
    assert list(figures.loc[("columns", "distance"), "item"]) == list(study(1))
    assert len(found["regressions"].to_frame()) == len(found["regressions"])

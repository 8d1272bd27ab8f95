"""Given values that lie outside the training rows are never replaced in silence."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from densities import each_density, generator, normal
from numpy.testing import assert_allclose

from tfde_em import (
    AutoDensity,
    BayesClassifier,
    Clusterer,
    CPDensity,
    GMMDensity,
    Imputer,
    Synthesizer,
)


def trend(n_days=500):
    days = np.arange(n_days)
    return pd.DataFrame({"day": days, "sales": 100 + 0.1 * days + normal(n_days, 1)[:, 0]})


def trial():
    rng = generator()
    dose, race = rng.choice([0, 10, 50, 100], 400), rng.choice(["Black", "White"], 400)
    return pd.DataFrame({"dose": dose, "race": race, "response": dose + rng.normal(size=400)})


def warns_once(pattern, call):
    with pytest.warns(UserWarning, match=pattern) as caught:
        found = call()
    assert len(caught) == 1
    return found


@each_density
@pytest.mark.parametrize("n_days", [30, 500])
def test_a_far_day_widens_the_answer(make, n_days):
    model, rows = make().fit(trend(n_days)), pd.DataFrame({"day": [20, 730, 900]})
    found = warns_once(
        "'day': 2 cells counted as missing", lambda: model.quantile(rows, "sales", [0.05, 0.95])
    )
    assert found[0, 0] < 102 < found[0, 1]
    assert_allclose(found[1:], model.quantile({}, "sales", [0.05, 0.95]).repeat(2, 0), rtol=1e-4)


@each_density
@pytest.mark.filterwarnings("ignore:Some given values")
def test_the_next_days_are_like_the_last(make):
    model, days = make().fit(trend()), pd.DataFrame({"day": np.arange(500, 550)})
    medians = model.quantile(days, "sales", 0.5)
    assert np.abs(medians - model.quantile({"day": 495}, "sales", 0.5)).max() < 4
    with pytest.warns(UserWarning, match="'day': 1 cell moved"):
        model.quantile({"day": 512}, "sales", 0.5)


@each_density
def test_a_dose_between_those_seen_is_covered(make):
    model = make().fit(trial())
    ask = lambda dose: model.quantile({"dose": dose}, "response", [0.05, 0.95])[0]  # noqa: E731
    low, high = warns_once("'dose': 1 cell counted as missing", lambda: ask(29))
    assert low < 29 < high
    assert_allclose(warns_once("moved to the nearest", lambda: ask(11)), ask(10))
    assert_allclose(ask(10 + 1e-6), ask(10))


def test_a_full_gaussian_follows_a_tail_and_says_so():
    X = normal(2000) @ [[1, 2], [0, 0.1]]
    model = GMMDensity(1).fit(X)
    found = warns_once("0: 1 cell far out, where", lambda: model.impute([[50, np.nan]]))
    assert found[0, 1] == pytest.approx(100, rel=0.01)
    assert model.impute([[3.5, np.nan]])[0, 1] == pytest.approx(7, rel=0.01)


@cache
def fitted(cls):
    model = cls(2) if cls is CPDensity else cls()
    return model.set_params(random_state=0).fit(trial(), trial()["response"] > 30)


QUERIES = {
    "probability": (CPDensity, lambda model, X: model.probability({"response": (30, None)}, X)),
    "quantile": (CPDensity, lambda model, X: model.quantile(X, "response", 0.5)),
    "cdf": (CPDensity, lambda model, X: model.cdf(X, "response")),
    "impute": (CPDensity, CPDensity.impute),
    "component": (CPDensity, CPDensity.predict),
    "transform": (Imputer, Imputer.transform),
    "intervals": (Imputer, Imputer.intervals),
    "draws": (Imputer, lambda model, X: model.draws(X, 2)),
    "class": (BayesClassifier, BayesClassifier.predict),
    "cluster": (Clusterer, Clusterer.predict),
    "membership": (Clusterer, Clusterer.predict_proba),
}


@pytest.mark.parametrize("query", QUERIES)
@pytest.mark.parametrize("n_rows", [1, 5000])
def test_every_conditional_query_names_the_cells(query, n_rows):
    (cls, ask), row = QUERIES[query], {"dose": 29, "race": "black", "response": np.nan}
    rows = row if n_rows == 1 else pd.DataFrame([row] * n_rows)
    pattern = f"'dose': {n_rows:,} cell.*'race': {n_rows:,} cell.*no level 'black'.*is 'Black'"
    warns_once(pattern, lambda: ask(fitted(cls), rows))


def test_scores_and_asked_columns_give_no_warning_and_cells_stay():
    model, row = fitted(CPDensity), {"dose": 29, "race": "black", "response": 5.0}
    assert model.score(row) < model.score(row | {"dose": 10, "race": "Black"})
    assert model.impute(row) == row
    assert model.probabilities({"race": "black"}, "race").sum() == pytest.approx(1)
    with pytest.warns(UserWarning):
        filled = model.impute(row | {"response": None})
    assert (filled["dose"], filled["race"]) == (29, "black")


def test_an_event_far_outside_is_named_too():
    model = CPDensity(8, random_state=0).fit(trend())
    given = warns_once("'day'.*missing", lambda: model.condition({"day": 730}))
    assert given.describe()["sales"]["mean"] == pytest.approx(125, abs=1)
    warns_once("'day'.*extrapolated", lambda: model.condition({"day": (700, 730)}))
    synthesizer = Synthesizer(CPDensity(8), random_state=0).fit(trend())
    rows = warns_once("'day'.*missing", lambda: synthesizer.sample(500, {"day": 730}))
    assert (rows["day"] == 730).all() and rows["sales"].std() > 10


@pytest.mark.parametrize("density", [None, GMMDensity(4)])
def test_a_classifier_is_not_sure_of_the_wrong_class_far_outside(density):
    X = generator().uniform(0, 10, (1000, 2))
    model = BayesClassifier(density, random_state=0).fit(X, X[:, 0] > X[:, 1])
    far = [[12, 30], [9, 30], [2, 30], [30, 12], [30, 9], [30, 2]]
    chances = warns_once("0: 4 cells.*1: 4 cells", lambda: model.predict_proba(far))[:, 1]
    assert chances[:3].max() < 0.6 and chances[3:].min() > 0.4
    assert chances[2] < 0.25 and chances[5] > 0.75


@pytest.mark.parametrize("n_rows", [200, 2000])
def test_a_classifier_is_seldom_sure_of_the_wrong_class_far_out_in_a_tail(n_rows):
    X, far = normal(n_rows, 2), generator().uniform(-20, 20, (3000, 2))
    far = far[np.abs(far).max(axis=1) > 8]
    model = BayesClassifier(random_state=0).fit(X, X[:, 0] > X[:, 1])
    chances = warns_once("far out, where", lambda: model.predict_proba(far))[:, 1]
    assert np.mean(np.where(far[:, 0] > far[:, 1], 1 - chances, chances) > 0.9) < 0.005


def test_a_later_date_leaves_a_classifier_its_other_columns():
    X = np.c_[np.arange(600), normal(600, 1)]
    model = BayesClassifier(random_state=0).fit(X, X[:, 1] > 0)
    chances = warns_once("Column 0", lambda: model.predict_proba([[5000, 1.5], [5000, -1.5]]))
    assert_allclose(chances[:, 1], [1, 0], atol=0.05)


def test_no_training_row_of_a_long_table_is_outside():
    X = np.c_[np.exp(2 * normal(200_000, 1)), generator().random(200_000)]
    X[-1] = 1e5, 1.01
    assert GMMDensity(1).fit(X).predict(X).shape == (200_000,)


def test_a_stream_learns_the_days_that_it_reaches():
    early, late = trend(1000)[:500], trend(1000)[500:]
    model = GMMDensity(2, random_state=0).partial_fit(early).partial_fit(late)
    assert model.quantile({"day": 900}, "sales", 0.5)[0] == pytest.approx(190, abs=3)


@pytest.mark.parametrize("seed", [3, 4])
def test_the_answer_follows_a_trend_past_a_counts_last_value(seed):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(2, 3000)
    table = pd.DataFrame({"visits": counts, "cost": 10 * counts + rng.normal(0, 3, 3000)})
    given = {"visits": counts.max() + 2}
    density, synthesizer = (kind(random_state=0).fit(table) for kind in (AutoDensity, Synthesizer))
    with pytest.warns(UserWarning, match="'visits': 1 cell far out, where"):
        assert_allclose(density.quantile(given, "cost", 0.5), 10 * given["visits"], rtol=0.15)
    with pytest.warns(UserWarning, match="'visits': 1 cell far out, where"):
        drawn = synthesizer.sample(200, given)["cost"]
    assert_allclose(drawn.median(), 10 * given["visits"], rtol=0.15)

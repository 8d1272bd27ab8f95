"""Weights set shares. They never make one row's name or value into that of many."""

import itertools

import numpy as np
import pandas as pd
import pytest
from densities import each_density, generator
from leaks import find_leaks
from numpy.testing import assert_allclose

from tfde_em import (
    AutoDensity,
    BayesClassifier,
    Clusterer,
    CPDensity,
    Imputer,
    OutlierDetector,
    TTDensity,
)
from tfde_em.data.reading import prepare_table

pytestmark = pytest.mark.filterwarnings("ignore:Left out of the model")


def people(count=200):
    rng = generator()
    return pd.DataFrame(
        {
            "name": [f"person {n:04}" for n in range(count)],
            "salary": rng.lognormal(13, 0.5, count).round().astype(int),
            "age": rng.integers(20, 70, count),
            "sex": rng.choice(["f", "m"], count),
        }
    )


each_range = pytest.mark.parametrize("low, high", [(1, 10), (50, 501)])


@each_range
@pytest.mark.parametrize("count", [12, 200])
@pytest.mark.parametrize(
    "cls", [AutoDensity, TTDensity, Imputer, OutlierDetector, BayesClassifier, Clusterer]
)
def test_survey_weights_put_nobody_in_the_file(cls, count, low, high):
    table, weights = people(count), generator(1).integers(low, high, count)
    model = cls(random_state=0).fit(table, table["age"] > 45, sample_weight=weights)
    assert model.ignored_ == ["name"] and find_leaks(model, table) == []
    assert getattr(model, "density_", model).sample(2000)["salary"].isin(table.salary).mean() < 0.01


@each_range
@pytest.mark.parametrize("columns", [["salary", "age"], ["age", "sex"], ["salary"]], ids=str)
def test_whole_weights_give_the_model_of_nearly_whole_ones(columns, low, high):
    table, weights = people()[columns], generator(1).integers(low, high, 200)
    whole, nearly = (
        CPDensity(1, random_state=0).fit(table, sample_weight=each).score_samples(table)
        for each in (weights, weights + 0.01)
    )
    assert_allclose(whole, nearly, atol=0.03)


@pytest.mark.parametrize("count", [12, 50])
def test_a_small_survey_whose_answers_all_differ_is_no_table_of_frequencies(count):
    answers, weights = (
        generator().integers(3, size=(count, 9)),
        generator(1).integers(50, 3000, count),
    )
    assert len(np.unique(answers, axis=0)) == count
    drawn = AutoDensity(random_state=0).fit(answers, sample_weight=weights).sample(2000)
    assert (drawn[:, None] == answers).all(axis=2).any(axis=1).mean() < 0.1


@pytest.mark.parametrize("repeats", [(1, 5), (1, 10), (12, 13), (5, 30)], ids=str)
def test_duplicates_do_not_make_a_name_or_a_salary_shared(repeats):
    table = people()
    repeated = table.loc[table.index.repeat(generator(1).integers(*repeats, 200))]
    model = CPDensity(2, random_state=0).fit(repeated)
    assert model.ignored_ == ["name"] and find_leaks(model, table) == []


def test_a_few_private_remarks_are_left_out():
    table = people().assign(name=[f"{n}@example.org" if n < 4 else None for n in range(200)])
    assert CPDensity(1).fit(table).ignored_ == ["name"]


def answers():
    rng = generator()
    colour = rng.choice(list("abcdefgh"), 3000, p=np.arange(1, 9) / 36)
    stars = np.where(colour < "d", rng.integers(1, 3, 3000), rng.integers(2, 6, 3000))
    return pd.DataFrame({"colour": colour, "stars": stars, "again": rng.random(3000) < stars / 6})


@each_density
@pytest.mark.parametrize("columns", [["colour"], ["stars"], ["colour", "stars", "again"]], ids=str)
def test_a_table_of_frequencies_fits_as_its_rows(make, columns):
    rows = answers()[columns]
    counts = rows.value_counts()
    table = counts.index.to_frame(index=False)
    assert prepare_table(table, counts).raw.sample.weights.sum() == 3000
    model = make().fit(table, sample_weight=counts)
    assert model.score(rows) == pytest.approx(make().fit(rows).score(rows), abs=0.05)


@pytest.mark.parametrize("scale", [0.5, 1e-4])
def test_a_table_of_shares_keeps_its_relations(scale):
    rows = answers()[["stars", "again"]]
    counts = rows.value_counts()
    model = AutoDensity(random_state=0).fit(counts.index.to_frame(), sample_weight=scale * counts)
    for stars, own in rows.groupby("stars"):
        found = model.probability({"again": True}, {"stars": stars})
        assert found == pytest.approx(own["again"].mean(), abs=0.02)


def test_a_classifier_tells_the_runs_of_an_experiment_from_cells():
    grid, rng = np.array(list(itertools.product(range(2), range(3), range(4)))), generator()
    runs, noise = np.tile(grid, (3, 1)), rng.random(72) < 0.5
    model = BayesClassifier(random_state=0).fit(runs, noise, rng.uniform(0.5, 2, 72))
    assert model.predict_proba(grid).max() < 0.8
    rates = rng.uniform(0.1, 0.9, 24)
    model.fit(runs[:48], np.arange(48) < 24, np.append(rates, 1 - rates))
    assert_allclose(model.predict_proba(grid)[:, 1], rates, atol=0.1)

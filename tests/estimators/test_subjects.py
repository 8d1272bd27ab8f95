"""A density with subject= counts people, and not their rows."""

import numpy as np
import pandas as pd
import pytest
from leaks import stored_numbers
from panels import careers, visits

from tfde_em import AutoDensity, CPDensity, GMMDensity, TRDensity, TTDensity, load
from tfde_em.data.reading import prepare_table

pytestmark = pytest.mark.filterwarnings("ignore:Left out of the model")


@pytest.mark.parametrize("kind", [GMMDensity, CPDensity, TTDensity, TRDensity])
def test_the_column_is_left_out(kind, tmp_path):
    table = careers(40, 3)
    kind(2, subject="id", max_iter=3, random_state=0).fit(table).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.subject_ == "id"
    scores = model.score_samples(table)
    np.testing.assert_array_equal(model.score_samples(table.assign(id=7)), scores)
    np.testing.assert_array_equal(model.score_samples(table.drop(columns="id")), scores)


def test_new_people_score_better_and_no_value_of_one_person_is_stored():
    table = visits(240, 6)[["id", "salary", "born", "pulse"]]
    table["salary"] += 0.37 + table.id / 100
    train, test = table[table.id < 120], table[table.id >= 120].drop(columns="id")
    model = AutoDensity(0.3, subject="id", random_state=0).fit(train)
    plain = AutoDensity(0.3, random_state=0).fit(train.drop(columns="id"))
    assert model.score_samples(test).mean() > plain.score_samples(test).mean() + 1
    assert not np.isin(train.salary, stored_numbers(model)).any()
    assert model.sample(2000).salary.isin(train.salary).mean() < 0.01


def test_intervals_allow_for_a_subjects_rows_being_alike():
    table = careers()[["id", "year", "wage"]]
    model = GMMDensity(4, subject="id", random_state=0).fit(table)

    def error(**by):
        found = model.estimate("wage", **by)
        return (found.high - found.low).mean() / 2 / 1.96

    means = table.groupby("id").wage.mean()
    assert 0.9 < error() / means.sem() < 1.3
    # A person has one row in a year.
    assert 0.9 < error(by="year") / table.groupby("year").wage.sem().mean() < 1.6


def test_bad_subjects():
    table = careers(40, 3)
    with pytest.raises(ValueError, match="nobody"):
        GMMDensity(1, subject="nobody").fit(table)
    with pytest.raises(ValueError, match="only 2 subjects by 'sex'"):
        GMMDensity(1, subject="sex").fit(table)
    table["id"] = table.id.mask(table.index < 5)
    with pytest.warns(UserWarning, match="'id' is missing in 5 rows"):
        subjects = prepare_table(table, subject="id").raw.subjects
    assert pd.Series(subjects).value_counts().eq(1).sum() == 6

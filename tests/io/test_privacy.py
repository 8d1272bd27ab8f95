"""A file, and a pickle, holds no training row and no number that only one row has."""

import copy
from functools import cache

import numpy as np
import pandas as pd
import pytest
from leaks import find_leaks, private_table, stored_numbers

from tfde_em import AutoDensity, CPDensity, GMMDensity, Imputer, TRDensity, TTDensity
from tfde_em.distributions.warped import unwarped
from tfde_em.encodings.stretches import cut

MODELS = {
    "train": TTDensity(6),
    "ring": TRDensity(3),
    "cp": CPDensity(12),
    "gmm": GMMDensity(8),
    "auto": AutoDensity(0.3),
    "imputer": Imputer(),
}


@cache
def fitted(name):
    return MODELS[name].set_params(random_state=0).fit(private_table())


@pytest.mark.parametrize("name", MODELS)
def test_a_fitted_model_keeps_nothing_of_single_rows(name):
    assert find_leaks(fitted(name), private_table()) == []


@pytest.mark.parametrize("name", ["train", "ring", "gmm", "auto"])
def test_nor_does_a_marginal_or_a_conditional(name):
    model = fitted(name)
    for part in (model.marginal(["income", "seen", "height"]), model.condition({"group": "a"})):
        assert find_leaks(part, private_table()) == []


def lone_cells():
    """Columns in which one row differs from all the others, and names as a category type."""
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"x": rng.random(1001), "few": rng.choice([1.5, 2.5, 4.0], 1001)})
    table = table.assign(zeros=0.0, constant=2.5, gaps=np.nan)
    table.iloc[3, 1:] = 3.14159265, 1234.56789, 7.7654321, 987.654321
    return table.assign(name=pd.Categorical([f"person {n:04}" for n in range(1001)]))


@pytest.mark.filterwarnings("ignore:Left out of the model")
@pytest.mark.parametrize("family", [TTDensity, CPDensity, GMMDensity])
@pytest.mark.parametrize(
    "table", [private_table()[:9], private_table()[:31], lone_cells()], ids=["9", "31", "lone"]
)
def test_nor_does_a_model_of_few_rows_or_of_lone_cells(family, table):
    assert find_leaks(family(random_state=0).fit(table), table) == []


@pytest.mark.parametrize("family", [TTDensity, TRDensity, CPDensity])
def test_a_marginal_keeps_no_parameter_of_a_dropped_column(family):
    table = private_table()[["height", "income", "group"]]
    model = family(3, max_iter=5, random_state=0).fit(table)
    cores = unwarped(model.model_.distribution)[0].cores
    for column, name in enumerate(table):
        leaves = cores.leaves(cores.structure.core_of[column])
        secret = leaves[np.round(leaves, 6) != leaves]
        assert np.isin(secret, stored_numbers(model)).all()
        marginal = model.marginal([other for other in table if other != name])
        assert not np.isin(secret, stored_numbers(marginal)).any()


def test_the_search_finds_what_is_planted():
    table = private_table().assign(name=[f"person {n:04}" for n in range(301)])
    model = fitted("cp")
    schema, encoder = model.model_.schema, model.model_.encoder
    raw = schema.read(private_table()).numbers(slice(None))
    encoded = encoder.encode_training(raw, np.arange(len(raw)))[0]
    known = set(find_leaks(model, table))
    for planted, found in [
        (float(table["income"][3]), "income raw"),
        (np.float32([table["claim"].max()]), "claim raw"),
        (table["seen"][5].value, "seen in ns"),
        (encoded[4:5, 0], "height standardised"),
        (encoded[9].astype(np.float32), "row standardised"),
        ("person 0012", "name person 0012"),
    ]:
        leaky = copy.copy(model).set_params(progress=planted)
        leaks = set(find_leaks(leaky, table)) - known
        for place in ("file", "pickle"):
            assert any(leak.startswith(f"{place}: {found}") for leak in leaks), (found, leaks)


@pytest.mark.parametrize("kind", ["lognormal", "uniform"])
def test_the_tails_do_not_give_the_outermost_rows_away(kind):
    """Knots past the rows could be solved for the last row, if they moved with it."""
    cells = np.sort(getattr(np.random.default_rng(0), kind)(size=301)) + 0.5
    found = []
    for nudge in (0, 1e-4):
        moved = np.r_[cells[0] - nudge, cells[1:-1], cells[-1] + nudge]
        encoder = GMMDensity(1).fit(moved[:, None]).model_.encoder
        latent = encoder.encode_training(moved[:, None], np.arange(301))[0][:, 0]
        column, tails = encoder.columns[0], cut(encoder.columns[0], latent, np.ones(301)).tails
        limits = (np.array([*column.covered, *column.abrupt_ends]) - column.center) / column.scale
        found.append([*limits, *(tail.edge for tail in tails), *(tail.length for tail in tails)])
    np.testing.assert_allclose(*found, atol=1e-5)

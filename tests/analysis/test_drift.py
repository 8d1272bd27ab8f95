"""`drift` by simulation, and its two-sample test against exact tails."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.stats import hypergeom, norm

from tfde_em import CPDensity, GMMDensity, TTDensity
from tfde_em.analysis.permutation import deviates


def rows(count, seed, shift=0.0):
    rng = np.random.default_rng(seed)
    x = rng.normal(shift, size=count)
    return pd.DataFrame(
        {
            "x": x,
            "y": 0.6 * x + 0.8 * rng.normal(size=count),
            "kind": np.array(list("abc"))[np.digitize(x + rng.normal(size=count), [0, 1.5])],
            "rain": (rng.random(count) < 0.3) * rng.lognormal(size=count),
            "stars": rng.integers(1, 6, count),
            "alone": np.where(rng.random(count) < 0.05, np.nan, rng.normal(size=count)),
            "flag": rng.random(count) < 0.03,
        }
    )


@pytest.fixture(scope="module")
def model():
    return GMMDensity(4, random_state=0).fit(rows(4000, 0))


def p_values(found):
    return pd.Series({name: row["p_value"] for name, row in found.items()})


@pytest.mark.parametrize(
    ("ones", "first", "second"),
    [(1, 10, 1000), (3, 20, 500), (5, 5, 5), (12, 30, 30), (200, 1000, 3000)],
)
def test_tails_of_a_count_are_near_fishers_and_never_below(ones, first, second):
    held = np.arange(min(ones, first) + 1)
    exact = hypergeom.sf(held - 1, first + second, ones, first)
    held, exact = held[exact < 0.2], exact[exact < 0.2]
    counts = np.c_[first - held, held].astype(float)
    found = deviates(np.array([0.0, 1.0]), counts, [first + second - ones, ones] - counts)
    ratios = norm.sf(found) / exact
    assert ratios.min() >= 1
    assert (ratios[(held <= min(ones, first) - 3) & (exact > 1e-20)] < 1.2).all()
    assert ratios.max() < 5  # the continuity correction is cautious at extreme odds


def test_tails_of_a_skewed_sum_are_no_smaller_than_by_enumeration():
    values = np.sort(np.random.default_rng(0).lognormal(size=14))
    first = np.array([np.isin(range(14), each) for each in itertools.combinations(range(14), 4)])
    found = 2 * norm.sf(np.abs(deviates(values, 1.0 * first, 1.0 - first)))
    for level in (0.003, 0.01, 0.05, 0.2):
        assert np.mean(found < level) <= level


@pytest.mark.parametrize("sizes", [(4, 12), (15, 400), (300, 300)])
def test_false_alarms_keep_their_rate_under_a_poor_model(sizes):
    poor = CPDensity(1, random_state=0).fit(rows(40, 0, shift=2))
    pool, step = rows(50 * sum(sizes), 1), sum(sizes)
    parts = [pool[start : start + step] for start in range(0, len(pool), step)]
    found = pd.concat(p_values(poor.drift(X[: sizes[0]], X[sizes[0] :])) for X in parts)
    assert np.mean(found < 0.05) < 0.07
    assert np.mean(found < 0.01) < 0.02


def shuffled(values):
    return np.random.default_rng(0).permutation(values)


@pytest.mark.parametrize(
    ("column", "change", "words"),
    [
        ("y", shuffled, ("weaker relation",)),
        ("kind", shuffled, ("weaker relation", "more unlikely levels")),
        ("alone", lambda v: v + 0.35, ("higher",)),
        ("alone", lambda v: v - 4, ("lower",)),
        ("alone", lambda v: v * 1.35, ("wider", "more extremes")),
        ("alone", lambda v: v * 0.7, ("narrower",)),
        ("alone", lambda v: v.mask(v.index % 10 == 0), ("more missing",)),
        ("kind", lambda v: v.mask(v.index % 25 == 0, "d"), ("new values",)),
        ("stars", lambda v: v.mask(v.index % 25 == 0, 6), ("new values",)),
        ("rain", lambda v: v.mask(v.index % 2 == 0, 0), ("lower",)),
        ("flag", lambda v: v | (v.index % 10 == 0), ("more True", "more unlikely levels")),
    ],
)
def test_a_change_is_found_and_named(model, column, change, words):
    for seed in range(1, 4):
        X = rows(600, seed)
        X[column] = change(X[column])
        found = model.drift(X, rows(600, seed + 10))
        assert found[column]["p_value"] < 1e-3
        assert found[column]["change"] in words
        unrelated = {"rain", "stars", "alone", "flag"} - {column}
        assert p_values(found)[list(unrelated)].min() > 1e-3


def test_a_column_that_only_follows_another_is_not_blamed():
    pair = TTDensity(6, random_state=0).fit(rows(8000, 0)[["x", "kind"]])
    new, old = (rows(1000, seed, shift)[["x", "kind"]] for seed, shift in ((1, 0.7), (2, 0)))
    assert abs(np.mean(new.kind == "a") - np.mean(old.kind == "a")) > 0.15
    found = pair.drift(new, old)
    assert found["x"]["p_value"] < 1e-10
    assert found["kind"]["p_value"] > 0.01


def test_size_is_in_standard_deviations(model):
    found = model.drift(rows(5000, 1).eval("alone = alone + 0.3"), rows(5000, 2))
    assert found["alone"]["size"] == pytest.approx(0.3, abs=0.05)
    assert found["stars"]["size"] < 0.06
    assert str(found).splitlines()[7].split()[::3] == ["alone", "higher"]


def test_rows_outside_a_conditionals_range_are_new_values(model):
    old, new = rows(600, 1), rows(600, 2)
    found = model.condition({"x": (0, None), "kind": ["b", "c"]}).drift(new, old.query("x > 0"))
    assert found["x"]["change"] == "new values"
    assert found["x"]["p_value"] < 1e-10
    assert p_values(found).between(0, 1).all()


def test_extreme_tables_get_finite_answers(model):
    old = rows(200, 1)
    assert (p_values(model.drift(old, old)) == 1).all()
    found = model.drift(old.assign(x=1e200, alone=np.nan, kind="z"), old)
    for name in ("x", "alone", "kind"):
        assert found[name]["p_value"] < 1e-30
        assert 1.5 < found[name]["size"] <= 2 + 1e-9
    assert p_values(model.drift({"x": 0.1}, old)).between(0, 1).all()
    with pytest.raises(ValueError, match="rain"):
        model.drift(old, old.drop(columns="rain"))


def with_values(column, values, seed):
    """600 rows, of which every tenth holds one of these values."""
    X = rows(600, seed)
    X[column] = X[column].astype(object if column == "kind" else float)
    X.loc[::10, column] = np.random.default_rng(seed).choice(values, 60)
    return X


@pytest.mark.parametrize(
    ("column", "before", "after"),
    [
        ("kind", ["d"], ["e"]),
        ("kind", list("defg"), list("hijk")),
        ("stars", [6], [7]),
        ("stars", [2.2], [2.4]),
        ("rain", [-999], [-998]),
        ("rain", -np.linspace(1, 2, 10_000), -np.linspace(3, 9, 10_000)),
    ],
)
def test_other_new_values_than_the_references(model, column, before, after):
    found = model.drift(with_values(column, after, 1), with_values(column, before, 2))[column]
    assert found["p_value"] < 1e-8 and found["change"] == "other new values"
    # As for any indicator that rises from 0 to a tenth: 0.1 / sqrt(0.05 * 0.95).
    assert 0.3 < found["size"] < 0.7


@pytest.mark.parametrize(
    ("column", "values"),
    [("kind", list("def")), ("kind", [f"k{i}" for i in range(500)]), ("stars", [0, 2.5, 6, 9])],
)
def test_the_same_new_values_raise_no_more_false_alarms(model, column, values):
    tables = [with_values(column, values, seed)[:200] for seed in range(160)]
    pairs = zip(tables[::2], tables[1::2], strict=True)
    assert np.mean([model.drift(*pair)[column]["p_value"] < 0.05 for pair in pairs]) < 0.08


def test_a_new_value_is_the_same_in_any_type_of_table():
    codes = pd.DataFrame({"code": np.arange(300) % 3, "rate": np.arange(300) % 4 / 10})
    fitted = CPDensity(1, categorical="code").fit(codes)
    old = codes.assign(code=7, rate=0.17)
    found = fitted.drift(old.astype("float32")[["rate", "code"]], old)
    assert (p_values(found) == 1).all()


@pytest.mark.parametrize("column", ["rate", "stars", "rain"])
def test_a_rounding_error_is_no_change(column):
    def table(count, seed):
        rates = np.random.default_rng([seed, 1]).choice([0.015, 0.02, 0.0375, 0.05], count)
        return rows(count, seed).assign(rate=rates)

    fitted = GMMDensity(2, random_state=0).fit(table(2000, 0))
    new, old = table(2000, 1), table(2000, 2)
    for error in (1e-6, -1e-6):
        found = fitted.drift(new.assign(**{column: new[column] + error}), old)[column]
        assert found["size"] < 0.1 and found["p_value"] > 0.01
    assert fitted.drift(new.assign(rate=new["rate"] + 0.002), old)["rate"]["size"] > 1.9

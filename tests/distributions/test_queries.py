"""Every query against ratios and quadratures of the reference density, and their identities."""

import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

from tfde_em.distributions.ensemble import Ensemble

NUMERIC, CATEGORICAL = [0, 2, 4], [1, 3]
LEVELS = np.array([0.5, 0.001, 0.2, 0.9, 0.999])


@pytest.fixture(params=ref.KINDS)
def model(request):
    return ref.example(request.param)


@pytest.fixture
def table(model):
    return ref.as_table(model)


@pytest.fixture
def block(model):
    rows = ref.typical(model, 37, gaps=0.3)
    rows[0], rows[1] = np.nan, ref.typical(model, 1)
    return rows


def test_probabilities_and_modes(model, table, block):
    for column in CATEGORICAL:
        expected = ref.conditional(model, block, column, np.arange(model.levels[column]))
        assert_allclose(table.probabilities(block, column), expected, atol=2e-5)
        modes = np.where(np.isnan(block[:, column]), expected.argmax(axis=1), block[:, column])
        for strategy in ("mean", "median"):
            assert_array_equal(table.impute(block, strategy)[:, column], modes)


def test_imputed_means(model, table, block):
    filled, (points, weights) = table.impute(block), ref.quadrature(201)
    assert_array_equal(filled[~np.isnan(block)], block[~np.isnan(block)])
    for column in NUMERIC:
        gaps = np.isnan(block[:, column])
        expected = ref.conditional(model, block[gaps], column, points) @ (points * weights)
        assert_allclose(filled[gaps, column], expected, atol=5e-5)


@pytest.mark.parametrize("column", NUMERIC)
def test_tails_against_quadrature(model, table, block, column):
    block = block[:9]
    functions, x = ref.distribution_functions(model, block, column), block[:, column]

    def below(points):
        return np.array([function(at) for function, at in zip(functions, points, strict=True)])

    assert_allclose(table.cdf(block, column), below(x), atol=2e-5)
    assert_allclose(below(table.quantile(block, column, LEVELS)) - LEVELS, 0, atol=2e-5)
    assert_allclose(below(table.impute(block, "median")[:, column])[np.isnan(x)], 0.5, atol=2e-5)
    tails = 2 * np.minimum(below(x), 1 - below(x))
    assert_allclose(np.exp(-table.surprise(block)[:, column]), tails, atol=4e-5)


def test_a_categorys_surprise_counts_the_levels_no_likelier(model, table, block):
    block = block[~np.isnan(block[:, 1])]
    chances = ref.conditional(model, block, 1, np.arange(3))
    expected = [
        row[row <= row[int(own)]].sum() for row, own in zip(chances, block[:, 1], strict=True)
    ]
    assert_allclose(np.exp(-table.surprise(block)[:, 1]), expected, atol=2e-5)


@pytest.mark.parametrize("build", [ref.cp, ref.gmm])
def test_surprise_keeps_its_digits_far_out(build):
    model, z = build(1, [0]), np.array([-30.0, -8, 0.1, 8, 30])
    mean, scale = (model.means, model.factors) if build is ref.gmm else model.cores.leaves(0)
    found = ref.as_table(model).surprise(mean.item() + scale.item() * z[:, None])[:, 0]
    assert_allclose(found, -np.log(2) - norm.logsf(np.abs(z)), rtol=1e-6)


@pytest.mark.parametrize("kind", ref.KINDS)
@pytest.mark.parametrize("scale", [0.6, 0.05, 1e-2, 1e-4])
def test_cell_scores_and_probabilities_for_components_of_any_width(kind, scale):
    model = ref.example(kind, scale=scale)
    block = np.vstack([ref.typical(model, 30, 0.2), ref.noise(ref.MIXED, 70, 0.1)])
    table, expected = ref.as_table(model), ref.cell_scores(model, block)
    ref.assert_scores_close(table.score_cells(block), expected)
    expected = ref.conditional(model, block, 1, np.arange(3))
    assert_allclose(table.probabilities(block, 1), expected, atol=1e-4)


@pytest.mark.parametrize("scale", [0.03, 1e-2, 1e-6])
def test_a_ring_scores_the_cells_of_its_doubtful_rows(scale):
    model = ref.ring([3, 2, 3, 2], [0] * 4, scale)
    block = ref.with_gaps(ref.unclosed(model, 90), 0.05)
    assert np.isnan(model._scores(block, None, model.precision)).any()
    ref.assert_scores_close(ref.as_table(model).score_cells(block), ref.cell_scores(model, block))


@pytest.mark.parametrize("size", [30, 1e3, 1e6, 1e30])
def test_a_far_cell_is_scored_given_the_rest(model, table, block, size):
    block[:, 2] = size
    ref.assert_scores_close(table.score_cells(block)[:, 2], ref.cell_scores(model, block)[:, 2])


def test_cell_scores_at_a_covariance_condition_of_1e10():
    model = ref.gmm(3, [0] * 5, condition=1e10)
    block = ref.typical(model, 60, gaps=0.2)
    ref.assert_scores_close(ref.as_table(model).score_cells(block), ref.cell_scores(model, block))


@pytest.mark.parametrize("kind", ref.FAMILIES)
@pytest.mark.parametrize("levels", [[0], [19], [0, 0], [3, 19]], ids=str)
def test_queries_on_one_and_two_columns(kind, levels):
    model, block = ref.example(kind, levels), ref.noise(levels, 21, gaps=0.3)
    table = ref.as_table(model)
    ref.assert_scores_close(table.score_cells(block), ref.cell_scores(model, block))
    for filled in (table.impute(block), table.impute(block, "sample"), table.sample(3)):
        assert np.isfinite(filled).all()
    ref.assert_scores_close(
        table.marginal([0]).score_samples(block[:, :1]), given(model, block, [0])
    )


def given(model, block, keep, evidence=None):
    """The reference log density of the columns `keep` given a mapping of cells."""
    rows = np.full(block.shape, np.nan)
    for column, cell in (evidence or {}).items():
        rows[:, column] = cell
    rest = ref.log_density(model, rows)
    rows[:, keep] = block[:, keep]
    return ref.log_density(model, rows) - rest


@pytest.mark.parametrize("keep", [[2], [3], [4, 1, 0], [3, 1], [4, 3, 2, 1, 0]], ids=str)
def test_marginals(model, table, block, keep):
    marginal, hidden = table.marginal(keep), np.full(block.shape, np.nan)
    hidden[:, keep] = block[:, keep]
    ref.assert_scores_close(marginal.score_samples(block[:, keep]), given(model, block, keep))
    expected = ref.cell_scores(model, hidden)[:, keep]
    ref.assert_scores_close(marginal.score_cells(block[:, keep]), expected)
    assert_allclose(marginal.impute(block[:, keep]), table.impute(hidden)[:, keep], atol=5e-5)


@pytest.mark.parametrize(
    "evidence",
    [{}, {0: 0.4}, {1: 2}, {4: -1.2, 3: 0}, {0: 1.0, 2: -0.5, 4: 0.1}, {2: 9.0}],
    ids=str,
)
def test_conditionals(model, table, block, evidence):
    keep = [column for column in range(5) if column not in evidence]
    conditional, expected = table.condition(evidence), given(model, block, keep, evidence)
    ref.assert_scores_close(conditional.score_samples(block[:, keep]), expected)
    block[:, list(evidence)] = list(evidence.values())
    expected = ref.cell_scores(model, block)[:, keep]
    ref.assert_scores_close(conditional.score_cells(block[:, keep]), expected)


@pytest.mark.parametrize("kind", ref.KINDS)
def test_a_conditional_is_exact_thousands_of_nats_into_a_tail(kind):
    model = ref.example(kind, scale=1e-2)
    block = ref.typical(model, 300, gaps=0.1)
    evidence = {0: np.nanmax(block[:, 0])}
    found = ref.as_table(model).condition(evidence).score_samples(block[:, 1:])
    expected = given(model, block, [1, 2, 3, 4], evidence)
    ref.assert_scores_close(found, expected)


def test_a_member_of_no_weight_changes_nothing():
    first, block = ref.example("train"), ref.noise(ref.MIXED, 9, gaps=0.3)
    table = ref.as_table(Ensemble.weighted((ref.example("cp"), first), np.array([0.0, 1.0])))
    ref.assert_scores_close(table.score_samples(block), ref.log_density(first, block))
    ref.assert_scores_close(table.score_cells(block), ref.cell_scores(first, block))


def test_the_chain_rule(model, table):
    rng = np.random.default_rng(0)
    for row in ref.typical(model, 3):
        order, total = rng.permutation(5).tolist(), 0.0
        remaining, rest = table, list(range(5))
        for column in order:
            position = rest.index(column)
            total += remaining.marginal([position]).score_samples([[row[column]]])[0]
            rest.remove(column)
            remaining = remaining.condition({position: row[column]}) if rest else None
        ref.assert_scores_close(total, table.score_samples(row[None])[0])


@pytest.mark.parametrize("kind", ref.KINDS)
@pytest.mark.parametrize("scale", [0.6, 1e-3])
def test_cdf_inverts_quantile(kind, scale):
    model = ref.example(kind, scale=scale)
    table, block = ref.as_table(model), ref.typical(model, 70, gaps=0.5)
    levels = np.array([1e-9, 0.01, 0.3, 0.5, 0.95, 1 - 1e-6])
    for column in NUMERIC:
        for level, cells in zip(levels, table.quantile(block, column, levels).T, strict=True):
            found = table.cdf(ref.replaced(block, column, cells), column)
            assert_allclose(found, level, rtol=0, atol=1e-4 * min(level, 1 - level))


def test_a_marginal_of_a_marginal(table, block):
    twice, once = table.marginal([4, 0, 1, 2]).marginal([2, 0]), table.marginal([1, 4])
    cells = block[:, [1, 4]]
    ref.assert_scores_close(twice.score_samples(cells), once.score_samples(cells))


def test_condition_and_marginal_commute(model, table, block):
    expected = given(model, block, [4, 1], {2: 0.7})
    first = table.condition({2: 0.7}).marginal([3, 1])
    second = table.marginal([4, 2, 1]).condition({1: 0.7})
    for distribution in (first, second):
        ref.assert_scores_close(distribution.score_samples(block[:, [4, 1]]), expected)


def answers(table, block, numeric, categorical):
    """Every query's result, without the cells that are NaN by definition."""
    seen = ~np.isnan(block)
    yield from (table.score_samples(block), table.probabilities(block, categorical))
    yield from (table.score_cells(block)[seen], table.surprise(block)[seen])
    yield from (table.impute(block, strategy) for strategy in ("mean", "median", "sample"))
    yield from (table.quantile(block, numeric, LEVELS), table.sample(20))
    yield table.cdf(block, numeric)[seen[:, numeric]]


@pytest.mark.parametrize("kind", ref.KINDS)
@pytest.mark.parametrize("scale", [0.6, 1e-5])
@pytest.mark.parametrize("size", [1e3, 1e30, -1e200])
def test_every_query_is_finite_on_vast_cells(kind, scale, size):
    model = ref.example(kind, scale=scale)
    table, block = ref.as_table(model, whole=[4]), ref.typical(model, 24, gaps=0.25)
    block[::2, 0], block[::3, 2], block[::4, 4] = size, -size, size
    found = [*answers(table, block, 2, 1), *answers(table, block, 4, 3)]
    found += answers(table.condition({0: size}), block[:, 1:], 1, 0)
    assert [n for n, answer in enumerate(found) if not np.isfinite(answer).all()] == []


def test_scores_fall_with_distance(table):
    block = np.tile([0.0, 1, 0, 1, 0], (5, 1))
    block[:, 0] = [1e2, 1e3, 1e6, 1e30, 1e200]
    for scores in (table.score_samples(block), table.score_cells(block)[:, 0]):
        assert (np.diff(scores) < 0).all()
    assert (np.diff(table.surprise(block)[:, 0]) >= 0).all()


@pytest.mark.parametrize("kind", ["train", "cp", "gmm", "ensemble"])
def test_quantiles_of_many_components_invert_the_whole_distribution_function(kind):
    """Light components are dropped for quantiles, and never for `cdf`."""
    levels = np.array([0, 3, 0, 0])
    models = {
        "train": ref.train([9] * 5, levels, 0.1),
        "cp": ref.cp(150, levels, 0.1),
        "gmm": ref.gmm(70, levels, 0.1),
    }
    model = models.get(kind) or Ensemble.weighted(models.values(), np.array([0.98, 0.01, 0.01]))
    table, block = ref.as_table(model), ref.typical(model, 20, gaps=0.2)
    asked = np.array([1e-9, 0.01, 0.5, 0.9])
    for level, cells in zip(asked, table.quantile(block, 2, asked).T, strict=True):
        assert_allclose(table.cdf(ref.replaced(block, 2, cells), 2), level, rtol=1e-5)

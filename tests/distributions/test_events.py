"""Events on small random distributions, against quadrature and against the whole's own draws."""

import itertools
import pickle

import numpy as np
import pytest
import reference
from model_files import round_trip
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad
from scipy.special import log_ndtr, logsumexp
from scipy.stats import norm

from tfde_em import AutoDensity, GMMDensity, load
from tfde_em.distributions.gaussian import boxes
from tfde_em.distributions.gaussian.boxes import Boxes
from tfde_em.distributions.gaussian.mixture import GaussianMixture
from tfde_em.distributions.queries.truncated import Truncated

NAN = np.nan
each_kind = pytest.mark.parametrize("kind", reference.KINDS)
# Columns 0 and 4 are continuous, 2 is whole in steps of half a scale, and 1 and 3 have levels.
EVENT = {0: (-0.5, 1.2), 1: [0.0, 2.0], 2: [-2, 0, 1, 3]}
NODES, WEIGHTS = np.polynomial.legendre.leggauss(24)


def table(kind):
    return reference.as_table(reference.example(kind), whole=[2], step=0.5)


def error(kind):
    """The relative error allowed."""
    return 5e-3 if "gmm" in kind or kind == "ensemble" else 1e-4


def inside(rows, event):
    tests = [
        np.isin(rows[:, j], asked)
        if isinstance(asked, list)
        else (rows[:, j] >= asked[0]) & (rows[:, j] <= asked[1])
        for j, asked in event.items()
    ]
    return np.all(tests, axis=0)


def points(event, row=(NAN,) * 5):
    """Rows that cover an event, and the weights that integrate over it."""
    axes = [
        [(value, 1.0) for value in asked]
        if isinstance(asked, list)
        else list(zip(np.interp(NODES, [-1, 1], asked), WEIGHTS * np.ptp(asked) / 2, strict=True))
        for asked in event.values()
    ]
    grid = np.array(list(itertools.product(*axes)))
    rows = np.tile(np.array(row, float), (len(grid), 1))
    rows[:, list(event)] = grid[..., 0]
    return rows, grid[..., 1].prod(axis=1)


def integral(model, event, row=(NAN,) * 5):
    rows, weights = points(event, row)
    return np.exp(model.score_samples(rows)) @ weights


@each_kind
@pytest.mark.parametrize(
    "event",
    [
        EVENT,
        {1: [2.0]},
        {4: (0.1, 0.7)},
        {0: (-1, 0), 4: (0, 2), 3: [1.0]},
        {0: (4, 5), 4: (-5, -4)},
    ],
    ids=["mixed", "level", "range", "ranges", "rare"],
)
def test_probability_is_the_integral_of_the_density(kind, event):
    model = table(kind)
    assert model.probability(event) == pytest.approx(integral(model, event), error(kind), 0)


@each_kind
@pytest.mark.parametrize(
    "event", [EVENT, {0: (0.2, 1.5)}, {0: (-1, 0), 4: (0, 2)}, {1: [0.0, 1.0]}]
)
def test_probability_given_rows(kind, event):
    model = table(kind)
    rows = reference.with_gaps(model.sample(40, random_state=0), 0.3)
    others = rows.copy()
    others[:, list(event)] = NAN
    truth = [integral(model, event, row) for row in others] / np.exp(model.score_samples(others))
    found = model.probability(event, rows)
    assert_allclose(found, truth, error(kind), 1e-3 * error(kind))
    assert_allclose(model.probability(event, rows[:1]), found[:1], 1e-4)


@each_kind
def test_scores_are_the_whole_s_over_the_event_s_probability(kind):
    model = table(kind)
    given, mass = model.condition(EVENT), integral(model, EVENT)
    rows = reference.with_gaps(given.sample(30, random_state=0), 0.4)
    rows[0] = NAN
    truth = [
        integral(model, own, row) if own else np.exp(model.score_samples([row])[0])
        for row in rows
        for own in [{j: asked for j, asked in EVENT.items() if np.isnan(row[j])}]
    ]
    assert_allclose(given.score_samples(rows), np.log(truth / mass), atol=error(kind))
    outside = [[1.3, 0, 0, 0, 0], [0, 1, 0, 0, 0], [0, 0, 2, 0, NAN], [-9, NAN, NAN, NAN, NAN]]
    assert_array_equal(given.score_samples(outside), -np.inf)
    assert_array_equal(given.score_cells(outside)[range(4), [0, 1, 2, 0]], -np.inf)
    assert_array_equal(given.surprise(outside)[range(4), [0, 1, 2, 0]], np.inf)


@each_kind
def test_cell_scores_are_ratios_of_row_scores(kind):
    given = table(kind).condition(EVENT)
    rows = reference.with_gaps(given.sample(30, random_state=0), 0.4)
    if error(kind) > 1e-4:
        # Full Gaussians match an observed wide cell by its moments, so there the two may differ.
        rows[:, 2] = NAN
    found = given.score_cells(rows)
    for j in range(5):
        without = np.where(np.arange(5) == j, NAN, rows)
        truth = given.score_samples(rows) - given.score_samples(without)
        assert_allclose(
            found[:, j], np.where(np.isnan(rows[:, j]), NAN, truth), atol=4 * error(kind)
        )


def same_distribution(first, second):
    """Each column, and each pair's sum, passes a Kolmogorov-Smirnov test at about 1e-5."""
    limit = 2.5 * np.sqrt(1 / len(first) + 1 / len(second))
    for i, j in itertools.combinations_with_replacement(range(first.shape[1]), 2):
        a, b = (np.sort(rows[:, i] + rows[:, j]) for rows in (first, second))
        places = b[:: len(b) // 100]
        shares = [each.searchsorted(places, "right") / len(each) for each in (a, b)]
        assert np.abs(shares[0] - shares[1]).max() < limit


@each_kind
def test_every_query_agrees_with_the_draws_that_fall_in_the_event(kind):
    model = table(kind)
    draws = model.sample(150_000, random_state=0)
    kept, given = draws[inside(draws, EVENT)], model.condition(EVENT)
    slack, empty = 4 / np.sqrt(len(kept)), np.full((1, 5), NAN)
    assert model.probability(EVENT) == pytest.approx(len(kept) / len(draws), slack)

    own = given.sample(20_000, random_state=1)
    assert inside(own, EVENT).all()
    same_distribution(own, kept)
    same_distribution(given.marginal([4, 0]).sample(20_000, random_state=1), kept[:, [4, 0]])
    filled = given.impute(reference.with_gaps(own[:3000], 0.6), "sample", random_state=2)
    assert inside(filled, EVENT).all()
    same_distribution(filled, kept)

    means = given.impute(empty)[0]
    assert (np.abs(means - kept.mean(axis=0)) < slack * kept.std(axis=0))[[0, 2, 4]].all()
    assert_allclose(
        given.probabilities(empty, 1)[0],
        np.bincount(kept[:, 1].astype(int)) / len(kept),
        atol=slack,
    )
    for j, part in ((0, given), (4, given), (4, given.marginal([4]))):
        k, row = (j, empty) if part is given else (0, empty[:, :1])
        levels = [0.1, 0.5, 0.9]
        found = part.quantile(row, k, levels)[0]
        assert_allclose((kept[:, j, None] <= found).mean(axis=0), levels, atol=slack / 2)
        rows = row.repeat(3, axis=0)
        rows[:, k] = found
        assert_allclose(part.cdf(rows, k), levels, atol=1e-6)
    assert_array_equal(given.quantile(empty, 0, [0, 1]), [EVENT[0]])
    assert_array_equal(given.quantile(empty, 2, [0, 1]), [[-2, 3]])


@each_kind
def test_means_and_quantiles_in_rows_with_different_gaps(kind):
    given = table(kind).condition(EVENT)
    rows = reference.with_gaps(given.sample(8, random_state=0), 0.5)
    rows[:, 0] = NAN
    means, medians = given.impute(rows)[:, 0], given.quantile(rows, 0, 0.5)
    for row, mean, median in zip(rows, means, medians, strict=True):
        grid, weights = points({0: EVENT[0]}, row)
        weights *= np.exp(given.score_samples(grid))
        assert mean == pytest.approx(np.average(grid[:, 0], weights=weights), abs=error(kind))
        below = integral(given, {0: (EVENT[0][0], median)}, row) / weights.sum()
        assert below == pytest.approx(0.5, abs=error(kind))


@each_kind
def test_conditioning_composes(kind):
    model, more = table(kind), {0: (0.3, 9), 4: (None, 0.5), 1: [1.0, 2.0]}
    both = EVENT | {0: (0.3, 1.2), 4: (None, 0.5), 1: [2.0]}
    given, at_once = model.condition(EVENT), model.condition(both)
    ratio = model.probability(both) / model.probability(EVENT)
    assert given.probability(more) == pytest.approx(ratio, error(kind))
    rows = reference.with_gaps(at_once.sample(10, random_state=0), 0.4)
    assert_allclose(
        given.condition(more).score_samples(rows), at_once.score_samples(rows), atol=error(kind)
    )
    rows[:, 0], rows[0, 1:] = 0.7, NAN
    scores = given.score_samples(rows)
    for part in (given.condition({0: 0.7}), model.condition(EVENT | {0: 0.7})):
        assert_allclose(part.score_samples(rows[:, 1:]), scores - scores[0], atol=error(kind))
    rows[:, :3] = NAN
    assert_allclose(
        given.marginal([4, 3]).score_samples(rows[:, [4, 3]]),
        given.score_samples(rows),
        atol=error(kind),
    )


@each_kind
def test_a_conditional_survives_a_file_and_a_pickle(kind, tmp_path):
    given = table(kind).condition(EVENT | {4: (None, 1)}).marginal([4, 1, 2, 3])
    rows = reference.with_gaps(given.sample(10, random_state=0), 0.4)
    rows[0, 0] = 2.0
    given.save(tmp_path / "given.tfde")
    for copy in (load(tmp_path / "given.tfde"), pickle.loads(pickle.dumps(given))):
        assert_array_equal(copy.score_samples(rows), given.score_samples(rows))
        assert_array_equal(copy.sample(5, random_state=0), given.sample(5, random_state=0))


@each_kind
@pytest.mark.parametrize("asked", [(7, 9), (60, 61), (0.3, 0.3 + 1e-9)])
def test_far_and_narrow_ranges(kind, asked):
    given = table(kind).condition({0: asked, 4: (None, -1)})
    draws = given.sample(2000, random_state=0)
    assert inside(draws, {0: asked, 4: (-np.inf, -1)}).all()
    assert np.isfinite(given.score_samples(draws[:50])).all()
    empty = np.full((1, 5), NAN)
    median = given.quantile(empty, 0, 0.5)[0]
    assert (draws[:, 0] <= median).mean() == pytest.approx(0.5, abs=0.05)
    assert abs(given.impute(empty)[0, 0] - draws[:, 0].mean()) < 0.1 * draws[:, 0].std()


def one_factor(loadings):
    """A Gaussian whose cells are independent given one standard normal."""
    covariance = np.outer(loadings, loadings) + np.diag(1 - loadings**2)
    d, mixture = len(loadings), reference.cp(1, [], columns=np.empty(0, np.int64))
    factors = np.linalg.cholesky(covariance)[None]
    return reference.as_table(GaussianMixture(mixture, np.arange(d), np.zeros((1, d)), factors))


@pytest.mark.parametrize("seed", range(24))
def test_a_gaussian_box_is_within_the_stated_error(seed):
    rng = np.random.default_rng(seed)
    d = [2, 3, 5, 10][seed % 4]
    loadings = rng.choice([-1, 1], d) * (1 - np.geomspace(0.002, 0.9, 20)[rng.integers(20, size=d)])
    lows = rng.normal(size=d) * [0.3, 1.0][seed // 12] + loadings * rng.uniform(-2, 5)
    highs = lows + rng.choice([0.1, 1.0, np.inf], d)
    factor = np.linspace(-15, 15, 3001)[:, None]
    logs = reference.log_mass(lows, highs, loadings * factor, np.sqrt(1 - loadings**2))
    truth = logsumexp(logs.sum(axis=1) + norm.logpdf(factor[:, 0])) + np.log(0.01)
    event = dict(enumerate(zip(lows, highs, strict=True)))
    found = one_factor(loadings).probability(event)
    assert found == pytest.approx(np.exp(truth), 5e-3, 0) and found > 0
    assert found == one_factor(loadings).probability(event)


def test_boxes_of_nearly_collinear_columns():
    model, rng = one_factor(np.sqrt([1 - 1e-10] * 2)), np.random.default_rng(0)
    for low, cut, high in np.sort(rng.normal(size=(200, 3))):
        found = model.probability({0: (low, high), 1: (cut, None)})
        assert found == pytest.approx(norm.cdf(high) - norm.cdf(cut), 5e-3, 1e-5)


def log_integral(model, event, row):
    """Of the density over a box of two columns, by Gauss-Legendre sums on 8 by 8 tiles."""
    axes = [np.linspace(*ends, 9) for ends in event.values()]
    tiles = itertools.product(*map(itertools.pairwise, axes))
    found = [points(dict(zip(event, tile, strict=True)), row) for tile in tiles]
    rows, weights = map(np.concatenate, zip(*found, strict=True))
    return logsumexp(model.score_samples(rows), b=weights)


@pytest.mark.parametrize("start", [2, 8, 10])
def test_a_far_event_belongs_to_a_component_whose_sides_are_rarer(start):
    # Each side is likelier in the first component, but the two hardly ever occur together there.
    covariances = np.array([[[4, -3.99], [-3.99, 4]], [[0.2, 0.1], [0.1, 0.2]]])
    mixture = reference.cp(2, [], columns=np.empty(0, np.int64))
    factors = np.linalg.cholesky(covariances)
    model = reference.as_table(GaussianMixture(mixture, np.arange(2), np.zeros((2, 2)), factors))
    event = dict.fromkeys(range(2), (start, start + 1))
    truth = log_integral(model, event, [NAN] * 2)
    assert model.probability(event) == pytest.approx(np.exp(truth), 5e-3, 0)
    corner = dict.fromkeys(range(2), (start, start + 0.05))
    share = np.exp(log_integral(model, corner, [NAN] * 2) - truth)
    draws = model.condition(event).sample(5000, random_state=0)
    assert inside(draws, corner).mean() == pytest.approx(share, abs=0.025)


@pytest.mark.parametrize("event", [{0: (19, 21)}, {0: (19, 21), 1: (19, 21)}])
def test_a_far_event_belongs_to_a_component_that_the_row_makes_light(event):
    mixture, means = reference.cp(2, [], columns=np.empty(0, np.int64)), [[0.0] * 3, [20.0] * 3]
    factors = np.tile(np.eye(3), (2, 1, 1))
    model = reference.as_table(GaussianMixture(mixture, np.arange(3), np.array(means), factors))
    row, weights = [NAN, NAN, 5.0], mixture.cores.start * norm.pdf([5, 15])
    masses = (norm.sf([19, -1]) - norm.sf([21, 1])) ** len(event)
    truth = pytest.approx(weights @ masses / weights.sum(), 5e-3, 0)
    assert model.probability(event, [row])[0] == truth
    assert model.condition({2: 5.0}).probability(event) == truth
    draws = model.condition(event).impute([row] * 500, "sample", random_state=0)
    assert draws[:, 0].mean() == pytest.approx(20, abs=0.1)


@pytest.mark.parametrize("model", [GMMDensity(2), AutoDensity(0.1)], ids=["gmm", "auto"])
def test_far_tails_of_fitted_models(model):
    rng = np.random.default_rng(0)
    line = rng.normal(size=(600, 1)) * [2, -2] + rng.normal(size=(600, 2)) * 0.05
    X = np.vstack([line, rng.normal(size=(600, 2)) * 0.4 + [-3, -3]])
    model.set_params(random_state=0, n_jobs=1).fit(X)
    for start in range(2, 30):
        event = dict.fromkeys(range(2), (start, start + 1))
        truth = np.exp(log_integral(model, event, [NAN] * 2))
        assert model.probability(event) == pytest.approx(truth, 5e-3, 0)
        if truth < 1e-100:
            break
    assert 0 < truth < 1e-40


@pytest.mark.parametrize(
    ("limit", "value", "words"),
    [
        ("_EFFORTS", (2,), "standard error"),
        ("_MOST_STEPS", 1, "inaccurate"),
        ("_MOST_PROPOSALS", 1, "do not follow the model"),
    ],
)
def test_stopping_short_is_never_silent(limit, value, words, monkeypatch):
    monkeypatch.setattr(boxes, limit, value)
    event = dict.fromkeys(range(4), (2, None))
    with pytest.warns(UserWarning, match="full Gaussians") as caught:
        one_factor(np.array([0.9, -0.7, 0.9, 0.8])).condition(event).sample(500, random_state=0)
    assert any(words in str(each.message) for each in caught)


def test_a_cell_score_that_the_points_miss_comes_with_a_warning():
    given = one_factor(np.sqrt([0.9, 0.9])).condition({0: (0, None)})
    assert given.score_cells([[NAN, 1]])[0, 1] == pytest.approx(
        given.score_samples([[NAN, 1]])[0], abs=0.01
    )
    with pytest.warns(UserWarning, match="may be far off"):
        given.score_cells([[NAN, 6]])


def test_draws_from_a_rare_box_are_exact_and_seldom_rejected(monkeypatch):
    given = one_factor(np.array([0.9, -0.7, 0.0])).condition(dict.fromkeys(range(3), (2, None)))
    proposals, walk = [], Boxes._walk
    monkeypatch.setattr(
        Boxes, "_walk", lambda self, terms, u: proposals.append(len(u)) or walk(self, terms, u)
    )
    draws = given.sample(20_000, random_state=0)
    assert sum(proposals) < 1.5 * len(draws)

    def density(x):
        return norm.pdf(x) * np.exp(log_ndtr((-0.63 * x - 2) / np.sqrt(1 - 0.63**2)) + 10)

    mean = quad(lambda x: x * density(x), 2, 9)[0] / quad(density, 2, 9)[0]
    assert_allclose(draws[:, :2].mean(axis=0), mean, atol=0.005)


@pytest.mark.parametrize(
    ("event", "hidden"),
    [
        ({5: [[0, 1]]}, 0),
        ({1: [[3, 3]]}, 0),
        ({1: [[0, 1]]}, 0),
        ({0: [[1, 0]]}, 0),
        ({0: [[NAN, 0]]}, 0),
        ({0: [[0, 2], [1, 3]]}, 0),
        ({0: [0, 1]}, 0),
        ({0: [[0, 1]]}, 5),
        ({}, 0),
    ],
)
def test_a_file_with_a_bad_region_is_refused(event, hidden):
    event = {column: np.array(region, float) for column, region in event.items()}
    with pytest.raises(ValueError, match="region"):
        round_trip(Truncated(reference.example("cp"), event, hidden))

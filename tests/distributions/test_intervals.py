"""Cells that are intervals, in trains, rings and CP, against sums over every path."""

import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose, assert_array_equal

from tfde_em.distributions.chains.cp import CP
from tfde_em.distributions.conditional import Cells
from tfde_em.distributions.queries.posterior import Posterior

WIDTHS = [0, 0, 1e-9, 1e-4, 0.01, 0.03, 0.1, 0.5, 3, np.inf]

pytestmark = pytest.mark.parametrize("kind", ["train", "ring", "cp"])


def expected(model, lows, highs):
    by_paths = ref.by_components if isinstance(model, CP) else ref.by_enumeration
    return by_paths(model, lows, highs)[0]


def with_cell(lows, highs, column, low, high):
    return ref.replaced(lows, column, low), ref.replaced(highs, column, high)


@pytest.mark.parametrize("scale", [0.6, 1e-2, 1e-4, 1e-6])
@pytest.mark.parametrize("relative", [False, True])
def test_scores(kind, scale, relative):
    model = ref.example(kind, scale=scale)
    block = np.vstack([ref.typical(model, 170, 0.1), ref.noise(ref.MIXED, 30, 0.1)])
    ends = ref.widened(block, ref.MIXED, np.multiply(WIDTHS, scale if relative else 1))
    ref.assert_scores_close(model.log_density(*ends), expected(model, *ends))


def test_scores_far_in_the_tails(kind):
    model = ref.example(kind)
    block = ref.typical(model, 120)
    block[:, 2] = np.repeat([5, -10, 20, -40, 1e3, -1e6], 20)
    ends = ref.widened(block, ref.MIXED, WIDTHS)
    ref.assert_scores_close(model.log_density(*ends), expected(model, *ends))


@pytest.mark.parametrize(
    ("low", "high"), [(0, 1e-60), (1e30, np.inf), (-np.inf, -1e30), (1e12, 1e13), (-1e200, 1e200)]
)
def test_extreme_intervals(kind, low, high):
    model, block = ref.example(kind), ref.noise(ref.MIXED, 3)
    ends = with_cell(block, block, 0, low, high)
    ref.assert_scores_close(model.log_density(*ends), expected(model, *ends))


@pytest.mark.parametrize("rank", [3, 40])
def test_more_wide_intervals_than_are_remembered(kind, rank):
    """The keys run out at one rank, and the room for factors at the other."""
    sizes = {"train": [rank] * 3, "ring": [rank] * 2, "cp": rank * rank}[kind]
    model, lows = getattr(ref, kind)(sizes, [0, 0]), ref.noise([0, 0], 6000)
    lows[:, 1] = np.floor(4 * lows[:, 1]) / 4
    highs, some = lows + 0.25, slice(None, None, 500)
    found = model.log_density(lows, highs)
    assert_array_equal(found, model.log_density(lows[::-1].copy(), highs[::-1])[::-1])
    reference = ref.by_components if kind == "cp" else ref.by_recursion
    ref.assert_scores_close(found[some], reference(model, lows[some], highs[some])[0])


def test_the_intervals_of_a_grid_sum_to_one(kind):
    model, cuts = ref.example(kind, [0]), np.r_[-np.inf, np.arange(-60, 60) * 0.05, np.inf]
    masses = np.exp(model.log_density(cuts[:-1, None], cuts[1:, None]))
    assert masses.sum() == pytest.approx(1, abs=2e-5)


def test_a_score_does_not_depend_on_the_rows_beside_it(kind):
    model, block = ref.example(kind), ref.noise(ref.MIXED, 70, gaps=0.1)
    lows, highs = ref.widened(block, ref.MIXED, WIDTHS)
    lows[:5] = highs[:5] = block[:5]
    together = model.log_density(lows, highs)
    assert_array_equal(together, [model.log_density(lows[[n]], highs[[n]])[0] for n in range(70)])
    assert_array_equal(together[:5], model.log_density(block[:5]))


@pytest.mark.parametrize("scale", [0.6, 1e-2])
def test_a_wanted_interval_is_left_out_of_its_conditional(kind, scale):
    model = ref.example(kind, scale=scale)
    block = np.vstack([ref.typical(model, 30, 0.1), ref.noise(ref.MIXED, 10)])
    lows, highs = ref.widened(block, ref.MIXED, WIDTHS)
    found = model.conditionals(lows, Cells.where(np.ones(block.shape, bool)), highs)
    for column in (0, 2, 4):
        points = np.nan_to_num(block[:, column])
        joint = expected(model, *with_cell(lows, highs, column, points, points))
        rest = expected(model, *with_cell(lows, highs, column, np.nan, np.nan))
        (part,) = found[column]
        ref.assert_scores_close(part.middle()[0], rest)
        ref.assert_scores_close(Posterior([part]).log_density(points), joint - rest)


def test_draws_fill_the_gaps_given_the_intervals(kind):
    model, count = ref.example(kind, scale=0.3), 20_000
    lows, highs = np.array([[[0.8, np.nan, -np.inf, 1, 0.2]], [[1.5, np.nan, -0.5, 1, 0.2001]]])
    block, rng = lows.repeat(count, axis=0), np.random.default_rng(0)
    drawn = model.draw(block, rng, highs.repeat(count, axis=0))
    assert_array_equal(ref.replaced(drawn, 1, np.nan), block)
    logs = [expected(model, *with_cell(lows, highs, 1, level, level))[0] for level in range(3)]
    chances = np.exp(logs - expected(model, lows, highs))
    assert_allclose(np.bincount(drawn[:, 1].astype(int)) / count, chances, atol=0.012)


@pytest.mark.parametrize("scale", [0.6, 1e-2])
@pytest.mark.parametrize("keep", [[0], [1], [2], [3], [4], [4, 1], [0, 2, 3]], ids=str)
@pytest.mark.parametrize("gaps", [0, 0.5, 1])
def test_restricting_to_intervals(kind, scale, keep, gaps):
    model = ref.example(kind, scale=scale)
    evidence = ref.replaced(ref.noise(ref.MIXED, 1, gaps, seed=sum(keep)), keep, np.nan)
    low, high = ref.widened(evidence, ref.MIXED, WIDTHS, seed=len(keep))
    restricted, log_evidence = model.restrict(np.array(keep), low[0], high[0])
    assert log_evidence == pytest.approx(expected(model, low, high)[0], rel=1e-8, abs=1e-8)
    cells = ref.typical(model, 20, 0.1)[:, keep]
    ends = with_cell(low.repeat(20, axis=0), high.repeat(20, axis=0), keep, cells, cells)
    found = restricted.log_density(np.ascontiguousarray(cells))
    ref.assert_scores_close(found, expected(model, *ends) - log_evidence)


@pytest.mark.parametrize("cell", [np.nan, 0.3])
@pytest.mark.parametrize("column", [0, 2, 4])
def test_a_restriction_keeps_no_leaf_of_a_dropped_column(kind, column, cell):
    model, evidence = ref.example(kind), np.where(np.arange(5) == column, cell, np.nan)
    dropped = model.cores.leaves(model.cores.structure.core_of[column])
    restricted = model.restrict(np.delete(np.arange(5), column), evidence)[0]
    for part in restricted.parts():
        assert not np.isin(dropped, part.cores.values).any()

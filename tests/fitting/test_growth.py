"""A fit within an allowance of work."""

import numpy as np
import pytest
from densities import generator

from tfde_em.data.batch import Batch
from tfde_em.distributions.base import Prior
from tfde_em.fitting.families import CPFamily, GaussianFamily, TaperedTrainFamily
from tfde_em.fitting.growth import Growth
from tfde_em.fitting.loop import Settings

each_kind = pytest.mark.parametrize("kind", [GaussianFamily, CPFamily, TaperedTrainFamily])


def stages(kind, allowance, last=1000, gaps=0.0):
    rng = generator()
    values = rng.normal(size=(20, 8))[rng.integers(20, size=4000)] + rng.normal(0, 0.2, (4000, 8))
    values[rng.random(values.shape) < gaps] = np.nan
    family = kind(np.zeros(8, np.int64), np.arange(8))
    rows = Batch(values, np.ones(4000), np.zeros(4000))
    settings = Settings(Prior(np.full(8, 1e-5), 1.0))
    return list(Growth(family, rows, 0, settings).stages(2, last, allowance, rng))


@each_kind
def test_the_rank_rises_as_far_as_the_allowance_reaches(kind):
    small, large = stages(kind, 1.5e8), stages(kind, 5e8)
    assert small[-1].model.rank < large[-1].model.rank
    assert 0.75e8 < small[-1].work < 1.8e8 and 2.5e8 < large[-1].work < 6e8
    assert large[-1].log_likelihood > large[0].log_likelihood + 2


@each_kind
def test_it_stops_at_the_last_rank(kind):
    assert [stage.model.rank for stage in stages(kind, 1e12, last=8)] == [2, 4, 8]


def test_gaps_count_against_a_full_gaussian():
    whole, gappy = (stages(GaussianFamily, 5e8, gaps=gaps)[-1] for gaps in (0.0, 0.3))
    assert gappy.model.rank < whole.model.rank / 2

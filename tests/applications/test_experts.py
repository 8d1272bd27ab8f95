"""An expert's evidence, against the formula."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import norm

from tfde_em.applications.classification.experts import JointDensity
from tfde_em.distributions.chains.cores import Cores
from tfde_em.distributions.chains.cp import CP
from tfde_em.encodings.spline import View


def test_a_joint_density_marginalises_gaps_and_resolves_far_rows():
    rng = np.random.default_rng(0)
    start, chances = rng.dirichlet(np.ones(5)), rng.dirichlet(np.ones(3), 5).T
    means, scales = rng.normal(size=(4, 5)), rng.uniform(0.5, 2, (4, 5))
    grids = [np.stack([np.ones(5), *leaf])[:, :, None] for leaf in zip(means, scales, strict=True)]
    mixture = CP(Cores.assemble(start, grids, np.arange(4), np.zeros(4, np.int64), 0))
    block = np.where(rng.random((100, 4)) < 0.3, np.nan, rng.normal(size=(100, 4)))
    block[0], block[1, 0], block[2, 1] = np.nan, 1e3, -1e30
    logs = np.nansum(norm.logpdf(block[:, :, None], means, scales), axis=1) + np.log(start)
    expected = np.log(softmax(logs, axis=1) @ chances.T / (chances @ start))
    assert_allclose(JointDensity(View(), mixture, chances).evidence(block).T, expected, atol=1e-4)

"""Rubin's rules, against the textbook's formulas in plain Python."""

import statistics

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from tfde_em import pool_estimates

ESTIMATES = np.array([[0.58, 3.0], [0.63, 1.0], [0.59, 2.5], [0.66, 1.9]])
VARIANCES = np.array([[0.0025, 0.3], [0.0027, 0.2], [0.0026, 0.25], [0.0021, 0.4]])


def textbook(estimates, variances, complete, coverage):
    m, within = len(estimates), statistics.mean(variances)
    increase = (1 + 1 / m) * statistics.variance(estimates) / within
    freedom = (m - 1) * (1 + 1 / increase) ** 2
    if complete:
        observed = (complete + 1) / (complete + 3) * complete / (1 + increase)
        freedom = freedom * observed / (freedom + observed)
    mean, error = statistics.mean(estimates), (within * (1 + increase)) ** 0.5
    return mean, error, freedom, *stats.t.interval(coverage, freedom, mean, error)


@pytest.mark.parametrize(("complete", "coverage"), [(None, 0.95), (18, 0.8)])
def test_scalars_vectors_and_covariance_matrices(complete, coverage):
    options = {"degrees_of_freedom": complete, "coverage": coverage}
    pairs = list(zip(ESTIMATES.T.tolist(), VARIANCES.T.tolist(), strict=True))
    expected = np.transpose([textbook(*pair, complete, coverage) for pair in pairs])
    for variances in VARIANCES, [np.diag(each) + 0.01 - 0.01 * np.eye(2) for each in VARIANCES]:
        pooled = pool_estimates(ESTIMATES, variances, **options)
        assert_allclose([*pooled[:3], *pooled.interval], expected)
    pooled = pool_estimates(*pairs[0], **options)
    assert type(pooled.estimate) is float
    assert_allclose([*pooled[:3], *pooled.interval], expected[:, 0])


def test_copies_that_agree_and_variances_of_zero():
    agreed = pool_estimates([2, 2], [4, 4])
    assert agreed.degrees_of_freedom == np.inf
    assert_allclose(agreed.interval, stats.norm.interval(0.95, 2, 2))
    assert pool_estimates([2, 2], [0, 0]).interval == (2, 2)
    assert pool_estimates([1, 3], [0, 0]).degrees_of_freedom == 1
    assert pool_estimates([1, 3], [0, 0], degrees_of_freedom=9).interval == (-np.inf, np.inf)


@pytest.mark.parametrize(
    ("estimates", "variances", "options", "message"),
    [
        ([1], [1], {}, "two copies"),
        (1, 1, {}, "two copies"),
        ([1, 2], [1, 2, 3], {}, "shape"),
        ([1, np.nan], [1, 1], {}, "estimates must be finite"),
        ([1, 2], [1, -1], {}, "negative"),
        ([1, 2], [1, 1], {"coverage": 95}, "coverage"),
        ([1, 2], [1, 1], {"degrees_of_freedom": 0}, "degrees_of_freedom"),
    ],
)
def test_bad_input(estimates, variances, options, message):
    with pytest.raises(ValueError, match=message):
        pool_estimates(estimates, variances, **options)


def test_p_values_and_the_fraction_of_missing_information():
    pooled = pool_estimates(ESTIMATES, VARIANCES, degrees_of_freedom=18)
    for j, (estimates, variances) in enumerate(zip(ESTIMATES.T, VARIANCES.T, strict=True)):
        mean, error, freedom, *_ = textbook(list(estimates), list(variances), 18, 0.95)
        increase = 1.25 * statistics.variance(estimates) / statistics.mean(variances)
        fraction = (increase + 2 / (freedom + 3)) / (1 + increase)
        assert pooled.p_value[j] == pytest.approx(2 * stats.t.sf(mean / error, freedom))
        assert pooled.missing_information[j] == pytest.approx(fraction)


def test_coefficients_keep_their_names_in_any_order():
    names, plain = ["slope", "level"], pool_estimates(ESTIMATES, VARIANCES)
    estimates = [pd.Series(each, names) for each in ESTIMATES]
    estimates[2] = estimates[2][::-1]
    matrices = [pd.DataFrame(np.diag(each), names, names).iloc[::-1, ::-1] for each in VARIANCES]
    frames = pd.DataFrame(estimates), pd.DataFrame(VARIANCES, columns=names)[names[::-1]]
    for pooled in pool_estimates(estimates, matrices), pool_estimates(*frames):
        frame = pooled.to_frame()
        assert pooled.names == list(frame.index) == names and "slope" in str(pooled)
        assert_allclose(frame[["estimate", "low", "high"]].T, [plain.estimate, *plain.interval])
    with pytest.raises(ValueError, match=r"lack the coefficients \['level'\]"):
        pool_estimates([*estimates[:3], estimates[3][:1]], matrices)


def test_coefficients_are_not_pooled_with_each_other_in_silence():
    one = pd.Series(ESTIMATES[0], ["slope", "level"])
    with pytest.warns(UserWarning, match="such as 'slope'"):
        pool_estimates(one, one**2)
    with pytest.raises(TypeError, match="lists with each copy's numbers"):
        pool_estimates([one, one], [one.var, one.var])

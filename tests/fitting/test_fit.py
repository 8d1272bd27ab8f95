"""Each argument and fitted attribute means what it says."""

import numpy as np
import pandas as pd
import pytest
from densities import (
    blobs,
    each_density,
    each_family,
    each_fixed_mode,
    each_mode,
    generator,
    mixed,
    normal,
)
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal, norm

from tfde_em import AutoDensity, CPDensity, GMMDensity, TRDensity, TTDensity

each_chain = pytest.mark.parametrize("chain", [TTDensity, TRDensity])
each_rank = pytest.mark.parametrize("rank", [3, "auto"])
each_solver = pytest.mark.parametrize("solver", ["em", "adam"])
CLASSIC = {"batch_size": None, "validation_fraction": None, "prior": 0, "random_state": 0}


@each_family
@pytest.mark.parametrize("K, M", [(1, 1), (3, 1), (2, 2), (5, 4)])
def test_parameter_counts_and_criteria(family, K, M):
    X = normal(100, M)
    model = family(K, max_iter=2).fit(X)
    count = (K - 1) + {
        CPDensity: 2 * M * K,
        GMMDensity: (2 * M + M * (M - 1) // 2) * K,
        TTDensity: M * K * (K - 1) + 2 * M * K**2,
        TRDensity: (M - 1) * K * (K - 1) + 2 * M * K**2,
    }[family]
    assert (model.rank_, model.n_parameters_) == (K, count)
    total = model.score_samples(X[:30]).sum()
    assert model.bic(X[:30]) == pytest.approx(count * np.log(30) - 2 * total)
    assert model.aic(X[:30]) == pytest.approx(2 * count - 2 * total)


def chain_density(model, row):
    product = np.diag(model.start_weights_)
    cores = zip(model.order_, model.weights_, model.means_, model.scales_, strict=True)
    for column, weights, means, scales in cores:
        if means is None:
            level = model.categories_[column].index(row[column])
            product = product @ (weights * model.level_probabilities_[column][..., level])
        else:
            product = product @ (weights * norm.pdf(row[column], means, scales))
    return product.trace() if isinstance(model, TRDensity) else product.sum()


def mixture_density(model, row):
    numeric = [0, 2]
    if isinstance(model, GMMDensity):
        covariances = model.covariances_[:, numeric][:, :, numeric]
        assert_allclose(model.scales_[:, numeric] ** 2, covariances.diagonal(axis1=1, axis2=2))
    else:
        covariances = model.scales_[:, numeric] ** 2
    pairs = zip(model.means_[:, numeric], covariances, strict=True)
    normals = [multivariate_normal(*pair).pdf([row["size"], row["count"]]) for pair in pairs]
    levels = model.level_probabilities_["kind"][:, "abc".index(row["kind"])]
    return model.weights_ @ (normals * levels)


@each_family
@each_rank
@each_solver
def test_readable_parameters_give_the_scores(family, rank, solver):
    table = mixed()
    model = family(rank, solver=solver, max_iter=5, encoding="plain", random_state=0).fit(table)
    density = chain_density if family in (TTDensity, TRDensity) else mixture_density
    expected = [density(model, row) for _, row in table[:8].iterrows()]
    assert_allclose(model.score_samples(table[:8]), np.log(expected), atol=1e-4)


@pytest.mark.parametrize("chain, rank", [(TTDensity, (1, 4, 2, 3)), (TRDensity, (2, 4, 3))])
@pytest.mark.parametrize("init", ["kmeans", "random"])
@each_solver
def test_a_rank_for_each_bond(chain, rank, init, solver):
    table = mixed()
    model = chain(np.array(rank), init=init, n_starts=3, solver=solver, max_iter=5)
    model.set_params(encoding="plain").fit(table)
    assert model.rank_ == rank
    assert [w.shape for w in model.weights_] == list(zip(rank, rank[1:] + rank[:1], strict=True))[
        :3
    ]
    assert model.score(table[:1]) == pytest.approx(np.log(chain_density(model, table.loc[0])), 1e-4)
    with pytest.raises(ValueError, match="bonds"):
        chain(rank[1:]).fit(table)
    with pytest.raises(ValueError, match="init has rank"):
        chain(rank[::-1], init=model).fit(table)


@each_chain
def test_orders(chain):
    walk = pd.DataFrame(normal(2000, 5).cumsum(axis=1), columns=list("abcde"))[list("caebd")]
    for measure in ("correlation", "partial_correlation"):
        order = "".join(chain(2, order=measure, max_iter=1).fit(walk).order_)
        assert order in ("abcde" * 2 + " " + "edcba" * 2)
    assert list(chain(2, order=None, max_iter=1).fit(walk).order_) == list(walk)
    model = chain(2, order=list("edabc")).fit(walk + [0, 100, 200, 300, 400])
    assert list(model.order_) == list("edabc")
    assert_allclose(model.sample(500).mean(), [0, 100, 200, 300, 400], atol=1)
    for order in (list("abcd"), list("abcdd"), list("abcdz"), "abcde", 3):
        with pytest.raises(ValueError, match="order|Unknown column 'z'"):
            chain(2, order=order).fit(walk)


@each_family
def test_classic_em_never_falls_and_can_be_continued(family):
    X = blobs()
    whole = family(3, tol=None, max_iter=12, **CLASSIC).fit(X)
    assert (np.diff(whole.history_.train) > -1e-5).all()
    half = family(3, tol=None, max_iter=6, **CLASSIC).fit(X)
    before = half.score(X)
    rest = family(init=half, tol=None, max_iter=6, **CLASSIC).fit(X)
    assert_allclose(rest.history_.train, whole.history_.train[6:], atol=1e-4)
    assert half.score(X) == before == pytest.approx(rest.history_.train[0], abs=1e-5)


@each_family
def test_more_random_starts_begin_higher(family):
    fits = (family(3, init="random", n_starts=n, max_iter=1, **CLASSIC) for n in (1, 100))
    one, many = (model.fit(blobs()).history_.train[0] for model in fits)
    assert many > one


@each_family
def test_a_prior_costs_likelihood_and_zero_is_maximum_likelihood(family):
    X = normal(30, 1)
    model = family(1, **CLASSIC).fit(X)
    assert_allclose(model.score_samples(X), norm.logpdf(X[:, 0], X.mean(), X.std()), atol=1e-4)
    weak, strong = (family(4, **CLASSIC | {"prior": p}).fit(blobs(40)) for p in (0, 1000))
    assert strong.score(blobs(40)) < weak.score(blobs(40)) - 0.01


@each_family
@each_rank
@each_solver
@pytest.mark.parametrize("n_init", [1, 3])
def test_the_history_describes_the_model_returned(family, rank, solver, n_init):
    X, held = blobs(200), blobs(100, stream=1)
    model = family(rank, solver=solver, n_init=n_init, max_iter=15, random_state=0)
    history = model.set_params(encoding="plain").fit(X, X_val=held).history_
    assert model.score(held) == pytest.approx(history.validation.max(), abs=1e-4)
    assert len(history.train) == len(history.validation) == model.n_iter_ <= 15


@each_family
def test_restarts_keep_the_best(family):
    X, held = blobs(), blobs(stream=1)
    fits = (
        family(3, init="random", n_starts=1, n_init=n, max_iter=2, random_state=1)
        for n in (1, 2, 20)
    )
    scores = [model.fit(X, X_val=held).score(held) for model in fits]
    assert scores == sorted(scores) and scores[0] < scores[-1]


@each_family
@each_rank
@each_solver
@pytest.mark.parametrize("batch_size", ["auto", None, 50])
def test_without_a_tolerance_every_pass_runs(family, rank, solver, batch_size):
    model = family(rank, solver=solver, batch_size=batch_size, tol=None, max_iter=9, random_state=0)
    assert model.fit(normal()).n_iter_ == 9 and not model.converged_


@each_family
@each_rank
def test_the_pass_limit_is_not_convergence(family, rank):
    X = blobs(2000)
    for limit in (1, 2):
        model = family(rank, max_iter=limit, tol=0, random_state=0).fit(X)
        assert model.n_iter_ == limit and not model.converged_
    model = family(rank, random_state=0).fit(X)
    assert model.converged_ and model.n_iter_ < model.max_iter


@each_family
@pytest.mark.parametrize("learning_rate", [1e3, 1e300])
def test_divergence_is_an_error_or_a_finite_model(family, learning_rate):
    model = family(3, solver="adam", learning_rate=learning_rate, max_iter=15, random_state=0)
    try:
        model.fit(normal())
    except ValueError as error:
        assert "learning_rate" in str(error) and not hasattr(model, "converged_")
    else:
        assert np.isfinite(model.score(normal()))
        assert np.isfinite(model.history_.train).all() or not model.converged_


@each_fixed_mode
def test_smaller_batches_learn_more_in_a_pass(make):
    start = {"init": "random", "n_starts": 1, "max_iter": 1, "validation_fraction": None}
    small, full = (make(batch_size=size, **start).fit(blobs()) for size in (50, None))
    assert small.score(blobs()) > full.score(blobs())


@each_family
@each_rank
def test_no_row_is_held_out_on_request(family, rank):
    X = normal() + 5
    model = family(rank, encoding="plain", **CLASSIC).fit(X)
    assert not len(model.history_.validation)
    assert_allclose(model.impute([[np.nan, np.nan]])[0], X.mean(axis=0), atol=1e-4)


@each_mode
def test_validation_rows_never_train(make):
    held = normal(stream=1)
    held[:60] += 30
    assert make().fit(normal(), X_val=held).score([[30, 30]]) < -12
    assert np.mean(make().fit(normal(), X_val=held).sample(1000) > 15) < 0.01


@each_density
def test_numbers_can_be_categories(make):
    X = np.c_[normal(200, 1), generator(1).choice([5, 7, 40], 200)]
    model = make(categorical=[1]).fit(X)
    assert model.categories_ == {1: [5, 7, 40]} and set(model.sample(200)[:, 1]) == {5, 7, 40}


@each_density
def test_a_bar_shows_only_on_request(make, capsys):
    for progress in ("auto", False, True):
        name = type(make(progress=progress).fit(normal(40))).__name__
        out, err = capsys.readouterr()
        assert not out and (name in err if progress is True else not err)


BAD = {
    "rank": [0, 2.5, "best", True, None, [2, 0, 2]],
    "solver": ["sgd", None],
    "learning_rate": [0, np.nan],
    "init": ["k-means", None, CPDensity()],
    "n_starts": [0],
    "n_init": [0],
    "prior": [-1, "weak", np.inf],
    "max_iter": [0, 1.5],
    "tol": [-1, "small"],
    "batch_size": [0, "all"],
    "validation_fraction": [1, -0.1],
    "random_state": [-1, "seed"],
    "n_jobs": [0, 1.5],
    "progress": ["yes"],
    "effort": [0, "high"],
}


@each_density
def test_bad_arguments_are_named(make):
    for name in BAD.keys() & make().get_params():
        for value in BAD[name]:
            with pytest.raises(ValueError, match=name):
                make(**{name: value}).fit(normal(20))


@each_family
def test_a_vast_rank_is_refused(family):
    with pytest.raises(ValueError, match=r"needs [\d,.]+ GiB.*limit is"):
        family(10**7).fit(normal())


@pytest.mark.parametrize("density", [TTDensity, AutoDensity])
def test_a_vast_table_or_sample_is_refused(density):
    with pytest.raises(ValueError, match=r"needs [\d,.]+ GiB.*limit is"):
        density().fit(np.broadcast_to(1.0, (10**11, 5)))
    with pytest.raises(ValueError, match=r"needs [\d,.]+ GiB.*limit is"):
        density().fit(normal(5)).sample(10**13)

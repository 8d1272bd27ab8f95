"""A partition of some rows: into a given number of clusters, or into the groups that they show."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from tfde_em.applications.clustering.space import Space, moments
from tfde_em.applications.clustering.valleys import join_components, least_weight
from tfde_em.arrays import Floats, Integers
from tfde_em.data.batch import Batch
from tfde_em.data.rows import MemoryRows
from tfde_em.distributions.base import Prior
from tfde_em.distributions.chains.cp import CP
from tfde_em.distributions.probabilities import groups_of, normalise_logs
from tfde_em.estimators.mixtures import Mixture, component_logs
from tfde_em.fitting import starts
from tfde_em.fitting.families import GaussianFamily, mixture_family
from tfde_em.fitting.features import features
from tfde_em.fitting.kmeans import cluster
from tfde_em.fitting.loop import Settings, fit

_STARTS = 6  # of k-means, when the number is given. One alone can miss a small group
_THINNEST = 0.6  # a given cluster's least scale, as a share of the mean one in that column
_LEAST_SCALE = 0.01  # of a component, as a share of its column's
_RANKS = np.unique(np.geomspace(1, 32, 16).round().astype(int)).tolist()  # three to a doubling
_PATIENCE = 5  # ranks with no gain. A ring gains nothing until it has about that many components
_SURE = 0.99  # the mean probability of a row's cluster, above which no better shape is sought
_MOST_SHAPED_COLUMNS = 3  # in more, curved groups are too rare to be worth a search


class Grouping(NamedTuple):
    """A cluster is one or more components of a mixture."""

    components: Integers  # of each row
    clusters: Integers  # of each component


def start_mixture(
    batch: Batch, labels: Integers, levels: Integers, prior: Prior, full: bool = True
) -> Mixture:
    """A component for each label, with `full` covariances if the columns allow them."""
    count, family = int(labels.max()) + 1, mixture_family(levels)
    family.check(count)
    if full and isinstance(family, GaussianFamily):
        return starts.cluster_gaussians(batch, labels, levels, count, prior)
    structure = CP.structure(count, family.order, levels)
    return CP(starts.cluster_cores(batch, labels, structure, prior.floors))


def improve(start: Mixture, batch: Batch, settings: Settings) -> tuple[Mixture, float]:
    """Full-batch EM. Return the mixture and its mean log-likelihood."""
    settings = replace(settings, batch_size=None)
    run = fit(start, MemoryRows(batch), None, settings, np.random.default_rng(0))
    assert isinstance(run.model, Mixture)
    return run.model, run.merit


def _renumbered(labels: Integers) -> Integers:
    """With no number left out."""
    return (np.bincount(labels) > 0).cumsum()[labels] - 1


def _kmeans(
    points: Floats, weights: Floats, count: int, n_starts: int, rng: np.random.Generator
) -> Integers:
    """The tightest of some runs of k-means on centred (feature, row) values."""
    from scipy.cluster.hierarchy import fcluster, linkage

    weighted = np.nan_to_num(points) * weights

    def centres(labels: Integers) -> tuple[Floats, Floats]:
        sizes = np.bincount(labels, weights).astype(np.float64)
        return np.array([np.bincount(labels, each) for each in weighted]).T / sizes[:, None], sizes

    def explained(labels: Integers) -> float:
        means, sizes = centres(labels)
        return float(sizes @ (means**2).sum(axis=1))

    runs = [_renumbered(cluster(points, weights, count, rng, 12)) for _ in range(n_starts)]
    # Among many separate groups, nearly every run leaves one without a centre. So one more run
    # has centres to spare, and merges them.
    fine = _renumbered(cluster(points, weights, 2 * count + 2, rng))
    if fine.max() >= count:
        merged = fcluster(linkage(centres(fine)[0], "ward"), count, "maxclust")
        fine = _renumbered(merged[fine])
    runs.append(fine)
    return max(runs, key=explained)


def _prior(space: Space, least_scales: Floats | float = _LEAST_SCALE) -> Prior:
    """No component may be so thin that it fits a single value of a few-valued column."""
    return Prior(np.maximum(least_scales, space.steps / 2).clip(_LEAST_SCALE), 1.0)


def _scales_within(batch: Batch, labels: Integers) -> Floats:
    """Each column's standard deviation about the means of the clusters."""
    residuals = batch.values.copy()
    for rows in groups_of(labels, labels.max() + 1):
        residuals[rows] -= moments(residuals[rows], batch.weights[rows])[0]
    return moments(residuals, batch.weights)[1]


def split_into(space: Space, count: int, settings: Settings, rng: np.random.Generator) -> Grouping:
    """k-means, then EM in which no cluster may get much thinner than those were.

    Free covariances would trade the groups for whatever is likeliest: ties, skew and thin ridges.
    """
    batch, levels = space.batch, space.levels
    points, firsts = features(batch, levels)
    partitions = [_kmeans(points, batch.weights, count, _STARTS, rng)]
    if space.discrete.any() and not space.discrete.all():
        # k-means is drawn to split any discrete column, even one that is unrelated to the rest.
        sizes = np.diff(firsts, append=len(points))
        muted = points * np.where(space.discrete, 0.5, 1.0).repeat(sizes)[:, None]
        partitions.append(_kmeans(muted, batch.weights, count, _STARTS, rng))
    within = np.min([_scales_within(batch, labels) for labels in partitions], axis=0)
    prior = _prior(space, _THINNEST * within)
    settings = replace(settings, prior=prior, max_iter=25, tol=2e-3)
    runs = [
        improve(start_mixture(batch, each, levels, prior), batch, settings) for each in partitions
    ]
    best = int(np.argmax([merit for _, merit in runs]))
    mixture, labels = runs[best][0], partitions[best]
    chances = normalise_logs(component_logs(mixture, batch.values))[0]
    refined = chances.argmax(axis=1)
    # EM may give up a group to cover a few stray rows. The clusters of k-means then stand.
    sizes = np.bincount(refined, batch.weights, mixture.rank)
    if (sizes > np.minimum(np.bincount(labels, batch.weights) / 4, least_weight(space))).all():
        labels = refined
    # Rows in doubt may mean that the clusters cut across curved groups.
    if 1 < len(levels) <= _MOST_SHAPED_COLUMNS and chances.max(axis=1).mean() < _SURE:
        groups = find_groups(space, settings, rng)
        if groups.clusters.max() + 1 == count:
            return groups
    return Grouping(labels, np.arange(mixture.rank))


def find_groups(space: Space, settings: Settings, rng: np.random.Generator) -> Grouping:
    """The mixture of least BIC, with its components joined wherever no valley parts them."""
    tied, space = np.where(space.inner_ties, space.batch.values, np.nan), space.without_ties()
    batch, levels = space.batch, space.levels
    settings = replace(settings, prior=_prior(space), max_iter=15, tol=3e-3)
    points, n_numeric = features(batch, levels)[0], np.count_nonzero(levels == 0)

    @cache
    def labels(rank: int) -> Integers:
        return _kmeans(points, batch.weights, rank, 1, rng)

    # Diagonal components find groups that are too faint to pay for full covariances under BIC.
    # Full ones find slanted and curved groups, if there are rows enough to estimate them.
    kinds = [False, True] if n_numeric > 1 and 2 * n_numeric**2 <= batch.weight else [False]
    found = [_least_bic(space, labels, full, settings, rng) for full in kinds]
    mixture = min(found, key=lambda each: each[1])[0]
    # Such ties must not make a component of their own, but they do say where their rows lie.
    filled = mixture.draw(np.where(np.isnan(tied), batch.values, tied), rng)
    components = _renumbered(component_logs(mixture, filled).argmax(axis=1))
    return Grouping(components, join_components(space, filled, components))


def _least_bic(
    space: Space,
    labels: Callable[[int], Integers],
    full: bool,
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[Mixture, float]:
    """The best mixture, and its BIC. Each rank starts afresh from the `labels` of k-means.

    A mixture that only grows by splitting, as a density's does, leaves separate groups merged.
    """
    batch = space.batch
    mixtures: list[Mixture] = []
    criteria: list[float] = []
    for rank in _RANKS:
        tried = [start_mixture(batch, labels(rank), space.levels, settings.prior, full)]
        if full and mixtures:  # k-means cuts long, parallel groups crosswise
            tried.append(mixtures[-1].grown(rank, rng))
        runs = (improve(start, batch, settings) for start in tried)
        mixture, merit = max(runs, key=lambda run: run[1])
        mixtures.append(mixture)
        criteria.append(mixture.n_parameters * math.log(batch.weight) - 2 * batch.weight * merit)
        if len(criteria) - np.argmin(criteria) > _PATIENCE or 5 * rank > len(batch):
            break
    return mixtures[np.argmin(criteria)], min(criteria)

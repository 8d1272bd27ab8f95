"""First models: from k-means clusters, or the paper's random draws."""

from collections.abc import Callable

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.data.batch import Batch
from tfde_em.distributions.base import Prior
from tfde_em.distributions.chains.cores import Cores, Structure
from tfde_em.distributions.chains.cp import CP
from tfde_em.distributions.gaussian.mixture import GaussianMixture
from tfde_em.distributions.probabilities import groups_of
from tfde_em.fitting.features import features
from tfde_em.fitting.kmeans import cluster
from tfde_em.kernels.kmeans import tally_clusters
from tfde_em.kernels.layout import LEVELS, WEIGHTED

_STAY = 0.7  # the share of a state's weight that starts on the edge to its own cluster
_JITTER = 0.6  # in scales or logits, so that the edges into one state differ


def clustered(
    batch: Batch, levels: Integers, count: int, rng: np.random.Generator
) -> tuple[Batch, Integers]:
    """Enough of a shuffled batch to place `count` clusters, and each of those rows' cluster."""
    batch = batch[: int(np.clip(50 * count, 4000, 50_000))]
    return batch, cluster(features(batch, levels)[0], batch.weights, count, rng)


def cluster_cores(batch: Batch, labels: Integers, structure: Structure, floors: Floats) -> Cores:
    """A mixture's cores from each cluster's observed cells."""
    statistics = np.zeros(structure.n_statistics)
    tally_clusters(structure.layout, batch.values, batch.weights, labels, statistics)
    return structure.maximised(statistics, Prior(floors, strength=1.0))


def kmeans_gaussians(
    batch: Batch, levels: Integers, count: int, prior: Prior, rng: np.random.Generator
) -> GaussianMixture:
    return cluster_gaussians(*clustered(batch, levels, count, rng), levels, count, prior)


def cluster_gaussians(
    batch: Batch, labels: Integers, levels: Integers, count: int, prior: Prior
) -> GaussianMixture:
    """Each cluster's mean and covariance. A gap adds nothing to either."""
    diagonal = _diagonal_gaussians(
        levels, count, lambda structure: cluster_cores(batch, labels, structure, prior.floors)
    )
    d = len(diagonal.columns)
    statistics = np.zeros_like(diagonal.pseudo_statistics())
    counts, moments = diagonal.split(statistics)
    layout = diagonal.mixture.cores.structure.layout
    tally_clusters(layout, batch.values, batch.weights, labels, counts)
    for moment, rows in zip(moments, groups_of(labels, count), strict=True):
        x, weights = batch.values[rows][:, diagonal.columns], batch.weights[rows]
        seen = ~np.isnan(x)
        observed = weights @ seen + 1e-300
        mean = np.append(weights @ np.where(seen, x, 0.0) / observed, 1.0)
        residuals = np.where(seen, x - mean[:d], 0.0) * np.sqrt(weights[:, None] / observed)
        moment[:d, :d] = residuals.T @ residuals + np.diag(~seen.any(axis=0))
        moment[:] = weights.sum() * (moment + np.outer(mean, mean))
    moments[:, :d, d] = 0.0  # no gap was filled from an earlier model
    return diagonal.maximised(statistics, prior._replace(strength=max(prior.strength, 0.1)))


def _diagonal_gaussians(
    levels: Integers, count: int, make: Callable[[Structure], Cores]
) -> GaussianMixture:
    """A full mixture that equals the CP model whose cores `make` gives."""
    numeric = np.flatnonzero(levels == 0)
    categories = make(CP.structure(count, np.flatnonzero(levels), levels))
    numbers = make(CP.structure(count, numeric, levels))
    _, means, scales = numbers.values[count:].reshape(-1, 3, count).transpose(1, 2, 0)
    factors = np.ascontiguousarray(scales[:, :, None] * np.eye(len(numeric)))
    return GaussianMixture(CP(categories), numeric, means.copy(), factors)


def kmeans_chain(
    batch: Batch, levels: Integers, structure: Structure, floors: Floats, rng: np.random.Generator
) -> Cores:
    """State j of every bond stands for cluster j of whole rows, and mostly leads to itself."""
    count = structure.plan.widest
    batch, labels = clustered(batch, levels, count, rng)
    clusters = cluster_cores(batch, labels, CP.structure(count, structure.columns, levels), floors)
    cores = Cores(structure, np.empty(structure.n_values))
    cores.start[:] = clusters.start[: structure.n_start] / clusters.start[: structure.n_start].sum()
    for core, grid, leaves in zip(structure.layout, cores.grids, clusters.grids, strict=True):
        n_sources, n_targets = grid.shape[1:]
        # Where two bonds differ, the wider one's states take the narrower one's in turn.
        sources, targets = np.ogrid[:n_sources, :n_targets]
        stays = (sources - targets) % min(n_sources, n_targets) == 0
        grid[0] = (
            _STAY * stays / stays.sum(axis=1, keepdims=True) + (1 - _STAY) / n_targets
            if core[WEIGHTED]
            else 1.0
        )
        grid[1:] = leaves[1:, np.where(stays, np.maximum(sources, targets), targets), 0]
        noise = _JITTER * rng.standard_normal(grid[1:].shape) * ~stays
        if core[LEVELS]:
            grid[1:] *= np.exp(noise)
            grid[1:] /= grid[1:].sum(axis=0)
        else:
            grid[1] += grid[2] * noise[0]
    return cores


def column_summary(batch: Batch) -> Floats:
    """(3, column): the least and the greatest observed cell, and the standard deviation."""
    seen = ~np.isnan(batch.values)
    x, observed = np.where(seen, batch.values, 0.0), batch.weights @ seen + 1e-300
    residuals = np.where(seen, x - batch.weights @ x / observed, 0.0)
    # Columns are centred on one of their cells, so the zeros in gaps widen no range.
    return np.stack(
        [x.min(axis=0), x.max(axis=0), np.sqrt(batch.weights @ residuals**2 / observed)]
    )


def random_cores(
    structure: Structure, summary: Floats, floors: Floats, rng: np.random.Generator
) -> Cores:
    """The paper's draw: even weights, means anywhere in a column's range, scales up to its own."""
    cores = Cores(structure, rng.random(structure.n_values))
    cores.start[:] = 1 / structure.n_start
    for column, core, grid in zip(structure.columns, structure.layout, cores.grids, strict=True):
        low, high, deviation = summary[:, column]
        grid[0] = 1 / grid.shape[2] if core[WEIGHTED] else 1.0
        if core[LEVELS]:
            grid[1:] /= grid[1:].sum(axis=0)
        else:
            grid[1] = low + (high - low) * grid[1]
            grid[2] = np.maximum(deviation * grid[2], floors[column])
    return cores


def random_gaussians(
    levels: Integers, count: int, summary: Floats, floors: Floats, rng: np.random.Generator
) -> GaussianMixture:
    """The same draw, with diagonal covariances."""
    return _diagonal_gaussians(
        levels, count, lambda structure: random_cores(structure, summary, floors, rng)
    )

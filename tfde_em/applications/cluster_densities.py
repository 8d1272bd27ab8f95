"""A density of the table's own values for each cluster of a partition."""

from dataclasses import replace

import numpy as np

from tfde_em.applications.cluster_search import Partition, improve, start_mixture
from tfde_em.arrays import Floats, Integers
from tfde_em.data.batch import Batch
from tfde_em.distributions.base import Distribution, Prior
from tfde_em.distributions.cores import Cores
from tfde_em.distributions.cp import CP
from tfde_em.distributions.gaussian import GaussianMixture
from tfde_em.distributions.warped import warped
from tfde_em.encodings.encoder import Encoder
from tfde_em.encodings.views import Views
from tfde_em.estimators.mixtures import Mixture
from tfde_em.fitting.loop import Settings
from tfde_em.kernels.layout import LEVELS

_PASSES = 4


def fit_clusters(
    latent: Batch, encoder: Encoder, partition: Partition, settings: Settings
) -> tuple[list[Distribution], Floats]:
    """Each cluster's distribution and its share of the weight.

    They are fitted as one mixture, with the cluster as one more column, so that they share a prior.
    """
    view = Views(encoder, latent.values, latent.weights).for_family(correlated=False)
    labels, count = partition.clusters[partition.components], partition.clusters.max() + 1
    viewed = latent.warped(view)
    batch = replace(viewed, values=np.column_stack([viewed.values, labels]))
    levels = np.append(view.levels(encoder.levels), count)
    prior = Prior(np.append(view.floors(encoder.floors), 1.0), 1.0)
    mixture = start_mixture(batch, partition.components, levels, prior)
    if mixture.rank > count or np.isnan(batch.values).any():
        mixture = improve(mixture, batch, replace(settings, prior=prior, max_iter=_PASSES))[0]
    parts = (_part(mixture, np.flatnonzero(partition.clusters == c)) for c in range(count))
    shares = np.bincount(labels, batch.weights) / batch.weight
    return [warped(part, view) for part in parts], shares


def _part(mixture: Mixture, components: Integers) -> Mixture:
    """Some components, without the last column, which is categorical."""
    cores = (mixture.mixture if isinstance(mixture, GaussianMixture) else mixture).cores
    start, structure = cores.start[components], cores.structure
    grids = [grid[:, components] for grid in cores.grids[:-1]]
    columns, levels = structure.columns[:-1], structure.layout[:-1, LEVELS]
    part = CP(Cores.assemble(start / start.sum(), grids, columns, levels, 0))
    if isinstance(mixture, CP):
        return part
    means, factors = mixture.means[components], mixture.factors[components]
    return GaussianMixture(part, mixture.columns, means, factors)

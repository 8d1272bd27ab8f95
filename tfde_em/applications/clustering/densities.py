"""A density of the table's own values for each cluster, and Bayes' rule over them."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from tfde_em.applications.clustering.search import Grouping, improve, start_mixture
from tfde_em.arrays import Floats, Integers
from tfde_em.data.batch import Batch
from tfde_em.distributions.base import Distribution, Prior
from tfde_em.distributions.chains.cores import Cores
from tfde_em.distributions.chains.cp import CP
from tfde_em.distributions.gaussian.mixture import GaussianMixture
from tfde_em.distributions.probabilities import log_of
from tfde_em.distributions.warped import unwarped, warped
from tfde_em.encodings.column import Encoding
from tfde_em.encodings.encoder import Encoder
from tfde_em.encodings.views import Views
from tfde_em.estimators.mixtures import Mixture, component_logs
from tfde_em.estimators.queries import Queries
from tfde_em.fitting.loop import Settings
from tfde_em.kernels.layout import LEVELS

_PASSES = 4  # of EM, as a start knows nothing of missing values or of components that overlap


def fit_clusters(
    latent: Batch, encoder: Encoder, grouping: Grouping, settings: Settings
) -> tuple[list[Distribution], Floats]:
    """Each cluster's distribution and its share of the weight.

    They are fitted as one mixture, with the cluster as one more column, so that they share a prior.
    """
    views = Views(encoder, latent.values, latent.weights)
    view = views.for_family(correlated=False)
    # A column with a point mass is made normal, which would close the valleys between clusters.
    inner = [j for j, each in enumerate(encoder.columns) if _has_inner_atom(each)]
    if inner:
        straight = {j: views.linear.splines[j] for j in inner if j in views.linear.splines}
        view = replace(view, splines=dict(view.splines) | straight)
    labels, count = grouping.clusters[grouping.components], grouping.clusters.max() + 1
    viewed = latent.warped(view)
    batch = replace(viewed, values=np.column_stack([viewed.values, labels]))
    levels = np.append(view.levels(encoder.levels), count)
    prior = Prior(np.append(view.floors(encoder.floors), 1.0), 1.0)
    mixture = start_mixture(batch, grouping.components, levels, prior)
    if mixture.rank > count or np.isnan(batch.values).any():
        mixture = improve(mixture, batch, replace(settings, prior=prior, max_iter=_PASSES))[0]
    parts = (_part(mixture, np.flatnonzero(grouping.clusters == c)) for c in range(count))
    shares = np.bincount(labels, batch.weights) / batch.weight
    return [warped(part, view) for part in parts], shares


def _has_inner_atom(encoding: Encoding) -> bool:
    atoms = encoding.values[encoding.atoms]
    return not encoding.closed and bool(((encoding.low < atoms) & (atoms < encoding.high)).any())


def _cores(mixture: Mixture) -> Cores:
    return (mixture.mixture if isinstance(mixture, GaussianMixture) else mixture).cores


def _part(mixture: Mixture, components: Integers) -> Mixture:
    """Some components, without the last column, which is categorical."""
    cores = _cores(mixture)
    start, structure = cores.start[components], cores.structure
    grids = [grid[:, components] for grid in cores.grids[:-1]]
    columns, levels = structure.columns[:-1], structure.layout[:-1, LEVELS]
    part = CP(Cores.assemble(start / start.sum(), grids, columns, levels, 0))
    if isinstance(mixture, CP):
        return part
    means, factors = mixture.means[components], mixture.factors[components]
    return GaussianMixture(part, mixture.columns, means, factors)


def _joined(parts: Sequence[Mixture], weights: Floats) -> Mixture:
    """One mixture of all the components of some parts, which are of one kind."""
    cores, first = list(map(_cores, parts)), parts[0]
    start = np.concatenate([w * each.start for w, each in zip(weights, cores, strict=True)])
    by_column = zip(*(each.grids for each in cores), strict=True)
    grids, structure = [np.concatenate(each, axis=1) for each in by_column], cores[0].structure
    whole = CP(Cores.assemble(start, grids, structure.columns, structure.layout[:, LEVELS], 0))
    if isinstance(first, CP):
        return whole
    gaussians = [part for part in parts if isinstance(part, GaussianMixture)]
    means = np.concatenate([part.means for part in gaussians])
    factors = np.concatenate([part.factors for part in gaussians])
    return GaussianMixture(whole, first.columns, means, factors)


def _kind(distribution: Distribution) -> Hashable:
    """Equal for mixtures that can be joined; None for any other distribution."""
    inner, view = unwarped(distribution)
    if not isinstance(inner, Mixture):
        return None
    numeric = inner.columns.tobytes() if isinstance(inner, GaussianMixture) else None
    return view.key, numeric, _cores(inner).structure.columns.tobytes()


class Memberships:
    """Bayes' rule over clusters. The default's mixtures are scored as one, which is far faster."""

    def __init__(self, densities: Sequence[Queries], weights: Floats) -> None:
        self._encoder, self._weights = densities[0].model_.encoder, weights
        self.distributions = [density.model_.joint.latent for density in densities]
        self._mixture: Mixture | None = None
        kinds = set(map(_kind, self.distributions))
        if len(kinds) == 1 and None not in kinds:
            parts, views = zip(*map(unwarped, self.distributions), strict=True)
            self._mixture, self._view = _joined(parts, weights), views[0]
            self._firsts = np.cumsum([0, *(part.rank for part in parts[:-1])])
            self.distributions = [warped(self._mixture, self._view)]

    def logs(self, raw: Floats) -> Floats:
        """(row, cluster): log p(row, cluster), up to a constant for each row."""
        block, highs, *_ = self._encoder.encode(raw)
        if self._mixture is None:
            logs = np.array([each.log_density(block, highs) for each in self.distributions])
            return (logs - logs.max(axis=0)).T + np.log(self._weights)
        logs = component_logs(self._mixture, block, highs, self._view)
        if self._mixture.rank == len(self._firsts):
            return logs
        chances = np.exp(logs - logs.max(axis=1, keepdims=True))
        return log_of(np.add.reduceat(chances, self._firsts, axis=1))

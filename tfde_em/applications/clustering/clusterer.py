"""Clusters of a table's rows, with a density for each."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self, final

import numpy as np
from numpy.typing import ArrayLike

from tfde_em import arguments, io
from tfde_em.analysis.summary import Summary
from tfde_em.applications.base import (
    PARAMETERS,
    Application,
    check_same_columns,
    checked_density,
    fit_copy,
    held_density,
    mix_densities,
)
from tfde_em.applications.clustering.densities import Memberships, fit_clusters
from tfde_em.applications.clustering.derived import without_derived
from tfde_em.applications.clustering.description import describe_clusters
from tfde_em.applications.clustering.search import find_groups, split_into
from tfde_em.applications.clustering.space import Space
from tfde_em.arrays import Floats, Integers
from tfde_em.data.batch import Batch
from tfde_em.data.copies import hash_rows
from tfde_em.data.table import PreparedTable
from tfde_em.distributions.probabilities import normalise_logs
from tfde_em.estimators.density import Density, prepare_for, settings_for
from tfde_em.estimators.queries import Queries
from tfde_em.fitted.runner import QueryRunner
from tfde_em.progress import working
from tfde_em.tables import Table

if TYPE_CHECKING:
    from sklearn.utils import Tags

_SAMPLE_ROWS, _ROWS_PER_CLUSTER = 4000, 200  # the clusters are learned from the greater
_MOST_CLUSTERS = 256  # each has a density of its own
_LEAST_OWN_ROWS = 10  # for a user's density. Fitted to fewer, it would give them away


@final
@dataclass(eq=False, repr=False)
class Clusterer(Application):
    __doc__ = f"""Groups of similar rows, in a table with categories, dates or missing values.

    Parameters
    ----------
    n_clusters : int or "auto"
        At most {_MOST_CLUSTERS}. "auto" finds the groups that are separated by regions with few
        rows. There may be just one.
    density : an unfitted density, optional
        Once the clusters are found, a copy is fitted to all the rows of each, in place of the
        default's few Gaussians. The copies are `densities_`, and `predict` follows them. Its
        `categorical`, `bounds` and `encoding` also say how the table is read.
    {PARAMETERS}

    Attributes
    ----------
    n_clusters_ : int
        The number of clusters. They are numbered from the largest down.
    weights_ : array of shape (clusters,)
        Each cluster's share of the rows.
    densities_ : list
        The fitted density of each cluster. `density_` is their mixture.

    Examples
    --------
    >>> import tfde_em
    >>> X = tfde_em.datasets.make_toy("8gaussians", 800, random_state=0)
    >>> tfde_em.Clusterer(random_state=0).fit(X).n_clusters_
    8
    """

    n_clusters: int | str = "auto"
    density: Density | None = None

    if TYPE_CHECKING:  # set by a fit, and no arguments
        n_clusters_: int = field(init=False)
        weights_: Floats = field(init=False)
        densities_: list[Queries] = field(init=False)
        _memberships: Memberships = field(init=False)

    def fit(self, X: Table, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the clusters.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)
            It may have missing values, categories, dates and identifiers. It needs no scaling.
        y : ignored
        sample_weight : array of shape (rows,), optional
            As for a density.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If an argument or the table is bad, or there are fewer rows than clusters.
        TypeError
            If `density` is not a density, or `X` is held by Dask.

        Warns
        -----
        UserWarning
            If the rows hold fewer distinct clusters than were asked for.
        """
        self._refuse_dask(X)
        count, name = self._count(), type(self).__name__
        template = self._template(self.density)
        rng = arguments.generator(template.random_state)
        with working(template.n_jobs, template.progress, name) as work:
            table = prepare_for(template, X, sample_weight, name)
            if count and count > table.n_rows:
                raise ValueError(f"n_clusters is {count}, but X has only {table.n_rows} sample(s).")
            raw, shares = _sample(table, max(_SAMPLE_ROWS, _ROWS_PER_CLUSTER * (count or 0)), rng)
            encoder, own = without_derived(table.schema, table.encoder, raw)
            # In an order that derived columns have no say in.
            order = rng.permutation(hash_rows(own).argsort(kind="stable"))
            raw, own, shares = raw[order], own[order], shares[order]
            space = Space.of(Batch.encoded(encoder, own, shares), encoder)
            latent = Batch.encoded(table.encoder, raw, shares)
            settings = settings_for(table.encoder, work)
            if count:
                grouping = split_into(space, count, settings, rng)
            else:
                grouping = find_groups(space, settings, rng)
            found, weights = fit_clusters(latent, table.encoder, grouping, settings)
            densities = [held_density(each, table, template, rng) for each in found]
            labels = self._assign(table, densities, weights)
            if self.density is not None:
                densities = _fit_copies(template, table, labels, densities, rng)
                labels = self._assign(table, densities, weights)

        # A cluster that wins no row is dropped, which changes no label.
        won = np.bincount(labels, table.raw.weights, len(weights)) > 0
        order = np.argsort(-weights * won, kind="stable")
        kept = order[: np.count_nonzero(won)]
        labels = order.argsort()[labels]
        densities, weights = [densities[c] for c in kept], weights[kept] / weights[kept].sum()
        if labels.max() >= len(kept):  # only a row of no weight can have been in one
            labels = self._assign(table, densities, weights)
        if count and len(kept) < count:
            message = f"The rows hold only {len(kept)} distinct of the {count} clusters asked for."
            warnings.warn(message, stacklevel=2)
        self._adopt_clusters(densities, weights, labels)
        return self

    def _count(self) -> int | None:
        if arguments.is_word(self.n_clusters, "auto"):
            return None
        count = arguments.whole_number("n_clusters", self.n_clusters, also=" or 'auto'")
        if count > _MOST_CLUSTERS:
            raise ValueError(
                f"n_clusters must be at most {_MOST_CLUSTERS}, not {count}. For more, use "
                f"CPDensity({count}).fit_predict(X)."
            )
        return count

    def _assign(self, table: PreparedTable, densities: list[Queries], weights: Floats) -> Integers:
        memberships, first = Memberships(densities, weights), densities[0]
        name = type(self).__name__
        runner = QueryRunner(memberships.distributions, first.n_jobs, first.progress, name)
        return _likeliest(memberships, runner, table.raw.read, table.raw.length)

    def _adopt_clusters(
        self, densities: list[Queries], weights: Floats, labels: Integers | None
    ) -> None:
        self._adopt(
            mix_densities(densities, weights),
            n_clusters_=len(weights),
            weights_=weights,
            densities_=densities,
            _memberships=Memberships(densities, weights),
            _labels=labels,
        )

    @property
    def labels_(self) -> Integers:
        """The cluster of each training row. A saved file leaves them out: use `predict`."""
        _ = self.density_
        if (labels := vars(self)["_labels"]) is None:
            raise AttributeError("A saved Clusterer holds no labels_. Call predict on the rows.")
        return labels

    def fit_predict(
        self, X: Table, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Integers:
        """Fit, and return `labels_`.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)
        y : ignored
        sample_weight : array of shape (rows,), optional

        Returns
        -------
        array of shape (rows,)

        Raises
        ------
        ValueError, TypeError
            As for `fit`.
        """
        return self.fit(X, sample_weight=sample_weight).labels_

    def predict_proba(self, X: Table) -> Floats:
        """Each cluster's probability, by Bayes' rule from `weights_` and `densities_`.

        Parameters
        ----------
        X : array or frame of shape (rows, columns), or a dict for one row

        Returns
        -------
        array of shape (rows, clusters)
            Given each row's observed cells. A row with none gets `weights_`.
        """

        def answer(rows: slice) -> Floats:
            logs = np.ascontiguousarray(self._memberships.logs(reader.numbers(rows)).T)
            return normalise_logs(logs, 0)[0].T

        with self._given(X) as reader:
            runner = self._runner(*self._memberships.distributions)
            return runner.gather(reader.n_rows, (self.n_clusters_,), answer)

    def decision_function(self, X: Table) -> Floats:
        """The clusters' probabilities, in the shape that scikit-learn's displays take.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)

        Returns
        -------
        array of shape (rows, clusters)
            With two clusters, the shape is (rows,): the second's probability less the first's.
        """
        # Its displays need one score for two groups, and derive it only for classifiers.
        chances = self.predict_proba(X)
        return chances[:, 1] - chances[:, 0] if chances.shape[1] == 2 else chances

    def predict(self, X: Table) -> Integers:
        """Each row's likeliest cluster.

        Parameters
        ----------
        X : array or frame of shape (rows, columns), or a dict for one row

        Returns
        -------
        array of shape (rows,)
        """
        with self._given(X) as reader:
            runner = self._runner(*self._memberships.distributions)
            return _likeliest(self._memberships, runner, reader.numbers, reader.n_rows)

    def describe(self) -> Summary:
        """What sets each cluster apart from the others, according to their densities.

        Returns
        -------
        mapping
            It prints as a table of each cluster's most telling columns. `describe()[cluster]` maps
            every column, from the most telling down, to a dict. Its `"difference"` runs from 0
            (alike) to 1 (no overlap). `"here"` and `"elsewhere"` are a number's means in the
            cluster and outside it, or for a category the shares of the `"level"` that the cluster
            most favours.

        Examples
        --------
        >>> from tfde_em import Clusterer
        >>> X = [[1.2], [0.7], [1.9], [1.4], [7.5], [8.1], [9.3]]
        >>> round(Clusterer(2, random_state=0).fit(X).describe()[1][0]["here"])
        8
        """
        whole = self.density_.model_
        return describe_clusters(whole, [each.model_ for each in self.densities_], self.weights_)

    def _state(self) -> io.Fields:
        return {"weights": self.weights_, "densities": self.densities_}

    def _restore(self, state: io.Fields) -> None:
        densities = list(map(checked_density, state["densities"]))
        check_same_columns(densities, "clusters")
        weights = io.checked_floats(state["weights"], "weights", len(densities))
        io.check_probabilities(weights, "weights")
        io.require((weights > 0).all(), "every cluster must have some weight")
        self._adopt_clusters(densities, weights, None)

    def __sklearn_tags__(self) -> "Tags":
        tags = super().__sklearn_tags__()
        tags.estimator_type = "clusterer"
        return tags


def _sample(table: PreparedTable, size: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Shuffled rows, and weights that sum to their effective number."""
    sample = table.raw.sample
    order = hash_rows(sample.raw).argsort()  # so that the table's order does not matter
    rows = order[rng.choice(len(order), min(size, len(order)), replace=False)]
    weights = sample.weights[rows] / sample.weights[rows].max()
    weights *= weights.sum() / (weights @ weights)
    return sample.raw[rows], weights


def _fit_copies(
    template: Density,
    table: PreparedTable,
    labels: Integers,
    defaults: list[Queries],
    rng: np.random.Generator,
) -> list[Queries]:
    """A copy of the density for each cluster that has the rows for one."""
    densities = list(defaults)
    for c in np.flatnonzero(np.bincount(labels[table.raw.sample.numbers]) >= _LEAST_OWN_ROWS):
        densities[c] = fit_copy(template, table.select(labels == c), rng)
    return densities


def _likeliest(
    memberships: Memberships, runner: QueryRunner, read: Callable[[slice], Floats], n_rows: int
) -> Integers:
    found = runner.gather(n_rows, (), lambda rows: memberships.logs(read(rows)).argmax(axis=1))
    return found.astype(np.int64)

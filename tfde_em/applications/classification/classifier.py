"""Classification by Bayes' rule, from a pool of densities or from one for each class."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Self, final

import numpy as np
from numpy.typing import ArrayLike

from tfde_em import arguments, io
from tfde_em.applications.base import (
    PARAMETERS,
    Application,
    check_same_columns,
    checked_density,
    fit_copy,
    held_density,
    mix_densities,
)
from tfde_em.applications.classification.experts import ExpertPool, check_pool_suits
from tfde_em.applications.classification.labels import (
    as_labels,
    encode_labels,
    read_classes,
    read_priors,
)
from tfde_em.applications.classification.rows import (
    LabelledRows,
    checked_as_cells,
    is_rare,
    padded,
    sample_classes,
)
from tfde_em.applications.classification.search import search_pool
from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.data.table import PreparedTable, RawTable
from tfde_em.distributions.probabilities import log_of, normalise_logs
from tfde_em.encodings.encoder import Encoder
from tfde_em.estimators.density import Density, prepare_for, settings_for
from tfde_em.estimators.queries import Queries
from tfde_em.progress import working
from tfde_em.tables import count_rows, read_weights

if TYPE_CHECKING:
    from sklearn.utils import Tags

_BULK = 2.5  # scales from a column's centre, within which the rows show the classes
_MIXTURES = 21  # of two readings of a row, that are tried


@final
@dataclass(eq=False, repr=False)
class BayesClassifier(Application):
    __doc__ = f"""Calibrated class probabilities from densities, which marginalise missing cells.

    Parameters
    ----------
    density : an unfitted density, optional
        A copy is fitted to each class, and the probabilities are plain Bayes' rule. By default
        several small densities are fitted, and combined so as to predict held-out rows best.
    priors : None, "uniform", a mapping by label, or a sequence in the order of `classes_`
        By default each class's share of the training weight.
    {PARAMETERS}

    Attributes
    ----------
    classes_ : array of shape (classes,)
        The labels, sorted.
    priors_ : array of shape (classes,)
        The priors in use.
    densities_ : list
        The fitted density of each class. `density_` is their mixture.

    Examples
    --------
    >>> from tfde_em import BayesClassifier
    >>> X = [[1.2], [0.7], [1.9], [7.5], [8.1], [9.3]]
    >>> y = ["low", "low", "low", "high", "high", "high"]
    >>> BayesClassifier(random_state=0).fit(X, y).predict([[1.0], [8.0]]).tolist()
    ['low', 'high']
    """

    density: Density | None = None
    _: KW_ONLY
    priors: Mapping[Any, float] | ArrayLike | None = None

    if TYPE_CHECKING:  # set by a fit, and no arguments
        classes_: np.ndarray = field(init=False)
        priors_: Floats = field(init=False)
        densities_: list[Queries] = field(init=False)
        _pool: ExpertPool | None = field(init=False)

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the classes.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)
            It may have missing values, categories, dates and identifiers.
        y : array of shape (rows,)
            Text, whole numbers, booleans, dates or categories.
        sample_weight : array of shape (rows,), optional
            As for a density. They also set the default priors.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If a label is missing or fractional, there are over 1,000 classes, or an argument or
            the table is bad.
        TypeError
            If `density` is not a density, or `X` is held by Dask.
        """
        self._refuse_dask(X)
        n_rows, labels = count_rows(X), read_classes(y)
        weights = _weights(sample_weight, n_rows, len(labels))
        classes, codes = encode_labels(labels, weights > 0)
        shares = np.bincount(codes + 1, weights / weights.max())[1:]
        shares = np.maximum(shares / shares.sum(), 1e-100)
        priors = read_priors(self.priors, classes, shares)
        template, name = self._template(self.density), type(self).__name__
        rng, pool = arguments.generator(template.random_state), None
        with working(template.n_jobs, template.progress, name) as work:
            # One encoder serves every class, so that their densities share units and levels.
            table = prepare_for(template, X, sample_weight, name)
            if table.raw.counted and (weights % 1).any():
                table = checked_as_cells(table, codes, weights)
            rows = sample_classes(table, codes, shares, rng)
            if self.density is not None:
                densities = _fit_copies(template, table, codes, rows, rng)
            else:
                pool, found = search_pool(
                    rows, table.encoder, settings_for(table.encoder, work), rng
                )
                densities = [held_density(each, table, template, rng) for each in found]
        self._adopt_classes(classes, priors, densities, pool)
        return self

    def _adopt_classes(
        self, classes: np.ndarray, priors: Floats, densities: list[Queries], pool: ExpertPool | None
    ) -> None:
        joint = mix_densities(densities, priors)
        self._adopt(joint, classes_=classes, priors_=priors, densities_=densities, _pool=pool)

    def _evidence(self, raw: Floats) -> Floats:
        """(class, row): log p(row | class), up to a constant for each row."""
        encoder = self.density_.model_.encoder
        if self._pool is not None:
            return self._pool.evidence(encoder.midpoints(raw))
        cells = encoder.encode(raw)
        latents = (density.model_.joint.latent for density in self.densities_)
        return np.stack([latent.log_density(cells.block, cells.highs) for latent in latents])

    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithms of `predict_proba`.

        Parameters
        ----------
        X : array or frame of shape (rows, columns), or a dict for one row

        Returns
        -------
        array of shape (rows, classes)
        """

        def posterior(raw: Floats) -> Floats:
            logs = self._evidence(raw)
            logs = logs - logs[self.priors_ > 0].max(axis=0) + log_of(self.priors_)[:, None]
            return logs - normalise_logs(logs, 0)[1]

        def answer(rows: slice) -> Floats:
            _, nearest, outcomes = reader.screen(rows)
            logs = posterior(nearest)
            if outcomes is not None and (far := outcomes.any(axis=(0, 2))).any():
                # Nothing tells whether such a value is like the nearest ones, or like any.
                near = _drawn_in(self.density_.model_.encoder, nearest[far], outcomes[-1, far])
                doubted = outcomes[:, far].any(axis=0) | (near != nearest[far])
                readings = posterior(near), posterior(np.where(doubted, np.nan, near))
                logs[:, far] = _least_sure(*readings, self.priors_)
            return logs.T

        with self._given(X) as reader:
            runner = self._runner(*self._pool.parts()) if self._pool else self._runner()
            return runner.gather(reader.n_rows, (len(self.classes_),), answer)

    def predict_proba(self, X: Any) -> Floats:
        """Each class's probability, given each row's observed cells.

        Parameters
        ----------
        X : array or frame of shape (rows, columns), or a dict for one row

        Returns
        -------
        array of shape (rows, classes)
            In the order of `classes_`. A row with nothing observed gets the priors.
        """
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """Each row's likeliest class.

        Parameters
        ----------
        X : array or frame of shape (rows, columns), or a dict for one row

        Returns
        -------
        array of shape (rows,)
        """
        best = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[best]

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)
        y : array of shape (rows,)
        sample_weight : array of shape (rows,), optional

        Returns
        -------
        float
            The share of the rows, or of their weight, whose label is predicted.

        Raises
        ------
        ValueError
            If the columns are not those of the fit, or the lengths disagree.
        """
        predicted, labels = self.predict(X), as_labels(y)
        weights = _weights(sample_weight, len(predicted), len(labels))
        return float(np.average(predicted == labels, weights=weights / weights.max()))

    def _arguments(self) -> io.Fields:
        # A series would be saved as a list, without its labels.
        items = getattr(self.priors, "items", None)
        return super()._arguments() | {"priors": dict(items()) if items else self.priors}

    def _state(self) -> io.Fields:
        return {
            "classes": self.classes_,
            "priors": self.priors_,
            "densities": self.densities_,
            "pool": self._pool,
        }

    def _restore(self, state: io.Fields) -> None:
        classes, pool = state["classes"], state["pool"]
        densities = list(map(checked_density, state["densities"]))
        io.require(
            isinstance(classes, np.ndarray) and classes.shape == (len(densities),),
            "each class needs one density",
        )
        check_same_columns(densities, "classes")
        priors = io.checked_floats(state["priors"], "priors", len(densities))
        io.check_probabilities(priors, "priors")
        io.check_type(pool, ExpertPool | None, "pool")
        if pool is not None:
            check_pool_suits(pool, densities[0].model_.schema.levels, len(classes))
        self._adopt_classes(classes, priors, densities, pool)

    def __sklearn_tags__(self) -> "Tags":
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier"
        tags.classifier_tags = ClassifierTags()
        tags.target_tags.required = True
        return tags


def _drawn_in(encoder: Encoder, raw: Floats, extrapolated: Booleans) -> Floats:
    """In a row with a cell far out in a tail, every number moves into its column's bulk.

    Out there the class with the widest tails would win, on whichever side the row lay.
    """
    tailed = np.array([not (each.n_levels or each.closed) for each in encoder.columns])
    reaches = np.where(tailed & extrapolated.any(1, keepdims=True), _BULK * encoder.scales, np.inf)
    return raw.clip(encoder.centers - reaches, encoder.centers + reaches)


def _least_sure(one: Floats, other: Floats, priors: Floats) -> Floats:
    """Of the mixtures of two (class, row) log probabilities, the one nearest to the priors."""
    from scipy.special import rel_entr

    shares = np.linspace(0, 1, _MIXTURES)[:, None, None]
    mixtures = shares * np.exp(one) + (1 - shares) * np.exp(other)
    best = rel_entr(mixtures, priors[:, None]).sum(axis=1).argmin(axis=0)
    return log_of(mixtures[best, :, np.arange(len(best))].T)


def _weights(sample_weight: ArrayLike | None, n_rows: int, n_labels: int) -> Floats:
    if n_labels != n_rows:
        raise ValueError(f"X has {n_rows} rows, but y has {n_labels} labels.")
    weights = read_weights(sample_weight, n_rows)
    return np.ones(n_rows) if weights is None else weights


def _fit_copies(
    template: Density,
    table: PreparedTable,
    codes: Integers,
    rows: LabelledRows,
    rng: np.random.Generator,
) -> list[Queries]:
    """A copy of the density for each class, on all its rows, and on borrowed ones if it is rare."""
    classes = rows.by_class()
    densities: list[Queries] = []
    for code, batch in enumerate(padded(classes, table.schema.levels, rng)):
        own = table.select(codes == code)
        if is_rare(classes[code]):
            # Borrowed rows are reflected at a column's bounds, where they would else pile up.
            low, high = table.encoder.latent_bounds
            values = 2 * batch.values.clip(low, high) - batch.values
            raw = table.encoder.decode(values)
            rare = RawTable(table.schema, raw.__getitem__, len(raw), batch.weights)
            own = PreparedTable(rare, table.encoder)
        densities.append(fit_copy(template, own, rng))
    return densities

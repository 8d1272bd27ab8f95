"""Bayes' rule over one density for each class."""

import sys
import warnings
from collections.abc import Mapping
from typing import Any, Self, final

import numpy as np

from tfde_em.distributions.arrays import Floats, Integers, log_of, normalise_logs
from tfde_em.distributions.ensemble import Ensemble
from tfde_em.estimators import arguments
from tfde_em.estimators.density import Density, fitting
from tfde_em.estimators.queries import Model, TableDistribution
from tfde_em.estimators.training import Training, prepare, with_penalties
from tfde_em.files import checked_floats, require
from tfde_em.files.checks import check_probabilities
from tfde_em.fitting.batch import Batch
from tfde_em.fitting.rows import MemoryRows
from tfde_em.table import count_rows, read_labels, read_weights
from tfde_em.table.cells import is_missing

from .base import PARAMETERS, Application

_EFFORT = 0.3  # for all the classes together
_RARE = 30  # a class with fewer rows borrows the spread of the others
_LENT_ROWS = 2000
_MOST_CLASSES = 1000


@final
class BayesClassifier(Application):
    __doc__ = f"""Classify by each class's density, marginalising any missing cells.

    `densities_` holds the fitted densities, in the order of `classes_`, and `density_` their
    mixture.

    Parameters
    ----------
    density : an unfitted density, optional
        Fitted once for each class; by default a quick `AutoDensity`.
    priors : None, "uniform", a mapping by label, or a sequence in the order of `classes_`
        By default each class's share of the training rows. Those in use are `priors_`.
    {PARAMETERS}
    """

    def __init__(
        self,
        density: Any = None,
        *,
        priors: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        progress: Any = "auto",
    ) -> None:
        self.density, self.priors = density, priors
        self.random_state, self.n_jobs, self.progress = random_state, n_jobs, progress

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn each class. Labels may be of any type."""
        self._refuse_dask(X)
        n_rows, labels = count_rows(X), _read_classes(y)
        if len(labels) != n_rows:
            raise ValueError(f"X has {n_rows} rows, but y has {len(labels)} labels.")
        weights = read_weights(sample_weight, n_rows)
        weights = np.ones(n_rows) if weights is None else weights
        classes, codes = _encode(labels, weights > 0)
        priors = self._priors(classes, np.bincount(codes[codes >= 0], weights[codes >= 0]))
        template = self._new_density(_EFFORT / len(classes) ** 0.75)
        rng, name = arguments.generator(template.random_state), type(self).__name__
        with fitting(template, name) as (workers, on_pass):
            # One schema serves every class, so that their densities share units and levels.
            whole = prepare(
                X,
                weights,
                None,
                template.categorical,
                template._inherited_schema(),
                lambda _: 0,
                name,
                rng,
            )

            def rows_of(code: int, hold: Any, rng: np.random.Generator) -> Training:
                return prepare(
                    X, weights * (codes == code), None, None, whole.schema, hold, name, rng
                )

            sizes = np.bincount(codes[codes >= 0], np.maximum(weights, 1)[codes >= 0])
            rare = sizes < max(_RARE, whole.schema.n_columns)
            if rare.any():
                samples = (
                    rows_of(code, lambda _: 0, rng).rows.sample for code in range(len(classes))
                )
                lent = _residuals(samples, len(classes), whole.schema.levels)

            def learn(task: tuple[int, np.random.Generator]) -> Density:
                code, rng = task
                density = template.__sklearn_clone__()
                training = rows_of(
                    code, (lambda _: 0) if rare[code] else density._count_held_out, rng
                )
                if rare[code]:
                    training = training._replace(
                        rows=MemoryRows(_padded(training.rows.sample, lent, whole.schema.levels))
                    )
                return density._fit(
                    training, workers.serial() if by_class else workers, on_pass, rng
                )

            by_class, tasks = len(classes) > 3, list(enumerate(rng.spawn(len(classes))))
            densities = workers.map(learn, tasks) if by_class else list(map(learn, tasks))
        self._adopt(classes, priors, densities)
        return self

    def _priors(self, classes: np.ndarray, counts: Floats) -> Floats:
        priors = self.priors
        if priors is None or arguments.is_word(priors, "uniform"):
            priors = counts if priors is None else np.ones(len(counts))
        elif isinstance(priors, Mapping):
            priors = [priors.get(label, np.nan) for label in classes.tolist()]
        priors = np.array(np.nan if isinstance(priors, str) else priors, dtype=np.float64)
        if priors.shape != counts.shape or not (priors >= 0).all() or not 0 < priors.sum() < np.inf:
            raise ValueError(
                "priors must be None, 'uniform', or a probability for each of "
                f"{classes.tolist()}, not {self.priors!r}."
            )
        return priors / priors.sum()

    def _adopt(self, classes: np.ndarray, priors: Floats, densities: list[Density]) -> None:
        first = densities[0]
        mixture = Ensemble(tuple(density._model.distribution for density in densities), priors)
        model = Model(with_penalties(first._model.schema, mixture), mixture, first._model.rng)
        joint = TableDistribution(model, first.n_jobs, first.progress)
        vars(self).update(classes_=classes, priors_=priors, densities_=densities, density_=joint)

    def predict_log_proba(self, X: Any) -> Floats:
        """Shape (rows, classes), in the order of `classes_`."""
        reader = self._read(X)
        members, log_priors = self.density_._model.distribution.members, log_of(self.priors_)

        def answer(rows: slice) -> Floats:
            block = reader.block(rows)[0]
            logs = np.stack([member.log_density(block) for member in members])
            logs = logs - logs[self.priors_ > 0].max(axis=0) + log_priors[:, None]
            return (logs - normalise_logs(logs, 0)[1]).T

        return self._queries._gather(reader.n_rows, (len(members),), answer)

    def predict_proba(self, X: Any) -> Floats:
        """Shape (rows, classes), in the order of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[best]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy."""
        predicted, labels = self.predict(X), read_labels(y)
        if len(labels) != len(predicted):
            raise ValueError(f"X has {len(predicted)} rows, but y has {len(labels)} labels.")
        return float(
            np.average(predicted == labels, weights=read_weights(sample_weight, len(labels)))
        )

    classes_: np.ndarray
    priors_: Floats
    densities_: list[Density]

    def _state(self) -> dict[str, Any]:
        return {"classes": self.classes_, "priors": self.priors_, "densities": self.densities_}

    def _restore(self, state: dict[str, Any]) -> None:
        classes, densities = state["classes"], state["densities"]
        require(
            isinstance(classes, np.ndarray) and classes.shape == (len(densities),),
            "each class needs one density",
        )
        require(
            all(isinstance(density, Density) for density in densities), "a class has no density"
        )
        levels = {tuple(density._model.schema.levels) for density in densities}
        require(len(levels) == 1, "the classes' densities differ in their columns")
        priors = checked_floats(state["priors"], "priors", len(densities))
        check_probabilities(priors, "priors")
        self._adopt(classes, priors, densities)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags, tags.target_tags.required = (
            "classifier",
            ClassifierTags(),
            True,
        )
        return tags


def _read_classes(y: Any) -> np.ndarray:
    labels = read_labels(y)
    if np.asarray(y).ndim == 2:
        category = getattr(
            sys.modules.get("sklearn.exceptions"), "DataConversionWarning", UserWarning
        )
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected.", category, stacklevel=3
        )
    if labels.dtype == object:
        missing = any(map(is_missing, labels))
    else:
        missing = bool((labels != labels).any())
    if missing or (labels.dtype.kind == "f" and np.isinf(labels).any()):
        raise ValueError("y contains NaN, infinity or missing labels. Drop those rows.")
    if labels.dtype.kind == "f" and (labels != np.rint(labels)).any():
        raise ValueError(
            "Unknown label type: y is continuous. To predict a number, use impute or quantile."
        )
    return labels


def _encode(labels: np.ndarray, present: np.ndarray) -> tuple[np.ndarray, Integers]:
    """The sorted classes of the rows that are present, and each row's class; -1 for the others."""
    codes = np.full(len(labels), -1)
    if labels.dtype == object:
        # Text and numbers do not compare, so each sorts among its own.
        known = sorted(set(labels[present]), key=lambda label: (isinstance(label, str), label))
        classes, code_of = (
            np.fromiter(known, object),
            {label: code for code, label in enumerate(known)},
        )
        codes[present] = [code_of[label] for label in labels[present]]
    else:
        classes, codes[present] = np.unique(labels[present], return_inverse=True)
    if len(classes) > _MOST_CLASSES:
        raise ValueError(f"y has {len(classes):,} classes, and the limit is {_MOST_CLASSES:,}.")
    return classes, codes


def _centre(batch: Batch, levels: Integers) -> Floats:
    """The mean of each numeric column, and 0 for the others."""
    seen = ~np.isnan(batch.values) & (levels == 0)
    return batch.weights @ np.where(seen, batch.values, 0.0) / (batch.weights @ seen + 1e-300)


def _residuals(samples: Any, n_classes: int, levels: Integers) -> Batch:
    """Some rows of every class, with their numbers taken about their class's mean."""
    parts = []
    for sample in samples:
        head = sample[: max(2 * _RARE, _LENT_ROWS // n_classes)]
        # A class of one row shows no spread.
        weights = head.weights * max(sample.weight - 1, 1e-9) / head.weight
        parts.append(Batch(head.values - _centre(sample, levels), weights, head.offsets))
    return Batch.join(*parts)


def _padded(own: Batch, lent: Batch, levels: Integers) -> Batch:
    """A rare class's rows, and a few rows' weight of others' residuals about its mean."""
    weights = lent.weights * ((2 + len(levels) / 2) / lent.weight)
    return Batch.join(own, Batch(lent.values + _centre(own, levels), weights, lent.offsets))

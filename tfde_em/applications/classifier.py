"""Bayes' rule over one density for each class."""

import sys
import warnings
from numbers import Real
from typing import Any, Self, final

import numpy as np

from tfde_em.applications.base import PARAMETERS, Application
from tfde_em.applications.class_models import fit_classes, is_rare, padded
from tfde_em.arrays import Floats, Integers
from tfde_em.data.rows import MemoryRows, Split
from tfde_em.data.sampling import sample_size
from tfde_em.distributions.base import Prior
from tfde_em.distributions.ensemble import Ensemble
from tfde_em.distributions.probabilities import log_of, normalise_logs
from tfde_em.estimators import arguments
from tfde_em.estimators.density import prepare_for
from tfde_em.estimators.model import Model
from tfde_em.estimators.progress import working
from tfde_em.estimators.queries import Queries, TableDistribution
from tfde_em.fitting.loop import Settings
from tfde_em.io import checked_floats, require
from tfde_em.io.checks import check_probabilities
from tfde_em.tables import count_rows, read_labels, read_weights
from tfde_em.tables.cells import is_missing, plain

_MOST_CLASSES = 1000


@final
class BayesClassifier(Application):
    __doc__ = f"""Classify by each class's density, marginalising any missing cells.

    `densities_` holds the fitted densities, in the order of `classes_`, and `density_` their
    mixture.

    Parameters
    ----------
    density : an unfitted density, optional
        Fitted once for each class; by default a few smooth Gaussian mixtures on warped columns.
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
        weights = _read_weights(sample_weight, n_rows)
        classes, codes = _encode(labels, weights > 0)
        priors = self._priors(classes, np.bincount(codes + 1, weights / weights.max())[1:])
        template, name = self._template(self.density), type(self).__name__
        rng = arguments.generator(template.random_state)

        with working(template.n_jobs, template.progress, name) as work:
            # One schema serves every class, so that their densities share units and levels.
            table = prepare_for(template, X, weights, name)
            schema, encoder, whole = table.schema, table.encoder, table.split(None, rng).rows
            owns = (
                table.select(codes == code).split(None, rng).rows for code in range(len(classes))
            )
            most = max(2000, sample_size(schema.n_columns) // len(classes))
            samples = [rows.sample[np.arange(min(most, len(rows.sample)))] for rows in owns]
            densities: list[Queries] = []
            if self.density is None:
                settings = Settings(
                    Prior(encoder.floors), workers=work.workers, on_pass=work.advance
                )
                generator = None if template.random_state is None else rng
                for found in fit_classes(whole.sample, samples, schema.levels, settings, rng):
                    model = Model.penalised(schema, encoder, found, generator)
                    densities.append(TableDistribution(model, template.n_jobs, template.progress))
            else:
                for code, batch in enumerate(padded(samples, schema.levels)):
                    density, own = template.__sklearn_clone__(), table.select(codes == code)
                    split = Split(MemoryRows(batch), None)
                    if not is_rare(samples[code]):
                        split = own.split(density._count_held_out, rng)
                    densities.append(density._fit(own, split, work, rng))
        self._adopt_classes(classes, priors, densities)
        return self

    def _priors(self, classes: np.ndarray, counts: np.ndarray) -> Floats:
        priors = self.priors
        if priors is None or arguments.is_word(priors, "uniform"):
            priors = counts if priors is None else np.ones(len(counts))
        elif hasattr(priors, "items"):  # a mapping, or a pandas series
            # A date does not hash as its datetime64 does, so keys are matched by equality.
            priors = [
                next((value for key, value in priors.items() if _same(key, label)), np.nan)
                for label in classes
            ]
        try:
            priors = np.array(priors, dtype=np.float64)
        except (TypeError, ValueError):
            priors = np.array(np.nan)
        if priors.shape != counts.shape or not (priors >= 0).all() or not 0 < priors.sum() < np.inf:
            raise ValueError(
                "priors must be None, 'uniform', or a probability for each of "
                f"{classes}, not {self.priors!r}."
            )
        return priors / priors.sum()

    def _adopt_classes(self, classes: np.ndarray, priors: Floats, densities: list[Queries]) -> None:
        first = densities[0]
        mixture = Ensemble.weighted(
            tuple(density.model_.distribution for density in densities), priors
        )
        model = Model.penalised(
            first.model_.schema, first.model_.encoder, mixture, first.model_.generator
        )
        joint = TableDistribution(model, first.n_jobs, first.progress)
        self._adopt(joint, classes_=classes, priors_=priors, densities_=densities)

    def predict_log_proba(self, X: Any) -> Floats:
        """Shape (rows, classes), in the order of `classes_`."""
        reader = self._read(X)
        members = self.density_.model_.distribution.members
        log_priors = log_of(self.priors_)

        def answer(rows: slice) -> Floats:
            block, highs, *_ = self.density_.model_.encoder.encode(reader.numbers(rows))
            logs = np.stack([member.log_density(block, highs) for member in members])
            logs = logs - logs[self.priors_ > 0].max(axis=0) + log_priors[:, None]
            return (logs - normalise_logs(logs, 0)[1]).T

        return self._runner(*members).gather(reader.n_rows, (len(members),), answer)

    def predict_proba(self, X: Any) -> Floats:
        """Shape (rows, classes), in the order of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[best]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy."""
        predicted, labels = self.predict(X), _read_labels(y)
        if len(labels) != len(predicted):
            raise ValueError(f"X has {len(predicted)} rows, but y has {len(labels)} labels.")
        weights = _read_weights(sample_weight, len(labels))
        return float(np.average(predicted == labels, weights=weights / weights.max()))

    classes_: np.ndarray
    priors_: Floats
    densities_: list[Queries]

    def _arguments(self) -> dict[str, Any]:
        # A series would be saved as a list, without its labels.
        priors = dict(self.priors.items()) if hasattr(self.priors, "items") else self.priors
        return super()._arguments() | {"priors": priors}

    def _state(self) -> dict[str, Any]:
        return {"classes": self.classes_, "priors": self.priors_, "densities": self.densities_}

    def _restore(self, state: dict[str, Any]) -> None:
        classes, densities = state["classes"], state["densities"]
        require(
            isinstance(classes, np.ndarray) and classes.shape == (len(densities),),
            "each class needs one density",
        )
        require(
            all(isinstance(density, Queries) for density in densities), "a class has no density"
        )
        levels = {tuple(density.model_.schema.levels) for density in densities}
        require(len(levels) == 1, "the classes' densities differ in their columns")
        priors = checked_floats(state["priors"], "priors", len(densities))
        check_probabilities(priors, "priors")
        self._adopt_classes(classes, priors, densities)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        tags.target_tags.required = True
        return tags


def _read_weights(sample_weight: Any, n_rows: int) -> Floats:
    weights = read_weights(sample_weight, n_rows)
    return np.ones(n_rows) if weights is None else weights


def _same(key: Any, label: Any) -> bool:
    return bool(key == label) or (isinstance(label, np.generic) and key == label.item())


def _read_labels(y: Any) -> np.ndarray:
    labels = read_labels(y)
    if labels.dtype.kind in "US" and isinstance(y, list | tuple):
        # NumPy turns the numbers and NaNs of a list into text, if any text is beside them.
        cells = read_labels(np.array(y, dtype=object))
        if not all(isinstance(cell, str | bytes) for cell in cells):
            return cells
    return labels


def _read_classes(y: Any) -> np.ndarray:
    labels = _read_labels(y)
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


def _sorting_key(label: Any) -> tuple[str, Any]:
    """Labels of different types do not compare, so each sorts among its own; numbers come first."""
    label = plain(label)
    return "" if isinstance(label, Real) else type(label).__name__, label


def _encode(labels: np.ndarray, present: np.ndarray) -> tuple[np.ndarray, Integers]:
    """The sorted classes of the rows that are present, and each row's class; -1 for the others."""
    codes = np.full(len(labels), -1)
    if labels.dtype == object:
        known = sorted(set(labels[present]), key=_sorting_key)
        classes = np.fromiter(known, object)
        code_of = {label: code for code, label in enumerate(known)}
        codes[present] = [code_of[label] for label in labels[present]]
    else:
        classes, codes[present] = np.unique(labels[present], return_inverse=True)
    if len(classes) > _MOST_CLASSES:
        raise ValueError(f"y has {len(classes):,} classes, and the limit is {_MOST_CLASSES:,}.")
    return classes, codes

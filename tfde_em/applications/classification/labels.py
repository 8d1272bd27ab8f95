"""A user's labels and priors, as classes and probabilities."""

import sys
import warnings
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tfde_em.arguments import is_word
from tfde_em.arrays import Floats, Integers
from tfde_em.tables.cells import is_missing, plain

_MOST_CLASSES = 1000  # each has densities of its own


def read_priors(priors: Any, classes: np.ndarray, shares: Floats) -> Floats:
    """The `priors` argument as probabilities. `shares` are those of the training rows."""
    given = priors
    if priors is None or is_word(priors, "uniform"):
        given = shares if priors is None else np.ones(len(shares))
    elif hasattr(priors, "items"):  # a mapping, or a pandas series
        # A date does not hash as its datetime64 does, so keys are matched by equality.
        given = [
            next((value for key, value in priors.items() if _same(key, label)), np.nan)
            for label in classes
        ]
    try:
        found = np.array(given, dtype=np.float64)
    except (TypeError, ValueError):
        found = np.array(np.nan)
    if found.shape != shares.shape or not (found >= 0).all() or not 0 < found.sum() < np.inf:
        raise ValueError(
            f"priors must be None, 'uniform', or a probability for each of {classes}, "
            f"not {priors!r}."
        )
    return found / found.sum()


def _same(key: object, label: object) -> bool:
    return bool(key == label) or (isinstance(label, np.generic) and key == label.item())


def read_labels(y: ArrayLike | None) -> np.ndarray:
    """Class labels as a 1-D array. A single column is accepted too."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    labels = np.asarray(y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(f"y should be a 1d array, got an array of shape {labels.shape} instead.")
    if labels.dtype.kind == "c":
        raise ValueError("Complex data not supported in y.")
    return labels


def as_labels(y: Any) -> np.ndarray:
    labels = read_labels(y)
    if labels.dtype.kind in "US" and isinstance(y, list | tuple):
        # NumPy turns the numbers and NaNs of a list into text, if any text is beside them.
        cells = read_labels(np.array(y, dtype=object))
        if not all(isinstance(cell, str | bytes) for cell in cells):
            return cells
    return labels


def read_classes(y: Any) -> np.ndarray:
    labels = as_labels(y)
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


def encode_labels(labels: np.ndarray, present: np.ndarray) -> tuple[np.ndarray, Integers]:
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

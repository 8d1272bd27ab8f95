"""What the searches for structure in a table share: a significance threshold, and counts."""

import math

import numpy as np

from tfde_em.arrays import Floats, Integers

_FALSE_FINDINGS = 1e-3  # the chance that independent columns yield any finding of one kind


def threshold(n_candidates: float) -> float:
    """The surprise (minus the log of a p-value) that is needed, with Bonferroni's correction."""
    return math.log(max(n_candidates, 1) / _FALSE_FINDINGS)


def observed(values: Floats) -> Floats:
    return values[~np.isnan(values)]


def value_counts(values: Floats) -> Integers:
    """How many cells hold each value, in ascending order of value."""
    return np.unique(observed(values), return_counts=True)[1]


def ranks(values: Floats) -> Integers:
    """For each value, how many are smaller."""
    return np.sort(values, axis=None).searchsorted(values)

"""Small operations on probabilities."""

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.kernels.paths import pick_many, to_normals
from tfde_em.kernels.simd.elementary import LOG_2

NO_WEIGHTS = np.empty(0)
LOG_ZERO = -1e300  # finite, so that differences of logs are never NaN
# A term this far under its sum, about a billionth of it, cannot move an answer.
NEGLIGIBLE_BITS = 30.0
NEGLIGIBLE_NATS = NEGLIGIBLE_BITS * LOG_2
_SAFE_LOG = -300.0  # the product of two numbers this small does not underflow


def normalise_logs(logs: Floats, axis: int = -1) -> tuple[Floats, Floats]:
    """Probabilities along an axis from their unnormalised logs, and the logs of the totals."""
    top = logs.max(axis=axis, keepdims=True)
    chances = np.exp(logs - top)
    mass = chances.sum(axis=axis, keepdims=True)
    chances /= mass
    return chances, (top + np.log(mass)).squeeze(axis)


def log_normalise(logs: Floats) -> tuple[Floats, Floats]:
    """The same along the last axis, but the probabilities stay logs."""
    top = logs.max(axis=-1, keepdims=True)
    logs = logs - top
    log_mass = np.log(np.exp(logs).sum(axis=-1, keepdims=True))
    return logs - log_mass, (top + log_mass)[..., 0]


def log_matmul(left: Floats, right: Floats) -> Floats:
    """The product of two matrices of probabilities, all as logs."""
    if all(logs.min(where=logs > -np.inf, initial=0.0) > _SAFE_LOG for logs in (left, right)):
        return log_of(np.exp(left) @ np.exp(right))
    return np.stack([np.logaddexp.reduce(row[:, None] + right, axis=0) for row in left])


def log_sums(logs: Floats, groups: Integers) -> Floats:
    """The logs of the sums along the first axis, over each run of equal `groups`."""
    firsts = np.concatenate([[True], groups[1:] != groups[:-1]])
    starts = np.flatnonzero(firsts)
    tops = np.maximum.reduceat(logs, starts)
    return tops + np.log(np.add.reduceat(np.exp(logs - tops[firsts.cumsum() - 1]), starts))


def log_of(chances: Floats) -> Floats:
    """The logarithm, with -inf for 0 and no warning."""
    return np.log(chances, out=np.full(chances.shape, -np.inf), where=chances > 0)


def choose(chances: Floats, rng: np.random.Generator) -> Integers:
    """One index for each column of (option, draw) probabilities."""
    uniforms, picks = rng.random(chances.shape[1]), np.zeros(chances.shape[1], np.int64)
    for option in chances[:-1]:
        uniforms -= option
        picks += uniforms >= 0
    return picks


def choose_many(chances: Floats, count: int, rng: np.random.Generator) -> Integers:
    """`count` indices, all by the same probabilities."""
    picks = np.empty(count, np.int64)
    pick_many(chances.cumsum(), rng.random(count), picks)
    return picks


def normals(count: int, rng: np.random.Generator) -> Floats:
    """Standard normal draws, faster than NumPy's."""
    # Padding for the widest vectors, so that a seed gives the same draws on any CPU.
    to_normals(draws := rng.random(count + -count % 16))
    return draws[:count]


def groups_of(labels: Integers, count: int) -> list[Integers]:
    """The positions that hold each label."""
    order = labels.astype(np.uint16).argsort(kind="stable")
    return np.split(order, np.bincount(labels, minlength=count).cumsum()[:-1])

"""Whether each column, given the rest of its row, behaves alike in two tables.

Each cell yields a few residuals between -1 and 1, whose means are 0 under a true model whatever
the other columns hold. The two tables' residuals are compared with each other, never with 0, so
a poor model costs power and not false alarms.
"""

import hashlib
import threading
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.polynomial import legendre

from tfde_em.analysis.permutation import deviates
from tfde_em.analysis.summary import Row, Summary
from tfde_em.arrays import Floats
from tfde_em.distributions.queries.posterior import Posterior
from tfde_em.encodings.column import Encoding
from tfde_em.encodings.nearest import nearest, snapped, spacing
from tfde_em.fitted.model import Model
from tfde_em.fitted.runner import QueryRunner
from tfde_em.tables import Cell, Reader
from tfde_em.tables.cells import factorize, plain

_VALUES = np.linspace(-1, 1, 1025)  # residuals are counted at these, in fixed memory
_NODES, _WEIGHTS = legendre.leggauss(3)  # exact for the polynomials below
_TAIL = 0.01  # a cell in a tail of this mass is an extreme
_NEARLY_AS_CLEAR = 0.7  # of the largest normal deviate
_HASH_BYTES = 2  # two new values have the same bits once in 65,536 times
_FARTHEST = 20.0  # the arcsinh of a distance in spacings, past which new values look alike

# What a fall and a rise in each residual mean, from the plainest account down. A column has those
# of _PRESENCE and _NEW_VALUES, and then those of a number, or of a category and its levels.
_PRESENCE = [("fewer missing", "more missing"), ("fewer new values", "new values")]
# Among new values alone: how far each is from a known one, and the bits of its hash.
_NEW_VALUES = [("other new values", "other new values")] * (1 + 8 * _HASH_BYTES)
_N_SHARED = len(_PRESENCE) + len(_NEW_VALUES)
_RELATION = ("weaker relation", "stronger relation")
_NUMBER = [
    ("lower", "higher"),
    _RELATION,
    ("narrower", "wider"),
    ("fewer extremes", "more extremes"),
    ("shape", "shape"),
    ("shape", "shape"),
]
_CATEGORY = [_RELATION, ("more unlikely levels", "fewer unlikely levels")]


def _number_residuals(found: Posterior, low: Floats, high: Floats, median: float) -> Floats:
    """Functions of the conditional CDF at a cell, averaged over its step if it is rounded."""
    upper = found.tails(high)[:, 0]
    lower = found.tails(low)[:, 0] if (high > low).any() else upper
    places = (lower + upper - 1)[:, None] + (upper - lower)[:, None] * _NODES
    moments = _WEIGHTS / 2 @ legendre.legvander(places, 4)[..., 1:]
    inside = (upper.clip(_TAIL, 1 - _TAIL) - lower.clip(_TAIL, 1 - _TAIL)).clip(0)
    extreme = 1.0 * ((upper < _TAIL) | (lower > 1 - _TAIL))
    np.divide(upper - lower - inside, upper - lower, out=extreme, where=upper - lower > 1e-9)
    # A cell that no longer follows its row is too low where the row predicts a high value.
    predicted = 1 - 2 * found.tails(np.full(len(low), median))[:, 0]
    location, spread, *shape = moments.T
    return np.column_stack([location, location * predicted, spread, extreme, *shape])


def _category_residuals(found: Posterior, codes: Floats, marginal: Floats) -> Floats:
    chances = found.probabilities()
    held = codes[:, None] == np.arange(chances.shape[1])
    surplus = held - chances
    place = (chances * np.sign(chances[held][:, None] - chances)).sum(axis=1)
    lifts = (chances - marginal) / (chances + marginal + 1e-300)
    relation = (surplus * lifts).sum(axis=1) / 2
    return np.column_stack([relation, place, surplus])


def _hash(cell: Cell) -> bytes:
    """The same for a value whatever type a table holds it in, and in every process."""
    if isinstance(cell := plain(cell), float):
        cell = int(cell) if cell.is_integer() else f"{cell:.5g}"
    return hashlib.blake2b(ascii(str(cell)).encode(), digest_size=_HASH_BYTES).digest()


def _new_value_residuals(cells: np.ndarray, encoding: Encoding) -> Floats:
    """What tells new values apart, in memory that does not grow with their number."""
    codes, distinct = factorize(cells.tolist())
    hashes = np.frombuffer(b"".join(map(_hash, distinct)), np.uint8).reshape(-1, _HASH_BYTES)
    distances = np.zeros(len(cells))
    if not encoding.n_levels:
        with np.errstate(over="ignore"):
            distances = np.arcsinh((cells - nearest(encoding, cells)) / spacing(encoding))
    return np.column_stack([distances / _FARTHEST, np.unpackbits(hashes, axis=1)[codes]])


def _histograms(residuals: Floats) -> Floats:
    """(residual, value) counts. A residual that is NaN is left out."""
    width = residuals.shape[1]
    places = np.rint((residuals.clip(-1, 1) + 1) / (_VALUES[1] - _VALUES[0]))
    slots = places + len(_VALUES) * np.arange(width)
    counts = np.bincount(slots[~np.isnan(slots)].astype(np.int64), minlength=width * len(_VALUES))
    return counts.reshape(width, -1).astype(np.float64)


def _count(
    model: Model, runner: QueryRunner, reader: Reader, centres: list[Floats]
) -> list[Floats]:
    """Each column's histograms of residuals."""
    levels, lock = model.schema.levels, threading.Lock()
    sizes = _N_SHARED + np.where(levels > 0, len(_CATEGORY) + levels, len(_NUMBER))
    counts = [np.zeros((size, len(_VALUES))) for size in sizes]

    def add(column: int, which: slice, residuals: Floats) -> None:
        found = _histograms(residuals)
        with lock:
            counts[column][which] += found

    def answer(rows: slice) -> Floats:
        raw = snapped(model.encoder.columns, reader.numbers(rows))
        evidence = model.encoder.encode(raw)
        missing = np.isnan(raw)
        lows = evidence.block
        highs = evidence.block if evidence.highs is None else evidence.highs
        penalised = 0 if evidence.penalties is None else evidence.penalties < 0
        new = np.where(missing, np.nan, penalised)
        for j in range(len(levels)):
            add(j, slice(len(_PRESENCE)), np.column_stack([missing[:, j], new[:, j]]))
        for j in np.flatnonzero((new == 1).any(axis=0)).tolist():
            if (cells := reader.labels(rows, j) if levels[j] else raw[:, j]) is not None:
                residuals = _new_value_residuals(cells[new[:, j] == 1], model.encoder.columns[j])
                add(j, slice(len(_PRESENCE), _N_SHARED), residuals)
        for j, own, found in model.joint.posteriors(evidence, ~np.isnan(lows)):
            if levels[j]:
                residuals = _category_residuals(found, lows[own, j], centres[j])
            else:
                residuals = _number_residuals(found, lows[own, j], highs[own, j], centres[j][0])
            add(j, slice(_N_SHARED, None), residuals)
        return np.empty((len(raw), 0))  # the runner only chunks the rows: `counts` has the answers

    runner.gather(reader.n_rows, (0,), answer, len(levels) + levels.max() / 4)
    return counts


def _sidak(p_value: float, count: int) -> float:
    """Šidák's bound on the chance that the least of several p-values is this small."""
    return float(-np.expm1(count * np.log1p(-p_value))) if p_value < 1 else 1.0


def _compare(new: Floats, old: Floats, levels: Sequence[Hashable]) -> Row:
    from scipy.special import log_ndtr

    meanings = _PRESENCE + _NEW_VALUES + (_CATEGORY if levels else _NUMBER)
    first_level = len(meanings)
    meanings += [(f"less {level}", f"more {level}") for level in levels]
    testable = new.any(axis=1) & old.any(axis=1) & (np.count_nonzero(new + old, axis=1) > 1)
    if len(levels) == 2:
        testable[-2] = False  # it mirrors the other level
    if not len(tests := np.flatnonzero(testable)):
        return {"p_value": 1.0, "size": 0.0, "change": ""}
    held = (new + old).any(axis=0)
    new_share = (new[1, -1] + old[1, -1]) / max(new[1].sum() + old[1].sum(), 1)
    values, new, old = _VALUES[held], new[tests][:, held], old[tests][:, held]
    found = deviates(values, new, old)

    # The levels count as one family of tests, so that many of them do not drown the rest. So do
    # the tests of which new values occur. Every other test is a family of its own.
    of_level, of_new = tests >= first_level, (tests >= len(_PRESENCE)) & (tests < _N_SHARED)
    families = np.select([of_level, of_new], [first_level, len(_PRESENCE)], tests)
    family_sizes = np.bincount(families)[families]
    logs = np.log(2) + log_ndtr(-np.abs(found))
    best = int((logs + np.log(family_sizes)).argmin())
    shares = new[best] / new[best].sum(), old[best] / old[best].sum()
    even = (shares[0] + shares[1]) / 2
    spread = np.sqrt(even @ (values - even @ values) ** 2)
    size = abs((shares[0] - shares[1]) @ values) / spread
    # A large shift shows in every residual, so name the plainest that is nearly as clear.
    clear = np.flatnonzero(~of_level & (np.abs(found) >= _NEARLY_AS_CLEAR * abs(found[best])))
    named = best if of_level[best] else clear[0]
    return {
        "p_value": _sidak(np.exp(logs[best]), len(set(families)) * family_sizes[best]),
        "size": float(size * np.sqrt(new_share) if of_new[best] else size),
        "change": meanings[tests[named]][int(found[named] > 0)],
    }


def drift(model: Model, runner: QueryRunner, new: Reader, reference: Reader) -> Summary:
    centres = [
        marginal.probabilities()[0] if n_levels else marginal.quantile(0.5)
        for marginal, n_levels in zip(model.joint.marginals(), model.schema.levels, strict=True)
    ]
    first, second = (_count(model, runner, reader, centres) for reader in (new, reference))
    rows = {
        label: _compare(first[j], second[j], model.schema.columns[j].levels)
        for j, label in enumerate(model.schema.labels)
    }
    # Naming the likeliest change would mislead where there is no sign of any.
    shown = {
        label: {**row, "change": ""} if row["p_value"] > 0.05 else row
        for label, row in rows.items()
    }
    title = f"{new.n_rows:,} rows against {reference.n_rows:,} reference rows"
    return Summary(rows, title, shown)

"""Candidates for sums and products: each column's regression on the few that explain it best."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfde_em.arrays import Floats, Integers

_CELLS, _ROWS = 400_000, (400, 3000)  # that are regressed
_EXTREME = 0.02  # of each column's ends are left out, as a wrong cell there would have leverage
_FAR = 8.0  # median residuals, past which a row is left out
_SPARE_ROWS = 10  # beyond the number of coefficients


class SparseFit(NamedTuple):
    column: int
    terms: Integers
    factors: Floats
    rows: Integers  # that it rests on
    misfit: float  # the median residual, over the column's standard deviation


def sparse_fits(values: Floats, n_terms: int, most_misfit: float) -> Iterator[SparseFit]:
    """The close fits, shortest first. Terms are added one by one, on the rows that have them all.

    So it needs no complete rows, and a few wrong ones do not matter.
    """
    values = values[: int(np.clip(_CELLS // max(values.shape[1], 1), *_ROWS))]
    ordered, counts = np.sort(values, axis=0), np.sum(~np.isnan(values), axis=0)
    ends = (_EXTREME * counts).astype(np.int64)
    low, high = np.take_along_axis(ordered, np.array([ends, counts - 1 - ends]), axis=0)
    used = np.flatnonzero((low < high) & (counts > 2 * _SPARE_ROWS))
    seen = ((values >= low) & (values <= high))[:, used].T
    own = np.where(seen, values[:, used].T, 0.0)
    own = (own - (own.sum(axis=1) / seen.sum(axis=1))[:, None]) * seen
    scales = np.sqrt((own**2).sum(axis=1) / seen.sum(axis=1))
    own /= scales[:, None]
    single, filled = own.astype(np.float32), seen.astype(np.float32)
    targets, terms = np.arange(len(used)), np.empty((len(used), 0), np.int64)
    residuals, whole, kept = own, seen, seen
    for size in range(1, min(n_terms, len(used) - 1) + 1):
        weights, rest = kept.astype(np.float32), (residuals * kept).astype(np.float32)
        shared = weights @ filled.T
        sizes = (rest**2 @ filled.T) * (weights @ single.T**2) + 1e-30
        gains = (rest @ single.T) ** 2 / sizes * shared * (shared > size + _SPARE_ROWS)
        np.put_along_axis(gains, np.column_stack([targets, terms]), -1.0, axis=1)
        terms = np.column_stack([terms, gains.argmax(axis=1)])
        whole = whole & seen[terms[:, -1]]
        design = np.concatenate([own[terms], np.ones((len(targets), 1, len(values)))], axis=1)
        kept = whole & kept
        for _ in range(3):
            weighted = design * kept[:, None]
            moments = weighted @ design.transpose(0, 2, 1) + 1e-10 * np.eye(size + 1)
            factors = np.linalg.solve(moments, weighted @ own[targets, :, None])
            residuals = own[targets] - (factors.transpose(0, 2, 1) @ design)[:, 0]
            errors = np.sort(np.where(whole, np.abs(residuals), np.inf), axis=1)
            misfits = errors[np.arange(len(targets)), whole.sum(axis=1) // 2]
            kept = whole & (np.abs(residuals) <= _FAR * misfits[:, None] + 1e-9)
        enough = kept.sum(axis=1) > size + _SPARE_ROWS
        for k in np.flatnonzero(enough & (misfits < most_misfit)).tolist():
            slopes = factors[k, :-1, 0] * scales[targets[k]] / scales[terms[k]]
            rows = np.flatnonzero(kept[k])
            yield SparseFit(int(used[targets[k]]), used[terms[k]], slopes, rows, float(misfits[k]))
        going = enough & (misfits > 1e-7)
        targets, terms, residuals = targets[going], terms[going], residuals[going]
        whole, kept = whole[going], kept[going]
        if not len(targets):
            return


class Span:
    """Tells whether an equation follows from the earlier ones."""

    def __init__(self, width: int) -> None:
        self._basis = np.empty((0, width))

    def _rest(self, columns: tuple[int, ...], factors: Floats) -> Floats:
        vector = np.zeros(self._basis.shape[1])
        vector[list(columns)] = factors / np.linalg.norm(factors)
        return vector - (self._basis[:, columns] @ vector[list(columns)]) @ self._basis

    def holds(self, columns: tuple[int, ...], factors: Floats) -> bool:
        return bool(np.linalg.norm(self._rest(columns, factors)) < 1e-4)

    def add(self, columns: tuple[int, ...], factors: Floats) -> None:
        rest = self._rest(columns, factors)
        self._basis = np.vstack([self._basis, rest / np.linalg.norm(rest)])

"""What synthetic rows tell about the people in the table."""

from collections.abc import Iterator

import numpy as np

from tfde_em.arrays import Booleans, Floats
from tfde_em.data.copies import hash_cells
from tfde_em.data.evidence import observed

_MOST_QUERIES, _MOST_COMPARED = 3000, 5e8  # rows whose nearest neighbour is sought, and cells
_NEAR_SHARE = 0.05  # of the real rows, whose distance to another counts as close
_GOOD_GUESS = 0.05  # the share of the rows that may lie between a number and a good guess of it
_TIE = 1e-12
LEAST_HELD_OUT = 20


def matches(real: Floats, others: Floats) -> dict[str, dict[str, float]]:
    """The share of `others` that equal a real row, beside that of real rows that equal another."""
    both, n, m = np.concatenate([real, others]), len(real), len(others)
    cells = hash_cells(np.where(np.isnan(both), np.inf, both))
    whole = cells.sum(axis=1)

    def matched(hashes: np.ndarray) -> Booleans:
        codes = np.unique(hashes, return_inverse=True)[1]
        return np.bincount(codes[:n], minlength=n + m)[codes] > (np.arange(n + m) < n)

    exact = near = matched(whole)
    for column in cells.T:
        near = near | matched(whole - column)
    return {
        name: {
            "share": float(found[n:].mean()),
            "by chance": float(found[:n].mean()),
            "standard error": float(found.std()) * (1 / n + 1 / m) ** 0.5,
        }
        for name, found in {"all columns": exact, "all but one": near}.items()
    }


class Neighbours:
    """Distances between rows: a number counts by its range, and another category counts 2."""

    def __init__(self, real: Floats, draws: Floats, categorical: Booleans) -> None:
        low, high = np.fmin.reduce(real), np.fmax.reduce(real)
        self._low = np.where(categorical, 0, low)
        self._span = np.where((high > low) & ~categorical, high - low, 1)
        self._categorical = categorical
        self._real, self._draws = self._scaled(real), self._scaled(draws)

    def _scaled(self, block: Floats) -> Floats:
        return np.nan_to_num((block - self._low) / self._span, nan=-1)

    def _count(self, others: Floats) -> int:
        return int(np.clip(_MOST_COMPARED / max(others.size, 1), 200, _MOST_QUERIES))

    def _distances(self, rows: Floats, others: Floats) -> Iterator[tuple[slice, Floats]]:
        """In batches of `rows`."""
        from scipy.spatial.distance import cdist

        levels, size = self._categorical, 1 + (1 << 21) // len(others)
        numbers, codes = others[:, ~levels].copy(), others[:, levels].copy()
        for first in range(0, len(rows), size):
            some = rows[first : first + size]
            distances = np.zeros((len(some), len(others)))
            if not levels.all():
                distances += cdist(some[:, ~levels], numbers, "cityblock")
            if levels.any():
                distances += 2 * levels.sum() * cdist(some[:, levels], codes, "hamming")
            yield slice(first, first + len(some)), distances

    def _nearest(self, rows: Floats, others: Floats, among: bool = False) -> Floats:
        """`among` says that the rows are the first of the others."""
        found = np.empty(len(rows))
        for part, distances in self._distances(rows, others):
            if among:
                np.fill_diagonal(distances[:, part], np.inf)
            found[part] = distances.min(axis=1)
        return found

    def closeness(self) -> float:
        """How often a draw is as near a real row as the nearest 5% of real rows are to another."""
        real, count = self._real, self._count(self._real)
        if len(real) < 2 or not real.shape[1]:
            return np.nan
        fresh, drawn = (
            self._nearest(real[:count], real, True),
            self._nearest(self._draws[:count], real),
        )
        near = np.quantile(fresh, _NEAR_SHARE) + _TIE
        return float(np.mean(drawn <= near) / np.mean(fresh <= near))

    def membership(self, held_out: Floats) -> dict[str, float]:
        """The ROC AUC of a guess at who was in the table: those with a draw unusually near.

        Half of the held-out rows show how near is usual there. An AUC under 0.5 is a leak too, as
        the draws then avoid the members.
        """
        reference, others = np.array_split(self._scaled(held_out)[: 2 * len(self._draws)], 2)
        count = self._count(self._draws) // 2
        members, others = (
            (self._nearest(rows, self._draws) + _TIE) / (self._nearest(rows, reference) + _TIE)
            for rows in (self._real[:count], others[:count])
        )
        nearer = sum(np.sort(members).searchsorted(others, side) for side in ("left", "right"))
        n, m = len(members), len(others)
        return {
            "AUC": float(np.mean(nearer)) / (2 * n),
            "standard error": ((n + m + 1) / (12 * n * m)) ** 0.5,
        }

    def inference(self, held_out: Floats) -> list[dict[str, float]]:
        """For each column, how often the draw that is nearest in the others gives it away."""
        count = self._count(self._draws) // 3
        groups = self._real[:count], self._scaled(held_out)[:count]
        members, others = (self._guessed(rows).mean(axis=0) for rows in groups)
        usual = (members + others) / 2
        errors = np.sqrt(usual * (1 - usual) * sum(1 / len(rows) for rows in groups))
        return [
            {"members": one, "others": other, "standard error": error}
            for one, other, error in np.array([members, others, errors]).T.tolist()
        ]

    def _guessed(self, rows: Floats) -> Booleans:
        guesses, columns = np.empty(rows.shape), self._draws.T.copy()
        for part, distances in self._distances(rows, self._draws):
            for j, drawn in enumerate(columns):
                own = np.abs(rows[part, j, None] - drawn)
                rest = distances - (2 * (own > 0) if self._categorical[j] else own)
                # Rounding must not let the column itself break a tie.
                nearest = rest <= rest.min(axis=1, keepdims=True) + 1e-9
                guesses[part, j] = drawn[nearest.argmax(axis=1)]
        right = guesses == rows
        for j in np.flatnonzero(~self._categorical).tolist():
            ascending = np.sort(observed(self._real[:, j]))
            ends = np.sort([guesses[:, j], rows[:, j]], axis=0)
            between = ascending.searchsorted(ends[1]) - ascending.searchsorted(ends[0])
            right[:, j] |= between <= _GOOD_GUESS * len(ascending)
        return right

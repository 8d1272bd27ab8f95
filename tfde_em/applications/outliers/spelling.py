"""Rare labels that are one slip of the hand from a common one."""

import math
import re
from collections.abc import Hashable, Sequence

import numpy as np

from tfde_em.arrays import Floats

_RARE = 0.05  # a misspelling's rows, over those of the right spelling
_SHORT = 4  # letters. Codes up to this length often differ in one
_SAME_WORD = 5.0  # log odds, if two labels differ only in case or spaces
_MOST_COMPARED = 100  # common levels


class Speller:
    """Knows one column's levels, and their shares of the rows."""

    def __init__(self, levels: Sequence[Hashable], shares: Floats, n_rows: float) -> None:
        order = np.argsort(-shares, kind="stable").tolist()
        self._words = [(k, _tidy(levels[k]), float(shares[k])) for k in order]
        self._shares, self._n_rows = dict(zip(levels, shares.tolist(), strict=True)), n_rows
        self._commonest = {word: (code, share) for code, word, share in self._words[::-1]}
        common = [word for _, word, share in self._words if share > _RARE * shares.max()]
        common = common[:_MOST_COMPARED]
        # Where common levels are close to each other too, being close means little.
        n_near = sum(any(a != b and _are_near(a, b) for b in common) for a in common)
        self._odds = math.log((len(common) - n_near + 1) / (n_near + 0.2))
        self.misspelt = self.read(levels)[:, 1] > 0

    def read(self, labels: Sequence[object]) -> Floats:
        """(label, 2): the code of the level that it is close to, and the log odds of meaning it."""
        found = {label: self._meant(label) for label in set(labels)}
        return np.array([found[label] for label in labels])

    def _meant(self, label: object) -> tuple[int, float]:
        own, word = self._shares.get(label, 0.0), _tidy(label)
        code, share = self._commonest.get(word, (0, 0.0))
        if isinstance(label, str) and share > own:
            return code, _SAME_WORD
        for code, other, share in self._words if isinstance(label, str) else ():
            if _RARE * share <= own:
                break
            if _are_near(word, other):
                # The same slip is seldom made many times.
                return code, self._odds - math.log(max(own * self._n_rows, 1)) / 2
        return 0, -math.inf


def _tidy(label: object) -> str:
    return " ".join(str(label).casefold().split())


def _are_near(one: str, other: str) -> bool:
    """Whether a letter was dropped, added or replaced, or two changed places."""
    if abs(len(one) - len(other)) > 1 or len(other) < 3:
        return False
    if re.sub(r"\d+", "0", one) == re.sub(r"\d+", "0", other):  # they are merely numbered
        return False
    start = next((k for k, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), None)
    if start is None:
        return True
    a, b = one[start:], other[start:]
    replaced = a[1:] == b[1:] and len(other) > _SHORT
    return replaced or a[1:] == b or a == b[1:] or (a[:2] == b[1::-1] and a[2:] == b[2:])

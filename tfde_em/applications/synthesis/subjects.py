"""Finding out whether a table has several rows for each person, or for any other subject.

Rows that share a key, of one column or of several, are a subject's if they are few and agree in
some attribute. A town has too many rows, and a date's month or weekday is no attribute.
"""

from typing import NamedTuple

import numpy as np

from tfde_em.applications.synthesis.evidence import threshold
from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.data.copies import hash_rows

_LEAST_SUBJECTS = 8
_LEAST_VALUES = 14  # subjects times attributes; fewer describe the arms of an experiment
_ROWS_AN_ATTRIBUTE = (
    10  # the most rows of a subject, for each attribute, unless visits are numbered
)
_MOST_ROWS = 200  # of any subject
_REPEATED = 0.5  # the least share of rows whose subject has another row
_CHANCE_REPEATED = 0.85  # the same under a key that is no label, as amounts repeat by chance
_FIXED = 0.9  # the least agreement beyond chance (Cohen's kappa), which allows for slips
_SMOOTH = 0.5  # the distance between neighbours, over that of any two, in a derived column
_PERIODS = range(2, 8)  # of a derived column that goes round, as quarters and weekdays do
_PAIRS = 400  # of rows, that are compared
_SEEDS, _LONGEST_KEY = 3, 8  # the columns from which a key of several is grown, and its length
_LONE_SHARE = 0.1  # of subjects with one row, under a key of several columns
_SPARSE = 1.5  # how many times more values such a key would have, were its columns independent

_Pairs = tuple[Floats, Floats]  # two blocks, whose rows are compared one to one


class Subjects(NamedTuple):
    key: list[int]  # the columns that tell subjects apart, or nearly
    fixed: list[int]  # the others in which a subject's rows agree


class _Groups(NamedTuple):
    """The rows that agree in a key. Neighbouring groups are near in the key's first column."""

    key: list[int]
    rows: Integers
    starts: Booleans  # whether each of `rows` begins a group

    @classmethod
    def of(cls, raw: Floats, key: list[int], rows: Integers) -> "_Groups":
        """`rows` are already in the order of all but the key's last column."""
        cells = raw[rows, key[-1]]
        rows = rows[cells.argsort(kind="stable")[: np.sum(~np.isnan(cells))]]
        values = raw[rows[:, None], key]
        return cls(key, rows, np.append(True, (values[1:] != values[:-1]).any(axis=1)))

    @property
    def sizes(self) -> Integers:
        return np.diff(np.flatnonzero(self.starts), append=len(self.rows))

    def pairs(self, raw: Floats, chosen: Booleans, rng: np.random.Generator) -> _Pairs:
        """Some of the chosen rows, and the row before each."""
        places = 1 + np.flatnonzero(chosen[1:])
        places = rng.choice(places, min(len(places), _PAIRS), replace=False)
        return raw[self.rows[places]], raw[self.rows[places - 1]]


def find_subjects(raw: Floats) -> Subjects | None:
    """`raw` has no pasted copies. Its rows may come in any order."""
    rng = np.random.default_rng(0)
    shuffled = rng.permutation(len(raw))
    counts = [np.unique(cells[~np.isnan(cells)], return_counts=True)[1] for cells in raw.T]
    keys = [j for j, sizes in enumerate(counts) if _repeat(sizes, len(raw))]
    for place, j in enumerate(sorted(keys, key=lambda j: -len(counts[j]))):
        if place >= _SEEDS and not _repeat(counts[j][counts[j] <= _MOST_ROWS], len(raw)):
            continue
        longest = _LONGEST_KEY if place < _SEEDS else 1
        if found := _grow(raw, _Groups.of(raw, [j], shuffled), longest, rng):
            return found
    return None


def _repeat(sizes: Integers, n_rows: int, share: float = _REPEATED) -> bool:
    """Whether enough groups, with enough of the rows, have more than one."""
    repeated = sizes[sizes > 1]
    return len(repeated) >= _LEAST_SUBJECTS and bool(repeated.sum() >= share * n_rows)


def _grow(raw: Floats, groups: _Groups, longest: int, rng: np.random.Generator) -> Subjects | None:
    """Join columns to the key while a group's rows agree in them more than neighbours do."""
    least = threshold(raw.shape[1] ** 2)
    while _repeat(sizes := groups.sizes, len(raw)):
        key, small = groups.key, (sizes <= _MOST_ROWS).repeat(sizes)
        inside = groups.pairs(raw, ~groups.starts & small, rng)
        across = groups.pairs(raw, groups.starts, rng)
        kappa, surprise = _agreement(inside, (inside[0], rng.permutation(inside[1])))
        surprise[key] = 0
        fixed = np.flatnonzero((surprise > least) & (kappa >= _FIXED)).tolist()
        # An attribute counts for as much as it tells subjects apart: sex for half a salary.
        attributes = [j for j in fixed if _is_attribute(across, j, key[0])]
        one, other = (side[:, attributes] for side in across)
        detail = np.sum((one < other) | (one > other)) / len(one)
        if _are_subjects(raw, groups, detail, rng):
            return Subjects(key, fixed)
        if len(key) == longest:
            break
        kappa, surprise = np.minimum((kappa, surprise), _agreement(inside, across))
        likely = [j for j in np.argsort(-kappa).tolist() if surprise[j] > least and j not in fixed]
        joined = next((j for j in likely if _is_attribute(across, j, key[0])), None)
        if joined is None:
            break
        groups = _Groups.of(raw, [*key, joined], groups.rows)
    return None


def _are_subjects(raw: Floats, groups: _Groups, detail: float, rng: np.random.Generator) -> bool:
    sizes = groups.sizes
    labelled = len(groups.key) == 1 and not (raw[groups.rows, groups.key[0]] % 1).any()
    few = sizes[sizes <= _ROWS_AN_ATTRIBUTE * max(detail, 1)]
    if not _repeat(few, len(raw), _REPEATED if labelled else _CHANCE_REPEATED):
        return detail > 1 and len(sizes) >= _LEAST_VALUES and _is_panel(raw, groups)
    if len(groups.key) == 1:
        return detail * len(sizes) >= _LEAST_VALUES
    # Several columns repeat together by chance too, but then many of their values occur once.
    if np.mean(sizes == 1) > _LONE_SHARE:
        return False
    dealt = rng.permuted(raw[groups.rows[:, None], groups.key], axis=0)
    return len(np.unique(hash_rows(dealt))) > _SPARSE * len(sizes)


def _is_panel(raw: Floats, groups: _Groups) -> bool:
    """Whether some column numbers the visits: all groups share its values, and none repeats one."""
    numbers, longest = groups.starts.cumsum(), groups.sizes.max()
    for cells in raw.T:
        values, codes = np.unique(cells[groups.rows], return_inverse=True)
        if len(values) <= 2 * longest and np.diff(np.sort(numbers * len(values) + codes)).all():
            return True
    return False


def _agreement(pairs: _Pairs, controls: _Pairs) -> tuple[Floats, Floats]:
    """By column: Cohen's kappa of `pairs`, with chance from `controls`, and its surprise."""
    from scipy.special import rel_entr

    (equal, total), (lucky, tried) = (
        ((one == other).sum(axis=0), (~np.isnan(one) & ~np.isnan(other)).sum(axis=0))
        for one, other in (pairs, controls)
    )
    share, chance = equal / np.maximum(total, 1), (lucky + 1) / (tried + 2)
    surprise = total * (rel_entr(share, chance) + rel_entr(1 - share, 1 - chance))
    return (share - chance) / (1 - chance), np.where(share > chance, surprise, 0.0)


def _is_attribute(across: _Pairs, j: int, key: int) -> bool:
    """Whether neither column is derived from the other, as a square, a band or a weekday is."""
    keys, cells = (np.array([side[:, k] for side in across]) for k in (key, j))
    known = ~np.isnan(cells).any(axis=0)
    keys, cells = keys[:, known], cells[:, known]
    if len(np.unique(keys)) < _LEAST_SUBJECTS:
        return False
    by_cell = keys[0, cells[0].argsort(kind="stable")]
    if _is_smooth(cells) or _is_smooth(np.array([by_cell[1:], by_cell[:-1]])):
        return False
    return all(len(set(zip((keys % n).flat, cells.flat, strict=True))) > n for n in _PERIODS)


def _is_smooth(neighbours: Floats) -> bool:
    one, other = np.sort(neighbours, axis=None).searchsorted(neighbours)
    return bool(np.abs(one - other).mean() <= _SMOOTH * np.abs(one - other[:, None]).mean())

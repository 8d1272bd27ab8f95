"""Finding out whether a table has several rows for each person, or for any other subject.

Rows that share a key, of one column or of several, are a subject's if they are few and agree in
some attribute, or are numbered visits. A town has too many rows, and a date's month or weekday is
no attribute.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from tfde_em.applications.synthesis.evidence import threshold
from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.data.copies import hash_rows

_LEAST_SUBJECTS = 8
_LEAST_VALUES = 14  # subjects times attributes; fewer describe the arms of an experiment
_LEAST_PANEL = 20  # subjects, if their visits are numbered and little is fixed
_ROWS, _LABEL_ROWS = 10, 25  # the most of a subject for each attribute, and under a name or an id
_OUTNUMBER = 5  # under any other key, the subjects over the rows of each
_MOST_ROWS = 200  # of any subject
_SOME, _THIRD, _MOST = 0.05, 0.3, 0.85  # shares of the rows, whose subject has another row
_SEVERAL, _AMPLE = 1.5, 2.5  # attributes
_DENSE = 0.1  # the least share of its range that an id fills, unless several attributes show it
_FIXED, _SLIPPING = 0.9, 0.6  # agreement beyond chance (Cohen's kappa), and that under a sure key
_SMOOTH = 0.5  # the distance between neighbours, over that of any two, in a derived column
_PERIODS = range(2, 8)  # of a derived column that goes round, as quarters and weekdays do
_PAIRS = 400  # of rows, that are compared
_SEEDS, _LONGEST_KEY = 3, 8  # the columns from which a key of several is grown, and its length
_LONE_SHARE = 0.1  # of subjects with one row; values that repeat by chance leave more
_SPARSE = 1.5  # how many times more values a key of several columns would have by chance

_Pairs = tuple[Floats, Floats]  # two blocks, whose rows are compared one to one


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

    def pairs(self, raw: Floats, chosen: Booleans, rng: Generator) -> _Pairs:
        """Some of the chosen rows, and the row before each."""
        places = 1 + np.flatnonzero(chosen[1:])
        places = rng.choice(places, min(len(places), _PAIRS), replace=False)
        return raw[self.rows[places]], raw[self.rows[places - 1]]


def find_subjects(raw: Floats, named: Booleans) -> list[int]:
    """A key and the columns that it fixes, if any. `raw` has no copies. `named` marks names."""
    rng = np.random.default_rng(0)
    shuffled = rng.permutation(len(raw))
    counts = [np.unique(cells[~np.isnan(cells)], return_counts=True)[1] for cells in raw.T]
    keys = [j for j, sizes in enumerate(counts) if _repeat(sizes, len(raw))]
    for place, j in enumerate(sorted(keys, key=lambda j: -len(counts[j]))):
        if place >= _SEEDS and not _repeat(counts[j][counts[j] <= _MOST_ROWS], len(raw)):
            continue
        longest = _LONGEST_KEY if place < _SEEDS else 1
        if found := _grow(raw, named[j], _Groups.of(raw, [j], shuffled), longest, rng):
            return found
    return []


def _repeat(sizes: Integers, n_rows: int, share: float = _SOME) -> bool:
    """Whether enough groups, with enough of the rows, have more than one."""
    repeated = sizes[sizes > 1]
    return len(repeated) >= _LEAST_SUBJECTS and bool(repeated.sum() >= share * n_rows)


def _grow(raw: Floats, named: bool, groups: _Groups, longest: int, rng: Generator) -> list[int]:
    """Join columns to the key while a group's rows agree in them more than neighbours do."""
    least = threshold(raw.shape[1] ** 2)
    while _repeat(sizes := groups.sizes, len(raw)):
        key, small = groups.key, (sizes <= _MOST_ROWS).repeat(sizes)
        inside = groups.pairs(raw, ~groups.starts & small, rng)
        across = groups.pairs(raw, groups.starts, rng)
        kappa, surprise = _agreement(inside, (inside[0], rng.permutation(inside[1])))
        surprise[key] = 0
        sure = len(key) == 1 and (named or np.mean(sizes == 1) <= _LONE_SHARE)
        fixed = np.flatnonzero((surprise > least) & (kappa >= (_SLIPPING if sure else _FIXED)))
        # An attribute counts for as much as it tells subjects apart: sex for half a salary.
        attributes = [j for j in fixed.tolist() if _is_attribute(across, j, key[0])]
        detail = np.sum(np.abs(across[0] - across[1])[:, attributes] > 0) / len(across[0])
        crossing = not named and _is_crossing(raw[groups.rows[groups.starts, None], fixed], rng)
        if not crossing and _are_subjects(raw, named, groups, detail, rng):
            return key + fixed.tolist()
        kappa, surprise = np.minimum((kappa, surprise), _agreement(inside, across))
        likely = [j for j in np.argsort(-kappa).tolist() if surprise[j] > least and j not in fixed]
        joined = next((j for j in likely if _is_attribute(across, j, key[0])), None)
        if joined is None or len(key) == longest:
            break
        groups = _Groups.of(raw, [*key, joined], groups.rows)
    return []


def _are_subjects(raw: Floats, named: bool, groups: _Groups, detail: float, rng: Generator) -> bool:
    sizes, keys = groups.sizes, raw[groups.rows[:, None], groups.key]
    even = np.mean(sizes == 1) <= _LONE_SHARE
    if len(groups.key) > 1:
        joint = len(sizes) > _n_distinct(keys[:, -1:])  # or else the last column is the key alone
        few = joint and even and _repeat(sizes[sizes <= _ROWS], len(raw), _MOST)
        return bool(few and _n_distinct(rng.permuted(keys, axis=0)) > _SPARSE * len(sizes))
    is_id = not (keys % 1).any() and (detail > _SEVERAL or len(sizes) > _DENSE * np.ptp(keys))
    label = named or is_id
    most = _LABEL_ROWS * max(detail, 1) if label else min(_ROWS * detail, len(sizes) / _OUTNUMBER)
    few = sizes[sizes <= max(most, _ROWS)]
    # The less is fixed, the more of the table must repeat. An amount also repeats by chance.
    share = _SOME if detail > _AMPLE else _THIRD if label else _MOST
    telling = detail * len(sizes) >= _LEAST_VALUES and (label or even or detail > 1)
    if telling and 2 * few.sum() > sizes.sum() and _repeat(few, len(raw), share):
        return True
    least = _LEAST_VALUES if detail > 1 else _LEAST_PANEL if label else np.inf
    if len(sizes) < least or not _is_panel(raw, groups):
        return False
    # An age or a salary that creeps up over the years describes a person as well as a fixed one.
    inside, across = (groups.pairs(raw, each, rng) for each in (~groups.starts, groups.starts))
    steady = (j for j in range(raw.shape[1]) if _is_smooth(np.array(inside)[..., j]))
    return named or detail > 1 or any(_is_attribute(across, j, groups.key[0]) for j in steady)


def _is_crossing(fixed: Floats, rng: Generator) -> bool:
    """Whether the key only stands for a combination of these columns, as a route for its ends."""
    real, dealt = (len(fixed) - _n_distinct(b) for b in (fixed, rng.permuted(fixed, axis=0)))
    return dealt > _LEAST_SUBJECTS * (1 + real)


def _n_distinct(block: Floats) -> int:
    return len(np.unique(hash_rows(block))) if block.size else 1


def _is_panel(raw: Floats, groups: _Groups) -> bool:
    """Whether some column numbers the visits: all groups share its values, and none repeats one."""
    numbers, most = groups.starts.cumsum(), min(2 * groups.sizes.max(), len(groups.rows) / 4)
    for cells in raw.T:
        values, codes = np.unique(cells[groups.rows], return_inverse=True)
        if len(values) <= most and np.diff(np.sort(numbers * len(values) + codes)).all():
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

"""Finding out whether a table has several rows for each person, or for any other subject.

A key is a column, or a set of them, that cuts the table into groups of rows. An attribute is a
further column that is constant within each group, and is not derived from the key as a date's
weekday is. The groups are subjects if they are small and have attributes, or if their rows are
numbered visits. A town has too many rows to be one.

`detail` counts the attributes, each by the chance that two groups differ in it: a salary counts as
one, and sex as a half. Most limits below are there to let independent rows through.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from tfde_em.applications.synthesis.evidence import ranks, threshold, value_counts
from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.data.copies import hash_rows

_LEAST_SUBJECTS = 8  # fewer groups could agree by chance
_LEAST_VALUES = 14  # subjects times detail; fewer describe the arms of an experiment
_LEAST_PANEL = 20  # subjects with numbered visits and little detail; fewer are a factor's levels
_ROWS, _LABEL_ROWS = 10, 25  # the most rows for each attribute: under any key, and a name or an id
_MOST_ROWS = 200  # of any subject
_SOME, _MOST = 0.05, 0.85  # shares of the rows, whose subject has another row
_SEVERAL = 1.5  # the detail that shows any whole number to be an id
_AMPLE = 2.5  # the detail under which a key that is no name or id need seldom repeat
_DENSE = 0.1  # the least share of its range that an id fills; a price in cents fills less
_FIXED = 0.9  # an attribute's agreement within groups beyond chance (Cohen's kappa)
_MISTYPED = 0.6  # the same under a key that cannot repeat by chance, where typos are allowed for
_SMOOTH = 0.5  # the distance between neighbours, over that of any two, in a derived column
_PERIODS = range(2, 8)  # of a derived column that goes round, as quarters and weekdays do
_PAIRS = 400  # of rows, that are compared
_SEEDS, _LONGEST_KEY = 3, 8  # to bound the time: how many keys are grown, and to what length
_LONE_SHARE = 0.1  # of subjects with one row; values that repeat by chance leave more

_Pairs = tuple[Floats, Floats]  # two blocks, whose rows are compared one to one


class _Groups(NamedTuple):
    """The rows that agree in a key. Neighbouring groups are near in the key's first column."""

    key: list[int]
    rows: Integers
    starts: Booleans  # whether each of `rows` begins a group

    @classmethod
    def of(cls, raw: Floats, key: list[int], rows: Integers) -> "_Groups":
        """`rows` are already in the order of all but the key's last column."""
        column = raw[rows, key[-1]]
        rows = rows[column.argsort(kind="stable")[: np.sum(~np.isnan(column))]]
        values = raw[rows[:, None], key]
        return cls(key, rows, np.append(True, (values[1:] != values[:-1]).any(axis=1)))

    @property
    def sizes(self) -> Integers:
        return np.diff(np.flatnonzero(self.starts), append=len(self.rows))

    @property
    def all_repeat(self) -> bool:
        """Whether fewer groups have a single row than chance would leave."""
        return bool(np.mean(self.sizes == 1) <= _LONE_SHARE)

    def pairs(self, raw: Floats, chosen: Booleans, rng: Generator) -> _Pairs:
        """Some of the chosen rows, and the row before each."""
        places = 1 + np.flatnonzero(chosen[1:])
        places = rng.choice(places, min(len(places), _PAIRS), replace=False)
        return raw[self.rows[places]], raw[self.rows[places - 1]]


def find_subjects(raw: Floats, named: Booleans) -> list[int]:
    """A key and the columns that it fixes, if any. `raw` has no duplicates. `named` marks names."""
    rng = np.random.default_rng(0)
    shuffled = rng.permutation(len(raw))
    counts = value_counts(raw)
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
        sure = len(key) == 1 and (named or groups.all_repeat)
        fixed = np.flatnonzero((surprise > least) & (kappa >= (_MISTYPED if sure else _FIXED)))
        attributes = [j for j in fixed.tolist() if _is_attribute(across, j, key[0])]
        detail = np.sum(np.abs(across[0] - across[1])[:, attributes] > 0) / len(across[0])
        crossing = not named and _is_crossing(raw[groups.rows[groups.starts, None], fixed], rng)
        in_arms = len(key) == 1 and _are_in_arms(raw, named, groups, fixed, across)
        if not crossing and (in_arms or _are_subjects(raw, named, groups, detail, rng)):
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
    if len(groups.key) > 1:
        joint = len(sizes) > _n_distinct(keys[:, -1:])  # or else the last column is the key alone
        return joint and groups.all_repeat and _repeat(sizes[sizes <= _ROWS], len(raw), _MOST)
    label = named or _is_id(keys, len(sizes), detail)
    few = sizes[sizes <= (_LABEL_ROWS if label else _ROWS) * max(detail, 1)]
    # An amount also repeats by chance, so it takes more attributes or more repeats.
    share = _SOME if label or detail > _AMPLE else _MOST
    telling = detail * len(sizes) >= _LEAST_VALUES
    if telling and 2 * few.sum() > sizes.sum() and _repeat(few, len(raw), share):
        return True
    least = _LEAST_VALUES if detail > 1 else _LEAST_PANEL if label else np.inf
    if len(sizes) < least or not _is_panel(raw, groups):
        return False
    # An age or a salary that creeps up over the years describes a person as well as a fixed one.
    inside, across = (groups.pairs(raw, each, rng) for each in (~groups.starts, groups.starts))
    steady = (j for j in range(raw.shape[1]) if _is_smooth(np.array(inside)[..., j]))
    return named or detail > 1 or any(_is_attribute(across, j, groups.key[0]) for j in steady)


def _is_id(keys: Floats, n_groups: int, detail: float = 0.0) -> bool:
    return not (keys % 1).any() and bool(detail > _SEVERAL or n_groups > _DENSE * np.ptp(keys))


def _are_in_arms(
    raw: Floats, named: bool, groups: _Groups, fixed: Integers, across: _Pairs
) -> bool:
    """Whether subjects were numbered arm by arm, so that their arm looks like a band of the key.

    An age or a year has bands too, but then some measurement follows it.
    """
    sizes, keys = groups.sizes, raw[groups.rows, groups.key[0]]
    if np.count_nonzero(sizes > 1) < _LEAST_PANEL:
        return False
    if not 1 < _n_distinct(raw[groups.rows[groups.starts, None], fixed]) <= len(sizes) / 2:
        return False
    if named:
        return groups.all_repeat and bool(sizes.max() <= _ROWS)
    if not (_is_id(keys, len(sizes)) and _is_panel(raw, groups)):
        return False
    measured = [j for j, column in enumerate(raw.T) if len(np.unique(column)) > len(sizes)]
    return not any(_is_smooth(np.array(across)[..., j]) for j in measured)


def _is_crossing(fixed: Floats, rng: Generator) -> bool:
    """Whether the key only stands for a combination of these columns, as a route for its ends."""
    real, dealt = (len(fixed) - _n_distinct(b) for b in (fixed, rng.permuted(fixed, axis=0)))
    return dealt > _LEAST_SUBJECTS * (1 + real)


def _n_distinct(block: Floats) -> int:
    return len(np.unique(hash_rows(block))) if block.size else 1


def _is_panel(raw: Floats, groups: _Groups) -> bool:
    """Whether some column numbers the visits: all groups share its values, and none repeats one."""
    numbers, most = groups.starts.cumsum(), min(2 * groups.sizes.max(), len(groups.rows) / 4)
    for column in raw.T:
        values, codes = np.unique(column[groups.rows], return_inverse=True)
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
    keys, column = (np.array([side[:, k] for side in across]) for k in (key, j))
    known = ~np.isnan(column).any(axis=0)
    keys, column = keys[:, known], column[:, known]
    if len(np.unique(keys)) < _LEAST_SUBJECTS:
        return False
    by_value = keys[0, column[0].argsort(kind="stable")]
    if _is_smooth(column) or _is_smooth(np.array([by_value[1:], by_value[:-1]])):
        return False
    return all(len(set(zip((keys % n).flat, column.flat, strict=True))) > n for n in _PERIODS)


def _is_smooth(neighbours: Floats) -> bool:
    """Whether pairs of values, of shape (2, pairs), are much closer in rank than any two are."""
    one, other = ranks(neighbours)
    return bool(np.abs(one - other).mean() <= _SMOOTH * np.abs(one - other[:, None]).mean())

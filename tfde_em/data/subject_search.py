"""Finding the columns that tell people apart, or other subjects, where each has several rows.

A key is a column, or a set of them, that cuts the table into groups of rows. An attribute is a
further column that is constant within each group, and is not derived from the key as a date's
weekday is. The groups are subjects if they are small and have attributes, or if their rows are
numbered visits. A town has too many rows to be one.

`detail` counts the attributes, each by the chance that two groups differ in it: a salary counts as
one, and sex as a half. An id needs no attribute, if its rows are visits that resemble each other.
Most limits below are there to let independent rows through.
"""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.data.copies import hash_rows, without_copies
from tfde_em.data.digits import find_digits
from tfde_em.data.evidence import observed, ranks, threshold, value_counts
from tfde_em.data.histories import count_repeats, numbers_visits
from tfde_em.data.raw import RawTable
from tfde_em.tables import Table
from tfde_em.tables.subjects import read_key

_LEAST_SUBJECTS = 8  # fewer groups could agree by chance
_LEAST_VALUES = 14  # subjects times detail; fewer describe the arms of an experiment
_LEAST_PANEL = 20  # subjects with numbered visits and little detail; fewer are a factor's levels
_ROWS, _LABEL_ROWS = 10, 25  # the most rows for each attribute: under any key, and a name or an id
_MOST_ROWS = 200  # of any subject
_SOME, _MOST = 0.05, 0.85  # shares of the rows, whose subject has another row
_SEVERAL = 1.5  # the detail that shows any whole number to be an id
_AMPLE = 2.5  # the detail under which a key that is no name or id need seldom repeat
_DENSE = 0.1  # the least share of its range that an id fills; a price in cents fills less
_SERIAL = 0.1  # the most that the middle half of sparse ids spans, over their size
_FIXED = 0.9  # an attribute's agreement within groups beyond chance (Cohen's kappa)
_MISTYPED = 0.6  # the same under a key that cannot repeat by chance, where typos are allowed for
_SMOOTH = 0.5  # the distance between neighbours, over that of any two, in a derived column
_PERIODS = range(2, 8)  # of a derived column that goes round, as quarters and weekdays do
_PAIRS = 400  # of rows, that are compared
_SEEDS, _LONGEST_KEY = 3, 8  # to bound the time: how many keys are grown, and to what length
_MOST_IDS, _AMPLE_ROWS = 8, 20_000  # columns that are tried as an id, and rows: to bound the time
_MANY = 100  # groups. So many are no levels of a factor, even if their rows are not numbered
_FULL = 0.5  # the share of its range that such an id fills
_LEAST_LEVEL = 0.2  # the variance between subjects, over that within them
_LONE_SHARE = 0.1  # of subjects with one row; values that repeat by chance leave more

_Pairs = tuple[Floats, Floats]  # two blocks, whose rows are compared one to one
_Found = tuple[list[int], list[int]] | None  # a key, and the columns that it fixes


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


def find_key(table: RawTable, X: Table) -> tuple[list[Hashable], bool]:
    """The columns that tell subjects apart, if any, and whether they are one mere id."""
    schema, (raw, numbers, *_) = table.schema, table.sample
    labels, named = list(schema.labels), schema.levels > 0
    if texts := [c.name for c in schema.ignored if c.dtype.kind in ("text", "category")]:
        raw = np.column_stack([raw, read_key(X, schema, texts)[numbers]])
        labels, named = labels + texts, np.append(named, np.ones(len(texts), bool))
    counts = list(map(value_counts, raw.T))
    # Pasted rows are no visits, even if each has a row number of its own.
    kept = [
        j
        for j, sizes in enumerate(counts)
        if len(sizes) < len(raw) or not _is_id(raw[:, j], len(raw))
    ]
    if not any(_repeat(counts[j], len(raw)) for j in kept):
        return [], False
    raw, labels, named = raw[:, kept], [labels[j] for j in kept], named[kept]
    raw = raw[without_copies(raw)]
    times = {schema.labels[j] for j, column in enumerate(schema.columns) if column.is_time}
    dated = np.array([label in times for label in labels])
    for j in np.flatnonzero(~(named | dated)).tolist():  # a date such as 20230623 is no id either
        if (digits := find_digits(raw[:, j], threshold(len(dated)), 0.0)) and digits.form != "HHMM":
            raw[:, j], dated[j] = digits.column.elapsed(digits.ticks(raw[:, j])), True
    key, is_id = _find_by_attributes(raw, named, dated)
    # Where ids are nested, as patients are in hospitals, the inner one is the subject.
    least = len(value_counts(raw[:, key[0]])) + 1 if is_id else 0
    if (found := _find_id(raw, named, dated, least)) is not None:
        key, is_id = [found], True
    return [labels[j] for j in key], is_id


def _find_by_attributes(raw: Floats, named: Booleans, dated: Booleans) -> tuple[list[int], bool]:
    if not (found := _find_fixed(raw, named)):
        return [], False
    key, fixed = found
    n_groups = _n_distinct(raw[:, key][~np.isnan(raw[:, key]).any(axis=1)])
    for j in sorted(key + fixed, key=lambda j: not named[j]):
        ids = observed(raw[:, j])
        fine = len(np.unique(ids)) >= n_groups and not dated[j]
        if fine and (named[j] or _is_listed(ids) or _is_id(ids, n_groups) or _is_serial(ids)):
            return [j], True
    # Two people may share a birth date, and another attribute then tells them apart.
    for j in fixed:
        finer = _n_distinct(raw[:, [*key, j]]) > _n_distinct(raw[:, key])
        key += [j] * (finer and not np.isnan(raw[:, j]).any())
    return sorted(key), False


def _is_listed(ids: Floats) -> bool:
    """Whether the table is sorted by these whole numbers, as it often is by an id."""
    return not (ids % 1).any() and bool((np.diff(ids) >= 0).all())


def _is_serial(ids: Floats) -> bool:
    """Whether these whole numbers mostly share their first digit, as long ids do and no amount."""
    low, high = np.quantile(ids, [0.25, 0.75])
    return not (ids % 1).any() and bool(high - low < _SERIAL * low)


def _find_id(raw: Floats, named: Booleans, dated: Booleans, least: int) -> int | None:
    """A name or a number whose rows are visits, and are more alike than those of the next id."""
    counts = list(map(value_counts, raw.T))
    candidates = [
        j
        for j, sizes in enumerate(counts)
        if len(sizes) >= max(least, _LEAST_PANEL if named[j] else _LEAST_VALUES)
        and _repeat(sizes, len(raw), _MOST)
        and not (dated[j] or (observed(raw[:, j]) % 1).any())
    ]
    for j in sorted(candidates, key=lambda j: -len(counts[j]))[:_MOST_IDS]:
        sizes, rows = counts[j], raw[~np.isnan(raw[:, j])]
        ids, subjects = np.unique(rows[:, j], return_inverse=True)
        if named[j]:
            evident = len(ids) >= _MANY and bool(dated.any())
        else:
            evident = _is_listed(rows[:, j]) or len(ids) >= max(_MANY, _FULL * np.ptp(ids))
        # The rows of a scattered number may be numbered by a category, as a year's by its towns.
        numberings = (
            numbers_visits(*count_repeats(rows[:, k], subjects))
            for k, own in enumerate(counts)
            if sizes.max() / 2 <= len(own) <= _MOST_ROWS + 2 * sizes.max()
            and (named[j] or evident or _is_id(ids, len(ids)) or not named[k])
        )
        small = sizes @ sizes / sizes.sum() <= len(sizes) / 2
        numbered = any(numberings)
        # To draw real names is worse than to give fresh ones to the levels of a factor.
        if named[j] and numbered and sizes.max() <= _MOST_ROWS:
            return j
        if numbered or (evident and small):
            some = subjects < max(_MANY, int(sizes.cumsum().searchsorted(_AMPLE_ROWS)))
            if _has_own_levels(np.delete(rows[some], j, axis=1), subjects[some], named[j]):
                return j
    return None


def _has_own_levels(raw: Floats, groups: Integers, named: bool) -> bool:
    """Whether groups differ from their neighbours, in more columns than follow the key's order.

    So a year or an age is no id. It is an analysis of variance, on ranks.
    """
    from scipy.special import fdtrc

    own = smooth = 0
    for column in raw.T:
        known = ~np.isnan(column)
        values, sizes = ranks(column[known]), np.bincount(groups[known])
        means = np.bincount(groups[known], values) / sizes.clip(1)
        within = np.sum((values - means[groups[known]]) ** 2)
        means, sizes = means[sizes > 0], sizes[sizes > 0]
        if len(sizes) < _LEAST_SUBJECTS or (spare := len(values) - len(sizes)) < _LEAST_SUBJECTS:
            continue
        within = within / spare + 1e-9
        between = sizes @ (means - values.mean()) ** 2 / (len(sizes) - 1)
        near = np.mean(np.diff(means) ** 2 / (1 / sizes[1:] + 1 / sizes[:-1]))
        # Neighbouring differences overlap, so they have two thirds of the degrees of freedom.
        chance = fdtrc(2 / 3 * len(sizes), spare, (between if named else near) / within)
        if not named and near < _SMOOTH * between and within < between / sizes.mean():
            smooth += 1
        elif chance < np.exp(-threshold(raw.shape[1] * _MOST_IDS)):
            own += (between if named else near) / within - 1 > _LEAST_LEVEL * sizes.mean()
    return own > smooth


def _find_fixed(raw: Floats, named: Booleans) -> _Found:
    """`raw` has no duplicates. `named` marks the columns of names."""
    rng = np.random.default_rng(0)
    shuffled = rng.permutation(len(raw))
    counts = list(map(value_counts, raw.T))
    keys = [j for j, sizes in enumerate(counts) if _repeat(sizes, len(raw))]
    for place, j in enumerate(sorted(keys, key=lambda j: -len(counts[j]))):
        if place >= _SEEDS and not _repeat(counts[j][counts[j] <= _MOST_ROWS], len(raw)):
            continue
        longest = _LONGEST_KEY if place < _SEEDS else 1
        if found := _grow(raw, named[j], _Groups.of(raw, [j], shuffled), longest, rng):
            return found
    return None


def _repeat(sizes: Integers, n_rows: int, share: float = _SOME) -> bool:
    """Whether enough groups, with enough of the rows, have more than one."""
    repeated = sizes[sizes > 1]
    return len(repeated) >= _LEAST_SUBJECTS and bool(repeated.sum() >= share * n_rows)


def _grow(raw: Floats, named: bool, groups: _Groups, longest: int, rng: Generator) -> _Found:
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
        firsts = raw[groups.rows[groups.starts]]
        crossing = not named and _is_crossing(firsts[:, fixed], rng)
        if len(key) > 1 or (firsts[:, key] % 1).any():
            crossing |= _is_full_crossing(firsts[:, [*key, *fixed]])
        in_arms = len(key) == 1 and _are_in_arms(raw, named, groups, fixed, across)
        if not crossing and (in_arms or _are_subjects(raw, named, groups, detail)):
            return key, fixed.tolist()
        kappa, surprise = np.minimum((kappa, surprise), _agreement(inside, across))
        likely = [j for j in np.argsort(-kappa).tolist() if surprise[j] > least and j not in fixed]
        joined = next((j for j in likely if _is_attribute(across, j, key[0])), None)
        if joined is None or len(key) == longest:
            break
        groups = _Groups.of(raw, [*key, joined], groups.rows)
    return None


def _are_subjects(raw: Floats, named: bool, groups: _Groups, detail: float) -> bool:
    sizes, keys = groups.sizes, raw[groups.rows[:, None], groups.key]
    if len(groups.key) > 1:
        joint = len(sizes) > _n_distinct(keys[:, -1:])  # or else the last column is the key alone
        return joint and groups.all_repeat and _repeat(sizes[sizes <= _ROWS], len(raw), _MOST)
    label = named or _is_id(keys, len(sizes), detail)
    # A few large groups are towns, however much is known of each.
    usual = _LABEL_ROWS if label else _ROWS
    few = sizes[sizes <= max(usual, min(usual * detail, len(sizes) / 2))]
    # An amount also repeats by chance, so it takes more attributes or more repeats.
    share = _SOME if label or detail > _AMPLE else _MOST
    telling = detail * len(sizes) >= _LEAST_VALUES
    if telling and 2 * few.sum() > sizes.sum() and _repeat(few, len(raw), share):
        return True
    return detail > 1 and len(sizes) >= _LEAST_VALUES and _is_panel(raw, groups)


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


def _is_full_crossing(fixed: Floats) -> bool:
    """Whether the groups are most combinations of a few factors, as of a product and a quantity."""
    sizes = [_n_distinct(fixed[:, [j]]) for j in range(fixed.shape[1])]
    factors, count = list[int](), 1
    for j in np.argsort(sizes, kind="stable").tolist():
        if 2 * (joint := _n_distinct(fixed[:, [*factors, j]])) > count * sizes[j]:
            factors, count = [*factors, j], joint
    return len(factors) > 1 and count > _MOST * len(fixed)


def _n_distinct(block: Floats) -> int:
    return len(np.unique(hash_rows(block))) if block.size else 1


def _is_panel(raw: Floats, groups: _Groups) -> bool:
    """Whether some column numbers the visits."""
    subjects = groups.starts.cumsum()
    return any(numbers_visits(*count_repeats(column[groups.rows], subjects)) for column in raw.T)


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

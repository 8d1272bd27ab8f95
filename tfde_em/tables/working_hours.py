"""The parts of the week in which a column's dates fall, such as working days or office hours.

Such a column counts only the ticks of those parts, so a smooth density draws no other time.
"""

import math

import numpy as np

from tfde_em.arrays import Floats, Integers

Hours = tuple[int, ...]  # the start and the stop of each part, ascending, within a week's length

_LEAST_SURPRISE = 10.0  # nats, that chance would leave a part of the week empty
_LEAST_DAYS = 3  # of each weekday that occurs. With fewer, the others may be merely rare too
_EDGE_TIMES, _ABRUPT = 10, 2  # at an abrupt edge, so many times take at most twice the usual
_QUARTER = 15  # minutes, to which a day's ends are rounded outward


def find_hours(slots: Integers, per_day: int) -> Hours:
    """From distinct times, as counts of days, hours or minutes since 1970. Empty if all occur."""
    parts = _parts_of_day(np.sort(slots % per_day), per_day) if per_day > 1 else []
    # A night shift belongs to the day on which it starts.
    days = np.unique((slots - (parts[0][0] if parts else 0)) // per_day)
    weekdays = _weekdays(days)
    if not parts and len(weekdays) == 7:
        return ()
    edges = per_day * weekdays[:, None] + np.ravel(parts or [(0, per_day)])
    # Where one day runs into the next, the edge occurs twice.
    edges, counts = np.unique(edges, return_counts=True)
    return tuple(edges[counts == 1].tolist())


def _weekdays(days: Integers) -> Integers:
    counts, span = np.bincount(days % 7, minlength=7), int(days[-1] - days[0]) + 1
    used = np.flatnonzero(counts)
    n_open = sum(len(range(int(day - days[0]) % 7, span, 7)) for day in used)
    surprise = sum(
        sign * (math.lgamma(n + 1) - math.lgamma(n - len(days) + 1))
        for sign, n in ((1, span), (-1, n_open))
    )
    # A single weekday is a grid, with a step of seven days.
    proven = len(used) > 1 and counts[used].min() >= _LEAST_DAYS and surprise > _LEAST_SURPRISE
    # The week starts after a closed day, so that no run of days is cut in two.
    return np.sort(used + 7 * (used < counts.argmin())) if proven else np.arange(7)


def _parts_of_day(times: Integers, per_day: int) -> list[tuple[int, int]]:
    """From ascending times of day. The first part follows the longest gap."""
    count, step = len(times), int(np.gcd.reduce(np.diff(times, append=times[0] + per_day)))
    if count < 4 * _EDGE_TIMES:
        return []
    circle = np.concatenate([times - per_day, times, times + per_day, times + 2 * per_day])
    lasts = count + np.arange(count)
    gaps = circle[lasts + 1] - circle[lasts] - step
    lasts, gaps = lasts[gaps >= per_day / 24], gaps[gaps >= per_day / 24]
    # (side, gap): the time that the outermost rows take, before each gap and after it
    widths = np.array(
        [circle[lasts + k] - circle[lasts + k - _EDGE_TIMES] for k in (0, 1 + _EDGE_TIMES)]
    )
    rates = _EDGE_TIMES / (widths + step)
    # Where times thin out, fresh ones will go a little further.
    usual = np.median(times[_EDGE_TIMES:] - times[:-_EDGE_TIMES])
    margins = widths * (widths > _ABRUPT * usual + step)
    closed = rates.min(axis=0) * (gaps - margins.sum(axis=0)) > _LEAST_SURPRISE
    if not (closed := closed | ~widths.any(axis=0)).any():
        return []
    order = np.roll(np.flatnonzero(closed), -gaps[closed].argmax())
    lasts, (before, after) = lasts[order] + count * (order < order[0]), margins[:, order]
    starts = circle[lasts + 1] - after
    ends = circle[np.append(lasts[1:], lasts[0] + count)] + np.roll(before, -1)
    if per_day > 24:
        starts -= starts % _QUARTER // step * step
        ends += np.where(ends % _QUARTER, -(ends + step) % _QUARTER // step * step, 0)
    return list(zip(starts.tolist(), (ends + step).tolist(), strict=True))


def _knots(hours: Hours, week: int) -> tuple[Floats, Floats]:
    """Ticks since the first start, and their counts. A time outside the hours gets a count well
    between two whole ones, so it scores as rare and can still be told."""
    starts, stops = (np.array(hours[k::2], np.float64) - hours[0] for k in (0, 1))
    totals, following = (stops - starts).cumsum(), np.append(starts[1:], week)
    ticks = np.column_stack([stops - 1, stops - 0.25, following - 0.75, following])
    return np.append(0, ticks), np.append(0, totals[:, None] + [-1, -0.75, -0.25, 0])


def to_counts(hours: Hours, week: int, ticks: Floats) -> Floats:
    known, counts = _knots(hours, week)
    weeks, rest = np.divmod(ticks - hours[0], week)
    return weeks * counts[-1] + np.interp(rest, known, counts)


def to_ticks(hours: Hours, week: int, counts: Floats) -> Floats:
    ticks, known = _knots(hours, week)
    weeks, rest = np.divmod(counts, known[-1])
    return hours[0] + weeks * week + np.interp(rest, known, ticks)


def share_of_week(hours: Hours, week: int) -> float:
    return (sum(hours[1::2]) - sum(hours[::2])) / week if hours else 1.0

"""The tick and the origin from which a column of dates or durations is counted."""

from collections.abc import Iterator

import numpy as np

from tfde_em.tables import dates
from tfde_em.tables.column import Column
from tfde_em.tables.dtypes import DAY, MONTH, NANOSECONDS, Dtype, unit_of
from tfde_em.tables.scan import FIRST_ROWS, Scan


def time_column(scan: Scan, position: int, dtype: Dtype) -> Column | str:
    """Find the longest tick that every cell is on."""

    def read(zone: str | None) -> Iterator[np.ndarray]:
        for rows in scan.chunks(first=FIRST_ROWS if zone else None):
            times = scan.source.read_times(rows, position, dtype.zone is not None)
            if len(times := times[~np.isnat(times)].astype(dtype.storage, copy=False)):
                yield dates.to_local(times, zone) if zone else times

    # Summer time moves local midnight, so such days are not 24 hours apart in UTC.
    local = dtype.zone not in (None, "UTC") and all(dates.begin(t, "D") for t in read(dtype.zone))
    unit = unit_of(dtype.storage)
    ticks = [tick // unit for tick in NANOSECONDS.values() if tick >= unit]
    # Monthly dates fall this many days before a month begins.
    shifts = [] if dtype.kind == "duration" else [0, 1]
    ends: list[int] = []
    for times in read(dtype.zone if local else None):
        stamps = times.view(np.int64)
        ends += int(stamps.min()), int(stamps.max())
        while ticks[0] > 1 and (stamps % ticks[0] != ends[0] % ticks[0]).any():
            ticks.pop(0)
        shifts = [days for days in shifts if dates.begin(times + np.timedelta64(days, "D"), "M")]
    if not ends:
        return "empty"

    least = min(ends) * unit
    greatest = max(ends) * unit
    tick = ticks[0] * unit
    if dtype.kind == "duration":
        return Column(dtype, least % tick, tick)  # so that counts keep their signs
    if shifts and (greatest - least > 1.5 * MONTH or dtype.pattern == dates.MONTH_PATTERN):
        month = _roundest(round(least / MONTH), round(greatest / MONTH))
        day = int(np.datetime64(month, "M").astype("datetime64[D]").astype(np.int64))
        return Column(dtype, (day - shifts[0]) * DAY, MONTH, local=local)
    origin = _roundest(least // tick, greatest // tick) * tick + least % tick
    return Column(dtype, origin, tick, local=local)


def _roundest(low: int, high: int) -> int:
    """The number above `low` and up to `high` that ends in the most zero bits.

    As an origin it gives away no row's date, and counts take both signs, as a date has no zero.
    """
    if low < 0 <= high:
        return 0
    high = min(high, low + 2**52)  # a remote date must not cost the others their precision
    bits = max((low ^ high).bit_length() - 1, 0)
    return high >> bits << bits

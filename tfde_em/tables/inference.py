"""A schema from training rows."""

import math
import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.limits import FEW_VALUES
from tfde_em.tables import dates, text
from tfde_em.tables.cells import Cell, is_missing, plain
from tfde_em.tables.column import (
    MAX_COLUMNS,
    MAX_LEVELS,
    REASONS,
    Column,
    Ignored,
    infinite_cell,
    raise_together,
)
from tfde_em.tables.dtypes import (
    DAY,
    EXACT,
    LABELS,
    MONTH,
    NANOSECONDS,
    NUMBERS,
    TIMES,
    Dtype,
    number_range,
    unit_of,
)
from tfde_em.tables.layout import find_column
from tfde_em.tables.schema import Schema
from tfde_em.tables.sources import RowIndex, RowSource, Source, Table, open_table

_CHUNK_ROWS = 65_536  # of one column
_CHUNK_CELLS = 2**18  # of a block of numeric columns
_FIRST_ROWS = 128  # often enough to settle a question
_DIGIT_ROWS = 2_000  # in which long numbers are looked for
_LEAST_KEPT = 0.9  # of distinct long numbers after rounding: a few may merge by chance
_COMPARED_ROWS = 20_000  # in which duplicates are looked for
_MOST_DISTINCT = 0.8  # with a greater share of distinct rows, duplicates hide no identifier
_MOST_DUPLICATES = 8  # of the average row


class Scan:
    """The training rows of positive weight, in chunks."""

    def __init__(self, source: Source, weights: Floats | None) -> None:
        self.source = source
        self._weights = weights
        self.is_weighted = weights is not None
        self.n_rows = source.n_rows if weights is None else int(np.count_nonzero(weights))

    def chunks(self, size: int = _CHUNK_ROWS, first: int | None = None) -> Iterator[RowIndex]:
        """Chunks of at most `size` rows, the first of which may be shorter."""
        start, stop = 0, first or size
        while start < self.source.n_rows:
            if self._weights is None or self._weights[start:stop].all():
                yield slice(start, min(stop, self.source.n_rows))
            elif self._weights[start:stop].any():
                yield start + np.flatnonzero(self._weights[start:stop])
            start, stop = stop, stop + size

    @cached_property
    def distinct_rows(self) -> Integers:
        """The table's first rows without their duplicates; or none, if duplicates are few."""
        source = self.source
        rows = np.arange(min(source.n_rows, _COMPARED_ROWS))
        rows = rows if self._weights is None else np.flatnonzero(self._weights)[:_COMPARED_ROWS]
        groups = np.zeros(len(rows), np.int64)
        for position in range(source.n_columns):
            kind = source.dtype(position).kind
            if kind in (*LABELS, *NUMBERS, *TIMES):
                cells = (
                    source.times(rows, position)
                    if kind in TIMES
                    else source.labels(rows, position)[0]
                )
                codes = np.unique(cells, return_inverse=True)[1]
                groups = np.unique(groups * len(rows) + codes, return_inverse=True)[1]
                if groups.max() >= _MOST_DISTINCT * len(rows):
                    return rows[:0]
        return rows[np.unique(groups, return_index=True)[1]]


def infer_schema(
    X: Table,
    categorical: object = None,
    weights: Floats | None = None,
    subject: Sequence[Hashable] = (),
) -> Schema:
    """Learn each column's kind and levels, or why it is left out. Rows of weight 0 play no part.

    The last column of `subject` is left out unread, so that it may hold any ids. A date is no id.
    """
    source = open_table(X)
    _check_shape(source)
    if weights is not None and not weights.all() and source.holds_objects:
        # The type of a column of objects depends on its cells.
        kept = np.flatnonzero(weights)
        source = open_table(source.take(kept))
        weights = weights[kept]
    named = named_positions(source, categorical)
    scan = Scan(source, weights)

    # For each position: a column, or the reason to leave it out.
    named_positions(source, subject)  # to refuse an unknown column
    found: dict[int, Column | str] = {
        j: "subject"
        for j in named_positions(source, subject[-1:])
        if source.dtype(j).kind not in TIMES
    }
    numeric: list[int] = []
    errors: list[Exception] = []
    for position in sorted(set(range(source.n_columns)) - found.keys()):
        try:
            if source.dtype(position).kind in NUMBERS and position not in named:
                _check_digits(scan, position)
                numeric.append(position)
            else:
                found[position] = _other_column(scan, position, position in named)
        except (ValueError, TypeError) as error:
            errors.append(error)
    found |= _numeric_columns(scan, numeric, errors)
    raise_together(errors)

    columns, names, ignored = [], [], []
    for position, column in sorted(found.items()):
        label = source.label(position)
        if isinstance(column, Column):
            columns.append(column)
            names.append(label)
        else:
            ignored.append(Ignored(position, label, source.dtype(position), column))
    if not columns:
        raise ValueError(f"No column is left to model: {_explain(ignored)}")
    warn_of_ignored([column for column in ignored if column.reason != "subject"])
    return Schema(tuple(columns), source.names and tuple(names), source.backend, tuple(ignored))


def warn_of_ignored(ignored: list[Ignored]) -> None:
    if ignored:
        warnings.warn(f"Left out of the model: {_explain(ignored)}", stacklevel=3)


def _check_shape(source: Source) -> None:
    if isinstance(source, RowSource):
        raise ValueError(
            f"Expected a 2-D table, got a {type(source.row).__name__}, which is one row. Reshape "
            "your data with to_frame() if it is one column, or build a frame from it."
        )
    source.check_names()
    if source.n_columns > MAX_COLUMNS:
        raise ValueError(
            f"The table has {source.n_columns} columns, but the limit is {MAX_COLUMNS}. "
            "Select fewer, or transpose it if its rows are the variables."
        )


def _explain(ignored: list[Ignored]) -> str:
    names = defaultdict(list)
    for column in ignored:
        names[column.reason].append(repr(column.name))
    groups = (f"{', '.join(group)} ({REASONS[reason]})" for reason, group in names.items())
    message = "; ".join(groups) + "."
    if "unparsed dates" in names:
        message += f" To model such dates, {text.PARSE_ADVICE}."
    if names.keys() & {"identifier", "free text"}:
        message += " To model a text column anyway, name it in `categorical`."
    if any(mark in str(column.name) for column in ignored for mark in ";\t|"):
        message += " Check the separator that the file was read with."
    return message


def named_positions(source: Source, categorical: object) -> set[int]:
    if categorical is None:
        return set()
    if isinstance(categorical, str) or not isinstance(categorical, Iterable):
        categorical = [categorical]
    positions = {source.label(j): j for j in range(source.n_columns)}
    return {find_column(positions, column) for column in categorical}


def _other_column(scan: Scan, position: int, named: bool) -> Column | str:
    dtype = scan.source.dtype(position)
    if dtype.kind in LABELS or dtype.kind in NUMBERS:
        return _labelled_column(scan, position, named)
    if dtype.kind not in TIMES:
        return "empty" if dtype.kind == "null" else "type"
    if named:
        raise ValueError(
            f"Column {scan.source.label(position)!r} holds dates or durations, so it cannot be "
            "named in `categorical`. Convert it to text first."
        )
    return _time_column(scan, position, dtype)


def _numeric_columns(
    scan: Scan, positions: list[int], errors: list[Exception]
) -> dict[int, Column | str]:
    """Read as one block, which is far quicker in a wide frame. A few rows settle most columns."""
    source = scan.source
    found: dict[int, Column | str] = dict.fromkeys(positions, "empty")
    pending = positions
    for rows in scan.chunks(max(_CHUNK_CELLS // (len(positions) + 1), _FIRST_ROWS), _FIRST_ROWS):
        if not pending:
            break
        block = source.numbers(rows, None if len(pending) == source.n_columns else pending)
        empty = np.isnan(block).all(axis=0)
        for position in np.compress(~empty, pending).tolist():
            found[position] = Column(source.dtype(position))
        pending = np.compress(empty, pending).tolist()
    # Reading the rows would find infinity anyway, but not in time to join the other errors.
    if errors:
        errors += (
            infinite_cell(source.label(j))
            for j in positions
            if any(np.isinf(source.numbers(rows, [j])).any() for rows in scan.chunks())
        )
    return found


def _check_digits(scan: Scan, position: int) -> None:
    """Refuse numbers too long for float64 whose last digits tell them apart, or make codes."""
    source, dtype = scan.source, scan.source.dtype(position)
    if dtype.kind == "float" or number_range(dtype)[1] < EXACT:
        return
    rows = next(scan.chunks(_DIGIT_ROWS))
    sizes = np.abs(source.numbers(rows, [position]))
    if (count := np.count_nonzero(sizes >= EXACT)) <= np.count_nonzero(sizes < EXACT):
        return
    if np.isinf(sizes).any():  # which has an error of its own
        return
    values = [value for value in source.labels(rows, position)[1] if not is_missing(value)]
    rounded = Column(dtype).decode(np.array(values, np.float64), dtype).tolist()
    merged = len(set(rounded)) < _LEAST_KEPT * len(values)
    codes = len(values) <= min(text.FEW_CODES, count / 2) and rounded != values
    if merged or codes:
        raise ValueError(
            f"Column {source.label(position)!r} holds numbers such as {values[0]}, whose last "
            "digits would be lost: a model keeps about 16. Name it in `categorical` if they are "
            "codes, convert it to dates if they are times, or subtract a constant."
        )


def _count_levels(source: Source, chunks: Iterable[RowIndex], position: int) -> dict[Cell, float]:
    """The rows that hold each level. It stops early if the levels are too many."""
    totals: dict[Cell, float] = {}
    for rows in chunks:
        codes, labels = source.labels(rows, position)
        counts = np.bincount(codes.astype(np.intp) + 1, minlength=len(labels) + 1)
        for level, count in zip(labels, counts[1:].tolist(), strict=True):
            if count and not is_missing(level):
                totals[plain(level)] = totals.get(level, 0.0) + count
        if len(totals) > MAX_LEVELS:
            break
    return totals


def _labelled_column(scan: Scan, position: int, named: bool) -> Column | str:
    source = scan.source
    label, dtype = source.label(position), source.dtype(position)
    counts = _count_levels(source, scan.chunks(), position)
    if not counts:
        return "empty"
    if math.inf in counts or -math.inf in counts:
        raise infinite_cell(label)
    if not named:
        if dtype.kind == "text" and text.are_iso_dates(counts):
            return _time_column(scan, position, source.iso_dtype(scan.chunks(), position))
        if reason := _reason_to_ignore(scan, position, counts):
            return reason
    elif len(counts) > MAX_LEVELS:
        raise ValueError(
            f"Column {label!r} has over {MAX_LEVELS} categories, which is the limit. Merge its "
            "rare categories, or take it out of `categorical`."
        )
    if dtype.kind == "category":
        dtype = dtype._replace(declared=source.declared(position))
    if dtype.declared:
        levels = [level for level in dtype.declared if level in counts]
    else:
        levels = sorted(counts, key=lambda x: (isinstance(x, str), isinstance(x, bytes), x))
    if dtype.kind not in NUMBERS:
        text.warn_of_near_duplicates(label, levels)
    return Column(dtype, levels=tuple(levels))


def is_identifier(dtype: Dtype, counts: Mapping[Cell, float]) -> bool:
    """Whether levels are names, given how many independent rows hold each."""
    return _is_text(dtype, counts) and text.are_identifiers(counts)


def _is_text(dtype: Dtype, levels: Iterable[Cell]) -> bool:
    """A category type may hold names too, unless it ranks its levels or they are not text."""
    unranked = not dtype.ordered or dtype.flavour == "enum"
    return unranked and any(isinstance(level, str | bytes) for level in levels)


def _tells_rows_apart(scan: Scan, position: int, counts: dict[Cell, float]) -> bool:
    """Whether a column is an identifier, if weights and duplicate rows are not counted."""
    source = scan.source
    if not _is_text(source.dtype(position), counts):
        return False
    if len(counts) <= FEW_VALUES:
        is_list_of_counts = scan.is_weighted and source.n_columns == 1
        # A few remarks in a column that is otherwise empty.
        remarks = max(counts.values()) == 1 and scan.n_rows > FEW_VALUES
        return (remarks or text.are_identifiers(counts)) and not is_list_of_counts
    if text.are_identifiers(counts):
        return True
    # Beside one other column, a label that many equal rows hold is a group, such as a product.
    few_rows = sum(counts.values()) < _MOST_DUPLICATES * len(counts)
    if len(counts) > MAX_LEVELS or source.n_columns < (2 if few_rows else 3):
        return False
    return text.are_identifiers(_count_levels(source, [scan.distinct_rows], position))


def _reason_to_ignore(scan: Scan, position: int, counts: dict[Cell, float]) -> str | None:
    label, dtype = scan.source.label(position), scan.source.dtype(position)
    unique = _tells_rows_apart(scan, position, counts)
    if dtype.kind == "text" and text.are_other_dates(counts):
        if unique or len(counts) > MAX_LEVELS:
            return "unparsed dates"
        warnings.warn(
            f"Column {label!r} seems to hold dates, such as {next(iter(counts))!r}, but not in ISO "
            f"form, so they are categories. To model them as dates, {text.PARSE_ADVICE}.",
            stacklevel=2,
        )
    elif dtype.kind == "text":
        text.check_not_numbers(label, counts)
    if unique:
        return "free text" if text.is_prose(counts) else "identifier"
    return "many categories" if len(counts) > MAX_LEVELS else None


def _time_column(scan: Scan, position: int, dtype: Dtype, local: bool = False) -> Column | str:
    """Count times in the longest tick that divides all their differences."""

    def read(zone: str | None) -> Iterator[np.ndarray]:
        for rows in scan.chunks(first=_FIRST_ROWS if zone else None):
            times = scan.source.read_times(rows, position, dtype.zone is not None)
            if len(times := times[~np.isnat(times)].astype(dtype.storage, copy=False)):
                yield dates.to_local(times, zone) if zone else times

    # Summer time moves local midnight, so such days are not 24 hours apart in UTC.
    zoned = dtype.zone not in (None, "UTC")
    local = local or (zoned and all(dates.are_starts(t, "D") for t in read(dtype.zone)))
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
        shifts = [
            days for days in shifts if dates.are_starts(times + np.timedelta64(days, "D"), "M")
        ]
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
    column = Column(dtype, origin, tick, local=local)
    # Office hours follow summer time too.
    if zoned and not local and tick < DAY:
        keeps_hours = column.with_hours(read(dtype.zone)).hours
        return _time_column(scan, position, dtype, local=True) if keeps_hours else column
    return column.with_hours(read(dtype.zone if local else None))


def _roundest(low: int, high: int) -> int:
    """The number above `low` and up to `high` that ends in the most zero bits.

    As an origin it gives away no row's date. It also gives counts of both signs, so that dates
    are not taken for positive quantities.
    """
    if low < 0 <= high:
        return 0
    high = min(high, low + 2**52)  # a remote date must not cost the others their precision
    bits = max((low ^ high).bit_length() - 1, 0)
    return high >> bits << bits

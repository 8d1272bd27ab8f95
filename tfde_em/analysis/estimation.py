"""A mean or a probability for each group of rows, with an interval."""

import itertools
import math
import warnings
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tfde_em import arguments
from tfde_em.analysis.summary import format_value
from tfde_em.arrays import Floats
from tfde_em.distributions.queries.quantised import Quantised
from tfde_em.encodings import support
from tfde_em.encodings.column import Encoding
from tfde_em.fitted.events import ImpossibleEventError, conditioned, read_event
from tfde_em.fitted.model import Model
from tfde_em.fitted.precision import MEANS, SHARES
from tfde_em.fitted.runner import QueryRunner
from tfde_em.tables import Column, Schema, Table
from tfde_em.tables.dtypes import DATES, FLOAT64, Dtype
from tfde_em.tables.sources import NewColumn, source_class

FIGURES = "estimate", "low", "high", "rows"

_MOST_GROUPS, _MOST_VALUES = 20_000, 200  # in all; of a number that has no cut points
_MOST_RANGES = 500  # combinations of them, each of which is a conditional of its own
_RAREST = 1e-4  # the share past a count's last group, at either end
_SCORES = np.linspace(-4, 4, 25)  # normal scores of the quantiles that give a group's spread
# A model pulls a small group toward the whole table, as so many rows would. Without allowing for
# that, 91% of the intervals of a probability cover in groups of under 30 rows, and with it 99%.
_PULLING_ROWS = 4.0
_MOSTLY_MISSING = 0.5  # a share of a column, past which the rows that have it may say otherwise


class ByGroups(NamedTuple):
    """A column's groups: each is one raw value, or else one range."""

    position: int
    column: Column  # of the result
    cells: Floats  # of the result
    ranges: list[Floats]


class Estimates(NamedTuple):
    schema: Schema
    groupings: list[ByGroups]
    target: int | None  # the column whose mean it is
    cells: Floats  # (group, grouping)
    figures: Floats  # (group, figure), in raw units

    def table(self) -> Table:
        schema = self.schema
        labels = [schema.labels[each.position] for each in self.groupings]
        names = [*(f"{each}_" if each in FIGURES else each for each in labels), *FIGURES]
        owners = [each.column for each in self.groupings]
        is_time = self.target is not None and schema.columns[self.target].is_time
        owners += [schema.columns[self.target or 0]] * 3 * is_time
        block, columns = np.hstack([self.cells, self.figures]), []
        for owner, raw in zip(owners, block.T, strict=False):
            gaps, dtype = ~np.isfinite(raw), schema.output_dtype(owner)  # no date is an open end
            cells = owner.decode(np.where(gaps, 0.0, raw), dtype)
            columns.append(NewColumn(cells, dtype.written, gaps if gaps.any() else None))
        columns += [NewColumn(raw, FLOAT64) for raw in block.T[len(owners) :]]
        return source_class(schema.backend).build(names, columns)


def estimate(
    model: Model, runner: QueryRunner, what: Any, by: Any, given: Any, coverage: float
) -> Estimates:
    from scipy.special import ndtri

    deviate = float(ndtri((1 + arguments.number("coverage", coverage, below=1)) / 2))
    schema, (target, event) = model.schema, _question(model.schema, what)
    asked, wanted = list(event) if target is None else [target], _read_by(schema, by)
    constraints = {} if given is None else read_event(schema, given)
    fixed = [j for j, each in constraints.items() if each.kind == "value"]
    for j in [*fixed, *(j for j, cuts in wanted.items() if cuts is None)]:
        if j in asked or (j in fixed and j in wanted):
            raise ValueError(
                f"Column {schema.labels[j]!r} is held to one value, so it cannot also be asked "
                "about or form the groups."
            )
    try:
        part, possible = conditioned(model, given) if constraints else model, True
    except ImpossibleEventError as error:
        warnings.warn(str(error), stacklevel=3)
        part, possible, fixed = model, False, []
    left = [j for j in range(schema.n_columns) if j not in fixed]
    place = left.index
    groupings = _groupings(part, {place(j): (schema.labels[j], cuts) for j, cuts in wanted.items()})
    inner = None if target is None else place(target)
    sets = {place(j): ranges for j, ranges in event.items()}
    cells, (values, spreads, shares) = _answers(part, runner, inner, sets, groupings)
    kind, names = SHARES if target is None else MEANS, [schema.labels[j] for j in asked]
    rows, counts = _evidence(part, kind, list(map(place, asked)), groupings, shares, names)
    _warn_of_gaps(model, [*asked, *wanted, *constraints])
    if inner is None:
        (low, high), ends = _wilson(values, counts, deviate), (0.0, 1.0)
    else:
        encoding = part.encoder.columns[inner]
        # Under one row says nothing, however sure the model is.
        reach = np.where(rows < 1, np.inf, deviate * spreads / np.sqrt(counts.clip(1e-9)))
        low, high, ends = values - reach, values + reach, (encoding.low, encoding.high)
    if model.precision and any(noise := model.precision.noise):
        # The rows that privacy adds or hides may lie anywhere, even past a learned bound.
        distance = 0.5 if inner is None else _usual_distance(encoding)
        reach = deviate * distance * np.hypot(noise[0] / rows.clip(1e-9), noise[1])
        low, high = values - np.hypot(values - low, reach), values + np.hypot(high - values, reach)
        if inner is not None and not len(encoding.support):
            ends = -np.inf if encoding.low < 0 else 0.0, np.inf
    if groupings or constraints:
        overall = _answers(model, runner, target, event, [])[1][0]
        pull = (values - overall) * (_PULLING_ROWS / np.maximum(rows, 1))
        low = values - np.hypot(values - low, np.minimum(pull, 0))
        high = values + np.hypot(high - values, np.maximum(pull, 0))
    low, high = np.clip([low, high], *ends)
    figures = np.column_stack([values, low, high, rows])
    if not possible:
        figures[:] = np.nan, np.nan, np.nan, 0
    groupings = [each._replace(position=left[each.position]) for each in groupings]
    return Estimates(schema, groupings, target, cells, figures)


def _usual_distance(encoding: Encoding) -> float:
    """Of such a row from the mean: between the column's spread and half of its range."""
    farthest = max(float(np.ptp(encoding.covered)) / 2, encoding.scale)
    return math.sqrt(encoding.scale) * math.sqrt(farthest)


def _question(schema: Schema, what: Any) -> tuple[int | None, dict[int, Floats]]:
    """A column whose mean is wanted, or else an event."""
    if not isinstance(what, Mapping):
        if not isinstance(what, Hashable):
            raise TypeError(
                "what must be the name of one column, or an event such as {'age': (65, None)}, "
                f"not a {type(what).__name__}."
            )
        levels = schema.columns[position := schema.position(what)].levels
        if not levels:
            return position, {}
        if not any(level is True for level in levels):
            raise ValueError(
                f"Column {what!r} is categorical, and has no mean. Ask for the probability of a "
                f"level, as in {{{what!r}: {levels[0]!r}}}."
            )
        what = {what: True}
    if not (event := read_event(schema, what)):
        raise ValueError("The event in `what` names no column.")
    return None, {position: constraint.ranges for position, constraint in event.items()}


def _read_by(schema: Schema, by: Any) -> dict[int, Any]:
    """Each column's cut points, or None."""
    if type(by).__name__ == "Series":
        raise TypeError("by takes the names of columns, and not their cells.")
    several = arguments.is_sequence(by) and not isinstance(by, Mapping)
    pairs = [
        pair
        for each in (by if several else [] if by is None else [by])
        for pair in (each.items() if isinstance(each, Mapping) else [(each, None)])
    ]
    if len(found := {schema.position(name): cuts for name, cuts in pairs}) < len(pairs):
        raise ValueError(f"by names a column twice: {by!r}.")
    return found


def _groupings(model: Model, wanted: Mapping[int, tuple[Hashable, Any]]) -> list[ByGroups]:
    found = [
        _by_value(model, j, label) if cuts is None else _by_range(model, j, label, cuts)
        for j, (label, cuts) in wanted.items()
    ]
    n_groups = math.prod(len(each.cells) for each in found)
    n_ranges = math.prod(len(each.ranges) or 1 for each in found)
    if n_groups > _MOST_GROUPS or n_ranges > _MOST_RANGES:
        raise ValueError(
            f"by makes {n_groups:,} groups, and estimate takes {_MOST_GROUPS:,}, of which cut "
            f"points may make {_MOST_RANGES}. Use fewer columns or cut points."
        )
    return found


def _by_value(model: Model, j: int, label: Hashable) -> ByGroups:
    encoding = model.encoder.columns[j]
    values = (
        np.arange(encoding.n_levels, dtype=np.float64) if encoding.n_levels else encoding.values
    )
    if not (encoding.n_levels or encoding.closed):
        joint, gaps = model.joint, np.full((1, model.schema.n_columns), np.nan)
        levels = np.array([_RAREST, 1 - _RAREST])
        low, high = joint.quantiles(joint.posterior(gaps, j), j, levels)[0]
        if not (encoding.coarse and high - low < _MOST_VALUES * encoding.step):
            raise ValueError(
                f"Column {label!r} has too many values for a group each. Give cut points, as in "
                f"by={{{label!r}: [first, second, ...]}}."
            )
        grid = encoding.grid
        values = grid.snap(np.linspace(low, high, round((high - low) / encoding.step) + 1))
    values = values[encoding.allows(values)] if len(encoding.support) else values
    return ByGroups(j, model.schema.columns[j], values, [])


def _by_range(model: Model, j: int, label: Hashable, cuts: Any) -> ByGroups:
    """A group runs from one cut point to just under the next, and the outer two are open."""
    schema, encoding = model.schema, model.encoder.columns[j]
    if encoding.n_levels:
        raise ValueError(f"Column {label!r} is categorical, so it takes no cut points.")
    cuts = list(cuts) if arguments.is_sequence(cuts) else []
    points = np.array([x if x in (-np.inf, np.inf) else schema.raw_span(j, x)[0] for x in cuts])
    if not (np.isfinite(points).any() and (np.diff(points) > 0).all()):
        raise ValueError(f"The cut points of column {label!r} must be a list of rising values.")
    finite = itertools.compress(cuts, np.isfinite(points))
    texts = [format_value(x, 10).removesuffix(" 00:00:00") for x in finite]
    points = points[np.isfinite(points)]
    dated = schema.columns[j].dtype.kind in DATES
    under, more = ("before", "later") if dated else ("under", "more")
    labels = [f"{under} {texts[0]}", *map(f"{{}} to {under} {{}}".format, texts, texts[1:])]
    labels.append(f"{texts[-1]} or {more}")
    highs = np.append(np.nextafter(points - 2 * encoding.noise(points), -np.inf), np.inf)
    ends = np.column_stack([np.append(-np.inf, points), highs])
    ranges = [support.with_mass(encoding, support.possible(encoding, each[None])) for each in ends]
    held = np.flatnonzero(list(map(len, ranges)))
    column = Column(Dtype("text"), levels=tuple(labels))
    return ByGroups(j, column, held.astype(np.float64), [ranges[k] for k in held])


def _answers(
    model: Model,
    runner: QueryRunner,
    target: int | None,
    event: dict[int, Floats],
    groupings: list[ByGroups],
) -> tuple[Floats, Floats]:
    """The groups' cells, and (3, group): their estimates, standard deviations and shares."""
    asked = list(event) if target is None else [target]
    keep = sorted({*asked, *(each.position for each in groupings)})
    joint = model.joint.restrict(keep, np.full(model.schema.n_columns, np.nan))
    sets, places = {keep.index(j): each for j, each in event.items()}, keep.index
    cells = np.array(list(itertools.product(*(each.cells for each in groupings))), np.float64)
    raw, found = np.full((len(cells), len(keep)), np.nan), np.empty((len(cells), 3))
    cut = [k for k, each in enumerate(groupings) if each.ranges]
    for k, each in enumerate(groupings):
        if not each.ranges:
            raw[:, places(each.position)] = cells[:, k]
    for choice in itertools.product(*(range(len(groupings[k].ranges)) for k in cut)):
        chosen = [(groupings[k], index) for k, index in zip(cut, choice, strict=True)]
        members = (cells[:, cut] == [each.cells[index] for each, index in chosen]).all(axis=1)
        part, log_share = joint.within(
            {places(each.position): each.ranges[i] for each, i in chosen}
        )

        def answer(rows: slice, part: Quantised = part, own: Floats = raw[members]) -> Floats:
            return _answer(part, own[rows], None if target is None else places(target), sets)

        found[members] = runner.gather(int(members.sum()), (3,), answer, len(_SCORES))
        found[members, 2] *= math.exp(log_share)
    return cells, found.T


def _answer(joint: Quantised, raw: Floats, target: int | None, sets: dict[int, Floats]) -> Floats:
    from scipy.special import ndtr

    block, highs, *_ = joint.encoder.encode(raw)
    logs = joint.latent.log_density(block, highs)
    shares = np.where(np.isnan(raw).all(axis=1), 1.0, np.exp(logs))
    if target is None:
        return np.column_stack([joint.probability(sets, raw), np.zeros(len(raw)), shares])
    posterior, encoding = joint.posterior(raw, target), joint.encoder.columns[target]
    means, weights = posterior.mean(encoding), np.exp(-(_SCORES**2) / 2)
    quantiles = joint.quantiles(posterior, target, ndtr(_SCORES))
    deviations = (quantiles - means[:, None]) / encoding.scale
    spreads = encoding.scale * np.sqrt(deviations**2 @ weights / weights.sum())
    return np.column_stack([means, spreads, shares])


def _evidence(
    model: Model,
    kind: int,
    asked: list[int],
    groupings: list[ByGroups],
    shares: Floats,
    labels: list[Hashable],
) -> tuple[Floats, Floats]:
    """Each group's training rows, and how many rows a count would need to be as precise."""
    if model.precision is None:
        warnings.warn(
            "This model was never compared with its rows, as intervals require, so `low`, `high` "
            "and `rows` are missing. Fit a density, such as AutoDensity, with this release.",
            stacklevel=4,
        )
        return np.nan * shares, np.nan * shares
    by, rows = [each.position for each in groupings], model.precision.rows * shares
    held = [each.position for each in groupings if not each.ranges]
    inflation, unseen = model.precision.of(kind, asked, by, held)
    if unseen:
        names = ", ".join(map(repr, labels))
        warnings.warn(
            f"For some values of the columns in `by` or `given`, no training row has {names}. An "
            "estimate there is extrapolated, and its interval does not show that.",
            stacklevel=4,
        )
    return rows, rows / inflation


def _warn_of_gaps(model: Model, columns: list[int]) -> None:
    if model.precision and model.precision.missing[columns].max() > _MOSTLY_MISSING:
        j = columns[model.precision.missing[columns].argmax()]
        warnings.warn(
            f"Column {model.schema.labels[j]!r} is missing in {model.precision.missing[j]:.0%} of "
            "the training rows. The estimate is for all rows, with their missing values filled "
            "in, so it may be far from that of the rows that have a value. To ask about those, "
            "fit on them alone.",
            stacklevel=4,
        )


def _wilson(shares: Floats, counts: Floats, deviate: float) -> Floats:
    """Wilson's interval, which stays honest near 0 and 1."""
    square = deviate**2
    middle = (counts * shares + square / 2) / (counts + square)
    reach = deviate * np.sqrt(counts * shares * (1 - shares) + square / 4) / (counts + square)
    return np.array([np.minimum(middle - reach, shares), np.maximum(middle + reach, shares)])

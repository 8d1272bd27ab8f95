"""Learning how each column of a table moves from one of a subject's rows to the next."""

import numpy as np

from tfde_em.applications.synthesis.dynamics import Dynamics, Steps, n_predictors, predictors
from tfde_em.applications.synthesis.past import Past, Scoring, pasts_of
from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.data.evidence import observed, threshold
from tfde_em.data.histories import Clock, Histories
from tfde_em.data.sampling import sample_rows
from tfde_em.encodings.column import Encoding
from tfde_em.encodings.encoder import Encoder
from tfde_em.encodings.nearest import spacing
from tfde_em.encodings.spline import View
from tfde_em.encodings.tally import independent_cells
from tfde_em.encodings.views import Views
from tfde_em.fitting.ridge import ridge
from tfde_em.limits import FEW_VALUES
from tfde_em.relations.evidence import LEAST_ROWS, shares
from tfde_em.relations.sums import Sum, linear_relations

_MOST_CELLS = 1 << 21  # of a regression's predictors, which bounds its time
_SHARED, _SHARING = 0.98, 3  # so many of a schedule's cells are values of so many subjects
_LEAST_REPEATED = 0.03  # the share of a column's cells that is worth a category in the density
_LEAST_EXPLAINED = 0.25  # the share of a column's variance that is worth a regression
_LEAST_EXPECTED = 5.0  # changes between two levels, before none at all means never


def fit_dynamics(
    rows: Floats,
    seen: Floats,
    encoder: Encoder,
    histories: Histories,
    clock: Clock | None,
    weights: Floats,
    rng: np.random.Generator,
) -> tuple[Dynamics, Floats, Integers]:
    """With the density's table, and the positions of its rows.

    `seen` is `rows` without the cells that rules compute. `encoder` takes two levels for a number.
    """
    scale, fixed = _scale(rows, encoder, histories, weights, rng), histories.fixed(rows)
    past, later = pasts_of(rows, scale.scores(rows), histories, rng)
    own, weights, subjects = seen[later], weights[later], histories.subjects[later]
    # A column that first rows mostly lack has no value to step from.
    numeric = (encoder.levels == 0) & (np.isnan(rows[histories.starts]).mean(axis=0) < 0.5)
    computed = _find_computed(own, past.last, encoder, numeric, fixed, clock)
    free = np.setdiff1d(np.flatnonzero(~fixed), [each.column for each in computed]).tolist()
    stepped = [_clock_steps(clock, rows, histories)] if clock and clock.column in free else []
    free = [j for j in free if not clock or j != clock.column]
    stepped += filter(None, (_steps(j, own - past.last) for j in free if numeric[j]))
    free = [j for j in free if j not in {each.column for each in stepped}]
    # One draw for a whole row, so that cells which repeat together get the same source.
    sources, luck = np.full(own.shape, np.nan), rng.random(len(own))
    for j in free:
        sources[:, j] = _sources(
            own[:, j], past.last[:, j], past.earlier[:, j], encoder.columns[j], luck
        )
    repeated = np.flatnonzero((sources > 0).any(axis=0))
    predicted = np.array([j for j in free if not encoder.levels[j]], np.int64)
    marks = _marks(past.last, subjects, encoder, clock)
    fresh = np.where(sources > 0, np.nan, scale.spread_scores(own))[:, predicted]
    coefficients, explained = _regressions(past, scale, marks, predicted, fresh, weights)
    # As it is, a column keeps its exact links within a row, as of a price to its product.
    useful = explained >= _LEAST_EXPLAINED
    predicted, coefficients = predicted[useful], coefficients[:, useful]
    # In halves, which give no row away.
    scores = 2 * np.nan_to_num(scale.spread_scores(rows)[:, predicted])
    reach = np.array([np.floor(scores.min(axis=0)), np.ceil(scores.max(axis=0))]) / 2
    forbidden = [(j, *change) for j in repeated for change in _never(own[:, j], past.last[:, j])]
    dynamics = Dynamics(
        scale,
        np.flatnonzero(fixed),
        tuple(stepped),
        tuple(computed),
        predicted,
        repeated,
        marks,
        coefficients,
        reach,
        np.array(forbidden, np.float64).reshape(-1, 3),
    )
    return dynamics, dynamics.recoded(past, own, sources), later


def _scale(
    rows: Floats, encoder: Encoder, histories: Histories, weights: Floats, rng: np.random.Generator
) -> Scoring:
    """Normal scores; or asinh, for a column whose changes are more likely on that scale.

    Normal scores shrink any gap between subjects, and a smooth history would jump across it.
    """
    order, points = rng.permutation(len(rows)), encoder.midpoints(rows)
    views = Views(encoder, encoder.encode_training(rows[order], order)[0], weights[order])
    splines, merits = [], []
    for view in views.ordered(views.quantile) or views.quantile, views.asinh:
        splines.append({j: each for j, each in view.splines.items() if not each.binned})
        scores, _, log_slopes = View(splines[-1]).forward(points)
        merits.append(histories.smoothness(scores, log_slopes))
    many = [not (each.n_levels or each.closed) for each in encoder.columns]
    chosen = (merits[1] > merits[0]) & many
    kept = {j: each for k in (0, 1) for j, each in splines[k].items() if chosen[j] == k}
    return Scoring(encoder, View(dict(sorted(kept.items()))))


def _find_computed(
    rows: Floats,
    last: Floats,
    encoder: Encoder,
    numeric: Booleans,
    fixed: Booleans,
    clock: Clock | None,
) -> list[Sum]:
    """Exact relations with the last row, such as an age that keeps pace with the year."""
    both, width, found = np.column_stack([rows, last]), rows.shape[1], list[Sum]()
    columns = np.flatnonzero(np.append(numeric & ~fixed, numeric)).tolist()
    for relation in linear_relations(both, columns):
        own = {j for j in (relation.column, *relation.terms) if j < width}
        if not own or own & {each.column for each in found}:
            continue
        j = min(own, key=lambda j: (clock is not None and j == clock.column, j))
        relation = relation.solved_for(j)
        errors = np.abs(relation.total(both) - rows[:, j])
        if not (errors > 1e-6 * encoder.scales[j]).any():
            found.insert(0, relation)  # the earlier ones may read its column
    return found


def _clock_steps(clock: Clock, rows: Floats, histories: Histories) -> Steps:
    schedule, cells = clock.levels, rows[:, clock.column]
    if not len(schedule):
        cells = observed(cells[independent_cells(cells, histories.subjects)])
        values, counts = np.unique(cells, return_counts=True)
        shared = counts >= _SHARING
        schedule = values[shared] if counts[shared].sum() >= _SHARED * len(cells) else values[:0]
    times = clock.times(rows)
    return Steps(clock.column, 1, not (times == histories.lagged(times)).any(), schedule)


def _steps(j: int, changes: Floats) -> Steps | None:
    """For a column that only rises or only falls, or that mostly takes one and the same step."""
    steps = observed(changes[:, j])
    signs = np.sign(steps[steps != 0])
    if len(signs) * np.log(2) < threshold(changes.shape[1]):
        return None
    if not np.ptp(signs):
        return Steps(j, int(signs[0]), len(signs) == len(steps), np.empty(0))
    usual = np.median(steps)
    return Steps(j, 0, False, np.empty(0)) if usual and np.mean(steps == usual) > 0.5 else None


def _sources(
    cells: Floats, last: Floats, earlier: Floats, encoding: Encoding, luck: Floats
) -> Floats:
    """For each cell, whether it is fresh or repeats a value: a draw from the posterior.

    A cell may equal the last by chance, so fresh cells keep the column's own distribution. This is
    the mixture transition distribution (Raftery, 1985).
    """
    found, known = np.full(len(cells), np.nan), ~np.isnan(cells + last)
    if not known.any():
        return found
    cells, last, chances = cells[known], last[known], shares(cells[known])
    if not encoding.n_levels and len(np.unique(cells)) > 2:
        # A rounded number that moves little is as often a step from its last value as equal to it.
        apart = np.abs(cells - last) / spacing(encoding)
        chances = np.maximum(chances, np.mean(np.abs(apart - 1) < 0.5) / 2)
    fits = np.array([chances, cells == last, cells == earlier[known]])
    weights = np.full(3, 1 / 3)
    for _ in range(100):
        posterior = fits * weights[:, None] / (weights @ fits)
        weights = posterior.mean(axis=1)
    if 1 - weights[0] >= _LEAST_REPEATED:
        found[known] = (luck[known] > posterior.cumsum(axis=0)[:-1]).sum(axis=0)
    return found


def _never(cells: Floats, last: Floats) -> list[tuple[float, float]]:
    """The changes between codes that no subject makes, as from dead to alive."""
    known = ~np.isnan(cells + last)
    values, codes = np.unique([last[known], cells[known]], return_inverse=True)
    if not 1 < len(values) <= FEW_VALUES or not np.array_equal(values, np.rint(values)):
        return []
    counts = np.zeros((len(values),) * 2)
    np.add.at(counts, tuple(codes.reshape(2, -1)), 1)
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0) + counts.sum(axis=1))
    np.fill_diagonal(expected, 0)
    expected *= (counts.sum() - counts.trace()) / expected.sum()
    return [
        tuple(pair) for pair in values[np.argwhere((expected >= _LEAST_EXPECTED) & (counts == 0))]
    ]


def _marks(last: Floats, subjects: Integers, encoder: Encoder, clock: Clock | None) -> Floats:
    """The levels, and the times, that enough subjects hold."""
    found: list[tuple[int, float]] = []
    for j in sorted({*np.flatnonzero(encoder.levels).tolist(), *([clock.column] if clock else [])}):
        cells = observed(last[independent_cells(last[:, j], subjects), j])
        values, counts = np.unique(cells, return_counts=True)
        common = np.argsort(-counts, kind="stable")[: 2 * FEW_VALUES]
        found += [(j, value) for value in values[common[counts[common] >= LEAST_ROWS / 2]]]
    return np.array(found, np.float64).reshape(-1, 2)


def _regressions(
    past: Past, scale: Scoring, marks: Floats, columns: Integers, scores: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """The coefficients, and the share of each column's variance that they explain.

    A column's own past always predicts it, and the rest as far as the rows bear that out.
    """
    width = past.last.shape[1]
    found = np.zeros((n_predictors(width, marks), len(columns)))
    rows = sample_rows(len(scores), max(_MOST_CELLS // len(found), 2000))
    design, scores, weights = predictors(past.take(rows), scale, marks), scores[rows], weights[rows]
    for j, own, coefficients in zip(columns.tolist(), scores.T, found.T, strict=True):
        known, sure = ~np.isnan(own), np.zeros(len(found), bool)
        sure[j : 5 * width : width] = known.sum() >= 2 * LEAST_ROWS
        sure[-1] = True
        if known.any():
            parts = design[known][:, sure], design[known][:, ~sure], own[known], weights[known]
            coefficients[sure], coefficients[~sure] = ridge(*parts)
    errors, spreads = (
        np.nansum((scores - usual) ** 2, axis=0)
        for usual in (design @ found, np.nansum(scores, 0) / (~np.isnan(scores)).sum(0).clip(1))
    )
    return found, 1 - errors / (spreads + 1e-12)

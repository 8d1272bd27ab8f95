"""Fitting the two densities of a table with subjects, and their tilt."""

from dataclasses import replace

import numpy as np

from tfde_em.applications.base import fit_copy
from tfde_em.applications.synthesis.dynamics_fit import fit_dynamics
from tfde_em.applications.synthesis.history_drawing import HistorySampler
from tfde_em.applications.synthesis.history_tilt import fit_history_tilt
from tfde_em.applications.synthesis.preparation import Prepared
from tfde_em.arrays import Floats
from tfde_em.data.histories import Histories
from tfde_em.data.table import PreparedTable, prepared
from tfde_em.data.weights import as_shares
from tfde_em.encodings.encoder import Encoder
from tfde_em.estimators.density import Density
from tfde_em.progress import working
from tfde_em.tables import Column, Schema
from tfde_em.tables.column import NUMBER
from tfde_em.tables.dtypes import Dtype


def fit_histories(
    first: Density, later: Density, found: Prepared, rng: np.random.Generator
) -> HistorySampler:
    """`first` and `later` are the unfitted densities of those rows."""
    plan, table, block, weights, clock = found
    seen, histories = table.raw.read(slice(None)), Histories.of(block[:, -1])
    rows, plain = plan.restore(seen)[:, plan.drawn], first.encoding == "plain"
    drawn = plan.drawn.tolist()
    timed = clock and clock.column in drawn
    clock = clock._replace(column=drawn.index(clock.column)) if clock and timed else None
    encoder = _with_two_levels_as_numbers(table, rows)
    dynamics, moves, positions = fit_dynamics(rows, seen, encoder, histories, clock, weights, rng)
    firsts = seen[histories.starts]
    firsts[:, dynamics.fixed] = histories.highest(seen[:, dynamics.fixed])
    bounds = {j: (e.low, e.high) for j, e in enumerate(table.encoder.columns) if not e.n_levels}
    own = prepared(
        _with_sizes(plan.schema),
        np.column_stack([firsts, histories.sizes]),
        as_shares(histories.means(weights)),
        None,
        plain,
        bounds,
    )
    subjects, schema = histories.subjects[positions], dynamics.schema(plan.schema)
    moved = prepared(schema, moves, as_shares(weights[positions]), subjects, plain)
    fixed = histories.fixed(block[:, :-1])
    sampler = HistorySampler(
        plan,
        fit_copy(first, own, rng),
        later=fit_copy(later, moved, rng),
        dynamics=dynamics,
        fixed=np.flatnonzero(fixed),
        clock=found.clock,
    ).feasible(rng)

    def draw(n_rows: int) -> Floats:
        return sampler.draw(n_rows, (), None, int(rng.integers(2**63)))

    with working(first.n_jobs, first.progress, "Synthesizer") as work:
        varying = np.flatnonzero(~fixed)
        tilt = fit_history_tilt(plan.cells, block, weights, varying, draw, work.workers)
    return replace(sampler, history_tilt=tilt)


def _with_two_levels_as_numbers(table: PreparedTable, rows: Floats) -> Encoder:
    """So that a regression can predict them."""
    columns = tuple(NUMBER if len(c.levels) == 2 else c for c in table.schema.columns)
    schema = replace(table.schema, columns=columns)
    bounds = {j: (e.low, e.high) for j, e in enumerate(table.encoder.columns) if not e.n_levels}
    return prepared(schema, rows, table.raw.weights, table.raw.subjects, False, bounds).encoder


def _with_sizes(schema: Schema) -> Schema:
    name = "rows"
    while name in schema.labels:
        name += "'"
    columns = *schema.columns, Column(Dtype("integer", "int64"))
    return Schema(columns, schema.names and (*schema.names, name), schema.backend)

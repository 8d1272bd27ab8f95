"""The search for a train's order: short fits of a few good ones, compared on held-out rows.

It gains about 0.2 nats on large tables.
"""

from dataclasses import replace

import numpy as np

from tfde_em.arrays import Integers
from tfde_em.data.batch import Batch
from tfde_em.distributions.base import Prior
from tfde_em.encodings.spline import View
from tfde_em.fitting.families import Family, TaperedTrainFamily
from tfde_em.fitting.growth import Growth
from tfde_em.fitting.loop import Settings, tempered
from tfde_em.fitting.ordering import Orders
from tfde_em.workers import Workers

_LEAST_ROWS, _LEAST_COLUMNS = 1000, 4  # with fewer, the order hardly matters
_WORK_A_CELL, _MOST_WORK = 4e3, 1.5e9  # of each fit
_SCORED_ROWS = 3000  # enough to tell orders apart, since all are scored on the same rows


def search_order(
    family: Family, rows: Batch, held_out: Batch, settings: Settings, rng: np.random.Generator
) -> Integers:
    """The family's own order, or one that another measure of dependence gives, if it is better."""
    levels, workers = family.levels, settings.workers
    if len(rows) < _LEAST_ROWS or len(levels) < _LEAST_COLUMNS:
        return family.order
    orders = [family.order]
    for order in Orders(rows, View(), levels, workers).best():
        if not any((order == other).all() or (order[::-1] == other).all() for other in orders):
            orders.append(order)
    if len(orders) == 1:
        return family.order
    held_out = held_out[:_SCORED_ROWS]
    prior = Prior(settings.prior.floors, 1.0, family.dead)
    settings = replace(settings, prior=prior, solver="em", workers=Workers(1))
    allowance = min(_WORK_A_CELL * rows.values.size, _MOST_WORK)
    seed = rng.integers(2**63)  # the same for each, so that chance favours none

    def merit(order: Integers) -> float:
        train = TaperedTrainFamily(levels, order)
        last = train.afforded(train.most_searched, len(rows))
        growth = Growth(train, rows, 0, settings)
        first = min(train.start_rank, last)
        *_, stage = growth.stages(first, last, allowance, np.random.default_rng(seed))
        scores = held_out.scores(stage.model, settings.workers)
        return float(held_out.weights @ tempered(scores, len(levels)))

    return orders[int(np.argmax(workers.map(merit, orders)))]

"""A CP mixture of the columns and the class, fitted for the class given the columns.

The gradient of that conditional likelihood is the gradient with the label less that without it.
"""

from collections.abc import Callable

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.data.batch import Batch
from tfde_em.distributions.chains.cores import Cores
from tfde_em.distributions.chains.cp import CP
from tfde_em.distributions.probabilities import choose_many
from tfde_em.fitting import starts
from tfde_em.kernels.gradients import adam_step

_BATCH = 512  # rows, enough to outweigh the fixed cost of a step
_RATE = 0.1  # Adam's: high, since a fit has only some hundred steps
_WIDTH = 2.0  # the scale of a leaf that ignores its column, which is about standard normal
_FLOOR = 0.05  # the least scale, so that no leaf fits one row
_RIDGE = 0.6  # nats for each half square that a parameter moves
_MOST_HIDDEN = 0.5  # of a row's cells. With none hidden, rows with gaps are predicted worse
_STEPS = 5.0  # for each square root of the rows


def with_label(block: Floats, codes: Integers | float) -> Floats:
    labelled = np.empty((len(block), block.shape[1] + 1))
    labelled[:, :-1] = block
    labelled[:, -1] = codes
    return labelled


def hide_cells(block: Floats, shares: Floats, rng: np.random.Generator) -> Floats:
    """A copy in which each row lacks about its share of the cells."""
    return np.where(rng.random(block.shape, np.float32) < shares[:, None], np.nan, block)


def fit_conditional(
    rows: Batch,
    levels: Integers,
    rank: int,
    on_step: Callable[[], object],
    rng: np.random.Generator,
) -> CP:
    """The last column of `rows` is the class. Their weights sum to their effective number.

    A ridge draws each leaf toward one that ignores its column. Some cells are hidden in each step,
    so that the marginals predict well too.
    """
    floors = np.full(len(levels), _FLOOR)
    model = _start(rows, levels, rank, floors, rng)
    free = model.free()
    neutral = _neutral(model)
    moments = np.zeros((2, len(free)))
    codes = rows.values[:, -1].astype(np.int64)
    # Every row also counts with all its cells hidden, which holds the classes to their shares.
    totals = np.bincount(codes, rows.weights)
    empty = np.full((len(totals), len(levels) - 1), np.nan)
    # Rare classes are drawn more often, and weigh less.
    importance = np.sqrt(totals)[codes]
    chances = rows.weights / importance
    size, n_steps = min(_BATCH, len(rows)), 100 + int(_STEPS * len(rows) ** 0.5)
    importance *= chances.sum() / size
    drawn = choose_many(chances / chances.sum(), n_steps * size, rng).reshape(n_steps, size)
    for step, chosen in enumerate(drawn):
        cells = hide_cells(rows.values[chosen, :-1], _MOST_HIDDEN * rng.random(size) ** 2, rng)
        cells = np.concatenate([cells, empty])
        labels = np.concatenate([codes[chosen], np.arange(len(totals))])
        weights = np.concatenate([importance[chosen], totals])
        block = np.concatenate([with_label(cells, labels), with_label(cells, np.nan)])
        signed = np.concatenate([weights, -weights])
        gradient = model.gradient(model.statistics(block, signed)[1])
        gradient -= _RIDGE * (free - neutral)
        rate = _RATE * min(1.0, 2 * (1 - step / n_steps))
        adam_step(free, gradient, rows.weight, rate, step + 1, moments)
        model = model.from_free(free, floors)
        on_step()
    return model


def _start(
    rows: Batch, levels: Integers, rank: int, floors: Floats, rng: np.random.Generator
) -> CP:
    """Clusters of the rows, blurred so that every component meets many of them."""
    structure = CP.structure(rank, np.arange(len(levels)), levels)
    cores = starts.cluster_cores(*starts.clustered(rows, levels, rank, rng), structure, floors)
    blurred = Cores(structure, cores.values.copy())
    for grid, n_levels in zip(blurred.grids, levels, strict=True):
        if n_levels:
            grid[1:] = (grid[1:] + _overall(cores, grid)) / 2
        else:
            grid[2] = (1 + _WIDTH) / 2
    return CP(blurred)


def _overall(cores: Cores, grid: Floats) -> Floats:
    """A categorical core's probabilities over all components, shaped like one's leaf."""
    return (grid[1:, :, 0] @ cores.start)[:, None, None]


def _neutral(model: CP) -> Floats:
    """The free parameters that the ridge draws toward."""
    cores, neutral = model.cores, model.free()
    for m, target in enumerate(cores.structure.grids(neutral)[:-1]):
        if model.levels[m]:
            target[1:] = np.log(_overall(cores, cores.grids[m]))
        else:
            target[1], target[2] = 0.0, np.log(_WIDTH)
    return neutral

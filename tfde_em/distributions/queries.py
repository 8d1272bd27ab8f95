"""Every query on a block of rows, written once over the primitives of a distribution."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tfde_em.arrays import Floats, Integers
from tfde_em.distributions.base import Distribution
from tfde_em.distributions.conditional import Cells
from tfde_em.distributions.posterior import Posterior, mix

_CUTOFF = 40.0  # bits: lighter components cannot move a mean or a median
_FAR = -1e7


def log_density(distribution: Distribution, block: Floats) -> Floats:
    """As the primitive, but a row with nothing observed scores exactly 0."""
    scores = distribution.log_density(block)
    if len(near := np.flatnonzero(np.abs(scores) < 1e-2)):
        scores[near[np.isnan(block[near]).all(axis=1)]] = 0.0
    return scores


def _posteriors(
    distribution: Distribution, block: Floats, wanted: NDArray[np.bool_], cutoff: float = np.inf
) -> Iterator[tuple[int, Integers, Posterior]]:
    """Each column's wanted rows and their posterior, from one pass in each direction."""
    cells = Cells.where(wanted, cutoff)
    if len(cells.rows):
        found = distribution.conditionals(block, cells)
        for column, span in cells.spans():
            yield column, cells.rows[span], Posterior(found[column])


def posterior(distribution: Distribution, block: Floats, column: int) -> Posterior:
    """One column's distribution in every row, whatever the row holds there."""
    hidden, wanted = block.copy(), np.zeros(block.shape, bool)
    hidden[:, column], wanted[:, column] = np.nan, True
    return next(_posteriors(distribution, hidden, wanted))[2]


def quantiles(posterior: Posterior, levels: Floats, step: float) -> Floats:
    """(row, level), not yet rounded to the step."""
    posterior = posterior.sharpened(step)
    found = np.stack([posterior.quantile(level, step) for level in levels], axis=1)
    order = levels.argsort()
    found[:, order] = np.maximum.accumulate(found[:, order], axis=1)
    return found


def cdf(
    distribution: Distribution, block: Floats, column: int, step: float, lowest: float
) -> Floats:
    """P(a draw is at most the row's own cell); NaN where that cell is missing."""
    x, found = block[:, column], posterior(distribution, block, column).sharpened(step)
    missing, edge = np.isnan(x), x
    if step:
        edge = (np.floor(x / step + 1e-6) + 0.5) * step
    below = found.tails(np.where(missing, 0.0, edge))[:, 0]
    return np.where(missing, np.nan, np.where(edge < lowest, 0.0, below))


def impute_means(distribution: Distribution, block: Floats) -> Floats:
    """A copy with the mean in numeric gaps and the mode in categorical ones.

    Both are linear in the parts, so only one part's tables are held at a time.
    """
    filled, cells, levels = block.copy(), Cells.where(np.isnan(block), _CUTOFF), distribution.levels
    answers: dict[int, list[tuple[Floats, Floats]]] = {column: [] for column, _ in cells.spans()}
    for member, log_weight in distribution.parts():
        for column, parts in member.conditionals(block, cells).items():
            found = (part.probabilities() if levels[column] else part.mean() for part in parts)
            answers[column] += [(log_mass + log_weight, values) for log_mass, values in found]
    for column, span in cells.spans():
        mixed = mix(answers[column])
        filled[cells.rows[span], column] = mixed.argmax(axis=1) if levels[column] else mixed[:, 0]
    return filled


def impute_quantiles(
    distribution: Distribution, block: Floats, level: float, steps: Floats
) -> Floats:
    """A copy with a quantile in numeric gaps and the mode in categorical ones."""
    filled = block.copy()
    for column, rows, found in _posteriors(distribution, block, np.isnan(block), _CUTOFF):
        if distribution.levels[column]:
            filled[rows, column] = found.probabilities().argmax(axis=1)
        else:
            filled[rows, column] = quantiles(found, np.array([level]), steps[column])[:, 0]
    return filled


def cell_scores(distribution: Distribution, block: Floats) -> Floats:
    """log p(cell given the rest of its row); NaN for a missing cell."""
    return _judge_cells(distribution, block, None)[0]


def cell_surprises(distribution: Distribution, block: Floats, steps: Floats) -> Floats:
    """-log of each cell's two-sided tail probability given the rest of its row; NaN if missing."""
    return _judge_cells(distribution, block, steps)[1]


def _judge_cells(distribution: Distribution, block: Floats, steps: Floats | None) -> Floats:
    out = np.full((2, *block.shape), np.nan)
    for column, rows, found in _posteriors(distribution, block, ~np.isnan(block)):
        x, step = block[rows, column], None if steps is None else steps[column]
        categorical = bool(distribution.levels[column])
        out[:, rows, column] = _judge(found, x, categorical, step)
        # A mixture divides a cell's own factor out of its row, which fails if that factor is vast.
        if (far := ~(out[0, rows, column] > _FAR)).any():
            rows, hidden = rows[far], posterior(distribution, block[rows[far]], column)
            first, again = out[:, rows, column], _judge(hidden, x[far], categorical, step)
            # A ring that cannot see the cell floors its negligible weights, so the lower one holds.
            out[:, rows, column] = np.where(first[0] < again[0], first, again)
    return out + 0.0  # no negative zeros


def _judge(found: Posterior, x: Floats, categorical: bool, step: float | None) -> Floats:
    """The cells' log densities and, if the column's step is given, their surprises."""
    if categorical:
        chances = found.probabilities()
        own = chances[np.arange(len(x)), x.astype(np.int64)]
        return np.stack([np.log(own), -np.log((chances * (chances <= own[:, None])).sum(axis=1))])
    logs = found.log_density(x)
    if step is None:
        return np.stack([logs, logs])
    upper = found.tails(x + step / 2)
    lower = found.tails(x - step / 2) if step else upper
    tail = np.minimum(2 * np.minimum(upper[:, 0], lower[:, 1]), 1.0)
    # Where the tail underflows, the density has the same leading term.
    return np.stack(
        [logs, np.where(tail > 1e-290, -np.log(tail + 1e-300), np.maximum(-logs, 668.0))]
    )

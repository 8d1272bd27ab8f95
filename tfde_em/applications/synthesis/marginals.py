"""A view that moves a model's marginals onto those of the rows, and keeps each column's ranks."""

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.data.table import PreparedTable
from tfde_em.distributions.warped import unwarped
from tfde_em.encodings.column import Encoding
from tfde_em.encodings.spline import Spline, View
from tfde_em.encodings.stretches import rising
from tfde_em.fitted.model import Model

_LEAST_ROWS = 500  # with fewer, the rows' own shares are too noisy to copy
_MOST_ROWS, _MOST_CELLS = 200_000, 1 << 23  # of the rows, and of the draws, that are compared
_TRUST = 0.9  # in the rows' shares against the model's, so that nothing becomes impossible
_DEVIATIONS = 4.0  # of a chi-square statistic, past which a marginal is wrong


def matching_view(model: Model, table: PreparedTable, rng: np.random.Generator) -> View:
    """What corrects the marginals that differ beyond chance, as a sum of Gaussians' often do.

    A column with gaps is left alone: its filled cells need not be a fair sample. So is one that
    the model sees as levels.
    """
    count = min(_MOST_ROWS, _MOST_CELLS // model.schema.n_columns)
    raw, numbers = table.raw.take(rng.permutation(table.n_rows)[:count])
    rows = model.encoder.encode_training(raw, numbers)[0]
    draws = model.joint.latent.sample(min(count, 20 * len(rows)), rng)
    members = getattr(model.distribution, "members", [model.distribution])
    binned = {j for member in members for j in unwarped(member)[1].binned}
    splines = {}
    for j, encoding in enumerate(model.encoder.columns):
        skipped = encoding.n_levels or encoding.closed or j in binned or np.isnan(rows[:, j]).any()
        if len(rows) >= _LEAST_ROWS and not skipped:
            splines[j] = _matched(encoding, np.sort(rows[:, j]), np.sort(draws[:, j]))
    return View({j: spline for j, spline in splines.items() if spline}, "matched")


def _matched(encoding: Encoding, values: Floats, draws: Floats) -> Spline | None:
    size = int(np.sqrt(len(values)))
    # Between two values, so that no knot is a row's own value.
    between = (values[size - 1 : -size : size] + values[size : 1 - size : size]) / 2
    beside = encoding.cells[encoding.atoms] + encoding.step / encoding.scale * np.array([-1, 1])
    places = np.unique(np.concatenate([between, encoding.cells.ravel(), beside.ravel()]))
    low, high = encoding.latent_bounds
    places = places[(places > max(low, draws[0])) & (places < min(high, draws[-1]))]
    real, drawn = (each.searchsorted(places) / len(each) for each in (values, draws))
    one, other = (np.diff(levels, prepend=0, append=1) for levels in (real, drawn))
    variances = (one / len(draws) + other / len(values))[one + other > 0]
    statistic = np.sum((one - other)[one + other > 0] ** 2 / (variances + len(values) ** -2.0))
    if len(places) < 2 or statistic < len(variances) + _DEVIATIONS * np.sqrt(2 * len(variances)):
        return None
    levels = _TRUST * real + (1 - _TRUST) * drawn
    images = np.interp(levels * len(draws) - 0.5, np.arange(len(draws)), draws)
    # The bounds stay where they are, and open tails keep their scale.
    ends = np.array([[low] * 2, [high] * 2])
    ends = np.where(
        np.isinf(ends), [[places[0] - 1, images[0] - 1], [places[-1] + 1, images[-1] + 1]], ends
    )
    places, images = rising(np.append(places, ends[:, 0]), np.append(images, ends[:, 1]))
    return Spline(places, images, (np.diff(images) / np.diff(places))[:, None].repeat(2, axis=1))

"""Point estimates of gaps: by column, a weighted average of several models' conditional means.

A mixture of the same models would give nearly all of a row's weight to whichever explains its other
cells best, and so lose what averaging gains.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.distributions.base import Distribution
from tfde_em.distributions.conditional import Cells, Conditional, Part
from tfde_em.distributions.experts import cell_centres
from tfde_em.encodings.encoder import Encoder
from tfde_em.encodings.spline import View

CUTOFF = 7.0  # bits: lighter components hardly move a mean


class Predictor(NamedTuple):
    plain: bool  # whether it sees the values as they are, or the density's latent columns
    view: View
    model: Distribution

    def means(
        self, encoder: Encoder, viewed: Floats, cells: Cells, columns: list[int]
    ) -> Iterator[Floats]:
        """Each column's (cell, level) probabilities, or (cell, 1) means in the data's units."""
        found = self.model.conditionals(viewed, cells)
        for column in columns:
            (part,), encoding = found[column], encoder.columns[column]
            if encoding.n_levels:
                yield part.probabilities()[1]
                continue
            if spline := self.view.splines.get(column):
                part = _pruned(part).through(spline)
            yield encoding.center + encoding.scale * part.mean(encoding)[1]


def _pruned(part: Part) -> Part:
    """Without a full Gaussian's light components, each of which would cost an integral."""
    if isinstance(part, Conditional) and part.components.moving:
        logs = part.components.table[part.rows[0] : part.rows[-1] + 1, : len(part.components.slots)]
        logs[logs < logs.max(axis=1, keepdims=True) - CUTOFF] = -1e300
    return part


@dataclass(frozen=True, eq=False)
class MeanStack:
    encoder: Encoder  # the plain one
    predictors: tuple[Predictor, ...]
    weights: Floats  # (predictor, column)

    def fill_gaps(self, learned: Encoder, raw: Floats) -> Floats:
        """A copy with means in numeric gaps and modes in others. `learned` is the density's."""
        cells = Cells.where(np.isnan(raw), CUTOFF)
        spans = dict(cells.spans())
        sums: dict[int, Floats] = {}
        centres: dict[bool, Floats] = {}
        viewed: dict[tuple[bool, bytes], Floats] = {}
        for predictor, weights in zip(self.predictors, self.weights.tolist(), strict=True):
            if not (columns := [column for column in spans if weights[column]]):
                continue
            plain, view, _ = predictor
            encoder = self.encoder if plain else learned
            if plain not in centres:
                centres[plain] = cell_centres(encoder, raw)
            if (key := (plain, view.key)) not in viewed:
                viewed[key] = view.forward(centres[plain]).block if view else centres[plain]
            found = predictor.means(encoder, viewed[key], cells, columns)
            for column, means in zip(columns, found, strict=True):
                sums[column] = sums.get(column, 0.0) + weights[column] * means
        filled = raw.copy()
        for column, span in spans.items():
            encoding, means = learned.columns[column], sums[column]
            filled[cells.rows[span], column] = (
                means.argmax(axis=1)
                if encoding.n_levels
                else means[:, 0].clip(encoding.low, encoding.high)
            )
        return filled

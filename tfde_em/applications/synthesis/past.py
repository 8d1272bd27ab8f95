"""What a subject's next row may depend on: a summary of its rows so far."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfde_em import io
from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.data.histories import Histories
from tfde_em.encodings.encoder import Encoder
from tfde_em.encodings.spline import View
from tfde_em.io.distributions import checked_view_levels


@dataclass(frozen=True, eq=False)
class Scoring:
    """Scores on which columns change linearly. Any score maps back to a value of its column."""

    encoder: Encoder
    view: View

    def check(self) -> None:
        levels = checked_view_levels(self.view, self.encoder.levels)
        io.require(np.array_equal(levels, self.encoder.levels), "a score is a category")

    def scores(self, rows: Floats) -> Floats:
        return self.view.images(self.encoder.midpoints(rows))

    def spread_scores(self, rows: Floats) -> Floats:
        """Each rounded cell is at some point of its interval."""
        return self.view.images(self.encoder.encode_training(rows, np.arange(len(rows)))[0])

    def values(self, scores: Floats) -> Floats:
        return self.encoder.decode(self.view.backward(np.ascontiguousarray(scores)))


io.register("Scoring", Scoring, Scoring.check)


class Past(NamedTuple):
    """Each array has a row for each subject, and the table's columns. Gaps are passed over."""

    last: Floats
    earlier: Floats  # one of the rows so far, at random
    score: Floats  # of `last`
    change: Floats  # in that score, from the one before
    mean: Floats  # of the scores
    n_cells: Floats
    place: Floats  # two columns: the rows so far, and those to come

    @classmethod
    def empty(cls, sizes: Integers, width: int) -> "Past":
        unknown, zeros = np.full((len(sizes), width), np.nan), np.zeros((len(sizes), width))
        return cls(unknown, unknown, zeros, zeros, zeros, zeros, np.outer(sizes, [0.0, 1.0]))

    @property
    def is_ending(self) -> Booleans:
        """Whether the next row is the subject's last."""
        return self.place[:, 1] == 1

    def take(self, subjects: Integers) -> "Past":
        return Past(*(part[subjects] for part in self))

    def after(self, rows: Floats, scores: Floats, rng: np.random.Generator) -> "Past":
        known = ~np.isnan(scores)
        count = self.n_cells + known
        return Past(
            np.where(known, rows, self.last),
            np.where(known & (rng.random((len(rows), 1)) * count < 1), rows, self.earlier),
            np.where(known, scores, self.score),
            np.where(known & (count > 1), scores - self.score, 0.0),
            np.where(known, self.mean + (scores - self.mean) / count.clip(1), self.mean),
            count,
            self.place + [1, -1],
        )


def pasts_of(
    rows: Floats, scores: Floats, histories: Histories, rng: np.random.Generator
) -> tuple[Past, Integers]:
    """That of every row but a subject's first, and the positions of those rows."""
    past, at = Past.empty(histories.sizes, rows.shape[1]), histories.starts
    pasts, positions = [], []
    while len(going := np.flatnonzero(past.place[:, 1] > 1)):
        past, at = past.take(going).after(rows[at[going]], scores[at[going]], rng), at[going] + 1
        pasts.append(past)
        positions.append(at)
    return Past(*map(np.concatenate, zip(*pasts, strict=True))), np.concatenate(positions)

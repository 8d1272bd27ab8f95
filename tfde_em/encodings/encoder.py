"""Raw blocks to what the distributions see, and back."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.kernels.scaling import fill_gaps, standardise, tiled

LEAST_SCALE = 1e-5  # the floor of a column with no grid, as a share of its own scale
_LEAST_ZEROS_SCALE = 1e-10
_ROWS_FOR_SCALE = 32


@dataclass(frozen=True)
class Encoding:
    """One column. A categorical one has `n_levels`, and keeps its codes."""

    n_levels: int = 0
    center: float = 0.0
    scale: float = 1.0
    step: float = 0.0  # the resolution, standardised
    whole: bool = False
    floor: float = -math.inf  # the least value that is drawn, raw
    far_limit: float = math.inf  # standardised: training treats a cell beyond it as a gap
    penalty: float = 0.0  # the log probability of an unseen category
    provisional: bool = False  # learned from so few values that any others would matter


@dataclass(frozen=True)
class Encoder:
    """The encodings of a table. Each array has one entry for each column.

    No method changes its arguments.
    """

    columns: tuple[Encoding, ...]

    def __reduce__(self) -> tuple[type, tuple[tuple[Encoding, ...]]]:
        return Encoder, (self.columns,)  # without the cached properties

    @cached_property
    def levels(self) -> Integers:
        return np.array([column.n_levels for column in self.columns], dtype=np.int64)

    @cached_property
    def centers(self) -> Floats:
        return np.array([column.center for column in self.columns], dtype=np.float64)

    @cached_property
    def scales(self) -> Floats:
        return np.array([column.scale for column in self.columns], dtype=np.float64)

    @cached_property
    def resolutions(self) -> Floats:
        """Standardised; 0 for a continuous column."""
        return np.array([column.step for column in self.columns], dtype=np.float64)

    @cached_property
    def whole(self) -> np.ndarray:
        return np.array([column.whole for column in self.columns], dtype=bool)

    @cached_property
    def steps(self) -> Floats:
        """The standardised grid of each column whose draws are rounded; 0 for the others."""
        return self.resolutions * self.whole

    @cached_property
    def lowest(self) -> Floats:
        """The least value that may be drawn, standardised."""
        return (np.array([column.floor for column in self.columns]) - self.centers) / self.scales

    @cached_property
    def floors(self) -> Floats:
        """The least scale of a leaf: that of uniform noise over the column's resolution."""
        # Zeros that are the median stay exact in float32, and must stay zeros beside vast amounts.
        least = np.where(self.whole & (self.centers == 0), _LEAST_ZEROS_SCALE, LEAST_SCALE)
        return np.maximum(self.resolutions / math.sqrt(12), least)

    @cached_property
    def penalties(self) -> Floats:
        return np.array([column.penalty for column in self.columns], dtype=np.float64)

    @cached_property
    def _categorical(self) -> list[int]:
        return np.flatnonzero(self.levels).tolist()

    @cached_property
    def _training_constants(self) -> Floats:
        return tiled([[c.center, c.scale, c.far_limit, -math.log(c.scale)] for c in self.columns])

    @cached_property
    def _query_constants(self) -> Floats:
        return tiled([[c.center, c.scale, math.inf, -math.log(c.scale)] for c in self.columns])

    @cached_property
    def _decoding_constants(self) -> list[Floats]:
        """For draws, and for means."""
        return [
            tiled([[c.center, c.scale, c.floor, math.inf, c.whole and draws] for c in self.columns])
            for draws in (True, False)
        ]

    def select(self, positions: Iterable[int]) -> "Encoder":
        """The encoder of some columns, in the order given."""
        return Encoder(tuple(self.columns[j] for j in positions))

    def encode(self, raw: Floats) -> tuple[Floats, Floats]:
        """Standardised rows, and what turns the log density of each into the data's units.

        An unseen category becomes a gap, and its penalty goes into the row's offset.
        """
        return self._standardise(raw, self._query_constants)

    def encode_training(self, raw: Floats, row_numbers: Integers) -> tuple[Floats, Floats]:
        """Like `encode`, but a far cell becomes a gap. `row_numbers` are places in the table."""
        return self._standardise(raw, self._training_constants)

    def _standardise(self, raw: Floats, constants: Floats) -> tuple[Floats, Floats]:
        values, offsets = np.array(raw, np.float64, order="C"), np.empty(len(raw))
        if len(values):
            standardise(values.reshape(-1), constants, offsets, np.empty(constants.shape[1]))
        for j in self._categorical:
            if (unseen := values[:, j] < 0).any():
                values[unseen, j] = np.nan
                offsets[unseen] += self.penalties[j]
        return values, offsets

    def unseen(self, raw: Floats) -> Floats | None:
        """The penalty at each unseen category and 0 elsewhere, or None if there is none."""
        if not (raw[:, self._categorical] < 0).any():
            return None
        return np.where(raw < 0, self.penalties, 0.0)

    def decode(self, values: Floats, means: bool = False) -> Floats:
        """Standardised rows as raw ones. Only `means` may lie between a column's values."""
        raw = np.array(values, np.float64, order="C")
        fill_gaps(raw.reshape(-1), np.empty(0), self._decoding_constants[means])
        return raw

    def unsupported(self, raw: Floats) -> Integers:
        """A few rows for each column that hold a cell which its encoding did not foresee."""
        found = [np.empty(0, np.int64)]
        for column, cells in zip(self.columns, raw.T, strict=True):
            if column.whole:
                found.append(np.flatnonzero(not_whole(cells))[:1])
                found.append(np.flatnonzero(cells < column.floor)[:1])
            if column.provisional and (observed := ~np.isnan(cells)).any():
                for usual in (column.center, cells[observed.argmax()]):
                    found.append(np.flatnonzero(observed & (cells != usual))[:_ROWS_FOR_SCALE])
        return np.unique(np.concatenate(found))

    def widened(self, raw: Floats) -> "Encoder":
        """With the same scaling, but allowing the fractions and negatives of later rows."""
        columns = list(self.columns)
        for j in np.flatnonzero(self.whole).tolist():
            if not_whole(raw[:, j]).any():
                columns[j] = replace(columns[j], whole=False, floor=-math.inf)
            elif (raw[:, j] < columns[j].floor).any():
                columns[j] = replace(columns[j], floor=-math.inf)
        return self if tuple(columns) == self.columns else Encoder(tuple(columns))

    def with_penalties(self, least_probabilities: Floats) -> "Encoder":
        """Make an unseen category half as likely as any known level can be, in any row."""
        columns = list(self.columns)
        for j in self._categorical:
            columns[j] = replace(columns[j], penalty=float(np.log(least_probabilities[j] / 2)))
        return Encoder(tuple(columns))


def not_whole(cells: Floats) -> np.ndarray:
    """Fractions, and numbers too large for float64 to tell."""
    return (np.floor(cells) < cells) | (np.abs(cells) >= 2.0**53)

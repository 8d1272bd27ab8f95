"""Raw blocks to the latent blocks that distributions see, and back."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.encodings.column import Encoding
from tfde_em.encodings.nearest import ROUNDING, nearest, spacing
from tfde_em.frozen import Frozen
from tfde_em.kernels import quantisation
from tfde_em.kernels.scaling import standardise, tiled

_NO_ROWS = np.empty(0, np.int64)
_FAR = 1e4  # scales from the centre
_EXAMPLES = 32  # of a column's unsupported values
# The scales within which a usual value stands in: between a few values, and past an end.
_NEAR_BETWEEN, _NEAR_BEYOND = 0.1, 0.5
# What `screen` does with a cell that lies outside the training values.
OUTCOMES = (
    "counted as missing",
    "moved to the nearest possible value",
    "far out, where the answer is extrapolated",
)


class Encoded(NamedTuple):
    """Latent rows. A cell is the interval from `block` to `highs`, or a point, or a gap."""

    block: Floats
    highs: Floats | None  # None if no cell is an interval
    offsets: Floats  # by row: what turns its latent log density into its score
    log_factors: Floats | None  # the same by cell; None if each is -log(scale)
    penalties: Floats | None  # by cell, for values that draws never take; None if there is none


class Screened(NamedTuple):
    """Raw rows that a query is given."""

    given: Floats  # as a model may rely on them
    nearest: Floats  # the same, but with the nearest usual number in place of a new gap
    outcomes: Booleans | None  # (outcome, row, column); None if no cell is outside


@dataclass(frozen=True, eq=False)
class Encoder(Frozen):
    """The encodings of a table. No method changes its arguments."""

    columns: tuple[Encoding, ...]

    @cached_property
    def levels(self) -> Integers:
        return np.array([column.n_levels for column in self.columns], np.int64)

    @cached_property
    def centers(self) -> Floats:
        return np.array([column.center for column in self.columns], np.float64)

    @cached_property
    def scales(self) -> Floats:
        return np.array([column.scale for column in self.columns], np.float64)

    @cached_property
    def floors(self) -> Floats:
        """The least scale of a Gaussian on each latent column."""
        return np.array([column.floor for column in self.columns], np.float64)

    @cached_property
    def latent_bounds(self) -> Floats:
        """(2, column): where each latent column begins and ends."""
        return np.array([column.latent_bounds for column in self.columns]).T

    @cached_property
    def _reaches(self) -> Floats:
        return np.array([column.reach for column in self.columns], np.float64)

    @cached_property
    def _unseen_penalties(self) -> Floats:
        return np.array([column.penalty * bool(column.n_levels) for column in self.columns])

    @cached_property
    def _any_levels(self) -> bool:
        return bool(self.levels.any())

    @cached_property
    def _narrowed(self) -> list[int]:
        return [j for j, column in enumerate(self.columns) if len(column.support)]

    @cached_property
    def _plain(self) -> Booleans:
        return np.array([column.fitted.is_plain for column in self.columns])

    @cached_property
    def _plain_factors(self) -> Floats:
        return -np.log(self.scales) * self._plain

    @cached_property
    def _scaling(self) -> Floats:
        return tiled(np.array([self.centers, self.scales, self._plain_factors]))

    @cached_property
    def _unscaling(self) -> tuple[Floats, Floats]:
        return np.where(self._plain, self.scales, 1.0), self.centers * self._plain

    @cached_property
    def _quantised(self) -> tuple[Floats, Floats]:
        """The constants and the segments that the kernels read."""
        constants, segments = [], [np.empty((0, quantisation.FIELDS))]
        first = 0
        for j in np.flatnonzero(~self._plain).tolist():
            c = self.columns[j].fitted
            constants.append(
                [j, first, len(c.segments), c.step, c.origin, c.denominator, c.low, c.high]
                + [*c.margins, c.scale, c.penalty, c.closed, c.coarse]
            )
            segments.append(c.segments)
            first += len(c.segments)
        return np.array(constants, np.float64), np.concatenate(segments)

    def select(self, positions: Iterable[int]) -> "Encoder":
        """The encoder of some columns, in the order given."""
        return Encoder(tuple(self.columns[j] for j in positions))

    def encode(self, raw: Floats) -> Encoded:
        """An unseen category becomes a gap, and any other strange value the nearest usual one.

        A cell outside a conditional's support becomes a gap too, with a penalty of -inf.
        """
        if not self._narrowed:
            return self._encode(raw, quantisation.INTERVALS, _NO_ROWS)
        outside = np.zeros(raw.shape, bool)
        for j in self._narrowed:
            outside[:, j] = ~self.columns[j].allows(raw[:, j]) & ~np.isnan(raw[:, j])
        found = self._encode(np.where(outside, np.nan, raw), quantisation.INTERVALS, _NO_ROWS)
        if not outside.any():
            return found
        found.offsets[outside.any(axis=1)] = -np.inf
        others = 0.0 if found.penalties is None else found.penalties
        return found._replace(penalties=np.where(outside, -np.inf, others))

    @cached_property
    def _usual(self) -> tuple[Floats, dict[int, tuple[Encoding, float]]]:
        """`Encoding.usual_ranges` as (4, column), and each few-valued column's rounding error."""
        columns = [column.fitted for column in self.columns]
        few = {j: (each, ROUNDING * spacing(each)) for j, each in enumerate(columns) if each.closed}
        return np.array([column.usual_ranges for column in columns]).T.copy(), few

    def screen(self, raw: Floats) -> Screened:
        """A model knows nothing past a bound or an abrupt end, or between a column's few values.

        Such a cell becomes a gap, unless a usual value is near. One far out in a tail stays.
        """
        (first, last, least, greatest), few = self._usual
        outside = (raw < least) | (raw > greatest)
        known = {j: nearest(column, raw[:, j]) for j, (column, _) in few.items()}
        for j, (_, slack) in few.items():
            outside[:, j] = np.abs(raw[:, j] - known[j]) > slack
        if not outside.any():
            return Screened(raw, raw, None)
        usual = np.where(raw < least, np.maximum(raw, first), raw)
        usual = np.where(raw > greatest, np.minimum(raw, last), usual)
        for j, values in known.items():
            usual[outside[:, j], j] = values[outside[:, j]]
        with np.errstate(over="ignore"):
            distances = np.abs(usual - raw) * outside
        near = np.where((raw < least) | (raw > greatest), _NEAR_BEYOND, _NEAR_BETWEEN) * self.scales
        missing = outside & ((distances > near) | (self.levels > 0))
        moved = (distances > 0) & ~missing
        outcomes = np.stack([missing, moved, outside & ~(missing | moved)])
        return Screened(np.where(missing, np.nan, usual), usual, outcomes)

    def encode_training(self, raw: Floats, row_numbers: Integers) -> tuple[Floats, Floats]:
        """A point of each cell's interval, by its row's number, and each row's offset.

        With the offsets, a latent log density is on average a lower bound of the score.
        """
        if np.isfinite(self._reaches).any():
            raw = np.where(self.set_aside(raw), np.nan, raw)
        found = self._encode(raw, quantisation.POINTS, np.array(row_numbers, np.int64))
        return found.block, found.offsets

    def midpoints(self, raw: Floats) -> Floats:
        """The middle of each cell's latent interval: a point costs far less to score."""
        evidence = self.encode(raw)
        if evidence.highs is None:
            return evidence.block
        low, high = self.latent_bounds
        return (np.maximum(evidence.block, low) + np.minimum(evidence.highs, high)) / 2

    def edges(self, raw: Floats) -> tuple[Floats, Floats]:
        """The latent places below which a value is less than each cell, and at most the cell."""
        found = self._encode(raw, quantisation.EDGES, _NO_ROWS)
        return found.block, found.block if found.highs is None else found.highs

    def _encode(self, raw: Floats, mode: int, row_numbers: Integers) -> Encoded:
        block, offsets = np.array(raw, np.float64, order="C"), np.zeros(len(raw))
        highs = log_factors = penalties = None
        if len(block):
            standardise(block.reshape(-1), self._scaling, offsets, np.empty(self._scaling.shape[1]))
        if self._any_levels and (unseen := (block < 0) & (self.levels > 0)).any():
            block[unseen], penalties = np.nan, unseen * self._unseen_penalties
        if len(self._quantised[0]):
            highs, log_factors = block.copy(), self._plain_factors[None].repeat(len(raw), axis=0)
            strange = np.zeros(block.shape) if penalties is None else penalties
            if not (raw.flags.carray and raw.dtype == np.float64):
                raw = np.array(raw, np.float64, order="C")
            any_interval, any_penalty = quantisation.to_latent(
                raw,
                *self._quantised,
                mode,
                row_numbers,
                block,
                highs,
                log_factors,
                strange,
                offsets,
            )
            highs = highs if any_interval else None
            penalties = strange if any_penalty else penalties
            if any_penalty and mode == quantisation.INTERVALS:
                self._spread_past_bounds(raw, strange < 0, log_factors, offsets)
        if penalties is not None:
            offsets += penalties.sum(axis=1)
        return Encoded(block, highs, offsets, log_factors, penalties)

    def _spread_past_bounds(
        self, raw: Floats, strange: Booleans, log_factors: Floats, offsets: Floats
    ) -> None:
        """A cell past a bound scores as the bound's own cell would, if that were as wide as the
        column. Otherwise -5 could borrow the mass of a common 0, and beat every ordinary amount."""
        for j in np.flatnonzero(strange.any(axis=0) & (self.levels == 0)).tolist():
            column = self.columns[j].fitted
            if (span := column.covered[1] - column.covered[0]) < np.inf:
                widths = np.array([column.step or margin or 1.0 for margin in column.margins])
                past = np.array([raw[:, j] < column.low, raw[:, j] > column.high]) & strange[:, j]
                shifts = np.minimum(np.log(widths) - np.log(span), 0.0) @ past
                log_factors[:, j] += shifts
                offsets += shifts

    def decode(self, block: Floats) -> Floats:
        """The values that latent cells stand for."""
        scales, centers = self._unscaling
        with np.errstate(over="ignore"):
            raw = np.multiply(block, scales, order="C")
            raw += centers
        if len(self._quantised[0]):
            quantisation.from_latent(raw, *self._quantised)
        for j in self._narrowed:
            raw[:, j] = self.columns[j].nearest_allowed(raw[:, j])
        return raw

    def set_aside(self, raw: Floats) -> Booleans:
        """The cells that lie too far out to be learned from."""
        with np.errstate(over="ignore"):
            return np.abs(raw - self.centers) > self._reaches

    def unsupported(self, raw: Floats) -> Integers:
        """A few rows for each column that hold a cell which its encoding did not foresee."""
        found = self._encode(raw, quantisation.POINTS, np.arange(len(raw)))
        strange = (np.abs(found.block) > _FAR) | self.set_aside(raw)
        least, greatest = self._usual[0][2:]
        strange |= ((raw < least) | (raw > greatest)) & (self.levels == 0)
        if found.penalties is not None:
            strange |= (found.penalties < 0) & (self.levels == 0)
        rows = [_NO_ROWS]
        for j in np.flatnonzero(strange.any(axis=0)).tolist():
            own = np.flatnonzero(strange[:, j])
            firsts = np.unique(raw[own, j], return_index=True)[1]
            rows += [own[:_EXAMPLES], own[firsts[[0, -1]]], own[np.sort(firsts)[:_EXAMPLES]]]
        return np.unique(np.concatenate(rows))

    def with_penalties(self, least_probabilities: Floats) -> "Encoder":
        """Make an unseen category half as likely as any known level can be, in any row."""
        columns = list(self.columns)
        for j in np.flatnonzero(self.levels).tolist():
            columns[j] = replace(columns[j], penalty=float(np.log(least_probabilities[j] / 2)))
        return Encoder(tuple(columns))

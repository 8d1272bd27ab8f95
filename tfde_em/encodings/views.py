"""The ways in which a distribution may see a table's latent columns.

Every view respects the same atoms, grids and bounds, so that their likelihoods can be mixed.
"""

from functools import cached_property

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.encodings.asinh_choice import choose_curves
from tfde_em.encodings.encoder import Encoder
from tfde_em.encodings.quantile_warp import quantile_warp
from tfde_em.encodings.smooth_warp import Asinh, collapsed, smooth_warp
from tfde_em.encodings.spline import Spline, View
from tfde_em.encodings.stretches import Cut, cut
from tfde_em.encodings.tally import Tally

Splines = dict[int, Spline | None]

_MOST_ROWS = 20_000  # enough to place a spline's few dozen knots
_QUANTILE_ROWS = 30  # fewer rows do not show a column's shape
_NEW_ROWS = 0.5  # of as many fresh rows, about so many pass the end of a count
_NEAR = 0.5  # scales between a bound and the nearest cell


class Views:
    """Views fitted to shuffled latent training rows. Each is made when it is first asked for."""

    def __init__(self, encoder: Encoder, block: Floats, weights: Floats) -> None:
        self._encoder, self._block, self._weights = (
            encoder,
            block[:_MOST_ROWS],
            weights[:_MOST_ROWS],
        )
        self._numeric = np.flatnonzero(encoder.levels == 0).tolist()
        self._few = [j for j in self._numeric if encoder.columns[j].closed]
        self._others = [j for j in self._numeric if not encoder.columns[j].closed]
        self._cuts: dict[int, Cut] = {}

    def _cut(self, j: int) -> Cut:
        if j not in self._cuts:
            self._cuts[j] = cut(self._encoder.columns[j], self._block[:, j], self._weights)
        return self._cuts[j]

    def _quantile(self, columns: list[int]) -> Splines:
        found: Splines = {}
        for j in columns:
            parts = self._cut(j)
            ample = any(s.is_atom or len(s.cells) >= _QUANTILE_ROWS for s in parts.stretches)
            found[j] = (ample and quantile_warp(parts)) or smooth_warp(parts, Asinh())
        return found

    def _smooth(self, columns: list[int], curved: list[int]) -> Splines:
        cells = {j: collapsed(self._cut(j).stretches, self._block[:, j]) for j in curved}
        curves = choose_curves(cells, self._weights, self._encoder.floors)
        return {j: smooth_warp(self._cut(j), curves.get(j, Asinh())) for j in columns}

    @cached_property
    def _as_levels(self) -> Splines:
        cells = {j: self._encoder.columns[j].cells for j in self._few}
        return {j: Spline.bins(np.append(each[:, 0], each[-1, 1])) for j, each in cells.items()}

    @cached_property
    def _as_ordered(self) -> Splines:
        """Two values have no order that levels would lose."""
        return self._quantile([j for j in self._few if len(self._encoder.columns[j].values) > 2])

    def _view(self, name: str, *splines: Splines) -> View:
        merged = self._as_levels | {j: spline for each in splines for j, spline in each.items()}
        return View({j: spline for j, spline in sorted(merged.items()) if spline}, name)

    @cached_property
    def linear(self) -> View:
        """Straight in the bulk, so that it keeps linear dependence."""
        return self._view("linear", self._smooth(self._others, []))

    @cached_property
    def asinh(self) -> View:
        """Tames skew and heavy tails, as a log would."""
        return self._view("asinh", self._smooth(self._others, self._others))

    @cached_property
    def quantile(self) -> View:
        """Makes each column normal, so that a model need spend nothing on their shapes."""
        return self._view("quantile", self._quantile(self._others))

    @cached_property
    def _counts(self) -> Splines:
        found = {j: _count(self._encoder.select([j]), self._block[:, j]) for j in self._others}
        return {j: count for j, count in found.items() if count}

    def with_counts_as_levels(self, view: View) -> View:
        """The same, but a short count with an open end has a level for each value.

        A Gaussian blurs neighbouring values, which matters where they are codes. This view rules
        out values far past the rows, so it must be mixed with one that does not.
        """
        return self._view(view.name, dict(view.splines), self._counts)

    def limits_counts(self, view: View) -> bool:
        """Whether a view holds such a count as levels."""
        return not self._counts.keys().isdisjoint(view.binned)

    def ordered(self, view: View) -> View | None:
        """The same with few-valued columns as ordered numbers; None if there are none."""
        if not (self._as_ordered or self._counts):
            return None
        return self._view(f"{view.name}, ordered", dict(view.splines), self._as_ordered)

    def for_family(self, correlated: bool) -> View:
        """The one view of a single family. It leaves a column alone unless an atom, a bound or an
        abrupt end is in the way. A `correlated` family holds linear dependence, which is then bent
        least."""
        piled, bounded = [], []
        columns = self._encoder.columns
        others = [
            j
            for j in self._others
            if not columns[j].is_plain or np.isfinite(columns[j].abrupt_ends).any()
        ]
        for j in others:
            stretches, tails = self._cut(j)
            if any(stretch.is_atom for stretch in stretches):
                piled.append(j)
            elif any(tail.abrupt or tail.room < _NEAR for tail in tails):
                bounded.append(j)
        normal = set(piled if correlated else piled + bounded)
        smooth = self._smooth([j for j in others if j not in normal], bounded * correlated)
        ordered = self._as_ordered if correlated else {}
        return self._view("single", smooth, self._quantile(sorted(normal)), ordered)


def _count(encoder: Encoder, cells: Floats) -> Spline | None:
    """A level for each value of a short count, and a spare one past each open end."""
    (encoding,), cells = encoder.columns, cells[~np.isnan(cells)]
    if not (encoding.coarse and len(cells)):
        return None
    values, step = encoder.decode(cells[:, None])[:, 0], encoding.step
    if not Tally.of(values).is_short_count(step):
        return None
    low, high = max(values.min() - step, encoding.low), min(values.max() + step, encoding.high)
    starts, ends = encoder.edges(np.linspace(low, high, round((high - low) / step) + 1)[:, None])
    return Spline.bins(np.append(starts, ends[-1]).clip(*encoding.latent_bounds))


def spills(view: View, images: Floats) -> dict[int, Floats]:
    """(to, from) shares by column. No row teaches a spare level, so it borrows from the last."""
    found: dict[int, Floats] = {}
    for j in view.binned:
        cells = images[~np.isnan(images[:, j]), j].astype(np.int64)
        rows = np.bincount(cells, minlength=len(view.splines[j].slopes))
        for spare, last in (0, 1), (-1, -2):
            if len(rows) > 2 and not rows[spare]:
                spill = found.setdefault(j, np.eye(len(rows)))
                spill[spare, last] = _NEW_ROWS / (rows[last] + 1)
                spill[last, last] -= spill[spare, last]
    return found

"""A straight or asinh map of a latent column, which bends only near its bounds and atoms."""

from typing import NamedTuple

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.encodings.bounds import power_of_two
from tfde_em.encodings.spline import Spline
from tfde_em.encodings.stretches import Cut, Knots, Stretch, rising

_BEND = 0.25  # the widest bend, in standard deviations
_ATOM_SCALE = 0.1  # of the Gaussian that an atom's rows form
_ATOM_SCORES = np.linspace(-3.5, 3.5, 15)  # the knots of that Gaussian, in its own scales
_ATOM_DROP = -1.0  # in widths of the bend, which ends at the atom
_ABRUPT_LENGTHS = 0.5  # of the tail, from an abrupt end to where its bend would reach a bound


class Asinh(NamedTuple):
    """asinh((x - center) / width). A width of 0 stands for x itself."""

    center: float = 0.0
    width: float = 0.0

    def forward(self, x: Floats) -> Floats:
        return np.arcsinh((x - self.center) / self.width) if self.width else x

    def backward(self, t: Floats) -> Floats:
        return self.center + self.width * np.sinh(t) if self.width else t


def collapsed(stretches: list[Stretch], cells: Floats) -> Floats:
    """Latent cells with the atoms' room taken out, and NaN on the atoms."""
    found = cells.copy()
    for start, stop, *_ in (stretch for stretch in stretches if stretch.is_atom):
        found[cells >= stop] -= stop - start
        found[(cells >= start) & (cells < stop)] = np.nan
    return found


def smooth_warp(cut: Cut, curve: Asinh) -> Spline | None:
    """`curve` maps the collapsed column. None if the map would be the identity."""
    stretches = cut.stretches
    free_ends = len(stretches) == 1 and all(tail.is_free for tail in cut.tails)
    if not stretches or (free_ends and not curve.width):
        return None
    cells = np.concatenate([stretch.cells for stretch in stretches])
    free = curve.forward(collapsed(stretches, cells))
    spread = _spread(free[~np.isnan(free)])
    low, high = (
        min(tail.room, _ABRUPT_LENGTHS * tail.length) if tail.abrupt else tail.room
        for tail in cut.tails
    )
    pieces: list[Knots] = []
    room = 0.0
    for k, stretch in enumerate(stretches):
        if stretch.is_atom:
            places, images = _atom(stretch, spread)
            room += stretch.stop - stretch.start
        else:
            margins = np.array([-low if k == 0 else 0.0, high if k == len(stretches) - 1 else 0.0])
            places, images = _bent(stretch, curve, room, spread, margins)
        pieces.append((places, images + (pieces[-1][1][-1] - images[0] if pieces else 0.0)))
    spline = cut.joined(pieces, spread, straight=not curve.width)
    if len(stretches) == 1 and not curve.width or not len(cells):
        return spline
    images = spline.forward(cells)[0]
    return spline.standardised(float(images.mean()), _spread(images))


def _spread(values: Floats) -> float:
    if len(values) < 2:
        return 1.0
    ends = np.quantile(values, [0.002, 0.998])
    return float(values.clip(*ends).std()) or 1.0


def _atom(stretch: Stretch, spread: float) -> tuple[Floats, Floats]:
    """Its rows become one narrow Gaussian, which a leaf can fit without spilling over."""
    from scipy.special import ndtr

    shares = ndtr(_ATOM_SCORES)
    places = np.interp(shares, shares[[0, -1]], [stretch.start, stretch.stop])
    return rising(places, _ATOM_SCORES * _ATOM_SCALE * spread)


def _bent(stretch: Stretch, curve: Asinh, room: float, spread: float, margins: Floats) -> Knots:
    """The map turns into the log of the distance to an end, which lies `margins` further out."""
    span = curve.forward(np.array(stretch[:2]) - room)
    ends = curve.forward(np.array(stretch[:2]) + margins - room)
    cells, length = curve.forward(stretch.cells - room), span[1] - span[0]
    knots = [np.linspace(span[0], span[1], 2 + int(2 * length) * bool(curve.width))]
    bends = {}
    for side in np.flatnonzero(np.isfinite(ends)).tolist():
        distances = np.sort(np.abs(cells - ends[side])) if len(cells) else np.array([length])
        bend = float(np.clip(distances[len(distances) // 10], 1e-6 * spread, _BEND * spread))
        # A power of two, so that no knot is a row's own value.
        bends[side] = bend = power_of_two(min(bend, length / 4))
        # Beside an atom the bend is short, so that what spills over falls on the atom.
        steps = bend * 2.0 ** np.arange(-30 if margins[side] else 0, 5)
        knots.append(ends[side] + (1 - 2 * side) * steps[steps < 0.7 * length])
    t = np.unique(np.concatenate(knots))
    t = t[(t >= span[0]) & (t <= span[1])]
    images = t.copy()
    for side, bend in bends.items():
        distances = np.abs(t - ends[side])
        logs = np.log(-np.expm1(-np.maximum(distances, 1e-300) / bend))
        images += (1 - 2 * side) * bend * np.where(distances > 0, logs, _ATOM_DROP)
    return rising(np.r_[stretch.start, curve.backward(t[1:-1]) + room, stretch.stop], images)

"""A straight or asinh map of a latent column, which bends only near its bounds and atoms."""

from typing import NamedTuple

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.encodings.spline import Spline
from tfde_em.encodings.stretches import Stretch, rising

_BEND = 0.25  # the widest bend, in standard deviations
_ATOM_SCALE = 0.1  # of the Gaussian that an atom's rows form
_ATOM_SCORES = np.linspace(-3.5, 3.5, 15)
_BOUND = 20.0  # standard deviations from the last bend to a bound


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


def smooth_warp(stretches: list[Stretch], curve: Asinh) -> Spline | None:
    """`curve` maps the collapsed column. None if the map would be the identity."""
    open_ended = np.isinf([stretches[0].start, stretches[-1].stop]).all()
    if len(stretches) == 1 and open_ended and not curve.width:
        return None
    cells = np.concatenate([stretch.cells for stretch in stretches])
    free = curve.forward(collapsed(stretches, cells))
    spread = _spread(free[~np.isnan(free)])
    pieces: list[tuple[Floats, Floats]] = []
    room = 0.0
    for k, stretch in enumerate(stretches):
        if stretch.is_atom:
            places, images = _atom(stretch, spread)
            room += stretch.stop - stretch.start
        else:
            bounds = k == 0, k == len(stretches) - 1
            places, images = _bent(stretch, curve, room, spread, bounds)
        pieces.append((places, images + (pieces[-1][1][-1] - images[0] if pieces else 0.0)))
    spline = Spline.through(pieces)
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


def _bent(
    stretch: Stretch, curve: Asinh, room: float, spread: float, bounds: tuple[bool, bool]
) -> tuple[Floats, Floats]:
    """Near a finite end the map turns into the log of the distance to it."""
    ends = curve.forward(np.array(stretch[:2]) - room)
    cells, finite = curve.forward(stretch.cells - room), np.isfinite(ends)
    # An open end leaves the curve just past the cells, so that tails are no heavier than theirs.
    held = np.concatenate([cells[:1], cells[-1:], ends[finite], [0.0] * (not len(cells))])
    span = np.where(
        finite, ends, [np.floor(2 * held.min() - 1) / 2, np.ceil(2 * held.max() + 1) / 2]
    )
    length = span[1] - span[0]
    knots = [
        np.linspace(span[0], span[1], 2 + int(2 * length) * bool(curve.width))[1:-1],
        span[~finite],
    ]
    bends = {}
    for side in np.flatnonzero(finite).tolist():
        distances = np.sort(np.abs(cells - ends[side])) if len(cells) else np.array([length])
        bend = float(np.clip(distances[len(distances) // 10], 1e-6 * spread, _BEND * spread))
        # A power of two, so that no knot is a row's own value.
        bends[side] = bend = 2.0 ** round(np.log2(min(bend, length / 4)))
        depth = np.clip(np.log2(bend / (distances[0] + 1e-300)) + 4, 6, 30)
        # Beside an atom the bend is short, so that what spills over falls on the atom.
        steps = bend * 2.0 ** np.arange(-np.ceil(depth) if bounds[side] else 0, 5)
        knots.append(ends[side] + (1 - 2 * side) * steps[steps < 0.7 * length])
    t = np.unique(np.concatenate(knots))
    t = t[(t > ends[0]) & (t < ends[1])]
    images = t + sum(
        (1 - 2 * side) * bend * np.log(-np.expm1(-np.abs(t - ends[side]) / bend))
        for side, bend in bends.items()
    )
    places = curve.backward(t) + room
    inside = (places > stretch.start) & (places < stretch.stop)
    places, images = places[inside], images[inside]
    for side, bend in bends.items():
        drop = _BOUND * spread if bounds[side] else 1.5 * bend
        image = images.max() + drop if side else images.min() - drop
        places, images = np.append(places, stretch[:2][side]), np.append(images, image)
    return rising(places, images)

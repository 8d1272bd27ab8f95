"""A latent column cut at its atoms, with the training cells of each part, and its two tails."""

import math
from typing import NamedTuple

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.encodings.bounds import OUTER_ROWS, power_of_two
from tfde_em.encodings.column import Encoding
from tfde_em.encodings.spline import Spline

Knots = tuple[Floats, Floats]  # places, and their images

_DISTANT = 4.0  # scales between the last cell and a bound that no Gaussian will reach
_LONGEST = 0.15  # a tail's length, as a share of the column's range
_BARE_LENGTH = 0.25  # in scales, of a tail that shows no cell
# How far a tail has gone, in its own lengths, after each further standard deviation of a view.
# So draws pass the rows about as far as the fresh rows of published tables do.
_DISTANCES = np.array([1.5, 3.5, 7.5, 16.0])
_TO_BOUND = 20.0  # standard deviations


class Stretch(NamedTuple):
    start: float
    stop: float
    is_atom: bool
    cells: Floats  # ascending
    weights: Floats


class Tail(NamedTuple):
    """What lies past a column's outermost cell. Distances are outward from that cell's `edge`."""

    edge: float
    length: float  # the mean excess of the outer cells
    room: float  # to the bound
    unheld: float  # the width of the bound's own cell, if the rows stay clear of it
    abrupt: bool

    @property
    def is_free(self) -> bool:
        """Whether a Gaussian's own tail suits it."""
        return self.room == math.inf and not self.abrupt

    def knots(self) -> Knots:
        """Distances, and how many standard deviations further out each lies."""
        distances, rises = _DISTANCES * self.length, np.arange(1.0, len(_DISTANCES) + 2)
        if self.room == math.inf:
            # Hardly a draw gets so far. A long stride keeps a far row's score from being absurd.
            return np.append(distances, distances[-1] + max(distances[-1], 1.0)), rises
        # A measurement that stays clear of 0 is as good as never 0, so that its logarithm exists.
        room = self.room - self.unheld
        shares = -np.expm1(-_DISTANCES * min(self.length / room, 1.0))
        return np.append(room * shares, [room, self.room]), np.append(rises, _TO_BOUND)


class Cut(NamedTuple):
    stretches: list[Stretch]  # end to end, from one tail's edge to the other's
    tails: tuple[Tail, Tail]

    def joined(self, pieces: list[Knots], spread: float, straight: bool = False) -> Spline:
        """A warp with its tails, from a piece for each stretch. `spread` is its standard deviation.

        If it is `straight`, a free tail goes on with a slope of 1.
        """
        spline = Spline.through(pieces)
        for tail, stretch in zip(self.tails, (self.stretches[0], self.stretches[-1]), strict=True):
            # Mirrored, so that the lower tail is an upper one. The second turn undoes the first.
            spline = spline.mirrored()
            if not tail.room:
                continue
            distances, rises = tail.knots()
            if straight and tail.is_free:
                distances, rises = np.ones(1), np.ones(1) / spread
            places, images = rising(
                spline.places[-1] + np.append(0.0, distances),
                spline.images[-1] + spread * np.append(0.0, rises),
            )
            # Smooth where draws go. The far steps are too uneven for that, so each is straight.
            near = len(_DISTANCES)
            far = [(places[k - 1 : k + 1], images[k - 1 : k + 1]) for k in range(near, len(places))]
            outer = Spline.through([(places[:near], images[:near]), *far])
            spline = spline.followed_by(outer, smoothly=not stretch.is_atom)
        return spline


def cut(encoding: Encoding, cells: Floats, weights: Floats) -> Cut:
    """`cells` may have gaps."""
    order = cells.argsort()[: np.count_nonzero(~np.isnan(cells))]
    cells, weights = cells[order], weights[order]
    (low, high), atoms = encoding.latent_bounds, encoding.cells[encoding.atoms].ravel()
    step = encoding.step / encoding.scale
    below, above = map(math.isfinite, encoding.abrupt_ends)
    lower = _upper_tail(-cells[::-1], -atoms.min(initial=np.inf), -low, step, below)
    upper = _upper_tail(cells, atoms.max(initial=-np.inf), high, step, above)
    edges = [-lower.edge, *atoms.tolist(), upper.edge]
    firsts = [0, *cells.searchsorted(edges[1:-1]).tolist(), len(cells)]
    parts = (slice(*firsts[k : k + 2]) for k in range(len(edges) - 1))
    stretches = [
        Stretch(start, stop, bool(k % 2), cells[part], weights[part])
        for k, (start, stop, part) in enumerate(zip(edges, edges[1:], parts, strict=False))
        if _are_apart(start, stop)
    ]
    return Cut(stretches, (lower, upper))


def _are_apart(start: float, stop: float) -> bool:
    return stop - start > 1e-12 * min(abs(start), abs(stop), 1e12)


def _upper_tail(cells: Floats, atom: float, bound: float, step: float, abrupt: bool) -> Tail:
    """Of ascending cells. `atom` is where the last atom ends. A far bound is left open."""
    outer = cells[cells > atom][-OUTER_ROWS - 1 :]
    if atom > -math.inf and len(outer) <= OUTER_ROWS:
        outer = np.append(atom, outer)
    last = float(outer[-1]) if len(outer) else 0.0
    # A plain column has no atoms, so its outer cells may all be one value.
    length = float(np.mean(outer[1:] - outer[0])) if len(outer) > 1 else 0.0
    length = min(length, _LONGEST * (last - cells[0])) if length else 0.0
    # Rounded, like the edge and the room, or the knots would give the last row's value away.
    length = power_of_two(max(length or _BARE_LENGTH, 1e-9 * (1 + abs(last))), 2)
    edge = last if last == atom else length / 2 * math.ceil(2 * last / length + 0.5)
    if not _are_apart(last, bound):
        return Tail(last, length, 0.0, 0.0, abrupt)
    if last != atom and bound < math.inf:
        edge = min(edge, bound - power_of_two((bound - last) / 2))
    room = bound - edge if bound - last < _DISTANT else math.inf
    return Tail(edge, length, room, step * (room > step and bound - last > 3 * step), abrupt)


def rising(places: Floats, images: Floats) -> tuple[Floats, Floats]:
    """Knots in order, less those that rounding has merged with a neighbour or with an end."""
    order = places.argsort(kind="stable")
    places, images = places[order], images[order]
    keep = np.ones(len(places), bool)
    for each in (places, images):
        least = 1e-13 * np.abs(each) + 1e-100
        keep[1:] &= each[1:] - np.maximum.accumulate(each)[:-1] > least[1:]
        keep &= each[-1] - each > least
    keep[[0, -1]] = True
    return places[keep], images[keep]

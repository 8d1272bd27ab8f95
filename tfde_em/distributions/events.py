"""Events as distributions see them: for some columns, a region that the cell must lie in.

A region is a (piece, 2) array of disjoint intervals, ascending. A level is a piece whose two ends
are its code.
"""

import math
from collections.abc import Mapping

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.encodings.spline import View
from tfde_em.kernels.splines import OUTSIDE_BINS

Event = Mapping[int, Floats]


def count_boxes(event: Event) -> int:
    return math.prod(map(len, event.values()))


def boxes(event: Event) -> Floats:
    """(box, column of the event, 2): every way to take one piece of each region."""
    found, run = np.empty((count_boxes(event), len(event), 2)), 1
    for index, region in enumerate(event.values()):
        found.reshape(-1, len(region), run, len(event), 2)[..., index, :] = region[:, None]
        run *= len(region)
    return found


def selected(event: Event, keep: Integers) -> Event:
    """The regions of the columns in `keep`, by their positions there."""
    return {new: event[old] for new, old in enumerate(keep.tolist()) if old in event}


def viewed(event: Event, view: View) -> tuple[Event, float]:
    """The same event in a view of the latent columns, and the log of a factor of its probability.

    A region that holds none of a view's bins gets the first, and a factor that rules it out.
    """
    mapped, log_factor = dict(event), 0.0
    for column in event.keys() & view.splines.keys():
        spline, region = view.splines[column], event[column]
        if spline.binned:
            middles = (spline.places[1:] + spline.places[:-1]) / 2
            codes = np.flatnonzero(region.ravel().searchsorted(middles) % 2)
            if not len(codes):
                codes, log_factor = np.arange(1), log_factor + math.log(OUTSIDE_BINS)
            mapped[column] = codes[:, None] + np.zeros(2)
        else:
            mapped[column] = opened(spline.forward(region)[0])
    return mapped, log_factor


def opened(region: Floats) -> Floats:
    """In place: an interval that rounding has closed would be read as a point."""
    np.maximum(region[:, 1], np.nextafter(region[:, 0], np.inf), out=region[:, 1])
    return region

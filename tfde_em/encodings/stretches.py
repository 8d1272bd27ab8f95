"""A latent column cut at its bounds and atoms, with the training cells of each part."""

from typing import NamedTuple

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.encodings.column import Encoding

_DISTANT = 4.0  # scales between the last cell and a bound that no Gaussian will reach


class Stretch(NamedTuple):
    start: float
    stop: float
    is_atom: bool
    cells: Floats  # ascending
    weights: Floats


def cut(encoding: Encoding, cells: Floats, weights: Floats) -> list[Stretch]:
    """`cells` may have gaps. A bound far from all of them is left open."""
    order = cells.argsort()[: np.count_nonzero(~np.isnan(cells))]
    cells, weights = cells[order], weights[order]
    low, high = encoding.latent_bounds
    atoms = encoding.cells[encoding.atoms]
    held = np.concatenate([cells[:1], cells[-1:], atoms.ravel()])
    low = low if held.min(initial=np.inf) - low < _DISTANT else -np.inf
    high = high if high - held.max(initial=-np.inf) < _DISTANT else np.inf
    edges = np.concatenate([[low], atoms.ravel(), [high]]).tolist()
    firsts = [0, *cells.searchsorted(edges[1:-1]).tolist(), len(cells)]
    parts = (slice(*firsts[k : k + 2]) for k in range(len(edges) - 1))
    return [
        Stretch(start, stop, bool(k % 2), cells[part], weights[part])
        for k, (start, stop, part) in enumerate(zip(edges, edges[1:], parts, strict=False))
        if stop - start > 1e-12 * min(abs(start), abs(stop), 1e12)
    ]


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

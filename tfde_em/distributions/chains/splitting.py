"""Splitting states, so that a fit at one rank starts the fit at a higher one."""

from typing import NamedTuple

import numpy as np

from tfde_em.arrays import Floats, Integers

_NUDGE = 0.5  # how far apart copies start: in scales, or in logits
_PAIRING = 2.0  # without it, trains take longer to fit
# A state's number of copies goes with this power of its mass. At 1, large tables fit worse.
_APPETITE = 0.8


class StateCopies(NamedTuple):
    """By new state: the old one, the share that it takes, and its side, from -1 to 1."""

    parents: Integers
    shares: Floats
    sides: Floats

    def of(self, weights: Floats) -> Floats:
        return weights[..., self.parents] * self.shares


def split_states(masses: Floats, count: int) -> StateCopies:
    """Copy states until there are `count`, the heavier ones more often."""
    appetites = masses**_APPETITE
    most = int(count * appetites.max() / appetites.sum()) + 1  # that one state can be granted
    claims = appetites[:, None] / np.arange(1, most + 1)
    granted = np.argsort(-claims, axis=None, kind="stable")[: count - len(masses)] // most
    copies = 1 + np.bincount(granted, minlength=len(masses))
    parents = np.repeat(np.arange(len(masses)), copies)
    places, copies = np.arange(count) - (copies.cumsum() - copies)[parents], copies[parents]
    return StateCopies(parents, 1 / copies, (2 * places - copies + 1) / np.maximum(copies - 1, 1))


def split_grid(
    grid: Floats,
    sources: StateCopies,
    targets: StateCopies,
    levels: int,
    weighted: bool,
    rng: np.random.Generator,
) -> Floats:
    """A core between split states, with the copies of each edge nudged apart."""
    grid = grid[:, sources.parents][:, :, targets.parents]
    n_sources, n_targets, n_slots = len(sources.parents), len(targets.parents), max(levels, 1)
    signs = np.sign(rng.random((n_slots, n_sources, 1)) - 0.5)[:, sources.parents]
    turns = np.sign(rng.random((n_slots, 1, n_targets)) - 0.5)[..., targets.parents]
    nudges = _NUDGE * (signs * sources.sides[:, None] + turns * targets.sides)
    if levels:
        grid[1:] *= np.exp(nudges)
        grid[1:] /= grid[1:].sum(axis=0)
    else:
        grid[1] += grid[2] * nudges[0]
    if weighted:
        # Copies on the same side pair up, so a split can carry what it learns along the chain.
        grid[0] *= targets.shares * np.exp(_PAIRING * sources.sides[:, None] * targets.sides)
        grid[0] /= grid[0].sum(axis=1, keepdims=True)
    return grid

"""A monotone map that tames a skewed or heavy-tailed column."""

from typing import NamedTuple

import numpy as np

from .arrays import Floats

_MOST = 320.0  # sinh of this is about the largest standardised cell


class Warp(NamedTuple):
    """z = (asinh((x - center) / width) - shift) / spread."""

    center: float
    width: float
    shift: float
    spread: float

    def forward(self, x: Floats) -> tuple[Floats, Floats]:
        """z, and the log of dz/dx."""
        u = np.clip((x - self.center) / self.width, -1e150, 1e150)
        size = np.abs(u)
        root = np.sqrt(1 + size * size)
        z = (np.copysign(np.log(size + root), u) - self.shift) / self.spread
        return z, -np.log(root * (self.width * self.spread))

    def backward(self, z: Floats) -> Floats:
        return self.center + self.width * np.sinh(
            np.clip(self.shift + self.spread * z, -_MOST, _MOST)
        )

    def means(self, means: Floats, scales: Floats) -> Floats:
        """The means of x under Gaussians in z."""
        growth = np.exp(np.minimum(0.5 * (self.spread * scales) ** 2, 30.0))
        return self.center + (self.backward(means) - self.center) * growth

    def step(self, step: float) -> float:
        """The size in z of a step in x at the centre, where it is largest."""
        return step / (self.width * self.spread)

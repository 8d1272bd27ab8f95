"""One column's distribution in each of many rows, given each row's other cells."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.distributions.conditional import Answer, Part
from tfde_em.distributions.probabilities import normalise_logs
from tfde_em.encodings.column import Encoding

_TOLERANCE = 1e-8  # of a quantile, in normal deviates
_MOST_STEPS = 200


def mix(answers: list[Answer]) -> Floats:
    """Average the parts' (cell, value) answers by their log masses."""
    if len(answers) == 1:
        return answers[0][1]
    log_masses, values = map(np.stack, zip(*answers, strict=True))
    return np.einsum("pc,pcv->cv", normalise_logs(log_masses, 0)[0], values)


@dataclass(frozen=True)
class Posterior:
    """A mixture of parts, each weighted by how well it explains the row's other cells."""

    parts: Sequence[Part]

    def probabilities(self) -> Floats:
        return mix([part.probabilities() for part in self.parts])

    def mean(self, encoding: Encoding) -> Floats:
        """Of the column's values, in the data's units."""
        means = mix([part.mean(encoding) for part in self.parts])[:, 0]
        return (encoding.center + encoding.scale * means).clip(encoding.low, encoding.high)

    def tails(self, points: Floats) -> Floats:
        """(cell, 3): the mass below each point, the mass above it, and the density there."""
        return mix([part.tails(points) for part in self.parts])

    def log_density(self, points: Floats) -> Floats:
        answers = [part.log_density(points) for part in self.parts]
        log_masses, logs = map(np.stack, zip(*answers, strict=True))
        log_masses -= log_masses.max(axis=0)
        return normalise_logs(log_masses + logs, 0)[1] - normalise_logs(log_masses, 0)[1]

    def subset(self, cells: Booleans) -> "Posterior":
        return self if cells.all() else Posterior([part.subset(cells) for part in self.parts])

    def take(self, cells: Integers) -> "Posterior":
        """Some cells by their numbers, which may repeat."""
        return Posterior([part.subset(cells) for part in self.parts])

    @cached_property
    def _bracket(self) -> tuple[Floats, Floats, Floats]:
        """A point in the bulk, and two between which all the mass lies."""
        low = high = middle = mix([part.middle() for part in self.parts])[:, 0]
        for least, most in (part.support() for part in self.parts):
            low, high = np.minimum(low, least), np.maximum(high, most)
        return middle, low, high

    def quantile(self, level: float, decode: Callable[[Floats], Floats] | None = None) -> Floats:
        """Invert the distribution function; with `decode`, only until the value is known.

        Newton's method runs on the probit scale, where one Gaussian takes one step. A bracket
        catches it between modes.
        """
        from scipy.special import ndtri

        x, low, high = self._bracket
        result = np.full(len(x), ndtri(level))
        if level in (0, 1):
            return result
        active, posterior, stride = np.arange(len(x)), self, high - low
        for _ in range(_MOST_STEPS):
            below, above, density = posterior.tails(x).T
            with np.errstate(all="ignore"):
                deviate = np.copysign(ndtri(np.minimum(below, above)), below - above)
                error = deviate - ndtri(level)
                move = error * np.exp(-0.5 * deviate**2) / (np.sqrt(2 * np.pi) * density)
            low, high = np.where(error < 0, x, low), np.where(error < 0, high, x)
            newton = (x - move > low) & (x - move < high) & (np.abs(move) < 0.7 * stride)
            # Halving on the asinh scale copes with brackets that span many magnitudes.
            middle = np.sinh(0.5 * (np.arcsinh(low) + np.arcsinh(high)))
            following = np.where(newton, x - move, np.clip(middle, low, high))
            close = np.abs(error) < np.where(newton, _TOLERANCE**0.5, _TOLERANCE)
            result[active] = np.where(close & ~newton, x, following)
            going = ~close & (high - low > 1e-12 * (1e-3 + np.abs(x)))
            if decode:
                going &= decode(low) != decode(high)
            if not going.any():
                break
            stride = np.where(newton, np.abs(move), high - low)[going]
            active, x, low, high = active[going], following[going], low[going], high[going]
            posterior = posterior.subset(going)
        return result

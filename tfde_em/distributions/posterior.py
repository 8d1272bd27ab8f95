"""One column's distribution in each of many rows, given each row's other cells."""

from dataclasses import dataclass

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.distributions.conditional import Conditional
from tfde_em.distributions.probabilities import normalise_logs

_TOLERANCE = 1e-8  # of a quantile, in normal deviates
_MOST_STEPS = 200


def mix(answers: list[tuple[Floats, Floats]]) -> Floats:
    """Average the parts' (cell, value) answers by their log masses."""
    if len(answers) == 1:
        return answers[0][1]
    log_masses, values = map(np.stack, zip(*answers, strict=True))
    return np.einsum("pc,pcv->cv", normalise_logs(log_masses, 0)[0], values)


@dataclass(frozen=True)
class Posterior:
    """A mixture of parts, each weighted by how well it explains the row's other cells."""

    parts: list[Conditional]

    def probabilities(self) -> Floats:
        return mix([part.probabilities() for part in self.parts])

    def mean(self) -> Floats:
        return mix([part.mean() for part in self.parts])[:, 0]

    def tails(self, points: Floats) -> Floats:
        """(cell, 3): the mass below each point, the mass above it, and the density there."""
        return mix([part.tails(points) for part in self.parts])

    def log_density(self, points: Floats) -> Floats:
        answers = [part.log_density(points) for part in self.parts]
        log_masses, logs = map(np.stack, zip(*answers, strict=True))
        log_masses -= log_masses.max(axis=0)
        return normalise_logs(log_masses + logs, 0)[1] - normalise_logs(log_masses, 0)[1]

    def sharpened(self, step: float) -> "Posterior":
        """The distribution that, rounded to multiples of `step`, is the column's."""
        return Posterior([part.sharpened(step) for part in self.parts]) if step else self

    def quantile(self, level: float, step: float = 0.0) -> Floats:
        """Invert the distribution function; with a `step`, only as far as rounding needs.

        Newton's method runs on the probit scale, where one Gaussian takes one step. A bracket
        catches it between modes.
        """
        from scipy.special import ndtri

        if level in (0, 1):
            return np.full(len(self.parts[0].rows), ndtri(level))
        result = self.mean()
        low, high, x = result.copy(), result.copy(), result.copy()
        for least, most in (part.support() for part in self.parts):
            low, high = np.minimum(low, least), np.maximum(high, most)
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
            if step:
                going &= np.rint(low / step) != np.rint(high / step)
            if not going.any():
                break
            stride = np.where(newton, np.abs(move), high - low)[going]
            active, x, low, high = active[going], following[going], low[going], high[going]
            posterior = Posterior([part.subset(going) for part in posterior.parts])
        return result

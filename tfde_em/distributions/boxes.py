"""Full Gaussians on boxes: their mass by quasi-Monte Carlo, and exact draws.

The cells are drawn one after another from truncated normals (Genz's separation of variables),
rarest first. Each normal is shifted by minimax tilting (Botev's), which keeps the weights nearly
equal however rare the box is, and bounds them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple, Self

import numpy as np

from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.distributions import truncation
from tfde_em.distributions.probabilities import log_sums

MOST_BOXES = 10_000
_TOLERANCE = 1e-3  # of a probability's standard error, as a share of it
_REPLICATES = 8  # independent scramblings, whose spread gives that error
_EFFORTS = (64, 256, 2048, 8192)  # points of a replicate, for a term with all of its row
_MOST_CELLS = 1 << 20  # of the arrays that hold points
_NEGLIGIBLE = 15.0  # nats under its row's sum, past which a term needs no points
_SLACK = 90.0  # nats by which a box may be less likely than the product of its sides
_MOST_STEPS = 60
_MOST_PROPOSALS = 300


@cache
def _uniforms(n_cells: int, count: int) -> Floats:
    """(point, replicate, cell). Seeded, so that answers repeat."""
    from scipy.stats.qmc import Sobol

    return np.stack([Sobol(n_cells, seed=k).random(count) for k in range(_REPLICATES)], axis=1)


class Nodes(NamedTuple):
    """Weighted points of all cells but the last, which is normal given each."""

    terms: Integers
    logs: Floats
    means: Floats
    scales: Floats


@dataclass(frozen=True, eq=False)
class Boxes:
    """For each of some rows, a sum of terms: a weight times the mass of a Gaussian on a box.

    A term's cells are `means + scales * (z + slopes @ z)`, for standard normal `z`.
    """

    rows: Integers  # by term, ascending; every row has one
    components: Integers
    logs: Floats  # of the weights
    order: Integers  # (term, cell): its place among the columns that were given
    means: Floats
    scales: Floats
    slopes: Floats  # (term, cell, cell): strictly lower triangular
    ends: Floats  # (2, term, cell): of the box, less the means and over the scales

    @classmethod
    def of(
        cls,
        logs: Floats,
        means: Floats,
        covariances: Floats,
        boxes: Floats,
        last: bool = False,
    ) -> Self:
        """A term for each (row, component) of finite log weight and each of the (box, cell, 2).

        `means` and `covariances` have an entry for each such pair. With `last`, the last cell
        stays last.
        """
        rows, components = np.nonzero(logs > -np.inf)
        low, high = truncation.clipped(boxes[..., 0], boxes[..., 1])
        spreads = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))[:, None]
        ends = (np.stack([low, high])[:, None] - means[:, None]) / spreads
        margins = truncation.log_masses(*ends)
        # A box is no likelier than its rarest side, and seldom far less likely than their product.
        weights = logs[rows, components, None]
        products = np.full(logs.shape, -np.inf)
        products[rows, components] = (weights + margins.sum(axis=2)).max(axis=1)
        bounds = weights + margins.min(axis=2)
        pairs, own = np.nonzero(bounds >= products.max(axis=1)[rows, None] - _SLACK)
        margins = margins[pairs, own]
        if last:
            margins[:, -1] = np.inf
        order, each = margins.argsort(axis=1, kind="stable"), pairs[:, None]
        factors = _cholesky(covariances[each[:, None], order[:, :, None], order[:, None]])
        scales, means = np.diagonal(factors, axis1=1, axis2=2), means[each, order]
        ends = (np.stack([low, high])[:, own[:, None], order] - means) / scales
        slopes = factors / scales[..., None] - np.eye(order.shape[1])
        return cls(
            rows[pairs], components[pairs], weights[pairs, 0], order, means, scales, slopes, ends
        )

    @cached_property
    def _tilts(self) -> tuple[Floats, Floats]:
        """The shift of each `z`, and a bound on the logs of each term's weighted points."""
        (low, high), slopes, identity = self.ends, self.slopes, np.eye(self.order.shape[1])
        coupling = slopes @ slopes.mT + slopes + slopes.mT
        # At the saddle point the boxes' offsets are `coupling` times the truncated means.
        offsets, pulls = np.zeros(low.shape), np.zeros(low.shape)
        active = np.arange(len(low))
        for step in range(_MOST_STEPS):
            at, matrix = offsets[active], coupling[active]
            lows, highs = low[active], high[active]
            _, means, variances = truncation.moments(lows - at, highs - at, highs - lows)
            gains = np.minimum(1 - variances, 1 - 1e-12)
            misses = matrix @ means[..., None] - at[..., None]
            move = np.linalg.solve(identity + matrix * gains[:, None], misses)[..., 0]
            offsets[active] = at + move * (1.0 if step < _MOST_STEPS // 3 else 0.5)
            pulls[active] = means - gains * move
            active = active[~(np.abs(move) < 0.02 + 1e-7 * np.abs(at)).all(axis=1)]
            if not len(active):
                break
        shifts = (pulls[:, None] @ slopes)[:, 0]
        masses = truncation.moments(low - offsets, high - offsets, high - low)[0]
        bounds = (masses - shifts * (0.5 * shifts + pulls)).sum(axis=1)
        if len(active):
            shifts[active] = 0.0
            bounds[active] = truncation.log_masses(low[active, 0], high[active, 0])
        return shifts, self.logs + bounds

    @cached_property
    def _shares(self) -> Floats:
        """The log of each term's share of its row, by the bounds."""
        bounds = self._tilts[1]
        return bounds - log_sums(bounds, self.rows)[self.rows]

    @cached_property
    def _odd(self) -> Booleans:
        return (np.arange(len(self.rows)) - self.rows.searchsorted(self.rows)) % 2 == 1

    def _walk(self, terms: Integers, uniforms: Floats) -> tuple[Floats, Floats]:
        """The `z` that (point, cell) uniforms give for the first cells, and its log weight."""
        z, logs = np.zeros((len(terms), self.order.shape[1])), self.logs[terms]
        for cell, levels in enumerate(uniforms.T):
            shift = self._tilts[0][terms, cell]
            low, high = self.ends[:, terms, cell] - (shift + self._offsets(terms, z, cell))
            found = truncation.quantiles(low, high, levels)
            z[:, cell] = found + shift
            logs += truncation.log_masses(low, high) - shift * (0.5 * shift + found)
        return z, logs

    def _offsets(self, terms: Integers, z: Floats, cell: int) -> Floats:
        return np.einsum("pc,pc->p", self.slopes[terms, cell, :cell], z[:, :cell])

    def _points(self, terms: Integers, effort: int) -> tuple[Integers, Integers]:
        """Each term's number of points, a power of 2, and each point's place in its term."""
        powers = np.rint(np.log2(effort) + self._shares[terms] * (2 / 3 / np.log(2)))
        counts = 1 << np.maximum(powers, 0).astype(np.int64)
        return counts, np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)

    def _estimates(self, terms: Integers, effort: int) -> Floats:
        """(term, replicate): the logs of independent estimates."""
        counts, places = self._points(terms, effort)
        owners, last = terms.repeat(counts * _REPLICATES), self.order.shape[1] - 1
        uniforms = _uniforms(last, effort)[places]
        # Every second term reflects its points, so that the errors of like terms cancel.
        np.subtract(1, uniforms, out=uniforms, where=self._odd[terms].repeat(counts)[:, None, None])
        z, logs = self._walk(owners, uniforms.reshape(-1, last))
        logs += truncation.log_masses(*self.ends[:, owners, last] - self._offsets(owners, z, last))
        sums = log_sums(logs.reshape(-1, _REPLICATES), terms.repeat(counts))
        return sums - np.log(counts)[:, None]

    def _batches(self, terms: Integers, effort: int) -> Iterator[Integers]:
        size = max(1, _MOST_CELLS // (effort * _REPLICATES))
        return (terms[first : first + size] for first in range(0, len(terms), size))

    def log_terms(self) -> Floats:
        """Each term's log. A row gets more points until its sum is within the tolerance."""
        if self.order.shape[1] == 1:
            return self.logs + truncation.log_masses(*self.ends[..., 0])
        # The bound stands in for a term that cannot matter.
        logs = self._tilts[1][:, None].repeat(_REPLICATES, axis=1)
        going = self._shares > -_NEGLIGIBLE
        for effort in _EFFORTS:
            for terms in self._batches(np.flatnonzero(going), effort):
                logs[terms] = self._estimates(terms, effort)
            sums = log_sums(logs, self.rows)
            sums = np.exp(sums - sums.max(axis=1, keepdims=True))
            errors = sums.std(axis=1, ddof=1) / sums.mean(axis=1)
            going &= (errors > _TOLERANCE * _REPLICATES**0.5)[self.rows]
            if not going.any():
                break
        return np.logaddexp.reduce(logs, axis=1) - np.log(_REPLICATES)

    def nodes(self, effort: int) -> Nodes:
        """The last cell's distribution, before its own side of the box, as a mixture."""
        terms, last = np.arange(len(self.rows)), self.order.shape[1] - 1
        counts, places = self._points(terms, effort)
        terms = terms.repeat(counts)
        uniforms = _uniforms(last, effort)[places, 0]
        uniforms[:, 0] = (np.floor(uniforms[:, 0] * counts[terms]) + 0.5) / counts[terms]
        z, logs = self._walk(terms, uniforms)
        scales = self.scales[terms, last]
        means = self.means[terms, last] + scales * self._offsets(terms, z, last)
        return Nodes(terms, logs - np.log(counts)[terms], means, scales)

    def draw(self, rows: Integers, rng: np.random.Generator) -> tuple[Integers, Floats]:
        """For each of `rows`, a component and a point of one of its boxes, by rejection."""
        terms, z = np.empty(len(rows), np.int64), np.empty((len(rows), self.order.shape[1]))
        sums, pending = np.exp(self._shares).cumsum(), np.arange(len(rows))
        firsts = self.rows.searchsorted(np.arange(self.rows[-1] + 2))
        # A draw that is never accepted keeps its last proposal, which lies in the box too.
        for _ in range(_MOST_PROPOSALS):
            own = rows[pending]
            picks = sums.searchsorted(own + rng.random(len(own)), "right")
            terms[pending] = picks = picks.clip(firsts[own], firsts[own + 1] - 1)
            z[pending], logs = self._walk(picks, rng.random((len(own), z.shape[1])))
            rejected = self._tilts[1][picks] - logs > rng.exponential(size=len(own))
            if not len(pending := pending[rejected]):
                break
        z += np.column_stack([self._offsets(terms, z, cell) for cell in range(z.shape[1])])
        points = np.empty_like(z)
        np.put_along_axis(points, self.order[terms], self.means[terms] + self.scales[terms] * z, 1)
        return self.components[terms], points


def _cholesky(covariances: Floats) -> Floats:
    """Factors of matrices that rounding may have left singular."""
    try:
        factors = np.linalg.cholesky(covariances)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(covariances)
        values = np.maximum(values, 1e-13 * values[:, -1:])
        factors = np.linalg.cholesky(vectors * values[:, None] @ vectors.mT)
    return np.asarray(factors, np.float64)

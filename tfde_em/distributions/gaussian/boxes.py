"""Full Gaussians on boxes: their mass by quasi-Monte Carlo, and draws by rejection.

The cells are drawn one after another from truncated normals (Genz's separation of variables),
rarest first. Each normal is shifted by minimax tilting (Botev's), which keeps the weights nearly
equal however rare the box is, and bounds them.
"""

import warnings
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple, Self

import numpy as np

from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.distributions import normal
from tfde_em.distributions.probabilities import NEGLIGIBLE_NATS, log_normalise, log_sums
from tfde_em.kernels.boxes import REPLICATES, box_masses, box_points

MOST_BOXES = 10_000  # of an event. Each costs an integral for every component
_TOLERANCE = 1e-3  # of a probability's standard error, as a share of it
_EFFORTS = (32, 256, 2048, 8192)  # points of each replicate, for a term that is its row's whole sum
_RARE = 3.0  # a row needs tilting if it is this many nats rarer than its boxes' rarest sides
_POINTS_A_STEP = 2  # for each unit of slope, to resolve the step that collinear cells make
_MOST_STEPS = 60  # of Newton's method, for the tilts
_MOST_PROPOSALS = 300  # for one draw


@cache
def _uniforms(n_cells: int, count: int) -> Floats:
    """(point, cell, replicate). Seeded, so that answers repeat."""
    from scipy.stats.qmc import Sobol

    return np.stack([Sobol(n_cells, seed=k).random(count) for k in range(REPLICATES)], axis=2)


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
        cls, logs: Floats, means: Floats, covariances: Floats, boxes: Floats, last: bool
    ) -> Self:
        """A term for each (row, component) of finite log weight and each of the (box, cell, 2).

        `means` and `covariances` have an entry for each such pair. With `last`, the last cell
        stays last.
        """
        rows, components = np.nonzero(logs > -np.inf)
        low, high = normal.finite_ends(boxes[..., 0], boxes[..., 1])
        spreads = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))[:, None]
        ends = (np.stack([low, high])[:, None] - means[:, None]) / spreads
        margins = normal.log_masses(*ends)
        pairs, own = np.indices(margins.shape[:2]).reshape(2, -1)
        margins = margins[pairs, own]
        if last:
            margins[:, -1] = np.inf
        order, each = margins.argsort(axis=1, kind="stable"), pairs[:, None]
        factors = _cholesky(covariances[each[:, None], order[:, :, None], order[:, None]])
        scales, means = np.diagonal(factors, axis1=1, axis2=2), means[each, order]
        ends = (np.stack([low, high])[:, own[:, None], order] - means) / scales
        slopes = factors / scales[..., None] - np.eye(order.shape[1])
        ends, slopes = np.ascontiguousarray(ends), np.ascontiguousarray(slopes)
        rows, components = rows[pairs], components[pairs]
        return cls(rows, components, logs[rows, components], order, means, scales, slopes, ends)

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
            _, means, variances = normal.moments(lows - at, highs - at, highs - lows)
            gains = np.minimum(1 - variances, 1 - 1e-12)
            misses = matrix @ means[..., None] - at[..., None]
            move = np.linalg.solve(identity + matrix * gains[:, None], misses)[..., 0]
            offsets[active] = at + move * (1.0 if step < _MOST_STEPS // 3 else 0.5)
            pulls[active] = means - gains * move
            active = active[~(np.abs(move) < 0.02 + 1e-7 * np.abs(at)).all(axis=1)]
            if not len(active):
                break
        shifts = (pulls[:, None] @ slopes)[:, 0]
        masses = normal.moments(low - offsets, high - offsets, high - low)[0]
        bounds = (masses - shifts * (0.5 * shifts + pulls)).sum(axis=1)
        if len(active):
            shifts[active] = 0.0
            bounds[active] = normal.log_masses(low[active, 0], high[active, 0])
            totals = log_sums(self.logs + bounds, self.rows)[self.rows]
            if (self.logs + bounds > totals - NEGLIGIBLE_NATS)[active].any():
                _warn("the answer may be inaccurate")
        return shifts, self.logs + bounds

    @cached_property
    def _shares(self) -> Floats:
        """The log of each term's share of its row, by the bounds."""
        bounds = self._tilts[1]
        return bounds - log_sums(bounds, self.rows)[self.rows]

    def _walk(self, terms: Integers, uniforms: Floats) -> tuple[Floats, Floats]:
        """The cells that (point, cell) uniforms give, in each term's order, and their log weights.

        If the uniforms leave out the last cell, it gets its mean given the others.
        """
        n_cells = self.order.shape[1]
        scratch, out = np.empty((2, n_cells + 1, REPLICATES)), np.empty((len(terms), n_cells + 1))
        box_points(self.ends, self.slopes, self._tilts[0], terms, uniforms, scratch, out)
        return self.means[terms] + self.scales[terms] * out[:, :-1], self.logs[terms] + out[:, -1]

    def _of_rows(self, rows: Booleans) -> "Boxes":
        own = rows[self.rows]
        return Boxes(
            (rows.cumsum() - 1)[self.rows[own]],
            self.components[own],
            self.logs[own],
            self.order[own],
            self.means[own],
            self.scales[own],
            self.slopes[own],
            self.ends.compress(own, axis=1),
        )

    def log_terms(self) -> Floats:
        """Each term's log. Tilting costs more than the points do, so only rare boxes get it."""
        bounds = self.logs + normal.log_masses(*self.ends[..., 0])
        if self.order.shape[1] == 1:
            return bounds
        logs, rare = self._estimates(np.zeros(self.order.shape), bounds, _RARE)
        if rare.any():
            logs[rare[self.rows]] = self._of_rows(rare).tilted_terms()
        return logs

    def tilted_terms(self) -> Floats:
        """The same with every box tilted."""
        return self._estimates(*self._tilts, np.inf)[0]

    def _estimates(self, shifts: Floats, bounds: Floats, slack: float) -> tuple[Floats, Booleans]:
        """Each term's log, and which rows were given up for lying `slack` under their bounds.

        A row gets more points until independent replicates of its sum agree within the tolerance.
        """
        most, n_cells = log_sums(bounds, self.rows), self.order.shape[1]
        shares = bounds - most[self.rows]
        # The bound stands in for a term that cannot matter.
        masses = (bounds - self.logs)[:, None].repeat(REPLICATES, axis=1)
        terms = np.flatnonzero(shares > -NEGLIGIBLE_NATS)
        # Every second term reflects its points, so that the errors of like terms cancel.
        odd = (np.arange(len(self.rows)) - self.rows.searchsorted(self.rows)) % 2
        steepness = np.abs(self.slopes).max(axis=(1, 2)) * np.exp(shares) * _POINTS_A_STEP
        for effort in _EFFORTS:
            jobs = np.column_stack([terms, _count_points(shares[terms], effort), odd[terms]])
            uniforms, scratch = _uniforms(n_cells - 1, effort), np.empty((n_cells, REPLICATES))
            box_masses(self.ends, self.slopes, shifts, jobs, uniforms, scratch, masses)
            parts, totals = log_normalise(log_sums(masses + self.logs[:, None], self.rows))
            rare = totals - np.log(REPLICATES) < most - slack
            errors = np.exp(parts).std(axis=1, ddof=1) * REPLICATES**0.5
            unsure = errors > _TOLERANCE
            # Nearly collinear cells make a step, which every replicate can miss on the same side.
            unsure[self.rows[steepness > effort]] = True
            if not len(terms := terms[(unsure & ~rare)[self.rows[terms]]]):
                break
        if (worst := errors.max(initial=0.0, where=~rare)) > 2 * _TOLERANCE:
            _warn(f"its probability has a standard error of {worst:.1%}")
        return self.logs + log_normalise(masses)[1] - np.log(REPLICATES), rare

    def nodes(self, effort: int) -> Nodes:
        """The last cell's distribution, before its own side of the box, as a mixture."""
        terms, last = np.arange(len(self.rows)), self.order.shape[1] - 1
        counts = _count_points(self._shares, effort)
        terms = terms.repeat(counts)
        places = np.arange(len(terms)) - (counts.cumsum() - counts)[terms]
        uniforms = _uniforms(last, effort)[places, :, 0]
        uniforms[:, 0] = (np.floor(uniforms[:, 0] * counts[terms]) + 0.5) / counts[terms]
        cells, logs = self._walk(terms, np.ascontiguousarray(uniforms))
        return Nodes(terms, logs - np.log(counts)[terms], cells[:, last], self.scales[terms, last])

    def draw(self, rows: Integers, rng: np.random.Generator) -> tuple[Integers, Floats]:
        """For each of `rows`, a component and a point of one of its boxes, by rejection."""
        n_cells = self.order.shape[1]
        terms, cells = np.empty(len(rows), np.int64), np.empty((len(rows), n_cells))
        sums, pending = np.exp(self._shares).cumsum(), np.arange(len(rows))
        firsts = self.rows.searchsorted(np.arange(self.rows[-1] + 2))
        # A draw that is never accepted keeps its last proposal, which lies in the box too.
        for _ in range(_MOST_PROPOSALS):
            own = rows[pending]
            picks = sums.searchsorted(own + rng.random(len(own)), "right")
            terms[pending] = picks = picks.clip(firsts[own], firsts[own + 1] - 1)
            cells[pending], logs = self._walk(picks, rng.random((len(own), n_cells)))
            rejected = self._tilts[1][picks] - logs > rng.exponential(size=len(own))
            if not len(pending := pending[rejected]):
                break
        else:
            _warn("some draws lie in it but do not follow the model")
        points = np.empty_like(cells)
        np.put_along_axis(points, self.order[terms], cells, 1)
        return self.components[terms], points


def _warn(outcome: str) -> None:
    warnings.warn(
        f"The event is too hard for a model with full Gaussians, so {outcome}. Ask about fewer "
        "numeric columns or nearer ranges, or use TTDensity, whose events have a closed form.",
        stacklevel=2,
    )


def _count_points(shares: Floats, effort: int) -> Integers:
    """A power of 2 for each term, by the log of its share of its row."""
    powers = np.rint(np.log2(effort) + shares * (2 / 3 / np.log(2)))
    return 1 << np.maximum(powers, 0).astype(np.int64)


def _cholesky(covariances: Floats) -> Floats:
    """Factors of matrices that rounding may have left singular."""
    if covariances.shape[1] == 1:
        return np.sqrt(covariances)
    try:
        factors = np.linalg.cholesky(covariances)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(covariances)
        values = np.maximum(values, 1e-13 * values[:, -1:])
        factors = np.linalg.cholesky(vectors * values[:, None] @ vectors.mT)
    return np.asarray(factors, np.float64)

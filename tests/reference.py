"""Random distributions, and slow, obvious float64 answers about them."""

import itertools

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.linalg import solve_triangular
from scipy.special import log_ndtr, logsumexp
from scipy.stats import norm

from tfde_em.distributions.chains.cores import Cores
from tfde_em.distributions.chains.cp import CP
from tfde_em.distributions.chains.ring import Ring
from tfde_em.distributions.chains.train import Train
from tfde_em.distributions.ensemble import Ensemble
from tfde_em.distributions.gaussian.mixture import GaussianMixture
from tfde_em.distributions.warped import Warped
from tfde_em.encodings.column import Encoding
from tfde_em.encodings.encoder import Encoder
from tfde_em.encodings.spline import Spline, View
from tfde_em.estimators.queries import TableDistribution
from tfde_em.fitted.model import Model
from tfde_em.tables import Schema
from tfde_em.tables.column import Column
from tfde_em.tables.dtypes import FLOAT64

MIXED = [0, 3, 0, 2, 0]
FAMILIES = ["train", "ring", "cp", "gmm"]
KINDS = [*FAMILIES, "warped train", "warped gmm", "ensemble"]


def _grid(rng, shape, levels, weighted, scale, cut=0.0):
    weights = np.ones(shape)
    if weighted:
        weights = rng.dirichlet(np.full(shape[1], 2.0), shape[0])
        if cut or not levels:
            dead = rng.random(shape) < cut
            weights[dead & (weights < weights.max(axis=1, keepdims=True))] = 0.0
            weights /= weights.sum(axis=1, keepdims=True)
    if levels:
        leaves = np.moveaxis(rng.dirichlet(np.ones(levels), shape), -1, 0)
    else:
        leaves = [rng.normal(size=shape), scale * rng.uniform(0.5, 1.5, shape)]
    return np.array([weights, *leaves])


def _cores(rng, n_start, shapes, columns, levels, weighted, scale, cut=0.0):
    levels = np.array(levels, np.int64)[columns]
    grids = [_grid(rng, *core, scale, cut) for core in zip(shapes, levels, weighted, strict=True)]
    return Cores.assemble(rng.dirichlet(np.full(n_start, 3.0)), grids, columns, levels, weighted)


def train(bonds, levels, scale=0.6, cut=0.0, seed=0):
    rng, shapes = np.random.default_rng(seed), list(itertools.pairwise(bonds))
    order, weighted = rng.permutation(len(levels)), [1] * len(levels)
    return Train(_cores(rng, bonds[0], shapes, order, levels, weighted, scale, cut))


def ring(bonds, levels, scale=0.6, seed=0, cut=0.0):
    rng, shapes = np.random.default_rng(seed), list(itertools.pairwise([*bonds, bonds[0]]))
    order, weighted = rng.permutation(len(levels)), [1] * (len(levels) - 1) + [0]
    return Ring(_cores(rng, bonds[0], shapes, order, levels, weighted, scale, cut))


def cp(k, levels, scale=0.6, seed=0, columns=None):
    columns = np.arange(len(levels)) if columns is None else columns
    rng, count = np.random.default_rng(seed), len(columns)
    return CP(_cores(rng, k, [(k, 1)] * count, columns, levels, [0] * count, scale))


def gmm(k, levels, scale=0.6, condition=9.0, seed=0):
    rng, numeric = np.random.default_rng(seed), np.flatnonzero(np.equal(levels, 0))
    d, mixture = len(numeric), cp(k, levels, seed=seed, columns=np.flatnonzero(levels))
    variances = scale**2 * np.geomspace(2, 2 / condition, d) * rng.uniform(0.5, 1.5, (k, 1, 1))
    axes = np.linalg.qr(rng.normal(size=(k, d, d)))[0]
    factors = np.linalg.cholesky(axes * variances @ axes.mT)
    return GaussianMixture(mixture, numeric, rng.normal(size=(k, d)), factors)


def spline(center=0.0, width=1.0):
    """Close to an asinh."""
    angles = np.linspace(-4, 4, 161)
    return Spline.through([(center + width * np.sinh(angles), 2 * angles - 0.3)])


def through(spline, x):
    """A spline's images and log slopes, as a ratio of two quadratics in Bernstein form."""
    places, images = spline.places, spline.images
    inside = np.clip(x, places[0], places[-1])
    k = np.clip(places.searchsorted(inside, "right") - 1, 0, len(places) - 2)
    width, height = np.diff(places)[k], np.diff(images)[k]
    first, last = (spline.slopes[k] * (width / height)[..., None]).T
    t = (inside - places[k]) / width + 1e-30j  # a complex step gives the slope
    ratio = (t * t + first * t * (1 - t)) / (t * t + (first + last) * t * (1 - t) + (1 - t) ** 2)
    slopes = ratio.imag * 1e30 * height / width
    return images[k] + height * ratio.real + (x - inside) * slopes, np.log(slopes)


def example(kind, levels=MIXED, scale=0.6, seed=0):
    """A small distribution of one of the `KINDS`."""
    if kind == "ensemble":
        members = (example(name, levels, scale, seed + n) for n, name in enumerate(KINDS[1:5]))
        return Ensemble.weighted(tuple(members), np.array([0.1, 0.2, 0.3, 0.4]))
    if kind.startswith("warped"):
        numeric = np.flatnonzero(np.equal(levels, 0)).tolist()
        warps = View({numeric[0]: spline(0.3, 0.8), numeric[-1]: spline(-0.5, 1.5)})
        return Warped(example(kind.split()[1], levels, scale, seed + 7), warps)
    bonds = [2, 3, 4, 2, 3, 2][: len(levels) + 1]
    return {
        "train": lambda: train(bonds, levels, scale, 0.25, seed),
        "ring": lambda: ring(bonds[:-1], levels, scale, seed),
        "cp": lambda: cp(11, levels, scale, seed),
        "gmm": lambda: gmm(10, levels, scale, seed=seed),
    }[kind]()


def as_table(distribution, whole=(), step=1.0):
    """The distribution's queries on arrays. A `whole` column counts in units of `step`."""
    levels = distribution.levels.tolist()
    columns = tuple(Column(FLOAT64, levels=tuple(map(float, range(count)))) for count in levels)
    encodings = tuple(
        Encoding(scale=1 / step, step=1.0, coarse=True, penalty=-5.0)
        if j in whole
        else Encoding(count)
        for j, count in enumerate(levels)
    )
    schema = Schema(columns, None, "numpy")
    model = Model(schema, Encoder(encodings), distribution, np.random.default_rng(0))
    return TableDistribution(model, 1, False)


def with_gaps(block, share, seed=0):
    return np.where(np.random.default_rng(seed).random(block.shape) < share, np.nan, block)


def noise(levels, n_rows, gaps=0.0, seed=1):
    """Rows that ignore every distribution."""
    rng = np.random.default_rng(seed)
    cells = [rng.integers(n, size=n_rows) if n else rng.normal(size=n_rows) for n in levels]
    return with_gaps(np.column_stack(cells).astype(float), gaps, seed + 1)


def typical(distribution, n_rows, gaps=0.0, seed=1):
    return with_gaps(distribution.sample(n_rows, np.random.default_rng(seed)), gaps, seed)


def unclosed(ring, n_rows):
    """Rows on the means along paths of a numeric ring, most of which end away from their start."""
    sizes, block = [*ring.bonds, ring.bonds[0]], np.empty((n_rows, len(ring.bonds)))
    states = np.random.default_rng(0).integers(sizes, size=(n_rows, len(sizes)))
    for m, column in enumerate(ring.cores.structure.columns):
        block[:, column] = ring.cores.grids[m][1, states[:, m], states[:, m + 1]]
    return block


def assert_scores_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def _log(chances):
    with np.errstate(divide="ignore"):
        return np.log(chances)


def _columns(cores):
    return zip(cores.grids, cores.structure.columns, cores.structure.layout[:, 3], strict=True)


def log_mass(lows, highs, means, scales):
    """Of normal distributions. Where two tails would cancel, it is a Gauss-Legendre sum."""
    a, b = (lows - means) / scales, (highs - means) / scales
    with np.errstate(all="ignore"):
        near, far = log_ndtr(-np.maximum(a, -b)), log_ndtr(-np.maximum(b, -a))
        half, (nodes, weights) = (highs - lows) / scales / 2, np.polynomial.legendre.leggauss(8)
        inside = norm.logpdf((a + half)[..., None] + half[..., None] * nodes)
        summed = logsumexp(inside, axis=-1, b=weights) + np.log(half)
        return np.where(half * (1 + abs(a)) < 0.1, summed, near + np.log(-np.expm1(far - near)))


def widened(block, levels, widths, seed=0):
    """Lows and highs about a block's numeric cells, each end as far off as one of `widths`."""
    below, above = np.random.default_rng(seed).choice(widths, (2, *block.shape))
    numeric = np.equal(levels, 0)
    return np.where(numeric, block - below, block), np.where(numeric, block + above, block)


def _log_factors(cores, block, highs=None):
    """For each core, the (row, source, target) log weight plus log density."""
    factors = []
    for grid, column, levels in _columns(cores):
        x = block[:, column] if column >= 0 else np.full(len(block), np.nan)
        cells = np.nan_to_num(x if highs is None else np.where(highs[:, column] > x, 0, x))
        if levels:
            logs = _log(grid[1:])[cells.astype(int)]
        else:
            logs = norm.logpdf(cells[:, None, None], grid[1], grid[2])
            if highs is not None and (wide := highs[:, column] > x).any():
                ends = x[wide, None, None], highs[wide, column, None, None]
                logs[wide] = log_mass(*ends, grid[1], grid[2])
        factors.append(_log(grid[0]) + np.where(np.isnan(x)[:, None, None], 0.0, logs))
    return factors


def by_enumeration(chain, block, highs=None):
    """The scores, and the posteriors of the first states and each core's edges, path by path."""
    factors, closed = _log_factors(chain.cores, block, highs), isinstance(chain, Ring)
    sizes = [len(chain.cores.start), *(factor.shape[2] for factor in factors)]
    paths = [p for p in itertools.product(*map(range, sizes)) if p[0] == p[-1] or not closed]
    logs = np.array(
        [
            _log(chain.cores.start[path[0]])
            + sum(factor[:, path[m], path[m + 1]] for m, factor in enumerate(factors))
            for path in paths
        ]
    )
    scores = logsumexp(logs, axis=0)
    edges = [np.zeros(factor.shape) for factor in factors]
    for path, posterior in zip(paths, np.exp(logs - scores), strict=True):
        for m, core in enumerate(edges):
            core[:, path[m], path[m + 1]] += posterior
    return scores, edges[0].sum(axis=2), edges


def _messages(factors, first):
    """(row, ring's first state, state) log messages on each bond."""
    messages = [first[None]]
    for factor in factors:
        messages.append(np.logaddexp.reduce(messages[-1][..., None] + factor[:, None], axis=2))
    return messages


def _forward(chain, block, highs=None):
    factors, start = _log_factors(chain.cores, block, highs), chain.cores.start
    closed = isinstance(chain, Ring)
    ends = _log(np.eye(len(start)) if closed else np.ones((1, factors[-1].shape[2])))
    messages = _messages(factors, _log(np.diag(start) if closed else start[None]))
    return logsumexp(messages[-1] + ends, axis=(1, 2)), factors, messages, ends


def by_recursion(chain, block, highs=None):
    """The same as `by_enumeration`, by forward and backward sums in log space."""
    scores, factors, forward, ends = _forward(chain, block, highs)
    backward = _messages([factor.mT for factor in factors[::-1]], ends)[::-1]
    edges = [
        np.exp(
            np.logaddexp.reduce(forward[m][..., None] + backward[m + 1][:, :, None], axis=1)
            + factor
            - scores[:, None, None]
        )
        for m, factor in enumerate(factors)
    ]
    return scores, edges[0].sum(axis=2), edges


def _patterns(cells):
    """Each pattern of observed cells, with its rows."""
    patterns, labels = np.unique(~np.isnan(cells), axis=0, return_inverse=True)
    return [(seen, labels.ravel() == n) for n, seen in enumerate(patterns)]


def _gaussian_logs(model, block):
    logs, cells = np.zeros((len(block), model.rank)), block[:, model.columns]
    for seen, rows in _patterns(cells):
        for c in range(model.rank if seen.any() else 0):
            # The observed block's Cholesky factor, without squaring the condition.
            root = np.linalg.qr(model.factors[c, seen].T, mode="r").T
            z = solve_triangular(root, (cells[rows] - model.means[c])[:, seen].T, lower=True)
            logs[rows, c] = norm.logpdf(z).sum(axis=0) - np.log(np.abs(np.diag(root))).sum()
    return logs


def by_components(model, block, highs=None):
    """The same for a CP or a full Gaussian mixture."""
    full = isinstance(model, GaussianMixture)
    cores = model.mixture.cores if full else model.cores
    logs = _log(cores.start) + sum(factor[:, :, 0] for factor in _log_factors(cores, block, highs))
    logs = logs + (_gaussian_logs(model, block) if full else 0.0)
    scores = logsumexp(logs, axis=1)
    posteriors = np.exp(logs - scores[:, None])
    return scores, posteriors, [posteriors[:, :, None]] * len(cores.grids)


def log_density(distribution, block):
    if isinstance(distribution, Ensemble):
        logs = [log_density(member, block) for member in distribution.members]
        return logsumexp(logs, axis=0, b=distribution.weights[:, None])
    if isinstance(distribution, Warped):
        warped, jacobian = block.copy(), 0.0
        for j, own in distribution.view.splines.items():
            seen = ~np.isnan(block[:, j])
            warped[seen, j], log_slopes = through(own, block[seen, j])
            jacobian = jacobian + np.bincount(np.flatnonzero(seen), log_slopes, len(block))
        return log_density(distribution.inner, warped) + jacobian
    return (_forward if isinstance(distribution, Train | Ring) else by_components)(
        distribution, block
    )[0]


def core_statistics(cores, block, weights, firsts, edges):
    """The flat statistics, from the posteriors of the first states and of the edges."""
    parts = [weights @ firsts]
    for (_, column, levels), posteriors in zip(_columns(cores), edges, strict=True):
        x, cells = block[:, column], np.nan_to_num(block[:, column])
        values = [x == n for n in range(levels)] if levels else [x == x, cells, cells**2]
        parts += [np.tensordot(weights * value, posteriors, 1).ravel() for value in [1, *values]]
    return np.concatenate(parts)


def gaussian_moments(model, block, shares):
    """Each component's expected [x, 1] [x, 1]', summed over rows with (row, component) shares."""
    cells, d = block[:, model.columns], len(model.columns)
    moments = np.zeros((model.rank, d + 1, d + 1))
    for (seen, rows), c in itertools.product(_patterns(cells), range(model.rank)):
        mean, covariance = model.means[c], model.factors[c] @ model.factors[c].T
        gain = np.linalg.solve(covariance[seen][:, seen], covariance[seen]).T
        x = np.column_stack([mean + (cells[rows] - mean)[:, seen] @ gain.T, np.ones(rows.sum())])
        moments[c] += x.T * shares[rows, c] @ x
        moments[c, :d, :d] += shares[rows, c].sum() * (covariance - gain @ covariance[seen])
    return moments


def replaced(block, column, cells):
    block = block.copy()
    block[:, column] = cells
    return block


def conditional(distribution, block, column, points):
    """The (row, point) density of one column given each row's other cells, as a ratio."""
    rows = replaced(np.repeat(block, len(points), axis=0), column, np.tile(points, len(block)))
    rest = log_density(distribution, replaced(block, column, np.nan))
    return np.exp(log_density(distribution, rows).reshape(len(block), -1) - rest[:, None])


def cell_scores(distribution, block):
    rests = [log_density(distribution, replaced(block, j, np.nan)) for j in range(block.shape[1])]
    return np.where(np.isnan(block), np.nan, (log_density(distribution, block) - rests).T)


def quadrature(count, reach=5.0):
    """Points and weights for the whole line: the trapezoid rule on the asinh scale."""
    u, spacing = np.linspace(-reach, reach, count, retstep=True)
    return np.sinh(u), np.cosh(u) * spacing


def distribution_functions(distribution, block, column):
    """For each row, P(column <= x) given the other cells, as a function of x."""
    points = quadrature(401)[0]
    densities = conditional(distribution, block, column, points)
    return [CubicSpline(points, density).antiderivative() for density in densities]

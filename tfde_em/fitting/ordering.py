"""The order of a chain's columns: dependent columns should be neighbours."""

import numpy as np

from tfde_em.arrays import Floats, Integers
from tfde_em.data.batch import Batch
from tfde_em.encodings.spline import View
from tfde_em.fitting.features import features
from tfde_em.workers import Workers

_MOST_ROWS = 10_000  # these fix a correlation to 0.01
_ORDERED_ROWS = 3000  # a search draws its orders with noise, so it needs fewer
_MOST_STARTS = 300  # of walks, so that the time grows only as the square of the columns
_RIDGE = 1e-6  # for columns that follow from others
_BINS = 6  # of a number: enough to show a bend, with rows in every pair of them
_STRIP = 256  # features in one call of BLAS, which Ctrl-C cannot interrupt
_BLOCK = 200  # columns
_NOISE = 0.2  # in the log of each strength, so that an ensemble's trains differ
_DRAWN_STARTS = 32  # an order with noise need not be the best walk


def associations(batch: Batch, levels: Integers, partial: bool = False) -> Floats:
    """The absolute (partial) correlation of each pair of columns, on the rows that have both.

    With a category it is the root sum of squared canonical correlations, less what chance gives.
    """
    batch = batch[:_MOST_ROWS]
    values, firsts = features(batch, levels)
    seen, weights = ~np.isnan(values), batch.weights
    values = np.where(seen, values, 0.0)
    products = _products(values * weights, values)
    if seen.all():
        variances = squares = np.diag(products)[:, None]
    else:
        present = seen.astype(np.float64)
        sums = _products(values * weights, present)
        means = np.divide(sums, _products(present * weights, present) + 1e-300)
        products -= np.multiply(means, sums.T)
        squares = _products(values * values * weights, present)
        variances = squares - np.multiply(means, sums, out=means)
    # A constant column, whose variance is rounding error at most, depends on nothing.
    scales = np.sqrt(
        np.where(variances > 1e-20 * batch.weight + 1e-12 * squares, variances, np.inf)
    )
    matrix = np.divide(products, scales, out=products)
    np.clip(np.divide(matrix, scales.T, out=matrix), -1.0, 1.0, out=matrix)
    np.fill_diagonal(matrix, 1.0)
    if partial:
        matrix = _precision(matrix)
    return _between_columns(matrix, firsts, len(batch))


def _strips(count: int) -> list[slice]:
    return [slice(first, first + _STRIP) for first in range(0, count, _STRIP)]


def _products(left: Floats, right: Floats) -> Floats:
    products = np.empty((len(left), len(right)))
    for rows in _strips(len(left)):
        for columns in _strips(len(right)):
            products[rows, columns] = left[rows] @ right[columns].T
    return products


def _precision(correlations: Floats) -> Floats:
    """The inverse, under a ridge. Gaps can make the matrix indefinite, and call for a larger."""
    if len(correlations) <= 4 * _STRIP:
        eigenvalues, vectors = np.linalg.eigh(correlations)
        return vectors / (np.maximum(eigenvalues, 0) + _RIDGE - min(eigenvalues[0], 0)) @ vectors.T
    ridge = _RIDGE
    while True:
        try:
            return _inverse(correlations + ridge * np.eye(len(correlations)))
        except np.linalg.LinAlgError:
            ridge *= 30


def _inverse(matrix: Floats) -> Floats:
    """Gauss-Jordan elimination in place, by strips. It refuses an indefinite matrix."""
    strips = _strips(len(matrix))
    for pivot in strips:
        root = np.linalg.inv(np.linalg.cholesky(matrix[pivot, pivot]))
        column = matrix[:, pivot] @ root.T
        matrix[:, pivot] = 0
        matrix[pivot, pivot] = np.eye(len(root))
        row = root @ matrix[pivot]
        for rows in strips:
            matrix[rows] -= column[rows] @ row
        matrix[pivot] = root.T @ row
    return matrix


def _between_columns(matrix: Floats, firsts: Integers, n_rows: int) -> Floats:
    sizes, scales = np.diff(firsts, append=len(matrix)), np.sqrt(np.diag(matrix))
    matrix /= scales
    matrix /= scales[:, None]
    for column in np.flatnonzero(sizes > 1):
        own = slice(firsts[column], firsts[column] + sizes[column])
        eigenvalues, vectors = np.linalg.eigh(matrix[own, own])
        whitener = vectors / np.sqrt(np.maximum(eigenvalues, 0) + _RIDGE)
        matrix[own] = whitener.T @ matrix[own]
        matrix[:, own] = matrix[:, own] @ whitener
    squares = np.empty((len(firsts), len(firsts)))
    across = np.add.reduceat(np.square(matrix, out=matrix), firsts, axis=1)
    for strip in _strips(len(firsts)):
        squares[:, strip] = np.add.reduceat(across[:, strip], firsts, axis=0)
    freedom = np.maximum(sizes - 1, 1)
    return np.sqrt(np.clip(squares - (np.outer(freedom, freedom) - 1) / n_rows, 0.0, None))


def greedy_order(strengths: Floats, closed: bool = False, starts: int = _MOST_STARTS) -> Integers:
    """The paper's Algorithm 1: walk from each column to its strongest unvisited neighbour, and
    keep the walk with the largest sum. A `closed` walk also counts the step back to its start."""
    n_columns = len(strengths)
    walks = np.empty((min(n_columns, starts), n_columns), np.int64)
    index = np.arange(len(walks))
    walks[:, 0] = index * n_columns // len(walks)
    barred = np.zeros(walks.shape)
    for step in range(1, n_columns):
        barred[index, walks[:, step - 1]] = -np.inf
        walks[:, step] = (strengths[walks[:, step - 1]] + barred).argmax(axis=1)
    links = strengths[walks, np.roll(walks, -1, axis=1)]
    # Rounding keeps a walk and its mirror image tied, so that the first wins on any scale.
    return walks[links[:, : None if closed else -1].sum(axis=1).round(6).argmax()]


def binned(batch: Batch, levels: Integers) -> tuple[Batch, Integers]:
    """Numeric columns as categories of equal size, whose dependence need not be linear."""
    batch = batch[:_MOST_ROWS]
    values = batch.values.copy()
    for cells in (values[:, column] for column in np.flatnonzero(levels == 0)):
        if (seen := ~np.isnan(cells)).any():
            edges = np.sort(cells[seen])[np.arange(1, _BINS) * seen.sum() // _BINS]
            cells[seen] = edges.searchsorted(cells[seen])
    return Batch(values, batch.weights, batch.offsets), np.where(levels == 0, _BINS, levels)


class Orders:
    """Good orders for a train, by three measures of dependence.

    A wide table is ordered within blocks of neighbouring columns, so the work grows as its width.
    """

    def __init__(self, batch: Batch, view: View, levels: Integers, workers: Workers) -> None:
        batch, levels = batch[:_ORDERED_ROWS].warped(view), view.levels(levels)
        self._blocks = np.array_split(np.arange(len(levels)), -(-len(levels) // _BLOCK))

        def measured(columns: Integers) -> list[Floats]:
            """Measures that disagree enough to give different orders."""
            part = Batch(batch.values[:, columns], batch.weights, batch.offsets)
            linear = associations(part, levels[columns], partial=len(part) > 5 * len(columns))
            general = associations(*binned(part, levels[columns]))
            return [linear, general, np.sqrt(linear * general)]

        self._strengths = workers.map(measured, self._blocks)

    def best(self) -> list[Integers]:
        """The order that each measure gives."""
        return [
            np.concatenate(
                [
                    columns[greedy_order(strengths, starts=_DRAWN_STARTS)]
                    for columns, strengths in zip(self._blocks, measure, strict=True)
                ]
            )
            for measure in zip(*self._strengths, strict=True)
        ]

    def draw(self, rng: np.random.Generator) -> Integers:
        """An order by one of the measures, with noise, so that an ensemble's trains differ."""
        orders = []
        for columns, measures in zip(self._blocks, self._strengths, strict=True):
            strengths = measures[rng.integers(len(measures))]
            noise = rng.normal(0, _NOISE, strengths.shape)
            walk = greedy_order(strengths * np.exp(noise + noise.T), starts=_DRAWN_STARTS)
            orders.append(columns[walk])
        return np.concatenate(orders)

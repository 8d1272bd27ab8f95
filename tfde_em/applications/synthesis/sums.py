"""Columns that are a sum of others, or any exact linear function of them."""

from dataclasses import dataclass

import numpy as np

from tfde_em import io
from tfde_em.applications.synthesis.evidence import shares, unbroken
from tfde_em.applications.synthesis.flagged import FlaggedTable
from tfde_em.applications.synthesis.steps import Step
from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.data.evidence import observed, threshold

_SPARE_ROWS = 10  # beyond the number of coefficients
_MOST_SOLVED = 1000  # columns
_MOST_PAIRED = 120  # columns among which every sum of two is tried, if there are gaps
_MOST_TERMS = 100  # each sum is fitted anew, which is slow in a wide table of low rank
_EXACT = 1e-6  # the residual of a standardised column that counts as none


@dataclass(frozen=True, eq=False)
class Sum(Step):
    """The column is `constant` plus the `terms`, each times its factor."""

    terms: tuple[int, ...]
    factors: Floats
    constant: float

    def check(self) -> None:
        io.checked_floats(self.factors, "factors", len(self.terms))

    @property
    def parents(self) -> tuple[int, ...]:
        return self.terms

    def total(self, block: Floats) -> Floats:
        return self.constant + (block[:, self.terms] * self.factors).sum(axis=1)

    def compute(self, block: Floats, cells: FlaggedTable) -> Floats:
        return cells.snap(self.column, self.total(block))

    def broken(self, block: Floats, cells: FlaggedTable) -> Booleans:
        size = abs(self.constant) + np.abs(block[:, self.terms] * self.factors).sum(axis=1)
        storages = {cells.columns[j].dtype.storage for j in (self.column, *self.terms)}
        noise = 3e-7 if "float32" in storages else 1e-11
        return np.abs(block[:, self.column] - self.total(block)) > noise * size

    def solved_for(self, term: int) -> "Sum":
        """The same relation, with one of the terms on the left."""
        index = self.terms.index(term)
        factors, own = self.factors.copy(), self.factors[index]
        factors[index] = -1.0
        terms = tuple(self.column if j == term else j for j in self.terms)
        return Sum(term, terms, -factors / own, -self.constant / own)

    def words(self, cells: FlaggedTable) -> str:
        names = list(map(cells.name, self.terms))
        if any(cells.columns[j].is_time for j in (self.column, *self.terms)):
            return f"{cells.name(self.column)} is determined by {' and '.join(names)}"
        parts = [
            (factor, name if f"{abs(factor):.6g}" == "1" else f"{abs(factor):.6g} * {name}")
            for factor, name in zip(self.factors.tolist(), names, strict=True)
        ]
        parts += [(self.constant, f"{abs(self.constant):.6g}")] * bool(self.constant)
        parts.sort(key=lambda part: part[0] < 0)
        text = " ".join(f"{'-' if factor < 0 else '+'} {part}" for factor, part in parts)
        return f"{cells.name(self.column)} = {text.removeprefix('+ ')}"


io.register("Sum", Sum, Sum.check)


def find_sums(block: Floats, cells: FlaggedTable) -> list[Sum]:
    """Each has a different column on the left: the total, where there is one."""
    numeric = [j for j in np.flatnonzero(cells.schema.levels == 0).tolist() if _varies(block[:, j])]
    gappy = np.isnan(block[:, numeric]).any()
    searches = (
        [_of_two, linear_relations]
        if gappy and len(numeric) <= _MOST_PAIRED
        else [linear_relations]
    )
    found: dict[int, Sum] = {}
    for search in searches:
        for rule in search(block, [j for j in numeric if j not in found]):
            if rule.column not in found and _is_proven(rule, block, cells, len(numeric)):
                found[rule.column] = rule
    return list(found.values())


def _varies(column: Floats) -> bool:
    own = observed(column)
    return len(own) > _SPARE_ROWS and bool(np.ptp(own) > 1e-100 and np.abs(own).max() < 1e100)


def _is_proven(rule: Sum, block: Floats, cells: FlaggedTable, n_columns: int) -> bool:
    """Whether it holds, and each of its columns varies too much to fit by chance."""
    columns = [rule.column, *rule.terms]
    values = block[:, columns]
    values = values[~np.isnan(values).any(axis=1)]
    if len(values) < len(columns) + _SPARE_ROWS or rule.broken(block, cells).any():
        return False
    fitted = np.sum(np.abs(rule.factors) != 1) + bool(rule.constant)
    least = threshold(n_columns ** min(len(columns), 3)) + fitted * np.log(len(values))
    return all(-np.log(shares(column)).sum() > least for column in values.T)


def _of_two(block: Floats, columns: list[int]) -> list[Sum]:
    """Every sum of two columns. Unlike `linear_relations`, this needs no complete rows."""
    pairs = np.array(columns)[np.column_stack(np.triu_indices(len(columns), 1))]
    found = []
    for total in columns:
        known = np.flatnonzero(~np.isnan(block[:, total]))[:2000]

        def breaks(
            rows: slice, chosen: Integers, total: int = total, known: Integers = known
        ) -> Booleans:
            part = block[known[rows]]
            one, other = part[:, chosen[:, 0]], part[:, chosen[:, 1]]
            return np.abs(one + other - part[:, [total]]) > 3e-7 * (np.abs(one) + np.abs(other))

        for pair in unbroken(pairs[(pairs != total).all(axis=1)], len(known), breaks).tolist()[:10]:
            found.append(Sum(total, tuple(pair), np.ones(2), 0.0))
    return found


def linear_relations(block: Floats, columns: list[int]) -> list[Sum]:
    """From the complete rows. Columns are taken by rising size, so a total follows its parts."""
    columns = [j for j in columns if _varies(block[:, j])]
    known = ~np.isnan(block[:, columns])
    by_gaps = np.argsort(-known.sum(axis=0), kind="stable")[:_MOST_SOLVED]
    complete = np.logical_and.accumulate(known[:, by_gaps], axis=1)
    count = int(np.sum(complete.sum(axis=0) > np.arange(len(by_gaps)) + _SPARE_ROWS + 1))
    if count < 2:
        return []
    places = np.array(columns)[by_gaps[:count]]
    values = block[np.ix_(np.flatnonzero(complete[:, count - 1])[: 2000 + count], places)]
    order = np.abs(values).mean(axis=0).argsort(kind="stable")
    order = order[np.ptp(values, axis=0)[order] > 0]
    places, values = places[order], values[:, order]
    standard = (values - values.mean(axis=0)) / values.std(axis=0) / np.sqrt(len(values))
    # Gram-Schmidt, keeping each unit vector's coefficients in the columns.
    basis, coefficients = np.zeros(standard.shape[::-1]), np.zeros((len(places),) * 2)
    found = []
    for k, column in enumerate(standard.T):
        weights = np.zeros(k)
        for _ in range(2):
            along = basis[:k] @ column
            column, weights = column - along @ basis[:k], weights + along
        factors = weights @ coefficients[:k, :k]
        if (length := np.linalg.norm(column)) > _EXACT:
            basis[k], coefficients[k, : k + 1] = column / length, np.append(-factors, 1) / length
        elif 0 < len(terms := np.flatnonzero(np.abs(factors) > 10 * _EXACT)) <= _MOST_TERMS:
            terms = terms[places[terms].argsort()]
            found.append(_fitted(int(places[k]), places[terms], values[:, k], values[:, terms]))
    return found


def _fitted(column: int, terms: Integers, own: Floats, parts: Floats) -> Sum:
    scales = parts.std(axis=0)
    standard = (parts - parts.mean(axis=0)) / scales
    factors = np.linalg.lstsq(standard, own - own.mean(), rcond=None)[0] / scales
    factors = np.array([_rounded(factor, 1e-6 * abs(factor)) for factor in factors.tolist()])
    rest = own - parts @ factors
    noise = np.ptp(rest) + 1e-13 * float(np.abs(parts * factors).sum(axis=1).mean())
    constant = float(np.median(rest))
    constant = 0.0 if abs(constant) <= noise else _rounded(constant, noise)
    return Sum(column, tuple(terms.tolist()), factors, constant)


def _rounded(number: float, noise: float) -> float:
    """To four digits, if that changes it by no more than noise."""
    short = float(f"{number:.4g}")
    return short if abs(short - number) <= noise else number

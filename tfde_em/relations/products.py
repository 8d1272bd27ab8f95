"""Columns that are a product or a quotient of others, but for rounding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfde_em import io
from tfde_em.arrays import Booleans, Floats
from tfde_em.data.evidence import observed, threshold
from tfde_em.encodings.nearest import nearest_places
from tfde_em.limits import FEW_VALUES
from tfde_em.relations.base import Limit, Ranges, Relation
from tfde_em.relations.columns import Columns
from tfde_em.relations.evidence import LEAST_ROWS, Witnesses
from tfde_em.relations.regression import Span, sparse_fits

_MOST_TERMS, _HIGHEST_POWER = 4, 3
_MISFIT, _OFF_POWER = 0.1, 0.15  # of a regression in logarithms, which rounding blurs
_NOISE = 5e-7  # of a product's size: that of a few float32 factors


@dataclass(frozen=True, eq=False)
class Product(Relation):
    """The column is `factor` times the `terms`, each to its power, rounded to the column's grid."""

    terms: tuple[int, ...]
    powers: tuple[int, ...]
    factor: float
    truncated: bool = False  # whether it is rounded down

    def check(self) -> None:
        sized = len(self.powers) == len(self.terms) > 0 and 0 < abs(self.factor) < np.inf
        io.require(sized and all(0 < abs(k) <= _HIGHEST_POWER for k in self.powers), "bad powers")

    @property
    def parents(self) -> tuple[int, ...]:
        return self.terms

    def unrounded(self, block: Floats, without: int | None = None) -> Floats:
        found = np.full(len(block), float(self.factor))
        with np.errstate(all="ignore"):
            for j, power in zip(self.terms, self.powers, strict=True):
                found *= 1.0 if j == without else block[:, j] ** power
        return np.where(np.isinf(found), np.nan, found)

    def _shift(self, cells: Columns) -> float:
        """From a product to the middle of those that give the same cell."""
        return self.truncated * cells.encodings[self.column].step * (0.5 - 1e-9)

    def compute(self, block: Floats, cells: Columns) -> Floats:
        found = cells.snap(self.column, self.unrounded(block) - self._shift(cells))
        if len(listed := cells.encodings[self.column].values):  # as the table writes them
            near = listed[nearest_places(listed, found)]
            found = np.where(np.abs(found - near) <= _NOISE * np.abs(near), near, found)
        return found

    def solved_for(self, term: int) -> "Product":
        """With a term of power 1 or -1 on the left."""
        own = self.powers[self.terms.index(term)]
        terms = tuple(self.column if j == term else j for j in self.terms)
        pairs = zip(self.terms, self.powers, strict=True)
        powers = tuple(own if j == term else -own * power for j, power in pairs)
        return Product(term, terms, powers, self.factor**-own)

    def broken(self, block: Floats, cells: Columns) -> Booleans:
        own, half = block[:, self.column], cells.encodings[self.column].step / 2
        misses = np.abs(self.unrounded(block) - self._shift(cells) - own)
        return misses > half + _NOISE * np.abs(own)

    def _term_limits(self, ranges: Ranges, cells: Columns) -> Iterator[Limit]:
        half = cells.encodings[self.column].step / 2 * (1 - 1e-6)
        own = np.array([ranges.lows[:, self.column] - half, ranges.highs[:, self.column] + half])
        own = np.where(np.isnan(own), [[-np.inf], [np.inf]], own + self._shift(cells))
        for j, power in zip(self.terms, self.powers, strict=True):
            if abs(power) == 1 or cells.encodings[j].covered[0] >= 0 or cells.encodings[j].low >= 0:
                with np.errstate(all="ignore"):
                    ends = own / self.unrounded(ranges.known, j)
                    ends = np.sort((ends if abs(power) == 1 else ends.clip(0)) ** (1 / power), 0)
                # A quotient that may be 0 sets no limit to its divisor.
                endless = np.isnan(ends).any(axis=0) | ((power < 0) & (own[0] <= 0) & (own[1] >= 0))
                low, high = np.where(endless | np.isinf(ends), np.nan, ends)
                yield j, low, high

    def limits(self, ranges: Ranges, cells: Columns) -> Iterator[Limit]:
        yield from super().limits(ranges, cells)
        yield from self._term_limits(ranges, cells)

    def rules_out(self, block: Floats, cells: Columns) -> Booleans:
        found = self.broken(block, cells)
        for j, low, high in self._term_limits(Ranges(block, block, block), cells):
            trial = block.copy(order="F")
            trial[:, j] = cells.snap(j, (low + high) / 2)
            fails = self.broken(trial, cells) | ~cells.allows(j, trial[:, j])
            found |= fails & np.isnan(block[:, j]) & ~np.isnan(low)
        return found

    def formula(self, cells: Columns) -> str:
        pairs = sorted(zip(self.powers, self.terms, strict=True), key=lambda pair: pair[0] < 0)
        text = "" if self.factor == 1 and pairs[0][0] > 0 else f"{self.factor:.10g}"
        for power, j in pairs:
            text += (" * " if power > 0 else " / ") * bool(text) + cells.name(j)
            text += f"^{abs(power)}" * (abs(power) > 1)
        return text + ", rounded down" * self.truncated

    @classmethod
    def find(cls, rows: Witnesses, columns: Sequence[int]) -> list["Product"]:
        """None follows from the others. The most finely written column is on the left."""
        block, cells = rows.block, rows.cells
        columns = [j for j in columns if not cells.kind(j).is_time]
        sizes = np.abs(block[:, columns])
        logs = np.log(np.where((sizes > 1e-30) & (sizes < 1e30), sizes, np.nan))
        equations: dict[frozenset[int], dict[int, int]] = {}
        for fit in sparse_fits(logs, _MOST_TERMS, _MISFIT):
            powers = np.rint(fit.factors).astype(np.int64)
            if np.abs(powers - fit.factors).max() < _OFF_POWER and powers.any():
                own = {columns[j]: k for j, k in zip(fit.terms, powers.tolist(), strict=True) if k}
                own[columns[fit.column]] = -1
                if max(map(abs, own.values())) <= _HIGHEST_POWER:
                    equations.setdefault(frozenset(own), own)
        found, span = dict[int, Product](), Span(block.shape[1])
        for equation in sorted(equations.values(), key=len):
            named, vector = tuple(equation), np.array(list(equation.values()), np.float64)
            if span.holds(named, vector):
                continue
            lefts = [j for j, power in equation.items() if abs(power) == 1 and j not in found]
            if rows.slack:  # a coarse count is nearly the quotient of anything close to it
                lefts = [j for j in lefts if len(rows.counts[j]) > FEW_VALUES]
            for j in sorted(lefts, key=lambda j: (_coarseness(rows, j), equation[j] > 0, -j)):
                terms = tuple(sorted(equation.keys() - {j}))
                bare = Product(j, terms, tuple(-equation[k] * equation[j] for k in terms), 1.0)
                least = threshold(len(columns) ** min(len(named), 3)) + np.log(len(block))
                rule = next(filter(rows.hold, _variants(bare, rows, columns)), None)
                if rule and rows.surprise(rule) > least:
                    found[j] = rule
                    span.add(named, vector)
                    break
        return list(found.values())


io.register("Product", Product, Product.check)


def _coarseness(rows: Witnesses, j: int) -> float:
    return rows.cells.encodings[j].step / float(np.abs(observed(rows.block[:, j])).mean())


def _variants(bare: Product, rows: Witnesses, columns: list[int]) -> Iterator[Product]:
    """With the factors that the rows suggest, from the roundest on."""
    block = rows.block
    own, product = block[:, bare.column], bare.unrounded(block)
    usable = np.flatnonzero(np.abs(product * own) > 0)
    if len(usable) < LEAST_ROWS:
        return
    # In logarithms a dummy leaves no trace, as the rows where it is 0 are lost.
    if (zeros := (own == 0) & (np.abs(product) > 0)).sum() >= LEAST_ROWS:
        off = np.mean(block[zeros][:200, columns] == 0, axis=0)
        on = np.mean(block[usable[:200]][:, columns] == 1, axis=0)
        if (fits := np.minimum(off, on)).max() > 0.5:
            dummy = columns[fits.argmax()]
            bare = replace(bare, terms=(*bare.terms, dummy), powers=(*bare.powers, 1))
    largest = usable[np.abs(product[usable]).argsort()[len(usable) * 3 // 4 :]]
    step = rows.cells.encodings[bare.column].step
    for digits in range(1, 8):
        for truncated in (False, True)[: 1 + bool(step)]:
            ratio = np.median((own[largest] + truncated * step / 2) / product[largest])
            if factor := float(f"{ratio:.{digits}g}"):
                yield replace(bare, factor=factor, truncated=truncated)

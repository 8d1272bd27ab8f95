"""How synthetic rows compare with real ones."""

import html
import itertools
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from tfde_em.analysis.summary import Summary
from tfde_em.applications.synthesis.evidence import ranks
from tfde_em.applications.synthesis.flagged import FlaggedTable
from tfde_em.arrays import Floats, Integers

_PAIR_BINS = 8  # of each column, so that a pair's table has rows in most of its cells
_DEALS = 5  # random splits of the pooled rows, which show the distance by chance
_MOST_PAIRED = 60  # columns
_MOST_SHOWN = 10  # pairs
_MOST_QUERIES, _MOST_COMPARED = 3000, 5e8  # rows whose nearest real row is sought, and cells
_NEAR_SHARE = 0.05  # of the real rows, whose distance to another counts as close


class Report(dict[str, Any]):
    """The summaries "columns", "pairs" and "rules", "closeness" and the "identifiers"."""

    def _tables(self) -> list[Summary]:
        return [part for part in self.values() if isinstance(part, Summary) and part]

    def _verdict(self) -> list[str]:
        lines = [f"Closeness to the real rows: {self['closeness']:.2f} (well over 1 means copying)"]
        if names := ", ".join(map(repr, self["identifiers"])):
            lines.append(f"Identifiers, which get fresh values and are not compared: {names}")
        return lines

    def __repr__(self) -> str:
        return "\n\n".join([*map(repr, self._tables()), "\n".join(self._verdict())])

    def _repr_html_(self) -> str:
        tables = "".join(table._repr_html_() for table in self._tables())  # noqa: SLF001
        return tables + "".join(f"<p>{html.escape(line)}</p>" for line in self._verdict())


def compare(
    cells: FlaggedTable, real: Floats, draws: Floats, rules: Mapping[str, tuple[float, float]]
) -> Report:
    """Of two shuffled blocks. `rules` has the share of each block that keeps each rule."""
    fresh = [label for label in cells.schema.all_labels if label in cells.identifiers.labels]
    labels = {j: label for j, label in enumerate(cells.schema.labels) if label not in fresh}
    both, is_real = np.concatenate([real, draws]), np.arange(len(real) + len(draws)) < len(real)
    # The same numbers of rows, dealt at random, differ by chance alone.
    deals = np.random.default_rng(0).permuted(np.tile(is_real, (_DEALS, 1)), axis=1)

    def distances(codes: Integers, ordered: bool = False) -> dict[str, float]:
        own, *dealt = (distance(codes, side, ordered) for side in (is_real, *deals))
        return {"distance": own, "by chance": float(np.mean(dealt))}

    columns: dict[Hashable, dict[str, float]] = {}
    for j, label in labels.items():
        own, ordered = both[:, j], not cells.columns[j].levels
        codes = np.unique(own, return_inverse=True)[1]
        columns[label] = distances(codes, ordered)
        gaps = both[:, cells.flags[j]] if j in cells.flags else np.isnan(own) & ordered
        columns[label] |= {"real gaps": gaps[is_real].mean(), "drawn gaps": gaps[~is_real].mean()}
    bins = {j: _binned(both[:, j], cells.columns[j].levels) for j in list(labels)[:_MOST_PAIRED]}
    pairs = {}
    for j, k in itertools.combinations([j for j in bins if np.ptp(bins[j])], 2):
        codes = bins[j] * (_PAIR_BINS + 1) + bins[k]
        pairs[labels[j], labels[k]] = distances(codes)
    worst = sorted(pairs, key=lambda pair: pairs[pair]["by chance"] - pairs[pair]["distance"])
    shown = {f"{one}, {other}": pairs[one, other] for one, other in worst[:_MOST_SHOWN]}
    kept = {rule: {"real": shares[0], "drawn": shares[1]} for rule, shares in rules.items()}
    lines = [shares | {"rule": rule} for rule, shares in kept.items()]
    compared = list(labels)
    return Report(
        columns=Summary(columns, "Columns", _rounded(columns)),
        pairs=Summary(pairs, f"The {len(shown)} worst of {len(pairs)} pairs", _rounded(shown)),
        rules=Summary(kept, "The share of rows that keep each rule", dict(enumerate(lines, 1))),
        closeness=_closeness(both[:, compared], len(real), cells.schema.levels[compared] > 0),
        identifiers=fresh,
    )


def _rounded(rows: Mapping[Any, Mapping[str, float]]) -> dict[Any, dict[str, float]]:
    return {name: {key: round(v, 3) for key, v in row.items()} for name, row in rows.items()}


def distance(codes: Integers, side: np.ndarray, ordered: bool = False) -> float:
    """The largest difference in the share of any set of codes; if `ordered`, of the first few."""
    excess = np.bincount(codes, np.where(side, 1 / side.sum(), -1 / np.sum(~side)))
    return float(np.abs(excess.cumsum()).max() if ordered else np.abs(excess).sum() / 2)


def _binned(values: Floats, levels: tuple[Any, ...]) -> Integers:
    """A number's quantile bin, or a category's rank with the rare ones merged. Gaps come last."""
    known = ~np.isnan(values)
    bins = np.full(len(values), _PAIR_BINS)
    if levels:
        codes = values[known].astype(int)
        bins[known] = (-np.bincount(codes)).argsort().argsort().clip(max=_PAIR_BINS - 1)[codes]
    else:
        bins[known] = ranks(values[known]) * _PAIR_BINS // known.sum()
    return bins


def _closeness(both: Floats, n_real: int, categorical: np.ndarray) -> float:
    """How often a draw is as near a real row as the nearest 5% of real rows are to another."""
    from scipy.spatial.distance import cdist

    if n_real < 2 or not both.shape[1]:
        return np.nan
    numbers, codes = both[:, ~categorical], np.nan_to_num(both[:, categorical], nan=-1)
    low, high = np.fmin.reduce(numbers[:n_real]), np.fmax.reduce(numbers[:n_real])
    numbers = np.nan_to_num((numbers - low) / np.where(high > low, high - low, 1), nan=-1)
    count = int(np.clip(_MOST_COMPARED / n_real / both.shape[1], 200, _MOST_QUERIES))

    def nearest(rows: Integers) -> Floats:
        distances = np.zeros((len(rows), n_real))
        if numbers.shape[1]:
            distances += cdist(numbers[rows], numbers[:n_real], "cityblock")
        if codes.shape[1]:
            distances += 2 * codes.shape[1] * cdist(codes[rows], codes[:n_real], "hamming")
        own = np.flatnonzero(rows < n_real)
        distances[own, rows[own]] = np.inf
        return distances.min(axis=1)

    def in_batches(rows: Integers) -> Floats:
        n_batches = min(len(rows), 1 + (len(rows) * n_real >> 21))
        return np.concatenate([nearest(batch) for batch in np.array_split(rows, n_batches)])

    fresh, drawn = (in_batches(rows[:count]) for rows in np.split(np.arange(len(both)), [n_real]))
    near = np.quantile(fresh, _NEAR_SHARE) + 1e-12
    return float(np.mean(drawn <= near) / np.mean(fresh <= near))

"""The same regressions on real and on synthetic rows."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from tfde_em.applications.synthesis.flagged import FlaggedTable
from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.data.evidence import observed
from tfde_em.data.histories import Histories
from tfde_em.relations.evidence import LEAST_ROWS

_MOST_PREDICTORS, _MOST_LEVELS = 8, 5  # of a regression; of a category, beside its commonest
_LEAST_OWN = 1e-3  # of a term's variance, that the other terms must leave unexplained
_CLEAR, _OFF = 3.0, 2.0  # standard errors, from which an effect is clear, and a coefficient is off

Coefficients = dict[tuple[Hashable, Hashable], dict[str, float]]


class _Term(NamedTuple):
    name: Hashable
    column: int
    scale: float  # its standard deviation, in the table's units
    real: Floats  # standardised
    drawn: Floats


def compare_regressions(
    cells: FlaggedTable, columns: list[int], real: Floats, weights: Floats, draws: Floats
) -> Coefficients:
    """Each column on the terms that predict it best, by least squares on the complete rows."""
    terms = [term for j in columns for term in _terms(cells, j, real[:, j], draws[:, j])]
    if len(terms) < 2:
        return {}
    ours, theirs = np.array([t.real for t in terms]).T, np.array([t.drawn for t in terms]).T
    owners, known = np.array([t.column for t in terms]), ~np.isnan(ours)
    filled = np.nan_to_num(ours)
    products, found = filled.T @ filled, {}
    subjects = [cells.histories(block).subjects for block in (real, draws)]
    fewer = max(len(real) / len(draws), 1) ** 0.5
    for y in np.unique(owners, return_index=True)[1].tolist():
        used = [y, *_predictors(ours, known, products, y, owners != owners[y])]
        if len(used) < 2:
            continue
        slopes, errors = _least_squares(ours[:, used], weights, subjects[0])
        drawn, noises = _least_squares(theirs[:, used], np.ones(len(theirs)), subjects[1])
        # Draws that are noisier than as many real rows must not hide a fault.
        misses = (drawn - slopes) / (np.hypot(errors, np.minimum(noises, fewer * errors)) + 1e-12)
        figures = np.array([slopes, drawn, errors, misses]).T.tolist()
        for x, (slope, other, error, miss) in zip(used[1:], figures, strict=True):
            unit = float(terms[y].scale) / float(terms[x].scale)
            found[terms[y].name, terms[x].name] = {
                "real": unit * slope,
                "drawn": unit * other,
                "standard error": unit * error,
                "off by": miss,
            }
    return found


def effects_kept(found: Coefficients) -> float:
    """The median share that the draws keep of a clear effect."""
    clear = [row for row in found.values() if abs(row["real"]) > _CLEAR * row["standard error"]]
    return float(np.median([row["drawn"] / row["real"] for row in clear])) if clear else np.nan


def share_off(found: Coefficients) -> float:
    return (
        float(np.mean([abs(row["off by"]) > _OFF for row in found.values()])) if found else np.nan
    )


def _terms(cells: FlaggedTable, j: int, real: Floats, drawn: Floats) -> Iterator[_Term]:
    label, levels, encoding = cells.label(j), cells.columns[j].levels, cells.encodings[j]
    if not levels:
        pairs = {label: [(each - encoding.center) / encoding.scale for each in (real, drawn)]}
    else:
        counts = np.bincount(observed(real).astype(np.int64))
        pairs = {
            f"{label} = {levels[code]}": [
                np.where(np.isnan(x), x, x == code) for x in (real, drawn)
            ]
            for code in np.argsort(-counts, kind="stable")[1 : 1 + _MOST_LEVELS]
            if counts[code] >= LEAST_ROWS
        }
    for name, (ours, theirs) in pairs.items():
        if len(seen := observed(ours)) >= LEAST_ROWS and np.ptp(seen):
            mean, spread = seen.mean(), seen.std()
            scale = spread * (1 if levels else encoding.scale)
            yield _Term(name, j, scale, (ours - mean) / spread, (theirs - mean) / spread)


def _predictors(
    terms: Floats, known: Booleans, products: Floats, y: int, allowed: Booleans
) -> list[int]:
    """Forward selection, past terms that cost half of the rows or make the fit all but exact."""
    left, rows, chosen = products.copy(), known[:, y], list[int]()
    least = max(rows.sum() / 2, LEAST_ROWS)
    gains = np.where(allowed, 1.0, 0.0)
    while len(chosen) < min(_MOST_PREDICTORS, least / 5):
        gains = (gains > 0) * left[y] ** 2 / np.maximum(left.diagonal(), 1e-9)
        if not gains[x := int(gains.argmax())] > 0:
            break
        gains[x], both = 0.0, rows & known[:, x]
        if both.sum() >= least and _is_regular(terms[:, [y, *chosen, x]][both]):
            chosen.append(x)
            rows, left = both, left - np.outer(left[x], left[x]) / left[x, x]
    return chosen


def _is_regular(terms: Floats) -> bool:
    return bool(np.linalg.eigvalsh(np.cov(terms.T))[0] > _LEAST_OWN)


def _least_squares(terms: Floats, weights: Floats, subjects: Integers) -> tuple[Floats, Floats]:
    """The slopes of the first term on the others, and standard errors clustered by subject."""
    whole = ~np.isnan(terms).any(axis=1)
    roots = np.sqrt(weights[whole])
    y, design = terms[whole, 0] * roots, terms[whole] * roots[:, None]
    design[:, 0] = roots
    influences = design @ np.linalg.pinv(design.T @ design)
    slopes = y @ influences
    pulls = influences * (y - design @ slopes)[:, None]
    errors = np.linalg.norm(Histories.of(subjects[whole]).sums(pulls), axis=0)
    return slopes[1:], errors[1:]

"""Two cells of a row that changed places."""

import numpy as np

from tfde_em.applications.outliers.cells import CellModel, Findings, Inspected
from tfde_em.applications.outliers.odds import ERROR_RATE
from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.tables.column import UNSEEN, family

_SWAPS = 0.03  # the share of wrong cells that changed places with another
_STILL_ODD = 20.0  # the surprise of a cell that a swap has not put right
_REACH = 30  # columns to either side, with which a cell may have done so


def find_swaps(
    model: CellModel, batch: Inspected, found: Findings, worst: Booleans, odds: Floats
) -> Booleans:
    """The partner of each row's worst cell, if it has one. `found` and the rows' `odds` follow.

    Two odd cells are tried even if neither is suspect, as each may belong in the other column.
    """
    raw, folds, columns = batch.raw, batch.folds, worst.argmax(axis=1)
    suspect = odds >= 0
    tried = np.flatnonzero(suspect | (np.sum(~np.isnan(found.suggestions), axis=1) > 1))
    partners = np.zeros(worst.shape, bool)
    if not len(tried):
        return partners
    # To beat: the row with its one suspect mended, or else the row as it stands.
    mended = np.where(worst & suspect[:, None], found.suggestions, raw)[tried]
    best = np.zeros(len(raw))
    best[tried] = model.log_fit(mended, folds[tried]) - np.log(ERROR_RATE) * ~suspect[tried]
    rivals = best = best - np.log(_SWAPS / raw.shape[1])
    others, swapped = np.full(len(raw), -1), raw.copy()
    for j in np.unique(columns[tried]).tolist():
        rows, ks, trial = _trials(model, batch, tried[columns[tried] == j], j)
        fits = model.log_fit(trial, folds[rows])
        best = np.maximum(best, _highest(rows, fits, len(raw)))
        won = np.flatnonzero((fits == best[rows]) & (fits > rivals[rows]))
        others[rows[won]], swapped[rows[won]] = ks[won], trial[won]
    rows = np.flatnonzero(others >= 0)
    pairs = np.column_stack([columns[rows], others[rows]])
    # In a row with several wrong cells, an absurd swap can still beat mending just one.
    surprises = np.take_along_axis(model.surprises(swapped[rows], folds[rows]), pairs, axis=1)
    rows, pairs = (each[surprises.max(axis=1) < _STILL_ODD] for each in (rows, pairs))
    partners[rows, others[rows]] = True
    odds[rows] = odds[rows].clip(0) + (best - rivals)[rows]
    found.suggestions[rows[:, None], pairs] = swapped[rows[:, None], pairs]
    found.causes[rows[:, None], pairs] = -1 - pairs[:, ::-1]
    return partners


def _highest(rows: Integers, values: Floats, n_rows: int) -> Floats:
    found = np.full(n_rows, -np.inf)
    np.maximum.at(found, rows, values)
    return found


def _trials(
    model: CellModel, batch: Inspected, rows: Integers, j: int
) -> tuple[Integers, Integers, Floats]:
    """Rows, each with its cell `j` swapped with another, and that other's column."""
    columns = model.relations.cells.columns
    kinds = ["levels" if each.levels else family(each.dtype) for each in columns]
    near = range(max(j - _REACH, 0), min(j + _REACH + 1, len(columns)))
    others = [k for k in near if k != j and kinds[k] == kinds[j]]
    trial = np.tile(batch.raw[rows], (len(others), 1, 1))
    for own, k in zip(trial, others, strict=True):
        own[:, j], own[:, k] = _moved(model, batch, rows, k, j), _moved(model, batch, rows, j, k)
    trial = model.novelty.snapped(trial.reshape(-1, len(columns)))
    ks, rows = np.array(others, np.int64).repeat(len(rows)), np.tile(rows, len(others))
    before = batch.raw[rows]
    kept = (trial[:, j] != before[:, j]) & ~np.isnan(batch.raw[rows, ks])
    kept &= ~(model.novelty.surprises(trial) > model.novelty.surprises(before)).any(axis=1)
    return rows[kept], ks[kept], trial[kept]


def _moved(model: CellModel, batch: Inspected, rows: Integers, source: int, j: int) -> Floats:
    """The cells of column `source`, as they would stand in column `j`."""
    cells, own = model.relations.cells, batch.raw[rows, source]
    if cells.columns[j].levels:
        labels = batch.labels(cells.columns[source], rows, source)
        return np.array([cells.schema.codes[j].get(label, UNSEEN) for label in labels], np.float64)
    return cells.converted(own, source, j) if cells.columns[j].is_time else own

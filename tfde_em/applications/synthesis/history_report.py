"""How synthetic histories compare with real ones."""

from collections.abc import Hashable, Mapping

import numpy as np

from tfde_em.applications.synthesis.flagged import FlaggedTable
from tfde_em.arrays import Floats
from tfde_em.data.evidence import observed

LAGS = 1, 3  # the second shows whether a column returns to its subject's level
_LEAST_PAIRS = 10  # of rows, for a correlation


def memory(
    cells: FlaggedTable, labels: Mapping[int, Hashable], real: Floats, draws: Floats
) -> dict[Hashable, dict[str, float]]:
    """Each column's rank correlation with its own earlier cells.

    A category counts as whether it has its commonest level.
    """
    from scipy.stats import rankdata

    found: dict[Hashable, dict[str, float]] = {label: {} for label in labels.values()}
    sides = {"real": real, "drawn": draws}
    histories = {name: cells.histories(block) for name, block in sides.items()}
    for j, label in labels.items():
        columns = {name: block[:, j] for name, block in sides.items()}
        if cells.columns[j].levels:
            usual = np.bincount(observed(real[:, j]).astype(np.int64), minlength=1).argmax()
            columns = {name: np.where(np.isnan(x), x, x == usual) for name, x in columns.items()}
        ranks = {name: rankdata(x, nan_policy="omit") for name, x in columns.items()}
        for lag in LAGS:
            for name, own in ranks.items():
                found[label][f"{name}, {lag} back"] = _correlation(
                    own, histories[name].lagged(own, lag)
                )
    return found


def memory_errors(row: Mapping[str, float]) -> Floats:
    return observed(np.abs([row[f"real, {lag} back"] - row[f"drawn, {lag} back"] for lag in LAGS]))


def _correlation(one: Floats, other: Floats) -> float:
    pairs = np.array([one, other])[:, ~np.isnan(one + other)]
    telling = pairs.shape[1] >= _LEAST_PAIRS and np.ptp(pairs, axis=1).all()
    return float(np.corrcoef(pairs)[0, 1]) if telling else np.nan


def ends(cells: FlaggedTable, block: Floats, first: list[int], last: list[int]) -> Floats:
    """A row for each subject: some columns of its first row, and then some of its last."""
    own = cells.histories(block)
    return np.column_stack(
        [block[own.starts][:, first], block[own.starts + own.sizes - 1][:, last]]
    )

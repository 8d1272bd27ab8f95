"""From raw files to splits, as in Papamakarios, Pavlakou and Murray's benchmark.

Published scores depend on every detail here, down to each `ddof` and the order of random draws.
"""

from pathlib import Path

import numpy as np

from tfde_em.datasets.archive import read_frame
from tfde_em.datasets.splits import Floats, Splits, standardise


def power(path: Path) -> Splits:
    """Shuffle the household power readings and blur their ties with noise."""
    rng = np.random.RandomState(42)
    rows = np.load(path)
    rng.shuffle(rows)
    # Active power, voltage, three sub-meters and the minute of the day.
    rows = rows[:, [0, 2, 4, 5, 6, 7]]
    rows[:, 1] += 0.01 * rng.rand(len(rows))
    rows[:, 0] += 0.001 * rng.rand(len(rows))
    rows[:, 2:5] += rng.rand(len(rows), 3)
    return _split_then_standardise(rows)


def gas(path: Path) -> Splits:
    """Keep the gas sensors that do not repeat one another."""
    rows = read_frame(path).drop(columns=["Time", "Meth", "Eth"]).to_numpy(np.float64)
    # Repeatedly dropping the leftmost correlated column removes just those with a later partner.
    redundant = np.triu(np.corrcoef(rows, rowvar=False) > 0.98, k=1).any(axis=1)
    rows = rows[:, ~redundant]
    return standardise(_tail_split(rows), rows, ddof=1)


def hepmass(train_path: Path, test_path: Path) -> Splits:
    """Keep the signal events and their continuous features."""
    rows, test = _read_signal(train_path), _read_signal(test_path)
    # Selecting before scaling gives the same numbers, and never divides by a zero deviation.
    continuous = (rows == rows.min(axis=0)).sum(axis=0) <= 5
    rows, test = rows[:, continuous], test[:, continuous]
    return standardise(Splits(*_cut_last_tenth(rows), test), rows, ddof=1)


def miniboone(path: Path) -> Splits:
    """Split the particle events in their given order."""
    return _split_then_standardise(np.load(path))


def _read_signal(path: Path) -> Floats:
    # A label and 27 features: the test file has a surplus column after them.
    rows = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(28))
    return rows[rows[:, 0] == 1, 1:]


def _cut_last_tenth(rows: Floats) -> tuple[Floats, Floats]:
    cut = len(rows) - len(rows) // 10
    return rows[:cut], rows[cut:]


def _tail_split(rows: Floats) -> Splits:
    rest, test = _cut_last_tenth(rows)
    return Splits(*_cut_last_tenth(rest), test)


def _split_then_standardise(rows: Floats) -> Splits:
    splits = _tail_split(rows)
    return standardise(splits, np.vstack([splits.train, splits.val]))

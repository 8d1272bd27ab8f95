"""Synthetic rows beside sequential trees (CART) and a Gaussian copula, on a folder of CSV tables.

Realism is 2 - 2 AUC of a default XGBoost that tells draws from as many real rows. Closeness over 1
means copying. The rows of each file must be in random order.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.special import ndtr, ndtri
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from xgboost import XGBClassifier

import tfde_em


def as_numbers(*tables):
    """Each table with the same 0/1 columns in place of its categories."""
    joined = pd.get_dummies(pd.concat(tables, keys=range(len(tables))), dtype=float)
    return [joined.loc[key].to_numpy(float) for key in range(len(tables))]


def realism(real, draws):
    rows = np.vstack(as_numbers(real, draws))
    drawn = np.arange(len(rows)) >= len(real)
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    scores = cross_val_score(XGBClassifier(n_jobs=1), rows, drawn, cv=folds, scoring="roc_auc")
    return min(1.0, 2 - 2 * scores.mean())


def closeness(train, fresh, draws):
    """How often a draw is as near a training row as the nearest 5% of fresh rows are."""
    blocks = as_numbers(train, fresh[:3000], draws[:3000])
    low, high = np.nanmin(blocks[0], axis=0), np.nanmax(blocks[0], axis=0)
    known, *others = (
        np.nan_to_num((block - low) / np.where(high > low, high - low, 1), nan=-1)
        for block in blocks
    )
    real, drawn = (
        np.concatenate(
            [
                cdist(block[start : start + 200], known, "cityblock").min(axis=1)
                for start in range(0, len(block), 200)
            ]
        )
        for block in others
    )
    limit = np.quantile(real, 0.05) + 1e-12
    return np.mean(drawn <= limit) / np.mean(real <= limit)


def is_number(column):
    return column.dtype.kind in "iuf"


def sortable(column):
    """Numbers as they are and categories as codes, with gaps below all else."""
    if is_number(column):
        return column.fillna(column.min() - 1).to_numpy(float)
    return pd.factorize(column, sort=True)[0].astype(float)


def take(table, donors):
    return pd.DataFrame({name: table[name].array[donors[name]] for name in table})


def cart(table, n, rng):
    """Each column in turn comes from a random training row in the same leaf of a tree."""
    cells = np.column_stack([sortable(table[name]) for name in table])
    drawn, donors = np.empty((n, cells.shape[1])), {}
    for j, name in enumerate(table):
        rows = rng.integers(len(table), size=n)
        if j:
            kind = DecisionTreeRegressor if is_number(table[name]) else DecisionTreeClassifier
            tree = kind(min_samples_leaf=5, random_state=0).fit(cells[:, :j], cells[:, j])
            leaves, wanted = tree.apply(cells[:, :j]), tree.apply(drawn[:, :j])
            order = leaves.argsort()
            first, stop = (leaves[order].searchsorted(wanted, side) for side in ("left", "right"))
            rows = order[rng.integers(first, stop)]
        drawn[:, j], donors[name] = cells[rows, j], rows
    return take(table, donors)


def copula(table, n, rng):
    """Correlated normal scores, sent through each column's empirical quantiles."""
    size = len(table)
    orders = [np.lexsort((rng.random(size), sortable(table[name]))) for name in table]
    scores = ndtri((np.argsort(orders, axis=1) + 0.5) / size)
    normal = rng.multivariate_normal(np.zeros(len(orders)), np.atleast_2d(np.corrcoef(scores)), n)
    ranks = (ndtr(normal.T) * size).astype(int).clip(max=size - 1)
    return take(table, {name: orders[j][ranks[j]] for j, name in enumerate(table)})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, help="use only the first rows of each table")
    parser.add_argument("--effort", type=float, help="of an AutoDensity, in place of the default")
    parser.add_argument("--methods", nargs="+", default=["Synthesizer", "CART", "copula"])
    parser.add_argument(
        "--papers",
        action="store_true",
        help="fit nine tenths and compare with those same rows, instead of with the other half",
    )
    options = parser.parse_args()

    def ours(table, n, rng):
        density = options.effort and tfde_em.AutoDensity(options.effort)
        return tfde_em.Synthesizer(density, random_state=rng).fit(table).sample(n)

    methods = {"Synthesizer": ours, "CART": cart, "copula": copula}
    if not (paths := sorted(options.folder.glob("*.csv*"))):
        parser.error(f"{options.folder} holds no CSV file")
    print("| Table | Method | Realism | Closeness | Seconds | CPU seconds |\n" + "|---" * 6 + "|")
    results = {name: [] for name in options.methods}
    for path in paths:
        table = pd.read_csv(path, nrows=options.rows)
        cut = len(table) * 9 // 10 if options.papers else len(table) // 2
        train, fresh = table[:cut], table[cut:]
        real = train if options.papers else fresh
        for name, found in results.items():
            start, cpu = time.perf_counter(), time.process_time()
            draws = methods[name](train, len(real), np.random.default_rng(0))
            seconds = time.perf_counter() - start, time.process_time() - cpu
            found.append((realism(real, draws), closeness(train, fresh, draws), *seconds))
            show(path.name.partition(".")[0], name, found[-1])
    for name, found in results.items():
        show("Mean", name, np.mean(found, axis=0))


def show(table, method, figures):
    print(
        "| {} | {} | {:.3f} | {:.2f} | {:.1f} | {:.1f} |".format(table, method, *figures),
        flush=True,
    )


if __name__ == "__main__":
    main()

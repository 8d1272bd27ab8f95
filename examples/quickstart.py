"""Fit a tensor train to a real table, and compare it with scikit-learn on held-out rows."""

import argparse
import sys
import time
import warnings

import numpy as np
import pandas as pd
from sklearn.mixture import GaussianMixture

from tfde_em import AutoDensity, TTDensity

LEAST_ROWS = 20


def read(options):
    if options.csv is None:
        from plotnine.data import diamonds

        return diamonds
    separator = options.sep.replace(r"\t", "\t")
    layout = {"sep": separator, "decimal": options.decimal, "skiprows": options.skip}
    # pandas would only warn as it dropped the cells past the header's last.
    with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
        table = pd.read_csv(
            options.csv, **layout, na_values=options.na, index_col=False, skipinitialspace=True
        )
    table = table.drop(columns=options.drop).dropna(how="all")
    unnamed = table.filter(regex=r"^Unnamed: \d+$")
    if held := list(unnamed.dropna(axis=1, how="all")):
        raise ValueError(f"{held} have no header. Pass --skip for a title, or --drop for an index.")
    return table.drop(columns=list(unnamed))


def comparable_splits(numbers, most_rows):
    """Standardised train, validation and test rows. Noise of one step keeps ties from counting."""
    rng = np.random.default_rng(0)
    X = rng.permutation(numbers.to_numpy(float))
    X += rng.uniform(-0.5, 0.5, X.shape) * [np.diff(np.unique(x)).min() for x in X.T]
    X = X[:most_rows]
    parts = np.split(X, [7 * len(X) // 10, 8 * len(X) // 10])
    return [(part - parts[0].mean(axis=0)) / parts[0].std(axis=0) for part in parts]


def best_gaussian_mixture(train, val):
    sizes = [size for size in (1, 2, 4, 8, 16, 32, 64) if size <= len(train)]
    with warnings.catch_warnings(action="ignore"):
        models = [GaussianMixture(size, random_state=0).fit(train) for size in sizes]
    return max(models, key=lambda model: model.score(val))


def compare(table, most_rows):
    """On the cells that scikit-learn can take: numeric columns, and rows without gaps."""
    numbers = table.select_dtypes("number").dropna()
    numbers = numbers.loc[:, numbers.nunique() > 1]
    if numbers.empty or len(numbers) < LEAST_ROWS:
        print(f"\nA comparison with scikit-learn needs {LEAST_ROWS} complete rows of numbers.")
        return
    train, val, test = comparable_splits(numbers, max(most_rows, LEAST_ROWS))
    AutoDensity(0.01, progress=False).fit(val[:200])  # compiles the other kernels before timing
    fits = {
        "TTDensity": lambda: TTDensity(random_state=0).fit(train, X_val=val),
        "AutoDensity": lambda: AutoDensity(random_state=0).fit(train, X_val=val),
        "scikit-learn GaussianMixture": lambda: best_gaussian_mixture(train, val),
    }
    print(f"\n{numbers.shape[1]} numeric columns; {len(train):,} rows train, {len(test):,} test.")
    print("Each model chooses its size on validation rows. A higher log-likelihood is better.")
    print(f"{'':30}{'held-out log-likelihood':>24}{'fit time':>11}")
    for name, fit in fits.items():
        began = time.perf_counter()
        model = fit()
        seconds = time.perf_counter() - began
        print(f"{name:30}{model.score(test):24.3f}{seconds:9.2f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", nargs="?", help="your own table; by default, 53,940 diamonds")
    parser.add_argument("--rows", type=int, default=20_000, help="the most rows to compare on")
    parser.add_argument("--drop", nargs="+", default=[], help="columns to leave out")
    parser.add_argument("--na", nargs="+", help="further markers of a gap, such as ?")
    parser.add_argument("--sep", default=",", help=r"the separator, such as ; or \t")
    parser.add_argument("--decimal", default=".", help="the decimal mark")
    parser.add_argument("--skip", type=int, default=0, help="lines above the header")
    options = parser.parse_args()
    sys.stdout.reconfigure(errors="backslashreplace")
    try:
        table = read(options)
        print(f"{len(table):,} rows, {table.shape[1]} columns. A first run compiles the kernels.")
        model = TTDensity(random_state=0).fit(table)
    except (OSError, KeyError, TypeError, ValueError, pd.errors.ParserWarning) as error:
        sys.exit(
            f"{options.csv}: {error}\nSee --sep, --skip, --decimal, --na and --drop in --help."
        )
    print(f"\nThree rows drawn from a tensor train of rank {model.rank_}:")
    print(model.sample(3).round(2).to_string(index=False))
    compare(table, options.rows)


if __name__ == "__main__":
    main()

"""Fit a tensor train to a real table, and compare it with scikit-learn on held-out rows."""

import argparse
import csv
import re
import sys
import time
import warnings

import numpy as np
import pandas as pd
from sklearn.mixture import GaussianMixture

from tfde_em import AutoDensity, TTDensity

LEAST_ROWS = 20
UNNAMED = r"^Unnamed: \d+$"


def read(options):
    """The file's table, with numbers as numbers, and codes such as 0007 as text."""
    # pandas would only warn as it dropped the cells past the header's last.
    with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
        table = pd.read_csv(
            options.csv,
            sep=options.sep and options.sep.replace(r"\t", "\t"),  # None finds it in the header
            engine="python",
            encoding=options.encoding,
            skiprows=options.skip,
            na_values=options.na,
            dtype=str,
            index_col=False,
            skipinitialspace=True,
        )
    check_header(table)
    # A first column without a name holds the row labels that pandas and R write.
    unnamed = list(table.filter(regex=UNNAMED))
    table = table.drop(columns=[*options.drop, *unnamed]).dropna(how="all")
    return table.apply(as_numbers, decimal=options.decimal)


def check_header(table):
    header, held = list(table), table.dropna(axis=1, how="all")
    if "\0" in "".join(header):
        raise UnicodeError("its header holds null bytes")
    nameless = [name for name in held.filter(regex=UNNAMED) if name != header[0]]
    # Under a title, the true header stays in few cells, with its separators inside them.
    first_row = " ".join(table.head(1).fillna("").to_numpy().ravel())
    unsplit = header[-1] not in held and re.search(r"\S[,;\t]\S.*\S[,;\t]\S", first_row)
    if nameless or unsplit or (len(header) > 1 and list(held) == header[:1]):
        raise pd.errors.ParserError(f"they were read as the columns {header[:8]}")


def as_numbers(column, decimal):
    if column.str.fullmatch(r"0\d+\s*").any():
        return column
    try:
        return pd.to_numeric(column.str.translate(str.maketrans(decimal + ".", "." + decimal)))
    except ValueError:
        return column


def explain(error):
    if isinstance(error, UnicodeError):
        return f"The text cannot be decoded ({error}). Pass --encoding, such as cp1252 or utf-16."
    if isinstance(error, pd.errors.ParserError | pd.errors.ParserWarning | csv.Error):
        return (
            f"The rows do not fit the header: {error}\nPass --skip for a title or a sep= line "
            "above the header, or --sep if the separator was not found, as with a single column."
        )
    return f"{error}\nSee --na, --decimal, --drop, --sep, and --skip for a title, in --help."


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
    """On the cells that scikit-learn can take: numeric columns, and complete rows."""
    numbers = table.select_dtypes("number").dropna(axis=1, how="all").dropna()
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


def parse(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", nargs="?", help="your own table; by default, 53,940 diamonds")
    parser.add_argument("--rows", type=int, default=20_000, help="the most rows to compare on")
    parser.add_argument("--drop", nargs="+", default=[], help="columns to leave out")
    parser.add_argument("--na", nargs="+", help="further markers of a missing value, such as ?")
    parser.add_argument("--sep", help=r"the separator, such as ; or \t; by default it is found")
    parser.add_argument("--decimal", default=".", choices=".,", help="the decimal mark")
    parser.add_argument("--encoding", default="utf-8-sig", help="such as cp1252 or utf-16")
    parser.add_argument("--skip", type=int, default=0, help="lines above the header")
    return parser.parse_args(arguments)


def main():
    options = parse()
    sys.stdout.reconfigure(errors="backslashreplace")
    warnings.formatwarning = lambda message, *_, **__: f"{message}\n"
    try:
        if options.csv is None:
            from plotnine.data import diamonds as table
        else:
            table = read(options)
        print(f"{len(table):,} rows, {table.shape[1]} columns. A first run compiles the kernels.")
        model = TTDensity(random_state=0).fit(table)
    except (OSError, LookupError, TypeError, ValueError, csv.Error, Warning) as error:
        sys.exit(f"{options.csv}: {explain(error)}")
    print(f"\nThree rows drawn from a tensor train of rank {model.rank_}:")
    print(model.sample(3).to_string(index=False, float_format="{:.6g}".format))
    compare(table, options.rows)


if __name__ == "__main__":
    main()

"""Checks of a model's answers against a table's rows, for sweep.py. Each yields what is wrong."""

import json
import zipfile

import numpy as np
import pandas as pd

import tfde_em

POUNDS = 2.20462262  # in a kilogram
LEAST_DIGITS = 6  # a shorter number would match a rank, a shape or a bound by chance
CLEAR = 0.15  # a difference in shares, or twice this in correlations, that would mislead
DEVIATIONS = 3  # standard errors that chance may add to it


def numbers(table):
    return table.select_dtypes("number").astype(float)


def impossible_rows(model, train, fresh):
    """Fresh numbers in a range to which the model gives probability 0."""
    for name, cells in numbers(fresh[model.columns_]).items():
        seen = np.unique(train[name].dropna())
        new = np.setdiff1d(cells.dropna(), seen)
        ranges = {value: (value, None) for value in new[new > seen[-1]][-1:]}
        ranges |= {value: (None, value) for value in new[new < seen[0]][:1]}
        # Between a few values, the range reaches to the nearer of them.
        for value in new[(seen[0] < new) & (new < seen[-1])] if len(seen) <= 24 else ():
            reach = 0.9 * np.abs(seen - value).min()
            ranges[value] = (value - reach, value + reach)
        on_grid = "in steps of" not in model.model_.column_account(model.columns_.index(name))
        for value, ends in ranges.items():
            # A value between two points of a grid stands for the nearer, so it is not impossible.
            if (on_grid or None in ends) and not model.probability({name: ends}):
                yield f"{name!r} is {value:g} in a fresh row"
                break


def distorted_columns(train, draws):
    """Columns whose shares of values or gaps, or whose tails, are not the rows'."""
    for name, drawn in draws.items():
        real = train[name]
        limit = CLEAR + DEVIATIONS * 0.5 / np.sqrt(max(real.count(), 1))
        if name in numbers(train[[name]]) and real.count() and drawn.count():
            real, drawn = (
                np.sort(real.dropna().astype(float)),
                np.sort(drawn.dropna().astype(float)),
            )
            noise = 1e-6 * np.abs(real)
            below = [each.searchsorted(real + noise, "right") / len(each) for each in (real, drawn)]
            distance, width = np.abs(below[0] - below[1]).max(), np.ptp(real)
            far = np.mean((drawn < real[0] - 3 * width) | (drawn > real[-1] + 3 * width))
            if width and far > 0.002 + 0.1 / len(real):
                yield f"{far:.1%} of {name!r} lies over three ranges past the rows"
        else:
            shares = real.value_counts(normalize=True)[real.value_counts() > 1]
            found = drawn.value_counts(normalize=True).reindex(shares.index, fill_value=0)
            distance = np.abs(shares - found).to_numpy(float).max(initial=0)
        gaps = abs(train[name].isna().mean() - draws[name].isna().mean())
        if distance > limit or gaps > CLEAR / 3 + DEVIATIONS * 0.5 / np.sqrt(len(train)):
            yield f"{name!r} is off by {distance:.2f} in values and {gaps:.2f} in gaps"


def distorted_pairs(train, draws):
    """Pairs of numbers or two-valued columns whose rank correlation is not the rows'."""

    def correlations(table):
        flags = {
            name: (table[name] == train[name].mode()[0]).where(table[name].notna())
            for name in draws
            if train[name].nunique() == 2
        }
        coded = pd.DataFrame({**numbers(table[list(draws)]), **flags}, dtype=float)
        known = coded.notna().to_numpy(float)
        return coded.rank().corr(min_periods=10), known.T @ known

    (real, counts), (drawn, _) = correlations(train), correlations(draws)
    wrong = (real - drawn).abs() > 2 * CLEAR + DEVIATIONS / np.sqrt(counts.clip(1))
    for j, k in np.argwhere(np.triu(wrong.to_numpy(bool)))[:3]:
        yield (
            f"{real.index[j]!r} and {real.index[k]!r} correlate by {drawn.iat[j, k]:.2f}, "
            f"not {real.iat[j, k]:.2f}"
        )


def copied_rows(train, fresh, draws):
    """Draws that equal a training row more often than fresh rows do, beyond chance."""

    def keys(table):
        table = pd.DataFrame({**table[list(draws)], **numbers(table[list(draws)])})
        return pd.util.hash_pandas_object(table.astype(str), index=False)

    ours, theirs = (keys(table).isin(keys(train)).mean() for table in (draws, fresh))
    error = np.sqrt(ours * (1 - ours) * (1 / len(fresh) + 1 / len(train)))
    if ours > theirs + CLEAR / 3 + DEVIATIONS * error:
        yield f"{ours:.0%} of draws equal a training row, and {theirs:.0%} of fresh rows"


def stored_values(path, train, names):
    """Numbers that one row holds, and such texts of the columns `names`, in a saved model."""
    with zipfile.ZipFile(path) as archive:
        arrays = [np.load(archive.open(name)) for name in archive.namelist() if name[-3:] == "npy"]
        text = archive.read("model.json").decode()
    found = [array.ravel() for array in arrays if array.dtype.kind in "fiu"]
    keep = lambda digits: found.append([float(digits)])  # noqa: E731
    json.loads(text, parse_float=keep, parse_int=keep)
    stored = np.concatenate(found)
    for name, cells in numbers(train).items():
        # A value is some other row's too if it stands in another column.
        lone = cells.dropna().drop_duplicates(keep=False)
        short = np.array([float(f"{x:.{LEAST_DIGITS - 1}g}") for x in lone])
        lone = lone[np.abs(short - lone) > 1e-7 * np.abs(short)]
        lone = lone[lone.isin(stored)]
        if lone := [x for x in lone if (numbers(train) == x).any(axis=1).sum() == 1]:
            yield f"{name!r} is {lone[0]!r} in one row"
    for name in names:
        lone = train[name].dropna().drop_duplicates(keep=False)
        others = train.drop(columns=name).select_dtypes(exclude="number").to_numpy().ravel()
        long = {x for x in lone if isinstance(x, str) and len(x) > 8} - {*others, *train}
        if lone := sorted(x for x in long if json.dumps(x) in text):
            yield f"{name!r} is {lone[0]!r} in one row"


def changes_with_unit(train):
    """Columns whose ends or quantiles differ between kilograms and pounds."""
    table = numbers(train).dropna(axis=1, thresh=10)
    table = table.loc[:, table.nunique() > 1]
    if table.empty:
        return
    # One component, since a search would take other turns on the least difference.
    one, other = (
        tfde_em.CPDensity(1, random_state=0, n_jobs=1).fit(table * unit) for unit in (1, POUNDS)
    )
    for name, cells in table.items():
        levels = [0, 0.01, 0.5, 0.99, 1]
        first, second = (
            model.quantile({}, name, levels)[0] / unit
            for model, unit in ((one, 1), (other, POUNDS))
        )
        low, high = cells.min(), cells.max()
        first, second = (each.clip(2 * low - high, 2 * high - low) for each in (first, second))
        if np.abs(first - second).max() > CLEAR * (high - low):
            yield f"{name!r} has the quantiles {first.round(3)}, or {second.round(3)}"

"""Rare conjunctions: a model's probabilities against counting its training rows.

Usage: python examples/benchmarks/events.py FOLDER, where the folder holds CSV files.

Each table is split in two. Events on two to four columns are made from rows that neither half
uses, and kept by the product of their columns' shares among those rows, so that neither method
chooses them. The test half's counts are the truth. The loss is the mean Poisson deviance of those
counts; a perfect estimate would score about 1, from the test rows' own noise.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import xlogy

from tfde_em import AutoDensity

RARE = 1e-4, 1e-2  # the product of an event's shares


def holds(table, event):
    found = np.ones(len(table), bool)
    for column, asked in event.items():
        cells = table[column]
        found &= (cells.isin(asked) if isinstance(asked, list) else cells.between(*asked)).values
    return found


def make_events(rows, known, count, rng):
    """Levels of a random row, and ranges of 5% to 30% of the rows that hold its numbers."""
    events = []
    for _ in range(200 * count):
        row, event = rows.iloc[rng.integers(len(rows))], {}
        for column in rng.choice(rows.columns, rng.integers(2, min(5, rows.shape[1] + 1)), False):
            if column in known:
                event[column] = [row[column]]
            else:
                width = rng.uniform(0.05, 0.3)
                first = np.clip((rows[column] < row[column]).mean() - width * rng.random(), 0, 1)
                ends = rows[column].quantile([first, min(first + width, 1)], "nearest")
                event[column] = tuple(ends.tolist())
        share = np.prod([holds(rows, {column: asked}).mean() for column, asked in event.items()])
        seen = all(event[column][0] in known[column] for column in event.keys() & known.keys())
        if seen and RARE[0] <= share <= RARE[1]:
            events.append(event)
        if len(events) == count:
            break
    return events


def deviance(counts, expected):
    return 2 * np.mean(xlogy(counts, counts / expected) - counts + expected)


def compare(table, n_train, options):
    rng = np.random.default_rng(0)
    table = table.dropna().sample(frac=1, random_state=0)
    spare, half = len(table) // 20, len(table) // 2
    train, test = table[spare:half][:n_train], table[half:]
    model = AutoDensity(options.effort, random_state=0, n_jobs=options.jobs, progress=False)
    model.fit(train)
    events = make_events(table[:spare][model.columns_], model.categories_, options.events, rng)
    truth, counts = (np.array([holds(rows, e).sum() for e in events]) for rows in (test, train))
    # Half a row is added to each count, or an event that no training row holds would be infinitely
    # surprising. The model gets no such help.
    estimates = [(counts + 0.5) / (len(train) + 1), np.array(list(map(model.probability, events)))]
    counting, ours = (deviance(truth, np.maximum(p, 1e-300) * len(test)) for p in estimates)
    errors = [np.abs(p * len(test) - truth) for p in estimates]
    return (
        f"{len(train):,} | {len(events)} | {np.median(truth / len(test)):.2%} | {counting:.1f} | "
        f"{ours:.1f} | {np.mean(errors[1] < errors[0]):.0%}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of .csv or .csv.gz files")
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 10_000], help="to train on")
    parser.add_argument("--events", type=int, default=500)
    parser.add_argument("--effort", type=float, default=1.0)
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    if not (paths := sorted(options.folder.glob("*.csv*"))):
        parser.error(f"{options.folder} holds no CSV file.")
    print(
        "| Table | Training rows | Events | Median probability | Deviance: counting "
        "| Deviance: model | Model is nearer |\n|---|---|---|---|---|---|---|"
    )
    for path in paths:
        table = pd.read_csv(path)
        for n_train in options.rows:
            print(f"| {path.name.split('.')[0]} | {compare(table, n_train, options)} |", flush=True)


if __name__ == "__main__":
    main()

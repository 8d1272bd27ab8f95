"""Timing, made-up tables and printed rows for the benchmarks."""

import inspect
import os
import pickle
import re
import subprocess
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np


def best_time(function, seconds=0.4, least=2):
    """The shortest of several runs, after one that compiles and warms the caches."""
    began = time.perf_counter()
    function()
    first = time.perf_counter() - began
    times = []
    while len(times) < (least if first < 2 else 1) or sum(times) < seconds:
        began = time.perf_counter()
        function()
        times.append(time.perf_counter() - began)
    return min(times)


def once(function):
    """A function's result and its time."""
    began = time.perf_counter()
    return function(), time.perf_counter() - began


def pass_times(*jobs, rounds=4):
    """One more pass through `fit` for each (make, X, passes): a long fit less a short one.

    The jobs take turns, so that a busy moment on the machine favours none of them.
    """
    fits = [(make, X, n) for make, X, passes in jobs for n in (1, 1 + passes)]
    with warnings.catch_warnings(action="ignore"):  # scikit-learn warns that it stopped early
        times = [[once(partial(make(n).fit, X))[1] for make, X, n in fits] for _ in range(rounds)]
    short, long = np.min(times, axis=0).reshape(-1, 2).T
    return (long - short) / [passes for _, _, passes in jobs]


def exp_time():
    """Seconds for one float32 `np.exp`, on values that stay in the cache."""
    values = np.random.default_rng(0).uniform(-20, 0, 8192).astype(np.float32)
    out = np.empty_like(values)
    return best_time(lambda: [np.exp(values, out=out) for _ in range(200)]) / (200 * len(values))


def in_new_process(function, *arguments, environment=None):
    """The result of a benchmark's function, run with some environment variables changed."""
    script = Path(inspect.getfile(function)).resolve()
    job = f"import pickle, sys; from {script.stem} import {function.__name__} as job; "
    job += "pickle.dump(job(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)"
    done = subprocess.run(
        [sys.executable, "-c", job],
        input=pickle.dumps(arguments),
        stdout=subprocess.PIPE,
        cwd=script.parent,
        env=os.environ | (environment or {}),
        check=True,
    )
    return pickle.loads(done.stdout)


def megabytes(field):
    """A field of Linux's account of this process's memory. NaN on other systems."""
    if sys.platform != "linux":
        return np.nan
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def clustered(n_rows, n_columns, seed=0, n_clusters=12):
    """Overlapping clusters of correlated, skewed columns."""
    rng = np.random.default_rng(seed)
    hidden = rng.normal(size=(n_clusters, 3))[rng.integers(n_clusters, size=n_rows)] * 2
    hidden += rng.normal(size=(n_rows, 3)) * 0.7
    X = hidden @ rng.normal(size=(3, n_columns))
    for column in X.T:
        column += rng.gamma(3, 0.4, n_rows)
    return X


def as_recorded(X):
    """The columns as real tables hold them: rounded, counted, often zero, rated, or untouched."""
    kinds = (
        lambda z: np.round(20 + 5 * z, 1),
        lambda z: np.floor(np.exp(1 + z)),
        lambda z: np.where(z < 0, 0, np.round(100 * np.exp(z), 2)),
        lambda z: np.clip(np.round(3.5 + z), 1, 5),
        lambda z: z,
    )
    columns = ((X - X.mean(axis=0)) / X.std(axis=0)).T
    return np.column_stack([kinds[j % len(kinds)](z) for j, z in enumerate(columns)])


def random_walks(n_subjects):
    """A panel of six visits for each subject, as columns by name."""
    steps = np.random.default_rng(0).normal(size=(n_subjects, 6, 3))
    walks = steps.cumsum(axis=1).reshape(-1, 3).round(2)
    subjects, visits = np.divmod(np.arange(len(walks)), 6)
    return dict(zip("abc", walks.T, strict=True), id=subjects, visit=visits)


def scaled_effort(scale):
    """AutoDensity's effort in a run that `--scale` shortens."""
    return min(1.0, max(0.02, scale))


def with_gaps(X, share=0.2, seed=1):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def as_levels(X, count):
    """Each column cut into `count` categories of equal size."""
    return np.floor(X.argsort(axis=0).argsort(axis=0) * count / len(X))


def seconds(value):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)):
        if value >= size or unit == "ns":
            return f"{value / size:.3g} {unit}"


def row(*cells):
    """One line of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def tally(ratios):
    """Print how many of some times-as-fast ratios are under 2."""
    slow = sum(not ratio >= 2 for ratio in ratios)
    print(f"\n{slow} of {len(ratios)} comparisons with a peer are under twice as fast.")


def run_sections(sections, names):
    """Run the sections that are named, or all of them."""
    known = {section.__name__: section for section in sections}
    if unknown := set(names) - set(known):
        sys.exit(f"Unknown section {unknown.pop()!r}. Choose from {', '.join(known)}.")
    for name in names or known:
        known[name]()

"""Time, memory and fit on a table on disk that is sorted by one column. Linux only.

python examples/benchmarks/memory.py [--rows 15000000] [--folder PATH]

Memory is the process's own (RssAnon) at its peak, which leaves out the mapped file, less
the result.
"""

import argparse
import tempfile
import threading
from pathlib import Path

import numpy as np
from measure import clustered, heading, in_new_process, megabytes, once, row, seconds

import tfde_em

N_TEST = 50_000


def write(folder, n_rows):
    X = clustered(n_rows + N_TEST, 6)
    test, X = X[:N_TEST], X[N_TEST:]
    np.save(folder / "test.npy", test)
    for name, rows in (("shuffled", X), ("sorted", X), ("a tenth, sorted", X[: n_rows // 10])):
        np.save(folder / f"{name}.npy", rows if name == "shuffled" else rows[rows[:, 0].argsort()])


def watched(function):
    """A function's time, and the process's peak memory meanwhile, less the function's result."""
    done, peaks = threading.Event(), [megabytes("RssAnon")]

    def watch():
        while not done.wait(0.005):
            peaks.append(megabytes("RssAnon"))

    threading.Thread(target=watch, daemon=True).start()
    result, time = once(function)
    done.set()
    return seconds(time), f"{max(peaks) - getattr(result, 'nbytes', 0) / 1e6:.0f} MB"


def measure(folder, name, family, arguments):
    test = np.load(folder / "test.npy")
    model = getattr(tfde_em, family)(**arguments, random_state=0)
    model.fit(test[:300]).score(test)  # loads the kernels
    X = np.load(folder / f"{name}.npy", mmap_mode="r")
    fitting = watched(lambda: model.fit(X))
    scoring = watched(lambda: model.score_samples(X))
    return f"{len(X):,}", *fitting, *scoring, f"{-model.score(test):.3f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=15_000_000)
    parser.add_argument("--folder", help="where to write the tables for a while")
    parser.add_argument("--model", default="TTDensity")
    parser.add_argument("--rank", type=int, default=12, help="0 chooses it")
    options = parser.parse_args()
    arguments = {"rank": options.rank} if options.rank else {}
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        in_new_process(write, Path(folder).resolve(), options.rows)
        heading("Table", "Rows", "Fit", "Peak memory", "`score_samples`", "Peak memory", "Test NLL")
        for name in ("a tenth, sorted", "sorted", "shuffled"):
            job = Path(folder).resolve(), name, options.model, arguments
            row(name, *in_new_process(measure, *job))

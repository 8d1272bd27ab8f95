"""Time, memory and fit on a table on disk that is sorted by one column. Linux only.

python examples/benchmarks/memory.py [--rows 15000000] [--folder PATH]

Memory is the process's own (RssAnon) at its peak, which leaves out the mapped file.
"""

import argparse
import re
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from measure import clustered, heading, once, row, seconds

import tfde_em

N_TEST = 50_000


def own_megabytes():
    return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def write(folder, n_rows):
    X = clustered(n_rows + N_TEST, 6)
    test, X = X[:N_TEST], X[N_TEST:]
    np.save(folder / "test.npy", test)
    for name, rows in (("shuffled", X), ("sorted", X), ("a tenth, sorted", X[: n_rows // 10])):
        np.save(folder / f"{name}.npy", rows if name == "shuffled" else rows[rows[:, 0].argsort()])


def measure(folder, name, family, arguments):
    test, done, peaks = np.load(folder / "test.npy"), threading.Event(), []
    model = getattr(tfde_em, family)(**arguments, random_state=0)
    model.fit(test[:300])  # loads the kernels
    X = np.load(folder / f"{name}.npy", mmap_mode="r")

    def watch():
        while not done.wait(0.005):
            peaks.append(own_megabytes())

    threading.Thread(target=watch, daemon=True).start()
    time = once(lambda: model.fit(X))[1]
    done.set()
    return (
        f"{len(X):,}",
        seconds(time),
        f"{max(peaks, default=own_megabytes()):.0f} MB",
        f"{-model.score(test):.3f}",
    )


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=15_000_000)
    parser.add_argument("--folder", help="where to write the tables for a while")
    parser.add_argument("--model", default="TTDensity")
    parser.add_argument("--rank", type=int, default=12, help="0 chooses it")
    options = parser.parse_args()
    arguments = {"rank": options.rank} if options.rank else {}
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        in_new_process(write, Path(folder), options.rows)
        heading("Table", "Rows", "Fit", "Peak memory", "Test NLL")
        for name in ("a tenth, sorted", "sorted", "shuffled"):
            row(name, *in_new_process(measure, Path(folder), name, options.model, arguments))

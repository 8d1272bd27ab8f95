"""Measure the fixed cost of one Dask round, and derive the table size at which a cluster pays.

A round on n rows takes about `overhead + n / (rate * cluster cores)`. A pass on this machine takes
`n / (rate * local cores)`. The cluster is faster past the n at which the two are equal.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait

from tfde_em import TTDensity
from tfde_em.data.batch import Batch
from tfde_em.data.reading import open_raw
from tfde_em.data.rows import MapReduce, RemoteRows
from tfde_em.data.table import open_partition
from tfde_em.tables.partitions import Partitions
from tfde_em.workers import Workers, count_threads


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    work()  # loads the kernels
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rank", type=int, default=16)
    parser.add_argument("--columns", type=int, default=8)
    parser.add_argument("--rows", type=int, default=200_000, help="on which a core is timed")
    parser.add_argument("--repeats", type=int, default=9)
    options = parser.parse_args()

    X = np.random.default_rng(0).normal(size=(options.rows, options.columns))
    model = TTDensity(options.rank, max_iter=2, random_state=0).fit(X[:5000]).model_
    schema, encoder, train = model.schema, model.encoder, model.distribution

    no_sample = Batch(X[:0], np.empty(0), np.empty(0))

    read = partial(open_partition, partial(open_raw, schema, "the example"), encoder, 1.0)

    def round_seconds(fold: MapReduce, n_rows: int) -> float:
        rows = RemoteRows(fold, read, n_rows, no_sample)
        return median_seconds(partial(rows.expectation, train, Workers(1)), options.repeats)

    rate = len(X) / round_seconds(lambda function, _: function(X), len(X))
    print(f"Rank {options.rank}, {options.columns} columns: {rate:,.0f} rows a second on one core")

    here = count_threads(None)  # first, since a local cluster sets OMP_NUM_THREADS=1
    overheads, local = {}, "127.0.0.1:0"
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=local,
            worker_dashboard_address=local,
        ) as cluster,
        Client(cluster),
    ):
        print("\nPartitions  Overhead of a round")
        for count in (2, 8, 32, 128):
            # With one row in each partition, all of a round's time is overhead.
            table = da.from_array(np.resize(X, (count, X.shape[1])), chunks=(1, -1)).persist()
            wait(table)
            overheads[count] = round_seconds(Partitions(table).fold, count)
            print(f"{count:10}  {1000 * overheads[count]:16.1f} ms")

    print(f"\nDerived for one partition to a core, against {here} local cores, with no network:")
    print("Cluster cores  Rows at which a round pays")
    for cores, overhead in overheads.items():
        if cores > here:
            print(f"{cores:13}  {overhead * rate / (1 / here - 1 / cores):26,.0f}")


if __name__ == "__main__":
    main()

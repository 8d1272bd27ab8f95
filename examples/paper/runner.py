"""What the experiments share: the command line, the tables, and many small fits in parallel."""

import argparse
import multiprocessing
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
from drawing import save
from tqdm import tqdm

from tfde_em import CPDensity, GMMDensity, TRDensity, TTDensity, datasets

FAMILIES = {"CP": CPDensity, "GMM": GMMDensity, "TT": TTDensity, "TR": TRDensity}
CHAINS = ("TT", "TR")
SUBSAMPLED = ("power", "hepmass", "miniboone")

_QUICK_ROWS, _QUICK_PASSES = 300, 3
_SUBSAMPLE_VALIDATION_ROWS = 5000  # more would cost more to score than the subsample does to fit
_LARGE_TABLE = 100_000


@dataclass(frozen=True)
class Fit:
    """One model on one table. An `init` or `prior` of None leaves the choice to the solver."""

    table: str
    family: str
    rank: int
    seed: int
    solver: str
    subsample: int | None = None  # the first so many training rows
    early_stopping: bool = True
    order: str = "given"
    init: str | None = None
    prior: float | None = None
    full_batch: bool = False
    max_iter: int = 500
    tol: float | None = 1e-3

    def estimator(self, n_rows: int, quick: bool) -> Any:
        options: dict[str, Any] = {"solver": self.solver, "tol": self.tol}
        if self.family in CHAINS:
            options["order"] = None if self.order == "given" else self.order
            options["init"] = self.init or ("random" if self.solver == "adam" else "kmeans")
        if self.prior is not None:
            options["prior"] = self.prior
        if self.solver == "adam":
            options["batch_size"] = 64 if self.subsample else 8192 if n_rows > _LARGE_TABLE else 512
        elif self.full_batch:
            options["batch_size"] = None
        return FAMILIES[self.family](
            self.rank,
            encoding="plain",
            max_iter=min(self.max_iter, _QUICK_PASSES) if quick else self.max_iter,
            n_starts=5 if quick else 500,
            validation_fraction=None,
            random_state=self.seed,
            n_jobs=1,
            progress=False,
            **options,
        )


@dataclass(frozen=True)
class Session:
    """One command's options."""

    solver: str
    data: Path | None
    benchmark: str | None  # a folder of raw files, or "" to download them
    quick: bool
    output: Path
    jobs: int | None

    @property
    def seeds(self) -> range:
        return range(2 if self.quick else 3)

    def thinned(self, grid: Iterable[Any]) -> list[Any]:
        """A grid, of which a quick run keeps the first two points."""
        return list(grid)[: 2 if self.quick else None]

    def tables(self, wanted: Iterable[str], experiment: str) -> list[str]:
        """Those of the benchmark tables that are at hand. Say how to supply the others."""
        missing = [
            name
            for name in wanted
            if self.benchmark is None and not (self.data and (self.data / f"{name}.npz").exists())
        ]
        if missing:
            print(
                f"{experiment} skips {', '.join(missing)}. Give --data a folder that holds "
                f"{', '.join(f'{name}.npz' for name in missing)} (arrays train, val and test), "
                "or use --benchmark for the full tables.",
                file=sys.stderr,
            )
        found = [name for name in wanted if name not in missing]
        for name in found:
            _read(self, name)  # here, so that the workers do not each download it
        return found

    def splits(self, table: str, seed: int = 0, subsample: int | None = None) -> datasets.Splits:
        """Each seed draws its own toy set. A benchmark table is the same for all."""
        toy = table in datasets.TOYS
        train, val, test = datasets.load_toy(table, 1750, seed) if toy else _read(self, table)
        if subsample:
            train, val = train[:subsample], val[:_SUBSAMPLE_VALIDATION_ROWS]
        return datasets.Splits(
            *(rows[: _QUICK_ROWS if self.quick else None] for rows in (train, val, test))
        )

    def model(self, fit: Fit) -> Any:
        train, val, _ = self.splits(fit.table, fit.seed, fit.subsample)
        estimator = fit.estimator(len(train), self.quick)
        return estimator.fit(train, X_val=val if fit.early_stopping else None)

    def measure(self, fit: Fit) -> dict[str, Any]:
        """The fit's settings and results. Losses are in nats per row."""
        train, val, test = self.splits(fit.table, fit.seed, fit.subsample)
        began = perf_counter()
        model = self.model(fit)
        seconds, losses = perf_counter() - began, -model.score_samples(test)
        return asdict(fit) | {
            "rows": len(train),
            "parameters": model.n_parameters_,
            "passes": model.n_iter_,
            "converged": model.converged_,
            "seconds": seconds,
            "train": -model.score(train),
            "validation": -model.score(val),
            "test": losses.mean(),
            "test_median": np.median(losses),
            "test_error": losses.std(ddof=1) / np.sqrt(len(losses)),
        }

    def measure_all(self, fits: list[Fit], title: str) -> pd.DataFrame:
        """One row for each fit, in order."""
        results = tqdm(self._map(fits), title, len(fits), unit=" fits", mininterval=1)
        return pd.DataFrame(list(results))

    def _map(self, fits: list[Fit]) -> Iterator[dict[str, Any]]:
        if self.jobs == 1:
            yield from map(self.measure, fits)
            return
        with ProcessPoolExecutor(self.jobs, multiprocessing.get_context("spawn")) as pool:
            yield from pool.map(self.measure, fits)

    def write(self, name: str, numbers: pd.DataFrame, figure: Any) -> None:
        """Save an experiment's CSV and its figure."""
        numbers.to_csv(self.output / f"{name}.csv", index=False, float_format="%.6g")
        save(figure, self.output / f"{name}.png")
        print(f"Wrote {self.output / name}.csv and .png")


@cache
def _read(session: Session, table: str) -> datasets.Splits:
    if session.data:
        return datasets.load_splits(session.data / f"{table}.npz")
    return datasets.load_benchmark(table, session.benchmark or None)


def matched_ranks(family: str, chain_ranks: list[int], shape: tuple[int, int]) -> list[int]:
    """The family's ranks with about as many free parameters as trains of these ranks."""
    if family in CHAINS:
        return chain_ranks
    n_rows, m = shape
    component = 1 + 2 * m + (m * (m - 1) // 2 if family == "GMM" else 0)
    ranks = {max(1, round((k + m * k * (3 * k - 1)) / component)) for k in chain_ranks}
    return sorted(rank for rank in ranks if rank <= n_rows // 4)


def main(description: str | None, *experiments: Callable[[Session], None]) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--solver", choices=("em", "adam"), default="em")
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--data", type=Path, metavar="FOLDER", help="split tables: power.npz, gas.npz and so on"
    )
    source.add_argument(
        "--benchmark",
        nargs="?",
        const="",
        metavar="FOLDER",
        help="the full tables: downloaded (857 MB), or read from a folder with data.tar.gz",
    )
    parser.add_argument("--quick", action="store_true", help="tiny fits, to check that it runs")
    parser.add_argument("--output", type=Path, default=Path("results/paper"), metavar="FOLDER")
    parser.add_argument("--jobs", type=int, help="processes; by default one for each core")
    session = Session(**vars(parser.parse_args()))
    if session.data and not session.data.is_dir():
        parser.error(f"--data: {session.data} is not a folder")
    if session.jobs is not None and session.jobs < 1:
        parser.error("--jobs must be at least 1")
    session.output.mkdir(parents=True, exist_ok=True)
    for experiment in experiments:
        experiment(session)

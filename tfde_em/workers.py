"""Threads that live for one call, and the fixed chunks that they share."""

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Self, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

# Work is counted in cells: one Gaussian evaluated on one row, a fraction of a nanosecond.
_LEAST_WORK, _MOST_WORK = 2e6, 4e7
_MOST_VALUES = 1 << 17  # of a table in one chunk, so that the chunk stays in the cache


def chunks(n_rows: int, cost: float, width: int, most_rows: int = 1 << 16) -> list[slice]:
    """Split rows that cost `cost` each and hold `width` values.

    The split ignores the number of threads, so sums in its order are the same for any.
    """
    most = max(
        64, min(most_rows, max(_MOST_VALUES // width, 512), int(max(_MOST_WORK / cost, 512)))
    )
    count = 1
    while count < 8 and n_rows * cost >= 2 * count * _LEAST_WORK and n_rows >= 1024 * count:
        count *= 2
    count = max(count, -(-n_rows // most))
    size = max(64, -(-n_rows // (64 * count)) * 64)
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


@cache
def _cpu_quotas(root: Path = Path("/")) -> list[int]:
    """The cores that Linux allows this process's control groups, and the groups above them."""
    quotas = []
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            # Version 2 names no controller.
            names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            mount, group = root / "sys/fs/cgroup" / controllers, Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                with suppress(OSError, ValueError):  # no such group here, or "max"
                    words = " ".join((mount / folder / name).read_text() for name in names).split()
                    quota, period = map(int, words)
                    if quota > 0:
                        quotas.append(math.ceil(quota / period))
    return quotas


def count_threads(n_jobs: int | None) -> int:
    """None is every core that we may use; -1 is too, and -2 all but one, as in scikit-learn."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1, *_cpu_quotas()]
    for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):  # joblib sets both in its workers
        outermost = os.environ.get(name, "").partition(",")[0].strip()
        if outermost.isdecimal() and int(outermost):
            limits.append(int(outermost))
    return max(1, min(limits) + 1 + (n_jobs or -1))


# The stop signals of the workers whose task is running, for any workers made within the task.
_outer_stops: ContextVar[tuple[threading.Event, ...]] = ContextVar("outer_stops", default=())


class Workers:
    """The calling thread and, once there is work to share, `n_jobs - 1` others.

    Leaving the `with` block, as Ctrl-C does, ends every task at its next call of any `map`.
    """

    def __init__(self, n_jobs: int | None = 1) -> None:
        self.n_jobs = n_jobs
        self._stop = threading.Event()
        self._pool: ThreadPoolExecutor | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()
        if self._pool is not None:
            self._pool.shutdown()

    def check_stop(self) -> None:
        """Raise if the call was interrupted. A long task that maps nothing must ask."""
        if any(stop.is_set() for stop in (*_outer_stops.get(), self._stop)):
            raise CancelledError

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        results: dict[int, Result] = {}
        pending = iter(range(len(items)))
        lock = threading.Lock()
        stops = (*_outer_stops.get(), self._stop)

        def work() -> None:
            token = _outer_stops.set(stops)
            try:
                while True:
                    self.check_stop()
                    with lock:
                        index = next(pending, None)
                    if index is None:
                        return
                    results[index] = function(items[index])
            finally:
                _outer_stops.reset(token)

        n_threads = count_threads(self.n_jobs) if len(items) > 1 else 1
        others = []
        if n_threads > 1:
            self._pool = self._pool or ThreadPoolExecutor(n_threads - 1)
            others = [self._pool.submit(work) for _ in range(min(n_threads, len(items)) - 1)]
        work()
        for other in others:
            other.cancel() or other.result()
        return [results[index] for index in range(len(items))]


@cache
def _controller() -> ThreadpoolController:
    # SciPy has a BLAS of its own, and the controller sees only those that are loaded.
    import scipy.linalg  # noqa: F401

    return ThreadpoolController()


_blas_lock = threading.Lock()
_blas_limits: list[Callable[[], None]] = []


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS's threads from fighting ours. The last of several callers lifts the limit."""
    with _blas_lock:
        limit = None if _blas_limits else _controller().limit(limits=1, user_api="blas")
        _blas_limits.append(limit.restore_original_limits if limit else lambda: None)
    try:
        yield
    finally:
        with _blas_lock:
            _blas_limits.pop()()

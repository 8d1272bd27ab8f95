"""Imports, threads, child processes and interruptions."""

import copy
import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numba
import numpy as np
import pytest
from densities import blobs, each_density, normal
from numpy.testing import assert_array_equal

from tfde_em import AutoDensity, Imputer, TTDensity, load
from tfde_em import progress as progress_module
from tfde_em import workers as workers_module
from tfde_em.data.batch import Batch
from tfde_em.tables.reader import TableReader
from tfde_em.workers import Workers, count_threads


def run(code, data=b"", **environment):
    command, environment = [sys.executable, "-c", code], os.environ | environment
    done = subprocess.run(command, input=data, env=environment, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def test_the_import_is_light(tmp_path):
    loaded = run("import sys, tfde_em; print(*sys.modules)", NUMBA_CACHE_DIR=str(tmp_path))
    assert not {b"matplotlib", b"sklearn", b"pandas"} & set(loaded.split())
    assert not list(tmp_path.rglob("*.nb?"))


def test_kernels_run_with_nowhere_to_cache():
    # Permissions would not bind root, so Numba is left only a locator that finds no folder.
    code = """
from tfde_em.kernels.scaling import standardise
from tfde_em.encodings.encoder import Encoder, Encoding
Encoder((Encoding(),)).encode([[1.0], [3.0]])
print(len(standardise.signatures), standardise.stats.cache_path)
"""
    found = run(code, NUMBA_CACHE_LOCATOR_CLASSES="UserProvidedCacheLocator", NUMBA_CACHE_DIR="")
    assert found.split() == [b"1", b"None"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a safe fork")
def test_a_fresh_process_and_its_fork_agree_with_this_one():
    X = blobs(9000)
    model = TTDensity(16, max_iter=2, n_jobs=2, random_state=0).fit(X)
    code = """
import multiprocessing, pickle, sys
model, X = pickle.load(sys.stdin.buffer)
def refit():
    return model.fit(X).score(X)
scores = [model.score(X), refit()]
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(*scores, pool.apply(refit))
"""
    assert list(map(float, run(code, pickle.dumps((model, X))).split())) == [model.score(X)] * 3


@each_density
def test_threads_change_nothing(make, monkeypatch):
    X = blobs(9000)

    def answers(n_jobs):
        model = make(n_jobs=n_jobs).fit(X)
        return model.score_cells(X), model.sample(9000)

    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(answers, (2, 3)))
    monkeypatch.setattr(threading.Thread, "start", lambda _: pytest.fail("a thread started"))
    assert_array_equal(found, [answers(1)] * 2)


@pytest.mark.parametrize(
    "model, method",
    [(TTDensity(4), "fit"), (TTDensity(4), "partial_fit"), (AutoDensity(0.01), "fit")],
)
def test_an_interrupt_leaves_the_model_as_it_was(model, method, monkeypatch, request):
    # A background job starts with SIGINT ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    twin = pickle.loads(pickle.dumps(model.set_params(n_jobs=2, random_state=0).fit(normal())))
    threads, expectation = threading.active_count(), Batch.expectation

    def interrupted(*arguments):
        if threading.current_thread() is threading.main_thread():
            signal.raise_signal(signal.SIGINT)
        return expectation(*arguments)

    monkeypatch.setattr(Batch, "expectation", interrupted)
    with pytest.raises(KeyboardInterrupt):
        getattr(model, method)(normal(3000) + 5)
    assert threading.active_count() <= threads and model.n_iter_ == twin.n_iter_
    assert_array_equal(model.sample(9), twin.sample(9))


@pytest.mark.parametrize(
    ("environment", "quotas", "cores"),
    [
        ({}, [], 8),
        ({"OMP_NUM_THREADS": "1"}, [], 1),
        ({"NUMBA_NUM_THREADS": "1"}, [], 1),
        ({"OMP_NUM_THREADS": "3,2", "NUMBA_NUM_THREADS": "4"}, [], 3),
        ({"OMP_NUM_THREADS": "0", "NUMBA_NUM_THREADS": ""}, [], 8),
        ({"OMP_NUM_THREADS": "64"}, [16], 8),
        ({"OMP_NUM_THREADS": "4"}, [2], 2),
    ],
)
def test_limits_bind_the_default_number_of_threads(environment, quotas, cores, monkeypatch):
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(workers_module, "_cpu_quotas", lambda: quotas)
    found = [count_threads(n_jobs) for n_jobs in (None, -1, -2, 12)]
    assert found == [cores, cores, max(1, cores - 1), 12]


@pytest.mark.parametrize(
    ("groups", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, [2]),
        ("0::/", {"cpu.max": "max 100000"}, []),
        ("0::/pod/box", {"pod/cpu.max": "50000 100000", "pod/box/cpu.max": "max 100000"}, [1]),
        (
            "5:memory:/docker/box\n4:cpu,cpuacct:/docker/box\n0::/",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            [3],
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
        ("", {}, []),
    ],
)
def test_a_containers_quota_is_read(groups, files, quotas, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert workers_module._cpu_quotas(tmp_path) == quotas


def test_joblibs_workers_share_the_cores(monkeypatch):
    for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    code = """
import joblib
from tfde_em.workers import count_threads
found = joblib.Parallel(2)(joblib.delayed(count_threads)(None) for _ in range(2))
print(max(found) <= max(1, joblib.cpu_count() // 2))
"""
    assert run(code).split() == [b"True"]


def test_scipys_own_blas_is_held_to_one_thread_too():
    code = """
import threadpoolctl
from tfde_em.workers import serial_blas
with serial_blas():
    import scipy.linalg
    pools = threadpoolctl.threadpool_info()
print(*(pool["num_threads"] for pool in pools if pool["user_api"] == "blas"))
"""
    assert set(run(code, OPENBLAS_NUM_THREADS="2").split()) <= {b"1"}


def test_the_start_method_can_be_set_after_a_bar_and_a_notice():
    code = """
import multiprocessing, numba
from tfde_em import progress
def kernel():
    return 0
kernel.__module__ = "tfde_em.kernels.new"
with progress.working(1, True, "Fitting") as work:
    numba.njit(kernel)()
    work.advance()
multiprocessing.set_start_method("spawn")
print(progress._NOTICE.shown)
"""
    assert run(code).split() == [b"True"]


def test_a_failure_on_another_thread_is_raised():
    both = threading.Barrier(2, timeout=60)

    def task(item):
        both.wait()
        if threading.current_thread() is not threading.main_thread():
            raise ZeroDivisionError

    with Workers(2) as workers, pytest.raises(ZeroDivisionError):
        workers.map(task, range(2))


def reloaded(model, path):
    model.save(path)
    return load(path)


@pytest.mark.parametrize("seed", [None, 0])
@pytest.mark.parametrize(
    "duplicate",
    [lambda model, _: pickle.loads(pickle.dumps(model)), lambda m, _: copy.deepcopy(m), reloaded],
    ids=["pickle", "deepcopy", "file"],
)
def test_copies_draw_alike_only_if_seeded(seed, duplicate, tmp_path):
    gaps = np.full((5, 2), np.nan)
    model = TTDensity(2, random_state=seed).fit(normal()).partial_fit(normal())
    imputer = Imputer(TTDensity(2), strategy="sample", random_state=seed).fit(normal())
    for original, draw in [
        (model, lambda each: each.sample(5)),
        (model, lambda each: each.impute(gaps, "sample")),
        (model.condition({0: 1.0}), lambda each: each.sample(5)),
        (imputer, lambda each: each.transform(gaps)),
    ]:
        first, second = (draw(duplicate(original, tmp_path / "model")) for _ in range(2))
        assert_array_equal(first == second, seed is not None)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a safe fork")
def test_forks_and_joblib_workers_draw_apart():
    code = """
import joblib, multiprocessing, pickle, sys
model = pickle.load(sys.stdin.buffer)
def draw(_):
    return model.sample()[0, 0]
draws = [draw(0)]
with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
    draws += pool.map(draw, range(3), chunksize=1)
parallel = joblib.Parallel(2, backend="multiprocessing")
draws += [rows[0, 0] for rows in parallel(joblib.delayed(model.sample)() for _ in range(3))]
print(len(set(draws)))
"""
    assert int(run(code, pickle.dumps(TTDensity(2).fit(normal())))) == 7


def test_an_interrupt_ends_a_fit_that_another_thread_runs():
    both, outcome = threading.Barrier(2, timeout=60), []

    def task(_):
        both.wait()
        if threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt
        with pytest.raises(CancelledError):
            TTDensity(2, tol=None, max_iter=100_000, n_jobs=1).fit(normal())
        outcome.append("ended")

    with pytest.raises(KeyboardInterrupt), Workers(2) as workers:
        workers.map(task, range(2))
    assert outcome == ["ended"]


@pytest.mark.parametrize(("progress", "terminal"), [("auto", True), ("auto", False), (False, True)])
def test_a_person_is_told_once_that_kernels_compile(progress, terminal, monkeypatch, capsys):
    model, original = TTDensity(2, progress=progress).fit(normal()), TableReader.numbers
    model.score(normal())
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr(progress_module._NOTICE, "shown", False)
    model.score(normal())
    assert not capsys.readouterr().err

    def numbers(*arguments):
        def kernel():
            return 0

        kernel.__module__ = "tfde_em.kernels.new"
        numba.njit(kernel)()
        return original(*arguments)

    monkeypatch.setattr(TableReader, "numbers", numbers)
    model.score(normal()), model.score(normal())
    assert capsys.readouterr().err.count("compiling") == (terminal and bool(progress))


def test_a_deleted_model_leaves_no_encoding_alive():
    model = AutoDensity(0.1, random_state=0).fit(np.random.default_rng(0).poisson(40, (300, 2)))
    model.impute([[40, np.nan]])
    column = weakref.ref(model.model_.encoder.columns[1])
    del model
    gc.collect()
    assert column() is None

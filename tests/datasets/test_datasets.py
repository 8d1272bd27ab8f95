"""The toy generators against their definitions, and the loader against a small archive."""

import base64
import hashlib
import io
import socket
import subprocess
import sys
import tarfile
import threading
import zlib
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import tfde_em
from tfde_em.datasets import (
    BENCHMARKS,
    TOYS,
    archive,
    load_benchmark,
    load_splits,
    load_toy,
    make_toy,
)

PUBLISHED_PATH = urlsplit(archive.URL).path

# gas_frame(), as pandas 0.19.2 pickled it under Python 2.7, compressed with zlib.
GAS_PICKLE = zlib.decompress(
    base64.b64decode(
        "eNqVVl1v00gUTdI0pG6hAULrtulSQgimBJMvCruLRITYlXYjilR1HiNr7BomInE7/mC3EpHgobD7q/DP4ZF/sDtx"
        "7rDyJbMV8zDH5/p65s6ZO+P7LuecUO+IBqZz7LvmS5+OXe0ZDemvyRPP3nnPcxO+YJAla+yG9Ei84vkBXyR5Kzw9"
        "4QWyNDUl3/ELZNFKHIqpQYde6PoeHQXa09Gx8/o59egr19f4khhbMwZ82ZDuQ+/I/dMNTJsGrmZ57h/Wb1OLxlfm"
        "esDLixN+ySD5ZOZVx4vGJ6ezicfRKBxS36enmuW7zrEXhH7khBovzbw0MWTyll/uZ85I1v54wK8Y/Wy/eAYOR2KN"
        "QoWrJPfiUT/TzwqHstFfINm3+/v7v/8jWtL1n4T23wN+TURxOBRCrJH8czdkfJ0s/CJAJ7mgyTdE3+Kbom/zLdF3"
        "eEX0Xb7thjbJe1MBf9iPPhzw6+yb5YpoXH/oiBWHe11Y9s6E3zDYKiux/6KvTqPfPmMi4KEM+GYS8ON0wBkRMPmc"
        "gZYFzAEuAOYBFwELgBcAi4BLgBrgMuAK4EXAS4CrgCXAy4BXAK8ClgGvAa4BrgPqgBuAm4BbgBXA0GYzaWvugN9K"
        "KVZP9ru//WGq2Uup2W2FZn8d9uTavzajB2L05vNiPMNd4BXAL09maAJv9ebzFnzfBF4FzPTScXQUvBOn5yv25mNH"
        "weX30q4Dlr7ze+lfBywjPRoK3ojn23WkR0XBK3Ha3kbvO+foqLLvoPGkvph/+ZS2N1CcpXN4NU7rJfWtIR1k0xXx"
        "6yg/64jXFLwW/78fzqtv8ixO56ucdxfFX1fwejw/73C+tBW8jfJHR+esgc4T5pk4bZfzN9E5la2l0L+tON9l5F8+"
        "Z/+KaH27KC7MS+j+MVDe76A4MC/Habsct4vyVFdwHZ0/Oc4DRRyY78Rpu9yHPcU+NBX3J75fH6L5TAU34/R6pf6P"
        "kE4lBS/F8/PuR8SrCl5F97/cx5+Qf03B5fk1kT4/ozyT5xZzeX9JLnV8/J33X+erPqFNB9xgK0xUbndwCbM7K8BY"
        "WRRUdw22xtaZzjbYJttiFTatleBX3qATfo8Ummara7a4OeH3RfVFRbHEm2yZFOxpqRnw1oC3J7xjkOL4lW8JW8C7"
        "jmXZ0VCUhp5lacFo6IgK74H48ReTX/8eKbyho0iM85DVIxoFoR3Z5r/FVG6n"
    )
)


def gas_frame():
    """s0 is close to s3, so it goes; s2 is minus s1, which the signed rule keeps."""
    a, b, c = np.random.RandomState(0).randint(0, 20, (3, 29))
    rows = np.column_stack([np.arange(29), a, b, a, b, -b, a + c % 2, c]).astype(float)
    return pd.DataFrame(rows, columns=["Time", "Meth", "Eth", "s0", "s1", "s2", "s3", "s4"])


def hepmass_frame(seed, n_rows):
    rows = np.random.default_rng(seed).normal(size=(n_rows, 28))
    rows[:, 0] = np.arange(n_rows) % 2
    rows[1:12:2, 3] = -9  # Six smallest values among the signal rows: dropped.
    rows[1:10:2, 4] = -9  # Five: kept.
    rows[:30, 5] = 9  # Ties at the top: kept.
    rows[:30:2, 6] = -9  # Ties among the background rows: kept.
    return pd.DataFrame(rows, columns=["# label", *(f"f{j}" for j in range(27))])


def npy(rows):
    buffer = io.BytesIO()
    np.save(buffer, rows)
    return buffer.getvalue()


def pack(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(f"data/{name}")
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


POWER = np.random.default_rng(0).integers(20, size=(109, 8)).astype(float)
MINIBOONE = np.random.default_rng(1).normal(3, 2, size=(57, 43))
HEPMASS_TRAIN = hepmass_frame(2, 78)
HEPMASS_TEST = hepmass_frame(3, 40).assign(f2=np.arange(40.0))
MEMBERS = {
    "power/data.npy": npy(POWER),
    "gas/ethylene_CO.pickle": GAS_PICKLE,
    "hepmass/1000_train.csv": HEPMASS_TRAIN.to_csv(index=False).encode(),
    "hepmass/1000_test.csv": HEPMASS_TEST.assign(surplus=np.nan).to_csv(index=False).encode(),
    "miniboone/data.npy": npy(MINIBOONE),
}
PACKED = pack({"power/._data.npy": b"metadata", "mnist/mnist.pkl.gz": b"images", **MEMBERS})


def true_power():
    rng = np.random.RandomState(42)
    active, _, voltage, _, *meters, minute = POWER[rng.permutation(109)].T
    noise = rng.random_sample(5 * 109)
    voltage = voltage + 0.01 * noise[:109]
    active = active + 0.001 * noise[109:218]
    meters = [meter + noise[218 + j :: 3] for j, meter in enumerate(meters)]
    rows = np.column_stack([active, voltage, *meters, minute])
    return np.split(stats.zmap(rows, rows[:99]), [90, 99])


def true_gas():
    return np.split(stats.zscore(gas_frame()[["s1", "s2", "s3", "s4"]].values, ddof=1), [25, 27])


def true_hepmass():
    train, test = (
        frame.iloc[1::2].drop(columns=["# label", "f2"]).values
        for frame in (HEPMASS_TRAIN, HEPMASS_TEST)
    )
    return np.split(stats.zmap(np.vstack([train, test]), train, ddof=1), [36, 39])


def true_miniboone():
    return np.split(stats.zmap(MINIBOONE, MINIBOONE[:52]), [47, 52])


TRUTHS = dict(power=true_power, gas=true_gas, hepmass=true_hepmass, miniboone=true_miniboone)


def assert_is_benchmark(splits, name):
    for rows, truth in zip(splits, TRUTHS[name](), strict=True):
        assert_allclose(rows, truth, atol=1e-12, strict=True)
        assert rows.flags.c_contiguous


def names_in(folder):
    return {path.name for path in folder.iterdir()}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def expect(monkeypatch, name, content):
    monkeypatch.setitem(archive.SHA256, name, hashlib.sha256(content).hexdigest())


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.n_requests += 1
        self.server.request = self.path, self.headers["User-Agent"]
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(PACKED)))
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """Expect the small archive, at a loopback port that has just been closed."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    monkeypatch.setattr(archive, "URL", f"http://127.0.0.1:{port}/data.tar.gz")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name, content in {"data.tar.gz": PACKED, **MEMBERS}.items():
        expect(monkeypatch, name, content)


@pytest.fixture
def server(offline, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.body, server.n_requests = 200, PACKED, 0
        monkeypatch.setattr(
            archive, "URL", f"http://127.0.0.1:{server.server_port}{PUBLISHED_PATH}"
        )
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "folder"


def test_eight_gaussians_are_equal_modes_on_a_circle():
    points = make_toy("8gaussians", 20_000, 0) @ [1.414, 1.414j]
    mode = np.round(np.angle(points) / (np.pi / 4)).astype(int) % 8
    noise = (points - 4 * np.exp(1j * np.pi * mode / 4)) / 0.5
    assert stats.chisquare(np.bincount(mode, minlength=8)).pvalue > 0.001
    assert stats.kstest(np.r_[noise.real, noise.imag], "norm").pvalue > 0.001


def test_checkerboard_is_uniform_on_alternate_squares():
    rows = make_toy("checkerboard", 20_000, 0)
    assert rows.min() >= -4 and rows.max() < 4
    assert ((rows // 2).sum(axis=1) % 2 == 0).all()
    cells = Counter(map(tuple, rows // 0.5))
    assert len(cells) == 128
    assert stats.chisquare(list(cells.values())).pvalue > 0.001


def test_two_spirals_match_their_characteristic_function():
    rows = make_toy("2spirals", 50_000, 0)
    t = 3 * np.pi * np.sqrt((np.arange(5000) + 0.5) / 5000)
    centres = (np.column_stack([-t * np.cos(t), t * np.sin(t)]) + 0.25) / 3
    frequencies = np.random.default_rng(1).normal(scale=4, size=(2, 40))
    jitter = np.sinc(frequencies / (12 * np.pi)).prod(axis=0)
    noise = np.exp(-0.5 * 0.1**2 * (frequencies**2).sum(axis=0))
    truth = np.cos(centres @ frequencies).mean(axis=0) * jitter * noise
    assert_allclose(np.exp(1j * (rows @ frequencies)).mean(axis=0), truth, atol=0.012)


@pytest.mark.parametrize("name", TOYS)
def test_toys_are_seeded_and_standardised_by_training_rows(name):
    raw = make_toy(name, 300, 7)
    splits = load_toy(name, 100, 7)
    assert_allclose(splits, stats.zmap(raw, raw[:100]).reshape(3, 100, 2), strict=True)
    assert not np.array_equal(splits, load_toy(name, 100, 8))
    assert load_toy(name, random_state=np.random.default_rng(0)).train.shape == (1750, 2)


@pytest.mark.parametrize(
    ("function", "args", "message"),
    [
        (make_toy, ("moons", 5), "8gaussians"),
        (make_toy, ("2spirals", -1), "n_rows"),
        (make_toy, ("2spirals", 2.5), "n_rows"),
        (load_toy, ("2spirals", 1), "at least 2"),
        (load_benchmark, ("bsds300",), "miniboone"),
    ],
)
def test_bad_arguments_are_explained(function, args, message):
    with pytest.raises(ValueError, match=message):
        function(*args)


def test_load_splits_gives_float64(tmp_path):
    rows = np.arange(12, dtype=np.float32).reshape(6, 2)
    np.savez(tmp_path / "table.npz", test=rows[5:], train=rows[:3], val=rows[3:5])
    splits = load_splits(str(tmp_path / "table.npz"))
    assert_array_equal(np.vstack(splits), rows)
    assert [part.dtype for part in splits] == [np.float64] * 3


@pytest.mark.parametrize(
    "val", [{}, {"val": np.ones(2)}, {"val": np.eye(3)}, {"val": np.eye(2, dtype=object)}]
)
def test_load_splits_rejects_other_arrays(tmp_path, val):
    np.savez(tmp_path / "table.npz", train=np.eye(2), test=np.eye(2), **val)
    with pytest.raises(ValueError, match="table.npz"):
        load_splits(tmp_path / "table.npz")


def test_load_splits_rejects_other_formats(tmp_path):
    np.save(tmp_path / "table.npy", np.eye(2))
    with pytest.raises(ValueError, match="not an .npz"):
        load_splits(tmp_path / "table.npy")


def test_one_download_serves_every_benchmark_and_the_cache_replaces_it(server, cache, monkeypatch):
    for name in BENCHMARKS:
        assert_is_benchmark(load_benchmark(name, cache=cache), name)
    assert names_in(cache) == {"data.tar.gz", *(f"{name}.npz" for name in BENCHMARKS)}

    (cache / "data.tar.gz").unlink()
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pooch", None)
        patch.setitem(sys.modules, "pandas", None)
        cached = {name: load_benchmark(name, cache=cache) for name in BENCHMARKS}
    for name, splits in cached.items():
        assert_is_benchmark(splits, name)
    assert server.n_requests == 1


def test_the_request_names_the_library_and_the_record(server, cache):
    load_benchmark("power", cache=cache, progress=False)
    path, agent = server.request
    assert path == "/records/1161203/files/data.tar.gz"
    assert agent == f"tfde_em/{tfde_em.__version__}"


@pytest.mark.parametrize("progress", [True, False])
def test_progress_bars_are_optional(server, cache, capsys, progress):
    load_benchmark("power", cache=cache, progress=progress)
    shown = capsys.readouterr().err
    assert ("100%" in shown) == ("Extracting" in shown) == progress


@pytest.mark.parametrize(
    ("status", "body"),
    [(200, PACKED[:1000]), (200, PACKED[::-1]), (503, PACKED)],
    ids=["interrupted", "corrupt", "unavailable"],
)
def test_failed_download_leaves_nothing_and_can_be_retried(server, cache, status, body):
    server.status, server.body = status, body
    with pytest.raises(OSError, match="Could not download"):
        load_benchmark("power", cache=cache, progress=False)
    assert not names_in(cache)

    server.status, server.body = 200, PACKED
    assert_is_benchmark(load_benchmark("power", cache=cache), "power")


def test_refused_download_gives_advice_that_works(cache):
    with pytest.raises(OSError) as caught:
        load_benchmark("power", cache=cache)
    assert archive.URL in str(caught.value)
    assert str(cache / "data.tar.gz") in str(caught.value)
    assert not names_in(cache)

    write(cache, {"data.tar.gz": PACKED})
    assert_is_benchmark(load_benchmark("power", cache=cache), "power")


def test_damaged_archive_in_the_cache_is_downloaded_again(server, cache):
    write(cache, {"data.tar.gz": PACKED[:1000]})
    assert_is_benchmark(load_benchmark("power", cache=cache), "power")


def test_interrupted_cache_write_leaves_nothing(folder, cache, monkeypatch):
    def interrupt(path, **arrays):
        path.write_bytes(b"PK")
        raise KeyboardInterrupt

    write(folder, MEMBERS)
    monkeypatch.setattr(np, "savez", interrupt)
    with pytest.raises(KeyboardInterrupt):
        load_benchmark("power", folder, cache=cache)
    assert not names_in(cache)


def test_default_cache_is_the_users(folder, tmp_path, monkeypatch):
    write(folder, MEMBERS)
    monkeypatch.setattr("pooch.os_cache", lambda project: tmp_path / project)
    load_benchmark("power", folder)
    assert names_in(tmp_path / "tfde_em") == {"power.npz"}


@pytest.mark.parametrize("name", BENCHMARKS)
@pytest.mark.parametrize(
    ("below", "files"), [("", {"data.tar.gz": PACKED}), ("data", MEMBERS), ("", MEMBERS)]
)
def test_named_folder_is_only_read(folder, cache, name, below, files):
    write(folder / below, files)
    before = set(folder.rglob("*"))
    assert_is_benchmark(load_benchmark(name, str(folder), cache=str(cache)), name)
    assert set(folder.rglob("*")) == before
    assert names_in(cache) == {f"{name}.npz"}


def test_incomplete_folder_is_explained_without_a_download(server, folder, cache):
    write(folder, {"hepmass/1000_train.csv": MEMBERS["hepmass/1000_train.csv"]})
    with pytest.raises(FileNotFoundError, match="data/hepmass/1000_test.csv"):
        load_benchmark("hepmass", folder, cache=cache)
    assert server.n_requests == 0


def test_damaged_archive_in_a_folder_is_refused(folder, cache):
    write(folder, {"data.tar.gz": PACKED[:1000]})
    with pytest.raises(ValueError, match="SHA-256"):
        load_benchmark("power", folder, cache=cache)


@pytest.mark.parametrize("files", [MEMBERS, {"data.tar.gz": PACKED}])
def test_hash_is_checked_before_unpickling(folder, cache, monkeypatch, files):
    write(folder, files)
    expect(monkeypatch, "gas/ethylene_CO.pickle", b"another file")
    monkeypatch.setattr("tfde_em.datasets.preprocessing.read_frame", lambda _: pytest.fail())
    with pytest.raises(ValueError, match="SHA-256"):
        load_benchmark("gas", folder, cache=cache)
    assert not names_in(cache)


def test_pickle_with_the_oldest_module_names(folder, cache, monkeypatch):
    older = GAS_PICKLE.replace(b"pandas.indexes.base", b"pandas.core.index")
    older = older.replace(b"pandas.indexes.numeric", b"pandas.core.index")
    write(folder, {"gas/ethylene_CO.pickle": older})
    expect(monkeypatch, "gas/ethylene_CO.pickle", older)
    assert_is_benchmark(load_benchmark("gas", folder, cache=cache), "gas")


def test_only_named_members_are_extracted(folder, tmp_path):
    write(folder, {"data.tar.gz": PACKED})
    archive.extract(folder / "data.tar.gz", ["miniboone/data.npy"], tmp_path, False)
    assert names_in(tmp_path) == {"folder", "data.npy"}
    with pytest.raises(FileNotFoundError, match="data/absent.npy"):
        archive.extract(folder / "data.tar.gz", ["absent.npy"], tmp_path, False)


@pytest.mark.parametrize("package", ["pooch", "pandas"])
def test_missing_package_names_the_extra(server, cache, monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=rf'{package}.*pip install "\.\[datasets\]"'):
        load_benchmark("gas", cache=cache)


def test_importing_needs_no_extra():
    code = "import sys; sys.modules.update(pooch=None, pandas=None); import tfde_em.datasets"
    subprocess.run([sys.executable, "-c", code], check=True)

"""The four benchmark tables, prepared once and cached as plain arrays."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tfde_em.datasets import archive, preprocessing
from tfde_em.datasets.splits import PathName, Splits, load_splits

_PREPARATIONS: dict[str, tuple[Callable[..., Splits], list[str]]] = {
    "power": (preprocessing.power, ["power/data.npy"]),
    "gas": (preprocessing.gas, ["gas/ethylene_CO.pickle"]),
    "hepmass": (preprocessing.hepmass, ["hepmass/1000_train.csv", "hepmass/1000_test.csv"]),
    "miniboone": (preprocessing.miniboone, ["miniboone/data.npy"]),
}
BENCHMARKS = tuple(_PREPARATIONS)


def load_benchmark(
    name: str,
    folder: PathName | None = None,
    *,
    cache: PathName | None = None,
    progress: bool = True,
) -> Splits:
    """Load a benchmark table with its standard preprocessing and splits.

    The first call checks the raw files by hash, prepares them and caches the result. Later calls
    read only the cached arrays.

    Parameters
    ----------
    name : {"power", "gas", "hepmass", "miniboone"}
        One of `BENCHMARKS`.
    folder : str or path, optional
        Holds ``data.tar.gz`` or its extracted members, and is only read. Without it, the archive
        (857 MB, shared by the four tables) is downloaded into `cache`.
    cache : str or path, optional
        Where the download and the prepared arrays are kept. By default, ``tfde_em`` in the
        user's cache folder.
    progress : bool
        Whether to show progress bars while downloading and extracting.

    Returns
    -------
    Splits
        Three arrays of shape (n_rows, n_columns), standardised to the scale of published scores.

    Raises
    ------
    OSError
        If the download fails, or `folder` lacks the files. The message says what to fetch.
    ValueError
        If the name is unknown, or a file in `folder` has the wrong hash.
    ImportError
        If the ``datasets`` extra is needed and not installed.
    """
    if name not in BENCHMARKS:
        raise ValueError(f"Unknown benchmark {name!r}; choose from {BENCHMARKS}.")
    if cache is None:
        cache = archive.import_extra("pooch").os_cache("tfde_em")
    cache = Path(cache).expanduser()
    prepared = cache / f"{name}.npz"
    if prepared.exists():
        return load_splits(prepared)

    prepare, members = _PREPARATIONS[name]
    cache.mkdir(parents=True, exist_ok=True)
    # Scratch space shares the cache's file system, which makes the final rename atomic.
    with TemporaryDirectory(dir=cache) as temporary:
        scratch = Path(temporary)
        if folder is None:
            paths = archive.extract(archive.download(cache, progress), members, scratch, progress)
        else:
            paths = archive.find(Path(folder).expanduser(), members, scratch, progress)
        splits = prepare(*paths)
        np.savez(scratch / prepared.name, **splits._asdict())
        (scratch / prepared.name).replace(prepared)
    return splits

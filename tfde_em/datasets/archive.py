"""Finding, downloading, verifying and unpickling the benchmark's raw files."""

import hashlib
import importlib
import pickle
import shutil
import tarfile
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from tfde_em import __version__
from tfde_em.progress_bar import Bar

if TYPE_CHECKING:
    import pandas as pd

URL = "https://zenodo.org/records/1161203/files/data.tar.gz"
ARCHIVE = "data.tar.gz"
SHA256 = {
    ARCHIVE: "e56bef4cf33c9bcd2d45e84b78c73374e85e506b76468c4cd026a4c6e7d353d3",
    "power/data.npy": "4aec1dfe82ccdf98b67d2d0742f2a702252765a313d0669d95653aaf4ad9af82",
    "gas/ethylene_CO.pickle": "25daab120cdca3bb32e2e66349fdc37ba27f1d2b136c43abc2077375a80a7cd8",
    "hepmass/1000_train.csv": "83d57fa9cf518cd66ea43051d5919f531faeac340815730424c24f4e03ddd6f7",
    "hepmass/1000_test.csv": "6cbfbcac39d1b6b4d987b2d2efabf2e97ca57adb63d06221ae657e229fbee673",
    "miniboone/data.npy": "22f76243ec6148cfc7178801312d06290922219d182da76d3b60b300e71fb0d9",
}
# The archive's top folder, below which the members are named.
_ROOT = "data"


def import_extra(name: str) -> ModuleType:
    """Import a package of the `datasets` extra, or say how to install it."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            f"Loading this benchmark needs {name}, from the datasets extra. "
            'Run pip install ".[datasets]" in a clone of tfde_em.'
        ) from error


def download(cache: Path, progress: bool) -> Path:
    """Return the verified archive in `cache`, downloading it unless it is there."""
    pooch = import_extra("pooch")
    # Zenodo is reported to refuse the default agent of the requests package.
    headers = {"User-Agent": f"tfde_em/{__version__}"}
    try:
        with Bar(
            desc="Downloading", total=1, unit="B", unit_scale=True, disable=not progress
        ) as bar:
            downloader = pooch.HTTPDownloader(progressbar=bar, chunk_size=2**16, headers=headers)
            return Path(pooch.retrieve(URL, SHA256[ARCHIVE], ARCHIVE, cache, downloader=downloader))
    except (OSError, ValueError) as error:  # pooch reports a wrong hash as a ValueError.
        raise OSError(
            f"Could not download the benchmark archive. Try again, or fetch {URL} (857 MB) "
            f"yourself and save it as {cache / ARCHIVE}. The cause: {error}"
        ) from error


def find(folder: Path, members: Sequence[str], scratch: Path, progress: bool) -> list[Path]:
    """Return verified members from `folder`, extracting them to `scratch` if they are packed."""
    for root in (folder / _ROOT, folder):
        if all((root / member).is_file() for member in members):
            return [_verified(root / member, member) for member in members]
    if not (folder / ARCHIVE).is_file():
        wanted = " and ".join(f"{_ROOT}/{member}" for member in members)
        raise FileNotFoundError(
            f"{folder} holds neither {ARCHIVE} nor {wanted}. "
            f"Fetch {URL} and save it as {folder / ARCHIVE}."
        )
    return extract(_verified(folder / ARCHIVE, ARCHIVE), members, scratch, progress)


def extract(archive: Path, members: Sequence[str], scratch: Path, progress: bool) -> list[Path]:
    """Copy only `members` out of the archive into `scratch`, and return them verified."""
    # Bytes go to paths of our choosing, so no name or link in the archive decides what is written.
    paths = [scratch / Path(member).name for member in members]
    pending = {f"{_ROOT}/{member}": path for member, path in zip(members, paths, strict=True)}
    size = archive.stat().st_size
    with (
        archive.open("rb") as file,
        Bar.wrapattr(
            file, "read", size, desc="Extracting", leave=False, disable=not progress
        ) as watched,
        tarfile.open(fileobj=watched, mode="r|gz") as tar,
    ):
        for entry in tar:
            if entry.name in pending and entry.isfile() and (source := tar.extractfile(entry)):
                with source, pending.pop(entry.name).open("wb") as target:
                    shutil.copyfileobj(source, target)
            if not pending:
                return [_verified(*pair) for pair in zip(paths, members, strict=True)]
    raise FileNotFoundError(f"{archive} has no file named {' or '.join(pending)}.")


def _verified(path: Path, name: str) -> Path:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if digest != SHA256[name]:
        raise ValueError(
            f"{path} is not the benchmark's {name}: its SHA-256 is {digest}, "
            f"not {SHA256[name]}. Fetch it again from {URL}."
        )
    return path


class _Unpickler(pickle.Unpickler):
    """Finds the classes that pandas pickled under Python 2 where they live today."""

    def find_class(self, module: str, name: str) -> object:
        pandas = import_extra("pandas")
        if name == "Int64Index":
            return pandas.Index
        if module == "pandas.core.index":
            module = "pandas.core.indexes.base"
        module = module.replace("pandas.indexes.", "pandas.core.indexes.")
        return super().find_class(module.replace("numpy.core.", "numpy._core."), name)


def read_frame(path: Path) -> "pd.DataFrame":
    """Unpickle a data frame. This runs code from the file, so check its hash first."""
    with path.open("rb") as file:
        return _Unpickler(file, encoding="latin1").load()

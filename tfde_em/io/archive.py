"""The container: an uncompressed ZIP archive of one JSON document and numbered arrays."""

import io
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from zipfile import ZIP_STORED, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

from tfde_em.io.checks import require

Json = None | int | float | str | list["Json"] | dict[str, "Json"]

FORMAT = "tfde_em"
VERSION = 3
PLAIN_KINDS = "biufMmSU"
_DOCUMENT = "model.json"


def write(path: str | os.PathLike[str], model: Json, arrays: list[np.ndarray]) -> None:
    document = {"format": FORMAT, "version": VERSION, "model": model}
    with _replacing(path) as file, ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date, so one model always gives the same bytes.
        archive.writestr(ZipInfo(_DOCUMENT), json.dumps(document, allow_nan=False))
        for number, array in enumerate(arrays):
            content = io.BytesIO()
            npy.write_array(content, array.copy(order="C"), (1, 0), allow_pickle=False)
            archive.writestr(ZipInfo(f"{number}.npy"), content.getvalue())


@contextmanager
def _replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once it is complete."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"Cannot save to {os.fspath(path)!r}: it is a folder or a device.")
    # Not tempfile, whose files only their owner can read.
    draft = target.with_name(f".{target.name[:40]}.{secrets.token_hex(8)}")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        if error.filename is None:
            raise
        # The user knows nothing of the draft.
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def read(file: BinaryIO) -> tuple[int, Json, dict[int, np.ndarray]]:
    """The version, the model and the arrays by number. No size past the file's is believed."""
    size = file.seek(0, os.SEEK_END)
    with ZipFile(file) as archive:
        members = archive.infolist()
        require(_DOCUMENT in archive.namelist(), f"it has no {_DOCUMENT}")
        require(all(m.compress_type == ZIP_STORED for m in members), "a member is compressed")
        require(
            sum(max(m.file_size, m.compress_size) for m in members) <= size,
            "its members claim more bytes than it has",
        )
        document = json.loads(archive.read(_DOCUMENT))
        require(document["format"] == FORMAT, f"its format is not {FORMAT}")
        require(
            document["version"] in range(1, VERSION + 1),
            f"it has format version {document['version']!r}, and this release reads up to version "
            f"{VERSION}. Upgrade tfde_em to open a newer file",
        )
        arrays = {n: _array(archive.read(f"{n}.npy")) for n in range(len(members) - 1)}
    return document["version"], document["model"], arrays


def _array(content: bytes) -> np.ndarray:
    """Unlike `np.load`, this allocates nothing on the header's word."""
    stream = io.BytesIO(content)
    require(npy.read_magic(stream) == (1, 0), "an array is not in version 1.0 of the NPY format")
    shape, fortran, dtype = npy.read_array_header_1_0(stream)
    require(dtype.kind in PLAIN_KINDS and not fortran, "an array is not plain and in C order")
    flat = np.frombuffer(content, dtype, offset=stream.tell())
    return flat.reshape(shape).astype(dtype.newbyteorder("="))

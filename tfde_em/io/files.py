"""A model to its file, and back."""

import os
from tokenize import TokenError
from zipfile import BadZipFile

from tfde_em.io import archive
from tfde_em.io.values import Factory, Reader, Saveable, Writer
from tfde_em.io.version1 import Version1Reader
from tfde_em.io.version2 import Version2Reader

# What reading a damaged archive, or data of the wrong form, can raise.
_MALFORMED = (
    ArithmeticError,
    AttributeError,
    BadZipFile,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    SyntaxError,
    TokenError,
    TypeError,
    ValueError,
)
_READERS = {1: Version1Reader, 2: Version2Reader, archive.VERSION: Reader}


def save(model: Saveable, path: str | os.PathLike[str]) -> None:
    writer = Writer()
    archive.write(path, writer.write(model), writer.arrays)


def load(path: str | os.PathLike[str], factory: Factory) -> Saveable:
    """The fitted model in a file. `factory` makes each estimator in it."""
    with open(os.fspath(path), "rb") as file:
        try:
            version, data, arrays = archive.read(file)
            model = _READERS[version](arrays, factory).read(data)
            if not isinstance(model, Saveable) or not model.__sklearn_is_fitted__():
                raise ValueError("it holds no fitted model")
        except _MALFORMED as error:
            fault = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise ValueError(
                f"Cannot load {os.fspath(path)!r} as a tfde_em model: {fault}."
            ) from error
    return model

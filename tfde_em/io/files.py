"""A model to its file, and back."""

import os
from collections.abc import Mapping
from tokenize import TokenError
from zipfile import BadZipFile

from tfde_em.io import archive
from tfde_em.io.values import Factory, Saveable, ValueReader, ValueWriter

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


def save(model: Saveable, path: str | os.PathLike[str]) -> None:
    writer = ValueWriter()
    archive.write(path, writer.write(model), writer.arrays)


def load(
    path: str | os.PathLike[str], factory: Factory, readers: Mapping[int, type[ValueReader]]
) -> Saveable:
    """The fitted model in a file. `factory` makes its estimators; `readers` know old versions."""
    with open(os.fspath(path), "rb") as file:
        try:
            version, data, arrays = archive.read(file)
            model = readers.get(version, ValueReader)(arrays, factory).read(data)
            if not isinstance(model, Saveable) or not model.__sklearn_is_fitted__():
                raise ValueError("it holds no fitted model")
        except _MALFORMED as error:
            fault = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise ValueError(
                f"Cannot load {os.fspath(path)!r} as a tfde_em model: {fault}."
            ) from error
    return model

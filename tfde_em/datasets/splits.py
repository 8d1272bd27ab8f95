"""A table in three parts, in memory and on disk."""

import zipfile
from os import PathLike
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
PathName = str | PathLike[str]


class Splits(NamedTuple):
    """Training, validation and test rows.

    Attributes
    ----------
    train, val, test : ndarray of shape (n_rows, n_columns)
        The rows of each split, as float64.

    Examples
    --------
    >>> from tfde_em.datasets import load_toy
    >>> train, val, test = load_toy("checkerboard", 100)
    >>> val.shape
    (100, 2)
    """

    train: Floats
    val: Floats
    test: Floats


def standardise(splits: Splits, reference: Floats, ddof: int = 0) -> Splits:
    """Centre and scale every split by the column means and deviations of `reference`."""
    mean = reference.mean(axis=0)
    deviation = reference.std(axis=0, ddof=ddof)
    return Splits(*(np.ascontiguousarray((rows - mean) / deviation) for rows in splits))


def load_splits(path: PathName) -> Splits:
    """Read a table that is already split.

    Parameters
    ----------
    path : str or path
        An ``.npz`` file with two-dimensional arrays named ``train``, ``val`` and ``test``.

    Returns
    -------
    Splits
        The three arrays as float64, otherwise unchanged.

    Raises
    ------
    ValueError
        If the file lacks one of the arrays, or their columns differ.
    """
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            splits = Splits(*(np.asarray(arrays[name], np.float64) for name in Splits._fields))
    except (KeyError, ValueError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"{path} is not an .npz file of numeric arrays named train, val and test: {error}"
        ) from error
    shapes = [rows.shape for rows in splits]
    if any(len(shape) != 2 or shape[1:] != shapes[0][1:] for shape in shapes):
        raise ValueError(f"{path} must hold tables with the same columns; got shapes {shapes}.")
    return splits

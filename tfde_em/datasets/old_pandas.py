"""Reading a data frame that pandas pickled under Python 2."""

import pickle
from pathlib import Path
from typing import TYPE_CHECKING

from tfde_em.datasets.extra import import_extra

if TYPE_CHECKING:
    import pandas as pd


class _Unpickler(pickle.Unpickler):
    """Finds old classes where they live today."""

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

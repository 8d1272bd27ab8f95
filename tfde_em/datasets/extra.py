"""Late imports of the optional dependencies."""

import importlib
from types import ModuleType


def import_extra(name: str) -> ModuleType:
    """Import a package of the `datasets` extra, or say how to install it."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            f"Loading this benchmark needs {name}, from the datasets extra. "
            'Run pip install ".[datasets]" in a clone of tfde_em.'
        ) from error

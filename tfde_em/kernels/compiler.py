"""How kernels are compiled and cached."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

# Full fastmath would remove the NaN tests that find missing cells, and reorder sums whose
# order keeps far rows accurate.
_FLAGS = {"nsz", "contract"}
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": _FLAGS, "no_cfunc_wrapper": True}

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
_DIGEST = hashlib.sha256(_SOURCES).hexdigest()[:12]


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first call, release the GIL, and cache on disk where a folder is writable."""
    # Numba names cache files after the function and watches only its own file. With the digest
    # of this whole folder in the name, a changed helper cannot leave a stale kernel.
    function.__qualname__ += f"_{_DIGEST}"
    try:
        return numba.njit(function, nogil=True, cache=True, **_OPTIONS)
    except RuntimeError:
        return numba.njit(function, nogil=True, **_OPTIONS)


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call. It allocates nothing and is inlined."""
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, _nrt=False, **_OPTIONS)

"""A progress bar for a person who is watching."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tfde_em.estimators.arguments import is_word


@contextmanager
def progress_bar(
    progress: Any, title: str, unit: str, total: int | None = None
) -> Iterator[Callable[[], object]]:
    """Yield a function that counts a step. "auto" shows a bar after a second, if it is seen."""
    automatic = progress is None or is_word(progress, "auto")
    if not automatic and progress not in (True, False):
        raise ValueError(f"progress must be True, False or 'auto', not {progress!r}.")
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (watched if automatic else progress):
        yield lambda: None
        return
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # or tqdm would start a thread

    with Bar(desc=title, unit=f" {unit}", total=total, delay=float(automatic), leave=False) as bar:
        yield bar.update

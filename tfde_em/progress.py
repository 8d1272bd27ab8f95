"""The threads of a long call, and what a person who is watching sees of it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple

from numba.core import event

from tfde_em import arguments
from tfde_em.workers import Workers, serial_blas

Progress = bool | str | None


class Work(NamedTuple):
    workers: Workers
    advance: Callable[[], object]  # counts a step


@contextmanager
def working(
    n_jobs: int | None,
    progress: Progress,
    title: str,
    unit: str = "passes",
    total: int | None = None,
) -> Iterator[Work]:
    with (
        compile_notice(progress),
        _progress_bar(progress, title, unit, total) as advance,
        serial_blas(),
        Workers(arguments.jobs(n_jobs)) as workers,
    ):
        yield Work(workers, advance)


def _is_shown(progress: Progress) -> bool:
    if progress is None or arguments.is_word(progress, "auto"):
        return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if progress not in (True, False):
        raise ValueError(f"progress must be True, False or 'auto', not {progress!r}.")
    return bool(progress)


@contextmanager
def _progress_bar(
    progress: Progress, title: str, unit: str, total: int | None
) -> Iterator[Callable[[], object]]:
    """Yield a function that counts a step. An automatic bar waits a second before it appears."""
    if not _is_shown(progress):
        yield lambda: None
        return
    from tfde_em.progress_bar import Bar

    delay = 0.0 if progress in (True, False) else 1.0
    with Bar(desc=title, unit=f" {unit}", total=total, delay=delay, leave=False) as bar:
        yield bar.update


class _CompileNotice(event.Listener):
    """Numba sends the event only when it compiles, and not when it loads from its cache."""

    shown = False

    def on_start(self, event: event.Event) -> None:
        if not self.shown and event.data["dispatcher"].py_func.__module__.startswith("tfde_em."):
            from tfde_em.progress_bar import Bar

            self.shown = True
            message = "tfde_em is compiling its kernels for this machine. Later runs reuse them."
            Bar.write(message, sys.stderr)

    def on_end(self, event: event.Event) -> None:
        pass


_NOTICE = _CompileNotice()


def compile_notice(progress: Progress) -> AbstractContextManager[object]:
    """Say that kernels are being compiled, once in a process."""
    if _is_shown(progress) and not _NOTICE.shown:
        return event.install_listener("numba:compile", _NOTICE)
    return nullcontext()

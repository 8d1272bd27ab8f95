"""Sizes past which work is refused before it begins."""

import os

MOST_MODEL_BYTES = 2 << 30  # what a laptop can spare
MOST_CELLS = 10**11  # more than a disk holds, so only a lazy table has so many
FEW_VALUES = 24  # the most of a column that is a list of values, such as the hours of a day


class TooLargeError(ValueError, MemoryError):
    """A model, a table or a result would not fit."""


def check_bytes(what: str, need: float, limit: float, remedy: str) -> None:
    if need > limit:
        raise TooLargeError(
            f"{what} needs {need / 2**30:,.1f} GiB of memory, and the limit is "
            f"{limit / 2**30:,.1f} GiB. {remedy}"
        )


def check_result(n_rows: int, n_columns: int) -> None:
    need = 8 * n_rows * n_columns
    if need > MOST_MODEL_BYTES and hasattr(os, "sysconf"):
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        check_bytes(f"A result of {n_rows:,} rows", need, memory, "Ask for fewer rows at a time.")


def check_table(n_rows: int, n_columns: int) -> None:
    what = f"A table of {n_rows:,} rows and {n_columns:,} columns"
    check_bytes(what, 8 * n_rows * n_columns, 8 * MOST_CELLS, "Fit a sample of its rows.")

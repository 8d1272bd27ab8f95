"""Models as files of plain arrays and JSON. docs/reference/files.md describes the format."""

from tfde_em.io.checks import (
    check_probabilities,
    check_type,
    checked_count,
    checked_floats,
    require,
)
from tfde_em.io.files import load, save
from tfde_em.io.records import register
from tfde_em.io.values import Fields, Saveable

__all__ = [
    "Fields",
    "Saveable",
    "check_probabilities",
    "check_type",
    "checked_count",
    "checked_floats",
    "load",
    "register",
    "require",
    "save",
]

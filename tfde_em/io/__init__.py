"""Models as files of plain arrays and JSON. docs/files.md describes the format."""

from tfde_em.io.checks import checked_count, checked_floats, require
from tfde_em.io.values import Saveable, save

__all__ = ["Saveable", "checked_count", "checked_floats", "require", "save"]

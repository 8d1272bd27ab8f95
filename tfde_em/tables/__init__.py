"""The user's columns to one raw block of numbers and back. No other package knows frames."""

from tfde_em.tables.cells import ByColumn, Cell
from tfde_em.tables.column import Column, Ignored
from tfde_em.tables.inference import infer_schema
from tfde_em.tables.inputs import count_rows, read_weights, take_rows
from tfde_em.tables.reader import Reader
from tfde_em.tables.schema import Schema
from tfde_em.tables.sources import Table, is_dask

__all__ = [
    "ByColumn",
    "Cell",
    "Column",
    "Ignored",
    "Reader",
    "Schema",
    "Table",
    "count_rows",
    "infer_schema",
    "is_dask",
    "read_weights",
    "take_rows",
]

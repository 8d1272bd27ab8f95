"""The user's columns to one clean numeric block and back. No other package knows frames."""

from tfde_em.table.inference import infer_schema
from tfde_em.table.inputs import count_rows, read_labels, read_weights, take_rows
from tfde_em.table.reader import Reader
from tfde_em.table.schema import Schema

__all__ = [
    "Reader",
    "Schema",
    "count_rows",
    "infer_schema",
    "read_labels",
    "read_weights",
    "take_rows",
]

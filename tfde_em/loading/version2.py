"""Each part of a version 2 document as it is today. Nothing else knows version 2."""

from tfde_em.io.archive import Json
from tfde_em.io.values import ValueReader


class Version2Reader(ValueReader):
    def _tagged(self, tag: str, body: Json) -> object:
        match tag, body:
            case "Column", dict(fields):
                # A mark on columns that looked like row numbers, which no answer depended on.
                body = {name: value for name, value in fields.items() if name != "key"}
            case "Identifiers", dict(fields):
                # A hash of the training rows.
                body = {name: value for name, value in fields.items() if name != "salt"}
            case "RowFilter", _:
                # A synthesizer's Bloom filter, which told whether a row was a training row.
                return None
        return super()._tagged(tag, body)

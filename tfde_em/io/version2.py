"""Each part of a version 2 document as it is today. Nothing else knows version 2."""

from tfde_em.io.archive import Json
from tfde_em.io.values import Reader


class Version2Reader(Reader):
    def _tagged(self, tag: str, body: Json) -> object:
        match tag, body:
            case "Column", dict(fields):
                # A mark on columns that looked like row numbers, which no answer depended on.
                body = {name: value for name, value in fields.items() if name != "key"}
        return super()._tagged(tag, body)

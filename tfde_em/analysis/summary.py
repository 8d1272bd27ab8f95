"""A result that reads as a mapping and prints as a table."""

import html
from collections.abc import Hashable, Iterator, Mapping

import numpy as np

from tfde_em.tables import Cell, Table

Row = Mapping[Cell, Cell]  # keys are headings, or a user's labels


class Summary(Mapping[Hashable, Row]):
    """A mapping from each row's name to a dict of its values, which prints as a table.

    `shown` is printed in place of `rows`, where those would not make a good table. A row may lack
    some of the others' keys.
    """

    def __init__(
        self,
        rows: Mapping[Cell, Row],
        title: str = "",
        shown: Mapping[Cell, Row] | None = None,
    ) -> None:
        self._rows = dict(rows)
        self._title = title
        self._shown = self._rows if shown is None else shown

    def __getitem__(self, name: Hashable) -> Row:
        return self._rows[name]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def to_frame(self) -> Table:
        """A pandas frame with a row for each name, and NaN where a row lacks a key."""
        return pandas_frame(self._rows)

    def _columns(self) -> list[tuple[list[str], bool]]:
        """Each printed column's texts from its heading down, and whether they are all words."""
        rows = self._shown.values()
        columns = [(["", *(format_value(str(name)) for name in self._shown)], True)]
        for key in dict.fromkeys(key for row in rows for key in row):
            cells = [row.get(key, "") for row in rows]
            texts = list(map(format_value, [str(key), *cells]))
            columns.append((texts, all(isinstance(cell, str) for cell in cells)))
        return columns

    def __repr__(self) -> str:
        padded = []
        for texts, words in self._columns():
            width = max(map(len, texts))
            padded.append([text.ljust(width) if words else text.rjust(width) for text in texts])
        lines = ["  ".join(cells).rstrip() for cells in zip(*padded, strict=True)]
        return "\n".join([self._title, *lines] if self._title else lines)

    def _repr_html_(self) -> str:
        tagged = []
        for j, (texts, words) in enumerate(self._columns()):
            look = f'style="text-align: {"left" if words else "right"}"'
            tags = ["th"] + ["td" if j else "th"] * len(self._shown)
            pairs = zip(tags, map(html.escape, texts), strict=True)
            tagged.append([f"<{tag} {look}>{text}</{tag}>" for tag, text in pairs])
        head, *body = (f"<tr>{''.join(cells)}</tr>" for cells in zip(*tagged, strict=True))
        caption = f"<caption>{html.escape(self._title)}</caption>" if self._title else ""
        # The classes keep notebooks from reading a pair of dollar signs as mathematics.
        return (
            f'<table class="tex2jax_ignore mathjax_ignore">{caption}'
            f"<thead>{head}</thead><tbody>{''.join(body)}</tbody></table>"
        )


def pandas_frame(rows: Mapping[Cell, Row]) -> Table:
    import pandas as pd

    keys = list(dict.fromkeys(key for row in rows.values() for key in row))
    cells = [[row.get(key, np.nan) for key in keys] for row in rows.values()]
    # Beside numbers, pandas would leave NumPy's times as they are, which print badly.
    times = {np.datetime64: pd.Timestamp, np.timedelta64: pd.Timedelta}
    cells = [[times[type(x)](x) if type(x) in times else x for x in row] for row in cells]
    return pd.DataFrame(cells, pd.Index(list(rows)), pd.Index(keys, tupleize_cols=False))


def format_value(value: object, digits: int = 4) -> str:
    """One line of text for a number, a date, a duration or a label."""
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto")).replace("T", " ")
    if isinstance(value, np.timedelta64):
        length = abs(value).astype("timedelta64[us]").item()
        return f"{'-' * int(value.astype(np.int64) < 0)}{length}" if length else str(value)
    if isinstance(value, float | np.floating):
        whole = 10**digits <= abs(float(value)) + 0.5 < 1e15
        return f"{value:.0f}" if whole else f"{value:.{digits}g}"
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))

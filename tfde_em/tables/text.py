"""Signs that a text column is not the set of categories it seems to be."""

import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Collection
from typing import Any

_NUMBER = re.compile(r"[-+]?(\d+([.,]\d+)*\.?|[.,]\d+)(e[-+]?\d+)?")
_GAP_MARKS = {"", "?", "??", "-", "--", ".", "*", "na", "n/a", "n.a.", "#n/a", "nan", "null"}
_GAP_MARKS |= {"none", "missing", "<na>", "\\n"}
_FEW_CODES = 20


def check_not_numbers(label: Any, levels: Collection[Any]) -> None:
    """Refuse numbers that were read as text. A few digit codes, such as "1" to "4+", may stay."""
    numbers: list[Any] = []
    marks: list[Any] = []
    words: list[Any] = []
    for level in levels:
        text = str(level).strip().lower()
        if _NUMBER.fullmatch(text):
            numbers.append(level)
        else:
            (marks if text in _GAP_MARKS else words).append(level)
    fractions = [number for number in numbers if not str(number).strip().lstrip("+-").isdigit()]
    if len(numbers) > _FEW_CODES:
        suspect = len(numbers) > 4 * len(words)
    elif words:
        suspect = len(fractions) > 4 * len(words)
    else:
        suspect = bool(numbers and (marks or fractions))
    if not suspect:
        return
    commas = [number for number in fractions if "," in str(number)]
    if marks or words:
        example = (marks or words)[0]
        advice = f"Read that as missing (pandas: na_values=[{example!r}]; polars: null_values)"
    elif commas:
        example = commas[0]
        advice = (
            'Say what the comma is (pandas: decimal="," or thousands=","; polars: decimal_comma)'
        )
    else:
        example, advice = numbers[0], "Strip any spaces and convert the column to numbers"
    raise ValueError(
        f"Column {label!r} holds numbers read as text, with values such as {example!r}. {advice}, "
        "or name the column in `categorical` if these are categories."
    )


def check_not_identifier(label: Any, levels: Collection[Any], rows: float) -> None:
    count = len(levels)
    if (count > 50 and count > rows / 2) or (count >= 20 and count > 0.9 * rows):
        example = str(next(iter(levels)))
        advice = "Drop it, or name it in `categorical` to model it anyway."
        if example.count(";") + example.count("\t") + example.count("|") > 1:
            advice = (
                "Check the separator that the file was read with (pandas: sep; polars: separator)."
            )
        elif re.match(r"\s*\d{1,4}[-/.]\d\d?[-/.]\d{1,4}", example):
            advice = (
                "If these are dates, parse them (pandas: parse_dates; polars: try_parse_dates)."
            )
        raise ValueError(
            f"Column {label!r} looks like an identifier or free text: it has {count} distinct "
            f"values, such as {example[:60]!r}, in {rows:.0f} rows. {advice}"
        )


def warn_of_near_duplicates(label: Any, levels: Collection[Any]) -> None:
    spellings = defaultdict(list)
    for level in levels:
        if isinstance(level, str):
            spellings[unicodedata.normalize("NFKC", level).strip().casefold()].append(level)
    groups = [group for group in spellings.values() if len(group) > 1]
    if groups:
        warnings.warn(
            f"Column {label!r} has labels that differ only by case, outer spaces or Unicode form: "
            f"{', '.join(map(str, groups[:5]))}. They are treated as different categories.",
            stacklevel=2,
        )

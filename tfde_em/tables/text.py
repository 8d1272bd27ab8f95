"""Signs that a text column is not the set of categories it seems to be."""

import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping

from tfde_em.tables import dates

_NUMBER = re.compile(r"[-+]?(\d+([.,]\d+)*\.?|[.,]\d+)(e[-+]?\d+)?")
_AMOUNT = r"\d+([.,]\d+)*"
# Such as $3.50, 12%, 39.1 mm, 2.5kg, (4.2), 4.2- and a typeset minus.
_MEASURE = re.compile(
    rf"[-+]?[$€£¥−] ?{_AMOUNT}|[-+]?{_AMOUNT}( ?[%€°]| [a-zµ°/]{{1,4}}|[.,]\d+[a-zµ°/]{{1,4}}|-)"
    rf"|\([$€£¥]?{_AMOUNT}\)"
)
_LIMIT = re.compile(r"=?[<>≤≥⩽⩾＜＞][^<>≤≥]+")  # such as <10, >= 0.5 and <LOD
_NUMBERED_CODE = re.compile(r"[A-Za-z]{1,3}\d+|\d+[A-Za-z]|\d{5}-\d{4}")
_DAY = r"(0?[1-9]|[12]\d|3[01])"
_YEAR = r"(1[5-9]|2[01])\d\d"
_MONTH_NAME = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_OTHER_DATE = re.compile(
    rf"({_DAY}[-/.]{_DAY}[-/.]{_YEAR}|{_DAY}/{_DAY}/\d\d|{_YEAR}[-/.]{_DAY}[-/.]{_DAY}"
    rf"|{_YEAR}[- ]{_MONTH_NAME}|{_MONTH_NAME}[- ]{_YEAR}"
    rf"|({_DAY}[- ]?{_MONTH_NAME}|{_MONTH_NAME} {_DAY}),?[- ]?({_YEAR}|\d\d))([ t,].*)?"
)
_MISSING_MARKS = {"", "?", "??", "-", "--", ".", "*", "na", "n/a", "n.a.", "#n/a", "nan", "null"}
_MISSING_MARKS |= {"none", "missing", "<na>", "\\n", "nat"}
FEW_CODES = 20  # up to this many distinct numbers may well be codes
# Values that occur once. With fewer, a handful of rows of any category would look like names.
_LEAST_UNIQUE = 5

PARSE_ADVICE = "parse them (pandas: to_datetime; polars: str.to_date)"


def missing_advice(mark: Hashable) -> str:
    return f"Read that as missing (pandas: na_values=[{mark!r}]; polars: null_values)"


def _unmarked(levels: Collection[Hashable]) -> list[str]:
    texts = (str(level).strip() for level in levels)
    return [text for text in texts if text.lower() not in _MISSING_MARKS]


def _nearly_all(matches: int, count: int) -> bool:
    return matches > 0.8 * count


def are_iso_dates(levels: Collection[Hashable]) -> bool:
    """Whether these are dates, apart from a few stray values that reading will then name."""
    texts = _unmarked(levels)
    found = [(text, moment) for text in texts if (moment := dates.parse_iso(text))]
    if all(len(text) == len(dates.MONTH_PATTERN) for text, _ in found):
        # "2007-08" may be a season, and "4711-02" a part number.
        seasons = all(moment.month == (moment.year + 1) % 100 for _, moment in found)
        years = all(re.match(_YEAR, text) for text, _ in found)
        return len(found) == len(texts) and years and not seasons
    return _nearly_all(len(found), len(texts))


def are_other_dates(levels: Collection[Hashable]) -> bool:
    """Whether these are dates in a spelling that could be read in several ways."""
    texts = _unmarked(levels)
    return _nearly_all(sum(bool(_OTHER_DATE.fullmatch(t.lower())) for t in texts), len(texts))


def check_not_numbers(label: Hashable, levels: Collection[Hashable]) -> None:
    """Refuse numbers that were read as text. Codes, such as "1" to "4+" or "0007", may stay."""
    numbers: list[str] = []
    marks: list[str] = []
    words: list[str] = []
    for level in map(str, levels):
        text = level.strip().lower()
        if _NUMBER.fullmatch(text):
            numbers.append(level)
        else:
            (marks if text in _MISSING_MARKS else words).append(level)
    fractions = [number for number in numbers if not number.strip().lstrip("+-").isdigit()]
    measures = [word for word in words if _MEASURE.fullmatch(word.strip().lower())]
    quantities = len(measures) + len(numbers)
    # A band, such as "18-30" beside "<18", has a digit but is neither a limit nor a measure.
    numbered = [w for w in words if re.search(r"\d", w) and not _LIMIT.fullmatch(w.strip())]
    if quantities > 4 * (len(numbered) - len(measures)) and not _is_scale(numbers, words):
        refuse_limits(label, words)
    if measures and quantities > FEW_CODES and _nearly_all(quantities, len(numbers) + len(words)):
        raise _read_as_text(label, measures[0], "Strip their signs and units and convert them")
    if not fractions and _are_codes(numbers, alone=not (marks or words)):
        return
    if len(numbers) > FEW_CODES:
        suspect = len(numbers) > 4 * len(words)
    elif words:
        suspect = len(fractions) > 4 * len(words)
    else:
        suspect = bool(numbers and (marks or fractions))
    if not suspect:
        return
    if words and not (marks or fractions) and all(map(_NUMBERED_CODE.fullmatch, words)):
        warnings.warn(
            f"Column {label!r} holds whole numbers and codes such as {words[0]!r}, so all are "
            "taken as labels. If they are quantities, convert the column to numbers.",
            stacklevel=2,
        )
        return
    commas = [number for number in fractions if "," in number]
    if marks or words:
        example = (marks or words)[0]
        advice = missing_advice(example)
        advice += "" if marks else " if it is unknown, write the limit if it lies beyond one"
    elif commas:
        example = commas[0]
        advice = (
            'Say what the comma is (pandas: decimal="," or thousands=","; polars: decimal_comma)'
        )
    else:
        example, advice = numbers[0], "Strip any spaces and convert the column to numbers"
    raise _read_as_text(label, example, advice)


def _is_scale(numbers: list[str], words: list[str]) -> bool:
    """Whether a few whole numbers and their open ends leave no value out, as 1, 2, 3, >3 do."""
    ends = [float(end) for end in re.findall(r"\d+\.?\d*", " ".join(words))]
    if not (ends and 1 < len(numbers) <= FEW_CODES and all(map(str.isdigit, numbers))):
        return False
    low, high = min(map(int, numbers)), max(map(int, numbers))
    from_bottom = low <= 1 or low - min(ends) in (0, 1)
    return from_bottom and high - low < len(numbers) and max(ends) - high in (0, 1)


def refuse_limits(label: Hashable, levels: Collection[object]) -> None:
    """Refuse measurements that are only known to be beyond a limit."""
    for level in levels:
        if isinstance(level, str) and _LIMIT.fullmatch(level.strip()):
            side = "above" if set(level) & set(">≥⩾＞") else "below"
            raise ValueError(
                f"Column {label!r} holds values that are {side} a limit, such as {level!r}. "
                "Reading them as missing biases the answers, since they would be filled with "
                "ordinary values. Write the limit itself in their place, as a number, and read it "
                f'in answers as "at or {side} the limit". If the values are bands, name the column '
                "in `categorical`."
            )


def _read_as_text(label: Hashable, example: str, advice: str) -> ValueError:
    return ValueError(
        f"Column {label!r} holds numbers read as text, with values such as {example!r}. {advice}, "
        "or name the column in `categorical` if these are categories."
    )


def _are_codes(digits: list[str], alone: bool) -> bool:
    """Nobody writes a quantity with a leading zero, and no reader leaves plain digits as text."""
    if any(re.match(r"0\d", code) for code in digits):
        return True
    lengths = set(map(len, digits))
    return alone and len(lengths) == 1 and min(lengths) > 4 and all(map(str.isdigit, digits))


def are_identifiers(counts: Mapping[Hashable, float]) -> bool:
    """Whether levels, with these numbers of rows, tell rows apart instead of grouping them."""
    n_rows, n_levels = sum(counts.values()), len(counts)
    unique = sum(count == 1 for count in counts.values())
    return (
        (unique >= _LEAST_UNIQUE and unique > n_rows / 2)
        or (unique >= FEW_CODES and unique > 0.9 * n_levels)
        or (n_levels > 50 and n_levels > n_rows / 2)
    )


def is_prose(levels: Collection[Hashable]) -> bool:
    return sum(str(level).count(" ") for level in levels) > 4 * len(levels)


def warn_of_near_duplicates(label: Hashable, levels: Collection[Hashable]) -> None:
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

"""Numbers with more digits than the float64 in which they are modelled."""

import numpy as np

from tfde_em.tables.cells import is_missing
from tfde_em.tables.column import Column
from tfde_em.tables.dtypes import EXACT, number_range
from tfde_em.tables.scan import Scan

_ROWS = 2_000
_FEW_CODES = 20
_LEAST_KEPT = 0.9  # of the distinct values: a few may merge by chance


def check_digits(scan: Scan, position: int) -> None:
    """Refuse long numbers whose last digits matter: they tell the values apart, or make codes."""
    source, dtype = scan.source, scan.source.dtype(position)
    if dtype.kind == "float" or number_range(dtype)[1] < EXACT:
        return
    rows = next(scan.chunks(_ROWS))
    sizes = np.abs(source.numbers(rows, [position]))
    if (count := np.count_nonzero(sizes >= EXACT)) <= np.count_nonzero(sizes < EXACT):
        return
    if np.isinf(sizes).any():  # which has an error of its own
        return
    values = [value for value in source.labels(rows, position)[1] if not is_missing(value)]
    rounded = Column(dtype).decode(np.array(values, np.float64), dtype).tolist()
    merged = len(set(rounded)) < _LEAST_KEPT * len(values)
    codes = len(values) <= min(_FEW_CODES, count / 2) and rounded != values
    if merged or codes:
        raise ValueError(
            f"Column {source.label(position)!r} holds numbers such as {values[0]}, whose last "
            "digits would be lost: a model keeps about 16. Name it in `categorical` if they are "
            "codes, convert it to dates if they are times, or subtract a constant."
        )

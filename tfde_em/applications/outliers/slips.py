"""The ways in which a number gets miswritten, and the words for each."""

from typing import NamedTuple

import numpy as np

from tfde_em.arrays import Booleans, Floats
from tfde_em.encodings.column import Encoding

_UNITS, _FINE = 0.004, 30  # the share of each change of unit, and the least steps that show one
_PLACES = 6  # from the last digit on, at which two neighbours may have changed places


class Slip(NamedTuple):
    factor: float  # from the true value to the written one; 0 for two transposed digits
    share: float  # of all wrong cells
    words: str  # with a place for the true value


def _both_ways(factor: float, share: float, larger: str, smaller: str) -> list[Slip]:
    return [Slip(factor, share, larger), Slip(1 / factor, share, smaller)]


def _unit(factor: float, small: str, large: str) -> list[Slip]:
    return _both_ways(
        factor,
        _UNITS,
        f"{factor:.3g} times the expected {{}}, as if in {small} and not {large}",
        f"the expected {{}} over {factor:.3g}, as if in {large} and not {small}",
    )


SLIPS = [
    *_both_ways(10, 0.1, "ten times the expected {}", "a tenth of the expected {}"),
    *_both_ways(100, 0.02, "100 times the expected {}", "a hundredth of the expected {}"),
    *_both_ways(1000, 0.01, "1,000 times the expected {}", "a thousandth of the expected {}"),
    Slip(-1, 0.08, "the expected {} with the wrong sign"),
    *_unit(60, "minutes", "hours"),
    *_unit(2.54, "centimetres", "inches"),
    *_unit(2.20462, "pounds", "kilograms"),
    *_unit(1.609344, "kilometres", "miles"),
    *_unit(3.28084, "feet", "metres"),
    *[Slip(0, 0.01, "the expected {} with two digits transposed")] * _PLACES,
]
_FACTORS = np.array([slip.factor for slip in SLIPS[:-_PLACES]])
_ARE_UNITS = np.array([slip.share == _UNITS for slip in SLIPS])
_SHARES = np.log([slip.share for slip in SLIPS])


def undone(values: Floats, encoding: Encoding) -> tuple[Floats, Floats]:
    """(cell, slip): the true value if that slip was made, and the log chance of making it.

    The chance is -inf where no value of the column would give this one.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        exact = np.column_stack([values[:, None] / _FACTORS, _transposed(values, encoding)])
        true = encoding.grid.snap(exact) + 0.0
        factors = np.append(np.abs(_FACTORS), np.ones(_PLACES))
        # A written value on the grid may have been rounded, and then stands for several true ones.
        rounded = np.abs(encoding.grid.snap(values) - values) <= encoding.noise(values)
        slack = np.where(rounded[:, None], encoding.step / 2 / factors, 0.0) + encoding.noise(true)
        possible = (np.abs(true - exact) <= slack) & (true != values[:, None])
        # Among small whole numbers, any ratio is near that of two units.
        possible &= ~_ARE_UNITS | (
            np.fmax(np.abs(true), np.abs(values[:, None])) > _FINE * encoding.step
        )
    stretch = -np.log(np.minimum(factors, 1) if encoding.step else factors)
    logs = _SHARES + np.where((rounded | (not encoding.step))[:, None], stretch, 0.0)
    return np.where(possible, true, values[:, None]), np.where(possible, logs, -np.inf)


def _transposed(values: Floats, encoding: Encoding) -> Floats:
    """(cell, place). NaN where the number has no such digits."""
    scale, powers = encoding.denominator or np.nan, 10.0 ** np.arange(_PLACES)
    whole = np.rint(np.abs(values) * scale)[:, None]
    low, high = whole // powers % 10, whole // powers // 10 % 10
    found = np.sign(values)[:, None] * (whole + 9 * powers * (low - high)) / scale
    # Only a leading 0 is not written.
    return np.where(whole >= powers, found, np.nan)


def are_placeholders(values: Floats) -> Booleans:
    """Numbers such as 99 or -999, which programs write for "unknown"."""
    return np.isin(np.abs(values), 10.0 ** np.arange(2, 10) - 1)

"""What encodings from a file must satisfy, beyond the types of their fields."""

import math

from tfde_em.encodings.encoder import Encoding
from tfde_em.encodings.warp import Warp
from tfde_em.io.checks import checked_count, require


def check_encoding(column: Encoding) -> None:
    numbers = column.center, column.scale, column.step, column.penalty
    require(
        all(map(math.isfinite, numbers)) and column.floor < math.inf,
        "an encoding's numbers must be finite",
    )
    require(
        column.scale > 0 and column.step >= 0 and column.far_limit > 0,
        "an encoding's scale, step and limit must be positive",
    )
    require(column.step > 0 or not column.whole, "a whole column needs a step")
    if checked_count(column.n_levels, "an encoding's n_levels"):
        require(
            column == Encoding(column.n_levels, penalty=column.penalty) and column.penalty < 0,
            "a categorical encoding has a negative penalty and no scaling",
        )


def check_warp(warp: Warp) -> None:
    require(all(map(math.isfinite, warp)), "a warp must be finite")
    require(
        warp.width > 0 and 0 < warp.width * warp.spread < math.inf,
        "a warp's width and spread must be positive",
    )

"""Each column's marginal distribution in a few numbers."""

from collections.abc import Hashable

import numpy as np

from tfde_em.analysis.quadrature import standard_deviation
from tfde_em.analysis.summary import Row, Summary, format_value
from tfde_em.distributions.queries.posterior import Posterior
from tfde_em.fitted.model import Model
from tfde_em.tables.column import Column
from tfde_em.tables.dtypes import NANOSECONDS

_QUANTILES = {"5%": 0.05, "25%": 0.25, "50%": 0.5, "75%": 0.75, "95%": 0.95}
_SHOWN_LEVELS = 3


def describe(model: Model) -> Summary:
    rows: dict[Hashable, Row] = {}
    shown: dict[Hashable, Row] = {}
    for j, marginal in enumerate(model.joint.marginals()):
        label, levels = model.schema.labels[j], model.schema.columns[j].levels
        if levels:
            rows[label] = dict(zip(levels, marginal.probabilities()[0].tolist(), strict=True))
            shown[label] = {"likeliest levels": _likeliest(rows[label])}
        else:
            rows[label] = _number(model, j, marginal)
            shown[label] = _with_enough_digits(rows[label])
    # The numbers' headings come first, whichever kind of column does.
    blank = {} if model.schema.levels.all() else dict.fromkeys(["mean", "std", *_QUANTILES], "")
    return Summary(rows, shown={label: {**blank, **row} for label, row in shown.items()})


def _number(model: Model, position: int, marginal: Posterior) -> Row:
    column = model.schema.columns[position]
    encoder = model.encoder.select([position])
    mean = float(marginal.mean(encoder.columns[0])[0])
    std = standard_deviation(marginal, encoder)
    raw = model.joint.quantiles(marginal, position, np.array(list(_QUANTILES.values())))[0]
    quantiles = model.schema.decode_column(position, raw)
    if not column.is_time:
        return {"mean": mean, "std": std} | dict(zip(_QUANTILES, quantiles.tolist(), strict=True))
    # A mean lies between ticks, where the column's own type may have no value.
    before, after = model.schema.decode_column(position, np.floor(mean) + np.array([0, 1]))
    share = mean % 1 * ((after - before) / np.timedelta64(1, "ns") if after > before else 0)
    moments = {
        "mean": before + _duration(share, column),
        "std": _duration(std * column.mean_tick, column),
    }
    return moments | dict(zip(_QUANTILES, quantiles, strict=True))


def _duration(nanoseconds: float, column: Column) -> np.timedelta64:
    """In seconds, or in the column's own unit if its ticks are shorter."""
    unit = "s" if column.tick >= NANOSECONDS["s"] else np.datetime_data(column.dtype.storage)[0]
    return np.array([round(nanoseconds / NANOSECONDS[unit])], f"timedelta64[{unit}]")[0]


def _with_enough_digits(row: Row) -> Row:
    """With more digits, if the column lies so far from 0 that its values would print alike."""
    if not isinstance(row["std"], float) or not 0 < 100 * row["std"] < abs(row["mean"]):
        return row
    digits = min(3 + int(np.log10(abs(row["mean"]) / row["std"])), 15)
    return {
        key: value if key == "std" else format_value(value, digits) for key, value in row.items()
    }


def _likeliest(shares: Row) -> str:
    levels = sorted((level for level in shares if shares[level] > 0), key=lambda k: -shares[k])
    texts = [f"{format_value(str(level))} {shares[level]:.1%}" for level in levels[:_SHOWN_LEVELS]]
    more = len(levels) - len(texts)
    return ", ".join(texts + [f"{more} more"] * (more > 0))

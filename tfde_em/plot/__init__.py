"""Pictures of a fitted density. Each function takes and returns matplotlib axes."""

from tfde_em.plot.bars import blame, drift, report
from tfde_em.plot.densities import density, pairs, quantile_band
from tfde_em.plot.intervals import estimate
from tfde_em.plot.summaries import dependence, learning_curve

__all__ = [
    "blame",
    "density",
    "dependence",
    "drift",
    "estimate",
    "learning_curve",
    "pairs",
    "quantile_band",
    "report",
]

"""Pictures of a fitted density. Each function takes and returns matplotlib axes."""

from tfde_em.plot.bands import quantile_band
from tfde_em.plot.cells import blame
from tfde_em.plot.densities import density, pairs
from tfde_em.plot.history import learning_curve
from tfde_em.plot.reports import report
from tfde_em.plot.summaries import dependence, drift

__all__ = [
    "blame",
    "density",
    "dependence",
    "drift",
    "learning_curve",
    "pairs",
    "quantile_band",
    "report",
]

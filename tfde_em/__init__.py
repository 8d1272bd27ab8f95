"""The joint density of a table: tensor-train, tensor-ring, CP and Gaussian mixtures."""

import importlib
from types import ModuleType

from tfde_em.applications.classification.classifier import BayesClassifier
from tfde_em.applications.clustering.clusterer import Clusterer
from tfde_em.applications.imputation.imputer import Imputer
from tfde_em.applications.imputation.pooling import pool_estimates
from tfde_em.applications.outliers.detector import OutlierDetector
from tfde_em.applications.synthesis.synthesizer import Synthesizer
from tfde_em.estimators.auto import AutoDensity
from tfde_em.estimators.chains import TRDensity, TTDensity
from tfde_em.estimators.mixtures import CPDensity, GMMDensity
from tfde_em.estimators.private import PrivateDensity
from tfde_em.loading.estimators import load

__version__ = "0.3.0"

__all__ = [
    "AutoDensity",
    "BayesClassifier",
    "CPDensity",
    "Clusterer",
    "GMMDensity",
    "Imputer",
    "OutlierDetector",
    "PrivateDensity",
    "Synthesizer",
    "TRDensity",
    "TTDensity",
    "load",
    "pool_estimates",
]


def __getattr__(name: str) -> ModuleType:
    """Import `plot` and `datasets` on first use."""
    if name in ("plot", "datasets"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

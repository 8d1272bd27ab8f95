"""The joint density of a table: tensor-train, tensor-ring, CP and Gaussian mixtures."""

from tfde_em.estimators.chains import TRDensity, TTDensity
from tfde_em.estimators.mixtures import CPDensity, GMMDensity

__all__ = ["CPDensity", "GMMDensity", "TRDensity", "TTDensity"]

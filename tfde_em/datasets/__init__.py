"""The paper's data: three toy densities and four benchmark tables."""

from tfde_em.datasets.benchmarks import BENCHMARKS, load_benchmark
from tfde_em.datasets.splits import Splits, load_splits
from tfde_em.datasets.toys import TOYS, load_toy, make_toy

__all__ = ["BENCHMARKS", "TOYS", "Splits", "load_benchmark", "load_splits", "load_toy", "make_toy"]

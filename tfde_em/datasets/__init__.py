"""The paper's data: three toy densities and four benchmark tables."""

from .benchmarks import BENCHMARKS, load_benchmark
from .splits import Splits, load_splits
from .toys import TOYS, load_toy, make_toy

__all__ = ["BENCHMARKS", "TOYS", "Splits", "load_benchmark", "load_splits", "load_toy", "make_toy"]

"""Checks of a classifier's experts."""

import numpy as np

from tfde_em.arrays import Integers
from tfde_em.distributions.experts import ClassDensities, ExpertPool
from tfde_em.io.checks import check_probabilities, checked_floats, require
from tfde_em.io.distributions import checked_view_levels


def check_pool(pool: ExpertPool) -> None:
    require(pool.experts, "a pool needs an expert")
    checked_floats(pool.weights, "a pool's weights", len(pool.experts), 2)


def check_pool_suits(pool: ExpertPool, levels: Integers, n_classes: int) -> None:
    """Each expert must see the table's columns through its view, and know every class."""
    for expert in pool.experts:
        viewed = checked_view_levels(expert.view, levels)
        if isinstance(expert, ClassDensities):
            require(len(expert.densities) == n_classes, "each class needs one density")
            shares = checked_floats(expert.shares, "the classes' shares", n_classes)
            check_probabilities(shares, "the classes' shares")
            require(shares.all(), "the classes' shares must be positive")
        else:
            chances = checked_floats(expert.chances, "chances", n_classes, expert.mixture.rank)
            check_probabilities(chances, "chances", axis=0)
            require(chances.all(), "chances must be positive")
        suited = (np.array_equal(part.levels, viewed) for part in expert.parts())
        require(all(suited), "an expert's columns and levels are not the table's")

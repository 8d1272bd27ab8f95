"""Checks of an imputer's stack of means."""

import numpy as np

from tfde_em.distributions.chain import Chain
from tfde_em.distributions.cp import CP
from tfde_em.distributions.gaussian import GaussianMixture
from tfde_em.distributions.mean_stack import MeanStack
from tfde_em.encodings.encoder import Encoder
from tfde_em.io.checks import check_probabilities, checked_floats, require
from tfde_em.io.distributions import checked_view_levels


def check_stack_suits(stack: MeanStack, learned: Encoder) -> None:
    """Each predictor must see the table's columns through its view."""
    levels = learned.levels
    require(np.array_equal(stack.encoder.levels, levels), "the encoders differ in their columns")
    weights = checked_floats(stack.weights, "a stack's weights", len(stack.predictors), len(levels))
    for shares in weights.T:
        check_probabilities(shares, "a stack's weights")
    for plain, view, model in stack.predictors:
        require(isinstance(model, Chain | CP | GaussianMixture), "a predictor must be one family")
        viewed = checked_view_levels(view, levels)
        columns = (stack.encoder if plain else learned).columns
        require(np.array_equal(model.levels, viewed), "a predictor's columns are not the table's")
        binned = (viewed[j] == len(columns[j].values) for j in view.binned)
        require(all(binned), "a view's bins are not its column's values")

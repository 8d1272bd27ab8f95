"""Checks of a detector's score."""

import numpy as np

from tfde_em.distributions.novelty import Novelty
from tfde_em.distributions.outlier_score import OutlierScore, count_features
from tfde_em.io.checks import checked_floats, require
from tfde_em.io.distributions import checked_view_levels


def check_novelty(novelty: Novelty) -> None:
    width = len(novelty.encoder.columns)
    for chances in (novelty.chances, novelty.far_chances):
        checked_floats(chances, "the chances of new values", width)
        require(((chances > 0) & (chances <= 1)).all(), "a chance must be above 0, up to 1")
    reaches = checked_floats(novelty.reaches, "the reaches", 2, width)
    require((reaches > 0).all(), "a reach must be positive")


def check_outlier_score(score: OutlierScore) -> None:
    levels, n_groups = score.encoder.levels, len(score.groups)
    require(n_groups, "an outlier score needs a group")
    for group in score.groups:
        require(group.members, "a group needs a member")
        require(0 <= group.n_referred <= len(group.members), "a group has too few members")
        viewed = checked_view_levels(group.view, levels)
        suited = (np.array_equal(member.levels, viewed) for member in group.members)
        require(all(suited), "a member's columns and levels are not the table's")
    codes = checked_floats(score.references, "the reference rows", None, len(levels))[:, levels > 0]
    known = ((codes >= 0) & (codes < levels[levels > 0])).all()
    require(len(codes) and known, "the reference rows are not rows of the table")
    n_features = count_features(n_groups, len(levels))
    checked_floats(score.medians, "the medians", n_groups, n_features)
    checked_floats(score.spreads, "the spreads", n_groups, n_features)
    checked_floats(score.thresholds, "the thresholds", n_features)
    if score.novelty is not None:
        require(np.array_equal(score.novelty.encoder.levels, levels), "the encoders differ")
        checked_floats(score.ceilings, "the ceilings", len(levels))

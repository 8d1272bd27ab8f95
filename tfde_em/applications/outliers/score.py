"""One outlier score from several groups of densities, on a scale that a row's gaps do not change.

A log density moves with every cell that is observed. So each group's median and spread, and the
combined score's threshold, are linear in some features of the row's pattern of gaps.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tfde_em.applications.outliers.novelty import Novelty
from tfde_em.arrays import Booleans, Floats
from tfde_em.distributions.base import Distribution
from tfde_em.encodings.encoder import Encoder
from tfde_em.encodings.spline import View
from tfde_em.frozen import Frozen
from tfde_em.io import register
from tfde_em.io.checks import checked_floats, require
from tfde_em.io.distributions import checked_view_levels

# Model files rely on these.
_LINEAR = 0.4  # spreads from the median, past which a deviation counts by its logarithm
_SHARPNESS = 4.0  # of the soft maximum over groups
_LEAST_SPREAD, _LEAST_SPREAD_SHARE = 0.05, 0.1  # nats, and of a whole row's spread


@dataclass(frozen=True, eq=False)
class Group:
    """Densities whose logs average. The view's slopes are left out: they would favour ties."""

    view: View
    members: tuple[Distribution, ...]
    n_referred: int = 1  # the first members, which also score the reference rows

    def referred(self) -> "Group":
        return Group(self.view, self.members[: self.n_referred])


def group_logs(groups: Sequence[Group], block: Floats) -> Floats:
    """(group, row): mean log densities."""
    logs, viewed = np.zeros((len(groups), len(block))), {View().key: block}
    for total, group in zip(logs, groups, strict=True):
        if group.view.key not in viewed:
            viewed[group.view.key] = group.view.forward(block).block
        for member in group.members:
            total += member.log_density(viewed[group.view.key]) / len(group.members)
    return logs


def gap_features(groups: Sequence[Group], references: Floats, gaps: Booleans) -> Floats:
    """(feature, row): 1, two functions of the count of cells, each group's log density of the
    reference rows under these gaps, and the gaps themselves."""
    packed = np.packbits(gaps, axis=1)
    keys = packed.view(f"V{packed.shape[1]}")[:, 0]
    _, firsts, patterns = np.unique(keys, return_index=True, return_inverse=True)
    hidden = np.where(gaps[firsts], np.nan, references[:, None]).reshape(-1, gaps.shape[1])
    logs = group_logs([group.referred() for group in groups], hidden)
    logs = logs.reshape(len(groups), len(references), -1).mean(axis=1)
    seen = gaps.shape[1] - np.count_nonzero(gaps, axis=1)
    return np.vstack([np.ones(len(gaps)), np.sqrt(seen), 1 / (1 + seen), logs[:, patterns], gaps.T])


def count_features(n_groups: int, n_columns: int) -> int:
    return 3 + n_groups + n_columns


@dataclass(frozen=True, eq=False)
class OutlierScore(Frozen):
    encoder: Encoder
    groups: tuple[Group, ...]
    references: Floats  # typical latent rows, whose scores show what a pattern of gaps does
    # Coefficients of the features.
    medians: Floats  # (group, feature)
    spreads: Floats  # (group, feature): from the median down to the lower tail
    thresholds: Floats  # (feature,)
    novelty: Novelty | None = None
    # By column, if there is `novelty`: the highest score of a row that has a new value there.
    ceilings: Floats = field(default_factory=lambda: np.empty(0))

    def members(self) -> list[Distribution]:
        return [member for group in self.groups for member in group.members]

    @cached_property
    def _whole(self) -> Floats:
        """The features of a row with no gap."""
        return gap_features(self.groups, self.references, np.isnan(self.references[:1]))

    def combine(self, logs: Floats, features: Floats) -> Floats:
        """Any one group can make a row odd. Every pattern's threshold is that of a whole row."""
        least = _LEAST_SPREAD + _LEAST_SPREAD_SHARE * np.abs(self.spreads @ self._whole)
        spreads = np.maximum(self.spreads @ features, least)
        deviations = np.arcsinh((self.medians @ features - logs) / (_LINEAR * spreads))
        worst = deviations.max(axis=0)
        worst += np.log(np.exp(_SHARPNESS * (deviations - worst)).mean(axis=0)) / _SHARPNESS
        return self.thresholds @ self._whole - self.thresholds @ features - worst

    def scores(self, raw: Floats) -> Floats:
        """Higher for more normal rows, and 0 for one with nothing observed."""
        if self.novelty is None:
            return self.plain_scores(raw, self.groups)
        raw = self.novelty.snapped(raw)
        return self.capped(self.plain_scores(raw, self.groups), raw)

    def plain_scores(self, raw: Floats, groups: Sequence[Group]) -> Floats:
        """By the densities alone. `groups` are its own, or stand in for them."""
        evidence = self.encoder.encode(raw)
        block = evidence.block if evidence.highs is None else self.encoder.midpoints(raw)
        logs, gaps = group_logs(groups, block), np.isnan(block)
        if evidence.penalties is not None:
            logs += evidence.penalties.sum(axis=1)
        if not gaps.any():
            return self.combine(logs, self._whole)
        scores = self.combine(logs, gap_features(self.groups, self.references, gaps))
        return np.where(np.isnan(raw).all(axis=1), 0.0, scores)

    def capped(self, scores: Floats, raw: Floats) -> Floats:
        """Under the ceilings, by a soft minimum that keeps the order of rows with new values."""
        assert self.novelty is not None
        ceilings = np.where(self.novelty.are_new(raw), self.ceilings, np.inf).min(axis=1)
        return -np.logaddexp(-_SHARPNESS * scores, -_SHARPNESS * ceilings) / _SHARPNESS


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


register("Group", Group)
register("OutlierScore", OutlierScore, check_outlier_score)

"""Which cells of a row are wrong, from the odds of each one by itself."""

from typing import NamedTuple

import numpy as np

from tfde_em.applications.outliers.calibration import tempered_surprises
from tfde_em.applications.outliers.cells import CellModel, Findings, Inspected, Unseen, fold_of
from tfde_em.applications.outliers.odds import ERROR_RATE, SHAPE
from tfde_em.applications.outliers.swaps import find_swaps
from tfde_em.arrays import Booleans, Floats

_MOST_WRONG = 3  # cells of a row that are sought one after another


class Verdict(NamedTuple):
    row_odds: Floats  # the log odds that some cell is wrong
    ranks: Floats  # by cell: the chance that it is wrong, plus 1 for a suspect
    surprises: Floats
    suggestions: Floats
    causes: Floats


def reach_verdict(
    model: CellModel, raw: Floats, unseen: Unseen, sought: Booleans, asked: Booleans | None = None
) -> Verdict:
    """A row's worst cell is hidden before the next is sought, so it incriminates no other.

    Wrong cells are only `sought` in some rows. Those that are `asked` about get a suggestion,
    however ordinary they are.
    """
    from scipy.special import expit, logsumexp

    raw = model.novelty.snapped(raw)
    folds, novel = fold_of(raw, len(model.members)), model.novelty.surprises(raw)
    sought, asked = (
        sought | novel.any(axis=1),
        np.zeros(raw.shape, bool) if asked is None else asked,
    )
    verdict = Verdict(np.zeros(len(raw)), *np.full((4, *raw.shape), np.nan))
    rows, ceilings = np.arange(len(raw)), np.full((len(raw), 1), 2.0)
    for turn in range(_MOST_WRONG):
        batch, seen = Inspected(raw, folds[rows], rows, unseen), ~np.isnan(raw)
        found = model.examine(batch, sought[rows], asked[rows])
        odds = _without_bystanders(found)
        totals = logsumexp(odds, axis=1, keepdims=True)
        shares, worst = np.exp(odds - totals), odds.argmax(axis=1)[:, None] == range(raw.shape[1])
        partners = find_swaps(model, batch, found, worst, totals[:, 0])
        worst, suspect = worst | partners, totals >= 0
        shares[worst & partners.any(axis=1, keepdims=True)] = 1.0
        # Chances round to 1, so the odds break ties. A later find ranks below an earlier one.
        chances = shares * expit(totals) * (0.999 + 1e-6 * totals.clip(0, 999))
        ranks = np.where(seen, np.minimum((worst & suspect) + chances, ceilings - 1e-9), np.nan)
        higher = seen & ~(ranks < verdict.ranks[rows])
        for whole, part, newer in (
            (verdict.ranks, ranks, higher),
            (verdict.suggestions, found.suggestions, higher),
            (verdict.causes, found.causes, higher),
            (verdict.surprises, found.surprises, seen),
        ):
            whole[rows] = np.where(newer, part, whole[rows])
        if not turn:
            verdict.row_odds[:] = totals[:, 0]
        going = (worst & (suspect | (novel[rows] > 0)) | (found.odds >= 0)).any(axis=1)
        if not going.any():
            break
        ceilings = np.fmax.reduce(ranks[going], axis=1, keepdims=True)
        rows, raw = rows[going], np.where(worst, np.nan, raw)[going]
    return verdict._replace(surprises=_agreeing_surprises(model, verdict, novel))


def _without_bystanders(found: Findings) -> Floats:
    """A far value makes its neighbours look as odd as itself, once all tails are made heavy.

    The strict odds still tell which cell's removal leaves an ordinary row.
    """
    odds, strict = (np.nan_to_num(each, nan=-1e3) for each in (found.odds, found.strict_odds))
    first = np.take_along_axis(odds, strict.argmax(axis=1, keepdims=True), axis=1)
    behind = tempered_surprises(strict.max(axis=1, keepdims=True) - strict, SHAPE)
    return np.where(np.isnan(found.strict_odds), odds, np.minimum(odds, first - behind))


def _agreeing_surprises(model: CellModel, verdict: Verdict, novel: Floats) -> Floats:
    """Those of the tails, raised so that a row's suspects come first, in their own order."""
    tails = tempered_surprises(verdict.surprises, model.tail_shape)
    # The count alone tells how rare an unseen level is.
    tails = np.maximum(tails * ~((novel > 0) & (model.encoder.levels > 0)), novel)
    rows = np.flatnonzero((verdict.ranks >= 1).any(axis=1))[:, None]
    # A right cell's likelihood ratio exceeds n at most once in n cells.
    least = tempered_surprises(verdict.row_odds[rows] - np.log(ERROR_RATE), model.tail_shape)
    order = np.nan_to_num(verdict.ranks[rows[:, 0]]).argsort(axis=1, kind="stable")
    own, suspects = tails[rows, order], verdict.ranks[rows, order] >= 1
    raised = np.fmax(np.fmax.accumulate(own, axis=1), least) + 1e-3 * suspects.cumsum(axis=1)
    tails[rows, order] = np.where(suspects, raised, own)
    return tails

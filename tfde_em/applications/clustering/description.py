"""What sets each cluster apart: its columns' marginal distributions against the other clusters'."""

from collections.abc import Hashable, Sequence

import numpy as np

from tfde_em.analysis.summary import Row, Summary, format_value
from tfde_em.arrays import Floats
from tfde_em.distributions.queries.posterior import Posterior
from tfde_em.fitted.model import Model

_POINTS = 256  # at which two distribution functions are compared
_MOST_SHOWN = 4
_LEAST_SHOWN = 0.2  # the least difference that is printed, unless it is the cluster's greatest


def describe_clusters(whole: Model, clusters: Sequence[Model], weights: Floats) -> Summary:
    # Row c weighs the clusters other than c. A lone cluster is compared with itself.
    others = weights * (1 - np.eye(len(weights))) if len(weights) > 1 else np.ones((1, 1))
    others /= others.sum(axis=1, keepdims=True)
    points = whole.encoder.edges(whole.joint.sample(_POINTS, np.random.default_rng(0)))[1]
    columns: dict[Hashable, list[Row]] = {}
    by_column = zip(*(model.joint.marginals() for model in clusters), strict=True)
    for j, marginals in enumerate(by_column):
        if levels := whole.schema.columns[j].levels:
            found = _category(levels, marginals, others)
        else:
            found = _number(whole, j, marginals, others, points[:, j].copy())
        columns[whole.schema.labels[j]] = found

    rows: dict[Hashable, Row] = {}
    shown: dict[Hashable, Row] = {}
    for c, weight in enumerate(weights):
        order = sorted(columns, key=lambda label: -columns[label][c]["difference"])
        rows[c] = {label: columns[label][c] for label in order}
        for place, label in enumerate(order[:_MOST_SHOWN]):
            if not place or rows[c][label]["difference"] >= _LEAST_SHOWN:
                share = "" if place else f"{weight:.1%}"
                shown[f"{c}: {label}"] = {"share of rows": share, **_line(rows[c][label])}
    return Summary(rows, f"{len(weights)} cluster{'s' * (len(weights) > 1)}", shown)


def _category(
    levels: Sequence[object], marginals: Sequence[Posterior], others: Floats
) -> list[Row]:
    """The level that each cluster most favours, and the total variation distance."""
    own = np.concatenate([marginal.probabilities() for marginal in marginals])
    rows: list[Row] = []
    for here, elsewhere in zip(own, others @ own, strict=True):
        level = np.lexsort([here, here - elsewhere])[-1]
        rows.append(
            {
                "difference": float(np.abs(here - elsewhere).sum() / 2),
                "level": levels[level],
                "here": float(here[level]),
                "elsewhere": float(elsewhere[level]),
            }
        )
    return rows


def _number(
    whole: Model, position: int, marginals: Sequence[Posterior], others: Floats, points: Floats
) -> list[Row]:
    """The means, and the most by which the probability of any range differs."""
    copies = np.zeros(len(points), np.int64)
    repeated = (Posterior([part.subset(copies) for part in each.parts]) for each in marginals)
    below = np.array([posterior.tails(points)[:, 0] for posterior in repeated])
    excess = below - others @ below
    # Kuiper's distance, which sees a cluster that lies between two others as well as beside them.
    differences = excess.max(axis=1, initial=0) - excess.min(axis=1, initial=0)
    own = np.concatenate([each.mean(whole.encoder.columns[position]) for each in marginals])
    means = [own.tolist(), (others @ own).tolist()]
    if whole.schema.columns[position].is_time:
        means = [list(whole.schema.decode_column(position, np.rint(each))) for each in means]
    return [
        {"difference": difference, "here": here, "elsewhere": elsewhere}
        for difference, here, elsewhere in zip(differences.tolist(), *means, strict=True)
    ]


def _line(row: Row) -> Row:
    sides = {side: row[side] for side in ("here", "elsewhere")}
    if "level" in row:
        level = format_value(str(row["level"]))
        sides = {side: f"{share:.0%} {level}" for side, share in sides.items()}
    return {**sides, "difference": f"{row['difference']:.2f}"}

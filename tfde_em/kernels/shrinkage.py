"""The M-step's loops for full covariances."""

import math
from typing import Any

from tfde_em.kernels.compiler import kernel
from tfde_em.kernels.simd.vectors import address
from tfde_em.kernels.updates import RELATIVE_FLOOR, TRACE, trust


@kernel
def shrink(
    moments: Any,
    floors: Any,
    strength: float,
    pooled: Any,
    means: Any,
    least: Any,
    covariances: Any,
) -> None:
    """Fill `means`, the `least` scales, and `covariances` drawn toward a pooled one.

    `pooled` is room for (d + 1, d) values. Its own correlations shrink if the rows are few.
    """
    k, d = means.shape
    total, pseudo = TRACE, strength * (0.3 + 0.15 * d) + TRACE
    for i in range(d):
        for j in range(i + 1):
            pooled[i, j] = TRACE * (i == j)
    for c in range(k):
        count = moments[c, d, d]
        inverse = 1 / count if count > TRACE else 0.0
        total += count
        for i in range(d):
            means[c, i] = moments[c, d, i] * inverse
            least[c, i] = math.sqrt(floors[i] ** 2 + (RELATIVE_FLOOR * means[c, i]) ** 2)
            for j in range(i + 1):
                covariances[c, i, j] = moments[c, i, j] * inverse - means[c, i] * means[c, j]
                pooled[i, j] += count * covariances[c, i, j]
    narrowing = address(pooled) + d * d
    for c in range(k):
        count = moments[c, d, d]
        share = pseudo / (count + pseudo) if count > TRACE else 1.0
        for i in range(d):
            own, floor = covariances[c, i, i], least[c, i] ** 2
            narrowing[i] = math.sqrt(trust(own, floor, count, pooled[i, i] / total))
            for j in range(i + 1):
                target = pooled[i, j] * narrowing[i] * narrowing[j] / (total + pseudo * (i != j))
                covariances[c, i, j] += share * (target - covariances[c, i, j])
                covariances[c, j, i] = covariances[c, i, j]

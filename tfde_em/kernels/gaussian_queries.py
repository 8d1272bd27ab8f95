"""Full Gaussians: scores and conditionals on any evidence, with components in the lanes."""

import math
from typing import Any

import numpy as np

from tfde_em.kernels.compiler import helper, keep_loops_rolled, kernel
from tfde_em.kernels.elimination import dot, inverse_form, invert, site
from tfde_em.kernels.evidence import (
    GROUP,
    Evidence,
    Gaussians,
    Memory,
    Pattern,
    Record,
    chosen_record,
    condition,
    form_work,
    group_record,
    new_memory,
    read_row,
)
from tfde_em.kernels.gaussians import joint_place
from tfde_em.kernels.scratch import Scratch
from tfde_em.kernels.simd.elementary import LOG2_E, LOG2_ROOT_TAU, log2
from tfde_em.kernels.simd.vectors import (
    WIDE,
    address,
    filled,
    flush_denormals,
    fma,
    fnma,
    integers,
    maximum,
    minimum,
    restore_denormals,
    scalars,
    sqrt,
    vectors,
)
from tfde_em.kernels.truncation import FARTHEST

_INTERVAL_WORK = 200  # the multiplications that take as long as one interval's moments


@helper
def _half_squares(precision: Any, residuals: Any, d: int) -> Any:
    """r' P r / 2, from two rows of the lower triangle at a time."""
    half = filled(residuals[0], 0.0)
    for i in range(d & 1, d, 2):
        upper, lower = precision + i * d, precision + (i + 1) * d
        a, b = residuals[i], residuals[i + 1]
        first, second = upper[i] * a * 0.5, fma(lower[i], a, lower[i + 1] * b * 0.5)
        for j in range(i):
            first, second = fma(upper[j], residuals[j], first), fma(lower[j], residuals[j], second)
        half += fma(a, first, b * second)
    return fma(precision[0] * 0.5, residuals[0] * residuals[0], half) if d & 1 else half


@helper
def _log_density(record: Record, pattern: Pattern, memory: Memory) -> Any:
    logs, squares = condition(record, pattern, pattern.n_observed, pattern.n_observed, memory)
    if pattern.by_precision:
        logs += record.log_peak[0] + pattern.d * LOG2_ROOT_TAU
        squares = _half_squares(record.precision, memory.residuals, pattern.d) * 2.0 - squares
    logs = fnma(maximum(squares, 0.0), 0.5 * LOG2_E, logs - pattern.n_points * LOG2_ROOT_TAU)
    return maximum(logs, -1e306)


@helper
def _log_bound(record: Record, pattern: Pattern, log_widths: Any, memory: Memory) -> Any:
    """A bound above the log2 density, at the cost of one quadratic form.

    It is Chernoff's, along the scaled residuals of the box's nearest corner, times a bound on the
    mass of any box of this size.
    """
    order, ends, slopes = memory.order, memory.ends, memory.residuals
    logs = reach = spread = filled(slopes[0], 0.0)
    for i in range(pattern.n_observed):
        j = order[i]
        mean = record.means[j]
        residual = minimum(maximum(mean, ends[3 * i]), ends[3 * i + 1]) - mean
        slopes[i] = residual * record.inverse_variances[j]
        reach = fma(slopes[i], residual, reach)
        row = record.covariance + j * pattern.d
        line = residual * 0.5
        for s in range(i):
            line = fma(row[order[s]], slopes[s], line)
        spread = fma(slopes[i], line, spread)
        peak = record.log_sharpest[j]
        logs += peak if i < pattern.n_points else minimum(peak + log_widths[i], 0.0)
    ratio = reach / maximum(spread, fma(reach, 1e-9, 1e-300))
    return maximum(fnma(reach * (0.25 * LOG2_E), ratio, logs), -1e306)


@helper
def _is_worth_choosing(pattern: Pattern) -> bool:
    """Whether a group costs well more than it takes to bound it and to gather another."""
    d, n_points, n_observed, by_precision = pattern
    work = form_work(d, n_points, n_observed)[1 if by_precision else 0]
    return work + _INTERVAL_WORK * (n_observed - n_points) > d * d + n_observed * (n_observed + 6)


@helper
def _choose(ranks: Any, k: int, least: float, chosen: Any) -> int:
    """List the components that rank at least so high, and repeat the last to fill its group."""
    count = 0
    for c in range(k):
        chosen[count] = c
        count += ranks[c] >= least
    for spare in range(count, count + -count % GROUP):
        chosen[spare] = chosen[count - 1]
    return count


@helper
def _largest(values: Any, count: int) -> float:
    top = -np.inf
    for i in range(count):
        top = values[i] if values[i] > top else top
    return top


@helper
def _repeats_last(evidence: Evidence, row: int) -> bool:
    """As a row does that is drawn many times."""
    for cells in evidence.lows, evidence.highs:
        for j in range(cells.shape[1]):
            own, last = cells[row, j], cells[row - 1, j]
            if own != last and (own == own or last == last):
                return False
    return True


@kernel
def evidence_logs(
    gaussians: Gaussians,
    evidence: Evidence,
    wanted: Any,
    priors: Any,
    cutoff: float,
    scratch: Scratch,
    joint: Any,
) -> None:
    """Write the log2 densities of the wanted rows into `joint`, as `gaussian_logs` does.

    `priors` is empty, or like `joint` and holds each component's other factors. Then a component
    that is sure to end `cutoff` bits below its row's best may get only a bound.
    """
    keep_loops_rolled()
    mode = flush_denormals()
    memory = new_memory(gaussians, scratch)
    k, n_groups = joint.shape[1], len(gaussians.groups)
    chosen, ranks = memory.chosen, scalars(memory.ranks)
    result, log_widths = scalars(memory.values), scalars(memory.values + 1)
    for row in range(len(evidence.points)):
        if not wanted[row]:
            continue
        start = joint_place(row, 0, k)
        out, prior = address(joint) + start, address(priors) + start
        if row and wanted[row - 1] and _repeats_last(evidence, row):
            last = address(joint) + joint_place(row - 1, 0, k)
            for c in range(k):
                out[c * WIDE] = last[c * WIDE]
            continue
        pattern = read_row(gaussians, evidence, row, memory)
        choosing = len(priors) > 0 and evidence.boxed[row] and _is_worth_choosing(pattern)
        if choosing:
            for i in range(pattern.n_points, pattern.n_observed):
                log_widths[i] = math.log2(memory.ends[3 * i + 2])
            for group in range(n_groups):
                record = group_record(gaussians, group)
                memory.ranks[group] = _log_bound(record, pattern, log_widths, memory)
            for c in range(k):
                out[c * WIDE] = ranks[c]
                ranks[c] += prior[c * WIDE]
            count = _choose(ranks, k, _largest(ranks, k) - cutoff, chosen)
            count -= count % GROUP if count > GROUP else 0
        else:
            count = n_groups * GROUP
            for c in range(count):
                chosen[c] = c
        # First the highest bounds; then whatever may still come near the best of those.
        best = -np.inf
        for second in range(2 if choosing else 1):
            if second:
                count = _choose(ranks, k, best - cutoff, chosen)
            for first in range(0, count, GROUP):
                record = chosen_record(gaussians, chosen + first, pattern, memory)
                memory.values[0] = _log_density(record, pattern, memory)
                for lane in range(GROUP):
                    c = chosen[first + lane]
                    if c < k:
                        out[c * WIDE] = result[lane]
                    if choosing:
                        ranks[c] = np.nan
                        logit = result[lane] + prior[c * WIDE]
                        best = logit if logit > best else best
    restore_denormals(mode)


@kernel
def gaussian_conditionals(
    gaussians: Gaussians,
    evidence: Evidence,
    logits: Any,
    cutoff: float,
    picks: Any,
    cell_of: Any,
    scratch: Scratch,
    table: Any,
) -> None:
    """Each component's log2 weight, mean and scale for a cell, given the other cells of its row.

    `logits` is log2 p(row, component), and `table` is (cell, 3, component), both in whole groups.
    A component that lies `cutoff` below its row's best may keep its logit and get a stand-in leaf.
    If there are `picks`, both hold only each row's picked component.
    """
    keep_loops_rolled()
    mode = flush_denormals()
    memory = new_memory(gaussians, scratch)
    columns, k, n_slots = gaussians.columns, len(gaussians.records), table.shape[2]
    order, chosen, values = memory.order, memory.chosen, memory.values
    for row in range(len(evidence.points)):
        cells, wanted = address(cell_of) + row * cell_of.shape[1], False
        for j in range(len(columns)):
            wanted |= cells[columns[j]] >= 0
        if not wanted:
            continue
        pattern = read_row(gaussians, evidence, row, memory)
        d, n_points, n_observed, by_precision = pattern
        n_cells, first_wanted = n_observed, n_observed
        for i in range(d):
            if cells[columns[order[i]]] >= 0 and i >= n_observed:
                order[i], order[n_cells] = order[n_cells], order[i]
                n_cells += 1
            elif cells[columns[order[i]]] >= 0 and i < first_wanted:
                first_wanted = i
        done = n_points if by_precision else 0

        own = address(logits) + row * logits.shape[1]
        offset, count = picks[row] if len(picks) else 0, GROUP
        if len(picks):
            for lane in range(GROUP):
                chosen[lane] = offset - offset % GROUP + lane
        else:
            count = _choose(own, k, _largest(own, k) - cutoff, chosen)
            if count == k or not _is_worth_choosing(pattern):
                count = _whole_groups(chosen, count, memory.ranks)
            for i in range(first_wanted, n_cells if count < n_slots else 0):
                cell = cells[columns[order[i]]]
                if cell >= 0:
                    _stand_in(gaussians, order[i], own, address(table) + cell * 3 * n_slots)

        for first in range(0, count, GROUP):
            record = chosen_record(gaussians, chosen + first, pattern, memory)
            condition(record, pattern, d if first_wanted < done else n_cells, n_cells, memory)
            invert(
                memory.inner, first_wanted - done if first_wanted > done else 0, n_observed - done
            )
            for i in range(d - done if first_wanted < done else 0):
                memory.residuals[memory.unknown[i]] = memory.outer.pulls[i]
            for i in range(first_wanted, n_cells):
                cell = cells[columns[order[i]]]
                if cell < 0:
                    continue
                values[0], values[1], values[2] = _leave_out(record, pattern, i, memory)
                out, lanes = address(table) + cell * 3 * n_slots, scalars(values)
                for lane in range(GROUP):
                    slot = chosen[first + lane] - offset
                    if 0 <= slot < n_slots:
                        out[slot] = own[slot] - lanes[lane]
                        out[n_slots + slot] = lanes[GROUP + lane]
                        out[2 * n_slots + slot] = lanes[2 * GROUP + lane]
    restore_denormals(mode)


@helper
def _stand_in(gaussians: Gaussians, j: int, logits: Any, entries: Any) -> None:
    n_groups, out = len(gaussians.groups), vectors(entries, GROUP)
    for group in range(n_groups):
        out[group] = vectors(logits, GROUP)[group]
        out[n_groups + group] = group_record(gaussians, group).means[j]
        out[2 * n_groups + group] = filled(out[group], 1.0)


@helper
def _whole_groups(chosen: Any, count: int, spare: Any) -> int:
    """Widen a rising list of components to their groups."""
    groups, n_groups = integers(spare), 0
    for i in range(count):
        if i == 0 or chosen[i] // GROUP != groups[n_groups - 1]:
            groups[n_groups] = chosen[i] // GROUP
            n_groups += 1
    for i in range(n_groups * GROUP):
        chosen[i] = groups[i // GROUP] * GROUP + i % GROUP
    return n_groups * GROUP


@helper
def _leave_out(record: Record, pattern: Pattern, i: int, memory: Memory) -> tuple[Any, Any, Any]:
    """The log2 factor, the mean and the scale of the i-th cell in order, given the others."""
    d, n_points, n_observed, by_precision = pattern
    outer, inner = memory.outer, memory.inner
    done = n_points if by_precision else 0
    if i >= done:
        mean, variance = inner.means[i - done], inner.variances[i - done]
    else:
        j, q, m = memory.order[i], d - n_points, n_observed - n_points
        row = record.precision + j * d
        pull = dot(row, memory.residuals, d)
        for s in range(q):
            outer.spare[s] = row[memory.unknown[s]]
        # The sites move the unknown cells, and take back some of their freedom.
        for s in range(m):
            inner.spare[s] = dot(outer.inverse + (q - 1 - s) * outer.stride, outer.spare, q)
            pull = fma(inner.spare[s], inner.pulls[s], pull)
        precision = row[j] - inverse_form(outer, q) + inverse_form(inner, m)
        variance = 1.0 / maximum(precision, row[j] * 1e-15)
        mean = 0.0 - pull * variance
    log_factor = filled(mean, 0.0)
    if i < n_points:
        squares = minimum(mean * mean / variance, 1e306)
        log_factor = fma(squares, LOG2_E, log2(variance)) * -0.5 - LOG2_ROOT_TAU
        mean += memory.ends[3 * i]
    elif i < n_observed:
        log_factor = site(memory.ends + 3 * i, mean, variance)[0]
    return log_factor, mean, sqrt(variance)


@kernel
def gaussian_joints(
    gaussians: Gaussians,
    evidence: Evidence,
    pairs: Any,
    wanted: Any,
    scratch: Scratch,
    means: Any,
    covariances: Any,
) -> None:
    """The joint Gaussian of some missing cells, for each of the sorted (row, component) `pairs`."""
    keep_loops_rolled()
    mode = flush_denormals()
    memory = new_memory(gaussians, scratch)
    order, ends, inner, first = memory.order, memory.ends, memory.inner, 0
    while first < len(pairs):
        row, count = pairs[first, 0], 0
        for lane in range(GROUP):
            count += first + count < len(pairs) and pairs[first + count, 0] == row
            memory.chosen[lane] = pairs[first + count - 1, 1]
        d, n_points, n_observed, by_precision = read_row(gaussians, evidence, row, memory)
        n_cells = n_observed + len(wanted)
        # The wanted cells come next, as intervals that hold the whole line. Such a step changes
        # nothing, but leaves its covariances with the later cells. The last cell needs none.
        for i in range(n_observed, n_cells):
            for j in range(i, d):
                if order[j] == wanted[i - n_observed]:
                    order[i], order[j] = order[j], order[i]
            ends[3 * i], ends[3 * i + 1], ends[3 * i + 2] = -FARTHEST, FARTHEST, 2 * FARTHEST
        pattern = Pattern(d, n_points, n_cells - 1, by_precision)
        record = chosen_record(gaussians, memory.chosen, pattern, memory)
        condition(record, pattern, n_cells, n_cells, memory)
        step = n_observed - n_points if by_precision else n_observed
        for i in range(len(wanted)):
            line = inner.covariances + ((step + i) * inner.stride + step)
            line[i] = inner.variances[step + i]
            for lane in range(count):
                pair = first + lane
                means[pair, i] = scalars(inner.means + (step + i))[lane]
                for j in range(i + 1):
                    covariances[pair, i, j] = covariances[pair, j, i] = scalars(line + j)[lane]
        first += count
    restore_denormals(mode)

"""Genz's walk through the cells of a box, for a full Gaussian's mass there and for its points."""

from typing import Any

from tfde_em.kernels.compiler import helper, keep_loops_rolled, kernel
from tfde_em.kernels.simd.arrays import bare
from tfde_em.kernels.simd.elementary import LOG2_E, LOG_2, exp2, log2
from tfde_em.kernels.simd.vectors import address, filled, fma, fnma, maximum, scalars, vectors
from tfde_em.kernels.truncation import truncated, truncated_quantile

REPLICATES = 8


@helper
def _offset(slopes: Any, term: int, cell: int, z: Any, start: Any) -> Any:
    """`start`, plus what the earlier cells add to this one."""
    for earlier in range(cell):
        start = fma(z[earlier], slopes[term, cell, earlier], start)
    return start


@helper
def _walk(
    boxes: Any, term: int, n_cells: int, n_drawn: int, uniforms: Any, reflected: bool, z: Any
) -> Any:
    """The log2 weight of a term's first `n_cells`. The first `n_drawn` are drawn into `z`."""
    ends, slopes, shifts = boxes
    logs = filled(z[0], 0.0)
    for cell in range(n_cells):
        shift = shifts[term, cell]
        offset = _offset(slopes, term, cell, z, filled(logs, shift))
        low, high = ends[0, term, cell] - offset, ends[1, term, cell] - offset
        width = filled(logs, ends[1, term, cell] - ends[0, term, cell])
        logs += truncated(low, high, width)[0]
        if cell < n_drawn:
            level = 1.0 - uniforms[cell] if reflected else uniforms[cell]
            found = truncated_quantile(low, high, width, level)
            z[cell] = found + shift
            logs = fnma(found + 0.5 * shift, shift * LOG2_E, logs)
    return logs


@kernel
def box_masses(
    ends: Any, slopes: Any, shifts: Any, jobs: Any, uniforms: Any, z: Any, out: Any
) -> None:
    """Write (term, replicate) estimates of log masses. `z` is (cell, replicate) scratch.

    A row of `jobs` is a term, its number of points, and whether to reflect them. `uniforms` is
    (point, cell but the last, replicate).
    """
    keep_loops_rolled()
    boxes, jobs = (bare(ends), bare(slopes), bare(shifts)), bare(jobs)
    points, cells = vectors(address(uniforms), REPLICATES), vectors(address(z), REPLICATES)
    n_cells = shifts.shape[1]
    for job in range(len(jobs)):
        term, count = jobs[job, 0], jobs[job, 1]
        top, mass = filled(cells[0], -1e307), filled(cells[0], 0.0)
        for point in range(count):
            own = points + point * uniforms.shape[1]
            logs = _walk(boxes, term, n_cells, n_cells - 1, own, jobs[job, 2] > 0, cells)
            higher = maximum(logs, top)
            mass = fma(mass, exp2(top - higher), exp2(logs - higher))
            top = higher
        vectors(address(out), REPLICATES)[term] = (top + log2(mass / count)) * LOG_2


@kernel
def box_points(
    ends: Any, slopes: Any, shifts: Any, terms: Any, uniforms: Any, scratch: Any, out: Any
) -> None:
    """Walk each point's term with its (point, cell) uniforms, which may leave out the last cells.

    A row of `out` is the point's cells, on the scale of `ends`, and then its log weight. A cell
    that is left out gets its mean given those drawn. `scratch` is (2, cell + 1, lane).
    """
    keep_loops_rolled()
    boxes, terms = (bare(ends), bare(slopes), bare(shifts)), bare(terms)
    uniforms, out, n_cells = bare(uniforms), bare(out), shifts.shape[1]
    z, n_drawn, first = vectors(address(scratch), REPLICATES), uniforms.shape[1], 0
    values = z + (n_cells + 1)  # the uniforms, and later the results
    while first < len(terms):
        # The lanes hold a run of points with the same term. The last repeats to fill them.
        term, count = terms[first], 0
        for lane in range(REPLICATES):
            count += first + count < len(terms) and terms[first + count] == term
            for cell in range(n_drawn):
                scalars(values + cell)[lane] = uniforms[first + count - 1, cell]
        for cell in range(n_drawn, n_cells):
            z[cell] = filled(z[0], 0.0)
        values[n_cells] = _walk(boxes, term, n_drawn, n_drawn, values, False, z) * LOG_2
        for cell in range(n_cells):
            values[cell] = _offset(boxes[1], term, cell, z, z[cell])
        for lane in range(count):
            for cell in range(n_cells + 1):
                out[first + lane, cell] = scalars(values + cell)[lane]
        first += count

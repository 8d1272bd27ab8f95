"""Quasi-Monte Carlo masses of full Gaussians on boxes, with a replicate in each lane."""

from typing import Any

from tfde_em.kernels.compiler import helper, keep_loops_rolled, kernel
from tfde_em.kernels.simd.arrays import bare
from tfde_em.kernels.simd.elementary import LOG2_E, LOG_2, exp2, log2
from tfde_em.kernels.simd.vectors import address, filled, fma, fnma, maximum, vectors
from tfde_em.kernels.truncation import truncated, truncated_quantile

REPLICATES = 8


@helper
def _log_weight(boxes: Any, term: int, uniforms: Any, reflected: bool, z: Any) -> Any:
    """Draw a term's cells one after another, and return the point's log2 weight."""
    ends, slopes, shifts = boxes
    n_cells = shifts.shape[1]
    logs = filled(z[0], 0.0)
    for cell in range(n_cells):
        shift = shifts[term, cell]
        offset = filled(logs, shift)
        for earlier in range(cell):
            offset = fma(z[earlier], slopes[term, cell, earlier], offset)
        low, high = ends[0, term, cell] - offset, ends[1, term, cell] - offset
        width = filled(logs, ends[1, term, cell] - ends[0, term, cell])
        logs += truncated(low, high, width)[0]
        if cell + 1 < n_cells:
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
    for job in range(len(jobs)):
        term, count = jobs[job, 0], jobs[job, 1]
        top, mass = filled(cells[0], -1e307), filled(cells[0], 0.0)
        for point in range(count):
            own = points + point * uniforms.shape[1]
            logs = _log_weight(boxes, term, own, jobs[job, 2] > 0, cells)
            higher = maximum(logs, top)
            mass = fma(mass, exp2(top - higher), exp2(logs - higher))
            top = higher
        vectors(address(out), REPLICATES)[term] = (top + log2(mass / count)) * LOG_2

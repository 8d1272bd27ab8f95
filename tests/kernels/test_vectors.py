"""The vector building blocks: their accuracy, their assembly and their portable forms."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
import reference as ref
from scipy.special import erfcx
from scipy.stats import truncnorm

from tfde_em.kernels import gaps, gaussians, reductions
from tfde_em.kernels.compiler import helper
from tfde_em.kernels.cp import cp_pass
from tfde_em.kernels.ring import ring_pass
from tfde_em.kernels.simd.elementary import exp2, log2, tail_ratio
from tfde_em.kernels.simd.vectors import LANES, WIDE, address, filled, vectors
from tfde_em.kernels.train import wide_pass
from tfde_em.kernels.truncation import truncated_quantile

COUNT = 1 << 16


def applied(function, x, dtype):
    """The values as `dtype` holds them, and the function's results."""

    @numba.njit(fastmath={"nsz", "contract"})
    def apply(x, out):
        source, target = vectors(address(x), WIDE), vectors(address(out), WIDE)
        for index in range(len(x) // WIDE):
            target[index] = function(source[index])

    x, out = np.resize(x, COUNT).astype(dtype), np.empty(COUNT, dtype)
    apply(x, out)
    return x.astype(np.float64), out


@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 8e-6), (np.float64, 2e-13)])
def test_exp2_accuracy(dtype, error):
    info = np.finfo(dtype)
    x = [info.min, -1e30, -5000, 0, -1e-30, *np.linspace(-1, 1, 9999)]
    x, found = applied(exp2, [*x, *np.linspace(info.minexp + 1, 100, 50_000)], dtype)
    assert found[:4].tolist() == [0, 0, 0, 1]
    np.testing.assert_allclose(found, np.exp2(x), rtol=error)


@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 3e-7), (np.float64, 2e-13)])
def test_log2_accuracy(dtype, error):
    info = np.finfo(dtype)
    powers = np.linspace(info.minexp, info.maxexp - 1, 30_000)
    x, found = applied(log2, [1, *np.linspace(0.5, 2, 30_000), *np.exp2(powers)], dtype)
    assert found[0] == 0
    np.testing.assert_allclose(found, np.log2(x), rtol=error, atol=error)


def test_tail_ratio_accuracy():
    z = [*np.linspace(-40, 40, 60_001), *np.geomspace(40, 1e150, 5000)]
    z, found = applied(tail_ratio, z, np.float64)
    expected = erfcx(np.abs(z) / np.sqrt(2)) / 2
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-10)
    np.testing.assert_allclose(found, expected, rtol=1e-8)


def test_kernels_leave_the_threads_denormals_alone():
    block = ref.noise(ref.MIXED, 5)
    for kind in ref.FAMILIES:
        ref.as_table(ref.example(kind)).surprise(block)
        assert (np.array([1e-300]) * 1e-20).view(np.int64) > 0


def assembly(kernel):
    """Numba shows no assembly for a cached kernel, so emit it again from the cached bitcode."""
    library = next(iter(kernel.overloads.values())).library
    return library.codegen._tm.emit_assembly(library._get_module_for_linking().clone())


def inner_loops(text):
    """The runs of instructions from a label to a jump back to it that hold no other such run."""
    lines, labels, end = text.splitlines(), {}, -1
    for number, line in enumerate(lines):
        if line.endswith(":"):
            labels[line[:-1]] = number
        elif (jump := re.match(r"\s+j\w+\s+(\S+)", line)) and labels.get(jump[1], -1) > end:
            yield "\n".join(lines[labels[jump[1]] : number])
            end = number


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="reads x86 assembly")
@pytest.mark.parametrize(
    ("kind", "kernel"),
    [
        ("train", wide_pass),
        ("ring", ring_pass),
        ("cp", cp_pass),
        ("cp", reductions.tails),
        ("gmm", gaussians.gaussian_logs),
        ("gmm", gaussians.gaussian_moments),
        ("gmm", gaps.gap_pass),
    ],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_inner_loops_multiply_whole_registers(kind, kernel):
    model, block = ref.example(kind), ref.noise(ref.MIXED, 9, gaps=0.3)
    model.statistics(block, np.ones(9))
    ref.as_table(model).cdf(block, 0)
    text, register = assembly(kernel), {16: "zmm", 8: "ymm", 4: "xmm"}[LANES]
    multiply = r"\b(?:v?mul|vfn?m(?:add|sub)\d+)[ps][sd]\s.*"
    loops = [re.findall(multiply, loop) for loop in inner_loops(text)]
    # A loop with a single product does a row's bookkeeping.
    products = [line for loop in loops if len(loop) > 1 for line in loop]
    assert len(products) >= 8
    assert [line for line in products if not re.match(rf"\w+p[sd]\s.*%{register}", line)] == []
    assert not re.search(r"\b_?(exp2?|log2?|fma|erfc?)f?\b", text)


def test_the_portable_path():
    """Four lanes and no fused multiply-add, in a process of its own."""
    folders = [str(Path(__file__).parents[1] / name) for name in ("", "kernels", "distributions")]
    program = """
import test_likelihoods as likelihoods, test_statistics as statistics
import numpy as np, test_vectors as vectors
assert vectors.LANES == 4
vectors.test_exp2_accuracy(np.float32, 8e-6)
vectors.test_exp2_accuracy(np.float64, 2e-13)
statistics.test_chains_match_an_enumeration_of_their_paths("train with many levels", 37, 0.3)
likelihoods.test_scores_hold_for_components_of_any_width("train", 1e-5)
"""
    program = f"import sys; sys.path += {folders!r}" + program
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)


@pytest.mark.parametrize(("low", "high"), [(-1, 2), (-3, 0.5), (0, 1e9), (-41, -40), (300, 1e140)])
def test_truncated_quantiles(low, high):
    @helper
    def quantile(level):
        ends = filled(level, float(low)), filled(level, float(high))
        return truncated_quantile(ends[0], ends[1], ends[1] - ends[0], level)

    levels, found = applied(quantile, np.linspace(1e-6, 1 - 1e-6, COUNT), np.float64)
    assert np.abs(found[::255] - truncnorm.ppf(levels[::255], low, high)).max() < 1e-6

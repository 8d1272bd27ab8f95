"""Vector exp2, log2, sine and normal tail, as short polynomials. Numba's own do not vectorise."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir

from tfde_em.kernels.simd.vectors import FEATURES, INT32, call, call_lanewise, lanewise, shuffle

LOG_2 = math.log(2)
LOG2_E = 1 / LOG_2
LOG2_ROOT_TAU = 0.5 * math.log2(math.tau)


@cache
def _interpolate(
    function: Callable[[float], float], low: float, high: float, degree: int
) -> list[float]:
    """Coefficients of the Chebyshev interpolant, constant term first."""
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, [low, high])
    return list(series.convert(kind=np.polynomial.Polynomial).coef)


def _horner(builder: Any, x: Any, coefficients: list[float]) -> Any:
    value = x.type(float(coefficients[-1]))
    for coefficient in coefficients[-2::-1]:
        value = call_lanewise(builder, "fmuladd", value, x, x.type(float(coefficient)))
    return value


def _format(x: Any) -> tuple[bool, Any, int, int]:
    """Whether `x` is float32, its integer twin, its mantissa's bits and its exponent's bias."""
    single = isinstance(x.type.element, ir.FloatType)
    integer = ir.VectorType(ir.IntType(32 if single else 64), x.type.count)
    return (single, integer, 23, 127) if single else (single, integer, 52, 1023)


def _exp2_slope(fraction: float) -> float:
    return math.expm1(fraction * LOG_2) / fraction


def _exp2_of_fraction(builder: Any, fraction: Any, low: float) -> Any:
    # The constant term is exactly 1, so the largest term of a log-sum-exp carries no error.
    degree = 3 if _format(fraction)[0] else 8
    return _horner(builder, fraction, [1.0, *_interpolate(_exp2_slope, low, low + 1.001, degree)])


def _exp2_avx512(builder: Any, x: Any) -> Any:
    single = _format(x)[0]
    lanes, suffix = (16, "ps") if single else (8, "pd")
    if x.type.count > lanes:
        half = x.type.count // 2
        low, high = (shuffle(builder, x, x, range(at, at + half)) for at in (0, half))
        low, high = _exp2_avx512(builder, low), _exp2_avx512(builder, high)
        return shuffle(builder, low, high, range(2 * half))
    name = f"llvm.x86.avx512.mask.%s.{suffix}.512"
    everywhere = (x, ir.IntType(lanes)(-1), INT32(4))
    fraction = call(builder, name % "reduce", x, INT32(9), *everywhere)  # x - floor(x)
    return call(builder, name % "scalef", _exp2_of_fraction(builder, fraction, 0), x, *everywhere)


@lanewise
def exp2(builder: Any, x: Any) -> Any:
    """2**x for finite x of at most 100: to 8e-6 in float32 and 2e-13 in float64."""
    if "+avx512dq" in FEATURES:
        return _exp2_avx512(builder, x)
    _, integer, mantissa, bias = _format(x)
    least = x.type(float(-bias))
    x = builder.select(builder.fcmp_ordered(">", x, least), x, least)
    # Adding 1.5 * 2**mantissa leaves the rounded, biased exponent in the lowest bits.
    magic = x.type(1.5 * 2.0**mantissa + bias)
    shifted = builder.fadd(x, magic)
    fraction = builder.fsub(x, builder.fsub(shifted, magic))
    power = builder.bitcast(
        builder.shl(builder.bitcast(shifted, integer), integer(mantissa)), x.type
    )
    return builder.fmul(_exp2_of_fraction(builder, fraction, -0.5), power)


def _log2_slope(excess: float) -> float:
    return math.log1p(excess) * LOG2_E / excess


@lanewise
def log2(builder: Any, x: Any) -> Any:
    """log2 of a positive, normal number, to 3e-7 (float32) or 2e-13 times 1 + its size."""
    single, integer, mantissa, _ = _format(x)
    root_half = np.array(math.sqrt(0.5), np.float32 if single else np.float64)
    origin = integer(int(root_half.view(np.int32 if single else np.int64)))
    bits = builder.bitcast(x, integer)
    exponent = builder.ashr(builder.sub(bits, origin), integer(mantissa))
    near_one = builder.bitcast(builder.sub(bits, builder.shl(exponent, integer(mantissa))), x.type)
    excess = builder.fsub(near_one, x.type(1.0))
    slope = _horner(builder, excess, _interpolate(_log2_slope, -0.3, 0.42, 7 if single else 15))
    return call_lanewise(builder, "fmuladd", slope, excess, builder.sitofp(exponent, x.type))


def _sine_slope(square: float) -> float:
    return math.sin(math.pi * math.sqrt(square)) / math.sqrt(square)


@lanewise
def sin_pi(builder: Any, x: Any) -> Any:
    """sin(pi * x) for x from -0.5 to 0.5, to 1e-13."""
    slope = _horner(builder, builder.fmul(x, x), _interpolate(_sine_slope, 0.0, 0.25, 7))
    return builder.fmul(x, slope)


def _scaled_tail(u: float) -> float:
    from scipy.special import erfcx

    return float(erfcx((4 / u - 4) / math.sqrt(2))) / (2 * u)


@lanewise
def tail_ratio(builder: Any, z: Any) -> Any:
    """P(Z > |z|) / exp(-z**2 / 2) for a standard normal Z, to 1e-10."""
    u = builder.fdiv(z.type(4.0), builder.fadd(call_lanewise(builder, "fabs", z), z.type(4.0)))
    return builder.fmul(u, _horner(builder, u, _interpolate(_scaled_tail, 0.0, 1.0, 14)))

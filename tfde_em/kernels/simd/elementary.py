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
SLOPE = math.sqrt(0.5 * LOG2_E)  # exp(-z**2 / 2) is 2 ** -((SLOPE * z) ** 2)
LOG2_PEAK = -LOG2_ROOT_TAU - math.log2(SLOPE)  # of the density of SLOPE * z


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


def _exp2_of_fraction(builder: Any, fraction: Any, low: float, extra: int) -> Any:
    # The constant term is exactly 1, so the largest term of a log-sum-exp carries no error.
    degree = 3 + extra if _format(fraction)[0] else 8
    return _horner(builder, fraction, [1.0, *_interpolate(_exp2_slope, low, low + 1.001, degree)])


def _exp2_avx512(builder: Any, x: Any, extra: int) -> Any:
    single = _format(x)[0]
    lanes, suffix = (16, "ps") if single else (8, "pd")
    if x.type.count > lanes:
        half = x.type.count // 2
        low, high = (shuffle(builder, x, x, range(at, at + half)) for at in (0, half))
        low, high = _exp2_avx512(builder, low, extra), _exp2_avx512(builder, high, extra)
        return shuffle(builder, low, high, range(2 * half))
    name = f"llvm.x86.avx512.mask.%s.{suffix}.512"
    everywhere = (x, ir.IntType(lanes)(-1), INT32(4))
    fraction = call(builder, name % "reduce", x, INT32(9), *everywhere)  # x - floor(x)
    power = _exp2_of_fraction(builder, fraction, 0, extra)
    return call(builder, name % "scalef", power, x, *everywhere)


def _exp2(builder: Any, x: Any, extra: int = 0) -> Any:
    """Each `extra` term gains float32 a factor of 30 in accuracy."""
    if "+avx512dq" in FEATURES:
        return _exp2_avx512(builder, x, extra)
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
    return builder.fmul(_exp2_of_fraction(builder, fraction, -0.5, extra), power)


@lanewise
def exp2(builder: Any, x: Any) -> Any:
    """2**x for finite x of at most 100: to 8e-6 in float32 and 2e-13 in float64."""
    return _exp2(builder, x)


def _log2_slope(excess: float) -> float:
    return math.log1p(excess) * LOG2_E / excess


def _log2(builder: Any, x: Any) -> Any:
    single, integer, mantissa, _ = _format(x)
    root_half = np.array(math.sqrt(0.5), np.float32 if single else np.float64)
    origin = integer(int(root_half.view(np.int32 if single else np.int64)))
    bits = builder.bitcast(x, integer)
    exponent = builder.ashr(builder.sub(bits, origin), integer(mantissa))
    near_one = builder.bitcast(builder.sub(bits, builder.shl(exponent, integer(mantissa))), x.type)
    excess = builder.fsub(near_one, x.type(1.0))
    slope = _horner(builder, excess, _interpolate(_log2_slope, -0.3, 0.42, 7 if single else 15))
    return call_lanewise(builder, "fmuladd", slope, excess, builder.sitofp(exponent, x.type))


@lanewise
def log2(builder: Any, x: Any) -> Any:
    """log2 of a positive, normal number, to 3e-7 (float32) or 2e-13 times 1 + its size."""
    return _log2(builder, x)


def _sine_slope(square: float) -> float:
    return math.sin(math.pi * math.sqrt(square)) / math.sqrt(square)


@lanewise
def sin_pi(builder: Any, x: Any) -> Any:
    """sin(pi * x) for x from -0.5 to 0.5, to 1e-13."""
    slope = _horner(builder, builder.fmul(x, x), _interpolate(_sine_slope, 0.0, 0.25, 7))
    return builder.fmul(x, slope)


def _scaled_tail(u: float) -> float:
    x = (4 / u - 4) / math.sqrt(2)
    if x < 20:
        return math.erfc(x) * math.exp(x * x) / (2 * u)
    fraction = x  # Laplace's continued fraction, where erfc would underflow
    for term in range(12, 0, -1):
        fraction = x + 0.5 * term / fraction
    return 1 / (2 * u * math.sqrt(math.pi) * fraction)


def _tail_ratio(builder: Any, size: Any, unit: float) -> Any:
    knee = size.type(4.0 * unit)
    u = builder.fdiv(knee, builder.fadd(size, knee))
    degree = 8 if _format(size)[0] else 14
    return builder.fmul(u, _horner(builder, u, _interpolate(_scaled_tail, 0.0, 1.0, degree)))


@lanewise
def tail_ratio(builder: Any, z: Any) -> Any:
    """P(Z > |z|) / exp(-z**2 / 2) for a standard normal Z, to 3e-6 (float32) or 1e-10."""
    return _tail_ratio(builder, call_lanewise(builder, "fabs", z), 1.0)


@lanewise
def log2_normal_mass(builder: Any, low: Any, high: Any, span: Any) -> Any:
    """log2 P(low < SLOPE * Z < high), for finite ends. It loses digits as the span shrinks.

    `span` is high - low, which the caller knows to more digits than the ends.
    """

    def larger(a: Any, b: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), a, b)

    # Mirrored, the interval runs from `near` up to `far`. It holds the mean if `near` is negative.
    near = larger(low, builder.fneg(high))
    size = call_lanewise(builder, "fabs", near)
    far = larger(builder.fadd(near, span), size)
    # Both tails are in units of the bell's height at `near`, so neither underflows.
    drop = _exp2(builder, builder.fmul(builder.fsub(size, far), builder.fadd(size, far)), 1)
    inner = _tail_ratio(builder, size, SLOPE)
    outer = builder.fmul(drop, _tail_ratio(builder, far, SLOPE))
    log_bell = builder.fmul(builder.fneg(near), near)
    tails = builder.fmul(_exp2(builder, log_bell, 1), builder.fadd(inner, outer))
    around = builder.fcmp_ordered("<", near, near.type(0.0))
    mass = builder.select(around, builder.fsub(near.type(1.0), tails), builder.fsub(inner, outer))
    logs = _log2(builder, larger(mass, near.type(1e-36)))
    return builder.select(around, logs, builder.fadd(logs, log_bell))

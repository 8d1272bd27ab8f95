"""The mass, mean and variance of a standard normal on an interval."""

import math
from typing import Any

from tfde_em.kernels.compiler import helper, kernel
from tfde_em.kernels.simd.elementary import LOG2_E, LOG_2, exp2, log2, tail_ratio
from tfde_em.kernels.simd.vectors import (
    address,
    fma,
    fnma,
    if_less,
    maximum,
    minimum,
    sqrt,
    vectors,
)

FARTHEST = 1e140  # stands for infinity, with a finite squared z-score
WIDTH = 8
_PEAK = 1 / math.sqrt(math.tau)
_FLAT = 0.03  # if the log density varies less across an interval, a series beats a difference


@helper
def _mirrored(low: Any, high: Any, width: Any) -> tuple[Any, Any, Any, Any, Any, Any]:
    """An interval turned so that its middle is positive.

    Return its near and far ends; the bell's fall from one to the other; the bell's height at a
    negative near end, or else 1; the far end's tail over the near end's bell; and the mass,
    also over that bell unless the interval holds 0.
    """
    near = maximum(low, 0.0 - high)
    far = maximum(high, 0.0 - low)
    decay = exp2(maximum(width * (near + far) * (-0.5 * LOG2_E), -1100.0))
    inside = minimum(near, 0.0)
    bell = exp2(maximum(inside * inside * (-0.5 * LOG2_E), -1100.0))
    first = tail_ratio(near)
    second = tail_ratio(far) * decay
    mass = if_less(near, 0.0, fnma(bell, first + second, 1.0), first - second)
    return near, far, decay, bell, second, mass


@helper
def truncated_quantile(low: Any, high: Any, width: Any, level: Any) -> Any:
    """To about 1e-7: Hastings' approximation, then a Newton step on the log of the tail."""
    near, far, _, bell, second, mass = _mirrored(low, high, width)
    above = fma(if_less(low + high, 0.0, level, 1.0 - level), mass, bell * second)
    tail = maximum(minimum(above, 1.0 - above), 1e-300)
    outside = maximum(near, 0.0)
    t = sqrt(fnma(log2(tail), 2 * LOG_2, outside * outside))
    over = fma(fma(t, 0.010328, 0.802853), t, 2.515517)
    under = fma(fma(fma(t, 0.001308, 0.189269), t, 1.432788), t, 1.0)
    z = maximum(t - over / under, 0.0)
    ratio = tail_ratio(z)
    miss = fnma(z - outside, (z + outside) * 0.5, log2(ratio / tail) * LOG_2)
    z = fma(miss, ratio * (1 / _PEAK), z)
    z = minimum(maximum(if_less(0.5, above, 0.0 - z, z), near), far)
    z = if_less(low + high, 0.0, 0.0 - z, z)
    # That error could span a very narrow interval, across which the density is flat.
    return if_less(width * maximum(far, 1.0), 1e-3, fma(level, width, low), z)


@helper
def truncated(low: Any, high: Any, width: Any) -> tuple[Any, Any, Any]:
    """The log2 mass, the mean and the variance, for finite ends of any size.

    The width comes apart, since the ends of a narrow interval lose its digits.
    """
    near, far, decay, bell, _, mass = _mirrored(low, high, width)
    sign = if_less(low + high, 0.0, -1.0, 1.0)
    middle = (near + far) * 0.5
    scale = bell * _PEAK / mass
    mean = fnma(scale, decay, scale)
    variance = fnma(mean, mean, fma(scale, fnma(far, decay, near), 1.0))
    outside = maximum(near, 0.0)
    uniform = width * width * (1 / 12)
    # These bounds take over far out, where the difference above has no digits left.
    variance = minimum(maximum(variance, 0.0), minimum(uniform, 1.0 / fma(outside, outside, 1.0)))

    slope = width * maximum(middle, 1.0)
    series = fma(fma(middle, middle, -1.0), uniform * 0.5, 1.0) * width * _PEAK
    mass = if_less(slope, _FLAT, series, mass)
    mean = if_less(slope, _FLAT, fnma(middle, uniform, middle), mean)
    variance = if_less(slope, _FLAT, uniform, variance)
    anchor = if_less(slope, _FLAT, middle, outside)
    log_mass = fnma(anchor * (0.5 * LOG2_E), anchor, log2(maximum(mass, 1e-300)))
    return log_mass, mean * sign, variance


@kernel
def truncated_moments(values: Any) -> None:
    """Replace the three rows of `values`, in whole vectors, by what `truncated` makes of them."""
    count = values.shape[1] // WIDTH
    for i in range(count):
        at = vectors(address(values), WIDTH) + i
        at[0], at[count], at[2 * count] = truncated(at[0], at[count], at[2 * count])

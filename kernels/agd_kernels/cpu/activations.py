"""The activations and their slopes, on a polynomial exponential, since libm's does not vectorise."""

import math

import numpy as np
from llvmlite import ir
from numpy.polynomial import Chebyshev, Polynomial

from agd_kernels.cpu.emit import Code, Index, Lanes, Units, emitted, where
from agd_kernels.interface import ACTIVATIONS

# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
LN2_HIGH = 355 / 512
LN2_LOW = -2.1219444005469058277e-4

# tanh(20) rounds to 1 in float64.
TANH_SATURATES = 20.0


def _coefficients(bits: int) -> list[float]:
    """Of (eʳ − 1 − r) / r² on |r| ≤ ln(2)/2, highest first, to a third of a rounding error."""
    taylor = Polynomial([1 / math.factorial(k + 2) for k in range(20)])
    series = taylor.convert(kind=Chebyshev, domain=[-math.log(2) / 2, math.log(2) / 2])
    return list(series.truncate(5 if bits == 32 else 10).convert(kind=Polynomial).coef[::-1])


def _split_exp(x: Lanes) -> tuple[Lanes, Lanes]:
    """Return 2ᵏ and p, with eˣ = 2ᵏ (1 + p). eˣ must be a normal number."""
    code, limits = x.code, np.finfo(f"float{x.code.bits}")
    # Adding this rounds to a whole number, and leaves k's biased exponent in the lowest bits.
    rounder = 1.5 * 2.0**limits.nmant + (limits.maxexp - 1)
    rounded = x.times_plus(1 / math.log(2), rounder)
    k = rounded - rounder
    r = k.times_plus(-LN2_LOW, k.times_plus(-LN2_HIGH, x))
    first, *rest = _coefficients(code.bits)
    series = code.constant(first)
    for coefficient in rest:
        series = series.times_plus(r, coefficient)
    integers, builder = ir.VectorType(ir.IntType(code.bits), code.lanes), code.builder
    shift = integers([limits.nmant] * code.lanes)
    power = rounded.map(
        lambda v: builder.bitcast(builder.shl(builder.bitcast(v, integers), shift), code.vector)
    )
    return power, series.times_plus(r * r, r)


def exp_of_negative(x: Lanes, smallest: float) -> Lanes:
    """eˣ for x ≤ 0, or 0 where that is below `smallest`."""
    power, p = _split_exp(x)
    return where(x < math.log(smallest), 0, power.times_plus(p, power))


def identity(z: Lanes) -> tuple[Lanes, Lanes]:
    return z, z.code.constant(1)


def relu(z: Lanes) -> tuple[Lanes, Lanes]:
    return where(z < 0, 0, z), where(z > 0, 1, 0)


def tanh(z: Lanes) -> tuple[Lanes, Lanes]:
    z = where(z > TANH_SATURATES, TANH_SATURATES, z)
    z = where(z < -TANH_SATURATES, -TANH_SATURATES, z)
    power, p = _split_exp(z + z)
    expm1 = power.times_plus(p, power - 1)
    value = expm1 / (expm1 + 2)
    return value, value.times_plus(-value, 1)


def logistic(z: Lanes) -> tuple[Lanes, Lanes]:
    small = exp_of_negative(-abs(z), float(np.finfo(f"float{z.code.bits}").tiny))
    upper = z.code.constant(1) / (small + 1)
    lower = small * upper
    return where(z < 0, lower, upper), lower * upper


def silu(z: Lanes) -> tuple[Lanes, Lanes]:
    gate, slope = logistic(z)
    return z * gate, z.times_plus(slope, gate)


@emitted
def activate(code: Code, values: Units, slopes: Units, count: Index, activation: Index) -> None:
    """Apply the activation to `count` units in place, and keep its slopes."""
    for function in (identity, relu, tanh, logistic, silu):
        with code.when(activation, ACTIVATIONS.index(function.__name__)):
            for unit in code.loop(count):
                values[unit], slopes[unit] = function(values[unit])

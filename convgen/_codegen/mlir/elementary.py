"""Elementary functions from plain arithmetic, accurate to a few roundings in f32 and f64.

IREE's executables link no vector libm, and nothing at all for f64, so the functions are spelled
out here. NaN passes through every one of them.
"""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from convgen._codegen.ir.build import integer_type
from convgen._codegen.ir.control import repeat
from convgen._codegen.ir.value import Value, constant, emit, equal, fma, negate, select


@dataclass(frozen=True)
class Format:
    """A float type's layout, and how long the polynomials must be to reach its precision."""

    mantissa_bits: int
    exponent_bias: int
    # The degrees at which the polynomials' errors fall below one rounding.
    exp_degree: int
    erfc_degree: int
    # The terms that the series for log, erf near 0, sin and cos need for the same accuracy.
    series_terms: int


FORMATS = {32: Format(23, 127, 7, 10, 6), 64: Format(52, 1023, 13, 24, 12)}

# ln 2 in two parts, the first so short that its product with any exponent is exact.
_LN2_HIGH, _LN2_LOW = 355 / 512, -2.1219444005469058e-4
# erfc(x) · exp(x²) is fitted up to here. Past it, erfc is under 1e-28 and its digits do not show.
_ERFC_REACH = 8.0
# Nearer to 0 than this, erf and log1p are summed as series, which keep their relative accuracy.
_SERIES_REACH = 0.3
# Minimax fits for f32, lowest degree first. The first is 2^x from -1/2 to 1/2, within 1e-7 of it.
_EXP2 = (1, 0.6931470037, 0.2402224243, 0.05550733581, 0.009671512991, 0.001326472964)
# The second is log2 Φ(-x) for x ≥ 0, so that x · Φ(-x) is within 2e-8. It falls without bound.
_LOG2_NORMAL_TAIL = (
    *(-1, -1.15110604, -0.459198281, -0.0525336153, 0.00712686812),
    *(-0.000191705697, -0.000161292993, 3.37376485e-05, -2.3349357e-06),
)
# An integer exponent of at most this many bits is done by squaring, which is exact wherever the
# result is representable.
_SQUARED_BITS = 6


def clamp(x: Value, least: float, greatest: float) -> Value:
    raised: Value = select(x < least, least, x)
    clamped: Value = select(raised > greatest, greatest, raised)
    return clamped


def polynomial(coefficients: Sequence[float], x: Value) -> Value:
    """Evaluate a polynomial, whose coefficients come lowest degree first."""
    value = fma(x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        value = fma(value, x, coefficient)
    return value


def _exp_parts(x: Value, whole_range: bool = False) -> tuple[Value, Value]:
    """Return (power, rest) with exp(x) = power · (1 + rest), where power is a power of two.

    It underflows and overflows a little before exp(x) does. With `whole_range`, power is half as
    large, so that it is finite wherever exp(x) is.
    """
    form = FORMATS[x.element.width]
    bias, ln2 = form.exponent_bias - whole_range, math.log(2)
    x = clamp(x, -bias * ln2, (form.exponent_bias + 1 + whole_range) * ln2)
    # Adding 1.5 · 2^mantissa rounds to an integer, and leaves that integer in the low bits.
    shifted = fma(x, 1 / ln2, 1.5 * 2**form.mantissa_bits + bias)
    bits = shifted.convert("bitcast", integer_type(x.element.width)) << form.mantissa_bits
    # Read the integer from the bits: a Vulkan driver would cancel a subtraction of the same addend.
    biased = (bits >> form.mantissa_bits).convert("trunci", integer_type(32))
    twos = (biased - bias).convert("sitofp", x.element)
    high, unit = twos, _LN2_HIGH
    if whole_range:  # a product of integers, which a driver cannot merge with the low part's
        numerator, denominator = _LN2_HIGH.as_integer_ratio()
        high, unit = ((biased - bias) * numerator).convert("sitofp", x.element), 1 / denominator
    left = fma(twos, -_LN2_LOW, fma(high, -unit, x))
    series = [1 / math.factorial(n + 1) for n in range(form.exp_degree)]
    return bits.convert("bitcast", x.element), left * polynomial(series, left)


def exp(x: Value) -> Value:
    half, rest = _exp_parts(x, whole_range=True)
    value: Value = half * fma(rest, 2.0, 2.0)
    return value


def _power_of_two(x: Value, scale: float, greatest: float | None = None) -> tuple[Value, Value]:
    """Return two factors of 2^(scale · x) in f32, in half the steps of `_exp_parts`.

    The relative error grows with the exponent, to 1e-6 where the power underflows. The exponent is
    held to `greatest`, and without that it must be at most 128.
    """
    form, word = FORMATS[32], integer_type(32)
    ends = [n / scale for n in (-form.exponent_bias, greatest) if n is not None]
    for end, is_lower in zip(ends, (scale > 0, scale < 0), strict=False):
        x = select(x < end if is_lower else x > end, end, x)
    magic = np.float32(1.5 * 2**form.mantissa_bits + form.exponent_bias)
    bits = fma(x, scale, float(magic)).convert("bitcast", word)
    minus_twos = (int(magic.view(np.int32)) - bits).convert("sitofp", x.element)
    power = (bits << form.mantissa_bits).convert("bitcast", x.element)
    return power, polynomial(_EXP2, fma(x, scale, minus_twos))


def exp_below_zero(x: Value) -> Value:
    """Return exp(x) in f32 for x ≤ 0, as accurately as a softmax needs it."""
    power, rest = _power_of_two(x, math.log2(math.e))
    value: Value = power * rest
    return value


def expm1(x: Value) -> Value:
    half, rest = _exp_parts(x, whole_range=True)
    value: Value = select(x > 1.0, half * (rest + 1.0) - 0.5, fma(half, rest, half - 0.5)) * 2.0
    return value


def _log_parts(x: Value) -> tuple[Value, Value]:
    """Split x into 2^e · m with m near 1. Returns e, and log m as a series of (m - 1) / (m + 1)."""
    form, width = FORMATS[x.element.width], x.element.width
    root_half = int(np.array(math.sqrt(0.5), f"f{width // 8}").view(f"i{width // 8}"))
    bits = x.convert("bitcast", integer_type(width))
    e = (bits - root_half).shifted_right(form.mantissa_bits)
    m = (bits - (e << form.mantissa_bits)).convert("bitcast", x.element)
    twos, s = (
        e.convert("trunci", integer_type(32)).convert("sitofp", x.element),
        (m - 1.0) / (m + 1.0),
    )
    return twos, s * polynomial([2 / (2 * n + 1) for n in range(form.series_terms)], s * s)


def log(x: Value) -> Value:
    form, (twos, series) = FORMATS[x.element.width], _log_parts(x)
    value = fma(twos, _LN2_HIGH, fma(twos, _LN2_LOW, series))
    value = select(x < 0.0, math.nan, select(x < 2.0 ** (1 - form.exponent_bias), -math.inf, value))
    finite_or_itself: Value = select(x < math.inf, value, x)
    return finite_or_itself


def log1p(x: Value) -> Value:
    """Near 0, where 1 + x would round, sum the series of atanh(x / (2 + x))."""
    s, terms = x / (x + 2.0), FORMATS[x.element.width].series_terms
    series = s * polynomial([2 / (2 * n + 1) for n in range(terms)], s * s)
    value: Value = select(abs(x) < _SERIES_REACH, series, log(x + 1.0))
    return value


def power(x: Value, y: Value) -> Value:
    """Return x to the y, with the special cases of C's `pow`."""

    def is_whole(number: Value) -> Any:
        return equal(emit("math.roundeven", number.type, number), number)

    size, is_small = abs(x), is_whole(y) & (abs(y) < 2.0**_SQUARED_BITS)
    count = select(is_small, abs(y), 0.0).convert("fptosi", integer_type(32))
    product, square = constant(1, x.element, *x.shape), size
    for bit in range(_SQUARED_BITS):
        product = select(equal(count & (1 << bit), 0), product, product * square)
        square = square * square
    general = select(equal(y, 0.5), emit("math.sqrt", x.type, size), _real_power(size, y))
    result = select(is_small, select(y < 0.0, 1.0 / product, product), general)
    result = select(equal(size, 1.0), 1.0, result)
    has_sign = x.convert("bitcast", integer_type(x.element.width)) < 0
    result = select(has_sign & is_whole(y) & negate(is_whole(y * 0.5)), -result, result)
    real: Value = select((x < 0.0) & (x > -math.inf) & negate(is_whole(y)), math.nan, result)
    return real


def _real_power(x: Value, y: Value) -> Value:
    """Return exp(y · log x), and make up for the rounding of that product, which exp magnifies."""
    form, (twos, series) = FORMATS[x.element.width], _log_parts(x)
    # The leading digits of y, whose product with the high part of the logarithm is exact.
    bits, dropped = y.convert("bitcast", integer_type(y.element.width)), form.mantissa_bits // 2 + 6
    upper = (bits >> dropped << dropped).convert("bitcast", y.element)
    high, product = twos * _LN2_HIGH, y * log(x)
    lost = fma(y, fma(twos, _LN2_LOW, series), fma(y - upper, high, fma(upper, high, -product)))
    value: Value = exp(product) * select(abs(product) < form.exponent_bias, lost + 1.0, 1.0)
    return value


def fmod(x: Value, y: Value) -> Value:
    """Return the exact remainder of x / y, with the sign of x.

    Each round takes off the largest multiple of y by a power of two that fits, which never rounds.
    """
    form, word = FORMATS[x.element.width], integer_type(x.element.width)
    unit = 1 << form.mantissa_bits
    is_defined = (abs(x) < math.inf) & (abs(y) >= 2.0 ** (1 - form.exponent_bias))
    divisor = select(is_defined, abs(y), math.inf)
    digits = divisor.convert("bitcast", word) & (unit - 1)

    def take_off(left: Value) -> tuple[Value, list[Value]]:
        left_bits = left.convert("bitcast", word)
        scaled = left_bits & -unit | digits
        multiple = select(scaled > left_bits, scaled - unit, scaled).convert("bitcast", x.element)
        left = select(left >= divisor, left - multiple, left)
        return (left >= divisor).reduce("or") if x.shape else left >= divisor, [left]

    (left,) = repeat([select(is_defined, abs(x), 0.0)], take_off)
    remainder: Value = select(is_defined, select(x < 0.0, -left, left), math.nan)
    return remainder


def logistic(numerator: Value | float, x: Value) -> Value:
    """Return numerator / (1 + exp(-x))."""
    if x.element.width == 32:
        return numerator / fma(*_power_of_two(x, -math.log2(math.e), greatest=128), 1.0)
    power, rest = _exp_parts(-x)
    return numerator / fma(power, rest + 1.0, 1.0)


def tanh(x: Value) -> Value:
    power, rest = _exp_parts(clamp(x, -20.0, 20.0) * 2.0)  # tanh 20 rounds to 1
    expm1 = fma(power, rest, power - 1.0)
    return expm1 / (expm1 + 2.0)


def _erfc_argument(x: float) -> float:
    return (x - 2) / (x + 2)


@functools.cache
def _erfc_fit(degree: int) -> list[float]:
    """Fit erfc(x) · exp(x²) as a polynomial in `_erfc_argument(x)`, through Chebyshev nodes.

    The arithmetic is on fractions, so the coefficients do not depend on the machine's BLAS.
    """
    top = _erfc_argument(_ERFC_REACH)
    cosines = (math.cos(math.pi * (i + 0.5) / (degree + 1)) for i in range(degree + 1))
    ts = ((top - 1) / 2 + (top + 1) / 2 * cosine for cosine in cosines)
    xs = [round(2 * (1 + t) / (1 - t) * 2**20) / 2**20 for t in ts]  # so that x² is exact
    nodes = [(Fraction(x) - 2) / (Fraction(x) + 2) for x in xs]
    total = np.zeros(degree + 1, dtype=object)
    for x, node in zip(xs, nodes, strict=True):
        term = np.array([Fraction(math.erfc(x)) * Fraction(math.exp(x * x))], dtype=object)
        for other in nodes:
            if other != node:
                term = np.convolve(term, np.array([-other, 1], dtype=object)) / (node - other)
        total += term
    return [float(coefficient) for coefficient in total]


def _tail(size: Value, minus_square: Value) -> Value:
    """Return erfc(size) for size ≥ 0, given -size²."""
    z, (power, rest) = clamp(size, 0.0, _ERFC_REACH), _exp_parts(minus_square)
    fit = polynomial(_erfc_fit(FORMATS[z.element.width].erfc_degree), (z - 2.0) / (z + 2.0))
    tail: Value = fit * fma(power, rest, power)
    return tail


def erfc(x: Value) -> Value:
    tail = _tail(abs(x), -(x * x))
    value: Value = select(x < 0.0, 2.0 - tail, tail)
    return value


def erf(x: Value) -> Value:
    terms = range(FORMATS[x.element.width].series_terms)
    series = [2 / math.sqrt(math.pi) * (-1) ** n / math.factorial(n) / (2 * n + 1) for n in terms]
    far = 1.0 - _tail(abs(x), -(x * x))
    value: Value = select(
        abs(x) < _SERIES_REACH, x * polynomial(series, x * x), select(x < 0.0, -far, far)
    )
    return value


def gelu(x: Value) -> Value:
    if x.element.width == 32:
        tail = operator.mul(*_power_of_two(polynomial(_LOG2_NORMAL_TAIL, abs(x)), 1.0))
    else:
        tail = _tail(abs(x) * math.sqrt(0.5), x * x * -0.5) * 0.5
    value: Value = x * select(x < 0.0, tail, 1.0 - tail)
    return value


def gelu_tanh(x: Value) -> Value:
    slope = 2 * math.sqrt(2 / math.pi)
    return logistic(x, x * fma(x * x, 0.044715 * slope, slope))

"""Activations from plain arithmetic, accurate to a few roundings in f32 and f64.

IREE's executables link no vector libm, and nothing at all for f64, so the functions are spelled
out here. NaN passes through every one of them.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from convgen._ir.build import integer_type
from convgen._ir.value import Value, fma, select


@dataclass(frozen=True)
class _Format:
    mantissa_bits: int
    exponent_bias: int
    # The degrees at which the polynomials' errors fall below one rounding.
    exp_degree: int
    erfc_degree: int


_FORMATS = {32: _Format(23, 127, 7, 10), 64: _Format(52, 1023, 13, 24)}

# ln 2 in two parts, the first so short that its product with any exponent is exact.
_LN2_HIGH, _LN2_LOW = 355 / 512, -2.1219444005469058e-4
# erfc(x) · exp(x²) is fitted up to here. Past it, erfc is under 1e-28 and its digits do not show.
_ERFC_REACH = 8.0


def _clamp(x: Value, least: float, greatest: float) -> Value:
    raised: Value = select(x < least, least, x)
    clamped: Value = select(raised > greatest, greatest, raised)
    return clamped


def _polynomial(coefficients: Sequence[float], x: Value) -> Value:
    """Evaluate a polynomial, whose coefficients come lowest degree first."""
    value = fma(x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        value = fma(value, x, coefficient)
    return value


def _exp_parts(x: Value) -> tuple[Value, Value]:
    """Return exp(x) as power · (1 + rest). It reaches zero and infinity a little early."""
    form = _FORMATS[x.element.width]
    x = _clamp(x, -form.exponent_bias * math.log(2), (form.exponent_bias + 1) * math.log(2))
    # Adding 1.5 · 2^mantissa rounds to an integer, and leaves that integer in the low bits.
    shifter = 1.5 * 2**form.mantissa_bits + form.exponent_bias
    shifted = fma(x, 1 / math.log(2), shifter)
    bits = shifted.convert("bitcast", integer_type(x.element.width)) << form.mantissa_bits
    # Not `shifted - shifter`: a Vulkan driver may cancel the two, and so undo the rounding.
    biased = (bits >> form.mantissa_bits).convert("trunci", integer_type(32))
    twos = (biased - form.exponent_bias).convert("sitofp", x.element)
    left = fma(twos, -_LN2_LOW, fma(twos, -_LN2_HIGH, x))
    series = [1 / math.factorial(n + 1) for n in range(form.exp_degree)]
    return bits.convert("bitcast", x.element), left * _polynomial(series, left)


def _logistic(numerator: Value | float, x: Value) -> Value:
    """Return numerator / (1 + exp(-x))."""
    power, rest = _exp_parts(-x)
    return numerator / fma(power, rest + 1.0, 1.0)


def _tanh(x: Value) -> Value:
    power, rest = _exp_parts(_clamp(x, -20.0, 20.0) * 2.0)  # tanh 20 rounds to 1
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


def _gelu(x: Value) -> Value:
    z = _clamp(abs(x) * math.sqrt(0.5), 0.0, _ERFC_REACH)
    power, rest = _exp_parts(x * x * -0.5)
    fit = _polynomial(_erfc_fit(_FORMATS[x.element.width].erfc_degree), (z - 2.0) / (z + 2.0))
    twice_the_tail = fit * fma(power, rest, power)
    gelu: Value = x * select(x < 0.0, twice_the_tail * 0.5, fma(twice_the_tail, -0.5, 1.0))
    return gelu


def _gelu_tanh(x: Value) -> Value:
    slope = 2 * math.sqrt(2 / math.pi)
    return _logistic(x, x * fma(x * x, 0.044715 * slope, slope))


ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "relu": lambda x: select(x < 0.0, 0.0, x),
    "relu6": lambda x: _clamp(x, 0.0, 6.0),
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
    "silu": lambda x: _logistic(x, x),
    "sigmoid": lambda x: _logistic(1.0, x),
    "tanh": _tanh,
}

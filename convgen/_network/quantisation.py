"""Between integers and the real numbers that they stand for."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from convgen._errors import Unsupported
from convgen._network.builder import FLOATS, Builder, Value, dtype_of
from convgen._problem.dtypes import integer_range
from convgen._problem.host import Array

_BYTES = ("i8", "u8")


@dataclass(frozen=True)
class Quantised:
    """A value is (integers - zero_point) · scale. Both vary along `axis` at most."""

    integers: Value
    scale: Array
    zero_point: Array
    axis: int | None


def dequantise(b: Builder, q: Value, scale: Value, zero: Value | None, axis: int = 1) -> Value:
    if dtype_of(scale) not in FLOATS or dtype_of(q) not in (*_BYTES, "i32"):
        raise Unsupported(f"it dequantises {dtype_of(q)}")
    scale, zero = _along(b, q, scale, axis), _along(b, q, zero, axis)
    real: Value = b.elementwise("(q - zero) * scale", dtype_of(scale), q=q, zero=zero, scale=scale)
    if isinstance(scale, np.ndarray) and isinstance(zero, np.ndarray) and dtype_of(q) in _BYTES:
        varying = axis % len(q.shape) if max(scale.size, zero.size) > 1 else None
        b.remember(real, Quantised(q, scale, zero, varying))
    return real


def quantise(
    b: Builder, x: Value, scale: Value, zero: Value | None, axis: int = 1, dtype: str = "u8"
) -> Value:
    dtype = dtype if zero is None else dtype_of(zero)
    if dtype not in _BYTES or dtype_of(x) != "f32":
        raise Unsupported(f"it quantises {dtype_of(x)} to {dtype}")
    text = "clip(rint(x / scale) + zero, {}, {})".format(*integer_range(dtype))
    scale, zero = _along(b, x, scale, axis), _along(b, x, zero, axis)
    integers: Value = b.elementwise(text, dtype, x=x, scale=scale, zero=zero)
    return integers


def _along(b: Builder, x: Value, numbers: Value | None, axis: int) -> Any:
    """Shape a scale or a zero point to broadcast. One number stays a tensor, and so an operand."""
    shape: list[Any] = [1] * len(x.shape)
    if numbers is None:
        return np.zeros(shape, np.uint8)
    if numbers.size != 1:
        if len(numbers.shape) != 1:
            raise Unsupported("it has a scale for each block")
        shape[axis] = x.shape[axis]
    return b.reshape(numbers, shape)

"""Quantisation and dequantisation, with one scale per tensor, per axis or per block."""

from dataclasses import replace
from typing import Any

import numpy as np

from convgen._graph.builder import Builder, Value, as_tensor, checked_axis, dtype_of
from convgen._graph.expressions import arithmetic
from convgen._graph.operators.arithmetic import cast
from convgen._graph.operators.padding import pad
from convgen._graph.operators.reductions import reduce
from convgen._graph.origins import Concatenated, Padded, Quantised
from convgen._graph.tensor import GraphTensor
from convgen._graph.terms import positions, take
from convgen._problem.dtypes import STORED, is_float
from convgen._support.errors import ProblemError
from convgen._support.integers import ceil_div

BYTES = ("i8", "u8")
# Between this scale and its reciprocal, dequantising keeps all bytes distinct and in order.
_LEAST_SCALE = 2.0**-100
# A longer concatenation, as in a DenseNet, is quantised whole. Its parts would be too many steps.
_MOST_PARTS = 8


def dequantise(
    b: Builder,
    q: Value,
    scale: Value,
    zero: Value | None,
    axis: int = 1,
    block: int = 0,
    dtype: str = "",
) -> Value:
    """Compute (q − zero) · scale, by default in the scale's dtype. See `along` for the rest."""
    dtype = dtype or dtype_of(scale)
    scale, zero = (b.evaluated(along(b, q, numbers, axis, block)) for numbers in (scale, zero))
    real: Value = b.elementwise(
        "(f32(q) - f32(z)) * f32(s)", dtype, q=q, z=_as_float(zero), s=scale
    )
    if isinstance(scale, np.ndarray) and isinstance(zero, np.ndarray) and dtype_of(q) in BYTES:
        varying = axis % len(q.shape) if max(scale.size, zero.size) > 1 else None
        b.remember(real, Quantised(q, scale, zero, varying))
        if isinstance(real, GraphTensor):
            b.reusable["dequantised", real.buffer] = real
    return real


def bytes_under(b: Builder, x: Value) -> Quantised | None:
    """Find the bytes of a tensor that was dequantised to f32 with one scale, or of its view."""
    if not (isinstance(x, GraphTensor) and (whole := b.reusable.get(("dequantised", x.buffer)))):
        return None
    origin = b.origin(whole)
    assert isinstance(origin, Quantised)
    if (
        origin.axis is not None
        or x.dtype != "f32"
        or not isinstance(q := origin.integers, GraphTensor)
    ):
        return None
    if not _LEAST_SCALE < origin.scale.item() < 1 / _LEAST_SCALE or q.buffer.is_carried:
        return None
    if x == whole:
        return origin
    is_alike = x.is_plain and q.is_whole and q.strides == whole.strides
    return (
        replace(origin, integers=replace(x, buffer=q.buffer, dtype=q.dtype)) if is_alike else None
    )


def quantise(
    b: Builder,
    x: Value,
    scale: Value,
    zero: Value | None,
    axis: int = 1,
    block: int = 0,
    dtype: str = "u8",
    precision: str = "f32",
    saturates: bool = True,
) -> Value:
    """Compute x / scale in `precision`, add the zero point, and round to its dtype or `dtype`."""
    dtype = dtype if zero is None else dtype_of(zero)
    scale, zero = along(b, x, scale, axis, block), along(b, x, zero, axis, block)
    is_uniform = all(isinstance(n, np.ndarray) and n.size == 1 for n in (scale, zero))
    is_plain = is_uniform and dtype in BYTES and precision == "f32"
    if is_plain and (kept := _kept_in_bytes(b, x, scale, zero.astype(STORED[dtype]))):
        return kept
    real = arithmetic(precision)
    steps = b.term(f"{real}(x) / {real}(s)", real, x=x, s=scale)
    if precision != real:
        steps = b.term("x", real, x=cast(b, b.stored(steps), precision))
    if is_float(dtype):
        return cast(b, b.stored(b.term(f"x + {real}(z)", x=steps, z=zero)), dtype, saturates)
    whole = b.term(f"rint(x) + {real}(z)", x=steps, z=_as_float(zero)).saturated(dtype)
    integers: Value = b.settled(b.stored(whole))
    return integers


def _kept_in_bytes(b: Builder, x: Value, scale: Any, zero: Any) -> GraphTensor | None:
    """Quantise before padding or concatenating, and undo a dequantisation of the same numbers."""

    def are_simple(*parts: GraphTensor) -> bool:  # else a long chain would overflow the stack
        return not any(isinstance(b.origin(part), Padded | Concatenated) for part in parts)

    match b.origin(x):
        case Padded(source, pads, mode, 0) if are_simple(source) and 0 < scale.item() < np.inf:
            return pad(b, as_tensor(quantise(b, source, scale, zero)), pads, mode, zero)
        case Concatenated(parts, axis) if len(parts) <= _MOST_PARTS and are_simple(*parts):
            return b.concat([quantise(b, part, scale, zero) for part in parts], axis)
    if (under := bytes_under(b, x)) and dtype_of(under.integers) == dtype_of(zero):
        is_same = (under.scale.item(), under.zero_point.item()) == (scale.item(), zero.item())
        return as_tensor(under.integers) if is_same else None
    return None


def _as_float(zero: Value) -> Value:
    """Convert a single zero point of 8 bits now, and not once for each vector."""
    is_byte = isinstance(zero, np.ndarray) and zero.size == 1 and dtype_of(zero) in BYTES
    return np.asarray(zero, np.float32) if is_byte else zero


def quantise_to_range(b: Builder, x: GraphTensor) -> tuple[Value, Value, Value]:
    """Quantise to u8 over the range that just holds x and 0. Returns the scale and zero too."""
    axes = range(x.rank)
    least = b.reshape(reduce(b, "minimum", x, axes, "minimum(y, 0)"), ())
    greatest = b.reshape(reduce(b, "maximum", x, axes, "maximum(y, 0)"), ())
    scale = b.elementwise("where(hi == lo, 1, (hi - lo) / 255)", "f32", hi=greatest, lo=least)
    zero = b.stored(b.term("rint(-lo / s)", lo=least, s=scale).saturated("u8"))
    return quantise(b, x, scale, zero), scale, zero


def along(b: Builder, x: Value, numbers: Value | None, axis: int, block: int = 0) -> Any:
    """Shape a scale or a zero point to broadcast against x.

    `numbers` has one value in all, one per position of `axis`, or one per `block` elements along
    it. A single value stays a tensor and not a literal, so that layers which differ in it share a
    kernel.
    """
    shape: list[Any] = [1] * (rank := len(x.shape))
    if numbers is None:
        return np.zeros(shape, np.uint8)
    if numbers.size == 1:
        return b.reshape(numbers, shape)
    axis = checked_axis(axis, rank)
    if len(numbers.shape) == 1 and not block:
        shape[axis] = x.shape[axis]
        return b.reshape(numbers, shape)
    if len(numbers.shape) != rank or block < 0:
        raise ProblemError(f"Its scale has {len(numbers.shape)} axes, and its input has {rank}.")
    if not block:  # as for each row of each matrix in a batch
        return b.term("numbers", numbers=numbers)
    for other, (count, length) in enumerate(zip(numbers.shape, x.shape, strict=True)):
        b.sizes.require_equal(count, ceil_div(length, block) if other == axis else length)
    index = b.term("at / block", at=positions(x.shape, axis), block=block)
    return take(as_tensor(numbers), [index if a == axis else a for a in range(rank)], x.shape)

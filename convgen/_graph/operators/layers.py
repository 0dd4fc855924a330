"""Convolutions and matrix products: abstract steps where a kernel can run them, and else loops."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from convgen._graph.builder import FLOATS, Builder, Value, as_tensor, dtype_of
from convgen._graph.evaluation import is_constant
from convgen._graph.expressions import arithmetic
from convgen._graph.operators import loop_products, norms
from convgen._graph.operators.padding import pad
from convgen._graph.origins import Origin, Padded, Quantised
from convgen._graph.products import Convolution, Geometry, MatMul
from convgen._graph.tensor import GraphTensor, are_fixed, inverse
from convgen._problem.base import MAX_EXTENT
from convgen._problem.dtypes import STORED
from convgen._problem.formula import upper_bound
from convgen._problem.host import Array
from convgen._problem.window import span
from convgen._support.errors import ProblemError, Unsupported

# Weights that are whole numbers up to this size count something, so their sums must be exact.
_SMALL_INTEGER = 256
# The dtypes that a kernel multiplies directly. Products of other dtypes are loops.
_KERNEL_DTYPES = (*FLOATS, "f64", "i32")


def convolution(b: Builder, x: Value, w: Value, geometry: Geometry) -> GraphTensor:
    """Convolve images of shape (N, C, ...) with weights of shape (K, C / groups, ...)."""
    x = as_tensor(x)
    if not _has_kernel(x, w):
        return loop_products.convolution(b, x, as_tensor(w), geometry)
    if not are_fixed(*(n for pair in geometry.padding for n in pair)):  # as a kernel's must be
        x = pad(b, x, [(0, 0), (0, 0), *geometry.padding], "zeros")
        geometry = replace(geometry, padding=[(0, 0)] * len(geometry.padding))
    return _add_convolution(b, x, _weight(b, w), geometry, transposed=False)


def transposed_convolution(b: Builder, x: Value, w: Value, geometry: Geometry) -> GraphTensor:
    """Compute the data gradient. `geometry.padding` is what is cropped, and may be negative."""
    if not _has_kernel(x, w):
        raise Unsupported("it has over three spatial axes, an empty axis or a dynamic weight shape")
    return _add_convolution(b, as_tensor(x), _weight(b, w), geometry, transposed=True)


def _has_kernel(x: Value, w: Value) -> bool:
    return 3 <= len(x.shape) <= 5 and are_fixed(*w.shape) and 0 not in (x.size, w.size)


def _add_convolution(
    b: Builder,
    x: GraphTensor,
    w: GraphTensor,
    geometry: Geometry,
    transposed: bool,
    dtype: str = "",
) -> GraphTensor:
    (batch, channels, *size), (filters, width, *kernel) = x.shape, list[Any](w.shape)
    forward_channels = width * geometry.groups
    b.sizes.require_equal(channels, filters if transposed else forward_channels)
    reaches = map(span, kernel, geometry.dilation)
    axes = zip(size, geometry.stride, reaches, map(sum, geometry.padding), strict=False)
    if transposed:
        out_size = [(n - 1) * stride + reach - pads for n, stride, reach, pads in axes]
    else:
        out_size = [(n + pads - reach) // stride + 1 for n, stride, reach, pads in axes]
    if len(out_size) != len(size):
        raise ProblemError("Its attributes and its tensors differ in rank.")
    for length in out_size:
        b.sizes.require(length - 1, "an input as large as its window")
    shape = (batch, forward_channels if transposed else filters, *out_size)
    channels_last = (0, *range(2, x.rank), 1)
    out = b.empty(
        shape, dtype or x.dtype, channels_last, _storage(b, x, w, None if transposed else 0)
    )
    step = Convolution(*b.label, x, w, out, channels_last, b.strict, geometry, transposed)
    return b.add(out, step)


def matmul(b: Builder, x: Value, w: Value, transposed: bool = False) -> GraphTensor:
    """Multiply as NumPy does. If `transposed`, `w` is a matrix of shape (N, K)."""
    x, rank = as_tensor(x), len(w.shape)
    if not rank or not x.rank:
        raise ProblemError("It multiplies a scalar.")
    if rank == 1 or x.rank == 1:
        column = b.reshape(w, (*w.shape, 1)) if rank == 1 else w
        row = b.reshape(x, (1, *x.shape)) if x.rank == 1 else x
        out = matmul(b, row, column, transposed and rank > 1)
        dropped = [out.rank - 1] * (rank == 1) + [out.rank - 2] * (x.rank == 1)
        return out.permuted([axis for axis in range(out.rank) if axis not in dropped])
    if rank > 2 and set(w.shape[:-2]) == {1}:
        x = x.broadcast((1,) * (rank - x.rank) + x.shape)
        return matmul(b, x, b.reshape(w, w.shape[-2:]))
    batch = b.common_shape(x.shape[:-2], w.shape[:-2]) if rank > 2 else ()
    sides = (n for n in (math.prod(batch), *w.shape) if not are_fixed(n))
    is_vast = max(map(upper_bound, sides), default=0) > MAX_EXTENT
    if x.dtype not in _KERNEL_DTYPES or is_vast or 0 in (x.size, w.size):
        return loop_products.matmul(b, x, as_tensor(w).permuted((1, 0)) if transposed else w)
    if rank == 2:
        return _add_linear(b, x, _weight(b, w), transposed, x.dtype)
    w, order = as_tensor(w), tuple(range(len(batch) + 2))
    b.sizes.require_equal(x.shape[-1], w.shape[-2])
    out = b.empty((*batch, x.shape[-2], w.shape[-1]), x.dtype, order, _storage(b, x, w, None))
    return b.add(out, MatMul(*b.label, x, w, out, order, b.strict))


def _add_linear(
    b: Builder, x: GraphTensor, w: GraphTensor, transposed: bool, dtype: str
) -> GraphTensor:
    """Multiply each row of `x` by one matrix. The result's rows lie in the order of its rows."""
    k, n = w.shape[::-1] if transposed else w.shape
    b.sizes.require_equal(x.shape[-1], k)
    order = (*(axis for axis in x.order if axis != x.rank - 1), x.rank - 1)
    out = b.empty((*x.shape[:-1], n), dtype, order, _storage(b, x, w, int(not transposed)))
    return b.add(out, MatMul(*b.label, x, w, out, order, b.strict, transposed))


def _weight(b: Builder, w: Value) -> GraphTensor:
    """Return a weight as a tensor. An array keeps its origin, and is not copied to reorder it."""
    if isinstance(w, GraphTensor):
        return w
    order = sorted(range(w.ndim), key=lambda axis: -w.strides[axis])
    tensor = as_tensor(w.transpose(order)).permuted(inverse(order))
    if origin := b.origin(w):
        b.remember(tensor, origin)
    return tensor


def _storage(b: Builder, x: GraphTensor, w: GraphTensor, filter_axis: int | None) -> str:
    """Return the dtype in which a product's result is stored, or "" for the model's own.

    The network's `arithmetic` does not narrow a constant, or a product that runs on integers.
    """
    if not b.arithmetic or x.dtype not in FLOATS or (is_constant(x) and is_constant(w)):
        return ""
    padded = b.origin(x)
    data = b.origin(padded.source) if isinstance(padded, Padded) and not padded.fill else padded
    on_integers = filter_axis is not None and run_on_integers(data, b.origin(w), w, filter_axis)
    return "" if on_integers and b.arithmetic != "f32" else b.arithmetic


def run_on_integers(
    data: Origin | None, weight: Origin | None, w: GraphTensor, filter_axis: int
) -> bool:
    """Say whether operands of these origins allow a product on their integers.

    The data must have one scale, and the weight `w` must be a constant with at most one per filter.
    """
    if not (isinstance(data, Quantised) and isinstance(weight, Quantised) and is_constant(w)):
        return False
    return data.axis is None and weight.axis in (None, filter_axis)


def integer_matmul(
    b: Builder, x: GraphTensor, x_zero: Value, w: Value, w_zero: Value
) -> GraphTensor:
    """Multiply bytes, less zero points that broadcast against them, into exact sums of i32."""
    centred = b.elementwise("i32(w) - i32(zero)", w=w, zero=w_zero)
    is_linear = len(centred.shape) == 2 and x.rank > 1 and 0 not in (x.size, w.size)
    if not is_linear or not isinstance(centred := b.evaluated(centred), np.ndarray):
        return matmul(b, b.elementwise("i32(x) - i32(zero)", x=x, zero=x_zero), centred)
    sums = exact_sums(b, centred, 1, 1, lambda filters: _add_linear(b, x, filters, False, "i32"))
    columns = centred.sum(0, np.int32)
    return b.stored(b.term("y - i32(zero) * columns", y=sums, zero=x_zero, columns=columns))


def integer_convolution(
    b: Builder, x: GraphTensor, x_zero: Value, w: Value, w_zero: Value, geometry: Geometry
) -> GraphTensor:
    """Convolve bytes, less zero points that broadcast against them, into exact sums of i32."""
    centred = b.evaluated(b.elementwise("i32(w) - i32(zero)", w=w, zero=w_zero))
    if not (isinstance(centred, np.ndarray) and x_zero.size == 1 and _has_kernel(x, w)):
        data = b.elementwise("i32(x) - i32(zero)", x=x, zero=x_zero)
        return convolution(b, data, centred, geometry)
    # The zero point may be data. As the padding, it adds the same amount to every pixel's sum.
    zero = b.elementwise("zero", x.dtype, zero=b.reshape(x_zero, ()))
    x = pad(b, x, [(0, 0), (0, 0), *geometry.padding], "zeros", zero)
    unpadded = replace(geometry, padding=[(0, 0)] * len(geometry.padding))

    def multiply(filters: GraphTensor) -> GraphTensor:
        return _add_convolution(b, x, filters, unpadded, False, "i32")

    sums = exact_sums(b, centred, 0, geometry.groups, multiply)
    filters = per_filter(centred.reshape(len(centred), -1).sum(1, np.int32), centred.ndim)
    return b.stored(b.term("y - i32(zero) * filters", y=sums, zero=zero, filters=filters))


def exact_sums(
    b: Builder,
    w: Array,
    filter_axis: int,
    groups: int,
    multiply: Callable[[GraphTensor], GraphTensor],
) -> GraphTensor:
    """Multiply bytes by weights whose zero point has been subtracted, and which may not fit i8.

    `multiply` adds the product with some i8 weights. A filter beyond i8 is shifted into range, and
    a second product, with weights of one, adds the shift back.
    """
    others = tuple(axis for axis in range(w.ndim) if axis != filter_axis)
    shift = np.maximum(w.max(others, keepdims=True) - 127, 0)
    shift += np.minimum(w.min(others, keepdims=True) + 128, 0)
    y = multiply(_weight(b, (w - shift).astype(np.int8)))
    if not shift.any():
        return y
    ones = np.ones_like(w if groups > 1 else w.take([0], filter_axis), np.int8)
    amounts = per_filter(shift, w.ndim).astype(STORED[arithmetic(y.dtype)])
    totals = multiply(_weight(b, ones))
    return as_tensor(b.elementwise("y + shift * x", y=y, shift=amounts, x=totals))


def per_filter(numbers: Array, weight_rank: int) -> Array:
    """Shape one number for each filter to broadcast against a product's result."""
    return numbers.reshape(-1, *[1] * (weight_rank - 2))


def with_bias(b: Builder, y: GraphTensor, bias: Value | None) -> GraphTensor:
    return norms.affine(b, y, None, None if bias is None else b.per_channel(bias, y))


def counts(w: Array) -> bool:
    """Say whether weights are floats that are all small integers, which Winograd would round."""

    def are_small(values: Array) -> bool:
        values = values.astype(np.float32)
        return bool(((values == np.rint(values)) & (abs(values) <= _SMALL_INTEGER)).all())

    return dtype_of(w) in FLOATS and are_small(w[0]) and are_small(w)

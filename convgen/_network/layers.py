"""Convolutions and matrix products as layers. They take in the padding and scaling before them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from convgen._errors import ProblemError, Unsupported
from convgen._network import norms
from convgen._network.builder import FLOATS, Builder, Value, as_tensor, constant, dtype_of
from convgen._network.graph import Layer
from convgen._network.quantisation import Quantised
from convgen._network.spatial import Padded, Pads, Upsampled, pad
from convgen._network.tensor import Tensor, inverse
from convgen._problem import Conv, Gemm, Problem
from convgen._problem.formula import Formula, Size
from convgen._problem.host import Array
from convgen._problem.window import span

# Weights that are whole numbers up to this size count something, so their sums must be exact.
_SMALL_INTEGER = 256
# A product with at most so many rows reads its weights as rows along K, once and where they lie.
_GEMV_ROWS = 4


@dataclass(frozen=True)
class Geometry:
    stride: Sequence[int]
    padding: Pads
    dilation: Sequence[int]
    groups: int
    padding_mode: str = "zeros"


class _Factors(NamedTuple):
    """These are what a kernel multiplies, and the problem's arguments that say how."""

    data: Tensor
    weight: Value
    # The dtypes in which the data, the weight and the sums are stored, and the model's dtype.
    stored: tuple[str, str, str]
    dtype: str
    zero_point: int = 0

    @property
    def numerics(self) -> dict[str, Any]:
        *dtypes, out = self.stored
        return {"dtype": tuple(dtypes), "out_dtype": out, "input_zero_point": self.zero_point}


def convolution(b: Builder, x: Value, w: Value, geometry: Geometry) -> Tensor:
    """Convolve images of shape (N, C, ...) with weights of shape (K, C / groups, ...)."""
    x, geometry = _take_in_padding(b, as_tensor(x), geometry)
    if folded := _after_upsampling(b, x, w, geometry):
        return folded
    return _multiply(b, x, w, 0, geometry.groups, lambda f: _convolve(b, f, geometry, "forward"))


def transposed_convolution(b: Builder, x: Value, w: Value, geometry: Geometry) -> Tensor:
    """Compute the data gradient. `geometry.padding` is what is cropped, and may be negative."""
    return _convolve(b, _as_floats(b, x, w), geometry, "backward_data")


def matmul(b: Builder, x: Value, w: Value, transposed: bool = False) -> Tensor:
    """Multiply as NumPy does. If `transposed`, `w` is a matrix with a row for each result."""
    x, rank = as_tensor(x), len(w.shape)
    if rank == 1 or x.rank == 1:
        column = b.reshape(w, (*w.shape, 1)) if rank == 1 else w
        out = matmul(b, b.reshape(x, (1, *x.shape)) if x.rank == 1 else x, column)
        dropped = [out.rank - 1] * (rank == 1) + [out.rank - 2] * (x.rank == 1)
        return out.permuted([axis for axis in range(out.rank) if axis not in dropped])
    if rank > 2:
        return _batched(b, _as_floats(b, x, w))
    return _multiply(b, x, w, int(not transposed), 1, lambda f: _linear(b, f, transposed))


def with_bias(b: Builder, y: Tensor, bias: Value | None) -> Tensor:
    return norms.affine(b, y, None, None if bias is None else b.per_channel(bias, y))


def _as_floats(b: Builder, x: Value, w: Value) -> _Factors:
    if (dtype := dtype_of(x)) not in FLOATS or dtype_of(w) not in FLOATS:
        raise Unsupported(f"it multiplies {dtype}")
    stored = b.arithmetic or dtype
    return _Factors(as_tensor(x), w, (stored, stored, stored), dtype)


def _multiply(
    b: Builder, x: Tensor, w: Value, axis: int, groups: int, run: Callable[[_Factors], Tensor]
) -> Tensor:
    """Run a layer, on integers if both factors come from them. `axis` counts the filters."""
    data, weight = b.origin(x), b.origin(w)
    if not (isinstance(data, Quantised) and isinstance(weight, Quantised)):
        return run(_as_floats(b, x, w))
    if not isinstance(w, np.ndarray) or data.axis is not None or weight.axis not in (None, axis):
        return run(_as_floats(b, x, w))
    b.take_in(x)
    centred = np.asarray(weight.integers, np.int16) - weight.zero_point
    others = tuple(each for each in range(w.ndim) if each != axis)
    # A filter that does not fit i8 once its zero point is off is shifted until it does.
    shift = np.maximum(centred.max(others, keepdims=True) - 127, 0)
    shift += np.minimum(centred.min(others, keepdims=True) + 128, 0)

    def sums(filters: Array) -> Tensor:
        stored, zero_point = (dtype_of(data.integers), "i8", "f32"), data.zero_point.item()
        return run(_Factors(as_tensor(data.integers), filters, stored, x.dtype, zero_point))

    def per_channel(numbers: Array) -> Array:
        return numbers.astype(np.float32).reshape(-1, *[1] * (w.ndim - 2))

    y = sums((centred - shift).astype(np.int8))
    if shift.any():
        ones = np.ones_like(w if groups > 1 else w.take([0], axis), np.int8)
        y = b.elementwise("y + shift * x", y=y, shift=per_channel(shift), x=sums(ones))
    scaled: Tensor = b.elementwise(
        "y * s", y=y, s=per_channel(np.float64(data.scale.item()) * weight.scale)
    )
    return scaled


def _take_in_padding(b: Builder, x: Tensor, geometry: Geometry) -> tuple[Tensor, Geometry]:
    """Move the padding before a layer into it. Padding that depends on the call moves out."""
    if not _are_fixed(*(n for pair in geometry.padding for n in pair)):
        x = pad(b, x, [(0, 0), (0, 0), *geometry.padding], "zeros")
        return x, replace(geometry, padding=[(0, 0)] * len(geometry.padding))
    if not isinstance(padded := b.origin(x), Padded):
        return x, geometry
    amounts = [n for pair in padded.pads for n in pair]
    mixes = padded.mode != "zeros" and any(map(any, geometry.padding))
    if mixes or any(amounts[:4]) or not _are_fixed(*amounts) or min(amounts) < 0:  # type: ignore[type-var,operator]
        return x, geometry
    b.take_in(x)
    pairs = zip(padded.pads[2:], geometry.padding, strict=True)
    padding = [(a + c, b + d) for (a, b), (c, d) in pairs]
    return padded.source, replace(geometry, padding=padding, padding_mode=padded.mode)


def _after_upsampling(b: Builder, x: Tensor, w: Value, geometry: Geometry) -> Tensor | None:
    """Convolve repeated pixels as a transposed convolution, whose taps are sums of the filter's."""
    upsampled, kernel = b.origin(x), w.shape[2:]
    if not isinstance(upsampled, Upsampled) or not isinstance(w, np.ndarray):
        return None
    plain = {*geometry.stride, *geometry.dilation, geometry.groups} == {1}
    cropped = [(k - 1 - a, k - 1 - c) for k, (a, c) in zip(kernel, geometry.padding, strict=True)]
    if not plain or geometry.padding_mode != "zeros" or b.strict or counts(w):
        return None
    if upsampled.factors[:2] != [1, 1] or min(map(min, cropped)) < 0:
        return None
    taps = np.flip(w.astype(np.float32), tuple(range(2, w.ndim))).swapaxes(0, 1)
    for axis, factor in enumerate(upsampled.factors):
        ends = [[(0, 0)] * w.ndim for _ in range(factor)]
        for copy, each in enumerate(ends):
            each[axis] = copy, factor - 1 - copy
        taps = np.sum([np.pad(taps, each) for each in ends], axis=0)
    b.take_in(x)
    spread = replace(geometry, stride=upsampled.factors[2:], padding=cropped)
    return transposed_convolution(b, upsampled.source, taps, spread)


def _convolve(b: Builder, factors: _Factors, geometry: Geometry, op: str) -> Tensor:
    x, w, sizes = factors.data, factors.weight, b.sizes
    (batch, channels, *size), (filters, width, *kernel) = x.shape, w.shape
    if not 1 <= len(size) <= 3 or not _are_fixed(channels, *w.shape) or 0 in (x.size, w.size):
        raise Unsupported("it has over three spatial axes, an empty axis or dynamic channels")
    wide = width * geometry.groups
    sizes.require_equal(channels, wide if op == "forward" else filters)
    axes = zip(size, geometry.stride, map(span, kernel, geometry.dilation), geometry.padding)  # type: ignore[arg-type] # noqa: B905
    if op == "forward":
        out_size = [(n + sum(pads) - reach) // stride + 1 for n, stride, reach, pads in axes]
        own, steps = size, [1] * len(size)
    else:
        own = out_size = [(n - 1) * stride + reach - sum(pads) for n, stride, reach, pads in axes]
        steps = list(geometry.stride)
    for length in out_size:
        sizes.require(length - 1, "an input as large as its window")
    problem = Conv(
        batch=sizes.as_extent(batch),
        in_channels=wide,
        out_channels=filters,  # type: ignore[arg-type]
        size=list(map(sizes.as_extent, own, steps)),
        kernel=kernel,  # type: ignore[arg-type]
        op=op,
        strict=b.strict or (math.prod(kernel) != 1 and counts(w)),
        **vars(geometry),
        **factors.numerics,
    )
    last = [0, *range(2, x.rank), 1]
    if x.permuted(last).pitch is None or x.buffer.dtype != factors.stored[0]:
        x = b.dense(x, last, factors.stored[0])
    operands = x.permuted(last), _weight(b, w, last, factors.stored[1]).permuted(last)
    shape = (batch, *out_size, filters if op == "forward" else wide)
    return _add(b, problem, (batch, *own), operands, shape, factors).permuted(inverse(last))


def _linear(b: Builder, factors: _Factors, transposed: bool) -> Tensor:
    """Multiply each row of a tensor, in the order in which they lie, by one matrix."""
    x, w = factors.data, factors.weight
    k, n = w.shape[::-1] if transposed else w.shape
    if not _are_fixed(k, n) or 0 in (x.size, n):
        raise Unsupported("its matrix is empty or of a dynamic size")
    b.sizes.require_equal(x.shape[-1], k)
    order = [*(axis for axis in x.order if axis != x.rank - 1), x.rank - 1]
    if not x.permuted(order).is_dense or x.buffer.dtype != factors.stored[0]:
        x = b.dense(x, order, factors.stored[0])
    rows = x.permuted(order).shape[:-1]
    m = math.prod(rows)
    if transposed:
        w = w.permuted((1, 0)) if isinstance(w, Tensor) else w.T
    by_columns = w.order == (1, 0) if isinstance(w, Tensor) else b.sizes.typical(m) <= _GEMV_ROWS
    weight = _weight(b, w, (1, 0) if by_columns else (0, 1), factors.stored[1])
    layout = "col" if by_columns else "row"
    problem = Gemm(b.sizes.as_extent(m), n, k, b_layout=layout, strict=b.strict, **factors.numerics)  # type: ignore[arg-type]
    operands = b.reshape(x.permuted(order), (m, k)), weight
    out: Tensor = b.reshape(_add(b, problem, (m,), operands, (m, n), factors), (*rows, n))
    return out.permuted(inverse(order))


def _batched(b: Builder, factors: _Factors) -> Tensor:
    x, w = factors.data, as_tensor(factors.weight)
    batch, m, (k, n) = b.common_shape(x.shape[:-2], w.shape[:-2]), x.shape[-2], w.shape[-2:]
    if not _are_fixed(*batch, k, n) or 0 in (x.size, w.size):
        raise Unsupported("its matrices are empty or of a dynamic size")
    b.sizes.require_equal(x.shape[-1], k)
    count, operands, layouts = math.prod(batch), [], {}
    for name, each, rows in ("a", x, (m, k)), ("b", w, (k, n)):
        each, order = each.broadcast((*batch, *rows)), list(range(len(batch) + 2))
        by_columns = each.order.index(order[-1]) < each.order.index(order[-2])
        order[-2:] = order[:-3:-1] if by_columns else order[-2:]
        operands.append(b.reshape(b.dense(each, order, factors.stored[0]), (count, *rows)))
        layouts[f"{name}_layout"] = "col" if by_columns else "row"
    options = {"batch": count, "strict": b.strict, **layouts, **factors.numerics}
    problem = Gemm(b.sizes.as_extent(m), n, k, **options)  # type: ignore[arg-type]
    out: Tensor = b.reshape(
        _add(b, problem, (m,), operands, (count, m, n), factors), (*batch, m, n)
    )
    return out


def _add(
    b: Builder,
    problem: Problem,
    extents: Sequence[Size],
    operands: Sequence[Tensor],
    shape: Sequence[Size],
    factors: _Factors,
) -> Tensor:
    if len(shape) != len(problem.result.shape):
        raise ProblemError("Its attributes and its tensors differ in rank.")
    for extent, size in zip(problem._extents, extents, strict=False):
        b.sizes.require(size - max(extent.least, 1), "a larger input")
    out = b.empty(shape, factors.dtype, stored=factors.stored[2])
    own = tuple(extents[: len(problem._extents)])
    b.add_layer(lambda name, nodes: Layer(name, nodes, problem, own, tuple(operands), out))
    return out


def _weight(b: Builder, w: Value, order: Sequence[int], stored: str) -> Tensor:
    """Lay a weight out. A constant keeps its digits, as scales are yet to be folded into it."""
    if isinstance(w, Tensor):
        return b.dense(w, order, stored)
    return constant(w.transpose(order)).permuted(inverse(order))


def counts(w: Value) -> bool:
    """Say whether weights are floats that are all small integers, which Winograd would round."""

    def are_small(values: Array) -> bool:
        values = values.astype(np.float32)
        return bool(((values == np.rint(values)) & (abs(values) <= _SMALL_INTEGER)).all())

    is_float = isinstance(w, np.ndarray) and dtype_of(w) in FLOATS
    return is_float and are_small(np.asarray(w)[0]) and are_small(np.asarray(w))


def _are_fixed(*sizes: Size) -> bool:
    return not any(isinstance(size, Formula) for size in sizes)

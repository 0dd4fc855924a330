"""Lowers convolutions and matrix products, in floats or on integers."""

from collections.abc import Sequence
from typing import Any

from convgen._frontends.onnx.node import OnnxNode
from convgen._frontends.onnx.operators.quantisation import real, requantised
from convgen._frontends.registry import lowers
from convgen._graph.builder import Builder, as_tensor, dtype_of
from convgen._graph.expressions import arithmetic
from convgen._graph.operators import layers
from convgen._graph.operators.einsum import einsum
from convgen._graph.operators.pooling import PoolWindow
from convgen._graph.operators.quantisation import along
from convgen._graph.operators.reductions import last
from convgen._graph.products import Geometry
from convgen._problem.dtypes import is_float
from convgen._problem.formula import Formula, Size
from convgen._problem.window import span
from convgen._support.errors import ProblemError, Unsupported
from convgen._support.integers import ceil_div


def _steps(node: OnnxNode, rank: int) -> tuple[str, list[Any], list[int], list[int]]:
    """Return a window's automatic padding, its explicit pads, its strides and its dilations."""
    mode = node.choice("auto_pad", ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"), "NOTSET")
    pads = node.integers("pads", 2 * rank, 0, 0) if mode == "NOTSET" else [0] * 2 * rank
    return mode, pads, node.integers("strides", rank, 1, 1), node.integers("dilations", rank, 1, 1)


def windows(
    b: Builder, node: OnnxNode, size: Sequence[Size], kernel: Sequence[Any]
) -> list[PoolWindow]:
    mode, pads, strides, dilations = _steps(node, rank := len(size))
    found = []
    steps = zip(size, kernel, strides, dilations, strict=True)
    for axis, (length, taps, stride, dilation) in enumerate(steps):
        reach = span(taps, dilation)
        before, after = pads[axis], pads[rank + axis]
        if mode.startswith("SAME"):
            total = b.sizes.maximum((ceil_div(length, stride) - 1) * stride + reach - length, 0)
            before, after = _halves(total, mode == "SAME_UPPER")
        # The last window may start this far past the input's last element.
        beyond = after + 1 - reach
        if node.get("ceil_mode"):  # Rounding up must not start a window in the padding.
            beyond = b.sizes.maximum(b.sizes.minimum(beyond + stride - 1, 0), beyond - 1)
        count = (before + length - 1 + beyond) // stride + 1
        found.append(PoolWindow(taps, stride, dilation, before, after, count))
    return found


def _halves(total: Size, more_after: bool) -> tuple[Size, Size]:
    return (total // 2, total - total // 2) if more_after else (total - total // 2, total // 2)


def _check_weight(b: Builder, node: OnnxNode, x: Any, w: Any) -> None:
    if not 3 <= len(x.shape) == len(w.shape) or 0 in w.shape[2:]:
        raise ProblemError("Its input and its weight must have the same axes, and over two.")
    if node["group"] < 1:
        raise ProblemError(f"group={node['group']} must be at least 1.")
    if node.get("kernel_shape"):
        for pair in zip(
            node.integers("kernel_shape", len(w.shape) - 2, 1), w.shape[2:], strict=True
        ):
            b.sizes.require_equal(*pair)


def _geometry(b: Builder, node: OnnxNode, x: Any, w: Any) -> Geometry:
    _check_weight(b, node, x, w)
    _, strides, dilations, *ends, _ = zip(*windows(b, node, x.shape[2:], w.shape[2:]), strict=True)
    return Geometry(strides, list(zip(*ends, strict=True)), dilations, node["group"])


def _convolved(b: Builder, node: OnnxNode, x: Any, w: Any) -> Any:
    return layers.convolution(b, x, w, _geometry(b, node, x, w))


@lowers("onnx", "Conv")
def _convolution(b: Builder, node: OnnxNode) -> Any:
    return layers.with_bias(b, _convolved(b, node, node.value(0), node.value(1)), node.value(2))


@lowers("onnx", "QLinearConv")
def _quantised_convolution(b: Builder, node: OnnxNode) -> Any:
    y = _convolved(b, node, real(b, node, 0), real(b, node, 3, axis=0))
    return requantised(b, node, layers.with_bias(b, y, _real_bias(b, node, 8)), 6)


def _real_bias(b: Builder, node: OnnxNode, place: int) -> Any:
    """Dequantise a layer's bias, whose scale is the product of the data's and the weight's."""
    if (bias := node.value(place)) is None:
        return None
    return b.elementwise("f32(q) * x * w", "f32", q=bias, x=node.scalar(1), w=node.value(4))


@lowers("onnx", "ConvInteger")
def _integer_convolution(b: Builder, node: OnnxNode) -> Any:
    x, w = node.tensor(0), node.value(1)
    x_zero, w_zero = along(b, x, node.value(2), 1), along(b, w, node.value(3), 0)
    return layers.integer_convolution(b, x, x_zero, w, w_zero, _geometry(b, node, x, w))


@lowers("onnx", "MatMulInteger")
def _integer_matmul(b: Builder, node: OnnxNode) -> Any:
    x, w = node.tensor(0), node.value(1)
    return layers.integer_matmul(
        b, x, along(b, x, node.value(2), -2), w, along(b, w, node.value(3), -1)
    )


@lowers("onnx", "ConvTranspose")
def _transposed_convolution(b: Builder, node: OnnxNode) -> Any:
    _check_weight(b, node, x := node.value(0), w := node.value(1))
    mode, pads, strides, dilations = _steps(node, rank := len(x.shape) - 2)
    added = node.integers("output_padding", rank, 0, 0)
    wanted, padding = (node.get("output_shape") or ())[-rank:], []
    if wanted and len(wanted) != rank:
        raise ProblemError(f"output_shape={wanted} must have {rank} sizes.")
    for axis, (length, taps) in enumerate(zip(x.shape[2:], w.shape[2:], strict=True)):
        before, after = pads[axis], pads[rank + axis]
        if wanted or mode.startswith("SAME"):
            whole = (length - 1) * strides[axis] + added[axis] + span(taps, dilations[axis])
            total = whole - (wanted[axis] if wanted else length * strides[axis])
            if isinstance(total, Formula):
                raise Unsupported("its padding depends on the call")
            before, after = _halves(total, mode == "SAME_UPPER") if total > 0 else (0, total)
        padding.append((before, after - added[axis]))
    y = layers.transposed_convolution(b, x, w, Geometry(strides, padding, dilations, node["group"]))
    return layers.with_bias(b, y, node.value(2))


@lowers("onnx", "MatMul")
def _matmul(b: Builder, node: OnnxNode) -> Any:
    return layers.matmul(b, node.value(0), node.value(1))


@lowers("onnx", "QLinearMatMul")
def _quantised_matmul(b: Builder, node: OnnxNode) -> Any:
    return requantised(b, node, layers.matmul(b, real(b, node, 0, -2), real(b, node, 3, -1)), 6)


@lowers("onnx", "Einsum")
def _einsum(b: Builder, node: OnnxNode) -> Any:
    return einsum(b, str(node["equation"]), list(map(node.tensor, range(len(node.inputs)))))


def _product(b: Builder, node: OnnxNode, x: Any, w: Any) -> Any:
    if len(w.shape) != 2:
        raise ProblemError(f"Its input B must be a matrix, and has {len(w.shape)} axes.")
    is_turned = node.get("transA") and len(x.shape) > 1
    left = last(as_tensor(x), len(x.shape) - 2) if is_turned else x
    return layers.matmul(b, left, w, bool(node.get("transB")))


@lowers("onnx", "Gemm")
def _gemm(b: Builder, node: OnnxNode) -> Any:
    y, alpha, beta = _product(b, node, node.value(0), node.value(1)), node["alpha"], node["beta"]
    c = node.value(2) if beta else None  # which is then not read, whatever it holds
    if c is not None and b.common_shape(y.shape, c.shape) != y.shape:
        raise ProblemError("Its input C is larger than its result.")
    if not is_float(y.dtype) and not (alpha.is_integer() and beta.is_integer()):
        text = "f64(y) * alpha" + " + f64(c) * beta" * (c is not None)
        return b.elementwise(text, y.dtype, y=y, alpha=alpha, beta=beta, c=0 if c is None else c)
    y = y if alpha == 1 else b.elementwise("y * a", y=y, a=alpha)
    if c is None:
        return y
    scaled = c if beta == 1 else b.elementwise("c * beta", arithmetic(dtype_of(c)), c=c, beta=beta)
    return b.elementwise("y + c", y=y, c=scaled)


@lowers("onnx", "com.microsoft.QGemm")
def _quantised_gemm(b: Builder, node: OnnxNode) -> Any:
    y = _product(b, node, real(b, node, 0), real(b, node, 3, axis=int(not node.get("transB"))))
    if (bias := _real_bias(b, node, 6)) is not None:
        y = b.elementwise("y + c", y=y, c=bias)
    y = y if (alpha := node.get("alpha", 1.0)) == 1 else b.elementwise("y * a", y=y, a=alpha)
    return y if node.given(7) is None else requantised(b, node, y, 7)

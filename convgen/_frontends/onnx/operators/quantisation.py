"""Lowers quantisation, and the operators between the layers of a quantised model."""

from typing import Any

import numpy as np

from convgen._frontends.onnx.node import OnnxNode, name_of
from convgen._frontends.onnx.operators.elementwise import widened
from convgen._frontends.onnx.operators.movement import joined
from convgen._frontends.registry import lowers
from convgen._graph.builder import Builder, as_tensor, checked_axis, dtype_of
from convgen._graph.operators.arithmetic import cast
from convgen._graph.operators.layers import matmul
from convgen._graph.operators.norms import softmax
from convgen._graph.operators.quantisation import dequantise, quantise, quantise_to_range
from convgen._graph.operators.reductions import reduce
from convgen._graph.tensor import GraphTensor
from convgen._problem.dtypes import is_float
from convgen._problem.host import Array
from convgen._support.errors import ProblemError, Unsupported
from convgen._support.integers import ceil_div


@lowers("onnx", "DequantizeLinear", "com.microsoft.DequantizeLinear")
def _dequantise(b: Builder, node: OnnxNode) -> Any:
    q, scale, zero = (widened(node.value(place)) for place in range(3))
    dtype = name_of(node["output_dtype"]) if node.get("output_dtype") else ""
    return dequantise(b, q, scale, zero, node.get("axis", 1), node.get("block_size", 0), dtype)


@lowers("onnx", "QuantizeLinear", "com.microsoft.QuantizeLinear")
def _quantise(b: Builder, node: OnnxNode) -> Any:
    x, scale = node.value(0), widened(node.value(1))
    precision = name_of(node["precision"]) if node.get("precision") else dtype_of(scale)
    if node.get("precision") and is_float(precision):  # The operands are rounded to it too.
        x, scale = (b.settled(cast(b, as_tensor(operand), precision)) for operand in (x, scale))
    return quantise(
        b,
        x,
        scale,
        node.value(2),
        node.get("axis", 1),
        node.get("block_size", 0),
        name_of(node["output_dtype"]) if node.get("output_dtype") else "u8",
        precision if is_float(precision) else "f64",
        bool(node.get("saturate", True)),
    )


@lowers("onnx", "DynamicQuantizeLinear")
def _quantise_to_range(b: Builder, node: OnnxNode) -> Any:
    return list(quantise_to_range(b, node.tensor(0)))


def real(b: Builder, node: OnnxNode, first: int, axis: int = 1) -> Any:
    """Dequantise input `first`, whose scale and zero point are the next two inputs."""
    q, scale = (b.settled(node.tensor(place)) for place in (first, first + 1))
    return dequantise(b, q, scale, node.value(first + 2), axis, dtype="f32")


def requantised(b: Builder, node: OnnxNode, value: Any, first: int) -> Any:
    """Quantise a result, with input `first` as the scale and the next as the zero point."""
    scale = b.settled(node.tensor(first))
    return quantise(b, value, scale, node.value(first + 1), dtype=node.tensor(0).dtype)


# ONNX Runtime's quantiser puts these between the QLinearConvs of a model.
@lowers("onnx", "com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
def _quantised_binary(b: Builder, node: OnnxNode) -> Any:
    text = "a + b" if node.kind.endswith("Add") else "a * b"
    return requantised(b, node, b.elementwise(text, a=real(b, node, 0), b=real(b, node, 3)), 6)


@lowers("onnx", "com.microsoft.QLinearGlobalAveragePool")
def _quantised_mean(b: Builder, node: OnnxNode) -> Any:
    x = as_tensor(real(b, node, 0))
    axes = range(1, x.rank - 1) if node.get("channels_last") else range(2, x.rank)
    return requantised(b, node, reduce(b, "add", x, axes, "y / n"), 3)


@lowers("onnx", "com.microsoft.QLinearSigmoid", "com.microsoft.QLinearLeakyRelu")
def _quantised_activation(b: Builder, node: OnnxNode) -> Any:
    if node.kind.endswith("Sigmoid"):
        return requantised(b, node, b.elementwise("sigmoid(x)", x=real(b, node, 0)), 3)
    operands = {"x": real(b, node, 0), "alpha": node.get("alpha", 0.01)}
    return requantised(b, node, b.elementwise("where(x < 0, alpha * x, x)", **operands), 3)


@lowers("onnx", "com.microsoft.QLinearSoftmax")
def _quantised_softmax(b: Builder, node: OnnxNode) -> Any:
    x = as_tensor(real(b, node, 0))
    axis = checked_axis(node.get("axis", -1), x.rank)
    axes = range(axis, x.rank if node.get("opset", 13) < 13 else axis + 1)
    return requantised(b, node, softmax(b, x, axes, log=False), 3)


@lowers("onnx", "com.microsoft.QLinearConcat")
def _quantised_concat(b: Builder, node: OnnxNode) -> Any:
    """Requantise each part before it is joined, so that this fuses into the step that makes it."""
    if len(node.inputs) < 5 or len(node.inputs) % 3 != 2 or node.get("axis") is None:
        raise ProblemError(
            "It needs an axis, a scale and a zero point, and then triples of inputs."
        )
    scale, zero, parts = b.settled(node.tensor(0)), node.value(1), []
    for first in range(2, len(node.inputs), 3):
        grids = (map(node.evaluated, (at, at + 1)) for at in (0, first + 1))
        pairs = zip(*grids, strict=True)
        is_same = all(isinstance(x, np.ndarray) and np.array_equal(x, y) for x, y in pairs)
        parts.append(
            node.tensor(first) if is_same else quantise(b, real(b, node, first), scale, zero)
        )
    return joined(b, parts, node["axis"])


@lowers("onnx", "com.microsoft.QLinearWhere")
def _quantised_choice(b: Builder, node: OnnxNode) -> Any:
    x, y = real(b, node, 1), real(b, node, 4)
    chosen = b.elementwise("where(c, x, y)", "f32", c=node.tensor(0), x=x, y=y)
    return quantise(b, chosen, b.settled(node.tensor(7)), node.value(8), dtype=node.tensor(1).dtype)


@lowers("onnx", "com.microsoft.MatMulNBits")
def _product_with_packed_weights(b: Builder, node: OnnxNode) -> Any:
    """Unpack the weights once. Each block of K has a scale, and its low bits come first."""
    k, n, bits, block = (node.get(name, 4) for name in ("K", "N", "bits", "block_size"))
    packed, scales, zeros = map(node.evaluated, (1, 2, 3))
    are_constants = all(isinstance(x, np.ndarray) for x in (packed, scales))
    if not are_constants or isinstance(zeros, GraphTensor) or node.given(4) is not None:
        raise Unsupported("its weights are no constants, or have an index of groups")
    blocks = ceil_div(k, max(block, 1))
    if bits not in (2, 4, 8) or (scales.size, packed.size) != (
        n * blocks,
        n * blocks * block * bits // 8,
    ):
        raise ProblemError("Its weights and its scales do not fit K, N, bits and block_size.")

    def fields(bytes_: Array, count: int) -> Array:
        shifted = bytes_.reshape(n, -1, 1) >> np.arange(0, 8, bits, dtype=np.uint8)
        return np.asarray((shifted & (2**bits - 1)).reshape(n, -1)[:, :count])

    if zeros is None:
        zeros = np.broadcast_to(np.float32(2 ** (bits - 1)), (n, blocks))
    if zeros.size != n * (ceil_div(blocks * bits, 8) if zeros.dtype == np.uint8 else blocks):
        raise ProblemError("Its zero points must be one for each block, and packed if in bytes.")
    zeros = fields(zeros, blocks) if zeros.dtype == np.uint8 else zeros
    q = fields(packed, blocks * block).reshape(n, blocks, block)
    s, z = (numbers.reshape(n, blocks, 1) for numbers in (scales, zeros))
    real = b.elementwise("(f32(q) - f32(z)) * f32(s)", dtype_of(scales), q=q, z=z, s=s)
    weight = as_tensor(b.reshape(real, (n, blocks * block))).sliced(1, 0, k)
    y = matmul(b, node.tensor(0), weight, transposed=True)
    return y if node.given(5) is None else b.elementwise("y + bias", y=y, bias=node.value(5))

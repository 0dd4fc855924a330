"""Lowers elementwise operators, reductions, norms and quantisation."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir

from convgen._errors import Unsupported
from convgen._network import norms
from convgen._network.builder import FLOATS, Builder, checked_axis, dtype_of
from convgen._network.onnx.node import Node, lowers, name_of
from convgen._network.quantisation import dequantise, quantise
from convgen._network.spatial import Window, average_pool
from convgen._network.tensor import Tensor

# Each is an expression of the inputs a, b and c, and of the node's attributes.
_ON_FLOATS = {
    "Abs": "abs(a)",
    "Add": "a + b",
    "Celu": "maximum(a, 0) + minimum(0, alpha * expm1(a / alpha))",
    "Cos": "cos(a)",
    "Elu": "where(a < 0, alpha * expm1(a), a)",
    "Erf": "erf(a)",
    "Exp": "exp(a)",
    "Expm1": "expm1(a)",
    "HardSigmoid": "clip(alpha * a + beta, 0, 1)",
    "HardSwish": "hardswish(a)",
    "LeakyRelu": "where(a < 0, alpha * a, a)",
    "Log": "log(a)",
    "Log1p": "log1p(a)",
    "Mish": "mish(a)",
    "Mul": "a * b",
    "Neg": "-a",
    "PRelu": "where(a < 0, a * b, a)",
    "Reciprocal": "1 / a",
    "Relu": "relu(a)",
    "Round": "rint(a)",
    "Selu": "gamma * where(a > 0, a, alpha * expm1(a))",
    "Sigmoid": "sigmoid(a)",
    "Sin": "sin(a)",
    "Softplus": "softplus(a)",
    "Softsign": "a / (1 + abs(a))",
    "Sqrt": "sqrt(a)",
    "Sub": "a - b",
    "Swish": "a * sigmoid(alpha * a)",
    "Tanh": "tanh(a)",
    "ThresholdedRelu": "where(a > alpha, a, 0)",
}
_COMPARISONS = {
    "Equal": "==",
    "Greater": ">",
    "GreaterOrEqual": ">=",
    "Less": "<",
    "LessOrEqual": "<=",
}
_LOGICAL = {"And": "minimum(a, b)", "Or": "maximum(a, b)", "Xor": "a != b", "Not": "1 - a"}
_VARIADIC = {"Max": "maximum(a, b)", "Min": "minimum(a, b)", "Sum": "a + b", "Mean": "a + b"}
# Each has the operation that combines terms, a term, and the result.
_REDUCTIONS = {
    "ReduceL1": ("add", "abs(x)", "y"),
    "ReduceL2": ("add", "x * x", "sqrt(y)"),
    "ReduceLogSum": ("add", "x", "log(y)"),
    "ReduceMax": ("maximum", "x", "y"),
    "ReduceMean": ("add", "x", "y / n"),
    "ReduceMin": ("maximum", "-x", "-y"),
    "ReduceSum": ("add", "x", "y"),
    "ReduceSumSquare": ("add", "x * x", "y"),
    "GlobalAveragePool": ("add", "x", "y / n"),
    "GlobalMaxPool": ("maximum", "x", "y"),
}
_MAX_EXPONENT = 8


def floats(node: Node, place: int = 0) -> Tensor:
    if (x := node.tensor(place)).dtype not in FLOATS:
        raise Unsupported(f"it computes in {x.dtype}")
    return x


def _operands(node: Node, first: int = 0) -> dict[str, Any]:
    floats(node, first)
    return {name: node.operand(place) for place, name in enumerate("abc"[: len(node.inputs)])}


@lowers(*_ON_FLOATS)
def _elementwise(b: Builder, node: Node) -> Any:
    numbers = {name: node[name] for name in node.raw.attributes if isinstance(node[name], float)}
    short = {name: float(str(np.float32(value))) for name, value in numbers.items()}
    return b.elementwise(_ON_FLOATS[node.kind], **_operands(node), **short)


@lowers("Div")
def _divide(b: Builder, node: Node) -> Any:
    return b.divide(**_operands(node))


@lowers("Gelu")
def _gelu(b: Builder, node: Node) -> Any:
    name = "gelu_tanh" if node["approximate"] == "tanh" else "gelu"
    return b.elementwise(f"{name}(a)", a=floats(node))


@lowers("Pow")
def _power(b: Builder, node: Node) -> Any:
    x, (exponent, *others) = floats(node), node.known(1)
    is_plain = exponent in (0.5, *range(1, _MAX_EXPONENT + 1), *range(-_MAX_EXPONENT, 0))
    if others or not is_plain or len(node.inputs[1].shape) > x.rank:
        raise Unsupported("its exponent is not one small whole number")
    return b.elementwise(f"a ** {float(exponent)}", a=x)


@lowers("Clip")
def _clip(b: Builder, node: Node) -> Any:
    x = floats(node)
    for place, text in (1, "maximum(a, b)"), (2, "minimum(a, b)"):
        if (limit := node.value(place)) is not None:
            x = b.elementwise(text, a=x, b=b.reshape(limit, ()))
    return x


@lowers(*_VARIADIC)
def _variadic(b: Builder, node: Node) -> Any:
    others, text = map(node.value, range(1, len(node.inputs))), _VARIADIC[node.kind]
    total = functools.reduce(
        lambda a, other: b.elementwise(text, a=a, b=other), others, floats(node)
    )
    return b.elementwise(f"a / {len(node.inputs)}", a=total) if node.kind == "Mean" else total


@lowers(*_COMPARISONS)
def _compare(b: Builder, node: Node) -> Any:
    return b.elementwise(f"a {_COMPARISONS[node.kind]} b", "bool", **_operands(node))


@lowers(*_LOGICAL)
def _logical(b: Builder, node: Node) -> Any:
    operands = {name: node.tensor(place) for place, name in enumerate("ab"[: len(node.inputs)])}
    return b.elementwise(_LOGICAL[node.kind], **operands)


@lowers("Where")
def _where(b: Builder, node: Node) -> Any:
    operands = _operands(node, 1) | {"a": node.tensor(0)}
    return b.elementwise("where(a, b, c)", floats(node, 1).dtype, **operands)


@lowers("Cast", "CastLike")
def _cast(b: Builder, node: Node) -> Any:
    x, is_like = node.tensor(0), node.kind == "CastLike"
    dtype = node.tensor(1).dtype if is_like else name_of(onnx_ir.DataType(node["to"]))
    return b.cast(x, dtype)


@lowers(*_REDUCTIONS)
def _reduce(b: Builder, node: Node) -> Any:
    x, (op, body, final) = floats(node), _REDUCTIONS[node.kind]
    axes = range(2, x.rank) if node.kind.startswith("Global") else node.known(1, "axes")
    if not axes and not node.get("noop_with_empty_axes"):
        axes = range(x.rank)
    axes = sorted({checked_axis(axis, x.rank) for axis in axes or ()})
    out = b.reduce(op, axes, body, final, x=x)
    return out.permuted([a for a in range(x.rank) if node.get("keepdims", 1) or a not in axes])


@lowers("Softmax", "LogSoftmax")
def _softmax(b: Builder, node: Node) -> Any:
    x = floats(node)
    return norms.softmax(b, x, node.axis(x.rank), log=node.kind == "LogSoftmax")


@lowers("BatchNormalization")
def _batch_norm(b: Builder, node: Node) -> Any:
    if node.get("training_mode") or node.wants(1):
        raise Unsupported("it is in training mode")
    gain, bias, mean, variance = map(node.value, range(1, 5))
    return norms.batch_norm(b, floats(node), gain, bias, mean, variance, node["epsilon"])


@lowers("InstanceNormalization", "GroupNormalization")
def _group_norm(b: Builder, node: Node) -> Any:
    x, (gain, bias) = floats(node), (node.value(place) for place in (1, 2))
    if gain.size != x.shape[1] or not isinstance(channels := x.shape[1], int):
        raise Unsupported("it has a scale for each group")
    normal = norms.group_norm(b, x, node.get("num_groups", channels), node["epsilon"])
    return norms.affine(b, normal, b.per_channel(gain, x), b.per_channel(bias, x))


@lowers("LayerNormalization")
def _layer_norm(b: Builder, node: Node) -> Any:
    x = floats(node)
    mean, factor = norms.statistics(b, x, [range(node.axis(x.rank), x.rank)], node["epsilon"])
    out = norms.affine(b, norms.normalise(b, x, mean, factor), node.value(1), node.value(2))
    return out, replace(mean, dtype="f32"), replace(factor, dtype="f32")


@lowers("LpNormalization")
def _lp_norm(b: Builder, node: Node) -> Any:
    x, how = floats(node), _REDUCTIONS[f"ReduceL{node['p']}"]
    norm = b.reduce(how[0], [node.axis(x.rank)], *how[1:], x=x)
    return b.elementwise("where(norm == 0, 0, x / norm)", x=x, norm=norm)


@lowers("LRN")
def _local_response_norm(b: Builder, node: Node) -> Any:
    x, size = floats(node), node["size"]
    last = [0, *range(2, x.rank), 1]
    window = Window(size, 1, 1, (size - 1) // 2, size // 2, x.shape[1])
    squares = b.elementwise("x * x", "f32", x=x).permuted(last)
    mean = average_pool(b, squares, [window], counts_pads=True).permuted(np.argsort(last).tolist())
    numbers = {name: node[name] for name in ("alpha", "beta", "bias")}
    return b.elementwise("x * exp(-beta * log(bias + alpha * m))", x=x, m=mean, **numbers)


@lowers("DequantizeLinear")
def _dequantise(b: Builder, node: Node) -> Any:
    if node.get("block_size") or node.get("output_dtype"):
        raise Unsupported("it has blocks, or a dtype of its own")
    return dequantise(b, node.value(0), node.value(1), node.value(2), node.get("axis", 1))


@lowers("QuantizeLinear")
def _quantise(b: Builder, node: Node) -> Any:
    if node.get("block_size") or node.get("precision") or dtype_of(node.value(1)) != "f32":
        raise Unsupported("it has blocks, or a precision of its own")
    dtype = name_of(onnx_ir.DataType(node.get("output_dtype") or onnx_ir.DataType.UINT8))
    return quantise(b, node.value(0), node.value(1), node.value(2), node.get("axis", 1), dtype)


def real(b: Builder, node: Node, first: int, axis: int = 1) -> Any:
    """Dequantise the input at a place, by the scale and the zero point that follow it."""
    return dequantise(b, node.value(first), node.value(first + 1), node.value(first + 2), axis)


def requantised(b: Builder, node: Node, value: Any, first: int) -> Any:
    """Quantise a result by the scale at a place among the inputs, and the zero point after it."""
    return quantise(b, value, node.value(first), node.value(first + 1), dtype=node.tensor(0).dtype)


# ONNX Runtime's quantiser puts these between the QLinearConvs of a model.
@lowers("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
def _quantised_binary(b: Builder, node: Node) -> Any:
    text = _ON_FLOATS[node.raw.op_type.removeprefix("QLinear")]
    return requantised(b, node, b.elementwise(text, a=real(b, node, 0), b=real(b, node, 3)), 6)


@lowers("com.microsoft.QLinearGlobalAveragePool")
def _quantised_mean(b: Builder, node: Node) -> Any:
    x = real(b, node, 0)
    axes = range(1, x.rank - 1) if node.get("channels_last") else range(2, x.rank)
    return requantised(b, node, b.reduce("add", axes, "x", "y / n", x=x), 3)

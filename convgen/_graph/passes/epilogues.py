"""Turns what was fused into a layer into its problem's epilogue, and folds scales into weights."""

from dataclasses import replace
from typing import Any

import numpy as np

from convgen._graph.builder import FLOATS, constant
from convgen._graph.evaluation import is_constant
from convgen._graph.expressions import Number, arithmetic, leaves
from convgen._graph.graph import Layer
from convgen._graph.operators.layers import counts
from convgen._graph.passes.derive import note_copy
from convgen._graph.tensor import GraphTensor, Strided, are_fixed
from convgen._problem import Conv, Epilogue, Problem
from convgen._problem.dtypes import STORED, integer_range, is_integer, is_wide_float
from convgen._problem.epilogue import MAX_EXTRA
from convgen._problem.expression.operations import OPERATIONS, apply, as_number, substitute
from convgen._problem.expression.text import spell
from convgen._problem.expression.tree import Call, Node, evaluate, is_condition, walk
from convgen._problem.host import Array
from convgen._support.errors import ProblemError

# Factors are merged into one scale while their product stays in this range. Beyond it, a sum or a
# bias times the scale could leave the range of f32 where the model's own arithmetic does not.
_LEAST_SCALE, _GREATEST_SCALE = 2.0**-126, 2.0**32
# A scale is folded into the weights if it is at most this, and if it leaves each filter's largest
# weight in this range. Else the products could overflow or vanish before they are added up.
_GREATEST_FOLDED_SCALE = 2.0**16
_LEAST_WEIGHT, _GREATEST_WEIGHT = 2.0**-100, 2.0**100


class _NoEpilogue(Exception):
    """An expression has a type or an operation that no kernel computes."""


def can_settle(layer: Layer) -> bool:
    """Say whether a layer's expression fits a kernel's epilogue, in operations and in operands."""
    try:
        operands = leaves(tree := _in_floats(layer.expression, layer.out.buffer.dtype))
    except _NoEpilogue:
        return False
    is_readable = len(operands) < MAX_EXTRA and all(_kind(layer, x) for x in operands)
    return is_readable and "y" in walk(tree)


def _in_floats(tree: Node, stored: str) -> Node:
    """Rewrite a typed expression as an epilogue, which computes in f32 and has no casts.

    A kernel converts the operands as it loads them, and the result to `stored` as it stores it.
    """

    def quantised(node: Node) -> Node:
        match node:
            case Call(
                "saturate:i8" | "saturate:u8" as op, (Call("add", (Call("rint"), _)) as sum,)
            ):
                limits = integer_range(op.partition(":")[2])
                return apply("clip", real(sum), *map(float, limits))
        raise _NoEpilogue

    def real(node: Node) -> Node:
        match node:
            case Number(value, "f32"):
                return float(str(np.float32(value)))  # its shortest spelling
            case str() | GraphTensor() if node == "y" or arithmetic(node.dtype) == "f32":  # type: ignore[union-attr]
                return node
            case Call("cast:f32", (GraphTensor() as operand,)):
                return operand
            case Call("cast:f32", (Number(value),)):
                return float(value)
            case Call("cast:f32", (inner,)):
                return as_number(real(inner)) if is_condition(inner) else quantised(inner)
            case Call(op, arguments) if op in OPERATIONS:
                return apply(op, *map(real, arguments))
        raise _NoEpilogue

    return real(tree) if stored in FLOATS or tree == "y" else quantised(tree)


def settled(layer: Layer) -> Layer:
    """Move a layer's expression into its problem's epilogue, and append the operands it reads.

    Constant scales are folded into a constant weight, which gets the kernel's layout and dtype.
    """
    problem, (data, weight), stored = layer.problem, layer.operands, layer.out.buffer.dtype
    dtype, has_constant_weight = problem.operands[1].dtype, is_constant(weight)
    # Sums of integer weights may be exact, and folding a scale into the weights would round them.
    folds = has_constant_weight and dtype in ("f32", "bf16") and not problem.strict
    folds = folds and not counts(weight.values)
    tree = _without_rounding(layer, _in_floats(layer.expression, stored))
    tree, scale, bias = _peeled(layer, tree, divides=folds or is_integer(dtype))
    if has_constant_weight:
        values = _in_kernel_order(problem, weight.array)
        scaled = _scaled(problem, values, scale) if folds else None
        weight = _stored(problem, values if scaled is None else scaled)
        is_scaled = scaled is not None and scaled is not values
        note_copy(weight, layer.operands[1], _by_weight(problem, scale) if is_scaled else None)
        scale = scale if scaled is None else np.ones(1)
    named: dict[str, GraphTensor] = {}
    for name, vector, plain in ("scale", scale, 1), ("bias", bias, 0):
        if (vector != plain).any():
            named[name] = constant(np.broadcast_to(vector, layer.out.shape[-1:]).astype(np.float32))  # type: ignore[arg-type]
    if "bias" in named and is_wide_float(stored) and stored != "f32":  # it would be rounded
        added = apply("add", "y", named.pop("bias").broadcast(layer.out.shape))
        tree = substitute(tree, {"y": added})
    match _sole_use(tree):
        case Call("add", ("y", GraphTensor() as other) | (GraphTensor() as other, "y")) as added:
            if _kind(layer, other) == "result":
                named["residual"], tree = other, _replaced(tree, added)
    names = {leaf: f"operand{number}" for number, leaf in enumerate(leaves(tree))}
    epilogue = Epilogue(
        beta=float("residual" in named),
        scale="scale" in named,
        bias="bias" in named,
        activation=spell(substitute(tree, names)),
        extra={name: str(_kind(layer, leaf)) for leaf, name in names.items()},
    )
    operands = data, weight, *named.values(), *(_as_operand(layer, leaf) for leaf in names)
    problem = replace(problem, epilogue=epilogue, out_dtype=stored)
    return replace(layer, problem=problem, operands=operands, expression="y")


def _kind(layer: Layer, leaf: Strided) -> str | None:
    """Return which kind of `Epilogue.extra` operand a leaf can be, or None if there is none."""
    if not isinstance(leaf, GraphTensor):
        return None
    (image, *pixels, channel), width = leaf.strides, leaf.shape[-1]
    if not image and not any(pixels) and _is_table(leaf):
        return "channel" if channel else "scalar"
    if leaf.buffer.dtype == "f32" and not any(pixels):
        if not image and channel in (0, 1):
            return "channel" if channel else "scalar"
        if pixels and (image, channel) == (width, width != 1):
            return "image_channel"
    is_laid_out = leaf.pitch if isinstance(layer.problem, Conv) else leaf.is_dense
    return "result" if is_laid_out and leaf.buffer.dtype == layer.out.buffer.dtype else None


def _is_table(x: GraphTensor) -> bool:
    """Say whether a tensor is a constant whose last axis has the same elements in every call."""
    length = x.shape[-1:] if any(x.strides[-1:]) else ()
    return x.buffer.values is not None and are_fixed(x.offset, *x.strides[-1:], *length)


def _as_operand(layer: Layer, leaf: Any) -> GraphTensor:
    kind = _kind(layer, leaf)
    axes = {"scalar": [], "channel": [-1], "image_channel": [0, -1]}.get(str(kind))
    operand: GraphTensor = leaf if axes is None else leaf.permuted(axes)
    if kind in ("scalar", "channel") and _is_table(operand):
        return constant(operand.values.astype(np.float32))
    return operand


def _peeled(layer: Layer, tree: Node, divides: bool) -> tuple[Node, Array, Array]:
    """Split off the constant scales and biases that apply to y first, merged into one of each.

    Returns the remaining expression, the scale and the bias. A division is merged only if `divides`
    allows multiplying by a rounded reciprocal.
    """
    scale, bias = np.ones(1), np.zeros(1)
    if not are_fixed(layer.out.shape[-1]):  # They would be vectors of no fixed length.
        return tree, scale, bias
    while (call := _sole_use(tree)) and call.op in ("add", "subtract", "multiply", "divide"):
        first, second = call.arguments
        numbers = _per_channel(layer, second if first == "y" else first)
        if numbers is None or (first != "y" and call.op in ("subtract", "divide")):
            break
        if call.op in ("add", "subtract"):
            merged = scale, bias + (numbers if call.op == "add" else -numbers)
        elif call.op == "multiply":
            numbers = np.where(abs(numbers) < _LEAST_SCALE, 0, numbers)  # as a kernel flushes them
            merged = scale * numbers, bias * numbers
        elif divides and numbers.all():
            merged = scale / numbers, bias / numbers
        else:
            break
        sizes = abs(merged[0][merged[0] != 0])
        is_moderate = ((sizes >= _LEAST_SCALE) & (sizes <= _GREATEST_SCALE)).all()
        if not is_moderate or abs(merged[1]).max() > _GREATEST_WEIGHT:
            break
        (scale, bias), tree = merged, _replaced(tree, call)
    return tree, scale, bias


def _per_channel(layer: Layer, node: Node) -> Array | None:
    """Return a node's values if it is a finite constant that varies by channel at most."""
    if (
        isinstance(node, GraphTensor)
        and _is_table(node)
        and _kind(layer, node) in ("scalar", "channel")
    ):
        numbers = node.values.astype(np.float64).reshape(-1)
    elif isinstance(node, float):
        numbers = np.array([node])
    else:
        return None
    return numbers if np.isfinite(numbers).all() else None


def _sole_use(tree: Node) -> Call | None:
    """Return the call that has y as an argument, if there is only one such call."""
    uses = {node for node in walk(tree) if isinstance(node, Call) and "y" in node.arguments}
    return uses.pop() if len(uses) == 1 else None


def _replaced(tree: Node, call: Call) -> Node:
    """Return the expression with y in place of each occurrence of `call`."""

    def rebuilt(op: str, *arguments: Node) -> Node:
        return "call" if (node := Call(op, arguments)) == call else node

    return substitute(evaluate(tree, lambda leaf: leaf, rebuilt), {"call": "y"})


def _without_rounding(layer: Layer, tree: Node) -> Node:
    """Drop a quantised result's final rounding and clipping, as an integer store does both.

    Ties round to even, so the rounding stays if an odd zero point is added after it.
    """
    match tree:
        case Call("clip", (Call("add", (Call("rint", (real,)), zero)) as added, _, _)) if (
            is_integer(layer.out.buffer.dtype)
        ):
            numbers = _per_channel(layer, zero)
            if numbers is None or (numbers % 2).any():
                return added
            return real if zero == 0 else Call("add", (real, zero))
    return tree


def _in_kernel_order(problem: Problem, weight: Array) -> Array:
    """Transpose a weight that the kernel reads by columns, so that C order is its layout."""
    return weight.mT if problem.operands[1].column_major else weight


def _scaled(problem: Problem, weight: Array, scale: Array) -> Array | None:
    """Return weights with each result channel's filter scaled, or None if that is not safe."""
    if (scale == 1).all():
        return weight
    if abs(scale).max() > _GREATEST_FOLDED_SCALE:
        return None
    factors = _in_kernel_order(problem, _by_weight(problem, scale))
    filters = np.array(weight, np.float32, order="C")
    # These hold the terms of one sum. A data gradient's axis 0 does too, within each group.
    summed = tuple(axis for axis, length in enumerate(factors.shape) if length == 1)
    peaks = np.maximum(filters.max(summed, keepdims=True), -filters.min(summed, keepdims=True))
    peaks = peaks * abs(factors)
    if isinstance(problem, Conv) and problem.op != "forward":
        peaks = peaks.reshape(problem.groups, -1, peaks.shape[-1]).max(1)
    if not ((peaks == 0) | ((peaks >= _LEAST_WEIGHT) & (peaks <= _GREATEST_WEIGHT))).all():
        return None
    filters *= factors.astype(np.float32)
    return filters


def _by_weight(problem: Problem, scale: Array) -> Array:
    """Shape a factor for each of the result's channels to broadcast against the weight."""
    factors, shape = np.broadcast_to(scale, problem.result.shape[-1:]), problem.operands[1].shape
    if not isinstance(problem, Conv):
        return factors.reshape(*[1] * (len(shape) - 1), -1)
    taps = [1] * len(problem.kernel)
    if problem.op == "forward":
        return factors.reshape(-1, *taps, 1)
    by_group = factors.reshape(problem.groups, *taps, -1)
    return by_group.repeat(shape[0] // problem.groups, 0) if problem.groups > 1 else by_group


def _stored(problem: Problem, values: Array) -> GraphTensor:
    """Return values in the kernel's order as the problem's weight, dense and in its dtype."""
    spec = problem.operands[1]
    with np.errstate(over="ignore"):
        stored = values.astype(STORED[spec.dtype], order="C", copy=False)
    if spec.dtype == "f16" and np.isinf(stored).sum() > np.isinf(values).sum():
        raise ProblemError("A layer has weights beyond the range of f16. Use dtype='bf16'.")
    *batch, row, column = range(stored.ndim)
    return (
        constant(stored).permuted([*batch, column, row]) if spec.column_major else constant(stored)
    )

"""Turns what was fused into a layer into its problem's epilogue, and folds scales into weights."""

from dataclasses import replace
from typing import Any

import numpy as np

from convgen._errors import ProblemError
from convgen._network.builder import constant
from convgen._network.graph import Layer, leaves
from convgen._network.tensor import Strided, Tensor, inverse
from convgen._problem import Conv, Epilogue, Problem
from convgen._problem.dtypes import STORED, is_integer, is_wide_float
from convgen._problem.epilogue import MAX_EXTRA
from convgen._problem.expression.operations import apply, substitute
from convgen._problem.expression.text import spell
from convgen._problem.expression.tree import Call, Node, evaluate, walk
from convgen._problem.host import Array


def can_settle(layer: Layer) -> bool:
    """Say whether a kernel can read all of a layer's expression, and store its result."""
    operands, stored = leaves(layer.expression), layer.out.buffer.dtype
    is_storable = stored in ("f32", "f16", "bf16", "i8", "u8") and "y" in walk(layer.expression)
    return is_storable and len(operands) < MAX_EXTRA and all(_kind(layer, x) for x in operands)


def settled(layer: Layer) -> Layer:
    """Return the layer with a problem that computes its whole expression, and all its operands."""
    problem, (data, weight), stored = layer.problem, layer.operands, layer.out.buffer.dtype
    tree, scale, bias = _peeled(layer, _without_rounding(layer, stored))
    if weight.buffer.values is not None:
        dtype = problem.operands[1].dtype
        folds = not is_integer(dtype) and dtype != "f16" and not problem.strict
        weight = _scaled(problem, weight, scale if folds else np.ones(1), dtype)
        scale = np.ones(1) if folds else scale
    own: dict[str, Tensor] = {}
    for name, vector, plain in ("scale", scale, 1), ("bias", bias, 0):
        if (vector != plain).any():
            own[name] = constant(np.broadcast_to(vector, layer.out.shape[-1:]).astype(np.float32))  # type: ignore[arg-type]
    if "bias" in own and is_wide_float(stored) and stored != "f32":  # it would be rounded
        added = apply("add", "y", own.pop("bias").broadcast(layer.out.shape))
        tree = substitute(tree, {"y": added})
    match _sole_use(tree):
        case Call("add", ("y", Tensor() as other) | (Tensor() as other, "y")) as added:
            if _kind(layer, other) == "result":
                own["residual"], tree = other, _replaced(tree, added)
    names = {leaf: f"operand{number}" for number, leaf in enumerate(leaves(tree))}
    epilogue = Epilogue(
        beta=float("residual" in own),
        scale="scale" in own,
        bias="bias" in own,
        activation=spell(substitute(tree, names)),
        extra={name: str(_kind(layer, leaf)) for leaf, name in names.items()},
    )
    operands = data, weight, *own.values(), *(_as_operand(layer, leaf) for leaf in names)
    problem = replace(problem, epilogue=epilogue, out_dtype=stored)
    return replace(layer, problem=problem, operands=operands, expression="y")


def _kind(layer: Layer, leaf: Strided) -> str | None:
    """Return the kind of an epilogue's operand that a leaf is, if any."""
    if not isinstance(leaf, Tensor):
        return None
    (image, *pixels, channel), width = leaf.strides, leaf.shape[-1]
    if not image and not any(pixels) and leaf.buffer.values is not None:
        return ("channel" if channel else "scalar") if isinstance(leaf.offset, int) else None
    if leaf.buffer.dtype == "f32" and not any(pixels):
        if not image and channel in (0, 1):
            return "channel" if channel else "scalar"
        if pixels and (image, channel) == (width, width != 1):
            return "image_channel"
    is_laid_out = leaf.pitch if isinstance(layer.problem, Conv) else leaf.is_dense
    return "result" if is_laid_out and leaf.buffer.dtype == layer.out.buffer.dtype else None


def _as_operand(layer: Layer, leaf: Any) -> Tensor:
    kind = _kind(layer, leaf)
    axes = {"scalar": [], "channel": [-1], "image_channel": [0, -1]}.get(str(kind))
    operand: Tensor = leaf if axes is None else leaf.permuted(axes)
    if kind in ("scalar", "channel") and operand.buffer.values is not None:
        return constant(operand.values.astype(np.float32))
    return operand


def _peeled(layer: Layer, tree: Node) -> tuple[Node, Array, Array]:
    """Take the constant scales and biases that come first off an expression, and combine them."""
    scale, bias = np.ones(1), np.zeros(1)
    while (call := _sole_use(tree)) and call.op in ("add", "subtract", "multiply", "divide"):
        first, second = call.arguments
        numbers = _per_channel(layer, second if first == "y" else first)
        if numbers is None or (first != "y" and call.op in ("subtract", "divide")):
            break
        if call.op in ("add", "subtract"):
            bias = bias + (numbers if call.op == "add" else -numbers)
        elif call.op == "multiply" or numbers.all():
            factor = numbers if call.op == "multiply" else 1 / numbers
            scale, bias = scale * factor, bias * factor
        else:
            break
        tree = _replaced(tree, call)
    return tree, scale, bias


def _per_channel(layer: Layer, node: Node) -> Array | None:
    """Return a node's numbers, if it is a finite constant that has one for each channel at most."""
    is_constant = isinstance(node, Tensor) and node.buffer.values is not None
    if isinstance(node, Tensor) and is_constant and _kind(layer, node) in ("scalar", "channel"):
        numbers = node.values.astype(np.float64).reshape(-1)
    elif isinstance(node, float):
        numbers = np.array([node])
    else:
        return None
    return numbers if np.isfinite(numbers).all() else None


def _sole_use(tree: Node) -> Call | None:
    """Return the call through which alone an expression depends on y."""
    uses = {each for each in walk(tree) if isinstance(each, Call) and "y" in each.arguments}
    return uses.pop() if len(uses) == 1 else None


def _replaced(tree: Node, call: Call) -> Node:
    """Return the expression with y in the place of a call."""

    def rebuilt(op: str, *arguments: Node) -> Node:
        return "call" if (own := Call(op, arguments)) == call else own

    return substitute(evaluate(tree, lambda leaf: leaf, rebuilt), {"call": "y"})


def _without_rounding(layer: Layer, stored: str) -> Node:
    """Leave the last rounding and clipping of a quantised result to the store, which does both.

    A tie goes to the even number, so an odd zero point must still be added after the rounding.
    """
    match layer.expression:
        case Call("clip", (Call("add", (Call("rint", (real,)), zero)) as added, _, _)) if (
            is_integer(stored)
        ):
            numbers = _per_channel(layer, zero)
            return added if numbers is None or (numbers % 2).any() else Call("add", (real, zero))
    return layer.expression


def _scaled(problem: Problem, weight: Tensor, scale: Array, dtype: str) -> Tensor:
    """Return a constant weight in this dtype, with each result channel's filter scaled."""
    values = weight.values
    if (scale != 1).any():
        shape, factors = values.shape, np.broadcast_to(scale, problem.result.shape[-1:])
        if isinstance(problem, Conv):
            groups = problem.out_channels if problem.op == "forward" else problem.groups
            factors = factors.reshape(groups, 1, -1)
            values = values.reshape(groups, -1, factors.shape[-1])
        values = (values * factors.astype(np.float32)).reshape(shape)
    with np.errstate(over="ignore"):
        stored = values.astype(STORED[dtype], copy=False)
    if dtype == "f16" and np.isinf(stored).sum() > np.isinf(values).sum():
        raise ProblemError("A layer has weights beyond the range of f16. Use dtype='bf16'.")
    return constant(stored.transpose(weight.order)).permuted(inverse(weight.order))

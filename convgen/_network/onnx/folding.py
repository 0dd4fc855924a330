"""Computes the nodes that depend on nothing but constants and shapes, as a model is read."""

import functools
import math
import operator
import warnings
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import onnx_ir
from onnx.reference import ReferenceEvaluator

from convgen._errors import Unsupported
from convgen._network.builder import Builder, dtype_of
from convgen._network.onnx.limits import Folding
from convgen._network.onnx.node import Node, Symbolic, name_of
from convgen._network.sizes import Sizes, quotient
from convgen._network.tensor import Tensor
from convgen._problem.dtypes import STORED
from convgen._problem.formula import Formula, Size

# These only move the elements of their first input, and Concat those of all.
_MOVES = {
    *("Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split"),
    *("Squeeze", "Tile", "Transpose", "Unsqueeze"),
}
# A float with a larger denominator may have been rounded, and so may its product with a size.
_MAX_DENOMINATOR = 2**10


class _Ratio(NamedTuple):
    """This is a size as a float, after some arithmetic."""

    numerator: Size
    denominator: int


def folded(b: Builder, node: Node, folding: Folding) -> list[Any]:
    """Return a node's outputs, or raise `Unsupported` if they are not known until it runs."""
    kind, given = node.kind, [each for each in node.inputs if each is not None]
    if kind in ("Shape", "Size"):
        shape = np.array(given[0].shape, object)[node.get("start") : node.get("end")]
        return [_settled(shape if kind == "Shape" else math.prod(shape), "i64")]
    if kind == "CastLike" and isinstance(given[0], np.ndarray) and dtype_of(given[0]) == "f32":
        like = given[1].dtype if isinstance(given[1], Tensor | Symbolic) else dtype_of(given[1])
        if like in ("f64", "f32", "f16", "bf16"):
            return [given[0].astype(STORED[like])]
    # A layer wants the integers of its weights, so those are dequantised as any tensor is.
    if (
        kind == "DequantizeLinear"
        or node.is_random
        or any(isinstance(each, Tensor) for each in given)
    ):
        raise Unsupported
    if not any(isinstance(each, Symbolic) for each in given):
        return _evaluated(node, node.inputs, folding)
    if kind in _MOVES:
        return _moved(node, folding)
    return [_computed(b.sizes, node)]


def _evaluated(node: Node, inputs: list[Any], folding: Folding) -> list[Any]:
    feeds = {str(raw.name): each for raw, each in zip(node.raw.inputs, inputs, strict=True) if raw}
    folding.reserve(proto := onnx_ir.serde.serialize_node(node.raw), feeds)
    try:
        with warnings.catch_warnings(action="ignore"):
            results = ReferenceEvaluator(proto, opsets=dict(folding.opsets)).run(None, feeds)
    except Exception as error:  # the evaluator lacks some operators, and raises what it likes
        raise Unsupported from error
    if not all(isinstance(each, np.ndarray | np.generic) for each in results):
        raise Unsupported
    return list(map(np.asarray, results))


def _moved(node: Node, folding: Folding) -> list[Any]:
    """Have ONNX move a number for each size, and look the sizes up again."""
    count = len(node.inputs) if node.kind == "Concat" else 1
    data, others = node.inputs[:count], node.inputs[count:]
    if any(isinstance(each, Symbolic) for each in others):
        raise Unsupported
    sizes = np.concatenate([_sizes(each).ravel() for each in data])
    ends = np.cumsum([math.prod(each.shape) for each in data])
    places = zip(np.split(np.arange(len(sizes)), ends[:-1]), data, strict=True)
    numbers = [own.reshape(each.shape) for own, each in places]
    dtype = next(each.dtype for each in data if isinstance(each, Symbolic))
    return [_settled(sizes[each], dtype) for each in _evaluated(node, numbers + others, folding)]


def _computed(sizes: Sizes, node: Node) -> Any:
    kind, last = node.kind, node.inputs[-1]
    dtype = last.dtype if isinstance(last, Symbolic) else dtype_of(last)
    if kind == "ReduceProd" and len(node.inputs[0].shape) == 1 and node.inputs[0].dtype == "i64":
        return _settled(np.prod(_sizes(node.inputs[0]), keepdims=node["keepdims"]), "i64")
    if kind == "Cast":
        dtype = name_of(onnx_ir.DataType(node["to"]))
    if dtype not in ("i64", "i32", "f32", "f64") or not (function := _arithmetic(sizes).get(kind)):
        raise Unsupported

    def one(*elements: Any) -> Any:
        result = function(*map(_as_ratio, elements))
        if isinstance(result, bool):
            return result
        top, bottom = result
        if dtype[0] == "i" and bottom != 1:  # a cast and a division both round towards zero
            return top // bottom if sizes.is_greater(top, 0) else 0 - (0 - top) // bottom
        return top if bottom == 1 else top / bottom if isinstance(top, int) else result

    operands = np.broadcast_arrays(*map(_sizes, node.inputs))
    results = np.empty(operands[0].shape, object)
    for at in np.ndindex(results.shape):
        results[at] = one(*(each[at] for each in operands))
    return _settled(results, "bool" if kind.startswith(("Equal", "Less", "Greater")) else dtype)


def _arithmetic(sizes: Sizes) -> dict[str, Callable[..., Any]]:
    def add(a: _Ratio, b: _Ratio, sign: int = 1) -> _Ratio:
        return _Ratio(a[0] * b[1] + b[0] * a[1] * sign, a[1] * b[1])

    def at_least(a: _Ratio, b: _Ratio) -> bool:
        return sizes.holds(add(a, b, -1).numerator)

    def divide(a: _Ratio, b: _Ratio) -> _Ratio:
        if isinstance(b.numerator, Formula):
            return _Ratio(quotient(a[0] * b[1], b[0]), a[1])
        return _Ratio(a[0] * b[1] * (1 if b.numerator > 0 else -1), a[1] * abs(b.numerator))

    def modulo(a: _Ratio, b: _Ratio) -> _Ratio:
        if (a[1], b[1]) != (1, 1) or not isinstance(b.numerator, int) or b.numerator < 1:
            raise Unsupported
        return _Ratio(a[0] % b.numerator, 1)

    def choose(wins: Callable[[bool], bool], *among: _Ratio) -> _Ratio:
        def better(a: _Ratio, b: _Ratio) -> _Ratio:
            return a if wins(sizes.is_greater(a[0] * b[1], b[0] * a[1])) else b

        return functools.reduce(better, among)

    return {
        "Cast": lambda a: a,
        "Neg": lambda a: _Ratio(0 - a[0], a[1]),
        "Abs": lambda a: _Ratio(sizes.maximum(a[0], 0 - a[0]), a[1]),
        "Floor": lambda a: _Ratio(a[0] // a[1], 1),
        "Ceil": lambda a: _Ratio((a[0] + a[1] - 1) // a[1], 1),
        "Add": add,
        "Sub": functools.partial(add, sign=-1),
        "Mul": lambda a, b: _Ratio(a[0] * b[0], a[1] * b[1]),
        "Div": divide,
        "Mod": modulo,
        "Max": functools.partial(choose, bool),
        "Min": functools.partial(choose, operator.not_),
        "Where": lambda test, a, b: a if test[0] else b,
        "Equal": lambda a, b: at_least(a, b) and at_least(b, a),
        "GreaterOrEqual": at_least,
        "LessOrEqual": lambda a, b: at_least(b, a),
        "Greater": lambda a, b: not at_least(b, a),
        "Less": lambda a, b: not at_least(a, b),
    }


def _sizes(value: Any) -> Any:
    return value.sizes if isinstance(value, Symbolic) else value.astype(object)


def _as_ratio(element: Any) -> _Ratio:
    if not isinstance(element, float):
        return element if isinstance(element, _Ratio) else _Ratio(element + 0, 1)
    if not math.isfinite(element) or Fraction(element).denominator > _MAX_DENOMINATOR:
        raise Unsupported
    return _Ratio(*element.as_integer_ratio())


def _settled(sizes: Any, dtype: str) -> Any:
    """Return some sizes as a constant, if none of them depends on the call."""
    if not isinstance(sizes, np.ndarray):
        alone, sizes = sizes, np.empty((), object)
        sizes[()] = alone
    is_open = any(isinstance(each, Formula | _Ratio) for each in sizes.flat)
    return Symbolic(sizes, dtype) if is_open else sizes.astype(STORED[dtype])

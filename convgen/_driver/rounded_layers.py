"""Moves a quantised convolution to Winograd in floats, where that is faster and within a step."""

import functools
import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from convgen._codegen.backends import search_space
from convgen._codegen.cpu.methods.winograd.method import ALLOWED_ERROR
from convgen._codegen.cpu.methods.winograd.steps import PEAK_ERRORS, WINDOW_ERROR
from convgen._graph.builder import constant
from convgen._graph.graph import Graph, Layer, Step
from convgen._graph.passes.derive import note_copy
from convgen._graph.passes.place import placement
from convgen._problem import Conv, Problem
from convgen._problem.blueprint import Blueprint
from convgen._problem.dtypes import STORED, is_integer, itemsize
from convgen._problem.expression.tree import Call, Node, walk
from convgen._target import Target

# Along one axis, no tile that keeps `ALLOWED_ERROR` is longer than so many windows.
_WINDOWS_PER_TILE = 4
# Operations whose result moves no further than the arguments do.
_GENTLE = ("relu", "relu6", "clip", "maximum", "minimum", "add", "subtract", "negative", "abs")


def with_winograd(graph: Graph, given: Collection[str], target: Target) -> Graph:
    """Give each such layer its weights as floats, unless it has a given blueprint."""

    def changed(step: Step) -> Step:
        if not isinstance(step, Layer) or step.name in given or not _stays_within_a_step(step):
            return step
        data, weight, *others = step.operands
        dtypes = step.problem.operands[0].dtype, "f32"
        problem = replace(step.problem, dtype=dtypes, accumulator="f32")
        if not _is_faster(problem, placement(step, True).applied_to(step.problem), target):
            return step
        floats = constant(weight.array.astype(np.float32))
        note_copy(floats, weight)
        return replace(step, problem=problem, operands=(data, floats, *others))

    return replace(graph, steps=list(map(changed, graph.steps)))


@functools.lru_cache(maxsize=256)
def _is_faster(floats: Problem, integers: Problem, target: Target) -> bool:
    (filled, new), (_, old) = (
        search_space(p, target).best(Blueprint()) for p in (floats, integers)
    )
    return bool(filled.winograd and new and old and new < old)


def _stays_within_a_step(layer: Layer) -> bool:
    """Say whether Winograd's promised error, on any input, is less than a step of the result."""
    conv = layer.problem
    if not isinstance(conv, Conv) or math.prod(conv.kernel) == 1 or conv.groups > 1:
        return False
    if not layer.has_constant_weights or conv.operands[1].dtype != "i8":
        return False
    if conv.strict or not is_integer(conv.out_dtype) or itemsize(conv.out_dtype) > 1:
        return False
    named = zip(conv.operands[2:], layer.operands[2:], strict=True)
    constants = {spec.name: x.values for spec, x in named if x.buffer.values is not None}
    filters = layer.operands[1].array.reshape(conv.operands[1].shape[0], -1).astype(np.float64)
    # Both bounds hold: the promise for a window, and the worst error in a tile of bounded elements.
    of_window = WINDOW_ERROR * math.sqrt(filters.shape[1])
    of_tile = PEAK_ERRORS * ALLOWED_ERROR["f32"] * math.sqrt(_WINDOWS_PER_TILE ** len(conv.kernel))
    limits, zero = np.iinfo(STORED[conv.operands[0].dtype]), conv.input_zero_point
    error = min(of_window, of_tile) * max(limits.max - zero, zero - limits.min)
    error *= np.linalg.norm(filters, axis=1) * abs(constants.get("scale", 1))
    tree = conv.epilogue._expression
    # The model's own quantisation is the first rounding, if more has been fused in after it.
    roundings = [n for n in walk(tree) if isinstance(n, Call) and n.op == "rint" and "y" in walk(n)]
    rounded = min(roundings, key=lambda n: n.size).arguments[0] if roundings else tree
    return bool(np.max(_slope(rounded, constants) * error) < 1)


def _slope(node: Node, constants: Mapping[str, Any]) -> Any:
    """Bound how far an expression moves when y moves by 1."""
    if not isinstance(node, Call) or "y" not in walk(node):
        return float(node == "y")
    if node.op in _GENTLE:
        return sum(_slope(argument, constants) for argument in node.arguments)
    moving, factor = node.arguments[0], node.arguments[-1]
    size = factor if isinstance(factor, float) else constants.get(str(factor))
    if node.op not in ("multiply", "divide") or size is None or not np.all(size):
        return math.inf
    return _slope(moving, constants) * (abs(size) if node.op == "multiply" else 1 / abs(size))

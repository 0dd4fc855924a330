"""Keeps a quantised model's tensors in bytes between its loops, and shortens their arithmetic."""

from collections import Counter
from dataclasses import replace
from itertools import count
from typing import TypeGuard

import numpy as np

from convgen._graph.builder import constant
from convgen._graph.expressions import Number, leaves, replaced, type_of, with_leaves
from convgen._graph.graph import Loop, Step
from convgen._graph.operators.quantisation import BYTES
from convgen._graph.passes.dataflow import Dataflow, carried
from convgen._graph.tensor import GraphBuffer, GraphTensor
from convgen._problem.expression.tree import Call, Node, evaluate

# A sum is rewritten only if no byte's factor is above this. Rounding the products in f32 then moves
# it by under a hundredth of a step.
_GREATEST_FACTOR = 256
# Beyond this scale and its reciprocal, the model's own products could vanish or overflow.
_LEAST_SCALE = 2.0**-40
# The key of a linear form's constant term.
_ONE = Number(1, "f32")

# A sum of bytes times factors, by the node that converts each byte to f32.
Linear = dict[Node, float]


def dequantised_where_read(steps: list[Step]) -> list[Step]:
    """Have each loop dequantise for itself. That is quicker than storing and loading the floats."""
    flow, loops = Dataflow(steps), dict[GraphBuffer, Loop]()

    def inlined(x: GraphTensor) -> Node:
        return (x.buffer in loops and x.is_plain and _for_view(loops[x.buffer], x)) or x

    rewritten, names = list[Step](), {step.name for step in steps}
    for step in steps:
        is_copy = isinstance(step, Loop) and step.is_copy
        if _can_inline(step) and any(x.buffer in loops for x in step.reads):
            step = step.rewritten(lambda tree: with_leaves(tree, inlined, GraphTensor))
        if (
            isinstance(step, Loop)
            and (q := _dequantised_bytes(step))
            and flow.sole_writer(step.out)
        ):
            if is_copy and step.out.is_whole and step.out.buffer.is_temporary:  # It copies bytes.
                buffer = GraphBuffer(q.dtype, step.out.buffer.size)
                moved = replace(step.out, buffer=buffer, dtype=q.dtype)
                name = next(n for i in count(1) if (n := f"{step.name}.{i}") not in names)
                names.add(name)
                rewritten.append(replace(step, name=name, out=moved, expression=q))
                step = replace(step, expression=replaced(step.expression, q, moved))
            loops[step.out.buffer] = step
        rewritten.append(step)
    return rewritten


def _dequantised_bytes(loop: Loop) -> GraphTensor | None:
    """Return the bytes that a loop dequantises to f32 with one scale, if that is all it does."""
    match loop.expression:
        case Call("multiply", (Call("subtract", (Call("cast:f32", (GraphTensor() as q,)), _)), _)):
            others, out = (x for x in loop.leaves if x != q), loop.out.buffer
            by_numbers = all(isinstance(x, GraphTensor) and x.is_number for x in others)
            is_free = not (q.buffer.is_carried or out.is_carried or out.is_pinned)
            is_plain = q.dtype in BYTES and out.dtype == "f32" and loop.is_pointwise
            return q if is_plain and is_free and by_numbers else None
    return None


def _for_view(loop: Loop, x: GraphTensor) -> Node | None:
    """Return a dequantisation's expression for a view of its result, where strides allow it."""

    def viewed(leaf: GraphTensor) -> GraphTensor:
        if leaf.is_number:
            return replace(leaf, shape=x.shape, strides=(0,) * x.rank)
        return replace(x, buffer=leaf.buffer, dtype=leaf.dtype)

    if all(q.is_number or (q.is_whole and q.strides == loop.out.strides) for q in loop.reads):
        return with_leaves(loop.expression, viewed)
    return carried(loop.expression, loop.out, x) if x.is_whole else None


def _can_inline(step: Step) -> TypeGuard[Loop]:
    """Say whether a step is a loop that reads the values of its tensors, and not their bits."""
    is_loop = isinstance(step, Loop)
    return is_loop and not getattr(step.expression, "op", "").startswith("reinterpret")  # type: ignore[union-attr]


def with_merged_scales(step: Step) -> Step:
    """Rewrite each quantised sum of dequantised bytes with one factor for each, and no division.

    A result can move by one step where it was all but a tie, as with ONNX Runtime's `QLinearAdd`.
    """

    def merged(op: str, *arguments: Node) -> Node:
        match node := Call(op, arguments):
            case Call("saturate:i8" | "saturate:u8", (Call("add", (Call("rint", (x,)), zero)),)):
                if (form := _linear(x)) and (offset := _linear(zero)) and _is_moderate(form):
                    return Call(op, (_rounded(form, offset[_ONE]),)) if len(offset) == 1 else node
        return node

    if not isinstance(step, Loop) or not any(x.dtype in BYTES for x in step.reads):
        return step
    return replace(step, expression=evaluate(step.expression, lambda leaf: leaf, merged))


def _linear(node: Node) -> Linear | None:
    """Return an expression in f32 as a linear form, if it is one."""
    match node:
        case Number(value, "f32"):
            return {_ONE: value}
        case GraphTensor(dtype="f32") as x if x.is_number:
            return {_ONE: float(x.values.flat[0])}
        case Call("cast:f32", (inner,)) if type_of(inner) in BYTES and leaves(inner):
            return {node: 1, _ONE: 0}
        case Call("add" | "subtract" | "multiply" | "divide" as op, (first, second)):
            left = _linear(first)
            right = left and _linear(second)
            return _combined(op, left, right) if left and right else None
    return None


def _combined(op: str, left: Linear, right: Linear) -> Linear | None:
    if op in ("add", "subtract"):
        total = Counter[Node]()
        total.update(left)
        (total.update if op == "add" else total.subtract)(right)
        return dict(total)
    form, factor = (right, left) if op == "multiply" and len(left) == 1 else (left, right)
    if len(factor) > 1 or not _LEAST_SCALE < abs(number := factor[_ONE]) < 1 / _LEAST_SCALE:
        return None
    return {term: x * number if op == "multiply" else x / number for term, x in form.items()}


def _is_moderate(form: Linear) -> bool:
    sizes = (abs(x) / (256 if term == _ONE else 1) for term, x in form.items())
    return len(form) > 1 and all(size <= _GREATEST_FACTOR for size in sizes)


def _rounded(form: Linear, zero_point: float) -> Node:
    """Write rint(form) + zero_point. An even zero point moves no tie, so it joins the form."""
    terms = {term: factor for term, factor in form.items() if term != _ONE}
    shape, odd = leaves(next(iter(terms)))[0].shape, zero_point % 2

    def number(value: float) -> GraphTensor:  # no literal, so that equal steps share their code
        return constant(np.array(value, np.float32)).broadcast(shape)

    total: Node = number(form[_ONE] + zero_point - odd)
    for term, factor in terms.items():
        total = Call("add", (Call("multiply", (term, number(factor))), total))
    return Call("add", (Call("rint", (total,)), Number(odd, "f32")))

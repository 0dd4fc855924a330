"""What the rules of the algebra pass share: a tensor, read as a scaled and shifted other one."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from convgen._graph.builder import Builder
from convgen._graph.evaluation import is_constant
from convgen._graph.expressions import Number
from convgen._graph.graph import AnyStep, Graph, Loop
from convgen._graph.operators.layers import counts
from convgen._graph.passes.dataflow import Dataflow
from convgen._graph.products import Convolution
from convgen._graph.tensor import GraphTensor
from convgen._problem.expression.tree import Call, Node
from convgen._problem.host import Array

# Constants beyond this magnitude are not combined, as their products could leave the range of f32.
_GREATEST = 2.0**40


class ScaledTensor(NamedTuple):
    """The images source · scale + shift, by channel, and the operators that compute them."""

    source: GraphTensor
    scale: Array
    shift: Array
    nodes: tuple[str, ...]


class Rewriter:
    """The builder to which rules add their steps, and what they may ask about the graph."""

    def __init__(self, b: Builder, graph: Graph, steps: list[AnyStep]) -> None:
        self.b, self.origins, self.flow = b, graph.origins, Dataflow(steps)

    def private_writer(self, x: GraphTensor) -> AnyStep | None:
        """Return the step that writes `x` in f32, if only one step reads the result."""
        writer = self.flow.sole_writer(x)
        is_private = writer and self.flow.sole_reader(x) and not x.buffer.is_pinned
        return writer if is_private and writer.writes == [x] and is_f32(x) else None  # type: ignore[union-attr]

    def scaled(self, x: GraphTensor) -> ScaledTensor:
        """Trace images back through the loops that only scale or shift their channels."""
        scale, shift, nodes = np.ones(1), np.zeros(1), tuple[str, ...]()
        while isinstance(loop := self.private_writer(x), Loop) and loop.is_pointwise:
            match loop.expression:
                case Call("add" | "multiply" as op, pair):
                    source, other = pair if _per_channel(pair[0]) is None else pair[::-1]
                case _:
                    break
            numbers = _per_channel(other)
            if numbers is None or not (isinstance(source, GraphTensor) and is_f32(source)):
                break
            more = (scale, shift + scale * numbers) if op == "add" else (scale * numbers, shift)
            if not all(map(is_moderate, more)):
                break
            (scale, shift), x, nodes = more, source, loop.nodes + nodes
        return ScaledTensor(x, scale, shift, nodes)

    def private_convolution(self, x: GraphTensor) -> Convolution | None:
        writer = self.private_writer(x)
        return writer if isinstance(writer, Convolution) and is_plain(writer) else None

    def convolve(self, like: Convolution, data: GraphTensor, weight: GraphTensor) -> GraphTensor:
        """Add a convolution of other operands. It must keep its data's size if that differs."""
        size = like.out.shape[2:] if data == like.data else data.shape[2:]
        out = self.b.empty((data.shape[0], weight.shape[0], *size), "f32", like.order)
        return self.b.add(out, replace(like, data=data, weight=weight, out=out))

    def finish(self, out: GraphTensor, y: GraphTensor, scale: Array, shift: Array) -> None:
        """Write y · scale + shift to `out`."""
        scales, shifts = (
            n.astype(np.float32).reshape(-1, *[1] * (y.rank - 2)) for n in (scale, shift)
        )
        y = replace(y, shape=out.shape)
        if (scale != 1).any():
            y = self.b.stored(self.b.term("y * scale", y=y, scale=scales))
        self.b.assign(out, self.b.term("y + shift", y=y, shift=shifts).tree)


def is_f32(x: GraphTensor) -> bool:
    return x.dtype == x.buffer.dtype == "f32"


def is_moderate(numbers: Array) -> bool:
    return bool(abs(numbers).max(initial=0) <= _GREATEST)


def is_plain(conv: Convolution) -> bool:
    """Say whether a convolution is a forward one in f32, on constants whose sums may be rounded."""
    if conv.strict or conv.transposed or conv.geometry.padding_mode != "zeros":
        return False
    is_fit = all(map(is_f32, conv.reads + conv.writes)) and is_constant(conv.weight)
    return is_fit and not counts(conv.weight.values)


def _per_channel(node: Node) -> Any:
    """Return a constant's numbers if they vary along the channels at most, and else None."""
    if isinstance(node, Number):
        return np.array([node.value], np.float64)
    if not (isinstance(node, GraphTensor) and node.rank > 2 and node.buffer.is_constant):
        return None
    is_vector = not any(node.strides[:1] + node.strides[2:]) and is_constant(node.permuted([1]))
    return node.permuted([1]).values.astype(np.float64) if is_vector else None

"""Turns a costly function from a byte to a byte, such as a quantised SiLU, into a lookup table."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convgen._graph import evaluation
from convgen._graph.builder import Builder, constant
from convgen._graph.expressions import with_leaves
from convgen._graph.graph import AnyStep, Graph, Loop
from convgen._graph.operators.quantisation import BYTES
from convgen._graph.passes.dataflow import Dataflow
from convgen._graph.passes.rewriting import builder_for
from convgen._graph.tensor import TABLE_ENTRIES, GraphTensor
from convgen._graph.terms import take
from convgen._problem.dtypes import STORED
from convgen._problem.epilogue import COSTLY
from convgen._problem.expression.tree import Call, walk

# Operations that take longer than a lookup, with the roundings around them.
_ACTIVATIONS = "sigmoid", "silu", "gelu", "gelu_tanh", "elu", "softplus", "mish"
_COSTLY = frozenset((*COSTLY, "atan", "pow", *_ACTIVATIONS))


class _Function(NamedTuple):
    """A tensor in which each element depends only on the same element of a tensor of bytes."""

    argument: GraphTensor
    # Its value for each byte, from the least on.
    table: GraphTensor
    is_costly: bool = False
    nodes: tuple[str, ...] = ()


def tabulate(graph: Graph) -> Graph:
    """Replace the last loop of each such function. The layout pass drops the others, if unread."""
    b, known = builder_for(graph), dict[GraphTensor, _Function]()
    writers = Dataflow(graph.steps).writers
    for step in graph.steps:
        # A scatter first fills its buffer, and then changes some of it.
        is_final = all(len(writers[x.buffer]) == 1 for x in step.writes)
        if isinstance(step, Loop) and is_final and (function := _function_of(step, known)):
            known[step.out] = function
            if function.is_costly and step.out.dtype in BYTES:
                step = _lookup(b, step, function)
        b.steps.append(step)
    return replace(graph, steps=b.steps)


def _function_of(loop: Loop, known: dict[GraphTensor, _Function]) -> _Function | None:
    is_simple = loop.is_pointwise and loop.reads == loop.leaves and loop.out.is_whole
    if not is_simple or any(x.buffer.is_carried for x in (loop.out, *loop.reads)):
        return None
    varying = [x for x in loop.reads if not x.is_number]
    if not varying or not all(x in known or x.dtype in BYTES for x in varying):
        return None
    parts = {x: known.get(x) or _identity(x) for x in varying}
    argument, *others = {part.argument for part in parts.values()}
    operations = {node.op for node in walk(loop.expression) if isinstance(node, Call)}
    if others or "require" in operations:
        return None

    def for_each_byte(x: GraphTensor) -> GraphTensor:
        return parts[x].table if x in parts else replace(x, shape=(TABLE_ENTRIES,), strides=(0,))

    table = replace(
        constant(np.zeros(TABLE_ENTRIES, STORED[loop.out.buffer.dtype])), dtype=loop.out.dtype
    )
    evaluation.run(replace(loop, out=table, expression=with_leaves(loop.expression, for_each_byte)))
    is_costly = any(part.is_costly for part in parts.values()) or bool(operations & _COSTLY)
    nodes = (node for source in (*parts.values(), loop) for node in source.nodes)  # type: ignore[attr-defined]
    return _Function(argument, table, is_costly, tuple(dict.fromkeys(nodes)))


def _identity(x: GraphTensor) -> _Function:
    limits = np.iinfo(STORED[x.dtype])
    return _Function(x, constant(np.arange(limits.min, limits.max + 1, dtype=limits.dtype)))


def _lookup(b: Builder, loop: Loop, function: _Function) -> AnyStep:
    least = int(np.iinfo(STORED[function.argument.dtype]).min)
    index = b.term(f"i32(q) + {-least}", "i32", q=function.argument)
    looked_up = take(function.table, [index], loop.out.shape)
    return replace(loop, nodes=function.nodes, expression=looked_up.tree)

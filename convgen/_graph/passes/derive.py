"""Constants that a CPU computes as it loads, so that a file is no larger than the model's.

Folding widens weights: it dequantises them, or gives each layer that shares them a copy in its own
layout. Such a constant keeps its `derivation`, the loop that computes it from the model's own
numbers. Where those take less room, the file holds them and that loop.
"""

import functools
import math
from collections import Counter
from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from convgen._graph.builder import Builder, as_tensor
from convgen._graph.expressions import call, converted, replaced, type_of
from convgen._graph.graph import AnyStep, Graph, Loop, buffers
from convgen._graph.operators.quantisation import BYTES
from convgen._graph.passes.dataflow import carried
from convgen._graph.tensor import GraphBuffer, GraphTensor
from convgen._problem.expression.tree import Call, Node, walk
from convgen._problem.formula import largest
from convgen._problem.host import Array

# A constant is derived if that takes at most this share of its bytes, and it has so many bytes.
_WORTHWHILE_SHARE, _LEAST_BYTES = 0.6, 4096
# The most loops in a row that lead to one constant. Each keeps its result in memory.
_MAX_DEPTH = 4
# Operations that compiled code computes as NumPy did, so that plans made from the values hold.
_EXACT = ("cast", "subtract", "multiply", "take", "add")
# The widths in bits to which bytes are packed, if their range allows.
_FIELD_BITS = (2, 4)


def derivation_of(writers: list[AnyStep]) -> Loop | None:
    """Return the one loop that computes a folded constant, if a program may run it again."""
    loop, *others = writers
    if others or not isinstance(loop, Loop) or loop.reduction or loop.sweep:
        return None
    calls = (node for node in walk(loop.expression) if isinstance(node, Call))
    is_exact = all(
        n.op.startswith(_EXACT) or (n.op, type_of(n)[0]) == ("divide", "i") for n in calls
    )
    return loop if is_exact and loop.out.is_whole else None


def note_copy(new: GraphTensor, old: GraphTensor, factors: Array | None = None) -> None:
    """Record that the whole constant `new` is `old`, times any factors that broadcast to it."""
    source = old.buffer.derivation
    if not source and new.buffer.memory == old.buffer.memory:
        return
    tree: Node = converted(old, new.dtype)
    if factors is not None:
        tree = call("multiply", tree, as_tensor(factors.astype(np.float32)).broadcast(old.shape))
    new.buffer.derivation = loop = Loop("constant", ("",), new, tree)
    if source and old.is_whole and old.buffer.dtype == type_of(source.expression):
        out, after = (carried(x, old, source.out) for x in (new, replaced(tree, old, "y")))
        if isinstance(out, GraphTensor) and after:
            merged = replaced(after, "y", source.expression)
            new.buffer.derivation = replace(loop, out=out, expression=merged)


def loops_at_load(graph: Graph) -> list[Loop]:
    """Choose the constants to derive, and list their loops, each after those that it needs."""
    tensors = (x for step in graph.all_steps for x in step.reads)
    read = [buffer for buffer in buffers(tensors) if buffer.values is not None]
    users = Counter[Hashable]({buffer.memory: 1 for buffer in read if not buffer.derivation})
    for loop in filter(None, (buffer.derivation for buffer in read)):
        users.update(source.memory for source in buffers(loop.reads))

    @functools.cache
    def cheapest(buffer: GraphBuffer, depth: int) -> tuple[float, list[Loop]]:
        """Return the bytes that a constant adds to the file, and the loops that derive it."""
        nbytes, is_known = largest(buffer.nbytes), buffer.values is not None
        if depth < _MAX_DEPTH and (nbytes >= _LEAST_BYTES or not is_known):
            buffer.derivation = buffer.derivation or _from_fields(buffer)
            if loop := buffer.derivation:
                parts = {source: cheapest(source, depth + 1) for source in buffers(loop.reads)}
                total = sum(part[0] / (users[x.memory] or 1) for x, part in parts.items())
                if total <= _WORTHWHILE_SHARE * nbytes:
                    return total, [*(step for _, steps in parts.values() for step in steps), loop]
        return nbytes if is_known else math.inf, []

    return list(dict.fromkeys(loop for buffer in read for loop in cheapest(buffer, 0)[1]))


def _from_fields(buffer: GraphBuffer) -> Loop | None:
    """Derive bytes of a small range, such as 4-bit weights, from several fields to a byte."""
    if buffer.dtype not in BYTES or (values := buffer.values) is None:
        return None
    least, greatest = int(values.min()), int(values.max())
    fitting = (n for n in _FIELD_BITS if greatest - least < 2**n and values.size % (8 // n) == 0)
    if not (bits := next(fitting, 0)):
        return None
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    fields = (values - values.min()).view(np.uint8).reshape(len(shifts), -1)
    text = f"(i32(q) >> i32(shift) & {2**bits - 1}) + {least}"
    term = Builder(None).term(
        text, buffer.dtype, q=np.bitwise_or.reduce(fields << shifts), shift=shifts
    )
    return Loop("constant", ("",), GraphTensor.dense(buffer, fields.shape, buffer.dtype), term.tree)

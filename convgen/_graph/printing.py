"""Lists a graph as text, at any stage.

A buffer is written %x for the network's input or output x, %3 for a temporary, and $3 for a
constant. A tensor is its buffer, dtype and shape, and then whatever sets it apart from a dense
array in C order: `order` lists its axes in memory, outermost first. s0, s1, ... are the size
variables.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from convgen._graph.attention import Attention
from convgen._graph.expressions import Fault, Number, Total, leaves, with_leaves
from convgen._graph.graph import AnyStep, Chain, Graph, Layer, Loop, NamedValue, Operator, Region
from convgen._graph.products import Convolution, MatMul
from convgen._graph.tensor import GraphBuffer, GraphTensor, Ramp, Strided
from convgen._problem.expression.text import spell
from convgen._problem.expression.tree import Node
from convgen._problem.formula import Formula, Quotient, Size, Variable
from convgen._support.checks import printable

_INDENT = "    "


def graph_text(graph: Graph) -> str:
    """List a graph's ports and steps. Before any pass, the model's operators come first."""
    return "".join(f"{printable(line)}\n" for line in _GraphPrinter(graph).lines())


class _GraphPrinter:
    """The listing of one graph, which numbers buffers in the order in which it meets them."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._numbers = graph, itertools.count()
        ports = [*graph.inputs.items(), *graph.outputs.items()]
        self._names: dict[GraphBuffer, str] = {x.buffer: f"%{name!r}" for name, x in ports}
        self._names |= {x.buffer: f"%{name}" for name, x in ports if name.isidentifier()}

    def lines(self) -> Iterator[str]:
        graph = self._graph
        for number, allowed in enumerate(graph.sizes.allowed):
            role = f"counts the steps of {allowed}"
            role = "counts a region's rounds" if number in graph.sizes.rounds else role
            role = f"is data, up to {allowed.max}" if number in graph.sizes.from_data else role
            yield f"size s{number}: {role}"
        for role, ports in ("input", graph.inputs), ("output", graph.outputs):
            yield from (f"{role} {self._tensor(x)}" for x in ports.values())
        if graph.stage == "model" and graph.operators:
            yield from ("", "# The model's operators")
            yield from map(_operator, graph.operators)
            yield from ("", "# The steps that define them")
        else:
            yield ""
        for step in graph.steps:
            yield from self._step(step)

    def _step(self, step: AnyStep) -> Iterator[str]:
        rows: Iterable[tuple[str, object]]
        if isinstance(step, Chain):
            bands = step.bands
            count = _size(bands.per_image)
            yield f"{step.name}: chain, in {count} bands of {bands.rows} rows an image"
            yield from (_INDENT + line for layer in step.layers for line in self._step(layer))
            return
        if isinstance(step, Region):
            yield f"{step.name}: region  # {', '.join(step.nodes)}"
            for task in step.tasks:
                condition = f", while {self._tensor(task.condition)}" if task.condition else ""
                yield f"{_INDENT}for s{task.variable} below {_size(task.count)}{condition}:"
                yield from (
                    _INDENT * 2 + line for inner in task.steps for line in self._step(inner)
                )
            return
        if isinstance(step, Layer):
            kind, rows = "layer", self._layer(step)
        elif isinstance(step, Attention):
            kind, rows = step.kind, self._attention(step)
        else:
            kind = step.kind
            rows = self._loop(step) if isinstance(step, Loop) else self._product(step)
        yield f"{step.name}: {kind}  # {', '.join(dict.fromkeys(step.nodes))}"
        yield from (f"{_INDENT}{key:10} {value}" for key, value in rows)
        yield from (f"{_INDENT}{'writes':10} {self._tensor(x)}" for x in step.writes)

    def _product(self, step: Convolution | MatMul) -> Iterator[tuple[str, object]]:
        yield "data", self._tensor(step.data)
        if step.zero_point:
            yield "zero point", step.zero_point
        is_turned = isinstance(step, MatMul) and step.transposed
        yield "weight", self._tensor(step.weight) + ", transposed" * is_turned
        if isinstance(step, Convolution):
            yield "geometry", ", ".join(f"{k}={v!r}" for k, v in vars(step.geometry).items())

    def _layer(self, layer: Layer) -> Iterator[tuple[str, object]]:
        yield "problem", layer.problem
        for spec, operand in zip(layer.problem.operands, layer.operands, strict=True):
            yield spec.name, self._tensor(operand)

    def _attention(self, step: Attention) -> Iterator[tuple[str, object]]:
        for role in "query", "key", "value":
            yield role, self._tensor(getattr(step, role))
        yield from self._leaves(masks := leaves(step.score))
        yield "score", _trees(masks, step.score)
        if step.zeroes_nan:
            yield "weights", "0 where the softmax is NaN"

    def _leaves(self, operands: list[Strided]) -> Iterator[tuple[str, object]]:
        for number, leaf in enumerate(operands):
            yield f"x{number}", self._tensor(leaf) if isinstance(leaf, GraphTensor) else _ramp(leaf)

    def _loop(self, loop: Loop) -> Iterator[tuple[str, object]]:
        text = functools.partial(_trees, loop.leaves)
        yield from self._leaves(loop.leaves)
        if reduction := loop.reduction:
            yield (
                "total",
                f"{reduction.op} over {_sizes(reduction.extents)} of {text(reduction.body)}",
            )
            if reduction.index:
                yield "index", text(reduction.index)
        if sweep := loop.sweep:
            yield sweep.kind, f"{sweep.op}({text(*sweep.arguments)})"
        if loop.counts:
            yield "counts", text(*loop.counts)
        yield "value", text(loop.expression)

    def _tensor(self, x: GraphTensor) -> str:
        buffer = x.buffer
        if buffer.variable is not None:
            return f"s{buffer.variable}"
        if buffer not in self._names:
            self._names[buffer] = f"{'$' if buffer.is_constant else '%'}{next(self._numbers)}"
        parts = [self._names[buffer], f"{x.dtype}{_sizes(x.shape)}"]
        if buffer.dtype != x.dtype:
            parts.append(f"stored {buffer.dtype}")
        if not x.is_whole or x.offset != 0:
            parts.append(_indexing(x))
        elif not x.is_dense:
            parts.append(f"order {_sizes(x.order)}")
        parts += [f"within {_size(size)} at ({_indexing(at)})" for at, size in x.bounds]
        parts += [f"indexed {_size(size)} by {_size(stride)}" for size, stride in x.coordinates]
        return " ".join(parts if x.fill is None else [*parts, f"else {x.fill}"])


def _trees(operands: list[Strided], *trees: Node) -> str:
    """Spell expressions, in which the operands are x0, x1 and so on."""

    def leaf_text(leaf: Any) -> str:
        if isinstance(leaf, Number):
            return f"{leaf.value:.9g}" if leaf.dtype == "f32" else str(leaf.value)
        if isinstance(leaf, Fault):
            return repr(leaf.message)
        if isinstance(leaf, Total):
            return f"total{leaf.number or ''}"
        return f"x{operands.index(leaf)}"

    return ", ".join(spell(with_leaves(tree, leaf_text, object)) for tree in trees)


def _operator(operator: Operator) -> str:
    inputs, outputs = (", ".join(map(_value, x)) for x in (operator.inputs, operator.outputs))
    attributes = ", ".join(f"{name}={value}" for name, value in operator.attributes.items())
    attributes = f"<{attributes}>" if attributes else ""
    return f"{operator.name}: {operator.kind}{attributes}({inputs}) -> {outputs}"


def _value(value: NamedValue) -> str:
    return f"{value.name} {value.dtype}{_sizes(value.shape)}" if value.dtype else value.name or "_"


def _ramp(ramp: Strided) -> str:
    assert isinstance(ramp, Ramp)
    return f"index {ramp.dtype}{_sizes(ramp.shape)} {_indexing(ramp)}"


def _indexing(x: Strided) -> str:
    return f"strides {_sizes(x.strides)}" + (f" offset {_size(x.offset)}" if x.offset != 0 else "")


def _sizes(sizes: Iterable[Size]) -> str:
    return f"[{', '.join(map(_size, sizes))}]"


def _size(size: Size) -> str:
    if not isinstance(size, Formula):
        return str(size)
    terms = (
        "*".join([*[str(factor)] * (factor != 1 or not atoms), *map(_atom, atoms)])
        for atoms, factor in size.terms
    )
    return " + ".join(terms).replace("+ -", "- ")


def _atom(atom: Variable | Quotient) -> str:
    if isinstance(atom, Variable):
        return f"s{atom.number}"
    numerator = _size(atom.numerator)
    return f"({numerator if numerator.isidentifier() else f'({numerator})'} // {atom.divisor})"

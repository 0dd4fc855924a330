"""A network as a list of steps in the order in which they run. There are four kinds of step."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from convgen._network.bands import Bands
from convgen._network.sizes import Sizes
from convgen._network.tensor import Buffer, Shape, Strided, Tensor
from convgen._problem import Problem
from convgen._problem.expression.tree import Call, Node, evaluate, walk

Change = Callable[[Tensor], Tensor]


def leaves(tree: Node) -> list[Strided]:
    """List the distinct tensors and indices in an expression."""
    return list(dict.fromkeys(each for each in walk(tree) if isinstance(each, Strided)))


def with_leaves(tree: Node, change: Callable[[Any], Node]) -> Node:
    """Return an expression with each of its tensors and indices changed."""
    changed: Node = evaluate(
        tree,
        lambda leaf: change(leaf) if isinstance(leaf, Strided) else leaf,
        lambda op, *arguments: Call(op, arguments),
    )
    return changed


def _tensors(*trees: Node) -> list[Tensor]:
    found = (leaf for tree in trees for leaf in leaves(tree) if isinstance(leaf, Tensor))
    return list(dict.fromkeys(found))


def _with_tensors(tree: Node, change: Change) -> Node:
    return with_leaves(tree, lambda leaf: change(leaf) if isinstance(leaf, Tensor) else leaf)


@dataclass(frozen=True, eq=False)
class Layer:
    """A layer is a convolution or a GEMM. Its tensors have the shapes of the problem's own.

    What is fused into it gathers in `expression`, until that becomes the problem's epilogue.
    """

    name: str
    nodes: tuple[str, ...]
    problem: Problem
    # The problem's dynamic extents, as formulas of the network's.
    extents: Shape
    operands: tuple[Tensor, ...]
    out: Tensor
    expression: Node = "y"

    @property
    def reads(self) -> list[Tensor]:
        return [*self.operands, *_tensors(self.expression)]

    @property
    def writes(self) -> list[Tensor]:
        return [self.out]

    def changed(self, change: Change) -> Self:
        operands, expression = map(change, self.operands), _with_tensors(self.expression, change)
        return replace(self, operands=tuple(operands), out=change(self.out), expression=expression)


@dataclass(frozen=True)
class Reduction:
    """This combines `body` over further axes of these `extents`, by "add" or "maximum"."""

    op: str
    extents: Shape
    body: Node


@dataclass(frozen=True, eq=False)
class Loop:
    """A loop computes each element of `out` as an expression, in which y is the reduction.

    Elementwise operators, copies, pooling, resizing and the parts of a norm are all loops.
    """

    name: str
    nodes: tuple[str, ...]
    out: Tensor
    expression: Node
    reduction: Reduction | None = None

    @property
    def trees(self) -> list[Node]:
        return [self.expression, *([self.reduction.body] if self.reduction else [])]

    @property
    def reads(self) -> list[Tensor]:
        return _tensors(*self.trees)

    @property
    def writes(self) -> list[Tensor]:
        return [self.out]

    @property
    def is_pointwise(self) -> bool:
        return not self.reduction and not any(each.coordinates for each in self.reads)

    @property
    def is_copy(self) -> bool:
        """Say whether it moves bits and does not look at them, which works for any dtype."""
        source = self.expression
        is_plain = isinstance(source, Tensor) and source.fill is None
        return is_plain and self.reads[0].buffer.dtype == self.out.buffer.dtype

    def changed(self, change: Change) -> Self:
        reduction = self.reduction and replace(
            self.reduction, body=_with_tensors(self.reduction.body, change)
        )
        expression = _with_tensors(self.expression, change)
        return replace(self, out=change(self.out), expression=expression, reduction=reduction)


@dataclass(frozen=True, eq=False)
class Stock:
    """This is one node that stock IREE compiles, as an ONNX model of its own, on dense tensors."""

    name: str
    nodes: tuple[str, ...]
    model: bytes
    reads: list[Tensor]
    writes: list[Tensor]
    # Why convgen does not generate it.
    reason: str

    def changed(self, change: Change) -> Self:
        reads, writes = (list(map(change, each)) for each in (self.reads, self.writes))
        return replace(self, reads=reads, writes=writes)


@dataclass(frozen=True, eq=False)
class Chain:
    """On a CPU, these layers run band by band, and the tensors between them stay in a core's cache.

    Each layer keeps its whole tensors, and its problem is that of the rows that one call covers.
    """

    layers: tuple[Layer, ...]
    bands: Bands
    # The place of the depthwise layer among them.
    depthwise: int | None

    @property
    def window(self) -> Layer | None:
        return None if self.depthwise is None else self.layers[self.depthwise]

    @property
    def name(self) -> str:
        return self.layers[0].name

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(node for layer in self.layers for node in layer.nodes)

    @property
    def between(self) -> list[Buffer]:
        return [layer.out.buffer for layer in self.layers[:-1]]

    @property
    def reads(self) -> list[Tensor]:
        return [x for layer in self.layers for x in layer.reads if x.buffer not in self.between]

    @property
    def writes(self) -> list[Tensor]:
        return self.layers[-1].writes

    def changed(self, change: Change) -> Self:
        return replace(self, layers=tuple(layer.changed(change) for layer in self.layers))


Step = Layer | Loop | Stock | Chain


@dataclass(frozen=True)
class Graph:
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    steps: list[Step]
    sizes: Sizes


def buffers(tensors: Iterable[Tensor]) -> list[Buffer]:
    return list(dict.fromkeys(each.buffer for each in tensors))


def without_dead(steps: list[Step]) -> list[Step]:
    """Drop the steps that no output depends on."""

    def live() -> Iterator[Step]:
        wanted = set[Buffer]()
        for step in reversed(steps):
            if any(each.is_port or each in wanted for each in buffers(step.writes)):
                wanted.update(buffers(step.reads))
                yield step

    return list(live())[::-1]

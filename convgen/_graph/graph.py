"""A network as the model's operators, and the steps that implement them in the order they run.

An importer emits loops, abstract products and regions. The layout pass turns each product into
a layer, and the chain pass groups some layers into chains.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

from convgen._graph.attention import Attention
from convgen._graph.bands import Bands
from convgen._graph.expressions import leaves, with_leaves
from convgen._graph.origins import Origin
from convgen._graph.products import Convolution, MatMul
from convgen._graph.sizes import Sizes
from convgen._graph.tensor import GraphBuffer, GraphTensor, Shape, Strided
from convgen._problem import Problem
from convgen._problem.dtypes import itemsize
from convgen._problem.expression.tree import Call, Node
from convgen._problem.formula import Size
from convgen._support.errors import ProblemError

Change = Callable[[GraphTensor], GraphTensor]
Rewrite = Callable[[Node], Node]


@dataclass(frozen=True, eq=False)
class Layer:
    """A convolution or a GEMM that a kernel computes, on tensors shaped as its problem's operands.

    The fuse pass gathers the elementwise work that follows in `expression`, in which "y" is the
    product, and then moves that into the problem's epilogue.
    """

    name: str
    nodes: tuple[str, ...]
    problem: Problem
    # The problem's dynamic extents, as formulas of the network's.
    extents: Shape
    operands: tuple[GraphTensor, ...]
    out: GraphTensor
    expression: Node = "y"

    @cached_property
    def reads(self) -> list[GraphTensor]:
        fused = (leaf for leaf in leaves(self.expression) if isinstance(leaf, GraphTensor))
        return [*self.operands, *fused]

    @property
    def writes(self) -> list[GraphTensor]:
        return [self.out]

    @property
    def has_constant_weights(self) -> bool:
        return self.operands[1].buffer.values is not None

    def changed(self, change: Change) -> Self:
        operands = tuple(map(change, self.operands))
        expression = with_leaves(self.expression, change, GraphTensor)
        return replace(self, operands=operands, out=change(self.out), expression=expression)


@dataclass(frozen=True)
class Reduction:
    """The part of a loop that combines `body` over further axes, whose lengths are `extents`.

    `op` is "add", "multiply", "maximum" or "minimum". With an `index` it is an argmax: the body is
    an integer, the op is "maximum", and the result is the least index at which the body is
    greatest.

    Where the number of terms is data, `counts` gives it for each axis, and the extents are upper
    bounds. A count does not vary along the reduced axes.
    """

    op: str
    extents: Shape
    body: Node
    index: Node | None = None
    counts: tuple[Node, ...] = ()

    @property
    def trees(self) -> list[Node]:
        return [self.body, *filter(None, [self.index]), *self.counts]

    def rewritten(self, rewrite: Rewrite) -> Self:
        index, counts = self.index and rewrite(self.index), tuple(map(rewrite, self.counts))
        return replace(self, body=rewrite(self.body), index=index, counts=counts)


@dataclass(frozen=True)
class Sweep:
    """The part of a loop that visits its last axis in order, which is of one of four kinds.

    - "prefix" stores the running total by `op` of the expression. Its argument is the first total.
    - "scatter" stores the expression at the indices that are its arguments, one for each coordinate
      of `out`. With an `op`, it combines it with what is there.
    - "sort" keeps the greatest values of an integer expression, in falling order, each with its
      argument, the index, which breaks ties. `out` has two coordinates: 0 for the values or 1 for
      the indices, and the place in the order.
    - "normalise" reduces the row by each word of `op` in turn, and then stores the expression. Each
      such statistic has two arguments: its terms, and its value as an expression of their `Total`.

    `counts` is empty, or has the length of the last axis where that is data.
    """

    kind: str
    op: str
    arguments: tuple[Node, ...]
    counts: tuple[Node, ...] = ()

    @property
    def trees(self) -> list[Node]:
        return [*self.arguments, *self.counts]

    def statistics(self, length: Size) -> list[tuple[Reduction, Node]]:
        """Return each reduction along a row of this length, with the expression of its value."""
        parts = zip(self.op.split(), self.arguments[::2], self.arguments[1::2], strict=True)
        return [(Reduction(op, (length,), terms), final) for op, terms, final in parts]

    def rewritten(self, rewrite: Rewrite) -> Self:
        arguments, counts = (tuple(map(rewrite, trees)) for trees in (self.arguments, self.counts))
        return replace(self, arguments=arguments, counts=counts)


@dataclass(frozen=True, eq=False)
class Loop:
    """A step that computes each element of `out` as an expression, where `Total` is the reduction.

    Every operator but a convolution or a matrix product is made of loops.
    """

    name: str
    nodes: tuple[str, ...]
    out: GraphTensor
    expression: Node
    reduction: Reduction | None = None
    sweep: Sweep | None = None

    @property
    def trees(self) -> list[Node]:
        inner = self.reduction or self.sweep
        return [self.expression, *(inner.trees if inner else [])]

    @property
    def counts(self) -> tuple[Node, ...]:
        return inner.counts if (inner := self.reduction or self.sweep) else ()

    @cached_property
    def leaves(self) -> list[Strided]:
        return list(dict.fromkeys(leaf for tree in self.trees for leaf in leaves(tree)))

    @cached_property
    def reads(self) -> list[GraphTensor]:
        return [leaf for leaf in self.leaves if isinstance(leaf, GraphTensor)]

    @property
    def writes(self) -> list[GraphTensor]:
        return [self.out]

    @property
    def is_pointwise(self) -> bool:
        return not (self.reduction or self.sweep) and all(tensor.is_plain for tensor in self.reads)

    @property
    def is_copy(self) -> bool:
        """Say whether it only moves bits from one view to another, with no conversion."""
        source = self.expression
        is_plain = isinstance(source, GraphTensor) and source.is_plain and not self.sweep
        return is_plain and self.reads[0].buffer.dtype == self.out.buffer.dtype

    @property
    def is_lookup(self) -> bool:
        """Say whether it only maps bytes to bytes through a table."""
        match self.expression:
            case Call("take", (GraphTensor() as table, _)) if table.is_byte_table:
                are_bytes = all(itemsize(x.buffer.dtype) == 1 for x in (self.out, *self.reads))
                return are_bytes and not (self.reduction or self.sweep)
        return False

    @property
    def kind(self) -> str:
        if self.sweep:
            return self.sweep.kind
        return "copy" if self.is_copy else "reduction" if self.reduction else "loop"

    def rewritten(self, rewrite: Rewrite) -> Self:
        """Return the loop with each of its trees rewritten."""
        reduction = self.reduction and self.reduction.rewritten(rewrite)
        sweep = self.sweep and self.sweep.rewritten(rewrite)
        return replace(self, expression=rewrite(self.expression), reduction=reduction, sweep=sweep)

    def changed(self, change: Change) -> Self:
        loop = self.rewritten(lambda tree: with_leaves(tree, change, GraphTensor))
        return replace(loop, out=change(self.out))


@dataclass(frozen=True, eq=False)
class Task:
    """Steps that run for `count` rounds, with the size variable `variable` counting from 0.

    With a `condition`, which is an i64, it ends early before a round in which that is 0.
    """

    variable: int
    count: Size
    steps: list[Any]
    condition: GraphTensor | None = None


@dataclass(frozen=True, eq=False)
class Region:
    """A step that repeats other steps. Its tasks are independent, and a CPU gives each a thread.

    `writes` has the tensors that outlive it. All else that its steps write is their own.
    """

    name: str
    nodes: tuple[str, ...]
    tasks: tuple[Task, ...]
    writes: list[GraphTensor]

    kind = "region"

    @property
    def steps(self) -> list[Any]:
        return [step for task in self.tasks for step in task.steps]

    @cached_property
    def reads(self) -> list[GraphTensor]:
        written = {x.buffer for step in self.steps for x in step.writes}
        private = written.difference(buffers(self.writes))
        read = [x for step in self.steps for x in step.reads if x.buffer not in private]
        return read + [task.condition for task in self.tasks if task.condition]

    def with_steps(self, change: Callable[[list[Any]], list[Any]]) -> Self:
        tasks = tuple(replace(task, steps=change(task.steps)) for task in self.tasks)
        return replace(self, tasks=tasks)

    def changed(self, change: Change) -> Self:
        region = self.with_steps(lambda steps: [step.changed(change) for step in steps])
        tasks = (replace(t, condition=t.condition and change(t.condition)) for t in region.tasks)
        return replace(region, tasks=tuple(tasks), writes=list(map(change, self.writes)))


@dataclass(frozen=True, eq=False)
class Chain:
    """Layers that a CPU runs band by band, so that the tensors between them stay in cache.

    Each layer keeps its whole tensors, but its problem covers only the rows of one kernel call.
    """

    layers: tuple[Layer, ...]
    bands: Bands
    # The index of the depthwise layer in `layers`, if there is one.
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
    def between(self) -> list[GraphBuffer]:
        return [layer.out.buffer for layer in self.layers[:-1]]

    @property
    def reads(self) -> list[GraphTensor]:
        return [x for layer in self.layers for x in layer.reads if x.buffer not in self.between]

    @property
    def writes(self) -> list[GraphTensor]:
        return self.layers[-1].writes

    def changed(self, change: Change) -> Self:
        return replace(self, layers=tuple(layer.changed(change) for layer in self.layers))


# A step's `nodes` has the `node_label` of each operator that it implements. Its `name` is that of
# one of them, which the layout pass makes unique.
Step = Layer | Loop | Region | Chain | Attention
# Before the layout pass, abstract products stand in the place of layers.
AnyStep = Step | Convolution | MatMul
_Step = TypeVar("_Step", bound=AnyStep)


class NamedValue(NamedTuple):
    """An operator's input or output. The dtype is empty if it is absent or is not a tensor."""

    name: str
    dtype: str = ""
    shape: Shape = ()


@dataclass(frozen=True)
class Operator:
    """A node of the model, as the model wrote it. Its attributes are spelled as text."""

    name: str
    kind: str
    inputs: tuple[NamedValue, ...]
    outputs: tuple[NamedValue, ...]
    attributes: Mapping[str, str]


@dataclass(frozen=True)
class Graph:
    inputs: dict[str, GraphTensor]
    outputs: dict[str, GraphTensor]
    # Each is an `AnyStep`, and from the layout pass on a `Step`.
    steps: list[Any]
    sizes: Sizes
    operators: tuple[Operator, ...] = ()
    origins: Mapping[GraphTensor, Origin] = field(default_factory=dict)
    # The dtype in which layers multiply floats, or None for the model's own.
    arithmetic: str | None = None
    # The name of the last pass that has run, or "model" before the first.
    stage: str = "model"
    # Whether it draws random numbers. Its last input is then their key, which the runtime supplies.
    is_random: bool = False
    # By the buffer of its result, each attention that a CPU can run as one step.
    attentions: Mapping[GraphBuffer, Attention] = field(default_factory=dict)

    @property
    def all_steps(self) -> list[Any]:
        return list(flattened(self.steps))


def node_label(name: str, kind: str) -> str:
    """Return the words by which steps and error messages refer to an operator."""
    return f"{kind} {name!r}"


@contextlib.contextmanager
def naming_errors(step: AnyStep) -> Iterator[None]:
    """Make a `ProblemError` in this context name the step's operator, unless it already does."""
    try:
        yield
    except ProblemError as error:
        if step.nodes[-1] in str(error):
            raise
        raise ProblemError(f"{step.nodes[-1]} cannot be read: {error}") from error


def buffers(tensors: Iterable[GraphTensor]) -> list[GraphBuffer]:
    return list(dict.fromkeys(tensor.buffer for tensor in tensors))


def without_dead(steps: list[_Step]) -> list[_Step]:
    """Drop the steps that no output depends on."""
    live, wanted = [], set[GraphBuffer]()
    for step in reversed(steps):
        if any(_is_kept(buffer) or buffer in wanted for buffer in buffers(step.writes)):
            wanted.update(buffers(step.reads))
            live.append(step)
    return live[::-1]


def _is_kept(buffer: GraphBuffer) -> bool:
    return buffer.is_port or buffer.is_carried or buffer.variable is not None


def flattened(steps: Iterable[Any]) -> Iterator[Any]:
    """Yield the steps, and after each region those within it."""
    for step in steps:
        yield step
        yield from flattened(step.steps) if isinstance(step, Region) else ()


def throughout(change: Callable[[list[Any]], list[Any]], steps: list[Any]) -> list[Any]:
    """Apply a pass to the steps of each region, the innermost first, and then to `steps`."""
    inner = functools.partial(throughout, change)
    return change([s.with_steps(inner) if isinstance(s, Region) else s for s in steps])

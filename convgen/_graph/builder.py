"""Builds a graph from operations on tensors. Every importer goes through it."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from convgen._graph import evaluation
from convgen._graph.expressions import (
    Fault,
    Total,
    Untyped,
    arithmetic,
    build,
    identity,
    leaves,
    type_of,
    typed,
    with_leaves,
)
from convgen._graph.graph import AnyStep, Graph, Loop, Operator, Reduction, Sweep, node_label
from convgen._graph.origins import Concatenated, Origin
from convgen._graph.products import Convolution, MatMul
from convgen._graph.sizes import Sizes
from convgen._graph.tensor import GraphBuffer, GraphTensor, Shape, are_fixed, inverse
from convgen._graph.terms import Term, as_term
from convgen._problem.dtypes import STORED
from convgen._problem.expression.tree import Call, Node
from convgen._problem.formula import Size, largest
from convgen._problem.host import Array
from convgen._support.errors import ProblemError, Unsupported

# A tensor, or an array for a constant whose elements are known.
Value = GraphTensor | Array
# The floats that are computed in f32, and that an epilogue can store.
FLOATS = ("f32", "f16", "bf16")
# The limit on the weights in a model's file, and separately on the constants computed from them.
MAX_WEIGHT_BYTES = 2**32
# The limit on one tensor, which is the same as for a kernel's operands.
MAX_ELEMENTS = 2**46
# A constant of at most so many elements may be a shape, a list of axes or a scalar, which reading
# needs, so it is evaluated at once. A larger one is left to the fold pass.
SMALL_ELEMENTS = 64
DTYPE_NAMES = {dtype: name for name, dtype in STORED.items() if name != "f4e2m1"}


def dtype_of(value: Value | Term) -> str:
    if isinstance(value, GraphTensor | Term):
        return value.dtype
    if value.dtype not in DTYPE_NAMES:
        raise Unsupported(f"it has a tensor of {value.dtype}")
    return DTYPE_NAMES[value.dtype]


def constant(array: Array) -> GraphTensor:
    """Return an array as a tensor that is dense in C order."""
    buffer = GraphBuffer(
        dtype_of(array), array.size, values=np.ascontiguousarray(array).reshape(-1)
    )
    return GraphTensor.dense(buffer, array.shape, buffer.dtype)


def as_tensor(value: Value) -> GraphTensor:
    if isinstance(value, GraphTensor):
        return value
    # An array that NumPy has broadcast is stored once.
    distinct = value[(*(slice(None if stride else 1) for stride in value.strides), ...)]
    return constant(distinct).broadcast(value.shape)


class Builder:
    """The steps of a graph under construction, which are added for one operator after another.

    `arithmetic` is the dtype that layers multiply, or None for the model's own. `strict` rules out
    Winograd for the products that are added.
    """

    def __init__(self, arithmetic: str | None, strict: bool = False) -> None:
        self.arithmetic, self.strict = arithmetic, strict
        self.operators: list[Operator] = []
        self.steps: list[AnyStep] = []
        self.sizes = Sizes()
        # The name and the kind of the operator whose steps are being added.
        self.node = "", ""
        # The `name` and the `nodes` that the next steps get.
        self.label: tuple[str, tuple[str, ...]] = "", ("",)
        # Whether large constants are left unevaluated. A pass turns this off.
        self.defers = True
        # Results that a later operator may use again, by a key that describes them.
        self.reusable: dict[Hashable, GraphTensor] = {}
        # An array is keyed by its id, so it is kept alive beside its origin.
        self._origins: dict[object, tuple[Value, Origin]] = {}
        self._constant_writers: dict[GraphBuffer, Sequence[AnyStep]] = {}
        self._constant_bytes = 0
        # Inside a branch, whether the call takes that branch.
        self._taken: Term | None = None
        # The number of the round of each region that is being built, the outermost first.
        self.rounds: list[Size] = []
        # The input that keys the random numbers, once one is drawn, and the streams drawn from it.
        self.random_key: GraphTensor | None = None
        self.random_streams = 0

    def graph(self, inputs: dict[str, GraphTensor], outputs: dict[str, GraphTensor]) -> Graph:
        """Return the model's graph, on which no pass has run."""
        origins = {x: origin for x, origin in self._origins.values() if isinstance(x, GraphTensor)}
        operators = tuple(self.operators)
        if self.random_key:
            name = next(n for i in itertools.count() if (n := "_" * i + "key") not in inputs)
            inputs = inputs | {name: self.random_key}
        parts = self.steps, self.sizes, operators, origins, self.arithmetic
        return Graph(inputs, outputs, *parts, is_random=bool(self.random_key))

    def begin(self, name: str, kind: str) -> None:
        """Attribute the steps and the size requirements that follow to this operator."""
        self.node, self.sizes.asker = (name, kind), node_label(name, kind)
        self.label = name, (self.sizes.asker,)

    def remember(self, value: Value, origin: Origin) -> None:
        """Record how a value was made, so that a pass can merge that work into a product."""
        self._origins[_key(value)] = value, replace(origin, nodes=self.label[1])

    def origin(self, value: Value) -> Origin | None:
        return self._origins.get(_key(value), (0, None))[1]

    def empty(
        self, shape: Sequence[Size], dtype: str, order: Sequence[int] = (), stored: str = ""
    ) -> GraphTensor:
        """Return a tensor in a new buffer, whose dtype is `stored` if that is given."""
        return GraphTensor.dense(
            GraphBuffer(stored or dtype, math.prod(shape)), shape, dtype, order
        )

    def reserve(self, nbytes: int) -> None:
        """Count the bytes of a computed constant towards the model's limit, before it is made."""
        self._constant_bytes += nbytes
        if self._constant_bytes > MAX_WEIGHT_BYTES:
            raise ProblemError(f"The model's computed constants pass {MAX_WEIGHT_BYTES:,} bytes.")

    def add(self, out: GraphTensor, *steps: Loop | Convolution | MatMul) -> GraphTensor:
        """Add all the steps that write the buffer of `out`, which may make it a constant."""
        buffer, (name, nodes) = out.buffer, self.label
        writers = [replace(step, name=name, nodes=nodes) for step in steps if step.out.size != 0]
        if (
            buffer.is_temporary
            and not buffer.is_carried
            and are_fixed(buffer.size)
            and all(map(evaluation.can_fold, writers))
        ):
            self.reserve(largest(buffer.nbytes))
            self._add_constant(out, writers)
        else:
            self.steps += writers
        return out

    def _add_constant(self, out: GraphTensor, writers: Sequence[AnyStep]) -> None:
        self._constant_writers[out.buffer] = writers
        if self.defers and largest(out.buffer.size) > SMALL_ELEMENTS:
            out.buffer.is_deferred = True
            self.steps += writers
        else:
            evaluation.evaluate_constants([out.buffer], self._constant_writers)

    def evaluated(self, value: Any) -> Any:
        """Return a tensor as an array if it is a constant or empty, and anything else as it is.

        A constant is evaluated now, however large, with all the constants that it depends on.
        """
        if not isinstance(value, GraphTensor) or not are_fixed(*value.shape):
            return value
        if value.size != 0 and not evaluation.is_constant(value):
            return value
        shape = _checked_constant_shape(value)
        if value.size == 0:
            return np.empty(shape, STORED[value.dtype])
        evaluation.evaluate_constants([value.buffer], self._constant_writers)
        with np.errstate(over="ignore"):
            return np.broadcast_to(value.values.astype(STORED[value.dtype], copy=False), shape)

    def settled(self, value: Any) -> Any:
        """Return what `evaluated` does, except that a large unevaluated constant stays a tensor.

        That tensor is dense in C order, as `as_tensor` would make it of the array. The steps that
        read a constant thus get the same code, whether it is evaluated now or by the fold pass.
        """
        is_pending = isinstance(value, GraphTensor) and value.buffer.values is None
        if not (is_pending and evaluation.is_constant(value) and value.size > SMALL_ELEMENTS):
            return self.evaluated(value)
        axes = zip(_checked_constant_shape(value), value.strides, strict=True)
        distinct = replace(value, shape=tuple(length if stride else 1 for length, stride in axes))
        if distinct.is_whole and distinct.is_dense and value.buffer.dtype == value.dtype:
            return value
        out = self.empty(distinct.shape, value.dtype)
        self._add_constant(out, [Loop(*self.label, out, distinct)])
        return self.settled(out.broadcast(value.shape))

    def computed(self, tree: Node) -> Array:
        """Evaluate an expression that reads only constants."""
        read = [leaf.buffer for leaf in leaves(tree) if isinstance(leaf, GraphTensor)]
        evaluation.evaluate_constants(read, self._constant_writers)
        return evaluation.computed(tree)

    def assign(self, out: GraphTensor, expression: Node) -> GraphTensor:
        return self.add(out, loop(out, expression))

    def output(self, source: GraphTensor) -> GraphTensor:
        """Copy a tensor to a new output of the network, which is dense in C order."""
        buffer = GraphBuffer(source.dtype, source.size, is_port=True)
        return self.assign(GraphTensor.dense(buffer, source.shape, source.dtype), source)

    def dense(self, value: Value, order: Sequence[int] = (), stored: str = "") -> GraphTensor:
        """Return a value as a whole buffer of dtype `stored`, with its axes in this order."""
        stored, order = stored or dtype_of(value), order or range(len(value.shape))
        if not isinstance(value, GraphTensor):
            laid = constant(value.transpose(order).astype(STORED[stored], copy=False))
            return replace(laid.permuted(inverse(order)), dtype=dtype_of(value))
        if value.is_whole and value.permuted(order).is_dense and value.buffer.dtype == stored:
            return value
        return self.assign(self.empty(value.shape, value.dtype, order, stored), value)

    def reshape(self, value: Value, shape: Sequence[Size]) -> Any:
        """Return a view in the new shape, of a copy if the value's strides allow none."""
        if value.size != math.prod(shape):
            self.sizes.require_equal(value.size, math.prod(shape))
        if not isinstance(value, GraphTensor) and are_fixed(*shape):
            return value.reshape(shape)
        x = as_tensor(value)
        if x.size != 0 and (viewed := x.reshaped(shape)):
            return viewed
        x = self.dense(x, _order_for_reshape(x, shape), x.buffer.dtype)
        return x.reshaped(shape) or GraphTensor.dense(x.buffer, shape, x.dtype)

    def common_shape(self, *shapes: Sequence[Size]) -> Shape:
        """Return the shape that these broadcast to. A dynamic axis is never broadcast."""
        common: list[Size] = []
        for lengths in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
            first, *others = [n for n in lengths if n != 1] or [1]
            for other in others:
                self.sizes.require_equal(first, other)
            common.append(first)
        return tuple(reversed(common))

    def term(self, text: str, dtype: str = "", /, **operands: Any) -> Term:
        """Parse an expression of values, terms, numbers and sizes, which are broadcast together.

        Without a `dtype`, the term has the dtype of the first operand whose arithmetic type is the
        result's: f16 + f16 is computed in f32, and is an f16.
        """
        trees = {name: _tree(operand) for name, operand in operands.items()}
        shaped = [operand for operand in operands.values() if not isinstance(operand, Untyped)]
        shape = self.common_shape(*(operand.shape for operand in shaped))
        default = arithmetic(dtype or (dtype_of(shaped[0]) if shaped else "f32"))
        tree = typed(build(text, trees, default), default)
        result = type_of(tree)
        dtype = dtype or next((t for t in map(dtype_of, shaped) if arithmetic(t) == result), result)
        tree = with_leaves(tree, lambda leaf: leaf.transformed(lambda x: x.broadcast(shape)))
        return Term(shape, dtype, tree).cast(dtype)

    def stored(self, term: Term, order: Sequence[int] = (), storage: str = "") -> GraphTensor:
        """Compute a term into a new buffer, by default laid out as the largest tensor it reads."""
        out = self.empty(term.shape, term.dtype, order or term.order, storage)
        return self.assign(out, term.tree)

    def elementwise(self, text: str, dtype: str = "", /, **operands: Any) -> Any:
        """Parse an expression as `term` does, and compute it into a new buffer.

        Without a `dtype`, a float result is stored in the network's `arithmetic` dtype if its
        largest operand is, so that activations stay narrow between layers.
        """
        term = self.term(text, dtype, **operands)
        storage = leader.buffer.dtype if (leader := term.leader) and not dtype else ""
        is_narrowed = term.dtype in FLOATS and storage == self.arithmetic
        return self.settled(self.stored(term, storage=storage * is_narrowed))

    def combine(
        self,
        out: GraphTensor,
        op: str,
        terms: Term,
        final: str = "y",
        /,
        index: Term | None = None,
        counts: Sequence[Term] = (),
        **operands: Any,
    ) -> GraphTensor:
        """Reduce `terms` over the axes that it has beyond those of `out`.

        `Reduction` describes `op`, `index` and `counts`. What is stored is `final`, an expression
        of the reduced value y and of the operands.
        """
        dtype, extents = type_of((index or terms).tree), terms.shape[out.rank :]
        count_trees = tuple(count.broadcast(terms.shape).tree for count in counts)
        index_tree = index.broadcast(terms.shape).tree if index else None
        reduction = (
            None if 0 in extents else Reduction(op, extents, terms.tree, index_tree, count_trees)
        )
        y = Term(out.shape, dtype, Total(dtype) if reduction else identity(op, dtype))
        result = self.term(final, out.dtype, y=y, **operands)
        return self.add(out, loop(out, result.tree, reduction))

    def checked(self, value: Term, holds: Term, need: str) -> Term:
        """Return `value` as a term that fails the call wherever `holds` is false.

        `need` completes the error message "The node needs ...".
        """
        if evaluation.is_constant(holds.tree) and self.computed(holds.tree).all():
            return value
        if self._taken:
            holds = self.term("holds | ~taken", holds=holds, taken=self._taken)
        shape, fault = value.shape, Fault(f"{self.sizes.asker} needs {need}")
        tree = Call("require", (holds.broadcast(shape).tree, value.tree, fault))
        return Term(shape, value.dtype, tree)

    @contextlib.contextmanager
    def branch(self, condition: Term) -> Iterator[None]:
        """Make the checks added in this context fail only calls in which the condition holds."""
        outer = self._taken
        self._taken = self.term("a & b", a=outer, b=condition) if outer else condition
        try:
            yield
        finally:
            self._taken = outer

    @contextlib.contextmanager
    def apart(self, round_: Size | None = None) -> Iterator[list[AnyStep]]:
        """Gather the steps added in this context into a list, as for one round of a region.

        Steps that compute constants still go to the graph, as they run only once.
        """
        outer, reusable, rounds = self.steps, self.reusable, self.rounds
        self.steps = inner = list[AnyStep]()
        self.reusable = dict(reusable)
        self.rounds = rounds if round_ is None else [*rounds, round_]
        try:
            yield inner
        finally:
            self.steps, self.reusable, self.rounds = outer, reusable, rounds
        outer += [step for step in inner if step.writes[0].buffer.is_deferred]
        inner[:] = [step for step in inner if not step.writes[0].buffer.is_deferred]

    def per_channel(self, vector: Value, x: GraphTensor) -> Any:
        """Shape a vector so that it broadcasts along the second axis of `x`."""
        shape = vector.shape or (1,)
        self.sizes.require_equal(shape[0], x.shape[1] if x.rank > 1 else 1)
        return self.reshape(vector, (*shape, *[1] * (x.rank - 1 - len(shape))))

    def concat(self, values: Sequence[Value], axis: int) -> GraphTensor:
        """Concatenate values, reusing any earlier concatenation of the first few (DenseNet)."""
        parts = given = tuple(map(as_tensor, values))
        for count in range(len(parts), 1, -1):
            if known := self.reusable.get((axis, parts[:count])):
                parts = (known, *parts[count:])
                break
        if len(parts) == 1:
            return parts[0]
        shape = list(parts[0].shape)
        for part in parts:
            for other, (a, b) in enumerate(zip(shape, part.shape, strict=True)):
                self.sizes.require_equal(a, a if other == axis else b)
        shape[axis] = sum(part.shape[axis] for part in parts)
        leader = max(parts, key=lambda part: (part.footprint, part.buffer.is_temporary))
        storage = leader.buffer.dtype * (leader.buffer.dtype == self.arithmetic)
        whole, start, copies = self.empty(shape, leader.dtype, leader.order, storage), 0, []
        for part in parts:
            place = whole.sliced(axis, start, part.shape[axis])
            copies.append(loop(place, replace(part, shape=place.shape)))
            start += part.shape[axis]
        self.remember(whole, Concatenated(given, axis))
        return self.reusable.setdefault((axis, given), self.add(whole, *copies))


def loop(
    out: GraphTensor,
    expression: Node,
    reduction: Reduction | None = None,
    sweep: Sweep | None = None,
) -> Loop:
    """Make a loop for `Builder.add`, which names it."""
    return Loop("", (), out, expression, reduction, sweep)


def _checked_constant_shape(x: GraphTensor) -> tuple[int, ...]:
    shape = tuple(map(largest, x.shape))
    if math.prod(max(n, 1) for n in shape) > MAX_ELEMENTS:
        raise ProblemError(f"A constant of shape {shape} has over {MAX_ELEMENTS:,} elements.")
    return shape


def _tree(operand: Any) -> Any:
    """Return an operand as a node. An array of rank 0 becomes a literal, and any other a load."""
    if isinstance(operand, Untyped):
        return operand
    if isinstance(operand, np.ndarray) and not operand.ndim:
        dtype = arithmetic(dtype_of(operand))
        return typed(operand.astype(STORED[dtype]).item(), dtype)
    return as_term(as_tensor(operand) if isinstance(operand, np.ndarray) else operand).tree


def _key(value: Value) -> object:
    return value if isinstance(value, GraphTensor) else id(value)


def _order_for_reshape(x: GraphTensor, shape: Sequence[Size]) -> list[int]:
    """Return a memory order that allows a reshape, and that is otherwise closest to that of `x`."""
    ends = set(itertools.accumulate(shape, lambda a, b: a * b))
    if x.size not in ends:
        return list(range(x.rank))
    groups: list[list[int]] = [[]]
    for axis in range(x.rank):
        groups[-1].append(axis)
        groups += [[]] if math.prod(x.shape[: axis + 1]) in ends else []
    place = inverse(x.order)
    groups.sort(key=lambda group: min((place[a] for a in group if x.strides[a]), default=-1))
    return [axis for group in groups for axis in group]


def checked_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ProblemError(f"The axis {axis} is not one of {rank}.")
    return axis % rank

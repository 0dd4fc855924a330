"""Computes a loop's expression at one point, on a CPU's vectors or a GPU's scalars."""

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from convgen._codegen.ir.control import branch, when
from convgen._codegen.ir.value import Index, Value, equal, maximum, minimum, negate, select, within
from convgen._codegen.loops.emit.arithmetic import (
    Arithmetic,
    any_lane,
    number,
    resized,
    stored_type,
    value_type,
)
from convgen._codegen.loops.nest import Parameter
from convgen._codegen.mlir.extents import live
from convgen._graph.expressions import Number, Total, arithmetic, result_type, typed_operand
from convgen._graph.tensor import GraphTensor, Ramp, Strided, index_dtype
from convgen._problem.dtypes import is_float
from convgen._problem.expression.tree import Call, Node, evaluate

# The index and the stride of each of a tensor's coordinates, which are axes indexed by data.
Steps = Sequence[tuple[Value, Index]]
# The network's status, in which a failed check records its fault. It is a nest's last parameter.
_STATUS = GraphTensor((), (), 0, Parameter(-1, "i32"), "i32")  # type: ignore[arg-type]


class _Typed(NamedTuple):
    """An operand and its arithmetic dtype: an IR value, a number, or a tensor to be indexed."""

    value: Any
    dtype: str


class Elements(ABC):
    """The elements of a loop's tensors at `point`, which has an index for each axis in scope.

    A value that is the same in all lanes stays a scalar for as long as it can.
    """

    # The lanes of a vector, or nothing for a scalar.
    shape: tuple[int, ...] = ()
    # The lanes that are in use, or None for all.
    mask: Value | None = None

    def __init__(self, arithmetic: Arithmetic, point: Sequence[Index]) -> None:
        self.arithmetic, self.point = arithmetic, point

    def index(self, strided: Strided) -> Any:
        """Return the index of each lane, as a scalar if all lanes have the same."""
        return self.first(strided)

    @abstractmethod
    def load(self, tensor: GraphTensor, steps: Steps = (), inside: Value | None = None) -> Value:
        """Load elements in their stored type. Only the lanes in the mask `inside` are read."""

    @abstractmethod
    def store(self, tensor: GraphTensor, value: Value, steps: Steps = ()) -> None:
        """Store elements that are in their stored type."""

    def first(self, strided: Strided) -> Any:
        """Return the index of the first lane."""
        steps = zip(self.point, strided.strides, strict=False)
        return sum(at * live(stride) for at, stride in steps if at != 0) + live(strided.offset)

    def computed(self, tree: Node, totals: Sequence[Value] = ()) -> Value:
        return self.evaluated(tree, totals).broadcast(*self.shape)

    def evaluated(self, tree: Node, totals: Sequence[Value] = ()) -> Value:
        """Compute an expression, as a scalar if all lanes share it."""

        def leaf(node: Any) -> _Typed:
            dtype = arithmetic(node.dtype)
            if isinstance(node, Number):
                return _Typed(node.value, dtype)
            if isinstance(node, Total):
                return _Typed(totals[node.number], dtype)
            if isinstance(node, Ramp):
                return _Typed(self._ramp(node), dtype)
            return _Typed(node if node.coordinates else self.read(node), dtype)

        return _value(evaluate(tree, leaf, self._call))

    def result(self, out: GraphTensor, tree: Node, totals: Sequence[Value] = ()) -> Value:
        """Compute an expression in `out`'s stored type. Copied elements keep their exact bits."""
        match tree:
            case GraphTensor(dtype=out.dtype, fill=None) as source:
                stored = self.load(source)
            case Call("take", (GraphTensor(dtype=out.dtype, fill=None) as source, *indices)):
                at = (self.evaluated(index, totals) for index in indices)
                stored = self.load(source, self.clamped(source, at))
            case Call(op, (GraphTensor() as source,)) if op.startswith("reinterpret"):
                stored = self.load(source).convert("bitcast", stored_type(out.dtype))
            case _:
                stored = self.arithmetic.encoded(self.computed(tree, totals), out.dtype)
        return stored.broadcast(*self.shape)

    def read(self, tensor: GraphTensor, *indices: Value) -> Value:
        """Load elements in their arithmetic type, with an index for each coordinate."""
        decoded = functools.partial(self.arithmetic.decoded, dtype=tensor.dtype)
        if tensor.fill is None:
            value: Value = decoded(self.load(tensor, self.clamped(tensor, indices)))
            return value
        limits = [(self.index(index), size) for index, size in tensor.bounds]
        limits += [(at, size) for at, (size, _) in zip(indices, tensor.coordinates, strict=True)]
        tests = [within(at, _like(live(size), at)) for at, size in limits]
        by_lane = [test for test in tests if isinstance(test, Value) and test.shape]
        shared = [test for test in tests if not (isinstance(test, Value) and test.shape)]
        inside = functools.reduce(operator.and_, by_lane) if by_lane else None
        steps = [(at, live(c.stride)) for at, c in zip(indices, tensor.coordinates, strict=True)]
        fill = number(tensor.fill, arithmetic(tensor.dtype), *self.shape)

        def present() -> list[Value]:
            value = decoded(self.load(tensor, steps, inside)).broadcast(*self.shape)
            return [value if inside is None else select(inside, value, fill)]

        return branch(functools.reduce(operator.and_, shared, True), present, lambda: [fill])[0]

    def write(self, tensor: GraphTensor, value: Value, *indices: Value) -> None:
        stored = self.arithmetic.encoded(value.broadcast(*self.shape), tensor.dtype)
        self.store(tensor, stored, self.clamped(tensor, indices))

    def clamped(self, tensor: GraphTensor, indices: Any) -> Steps:
        """Clamp each index to its coordinate's size, so that data cannot cause a stray access."""
        return [
            (maximum(minimum(at, _like(live(size - 1), at)), 0), live(stride))  # type: ignore[misc]
            for at, (size, stride) in zip(indices, tensor.coordinates, strict=True)
        ]

    def _call(self, op: str, *arguments: _Typed) -> _Typed:
        dtype = arguments[typed_operand(op)].dtype
        if op == "take":
            return _Typed(self.read(arguments[0].value, *map(_value, arguments[1:])), dtype)
        if op == "require":
            self._require(_value(arguments[0]), _value(arguments[2]))
            return arguments[1]
        value = self.arithmetic.call(op, dtype, *(argument.value for argument in arguments))
        return _Typed(value, result_type(op, dtype))

    def _require(self, holds: Value, fault: Value) -> None:
        """Record `fault` if a check fails and no earlier one has.

        The step goes on regardless, with clamped indices.
        """
        fails: Any = negate(holds)
        if fails.shape and self.mask is not None:
            fails &= self.mask
        lone = self.scalar()
        with when(any_lane(fails)), when(equal(lone.load(_STATUS), 0)):
            lone.store(_STATUS, fault)

    def scalar(self) -> "Elements":
        """Return the first lane alone, as a scalar."""
        return self

    def _ramp(self, ramp: Ramp) -> Value:
        if not is_float(ramp.dtype):
            index = self.index(ramp)
            is_fixed = isinstance(index, int)
            return number(index, ramp.dtype) if is_fixed else resized(index, value_type(ramp.dtype))
        whole = resized(self.index(ramp), value_type(index_dtype(ramp.reach)))
        return whole.convert("sitofp", value_type(ramp.dtype))


def _value(typed: _Typed) -> Value:
    return typed.value if isinstance(typed.value, Value) else number(*typed)


def _like(size: Index, other: Index) -> Index:
    """Return a size in the integer type of another index."""
    return resized(size, other.element) if isinstance(other, Value) else size

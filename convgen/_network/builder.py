"""Builds a graph from operations on tensors. Every importer goes through it."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from convgen._errors import ProblemError, Unsupported
from convgen._network.graph import Loop, Reduction, Step, leaves
from convgen._network.sizes import Sizes
from convgen._network.tensor import Buffer, Shape, Strided, Tensor, inverse
from convgen._problem.dtypes import STORED
from convgen._problem.expression.operations import as_number, substitute
from convgen._problem.expression.text import expand, parse
from convgen._problem.expression.tree import PRIMITIVES, Node, evaluate
from convgen._problem.formula import Formula, Size
from convgen._problem.host import Array

# A tensor that each call computes, or a constant.
Value = Tensor | Array
FLOATS = ("f32", "f16", "bf16")
# What a loop can read as a number. It computes in f32.
READABLE = (*FLOATS, "i8", "u8", "i32", "i64", "bool")
# A reduction of more terms than this to each result goes in two steps, so that threads share it.
_LONG_REDUCTION = 1024
_NAMES = {dtype: name for name, dtype in STORED.items()}


def dtype_of(value: Value) -> str:
    if isinstance(value, Tensor):
        return value.dtype
    if value.dtype not in _NAMES:
        raise Unsupported(f"it has a tensor of {value.dtype}")
    return _NAMES[value.dtype]


def constant(array: Array) -> Tensor:
    buffer = Buffer(dtype_of(array), array.size, values=np.ascontiguousarray(array).reshape(-1))
    return Tensor.dense(buffer, array.shape, buffer.dtype)


def as_tensor(value: Value) -> Tensor:
    return value if isinstance(value, Tensor) else constant(value)


def number(size: Size) -> Strided | float:
    """Return a size as an operand of an expression."""
    return Strided((), (), size) if isinstance(size, Formula) else float(size)


class Builder:
    """A builder adds the steps of one node after another, and fuses nothing.

    `arithmetic` is the dtype that layers multiply, if it is not to be the model's own.
    """

    def __init__(self, arithmetic: str | None, strict: bool) -> None:
        self.arithmetic, self.strict = arithmetic, strict
        self.steps: list[Step] = []
        self.sizes = Sizes()
        self._name, self._first = "", 0
        self._nodes: tuple[str, ...] = ()
        self._names = Counter[str]()
        self._joined: dict[tuple[int, tuple[Tensor, ...]], Tensor] = {}
        self._origins: dict[object, tuple[Value, object, tuple[str, ...]]] = {}

    def begin(self, name: str, kind: str) -> None:
        """Make the steps that follow those of this node."""
        self._name, self.sizes.asker = name, f"{kind} {name!r}"
        self._nodes, self._first = (self.sizes.asker,), len(self.steps)

    def take_in(self, value: Value) -> None:
        """Count the node that made a value among those that the next steps stand for."""
        self._nodes = (*self._origins[_key(value)][2], *self._nodes)

    def label(self) -> tuple[str, tuple[str, ...]]:
        """Return a name that no step has yet, and the nodes that the step stands for."""
        name = self._name
        while name in self._names:
            self._names[self._name] += 1
            name = f"{self._name}.{self._names[self._name]}"
        self._names[name] += 0
        return name, self._nodes

    def add_layer(self, make: Callable[[str, tuple[str, ...]], Step]) -> None:
        """Add a layer. It gets its node's name, even if a copy for it has taken that."""
        name, nodes = self.label()
        for place in range(self._first, len(self.steps)):
            if isinstance(step := self.steps[place], Loop) and step.name == self._name:
                self.steps[place], name = replace(step, name=name), self._name
        self.steps.append(make(name, nodes))

    def remember(self, value: Value, origin: object) -> None:
        """Note how a value was made, so that a layer that reads it can take in that work."""
        self._origins[_key(value)] = value, origin, self._nodes

    def origin(self, value: Value) -> object:
        return self._origins.get(_key(value), (0, None))[1]

    def empty(
        self, shape: Sequence[Size], dtype: str, order: Sequence[int] = (), stored: str = ""
    ) -> Tensor:
        return Tensor.dense(Buffer(stored or dtype, math.prod(shape)), shape, dtype, order)

    def assign(self, out: Tensor, expression: Node, reduction: Reduction | None = None) -> Tensor:
        if out.size != 0:
            self.steps.append(Loop(*self.label(), out, expression, reduction))
        return out

    def dense(self, value: Value, order: Sequence[int] = (), stored: str = "") -> Tensor:
        """Return a value alone in a buffer, with its axes in this order and in this dtype."""
        stored, order = stored or dtype_of(value), order or range(len(value.shape))
        if not isinstance(value, Tensor):
            laid = constant(value.transpose(order).astype(STORED[stored], copy=False))
            return replace(laid.permuted(inverse(order)), dtype=dtype_of(value))
        if value.is_whole and value.permuted(order).is_dense and value.buffer.dtype == stored:
            return value
        return self.assign(self.empty(value.shape, value.dtype, order, stored), value)

    def reshape(self, value: Value, shape: Sequence[Size]) -> Any:
        if not isinstance(value, Tensor) and not any(isinstance(n, Formula) for n in shape):
            return value.reshape(shape)
        x = as_tensor(value)
        if x.size != math.prod(shape):
            self.sizes.require_equal(x.size, math.prod(shape))
        if x.size != 0 and (viewed := x.reshaped(shape)):
            return viewed
        x = self.dense(x, _order_for_reshape(x, shape), x.buffer.dtype)
        return x.reshaped(shape) or Tensor.dense(x.buffer, shape, x.dtype)

    def common_shape(self, *shapes: Sequence[Size]) -> Shape:
        """Return the shape that these broadcast to. A dynamic axis is never broadcast."""
        common: list[Size] = []
        for lengths in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
            first, *others = [n for n in lengths if n != 1] or [1]
            for other in others:
                self.sizes.require_equal(first, other)
            common.append(first)
        return tuple(reversed(common))

    def elementwise(self, text: str, dtype: str = "", /, **operands: Any) -> Any:
        """Compute an expression of values and numbers. The result has the first one's dtype."""
        arrays = [each for each in operands.values() if not isinstance(each, float)]
        dtype = dtype or dtype_of(arrays[0])
        if not any(isinstance(each, Strided) for each in arrays):
            return _in_numpy(parse(text), operands).astype(STORED[dtype])
        shape = self.common_shape(*(each.shape for each in arrays))
        tree = self._tree(text, shape, operands)
        return self.assign(self._like(leaves(tree), shape, dtype), tree)

    def divide(self, a: Any, b: Any, dtype: str = "") -> Any:
        """Divide by a tensor, as an expression multiplies by a number's rounded reciprocal."""
        is_number = isinstance(b, float | np.ndarray) and not np.ndim(b)
        if is_number and math.frexp(float(b))[0] != 0.5:
            b = constant(np.asarray(np.float32(b) if isinstance(b, float) else b))
        return self.elementwise("a / b", dtype, a=a, b=b)

    def cast(self, x: Tensor, dtype: str) -> Any:
        if dtype == x.dtype:
            return x
        if dtype not in (*FLOATS, "bool") or x.dtype not in READABLE:
            raise Unsupported(f"it casts {x.dtype} to {dtype}")
        if dtype == "bool":
            return self.elementwise("x != 0", dtype, x=x)
        out = self.empty(x.shape, dtype, x.order)
        out.buffer.rounds = dtype != "f32"
        return self.assign(out, x)

    def per_channel(self, vector: Value, x: Tensor) -> Any:
        """Shape a vector so that it broadcasts along the second axis of `x`."""
        return self.reshape(vector, (vector.size, *[1] * (x.rank - 2)))

    def reduce(
        self, op: str, axes: Sequence[int], body: str = "x", final: str = "y", /, **operands: Any
    ) -> Tensor:
        """Combine `body` along some axes of the operand x, which stay with one element each.

        The result is `final` of the combined y and of n, the count of terms. It is stored in f32.
        """
        x: Tensor = operands["x"]
        count = number(math.prod(x.shape[axis] for axis in axes))
        outer, *inner = [axis for axis in x.order if axis in axes and x.shape[axis] != 1] or [0]
        if inner and self.sizes.typical(math.prod(x.shape[a] for a in axes)) > _LONG_REDUCTION:
            operands = {"x": self._reduce(op, inner, body, "y", count, operands)}
            axes, body = [outer], "x"
        return self._reduce(op, axes, body, final, count, operands)

    def concat(self, values: Sequence[Value], axis: int) -> Tensor:
        """Join values. If the first few were joined before, as in a dense block, that is reused."""
        parts = every = tuple(map(as_tensor, values))
        for count in range(len(parts), 1, -1):
            if known := self._joined.get((axis, parts[:count])):
                parts = (known, *parts[count:])
                break
        if len(parts) == 1:
            return parts[0]
        shape = list(parts[0].shape)
        for part in parts:
            for other, (a, b) in enumerate(zip(shape, part.shape, strict=True)):
                self.sizes.require_equal(a, a if other == axis else b)
        shape[axis] = sum(part.shape[axis] for part in parts)
        whole, start = self._like(parts, shape, parts[0].dtype), 0
        for part in parts:
            place = whole.sliced(axis, start, part.shape[axis])
            self.assign(place, replace(part, shape=place.shape))
            start += part.shape[axis]
        return self._joined.setdefault((axis, every), whole)

    def _reduce(
        self, op: str, axes: Sequence[int], body: str, final: str, n: Any, operands: dict[str, Any]
    ) -> Tensor:
        x: Tensor = operands["x"]
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        out = self.empty(shape, x.dtype, x.order, "f32" if x.dtype in FLOATS else "")
        kept = [axis for axis in range(x.rank) if axis not in axes]
        turned = {
            name: as_tensor(each).broadcast(x.shape).permuted([*kept, *axes])
            for name, each in operands.items()
        }
        extents = turned["x"].shape[len(kept) :]
        reduction = Reduction(op, extents, self._tree(body, turned["x"].shape, turned))
        result = out.permuted(kept)
        self.assign(result, self._tree(final, result.shape, {"n": n}), reduction)
        return out

    def _tree(self, text: str, shape: Sequence[Size], operands: dict[str, Any]) -> Node:
        def leaf(value: Any) -> Node:
            if isinstance(value, np.ndarray) and not value.ndim and dtype_of(value) in FLOATS:
                return float(str(np.float32(value)))
            if isinstance(value, np.ndarray | Tensor):
                value = as_tensor(value)
                if value.buffer.dtype not in READABLE:
                    raise Unsupported(f"it computes in {value.dtype}")
            return value if isinstance(value, float) else value.broadcast(shape)

        return as_number(substitute(parse(text), {k: leaf(v) for k, v in operands.items()}))

    def _like(self, sources: Sequence[Strided], shape: Sequence[Size], dtype: str) -> Tensor:
        """Make a tensor that lies in memory as the largest source does, so that none is turned."""
        tensors = [each for each in sources if isinstance(each, Tensor)]
        if not tensors:
            return self.empty(shape, dtype)
        leader = max(tensors, key=lambda each: (each.footprint, each.buffer.is_temporary))
        is_narrowed = dtype in FLOATS and leader.buffer.dtype == self.arithmetic
        return self.empty(shape, dtype, leader.order, leader.buffer.dtype * is_narrowed)


def _key(value: Value) -> object:
    return value if isinstance(value, Tensor) else id(value)


def _in_numpy(tree: Node, operands: dict[str, Any]) -> Array:
    def leaf(name: str) -> Array:
        return np.asarray(operands[name], np.float64)

    with np.errstate(all="ignore"):
        return np.asarray(evaluate(expand(tree), leaf, lambda op, *of: PRIMITIVES[op](*of)))


def _order_for_reshape(x: Tensor, shape: Sequence[Size]) -> list[int]:
    """Order the axes so that those which a reshape joins are together, and else as they are."""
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

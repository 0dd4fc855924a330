"""The code of one item of a loop on a CPU."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from iree.compiler import ir

from convgen._core.integers import ceil_div
from convgen._cpu.emit.memory import Buffer, all_lanes
from convgen._cpu.emit.tensors import first_lanes
from convgen._ir.control import fold, loop, when
from convgen._ir.value import Index, Value, concatenate, constant, minimum, select
from convgen._mlir.extents import live, live_point
from convgen._network.emit.elements import IDENTITIES, Elements, combine
from convgen._network.graph import Reduction
from convgen._network.loop_nest import CpuLoop, axes_of
from convgen._network.tensor import Strided, Tensor
from convgen._problem.formula import upper_bound

# A long sum is cut into blocks of so many terms, which keeps its error as small as a layer's.
_BLOCK_TERMS = 512
# A reduction of at most so many terms, such as a pooling window, is written out.
_WRITTEN_OUT = 9

Sums = list[Value]


@dataclass(frozen=True)
class Memory:
    buffers: Sequence[Buffer]
    native_f16: bool


class _Vector(Elements):
    """This is `count` elements along an axis, in a vector of `lanes`."""

    def __init__(
        self, memory: Memory, point: Sequence[Index], axis: int, lanes: int, count: Index
    ) -> None:
        super().__init__(point)
        self.shape, self.native_f16 = (lanes,), memory.native_f16
        self.count, self.mask = count, first_lanes(count, lanes)
        self._buffers, self._axis, self._lanes = memory.buffers, axis, lanes

    def index(self, strided: Strided) -> Any:
        if not (stride := strided.strides[self._axis]):
            return self.first(strided)
        return self._ramp(stride) + self.first(strided)

    def load(self, tensor: Tensor, moved: Any, inside: Value | None) -> Value:
        buffer, start = self._buffer(tensor), self.first(tensor)
        stride, mask = tensor.strides[self._axis], self.mask
        if inside is not None:
            mask = inside if mask is None else mask & inside
        if isinstance(moved, Value) and moved.shape:
            mask = all_lanes(self._lanes) if mask is None else mask
            return buffer.gather(start, moved + self._ramp(stride), mask)
        if not stride and inside is None:
            return buffer.scalar(start + moved).broadcast(self._lanes)
        return buffer.load(start + moved, self._lanes, mask, live(stride))

    def store(self, tensor: Tensor, value: Value) -> None:
        stride = live(tensor.strides[self._axis]) if self._lanes > 1 else 1
        self._buffer(tensor).store(value, self.first(tensor), self.mask, stride)

    def store_interleaved(self, tensor: Tensor, values: Sequence[Value]) -> None:
        """Store a vector for each element of a short last axis, as one run."""
        joined = concatenate(values)
        order = [n * self._lanes + lane for lane in range(self._lanes) for n in range(len(values))]
        mask = first_lanes(self.count * len(values), len(order))
        self._buffer(tensor).store(joined.shuffle(order), self.first(tensor), mask)

    def _buffer(self, tensor: Any) -> Buffer:
        return self._buffers[tensor.buffer.number]  # type: ignore[no-any-return]

    def _ramp(self, stride: Any) -> Any:
        return constant(range(self._lanes), ir.IndexType.get()) * live(stride)


def emit_item(plan: CpuLoop, memory: Memory, item: Value) -> None:
    shape = plan.nest.out.shape
    block, chunk = divmod(item, live(plan.chunks))
    outer = axes_of(shape[: plan.axis])
    length, start = live(shape[plan.axis]), chunk * plan.chunk
    end = length if plan.chunks == 1 else minimum(start + plan.chunk, length)
    rows = live(functools.reduce(lambda size, axis: size * axis.size, outer, 1))
    first = block * plan.rows
    for row in loop(first, minimum(first + plan.rows, rows)) if outer else [0]:
        point = list(live_point(outer, row).values())
        if plan.along_reduction:
            for position in loop(start, end):
                _reduce_row(plan, memory, [*point, position])
            continue
        for places in _vectors(start, end, shape[plan.axis], plan.lanes, plan.vectors):
            _compute(plan, memory, [([*point, at], count) for at, count in places])


def _vectors(
    start: Index, end: Index, length: Any, lanes: int, group: int
) -> Iterator[list[tuple[Index, Index]]]:
    """Loop over groups of vectors, then over single ones, then take what is left under a mask."""
    for count in dict.fromkeys((group, 1)):
        width = count * lanes
        stop = end if length % width == 0 else end - (end - start) % width
        for at in loop(start, stop, width):
            yield [(at + number * lanes, lanes) for number in range(count)]
        if length % width == 0:
            return
        start = stop
    with when(start < end):
        yield [(start, end - start)]


def _compute(plan: CpuLoop, memory: Memory, places: list[tuple[list[Index], Index]]) -> None:
    """Compute and store the vectors that start at some points."""
    nest, out = plan.nest, plan.nest.out

    def vectors(*more: Index) -> list[_Vector]:
        return [_Vector(memory, [*at, *more], plan.axis, plan.lanes, n) for at, n in places]

    if plan.axis < out.rank - 1:
        columns = [vectors(column)[0] for column in range(upper_bound(out.shape[-1]))]
        values = [each.result(nest) for each in columns]
        if out.strides[-2:] == (len(columns), 1):
            columns[0].store_interleaved(out, values)
        else:
            for each, value in zip(columns, values, strict=True):
                each.store(out, value)
        return
    totals: Sequence[Value | None] = [None] * len(places)
    if reduction := nest.reduction:
        empty = [vectors()[0].number(IDENTITIES[reduction.op])] * len(places)
        totals = _combined(
            reduction.op,
            reduction.extents,
            empty,
            lambda at: [each.computed(reduction.body) for each in vectors(*at)],
        )
    for each, total in zip(vectors(), totals, strict=True):
        each.store(out, each.result(nest, total))


def _reduce_row(plan: CpuLoop, memory: Memory, point: list[Index]) -> None:
    """Compute one element, with vectors that run along the last axis of its reduction."""
    reduction: Reduction = plan.nest.reduction  # type: ignore[assignment]
    (*outer, length), op, lanes = reduction.extents, reduction.op, plan.lanes
    result = _Vector(memory, point, plan.axis, 1, 1)
    empty = result.number(IDENTITIES[op]).extract(0).broadcast(lanes)

    def term(at: Sequence[Index], count: Index = lanes) -> Value:
        vector = _Vector(memory, [*point, *at], len(point) + len(outer), lanes, count)
        value = vector.computed(reduction.body)
        return value if vector.mask is None else select(vector.mask, value, empty)

    def row(at: Sequence[Index]) -> Sums:
        width = plan.vectors * lanes
        whole, rest = divmod(length, width)
        parts = _combined(
            op,
            [whole],
            [empty] * plan.vectors,
            lambda n: [term([*at, n[0] * width + v * lanes]) for v in range(plan.vectors)],
        )
        if rest != 0:
            first, left = live(whole * width), live(rest)
            parts += _combined(
                op,
                [ceil_div(rest, lanes)],
                [empty],
                lambda n: [term([*at, first + n[0] * lanes], minimum(left - n[0] * lanes, lanes))],
            )
        return [functools.reduce(functools.partial(combine, op), parts)]

    (total,) = _combined(op, outer, [empty], row)
    while (half := total.shape[0] // 2) >= 1:
        total = combine(op, total.shuffle(range(half)), total.shuffle(range(half, 2 * half)))
    result.store(plan.nest.out, result.result(plan.nest, total))


def _combined(
    op: str, extents: Sequence[Any], empty: Sums, terms: Callable[[Sequence[Index]], Sums]
) -> Sums:
    """Combine the terms at every point of some axes. Each axis has sums of its own."""
    if not extents:
        return terms([])
    (extent, *inner), count = extents, live(extents[0])

    def add(totals: Sequence[Value], more: Sums) -> Sums:
        return [combine(op, *pair) for pair in zip(totals, more, strict=True)]

    def at(position: Index) -> Sums:
        return _combined(op, inner, empty, lambda rest: terms([position, *rest]))

    def over(start: Index, stop: Index) -> Sums:
        return fold(start, stop, empty, lambda position, *totals: add(totals, at(position)))

    def add_block(number: Value, *totals: Value) -> Sums:
        start = number * _BLOCK_TERMS
        return add(totals, over(start, minimum(start + _BLOCK_TERMS, count)))

    points = functools.reduce(lambda a, b: a * b, extents)
    if isinstance(points, int) and isinstance(extent, int) and points <= _WRITTEN_OUT:
        return functools.reduce(add, map(at, range(extent))) if extent else list(empty)
    if op == "add" and upper_bound(extent) > _BLOCK_TERMS:
        return fold(0, live(ceil_div(extent, _BLOCK_TERMS)), empty, add_block)
    return over(0, count)

"""A loop's loads and stores on a CPU."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from iree.compiler import ir

from convgen._codegen.cpu.emit.memory import Buffer, all_lanes
from convgen._codegen.cpu.emit.tensors import first_lanes
from convgen._codegen.ir.build import create
from convgen._codegen.ir.value import Index, Value, concatenate, constant, index
from convgen._codegen.loops.emit.arithmetic import Arithmetic, resized, value_type
from convgen._codegen.loops.emit.cpu_tables import look_up, shuffled_lanes
from convgen._codegen.loops.emit.elements import Elements, Steps
from convgen._codegen.mlir.extents import live
from convgen._graph.tensor import GraphTensor, Strided, index_dtype


@dataclass(frozen=True)
class LoopBuffers:
    buffers: Sequence[Buffer]
    arithmetic: Arithmetic


class Scalar(Elements):
    def __init__(self, memory: LoopBuffers, point: Sequence[Index]) -> None:
        super().__init__(memory.arithmetic, point)
        self._memory = memory

    def load(self, tensor: GraphTensor, steps: Steps = (), inside: Value | None = None) -> Value:
        return self._buffer(tensor).scalar(self._start(tensor, steps))

    def store(self, tensor: GraphTensor, value: Value, steps: Steps = ()) -> None:
        start = index(self._start(tensor, steps))
        create("memref.store", value, self._buffer(tensor).memref, start)

    def _buffer(self, tensor: Any) -> Buffer:
        return self._memory.buffers[tensor.buffer.number]  # type: ignore[no-any-return]

    def _start(self, tensor: GraphTensor, steps: Steps) -> Any:
        """Return the part of an element's offset that all lanes share."""
        word = ir.IndexType.get()
        shared = (resized(at, word) * stride for at, stride in steps if not at.shape)
        return sum(shared, self.first(tensor))


class Vector(Scalar):
    """`count` elements along an axis, in a vector of `lanes` lanes."""

    def __init__(
        self, memory: LoopBuffers, point: Sequence[Index], axis: int, lanes: int, count: Index
    ) -> None:
        super().__init__(memory, point)
        self.shape, self.count, self.mask = (lanes,), count, first_lanes(count, lanes)
        self._axis, self._lanes = axis, lanes

    def scalar(self) -> Elements:
        return Scalar(self._memory, self.point)

    def index(self, strided: Strided) -> Any:
        if not strided.strides[self._axis]:
            return self.first(strided)
        ramp = self._offsets(strided, ())
        return ramp + resized(self.first(strided), ramp.element)

    def load(self, tensor: GraphTensor, steps: Steps = (), inside: Value | None = None) -> Value:
        buffer, start, lanes = self._buffer(tensor), self._start(tensor, steps), self._lanes
        stride, mask = tensor.strides[self._axis], self.mask
        if inside is not None:
            mask = inside if mask is None else mask & inside
        target = self.arithmetic.target
        if tensor.is_byte_table and steps[0][0].shape == (shuffled_lanes(target),):
            return look_up(buffer, start, resized(steps[0][0], buffer.element), target)
        if any(at.shape for at, _ in steps):
            mask = all_lanes(lanes) if mask is None else mask
            return buffer.gather(start, self._offsets(tensor, steps), mask)
        if not stride and inside is None:
            return buffer.scalar(start)
        if stride == -1 and mask is None:
            return buffer.load(start - (lanes - 1), lanes).shuffle(range(lanes)[::-1])
        return buffer.load(start, lanes, mask, live(stride))

    def store(self, tensor: GraphTensor, value: Value, steps: Steps = ()) -> None:
        buffer, start, lanes = self._buffer(tensor), self._start(tensor, steps), self._lanes
        stride = tensor.strides[self._axis]
        if any(at.shape for at, _ in steps):
            mask = all_lanes(lanes) if self.mask is None else self.mask
            offsets = self._offsets(tensor, steps)
            create("vector.scatter", buffer.memref, index(start), offsets, mask, value)
        elif stride == -1 and self.mask is None:
            buffer.store(value.shuffle(range(lanes)[::-1]), start - (lanes - 1))
        else:
            buffer.store(value, start, self.mask, live(stride))

    def store_interleaved(self, tensor: GraphTensor, values: Sequence[Value]) -> None:
        """Interleave a vector for each element of a short last axis, and store them as one."""
        joined = concatenate(values)
        order = [n * self._lanes + lane for lane in range(self._lanes) for n in range(len(values))]
        mask = first_lanes(self.count * len(values), len(order))
        self._buffer(tensor).store(joined.shuffle(order), self.first(tensor), mask)

    def _offsets(self, strided: Strided, steps: Steps) -> Value:
        """Return each lane's offset from the part of the index that all lanes share."""
        word = value_type(index_dtype(strided.reach))
        by_lane = constant(range(self._lanes), word), live(strided.strides[self._axis])
        parts = [by_lane, *((at, stride) for at, stride in steps if at.shape)]
        terms = (resized(at, word) * resized(stride, word) for at, stride in parts)
        offsets: Value = functools.reduce(operator.add, terms)
        return offsets

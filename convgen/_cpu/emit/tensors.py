"""Views lowered for a CPU: vectors of a tensor along one axis, masked at its bounds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from convgen._core.view import Axes, Axis, Bound, View, coalesce
from convgen._cpu.emit.memory import Buffer
from convgen._ir.build import integer_type
from convgen._ir.control import branch, when
from convgen._ir.value import Condition, Index, Value, constant, index, within
from convgen._mlir.epilogue import apply_epilogue
from convgen._mlir.extents import live_offset, live_stride
from convgen._problem import Epilogue

Point = Mapping[Axis, Index]


_UNIT = Axis("alone", 1)


def lane_ramp(start: Index, steps: Sequence[int]) -> Value:
    """Return `start` plus each of `steps`, as 32-bit lanes."""
    first = index(start).convert("index_cast", integer_type(32))
    return first + constant(steps, integer_type(32))


def first_lanes(count: Index, lanes: int) -> Value | None:
    """Return the mask of the first `count` lanes, or None if that is all of them."""
    if isinstance(count, int) and count >= lanes:
        return None
    return lane_ramp(0, range(lanes)) < index(count).convert("index_cast", integer_type(32))


@dataclass(frozen=True)
class Tensor:
    """A tensor is a buffer seen through a view, `count` elements along an axis at a time."""

    buffer: Buffer
    view: View
    lanes: int
    start: Index = 0
    # Whether aligned stores go past the cache.
    streams: Condition = False
    # If not 0, each load prefetches the line this many elements further on.
    ahead: int = 0

    def coalesced(self, axes: Axes) -> tuple[Self, Axes]:
        (view,), axes = coalesce([self.view], axes)
        return replace(self, view=view), axes

    def bounded_by(self, bounds: tuple[Bound, ...]) -> Self:
        """Keep only these bounds, for accesses that are known to be inside the others."""
        return replace(self, view=replace(self.view, dimensions=bounds))

    def in_steps_of(self, axis: Axis, grain: int) -> Self:
        """Note whether loads are aligned, if they start at multiples of `grain` along `axis`."""
        offset = self.view.offset.substitute(axis, axis.index * grain)
        steps = offset.constant, *(step for each, step in offset.terms if each.extent > 1)
        aligned = not self.view.dynamic_offset.terms and all(
            step % self.lanes == 0 for step in steps
        )
        return replace(self, buffer=replace(self.buffer, aligned=aligned))

    def outside(self) -> Value:
        """Return what a load gives outside the bounds: zero, as the multiply takes it."""
        return self.buffer.outside(self.lanes)

    def offset(self, point: Point) -> Index:
        return self.start + live_offset(self.view, point)

    def holds(self, point: Point, axis: Axis, count: Index) -> Condition:
        """Say whether all the elements are inside."""
        inside: Condition = True
        for bound in self.view.bounds:
            first = bound.index.at(point)
            inside &= within(first, bound.size)
            if bound.index[axis]:
                inside &= within(first + (count - 1) * bound.index[axis], bound.size)
        return inside

    def is_bounded_along(self, axis: Axis) -> bool:
        return any(bound.index[axis] for bound in self.view.bounds)

    def load(self, point: Point, axis: Axis, count: Index) -> Value:
        """Load a vector. Lanes past `count` or outside the bounds hold `outside`."""
        offset, mask = self.offset(point), self.mask(point, axis, count)
        if self.ahead:
            self.buffer.prefetch(offset + self.ahead)
        return self.buffer.load(offset, self.lanes, mask, self.stride(axis))

    def store(self, value: Value, point: Point, axis: Axis, count: Index) -> None:
        offset, stride = self.offset(point), self.stride(axis)
        mask = self.mask(point, axis, count)
        whole = self.streams is not False and mask is None and stride == 1
        branch(
            whole and self.streams & self.buffer.is_aligned(offset, self.lanes),
            lambda: self.buffer.stream(value, offset),
            lambda: self.buffer.store(value, offset, mask, stride),
        )

    def stride(self, axis: Axis) -> Index:
        return live_stride(self.view, axis) if self.view.stride(axis) else 1

    def mask(self, point: Point, axis: Axis, count: Index, inner: Axis = _UNIT) -> Value | None:
        """Mask the elements of an access, which takes all of `inner` at each step of `axis`."""
        places = [(step, i) for step in range(self.lanes) for i in range(inner.extent)]
        across: Condition = True
        first = first_lanes(count * inner.extent, len(places))
        along: Condition = True if first is None else first
        for bound in self.view.bounds:
            slow, fast = bound.index[axis], bound.index[inner]
            if slow or fast:
                ramp = lane_ramp(
                    bound.index.at(point), [step * slow + i * fast for step, i in places]
                )
                along &= within(ramp, bound.size)
            else:
                across &= within(bound.index.at(point), bound.size)
        if (mask := along & across) is True:
            return None
        return (constant(0, integer_type(1)) if mask is False else mask).broadcast(len(places))


@dataclass(frozen=True)
class Result:
    """A result takes finished sums through the epilogue, whose operands are in `buffers`."""

    out: Tensor
    epilogue: Epilogue
    broadcasts: tuple[View, ...]
    buffers: Mapping[str, Buffer]
    dtype: str
    # Whether the sums are integers that must stay exact, even if they come as floats.
    exact: bool = False

    @property
    def lanes(self) -> int:
        return self.out.lanes

    @property
    def view(self) -> View:
        return self.out.view

    def coalesced(self, axes: Axes) -> tuple[Self, Axes]:
        (view, *broadcasts), axes = coalesce([self.view, *self.broadcasts], axes)
        return replace(self, out=replace(self.out, view=view), broadcasts=tuple(broadcasts)), axes

    @property
    def is_cheap(self) -> bool:
        """Say whether the epilogue is short enough to write out once per register."""
        return self.epilogue._is_cheap

    def store(self, sums: Value, point: Point, axis: Axis, count: Index) -> None:
        across = tuple(bound for bound in self.view.bounds if not bound.index[axis])
        along = tuple(bound for bound in self.view.bounds if bound.index[axis])
        out = self.out.bounded_by(along)

        def read(name: str) -> Value:
            buffer, kind = self.buffers[name], self.epilogue._operands[name]
            if kind == "result":
                return replace(out, buffer=buffer).load(point, axis, count)
            view = next(each for each in self.broadcasts if each.tensor == kind)
            if not view.stride(axis):
                return buffer.scalar(view.offset.at(point))
            return Tensor(buffer, view, self.lanes).load(point, axis, count)

        if self.exact:
            sums = sums.convert("fptosi", integer_type(32))
        with when(self.out.bounded_by(across).holds(point, axis, count)):
            out.store(apply_epilogue(self.epilogue, sums, read, self.dtype), point, axis, count)

"""A point that moves through some axes by a fixed stride, with carries and no division."""

from convgen._core.view import Axes, Axis, unflatten
from convgen._gpu.emit.thread import Thread
from convgen._ir import gpu
from convgen._ir.value import Condition, Index, select


class CoordinateIterator:
    """Its digits are registers. The first long axis has no end."""

    def __init__(self, thread: Thread, axes: Axes, start: Index = 0, stride: int = 1) -> None:
        self._axes, self._stride = axes, unflatten(axes, stride)
        self._long = [axis for axis in axes if axis.extent > 1]
        self._digits = gpu.private_memory([len(self._long)], thread.id.type, role="iterator")
        first = unflatten(axes, start)
        for place, axis in enumerate(self._long):
            gpu.store(thread.value(first[axis]), self._digits, place)

    def advance(self, moves: Condition = True) -> dict[Axis, Index]:
        """Where it is. It then moves on."""
        point: dict[Axis, Index] = dict.fromkeys(self._axes, 0)
        carry: Index = 0
        for place, axis in reversed(list(enumerate(self._long))):
            digit = point[axis] = gpu.load(self._digits, place)
            moved = digit + self._stride[axis] + carry
            if place and moved is not digit:
                over = moved >= axis.extent
                moved = select(over, moved - axis.extent, moved)
                carry = over.convert("extui", digit.type)
            gpu.store(select(moves, moved, digit), self._digits, place)
        return point

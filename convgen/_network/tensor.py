"""A network's tensors, as strided views of buffers. Transposes and slices thus move no data."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from convgen._checks import assign
from convgen._problem.dtypes import itemsize
from convgen._problem.formula import Size, largest, upper_bound
from convgen._problem.host import Array

Shape = tuple[Size, ...]


@dataclass(eq=False)
class Buffer:
    """A buffer is flat memory, of which each element is written once in a call."""

    dtype: str
    size: Size
    # Whether it is an input or an output of the network, which the caller owns.
    is_port: bool = False
    # The elements of a constant.
    values: Array | None = None
    # Whether the model asks for the rounding to `dtype`, so that no fusion may skip it.
    rounds: bool = False

    @property
    def is_temporary(self) -> bool:
        return not self.is_port and self.values is None

    @property
    def nbytes(self) -> Size:
        return self.size * itemsize(self.dtype)


@dataclass(frozen=True)
class Strided:
    """This gives each point of a box the index offset + Σ position · stride."""

    shape: Shape
    strides: Shape
    offset: Size

    def __post_init__(self) -> None:
        pairs = zip(self.shape, self.strides, strict=True)
        strides = tuple(0 if n == 1 else stride for n, stride in pairs)
        assign(self, shape=tuple(self.shape), strides=strides)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return math.prod(self.shape)

    @property
    def footprint(self) -> int:
        """Count the distinct elements that a call may have."""
        pairs = zip(self.shape, self.strides, strict=True)
        return math.prod(upper_bound(size) for size, stride in pairs if stride)

    @property
    def order(self) -> tuple[int, ...]:
        """Return the axes as memory has them, the outermost first. Those of no stride stay put."""
        moving = [axis for axis, stride in enumerate(self.strides) if stride]
        by_stride = iter(sorted(moving, key=lambda axis: -_magnitude(self.strides[axis])))
        return tuple(next(by_stride) if axis in moving else axis for axis in range(self.rank))

    @property
    def runs(self) -> list[tuple[Size, Size]]:
        """Return the size and the stride of the fewest axes that walk the same indices."""
        runs: list[tuple[Size, Size]] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if runs and size != 1 and runs[-1][1] == size * stride:
                runs[-1] = runs[-1][0] * size, stride
            elif size != 1:
                runs.append((size, stride))
        return runs

    @property
    def is_dense(self) -> bool:
        """Say whether the elements follow one another in C order."""
        return self.runs in ([], [(self.size, 1)])

    @property
    def pitch(self) -> int | None:
        """Return the distance between the rows along the last axis, if they are evenly spaced."""
        width = self.shape[-1]
        rows = Strided(self.shape[:-1], self.strides[:-1], 0).runs or [(1, width)]
        (_, pitch), is_plain = rows[0], len(rows) == 1 and self.strides[-1] == (width != 1)
        fits = isinstance(pitch, int) and isinstance(width, int) and pitch >= width
        return largest(pitch) if is_plain and fits else None

    def permuted(self, axes: Sequence[int]) -> Self:
        shape, strides = (tuple(each[axis] for axis in axes) for each in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def reshaped(self, shape: Sequence[Size]) -> Self | None:
        """Return the same elements in another shape of that size, unless that needs a copy."""
        runs, strides = self.runs, list[Size]()
        size: Size = 1
        taken: Size = 1
        stride: Size = 0
        for length in reversed(shape):
            if length != 1 and taken == size and runs:
                (size, stride), taken = runs.pop(), 1
            strides.append(stride * taken)
            taken *= length
        if runs or taken != size:
            return None
        return replace(self, shape=tuple(shape), strides=tuple(reversed(strides)))

    def broadcast(self, shape: Sequence[Size]) -> Self:
        strides = (0,) * (len(shape) - self.rank) + self.strides
        return replace(self, shape=tuple(shape), strides=strides)

    def sliced(self, axis: int, start: Size, count: Size, step: int = 1) -> Self:
        shape, strides = list(self.shape), list(self.strides)
        offset = self.offset + start * strides[axis]
        shape[axis], strides[axis] = count, strides[axis] * step
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=offset)

    def transformed(self, change: Callable[[Any], Any]) -> Self | None:
        """Apply a change of axes to every index in it, or return None if one cannot take that."""
        changed: Self | None = change(self)
        return changed


@dataclass(frozen=True)
class Coordinate:
    """A coordinate is `index // divisor`, along an axis of the source that has `size` elements."""

    index: Strided
    size: Size
    divisor: Size = 1
    # What it adds to the offset for each step, beyond the tensor's own strides.
    stride: Size = 0


@dataclass(frozen=True)
class Tensor(Strided):
    """A tensor's index is an offset in its buffer, which may store it narrower than `dtype`.

    Where one of its coordinates is out of range it reads as `fill`. With no fill they are clamped.
    """

    buffer: Buffer
    dtype: str
    coordinates: tuple[Coordinate, ...] = ()
    fill: float | None = None

    @classmethod
    def dense(
        cls, buffer: Buffer, shape: Sequence[Size], dtype: str, order: Sequence[int] | None = None
    ) -> Tensor:
        """View a whole buffer, whose axes lie in memory in this order."""
        strides: list[Size] = [0] * len(shape)
        stride: Size = 1
        for axis in reversed(order or range(len(shape))):
            strides[axis], stride = stride, stride * shape[axis]
        return cls(tuple(shape), tuple(strides), 0, buffer, dtype)

    @property
    def is_whole(self) -> bool:
        """Say whether it meets each element of its buffer once."""
        is_plain = not self.coordinates and self.size == self.buffer.size
        return is_plain and self.permuted(self.order).is_dense

    @property
    def values(self) -> Array:
        """Return a constant's elements, with one along each axis of no stride."""
        assert self.buffer.values is not None
        flat = self.buffer.values[largest(self.offset) :]
        shape = [largest(n) if s else 1 for n, s in zip(self.shape, self.strides, strict=True)]
        strides = [largest(stride) * flat.itemsize for stride in self.strides]
        bits = np.lib.stride_tricks.as_strided(flat.view(f"u{flat.itemsize}"), shape, strides)
        return bits.view(flat.dtype)

    def transformed(self, change: Callable[[Any], Any]) -> Self | None:
        own, *indices = (change(each) for each in (self, *(c.index for c in self.coordinates)))
        if own is None or None in indices:
            return None
        coordinates = (replace(c, index=i) for c, i in zip(self.coordinates, indices, strict=True))
        changed: Self = replace(own, coordinates=tuple(coordinates))
        return changed


@dataclass(frozen=True)
class Fraction(Strided):
    """As a leaf of an expression, this is what index / divisor has beyond a whole number."""

    divisor: Size


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _magnitude(stride: Size) -> int:
    """Return a stride's length in the largest call, or its bound if a tensor is empty there."""
    return abs(largest(stride)) or upper_bound(stride)

"""A network's tensors, as strided views of buffers. Transposes and slices thus move no data."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from convgen._problem.dtypes import itemsize
from convgen._problem.formula import Formula, Size, largest, magnitude, upper_bound
from convgen._problem.host import Array
from convgen._support.checks import assign

Shape = tuple[Size, ...]
# A table has an entry for each value of a byte.
TABLE_ENTRIES = 256


@dataclass(eq=False)
class GraphBuffer:
    """Flat memory. Unless it `is_carried`, it is completely written before any step reads it."""

    dtype: str
    size: Size
    # Whether it is an input or an output of the network, which the caller owns.
    is_port: bool = False
    # The elements of a constant.
    values: Array | None = None
    # Whether fusion must keep the store: the model rounds to `dtype` here, or attention may use it.
    is_pinned: bool = False
    # Whether it is a large constant that steps of the model's graph compute. The fold pass runs
    # those steps and sets `values`, unless the importer has needed the values earlier.
    is_deferred: bool = False
    # Whether a region writes it round by round.
    is_carried: bool = False
    # If its one element is the value of a size variable, that variable's number.
    variable: int | None = None
    # For a constant, a `Loop` that computes it from others. `passes/derive.py` says what for.
    derivation: Any = field(default=None, repr=False)

    @property
    def memory(self) -> Hashable:
        """Return a key that is equal for constants that lie in the same memory."""
        values = self.values
        return self if values is None else (values.__array_interface__["data"][0], values.nbytes)

    @property
    def is_constant(self) -> bool:
        return self.values is not None or self.is_deferred

    @property
    def is_temporary(self) -> bool:
        return not self.is_port and not self.is_constant and self.variable is None

    @property
    def nbytes(self) -> Size:
        return self.size * itemsize(self.dtype)


@dataclass(frozen=True)
class Strided:
    """An affine map from each point of a box to the index offset + Σ position · stride."""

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
        """Return the most distinct elements that it addresses in any call."""
        pairs = zip(self.shape, self.strides, strict=True)
        return math.prod(upper_bound(size) for size, stride in pairs if stride)

    @property
    def reach(self) -> int:
        """Return a bound on every partial sum in the computation of an index, in any call."""
        pairs = zip(self.shape, self.strides, strict=True)
        steps = sum(upper_bound(size) * magnitude(stride) for size, stride in pairs)
        return max([steps + magnitude(self.offset), *map(magnitude, self.shape)])

    @property
    def is_fixed(self) -> bool:
        """Say whether its shape, strides and offset are the same in every call."""
        return are_fixed(*self.shape, *self.strides, self.offset)

    @cached_property
    def order(self) -> tuple[int, ...]:
        """Return the axes in memory order, outermost first. Axes of stride 0 keep their places."""
        moving = [axis for axis, stride in enumerate(self.strides) if stride]
        by_stride = iter(sorted(moving, key=lambda axis: -_magnitude(self.strides[axis])))
        return tuple(next(by_stride) if axis in moving else axis for axis in range(self.rank))

    @property
    def runs(self) -> list[tuple[Size, Size]]:
        """Merge adjacent axes that are contiguous, and return each one's size and stride."""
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

    def _viewed(self, shape: Sequence[Size], strides: Sequence[Size]) -> Self:
        is_same = (tuple(shape), tuple(strides)) == (self.shape, self.strides)
        return self if is_same else replace(self, shape=tuple(shape), strides=tuple(strides))

    def permuted(self, axes: Sequence[int]) -> Self:
        return self._viewed([self.shape[a] for a in axes], [self.strides[a] for a in axes])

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
        return self._viewed(shape, strides[::-1])

    def broadcast(self, shape: Sequence[Size]) -> Self:
        return self._viewed(shape, (0,) * (len(shape) - self.rank) + self.strides)

    def spread(self, places: Sequence[int], rank: int) -> Self:
        """Move its axes to these places among `rank` axes. The other axes have length 1."""
        axes = dict(zip(places, zip(self.shape, self.strides, strict=True), strict=True))
        pairs = [axes.get(place, (1, 0)) for place in range(rank)]
        return self._viewed([size for size, _ in pairs], [stride for _, stride in pairs])

    def split(self, axis: int, blocks: Size, length: Size) -> Self:
        """Split an axis into two: `blocks` blocks, and the `length` elements of a block."""
        stride = self.strides[axis]
        shape = (*self.shape[:axis], blocks, length, *self.shape[axis + 1 :])
        strides = (*self.strides[:axis], stride * length, stride, *self.strides[axis + 1 :])
        return replace(self, shape=shape, strides=strides)

    def flipped(self, axis: int) -> Self:
        return self.sliced(axis, self.shape[axis] - 1, self.shape[axis], -1)

    def sliced(self, axis: int, start: Size, count: Size, step: int = 1) -> Self:
        shape, strides = list(self.shape), list(self.strides)
        offset = self.offset + start * strides[axis]
        shape[axis], strides[axis] = count, strides[axis] * step
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=offset)

    def transformed(self, change: Callable[[Any], Any]) -> Self | None:
        """Apply a change of axes to it and to its bounds. Returns None if `change` does for any."""
        changed: Self | None = change(self)
        return changed


@dataclass(frozen=True)
class Ramp(Strided):
    """A leaf of an expression whose value is the index itself, such as a position or a size."""

    dtype: str


class IndexBound(NamedTuple):
    """A condition for a load: the index `at` must lie in [0, `size`), as a pool's tap must."""

    at: Strided
    size: Size


class Coordinate(NamedTuple):
    """An axis of a tensor that is indexed by data. Each load or store supplies that index."""

    size: Size
    stride: Size


@dataclass(frozen=True)
class GraphTensor(Strided):
    """A strided view of a buffer. The buffer may store a float in another width than `dtype`.

    A load outside one of its `bounds` or `coordinates` gives `fill`. If `fill` is None, an index
    along a coordinate is clamped instead.
    """

    buffer: GraphBuffer
    dtype: str
    bounds: tuple[IndexBound, ...] = ()
    coordinates: tuple[Coordinate, ...] = ()
    fill: float | None = None

    @classmethod
    def dense(
        cls,
        buffer: GraphBuffer,
        shape: Sequence[Size],
        dtype: str,
        order: Sequence[int] | None = None,
    ) -> GraphTensor:
        """View a whole buffer, whose axes lie in memory in this order."""
        strides: list[Size] = [0] * len(shape)
        stride: Size = 1
        for axis in reversed(order or range(len(shape))):
            strides[axis], stride = stride, stride * shape[axis]
        return cls(tuple(shape), tuple(strides), 0, buffer, dtype)

    @property
    def is_number(self) -> bool:
        """Say whether it is a constant with one value throughout."""
        is_uniform = all(
            n == 1 or not step for n, step in zip(self.shape, self.strides, strict=True)
        )
        is_fixed = self.buffer.values is not None and isinstance(self.offset, int)
        return is_uniform and is_fixed and self.is_plain

    @property
    def is_plain(self) -> bool:
        """Say whether its strides alone tell where each element lies."""
        return not self.bounds and not self.coordinates

    @property
    def is_byte_table(self) -> bool:
        """Say whether it is one table of a byte for each byte, which all points index by data."""
        is_table = self.coordinates == ((TABLE_ENTRIES, 1),) and self.fill is None
        return is_table and itemsize(self.buffer.dtype) == 1 and not any(self.strides)

    @cached_property
    def is_whole(self) -> bool:
        """Say whether it views each element of its buffer exactly once, in any order of axes."""
        is_full = self.is_plain and self.size == self.buffer.size
        return is_full and self.permuted(self.order).is_dense

    @property
    def reach(self) -> int:
        taken = sum(upper_bound(size) * magnitude(stride) for size, stride in self.coordinates)
        return max([super().reach + taken, *(bound.at.reach for bound in self.bounds)])

    @property
    def is_fixed(self) -> bool:
        sizes = (*(size for _, size in self.bounds), *(n for c in self.coordinates for n in c))
        indices = (bound.at.is_fixed for bound in self.bounds)
        return super().is_fixed and are_fixed(self.buffer.size, *sizes) and all(indices)

    @property
    def values(self) -> Array:
        """Return a constant's elements as a view, in which each broadcast axis has length 1."""
        assert self.buffer.values is not None
        flat = self.buffer.values[largest(self.offset) :]
        shape = [largest(n) if s else 1 for n, s in zip(self.shape, self.strides, strict=True)]
        strides = [largest(stride) * flat.itemsize for stride in self.strides]
        bits = np.lib.stride_tricks.as_strided(flat.view(f"u{flat.itemsize}"), shape, strides)
        return bits.view(flat.dtype)

    @property
    def array(self) -> Array:
        """Return a constant's elements in its full shape, as a read-only view of its buffer."""
        return np.broadcast_to(self.values, tuple(map(largest, self.shape)))

    def transformed(self, change: Callable[[Any], Any]) -> Self | None:
        changed: Self | None = change(self)
        if changed is None or not self.bounds:
            return changed
        bounds = tuple(IndexBound(change(at), size) for at, size in self.bounds)
        return None if any(at is None for at, _ in bounds) else replace(changed, bounds=bounds)


def are_fixed(*sizes: Size) -> bool:
    return Formula not in map(type, sizes)


def index_dtype(*sizes: Size) -> str:
    """Return the narrowest integer in which indices of up to these sizes can be added."""
    return "i32" if max(map(magnitude, sizes)) < 2**30 else "i64"


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _magnitude(stride: Size) -> int:
    """Return a stride's absolute value in the largest call, or its upper bound if that is zero."""
    return abs(largest(stride)) or upper_bound(stride)

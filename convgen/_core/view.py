"""Views: how the axes of an iteration space index a tensor.

A view is an affine offset and the bounds outside which the tensor reads as zero and takes no
stores. Layouts, sliding windows, transposes and stride phases are all just coefficients.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from convgen._core.integers import ceil_div
from convgen._problem.base import MAX_EXTENT


@dataclass(frozen=True)
class Axis:
    """An axis is one loop of an iteration space, from 0 up to `extent`.

    An axis that grows with a dynamic problem's size has a `rate`, and `extent` is its greatest.
    """

    name: str
    extent: int
    rate: Fraction | int = 0

    def live(self, size: Any) -> Any:
        """Return the extent of a dynamic axis when a call chooses `size`: an int or an IR value."""
        return (size * self.rate.numerator + (self.rate.denominator - 1)) // self.rate.denominator

    @property
    def index(self) -> Affine:
        return Affine(((self, 1),))


Axes = tuple[Axis, ...]


def extent(axes: Iterable[Axis]) -> int:
    return math.prod(axis.extent for axis in axes)


def is_dynamic(axes: Iterable[Axis]) -> bool:
    return any(axis.rate for axis in axes)


def grain(axes: Iterable[Axis]) -> int:
    """Return a number that divides the axes' extent in every call."""
    return math.prod(
        (int(axis.rate) if axis.rate.denominator == 1 else 1) if axis.rate else axis.extent
        for axis in axes
    )


def blocked(name: str, axes: Axes, size: int) -> Axis:
    """Return the axis that counts blocks of `size` of the flat index over `axes`."""
    rate = Fraction(grain(axes), size) if is_dynamic(axes) else 0
    return Axis(name, ceil_div(extent(axes), size), rate)


def unflatten(
    axes: Axes, index: Any, extent_of: Callable[[Axis], Any] = lambda axis: axis.extent
) -> dict[Axis, Any]:
    """Return the point that a flat index names, the last axis varying fastest.

    `index` is an int or an IR value. An index past the end lands past the first long axis' end.
    """
    point: dict[Axis, Any] = dict.fromkeys(axes, 0)
    long = [axis for axis in axes if axis.extent > 1]
    for axis in reversed(long[1:]):
        index, point[axis] = index // extent_of(axis), index % extent_of(axis)
    if long:
        point[long[0]] = index
    return point


def flatten(indices: Sequence[Any], shape: Sequence[int]) -> Any:
    """Return an element's flat index in a C-ordered array, from ints, IR values or `Affine`s."""
    flat: Any = 0
    for index, size in zip(indices, shape, strict=True):
        flat = index + flat * size
    return flat


@dataclass(frozen=True)
class Affine:
    """An affine index is a constant plus a multiple of each of some axes."""

    terms: tuple[tuple[Axis, int], ...] = ()
    constant: int = 0

    def __add__(self, other: Affine | int) -> Affine:
        if isinstance(other, int):
            return Affine(self.terms, self.constant + other)
        terms = dict(self.terms)
        for axis, factor in other.terms:
            terms[axis] = terms.get(axis, 0) + factor
        kept = tuple((axis, factor) for axis, factor in terms.items() if factor)
        return Affine(kept, self.constant + other.constant)

    __radd__ = __add__

    def __mul__(self, scale: int) -> Affine:
        terms = tuple((axis, factor * scale) for axis, factor in self.terms if scale)
        return Affine(terms, self.constant * scale)

    def __sub__(self, other: Affine | int) -> Affine:
        return self + other * -1

    def __getitem__(self, axis: Axis) -> int:
        """Return how far one step along `axis` moves the value."""
        return dict(self.terms).get(axis, 0)

    def at(self, point: Mapping[Axis, Any]) -> Any:
        """Return the value at a point of ints or IR values. Axes that the point omits are at 0."""
        return sum(point.get(axis, 0) * factor for axis, factor in self.terms) + self.constant

    def substitute(self, axis: Axis, value: Affine) -> Affine:
        return self + (value - axis.index) * self[axis]

    @property
    def limits(self) -> tuple[int, int]:
        """Return the least and the greatest value over the iteration space."""
        reaches = [factor * max(axis.extent - 1, 0) for axis, factor in self.terms]
        return (
            self.constant + sum(min(reach, 0) for reach in reaches),
            self.constant + sum(max(reach, 0) for reach in reaches),
        )


@dataclass(frozen=True)
class Bound:
    """A bound is the condition 0 <= index < size."""

    index: Affine
    size: int

    @classmethod
    def of(cls, axis: Axis) -> Bound:
        """Return the bound of a dimension that `axis` indexes whole."""
        return cls(axis.index, axis.extent)

    @property
    def always_holds(self) -> bool:
        least, greatest = self.index.limits
        return least >= 0 and greatest < self.size


@dataclass(frozen=True)
class View:
    """A view says which element of the flat `tensor` each point of an iteration space meets."""

    tensor: str
    offset: Affine
    # One per dimension of the tensor, so that they still hold after an axis is padded or tiled.
    dimensions: tuple[Bound, ...]
    # Strides outside a dynamic dimension shrink with it: `offset` is that at the size
    # `dynamic_max`, and each unit less takes `dynamic_offset` off. Only a GEMM's tensors have any.
    dynamic_offset: Affine = Affine()
    dynamic_max: int = 0

    @classmethod
    def dense(cls, tensor: str, dimensions: Sequence[Bound]) -> View:
        """Return a view of a C-ordered tensor, from how each of its dimensions is indexed."""
        offset = flatten([each.index for each in dimensions], [each.size for each in dimensions])
        for number, each in enumerate(dimensions):
            if is_dynamic(axis for axis, _ in each.index.terms):
                outer, inner = dimensions[:number], dimensions[number + 1 :]
                index = flatten([b.index for b in outer], [b.size for b in outer])
                dynamic_offset = (Affine() + index) * math.prod(b.size for b in inner)
                moving = tuple(term for term in dynamic_offset.terms if term[0].extent > 1)
                return cls(tensor, offset, tuple(dimensions), Affine(moving), each.size)
        return cls(tensor, offset, tuple(dimensions))

    @property
    def bounds(self) -> tuple[Bound, ...]:
        """Return the conditions that some point of the iteration space breaks."""
        return tuple(bound for bound in self.dimensions if not bound.always_holds)

    def stride(self, axis: Axis) -> int:
        return self.offset[axis]

    def substitute(self, axis: Axis, value: Affine) -> View:
        """Replace `axis` by a function of other axes, which tiles, shifts or pads it."""
        dimensions = (Bound(b.index.substitute(axis, value), b.size) for b in self.dimensions)
        offset, dynamic_offset = (
            each.substitute(axis, value) for each in (self.offset, self.dynamic_offset)
        )
        return replace(
            self, offset=offset, dimensions=tuple(dimensions), dynamic_offset=dynamic_offset
        )

    def bounded(self, axis: Axis) -> View:
        """Return the view with a bound at the end of `axis`, so that the axis can be padded."""
        end = Bound.of(axis)
        return self if end in self.dimensions else replace(self, dimensions=(*self.dimensions, end))

    def coalesce(self, outer: Axis, inner: Axis) -> View | None:
        """Merge two axes into `joined(outer, inner)`, if one stride steps through both."""
        even = (
            each[outer] == each[inner] * inner.extent for each in (self.offset, self.dynamic_offset)
        )
        if inner.rate or not all(even):
            return None
        bounds = []
        for bound in self.bounds:
            if bound.index[outer] == 1 and not bound.index[inner]:
                # 0 <= x < W exactly when 0 <= x * C + c < W * C: a padded row is still one run.
                bound = Bound(bound.index * inner.extent + inner.index, bound.size * inner.extent)
            reach = max(bound.size, *map(abs, bound.index.limits))
            if bound.index[outer] != bound.index[inner] * inner.extent or reach > MAX_EXTENT:
                return None
            bounds.append(bound)
        view = replace(self, dimensions=tuple(bounds))
        return view.substitute(outer, Affine()).substitute(inner, joined(outer, inner).index)


def joined(outer: Axis, inner: Axis) -> Axis:
    return Axis(
        f"{outer.name}·{inner.name}", outer.extent * inner.extent, outer.rate * inner.extent
    )


def coalesce(views: Sequence[View], axes: Axes) -> tuple[list[View], Axes]:
    """Rewrite the flat walk over `axes` in the fewest axes, at least one, that `views` allow."""
    views = list(views)
    kept: list[Axis] = []
    for outer in reversed([axis for axis in axes if axis.extent != 1]):
        merged = [new for view in views if kept and (new := view.coalesce(outer, kept[0]))]
        if len(merged) == len(views):
            views, kept[0] = merged, joined(outer, kept[0])
        else:
            kept.insert(0, outer)
    return views, tuple(kept) or (Axis("unit", 1),)

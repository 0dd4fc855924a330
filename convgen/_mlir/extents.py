"""Extents and offsets that depend on the size that a call chooses for a dynamic problem.

Like MLIR's insertion point, that size is ambient while a function is built. Whatever does not
depend on it stays a Python int.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from convgen._core import view
from convgen._core.view import Axes, Axis, View
from convgen._ir.value import Index, Value

_CHOSEN = ContextVar[Index]("chosen")


@contextmanager
def choosing(size: Index) -> Iterator[None]:
    """Make `size` the convolution's batch or the GEMM's m, for what is built within."""
    token = _CHOSEN.set(size)
    try:
        yield
    finally:
        _CHOSEN.reset(token)


def chosen() -> Index:
    return _CHOSEN.get()


def extent_at(axes: Axes, size: Index) -> Index:
    """Return how many points the axes span in a call that chooses `size`."""
    extent: Index = math.prod(axis.live(size) if axis.rate else axis.extent for axis in axes)
    return extent


def live_extent(*axes: Axis) -> Index:
    """Return how many points the axes span in this call."""
    return extent_at(axes, chosen())


def live_point(axes: Axes, index: Index) -> dict[Axis, Index]:
    """Return the point that a flat index names in this call."""
    return named(view.unflatten(axes, index, live_extent))


def named(point: dict[Axis, Index]) -> dict[Axis, Index]:
    """Name a point's values after their axes, where they have no name yet."""
    for axis, value in point.items():
        if isinstance(value, Value) and not value.name:
            value.named(axis.name.replace("·", "."))
    return point


def live_offset(view: View, point: Mapping[Axis, Index]) -> Index:
    """Return a view's offset at a point, in this call."""
    offset: Index = view.offset.at(point)
    if view.dynamic_offset.terms:
        offset -= view.dynamic_offset.at(point) * (view.dynamic_max - chosen())
    return offset


def live_stride(view: View, axis: Axis) -> Index:
    """Return a view's stride along an axis, in this call."""
    stride, lost = view.stride(axis), view.dynamic_offset[axis]
    return stride - lost * (view.dynamic_max - chosen()) if lost else stride

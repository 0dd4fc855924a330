"""Padding, pooling and resizing, as loops."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from convgen._network.builder import Builder, Value, as_tensor, constant
from convgen._network.graph import Reduction
from convgen._network.tensor import Coordinate, Fraction, Strided, Tensor
from convgen._problem.dtypes import STORED
from convgen._problem.expression.operations import apply
from convgen._problem.expression.tree import Node
from convgen._problem.formula import Size, is_never_negative

# For each axis, the elements before and after it.
Pads = Sequence[tuple[Size, Size]]


@dataclass(frozen=True)
class Padded:
    source: Tensor
    pads: Pads
    mode: str


@dataclass(frozen=True)
class Upsampled:
    """Each element of the source is repeated so many times along each axis."""

    source: Tensor
    factors: list[int]


def pad(b: Builder, x: Tensor, pads: Pads, mode: str, fill: Value | None = None) -> Tensor:
    """Pad in one of a convolution's modes, with `fill` in place of zeros. Less than none crops."""
    out = x
    for axis, (before, after) in enumerate(pads):
        start, end = (0 - b.sizes.minimum(each, 0) for each in (before, after))
        b.sizes.require(size := out.shape[axis] - start - end, "an input longer than it crops")
        out = out.sliced(axis, start, size)
        if (counts := (before + start, after + end)) != (0, 0):
            first, last = _borders(b, out, axis, *counts, mode, fill)
            out = b.concat([first, out, last], axis)
    if out != x and (fill is None or (isinstance(fill, np.ndarray) and not fill.any())):
        b.remember(out, Padded(x, pads, mode))
    return out


def _borders(
    b: Builder, x: Tensor, axis: int, before: Size, after: Size, mode: str, fill: Value | None
) -> tuple[Tensor, Tensor]:
    size = x.shape[axis]
    for count in (before, after) * (mode != "zeros"):
        reach = {"reflect": count + 1, "circular": count, "replicate": 1}[mode]
        b.sizes.require(size - reach, "an input longer than its padding")
    if mode == "reflect":
        return x.sliced(axis, before, before, -1), x.sliced(axis, size - 2, after, -1)
    if mode == "circular":
        return x.sliced(axis, size - before, before), x.sliced(axis, 0, after)
    if mode == "zeros":
        value = np.zeros((), STORED[x.dtype]) if fill is None else b.reshape(fill, ())
        x = as_tensor(value).broadcast(x.shape)
    return x.sliced(axis, 0, before, 0), x.sliced(axis, size - 1, after, 0)


def depth_to_space(b: Builder, x: Tensor, side: int, channels_outermost: bool) -> Any:
    """Spread the channels of each pixel over a square of pixels, as a pixel shuffle does."""
    n, wide, h, w = x.shape
    c = wide // side**2
    if channels_outermost:
        turned = b.reshape(x, (n, c, side, side, h, w)).permuted((0, 1, 4, 2, 5, 3))
    else:
        turned = b.reshape(x, (n, side, side, c, h, w)).permuted((0, 3, 4, 1, 5, 2))
    return b.reshape(turned, (n, c, h * side, w * side))


class Window(NamedTuple):
    """A window slides along one axis. It meets some `positions`, and may run past the padding."""

    kernel: int
    stride: int
    dilation: int
    before: Size
    after: Size
    positions: Size


def max_pool(b: Builder, x: Tensor, windows: Sequence[Window]) -> Tensor:
    """Pool over the last axes, one for each window."""
    return _pool(b, x, windows, "maximum", _under(x, windows, -math.inf), "y")


def average_pool(b: Builder, x: Tensor, windows: Sequence[Window], counts_pads: bool) -> Tensor:
    spatial = zip(x.shape[-len(windows) :], windows, strict=True)
    shape = [n + (w.before + w.after) * counts_pads for n, w in spatial]
    counted = [w._replace(before=0) if counts_pads else w for w in windows]
    ones = constant(np.ones((), np.float32)).broadcast(shape)
    terms: Node = float(math.prod(w.kernel for w in windows))
    if (inside := _under(ones, counted, 0.0)).coordinates:
        pooled = _pool(b, ones, counted, "add", inside, "y")
        terms = pooled.broadcast((*x.shape[: -len(windows)], *pooled.shape))
    return _pool(b, x, windows, "add", _under(x, windows, 0.0), apply("divide", "y", terms))


def _pool(
    b: Builder, x: Tensor, windows: Sequence[Window], op: str, body: Tensor, y: Node
) -> Tensor:
    for window in windows:
        b.sizes.require(window.positions - 1, "an input as large as its window")
    out = b.empty(body.shape[: x.rank], x.dtype, x.order, x.buffer.dtype)
    return b.assign(out, y, Reduction(op, body.shape[x.rank :], body))


def _under(x: Tensor, windows: Sequence[Window], fill: float) -> Tensor:
    """View what each position's window covers, along further axes."""
    first = x.rank - len(windows)
    shape = (*x.shape[:first], *(w.positions for w in windows), *(w.kernel for w in windows))
    strides, offset, coordinates = [*x.strides, *[0] * len(windows)], x.offset, []
    for axis, w in enumerate(windows, first):
        steps, tap = [0] * len(shape), axis + len(windows)
        steps[axis], steps[tap] = w.stride, w.dilation
        strides[axis], strides[tap] = x.strides[axis] * w.stride, x.strides[axis] * w.dilation
        offset -= x.strides[axis] * w.before
        last = (w.positions - 1) * w.stride + (w.kernel - 1) * w.dilation - w.before
        if w.before != 0 or not is_never_negative(x.shape[axis] - 1 - last):
            coordinates.append(Coordinate(Strided(shape, (*steps,), 0 - w.before), x.shape[axis]))
    outside = fill if coordinates else None
    return Tensor(shape, (*strides,), offset, x.buffer, x.dtype, (*coordinates,), outside)


class Sampling(NamedTuple):
    """Position p of the `positions` lies at (p · step + start) / divisor in the source."""

    positions: Size
    step: Size
    start: Size
    divisor: Size

    @property
    def repeats(self) -> int:
        """Return how many positions in a row round down to each element, or 0 if that varies."""
        step, start, divisor = self.step, self.start, self.divisor
        if not (isinstance(step, int) and isinstance(start, int) and isinstance(divisor, int)):
            return 0
        return divisor // step if step and not divisor % step and 0 <= start < step else 0


def resize(b: Builder, x: Tensor, samplings: dict[int, Sampling], linear: bool) -> Tensor:
    """Resample some axes. Unless it is `linear`, a position takes the element at or below it."""
    shape = tuple(samplings[a].positions if a in samplings else n for a, n in enumerate(x.shape))
    out = b.empty(shape, x.dtype, x.order, x.buffer.dtype)
    factors = [samplings[a].repeats if a in samplings else 1 for a in range(x.rank)]
    if not linear and all(n * f == m for n, f, m in zip(x.shape, factors, shape, strict=True)):
        split = [each for pair in zip(x.shape, factors, strict=True) for each in pair]
        strides = tuple(each for stride in x.strides for each in (stride, 0))
        b.assign(b.reshape(out, split), replace(x, shape=tuple(split), strides=strides))
        b.remember(out, Upsampled(x, factors))
        return out

    def sample(axes: list[int], picked: tuple[Coordinate, ...]) -> Node:
        if not axes:
            strides = tuple(0 if a in samplings else s for a, s in enumerate(x.strides))
            return replace(x, shape=shape, strides=strides, coordinates=picked)
        (axis, *others), (_, step, start, divisor) = axes, samplings[axes[0]]
        steps = tuple(step * (each == axis) for each in range(x.rank))

        def neighbour(ahead: int) -> Node:
            index = Strided(shape, steps, start + divisor * ahead)
            own = Coordinate(index, x.shape[axis], divisor, x.strides[axis])
            return sample(others, (*picked, own))

        if not linear:
            return neighbour(0)
        share = Fraction(shape, steps, start, divisor)
        lower = apply("multiply", neighbour(0), apply("subtract", 1.0, share))
        return apply("add", lower, apply("multiply", neighbour(1), share))

    return b.assign(out, sample(list(samplings), ()))

"""Pooling: reductions over a window that slides along the last axes."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from convgen._graph.builder import Builder, as_tensor, constant
from convgen._graph.expressions import arithmetic, identity
from convgen._graph.operators.ordering import keys
from convgen._graph.operators.quantisation import bytes_under, dequantise
from convgen._graph.origins import Resampled
from convgen._graph.tensor import GraphTensor, IndexBound, Ramp, Strided, index_dtype
from convgen._graph.terms import Term, as_term
from convgen._problem.dtypes import STORED
from convgen._problem.formula import Size, is_never_negative


class PoolWindow(NamedTuple):
    """A window along one axis. The last of its `positions` may overrun the padding."""

    kernel: int
    stride: int
    dilation: int
    before: Size
    after: Size
    positions: Size


def max_pool(b: Builder, x: GraphTensor, windows: Sequence[PoolWindow]) -> GraphTensor:
    """Pool over the last axes, one for each window. Dequantised bytes are pooled as bytes."""
    if (origin := bytes_under(b, x)) and all(map(_never_empty, windows)):
        pooled = max_pool(b, as_tensor(origin.integers), windows)
        return as_tensor(dequantise(b, pooled, origin.scale, origin.zero_point, dtype=x.dtype))
    lowest = identity("maximum", arithmetic(x.dtype)).value
    return _pool(b, x, windows, "maximum", as_term(under(x, windows, lowest)))


def _never_empty(w: PoolWindow) -> bool:
    """Say whether each position of a window covers some element. None starts past the padding."""
    return w.dilation == 1 and all(is_never_negative(w.kernel - 1 - n) for n in (w.before, w.after))


def max_pool_indices(
    b: Builder, x: GraphTensor, windows: Sequence[PoolWindow], order: Sequence[int]
) -> GraphTensor:
    """Return the flat index of each window's first maximum, for `x` laid out in `order`."""
    covered, taps = under(x, windows, 0), len(windows)
    dtype, row_major = index_dtype(x.size), GraphTensor.dense(x.buffer, x.shape, x.dtype)
    slid = under(row_major, windows, 0)
    index = Term(slid.shape, dtype, Ramp(slid.shape, slid.strides, slid.offset, dtype))
    ranked, inside = keys(b, covered), _inside(x.shape[-taps:], windows, "i32")
    if covered.bounds:  # the padding loses even to an element of −∞
        losing = identity("maximum", ranked.dtype).value, identity("minimum", dtype).value
        ranked, index = (
            b.term("where(inside != 0, x, padding)", inside=inside, x=term, padding=other)
            for term, other in zip((ranked, index), losing, strict=True)
        )
    found = b.empty(covered.shape[: x.rank], dtype, x.order)
    b.combine(found, "maximum", ranked, index=index)
    # The first in the window is the first in row-major order, so any other order comes afterwards.
    wanted, total = GraphTensor.dense(x.buffer, x.shape, x.dtype, order), as_term(found)
    for size, old, new in zip(x.shape, row_major.strides, wanted.strides, strict=True):
        if old != new:
            text = "total + fmod(at / old, size) * (new - old)"
            total = b.term(text, total=total, at=found, size=size, old=old, new=new)
    return b.stored(total.cast("i64"))


def average_pool(
    b: Builder, x: GraphTensor, windows: Sequence[PoolWindow], counts_pads: bool, divisor: int = 0
) -> GraphTensor:
    """Divide each window's sum by `divisor`, or if that is 0 by the elements it covers."""
    spatial = zip(x.shape[-len(windows) :], windows, strict=True)
    shape = [n + (w.before + w.after) * counts_pads for n, w in spatial]
    counted = [w._replace(before=0) if counts_pads else w for w in windows]
    count: Any = divisor or math.prod(w.kernel for w in windows)
    if not divisor and (inside := _inside(shape, counted, arithmetic(x.dtype))).bounds:
        count = b.combine(b.empty(inside.shape[: len(shape)], inside.dtype), "add", as_term(inside))
    out = _pool(b, x, windows, "add", as_term(covered := under(x, windows, 0)), "y / n", n=count)
    if len(windows) == x.rank - 2:
        again = partial(average_pool, windows=windows, counts_pads=counts_pads, divisor=divisor)
        b.remember(out, Resampled(x, again, not divisor and not covered.bounds))
    return out


def norm_pool(b: Builder, x: GraphTensor, windows: Sequence[PoolWindow], p: float) -> GraphTensor:
    powers = b.term("abs(x) ** p", x=under(x, windows, 0), p=p)
    return _pool(b, x, windows, "add", powers, "y ** root", root=1 / p)


def _pool(
    b: Builder,
    x: GraphTensor,
    windows: Sequence[PoolWindow],
    op: str,
    terms: Term,
    final: str = "y",
    **operands: Any,
) -> GraphTensor:
    for window in windows:
        b.sizes.require(window.positions - 1, "an input as large as its window")
    out = b.empty(terms.shape[: x.rank], x.dtype, x.order, x.buffer.dtype)
    return b.combine(out, op, terms, final, **operands)


def _inside(shape: Sequence[Size], windows: Sequence[PoolWindow], dtype: str) -> GraphTensor:
    """Return 1 for each tap of each window that lies inside a tensor of this shape, and else 0."""
    return under(constant(np.ones((), STORED[dtype])).broadcast(shape), windows, 0)


def under(x: GraphTensor, windows: Sequence[PoolWindow], fill: float) -> GraphTensor:
    """View the elements under the windows: the last axes become positions, followed by taps.

    A tap in the padding reads as `fill`.
    """
    first = x.rank - len(windows)
    shape = (*x.shape[:first], *(w.positions for w in windows), *(w.kernel for w in windows))
    strides, offset, bounds = [*x.strides, *[0] * len(windows)], x.offset, []
    for axis, w in enumerate(windows, first):
        steps, tap = [0] * len(shape), axis + len(windows)
        steps[axis], steps[tap] = w.stride, w.dilation
        strides[axis], strides[tap] = x.strides[axis] * w.stride, x.strides[axis] * w.dilation
        offset -= x.strides[axis] * w.before
        last = (w.positions - 1) * w.stride + (w.kernel - 1) * w.dilation - w.before
        if w.before != 0 or not is_never_negative(x.shape[axis] - 1 - last):
            bounds.append(IndexBound(Strided(shape, (*steps,), 0 - w.before), x.shape[axis]))
    outside = fill if bounds else None
    return GraphTensor(shape, (*strides,), offset, x.buffer, x.dtype, (*bounds,), fill=outside)

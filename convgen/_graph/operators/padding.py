"""Padding, and the rearrangement of channels into pixels."""

from typing import Any

import numpy as np

from convgen._graph.builder import Builder, Value, as_tensor
from convgen._graph.origins import Padded, Pads
from convgen._graph.tensor import GraphTensor
from convgen._problem.dtypes import STORED
from convgen._problem.formula import Size


def pad(
    b: Builder, x: GraphTensor, pads: Pads, mode: str, fill: Value | None = None
) -> GraphTensor:
    """Pad in one of a convolution's modes, with `fill` in place of zeros. Negative pads crop."""
    out = x
    for axis, (before, after) in enumerate(pads):
        start, end = (0 - b.sizes.minimum(amount, 0) for amount in (before, after))
        size = out.shape[axis] - start - end
        if mode == "zeros" and isinstance(size, int) and size < 0:  # It crops into the padding.
            start, end, size, before, after = 0, 0, 0, 0, out.shape[axis] + before + after
        for length in size, size + before + start + after + end:
            b.sizes.require(length, "an input longer than it crops")
        out = out.sliced(axis, start, size)
        if (counts := (before + start, after + end)) != (0, 0):
            first, last = _borders(b, out, axis, *counts, mode, fill)
            out = b.concat([first, out, last], axis)
    if out != x and (fill is None or (isinstance(fill, np.ndarray) and fill.size == 1)):
        b.remember(
            out, Padded(x, pads, mode, fill.item() if fill is not None and mode == "zeros" else 0)
        )
    return out


def _borders(
    b: Builder, x: GraphTensor, axis: int, before: Size, after: Size, mode: str, fill: Value | None
) -> tuple[GraphTensor, GraphTensor]:
    """Return the views to concatenate before and after `x` along an axis."""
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


def depth_to_space(b: Builder, x: GraphTensor, side: int, channels_outermost: bool) -> Any:
    """Spread the channels of each pixel over a square of pixels, as a pixel shuffle does."""
    n, wide, h, w = x.shape
    c = wide // side**2
    if channels_outermost:
        turned = b.reshape(x, (n, c, side, side, h, w)).permuted((0, 1, 4, 2, 5, 3))
    else:
        turned = b.reshape(x, (n, side, side, c, h, w)).permuted((0, 3, 4, 1, 5, 2))
    return b.reshape(turned, (n, c, h * side, w * side))

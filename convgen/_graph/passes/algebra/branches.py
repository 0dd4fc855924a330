"""Merges parallel branches on one input into one convolution, as RepVGG does for deployment."""

import numpy as np

from convgen._graph.builder import constant
from convgen._graph.graph import AnyStep, Loop
from convgen._graph.passes.algebra.forms import Rewriter, ScaledTensor, is_f32, is_moderate
from convgen._graph.products import Convolution, Geometry
from convgen._graph.tensor import GraphTensor
from convgen._problem.expression.tree import Call
from convgen._problem.host import Array


def merge(r: Rewriter, step: AnyStep) -> bool:
    """Rewrite conv(x) + conv(x), or conv(x) + x, if one window holds the other's taps."""
    match step:
        case Loop(expression=Call("add", (GraphTensor() as left, GraphTensor() as right))):
            if not (step.is_pointwise and is_f32(step.out) and step.out.rank > 2):
                return False
        case _:
            return False
    pair = r.scaled(left), r.scaled(right)
    for wide, narrow in pair, pair[::-1]:
        conv = r.private_convolution(wide.source)
        if conv and left != right and (added := _within(r, conv, narrow)) is not None:
            if not (is_moderate(conv.weight.values) and is_moderate(added)):
                return False
            weight = _times(conv.weight.array, wide.scale) + _times(added, narrow.scale)
            merged = r.private_convolution(narrow.source)
            nodes = conv.nodes + wide.nodes + (merged.nodes if merged else ()) + narrow.nodes
            r.b.label = conv.name, tuple(dict.fromkeys(nodes + step.nodes))
            y = r.convolve(conv, conv.data, constant(weight.astype(np.float32)))
            r.finish(step.out, y, np.ones(1), wide.shift + narrow.shift)
            return True
    return False


def _times(weight: Array, scale: Array) -> Array:
    return weight * scale.reshape(-1, *[1] * (weight.ndim - 1))


def _within(r: Rewriter, conv: Convolution, branch: ScaledTensor) -> Array | None:
    """Return the weights with which `conv` would compute a branch's source, if there are any."""
    geometry, weights = conv.geometry, np.zeros_like(conv.weight.array, np.float32)
    (filters, width, *kernel), rank = weights.shape, weights.ndim - 2
    if branch.source == conv.data:
        taps = np.tile(np.eye(width), (geometry.groups, 1)).reshape(-1, width, *[1] * rank)
        window = Geometry([1] * rank, [(0, 0)] * rank, [1] * rank, geometry.groups)
    elif (other := r.private_convolution(branch.source)) and other.data == conv.data:
        taps, window = other.weight.array, other.geometry
    else:
        return None
    if (*window.stride, window.groups) != (*geometry.stride, geometry.groups):
        return None
    places = []
    for axis, count in enumerate(taps.shape[2:]):
        first, rest = divmod(
            geometry.padding[axis][0] - window.padding[axis][0], geometry.dilation[axis]
        )
        is_aligned = not rest and (count == 1 or window.dilation[axis] == geometry.dilation[axis])
        if not (is_aligned and 0 <= first <= kernel[axis] - count):
            return None
        places.append(slice(first, first + count))
    if len(taps) != filters or branch.source.shape != conv.out.shape:
        return None
    weights[:, :, *places] = taps
    return weights

"""Lowers the operators that only move elements. Most of them become views."""

import math
from typing import Any

import numpy as np

from convgen._core.integers import ceil_div
from convgen._errors import ProblemError, Unsupported
from convgen._network import spatial
from convgen._network.builder import Builder, checked_axis, constant, dtype_of
from convgen._network.onnx.node import Node, Symbolic, lowers
from convgen._network.sizes import quotient
from convgen._network.tensor import Strided
from convgen._problem.formula import Formula, Size

_PADDING_MODES = {
    "constant": "zeros",
    "reflect": "reflect",
    "edge": "replicate",
    "wrap": "circular",
}


@lowers("Identity")
def _identity(b: Builder, node: Node) -> Any:
    return node.inputs[0]


@lowers("Dropout")
def _dropout(b: Builder, node: Node) -> Any:
    if node.is_random:
        raise Unsupported("it is in training mode")
    return node.inputs[0], constant(np.array(True)).broadcast(node.inputs[0].shape)


@lowers("Reshape")
def _reshape(b: Builder, node: Node) -> Any:
    x, keeps = node.tensor(0), not node.get("allowzero")
    shape = [x.shape[axis] if n == 0 and keeps else n for axis, n in enumerate(node.known(1))]
    if any(isinstance(n, int) and n < -1 for n in shape) or shape.count(-1) > 1:
        raise ProblemError(f"{shape} is not a shape.")
    if -1 in shape:
        shape[shape.index(-1)] = quotient(x.size, math.prod(n for n in shape if n != -1))
    return b.reshape(x, shape)


@lowers("Flatten")
def _flatten(b: Builder, node: Node) -> Any:
    x, axis = node.tensor(0), node["axis"]
    return b.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@lowers("Squeeze")
def _squeeze(b: Builder, node: Node) -> Any:
    x = node.tensor(0)
    if (axes := node.known(1, "axes")) is None:
        axes = [axis for axis, size in enumerate(x.shape) if size == 1 or not _is_not_one(b, size)]
    for axis in (dropped := {checked_axis(axis, x.rank) for axis in axes}):
        b.sizes.require_equal(x.shape[axis], 1)
    return x.permuted([axis for axis in range(x.rank) if axis not in dropped])


def _is_not_one(b: Builder, size: Size) -> bool:
    return size == 0 or b.sizes.holds(size - 2)


@lowers("Unsqueeze")
def _unsqueeze(b: Builder, node: Node) -> Any:
    x, axes = node.tensor(0), node.known(1, "axes")
    shape = list(x.shape)
    for axis in sorted(checked_axis(axis, x.rank + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return b.reshape(x, shape)


@lowers("Transpose")
def _transpose(b: Builder, node: Node) -> Any:
    x = node.tensor(0)
    if sorted(axes := node.get("perm") or range(x.rank)[::-1]) != list(range(x.rank)):
        raise ProblemError(f"{axes} is not an order of {x.rank} axes.")
    return x.permuted(axes)


@lowers("Expand")
def _expand(b: Builder, node: Node) -> Any:
    x = node.tensor(0)
    return x.broadcast(b.common_shape(x.shape, _shape(b, node.known(1))))


@lowers("ConstantOfShape")
def _constant_of_shape(b: Builder, node: Node) -> Any:
    value = np.float32(0) if node.get("value") is None else node["value"].numpy()
    return constant(np.reshape(value, ())).broadcast(_shape(b, node.known(0)))


def _shape(b: Builder, sizes: list[Size]) -> list[Size]:
    for size in sizes:
        b.sizes.require(size, "a shape with no negative axis")
    return sizes


@lowers("Range")
def _range(b: Builder, node: Node) -> Any:
    (start,), (limit,), (step,) = map(node.known, range(3))
    dtype = next(each.dtype for each in node.inputs if isinstance(each, Symbolic))
    if not all(isinstance(n, int | Formula) for n in (start, limit)) or not isinstance(step, int):
        raise Unsupported("it does not count in whole numbers")
    count = b.sizes.maximum(ceil_div((limit - start) * (1 if step > 0 else -1), abs(step)), 0)
    return b.assign(b.empty([count], dtype), Strided((count,), (step,), start))


@lowers("Tile")
def _tile(b: Builder, node: Node) -> Any:
    x, repeats = node.tensor(0), _shape(b, node.known(1))
    pairs = list(zip(repeats, x.shape, strict=True))
    spaced = b.reshape(x, [each for _, size in pairs for each in (1, size)])
    return b.reshape(spaced.broadcast(sum(pairs, ())), [count * size for count, size in pairs])


@lowers("Slice")
def _slice(b: Builder, node: Node) -> Any:
    x, starts, ends, sizes = node.tensor(0), node.known(1), node.known(2), b.sizes
    axes, steps = node.known(3, default=range(len(starts))), node.known(4, default=[1] * len(ends))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        length, back = x.shape[axis := checked_axis(axis, x.rank)], step < 0
        start, end = (n if sizes.holds(n) else n + length for n in (start, end))
        start = sizes.minimum(sizes.maximum(start, 0), length - back)
        end = sizes.minimum(sizes.maximum(end, -back), length - back)
        count = sizes.maximum(ceil_div(start - end if back else end - start, abs(step)), 0)
        x = x.sliced(axis, start, count, step)
    return x


@lowers("Gather")
def _gather(b: Builder, node: Node) -> Any:
    x, indices = node.tensor(0), node.known(1)
    if len(indices) != 1:
        raise Unsupported("it picks several elements")
    axis = node.axis(x.rank)
    index = indices[0] if b.sizes.holds(indices[0]) else indices[0] + x.shape[axis]
    for room in index, x.shape[axis] - 1 - index:
        b.sizes.require(room, "an index within its input")
    shape = (*x.shape[:axis], *node.inputs[1].shape, *x.shape[axis + 1 :])
    return b.reshape(x.sliced(axis, index, 1), shape)


@lowers("Split")
def _split(b: Builder, node: Node) -> Any:
    x, count = node.tensor(0), len(node.raw.outputs)
    length, parts = x.shape[axis := node.axis(x.rank)], []
    piece = ceil_div(length, count)
    sizes = _shape(
        b, node.known(1, "split") or [piece] * (count - 1) + [length - piece * (count - 1)]
    )
    b.sizes.require_equal(sum(sizes), length)
    for number, size in enumerate(sizes):
        parts.append(x.sliced(axis, sum(sizes[:number]), size))
    return parts


@lowers("Concat")
def _concat(b: Builder, node: Node) -> Any:
    values = list(map(node.value, range(len(node.inputs))))
    if len(set(map(dtype_of, values))) > 1:
        raise ProblemError("Its inputs differ in dtype.")
    return b.concat(values, node.axis(len(values[0].shape)))


@lowers("Pad")
def _pad(b: Builder, node: Node) -> Any:
    x, amounts = node.tensor(0), node.known(1)
    axes, pads = node.known(3, default=range(x.rank)), [(0, 0)] * x.rank
    for axis, *pair in zip(axes, amounts[: len(axes)], amounts[len(axes) :], strict=True):
        pads[checked_axis(axis, x.rank)] = tuple(pair)
    mode = _PADDING_MODES[node["mode"]]
    return spatial.pad(b, x, pads, mode, node.value(2) if mode == "zeros" else None)


@lowers("DepthToSpace")
def _depth_to_space(b: Builder, node: Node) -> Any:
    return spatial.depth_to_space(b, node.tensor(0), node["blocksize"], node["mode"] == "CRD")


@lowers("SpaceToDepth")
def _space_to_depth(b: Builder, node: Node) -> Any:
    x, side = node.tensor(0), node["blocksize"]
    n, c, h, w = x.shape
    order = (0, 1, 3, 5, 2, 4) if node.get("mode") == "CRD" else (0, 3, 5, 1, 2, 4)
    turned = b.reshape(x, (n, c, h // side, side, w // side, side)).permuted(order)
    return b.reshape(turned, (n, c * side**2, h // side, w // side))

"""Lowers pooling over windows and boxes, and the operators that undo a window."""

import math
from typing import Any

import numpy as np

from convgen._frontends.onnx.node import OnnxNode
from convgen._frontends.onnx.operators.layers import windows
from convgen._frontends.onnx.operators.movement import checked_shape
from convgen._frontends.onnx.operators.quantisation import real, requantised
from convgen._frontends.registry import lowers
from convgen._graph.builder import Builder, as_tensor, constant
from convgen._graph.operators import indexing, pooling, sampling
from convgen._graph.operators.pooling import PoolWindow
from convgen._graph.tensor import GraphTensor, inverse
from convgen._graph.terms import Term, positions, take
from convgen._problem.dtypes import STORED
from convgen._support.errors import ProblemError, Unsupported


def _pooled(b: Builder, node: OnnxNode) -> tuple[GraphTensor, list[PoolWindow]]:
    x = node.tensor(0, least_rank=3)
    return x, windows(b, node, x.shape[2:], node.integers("kernel_shape", x.rank - 2, 1))


@lowers("onnx", "MaxPool")
def _max_pool(b: Builder, node: OnnxNode) -> Any:
    x, sliding = _pooled(b, node)
    out = pooling.max_pool(b, x, sliding)
    if not node.wants(1):
        return out
    spatial = range(2, x.rank)[:: -1 if node["storage_order"] else 1]
    return [out, pooling.max_pool_indices(b, x, sliding, [0, 1, *spatial])]


@lowers("onnx", "AveragePool", "convgen.AveragePool")
def _average_pool(b: Builder, node: OnnxNode) -> Any:
    counts_pads, divisor = bool(node.get("count_include_pad")), node.get("divisor", 0)
    x, sliding = _pooled(b, node)
    if counts_pads and node.get("ceil_mode") and any(window.dilation > 1 for window in sliding):
        raise Unsupported("runtimes differ on what a dilated window counts past the padding")
    return pooling.average_pool(b, x, sliding, counts_pads, divisor)


@lowers("onnx", "com.microsoft.QLinearAveragePool")
def _quantised_average_pool(b: Builder, node: OnnxNode) -> Any:
    x = as_tensor(real(b, node, 0))
    order = [0, x.rank - 1, *range(1, x.rank - 1)] if node.get("channels_last") else range(x.rank)
    x = x.permuted(order)
    sliding = windows(b, node, x.shape[2:], node.integers("kernel_shape", x.rank - 2, 1))
    pooled = pooling.average_pool(b, x, sliding, bool(node.get("count_include_pad")), 0)
    return requantised(b, node, pooled.permuted(inverse(order)), 3)


@lowers("onnx", "LpPool")
def _norm_pool(b: Builder, node: OnnxNode) -> Any:
    if node["p"] < 1:
        raise ProblemError(f"p={node['p']} must be at least 1.")
    return pooling.norm_pool(b, *_pooled(b, node), node["p"])


@lowers("onnx", "MaxUnpool")
def _unpool(b: Builder, node: OnnxNode) -> Any:
    rank = (x := node.tensor(0, least_rank=3)).rank - 2
    kernel, strides = node.integers("kernel_shape", rank, 1), node.integers("strides", rank, 1, 1)
    pads = node.integers("pads", 2 * rank, 0, 0)
    axes = zip(x.shape[2:], strides, kernel, pads[:rank], pads[rank:], strict=True)
    size = [(n - 1) * stride + taps - before - after for n, stride, taps, before, after in axes]
    shape = checked_shape(b, node.known(2, default=[*x.shape[:2], *size]))
    zeros = constant(np.zeros((), STORED[x.dtype])).broadcast([math.prod(shape)])
    index = indexing.checked_indices(b, node.tensor(1), zeros.size, wraps=False)
    selection = indexing.Selection(index.shape, [index], range(index.rank))
    return b.reshape(indexing.scatter(b, zeros, selection, x), shape)


@lowers("onnx", "Col2Im")
def _fold(b: Builder, node: OnnxNode) -> Any:
    """Lower it as a gather: each pixel sums the column entries that land on it, one per tap."""
    x, size, kernel = node.tensor(0), checked_shape(b, node.known(1)), node.fixed(2)
    if x.rank != 3 or len(size) != len(kernel) or min(kernel, default=0) < 1:
        raise ProblemError(
            "It takes columns of three axes, and a block as large as the image's rank."
        )
    sliding = windows(b, node, size, kernel)
    for window in sliding:
        b.sizes.require(window.positions - 1, "an image as large as its block")
    count, channels = len(sliding), x.shape[1] // math.prod(kernel)
    columns = b.reshape(x, (x.shape[0], channels, *kernel, *(w.positions for w in sliding)))
    shape, blocks = (x.shape[0], channels, *size, *kernel), list[Term]()
    for axis, w in enumerate(sliding, 2):
        pixel, tap = (positions(shape, along, "i32") for along in (axis, axis + count))
        at = b.term(
            "pixel + before - tap * gap", pixel=pixel, tap=tap, before=w.before, gap=w.dilation
        )
        blocks.append(
            b.term("where((at >= 0) & (fmod(at, s) == 0), at / s, -1)", at=at, s=w.stride)
        )
    terms = take(columns, [0, 1, *range(2 + count, 2 + 2 * count), *blocks], shape, fill=0)
    return b.combine(b.empty(shape[:-count], x.dtype), "add", terms)


@lowers("onnx", "RoiAlign")
def _roi_align(b: Builder, node: OnnxNode) -> Any:
    op = "add" if node.choice("mode", ("avg", "max"), "avg") == "avg" else "maximum"
    placings = "half_pixel", "output_half_pixel"  # before opset 16, there was only the second
    placing = node.choice("coordinate_transformation_mode", placings, "output_half_pixel")
    return sampling.roi_align(
        b,
        node.tensor(0),
        boxes=node.tensor(1),
        images=node.tensor(2),
        bins=(node["output_height"], node["output_width"]),
        scale=node["spatial_scale"],
        samples=max(node["sampling_ratio"], 0),
        is_aligned=placing == "half_pixel",
        op=op,
    )


@lowers("onnx", "MaxRoiPool")
def _roi_max_pool(b: Builder, node: OnnxNode) -> Any:
    x, rois = node.tensor(0), node.tensor(1)
    return sampling.roi_max_pool(b, x, rois, node["pooled_shape"], node["spatial_scale"])

"""Lowers the operators that slide a window or multiply matrices, and resizing."""

from typing import Any

import numpy as np

from convgen._frontends.aten.node import AtenNode
from convgen._frontends.registry import lowers
from convgen._graph.builder import Builder, as_tensor, dtype_of
from convgen._graph.operators import layers, norms, pooling, resizing
from convgen._graph.operators.pooling import PoolWindow
from convgen._graph.operators.reductions import reduce
from convgen._graph.products import Geometry
from convgen._graph.terms import positions
from convgen._problem.window import span
from convgen._support.errors import Unsupported

CONVOLUTIONS = ("convgen::forward", "convgen::backward_data")
PRODUCTS = ("mm", "addmm", "bmm")


@lowers("aten", *CONVOLUTIONS)
def _convolution(b: Builder, node: AtenNode) -> Any:
    x, w, is_forward = node.floats, node["second"], node.kind == "convgen::forward"
    if not isinstance(w, np.ndarray):
        raise Unsupported("its weight is computed in each call")
    if not node["stride"]:
        return layers.with_bias(b, layers.matmul(b, x, w, transposed=is_forward), node["bias"])
    wide, narrow = (x.shape, node.shape) if is_forward else (node.shape, x.shape)
    window, padding = (node[name] for name in ("stride", "padding", "dilation")), []
    for size, out, taps, stride, before, dilation in zip(
        wide[2:], narrow[2:], w.shape[2:], *window, strict=True
    ):
        least = b.sizes.typical((out - 1) * stride + span(taps, dilation) - size - before)
        is_even = is_forward and least <= before < least + stride
        padding.append((before, before if is_even else least))
    geometry = Geometry(node["stride"], padding, node["dilation"], node["groups"])
    convolve = layers.convolution if is_forward else layers.transposed_convolution
    strict, b.strict = b.strict, b.strict or node["strict"]
    y, b.strict = convolve(b, x, w, geometry), strict
    return layers.with_bias(b, y, node["bias"])


@lowers("aten", *PRODUCTS)
def _product(b: Builder, node: AtenNode) -> Any:
    if node.kind != "addmm":
        return layers.matmul(b, node["self"], node["mat2"])
    if (node["alpha"], node["beta"]) != (1, 1):
        raise Unsupported("it scales its terms")
    return b.elementwise("y + c", y=layers.matmul(b, node["mat1"], node["mat2"]), c=node["self"])


@lowers("aten", "_scaled_dot_product_flash_attention_for_cpu")
def _attention(b: Builder, node: AtenNode) -> Any:
    query, key, value = (as_tensor(node[name]) for name in ("query", "key", "value"))
    if node.dtype != "f32" or node["dropout_p"] or not isinstance(query.shape[-1], int):
        raise Unsupported("it has narrow floats, dropout, or heads of a dynamic width")
    scale = query.shape[-1] ** -0.5 if node["scale"] is None else node["scale"]
    products = layers.matmul(b, query, key.permuted((0, 1, 3, 2)))
    scores, mask = b.term("y * scale", y=products, scale=scale), node.operand("attn_mask")
    if node["is_causal"]:
        row, column = (positions(products.shape, axis, "i64") for axis in (2, 3))
        scores = b.term("where(column <= row, y, -inf)", y=scores, row=row, column=column)
    if mask is not None:
        if node["is_causal"] or dtype_of(mask) != "f32":
            raise Unsupported("it has two masks, or one that is not of floats")
        scores = b.term("y + mask", y=scores, mask=mask)
    weights = norms.softmax(b, b.stored(scores, products.order), [3], log=False)
    out = layers.matmul(b, weights, value)
    if mask is not None:  # PyTorch gives zeros to a query whose keys are all masked.
        top = reduce(b, "maximum", as_tensor(mask), [len(mask.shape) - 1])
        out = b.elementwise("where(top == -inf, 0, y)", y=out, top=top)
    return [out]


@lowers("aten", "max_pool2d_with_indices", "max_pool3d_with_indices", "avg_pool2d", "avg_pool3d")
def _pool(b: Builder, node: AtenNode) -> Any:
    x, rank, windows = node.floats, 2 if "2d" in node.kind else 3, []
    given = (node.fixed(name) for name in ("kernel_size", "stride", "padding", "dilation"))
    kernel, stride, padding, dilation = (np.atleast_1d(numbers or []).tolist() for numbers in given)
    lists = kernel, stride or kernel, padding or [0], dilation or [1]
    spread = (numbers * (rank // len(numbers)) for numbers in lists)
    for size, count, taps, step, pad, gap in zip(
        x.shape[-rank:], node.shape[-rank:], *spread, strict=True
    ):
        # With `ceil_mode` a window may be far longer than the input.
        taps = min(taps, size + 2 * pad) if isinstance(size, int) else taps
        windows.append(PoolWindow(taps, step, gap, pad, pad, count))
    if node.kind.startswith("max"):
        return [pooling.max_pool(b, x, windows)]
    divisor = node.fixed("divisor_override") or 0
    return pooling.average_pool(b, x, windows, node["count_include_pad"], divisor)


@lowers("aten", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def _adaptive_pool(b: Builder, node: AtenNode) -> Any:
    x, counts, windows = node.floats, node.fixed("output_size"), []
    for size, count in zip(x.shape[-len(counts) :], counts, strict=True):
        if not isinstance(size, int) or not count or size % count:
            raise Unsupported("its windows differ in size")
        windows.append(PoolWindow(size // count, size // count, 1, 0, 0, count))
    return pooling.average_pool(b, x, windows, counts_pads=False)


@lowers("aten", "convgen::interpolate")
def _interpolate(b: Builder, node: AtenNode) -> Any:
    how = node["scale_factor"], node["mode"], bool(node["align_corners"])
    return resizing.as_pytorch(b, node.floats, node.shape[2:], *how)

"""Lowers the operators that slide a window or multiply matrices, and resizing."""

import fractions
from collections.abc import Sequence
from typing import Any

from convgen._core.integers import ceil_div
from convgen._errors import Unsupported
from convgen._network import layers, spatial
from convgen._network.builder import FLOATS, Builder, as_tensor, checked_axis
from convgen._network.layers import Geometry
from convgen._network.onnx.arithmetic import floats, real, requantised
from convgen._network.onnx.node import Node, lowers
from convgen._network.quantisation import Quantised, dequantise
from convgen._network.spatial import Sampling, Window
from convgen._problem.formula import Formula, Size
from convgen._problem.window import span

# A resize's scale is taken for the simplest fraction within rounding, of at most this denominator.
_MAX_DENOMINATOR = 2**12


def _windows(b: Builder, node: Node, size: Sequence[Size], kernel: Sequence[Any]) -> list[Window]:
    rank, mode, windows = len(size), node["auto_pad"], []
    pads, ones = node.get("pads") or [0] * 2 * rank, [1] * rank
    steps = zip(
        size, kernel, node.get("strides") or ones, node.get("dilations") or ones, strict=True
    )
    for axis, (length, taps, stride, dilation) in enumerate(steps):
        reach = span(taps, dilation)
        before, after = (pads[axis], pads[rank + axis]) if mode == "NOTSET" else (0, 0)
        if mode.startswith("SAME"):
            total = b.sizes.maximum((ceil_div(length, stride) - 1) * stride + reach - length, 0)
            before, after = _halves(total, mode == "SAME_UPPER")
        # The last window may start this far past the input's last element.
        beyond = after + 1 - reach
        if node.get("ceil_mode"):  # Rounding up must not start a window in the padding.
            beyond = b.sizes.maximum(b.sizes.minimum(beyond + stride - 1, 0), beyond - 1)
        count = (before + length - 1 + beyond) // stride + 1
        windows.append(Window(taps, stride, dilation, before, after, count))
    return windows


def _halves(total: Size, more_after: bool) -> tuple[Size, Size]:
    return (total // 2, total - total // 2) if more_after else (total - total // 2, total // 2)


def _convolved(b: Builder, node: Node, x: Any, w: Any) -> Any:
    _, strides, dilations, *ends, _ = zip(*_windows(b, node, x.shape[2:], w.shape[2:]), strict=True)
    geometry = Geometry(strides, list(zip(*ends, strict=True)), dilations, node["group"])
    return layers.convolution(b, x, w, geometry)


@lowers("Conv")
def _convolution(b: Builder, node: Node) -> Any:
    return layers.with_bias(b, _convolved(b, node, node.value(0), node.value(1)), node.value(2))


@lowers("QLinearConv")
def _quantised_convolution(b: Builder, node: Node) -> Any:
    y = _convolved(b, node, real(b, node, 0), real(b, node, 3, axis=0))
    return requantised(b, node, layers.with_bias(b, y, _real_bias(b, node, 8)), 6)


def _real_bias(b: Builder, node: Node, place: int) -> Any:
    """Return the bias of a quantised layer, which has the scale of the layer's sums."""
    if (bias := node.value(place)) is None:
        return None
    return b.elementwise("q * x * w", "f32", q=bias, x=node.value(1), w=node.value(4))


@lowers("ConvTranspose")
def _transposed_convolution(b: Builder, node: Node) -> Any:
    x, w, mode = node.value(0), node.value(1), node["auto_pad"]
    rank = len(x.shape) - 2
    strides, dilations = (node.get(name) or [1] * rank for name in ("strides", "dilations"))
    pads, added = node.get("pads") or [0] * 2 * rank, node.get("output_padding") or [0] * rank
    wanted, padding = (node.get("output_shape") or ())[-rank:], []
    for axis, (length, taps) in enumerate(zip(x.shape[2:], w.shape[2:], strict=True)):
        before, after = (pads[axis], pads[rank + axis]) if mode == "NOTSET" else (0, 0)
        if wanted or mode.startswith("SAME"):
            whole = (length - 1) * strides[axis] + added[axis] + span(taps, dilations[axis])
            total = whole - (wanted[axis] if wanted else length * strides[axis])
            if isinstance(total, Formula):
                raise Unsupported("its padding depends on the call")
            before, after = _halves(total, mode == "SAME_UPPER") if total > 0 else (0, total)
        padding.append((before, after - added[axis]))
    y = layers.transposed_convolution(b, x, w, Geometry(strides, padding, dilations, node["group"]))
    return layers.with_bias(b, y, node.value(2))


@lowers("MatMul")
def _matmul(b: Builder, node: Node) -> Any:
    return layers.matmul(b, node.value(0), node.value(1))


@lowers("QLinearMatMul")
def _quantised_matmul(b: Builder, node: Node) -> Any:
    return requantised(b, node, layers.matmul(b, real(b, node, 0, -2), real(b, node, 3, -1)), 6)


def _gemm_of(b: Builder, node: Node, x: Any, w: Any) -> Any:
    y = layers.matmul(
        b, x.permuted((1, 0)) if node.get("transA") else x, w, bool(node.get("transB"))
    )
    return y if (alpha := node.get("alpha", 1.0)) == 1 else b.elementwise("y * a", y=y, a=alpha)


@lowers("Gemm")
def _gemm(b: Builder, node: Node) -> Any:
    y = _gemm_of(b, node, node.tensor(0), node.value(1))
    if (c := node.value(2)) is None:
        return y
    scaled = c if node["beta"] == 1 else b.elementwise("c * beta", c=c, beta=node["beta"])
    return b.elementwise("y + c", y=y, c=scaled)


@lowers("com.microsoft.QGemm")
def _quantised_gemm(b: Builder, node: Node) -> Any:
    y = _gemm_of(b, node, real(b, node, 0), real(b, node, 3, axis=1 - node.get("transB", 0)))
    if (bias := _real_bias(b, node, 6)) is not None:
        y = b.elementwise("y + c", y=y, c=b.elementwise("c * a", c=bias, a=node.get("alpha", 1.0)))
    return y if node.given(7) is None else requantised(b, node, y, 7)


@lowers("MaxPool")
def _max_pool(b: Builder, node: Node) -> Any:
    x = node.tensor(0)
    if node.wants(1) or x.dtype not in (*FLOATS, "i8", "u8"):
        raise Unsupported(f"it gives indices, or pools {x.dtype}")
    windows, source = _windows(b, node, x.shape[2:], node["kernel_shape"]), b.origin(x)
    if isinstance(source, Quantised) and source.axis is None and source.scale.item() > 0:
        pooled = spatial.max_pool(b, as_tensor(source.integers), windows)
        return dequantise(b, pooled, source.scale, source.zero_point)
    return spatial.max_pool(b, x, windows)


@lowers("AveragePool")
def _average_pool(b: Builder, node: Node) -> Any:
    x = floats(node)
    windows = _windows(b, node, x.shape[2:], node["kernel_shape"])
    if node["count_include_pad"] and node["ceil_mode"] and any(w.dilation > 1 for w in windows):
        raise Unsupported("runtimes differ on what a dilated window counts past the padding")
    return spatial.average_pool(b, x, windows, bool(node["count_include_pad"]))


@lowers("Resize")
def _resize(b: Builder, node: Node) -> Any:
    x, mode = floats(node), node["mode"]
    scales, sizes = node.known(2, default=[]), node.known(3, default=[])
    is_stretched = node.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    if mode not in ("nearest", "linear") or node.get("antialias") or not is_stretched:
        raise Unsupported("it is cubic or antialiased, or keeps the aspect ratio")
    axes = [checked_axis(axis, x.rank) for axis in node.get("axes") or range(x.rank)]
    samplings = {}
    for axis, wanted in zip(axes, sizes or scales, strict=True):
        length = x.shape[axis]
        if sizes:
            count, scale = wanted, b.sizes.ratio(wanted, length)
        elif isinstance(wanted, float | int):
            scale = _fraction(wanted)
            count = length * scale[0] // scale[1]
        else:
            raise Unsupported("its scale depends on the call")
        if scale[0] != scale[1]:
            b.sizes.require(count - 1, "a larger input")
            samplings[axis] = _sampling(b, node, length, count, *scale)
    return spatial.resize(b, x, samplings, mode == "linear") if samplings else x


def _fraction(scale: float) -> tuple[int, int]:
    """Return a scale as the fraction that its author meant, such as 3 / 5 for 0.6."""
    simple = fractions.Fraction(scale).limit_denominator(_MAX_DENOMINATOR)
    return (simple if abs(simple - scale) < scale * 2**-23 else scale).as_integer_ratio()


def _sampling(b: Builder, node: Node, length: Size, count: Size, up: Size, down: Size) -> Sampling:
    """Place the samples along an axis that grows `up` / `down` times, in exact arithmetic."""
    placing = node["coordinate_transformation_mode"]
    if placing not in ("asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"):
        raise Unsupported(f"its samples are placed by {placing}")
    if placing in ("align_corners", "pytorch_half_pixel") and not b.sizes.holds(count - 2):
        return Sampling(count, 0, 0, 1)
    if placing == "align_corners":
        if count * down != length * up:
            raise Unsupported("runtimes differ on its corners")
        step, start, divisor = length - 1, 0, count - 1
    else:
        step, start, divisor = (
            (down, 0, up) if placing == "asymmetric" else (2 * down, down - up, 2 * up)
        )
    if node["mode"] == "linear":
        return Sampling(count, step, start, divisor)
    rounding = node["nearest_mode"]
    if rounding == "opset_10":
        rounding = "floor" if b.sizes.holds(up - down) else "ceil"
    ahead = {"floor": 0, "ceil": 2 * divisor - 1, "round_prefer_ceil": divisor}.get(
        rounding, divisor - 1
    )
    return Sampling(count, 2 * step, 2 * start + ahead, 2 * divisor)

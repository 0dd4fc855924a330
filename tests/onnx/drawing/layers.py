"""Recipes for the operators that slide a window, multiply matrices or sample images."""

import math

import numpy as np
from onnx import TensorProto

from tests.onnx.drawing.draw import is_float, recipe
from tests.onnx.drawing.elementwise import plain_attributes
from tests.onnx.drawing.tensors import some_axes


def _windows(d, rank):
    """Draw a window's attributes. Returns the kernel, and an image that is large enough for it."""
    kernel, ones = d.several(rank, 1, 3), [1] * rank
    d.set("kernel_shape", kernel)
    mode = d.set("auto_pad", d.pick(*["NOTSET"] * 3, "", "VALID", "SAME_UPPER", "SAME_LOWER"))
    # Where a stride passes the kernel, the oracles let SAME crop, against the specification.
    d.set("strides", [d.between(1, taps if "SAME" in str(mode) else 3) for taps in kernel])
    is_explicit = mode in (None, "", "NOTSET")
    gaps = (d.set("dilations", d.several(rank, 1, 2)) if is_explicit else None) or ones
    if is_explicit:
        d.set("pads", [d.between(0, taps - 1) for taps in kernel * 2])
        d.set("ceil_mode", d.between(0, 1))
    most = 17 if rank < 3 else 4
    return kernel, [d.size((n - 1) * gap + 1, most) for n, gap in zip(kernel, gaps, strict=True)]


def _quantised(d, first, shape, channels=None):
    """Give integers, a scale and a zero point, for the tensor or for so many channels."""
    info, own = np.iinfo(d.dtype(first)), [channels] if channels and d.chance() else []
    if shape is not None:
        # On a CPU with no VNNI, ONNX Runtime's sums of two products saturate at 16 bits.
        d.uniform(first, shape, info.min // 2, info.max // 2)
        first += 1
    d.uniform(first, own, 0.01, 0.03)
    return d.uniform(first + 1, own, info.min // 4, info.max // 4)


@recipe("Conv ConvTranspose ConvInteger QLinearConv")
def _convolution(d):
    d.sums, rank = True, d.pick(1, 2, 2, 2, 3, *[4] * (d.kind == "Conv"))
    kernel, size = _windows(d, rank)
    groups = d.set("group", d.pick(1, 1, 2, 3))
    width, filters = d.size(1, 9, fixed=d.chance(0.9)), groups * d.size(1, 9, fixed=True)
    x, w = [d.size(most=3), groups * width, *size], [filters, width, *kernel]
    if d.kind == "QLinearConv":
        _quantised(d, 0, x)
        _quantised(d, 3, w, filters * (rank == 2))  # The reference misplaces those of other ranks.
        d.give(6, 0.2)
        d.give(7, 100)
        d.steps = 1
    elif d.kind == "ConvInteger":
        _integers(d, x, w, [filters])
    else:
        d.data(0, x)
        d.data(1, w if d.kind == "Conv" else [x[1], filters // groups, *kernel], extremes=False)
    if "Integer" not in d.kind and d.takes(place := len(d.schema.inputs) - 1):
        d.data(place, [filters], extremes=False)
    strides = d.attributes.get("strides", [1] * rank)
    d.set("output_padding", [d.between(0, stride - 1) for stride in strides])
    if d.has("output_shape") and not d.is_dynamic and d.chance(0.2):
        d.attributes.pop("pads", None)
        d.set("output_shape", [(n - 1) * s + 1 for n, s in zip(size, strides, strict=True)])


def _integers(d, x, w, columns):
    for place, shape in enumerate([x, w, [], d.pick([], columns)]):
        if d.takes(place):
            info = np.iinfo(d.dtype(place))
            d.uniform(place, shape, info.min, info.max + 1)


@recipe("MatMul MatMulInteger QLinearMatMul")
def _matmul(d):
    d.sums, batch, (m, k, n) = True, [d.size(most=3) for _ in range(d.between(0, 2))], d.shape(3, 3)
    x, w = [*d.broadcastable(batch), m, k], [*d.broadcastable(batch), k, n]
    if d.kind == "MatMul":
        d.data(0, d.pick(x, x, x, [k]))
        d.data(1, d.pick(w, w, w, [k]))
    elif d.kind == "MatMulInteger":
        _integers(d, x, w, [n] * (len(w) == 2))
    else:
        d.types["T1"], d.types["T2"], d.types["T3"] = (
            d.pick(np.dtype("u1"), np.dtype("i1")) for _ in "abc"
        )
        _quantised(d, 0, x)
        _quantised(d, 3, w, n * (len(w) == 2))
        d.give(6, 0.2)
        d.give(7, 50)
        d.steps = 1


@recipe("Gemm")
def _gemm(d):
    plain_attributes(d, "transA", "transB")
    d.sums, (m, k, n) = True, d.shape(3, 3)
    for name in "alpha", "beta":
        d.set(name, d.pick(1.0, 2.0, 0.0, *[0.3] * is_float(d.dtype())))
    rows = d.pick([m], [m], [], [d.size(most=3), m]) if d.version >= 29 else [m]
    is_turned = d.attributes.get("transA") and rows
    d.data(0, [*rows[:-1], k, m] if is_turned else [*rows, k], extremes=is_float(d.dtype()))
    d.data(1, [n, k] if d.attributes.get("transB") else [k, n], extremes=False)
    if d.takes(2):
        d.data(2, d.broadcastable([*rows, n]), extremes=is_float(d.dtype()))


@recipe("Einsum")
def _einsum(d):
    d.sums, sizes = True, {letter: d.size(1, 9) for letter in "abCd"}
    terms = [
        "".join(d.pick(*sizes) for _ in range(d.between(0, 3))) for _ in range(d.between(1, 3))
    ]
    hidden = d.shape(0, 2, least=1) if d.chance(0.3) else None
    for place, term in enumerate(terms):
        own = [1 if d.chance(0.2) else n for n in hidden or ()]
        d.data(place, [*own, *(sizes[letter] for letter in term)], extremes=False)
    used, dots = sorted(set("".join(terms))), "..." * (hidden is not None)
    kept = "".join(used[n] for n in d.order(len(used))[: d.between(0, len(used))])
    d.set("equation", ", ".join(dots + term for term in terms) + d.pick(f" -> {dots}{kept}", ""))


@recipe("MaxPool AveragePool LpPool")
def _pool(d):
    d.sums = d.kind != "MaxPool"
    plain_attributes(d, "count_include_pad", "storage_order")
    d.set("p", d.between(1, 3))
    _, size = _windows(d, d.pick(1, 2, 2, 3))
    x = d.data(0, [d.size(most=3), d.size(1, 17), *size])
    d.give(0, np.where(x > -np.inf, x, 0))  # The oracles take NaN and −∞ for padding.
    d.outputs = d.between(1, d.schema.max_output)


@recipe("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def _global_pool(d):
    d.sums = d.kind != "GlobalMaxPool"
    d.set("p", d.between(1, 3))
    d.data(0, [d.size(1, 3), d.size(1), *d.shape(1, 3, least=1)])


@recipe("MaxUnpool")
def _unpool(d):
    kernel, size = _windows(d, rank := d.between(1, 3))
    strides, pads = (
        d.attributes.get("strides", [1] * rank),
        d.attributes.get("pads", [0] * 2 * rank),
    )
    shape = [d.size(1, 3), d.size(1, 5), *(n + 2 for n in size)]
    axes = zip(shape[2:], strides, kernel, pads, pads[rank:], strict=False)
    whole = [*shape[:2], *((n - 1) * s + k - a - b for n, s, k, a, b in axes)]
    d.data(0, shape)
    d.indices(1, shape, math.prod(whole), wraps=False)
    if d.takes(2) and not d.is_dynamic:
        d.known(2, whole)


@recipe("Col2Im")
def _fold(d):
    d.sums, rank = True, d.between(2, 3)
    kernel, strides, gaps = (d.several(rank, 1, most) for most in (3, 3, 2))
    strides, gaps = d.set("strides", strides) or [1] * rank, d.set("dilations", gaps) or [1] * rank
    pads, size = d.set("pads", d.several(2 * rank, 0, 2)) or [0] * 2 * rank, d.several(rank, 5, 8)
    axes = zip(size, kernel, strides, gaps, pads, pads[rank:], strict=False)
    blocks = math.prod((n + a + b - (k - 1) * g - 1) // s + 1 for n, k, s, g, a, b in axes)
    d.data(0, [d.size(1, 3), d.size(1, 4) * math.prod(kernel), blocks], extremes=False)
    d.known(1, size)
    d.known(2, kernel)


@recipe("Resize Upsample")
def _resize(d):
    is_old, shape = d.kind == "Upsample" or d.version < 11, d.shape(2, least=1)
    mode = d.set("mode", d.pick("nearest", "linear", *["cubic"] * (not is_old)))
    placings = ["half_pixel", "asymmetric", "pytorch_half_pixel", "align_corners"]
    placings += ["tf_half_pixel_for_nn"] * (d.version == 11) + ["half_pixel_symmetric"] * (
        d.version > 18
    )
    placing = d.set("coordinate_transformation_mode", d.pick(*placings, "tf_crop_and_resize"))
    d.set("nearest_mode", d.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"))
    d.set("cubic_coeff_a", d.pick(-0.5, -0.75))
    d.set("extrapolation_value", 7.0)
    d.set("exclude_outside", d.between(0, mode == "cubic"))
    d.set("antialias", d.between(0, mode != "nearest"))
    axes = d.set("axes", some_axes(d, len(shape))[:2]) or list(range(len(shape)))
    kept = 0 if "axes" in d.attributes else len(shape) - d.between(1, 2)
    d.sums, d.steps = mode != "nearest", int(mode != "nearest")
    d.data(0, shape, extremes=d.dtype().itemsize <= 2 and not is_float(d.dtype()))
    is_cropped = placing == "tf_crop_and_resize"
    if is_cropped or (d.version == 11 and d.kind == "Resize"):
        starts = [0 if n < kept else d.pick(0, 0.25, -0.125) for n in range(len(axes))]
        ends = [1 if n < kept else d.pick(1, 0.75, 1.375) for n in range(len(axes))]
        d.give(1, (starts + ends) * is_cropped)
    if is_old or (d.chance() and not is_cropped):
        # ONNX Runtime copies what keeps its size, and only the reference's Resize-11 does not.
        is_judged = not is_old and placing != "tf_half_pixel_for_nn"  # which the reference lacks
        options = 1, 2, 2, 3, 2.7, *[1.5, 1.05] * is_judged
        options += (0.5, 0.53, 0.6, 0.75, 1 / 3) * (d.kind == "Resize")
        scales = [1.0 if n < kept else float(d.pick(*options)) for n in range(len(axes))]
        d.known(1 if is_old else 2, scales, "scales")
        return
    policy = d.pick("stretch", "not_larger", "not_smaller") if "axes" in d.attributes else "stretch"
    d.set("keep_aspect_ratio_policy", policy)
    d.known(3, [shape[a] if n < kept else d.between(1, 26) for n, a in enumerate(axes)])
    if d.version == 11:
        d.known(2, [])


@recipe("GridSample")
def _grid_sample(d):
    rank, prefix = 2 if d.version < 20 else d.pick(1, 2, 2, 3), "bi" * (d.version < 20)
    mode = d.set("mode", d.pick("nearest", f"{prefix}linear", f"{prefix}cubic"))
    # Only ONNX Runtime repeats the border for a cubic's taps, and only in two dimensions.
    has_border = "cubic" not in mode or rank == 2
    d.set("padding_mode", d.pick("zeros", "reflection", *["border"] * has_border))
    plain_attributes(d, "align_corners")
    d.sums, d.steps = mode != "nearest", int(mode != "nearest")
    batch, size = d.size(1, 2), [d.size(2, 9) for _ in range(rank)]
    d.data(0, [batch, d.size(1, 9 if rank < 3 else 2), *size], extremes=False)
    reach, points = d.pick(1, 1.5, 6), [d.size(1, 9 if rank < 3 else 2) for _ in range(rank)]
    d.uniform(1, [batch, *points, rank], -reach, reach)


@recipe("AffineGrid")
def _affine_grid(d):
    plain_attributes(d)
    d.sums, rank, batch = True, d.between(2, 3), d.between(1, 3)
    d.data(0, [batch, rank, rank + 1], extremes=False)
    d.known(1, [batch, 1, *d.several(rank, 2, 6)])


@recipe("RoiAlign MaxRoiPool")
def _boxes(d):
    d.sums, count = True, d.size(1, 4)
    batch, _, *size = shape = [d.size(1, 3), d.size(1, 17), d.size(1, 17), d.size(1, 17)]
    d.data(0, shape, extremes=False)
    scale = d.set("spatial_scale", d.pick(1.0, 0.5, 0.3))
    reach = d.pick(0.1, 0.1, 0.5, 4)  # of the boxes beyond the image
    corners = d.numbers(1).uniform(-reach, 1 + reach, (count, 2, 2)) * size[::-1] / scale
    boxes = (corners if d.is_extreme else np.sort(corners, 1)).reshape(count, 4)
    if d.set("pooled_shape", d.several(2, 1, 4)):
        d.give(1, np.column_stack([d.numbers(2).integers(0, batch, count), boxes]))
        return
    d.give(1, boxes)
    d.indices(2, [count], batch, wraps=False)
    d.set("mode", d.pick("avg", "max"))
    d.set("coordinate_transformation_mode", d.pick("half_pixel", "output_half_pixel"))
    d.set("sampling_ratio", d.between(0, 3))
    for name in "output_height", "output_width":
        d.set(name, d.between(1, 3))


@recipe("LSTM GRU RNN")
def _recurrent(d):
    d.sums, steps, batch = True, d.size(1, 5), d.size(1, 3)
    width, hidden, gates = d.between(1, 9), d.between(1, 9), {"LSTM": 4, "GRU": 3, "RNN": 1}[d.kind]
    direction = d.set("direction", d.pick("forward", "reverse", "bidirectional"))
    sides = 1 + (direction == "bidirectional")
    plain_attributes(d, "layout", "linear_before_reset")
    turn = -1 if d.attributes.get("layout") else 1
    d.set("hidden_size", hidden, always=True)
    d.data(0, [*[steps, batch][::turn], width], extremes=False)
    state = [*[sides, batch][::turn], hidden]
    shapes = {1: [sides, gates * hidden, width], 2: [sides, gates * hidden, hidden]}
    for place, shape in (shapes | {3: [sides, 2 * gates * hidden], 5: state, 6: state}).items():
        if d.takes(place):
            d.uniform(place, shape, -0.7, 0.7)
    d.outputs, count = d.between(1, d.schema.max_output), max(gates - 1, 1) * sides
    # ONNX's evaluator heeds none of the rest, and ONNX Runtime has no other layout.
    if turn == -1:
        return
    names = "Sigmoid", "Tanh", "HardSigmoid", "Softsign", "ScaledTanh"
    names += ("LeakyRelu", "Elu", "Relu", "Affine") * (gates == 1)  # Unbounded gates overflow.
    if d.chance():
        d.set("activations", [d.pick(*names) for _ in range(count)], always=True)
        for name in "activation_alpha", "activation_beta":
            d.set(name, [d.pick(0.25, 0.5) for _ in range(count)], always=True)
    for name, value in ("clip", 0.5), ("input_forget", 1):
        if d.chance(0.2):
            d.set(name, value)
    if d.chance(0.3):
        d.uniform(4, [batch], d.pick(1, steps), steps + 1)
    if d.chance(0.3) and d.takes(7):
        d.uniform(7, [sides, 3 * hidden], -0.7, 0.7)


@recipe("Attention")
def _attention(d):
    d.sums, batch, keys, queries = True, d.size(1, 2), d.size(1, 9), d.size(1, 9)
    shared, width, past = d.between(1, 2), d.pick(2, 8), d.size(1, 4) * d.chance(0.3)
    heads, is_flat = shared * d.between(1, 2), d.chance()
    d.types["T2"] = d.types["T1"]
    d.types["U"] = d.pick(d.types["T1"], np.dtype(bool))
    for place, (count, length) in enumerate([(heads, queries), (shared, keys), (shared, keys)]):
        shape = [batch, length, count * width] if is_flat else [batch, count, length, width]
        d.uniform(place, shape, -1, 1)
    if is_flat:
        d.set("q_num_heads", heads, always=True)
        d.set("kv_num_heads", shared, always=True)
    if d.takes(3):
        d.uniform(3, [queries, past + keys], 0, 3)
    if past:
        for place in 4, 5:
            d.uniform(place, [batch, shared, past, width], -1, 1)
        d.outputs = d.between(3, 4)
    elif d.takes(6):
        d.uniform(6, [batch], 1, keys + 1)
    plain_attributes(d, "is_causal", "scale", "softcap")
    d.set("qk_matmul_output_mode", d.between(0, 3))
    d.set("softmax_precision", d.pick(TensorProto.FLOAT, TensorProto.DOUBLE))
    for name in "left_window_size", "right_window_size":
        d.set(name, d.between(-1, 3))


@recipe("RotaryEmbedding")
def _rotate(d):
    d.sums, batch, length, heads = True, d.size(1, 3), d.size(1, 9), d.between(1, 3)
    plain_attributes(d, "interleaved")
    half = (d.set("rotary_embedding_dim", d.pick(0, 4)) or 8) // 2
    is_flat = d.chance() and d.set("num_heads", heads, always=True)
    d.data(0, [batch, length, heads * 8] if is_flat else [batch, heads, length, 8], extremes=False)
    if is_indexed := d.takes(3):
        d.indices(3, [batch, length], 20, wraps=False)
        d.bad[3] = d.pick(20, 10**8)
    for place in 1, 2:
        d.uniform(place, [20, half] if is_indexed else [batch, length, half], -1, 1)


@recipe("CausalConvWithState")
def _causal_convolution(d):
    d.sums, batch, channels, taps = True, d.size(1, 3), d.size(1, 9, fixed=True), d.between(1, 4)
    d.set("activation", d.pick("none", "silu", "swish"))
    history = (taps - 1) * (d.set("dilation", d.between(1, 2)) or 1)
    shapes = (
        [batch, channels, d.size(1)],
        [channels, 1, taps],
        [channels],
        [batch, channels, history],
    )
    for place, shape in enumerate(shapes):
        if d.takes(place):
            d.data(place, shape, extremes=False)


@recipe("GroupedMatMul")
def _grouped_matmul(d):
    plain_attributes(d)
    d.sums, groups, (m, k, n) = True, d.between(1, 3), d.shape(3, 3, least=1)
    d.data(0, [m, k], extremes=False)
    d.data(1, [groups, n, k] if d.attributes.get("transB") else [groups, k, n], extremes=False)
    d.indices(2, [m, d.between(1, 2)], groups, wraps=False)
    d.bad[2] = d.pick(groups, 10**8)
    if d.takes(3):
        d.data(3, [groups, n], extremes=False)


@recipe("LinearAttention")
def _linear_attention(d):
    d.sums, batch, length, width = True, d.size(1, 2), d.between(1, 3), d.pick(2, 4)
    shared = d.set("kv_num_heads", d.between(1, 2))
    heads = d.set("q_num_heads", shared * d.between(1, 2))
    rule = d.set("update_rule", d.pick("linear", "gated", "delta", "gated_delta"))
    for name, value in {"scale": 0.5, "chunk_size": 2, "v_num_heads": 0}.items():
        d.set(name, value)
    for place, count in enumerate([heads, shared, shared]):
        d.uniform(place, [batch, length, count * width], -0.5, 0.5)
    if d.takes(3):
        d.uniform(3, [batch, shared, width, width], -1, 1)
    for place, word, limits in (4, "gated", (-1, 0)), (5, "delta", (0, 1)):
        if word in rule:
            d.uniform(place, [batch, length, shared], *limits)

"""Hypothesis strategies for problems.

Any argument of the problem may be fixed by keyword, to a value or to a strategy:
`convs(op="forward", stride=1, kernel=st.sampled_from([1, 3]))`.
"""

import functools
from dataclasses import replace

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

from convgen import Conv, Dynamic, Epilogue, Gemm
from convgen._problem.expression import operations
from tests.support.numbers import INTEGERS, NARROW_FLOATS, retyped

OPS = ("forward", "backward_data", "backward_weight")
LAYOUTS = ("channels_last", "channels_first")
MODES = ("reflect", "replicate", "circular")
_USUAL_MODES = ("zeros",) * 7 + MODES
ACTIVATIONS = tuple(operations.ACTIVATIONS)
# None magnifies an error in y, so each keeps the bound that holds before the activation.
EXPRESSIONS = [
    Epilogue(activation="where(y > 0, y, tanh(slope) * y)", extra={"slope": "channel"}),
    Epilogue(
        activation="y * sigmoid(gate) + shift", extra={"gate": "image_channel", "shift": "scalar"}
    ),
    Epilogue(
        activation="y * 0.2 + maximum(skip, floor)", extra={"floor": "scalar", "skip": "result"}
    ),
    Epilogue(activation="y * clip(gate, -1, 1)", extra={"gate": "image_channel"}),
    Epilogue(activation="(y + sin(y / 4) ** 2) / 2"),
]
FIELDS = ("i4", "i8", "f4e2m1", "nf4")
# What `dtype` takes beside f32, f64 and packed weights.
OTHER_DTYPES = (*NARROW_FLOATS, *INTEGERS, ("u8", "i8"), ("u8", "f32"))
OUT_DTYPES = ("f32", "f16", "bf16", "f8e4m3", "f8e5m2", *INTEGERS)

# Hypothesis starts from the first of each list and returns to it often, so that one is no 1.
# The lengths lie on, just under and just over the vector widths.
_LENGTHS = st.sampled_from([19, 1, 2, 3, 5, 8, 15, 16, 17, 32, 37, 64, 70, 131])
_GROUP_CHANNELS = st.sampled_from([3, 1, 2, 4, 8, 17])
_LONGEST_AXIS = {1: 70, 2: 19, 3: 8}
_DTYPES = st.sampled_from(["f32", "f32", "f32", "f64"])


def examples(count):
    """Settings for `count` examples in the default profile, and more in a longer one."""
    return settings(max_examples=count * settings().max_examples // 100)


def epilogues(op="forward", has_images=True):
    scalars = {
        "alpha": st.sampled_from([1.0, -0.75, 2.0]),
        "beta": st.sampled_from([0.0, 1.0, -0.5]),
    }
    if op == "backward_weight":
        return st.builds(Epilogue, **scalars)
    flags = {"scale": st.booleans(), "bias": st.booleans()}
    named = st.builds(
        Epilogue, **scalars, **flags, activation=st.none() | st.sampled_from(ACTIVATIONS)
    )
    written = st.sampled_from(EXPRESSIONS).flatmap(
        lambda each: st.builds(functools.partial(replace, each), **scalars, **flags)
    )
    written = written.filter(lambda each: has_images or "gate" not in each.extra)
    return st.one_of(named, st.just(Epilogue()), written, named)


# No step magnifies an error in its argument, and each is bounded by it or by 1.
_UNARY = (
    *("relu({})", "tanh({})", "sigmoid({})", "abs({})", "-({})", "sin({} / 4)", "cos({} / 4)"),
    *("clip({}, -1.5, 2)", "erf({} / 2)", "log1p(abs({}))", "exp(-abs({}))", "sqrt(1 + abs({}))"),
    *("({}) * tanh(gain)", "maximum({}, floor)", "1 / (1 + abs({}))", "({}) / (1 + gain ** 2)"),
)
_BINARY = ("(({}) + ({})) / 2", "maximum({}, {})", "minimum({}, {})", "where(skip > 0, {}, {})")
_EXTRA = {"gain": "channel", "floor": "scalar", "skip": "result"}


@st.composite
def with_expression(draw, epilogue):
    """The epilogue with a drawn expression. Half of it is y, so that it keeps the sums' scale."""

    def longer(inner):
        unary = st.builds(str.format, st.sampled_from(_UNARY), inner.map("({})".format))
        return unary | st.builds(str.format, st.sampled_from(_BINARY), inner, inner)

    text = f"(y + ({draw(st.recursive(st.just('y'), longer, max_leaves=4))})) / 2"
    extra = {name: kind for name, kind in _EXTRA.items() if name in text}
    return replace(epilogue, activation=text, extra=extra)


@st.composite
def convs(draw, *, multiplier=None, **fixed):
    """Small, awkward convolutions. `multiplier` makes them depthwise, with as many outputs each.

    `rank` counts the axes, and per-axis arguments are drawn for each. `size` and `padding` are
    always drawn.
    """
    pick = _picker(draw, fixed)
    axes = range(pick("rank", st.sampled_from([2, 1, 3])))
    kernel = [pick("kernel", st.sampled_from([3, 1, 2, 3, 4, 5])) for _ in axes]
    stride = [pick("stride", st.sampled_from([1, 1, 2, 2, 3, 4])) for _ in axes]
    dilation = [pick("dilation", st.sampled_from([1, 1, 1, 2, 3])) for _ in axes]
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    size, padding = zip(
        *(draw(_axes(span, _LONGEST_AXIS[len(axes)])) for span in spans), strict=True
    )
    if multiplier is None:
        groups = pick("groups", st.sampled_from([1, 1, 1, 2, 3, 19]))
        per_group = _LENGTHS if groups == 1 else _GROUP_CHANNELS
        inputs, outputs = draw(per_group), draw(per_group)
    else:
        groups = pick("groups", _LENGTHS)
        inputs, outputs = 1, _value(draw, multiplier)
    op, mode = pick("op", st.sampled_from(OPS)), pick("padding_mode", st.sampled_from(_USUAL_MODES))
    if mode != "zeros":
        padding = [(max(before, 0), max(after, 0)) for before, after in padding]
        spare = {"reflect": 1, "circular": 0, "replicate": -max(spans) - 1}[mode]
        size = [max(n, max(pair) + spare) for n, pair in zip(size, padding, strict=True)]
    return Conv(
        batch=pick("batch", st.sampled_from([2, 1, 3])),
        in_channels=pick("in_channels", groups * inputs),
        out_channels=pick("out_channels", groups * outputs),
        size=size,
        kernel=kernel,
        stride=stride,
        padding=padding,
        padding_mode=mode,
        dilation=dilation,
        groups=groups,
        op=op,
        layout=pick("layout", st.sampled_from(LAYOUTS)),
        weight_layout=pick("weight_layout", _weight_layouts("dhw"[-len(axes) :])),
        dtype=pick("dtype", _DTYPES),
        epilogue=pick("epilogue", epilogues(op)),
        strict=pick("strict", False),
    )


@st.composite
def gemms(draw, **fixed):
    pick = _picker(draw, fixed)
    layouts, batch = (
        st.sampled_from(["row", "col"]),
        pick("batch", st.sampled_from([None, None, 1, 3])),
    )
    return Gemm(
        pick("m", _LENGTHS),
        pick("n", _LENGTHS),
        pick("k", _LENGTHS | st.integers(132, 1200)),
        batch=batch,
        a_layout=pick("a_layout", layouts),
        b_layout=pick("b_layout", layouts),
        c_layout=pick("c_layout", layouts),
        dtype=pick("dtype", _DTYPES),
        epilogue=pick("epilogue", epilogues(has_images=batch is not None)),
        strict=pick("strict", False),
    )


@st.composite
def with_dynamic_size(draw, conv):
    """The convolution with some axes dynamic, and the extents of its least, greatest and others."""
    axes = draw(st.sets(st.sampled_from(range(len(conv.size))), min_size=1))
    size, choices = list(conv.size), [[n] for n in conv.size]
    for axis in axes:
        least, step = conv._windows[axis].least_size, draw(st.sampled_from([1, 1, 1, 2, 3]))
        most = size[axis] + step * draw(st.sampled_from([5, 0, 1, 20 // len(size)]))
        size[axis] = Dynamic(most, draw(st.sampled_from([size[axis], None])), step=step)
        choices[axis] = range(most, least - 1, -step)
    batches = draw(st.sampled_from([[conv.batch], [conv.batch + 1, 1, 0]]))
    drawn = [[draw(st.sampled_from(each)) for each in (batches, *choices)] for _ in range(3)]
    ends = [[batches[0], *(each[end] for each in choices)] for end in (0, -1)]
    batch = Dynamic(batches[0]) if batches[1:] else conv.batch
    return conv.at(batch, size=size), tuple(dict.fromkeys(map(tuple, ends + drawn)))


@st.composite
def with_dynamic_sides(draw, gemm):
    """The GEMM with some extents dynamic, and those of its greatest call and of others."""
    names = ["m", "n", "k", "batch"][: 3 + (gemm.batch is not None)]
    chosen = {draw(st.sampled_from(names[1:]))} | draw(st.sets(st.sampled_from(names)))
    allowed, choices = [], []
    for name in names:
        length, step = max(getattr(gemm, name), 1), draw(st.sampled_from([1, 1, 1, 4]))
        most = length + step * draw(st.sampled_from([5, 0, 1, 2 if name == "batch" else 40]))
        dynamic = Dynamic(most, draw(st.sampled_from([length, None])), step=step)
        allowed.append(dynamic if name in chosen else length)
        choices.append(range(most, -1, -step) if name in chosen else [length])
    drawn = [tuple(draw(st.sampled_from(each)) for each in choices) for _ in range(3)]
    greatest = tuple(each[0] for each in choices)
    return gemm._with_extents(allowed), tuple(dict.fromkeys([greatest, *drawn]))


def problems(**fixed):
    """Convolutions and GEMMs. Only arguments that both take may be fixed."""
    return convs(**fixed) | gemms(**fixed)


def packed_dtypes():
    packed = st.builds("{}/{}".format, st.sampled_from(FIELDS), st.sampled_from([32, 16, 64, 256]))
    return st.tuples(st.sampled_from(["f32", "f32", "bf16", "f16"]), packed)


@st.composite
def in_any_dtype(draw, problems, **fixed):
    """One of `problems` with its `dtype`, `out_dtype` and zero points drawn anew."""
    problem, pick = _value(draw, problems), _picker(draw, fixed)
    op, dtypes = getattr(problem, "op", "forward"), st.sampled_from([*OTHER_DTYPES, "f32", "f64"])
    dtype = pick("dtype", dtypes | packed_dtypes() if op == "forward" else dtypes)
    out_dtype = pick("out_dtype", st.none() | st.sampled_from(OUT_DTYPES))
    if "/" in dtype[-1] and isinstance(problem, Conv):
        problem = replace(problem, weight_layout=None)
    problem = retyped(problem, dtype, out_dtype=out_dtype)
    if op == "backward_weight":
        return problem
    first, last = problem.operands[0].dtype, problem.out_dtype
    epilogue = replace(problem.epilogue, output_zero_point=draw(_zero_points(last)))
    zero_point = 0 if first == "i32" else draw(_zero_points(first))
    return replace(problem, epilogue=epilogue, input_zero_point=zero_point)


def _weight_layouts(taps):
    any_order = st.sampled_from([f"{taps}cf", f"{taps}cfg"]).flatmap(st.permutations).map("".join)
    return st.one_of(st.none(), st.none(), st.just(f"{taps}cf"), st.none(), any_order)


def _zero_points(dtype):
    if dtype not in INTEGERS:
        return st.just(0)
    info = np.iinfo(INTEGERS[dtype])
    return st.sampled_from([7, 0, 101, int(info.min), int(info.max)])


@st.composite
def _axes(draw, span, longest):
    """A size and a padding that hold a window of `span`. The padding may crop, or outreach it."""
    side = st.sampled_from([span // 2, 0, 1, span - 1, span + 1, -1, -2])
    before, after = draw(side), draw(side)
    # Each end of the range is where code for an axis is left out, or cut into blocks.
    size = draw(st.sampled_from([*range(longest, 0, -1), *[1, 2] * (longest // 6)]))
    return max(size, span - before - after, 1 - min(before, 0) - min(after, 0)), (before, after)


def _picker(draw, fixed):
    return lambda name, default: _value(draw, fixed.get(name, default))


def _value(draw, given):
    return draw(given) if isinstance(given, st.SearchStrategy) else given

"""Draws linalg as others might write it, and blocks of layers that are fused band by band."""

import random

import numpy as np

import convgen
from tests.mlir.payloads import ZEROS, function, generic
from tests.network.models import checked, model

_LENGTHS = (2, 3, 5, 8, 17)


def check_linalg(seed, target):
    """One generic op, with its loops and at times its axes in any order. It may be refused."""
    draw, rank = random.Random(seed), seed % 4
    out, taps = "pqr"[:rank], "uvw"[:rank]
    groups = "g" * (draw.random() < 0.3)
    sizes = {name: draw.choice(_LENGTHS) for name in "ncf" + groups}
    sizes |= {name: draw.randint(2, 5) for name in out} | {
        name: draw.randint(2, 3) for name in taps
    }
    steps = {p: (draw.randint(1, 3), t, draw.randint(1, 2)) for p, t in zip(out, taps, strict=True)}
    image = draw.choice(["n{0}{1}{2}", "n{1}{2}{0}"])
    x, y = (list(image.format(out, groups, channel)) for channel in "cf")
    w = draw.sample("cf" + groups, len(groups) + 2)
    at = draw.randint(0, len(w))
    w[at:at] = taps
    if draw.random() < (0.2 if rank else 0.8):
        draw.shuffle(draw.choice((x, w, y)))

    def reach(name):
        stride, tap, dilation = steps[name]
        return (sizes[name] - 1) * stride + (sizes[tap] - 1) * dilation + 1 + draw.randint(0, 1)

    shapes = {"x": [reach(n) if n in out else sizes[n] for n in x], "w": [sizes[n] for n in w]}
    window = ["{} * {} + {} * {}".format(n, *steps[n]) if n in out else n for n in x]
    loops = ", ".join(draw.sample(list(sizes), len(sizes)))
    product = generic(loops, *map(", ".join, (window, w, y)))
    text = function(shapes, [sizes[n] for n in y], f"{ZEROS}\n%result = {product}")
    print(text)
    try:
        kernel = convgen.compile_mlir(text, target=target).load()
    except convgen.ProblemError:
        return False
    data, weight = (
        np.random.default_rng(seed).standard_normal(s, np.float32) for s in shapes.values()
    )
    strides = dict(zip(x, data.strides, strict=True))
    strides |= {t: strides[p] * d for p, (_, t, d) in steps.items()}
    strides |= {p: strides[p] * s for p, (s, _, _) in steps.items()}
    windows = np.lib.stride_tricks.as_strided(
        data, [sizes[n] for n in strides], [*strides.values()]
    )
    expected = np.einsum(
        f"{''.join(strides)},{''.join(w)}->{''.join(y)}", windows, weight, dtype=float
    )
    np.testing.assert_allclose(kernel(data, weight), expected, 0, 2e-5 * abs(expected).max())
    return True


def check_chain(seed, target):
    """An inverted bottleneck or a part of one, whose inner tensors outgrow a small L2."""
    draw = random.Random(seed)
    narrow, wide = draw.choice((3, 8, 16, 20)), draw.choice((24, 40, 64, 72))
    taps, stride, dilation = (
        draw.choice((3, 3, 5, 7)),
        draw.choice((1, 1, 2)),
        draw.choice((1, 1, 2)),
    )
    pads = [dilation * (taps // 2) - draw.choice((0, 0, 0, 1)) for _ in range(4)]
    window = f"pads = {pads}, strides = {[stride] * 2}, dilations = {[dilation] * 2}"
    expands, projects = draw.choice([(True, True), (True, True), (True, False), (False, True)])
    keeps_size = stride == 1 and set(pads) == {dilation * (taps // 2)}
    first, second = (draw.choice(("Relu", "HardSwish", "Tanh", "Identity")) for _ in range(2))
    shape = [draw.randint(1, 3), narrow if expands else wide, *draw.sample(range(17, 45), 2)]
    text = f"""(float{shape} x) => (float[] y) {{
        a = {"Conv(x, w1, b1)" if expands else "Identity(x)"}
        b = {first}(a)
        c = Conv<group = {wide}, {window}>(b, w2, b2)
        d = {second}(c)
        e = {"Conv(d, w3)" if projects else "Identity(d)"}
        y = {"Add(e, x)" if keeps_size and expands and projects else "Identity(e)"}
    }}"""
    print(text)
    weights = {"w1": (wide, narrow, 1, 1), "w2": (wide, 1, taps, taps), "w3": (narrow, wide, 1, 1)}
    checked(model(text, seed=seed, b1=(wide,), b2=(wide,), **weights), target)

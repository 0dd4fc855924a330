"""Draws blocks of layers that are fused band by band."""

import random

from tests.network.models import checked, model


def check(seed, target):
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

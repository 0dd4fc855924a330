"""The algebra pass, and the taps that fold drops: less work, and the reference's result."""

import numpy as np
import pytest

import convgen
from convgen import Dynamic
from tests.network.models import assert_close, kinds, model, onnx_runtime, random_inputs, run

NORM = "BatchNormalization(x, gain, bias, bias, variance)"
WEIGHTS = {
    "wide": (40, 40, 3, 3), "row": (40, 40, 1, 3), "one": (40, 40, 1, 1), "joined": (8, 120, 1, 1),
    "deep": (40, 1, 3, 3), "gain": (40,), "bias": (40,), "variance": [0.5] * 40,
    "twice": [1, 1, 2.0, 2],
}  # fmt: skip
CASES = {
    "branches": (
        f"""a = Conv<pads = [1, 1, 1, 1]>(x, wide, bias) b = Conv(x, one) c = {NORM}
        d = Conv<pads = [0, 1, 0, 1]>(x, row) e = Add(b, a) f = Add(e, c) y = Add(d, f)""",
        [(40, 3, 12)],
    ),
    "a depthwise residual": (
        "a = Conv<pads = [2, 2, 2, 2], dilations = [2, 2], group = 40>(x, deep) y = Add(x, a)",
        [(40, 3, 12)],
    ),
    "branches that are out of line": (
        "a = Conv<pads = [1, 1, 1, 1]>(x, wide) b = Conv<pads = [0, 2, 0, 0]>(x, row) "
        "y = Add(a, b)",
        [(40, 3, 12), (40, 1, 12)],
    ),
    "a pool": (
        "a = Conv(x, one, bias) y = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(a)",
        [(40, 1, 6)],
    ),
    "a pool that counts its padding": (
        """a = Conv(x, one, bias) y = AveragePool<kernel_shape = [3, 3], strides = [2, 2],
        pads = [1, 1, 1, 1], count_include_pad = 1>(a)""",
        [(40, 1, 12)],
    ),
    "a resize": (
        'a = Resize<mode = "cubic">(x, "", twice) b = Conv(a, one, bias) y = Relu(b)',
        [(40, 1, 12)],
    ),
    "resizes in a concatenation": (
        """a = Resize<mode = "linear">(x, "", twice) b = Resize(x, "", twice)
        c = Resize(x, "", twice) d = Relu(c) e = Concat<axis = 1>(a, d, b) y = Conv(e, joined)""",
        [(40, 1, 12), (40, 1, 12), (40, 1, 24)],
    ),
}


def read(body, shape=(2, 40, 12, 10), **options):
    weights = {k: np.float32(v) if isinstance(v, list) else v for k, v in WEIGHTS.items()}
    used = {name: weight for name, weight in weights.items() if name in body}
    proto = model(f"(float[N, 40, H, W] x) => (float[] y) {{ {body} }}", **used)
    return proto, convgen.Network.from_onnx(proto, shapes={"x": shape}, **options)


def layers(network):
    """Describe each layer by its input channels, and the height of its window and its input."""
    typical = (problem._typical for problem in network.layers.values())
    return [(conv.in_channels, conv.kernel[0], conv.size[0]) for conv in typical]


def check(proto, network, shape):
    artifact, inputs = convgen.compile(network), random_inputs(network.inputs, shape)
    assert_close(run(artifact, inputs), onnx_runtime(proto, inputs))
    return artifact


@pytest.mark.parametrize("case", CASES)
def test_layers_merge_and_move(case):
    body, expected = CASES[case]
    assert layers(read(body)[1]) == expected
    proto, network = read(body, (Dynamic(3), 40, Dynamic(40, 12, step=2), Dynamic(40, 10, step=2)))
    assert layers(network) == expected
    check(proto, network, (2, 40, 6, 14))


def test_strict_layers_stay_as_they_are():
    assert len(read(CASES["branches"][0], strict=True)[1].layers) == 3
    assert layers(read(CASES["a pool"][0], strict=True)[1]) == [(40, 1, 12)]


def test_an_output_is_enlarged_in_its_own_layout():
    proto, network = read('a = Conv(x, wide) y = Resize<mode = "linear">(a, "", twice)')
    assert kinds(check(proto, network, (2, 40, 12, 10)))[-1] == "reduction"


def test_taps_that_meet_only_padding_are_dropped():
    proto, network = read("y = Conv<pads = [11, 11, 11, 11], dilations = [11, 11]>(x, wide)")
    assert [problem.kernel for problem in network.layers.values()] == [(3, 1)]
    check(proto, network, (2, 40, 12, 10))

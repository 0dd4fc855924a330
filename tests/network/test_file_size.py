"""A file holds its weights as narrow as the model has them, and once."""

import numpy as np
import pytest

import convgen
from tests.network.drawing import guarded_results
from tests.network.drawing.graph import evaluate
from tests.network.models import assert_close, model

DRAW = np.random.default_rng(0)
SHAPE, PADS = (64, 64, 3, 3), "pads = [1, 1, 1, 1]"
X = DRAW.standard_normal((1, 64, 12, 12), np.float32)
BYTES = DRAW.integers(0, 256, SHAPE, np.uint8)
SCALES, ZEROS = DRAW.uniform(1e-4, 2e-4, 64).astype(np.float32), BYTES[:, 0, 0, 0].copy()
FLOATS = DRAW.standard_normal(SHAPE, np.float32) / 24
NUMBERS = {"q": BYTES, "s": SCALES, "z": ZEROS}
FORMS = {
    "dequantised, with a norm": (
        f"w = DequantizeLinear<axis = 0>(q, s, z) c = Conv<{PADS}>(x, w) "
        "y = BatchNormalization(c, s, s, s, s)",
        NUMBERS,
    ),
    "dequantised and transposed": (
        "w = DequantizeLinear<axis = 1>(q, s, z) c = ConvTranspose(x, w) "
        "y = BatchNormalization(c, s, s, s, s)",
        NUMBERS,
    ),
    "cast from f16": ("w = Cast<to = 1>(h) y = Conv(x, w)", {"h": FLOATS.astype(np.float16)}),
    "shared, with other scales": (
        f"a = Conv<{PADS}>(x, w) r = Relu(a) c = Conv<{PADS}>(r, w) y = Mul(c, k)",
        {"w": FLOATS, "k": np.float32(0.3)},
    ),
    "a table and a matrix": (
        "t = Transpose(w) r = Reshape(x, rows) p = MatMul(r, t) "
        "i = ArgMax<axis = 1>(p) y = Gather(w, i)",
        {"w": FLOATS.reshape(-1, 64), "rows": np.int64([-1, 64])},
    ),
    "in blocks of four bits": (
        "r = Reshape(x, rows) "
        "y = com.microsoft.MatMulNBits<K = 144, N = 512, bits = 4, block_size = 16>(r, q, s)",
        {"q": BYTES.reshape(512, 9, 8), "s": abs(FLOATS[:8]).ravel(), "rows": np.int64([-1, 144])},
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_weights_take_no_more_room_than_in_the_model(form):
    text, weights = FORMS[form]
    proto = model(f"(float[1, 64, 12, 12] x) => (float[] y) {{ {text} }}", **weights)
    proto.opset_import.add(domain="com.microsoft", version=1)
    artifact = convgen.compile(convgen.Network.from_onnx(proto))
    assert artifact.load()._header.weights_bytes <= 1.15 * proto.ByteSize()
    with guarded_results(artifact) as call:
        assert_close(call([X]), evaluate(proto, {"x": X}), 1e-4)


def test_bytes_that_run_as_winograd_are_stored_once_for_all_cpus():
    proto = model(
        f"""(uint8[1, 64, 28, 28] x) => (uint8[] y) {{
        y = QLinearConv<{PADS}>(x, s, z, w, s, wz, ys, z) }}""",
        **{"s": np.float32(0.02), "ys": np.float32(2), "z": np.uint8(120), "wz": np.int8(0)},
        w=BYTES.view(np.int8),
    )
    targets = ["cpu:x86-64-v3", "cpu:x86-64-v2"]
    artifact = convgen.compile(convgen.Network.from_onnx(proto), target=targets)
    assert artifact.blueprint["y"].method == "winograd"
    assert artifact.load()._header.weights_bytes <= 1.15 * proto.ByteSize()

"""Quantised models, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from onnxruntime.quantization import QuantType

import convgen
from convgen._target.cpu import missing_features
from tests.network.models import called, checked, kinds, model, reference
from tests.support import qemu
from tools.bench.networks.quantising import quantised

X = np.random.default_rng(0).standard_normal((2, 16, 9, 8)).astype(np.float32) + 0.5
RESIDUAL = """(float[2, 16, 9, 8] x) => (float[n, k] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, w1, b) r = Relu(a) p = MaxPool<kernel_shape = [2, 2]>(r)
    c = Conv(p, w2) d = Conv<pads = [1, 1, 1, 1]>(p, w1, b) s = Add(c, d) t = Relu(s)
    m = GlobalAveragePool(t) f = Flatten(m) y = Gemm<transB = 1>(f, w3, b) }"""


def results(file, x):
    artifact = convgen.compile(convgen.Network.from_onnx(file))
    options = onnxruntime.SessionOptions()
    if x.dtype != np.int8:  # or on a CPU with no VNNI its sums of u8 × i8 saturate
        options.add_session_config_entry("session.x64quantprecision", "1")
    (expected,) = onnxruntime.InferenceSession(file, options).run(None, {"x": x})
    assert {problem.accumulator for problem in artifact.problem.layers.values()} == {"i32"}
    return artifact, artifact.load()(x), expected


@pytest.mark.parametrize("groups", [1, 16])
@pytest.mark.parametrize(
    ("data", "weight"), [("uint8", "int8"), ("uint8", "uint8"), ("int8", "int8")]
)
def test_a_layer_is_within_one_step(data, weight, groups):
    draw = np.random.default_rng(0)
    x, w, zeros = (
        draw.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True)
        for dtype, shape in ((data, X.shape), (weight, (16, 16 // groups, 3, 3)), (weight, ()))
    )
    proto = model(
        f"""({data}[2, 16, 9, 8] x) => ({data}[a, b, c, d] y) {{
        y = QLinearConv<pads = [1, 1, 1, 1], group = {groups}>(
            x, s, z, w, ws, wz, ys, z, bias) }}""",
        s=np.float32(0.02),
        z=np.array(120 if data == "uint8" else -9, data),
        w=w,
        ws=draw.uniform(0.001, 0.002, 16).astype(np.float32),
        wz=np.full(16, zeros * (data == "uint8"), weight),
        ys=np.float32(0.04 / groups**0.5),
        bias=draw.integers(-9999, 9999, 16, np.int32),
    )
    _, result, expected = results(proto.SerializeToString(), x)
    assert len(np.unique(expected)) > 50
    assert abs(result.astype(int) - expected).max() <= 1


@pytest.mark.parametrize("zero", [2, 3])
def test_a_tie_is_rounded_to_even_before_the_zero_point_is_added(zero):
    proto = model(
        """(uint8[1, 1, 4, 4] x) => (uint8[a, b, c, d] y) {
        y = QLinearConv(x, s, z, w, s, wz, ys, yz) }""",
        s=np.float32(1),
        z=np.uint8(0),
        w=np.ones((1, 1, 1, 1), np.int8),
        wz=np.int8(0),
        ys=np.float32(2),
        yz=np.uint8(zero),
    )
    x = np.arange(16, dtype=np.uint8).reshape(1, 1, 4, 4)
    _, result, expected = results(proto.SerializeToString(), x)
    np.testing.assert_array_equal(expected, np.rint(x / 2) + zero)
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_residual_block_stays_on_integers(form):
    proto = model(RESIDUAL, w1=(16, 16, 3, 3), w2=(16, 16, 1, 1), w3=(16, 16), b=(16,))
    file = quantised(proto.SerializeToString(), X, form=form, weight_type=QuantType.QInt8)
    artifact, result, expected = results(file, X)
    assert [p.out_dtype for p in artifact.problem.layers.values()][:3] == ["u8"] * 3
    assert kinds(artifact)[1:5] == ["layer", "reduction", "layer", "layer"]
    assert abs(result - expected).max() <= 2 * np.ptp(expected) / 255


BRANCHES = """(float[2, 16, 9, 8] x) => (float[n, k] y) {
    a = Conv(x, w2) g = Sigmoid(a) m = Mul(a, g) l = LeakyRelu(a) c = Concat<axis = 1>(m, l)
    p = AveragePool<kernel_shape = [2, 2]>(c) d = Conv(p, w4) q = GlobalAveragePool(d)
    f = Flatten(q) e = MatMul(f, w3) y = Softmax(e) }"""


def unfused(file, x):
    """ONNX Runtime's result, node by node."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(file, options).run(None, {"x": x})[0]


@pytest.mark.parametrize(
    ("form", "data", "weight", "opset"),
    [
        ("QOperator", "QUInt8", "QInt8", 19),
        ("QOperator", "QInt8", "QInt8", 19),
        ("QDQ", "QUInt16", "QInt8", 19),
        ("QDQ", "QInt16", "QInt16", 21),
        ("QDQ", "QUInt8", "QInt4", 19),
        ("QDQ", "QUInt8", "QUInt4", 21),
    ],
)
def test_what_onnx_runtimes_quantiser_writes_is_read(form, data, weight, opset):
    proto = model(BRANCHES, opset, w2=(16, 16, 1, 1), w3=(16, 16), w4=(16, 32, 1, 1))
    types = {"activation_type": QuantType[data], "weight_type": QuantType[weight]}
    file = quantised(proto.SerializeToString(), X, form=form, **types)
    result = convgen.compile(convgen.Network.from_onnx(file)).load()(X)
    step = 2**-15 if "16" in data else 2**-8  # of the softmax's result
    assert abs(result - unfused(file, X)).max() <= 1.01 * step


def in_blocks(**zeros):
    proto = model(
        f"""(float[3, 40] x) => (float[3, 5] y) {{ y = com.microsoft.MatMulNBits
        <K = 40, N = 5, bits = 4, block_size = 16>({", ".join(["x", "w", "scales", *zeros])}) }}""",
        w=np.random.default_rng(0).integers(0, 256, (5, 3, 8), np.uint8),
        scales=(5, 3),
        **zeros,
    )
    proto.opset_import.add(domain="com.microsoft", version=1)
    return proto.SerializeToString()


@pytest.mark.parametrize("zeros", [{}, {"z": np.arange(0, 250, 25, np.uint8).reshape(5, 2)}])
def test_weights_in_blocks_of_four_bits(zeros):
    file, x = in_blocks(**zeros), X.ravel()[:120].reshape(3, 40)
    result = convgen.compile(convgen.Network.from_onnx(file)).load()(x)
    np.testing.assert_allclose(result, unfused(file, x), atol=1e-4)


def test_zero_points_that_are_not_packed_are_refused():
    with pytest.raises(convgen.ProblemError, match="packed if in bytes"):
        convgen.Network.from_onnx(in_blocks(z=np.ones((5, 3), np.uint8)))


@pytest.mark.parametrize("greatest", [64, 65, 127])
def test_sums_of_pairs_never_saturate(greatest):
    """`vpmaddubsw` holds 2 · 255 · 64 in 16 bits, and not 2 · 255 · 65."""
    w = np.where(np.arange(48) % 2, greatest, -greatest).astype(np.int8) * np.ones((64, 1), np.int8)
    text = "(uint8[32, 64] x) => (int32[32, 48] y) { y = MatMulInteger(x, w) }"
    network = convgen.Network.from_onnx(model(text, w=w))
    artifact = convgen.compile(network, target="cpu:x86-64-v3")
    assert ("vpmaddubsw" in artifact.layers["y"].ir("asm")) == (greatest <= 64)
    x = np.full((32, 64), 255, np.uint8)
    np.testing.assert_array_equal(artifact.load()(x), x.astype(np.int32) @ w)


def test_a_wide_layer_is_within_one_step_by_whatever_method():
    draw = np.random.default_rng(0)
    proto = model(
        """(uint8[1, 128, 28, 28] x) => (uint8[a, b, c, d] y) {
        y = QLinearConv<pads = [1, 1, 1, 1]>(x, s, z, w, s, wz, ys, z) }""",
        s=np.float32(0.02),
        z=np.uint8(120),
        w=draw.integers(-127, 128, (128, 128, 3, 3), np.int8),
        wz=np.int8(0),
        ys=np.float32(2),
    )
    x = draw.integers(0, 256, (1, 128, 28, 28), np.uint8)
    artifact = convgen.compile(convgen.Network.from_onnx(proto), target="cpu:x86-64-v3")
    assert artifact.blueprint["y"].method == "winograd"
    assert abs(artifact.load()(x).astype(int) - reference(proto, [x])[0]).max() <= 1


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("target", ["cpu", "cuda:sm_80"])
def test_a_costly_function_of_a_byte_is_looked_up(dtype, target):
    proto = model(
        f"""({dtype}[n, 37] x) => ({dtype}[n, 37] y) {{
        a = DequantizeLinear(x, s, z) g = Sigmoid(a) q = QuantizeLinear(g, gs, z)
        h = DequantizeLinear(q, gs, z) m = Mul(a, h) y = QuantizeLinear(m, ys, z) }}""",
        s=np.float32(0.047),
        gs=np.float32(0.0093),
        ys=np.float32(0.031),
        z=np.array(100 if dtype == "uint8" else -20, dtype),
    )
    x, shapes = np.arange(7 * 37).astype(dtype).reshape(7, 37), {"x": (convgen.Dynamic(9), 37)}
    artifact = checked(proto, target, [x], tolerance=0, shapes=shapes)
    assert "take" in artifact.ir("fuse")
    assert "sigmoid(" not in artifact.ir("fuse")


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("cpu", ["x86-64-v2", "x86-64-v3", "x86-64-v4", "znver4", "aarch64"])
def test_each_instruction_set_finds_every_entry_of_a_table(dtype, cpu):
    table = np.random.default_rng(0).permutation(256).astype(dtype)
    text = f"""(uint8[1000] x) => ({dtype}[1000] y) {{ i = Cast<to = 6>(x) y = Gather(t, i) }}"""
    costly = f"""({dtype}[1000] x) => ({dtype}[1000] y) {{
        a = DequantizeLinear(x, s, z) g = Sin(a) y = QuantizeLinear(g, ys, z) }}"""
    numbers = {"s": np.float32(0.47), "ys": np.float32(0.011), "z": np.array(100, dtype)}
    target = convgen.Target(f"cpu:{cpu}")
    if lack := qemu.lacking() if cpu == "aarch64" else missing_features(target.features):
        pytest.skip(f"needs {lack}")
    for proto, given in (model(text, t=table), "uint8"), (model(costly, **numbers), dtype):
        artifact = convgen.compile(convgen.Network.from_onnx(proto), target=target)
        x = np.arange(1000).astype(given)
        (y,) = qemu.run(artifact, [([x], {})]) if cpu == "aarch64" else [artifact.load()(x)]
        np.testing.assert_array_equal(y, reference(proto, [x])[0])


@pytest.mark.parametrize(("mode", "fill"), [("constant", 0), ("constant", 0.5), ("reflect", 0)])
def test_a_quantised_pad_becomes_its_layers_padding(mode, fill):
    proto = model(
        f"""(uint8[1, 16, 7, 6] x) => (uint8[1, 8, 4, 3] y) {{
        a = DequantizeLinear(x, s, z) p = Pad<mode = "{mode}">(a, pads, fill)
        q = QuantizeLinear(p, ps, pz) d = DequantizeLinear(q, ps, pz) w = DequantizeLinear(wq, s)
        c = Conv<strides = [2, 2]>(d, w) y = QuantizeLinear(c, ys, z) }}""",
        **{"s": np.float32(2**-5), "ps": np.float32(2**-4), "ys": np.float32(1)},
        **{"z": np.uint8(100), "pz": np.uint8(61), "fill": np.float32(fill)},
        pads=np.int64([0, 0, 1, 0, 0, 0, 1, 1]),
        wq=np.random.default_rng(0).integers(-64, 64, (8, 16, 3, 3), np.int8),
    )
    x = np.random.default_rng(1).integers(0, 256, (1, 16, 7, 6), np.uint8)
    (layer,) = checked(proto, inputs=[x], tolerance=0).problem.layers.values()
    assert (layer.accumulator, layer.size) == ("i32", (9, 7) if fill else (7, 6))


def test_a_reshape_copies_bytes():
    text = """(uint8[4, 6, 32] x) => (uint8[n, k] y) { a = DequantizeLinear(x, s)
        t = Transpose<perm = [1, 0, 2]>(a) f = Flatten(t) r = Relu(f) y = QuantizeLinear(r, ys) }"""
    proto = model(text, s=np.float32(0.5), ys=np.float32(2))
    x = np.random.default_rng(1).integers(0, 256, (4, 6, 32), np.uint8)
    steps = checked(proto, inputs=[x], tolerance=0)._graph.steps
    assert {step.out.buffer.dtype for step in steps} == {"u8"}


@pytest.mark.parametrize("reduction", ["none", "add", "mul"])
def test_a_lookup_reads_what_a_scatter_wrote(reduction):
    proto = model(
        f"""(uint8[4] x, uint8[3] u) => (uint8[4] y) {{
        t = ScatterElements<reduction = "{reduction}">(x, i, u)
        a = DequantizeLinear(t, s, z) g = Sigmoid(a) y = QuantizeLinear(g, gs, z) }}""",
        i=np.int64([0, 1, 3]),
        s=np.float32(0.02),
        gs=np.float32(0.01),
        z=np.uint8(100),
    )
    checked(proto, inputs=[np.uint8([200, 250, 3, 9]), np.uint8([100, 30, 7])], tolerance=0)


def test_tensors_stay_bytes_through_pools_splits_sums_and_concatenations():
    text = """(float[2, 16, 9, 8] x) => (float[n, k, h, w] y) {
        a = Conv(x, w) b, c = Split<axis = 1, num_outputs = 2>(a) s = Add(b, c)
        p = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(s) j = Concat<axis = 1>(b, s, p)
        y = Conv(j, v) }"""
    file = quantised(model(text, w=(16, 16, 1, 1), v=(16, 24, 1, 1)).SerializeToString(), X)
    artifact, result, expected = results(file, X)
    assert {step.out.buffer.dtype for step in artifact._graph.steps[:-1]} == {"u8"}
    assert abs(result - expected).max() <= 2 * np.ptp(expected) / 255


@pytest.mark.parametrize("zero", [2, 3])
def test_a_quantised_sum_rounds_its_ties_to_even(zero):
    proto = model(
        """(uint8[16, 1] a, uint8[1, 256] b) => (uint8[16, 256] y) {
        p = DequantizeLinear(a, s, z) q = DequantizeLinear(b, t, z) d = Sub(q, p)
        y = QuantizeLinear(d, ys, yz) }""",
        **{"s": np.float32(0.25), "t": np.float32(0.5), "ys": np.float32(1)},
        **{"z": np.uint8(7), "yz": np.uint8(zero)},
    )
    inputs = [np.arange(16, dtype=np.uint8)[:, None], np.arange(256, dtype=np.uint8)[None]]
    assert " / " not in checked(proto, inputs=inputs, tolerance=0).ir("fuse")


def test_a_window_of_nothing_but_padding_is_not_pooled_as_bytes():
    text = """(uint8[1, 1, 2] x) => (float[1, 1, n] y) { a = DequantizeLinear(x, s)
        y = MaxPool<kernel_shape = [2], dilations = [3], pads = [1, 1]>(a) }"""
    assert called(text, np.uint8([[[5, 9]]]), s=np.float32(2)).tolist() == [[[-np.inf]]]

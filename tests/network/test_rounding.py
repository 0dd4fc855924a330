"""Folding and rewriting must not change what a model computes."""

import numpy as np
import onnxruntime
import pytest
import torch

import convgen
from convgen import Dynamic, Network
from tests.network.models import assert_close, called, checked, kinds, loaded, model

ONES = np.ones((1, 41), np.float32)


def assert_as_onnx_runtime(proto, calls, tolerance=1e-6, target="cpu", **options):
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    with loaded(convgen.compile(Network.from_onnx(proto, **options), target=target)) as compiled:
        for x in calls:
            assert_close(compiled(x), session.run(None, {"x": x}), tolerance)


def test_a_division_is_no_product_with_a_reciprocal():
    text = """(float[1, 41] x) => (float[] mean, float[] pooled, float[] share, float[] summed) {
        mean = ReduceMean(x) row = Unsqueeze(x, zero) pooled = AveragePool<kernel_shape = [41]>(row)
        many = Mul(x, n) share = Div(many, n) sum = MatMul(x, w) summed = Div(sum, n) }"""
    results = called(text, ONES, n=np.float32(41), zero=[0], w=ONES.T)
    assert all((each == 1).all() for each in results)


def test_an_epilogue_divides_exactly():
    problem = convgen.Gemm(1, 1, 41, epilogue=convgen.Epilogue(activation="y / 41"))
    assert convgen.compile(problem).load()(ONES, ONES.T) == 1


@pytest.mark.parametrize(
    ("x", "weight", "scale"), [(0, 2.5, 3e38), (2, 1.5, 3e38), (1e30, 1e-20, 1e-25)]
)
def test_a_scale_is_folded_only_where_the_weights_can_hold_it(x, weight, scale):
    """The first column's sum is 0 whatever the input, and the second's is its first product."""
    text = "(float[1, 2] x) => (float[] y) { sum = MatMul(x, w) y = Mul(sum, scale) }"
    w, x = np.float32([[weight, weight], [-weight, 0]]), np.full((1, 2), x, np.float32)
    with np.errstate(over="ignore"):
        expected = x[0, 0] * w[0, 0] * np.float32(scale)
    ((zero, product),) = called(text, x, w=w, scale=np.float32(scale))
    assert product == pytest.approx(expected, rel=1e-6, abs=0)
    assert abs(zero) <= min(abs(product) * 1e-6, 1)


def test_an_operators_own_temporaries_are_not_narrowed():
    text = "(float[1, 4, 3, 3] x) => (float[] y) { c = Conv(x, w) y = LRN<size = 3>(c) }"
    proto = model(text, w=np.eye(4, dtype=np.float32)[..., None, None] * 1.5)
    x = np.full((1, 4, 3, 3), 1000, np.float32)
    assert_as_onnx_runtime(proto, [x], 2e-3, dtype="f16")


@pytest.mark.parametrize("target", ["cpu", "vulkan", "cuda:sm_80"])
@pytest.mark.parametrize("length", [44_100, Dynamic(44_100)])
def test_a_long_resize_does_not_overflow_its_indices(target, length, vulkan):
    text = '(float[n] x) => (float[] y) { y = Resize<mode = "linear">(x, , , size) }'
    x = np.sin(np.arange(44_100, dtype=np.float32))
    result = called(text, x, target=target, shapes={"x": (length,)}, size=[48_001])
    places = (np.arange(48_001) + 0.5) * 44_100 / 48_001 - 0.5
    np.testing.assert_allclose(result, np.interp(places, np.arange(44_100), x), 0, 1e-6)


@pytest.mark.parametrize("length", [100, Dynamic(3000, 100)])
def test_a_size_from_floats_rounds_as_they_do(length):
    text = """(float[n] x) => (float[a] y, float[b] z) { y = Resize(x, , scale)
        n = Shape(x) real = Cast<to = 1>(n) part = Mul(real, scale)
        size = Cast<to = 7>(part) z = Slice(x, zero, size) }"""
    proto = model(text, scale=np.float32([0.53]), zero=[0])
    lengths = [100] if length == 100 else [*range(2, 130), *range(200, 3001, 100)]
    calls = [np.arange(n, dtype=np.float32) for n in lengths]
    assert_as_onnx_runtime(proto, calls, 0, shapes={"x": (length,)})
    assert Network.from_onnx(proto, shapes={"x": (100,)}).outputs[0].shape == (52,)


def test_the_remainder_of_a_size_has_the_sign_that_fmod_asks_for():
    text = """(float[n] x) => (int64[] down, int64[] cut) { size = Shape(x) less = Neg(size)
        down = Mod(less, four) cut = Mod<fmod = 1>(less, four) }"""
    results = called(text, np.ones(7, np.float32), shapes={"x": (Dynamic(9),)}, four=[4])
    assert [each.item() for each in results] == [1, -3]


@pytest.mark.parametrize(
    ("nodes", "opset"),
    [
        ("c = MaxPool<kernel_shape = [2, 2], pads = [0, 0, 1, 1]>(image)", 19),
        ("c = ConvTranspose<group = 2>(image, w, bias)", 19),
        ("q = QuantizeLinear(huge, one) c = Cast<to = 1>(q)", 19),
        ("c = Softmax<axis = 1>(image)", 11),
    ],
)
def test_constants_are_folded_by_the_operators_own_definition(nodes, opset):
    weights = {"image": (1, 4, 3, 3), "w": (4, 3, 2, 2), "bias": (6,)}
    text = f"(float x) => (float y) {{ {nodes} y = Add(x, c) }}"
    proto = model(text, opset, huge=np.float32(3e9), one=np.float32(1), **weights)
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    assert_as_onnx_runtime(proto, [np.array(1, np.float32)])
    assert kinds(convgen.compile(Network.from_onnx(proto))) == ["loop"]


def test_gemm_takes_any_rank_and_leaves_c_unread_under_a_beta_of_zero():
    text = """(float[3] v, float[2, 3, 4] t) => (float[] a, float[] b) {
        a = Gemm<transB = 1, transA = 1, beta = 0.0>(v, w, nan) b = Gemm<transA = 1>(t, w) }"""
    w, t = np.arange(9, dtype=np.float32).reshape(3, 3), np.arange(24, dtype="f4").reshape(2, 3, 4)
    results = called(text, w[1], t, w=w, nan=np.float32(np.nan))
    np.testing.assert_equal(results, (w[1] @ w.T, t.swapaxes(1, 2) @ w))


def test_a_weight_that_is_a_product_of_constants_is_a_constant():
    text = "(float[5, 8] x) => (float[] y) { w = MatMul(down, up) y = MatMul(x, w) }"
    assert kinds(checked(model(text, down=(8, 2), up=(2, 8)))) == ["layer"]


def test_a_real_power_in_f64_is_right_to_a_few_roundings():
    x, y = (
        np.array([16777218.0, 3e-40, 1e100, 0, np.inf]),
        np.array([3.8526651, 6.3, 3.01, 0.3, 2.5]),
    )
    found = called("(double[5] x, double[5] y) => (double[] z) { z = Pow(x, y) }", x, y)
    np.testing.assert_allclose(found, x**y, rtol=1e-15)


def test_a_quantisation_in_f16_rounds_its_operands_too():
    text = "(float[1] x) => (int8[] y) { y = QuantizeLinear<precision = 10>(x, s, z) }"
    x = np.float32([-1.34949])
    assert called(text, x, opset=23, s=np.float32(0.02), z=np.int8(0)).tolist() == [-67]


def test_a_cubic_resize_in_f64_has_weights_in_f64():
    """ONNX's reference has them in f32."""
    x = np.random.default_rng(0).standard_normal((1, 1, 3, 5))
    text = '(double[1, 1, 3, 5] x) => (double[] y) { y = Resize<mode = "cubic">(x, , , sizes) }'
    expected = torch.nn.functional.interpolate(torch.from_numpy(x), (4, 26), mode="bicubic")
    np.testing.assert_allclose(called(text, x, sizes=[1, 1, 4, 26]), expected, atol=1e-13)

"""Arithmetic that is not in f32: integers, casts and powers, at the values that go wrong first."""

import numpy as np
import pytest

import convgen
from convgen import Dynamic, OperandError, ProblemError
from tests.network.models import called, loaded, model

TARGETS = ["cpu", "vulkan", "cuda:sm_80"]
LEAST = np.iinfo(np.int32).min


@pytest.mark.parametrize("target", TARGETS)
def test_unsigned_bytes_keep_their_top_bit(target, vulkan):
    text = """(float[3] x, uint8[3] a, uint8[3] b) => (uint8[] c, uint8[] q, uint8[] s, uint8[] r) {
        c = Cast<to = 2>(x) q = Div(a, b) s = Abs(a) r = Clip(a, low, high) }"""
    inputs = np.float32([128, 200, 255]), np.uint8([200, 0, 255]), np.uint8([10, 1, 255])
    results = called(text, *inputs, target=target, low=np.uint8(10), high=np.uint8(240))
    expected = [128, 200, 255], [20, 0, 1], [200, 0, 255], [200, 10, 240]
    assert tuple(each.tolist() for each in results) == expected


@pytest.mark.parametrize("target", TARGETS)
def test_a_power_has_any_base(target, vulkan):
    x, y = np.float32([-2, -2, 0, -2, 9, 0]), np.float32([2, 3, 0, 0.5, 0.5, -1])
    result = called(
        "(float[6] x, float[6] y) => (float[] z) { z = Pow(x, y) }", x, y, target=target
    )
    np.testing.assert_array_equal(result, [4, -8, 1, np.nan, 3, np.inf])


def test_a_power_of_integers_is_exact():
    text = "(int64[5] x, int64[5] y) => (int64[] z) { z = Pow(x, y) }"
    result = called(text, np.array([3, -1, 1, 2, 0]), np.array([39, -3, -2, -1, 0]))
    assert result.tolist() == [3**39, -1, 1, 0, 1]


@pytest.mark.parametrize("target", TARGETS)
def test_no_integer_division_traps(target, vulkan):
    text = "(int32[9] a, int32[9] b) => (int32[] q, int32[] r) { q = Div(a, b) r = Mod(a, b) }"
    artifact = convgen.compile(convgen.Network.from_onnx(model(text)), target=target)
    a, b = np.int32([LEAST, -7, 7] * 3), np.int32([-1, 2, -2] * 3)
    with loaded(artifact) as divide:
        with pytest.raises(OperandError, match="Div 'q' needs a divisor other than zero"):
            divide(a, np.int32([*b[:8], 0]))
        assert [x[:3].tolist() for x in divide(a, b)] == [[LEAST, -3, -3], [0, 1, -1]]


def test_a_constant_divisor_of_zero_is_refused_at_once():
    with pytest.raises(ProblemError, match="Div 'q' needs a divisor other than zero"):
        called("(int64[2] a) => (int64[] q) { q = Div(a, b) }", b=[1, 0])


def test_a_cast_beyond_an_integers_range_is_defined():
    """ONNX leaves it open. Narrow integers wrap as in ONNX Runtime, and wide ones saturate."""
    text = "(float[4] x) => (uint8[] a, int32[] b) { a = Cast<to = 2>(x) b = Cast<to = 6>(x) }"
    narrow, wide = called(text, np.float32([300.9, -1.5, np.nan, 1e30]))
    assert (narrow[:3].tolist(), wide.tolist()) == ([44, 255, 0], [300, -1, 0, 2**31 - 1])


def test_dynamic_inner_sizes_must_agree():
    text = "(float[2, k] a, float[j, 2] b) => (float[] y) { y = MatMul(a, b) }"
    shapes = {"a": (2, Dynamic(16)), "b": (Dynamic(16), 2)}
    multiply = convgen.compile(convgen.Network.from_onnx(model(text), shapes=shapes)).load()
    assert (multiply(np.ones((2, 3), "f4"), np.ones((3, 2), "f4")) == 3).all()
    with pytest.raises(OperandError, match="MatMul 'y' needs axes of equal length"):
        multiply(np.ones((2, 16), "f4"), np.ones((3, 2), "f4"))

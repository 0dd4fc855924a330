"""`Network.quantize`."""

import numpy as np
import pytest

import convgen
from convgen import Network, OperandError, ProblemError
from convgen._problem.verification import relative_error
from tests.network.models import model, reference

TEXT = """(float[1, 64, 12, 12] x) => (float[n, k, h, w] y) {
    a = Conv(x, w1) r = Relu(a) b = Conv(r, w2) s = Add(b, r) t = Relu(s) y = Conv(t, w3) }"""
SHAPES = dict.fromkeys(("w1", "w2", "w3"), (64, 64, 1, 1))
SAMPLES = list(np.random.default_rng(0).standard_normal((6, 1, 64, 12, 12), np.float32))
TARGET = "cpu:znver4"


def outcome(proto, samples, tolerance):
    small = Network.from_onnx(proto).quantize(samples, tolerance=tolerance, target=TARGET)
    artifact = convgen.compile(small)
    errors = [relative_error(artifact.load()(x), reference(proto, [x])[0]) for x in samples]
    assert max(errors) <= tolerance
    return artifact, [name for name, p in small.layers.items() if p.accumulator == "i32"]


def test_layers_take_bytes_from_each_other():
    artifact, integers = outcome(model(TEXT, **SHAPES), SAMPLES, 0.05)
    assert integers == ["a", "b", "y"]
    assert [p.out_dtype for p in artifact.problem.layers.values()] == ["u8", "u8", "f32"]


def test_a_layer_that_would_break_the_tolerance_stays_in_floats():
    first = np.random.default_rng(1).standard_normal(SHAPES["w1"], np.float32) / 8
    first[:, 0], samples = 0, [x.copy() for x in SAMPLES]
    for x in samples:
        x[:, 0] = 1000  # which no filter reads, but which stretches the input's range
    artifact, integers = outcome(model(TEXT, **SHAPES | {"w1": first}), samples, 0.05)
    assert integers == ["b", "y"]
    assert "a, as int8 would break the tolerance" in artifact.explain()


def test_a_tight_tolerance_leaves_all_in_floats():
    assert outcome(model(TEXT, **SHAPES), SAMPLES, 1e-4)[1] == []


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (SAMPLES[:2], "2 different samples"),
        (SAMPLES[:1] * 9, "1 different samples"),
        ([np.full_like(SAMPLES[0], n) for n in range(5)], "one number throughout"),
        ([x[0] for x in SAMPLES], "has 4 axes"),
        ([*SAMPLES, SAMPLES[0] * np.nan], "Sample 6 has a NaN"),
        ([{"image": x} for x in SAMPLES], r"must have \['x'\]"),
    ],
)
def test_bad_samples_are_refused(samples, message):
    with pytest.raises(OperandError, match=message):
        Network.from_onnx(model(TEXT, **SHAPES)).quantize(samples)


@pytest.mark.parametrize("tolerance", [0, 1, float("nan"), "0.1"])
def test_a_bad_tolerance_is_refused(tolerance):
    with pytest.raises(ProblemError, match="between 0 and 1"):
        Network.from_onnx(model(TEXT, **SHAPES)).quantize(SAMPLES, tolerance=tolerance)

"""Layers that run band by band. A target with a small L2 makes small tensors worth a chain."""

import numpy as np
import pytest

import convgen
from convgen import Blueprint, Dynamic
from convgen._driver import devices
from convgen._driver.cache import records
from convgen._driver.cache.records import Record
from tests.network.models import assert_close, checked, kinds, model, random_inputs, reference

SMALL_L2 = convgen.Target("cpu", caches=(16 * 1024, 128 * 1024))


def bottleneck(batch="2", window="pads = [1, 1, 1, 1]", taps=3, last="Add(e, x)"):
    return model(
        f"""(float[{batch}, 8, 24, 50] x) => (float[] y) {{
        a = Conv(x, w1, b1)
        b = Relu(a)
        c = Conv<group = 24, {window}>(b, w2, b2)
        d = HardSwish(c)
        e = Conv(d, w3)
        y = {last}
        }}""",
        **{"w1": (24, 8, 1, 1), "b1": (24,), "w2": (24, 1, taps, taps), "b2": (24,)},
        w3=(8, 24, 1, 1),
    )


def chains(artifact):
    return [row["layers"] for row in artifact._rows() if row["kind"] == "chain"]


@pytest.mark.parametrize(
    "proto",
    [
        bottleneck(),
        bottleneck("3", "pads = [1, 2, 2, 2], strides = [2, 1]", taps=5, last="Relu(e)"),
    ],
    ids=["residual", "strided"],
)
def test_a_bottleneck_is_one_chain_with_the_same_bits_on_any_threads(proto):
    artifact = checked(proto, SMALL_L2)
    assert chains(artifact) == [["a", "c", "e"]]
    (x,) = random_inputs(artifact.problem.inputs)
    np.testing.assert_array_equal(artifact.load(threads=1)(x), artifact.load(threads=5)(x))


@pytest.mark.parametrize(("forced", "chain"), [("a", ["c", "e"]), ("e", ["a", "c"])])
def test_a_layer_with_a_given_blueprint_stays_out(forced, chain):
    blueprints = {forced: Blueprint(method="implicit_gemm")}
    assert chains(checked(bottleneck(), SMALL_L2, blueprints=blueprints)) == [chain]


def test_a_dynamic_batch():
    proto, shapes = bottleneck("n"), {"x": (Dynamic(4, typical=2), 8, 24, 50)}
    artifact = convgen.compile(convgen.Network.from_onnx(proto, shapes=shapes), target=SMALL_L2)
    assert chains(artifact)
    for batch in 1, 4:
        inputs = random_inputs(artifact.problem.inputs, (batch, 8, 24, 50))
        assert_close(artifact.load()(*inputs), reference(proto, inputs))
    assert artifact.load()(np.ones((0, 8, 24, 50), np.float32)).shape == (0, 8, 24, 50)


@pytest.mark.parametrize("window", ["pads = [1, 1, 1, 1]", "pads = [0, 1, 2, 0], strides = [2, 2]"])
def test_a_dynamic_size(window):
    proto = bottleneck(window=window, last="Relu(e)")
    for axis in proto.graph.input[0].type.tensor_type.shape.dim[2:]:
        axis.Clear()
    shapes = {"x": (2, 8, Dynamic(99, 48), Dynamic(99, 50))}
    artifact = convgen.compile(convgen.Network.from_onnx(proto, shapes=shapes), target=SMALL_L2)
    assert chains(artifact) == [["a", "c", "e"]]
    for size in (1, 2), (37, 99), (98, 5):
        inputs = random_inputs(artifact.problem.inputs, (2, 8, *size))
        assert_close(artifact.load()(*inputs), reference(proto, inputs))


def test_a_pair_of_linear_layers():
    text = """(float[1, 1024, 16] x) => (float[] y) {
        a = MatMul(x, w1)  b = Tanh(a)  c = MatMul(b, w2)  y = Add(c, x) }"""
    assert chains(checked(model(text, w1=(16, 64), w2=(64, 16)), SMALL_L2)) == [["a", "c"]]


def test_strict_layers_and_small_tensors_are_not_chained():
    assert "chain" not in kinds(checked(bottleneck(), SMALL_L2, strict=True))
    assert "chain" not in kinds(checked(bottleneck(), convgen.Target("cpu", caches=(2**15, 2**21))))


def keep_record(problem, target, gain, **fields):
    blueprint = convgen.compile(problem, Blueprint(**fields), target=target).blueprint
    records.keep(Record(problem, target, devices.processor(), blueprint, 1e-3 - gain, 1e-3))


def test_tuned_layers_are_chained_too(own_cache):
    network = convgen.Network.from_onnx(bottleneck())
    untuned = convgen.compile(network, target=SMALL_L2)
    for problem in network.layers.values():
        keep_record(problem, SMALL_L2, gain=0)
    assert convgen.compile(network.layers["a"], target=SMALL_L2).origin == "tuned"
    assert convgen.compile(network, target=SMALL_L2).vmfb == untuned.vmfb


@pytest.mark.parametrize(("gain", "origin"), [(1e-5, "inferred"), (9e-4, "tuned")])
def test_a_winner_must_repay_its_larger_weights(gain, origin, own_cache):
    text = "(float[1, 128, 3, 3] x) => (float[] y) { y = Conv<pads = [1, 1, 1, 1]>(x, w) }"
    network = convgen.Network.from_onnx(model(text, w=(128, 128, 3, 3)))
    keep_record(network.layers["y"], convgen.Target("cpu"), gain, winograd=(4, 4))
    assert convgen.compile(network).origin == {"y": origin}

"""Compiled networks: each fusion must give the expected steps, and the reference's results."""

import numpy as np
import pytest

import convgen
from convgen import Blueprint, BlueprintError, Epilogue, Network
from tests.graph.stages import channels_last
from tests.network.models import block, checked, kinds, model


def test_padding_a_norm_a_scale_a_residual_and_an_activation_are_one_layer():
    proto = channels_last(
        """p = Pad<mode = "reflect">(t, pads) c = Conv(p, w, b)
        n = BatchNormalization(c, g, b, g, v)
        s = Mul(n, half) r = Add(s, t) u = Relu(r)""",
        pads=[0, 0, 1, 1] * 2,
        w=(16, 16, 3, 3),
        b=(16,),
        g=(16,),
        v=np.full(16, 2, np.float32),
        half=np.float32(0.5),
    )
    artifact = checked(proto)
    (problem,) = artifact.problem.layers.values()
    assert kinds(artifact) == ["layer"]
    assert (problem.padding_mode, problem.epilogue) == (
        "reflect",
        Epilogue(1, 1, False, True, "relu"),
    )
    assert (
        "Pad 'p', Conv 'c', BatchNormalization 'n', Mul 's', Add 'r', Relu 'u'"
        in artifact.explain()
    )


def test_a_chain_that_uses_its_input_twice_and_a_gate_are_an_epilogue():
    body = """m = GlobalAveragePool(t) c = Conv(t, w) s = Sigmoid(c) a = Mul(c, s)
        p = PRelu(a, slope) u = Mul(p, m)"""
    artifact = checked(channels_last(body, "3, 5, 4, 16", w=(16, 16, 1, 1), slope=(16, 1, 1)))
    assert kinds(artifact) == ["reduction", "layer"]
    assert sorted(artifact.problem.layers["c"].epilogue.extra.values()) == [
        "channel",
        "image_channel",
    ]


def test_a_deep_chain_needs_no_more_memory_than_a_short_one():
    def arena(depth):
        body = " ".join(f"v{n + 1} = Conv(v{n}, w)" for n in range(depth))
        proto = channels_last(f"v0 = Identity(t) {body} u = Relu(v{depth})", w=(16, 16, 1, 1))
        return checked(proto).load()._header.slots

    assert arena(12) == arena(3)


def test_equal_layers_and_new_weights_compile_nothing(own_cache, monkeypatch):
    def network(seed):
        body = "a = Conv(t, w1) b = Conv(a, w2) u = Conv(b, w3)"
        return channels_last(body, seed=seed, **dict.fromkeys(("w1", "w2", "w3"), (16, 16, 1, 1)))

    tasks, run = [], convgen._driver.isolation.run
    monkeypatch.setattr(
        convgen._driver.isolation, "run", lambda *a, **k: tasks.append(a[0]) or run(*a, **k)
    )
    first = checked(network(1))
    assert tasks.count("build") == 1
    tasks.clear()
    assert checked(network(2)).vmfb != first.vmfb
    assert not tasks


def test_a_layer_that_counts_a_mask_is_exact():
    body, shape = "c = Conv<pads = [1, 1, 1, 1]>(t, w) u = Relu(c)", "1, 28, 28, 64"
    ordinary = channels_last(body, shape, w=(64, 64, 3, 3))
    assert convgen.compile(Network.from_onnx(ordinary)).blueprint["c"].method == "winograd"
    assert (
        convgen.compile(Network.from_onnx(ordinary, strict=True)).blueprint["c"].method
        != "winograd"
    )
    mask = np.ones((1, 28, 28, 64), np.float32)
    mask[:, 5:15, 5:15] = 0
    checked(
        channels_last(body, shape, w=np.ones((64, 64, 3, 3), np.float32)),
        inputs=[mask],
        tolerance=0,
    )


def test_an_explicit_cast_keeps_its_rounding():
    text = "(float[40] x) => (float[] y) { a = Abs(x) h = Cast<to = 10>(a) y = Cast<to = 1>(h) }"
    checked(model(text), tolerance=0)


@pytest.mark.parametrize("dtype", ["bf16", "f16"])
def test_layers_multiply_in_the_dtype_that_is_asked_for(dtype):
    artifact = checked(block(), dtype=dtype, tolerance={"bf16": 2e-2, "f16": 3e-3}[dtype])
    assert {problem.dtype for problem in artifact.problem.layers.values()} == {dtype}


def test_blueprints_go_by_the_layers_names():
    network = Network.from_onnx(block())
    assert list(network.layers) == ["a", "c", "logits"]
    artifact = convgen.compile(network, {"c": Blueprint(method="direct")})
    assert (artifact.blueprint["c"].method, artifact.origin["c"]) == ("direct", "given")
    assert "linalg.conv_2d" in artifact.layers["c"].ir("linalg")
    assert "@run_item_0" in artifact.ir("loops")
    assert "b: Relu(a f32[2, 16, 9, 7]) -> b" in artifact.ir("model")
    assert "a: layer  # Conv 'a', Relu 'b'" in artifact.ir("fuse")
    assert artifact.stages[: artifact.stages.index("linalg")] == (
        *network._stages,
        "place",
        "chain",
        "loops",
    )
    assert 'util.func public @"main"' in artifact.ir("host")
    with pytest.raises(BlueprintError, match="has no layer 'b'"):
        convgen.compile(network, {"b": Blueprint()})
    with pytest.raises(BlueprintError, match="logits: method='winograd'"):
        convgen.compile(network, {"logits": Blueprint(method="winograd")})

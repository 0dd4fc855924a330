"""Attention: one step on a CPU at any length, and products on kernels everywhere else."""

import numpy as np
import pytest

import convgen
from convgen import Blueprint, Dynamic
from tests.network.models import assert_close, kinds, model, onnx_runtime, run
from tests.support import qemu

LENGTHS = {"B": Dynamic(3, 1), "M": Dynamic(300, 40), "N": Dynamic(300, 40)}
SCORES = {
    "scaled": "s = Mul(p, half)",
    "by key": "t = Mul(p, half) s = Add(t, bias)",
    "by query and key": "s = Add(p, mask)",
    "selected": "keep = Greater(mask, half) s = Where(keep, p, never)",
    "capped": "t = Tanh(p) s = Mul(t, mask)",
}


def attention(score="scaled", depth=20, breadth=13, after="w = Identity(a)"):
    return model(
        f"""(float[B, M, 2, {depth}] q, float[B, N, 2, {depth}] k, float[B, N, 2, {breadth}] v,
             float[B, 1, 1, N] bias, float[B, 1, M, N] mask) => (float[] y) {{
        qt = Transpose<perm = [0, 2, 1, 3]>(q) kt = Transpose<perm = [0, 2, 3, 1]>(k)
        vt = Transpose<perm = [0, 2, 1, 3]>(v)
        p = MatMul(qt, kt) {SCORES[score]} a = Softmax<axis = -1>(s) {after}
        o = MatMul(w, vt) y = Transpose<perm = [0, 2, 1, 3]>(o) }}""",
        half=np.float32(0.5),
        zero=np.float32(0),
        never=np.float32(-np.inf),
    )


def network(proto):
    dims = {x.name: x.type.tensor_type.shape.dim for x in proto.graph.input}
    shapes = {k: [LENGTHS.get(d.dim_param, d.dim_value) for d in v] for k, v in dims.items()}
    return convgen.Network.from_onnx(proto, shapes=shapes)


def inputs(proto, **lengths):
    draw, dims = np.random.default_rng(0), (x.type.tensor_type.shape.dim for x in proto.graph.input)
    shapes = ([lengths.get(d.dim_param, d.dim_value) for d in shape] for shape in dims)
    given = [draw.standard_normal(shape, np.float32) for shape in shapes]
    given[-1][..., -1:] = 1  # No query is masked out altogether.
    return given


@pytest.mark.parametrize("score", SCORES)
def test_attention_is_one_step_at_any_length(score):
    artifact = convgen.compile(network(proto := attention(score)))
    assert kinds(artifact).count("attention") == 1
    assert {"layer", "reduction", "copy"}.isdisjoint(kinds(artifact))
    assert ": attention  # MatMul 'p'" in artifact.ir("place")
    call = artifact.load()
    for b, m, n in (1, 1, 1), (3, 33, 97), (2, 300, 7), (1, 16, 300):
        given = inputs(proto, B=b, M=m, N=n)
        assert_close(call(*given), onnx_runtime(proto, given))
    assert not call(*inputs(proto, B=1, M=5, N=0)).any()
    assert call(*inputs(proto, B=1, M=0, N=5)).shape == (1, 0, 2, 13)


@pytest.mark.parametrize("after", ["w = Identity(a)", "nan = IsNaN(a) w = Where(nan, zero, a)"])
def test_infinities_and_nan_go_as_in_the_separate_steps(after):
    read = network(proto := attention("by query and key", 8, 8, after))
    q, _, v, _, mask = given = inputs(proto, B=2, M=20, N=200)
    mask[:, :, 0], mask[:, :, 1, :150], mask[:, :, 2, 100] = -np.inf, -np.inf, np.inf
    mask[:, :, 3], q[:, 4], v[1, 7, 0, 2] = np.finfo(np.float32).min, np.nan, np.nan
    fused, apart = (convgen.compile(read, b) for b in (None, {"p": Blueprint()}))
    assert ["attention" in kinds(artifact) for artifact in (fused, apart)] == [True, False]
    np.testing.assert_allclose(run(fused, given), run(apart, given), atol=1e-5, equal_nan=True)


@pytest.mark.parametrize("target", ["vulkan", "cuda:sm_80"])
def test_a_gpu_multiplies_on_its_kernels(target, request):
    if target == "vulkan":
        request.getfixturevalue("vulkan")
    artifact = convgen.compile(network(proto := attention("by key")), target=target)
    assert artifact.layers.keys() == {"p", "o"}
    given = inputs(proto, B=2, M=9, N=21)
    assert_close(run(artifact, given), onnx_runtime(proto, given))


@pytest.mark.parametrize("target", ["cpu:x86-64", "cpu:aarch64"])
def test_other_vector_widths(target):
    if target == "cpu:aarch64" and qemu.lacking():
        pytest.skip(qemu.lacking())
    artifact = convgen.compile(network(proto := attention("selected")), target=target)
    given = inputs(proto, B=1, M=19, N=101)
    (result,) = qemu.run(artifact, [(given, {})]) if "aarch" in target else [run(artifact, given)]
    assert_close(result, onnx_runtime(proto, given))

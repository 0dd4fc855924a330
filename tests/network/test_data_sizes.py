"""Sizes that steps compute from the data."""

import functools
import pickle

import numpy as np
import pytest

import convgen
from convgen import Dynamic, Network, OperandError, ProblemError
from tests.network.models import assert_close, model, onnx_runtime, run
from tests.support import stock_iree

# `early` is made before any size is known, and must outlive the growth of the arena.
SELECTING = """(float[n, 4] x) => (int64[] at, float[] y, float[] top, float[] few, float[] whole) {
    early = Tanh(x) whole = Exp(early) is_high = Greater(x, half) at = NonZero(is_high)
    column = Gather<axis = 1>(is_high, zero) rows = Compress<axis = 0>(x, column)
    mixed = MatMul(rows, w) y = Concat<axis = 0>(early, mixed)
    pairs = Transpose(at) top = GatherND(early, pairs) few = Slice(mixed, one, three) }"""


@functools.cache
def selecting():
    bounds = {"one": np.array([1]), "three": np.array([3])}
    proto = model(SELECTING, half=np.float32(0.5), zero=0, w=(4, 4), **bounds)
    return proto, convgen.compile(Network.from_onnx(proto, shapes={"x": (Dynamic(5000, 20), 4)}))


@pytest.mark.parametrize("threads", [1, 3])
def test_results_have_the_lengths_that_the_data_gives(threads):
    proto, artifact = selecting()
    loaded, draw = artifact.load(threads=threads), np.random.default_rng(0)
    for rows, shift in (5, 0), (3, -9), (4000, 0), (2, 9), (5000, 9), (0, 0):
        x = draw.standard_normal((rows, 4), np.float32) + shift
        assert_close(loaded(x), onnx_runtime(proto, [x]))


def test_plain_iree_grows_its_memory_too():
    _, artifact = selecting()
    x = np.random.default_rng(0).standard_normal((3000, 4), np.float32)
    results = run(artifact, [x])
    np.testing.assert_equal(stock_iree.run(artifact.vmfb, [x], [y.dtype for y in results]), results)


def test_out_profile_and_pickle_follow_the_data():
    loaded, x = pickle.loads(pickle.dumps(selecting()[1].load())), np.ones((6, 4), np.float32)
    results = loaded(x)
    out = tuple(map(np.zeros_like, results))
    np.testing.assert_equal(loaded(x, out=out), results)
    with pytest.raises(OperandError, match=r"out has shape \(2, 24\) and must have \(2, 0\)"):
        loaded(-x, out=out)
    assert min(loaded.profile(x).values()) > 0


def test_a_gpu_refuses_them_by_name():
    with pytest.raises(ProblemError, match=r"(?s)On a GPU.*NonZero 'at': the shape.*Compress"):
        convgen.compile(selecting()[1].problem, target="cuda:sm_80")


def test_a_length_that_is_data_feeds_a_convolution_up_to_the_limit():
    text = """(float n) => (float[] y) { t = Range(zero, n, one) wave = Sin(t)
        x = Unsqueeze(wave, axes) y = Conv(x, w) }"""
    proto = model(text, zero=np.float32(0), one=np.float32(1), axes=np.array([0, 1]), w=(2, 1, 3))
    loaded = convgen.compile(Network.from_onnx(proto)).load()
    for n in map(np.float32, (3, 99.5, 5000)):
        assert_close(loaded(n), onnx_runtime(proto, [np.array(n)]))
    for n, need in (2, "an input as large"), (2**20 + 1, "a length from 0 to 1,048,576"):
        with pytest.raises(OperandError, match=f"needs {need}"):
            loaded(np.float32(n))


def test_lengths_that_must_agree_are_checked_once_they_are_known():
    text = """(float[9] x, bool[9] p, bool[9] q) => (float[] y) {
        a = Compress(x, p) b = Compress(x, q) y = Add(a, b) }"""
    artifact, x = convgen.compile(Network.from_onnx(model(text))), np.arange(9, dtype="f4")
    assert run(artifact, [x, x < 3, x > 5]).tolist() == [6, 8, 10]
    with pytest.raises(OperandError, match="Add 'y' needs axes of equal length"):
        run(artifact, [x, x < 3, x > 2])


@pytest.mark.parametrize("step", [1, -2])
def test_a_slice_is_clamped_by_the_data(step):
    text = "(float[7] x, int64[1] a, int64[1] b) => (float[] y) { y = Slice(x, a, b, zero, step) }"
    proto, x = model(text, zero=np.array([0]), step=np.array([step])), np.arange(7, dtype="f4")
    loaded, bounds = convgen.compile(Network.from_onnx(proto)).load(), (-(2**63), -9, -2, 0, 3, 7)
    for inputs in ([x, np.array([a]), np.array([b])] for a in (*bounds, 2**62) for b in bounds):
        assert loaded(*inputs).tolist() == onnx_runtime(proto, inputs)[0].tolist()


@pytest.mark.parametrize("centred", [0, 1])
def test_suppression_keeps_the_boxes_that_onnx_runtime_keeps(centred):
    proto = model(f"""(float[b, n, 4] boxes, float[b, 3, n] scores, int64[1] most, float[1] least)
        => (int64[] y) {{ y = NonMaxSuppression<center_point_box = {centred}>(
            boxes, scores, most, overlap, least) }}""", overlap=np.float32([0.3]))  # fmt: skip
    network = Network.from_onnx(proto, shapes={"boxes": (Dynamic(2), Dynamic(300), 4)})
    loaded, draw = convgen.compile(network).load(), np.random.default_rng(0)
    for images, count, most, least in (2, 200, 500, 0.1), (1, 37, 3, 0), (2, 9, 5, 2), (1, 0, 5, 0):
        scores = draw.integers(20, size=(images, 3, count)).astype("f4") / 20  # with ties
        boxes = draw.random((images, count, 4), np.float32)
        inputs = [boxes, scores, np.array([most]), np.float32([least])]
        assert loaded(*inputs).tolist() == onnx_runtime(proto, inputs)[0].tolist()


def test_top_k_may_keep_nothing():
    text = "(float[5] x, int64[1] k) => (float[] y, int64[] at) { y, at = TopK(x, k) }"
    top = convgen.compile(convgen.Network.from_onnx(model(text))).load()
    for k in 0, 2, 5:
        assert top(np.float32([1, 5, 3, 4, 2]), np.array([k]))[1].tolist() == [1, 3, 2, 4, 0][:k]

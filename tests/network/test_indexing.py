"""Loads and stores at indices that are data."""

import subprocess

import numpy as np
import onnxruntime
import pytest

import convgen
from convgen import Dynamic, Network, OperandError
from convgen._runtime.arrays import aligned_bytes
from tests.network.models import called, checked, kinds, loaded, model
from tests.support.process import iree_run_module

TARGETS = ["cpu", "vulkan", "cuda:sm_80"]


@pytest.mark.parametrize("target", TARGETS)
def test_a_scatter_changes_nothing_but_its_result(target, vulkan):
    text = """(float[3] x, int64[1, 1] at) => (float[] y, float[] z, float[] w) {
        a = Relu(x) s = ScatterND(a, one, zero) y = Add(a, s)
        z = ScatterND(x, one, five) w = ScatterND(weight, at, five) }"""
    constants = {"zero": np.float32([0]), "five": np.float32([5]), "weight": np.zeros(3, "f4")}
    network = Network.from_onnx(model(text, one=[[1]], **constants))
    (x := aligned_bytes(12).view(np.float32))[:] = 1, 2, 3
    with loaded(convgen.compile(network, target=target)) as scatter:
        for place, expected in (0, [5, 0, 0]), (1, [0, 5, 0]):
            results = [each.tolist() for each in scatter(x, np.array([[place]]))]
            assert (results, x.tolist()) == ([[2, 2, 6], [1, 5, 3], expected], [1, 2, 3])


def test_a_scatter_into_a_concatenation_leaves_the_other_part_as_it_was():
    text = """(float[3] x) => (float[] y) {
        a = Relu(x) s = ScatterND(a, one, zero) y = Concat<axis = 0>(a, s) }"""
    result = called(text, np.float32([1, 2, 3]), one=[[1]], zero=np.float32([0]))
    assert result.tolist() == [1, 2, 3, 1, 0, 3]


def test_a_scatter_needs_no_copy_of_what_nothing_else_reads():
    text = "(float[9, 8] x) => (float[] y) { a = Relu(x) y = ScatterND(a, rows, new) }"
    assert kinds(checked(model(text, rows=[[7], [1]], new=(2, 8)))) == ["loop", "scatter"]


@pytest.mark.parametrize("target", TARGETS)
def test_an_index_out_of_range_names_its_node_and_spoils_no_later_call(target, vulkan):
    text = """(int64[2] ids, int64[2, 1] at) => (float[] y) {
        rows = Gather(table, ids) y = ScatterElements<axis = 1>(rows, at, new) }"""
    table = np.arange(30522 * 4, dtype=np.float32).reshape(-1, 4)
    network = Network.from_onnx(model(text, table=table, new=np.zeros((2, 1), np.float32)))
    ids, at = np.array([1, -1]), np.array([[3], [-4]])
    with loaded(convgen.compile(network, target=target)) as lookup:
        for wrong in 40_000, 10**8, -30523, 2**32 + 1:
            with pytest.raises(OperandError, match="Gather 'rows' needs indices from -30522"):
                lookup(np.array([1, wrong]), at + 9)
        with pytest.raises(OperandError, match="ScatterElements 'y' needs indices from -4 to 3"):
            lookup(ids, np.array([[0], [4]]))
        assert lookup(ids, at).tolist() == [[4, 5, 6, 0], [0, *table[-1, 1:]]]


def test_plain_iree_reports_a_bad_index_too(tmp_path):
    proto = model("(float[3] x, int32[1] at) => (float[] y) { y = Gather(x, at) }")
    convgen.compile(Network.from_onnx(proto)).save(path := tmp_path / "m.vmfb")
    x = np.float32([5, 6, 7])
    assert iree_run_module(path, "main", [x, np.int32([2])], "local-task") == 7
    with pytest.raises(subprocess.CalledProcessError):
        iree_run_module(path, "main", [x, np.int32([3])], "local-task")


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_updates_of_one_element_are_made_in_order_on_any_threads(reduction):
    text = f"""(float[5, 300] x, int64[4000, 1] at, float[4000, 300] new) => (float[] y) {{
        y = ScatterND<reduction = "{reduction}">(x, at, new) }}"""
    draw = np.random.default_rng(0)
    x, new = (draw.standard_normal((n, 300), np.float32) for n in (5, 4000))
    at, expected = draw.integers(0, 5, (4000, 1)), x.copy()
    for (row,), values in zip(at, new, strict=True):
        expected[row] = values + expected[row] * (reduction == "add")
    artifact = convgen.compile(Network.from_onnx(model(text)))
    for threads in 1, 5:
        np.testing.assert_array_equal(artifact.load(threads=threads)(x, at, new), expected)


def test_a_pools_indices_count_from_the_start_of_the_tensor():
    text = """(float[1, 2, 2, 2] x) => (float[] y, int64[] at, float[] z, int64[] inside) {
        y, at = MaxPool<kernel_shape = [2, 2]>(x) low = Sub(x, huge)
        z, inside = MaxPool<kernel_shape = [2, 2], pads = [1, 1, 0, 0], strides = [2, 2]>(low) }"""
    x = np.arange(8, dtype=np.float32).reshape(1, 2, 2, 2)
    _, at, _, inside = called(text, x, huge=np.float32(np.inf))
    assert (at.ravel().tolist(), inside.ravel().tolist()) == ([3, 7], [0, 4])


@pytest.mark.parametrize("target", ["cpu", "vulkan"])
def test_a_long_row_is_sorted_and_summed_in_blocks(target, vulkan):
    text = """(int32[2, n] x) => (int32[] best, int64[] at, int32[] sums, int32[] total) {
        best, at = TopK(x, k) sums = CumSum<exclusive = 1, reverse = 1>(x, one)
        total = ReduceSum(x, axes) }"""
    proto = model(text, k=[7], one=np.int64(1), axes=[1])
    network = Network.from_onnx(proto, shapes={"x": (2, Dynamic(50_000))})
    artifact = convgen.compile(network, target=target)
    assert kinds(artifact).count("sort") == 2
    for length in 7, 8192, 8195, 50_000:
        x = np.random.default_rng(0).integers(-999, 999, (2, length), np.int32)
        order = np.argsort(-x, stable=True)[:, :7]
        sums = x[:, ::-1].cumsum(1)[:, ::-1] - x
        expected = np.take_along_axis(x, order, 1), order, sums, x.sum(1, keepdims=True)
        np.testing.assert_equal(artifact.load()(x), expected)


def test_a_box_far_larger_than_the_image_costs_no_more_than_the_image():
    text = """(float[1, 3, 5, 6] x, float[2, 4] boxes, int64[2] at) => (float[a, b, c, d] y) {
        y = RoiAlign<output_height = 2, output_width = 3>(x, boxes, at) }"""
    x, at = np.random.default_rng(0).random((1, 3, 5, 6), np.float32), np.zeros(2, np.int64)
    boxes = np.float32([[-200, -100, 300, 90], [-1e9, -1e9, 1e9, 1e9]])
    result, session = (
        called(text, x, boxes, at),
        onnxruntime.InferenceSession(model(text).SerializeToString()),
    )
    (expected,) = session.run(None, {"x": x, "boxes": boxes[[0, 0]], "at": at})
    np.testing.assert_allclose(result[0], expected[0], 1e-4)
    assert abs(result[1]).max() < 1e-12

"""How loops use a GPU's threads. tests/onnx holds drawn nodes to their oracles there."""

import re

import numpy as np
import pytest

import convgen
from convgen import Dynamic, Network
from tests.network.models import assert_close, model, random_inputs, reference, run

REDUCING = """(float[n, 300] x, float[2, 70, 21] z) => (float[] y, int64[] at, float[] mean) {
    y = Softmax(x) whole = Round(x) at = ArgMax<axis = 1>(whole) mean = ReduceMean(z, one) }"""


@pytest.mark.parametrize("target", ["vulkan", "cuda:sm_80"])
def test_threads_share_long_reductions(target, vulkan):
    proto = model(REDUCING, one=np.array([1]))
    network = Network.from_onnx(proto, shapes={"x": (Dynamic(9, 3), 300)})
    artifact = convgen.compile(network, target=target)
    assert artifact.ir("loops").count("memref.alloc()") == 4  # The argmax has two.
    for rows in 1, 3:
        inputs = random_inputs(network.inputs, (rows, 300), (2, 70, 21))
        assert_close(run(artifact, inputs), reference(proto, inputs))


@pytest.mark.parametrize("target", ["vulkan", "cuda:sm_80"])
def test_a_pool_reads_four_channels_at_once(target, vulkan):
    proto = model("""(float16[1, 7, 6, 8] x) => (float16[] y) {
        t = Transpose<perm = [0, 3, 1, 2]>(x)
        p = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(t)
        y = Transpose<perm = [0, 2, 3, 1]>(p) }""")
    artifact = convgen.compile(network := Network.from_onnx(proto), target=target)
    (x,) = random_inputs(network.inputs)
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    np.testing.assert_equal(run(artifact, [x]), windows.max((-1, -2)))
    if target != "vulkan":
        accesses = re.findall(rb"(?:ld|st)\.global\S*", artifact.vmfb)
        assert len(accesses) == 9 + 1
        assert all(re.search(rb"v4\.b16|v2\.b32|b64", access) for access in accesses)

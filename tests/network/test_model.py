"""A network's file, in convgen's runtime and in plain IREE."""

import gc
import io
import multiprocessing
import pickle
import subprocess
import weakref
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import convgen
from convgen import ArtifactError, Dynamic, Network, OperandError
from tests.network.models import assert_close, block, checked, model, random_inputs, reference
from tests.support.compilers import TINY
from tests.support.process import iree_run_module, run_code

TWO = "(float[2, 3] a, float[3] self) => (float[] sum, float[2, 3] a) { sum = Add(a, self) }"


@pytest.fixture(scope="module")
def artifact():
    return checked(block())


def test_inputs_go_by_place_or_name_and_may_lie_anyhow():
    loaded = convgen.compile(Network.from_onnx(model(TWO))).load()
    a, b = np.arange(6, dtype=np.float32).reshape(3, 2).T, np.frombuffer(bytes(12), np.float32)
    for total, same in loaded(a, b), loaded(a, self=b), loaded(self=b, a=a):
        assert total.tolist() == same.tolist() == a.tolist()
    for inputs, message in [
        ((a,), "takes the inputs"),
        ((a, a), "has shape"),
        ((a, b * 1j), "has dtype"),
    ]:
        with pytest.raises(OperandError, match=message):
            loaded(*inputs)


@pytest.mark.parametrize("target", ["cpu", "vulkan"])
def test_out_may_lie_anyhow_and_overlap_an_input(target, vulkan):
    loaded = convgen.compile(Network.from_onnx(model(TWO)), target=target).load()
    a, b = np.arange(6, dtype=np.float32).reshape(2, 3), np.ones(3, np.float32)
    out = a, np.zeros((3, 2), np.float32).T
    assert all(x is y for x, y in zip(loaded(a, b, out=out), out, strict=True))
    assert [each.ravel().tolist() for each in out] == [[1, 2, 3, 4, 5, 6], [0, 1, 2, 3, 4, 5]]
    for wrong, message in ({"out": a}, "must have 2"), ({"stream": 0}, "CUDA only"):
        with pytest.raises(OperandError, match=message):
            loaded(a, b, **wrong)


def test_an_input_may_be_called_out():
    proto = model("(float[2] out) => (float[] y) { y = Neg(out) }")
    loaded, x = convgen.compile(Network.from_onnx(proto)).load(), np.ones(2, np.float32)
    assert loaded(out=x).tolist() == [-1, -1]
    assert loaded(x, out=x) is x
    assert x.tolist() == [-1, -1]


def test_the_runtime_alone_runs_it(artifact, tmp_path):
    artifact.save(tmp_path / "m.vmfb")
    code = """import sys
sys.modules.update(dict.fromkeys(["iree.compiler", "onnx", "onnx_ir", "torch"]))
import convgen, numpy as np
print(round(float(convgen.load("m.vmfb")(np.ones((2, 3, 9, 7), "f4"))[0].sum()), 3))"""
    assert run_code(code, cwd=tmp_path).strip() == "2.0"


@pytest.mark.parametrize("device", ["local-task", "local-sync"])
def test_plain_iree_runs_it_at_any_size(device, tmp_path):
    text = "(float[1, 8, n] x) => (float[] y) { c = Conv(x, w) t = Tan(c) y = Conv(t, w) }"
    proto = model(text, w=np.full((8, 8, 3), 0.02, np.float32))
    network = Network.from_onnx(proto, shapes={"x": (1, 8, Dynamic(5000, 100))})
    convgen.compile(network).save(path := tmp_path / "m.vmfb")
    inputs = random_inputs(network.inputs, (1, 8, 3001))
    assert_close(iree_run_module(path, "main", inputs, device), reference(proto, inputs))
    for shape in (1, 8, 4), (1, 8, 5001), (1, 7, 9):
        with pytest.raises(subprocess.CalledProcessError):
            iree_run_module(path, "main", [np.ones(shape, np.float32)], device)


def test_bytes_files_and_pickles_load(artifact):
    (x,) = random_inputs(artifact.problem.inputs)
    expected = artifact.load()(x)
    for source in artifact.vmfb, bytearray(artifact.vmfb), io.BytesIO(artifact.vmfb):
        assert_close(convgen.load(source)(x), expected, 0)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        assert_close(worker.submit(artifact.load(), x).result(), expected, 0)
    with pytest.raises(ArtifactError, match="in binary mode"):
        convgen.load(io.StringIO())
    with pytest.raises(ArtifactError, match="is damaged"):
        convgen.load(artifact.vmfb.replace(b"\0\0\0", b"\0\1\0", 1))
    with pytest.raises(ArtifactError, match="is a network"):
        convgen.bundle({"a": artifact})


def test_a_kernel_is_pickled_too_unless_it_is_bound():
    kernel = convgen.load(convgen.compile(TINY).vmfb)
    operands = random_inputs(kernel.operands)
    assert_close(pickle.loads(pickle.dumps(kernel))(*operands), [kernel(*operands)], 0)
    with pytest.raises(TypeError, match="bind it anew"):
        pickle.dumps(kernel.bind(**{kernel.operands[1].name: operands[1]}))


def test_any_threads_give_the_same_bits(artifact):
    inputs = [x * (1 + n) for n in range(40) for x in random_inputs(artifact.problem.inputs)]
    expected = list(map(artifact.load(threads=1), inputs))
    with ThreadPoolExecutor(4) as callers:
        for result, wanted in zip(
            callers.map(artifact.load(threads=5), inputs), expected, strict=True
        ):
            assert_close(result, wanted, 0)


def test_a_dropped_model_frees_its_weights_though_its_threads_stay(artifact):
    loaded = artifact.load(threads=9)
    loaded(*random_inputs(loaded.inputs))
    contents = weakref.ref(loaded._loading[1].obj)
    del loaded
    gc.collect()
    assert contents() is None
    assert len(artifact.load(threads=9)(*random_inputs(artifact.problem.inputs))) == 2


def test_the_profile_has_each_step(artifact):
    profile = artifact.load().profile(*random_inputs(artifact.problem.inputs))
    assert list(profile) == [row["name"] for row in artifact._rows()]


def test_it_compiles_for_a_cpu_that_cannot_be_run(artifact):
    for target in "cpu:neoverse-n1", "cpu:sapphirerapids":
        assert convgen.compile(artifact.problem, target=target).target == convgen.Target(target)


@pytest.mark.parametrize("target", ["vulkan", "cuda:sm_80", "cuda:sm_90a"])
def test_a_gpu_runs_it(target, vulkan):
    checked(
        block(),
        target,
        dtype="f16" if target == "cuda:sm_90a" else None,
        tolerance=3e-3 if target == "cuda:sm_90a" else 2e-5,
    )


def test_tensors_stay_on_the_gpu_through_a_recurrent_layer(vulkan):
    proto = model(
        "(float[1, 4, 9] x) => (float y) { c = Conv(x, w) y = GRU<hidden_size = 7>(c, r, r) }",
        w=(4, 4, 3),
        r=(1, 21, 7),
    )
    loaded = convgen.compile(Network.from_onnx(proto), target="vulkan").load()
    inputs = random_inputs(loaded.inputs)
    result = loaded(loaded.to_device(*inputs))
    assert isinstance(result, convgen.DeviceArray)
    assert_close(result, reference(proto, inputs))

"""Loading and calling on a Vulkan device."""

import contextlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import convgen
from convgen import DeviceArray, Epilogue, Gemm, OperandError, Target, TargetError
from convgen._runtime.device import Device
from tests.gpu.tools import validated
from tests.network.models import model
from tests.support.numbers import assert_matches_reference, random_operands
from tests.support.process import python, run_code

PROBLEM = Gemm(12, 12, 12, b_layout="col", epilogue=Epilogue(beta=0.5))
A, B, RESIDUAL = OPERANDS = random_operands(PROBLEM)


@pytest.fixture(scope="module")
def artifact(vulkan):
    return validated(PROBLEM)


@pytest.fixture(scope="module")
def kernel(artifact):
    return artifact.load()


@pytest.fixture(scope="module")
def expected(kernel):
    result = kernel(*OPERANDS)
    assert_matches_reference(PROBLEM, OPERANDS, result)
    return result


@pytest.fixture
def saved(artifact, tmp_path):
    artifact.save(tmp_path / "gemm.vmfb")
    return tmp_path / "gemm.vmfb"


@pytest.fixture
def transfers(monkeypatch):
    """The names of the copies between host and device, as they happen."""
    seen = []
    for name in ("upload", "download"):

        def spy(*arguments, name=name, real=getattr(Device, name)):  # noqa: B008
            seen.append(name)
            return real(*arguments)

        monkeypatch.setattr(Device, name, spy)
    return seen


def test_host_arrays_of_any_strides(kernel, expected):
    out = np.full((12, 24), np.nan, np.float32)[:, ::2]
    assert kernel(np.asfortranarray(A), np.ascontiguousarray(B), RESIDUAL, out=out) is out
    np.testing.assert_array_equal(out, expected)


def test_results_stay_on_the_device_between_kernels(kernel, expected, transfers):
    layer, a = kernel.bind(b=B, residual=RESIDUAL), kernel.to_device(A)
    transfers.clear()
    once = layer(a)
    twice = layer(once)
    assert isinstance(twice, DeviceArray)
    assert not transfers
    np.testing.assert_array_equal(once.numpy(), expected)
    np.testing.assert_array_equal(twice.numpy(), kernel(expected, B, RESIDUAL))


def test_bind_snapshots_host_and_device_operands(kernel, expected, transfers):
    b, residual = B.copy(), kernel.to_device(RESIDUAL)
    layer = kernel.bind(b=b, residual=residual)
    b[:] = 0
    kernel(*OPERANDS, out=residual)
    transfers.clear()
    np.testing.assert_array_equal(layer(A), expected)
    assert transfers == ["upload", "download"]


@pytest.mark.parametrize("order", ["C", "F"])
def test_device_arrays_of_either_layout(kernel, expected, order):
    a, b, residual = (kernel.to_device(np.array(each, order=order)) for each in OPERANDS)
    np.testing.assert_array_equal(kernel(a, b, RESIDUAL, out=np.empty_like(A)), expected)
    assert kernel(a, b, residual, out=residual) is residual
    np.testing.assert_array_equal(residual, expected)


def test_a_column_major_or_empty_result_on_the_device(vulkan):
    for problem in (Gemm(5, 7, 3, c_layout="col"), Gemm(0, 7, 3)):
        kernel, operands = validated(problem).load(), random_operands(problem)
        result = kernel(*map(kernel.to_device, operands))
        assert result.shape == problem.result.shape
        assert_matches_reference(problem, operands, result.copy().numpy())


def test_dlpack_reaches_the_host_only_as_a_copy(kernel):
    array = kernel.to_device(B)
    np.testing.assert_array_equal(np.from_dlpack(array, device="cpu"), B)
    with pytest.raises(BufferError, match="numpy"):
        np.from_dlpack(array)


def test_wrong_device_arrays_are_refused(kernel):
    with pytest.raises(OperandError, match="a has shape"):
        kernel(kernel.to_device(A[1:]), B, RESIDUAL)
    with pytest.raises(OperandError, match="out has dtype float64"):
        kernel(*OPERANDS, out=kernel.to_device(A.astype(np.float64)))
    with pytest.raises(OperandError, match="dtype complex64"):
        kernel.to_device(np.ones(3, np.complex64))


def test_calls_from_several_threads(kernel, expected):
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: kernel(*OPERANDS), range(24)):
            np.testing.assert_array_equal(result, expected)


def test_device_picks_by_number(artifact, vulkan):
    name = f"vulkan:{vulkan.ordinal}"
    assert artifact.load(device=name).to_device(A).device == name


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cuda"}, "must be 'vulkan'"),
        ({"device": "vulkan:-1"}, "must be 'vulkan'"),
        ({"device": "vulkan:99"}, "one of 'vulkan:0'"),
        ({"threads": 2}, "CPUs only"),
    ],
)
def test_load_refuses(artifact, options, message):
    with pytest.raises(TargetError, match=message):
        artifact.load(**options)


@pytest.mark.parametrize("field", ["shared_memory", "max_threads"])
def test_load_checks_the_real_device_against_the_target(vulkan, field):
    real = getattr(vulkan.limits, field)
    with pytest.raises(TargetError, match=rf"Target\('vulkan', {field}={real}\)"):
        validated(PROBLEM, target=Target("vulkan", **{field: 2 * real})).load()


def test_load_takes_any_subgroup_size_that_the_device_can_give(vulkan, monkeypatch):
    monkeypatch.setattr(vulkan, "limits", replace(vulkan.limits, subgroup_sizes=(64, 32)))
    validated(PROBLEM, target=Target("vulkan", subgroup_size=32)).load()
    with pytest.raises(TargetError, match=r"Target\('vulkan', subgroup_size=64\)"):
        validated(PROBLEM, target=Target("vulkan", subgroup_size=16)).load()


def test_a_kernel_asks_that_nan_be_kept_and_needs_a_device_that_can(vulkan, artifact, monkeypatch):
    assert '"SignedZeroInfNanPreserve", 32' in artifact.ir("spirv")
    monkeypatch.setattr(vulkan, "limits", replace(vulkan.limits, keeps_nan=False))
    with pytest.raises(TargetError, match="may turn a NaN"):
        artifact.load()


def test_load_refuses_a_buffer_past_the_limit(vulkan, artifact, monkeypatch):
    assert vulkan.limits.buffer_bytes >= 2**27  # the least that Vulkan allows
    monkeypatch.setattr(vulkan, "limits", replace(vulkan.limits, buffer_bytes=575))
    with pytest.raises(TargetError, match="a has 576 bytes"):
        artifact.load()


def test_a_missing_driver_says_what_to_install(saved, monkeypatch):
    for variable in ("VK_ICD_FILENAMES", "VK_DRIVER_FILES"):
        monkeypatch.setenv(variable, str(saved.with_name("absent.json")))
    done = python("-c", "import convgen, sys; convgen.load(sys.argv[1])", saved)
    assert "TargetError: No vulkan device" in done.stderr
    assert "mesa-vulkan-drivers" in done.stderr


def test_a_process_with_no_compiler_exits_cleanly_with_arrays_alive(saved):
    code = """if True:
        import convgen, numpy as np, sys
        kernel = convgen.load(sys.argv[1])
        ones = kernel.to_device(np.ones((12, 12), np.float32))
        cycle = [kernel.bind(a=ones), kernel(ones, ones, ones)]
        cycle.append(cycle)
        print(cycle[1].numpy()[0, 0], "iree.compiler" in sys.modules)
    """
    done = python("-c", code, saved)
    assert (done.returncode, done.stdout) == (0, "12.5 False\n")
    assert "leaked" not in done.stderr


def test_a_forked_child_is_refused_and_does_not_hang(saved):
    code = """
        import convgen, numpy as np, os, sys
        kernel = convgen.load(sys.argv[1])
        if not os.fork():
            try:
                kernel.to_device(np.ones(4, np.float32))
            except convgen.TargetError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """
    assert "spawn" in run_code(code, saved)


def test_iree_run_module_runs_the_file(saved):
    tool = Path(sys.executable).with_name("iree-run-module")
    inputs = [f"--input=12x12xf32={value}" for value in (1, 2, 4)]
    command = [tool, "--device=vulkan", f"--module={saved}", "--function=main", *inputs]
    assert "[26 26 26" in subprocess.run(command, capture_output=True, text=True).stdout


def test_to_device_on_a_cpu_is_a_copy_that_device_arrays_are_not_taken_for(kernel):
    on_cpu = convgen.compile(PROBLEM).load()
    assert not np.shares_memory(on_cpu.to_device(A), A)
    with pytest.raises(OperandError, match="host array"):
        on_cpu(kernel.to_device(A), B, RESIDUAL)


def test_a_loop_that_lavapipe_would_cut_short_is_right_or_refused(vulkan):
    """It stops a thread at 65,535 iterations, and reports nothing."""
    size = convgen.Dynamic(2**21)
    layer = convgen.Conv(in_channels=1, out_channels=2, size=size, kernel=1, op="backward_weight")
    blueprint = convgen.Blueprint(method="implicit_gemm", split_k=1)
    kernel = convgen.compile(layer, blueprint, target="vulkan").load()
    text = "(float[n] x) => (float[] y, int64[] at) { y, at = TopK(x, k) }"
    network = convgen.Network.from_onnx(model(text, k=[4]), shapes={"x": (size,)})
    top, refused = convgen.compile(network, target="vulkan").load(), []
    for n in 2**13, 2**17, 2**21:
        with contextlib.suppress(TargetError):
            refused.append(n)
            assert kernel(np.ones((1, n, 1), "f4"), np.ones((1, n, 2), "f4")).min() == n
            assert top(np.arange(n, dtype="f4"))[0][0] == n - 1
            refused.pop()
    assert 2**13 not in refused

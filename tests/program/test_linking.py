"""What the one linker makes possible, for kernels and networks alike."""

import subprocess
from dataclasses import replace
from pathlib import Path

import iree._runtime_libs
import numpy as np
import onnx
import pytest

import convgen
from convgen import Blueprint, Dynamic, Network, ProblemError
from convgen._runtime.container import Contents
from convgen._runtime.gpu_engines import ThroughIree
from convgen._runtime.starting import open_program
from tests.network.models import assert_close, block, checked, model, random_inputs, reference, run
from tests.support import qemu, stock_iree
from tests.support.compilers import TINY
from tests.support.numbers import check_kernel
from tools.ptx import emulated

STATES = 70


def streaming(length):
    """A model with many states, each of which has a length of its own."""
    ports = [[f"{prefix}{n}" for n in range(STATES)] for prefix in "xy"]
    nodes = [onnx.helper.make_node("Neg", [x], [y]) for x, y in zip(*ports, strict=True)]
    inputs, outputs = (
        [onnx.helper.make_tensor_value_info(name, 1, [f"n{name[1:]}"]) for name in names]
        for names in ports
    )
    proto = onnx.helper.make_model(onnx.helper.make_graph(nodes, "states", inputs, outputs))
    shapes = {name: (length if n >= STATES - 35 else 3,) for n, name in enumerate(ports[0])}
    return Network.from_onnx(proto, shapes=shapes)


@pytest.mark.parametrize("target", ["cpu", "vulkan", "cuda:sm_80"])
def test_a_network_may_have_any_number_of_ports_and_dynamic_axes(target, request):
    if target == "vulkan":
        request.getfixturevalue("vulkan")
    artifact = convgen.compile(network := streaming(Dynamic(9)), target=target)
    lengths = [n % 9 if spec.dynamic_axes else 3 for n, spec in enumerate(network.inputs)]
    inputs = random_inputs(network.inputs, *((length,) for length in lengths))
    assert_close(run(artifact, inputs), [-x for x in inputs], 0)
    if target == "cpu":
        assert_close(
            stock_iree.run(artifact.vmfb, inputs, ["f4"] * STATES), [-x for x in inputs], 0
        )


def joined(count):
    """One step copies the last of so many inputs to an offset that depends on all their lengths."""
    names = [f"x{n}" for n in range(count)]
    inputs = ", ".join(f"float[n{name}] {name}" for name in names)
    proto = model(f"({inputs}) => (float[] y) {{ y = Concat<axis = 0>({', '.join(names)}) }}")
    return Network.from_onnx(proto, shapes=dict.fromkeys(names, (Dynamic(4),)))


@pytest.mark.usefixtures("vulkan")
def test_a_step_on_a_gpu_may_depend_on_32_dynamic_axes():
    inputs = [np.full(n % 4, n, np.float32) for n in range(32)]
    assert_close(run(convgen.compile(joined(32), target="vulkan"), inputs), [np.hstack(inputs)], 0)
    with pytest.raises(ProblemError, match="One step depends on 33 dynamic axes"):
        convgen.compile(joined(33), target="vulkan")


def test_a_cpu_network_has_one_library():
    assert checked(block()).vmfb.count(b"\x7fELF") == 1


def test_a_layer_with_a_pitch_is_a_kernel_for_dense_tensors_alone():
    artifact = checked(block())
    assert artifact.layers["a"].ir("scheduled") != convgen.compile(
        artifact.layers["a"].problem, artifact.blueprint["a"]
    ).ir("scheduled")
    for layer in artifact.layers.values():
        check_kernel(layer.load())


@pytest.mark.usefixtures("own_cache")
def test_a_kernel_and_a_network_share_a_layers_code(monkeypatch):
    proto = model("(float[1, 8, 5] x) => (float[] y) { y = Conv(x, w) }", w=(16, 8, 3))
    (problem,) = checked(proto).problem.layers.values()
    monkeypatch.setattr(convgen._driver.isolation, "build", lambda *_: pytest.fail("It compiles."))
    check_kernel(convgen.compile(problem).load())


@pytest.fixture(scope="module")
def with_tma():
    proto = model(
        """(float16[n, 64] x) => (float16[] y) { a = MatMul(x, u) b = Relu(a) y = MatMul(b, v) }""",
        u=np.random.default_rng(0).standard_normal((64, 128)).astype(np.float16) / 8,
        v=np.random.default_rng(1).standard_normal((128, 64)).astype(np.float16) / 11,
    )
    network = Network.from_onnx(proto, shapes={"x": (Dynamic(256), 64)})
    blueprints = {"y": Blueprint(algorithm="specialized_tma", split_k=2)}
    return proto, convgen.compile(network, blueprints, target="cuda:sm_90a")


def test_a_networks_layers_use_tma_as_they_would_alone(with_tma):
    proto, artifact = with_tma
    alone = convgen.compile(artifact.problem.layers["a"], target="cuda:sm_90a")
    assert artifact.blueprint["a"] == alone.blueprint
    with emulated() as session:
        loaded = artifact.load(device="cuda:3")
        for rows in 70, 1, 0, 130:
            inputs = random_inputs(loaded.inputs, (rows, 64))
            assert_close(loaded(*inputs), reference(proto, inputs), 3e-3)
    assert [launch.ran("cp.async.bulk.tensor") for launch in session.launches[:2]] == [True] * 2


def test_plain_iree_runs_that_network_with_no_tensor_maps(with_tma):
    proto, artifact = with_tma
    (x,) = random_inputs(artifact.problem.inputs, (70, 64))
    file = open_program(Contents(artifact.vmfb, "It"), None)
    with emulated() as session:
        runner = artifact.load(device="cuda:3")._runner
        y = convgen.Model(replace(runner, engine=ThroughIree(runner.device, file)))(x)
    assert_close(y, reference(proto, [x]), 3e-3)
    assert session.launches
    assert not any(launch.ran("cp.async.bulk.tensor") for launch in session.launches)


@pytest.mark.usefixtures("emulated_cpus")
def test_plain_iree_refuses_a_cpu_that_lacks_a_feature(tmp_path):
    convgen.compile(TINY, target="cpu:x86-64-v3").save(tmp_path / "kernel.vmfb")
    tool = Path(iree._runtime_libs.__file__).with_name("iree-run-module")  # with no Python wrapper
    call = [tool, "--device=local-sync", "--module=kernel.vmfb", "--function=main"]
    call += ["--input=4x6xf32=1", "--input=6x5xf32=1"]
    for cpu, said in ("Nehalem", "this CPU lacks fma"), ("Haswell-noTSX", "4x5xf32=[6 6 6 6 6]"):
        done = subprocess.run(
            ["qemu-x86_64", "-cpu", cpu, *call], cwd=tmp_path, capture_output=True, text=True
        )
        assert said in done.stdout + done.stderr


@pytest.mark.usefixtures("emulated_cpus")
def test_load_refuses_it_too_where_cpuinfo_is_another_cpus():
    artifact = convgen.compile(TINY, target="cpu:x86-64-v3")
    with pytest.raises(AssertionError, match=r"TargetError: .* this CPU lacks"):
        qemu.run(artifact, [], "Nehalem")

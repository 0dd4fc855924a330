"""Files that releases wrote, which every later release must open.

Release 863dc28 wrote the folder version1, 28af1e8 version2, and the one after it version3. Never
write a released folder's files again. `python -m tests.files.test_formats FOLDER` writes those that
need the latest version.
"""

import contextlib
import json
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import convgen
import convgen.torch
from convgen import Blueprint, Conv, Dynamic, Epilogue, Gemm, Target
from convgen._driver import kernels
from convgen._driver.cache import records
from convgen._driver.cache.records import Record
from convgen._driver.network_tuning import network_key
from convgen._problem import blueprint
from convgen._runtime import container
from tests.mlir.payloads import assert_computes_shuffled
from tests.network import models
from tests.support import cpu
from tests.support.numbers import assert_matches_reference, check_kernel, random_operands
from tests.torch.conftest import launches  # noqa: F401
from tests.torch.tools import assert_close, conv, images, norm
from tools.ptx import device_for, emulated

FOLDERS = sorted(Path(__file__).parent.glob("version*"))
CONV = Conv(batch=1, in_channels=8, out_channels=8, size=(6, 7), kernel=3)
DYNAMIC = Conv(
    batch=Dynamic(max=3),
    in_channels=4,
    out_channels=6,
    size=(5, 7),
    kernel=(3, 2),
    stride=(2, 1),
    padding=(1, (0, 1)),
    epilogue=Epilogue(alpha=0.5, bias=True, activation="relu"),
)
GEMM = Gemm(8, 12, 16, b_layout="col")
HALVES = Gemm(64, 32, 32, dtype="f16")
SPLIT = Gemm(Dynamic(80), 32, 128, dtype="f16")
BLUEPRINT = Blueprint(
    method="implicit_gemm",
    algorithm="simple_sync_cyclic",
    tile_kind="register",
    tile=(4, 4, 4),
    partition=(1, 1, 2),
    stage=(8, 4, 1),
    swizzle=("b32", "none"),
    depth=2,
    prefetch=False,
    split_k=2,
)
RECORD = Record(DYNAMIC, Target("cuda:sm_80"), "An example GPU", BLUEPRINT, 1e-5, 2e-5)

# What version 1 cannot describe.
NEWER = Conv(
    batch=1,
    in_channels=4,
    out_channels=6,
    size=(5, 7),
    kernel=3,
    weight_layout="hwcf",
    epilogue=Epilogue(activation="where(y > 0, y, slope * y)", extra={"slope": "channel"}),
)
ANY_SIZE = Conv(
    in_channels=4,
    out_channels=6,
    size=(Dynamic(30, 7), 5),
    kernel=3,
    stride=2,
    padding=1,
    padding_mode="reflect",
    op="backward_data",
)

# A size that is data, a loop that runs on the device, and random numbers.
CONTROL = """(float[4] x, int64 most) => (int64[] at, float[] y, float[] noise) {
    at = NonZero(x)
    y = Loop(most, yes, x)<body = step (int64 i, bool c, float[4] s) => (bool d, float[4] t) {
        d = Identity(c) t = Add(s, s) }>
    noise = RandomUniform<shape = [64]>() }"""
FLEET = ["cpu:x86-64", "cpu:x86-64-v3"]
IN_PLACE = Blueprint(method="implicit_gemm")

on_x86 = pytest.mark.skipif(not cpu.runs_here("cpu:x86-64"), reason="the file holds x86-64 code")


def model():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(conv(), norm(), nn.ReLU()).eval()


def narrow_weights():
    """A layer whose weights a file keeps as bytes, and a load dequantises and packs."""
    text = """(float[1, 16, h, 7] x) => (float[] y) {
        w = DequantizeLinear(q, scale) y = Conv<pads = [1, 1, 1, 1]>(x, w) }"""
    q = np.random.default_rng(0).integers(-127, 128, (32, 16, 3, 3), np.int8)
    return models.model(text, q=q, scale=np.float32(0.01))


@pytest.fixture
def folder():
    return FOLDERS[0]


def test_the_current_versions_have_their_files():
    newest = max(container.FORMAT_VERSION, records.FORMAT_VERSION, blueprint.FORMAT_VERSION)
    assert {folder.name for folder in FOLDERS} == {f"version{n + 1}" for n in range(newest)}


@on_x86
def test_the_cpu_artifact_runs(folder):
    kernel = convgen.load(folder / "cpu.vmfb")
    assert (kernel.problem, kernel.target.name) == (CONV, "cpu:x86-64")
    assert kernel.blueprint.winograd == (2, 2)
    x, w = operands = random_operands(CONV)
    for result in kernel(x, w), kernel.bind(weight=w)(x):
        assert_matches_reference(CONV, operands, result)


@on_x86
@pytest.mark.parametrize("batch", [0, 2, 3])
def test_the_dynamic_artifact_runs(folder, batch):
    kernel = convgen.load(folder / "dynamic.vmfb")
    assert kernel.problem == DYNAMIC
    x, w, b = operands = random_operands(DYNAMIC.at(batch))
    for result in kernel(x, w, b), kernel.bind(weight=w, bias=b)(x):
        assert_matches_reference(DYNAMIC.at(batch), operands, result)


@pytest.mark.usefixtures("vulkan")
def test_the_vulkan_artifact_runs(folder):
    kernel = convgen.load(folder / "vulkan.vmfb")
    assert (kernel.problem, kernel.blueprint.swizzle) == (GEMM, BLUEPRINT.swizzle)
    check_kernel(kernel)


def test_the_cuda_artifact_runs_in_the_emulator(folder):
    with emulated():
        kernel = convgen.load(folder / "cuda.vmfb", device=device_for(Target("cuda:sm_90a")))
        assert (kernel.problem, kernel.blueprint.algorithm) == (HALVES, "specialized_tma")
        check_kernel(kernel)


@on_x86
@pytest.mark.parametrize(("name", "problem"), [("conv", CONV), ("gemm", GEMM)])
def test_the_bundle_runs(folder, name, problem):
    kernel = convgen.load(folder / "bundle.vmfb", name=name)
    assert kernel.problem == problem
    check_kernel(kernel)


@pytest.mark.parametrize(("name", "activation"), [("converted", None), ("fused", "relu")])
@torch.no_grad()
def test_the_pickled_model_runs_on_convgen(folder, name, activation, launches):  # noqa: F811
    loaded, plain, x = torch.load(folder / f"{name}.pt", weights_only=False), model(), images()
    plain.load_state_dict(loaded.state_dict())
    assert_close(loaded(x), plain(x))
    assert launches[-1].epilogue.activation == activation


def test_the_blueprint_is_read(folder):
    assert Blueprint.from_json((folder / "blueprint.json").read_text()) == BLUEPRINT


@pytest.mark.usefixtures("own_cache")
def test_the_tuning_file_is_imported_and_used(folder, monkeypatch):
    # No device is present when cross-compiling.
    monkeypatch.setattr("convgen._driver.devices.present", lambda kind: [])
    assert convgen.import_tuning(folder / "tuning.json") == 1
    assert records.everything() == [RECORD]
    request, origin = kernels.resolve(DYNAMIC, None, RECORD.target, tuned=True)
    assert (origin, request.blueprint) == ("tuned", BLUEPRINT)


@on_x86
@pytest.mark.usefixtures("own_cache")
def test_the_files_of_version_2_open():
    kernel = convgen.load(FOLDERS[1] / "layer.vmfb")
    assert kernel.problem == NEWER
    check_kernel(kernel)
    operands = random_operands(fixed := ANY_SIZE.at(size=(12, 5)))
    result = convgen.load(FOLDERS[1] / "any_size.vmfb")(*operands, size=fixed.size)
    assert_matches_reference(fixed, operands, result)
    assert_computes_shuffled(convgen.load(FOLDERS[1] / "from_linalg.vmfb"))
    assert convgen.import_tuning(FOLDERS[1] / "tuning.json") == 1
    assert records.everything() == [replace(RECORD, problem=NEWER)]


@pytest.mark.usefixtures("own_cache")
def test_a_file_is_written_in_the_newest_version(tmp_path):
    assert container.Contents(cpu.compiled(GEMM).vmfb, "it").version == 3
    records.keep(RECORD)
    convgen.export_tuning(tmp_path / "tuning.json")
    assert json.loads((tmp_path / "tuning.json").read_text())["version"] == 2


@on_x86
@pytest.mark.filterwarnings("error")
def test_a_network_runs():
    x = np.random.default_rng(0).standard_normal((2, 3, 11, 7), np.float32)
    expected = models.reference(models.block("h, 7"), [x])
    models.assert_close(convgen.load(FOLDERS[1] / "network.vmfb")(x), expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("kind", [pytest.param("fixed", marks=on_x86), "vulkan", "cuda"])
def test_a_network_of_a_fixed_size_runs_on_each_kind_of_device(kind, version, request):
    if kind == "vulkan":
        request.getfixturevalue("vulkan")
    x = np.random.default_rng(0).standard_normal((2, 3, 9, 7), np.float32)
    with emulated() if kind == "cuda" else contextlib.nullcontext():
        results = convgen.load(FOLDERS[version - 1] / f"network_{kind}.vmfb")(x)
    models.assert_close(results, models.reference(models.block(), [x]))


@pytest.mark.parametrize(("version", "stores_by_tma"), [(2, False), (3, True)])
def test_a_cuda_kernel_with_tensor_maps_and_partial_sums_runs(version, stores_by_tma):
    operands, device = random_operands(SPLIT.at(70)), device_for(Target("cuda:sm_90a"))
    with emulated() as session:
        result = convgen.load(FOLDERS[version - 1] / "cuda.vmfb", device=device)(*operands)
    assert_matches_reference(SPLIT.at(70), operands, result)
    assert session.launches[0].ran("cp.async.bulk.commit_group") == stores_by_tma


def test_a_script_gives_the_blueprint_that_it_was_written_for():
    payload, script, blueprint = (
        (FOLDERS[1] / name).read_text() for name in ("payload.mlir", "script.mlir", "script.json")
    )
    artifact = convgen.compile_mlir(payload, script, target="cuda:sm_80")
    assert artifact.blueprint == Blueprint.from_json(blueprint)
    with emulated():
        check_kernel(artifact.load())


@on_x86
def test_a_network_with_steps_of_stock_iree_runs_and_asks_to_be_compiled_again():
    """It is Floor(Relu(x)), whose Floor that release did not generate."""
    with pytest.warns(RuntimeWarning, match=r"stock\.vmfb has steps.*Compile the model again"):
        model = convgen.load(FOLDERS[1] / "stock.vmfb")
    assert model(np.float32([-1.5, 1.5, 2])).tolist() == [0, 1, 2]


@on_x86
def test_a_network_of_version_3_checks_its_indices():
    model, x = convgen.load(FOLDERS[2] / "network.vmfb"), np.float32([5, 6, 7])
    assert model(x, np.array([2, -3])).tolist() == [7, 5]
    with pytest.raises(convgen.OperandError, match="Gather 'y' needs indices from -3 to 2"):
        model(x, np.array([2, 3]))


@on_x86
def test_a_network_with_control_flow_and_random_numbers_runs():
    x = np.float32([0, 2, 0, -1])
    at, y, noise = convgen.load(FOLDERS[2] / "control.vmfb", seed=1)(x, np.array(3))
    assert (at.tolist(), y.tolist()) == ([[1, 3]], [0, 16, 0, -8])
    assert len(np.unique(noise)) == 64
    assert ((noise >= 0) & (noise < 1)).all()


@on_x86
def test_a_network_for_several_cpus_derives_its_weights():
    loaded = convgen.load(FOLDERS[2] / "fleet.vmfb")
    assert loaded.target.name == FLEET[cpu.runs_here(FLEET[1])]
    x = np.random.default_rng(0).standard_normal((1, 16, 11, 7), np.float32)
    models.assert_close(loaded(x), models.reference(narrow_weights(), [x]))


@on_x86
def test_a_kernel_for_several_cpus_runs_and_binds():
    kernel = convgen.load(FOLDERS[2] / "fleet_kernel.vmfb")
    x, w, b = operands = random_operands(DYNAMIC.at(2))
    for result in kernel(x, w, b), kernel.bind(weight=w, bias=b)(x):
        assert_matches_reference(DYNAMIC.at(2), operands, result)


@pytest.mark.usefixtures("own_cache")
def test_the_record_of_a_network_is_imported_and_used(monkeypatch):
    monkeypatch.setattr("convgen._driver.devices.is_this_machine", lambda target: False)
    assert convgen.import_tuning(FOLDERS[2] / "tuning.json") == 1
    artifact = convgen.compile(convgen.Network.from_onnx(models.block()), target=FLEET[0])
    assert (artifact.origin["c"], artifact.blueprint["c"].method) == ("tuned", IN_PLACE.method)


def write(folder):
    def save(name, proto, target, **options):
        network = convgen.Network.from_onnx(proto, **options)
        convgen.compile(network, target=target).save(folder / f"{name}.vmfb")

    folder.mkdir()
    gather = models.model("(float[3] x, int64[n] at) => (float[n] y) { y = Gather(x, at) }")
    save("network", gather, FLEET[0], shapes={"at": (Dynamic(8),)})
    save("control", models.model(CONTROL, yes=True), FLEET[0])
    save("fleet", narrow_weights(), FLEET, shapes={"x": (1, 16, Dynamic(20), 7)})
    for kind, target in {"fixed": FLEET[0], "vulkan": "vulkan", "cuda": "cuda:sm_80"}.items():
        save(f"network_{kind}", models.block(), target)
    convgen.compile(DYNAMIC, target=FLEET).save(folder / "fleet_kernel.vmfb")
    asked = Blueprint(algorithm="specialized_tma", split_k=2)
    convgen.compile(SPLIT, asked, target="cuda:sm_90a").save(folder / "cuda.vmfb")
    block = convgen.Network.from_onnx(models.block())
    where = block.layers["c"], Target(FLEET[0]), "An example CPU"
    records.keep(Record(*where, IN_PLACE, 1e-5, 2e-5, network=network_key(block), rows=0))
    convgen.export_tuning(folder / "tuning.json")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["CONVGEN_CACHE_DIR"]:
        write(Path(sys.argv[1]))

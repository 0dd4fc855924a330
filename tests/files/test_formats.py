"""Files that releases wrote, which every later release must open.

`python -m tests.files.test_formats FOLDER` writes the set for a new format version.
"""

import os
import sys
import tempfile
from pathlib import Path

import pytest

import convgen
from convgen import (
    Blueprint,
    Conv,
    Dynamic,
    Epilogue,
    Gemm,
    Target,
    TargetError,
    _blueprint,
    _driver,
)
from convgen._cache import records
from convgen._cache.records import Record
from convgen._runtime import container
from tests.gpu.conftest import vulkan  # noqa: F401
from tests.support.numbers import assert_matches_reference, check_kernel, random_operands

FOLDERS = sorted(Path(__file__).parent.glob("version*"))
CONV = Conv(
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
RECORD = Record(CONV, Target("cuda:sm_80"), "An example GPU", BLUEPRINT, 1e-5, 2e-5)


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def folder(request):
    return request.param


def test_the_current_versions_have_their_files():
    newest = max(container.FORMAT_VERSION, records.FORMAT_VERSION, _blueprint.FORMAT_VERSION)
    assert {folder.name for folder in FOLDERS} == {f"version{n + 1}" for n in range(newest)}


def test_the_artifact_runs(folder):
    if "sse2" not in Target("cpu").features:
        with pytest.raises(TargetError, match="compiled for cpu:x86-64,"):
            convgen.load(folder / "conv.vmfb")
        return
    kernel = convgen.load(folder / "conv.vmfb")
    assert (kernel.problem, kernel.target.name) == (CONV, "cpu:x86-64")
    x, w, b = operands = random_operands(CONV.at(2))
    for result in kernel(x, w, b), kernel.bind(weight=w, bias=b)(x):
        assert_matches_reference(CONV.at(2), operands, result)


@pytest.mark.usefixtures("vulkan")
def test_the_bundle_runs(folder):
    kernel = convgen.load(folder / "bundle.vmfb", name="gemm")
    assert (kernel.problem, kernel.blueprint.swizzle) == (GEMM, BLUEPRINT.swizzle)
    check_kernel(kernel)


def test_the_blueprint_is_read(folder):
    assert Blueprint.from_json((folder / "blueprint.json").read_text()) == BLUEPRINT


@pytest.mark.usefixtures("own_cache")
def test_the_tuning_file_is_imported_and_used(folder):
    assert convgen.import_tuning(folder / "tuning.json") == 1
    assert records.everything() == [RECORD]
    request, origin = _driver.resolve(CONV, None, RECORD.target, tuned=True)
    assert (origin, request.blueprint) == ("tuned", BLUEPRINT)


def write(folder):
    folder.mkdir()
    convgen.compile(CONV, target="cpu:x86-64").save(folder / "conv.vmfb")
    gemm = convgen.compile(GEMM, BLUEPRINT, target="vulkan")
    convgen.bundle({"gemm": gemm}).save(folder / "bundle.vmfb")
    (folder / "blueprint.json").write_text(BLUEPRINT.to_json() + "\n")
    records.keep(RECORD)
    convgen.export_tuning(folder / "tuning.json")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["CONVGEN_CACHE_DIR"]:
        write(Path(sys.argv[1]))

import hashlib
from dataclasses import replace

import pytest

import convgen
from convgen import ArtifactError, Blueprint, Conv, Epilogue, Gemm, TargetError
from tests.support.cpu import GEMM, LAYERS, compiled, runs_here
from tests.support.numbers import assert_matches_reference, check_kernel, laid_out, random_operands
from tests.support.process import iree_run_module, run_code


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "kernel.vmfb"
    compiled(GEMM).save(path)
    return path


def test_the_file_carries_what_it_was_made_from(saved):
    kernel, artifact = convgen.load(saved), compiled(GEMM)
    assert saved.read_bytes() == artifact.vmfb
    assert (kernel.problem, kernel.blueprint) == (GEMM, artifact.blueprint)
    assert kernel.target == artifact.target
    check_kernel(kernel)


def test_loads_where_the_compiler_cannot_be_imported(saved):
    code = """
        import sys
        sys.modules["iree.compiler"] = None
        import convgen
        from tests.support.numbers import check_kernel

        kernel = convgen.load(sys.argv[1])
        check_kernel(kernel)
        try:
            convgen.compile(kernel.problem.at(1234))
        except convgen.CompileError as error:
            print(error)
    """
    assert "among them iree-base-compiler" in run_code(code, saved)


@pytest.mark.parametrize("device", ["local-sync", "local-task"])
@pytest.mark.parametrize(
    ("problem", "blueprint"),
    [
        (replace(LAYERS["winograd"], epilogue=Epilogue(beta=1.0, bias=True)), None),
        (
            Conv.transposed(
                batch=2, in_channels=9, out_channels=20, size=11, kernel=3, stride=2, dtype="f64"
            ),
            None,
        ),
        (Gemm(33, 47, 900, a_layout="col", c_layout="col"), Blueprint(split_k=3)),
    ],
    ids=["fused", "phases-f64", "split-columns"],
)
def test_iree_run_module_runs_the_same_file(problem, blueprint, device, tmp_path):
    compiled(problem, blueprint).save(tmp_path / "kernel.vmfb")
    operands = random_operands(problem)
    stored = map(laid_out, problem.operands, operands)
    result = iree_run_module(tmp_path / "kernel.vmfb", "main", stored, device)
    result = laid_out(problem.result, result)
    assert_matches_reference(problem, operands, result)


def _flipped(contents, where):
    damaged = bytearray(contents)
    damaged[where] ^= 1
    return damaged


def _sealed(vmfb, version):
    """The trailer as docs/api.md gives it."""
    body = vmfb + version.to_bytes(4, "little")
    return body + hashlib.sha256(body).digest() + b"convgen\0"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda contents: b"", "not a convgen artifact"),
        (lambda contents: contents[:-1], "cut short"),
        (lambda contents: contents[:-44], "not a convgen artifact"),
        (lambda contents: contents[-8:], "checksum"),
        (lambda contents: _flipped(contents, len(contents) // 2), "checksum"),
        (lambda contents: _flipped(contents, -20), "checksum"),
        (lambda contents: _sealed(contents[:-44], 1000), "format version 1000.*Upgrade"),
        (lambda contents: _sealed(b"not a module" * 20, 1), "holds no kernel"),
    ],
)
def test_a_damaged_file_is_refused(saved, damage, message):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(ArtifactError, match=f"kernel.vmfb.*{message}"):
        convgen.load(saved)


def test_a_path_that_cannot_be_used_is_named(tmp_path):
    with pytest.raises(ArtifactError, match=r"Cannot read .*absent"):
        convgen.load(tmp_path / "absent")
    (tmp_path / "folder").mkdir()
    with pytest.raises(ArtifactError, match=r"Cannot write .*folder"):
        compiled(GEMM).save(tmp_path / "folder")
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]


def test_code_for_another_cpu_is_refused_before_it_runs():
    foreign = "cpu:x86-64-v3" if runs_here("cpu:aarch64") else "cpu:neoverse-v1"
    with pytest.raises(TargetError, match=f"compiled for {foreign}, and this CPU lacks"):
        convgen.compile(Gemm(4, 4, 4), target=foreign).load()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"threads": 0}, TargetError, "threads=0 must be at least 1"),
        ({"threads": 10**6}, TargetError, "threads=1000000 must be at most"),
        ({"device": "vulkan"}, TargetError, "device='vulkan' cannot run"),
        ({"name": "other"}, ArtifactError, "no kernel named 'other'"),
    ],
)
def test_bad_options_are_refused(saved, options, error, message):
    with pytest.raises(error, match=message):
        convgen.load(saved, **options)

"""The bundle, rehearsed on the CPU target. No test looks at how long anything took."""

import io
import json
import platform
import shutil
import subprocess
import sysconfig
import tarfile
import venv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import convgen
from convgen import Conv, Epilogue, Gemm, Target
from convgen._backends import search_space
from convgen._runtime import container
from scripts.errors import ScriptError
from scripts.gpu_bundle import folder
from scripts.gpu_bundle.__main__ import main
from scripts.gpu_bundle.candidates import candidates
from scripts.gpu_bundle.coverage import coverage
from scripts.gpu_bundle.harness import callers, clocks, pytorch, report
from scripts.gpu_bundle.harness.checking import Checks
from scripts.gpu_bundle.harness.manifest import Contender, Group, Manifest
from scripts.gpu_bundle.harness.supervisor import LostError
from scripts.gpu_bundle.harness.trial import Trial
from tests.support.numbers import as_f64, random_operands

TABLE = "name,batch,in_channels,out_channels,size,kernel,padding\nsmall,2,16,32,12,3,1\n"
GEMM = Gemm(24, 32, 16)
# What the other machine lacks.
ABSENT = ("iree", "convgen", "_convgen", "_editable", "ml_dtypes", "cuda", "rich", "platformdirs")


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    place = tmp_path_factory.mktemp("with space")
    (table := place / "layers.csv").write_text(TABLE)
    options = f"--target cpu --machine {platform.machine()} --dtype f32 --candidates 3"
    options += (
        " --checks call/strided --vulkan --scaling --batch-factors 1 --passes forward --tables"
    )
    main([str(place / "bundle"), *options.split(), str(table)])
    return place / "bundle"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs a bundle in a Python that has PyTorch and numpy, and nothing of convgen's or IREE's."""
    venv.create(place := tmp_path_factory.mktemp("machine"), symlinks=True)
    (packages,) = place.glob("lib/*/site-packages")
    for each in Path(sysconfig.get_path("purelib")).iterdir():
        if not each.name.startswith(ABSENT):
            (packages / each.name).symlink_to(each)

    def run(bundle, *options):
        (results := place / "results.json").unlink(missing_ok=True)
        command = [
            place / "bin/python",
            bundle / "run.py",
            "--workers=1",
            "--seconds=3000",
            *options,
        ]
        done = subprocess.run(command, cwd=place, env={}, capture_output=True, text=True)
        return done, Manifest.load(results) if results.exists() else None

    return run


def edited(bundle, place, vmfbs=(), **fields):
    """A copy, with the first artifacts of its layer replaced."""
    copy = shutil.copytree(bundle, place / "edited")
    manifest = replace(Manifest.load(copy / "bundle.json"), **fields)
    with (
        tarfile.open(bundle / "artifacts.tar.xz") as old,
        tarfile.open(copy / "artifacts.tar.xz", "w:xz") as new,
    ):
        files = {each.name: old.extractfile(each).read() for each in old}
        for number, vmfb in enumerate(vmfbs):
            files[name := f"edited.{number}.vmfb"] = vmfb
            blueprint = {"algorithm": name}
            manifest.groups[-1].candidates.insert(number, Contender(name, blueprint))
        for name, vmfb in files.items():
            (member := tarfile.TarInfo(name)).size = len(vmfb)
            new.addfile(member, io.BytesIO(vmfb))
    manifest.save(copy / "bundle.json")
    return copy


def test_a_bundle_checks_and_times_with_no_compiler(bundle, run):
    done, manifest = run(bundle)
    assert (done.returncode, done.stderr) == (0, "")
    check, layer = manifest.groups
    assert (check.name, layer.name) == ("call/strided", "forward/small")
    assert len({json.dumps(each.blueprint) for each in layer.candidates}) == 3
    assert [each.name for each in layer.peers] == ["channels_last", "channels_first"]
    for each in *layer.candidates, *layer.peers:
        assert each.error < 1e-5
        assert min(each.call_seconds) > 0
    assert not check.candidates[0].call_seconds
    assert "Artifacts: 4 passed. Layers: 1 of 1 timed." in done.stdout


@pytest.mark.skipif(platform.machine() != "x86_64", reason="It patches x86 code.")
def test_a_hang_a_crash_and_wrong_numbers_stop_nothing_else(bundle, run, tmp_path):
    problem = Manifest.load(bundle / "bundle.json").groups[-1].solved
    vmfb = container.Contents(convgen.compile(problem).vmfb, "").vmfb(None)
    vzeroupper, jump_to_itself, trap = b"\xc5\xf8\x77", b"\xeb\xfe\x90", b"\x0f\x0b\x90"
    assert vzeroupper in vmfb
    broken = [container.seal(vmfb.replace(vzeroupper, code)) for code in (jump_to_itself, trap)]
    broken.append(convgen.compile(replace(problem, epilogue=Epilogue(alpha=1.001))).vmfb)
    done, manifest = run(edited(bundle, tmp_path, broken), "--patience=4", "--only", "forward/*")
    (layer,) = manifest.groups
    verdicts = [(each.verdict, bool(each.call_seconds)) for each in layer.candidates]
    assert verdicts == [
        ("hung", False),
        ("failed", False),
        ("wrong", False),
        *[("passed", True)] * 3,
    ]
    assert "Illegal instruction" in layer.candidates[1].detail
    assert layer.candidates[2].error == pytest.approx(1e-3, rel=0.01)
    assert done.returncode == 1


def test_only_what_failed_is_rebuilt_and_run_again(bundle, run, tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "write_wheels", lambda *_: None)
    copy = shutil.copytree(bundle, tmp_path / "bundle")
    earlier = Manifest.load(copy / "bundle.json")
    for each in (each for group in earlier.groups for each in group.candidates):
        each.verdict = "passed"
    (failed := earlier.groups[-1].candidates[1]).verdict = "hung"
    earlier.save(copy / "results.json")
    with pytest.raises(SystemExit) as ended:
        main([str(copy), "--again", str(copy / "results.json"), "--run"])
    (layer,) = Manifest.load(copy / "results.again.json").groups
    assert [(each.blueprint, each.verdict) for each in layer.candidates] == [
        (failed.blueprint, "passed")
    ]
    assert (ended.value.code, Manifest.load(copy / "results.json")) == (0, earlier)


def test_vulkan_scaling_networks_and_converted_layers_travel_too(run, tmp_path, vulkan):
    (table := tmp_path / "layers.csv").write_text(TABLE)
    options = f"--target cpu --cpu cpu --machine {platform.machine()} --layers --scaling small"
    options += " --checks call/network call/converted --vulkan call/plain --tables"
    main([str(tmp_path / "bundle"), *options.split(), str(table)])
    done, manifest = run(tmp_path / "bundle")
    assert (done.returncode, done.stderr) == (0, "")
    for group in manifest.groups:
        fits = (group.threads or 1) <= manifest.machine["cores"]
        assert group.candidates[0].verdict == ("passed" if fits else "skipped"), group
    assert manifest.machine["vulkan"]
    assert ("2 threads: " in done.stdout) == (manifest.machine["cores"] > 1)


def test_what_the_deadline_cuts_off_is_not_a_success(bundle, run):
    done, manifest = run(bundle, "--seconds=1")
    assert manifest.verdicts["unchecked"]
    assert (done.returncode, done.stderr) == (1, "")


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"python": "3.99"}, "is for Python 3.99"), ({"target": "cuda:sm_80"}, "no CUDA device")],
)
def test_the_wrong_machine_is_told_why(bundle, run, tmp_path, fields, message):
    if torch.cuda.is_available():
        pytest.skip("This machine has a CUDA device.")
    done, _ = run(edited(bundle, tmp_path, **fields))
    assert done.returncode == 1
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_the_writer_refuses_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "write_wheels", lambda *_: None)
    monkeypatch.setattr(folder, "MOST_BYTES", 1000)
    for options, message in {
        "--target vulkan": "shares no memory",
        "--checks none": r"They are call/\*, algorithms/\*",
        "--checks --layers none": "matches no layer",
        "--checks --layers": "nothing to check",
        "--target cpu --checks call/plain --layers": "must have under",
    }.items():
        with pytest.raises(ScriptError, match=message):
            main([str(tmp_path / "bundle"), "--vulkan", "--scaling", *options.split()])
    assert not any(tmp_path.iterdir())
    with pytest.raises(ScriptError, match="exists"):
        main([str(tmp_path)])


def test_pytorch_gives_the_reference_for_every_check():
    for problem in {item.problem for item in coverage(Target("cuda:sm_90a"))}:
        problem = problem.at(1 if isinstance(problem, Conv) else 5)
        operands = random_operands(problem)
        found = pytorch.answer(problem, [torch.from_numpy(as_f64(each)) for each in operands])
        expected = convgen.reference(problem, *operands)
        np.testing.assert_allclose(found, expected, 1e-9, 1e-9, err_msg=str(problem))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float8_e4m3fn, torch.uint8])
def test_the_error_forgives_one_rounding_and_no_more(dtype):
    exact = torch.linspace(10, 200, 999, dtype=torch.float64)
    nearest = (exact if dtype.is_floating_point else exact.round()).to(dtype)
    assert pytorch.error(nearest, exact) == 0
    nearest.view(torch.uint8)[0] += 1
    assert pytorch.error(nearest, exact) > 1e-6


def overrun(out, calls):
    out.as_strided((1,), (1,), out.storage_offset() + out.numel()).zero_()


def skip(out, calls):
    out.view(torch.int32)[3, 4] = -1


def flicker(out, calls):
    out.view(torch.int32)[0, 0] ^= len(calls) % 2


@pytest.mark.parametrize(
    ("fault", "message"), [(overrun, "outside"), (skip, "from [3, 4]"), (flicker, "bits change")]
)
def test_a_check_sees_more_than_the_error(tmp_path, monkeypatch, fault, message):
    def faulty(kernel, operands, out):
        calls.append(kernel(*operands, out=out))
        fault(out, calls)
        return out

    convgen.compile(GEMM).save(tmp_path / "gemm.vmfb")
    trial, calls = Trial(GEMM, "cpu"), []
    trial.load(tmp_path / "gemm.vmfb")
    for caller in "plain", "fresh_result", "bound":
        assert trial.check("gemm.vmfb", caller)["verdict"] == "passed"
    monkeypatch.setitem(callers.CALLERS, "plain", faulty)
    assert message in trial.check("gemm.vmfb", "plain")["detail"]


def test_a_kind_that_keeps_hanging_waits_for_spare_time():
    class Supervisor:
        def step(self, group, method, name, *_, **limit):
            if "tma" in str(name):
                raise LostError("hung", "")
            return {"verdict": "passed"} if method == "check" else {}

    listed = [Contender(name, {"algorithm": name}) for name in ["tma"] * 4 + ["async"]]
    saved = []
    checks = Checks(Path(), 1, lambda: saved.append(listed[-1].verdict))
    checks.run(groups := [Group("group", {}, listed)], [Supervisor()], suspects=False)
    assert saved == ["passed"]
    assert [each.verdict for each in listed] == ["hung"] * 2 + ["unchecked"] * 2 + ["passed"]
    checks.run(groups, [Supervisor()], suspects=True)
    assert [each.verdict for each in listed] == ["hung"] * 4 + ["passed"]


def test_the_profilers_records_are_summed_for_each_call():
    ones = torch.ones(4)
    seconds, names = clocks.on_device(lambda: (ones.neg_(), ones.cos_()), 3, kind="CPU")
    assert seconds > 0
    assert names == ["aten::neg_", "aten::cos_"]
    steps = iter([ones.neg_, lambda: None])
    assert clocks.on_device(lambda: next(steps)(), 2, kind="CPU") is None


def test_ratios_are_to_the_peers_fastest_right_way(capsys):
    def timed(verdict, *seconds):
        return Contender("", verdict=verdict, kernel_seconds=[*seconds], call_seconds=[1])

    ours = [timed("passed", 9, 8, 1), timed("passed", 2), timed("failed", 1)]
    peers = [timed("passed", 6), timed("passed", 4), timed("wrong", 1)]
    report.print_summary(
        Manifest("", "", "", [Group("", {}, ours, "gemm", peers=peers)], seconds=1)
    )
    expected = "gemm, kernels: 0.50 times PyTorch's speed as inferred, 2.00 at best, over 1 layers"
    assert expected in capsys.readouterr().out


def test_a_gpu_layer_gets_distinct_candidates_after_the_inferred_one():
    space = search_space(Gemm(2048, 2048, 2048, dtype="f16"), Target("cuda:sm_90a"))
    chosen = candidates(space, 6)
    assert chosen[0] == space.inferred
    assert len(set(chosen)) == 6
    for field in "algorithm", "split_k":
        assert len({getattr(each, field) for each in chosen}) > 1
